import numpy as np
import pandas as pd
import pytest
from scipy import stats
from scipy.special import gammaln, softmax

import bdl_pymc as bdl
from bdl_pymc.data.cases import encode_cases
from bdl_pymc.network.tables import pooled
from bdl_pymc.network.tables.pooled_step import PooledStep
from bdl_pymc.posterior.summary import diagnostic
from bdl_pymc.posterior.sweep import Run, sample_gibbs
from bdl_pymc.validation import generator
from tests import oracles
from tests.tolerances import FALSE_ALARM, errors_allowed, is_calibrated

QUIET = {"random_seed": 1, "progressbar": False}
BINARY = ("0", "1")


def sample(net, frame, draws=500):
    return sample_gibbs(net, encode_cases(net, frame), Run(generator(0), draws, 50, 2))


def test_the_posterior_matches_importance_sampling_from_the_model_as_printed():
    """Independent effects for every state, in place of the package's contrasts."""
    allowed = np.array([[1, 1, 1], [0, 1, 1], [1, 1, 1]])
    counts = np.array([[5, 1, 0], [0, 2, 1], [0, 0, 0]])
    rng, size = np.random.default_rng(0), 200_000
    scale = np.sqrt(0.25 / rng.gamma(1, size=(size, 1, 1)))
    logits = rng.normal(0, 2, (size, 1, 3))
    effects = scale * rng.normal(size=(size, 3, 3))
    logits = logits + effects - effects.mean(axis=1, keepdims=True)
    strength = np.exp(rng.normal(2.5, 2, (size, 1, 1)))
    prior = strength * softmax(np.where(allowed, logits, -np.inf), axis=2) + 1e-200
    totals = counts.sum(axis=1, keepdims=True)
    log_weights = (gammaln(prior + counts) - gammaln(prior)).sum(axis=(1, 2))
    log_weights -= (gammaln(strength + totals) - gammaln(strength)).sum(axis=(1, 2))
    weights = softmax(log_weights)
    means = ((prior + counts) / (strength + totals)).reshape(size, -1)
    values = np.column_stack([means[:, allowed.ravel() > 0], np.log(strength[:, 0])])
    expected = weights @ values
    expected_error = np.sqrt(weights**2 @ (values - expected) ** 2)

    states = {"A": ["a", "b", "c"], "B": ["x", "y", "z"]}
    net = bdl.BeliefNet(states, {"B": ["A"]}, {"B": bdl.Pooled(allowed)})
    fitted = sample(
        net, net.decode(np.repeat(list(np.ndindex(3, 3)), counts.ravel(), axis=0)), 3000
    )
    table = fitted.theta[..., 3:]
    assert not table[..., allowed.ravel() == 0].any()
    draws = np.dstack([table[..., allowed.ravel() > 0], np.log(fitted.hyperparameters[..., -1])])
    errors = np.hypot(diagnostic("mcse", draws), expected_error)
    assert np.abs((draws.mean(axis=(0, 1)) - expected) / errors).max() < errors_allowed(len(errors))


SMALL = bdl.BeliefNet(
    {"A": bdl.Ordered(["1", "2", "3"]), "B": BINARY, "C": BINARY},
    {"C": ["B", "A"]},
    {"A": 3, "B": 3, "C": bdl.Pooled()},
)


def test_calibration_passes_with_gaps():
    result = bdl.checks.calibrate(SMALL, 25, 0.2, replicates=60, thin=4, **QUIET)
    assert "concentration[C]" in result.ranks and is_calibrated(result)


def test_calibration_catches_an_error_planted_in_the_hyperparameter_step(monkeypatch):
    update = PooledStep.update

    def counting_each_case_ten_times(self, counts, *others):
        update(self, 10 * counts, *others)

    monkeypatch.setattr(PooledStep, "update", counting_each_case_ten_times)
    # The least p-value is far below the limit. With three times, it is as often near it as not.
    assert not bdl.checks.calibrate(SMALL, 25, 0.2, replicates=60, thin=4, **QUIET).passed


def test_parents_that_act_only_together_are_found_from_200_cases():
    xor = np.array([[[0.95, 0.05], [0.05, 0.95]], [[0.05, 0.95], [0.95, 0.05]]])
    tables = {"A": [0.5, 0.5], "B": [0.5, 0.5], "C": xor}
    net = bdl.BeliefNet(dict.fromkeys("ABC", BINARY), {"C": ["A", "B"]}, bdl.Pooled(), None, tables)
    draws = net.unflatten(sample(net, net.sample(200, 0)).draws)["C"]
    assert np.all(np.abs(draws.mean(axis=0) - xor) < 3 * np.sqrt(0.05 * 0.95 / 50))


