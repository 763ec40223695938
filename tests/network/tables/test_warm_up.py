"""No kept draw comes from a regression step that is still adapting."""

import arviz as az
import numpy as np
import pytensor
import pytest

import bdl_pymc as bdl
from bdl_pymc.network.tables import regression_step
from bdl_pymc.posterior.sweep import Run, sample_gibbs
from bdl_pymc.posterior.trace import from_trace
from tests.network.tables.test_regression import QUIET, chain_study

pytestmark = pytest.mark.filterwarnings("ignore:The chains have not mixed")


@pytest.fixture
def refits(monkeypatch):
    """The number of sweeps that had been made whenever a step adapted."""
    found, refit = [], regression_step._Step._refit

    def recording(step, *arguments):
        found.append(step.sweeps)
        refit(step, *arguments)

    monkeypatch.setattr(regression_step._Step, "_refit", recording)
    return found


@pytest.mark.parametrize(("tune", "thin"), [(0, 1), (1, 1), (20, 1), (20, 3), (150, 1), (151, 1)])
def test_fit_adapts_only_before_its_first_kept_sweep(refits, tune, thin):
    bdl.fit(*chain_study(), draws=170, tune=tune, thin=thin, chains=1, **QUIET)
    first_kept = (tune + 1) * thin - 1
    assert refits[0] == 0 and all(sweep < first_kept for sweep in refits[1:])
    assert len(refits) == 5 or tune < 20


def test_a_warm_restart_adapts_only_in_its_own_warm_up(refits):
    earlier = from_trace(bdl.fit(*chain_study(), draws=100, chains=1, **QUIET))
    assert refits == [0, 15, 40, 80, 150]
    refits.clear()
    run = Run(np.random.default_rng(0), draws=170, tune=20, starts=earlier.states[-1:])
    sample_gibbs(earlier.net, earlier.cases, run)
    assert max(refits) == 19


def test_the_step_method_adapts_only_while_pymc_tunes(refits):
    import pymc as pm

    options = {"chains": 2, "cores": 1, "quiet": True, "compute_convergence_checks": False}
    with (
        pytensor.config.change_flags(mode="FAST_COMPILE"),
        bdl.build_model(*chain_study(), marginalize=True),
    ):
        pm.sample(80, tune=10, step=[bdl.ConjugateGibbs(thin=2)], random_seed=1, **options)
    assert refits.count(0) == 2 and max(refits) == 20


def test_a_short_warm_up_gives_the_same_posterior():
    short, usual = (
        bdl.fit(*chain_study(), draws=2000, tune=tune, chains=2, **QUIET)["posterior"]
        for tune in (20, None)
    )
    for term in range(usual.sizes["coefficients[grade][term]"]):
        one, other = (
            draws["coefficients[grade]"].to_numpy()[..., term] for draws in (short, usual)
        )
        assert abs(one.mean() - other.mean()) < 4 * np.hypot(az.mcse(one), az.mcse(other))
