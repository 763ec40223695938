"""Counts of cases for a report, from which no group of one to nine may be read."""

import math

import numpy as np

from bdl_pymc.buying.groups import SMALLEST_GROUP


def count_in_words(count: int, among: float = math.inf) -> str:
    """If the reader knows how many it is `among`, the rest must not be small either."""
    if 0 < count < SMALLEST_GROUP:
        return "fewer than ten"
    if 0 < among - count < SMALLEST_GROUP:
        return "all but a few"
    return f"{count:,}"


def has_small_group(counts: np.ndarray) -> bool:
    return bool(((counts > 0) & (counts < SMALLEST_GROUP)).any())
