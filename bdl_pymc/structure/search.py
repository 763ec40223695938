"""One run of any method on encoded cases, complete or not."""

import itertools
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from bdl_pymc.structure.constraints import Constraints
from bdl_pymc.structure.dag import Dag
from bdl_pymc.structure.sample import Scorer
from bdl_pymc.structure.scores.bdeu import Scores, mean_tables
from bdl_pymc.structure.searches.chow_liu import chow_liu
from bdl_pymc.structure.searches.naive_bayes import naive_bayes
from bdl_pymc.structure.searches.order_search import order_search
from bdl_pymc.structure.searches.pc import GSquared, pc
from bdl_pymc.structure.sparse_candidate import LOCAL_SEARCHES, sparse_candidate
from bdl_pymc.structure.structural_em import Fitted, StructuralEM

_IN_ROUNDS: dict[str, Callable[..., Iterator[Dag]]] = {
    "order": order_search,
    "sparse_candidate": sparse_candidate,
}
_FIXED_SHAPES: dict[str, Callable[..., Dag]] = {"chow_liu": chow_liu, "naive_bayes": naive_bayes}


@dataclass(frozen=True, eq=False)
class Search:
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
            yield (_FIXED_SHAPES | LOCAL_SEARCHES)[self.method](*arguments, **self.options)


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
    return Fitted(dag, *mean_tables(scores, dag), scores.total(dag))
