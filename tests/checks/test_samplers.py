import numpy as np
import pytest

import bdl_pymc as bdl
from bdl_pymc.checks.calibration import uniformity
from tests import oracles
from tests.tolerances import FALSE_ALARM, errors_allowed, is_calibrated

QUIET = {"random_seed": 1, "progressbar": False}


def pymc_nuts(net, cases, random_seed):
    options = {"chains": 2, "cores": 1, "tune": 500, "progressbar": False}
    return bdl.fit(net, cases, "nuts", nuts_sampler="pymc", random_seed=random_seed, **options)


def ignores_the_data(net, cases, random_seed):
    return bdl.fit(net, None, "exact", draws=100, chains=1, random_seed=random_seed)


def counts_every_case_twice(net, cases, random_seed):
    doubled = cases.dropna().iloc[np.repeat(np.arange(len(cases.dropna())), 2)]
    return bdl.fit(net, doubled.reset_index(drop=True), "exact", random_seed=random_seed)


@pytest.mark.filterwarnings("ignore:The chains have not mixed")
@pytest.mark.slow
@pytest.mark.usefixtures("rare_false_alarms")
def test_every_route_gives_the_same_posterior():
    net = oracles.lopsided_net(7, size=3)
    methods = ["exact", "gibbs", "nuts", pymc_nuts, "pymc"]
    result = bdl.crosscheck(
        net, oracles.masked_sample(net, 10, 0.3, 7), methods, chains=2, cores=1, **QUIET
    )
    assert result["agrees"].tolist() == [True] * 5
    errors = np.hypot(result["mcse"], result.at["exact", "mcse"])
    assert np.all(
        np.abs(result["expected_kl"] - result.at["exact", "expected_kl"])
        < errors_allowed(4) * errors
    )


@pytest.mark.filterwarnings("ignore:The chains have not mixed")
@pytest.mark.slow
def test_nuts_finds_the_main_mode_when_a_variable_is_seldom_seen():
    # A minor mode, 109 nats lower, uses central to explain the link between age and relapse.
    net, cases = bdl.load_example("wilms")
    assayed = bdl.load_example("wilms_complete")[1].sample(60, random_state=0)
    cases = cases.assign(central=assayed["central"])
    nuts, gibbs = (
        bdl.query_summary(
            bdl.fit(net, cases, method, 200, 300, cores=1, **QUIET), "P(central=unfavourable)"
        ).iloc[0]
        for method in ("nuts", "gibbs")
    )
    assert nuts["r_hat"] < 1.1
    assert abs(nuts["mean"] - gibbs["mean"]) < 4 * np.hypot(nuts["mcse_mean"], gibbs["mcse_mean"])


@pytest.mark.usefixtures("rare_false_alarms")
def test_the_crosscheck_flags_figure_6_whichever_comes_first():
    result = bdl.crosscheck(*oracles.two_node_study(), ["prior_imputation", "gibbs"], **QUIET)
    assert result["agrees"].to_dict() == {"prior_imputation": False, "gibbs": True}
    assert result.at["prior_imputation", "worst"].startswith("P(")
    assert len(bdl.plots.plot_crosscheck(result).axes) == 3


def test_the_crosscheck_catches_a_spread_that_is_wrong_while_the_mean_is_right():
    net, frame = oracles.two_node_study()
    result = bdl.crosscheck(net, frame[:20], ["exact", counts_every_case_twice], **QUIET)
    broken = result.loc["counts_every_case_twice"]
    assert not broken["agrees"] and broken["spread_z"] > broken["limit"]


def test_a_stuck_sampler_does_not_pass():
    def stuck(net, cases, random_seed):
        return bdl.fit(net, cases, "exact", random_seed=random_seed).isel(draw=[0] * 500)

    assert not bdl.crosscheck(*oracles.two_node_study(), ["gibbs", stuck], **QUIET).at[
        "stuck", "agrees"
    ]


@pytest.mark.parametrize("methods", [["gibbs"], ["gibbs", "gibbs"], ["gibbs", "nut"]])
def test_a_crosscheck_needs_two_known_methods(methods):
    with pytest.raises(bdl.BDLError, match="method"):
        bdl.crosscheck(*oracles.two_node_study(), methods)


def hide_by_another_cell(table, rng):
    return table.assign(v1=table["v1"].mask(table["v0"] == "s0"))


def hide_by_own_value(table, rng):
    return table.assign(v1=table["v1"].mask(table["v1"] == "s0"))


@pytest.mark.parametrize(
    ("missing", "passes"), [(0.5, True), (hide_by_another_cell, True), (hide_by_own_value, False)]
)
def test_gibbs_is_calibrated_exactly_where_missingness_is_ignorable(missing, passes):
    net = oracles.lopsided_net(1, zeros=True)
    calibration = bdl.checks.calibrate(net, 40, missing, **QUIET)
    assert is_calibrated(calibration) == passes


def test_calibration_copies_a_tables_pattern_and_copes_with_tiny_counts():
    net, frame = oracles.two_node_study()
    calibration = bdl.checks.calibrate(net.replace(prior=0.02), frame[:22], thin=200, **QUIET)
    assert calibration.ranks.shape == (200, 7)
    assert is_calibrated(calibration)


def test_only_the_log_likelihood_exposes_a_sampler_that_ignores_the_data():
    net, _ = oracles.two_node_study()
    calibration = bdl.checks.calibrate(net, method=ignores_the_data, replicates=60, **QUIET)
    assert not calibration.passed
    assert calibration.p_values.drop("log-likelihood").min() > FALSE_ALARM / 6
    assert bdl.plots.plot_calibration(calibration).get_suptitle() == "Calibration failed"


def test_the_uniformity_test_keeps_its_level():
    ranks = np.random.default_rng(0).integers(100, size=(200, 20_000))
    alarms = (uniformity(ranks) < 0.01).mean()
    assert abs(alarms - 0.01) < 4 * np.sqrt(0.01 / 20_000)


@pytest.mark.filterwarnings("ignore:The chains have not mixed")
@pytest.mark.parametrize("count", [1e-4, 1e-6])
@pytest.mark.usefixtures("rare_false_alarms")
def test_entries_that_are_almost_always_zero_raise_no_false_alarm(count):
    net, frame = oracles.two_node_study()
    assert bdl.crosscheck(net.replace(prior=count), frame[:4], ["exact", "gibbs"], **QUIET)[
        "agrees"
    ].all()
