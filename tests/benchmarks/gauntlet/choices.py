"""Who is tested, and the ways in which people write the column that chose them."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import pandas as pd


@dataclass(frozen=True)
class Writing:
    name: str = ""
    heading: str = ""
    cells: Callable | None = None  # from the column and the study to what is typed
    may_stop: bool = False  # it is really ambiguous, so the product may ask about it
    option: Callable | None = None  # from the heading to what `net_for` is told of it
    is_cluster: bool = False


@dataclass(frozen=True)
class Choice:
    name: str
    column: str = ""  # that chooses, and so is in the table
    favoured: str = ""  # who has the higher chance
    writings: tuple[Writing, ...] = (Writing(),)
    is_by_outcome: bool = False
    is_nested: bool = False  # the controls come from those at risk at each death
    is_costly: bool = False  # the column that chooses is itself known for only a few
    then: str = ""  # what the product does after the first fit, as in `product.ROUNDS`


def dates(form):
    def written(days, study):
        return (pd.Timestamp("2021-01-01") + pd.to_timedelta(days, "D")).dt.strftime(form)

    return written


def one_not_done(screens, study):
    row = study.rng.choice(np.flatnonzero(screens == "neg"))
    return screens.mask(screens.index == row, "not done")


def as_probabilities(heading):
    return {"probability_column": {"marker": heading}}


SCREENS = (Writing(), Writing("one cell not done", cells=one_not_done))
SURGERIES = (Writing(), Writing("surgery_done", "surgery_done", may_stop=True))
SCORES = (
    Writing(),
    Writing("risk_code", "risk_code", lambda scores, _: scores.round().astype(int), may_stop=True),
    Writing("with a unit", cells=lambda scores, _: scores.astype(str) + " mg", may_stop=True),
    Writing(
        "as a rank",
        "risk_rank",
        lambda scores, _: scores.rank(method="first").astype(int),
        may_stop=True,
    ),
)
SITES = (
    Writing(),
    Writing("as the clusters", option=lambda heading: {"cluster_column": heading}, is_cluster=True),
)
DATES = (
    Writing("ISO", "seen", dates("%Y-%m-%d")),
    Writing("US", "seen", dates("%m/%d/%Y")),
    Writing("14-Mar-2021", "seen", dates("%d-%b-%Y")),
)
# These take the place of the column that chose, so nothing else can correct for it.
PROBABILITIES = (
    Writing(
        "p for all",
        "p",
        lambda _, study: np.where(study.applies, study.chances["marker"], np.nan),
        option=as_probabilities,
    ),
    Writing(
        "p for the tested",
        "p",
        lambda _, study: study.chances["marker"].where(study.is_tested["marker"]),
        option=as_probabilities,
    ),
)

CHOICES = [
    Choice("random"),
    Choice("screen", "screen", "screen == 'pos'", SCREENS),
    Choice("surgery", "surgery", "surgery == 'yes'", SURGERIES),
    Choice("score", "score", "score > 60", SCORES),
    Choice("site", "site", "site.str[-1].isin(['1', '3', '5'])", SITES),
    Choice("date", "day", "day > 525", DATES),
    Choice("case-cohort", is_by_outcome=True),
    Choice("nested case-control", is_by_outcome=True, is_nested=True),
    Choice("earlier test", "first", "first == 1", is_costly=True),
    Choice("given probabilities", "screen", "screen == 'pos'", PROBABILITIES),
    Choice("our plan", then="plan"),
    Choice("our plan for another question", then="other plan"),
    Choice("our protocol", then="protocol"),
]
