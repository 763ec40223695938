import pickle

import numpy as np
import pandas as pd
import pytest

import bdl_pymc as bdl
from bdl_pymc.posterior.summary import diagnostic
from tests.tolerances import is_calibrated

QUIET = {"random_seed": 1, "progressbar": False}
STATES = dict.fromkeys(["ill", "first", "second"], ("no", "yes"))
PARENTS = {"first": ["ill"], "second": ["ill"]}


def assert_mean(draws, expected):
    draws = draws.to_numpy()[..., None]
    assert abs(draws.mean() - expected) < 4 * diagnostic("mcse", draws)[0]


def test_a_known_test_gives_the_prevalence_of_a_one_dimensional_integral():
    accuracy = [[0.9, 0.1], [0.2, 0.8]]
    net = bdl.BeliefNet(STATES, PARENTS, {"first": bdl.Known(accuracy)})
    with pytest.warns(bdl.BDLWarning):  # of the columns that are absent
        idata = bdl.fit(net, pd.DataFrame({"first": ["yes"] * 12 + ["no"] * 28}), **QUIET)
    prevalence = np.linspace(0, 1, 2001)
    positive = 0.1 + 0.7 * prevalence
    expected = np.average(prevalence, weights=positive**12 * (1 - positive) ** 28)
    assert_mean(bdl.query(idata, "ill=yes"), expected)
    assert (bdl.cpt(idata, "first") == accuracy).all()
    assert not bdl.summary(idata).index.str.contains("first").any()
    assert bdl.expected_kl(idata).by_variable["first"] == pytest.approx(0, abs=1e-12)


def test_tied_tables_add_up_their_counts():
    net = bdl.BeliefNet(STATES, PARENTS, {"first": [2, 3], "second": bdl.SameAs("first")})
    rows = [("yes", "yes", "yes")] * 6 + [("yes", "no", None)] * 2 + [("yes", None, "no")] * 9
    idata = bdl.fit(net, pd.DataFrame(rows, columns=list(STATES)), **QUIET)
    assert np.array_equal(bdl.cpt(idata, "first"), bdl.cpt(idata, "second"))
    assert_mean(bdl.query(idata, "second=yes | ill=yes"), (3 + 12) / (5 + 23))
    # Nine more readings of `first` teach of `second`: a Beta worth 28 cases becomes one worth 37.
    options = {"costs": {"second": np.inf}, "new_cases": False, "target": "second=yes | ill=yes"}
    fall = bdl.plan_probes(idata, 9, **options)["predicted_kl"].iloc[-1]
    assert fall / bdl.expected_kl(idata, target=options["target"]).mean == pytest.approx(
        28 / 37, abs=0.02
    )


def test_calibration_passes_with_gaps():
    prior = {"ill": bdl.Known([0.3, 0.7]), "first": [[4, 1], [1, 3]], "second": bdl.SameAs("first")}
    net = bdl.BeliefNet(STATES, PARENTS, prior)
    assert pickle.loads(pickle.dumps(net)) == net
    assert is_calibrated(bdl.checks.calibrate(net, 20, replicates=60, thin=3, **QUIET))


@pytest.mark.parametrize(
    ("prior", "message"),
    [
        ({"first": bdl.Known([0.5, 0.6])}, r"P\(first \| ill=no\) sums to 1.1"),
        ({"second": bdl.SameAs("frist")}, "Did you mean 'first'"),
        ({"second": bdl.SameAs("ill")}, "different numbers of parents"),
        ({"second": bdl.SameAs("first"), "first": bdl.SameAs("second")}, "a prior of its own"),
        ({"first": bdl.Pooled([0, 0])}, "allows no state"),
        (bdl.Pooled, "Give an instance"),
    ],
)
def test_refusals(prior, message):
    with pytest.raises(bdl.BDLError, match=message):
        bdl.BeliefNet(STATES, PARENTS, prior)


def test_tied_tables_need_the_same_states_in_the_same_order():
    with pytest.raises(
        bdl.BDLError, match="second has the states yes, no, where first has no, yes"
    ):
        bdl.BeliefNet(STATES | {"second": ["yes", "no"]}, PARENTS, {"second": bdl.SameAs("first")})
