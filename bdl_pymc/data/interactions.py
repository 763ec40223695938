"""Products of features, by which a model of some gaps keeps what a question will look for.

The question's first column is its outcome. An interaction in the question shows in the other
columns' distributions as a product with that outcome, which may bend, or differ between groups.

Shapes: n rows.
"""

import itertools
from collections.abc import Iterator, Sequence
from typing import NamedTuple, Self

import numpy as np

from bdl_pymc.data.features import MAIN_EFFECTS, Encoding


class Effects(NamedTuple):
    """One column's features (any number, n), without any mark for its gaps."""

    main: np.ndarray
    bends: np.ndarray

    @classmethod
    def of(cls, encoding: Encoding, features: np.ndarray) -> Self:
        described = encoding.described[: None if encoding.gap_share is None else -1]
        is_main = np.array([each.group == MAIN_EFFECTS for each in described], dtype=bool)
        filled = features[:, : len(described)].T
        return cls(filled[is_main], filled[~is_main])


def interactions(columns: Sequence[Effects], size: int, most: int) -> np.ndarray:
    """The first so many products (n, any number), of which the plainest come first."""
    products = (np.prod(factors, axis=0) for factors in itertools.islice(_factors(columns), most))
    return np.column_stack([np.empty((size, 0)), *products])


def _factors(columns: Sequence[Effects]) -> Iterator[tuple[np.ndarray, ...]]:
    for one, other in itertools.combinations(columns, 2):
        yield from itertools.product(one.main, other.main)
    for one, other in itertools.combinations(columns[1:], 2):
        yield from itertools.product(columns[0].main, one.main, other.main)
    for other in columns[1:]:
        yield from itertools.product(columns[0].main, other.bends)
        yield from itertools.product(columns[0].bends[:1], other.main)
