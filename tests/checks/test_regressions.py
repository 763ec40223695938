"""The checks on a net whose table depends on covariates, against sums that are written out."""

import numpy as np
import pandas as pd
import pytest
from scipy import special, stats

import bdl_pymc as bdl
from bdl_pymc.cli.app import main
from tests.network.tables.test_regression import chain_study
from tests.tolerances import is_calibrated

QUIET = {"random_seed": 1, "progressbar": False}
SENSITIVITY = np.array([0.2, 0.9])  # P(test=1 | ill)
pytestmark = pytest.mark.filterwarnings("ignore:The chains have not mixed")


def study(size=1200):
    """Men are ill far more often, and are tested more often."""
    rng = np.random.default_rng(0)
    male = rng.random(size) < 0.4
    ill = rng.random(size) < np.where(male, 0.7, 0.1)
    seen = rng.random(size) < np.where(male, 0.6, 0.25)
    test = rng.random(size) < SENSITIVITY[ill * 1]
    return pd.DataFrame({"male": male * 1, "ill": np.where(seen, ill, np.nan), "test": test * 1})


def fitted(frame, arc=True, draws=500, **settings):
    states = {name: [0, 1] for name in ("ill", "test") if name in frame}
    parents = {"test": ["ill"]} if arc and "test" in frame else {}
    net = bdl.BeliefNet(states, parents, {"ill": bdl.Regression(["male"])}, study=settings)
    return bdl.fit(net, frame, draws=draws, chains=2, cores=1, **QUIET)


@pytest.fixture(scope="module")
def idata():
    return fitted(study())


def test_each_case_has_the_likelihood_of_its_own_covariates(idata):
    frame, draw = study(), idata["posterior"].to_dataset().isel(chain=1, draw=7)
    slope = (
        draw["standardised_coefficients[ill]"].item() * 2 * (frame["male"] - frame["male"].mean())
    )
    risk = special.expit(draw["standardised_effects[ill]"].item() + slope)
    if_well, if_ill = draw["theta_test"].to_numpy()[:, frame["test"]] * [1 - risk, risk]
    expected = if_well * (frame["ill"] != 1) + if_ill * (frame["ill"] != 0)
    found = bdl.checks.add_log_likelihood(idata.copy())["log_likelihood"]["cases"][1, 7]
    assert found.to_numpy() == pytest.approx(np.log(expected))

    with_prior = bdl.checks.add_log_prior(idata.copy())["log_prior"]
    density = stats.t.logpdf(draw["standardised_coefficients[ill]"], 3, scale=draw["scale[ill]"])
    assert with_prior["standardised_coefficients[ill]"][1, 7].to_numpy() == pytest.approx(density)
    assert "theta_ill" not in with_prior


def test_replicates_keep_the_difference_between_men_and_women(idata):
    cells = bdl.checks.add_predictive(idata.copy(), 200, 1)["posterior_predictive"]["cells_ill"][0]
    seen = study().dropna()
    for male, own in seen.groupby("male"):
        shares = cells.to_numpy()[:, seen["male"] == male].mean(axis=1)
        assert abs(shares.mean() - own["ill"].mean()) < 2 * shares.std() < 0.1


def test_a_pair_that_the_covariates_explain_passes_and_a_missing_arc_does_not():
    rng, male = np.random.default_rng(0), np.arange(600) % 2
    frame = pd.DataFrame({name: rng.random(600) < 0.1 + 0.7 * male for name in ("ill", "test")}) * 1
    prior = dict.fromkeys(frame, bdl.Regression(["male"]))
    net = bdl.BeliefNet(dict.fromkeys(frame, (0, 1)), prior=prior)
    for own, fails in [(frame, False), (frame.assign(test=frame["ill"]), True)]:
        idata = bdl.fit(net, own.assign(male=male), draws=200, chains=1, **QUIET)
        assert bdl.checks.pairwise_fit(idata, 50, 1)["unexplained"].item() == fails


def test_coefficients_move_only_if_the_cases_speak_of_them(idata):
    moved = bdl.checks.prior_movement(idata)
    assert not moved["unmoved"].any() and not moved.index.str.contains("typical").any()
    silent = bdl.checks.prior_movement(fitted(study().assign(ill=np.nan), arc=False))
    row = silent.loc["standardised_coefficients[ill] male=1 on ill=1"]
    assert abs(row["contraction"]) < 4 * row["mcse_contraction"] and row["shift"] < 0.25


def test_bounds_take_a_covariate_as_a_condition_and_none_as_a_confounder(idata):
    men = study().query("male == 1")["ill"]
    found = bdl.checks.bounds(idata, "P(ill=1 | male=1)")
    assert (found.lower, found.upper) == pytest.approx((men.fillna(0).mean(), men.fillna(1).mean()))
    with pytest.raises(bdl.BDLError, match="no bounds"):
        bdl.checks.bounds(idata, "P(test=1 | do(ill=1))")  # male is adjusted for


