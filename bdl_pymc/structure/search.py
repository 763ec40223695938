"""The methods and their options, and one run of any method on cases, complete or not."""

import itertools
import time
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from bdl_pymc.errors import BDLError, listing, suggest, whole_number
from bdl_pymc.network.constraints import Constraints, Dag
from bdl_pymc.structure.order_search import MAX_CANDIDATES, order_search
from bdl_pymc.structure.pc import GSquared, pc
from bdl_pymc.structure.scores import Scorer, Scores, mean_tables
from bdl_pymc.structure.sparse_candidate import (
    LOCAL_SEARCHES,
    MAXIMIZERS,
    MEASURES,
    STOPS,
    sparse_candidate,
)
from bdl_pymc.structure.structural_em import Fitted, StructuralEM
from bdl_pymc.structure.trees import chow_liu, naive_bayes
from bdl_pymc.validation import checked_price

# What each method takes, beside the constraints.
METHODS = {
    "order": ("start", "k", "restarts"),
    "sparse_candidate": ("start", "k", "measure", "maximizer", "stop"),
    **dict.fromkeys(LOCAL_SEARCHES, ("start",)),
    "pc": ("significance",),
    "chow_liu": (),
    "naive_bayes": ("target",),
}
_IN_ROUNDS: dict[str, Callable[..., Iterator[Dag]]] = {
    "order": order_search,
    "sparse_candidate": sparse_candidate,
}
_FIXED_SHAPES: dict[str, Callable[..., Dag]] = {"chow_liu": chow_liu, "naive_bayes": naive_bayes}


def checked_options(method: str, **given: Any) -> dict[str, Any]:
    """The options that were given, `start` aside. One that the method would ignore is refused."""
    one_of("method", method, METHODS)
    options = {name: value for name, value in given.items() if value is not None}
    for name, value in options.items():
        if name not in METHODS[method]:
            takers = listing(repr(other) for other, names in METHODS.items() if name in names)
            raise BDLError(f"`{name}` does not apply to the method {method!r}, only to {takers}.")
        if name in ("k", "restarts"):
            whole_number(name, value, 1 if name == "k" else 0)
        elif name == "significance" and positive(name, value) >= 1:
            raise BDLError(f"significance must be below 1, not {value!r}.")
    for name, choices in (("measure", MEASURES), ("maximizer", MAXIMIZERS), ("stop", STOPS)):
        if name in options:
            one_of(name, options[name], choices)
    if "order" in (method, options.get("maximizer")) and options.get("k", 0) > MAX_CANDIDATES:
        raise BDLError(f"An order search takes k of at most {MAX_CANDIDATES}, not {options['k']}.")
    if method == "naive_bayes" and "target" not in options:
        raise BDLError("Naive Bayes needs a `target`: the variable that is parent to the others.")
    options.pop("start", None)
    return options


def one_of(name: str, value: object, choices: Collection[str]) -> str:
    if not isinstance(value, str) or value not in choices:
        raise BDLError(f"There is no {name} {value!r}. {suggest(value, choices)}")
    return value


def positive(name: str, value: object) -> float:
    if (number := checked_price(name, value, finite=True)) == 0:
        raise BDLError(f"{name} must be above zero.")
    return number


@dataclass(frozen=True, eq=False)
class Learner:
    """A method with its options and constraints, ready to run on any cases."""

    method: str
    options: dict[str, Any]
    scorer: Scorer
    cards: np.ndarray
    rules: Constraints
    start: Dag
    max_rounds: int

    def run(
        self,
        codes: np.ndarray,
        rng: np.random.Generator,
        advance: Callable[[float], None] = lambda amount: None,
    ) -> tuple[Fitted, pd.DataFrame]:
        """The last round's net, and the history."""
        began, rows = time.perf_counter(), []
        for fitted, tables in itertools.islice(self._rounds(codes, rng), self.max_rounds):
            arcs = sum(map(len, fitted.dag))
            rows.append((fitted.score, arcs, tables, time.perf_counter() - began))
            advance(1)
        index = pd.RangeIndex(1, len(rows) + 1, name="round")
        return fitted, pd.DataFrame(rows, index, ["score", "arcs", "count_tables", "seconds"])

    def _rounds(self, codes: np.ndarray, rng: np.random.Generator) -> Iterator[tuple[Fitted, int]]:
        if self.method == "pc":
            test = GSquared(codes, self.cards)
            dag = pc(test, self.rules, **self.options)
            yield fit_dag(codes, self.cards, self.scorer, dag, rng), len(test.results)
        elif codes.min() >= 0:
            scores = self.scorer(codes, weight=1)
            for dag in self._steps(scores, self.start, rng):
                yield _fit_complete(scores, dag), scores.count_tables
        else:
            em = StructuralEM(codes, self.cards, self.scorer, rng)
            free_moves = None if self.method in _FIXED_SHAPES else self.rules
            for fitted in em.rounds(
                lambda scores, dag: next(self._steps(scores, dag, rng)), self.start, free_moves
            ):
                yield fitted, em.count_tables

    def _steps(self, scores: Scores, start: Dag, rng: np.random.Generator) -> Iterator[Dag]:
        arguments = scores, self.rules, start, rng
        if self.method in _IN_ROUNDS:
            yield from _IN_ROUNDS[self.method](*arguments, **self.options)
        else:
            search = (_FIXED_SHAPES | LOCAL_SEARCHES)[self.method]
            yield search(*arguments, **self.options)


def fit_dag(
    codes: np.ndarray, cards: np.ndarray, scorer: Scorer, dag: Dag, rng: np.random.Generator
) -> Fitted:
    """The tables and score of a given DAG."""
    if codes.min() >= 0:
        return _fit_complete(scorer(codes, weight=1), dag)
    for fitted in StructuralEM(codes, cards, scorer, rng).rounds(lambda *_: dag, dag, None):
        if fitted.exact:
            break
    return fitted


def _fit_complete(scores: Scores, dag: Dag) -> Fitted:
    return Fitted(dag, *mean_tables(scores, dag), scores.total(dag), scores=scores)
