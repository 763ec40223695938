import itertools

import numpy as np
import pytest

from bdl_pymc.buying import neyman
from bdl_pymc.buying.sampling import explore, systematic_sample


def test_each_item_is_taken_for_its_share_of_the_starts_and_none_costs_more_than_the_first():
    rng = np.random.default_rng(0)
    inclusion, prices = rng.random(12), rng.choice([1.0, 3.0, 10.0], 12)
    starts = (np.arange(2000) + 0.5) / 2000
    samples = [systematic_sample(inclusion, prices, start) for start in starts]
    assert np.bincount(np.concatenate(samples)) / 2000 == pytest.approx(inclusion, abs=1 / 2000)
    dearest = prices[systematic_sample(inclusion, prices, 0)].sum()
    assert max(prices[sample].sum() for sample in samples) <= dearest


def test_exploring_passes_over_what_it_cannot_afford():
    prices = np.array([50.0, *[1.0] * 20])
    drawn, probability = explore(prices, 5, 10, np.random.default_rng(0))
    assert len(drawn) == 5 and 0 not in drawn and probability == pytest.approx(0.25)


def test_the_variance_is_that_of_the_horvitz_thompson_total_by_enumeration():
    residuals, inclusion = np.array([1.0, -2.0, 0.5]), np.array([0.2, 0.9, 0.5])
    variance = 0.0
    for sample in itertools.product([False, True], repeat=3):
        error = np.array(sample) @ (residuals / inclusion) - residuals.sum()
        variance += np.where(sample, inclusion, 1 - inclusion).prod() * error**2
    assert neyman.variance(np.array(0.0), residuals**2, inclusion) == pytest.approx(variance)
