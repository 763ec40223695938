import arviz as az
import cloudpickle
import numpy as np
import pandas as pd
import pymc as pm
import pytensor
import pytest
from pymc.initial_point import make_initial_point_fn
from scipy import stats

import bdl_pymc as bdl
from bdl_pymc.posterior.exact import exact_mixture
from bdl_pymc.validation import generator
from tests import oracles

pytestmark = pytest.mark.filterwarnings("error::bdl_pymc.BDLWarning")


@pytest.fixture
def uncompiled():
    with pytensor.config.change_flags(mode="FAST_COMPILE"):
        yield


def run_alone(model, step, names, changes=(), draws=1500):
    """Draws of some tables from the step alone, with the rest of the point held still."""
    point = make_initial_point_fn(model=model, return_transformed=True)(0) | dict(changes)
    tables = model.compile_fn(
        model.replace_rvs_by_values([model[name] for name in names]),
        inputs=model.value_vars,
        on_unused_input="ignore",
    )
    step.setup_chain(generator(0), 0, draws)
    found = []
    for _ in range(draws):
        point, _ = step.step(point)
        found.append(np.concatenate(tables(point), axis=None))
    return np.array(found)


def assert_moments(draws, mean, variance):
    for column, centre, spread in zip(draws.T, mean, variance, strict=True):
        for values, truth in ((column, centre), ((column - centre) ** 2, spread)):
            error = az.mcse(values[None]) if np.ptp(values) > 1e-12 else 1e-12
            assert abs(values.mean() - truth) < 4.5 * error


@pytest.mark.parametrize("transformed", [True, False])
def test_the_step_draws_from_the_posterior_at_the_points_counts(uncompiled, transformed):
    net = oracles.lopsided_net(5, size=3, zeros=True)
    frame = oracles.masked_sample(net, 5, 0.3, 2)
    with pm.Model() as model:
        strength = pm.Uniform("strength", 0, 10, default_transform=None)
        bdl.build_model(net, frame, True, prior={v: strength * net.prior[v] for v in net.variables})
    if not transformed:
        model = pm.model.transform.conditioning.remove_value_transforms(model)
    step = cloudpickle.loads(cloudpickle.dumps(bdl.ConjugateGibbs(model=model)))
    names = [f"theta_{v}" for v in net.variables]
    draws = run_alone(model, step, names, {"strength": np.array(0.4)})
    weak = net.replace(prior={v: 0.4 * net.prior[v] for v in net.variables})
    with np.errstate(invalid="ignore"):
        truth = oracles.brute_force_posterior(weak, oracles.codes_of(net, frame))
    assert_moments(draws, truth["mean"], truth["variance"])


def test_tables_that_two_studies_share_learn_from_both(uncompiled):
    net, frame = oracles.two_node_study()
    frame = frame.iloc[[0, 1, 2, 10, 11, 18, 20, 21, 22, 55]]
    with pm.Model() as model:
        own = pm.Dirichlet("own", np.ones(2))
        bdl.build_model(net, frame[::2], True, cpts={"A": own}, name="north")
        shared = {"A": own, "B": model["north::theta_B"]}
        bdl.build_model(net, frame[1::2], True, cpts=shared, name="south")
        draws = run_alone(model, bdl.ConjugateGibbs(), ["own", "north::theta_B"])
    truth = oracles.brute_force_posterior(net, oracles.codes_of(net, frame))
    assert_moments(draws, truth["mean"], truth["variance"])


def test_a_table_that_is_left_to_nuts_is_read_from_the_point(uncompiled):
    net, frame = oracles.two_node_study()
    with bdl.build_model(net, frame, True) as model:
        pm.Binomial("elsewhere", 10, model["theta_B"][0, 0], observed=3)
        with pytest.warns(bdl.BDLWarning, match=r"left to NUTS: theta_B \(elsewhere also depends"):
            step = bdl.ConjugateGibbs()
    assert [value.name for value in step.vars] == ["theta_A_simplex__"]
    table = np.array([[0.7, 0.3], [0.2, 0.8]])
    held = {"theta_B_simplex__": np.log(table[:, :1] / table[:, 1:]) / 2}
    draws = run_alone(model, step, ["theta_A"], held)[:, :1]
    a = np.linspace(0, 1, 2001)
    b = 0.7 * a + 0.2 * (1 - a)
    density = (a * (1 - a)) ** 10 * b**30 * (1 - b) ** 10
    mean = np.average(a, weights=density)
    assert_moments(draws, [mean], [np.average((a - mean) ** 2, weights=density)])


def other_study(**options):
    bdl.build_model(*oracles.two_node_study(), name="other", **options)


