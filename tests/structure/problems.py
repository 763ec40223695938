"""Small random searches, with constraints."""

import numpy as np

from bdl_pymc.network.constraints import Constraints, dag_of
from bdl_pymc.structure.scores import BDeu


def problem(seed, size, reach=None, density=0.7):
    """Cases in which neighbours on a ring agree, so that cycles tempt, and random constraints."""
    rng = np.random.default_rng(seed)
    cards, links = rng.integers(2, 4, size), rng.integers(3, size=(300, size))
    codes = np.where(
        rng.random(links.shape) < rng.uniform(0.3, 0.7, size), links, np.roll(links, 1, 1)
    )
    codes = (codes % cards).astype(np.int16)
    apart = np.abs(np.subtract.outer(range(size), range(size)))
    allowed = (np.minimum(apart, size - apart) <= (reach or size)) & (
        rng.random(apart.shape) < density
    )
    required = [("2", "1")] * (seed % 2)
    rules = Constraints.of(list(map(str, range(size))), required, None, [3, 2, 1][seed % 3])
    return BDeu(codes, cards, 1), rules.within(allowed), dag_of(rules.required), rng