def test_an_empty_row_follows_its_neighbours_only_if_they_are_ordered():
    doses, rates = ["0", "1", "2", "3", "4"], {"0": 2, "1": 8, "2": 20, "3": 32}
    rows = [(dose, "01"[case < ill]) for dose, ill in rates.items() for case in range(40)]
    frame, risks = pd.DataFrame(rows, columns=["dose", "ill"]), []
    for states in (bdl.Ordered(doses), doses):
        net = bdl.BeliefNet({"dose": states, "ill": BINARY}, {"ill": ["dose"]}, bdl.Pooled())
        risks.append(sample(net, frame).mean[-1])
    assert risks[0] > 0.75 and risks[1] < 0.55


def test_the_prior_draws_follow_the_stated_hyperpriors():
    values = sample(SMALL, None, 1000).hyperparameters.reshape(2000, -1)
    assert stats.kstest(values[:, 0], stats.norm(0, 2).cdf).pvalue > FALSE_ALARM / 3
    assert (
        stats.kstest(values[:, -2] ** 2, stats.invgamma(1, scale=0.25).cdf).pvalue > FALSE_ALARM / 3
    )
    assert stats.kstest(np.log(values[:, -1]), stats.norm(2.5, 2).cdf).pvalue > FALSE_ALARM / 3


def test_pooling_a_net_keeps_its_zeros_and_ties():
    net = oracles.lopsided_net(1, zeros=True)
    assert np.array_equal(net.replace(prior=bdl.Pooled()).allowed, net.allowed)
    prior = {"B": bdl.Known([0.2, 0.8]), "C": bdl.SameAs("A")}
    tied = bdl.BeliefNet(dict.fromkeys("ABC", BINARY), prior=prior)
    assert dict(tied.replace(prior=bdl.Pooled()).prior) == prior | {"A": bdl.Pooled()}
    assert tied.with_prior(4).prior["C"] == bdl.SameAs("A")


def test_a_table_past_the_limit_is_refused():
    with pytest.raises(bdl.BDLError, match=f"B is too large to pool.*{pooled.MAX_COEFFICIENTS:,}"):
        bdl.BeliefNet(dict.fromkeys("AB", range(40)), {"B": ["A"]}, bdl.Pooled())


@pytest.mark.filterwarnings("ignore::bdl_pymc.BDLWarning")
def test_a_pooled_study_works_everywhere(tmp_path):
    net = oracles.lopsided_net(1, size=3, zeros=True).replace(prior=bdl.Pooled())
    frame = oracles.masked_sample(net, 80, 0.3, 0)
    bdl.write_trace(bdl.fit(net, frame, draws=200, chains=2, **QUIET), tmp_path / "study.nc")
    idata = bdl.read_trace(tmp_path / "study.nc")
    assert idata["study"].attrs["bdl_format"] == 4
    assert {f"concentration[{v}]" for v in net.hyperparameter_places} <= set(idata.posterior)
    before = bdl.expected_kl(idata).mean
    assert 0 < bdl.plan_probes(idata, 40)["predicted_kl"].iloc[-1] < before
    assert bdl.rank_probes(idata)["gain"].iloc[0] > 0
    race = bdl.simulate(
        net, ["greedy", "planned"], 8, 2, 0, 1, cases=frame, checkpoints=[], draws=100,
        progressbar=False,
    )  # fmt: skip
    assert np.allclose(race["expected_kl"], before, rtol=0.5)  # 8 cells on top of 170
    bdl.plots.write_report(idata, tmp_path / "report.html", 10)
    assert "Prior: pooled" in (tmp_path / "report.html").read_text()
    with pytest.raises(bdl.BDLError, match=r"exact mixture needs Dirichlet counts .* is pooled"):
        bdl.fit(net, frame, "exact")


def test_a_plan_sees_that_rows_inform_each_other():
    states = {"A": ["a", "b", "c"], "B": BINARY, "C": BINARY}
    net = bdl.BeliefNet(states, {"C": ["A", "B"]}, bdl.Pooled())
    seen = [(a, b, c) for a in "abc" for b in "01" for c in "01" if (a, b) != ("c", "1")] * 3
    frame = pd.DataFrame(seen + [("c", "0", None)] * 30, columns=list(states))
    options = {"new_cases": False, "target": "P(C=1 | A=c, B=1)"}
    with pytest.warns(bdl.BDLWarning, match="spends only 0"):
        assert bdl.plan_probes(bdl.fit(net.replace(prior=1), frame, "exact"), 5, **options).empty
    assert len(bdl.plan_probes(bdl.fit(net, frame, **QUIET), 5, **options)) == 5