@pytest.mark.parametrize(
    "use",
    [
        lambda table: pm.Potential("penalty", table[0, 0]),
        lambda table: pm.Normal("child", pm.Deterministic("entry", table[0, 0])),
        lambda table: other_study(marginalize=True, prior={"B": 5 * table}),
        lambda table: other_study(marginalize=True, cpts={"B": 0.9 * table + 0.05}),
        lambda table: other_study(marginalize=True, cpts={"A": table[pm.Bernoulli("row", 0.5)]}),
    ],
    ids=["potential", "child", "prior", "arithmetic", "random row"],
)
def test_any_other_use_of_a_table_leaves_it_to_nuts(uncompiled, use):
    with pm.Model() as model:
        bdl.build_model(*oracles.two_node_study(), marginalize=True)
        pm.Deterministic("harmless", model["theta_A"][0] ** 2)
        use(model["theta_B"])
        with pytest.warns(bdl.BDLWarning, match=r"left to NUTS: theta_B \("):
            taken = [value.name for value in bdl.ConjugateGibbs().vars]
        with pytest.raises(bdl.BDLError, match=r"cannot take theta_B: .* also depends on it"):
            bdl.ConjugateGibbs([model["theta_B"]])
    assert "theta_A_simplex__" in taken and "theta_B_simplex__" not in taken


def test_the_step_draws_the_tables_and_the_nodes_of_the_explicit_model(uncompiled):
    net = oracles.lopsided_net(5, size=3, zeros=True)
    frame = oracles.masked_sample(net, 5, 0.4, 2)
    frame.loc[len(frame)] = None
    with bdl.build_model(net, frame) as model:
        step = cloudpickle.loads(cloudpickle.dumps(bdl.ConjugateGibbs()))
    assert {value.name for value in step.vars} == {value.name for value in model.value_vars}
    names = [f"{stem}_{v}" for stem in ("theta", "cells") for v in net.variables]
    tables, cells = np.split(run_alone(model, step, names), [net.layout.size], axis=1)
    with np.errstate(invalid="ignore"):
        truth = oracles.brute_force_posterior(net, oracles.codes_of(net, frame))
    assert_moments(tables, truth["mean"], truth["variance"])

    cells = cells.reshape(len(cells), len(net.variables), -1).astype(int)
    exact = bdl.missing_cells(bdl.fit(net, frame, "exact", draws=20_000, random_seed=1))
    for cell in exact.itertuples():
        drawn = cells[:, net.index(cell.variable), cell.case]
        has_state = (drawn == net.state_index(cell.variable, cell.state)).astype(float)
        error = az.mcse(has_state[None]) if np.ptp(has_state) else 1 / len(has_state)
        assert abs(has_state.mean() - cell.probability) < 4.5 * (error + cell.mcse)


def test_a_node_that_the_model_uses_is_taken_as_it_stands(uncompiled):
    net, frame = oracles.two_node_study()
    frame = frame.iloc[:8].astype(object)
    frame.iloc[[0, 1, 2], 0] = frame.iloc[[2, 3], 1] = None
    held = np.resize([1, 1, 0], frame["A"].isna().sum())
    with bdl.build_model(net, frame) as model:
        pm.Normal("y", model["cells_A"], observed=np.zeros(8))
        step = bdl.ConjugateGibbs()
    assert repr(step) == "<ConjugateGibbs: theta_A, theta_B, cells_B_unobserved>"
    draws = run_alone(model, step, ["theta_A", "theta_B"], {"cells_A_unobserved": held})
    frame.loc[frame["A"].isna(), "A"] = np.array(net.states["A"])[held]
    truth = oracles.brute_force_posterior(net, oracles.codes_of(net, frame))
    assert_moments(draws, truth["mean"], truth["variance"])


def test_a_held_node_beside_a_zero_is_refused(uncompiled):
    net = bdl.BeliefNet({"A": [0, 1], "B": [0, 1]}, {"B": ["A"]}, {"B": [[1, 0], [0, 1]]})
    frame = pd.DataFrame({"A": [0, 1, None], "B": [0, 1, None]})
    with bdl.build_model(net, frame, evidence={"A": np.zeros((3, 2))}) as model:
        step = bdl.ConjugateGibbs()
    with pytest.raises(bdl.BDLError, match="stick at the zeros in the table of B"):
        run_alone(model, step, ["theta_A"], draws=1)


def test_a_step_that_was_made_too_soon_is_refused():
    with bdl.build_model(*oracles.two_node_study(), marginalize=True) as model:
        step = bdl.ConjugateGibbs()
        pm.Binomial("more", 100, model["theta_A"][1], observed=90)
    for use in (lambda: step.setup_chain(generator(0), 0, 1), lambda: cloudpickle.dumps(step)):
        with pytest.raises(bdl.BDLError, match="Make the step last"):
            use()


