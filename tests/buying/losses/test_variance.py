import numpy as np
import pandas as pd
import pytest
from scipy import stats
from scipy.special import digamma, polygamma

import bdl_pymc as bdl
from bdl_pymc.cli.app import main
from bdl_pymc.posterior.exact import exact_mixture

NET = bdl.BeliefNet(
    {"A": [0, 1], "B": [0, 1]}, {"B": ["A"]}, {"A": [3, 2], "B": [[4, 2], [1.5, 3]]}, {"A": 2}
)
DIFFERENCE = "P(B=1 | do(A=1)) - P(B=1 | do(A=0))"
ODDS_RATIO = "odds(B=1 | A=1) / odds(B=1 | A=0)"
SIGNS = np.array([1, -1, -1, 1])  # of B's entries in the log odds ratio


def exact_variance(mixture, question):
    """Within each component, B's rows are independent betas."""
    counts = mixture.counts[:, 2:]
    if question == ODDS_RATIO:
        means, variances = digamma(counts) @ SIGNS, polygamma(1, counts).sum(axis=1)
    else:
        rows = stats.beta(counts[:, 1::2], counts[:, ::2])
        means, variances = rows.mean() @ [-1, 1], rows.var().sum(axis=1)
    return mixture.weights @ (variances + means**2) - (mixture.weights @ means) ** 2


@pytest.mark.parametrize("question", [DIFFERENCE, ODDS_RATIO])
def test_the_loss_and_every_gain_match_the_exact_mixture(question):
    frame = pd.DataFrame({"A": [0, 1, None, None, 1, 0], "B": [0, 1, 1, 0, None, None]})
    codes = np.vstack([frame.fillna(-1).to_numpy(dtype=np.int16), [-1, -1]])
    idata, now = bdl.fit(NET, frame, "exact", 10_000, random_seed=0), exact_mixture(NET, codes)
    loss, ranking = bdl.expected_kl(idata, target=question), bdl.rank_probes(idata, target=question)
    assert abs(loss.mean - exact_variance(now, question)) < 4 * loss.mcse
    assert repr(loss).startswith("variance = ") and "nats" not in repr(loss)
    assert len(ranking) == 6 and "variance" in bdl.plots.plot_gains(ranking).get_xlabel()
    for row in ranking.itertuples():
        gain = exact_variance(now, question)
        for state in (0, 1):
            bought = codes.copy()
            bought[-1 if row.case == "new" else row.case, NET.index(row.variable)] = state
            then = exact_mixture(NET, bought)
            gain -= np.exp(then.log_evidence - now.log_evidence) * exact_variance(then, question)
        assert abs(row.gain - gain) <= stats.t.isf(1e-4, 9) * row.mcse + 1e-12
    leader = bdl.rank_probes(idata, target=question, top=1)
    assert leader["gain"].tolist() == pytest.approx([ranking["gain"][0]])


@pytest.fixture(scope="module")
def cohort():
    """A is known in all 1,000 cases, and B in 200."""
    frame = pd.DataFrame({"A": [0, 1] * 500, "B": [0, 1, 0, 1, 0, 1, 0, 0, 1, 0] * 100})
    hidden = frame.assign(B=frame["B"].where(frame.index < 200))
    return [bdl.fit(NET, own, "exact", 4000, random_seed=0) for own in (hidden, frame)]


@pytest.mark.parametrize("question", [DIFFERENCE, ODDS_RATIO])
@pytest.mark.slow
def test_plans_and_curves_forecast_the_width_that_follows(cohort, question):
    widths = [np.ptp(np.quantile(bdl.query(own, question), [0.025, 0.975])) for own in cohort]
    plan = bdl.plan_probes(cohort[0], 800, new_cases=False, target=question)
    curve = bdl.budget_curve(cohort[0], [800], new_cases=False, target=question)
    assert plan.attrs["widths"] == pytest.approx({question: widths[0]}, rel=1e-4)
    predicted = plan[f"predicted_width {question}"]
    assert predicted.is_monotonic_decreasing
    assert curve.at[800, f"planned_width {question}"] == pytest.approx(predicted.iloc[-1])
    # The prior pulls the first estimate, and with it a ratio's width, by about 5%.
    assert predicted.iloc[-1] == pytest.approx(widths[1], rel=0.1)
    needed = bdl.budget_needed(cohort[0], width=predicted[399], queries=question, new_cases=False)
    assert needed.at["planned", "cohort"] == pytest.approx(400, rel=0.02)


@pytest.mark.slow
def test_the_variance_is_the_mean_squared_error_in_simulation():
    options = {"target": DIFFERENCE, "queries": ODDS_RATIO, "checkpoints": [], "draws": 200}
    race = bdl.simulate(NET, "round_robin", 12, 300, 0, 1, progressbar=False, **options)
    excess = (race["true_kl"] - race["expected_kl"]).to_numpy().ravel()
    assert abs(excess.mean()) < 4 * stats.sem(excess) < race["expected_kl"].mean() / 2
    assert bdl.plots.plot_race(race, "true_kl").get_ylabel() == "Squared error"
    assert "arcs are causal" in repr(race.attrs)
    assert race["query"].to_numpy().tolist() == [ODDS_RATIO]


@pytest.mark.filterwarnings("ignore::bdl_pymc.BDLWarning")
@pytest.mark.parametrize("policy", ["greedy", "planned"])
def test_a_study_buys_only_what_its_question_needs(policy):
    net = bdl.BeliefNet(dict.fromkeys("ABC", (0, 1)), prior={"A": 5, "B": 5})
    options = {"target": "P(A=1) - P(B=1)", "draws": 400, "random_seed": 0, "progressbar": False}
    result = bdl.run_study(net, lambda case, variable: 1, 8, policy, **options)
    assert set(result.purchases["variable"]) == {"A", "B"}


def test_the_commands_speak_of_widths_and_carry_the_caveat(cohort, tmp_path, capsys):
    trace, aim = str(tmp_path / "study.nc"), ["--target", DIFFERENCE, "--no-new-cases"]
    bdl.write_trace(cohort[0], trace)
    for arguments, phrase in [
        (["next", trace, "--budget", "50", "-o", str(tmp_path / "w.csv"), *aim], "should narrow"),
        (["next", trace, *aim], "fall in the variance"),
        (["budget", trace, "--budget", "50", "--plot", str(tmp_path / "b.svg"), *aim], "Width of"),
        (["budget", trace, "--goal-kl", "0.003", *aim], "a variance of 0.003"),
        (["query", trace, DIFFERENCE], DIFFERENCE),
    ]:
        assert main(arguments) == 0
        printed = "".join(capsys.readouterr())
        assert phrase in printed and "arcs are causal" in printed
        assert "nats" not in printed and "J " not in printed