@pytest.mark.parametrize("corrected", [True, False])
def test_a_tilt_matches_a_bootstrap_of_the_strata(corrected):
    frame, ratios = study().drop(columns="test"), [0.2, 1, 4, 1e9]
    idata = fitted(frame, draws=4000, corrected=corrected)
    curve = bdl.checks.missing_sensitivity(idata, "ill=1", {"ill": 1}, ratios)
    assert curve.at[1, "mean"] == bdl.query(idata, "ill=1").mean().item()

    kinds = frame.fillna(2).value_counts().sort_index().to_numpy()  # by sex: well, ill, untested
    shares = np.random.default_rng(0).dirichlet(kinds, 20_000).reshape(-1, 2, 3)
    well, ill, untested = np.moveaxis(shares, -1, 0)
    # Uncorrected, the answer at a ratio of 4 lies 0.21 sd above the bootstrap's under any seed,
    # and is 10% wider. From seed to seed, both figures vary by at most 0.015.
    shift, widening = (0.07, 0.04) if corrected else (0.21, 0.1)
    for ratio, row in curve.iterrows():
        truth = (ill + untested * ratio * ill / (ratio * ill + well)).sum(axis=1)
        assert abs(row["mean"] - truth.mean()) < (shift + 4 * 0.015) * truth.std()
        assert row["upper"] - row["lower"] == pytest.approx(
            3.92 * truth.std(), rel=widening + 4 * 0.015
        )


def test_a_tilt_of_what_the_question_does_not_read_is_refused(idata):
    with pytest.raises(bdl.BDLError, match="answered from the cases"):
        bdl.checks.missing_sensitivity(idata, "P(test=1)", {"ill": 1})


def test_a_corrected_trace_is_not_its_own_second_opinion():
    frame = study().drop(columns="male")
    frame["ill"] = frame["ill"].mask((frame["test"] == 0) & (frame.index % 3 > 0))
    net = bdl.BeliefNet({"ill": [0, 1], "test": [0, 1]}, study={"corrected": True})
    assert not bdl.checks.second_opinion(bdl.fit(net, frame, **QUIET), "ill=1").agrees


def shuffles_the_covariates(net, cases, random_seed):
    cases = cases.assign(male=np.random.default_rng(0).permutation(cases["male"]))
    return bdl.fit(
        net, cases, draws=99, tune=20, chains=1, random_seed=random_seed, progressbar=False
    )


def flips_the_slopes(net, cases, random_seed):
    idata = bdl.fit(net, cases, draws=500, chains=2, random_seed=random_seed, progressbar=False)
    idata["posterior"]["standardised_coefficients[ill]"] *= -1
    return idata


def test_a_fault_in_the_coefficients_alone_is_caught():
    net = bdl.BeliefNet({"ill": [0, 1]}, prior={"ill": bdl.Regression(["male"])})
    frame = study(300).drop(columns="test")
    result = bdl.crosscheck(net, frame, ["gibbs", flips_the_slopes], draws=500, chains=2, **QUIET)
    assert result["verdict"].tolist() == ["reference", "differs"]
    assert result["worst"].iloc[1].startswith("standardised_coefficients[ill]")
    options = {"replicates": 50, "thin": 2, **QUIET}
    assert is_calibrated(bdl.checks.calibrate(net, frame, **options))
    assert not bdl.checks.calibrate(net, frame, method=shuffles_the_covariates, **options).passed


def test_calibration_needs_covariates_and_keeps_them():
    net, frame = chain_study()
    with pytest.raises(bdl.BDLError, match="Pass a table"):
        bdl.checks.calibrate(net)
    with pytest.raises(bdl.BDLError, match="changed the covariates"):
        bdl.checks.calibrate(net, frame, lambda own, _: own.assign(age=own["age"].shift()))
    hide = lambda own, _: own.assign(grade=own["grade"].mask(own["age"] > 50))  # noqa: E731
    ranks = bdl.checks.calibrate(net, frame, hide, replicates=20, thin=1, **QUIET).ranks
    assert "scale[grade] main effects" in ranks


@pytest.mark.slow
def test_regressions_with_gaps_all_round_are_calibrated():
    assert is_calibrated(bdl.checks.calibrate(*chain_study(), replicates=100, thin=5, **QUIET))


@pytest.mark.slow
@pytest.mark.usefixtures("rare_false_alarms")
def test_gibbs_nuts_and_the_stock_steps_agree_on_a_regression():
    def gibbs(net, cases, random_seed):  # with so few cases, single sweeps mix slowly
        return bdl.fit(net, cases, chains=2, thin=20, random_seed=random_seed, progressbar=False)

    methods = [gibbs, "nuts", "pymc"]
    result = bdl.crosscheck(*chain_study(25), methods, chains=2, cores=1, **QUIET)
    assert result["agrees"].all(), result.to_string()


def test_a_typical_case_is_never_written_as_the_net(idata, tmp_path, capsys):
    bdl.write_trace(idata, tmp_path / "study.nc")
    for name in ("net.toml", "net.bif"):
        assert main(["convert", str(tmp_path / "study.nc"), str(tmp_path / name)]) == 1
        assert "differ from case to case" in capsys.readouterr().err
        with pytest.raises(bdl.BDLError, match="case to case"):
            bdl.posterior_mean(idata)


def test_the_plots_show_the_covariates(idata):
    assert "Covariates:\nmale" in [own.get_text() for own in bdl.plots.plot_net(idata).texts]
    assert bdl.plots.plot_missing(idata).get_yticklabels()[-1].get_text() == "male (0%)"
    assert "a typical case" in bdl.plots.plot_cpts(idata, "ill").get_yticklabels()[0].get_text()
