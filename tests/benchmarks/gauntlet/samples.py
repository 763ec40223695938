"""How the cohort is drawn from the population."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cache

import numpy as np
import pandas as pd

from tests.benchmarks.gauntlet.world import Noise, independent_people, people, population

CORRELATION = 0.15  # of the noise within a cluster
ROWS_FOR_A_SUBJECT = 3


@dataclass(frozen=True)
class Sample:
    name: str
    draw: Callable  # from a world, a generator and a size to a complete table
    columns: dict[str, str] = field(default_factory=dict)  # by the option that names each
    is_per_cluster: bool = False  # a costly value belongs to the whole cluster
    fits: Callable = lambda recipe: not recipe.writing.is_cluster
    frequency: int = 1


def survey(world, rng, size):
    """Unequal strata get equal samples. In each, the worried and the ill are likelier to join."""
    pool = independent_people(world, rng, 40 * size)
    pool = pool.assign(region=_regions(pool), weight=1 / _willingness(pool))
    joined = pool[rng.random(len(pool)) < _willingness(pool)]
    sample = joined.groupby("region").head(size // 4)
    weights = sample["weight"] * sample["region"].map(_willing_people(world)) / (size // 4)
    return sample.assign(weight=weights.round(3)).sample(
        frac=1, random_state=rng, ignore_index=True
    )


def _regions(table):
    site = table["site"].str[1:].astype(int)
    return pd.Series(np.array(["north", "east", "south", "west"])[site % 2 + 2 * (site < 10)])


def _willingness(table):
    return 0.3 + 0.4 * table["worried"] + 0.3 * table["ill"]


@cache
def _willing_people(world):
    everyone = population(world)
    return _willingness(everyone).groupby(_regions(everyone)).sum()


def clustered(column, count_for, share_of_traits=CORRELATION):
    def draw(world, rng, size):
        clusters = np.sort(np.arange(size) % count_for(size))
        traits, outcomes = Noise(rng, clusters, share_of_traits), Noise(rng, clusters, CORRELATION)
        labels = [f"C{number:04}" for number in clusters]
        return people(world, traits, outcomes).assign(**{column: labels})

    return draw


def in_periods(world, rng, size):
    """Each subject's follow-up is cut into equal parts, and only the last can end in the event."""
    subjects = independent_people(world, rng, size // ROWS_FOR_A_SUBJECT + 1)
    table = subjects.loc[subjects.index.repeat(ROWS_FOR_A_SUBJECT)]
    part = np.arange(len(table)) % ROWS_FOR_A_SUBJECT
    table = table.assign(
        subject=[f"C{number:04}" for number in table.index],
        start=(table["years"] * part / ROWS_FOR_A_SUBJECT).round(6),
        stop=(table["years"] * (part + 1) / ROWS_FOR_A_SUBJECT).round(6),
        event=table["died"] * (part == ROWS_FOR_A_SUBJECT - 1),
    )
    return table[-size:].reset_index(drop=True)


def _suits_clusters(recipe):
    # A protocol's new cases come one by one.
    return not recipe.writing.is_cluster and recipe.choice.then != "protocol"


def _suits_subjects(recipe):
    # A subject is tested whole, so no single row's outcome can choose them.
    is_by_row = recipe.choice.is_by_outcome
    return _suits_clusters(recipe) and not is_by_row and not recipe.question.is_sparse


SAMPLES = [
    Sample("simple sample", independent_people, fits=lambda recipe: True, frequency=6),
    Sample("survey", survey, {"weight_column": "weight", "strata_column": "region"}, frequency=2),
    Sample(
        "few clusters",
        clustered("clinic", lambda size: 12),
        {"cluster_column": "clinic"},
        fits=_suits_clusters,
    ),
    Sample(
        "many clusters",
        clustered("clinic", lambda size: size // 25),
        {"cluster_column": "clinic"},
        fits=_suits_clusters,
    ),
    Sample(
        "per cluster",
        clustered("subject", lambda size: size // ROWS_FOR_A_SUBJECT, share_of_traits=1),
        {"cluster_column": "subject"},
        is_per_cluster=True,
        fits=_suits_subjects,
    ),
]

PERIODS = Sample(
    "a row for each period",
    in_periods,
    {"cluster_column": "subject"},
    is_per_cluster=True,
    fits=_suits_clusters,
)
