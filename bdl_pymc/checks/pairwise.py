"""A check of the association within every pair of variables.

Most pairs get a posterior predictive check. Around a hidden variable that check misleads: the
hidden states shift to explain two dependent children, and the misfit shows in an innocent pair. So
there each missing arc is added in turn, the tables are fitted again by EM, and

    G^2 = 2 * (the gain in log-likelihood)

is set against a chi-square on the number of parameters added. Different arcs may fit equally well:
among four binary tests, one that joins two of them is hardly told from one that joins the others.

References
----------
Gelman, Van Mechelen, Verbeke, Heitjan and Meulders (2005), "Multiple imputation for model checking:
completed-data plots with missing and latent data", Biometrics 61.
"""

import functools
import itertools
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from scipy.special import chdtrc, gammaincc

from bdl_pymc.checks.replicates import replicate, tables_of_all
from bdl_pymc.data.cases import Cases
from bdl_pymc.errors import BDLError, TooLargeError, listing, warn, whole_number
from bdl_pymc.posterior.draws import Posterior
from bdl_pymc.posterior.jackknife import Blocks
from bdl_pymc.posterior.point_estimates import expectation_maximization
from bdl_pymc.posterior.trace import from_trace
from bdl_pymc.propagation.inference import impute
from bdl_pymc.propagation.layout import Layout
from bdl_pymc.propagation.program import compile_cases
from bdl_pymc.structure.counting import pair_counts
from bdl_pymc.validation import generator

LEVEL = 0.01  # for all pairs together
MAX_STATES = 5_000
_HIDDEN = 0.5  # the share of empty cells from which a variable can shift to hide a misfit
_MOST_ARCS = 45  # that are tried; enough for all pairs of ten tests
_EM_TOLERANCE, _EM_STEPS = 1e-5, 2_000
_EM_COUNT = 0.01  # added to each entry, so that none sticks at zero

type Pair = tuple[int, int]


def pairwise_fit(idata: xr.DataTree, draws: int = 200, random_seed: Any = None) -> pd.DataFrame:
    """Find the pairs of variables whose association the graph fails to explain.

    For each draw, the table is completed by imputation and set beside a replicate of the same
    size. That stays fair when the design chose which cells to measure. `discrepancy` is a
    chi-square distance between the pair's association and the model's; `expected` is its mean
    over the replicates. `p_value` comes from a gamma tail fitted to those, and `unexplained` marks
    the pairs that fail at the 1% level, allowing for the number of pairs.

    Next to a parent that most cases do not show, a pair is judged instead by how much better
    the net fits with an arc between them. `discrepancy` is then the likelihood-ratio statistic,
    and `expected` its degrees of freedom. Such a pair is `unexplained` only if no other arc could
    take its place. If the net fails and no pair can be blamed, a warning lists the suspects.

    Replicates keep each case's covariates, which are in no pair themselves. A net with covariates
    is not fitted again with more arcs, so next to such a parent it gets only the warning.

    Parameters
    ----------
    idata
        A trace from `fit`, `attach` or `read_trace`.
    draws
        The number of posterior draws to use, which must be at least 20.
    random_seed
        A number or a NumPy generator, which makes the result repeatable.

    Returns
    -------
    pandas.DataFrame
        One row for each pair, with the worst first. The columns are `first`, `second`,
        `discrepancy`, `expected`, `p_value`, its `mcse`, and `unexplained`.

    Examples
    --------
    >>> import pandas as pd
    >>> import bdl_pymc as bdl
    >>> net = bdl.BeliefNet({"A": [0, 1], "B": [0, 1]})
    >>> cases = pd.DataFrame({"A": [0, 1] * 20, "B": [0, 1] * 20})
    >>> idata = bdl.fit(net, cases, "exact", random_seed=1)
    >>> bdl.checks.pairwise_fit(idata, random_seed=1)[["first", "second", "unexplained"]]
      first second  unexplained
    0     A      B         True
    """
    posterior = from_trace(idata)
    return checked_pairs(posterior, posterior.cases, draws, generator(random_seed))


