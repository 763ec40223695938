import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
import pytest

import bdl_pymc as bdl
from bdl_pymc.backend.likelihood import log_likelihood
from bdl_pymc.backend.model import dirichlet_entries
from bdl_pymc.propagation.program import compile_cases
from tests import oracles


def log_probability(model, net, cells):
    """The model's density at the net's tables, with no change of variables."""
    model, theta = (
        pm.model.transform.conditioning.remove_value_transforms(model),
        net.flatten(net.tables),
    )
    point = {
        k: theta[held] for parts in dirichlet_entries(net).values() for k, held in parts.items()
    }
    return model.compile_logp(mode="FAST_COMPILE")(point | cells)


@pytest.fixture(params=[False, True], ids=["dense", "zeros"])
def study(request):
    net = oracles.lopsided_net(5, zeros=request.param)
    frame = oracles.masked_sample(net, 12, 0.4, 5)
    frame["v1"], frame["v2"] = net.sample(12, 5)["v1"], frame["v2"].mask(np.ones(12, bool))
    prior = sum(oracles.dirichlet_log_density(net.prior[v], net.tables[v]) for v in net.variables)
    return net, frame, prior


pytestmark = pytest.mark.filterwarnings("ignore:No case has a value")


def test_the_marginalised_model_has_the_enumerated_log_probability(study):
    net, frame, prior = study
    data = sum(np.log(oracles.likelihood(net, net.tables, c)) for c in oracles.codes_of(net, frame))
    model = bdl.build_model(net, frame, marginalize=True)
    assert log_probability(model, net, {}) == pytest.approx(prior + data)


def test_the_explicit_model_has_the_enumerated_log_probability(study):
    net, frame, prior = study
    full, empty = oracles.codes_of(net, net.sample(12, 5)).astype(int), frame.isna().to_numpy()
    cells = {f"cells_v{i}_unobserved": full[empty[:, i], i] for i in (0, 3)} | {
        "cells_v2": full[:, 2]
    }
    data = sum(np.log(oracles.joint(net, net.tables, case)) for case in full)
    assert log_probability(bdl.build_model(net, frame), net, cells) == pytest.approx(prior + data)


def test_the_gradient_matches_finite_differences(study):
    net, frame, _ = study
    theta, point = pt.dvector(), net.flatten(net.tables)
    value = log_likelihood(compile_cases(net.layout, oracles.codes_of(net, frame)), theta)
    function = pytensor.function([theta], [value, pt.grad(3 * value, theta)], mode="FAST_COMPILE")
    for entry in np.flatnonzero(point):
        step = 1e-6 * point * (np.arange(len(point)) == entry)
        slope = (function(point + step)[0] - function(point - step)[0]) / (2 * step[entry])
        assert function(point)[1][entry] == pytest.approx(3 * slope, rel=1e-5, abs=1e-5)


def test_users_priors_enter_the_density_and_their_traces_attach():
    net, frame = oracles.two_node_study()
    with pm.Model() as model:
        strength = pm.Uniform("strength", 0, 10, default_transform=None)
        bdl.build_model(net, frame, True, prior={"B": strength}, name="north")
        bdl.build_model(net, frame[:20], True, cpts={"B": model["north::theta_B"]}, name="south")
    tables = {"A": np.array([0.3, 0.7]), "B": np.array([[0.6, 0.4], [0.1, 0.9]])}
    point = {"strength": 4.0, "north::theta_B": tables["B"]}
    point |= {"north::theta_A": tables["A"], "south::theta_A": tables["A"]}
    codes = oracles.codes_of(net, frame)
    expected = np.log(0.1) + oracles.dirichlet_log_density(np.full((2, 2), 4.0), tables["B"])
    expected += sum(np.log(oracles.likelihood(net, tables, c)) for c in [*codes, *codes[:20]])
    plain = pm.model.transform.conditioning.remove_value_transforms(model)
    assert plain.compile_logp(mode="FAST_COMPILE")(point) == pytest.approx(expected)

    fitted = bdl.fit(net, frame, "exact", draws=50, random_seed=0)
    own = fitted.drop_nodes("study")
    with pytest.raises(bdl.BDLError, match="attach"):
        bdl.expected_kl(own)
    assert bdl.expected_kl(bdl.attach(own, net, frame)).mean == bdl.expected_kl(fitted).mean
    own["posterior"] = (
        own["posterior"].to_dataset().rename({v: f"north::{v}" for v in ("theta_A", "theta_B")})
    )
    assert bdl.summary(bdl.attach(own, net, frame, name="north")).equals(bdl.summary(fitted))
    with pytest.raises(bdl.BDLError, match="south::theta_A"):
        bdl.attach(own, net, frame, name="south")
    with pytest.raises(bdl.BDLError, match="prior given for B has shape"):
        bdl.build_model(net, frame, prior={"B": np.ones(3)})


def test_attach_holds_cases_and_draws_to_the_structural_zeros():
    net, frame = oracles.two_node_study()
    idata, strict = (
        bdl.fit(net, frame, "exact", draws=10),
        net.replace(prior={"B": [[1, 0], [1, 1]]}),
    )
    with pytest.raises(bdl.BDLError, match="Case 18 is impossible"):
        bdl.attach(idata, strict, frame)
    with pytest.raises(bdl.BDLError, match=r"allows P\(B=1 \| A=0\)"):
        bdl.attach(idata, strict)
