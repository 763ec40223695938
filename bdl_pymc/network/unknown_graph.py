"""A prior over graphs, which a net may have in place of its parents.

    p(G) proportional to the product over X of 1 / C(V - 1, number of parents of X)
    tables | G, s ~ BDeu(s),      log s ~ Normal(log 4, 1)

So, but for cycles, each number of parents is as likely as another. BDeu gives equivalent graphs
equal scores, so the tables' prior favours no direction. There are V variables.

References
----------
Friedman and Koller (2003), "Being Bayesian about network structure", Machine Learning 50.
"""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any, NoReturn

import numpy as np

from bdl_pymc import validation
from bdl_pymc.data.scales import Numbers
from bdl_pymc.data.study import Study
from bdl_pymc.errors import BDLError, TooLargeError, listing, whole_number
from bdl_pymc.network.constraints import Constraints, arc_matrix

MAX_VARIABLES = 63  # so that a set of them fits a signed 64-bit integer
STRENGTHS = (0.001, 1_000_000)  # past these, the scores lose their digits
FIT_A_CHOSEN_GRAPH = (
    "Fit a chosen graph instead: give the net its parents, as with net.replace(parents=...), or "
    "take one from `learn_structure` (`bdl learn`). `arcs` (`bdl arcs`) shows which are likely."
)
_TAG = "unknown"


@dataclass(frozen=True)
class UnknownGraph:
    """Stands for a net's `parents` where they are not known, so that `fit` draws the graph too.

    Answers and plans then average over the graphs. `arcs` gives each arc's probability.

    Parameters
    ----------
    required
        The arcs, as (parent, child) pairs, that every graph has.
    forbidden
        The arcs that no graph has. The opposite arc is still allowed.
    max_parents
        The most parents that a variable may have.
    strength
        The number of cases that the tables' prior is worth. By default it is learned too.

    Examples
    --------
    >>> import bdl_pymc as bdl
    >>> graph = bdl.UnknownGraph(forbidden=[("cough", "smokes")])
    >>> bdl.BeliefNet({"smokes": ["no", "yes"], "cough": ["no", "yes"]}, graph)
    <BeliefNet: 2 variables, and an unknown graph; prior: BDeu with a learned strength>
    """

    required: Iterable[Sequence[str]] = ()
    forbidden: Iterable[Sequence[str]] = ()
    max_parents: int = 3
    strength: float | None = None

    @classmethod
    def among(cls, parents: Any) -> "UnknownGraph | None":
        """Find one in the argument `parents`, perhaps as `to_plain` wrote it."""
        match parents:
            case UnknownGraph():
                return parents
            case [str(tag), dict(settings)] if tag == _TAG:
                return cls(**settings)
            case type() if parents is cls:
                raise BDLError("UnknownGraph is a class. Give an instance: bdl.UnknownGraph().")
        return None

    def to_plain(self) -> list[Any]:
        return [_TAG, asdict(self)]

    def checked(self, states: Mapping[str, tuple[str, ...]], study: Study) -> "UnknownGraph":
        """The same in its one stored form, if it suits a net's variables and study."""
        if len(states) > MAX_VARIABLES:
            raise TooLargeError(
                f"An unknown graph may have {MAX_VARIABLES} variables, and this has {len(states)}. "
                "`learn_structure` finds one graph for more."
            )
        _refuse_what_needs_the_cases(states, study)
        names, most = list(states), whole_number("max_parents", self.max_parents, 0)
        forbidden = self.forbidden
        if isinstance(forbidden, Iterator):  # it is read twice
            forbidden = list(forbidden)
        rules = Constraints.of(names, self.required, forbidden, most)
        _refuse_large_tables(np.array([len(labels) for labels in states.values()]), rules)

        def listed(arcs: np.ndarray) -> tuple[tuple[str, str], ...]:
            return tuple((names[parent], names[child]) for child, parent in np.argwhere(arcs))

        return replace(
            self,
            required=listed(rules.required),
            forbidden=listed(arc_matrix(names, forbidden, "forbidden")),
            max_parents=most,
            strength=_checked_strength(self.strength),
        )

    def constraints(self, variables: Sequence[str]) -> Constraints:
        return Constraints.of(list(variables), self.required, self.forbidden, self.max_parents)

    @property
    def description(self) -> str:
        """The tables' prior in words."""
        if self.strength is None:
            return "BDeu with a learned strength"
        return f"BDeu with a strength of {self.strength:g}"

    def refuse(self, *_: object) -> NoReturn:
        raise BDLError(f"This needs one graph, and the net's is unknown. {FIT_A_CHOSEN_GRAPH}")

    # Whatever looks up a variable's parents is stopped here, and so never takes them to be none.
    __getitem__ = items = keys = values = refuse


def largest_table(cards: np.ndarray, rules: Constraints, child: int) -> int:
    """The most entries that a variable's table can have."""
    optional = np.sort(cards[rules.allowed[child] & ~rules.required[child]])[::-1]
    family = [cards[child], *cards[rules.required[child]], *optional][: rules.max_parents + 1]
    return math.prod(map(int, family))


def _refuse_large_tables(cards: np.ndarray, rules: Constraints) -> None:
    for child, name in enumerate(rules.names):
        if (size := largest_table(cards, rules, child)) > validation.MAX_FAMILY_ENTRIES:
            raise TooLargeError(
                f"The table of {name} could have {size:,} entries, and under an unknown graph the "
                f"limit is {validation.MAX_FAMILY_ENTRIES:,}. Lower max_parents, or merge states."
            )


def _checked_strength(strength: Any) -> float | None:
    if strength is None:
        return None
    least, most = STRENGTHS
    if not least <= validation.checked_price("strength", strength) <= most:
        raise BDLError(f"strength must lie between {least} and {most:,}, but is {strength!r}.")
    return float(strength)


def _refuse_what_needs_the_cases(states: Mapping[str, tuple[str, ...]], study: Study) -> None:
    """Each of these calls for a corrected answer, and an average over graphs is a plug-in one."""
    if numbers := [name for name, labels in states.items() if isinstance(labels, Numbers)]:
        raise BDLError(
            f"An unknown graph needs states, but {listing(numbers)} is kept as a number. Cut it "
            "into `Bins`."
        )
    settings = ["applies", "corrected", "adjust", "per_cluster", "probability_column"]
    settings += ["weight_column", "cluster_column", "strata_column"]
    if given := [name for name in settings if getattr(study, name)]:
        raise BDLError(
            f"An unknown graph takes its cases as a plain random sample, and cannot follow the "
            f"study's `{given[0]}`. {FIT_A_CHOSEN_GRAPH}"
        )
