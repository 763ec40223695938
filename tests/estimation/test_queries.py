import arviz as az
import numpy as np
import pandas as pd
import pytest

import bdl_pymc as bdl
from bdl_pymc.posterior.trace import from_trace
from bdl_pymc.questions.binding import queries_of
from tests import oracles


@pytest.fixture(scope="module")
def study():
    net = oracles.lopsided_net(2)
    frame = oracles.masked_sample(net, 8, 0.3, 2)
    return net, frame, bdl.fit(net, frame, "exact", random_seed=0)


def test_a_query_matches_enumeration_in_every_draw(study):
    net, _, idata = study
    found = bdl.query(idata, {"v0": "s1", "v2": "s0"}, given={"v3": "s1"})
    assert found.dims == ("chain", "draw")
    for draw, theta in enumerate(from_trace(idata).theta[1, :5]):
        both, given = (
            oracles.likelihood(net, net.unflatten(theta), c)
            for c in ([1, -1, 0, 1], [-1, -1, -1, 1])
        )
        assert found[1, draw] == pytest.approx(both / given)


def test_a_query_gradient_matches_finite_differences(study):
    net = study[0]
    (query,), theta = queries_of(net, "P(v0=s1 | v3=s1, v1=s0)"), net.flatten(net.tables)
    step = 1e-6 * (net.layout.normalize(net.flat_prior) - theta)
    up, down = query.values(net, np.array([theta + step, theta - step]))
    assert query.gradient(net, theta) @ step == pytest.approx((up - down) / 2, rel=1e-5)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("P(v9=s0)", "no variable 'v9'"),
        ("v0=s7", "v0 has no state 's7'"),
        ("v0=s0 | v0=s1", "v0 more than once"),
        ("v0", "stands for"),
        ("", "no variable"),
    ],
)
def test_a_bad_query_is_refused(study, text, message):
    with pytest.raises(bdl.BDLError, match=message):
        bdl.query(study[2], text)


def test_an_impossible_condition_is_refused():
    net = bdl.BeliefNet({"A": ["1", "0"], "B": ["x", "y"]}, prior={"A": [1, 0]})
    with pytest.raises(bdl.BDLError, match="rule out its condition"):
        bdl.query(bdl.fit(net, None, "exact"), {"B": "x"}, {"A": 0})


def test_the_crime_survey():
    net, cases = bdl.load_example("crime")
    idata = bdl.fit(net.with_prior(2), cases, random_seed=1, progressbar=False)
    change = bdl.query(idata, {"second_visit": "yes"}) - bdl.query(idata, {"first_visit": "yes"})
    draws = change.to_numpy()
    assert abs(draws.mean() + 0.0372) < 4 * az.mcse(draws) + 5e-5
    assert abs(draws.std() - 0.0198) < 4 * az.mcse(draws, method="sd") + 5e-5


def test_wilms_queries(wilms_trace):
    central = bdl.query(wilms_trace, {"central": "unfavourable"}).to_numpy()
    assert abs(central.mean() - 0.111) < 4 * az.mcse(central) + 5e-4
    relapse = bdl.query(wilms_trace, {"relapse": "yes"}, {"central": "unfavourable"}).to_numpy()
    assert abs(relapse.mean() - 0.437) < 4 * az.mcse(relapse) + 5e-4
    for prob, bound in ((0.025, 0.380), (0.975, 0.498)):
        error = az.mcse(relapse, method="quantile", prob=prob)
        assert abs(np.quantile(relapse, prob) - bound) < 4 * error + 5e-4


def test_a_query_keeps_the_labels_of_a_sliced_trace(wilms_trace):
    late = wilms_trace.sel(draw=slice(400, None))
    difference = bdl.query(late, {"age": "under2"}) - bdl.cpt(late, "age").sel(age="under2")
    assert difference.shape == (4, 600) and np.abs(difference).max() < 1e-12
    with pytest.raises(bdl.BDLError, match=r"chain=\[0\]"):
        bdl.summary(wilms_trace.sel(chain=0))


def fit_to_doses(doses):
    net = bdl.BeliefNet({"dose": doses})
    return bdl.fit(net, pd.DataFrame({"dose": doses * 20}), "exact", random_seed=0)


@pytest.mark.parametrize("doses", [["5 mg", "5 g"], ["500", "1 g"], ["500", "5k"]])
def test_states_in_different_units_have_no_mean(doses):
    with pytest.raises(bdl.BDLError, match="several units"):
        bdl.query(fit_to_doses(doses), "mean(dose)")


@pytest.mark.parametrize("doses", [["0 mg", "5 mg"], ["0", "5 mg"], ["1 day", "4 days"]])
def test_states_in_one_unit_have_a_mean(doses):
    (row,) = bdl.query_summary(fit_to_doses(doses), "mean(dose)").itertuples()
    assert abs(row.mean - 2.5) < 4 * row.mcse_mean


def test_a_summary_warns_if_the_chains_disagree(recwarn):
    idata = fit_to_doses(["low", "high"])
    bdl.query_summary(idata, "P(dose=low)")
    assert not recwarn
    for table in idata["posterior"].data_vars.values():
        table[0] = (table[0] + [0.9, 0.1]) / 2
    with pytest.warns(bdl.BDLWarning, match=r"chains disagree about P\(dose=low\) \(R-hat"):
        bdl.query_summary(idata, "P(dose=low)")
