import functools
import sys
from types import SimpleNamespace

import arviz as az
import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
import pytest
from pymc.model_graph import ModelGraph
from pytensor.compile.mode import get_mode
from pytensor.graph.fg import FunctionGraph
from scipy import stats

import bdl_pymc as bdl
from bdl_pymc.backend import likelihood
from bdl_pymc.network.case_tables import CaseTables
from bdl_pymc.posterior.trace import from_trace
from tests import oracles

PYTHON = pytensor.compile.Mode("py", "fast_run")  # every rewrite, and no time spent compiling
pytestmark = pytest.mark.filterwarnings("error:Numba will use object mode")


@pytest.fixture(scope="module")
def study():
    net = oracles.lopsided_net(5, zeros=True)
    frame = oracles.masked_sample(net, 12, 0.4, 5).set_axis([f"p{n}" for n in range(12)])
    frame.iloc[3] = None
    return net, frame


def enumerated(net, tables, codes):
    return np.log([oracles.likelihood(net, tables, case) for case in codes])


def kinds_of_op(function):
    return [type(node.op) for node in function.maker.fgraph.apply_nodes]


def test_pymc_finds_each_cases_log_likelihood():
    net = oracles.lopsided_net(5, size=3)
    frame = oracles.masked_sample(net, 6, 0.4, 5).set_axis(list("uvwxyz"))
    idata = bdl.fit(net, frame, "exact", draws=3, chains=1, random_seed=0)
    pm.compute_log_likelihood(idata, model=bdl.build_model(net, frame, True), progressbar=False)
    found = idata["log_likelihood"]["likelihood"]
    assert found.dims == ("chain", "draw", "case") and list(found["case"]) == list("uvwxyz")
    for values, theta in zip(found[0].to_numpy(), from_trace(idata).draws, strict=True):
        truth = enumerated(net, net.unflatten(theta), oracles.codes_of(net, frame))
        assert values == pytest.approx(truth, abs=1e-12)


def test_other_cases_are_scored_by_their_own_cells(study):
    net, frame = study
    cases = bdl.build_model(net, frame, True, cpts=net.tables)["likelihood"]
    frame = frame.dropna(how="all")
    others, given = (
        oracles.codes_of(net, oracles.masked_sample(net, 12, 0.3, 1)),
        pt.matrix(dtype="int16"),
    )
    score = pytensor.function([given], pm.logp(cases, given), mode=PYTHON)
    assert score(others) == pytest.approx(enumerated(net, net.tables, others), abs=1e-12)
    with pytest.raises(bdl.BDLError, match="state positions"):
        score(others + 5)


def test_the_gradient_of_weighted_cases_matches_finite_differences(study):
    net, frame = study
    codes, weights = oracles.codes_of(net, frame), np.linspace(-1, 2, len(frame))
    theta, point = pt.dvector(), net.flatten(net.tables)
    value = (
        likelihood.CaseLogLikelihoods(likelihood.Programs(CaseTables(net, codes)))(
            theta, codes, np.zeros(len(codes))
        )
        @ weights
    )
    function = pytensor.function([theta], [value, pt.grad(value, theta)], mode="FAST_COMPILE")
    for entry in np.flatnonzero(point):
        step = 1e-6 * point * (np.arange(len(point)) == entry)
        slope = (function(point + step)[0] - function(point - step)[0]) / (2 * step[entry])
        assert function(point)[1][entry] == pytest.approx(slope, rel=1e-5, abs=1e-5)


def test_nuts_pays_by_pattern_and_only_when_the_tables_move(monkeypatch):
    net, frame = oracles.two_node_study()
    with pm.Model() as model:
        strength = pm.Exponential("strength", 1)
        bdl.build_model(net, frame, True, prior={"B": strength})
    point = model.initial_point()
    whole = model.logp_dlogp_function(ravel_inputs=True, initial_point=point, mode=PYTHON)
    ops = kinds_of_op(whole._pytensor_function)
    assert ops.count(likelihood.MarginalLikelihood) == 1
    assert likelihood.CaseLogLikelihoods not in ops

    part = model.logp_dlogp_function([strength], False, point, True, mode=PYTHON)
    calls, kernel = [], likelihood.marginal_likelihood
    for shift in (0.123, 0.456):
        point["theta_B_simplex__"] = point["theta_B_simplex__"] + shift
        expected, _ = whole(np.concatenate(list(point.values()), axis=None), extra_vars={})
        with monkeypatch.context() as patch:
            patch.setattr(
                likelihood, "marginal_likelihood", lambda *x: calls.append(1) or kernel(*x)
            )
            part(np.array([0.7]), extra_vars=point)
            assert part(point["strength_log__"][None])[0] == pytest.approx(expected)
    assert len(calls) == 2


