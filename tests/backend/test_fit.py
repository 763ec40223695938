import itertools
import subprocess
import sys
import warnings

import arviz as az
import numpy as np
import pandas as pd
import pytest
from scipy import stats

import bdl_pymc as bdl
from bdl_pymc.posterior.sweep import Gibbs
from bdl_pymc.posterior.trace import from_trace
from tests import oracles
from tests.tolerances import errors_allowed

QUIET = {"progressbar": False, "random_seed": 3}


def test_one_seed_gives_one_trace_on_any_number_of_cores_and_chains_differ():
    net, frame = oracles.two_node_study()
    one, two = (from_trace(bdl.fit(net, frame, cores=cores, **QUIET)).theta for cores in (1, 2))
    assert one.shape == (4, 1000, 6) and np.array_equal(one, two)
    for first, second in itertools.combinations(one[..., 0], 2):
        assert abs(np.corrcoef(first, second)[0, 1]) < 0.2
    other = bdl.fit(net, frame, progressbar=False, random_seed=4)
    assert not np.array_equal(from_trace(other).theta, one)


@pytest.mark.slow
def test_reported_errors_match_the_spread_across_seeds():
    net, frame = oracles.two_node_study()
    values, errors = [], []
    for seed in range(60):
        idata = bdl.fit(
            net, frame, draws=1000, chains=2, thin=1, random_seed=seed, progressbar=False
        )
        kl, entry = bdl.expected_kl(idata), bdl.summary(idata).iloc[0]
        cell = bdl.rank_probes(idata).query("case == 20").iloc[0]
        values.append([kl.mean, entry["mean"], cell["gain"]])
        errors.append([kl.mcse, entry["mcse_mean"], cell["mcse"]])
    ratio = np.std(values, axis=0, ddof=1) / np.sqrt(np.mean(np.square(errors), axis=0))
    assert np.all(np.abs(np.log(ratio)) < errors_allowed(3) / np.sqrt(2 * 59))


def test_arviz_accepts_the_trace(wilms_trace):
    assert "theta_local[unfavourable, favourable]" in az.summary(wilms_trace).index
    collection = az.plot_trace_dist(wilms_trace, var_names="theta_central")
    assert len(collection.viz["figure"].item().axes) == 2


def test_poor_mixing_names_the_row():
    net, frame = oracles.two_node_study()
    with pytest.warns(bdl.BDLWarning, match=r"worst CPT rows are P\((A|B \| A=\d)\) \(R-hat"):
        bdl.fit(net, pd.concat([frame, *[frame[20:]] * 200], ignore_index=True), thin=1, **QUIET)


def test_a_variable_that_is_never_observed_brings_a_warning():
    net, frame = oracles.two_node_study()
    with pytest.warns(bdl.BDLWarning, match="classes of A overlap"):
        bdl.fit(net, frame.assign(A=None)[:5], **QUIET)


def test_figure_6_gives_the_biased_reference_values():
    net, frame = oracles.two_node_study()
    with pytest.warns(bdl.BDLWarning, match="does not target the posterior"):
        idata = bdl.fit(net, frame, "prior_imputation", **QUIET)
        sprinkler, _ = bdl.load_example("sprinkler")
        fives = [
            bdl.fit(sprinkler, None, "prior_imputation", S=5, random_seed=s) for s in range(150)
        ]
    entry, kl = bdl.summary(idata).loc["P(A=0)"], bdl.expected_kl(idata)
    assert abs(entry["mean"] - 0.5) < 4 * entry["mcse_mean"]
    assert abs(kl.mean - 0.0336) < 4 * kl.mcse
    estimates = [bdl.expected_kl(five).mean for five in fives]
    assert abs(np.mean(estimates) - 0.635) < 4 * stats.sem(estimates)


