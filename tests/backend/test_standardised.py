import numpy as np
import pymc as pm
import pytest
from scipy import special, stats

from bdl_pymc.backend.standardised import Standardised, log_rows, standardise

COUNTS = np.array([[0.001, 0.02, 3], [1, 0.5, 2], [4000, 30, 900], [20, 1e-6, 0.3]])


def test_rows_are_close_to_standard_normal_whatever_their_counts():
    counts = np.broadcast_to(COUNTS, (2000, 4, 3))
    gammas = stats.loggamma.rvs(counts, random_state=0)
    logarithms = gammas - special.logsumexp(gammas, axis=-1, keepdims=True)
    z = standardise(logarithms, counts)
    assert log_rows(z, counts) == pytest.approx(logarithms, rel=1e-6, abs=1e-6)
    assert np.abs(z.mean(axis=0)).max() < 0.15 and np.abs(np.log(z.std(axis=0))).max() < 0.25


@pytest.mark.parametrize("counts", [[0.001, 2], [0.3, 0.0001], [40, 7]])
def test_the_density_is_the_dirichlets_even_where_the_row_underflows(counts):
    z, seen = np.linspace(-12, 12, 4801), np.array([[0.0, 3.0]])
    with pm.Model() as model:
        transform = Standardised(np.repeat(seen, len(z), axis=0) * (counts[1] > 1))
        pm.Dirichlet("rows", counts, shape=(len(z), 2), default_transform=transform)
    density = model.compile_logp(sum=False, mode="FAST_COMPILE")
    weights = np.exp(density({"rows_standardised__": z[:, None]})[0]) * (z[1] - z[0])
    logarithms = log_rows(z[:, None], counts + transform.seen)
    assert weights.sum() == pytest.approx(1, abs=1e-4)
    truth = special.digamma(counts) - special.digamma(sum(counts))
    assert weights @ logarithms == pytest.approx(truth, rel=1e-3)
