import numpy as np
import pytest
from scipy.special import digamma

import bdl_pymc as bdl


def dirichlet_kl(counts):
    mean = np.divide(counts, sum(counts))
    return mean @ (digamma(np.add(counts, 1)) - digamma(sum(counts) + 1) - np.log(mean))


@pytest.mark.parametrize(
    ("target", "merged_counts"),
    [
        ("A", [[1, 2]]),
        ("P(A)", [[1, 2]]),
        ("P(A=yes)", [[1, 2]]),
        (["P(A=no)", "P(A=yes)"], [[1, 2]]),
        ("P(B | A)", [[1, 2, 4], [3, 1, 1]]),
        ("P(B=low | A=no)", [[1, 6]]),
        (["B=low | A=no", "B=high | A=no", "A"], [[1, 4, 2], [1, 2]]),
    ],
)
def test_each_distribution_in_a_target_counts_once(target, merged_counts):
    net = bdl.BeliefNet(
        {"A": ["no", "yes"], "B": ["low", "mid", "high"]},
        {"B": ["A"]},
        {"A": [1, 2], "B": [[1, 2, 4], [3, 1, 1]]},
    )
    kl = bdl.expected_kl(bdl.fit(net, method="exact", random_seed=0), target=target)
    assert abs(kl.mean - sum(map(dirichlet_kl, merged_counts))) < 4 * kl.mcse
