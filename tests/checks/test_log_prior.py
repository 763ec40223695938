import arviz as az
import numpy as np
import pandas as pd
import pymc as pm
import pytest

import bdl_pymc as bdl
from bdl_pymc.posterior.trace import from_trace
from tests import oracles

pytestmark = pytest.mark.filterwarnings("ignore::bdl_pymc.BDLWarning")


def test_rows_with_structural_zeros_have_their_dirichlets_density():
    net = oracles.lopsided_net(5, zeros=True)
    idata = bdl.checks.add_log_prior(bdl.fit(net, None, "exact", draws=2, random_seed=0))
    for variable, table in net.unflatten(from_trace(idata).theta[1, 0]).items():
        found = idata["log_prior"][f"theta_{variable}"].sel(chain=1, draw=0).sum()
        assert found == pytest.approx(oracles.dirichlet_log_density(net.prior[variable], table))


def test_a_pooled_nets_densities_are_those_of_its_pymc_model():
    net = oracles.lopsided_net(5, size=3).replace(prior=bdl.Pooled())
    cases = oracles.masked_sample(net, 20, 0.3, 1)
    idata = bdl.fit(net, cases, draws=3, chains=1, random_seed=0, progressbar=False)
    expected = pm.stats.compute_log_prior(
        idata,
        model=bdl.build_model(net, cases, marginalize=True),
        extend_inferencedata=False,
        progressbar=False,
        compile_kwargs={"mode": "FAST_COMPILE"},
    )
    found = bdl.checks.add_log_prior(idata)["log_prior"]
    assert set(found.data_vars) == set(expected.data_vars) and net.hyperparameter_count
    for name, densities in expected.data_vars.items():
        assert found[name].to_numpy() == pytest.approx(densities.to_numpy())


@pytest.mark.parametrize(("counts", "sensitive"), [([1, 1], False), ([40, 10], True)])
def test_arviz_finds_a_prior_that_fights_the_data(counts, sensitive):
    net = bdl.BeliefNet({"A": ["no", "yes"]}, prior={"A": counts})
    idata = bdl.fit(net, pd.DataFrame({"A": ["no"] * 10 + ["yes"] * 30}), "exact", random_seed=0)
    found = az.psense_summary(bdl.checks.add_log_prior(bdl.checks.add_log_likelihood(idata)))
    assert np.all(found["prior"] > 0.05 if sensitive else found["prior"] < 0.05)


def test_a_flat_prior_runs_with_a_warning_that_it_cannot_seem_sensitive(wilms_trace):
    idata = bdl.checks.add_log_likelihood(wilms_trace.isel(draw=slice(200)))
    with pytest.warns(bdl.BDLWarning, match="Every power of a flat prior"):
        bdl.checks.add_log_prior(idata)
    assert (az.psense_summary(idata, var_names="theta_central")["prior"] < 0.001).all()


def test_a_trace_of_the_users_own_model_is_sent_to_pymc():
    net, frame = oracles.two_node_study()
    idata = bdl.attach(bdl.fit(net, frame, "exact", draws=2), net, frame)
    with pytest.raises(bdl.BDLError, match="compute_log_prior"):
        bdl.checks.add_log_prior(idata)