def checked_pairs(
    posterior: Posterior, cases: Cases, draws: int, rng: np.random.Generator
) -> pd.DataFrame:
    """The check on the posterior's cases, or on a random part of them."""
    layout = posterior.net.layout
    if not len(cases.codes):
        raise BDLError("This trace has no cases to check the net against.")
    if layout.cards.sum() > MAX_STATES:
        raise TooLargeError(
            f"The pairwise check takes nets of at most {MAX_STATES:,} states in all."
        )
    pairs = _predictive_check(posterior, cases, whole_number("draws", draws, 20), rng)
    level = LEVEL / max(len(pairs), 1)
    pairs["unexplained"] = pairs["p_value"] < level
    near = _pairs_near_hidden(posterior)
    if near and not posterior.net.covariates:
        _compare_arcs(replace(posterior, cases=cases), pairs, near, level)
    elif near and pairs.loc[near, "unexplained"].any():
        pairs.loc[near, "unexplained"] = False
        worst = _worst_first(pairs.loc[near])
        warn(
            "The graph does not fit around its hidden variables. With a regression table, this "
            "check cannot say which arc is missing, so none of these pairs is marked: "
            f"{listing(worst['first'] + ' by ' + worst['second'])}."
        )
    return _worst_first(pairs).reset_index(drop=True)


def _worst_first(pairs: pd.DataFrame) -> pd.DataFrame:
    return pairs.sort_values(["p_value", "discrepancy"], ascending=[True, False])


def _predictive_check(
    posterior: Posterior, cases: Cases, draws: int, rng: np.random.Generator
) -> pd.DataFrame:
    """Compare each pair with its replicates. The rows are indexed by the variables' positions."""
    net, layout = posterior.net, posterior.net.layout
    case_tables = tables_of_all(net, cases)
    size, states = len(cases.codes), posterior.spaced_states(draws)
    program = compile_cases(case_tables.layout, case_tables.codes, cases.ids)
    first = np.cumsum(layout.cards) - layout.cards
    pairs = np.triu_indices(len(layout.cards), 1)

    def tables(codes: np.ndarray) -> np.ndarray:
        """All two-way tables at once, and what is left of them beyond their margins."""
        counts = pair_counts(codes, layout.cards)
        return np.stack([counts, counts - np.outer(counts.diagonal(), counts.diagonal()) / size])

    total = functools.reduce(
        np.add, (tables(replicate(case_tables, state, rng)) for state in states)
    )
    counts, association = total / len(states)

    def discrepancy(codes: np.ndarray) -> np.ndarray:
        terms = (tables(codes)[1] - association) ** 2 / (counts + 1)  # the 1 tames empty cells
        return np.add.reduceat(np.add.reduceat(terms, first, axis=0), first, axis=1)[pairs]

    def completed(state: np.ndarray) -> np.ndarray:
        theta = case_tables.tables(state[None])[0]
        return impute(program, case_tables.codes, theta, rng)[:, : len(layout.cards)]

    seen = np.array([discrepancy(completed(state)) for state in states])
    replicated = np.array([discrepancy(replicate(case_tables, state, rng)) for state in states])
    blocks = Blocks(len(states), 10)
    mean = blocks.means(replicated) + 1e-12
    scale = np.maximum(blocks.means(replicated**2) / mean - mean, 1e-12)
    p_values = np.array(
        [
            blocks.means(gammaincc(m / s, seen / s))[i]
            for i, (m, s) in enumerate(zip(mean, scale, strict=True))
        ]
    )
    names = np.array(net.variables)
    return pd.DataFrame(
        {
            "first": names[pairs[0]],
            "second": names[pairs[1]],
            "discrepancy": seen.mean(axis=0),
            "expected": mean[0],
            "p_value": p_values[0],
            "mcse": blocks.correct(p_values)[1],
        },
        index=pd.MultiIndex.from_arrays(pairs),
    )


def _pairs_near_hidden(posterior: Posterior) -> list[Pair]:
    """The pairs with no arc, among the other members of the families of a hidden parent."""
    layout = posterior.net.layout
    families = [layout.family(child).tolist() for child in range(len(layout.cards))]
    gaps = (posterior.cases.codes < 0).mean(axis=0)
    hidden = {parent for family in families for parent in family[:-1] if gaps[parent] >= _HIDDEN}
    near = {member for family in families if hidden.intersection(family) for member in family}
    return [
        (one, other)
        for one, other in itertools.combinations(sorted(near - hidden), 2)
        if one not in families[other] and other not in families[one]
    ]


