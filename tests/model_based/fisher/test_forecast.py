import numpy as np
import pytest

import bdl_pymc as bdl
from bdl_pymc.buying.losses.targets import loss_of
from bdl_pymc.model_based.fisher.gaussian import (
    Criterion,
    GaussianPosterior,
    ReducedBlock,
    informed_subspace,
)
from bdl_pymc.model_based.plug_in import PlugIn
from bdl_pymc.posterior.covariance import Covariance
from bdl_pymc.posterior.trace import from_trace
from bdl_pymc.propagation.information import FisherInformation

EFFECT = "P(death=1 | do(qsmk=1)) - P(death=1 | do(qsmk=0))"


@pytest.mark.parametrize("target", [None, "P(relapse=yes | central=unfavourable)"])
def test_plans_and_protocols_forecast_what_the_textbook_update_gives(wilms_trace, target):
    posterior = from_trace(wilms_trace)
    net, covariance = posterior.net, Covariance(posterior).block(0)
    forecast = GaussianPosterior(PlugIn(posterior), loss_of(net, target))
    panel = [net.index("central"), net.index("relapse")]
    information = FisherInformation(net.layout, posterior.mean).of_panel((), panel)
    rows = np.zeros((len(information.rows), net.layout.size))
    rows[:, information.entries] = information.rows * 500**0.5

    # Kalman's form, which needs no inverse of the singular covariance.
    spread = rows @ covariance
    drop = spread.T @ np.linalg.solve(np.eye(len(rows)) + spread @ rows.T, spread)
    (block,) = forecast.blocks
    curvature = np.diag(block.weights) + block.slopes.T @ block.slopes
    expected = pytest.approx(forecast.start - np.trace(curvature @ drop), rel=1e-8)

    criterion = Criterion(forecast)
    whitened = [500 * own.T @ own for own in criterion.whitened(information)]
    assert criterion.evaluate(whitened)[0] == expected
    assert forecast.prediction_after([(information, 500)]).loss == expected
    for repeats in (100, 400):
        forecast.observe([(information, repeats)])
    assert forecast.prediction.loss == expected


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
    places, total = np.arange(600), block.empty_total()
    first_gain = (aim @ covariance) ** 2 @ information
    assert block.gains(places, np.sqrt(information)) == pytest.approx(first_gain, rel=1e-4)
    block.add(total, places, np.sqrt(information), cases)
    left = np.sum((aim @ block.root_after(total)) ** 2)
    assert left == pytest.approx((aim @ after @ aim.T).item(), rel=0.02)


@pytest.mark.filterwarnings("ignore::bdl_pymc.BDLWarning")
@pytest.mark.slow
def test_four_times_the_cases_halve_the_interval_of_an_adjusted_effect():
    net, cases = bdl.load_example("nhefs")
    idata = bdl.fit(net, cases, draws=500, tune=50, chains=2, random_seed=1, progressbar=False)
    plan = bdl.plan_probes(idata, 3 * cases.size, target=EFFECT, progressbar=False)
    shrinkage = plan[f"predicted_width {EFFECT}"].iloc[-1] / plan.attrs["widths"][EFFECT]
    assert shrinkage == pytest.approx(0.5, abs=0.06)
