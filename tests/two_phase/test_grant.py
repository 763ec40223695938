import json
import re

import numpy as np
import pytest
from scipy import optimize, stats

import bdl_pymc as bdl
from bdl_pymc.cli.app import main
from bdl_pymc.two_phase.rates import net_from_rates
from tests.benchmarks.grant import DIFFERENCE, NO_YES, RATIO, cohort, simulated

Z = stats.norm.ppf(0.975)
RISKS = ["P(ill=yes | exposed=no)=8%", "P(ill=yes | exposed=yes) = 0.16"]
RATES = ["P(exposed=yes)=0.13", *RISKS]
PRICES = ["--cost", "exposed=30", "--enrolment-cost", "5"]


def needed_for(net, question=DIFFERENCE, **options):
    return bdl.budget_needed(net, queries=question, progressbar=False, **options)


def textbook_variance(exposed, low=0.08, high=0.16):
    return high * (1 - high) / exposed + low * (1 - low) / (1 - exposed)


@pytest.mark.parametrize(("exposed", "width"), [(0.13, 0.08), (0.02, 0.08), (0.13, 0.001)])
def test_whole_cases_are_the_textbooks_and_the_plan_saves(exposed, width):
    needed = needed_for(cohort(exposed), width=width)
    cases = np.ceil(textbook_variance(exposed) * (2 * Z / width) ** 2)
    assert needed.loc["whole_cases", ["cases", "with_new_cases"]].tolist() == [cases, 36 * cases]
    tests, planned = needed.attrs["tests"]["planned"], needed.at["planned", "with_new_cases"]
    assert planned == pytest.approx(6 * tests["ill"] + 30 * tests["exposed"])
    assert needed["cohort"].isna().all() and "That saves 37%" in needed.attrs["verdict"]


def test_no_chances_beat_the_planned_ones():
    joint = np.array([[0.87 * 0.92, 0.87 * 0.08], [0.13 * 0.84, 0.13 * 0.16]])
    influence = np.array([[0.08, -0.92], [-0.16, 0.84]]) / [[0.87], [0.13]]
    shares = joint.sum(axis=0)
    within = (joint * influence**2).sum(axis=0) - (joint * influence).sum(axis=0) ** 2 / shares

    def money(chances):
        variance = textbook_variance(0.13) + within @ (1 / chances - 1)
        return variance * (2 * Z / 0.08) ** 2 * (6 + 30 * shares @ chances)

    least = optimize.minimize(money, [0.5, 0.5], bounds=[(0.02, 1)] * 2).fun
    planned = needed_for(cohort(), width=0.08).at["planned", "with_new_cases"]
    assert least <= planned <= least + 36 * 2


def test_a_ratio_and_a_power_match_their_textbook_formulas():
    variance = 0.84 / 0.16 / 0.13 + 0.92 / 0.08 / 0.87
    cases = needed_for(cohort(), RATIO, width=1).at["whole_cases", "cases"]
    assert cases == np.ceil(variance * (Z / np.arcsinh(1 / 4)) ** 2)
    effect = 2 * (np.arcsin(0.16**0.5) - np.arcsin(0.08**0.5))
    arcsine = ((Z + stats.norm.ppf(0.8)) / effect) ** 2 / (0.13 * 0.87)
    for question in (DIFFERENCE, RATIO):
        cases = needed_for(cohort(), question, power=0.8).at["whole_cases", "cases"]
        assert cases == pytest.approx(arcsine, rel=0.05)


@pytest.mark.slow
@pytest.mark.parametrize("strength", [None, 300])
@pytest.mark.parametrize(("kind", "level"), [("width", 0.08), ("power", 0.8)])
def test_simulated_studies_get_what_was_promised(kind, level, strength):
    net = cohort().with_prior(strength, "tables") if strength else cohort()
    needed, rng = needed_for(net, **{kind: level}), np.random.default_rng(1)
    for policy in ("whole_cases", "planned"):
        found = simulated(net, needed, policy, DIFFERENCE, 100 if kind == "width" else 300, rng)
        assert abs(found[kind].mean() - level) < 4 * found[kind].sem()
        money = needed.at[policy, "with_new_cases"]
        assert abs(found["cost"].mean() - money) <= 4 * found["cost"].sem() + 30