def _compare_arcs(
    posterior: Posterior, pairs: pd.DataFrame, near: list[Pair], level: float
) -> None:
    """Rewrite the rows of the pairs that are `near` a hidden parent."""
    by_prediction = _worst_first(pairs.loc[near])
    tried, tests = by_prediction.index[:_MOST_ARCS].tolist(), _ArcTests(posterior)
    for arc in tried:
        pairs.loc[arc, ["discrepancy", "expected", "p_value", "mcse"]] = *tests.of(arc, []), 0.0
    suspects = [arc for arc in tried if tests.p_value(arc, []) < level]

    # Take the best arc for as long as one is needed. Blame those that no rival could replace.
    taken: list[Pair] = []
    while left := [a for a in suspects if a not in taken and tests.p_value(a, taken) < level]:
        taken.append(min(left, key=lambda arc: tests.rank(arc, taken)))
    culprits = []
    for arc in taken:
        others = [other for other in taken if other != arc]
        rivals = [other for other in suspects if other != arc]
        if all(tests.p_value(arc, [*others, rival]) < level for rival in rivals):
            culprits.append(arc)
    pairs.loc[near, "unexplained"] = [arc in culprits for arc in near]

    if len(culprits) < len(taken):
        doubtful = _worst_first(pairs.loc[[arc for arc in suspects if arc not in culprits]])
        warn(
            "The graph does not fit around its hidden variables, but the data cannot say which arc "
            "is missing, so none of these pairs is marked: "
            f"{listing(doubtful['first'] + ' by ' + doubtful['second'])}. An arc within any of "
            "them would help. Choose by what you know of how they are measured."
        )
    elif not taken and by_prediction["unexplained"].any():
        warn(
            "The net does not fit around its hidden variables, and no single arc would help. "
            "Check the prior, and any known or tied tables."
        )


class _ArcTests:
    """Likelihood-ratio tests of added arcs. All tables are free, but keep their zeros."""

    def __init__(self, posterior: Posterior) -> None:
        self.posterior = posterior
        self.fits: dict[frozenset[Pair], tuple[float, int]] = {}

    def of(self, arc: Pair, others: list[Pair]) -> tuple[float, int, float]:
        """G^2, its degrees of freedom and its p-value, in the net that has the other arcs."""
        (before, fewer), (after, more) = self._fit(others), self._fit([*others, arc])
        statistic, freedom = max(2 * (after - before), 0), more - fewer
        return statistic, freedom, chdtrc(freedom, statistic) if freedom else 1.0

    def p_value(self, arc: Pair, others: list[Pair]) -> float:
        return self.of(arc, others)[2]

    def rank(self, arc: Pair, others: list[Pair]) -> tuple[float, float]:
        """Least for the best arc, also where p-values round to zero."""
        statistic, _, p_value = self.of(arc, others)
        return p_value, -statistic

    def _fit(self, arcs: list[Pair]) -> tuple[float, int]:
        """The greatest log-likelihood, and the number of free parameters."""
        if (key := frozenset(arcs)) not in self.fits:
            layout, source = _with_arcs(self.posterior.net.layout, key)
            allowed, cases = self.posterior.net.allowed[source], self.posterior.cases
            program = compile_cases(layout, cases.codes, cases.ids)
            start = self.posterior.mean[source] * allowed
            found = expectation_maximization(
                program, start, _EM_COUNT * allowed, _EM_TOLERANCE, _EM_STEPS
            )
            self.fits[key] = found.log_likelihood, allowed.sum() - len(layout.row_start[1:])
        return self.fits[key]


def _with_arcs(layout: Layout, arcs: frozenset[Pair]) -> tuple[Layout, np.ndarray]:
    """Make a layout with more arcs, and give the entry from which each of its own was split."""
    variables = range(len(layout.cards))
    parents = [layout.family(variable)[:-1].tolist() for variable in variables]
    sources = [np.arange(layout.size)[layout.table(variable)] for variable in variables]
    for arc in sorted(arcs):
        parent, child = sorted(arc, key=layout.order.tolist().index)  # so that no cycle arises
        parents[child].insert(0, parent)
        sources[child] = np.tile(sources[child], layout.cards[parent])
    return Layout.of(layout.cards.tolist(), parents), np.concatenate(sources)