def test_impossible_cases_are_named():
    net = bdl.BeliefNet(
        dict.fromkeys("ABC", ("0", "1")), {"B": ["A"], "C": ["B"]}, {"B": np.eye(2), "C": np.eye(2)}
    )
    frame = pd.DataFrame({"A": [0, 0, 0], "B": [0, 1, None], "C": [0, 1, 1]}, ["ok", "seen", "gap"])
    with pytest.raises(bdl.BDLError, match=r"Case seen is impossible.*P\(B=1 \| A=0\).*1 more"):
        bdl.fit(net, frame)
    with pytest.raises(bdl.BDLError, match=r"Case gap is impossible.*A=0, C=1"):
        bdl.build_model(net, frame.drop("seen"))


@pytest.mark.parametrize("prior", [{"A": [1, 0]}, {"A": [1, 1]}])
def test_fixed_tables_and_single_states_fit(prior):
    net = bdl.BeliefNet({"A": ["0", "1"], "B": ["only"]}, {"B": ["A"]}, prior)
    idata = bdl.fit(net, pd.DataFrame({"A": ["0", None], "B": [None, "only"]}), **QUIET)
    assert (bdl.cpt(idata, "B") == 1).all()
    assert (bdl.expected_kl(idata).mean > 0) == (prior["A"][1] > 0)
    assert set(bdl.plan_probes(idata, 1)["variable"]) <= {"A"}


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"method": "gibs"}, "Did you mean 'gibbs'"),
        ({"draws": 0}, "draws must be"),
        ({"chains": 1.5}, "chains must be"),
        ({"random_seed": -1}, "random_seed"),
        ({"S": 5}, "S applies to"),
        ({"draws": 10**9}, "the limit is"),
    ],
)
def test_bad_options_are_refused(options, message):
    with pytest.raises(bdl.BDLError, match=message):
        bdl.fit(*oracles.two_node_study(), **options)


@pytest.mark.parametrize("interrupted_chain", [0, 3])
def test_an_interrupt_stops_the_fit_and_returns_no_partial_trace(monkeypatch, interrupted_chain):
    blocks, chains = Gibbs.blocks, itertools.count()

    def interrupted(self, theta, draws, rng, thin, tune):
        stops = next(chains) == interrupted_chain
        if stops:
            raise KeyboardInterrupt
        yield from blocks(self, theta, draws, rng, thin, tune)

    monkeypatch.setattr(Gibbs, "blocks", interrupted)
    with pytest.raises(KeyboardInterrupt):
        bdl.fit(*oracles.two_node_study(), cores=1, **QUIET)


def test_kernels_run_where_no_cache_can_be_written(tmp_path):
    script = tmp_path / "uncached.py"
    script.write_text(
        "import numba.core.caching as caching\n"
        "caching.CacheImpl._locator_classes = []\n"
        "from bdl_pymc.compiled import kernel\n"
        "@kernel\n"
        "def double(x): return 2 * x\n"
        "print(double(4))\n"
    )
    assert subprocess.check_output([sys.executable, script], text=True) == "8\n"


def test_a_long_run_of_stock_steps_is_announced_before_it_starts():
    with warnings.catch_warnings():
        warnings.simplefilter("error", bdl.BDLWarning)
        with pytest.raises(bdl.BDLWarning, match=r"2,874 missing cells .* minutes"):
            bdl.fit(*bdl.load_example("wilms"), method="pymc")


@pytest.mark.parametrize("cores", [1, 2])
@pytest.mark.parametrize("good_draws", [0, 30])
def test_an_error_inside_a_chain_is_not_taken_for_an_interrupt(monkeypatch, cores, good_draws):
    blocks = Gibbs.blocks

    def failing(self, theta, draws, rng, thin, tune):
        if good_draws:
            yield from blocks(self, theta, good_draws, rng, thin, tune)
        raise ValueError("the real cause")

    monkeypatch.setattr(Gibbs, "blocks", failing)
    with pytest.raises((ValueError, KeyboardInterrupt), match="the real cause"):
        bdl.fit(*oracles.two_node_study(), cores=cores, **QUIET)