@pytest.mark.slow
@pytest.mark.parametrize("marginalize", [False, True])
def test_attach_aligns_a_hidden_variable_and_knows_its_cases(marginalize):
    tests, reading = ["x", "y", "z"], [[0.9, 0.1], [0.15, 0.85]]
    states, parents = dict.fromkeys(["ill", *tests], (0, 1)), dict.fromkeys(tests, ("ill",))
    net = bdl.BeliefNet(states, parents, tables={"ill": [0.7, 0.3]} | dict.fromkeys(tests, reading))
    frame = net.sample(200, 1).assign(ill=None)
    with bdl.build_model(net, frame, marginalize):
        step = bdl.ConjugateGibbs()
        sampled = pm.sample(
            400, tune=100, chains=8, cores=1, step=[step], random_seed=1, quiet=True
        )
        with pytest.raises(bdl.BDLError, match="not the cases"):
            bdl.attach(sampled, net, frame.assign(x=frame["y"]))
        ours = bdl.expected_kl(bdl.attach(sampled, net, frame))
        with pytest.raises(bdl.BDLError, match="not the cases"):
            bdl.attach(sampled, net)
    theirs = bdl.expected_kl(bdl.fit(net, frame, random_seed=1, progressbar=False))
    assert ours.mean == pytest.approx(theirs.mean, abs=4.5 * np.hypot(ours.mcse, theirs.mcse))
    assert "theta_ill" in sampled["unaligned_posterior"]


def test_a_copy_of_the_explicit_model_is_refused():
    net, frame = oracles.two_node_study()
    copy = pm.do(bdl.build_model(net, frame), {"theta_A": np.array([0.5, 0.5])})
    with pytest.raises(bdl.BDLError, match="marginalize=True"):
        bdl.ConjugateGibbs(model=copy)


@pytest.mark.slow
@pytest.mark.parametrize("prior", [bdl.Pooled(), bdl.Regression(["x"])])
def test_the_explicit_model_of_any_kind_of_table_agrees_with_fit(prior):
    rng = np.random.default_rng(1)
    x = rng.normal(size=60)
    frame = pd.DataFrame({"x": x, "A": rng.integers(3, size=60), "B": x + rng.normal(size=60) > 0})
    frame = frame.astype({"B": int}).mask(rng.random((60, 3)) < [0, 0.3, 0.3])
    net = bdl.BeliefNet({"A": [0, 1, 2], "B": [0, 1]}, {"B": ["A"]}, {"B": prior})
    frame = frame[[*net.covariates, "A", "B"]]
    with bdl.build_model(net, frame) as model:
        step = bdl.ConjugateGibbs()
        assert len(step.vars) == len(model.value_vars)
        sampled = pm.sample(
            1500, tune=300, chains=2, cores=1, step=[step], random_seed=1, quiet=True
        )
        ours = bdl.summary(bdl.attach(sampled, net, frame))
    theirs = bdl.summary(bdl.fit(net, frame, random_seed=1, progressbar=False))
    errors = np.hypot(ours["mcse_mean"], theirs["mcse_mean"])
    assert (abs(ours["mean"] - theirs["mean"]) < 4.5 * errors).all()


@pytest.mark.slow
def test_two_sites_beside_nuts_in_two_processes_match_the_exact_posterior():
    net, frame = oracles.two_node_study()
    sites = {"north": frame.iloc[::3], "south": frame.iloc[1::3]}
    with pm.Model():
        strength = pm.LogNormal("strength", 1, 0.7)
        for site, cases in sites.items():
            bdl.build_model(net, cases, True, prior={"B": strength}, name=site)
        idata = pm.sample(
            1000,
            tune=300,
            chains=2,
            cores=2,
            step=[bdl.ConjugateGibbs()],
            random_seed=1,
            quiet=True,
            compute_convergence_checks=False,
        )
    grid = np.linspace(-3, 5, 41)
    log_density = stats.norm.logpdf(grid, 1, 0.7)
    for place, count in enumerate(np.exp(grid)):
        for cases in sites.values():
            given = net.replace(prior={"B": count})
            log_density[place] += exact_mixture(given, oracles.codes_of(net, cases)).log_evidence
    weights = np.exp(log_density - log_density.max())
    mean = np.average(grid, weights=weights)
    draws = np.log(idata["posterior"]["strength"].to_numpy())
    assert not np.array_equal(draws[0], draws[1])
    variance = np.average((grid - mean) ** 2, weights=weights)
    assert_moments(draws.reshape(-1, 1), [mean], [variance])


def test_rng_seeds_a_step_that_is_run_by_hand(uncompiled):
    model = bdl.build_model(*oracles.two_node_study(), marginalize=True)
    start = make_initial_point_fn(model=model, return_transformed=True)(0)
    one, same, other = (
        bdl.ConjugateGibbs(model=model, rng=seed).step(start)[0]["theta_A_simplex__"]
        for seed in (1, 1, 2)
    )
    assert one == same != other
