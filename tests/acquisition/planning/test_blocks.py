import numpy as np
import pytest

import bdl_pymc as bdl
from bdl_pymc.acquisition.planning.blocks import ReducedBlock, informed_subspace

EFFECT = "P(death=1 | do(qsmk=1)) - P(death=1 | do(qsmk=0))"


@pytest.mark.parametrize("cases", [1, 30, 1000])
def test_a_subspace_gives_the_variance_that_the_full_inverse_gives(cases):
    """600 entries that share 20 coefficients, each with some scatter of its own."""
    rng = np.random.default_rng(0)
    spread = rng.normal(size=(1500, 20)) @ rng.normal(size=(20, 600))
    spread = (spread + 2 * rng.normal(size=spread.shape)) / np.sqrt(1500)
    information, aim = rng.gamma(1, 1e-4, 600), rng.normal(1, 1, (1, 600))
    covariance = spread.T @ spread
    after = np.linalg.inv(np.linalg.inv(covariance) + cases * np.diag(information))

    block = ReducedBlock(informed_subspace(spread, information, aim), np.zeros(600), aim)
    places, total = np.arange(600), np.zeros_like(block.covariance)
    first_gain = (aim @ covariance) ** 2 @ information
    assert block.gains(places, np.sqrt(information)) == pytest.approx(first_gain, rel=1e-4)
    block.add(total, places, np.sqrt(information), cases)
    left = aim @ covariance @ aim.T - block.times(aim, block.drop(total)) @ aim.T
    assert left == pytest.approx(aim @ after @ aim.T, rel=0.02)


@pytest.mark.filterwarnings("ignore::bdl_pymc.BDLWarning")
@pytest.mark.slow
def test_four_times_the_cases_halve_the_interval_of_an_adjusted_effect():
    net, cases = bdl.load_example("nhefs")
    idata = bdl.fit(net, cases, draws=500, tune=50, chains=2, random_seed=1, progressbar=False)
    plan = bdl.plan_probes(idata, 3 * cases.size, target=EFFECT, progressbar=False)
    shrinkage = plan[f"predicted_width {EFFECT}"].iloc[-1] / plan.attrs["widths"][EFFECT]
    assert shrinkage == pytest.approx(0.5, abs=0.06)