def test_few_events_get_a_caveat():
    assert "may fall short" in repr(needed_for(cohort(0.5, (0.02, 0.12)), power=0.8))


def test_how_sure_the_user_is_never_counts_as_data():
    needed = needed_for(cohort().with_prior(1e6, "tables"), width=0.08)
    assert needed.at["whole_cases", "cases"] == pytest.approx(2686, abs=2)


def test_an_imperfect_test_needs_the_cases_of_rogan_and_gladen():
    accuracy = [[0.9, 0.1], [0.2, 0.8]]
    tables, costs = {"ill": [0.7, 0.3], "test": accuracy}, {"ill": np.inf}
    net = bdl.BeliefNet(dict.fromkeys(tables, NO_YES), {"test": ["ill"]}, None, costs, tables)
    unknown = needed_for(net, "ill=yes", width=0.1)
    assert np.isinf(unknown["with_new_cases"]).all() and unknown.attrs["remedies"] == ["ill"]
    known = needed_for(net.replace(prior={"test": bdl.Known(accuracy)}), "ill=yes", width=0.1)
    assert (known["cases"] == np.ceil(0.31 * 0.69 / 0.7**2 * (2 * Z / 0.1) ** 2)).all()


@pytest.mark.parametrize(("auc", "is_bought"), [(0.5, False), (0.9, True)])
def test_a_screen_is_bought_only_if_it_pays(auc, is_bought):
    net = net_from_rates(RATES, aucs={"exposed": auc})
    costs = {"exposed": 30, "exposed_score": 0.5}
    needed = needed_for(net, width=0.08, costs=costs, enrolment_cost=5)
    assert ("exposed_score" in needed.attrs["tests"]["planned"]) == is_bought
    assert (needed.at["planned", "with_new_cases"] < 60_000) == is_bought


def test_a_cap_on_new_cases_binds():
    capped = needed_for(cohort(), width=0.08, new_cases=3000)
    assert 2950 < capped.at["planned", "cases"] <= 3000
    assert np.isinf(needed_for(cohort(), width=0.08, new_cases=2000)["with_new_cases"]).all()


@pytest.mark.filterwarnings("ignore:.*has no column")
def test_a_sheet_of_cheap_columns_is_a_cohort():
    sheet = cohort().sample(6000, 1).assign(exposed=None)
    needed = needed_for(cohort(), width=0.08, cases=sheet, new_cases=False)
    assert needed.at["whole_cases", "cohort"] == 30 * 2686
    assert needed.at["planned", "cohort"] == 30 * needed.attrs["tests"]["planned"]["exposed"]
    assert needed.at["planned", "cohort"] < 30 * 1220
    short = needed_for(cohort(), width=0.08, cases=sheet[:1000])
    assert short.at["whole_cases", "with_new_cases"] == 30 * 1000 + 36 * 1686
    assert "1,000 cases at hand are too few" in short.attrs["verdict"]
    with pytest.warns(bdl.BDLWarning, match="The rates imply ill="):
        needed_for(cohort(risks=(0.2, 0.3)), width=0.08, cases=sheet)
    with pytest.raises(bdl.BDLError, match="That is a pilot"):
        needed_for(cohort(), width=0.08, cases=sheet.assign(exposed=["no"] * 50 + [None] * 5950))


def test_a_pilot_serves_at_any_budget():
    counts = {("no", "no"): 800, ("no", "yes"): 70, ("yes", "no"): 109, ("yes", "yes"): 21}
    codes = np.repeat([[0, 0], [0, 1], [1, 0], [1, 1]], list(counts.values()), axis=0)
    pilot = bdl.fit(cohort(), cohort().decode(codes), "exact", random_seed=1)
    needed = needed_for(pilot, width=0.005)
    cases = textbook_variance(131 / 1002, 71 / 872, 22 / 132) * (2 * Z / 0.005) ** 2 - 1000
    assert needed.at["whole_cases", "cases"] == pytest.approx(cases, rel=0.02)
    assert needed.at["planned", "with_new_cases"] < 0.7 * needed.at["whole_cases", "with_new_cases"]


