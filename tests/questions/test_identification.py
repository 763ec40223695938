import numpy as np
import pytest

import bdl_pymc as bdl
from bdl_pymc.questions.binding import all_queries
from bdl_pymc.questions.identification import Identification

QUIET = {"random_seed": 1, "progressbar": False}
PREVALENCE = "P(infection=positive)"
KNOWN = bdl.Known([[0.9, 0.1], [0.2, 0.8]])


def latent_class(tests, classes=2, prior=None, sites=1):
    states = {"site": range(sites), "H": range(classes)} | dict.fromkeys(tests, (0, 1))
    net = bdl.BeliefNet(states, {"H": ["site"]} | {test: ["H"] for test in tests}, prior)
    return net, Identification(net, np.array([[name != "H" for name in net.variables]]))


@pytest.mark.parametrize(
    "design, rank, identified",
    [
        ({"tests": "ab"}, 3, False),
        ({"tests": "abc"}, 7, True),
        ({"tests": "ab", "sites": 2}, 7, True),  # Hui and Walter
        ({"tests": "abcd", "classes": 3}, 13, False),  # Goodman: 14 parameters, 15 frequencies
        ({"tests": "a", "prior": {"a": KNOWN}}, 1, True),
        ({"tests": "ab", "prior": {"b": bdl.SameAs("a")}}, 2, False),
        ({"tests": "abc", "prior": dict.fromkeys("bc", bdl.SameAs("a"))}, 3, True),
    ],
)
def test_the_classical_designs_have_their_known_ranks(design, rank, identified):
    net, identification = latent_class(**design)
    hidden, seen = all_queries(net, ["P(H=1)", "P(a=1)"])
    assert len(identification.span) == rank
    assert identification.unsettled([hidden, seen]) == ([] if identified else [hidden])


def test_variables_that_are_never_seen_together_leave_their_link_open():
    net = bdl.BeliefNet(dict.fromkeys("ABC", (0, 1)), {"B": ["A"], "C": ["B"]})
    questions = all_queries(net, "P(C=1 | A=1)")
    assert Identification(net, np.eye(3, dtype=bool)).unsettled(questions) == questions
    assert not Identification(net, np.array([[1, 1, 0], [0, 1, 1]], bool)).unsettled(questions)


@pytest.fixture(scope="module")
def strongyloides():
    return bdl.fit(*bdl.load_example("strongyloides"), **QUIET)


def test_accuracy_is_the_published_one_and_warns_that_the_prior_decides(strongyloides):
    with pytest.warns(bdl.BDLWarning, match=r"cannot identify P\(infection=positive\)"):
        found = bdl.accuracy(strongyloides, "infection")
    assert found.at["sensitivity of stool", "median"] == pytest.approx(0.31, abs=0.02)
    tables = {name: bdl.cpt(strongyloides, name) for name in ("infection", "serology")}
    joint = (tables["infection"] * tables["serology"]).sel(serology="negative")
    by_hand = (joint.sel(infection="negative") / joint.sum("infection")).mean()
    assert found.at["negative predictive value of serology", "mean"] == pytest.approx(by_hand)
    with pytest.raises(bdl.BDLError, match="'postive'"):
        bdl.accuracy(strongyloides, "infection", positive="postive")


@pytest.mark.slow
def test_a_goal_below_the_floor_is_out_of_reach(strongyloides):
    needed = bdl.budget_needed(strongyloides, width=0.2, queries=PREVALENCE, **QUIET)
    assert np.isinf(needed[["cohort", "with_new_cases"]]).all(axis=None)
    assert needed.attrs["floor"] == pytest.approx(0.33, abs=0.03)
    assert needed.attrs["remedies"] == ["infection"]
    assert "out of reach" in needed.attrs["verdict"] and "infection" in needed.attrs["verdict"]


def test_a_forecast_on_a_ridge_simulates(strongyloides):
    options = {"queries": PREVALENCE, "replicates": 2, "cores": 1, **QUIET}
    assert bdl.budget_curve(strongyloides, [20], **options).attrs["method"] == "simulation"
    with pytest.warns(bdl.BDLWarning, match="promise too much"):
        bdl.budget_curve(strongyloides, [20], method="gaussian", **options)


@pytest.mark.filterwarnings("ignore:Refit after")
def test_plans_and_protocols_say_when_their_forecast_is_on_a_ridge(strongyloides):
    def said(target):
        options = {"target": target, "progressbar": False}
        plan = bdl.plan_probes(strongyloides, 100, **options)
        protocol = bdl.design_protocol(strongyloides, 100, **options)
        return ["promise too much" in repr(result) for result in (plan, protocol)]

    assert said(PREVALENCE) == [True, True]
    assert said("P(stool=positive)") == [False, False]
