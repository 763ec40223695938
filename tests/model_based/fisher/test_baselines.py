import numpy as np
import pandas as pd
import pytest

import bdl_pymc as bdl
from bdl_pymc.cli.app import main
from tests.tolerances import errors_allowed

pytestmark = pytest.mark.filterwarnings("ignore::bdl_pymc.BDLWarning")
QUIET = {"random_seed": 1, "progressbar": False}
SIZES, RISKS = np.array([3000, 1500, 500]), np.array([0.02, 0.5, 0.2])


@pytest.fixture(scope="module")
def cohort():
    """A known stratum X, a costly Y, and a prior that knows the risks roughly."""
    prior = {"Y": 50 * np.column_stack([1 - RISKS, RISKS])}
    net = bdl.BeliefNet({"X": ["0", "1", "2"], "Y": ["0", "1"]}, {"Y": ["X"]}, prior)
    strata, rng = np.repeat(np.arange(3), SIZES), np.random.default_rng(0)
    return net, pd.DataFrame({"X": strata, "Y": None}), rng.random(len(strata)) < RISKS[strata]


def sampled(cohort, policy, cases=None):
    net, empty, truth = cohort
    options = {"new_cases": False, "target": "P(Y=1)", "cases": empty if cases is None else cases}
    study = bdl.run_study(net, lambda case, _: int(truth[case]), 600, policy, **options, **QUIET)
    return np.bincount(empty["X"][study.purchases["case"]], minlength=3)


def test_balanced_fills_the_strata_equally_counting_cases_that_are_complete(cohort):
    assert sampled(cohort, "balanced").tolist() == [200, 200, 200]
    begun = cohort[1].copy()
    begun.loc[:89, "Y"] = 0
    assert sampled(cohort, "balanced", begun).tolist() == [140, 230, 230]


def test_neyman_follows_the_textbook_formula(cohort):
    """The formula takes the risks as known, so the prior has seen the cohort's like twice."""
    net, *rest = cohort
    net = net.replace(prior={"Y": 2 * SIZES[:, None] * np.column_stack([1 - RISKS, RISKS])})
    shares = SIZES * np.sqrt(RISKS * (1 - RISKS))
    # The variances come from draws. Over 16 seeds a share had no bias, and an sd of at most 0.009.
    found = sampled((net, *rest), "neyman") / 600
    assert found == pytest.approx(shares / shares.sum(), abs=errors_allowed(3) * 0.009)


def test_the_curves_match_the_variance_of_a_stratified_mean(cohort):
    net, cases, _ = cohort
    idata = bdl.fit(net, cases, "exact", draws=10_000, random_seed=1)
    options = {"target": "P(Y=1) + 0", "method": "gaussian", "baselines": True}
    curve = bdl.budget_curve(idata, [600], None, False, **options).iloc[0]
    weights, spread = SIZES / SIZES.sum(), RISKS * (1 - RISKS)
    from_strata = weights @ (RISKS - weights @ RISKS) ** 2 / SIZES.sum()
    neyman = 600 * SIZES * spread**0.5 / (SIZES @ spread**0.5)
    for name, counts in {"balanced": 200, "neyman": neyman, "round_robin": 600 * weights}.items():
        expected = from_strata + weights**2 @ (spread / (51 + counts))
        assert abs(curve[name] - expected) < 4 * curve[f"{name}_mcse"]
    assert curve["planned"] < 1.002 * curve["neyman"] < curve["round_robin"]


@pytest.mark.parametrize("policy", ["balanced", "neyman"])
@pytest.mark.parametrize("cases", [0, 12])
def test_without_strata_they_complete_the_cohort_and_then_enrol(policy, cases):
    net = bdl.load_example("sprinkler")[0]
    start = (
        net.sample(cases, 1).mask(np.arange(4 * cases).reshape(-1, 4) % 3 == 0) if cases else None
    )
    study = bdl.run_study(net, lambda c, v: net.states[v][0], 40, policy, cases=start, **QUIET)
    assert study.spent == 40 and study.cases.iloc[:-1].notna().all().all()


def test_the_budget_command_prints_and_plots_them(wilms_trace, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    bdl.write_trace(wilms_trace, "study.nc")
    assert main(["budget", "study.nc", "--budgets", "0", "99", "--baselines", "--plot=b.png"]) == 0
    assert "balanced" in capsys.readouterr().out.splitlines()[1]