def test_power_with_data_is_the_share_of_continued_studies_that_find_the_effect():
    codes = np.repeat([[0, 0], [0, 1], [1, 0], [1, 1]], [140, 60, 126, 74], axis=0)
    pilot = bdl.fit(cohort(), cohort().decode(codes), "exact", random_seed=1)
    more = int(needed_for(pilot, power=0.7).at["whole_cases", "cases"] / 2)
    rng, ill = np.random.default_rng(0), np.array([61, 75])
    risks = (ill + rng.binomial(more, rng.beta(ill, 202 - ill, (1000, 2)))) / (202 + more)
    errors = np.sqrt((risks * (1 - risks)).sum(axis=1) / (202 + more))
    found = np.abs(risks[:, 1] - risks[:, 0]) > Z * errors
    assert abs(found.mean() - 0.7) < 4 * stats.sem(found)


@pytest.mark.parametrize(
    ("net", "options", "message"),
    [
        (cohort().replace(tables=None), {"width": 0.08}, "rates that you expect"),
        (cohort(), {"width": 0.08, "power": 0.8}, "one goal"),
        (cohort(), {"width": 0}, "above that"),
        (cohort(), {"power": 80}, "such as 0.8"),
        (cohort(), {"power": 0.8, "question": "ill=yes"}, "one difference"),
        (cohort(risks=(0.1, 0.1)), {"power": 0.8}, "shows no effect"),
        (cohort(), {"width": 1, "question": "logistic(ill=yes ~ exposed)"}, "fit a pilot"),
    ],
)
def test_bad_requests_are_refused(net, options, message):
    with pytest.raises(bdl.BDLError, match=message):
        needed_for(net, **options)


@pytest.mark.parametrize(
    ("rates", "message"),
    [
        (RISKS, "exposed has no rate"),
        (RATES[:2], "P(ill=yes | exposed=yes)"),
        ([*RATES, "P(ill=yes)=0.1"], "overlaps"),
        ([*RATES, "P(exposed=no)=0.8"], "add up to 0.93"),
        (["P(exposed=yes)=13", *RISKS], "between 0 and 1"),
        (["exposed 13%"], "is no rate"),
    ],
)
def test_bad_rates_are_refused(rates, message):
    with pytest.raises(bdl.BDLError, match=re.escape(message)):
        net_from_rates(rates, [DIFFERENCE])


def test_a_range_is_the_central_95_percent_and_a_high_score_goes_with_yes():
    net = net_from_rates(["P(exposed=yes)=8% to 20%", *RISKS], aucs={"exposed": 0.8})
    yes = net.state_index("exposed", "yes")
    counts = net.prior["exposed"]
    assert stats.beta(counts[yes], counts[1 - yes]).interval(0.95) == pytest.approx((0.08, 0.2))
    assert net.tables["exposed_score"][yes].argmax() > 2


def test_one_command_states_it_all(capsys, tmp_path):
    flags = ["budget", "--question", DIFFERENCE, "--goal-width", "0.08", *PRICES]
    assert main([*flags, *(word for rate in RATES for word in ("--rate", rate))]) == 0
    printed = capsys.readouterr()
    assert "96,700" in printed.out and "2,686" in printed.out
    assert not re.search("(?i)prior|out of reach", printed.out + printed.err)

    cohort().sample(6000, 1)[["ill"]].assign(age=50).to_csv(
        sheet := tmp_path / "a.csv", index=False
    )
    flags += ["--rate", "P(exposed=yes | ill=no)=0.12", "--rate", "P(exposed=yes | ill=yes)=0.23"]
    assert main([*flags, "--cases", str(sheet), "--auc", "exposed=0.8", "--json"]) == 0
    planned, whole = json.loads(capsys.readouterr().out)["goal"]["needed"]
    assert whole["cases"] == pytest.approx(2686, rel=0.1)
    assert planned["cohort"] < 30_000  # and about 33,700 without the score
