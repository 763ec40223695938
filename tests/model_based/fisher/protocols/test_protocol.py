import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import bdl_pymc as bdl
from bdl_pymc.cli.app import main
from bdl_pymc.study.policies import ByProtocol, Planned, compare_policies
from tests.model_based.fisher.protocols.designs import Judge

QUIET = {"random_seed": 1, "progressbar": False}
COSTS = {"age": np.inf, "stage": 2, "local": 5, "central": 40, "relapse": 3}
RELAPSE = "P(relapse=yes | central=unfavourable)"
STORED = Path(__file__).parents[3] / "formats" / "protocol_v1.json"


@pytest.fixture(scope="module")
def pilot():
    net, cases = bdl.load_example("wilms_complete")
    return net, cases.sample(200, random_state=1), cases


@pytest.fixture(scope="module")
def idata(pilot):
    return bdl.fit(*pilot[:2], **QUIET)


@pytest.fixture(scope="module")
def protocol(idata):
    return bdl.design_protocol(idata, 56_000, COSTS, RELAPSE, 5)


def test_the_tables_counts_are_those_of_following_the_choices(protocol):
    judge = Judge(protocol.net, COSTS, 5)
    endings = [(c * judge.score(case)[0], case) for c, case in judge.followed(protocol)]
    assert sum(chance for chance, _ in endings) == pytest.approx(1)
    for variable in COSTS:
        listed = protocol.rules.loc[protocol.rules["measure"].str.contains(variable), "cases"].sum()
        followed = sum(chance for chance, case in endings if variable in case)
        assert listed == pytest.approx(protocol.cases * followed)


def test_a_variable_for_sale_that_no_rule_measures_is_named(idata):
    dear_stage = bdl.design_protocol(idata, 56_000, COSTS | {"stage": 5_000}, RELAPSE, 5)
    assert not dear_stage.rules["measure"].str.contains("stage|age").any()
    assert "No rule measures stage." in str(dear_stage)  # age is not for sale


def test_choices_for_any_partial_case(protocol, pilot):
    case = pilot[1].iloc[0]
    assert protocol.choices(case) == {None: 1}
    assert protocol.choices({"central": None, "stage": np.nan}) == protocol.choices({})
    assert protocol.choices({"age": "5plus"}) == protocol.choices({})  # no rule asks for it
    for bad, message in [
        ({"locl": "x"}, "Did you mean"),
        ({"local": "x"}, "no state"),
        (3, "Give"),
    ]:
        with pytest.raises(bdl.BDLError, match=message):
            protocol.choices(bad)


def test_a_saved_protocol_opens_whole(protocol, tmp_path):
    bdl.write_protocol(protocol, tmp_path / "protocol.json")
    json.loads((tmp_path / "protocol.json").read_text(), parse_constant=pytest.fail)
    again = bdl.read_protocol(tmp_path / "protocol.json")
    assert again.first == protocol.first and str(again) == str(protocol)
    assert again.net.costs == COSTS and again.widths == protocol.widths


def test_the_first_format_still_opens():
    stored = bdl.read_protocol(STORED)
    assert stored.choices({"smokes": "yes"}) == {"scan": 1} and "smokes=yes" in str(stored)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('"bdl_protocol": 1', '"bdl_protocol": 99', "Upgrade"),
        ('"chance": 1', '"chance": 2', "add up to 2"),
        ('"gap"', '"gone"', "damaged"),
        ('"no"', '"yes"', "exactly one rule"),
        ('"scan"', '"smokes"', "twice"),
    ],
)
def test_a_damaged_file_is_refused(tmp_path, old, new, message):
    (tmp_path / "bad.json").write_text(STORED.read_text().replace(old, new, 1))
    with pytest.raises(bdl.BDLError, match=message):
        bdl.read_protocol(tmp_path / "bad.json")


def test_the_command(idata, protocol, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    bdl.write_trace(idata, "pilot.nc")
    command = ["protocol", "pilot.nc", "--budget=56000", "--enrolment-cost=5", "--target", RELAPSE]
    command += [f"--cost={variable}={price}" for variable, price in COSTS.items()]
    assert main([*command, "-o", "rules.json", "--plot", "tree.png"]) == 0
    assert capsys.readouterr().out.strip() == str(protocol) == str(bdl.read_protocol("rules.json"))
    assert Path("tree.png").stat().st_size > 0
    assert main([*command, "--json", "-o", "rules.json"]) == 0
    printed = json.loads(capsys.readouterr().out)
    pd.testing.assert_frame_equal(pd.DataFrame(printed["rules"]), protocol.rules)
    Path("notes.json").write_text("{}")
    assert main([*command, "-o", "notes.json"]) == 1 and Path("notes.json").read_text() == "{}"


def test_the_plot_shows_every_step(protocol):
    texts = [text.get_text() for text in bdl.plots.plot_protocol(protocol).axes[0].texts]
    assert sum(text.startswith("Measure") for text in texts) == len(protocol.rules)


@pytest.mark.slow
def test_the_policy_beats_rounds_of_plans_for_a_question(pilot):
    net, start, truth = pilot
    policies = {"protocol": ByProtocol(refit_at=()), "planned": Planned(refit_at=(0.5,))}
    options = {
        "cases": start,
        "truth": truth,
        "costs": COSTS,
        "enrolment_cost": 5,
        "draws": 1000,
        "match_up_to": 1,
    }
    race = bdl.simulate(
        net, policies, 15_000, 10, cores=1, target=RELAPSE, checkpoints=[], **options, **QUIET
    )
    result = compare_policies(race, "planned").loc["protocol"]
    assert result["difference"] < -2 * result["difference_se"] and (race["paid"] > 14_950).all()


@pytest.mark.filterwarnings("ignore::bdl_pymc.BDLWarning")
@pytest.mark.parametrize(("new_cases", "free"), [(True, 1), (True, 0), (3, 1), (False, 1)])
def test_the_policy_keeps_the_rules_of_purchase(new_cases, free):
    net = bdl.BeliefNet(dict.fromkeys("ABC", ("0", "1")), {"B": ["A"]}, 5, {"A": free, "B": 4})
    start = pd.DataFrame({"A": ["0", "1"] * 10, "B": None, "C": None})
    options = {"cases": start, "new_cases": new_cases, "draws": 400}
    study = bdl.run_study(net, lambda case, v: "1", 90, "protocol", **options, **QUIET)
    assert 86 < study.spent <= 90
    assert len(study.cases) > 30 if new_cases is True else len(study.cases) == 20 + new_cases