@pytest.mark.parametrize("mode", ["FAST_COMPILE", "NUMBA"])
def test_replicates_have_the_datas_gaps_and_the_nets_probabilities(study, mode):
    net, frame = study
    cases = bdl.build_model(net, frame, True, cpts=net.tables)["likelihood"]
    frame = frame.dropna(how="all")
    replicates = pm.draw(cases, 1000, random_seed=0, mode=mode)
    assert ((replicates < 0) == frame.isna().to_numpy()).all()
    for case in replicates.swapaxes(0, 1):
        for cells, count in zip(*np.unique(case, axis=0, return_counts=True), strict=True):
            chance = min(1, oracles.likelihood(net, net.tables, cells))
            assert stats.binomtest(count, len(case), chance).pvalue > 1e-5


def test_pymcs_predictive_draws_follow_the_prior_and_the_posterior():
    net = bdl.BeliefNet({"A": ["no", "yes"]}, prior={"A": [8, 2]})
    frame = net.decode(np.array([[1]] * 30 + [[-1]]))
    idata = bdl.fit(net, frame, "exact", draws=400, chains=1, random_seed=0)
    quick = {"random_seed": 0, "compile_kwargs": {"mode": PYTHON}}
    with bdl.build_model(net, frame, True):
        prior = pm.sample_prior_predictive(400, **quick)["prior_predictive"]
        after = pm.sample_posterior_predictive(idata, progressbar=False, **quick)
    assert after["observed_data"]["likelihood"].sel(variable="A")[-2:].values.tolist() == [1, 1]
    for group, chance in ((prior, 0.2), (after["posterior_predictive"], 0.8)):
        shares = group["likelihood"].to_numpy()[0, :, :30, 0].mean(axis=1)
        assert abs(shares.mean() - chance) < 4 * stats.sem(shares)


def test_the_models_graph_shows_tables_feeding_data():
    model = bdl.build_model(*oracles.two_node_study(), marginalize=True)
    assert ModelGraph(model).make_compute_graph()["likelihood"] == {"theta_A", "theta_B"}
    assert "BeliefNet" in model.str_repr() and "Dirichlet" in model.str_repr()


def test_a_users_own_dimensions_keep_their_names():
    with pm.Model(coords={"case": ["mine"]}) as model:
        pm.Normal("variable", dims="case")
        bdl.build_model(*oracles.two_node_study(), marginalize=True)
    assert model.named_vars_to_dims["likelihood"] == ("case_2", "variable_2")


@pytest.mark.parametrize("marginalize", [False, True])
def test_chains_start_from_the_families_that_are_observed(marginalize):
    net, frame = oracles.two_node_study()
    model = bdl.build_model(net, frame, marginalize, prior={"B": [1, 3]})
    start = pm.model.transform.conditioning.remove_value_transforms(model).initial_point()
    assert start["theta_B"] == pytest.approx(np.array([[10, 4], [2, 12]]) / 14)


def test_fit_explains_why_it_takes_no_jax_sampler():
    with pytest.raises(bdl.BDLError, match="JAX samplers cannot"):
        bdl.fit(*oracles.two_node_study(), "nuts", nuts_sampler="numpyro")


def test_the_model_explains_why_it_takes_no_jax_sampler(monkeypatch):
    """JAX is large, so a stand-in takes the place of PyTensor's table of translations into it."""
    translate = functools.singledispatch(lambda op, **_: None)
    stand_in = SimpleNamespace(jax_funcify=translate)
    monkeypatch.setitem(sys.modules, "pytensor.link.jax.dispatch", stand_in)
    model = bdl.build_model(*oracles.two_node_study(), marginalize=True)
    graph = FunctionGraph(outputs=[model.logp()])
    get_mode("JAX").optimizer.rewrite(graph)
    with pytest.raises(bdl.BDLError, match="JAX samplers cannot"):
        for node in graph.toposort():
            translate(node.op, node=node)


def test_leave_one_out_takes_a_model_with_wholly_empty_cases():
    net, cases = bdl.load_example("crime")
    idata = bdl.fit(net, cases, draws=200, chains=2, random_seed=0, progressbar=False)
    ours = az.loo(bdl.checks.add_log_likelihood(idata.copy()))
    with bdl.build_model(net, cases, True):
        pm.compute_log_likelihood(idata, progressbar=False, compile_kwargs={"mode": PYTHON})
    assert cases.isna().all(axis=1).any() and az.loo(idata).elpd == pytest.approx(ours.elpd)
