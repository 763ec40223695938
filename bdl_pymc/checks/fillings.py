"""Bounds on an answer over all ways to fill the empty cells, with no model and no prior.

In a filled table, P(event | condition) is a share of cases. With `sure` the cases that must meet
both, and `against` those that could meet the condition without the event, the least share is

    sure / (sure + against)

and the greatest is one minus the least share of the opposite event. Under do(), the shares are
standardised over the parents of the variables set. Longer questions combine their parts' bounds by
interval arithmetic, which is sharp only if no case's gaps matter to two parts.

References
----------
Horowitz and Manski (1998), "Censoring of outcomes and regressors due to survey nonresponse:
identification and estimation using weights and imputations", Journal of Econometrics 84.
"""

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import xarray as xr

from bdl_pymc.errors import BDLError
from bdl_pymc.posterior.dependence import with_ancestors
from bdl_pymc.posterior.trace import Posterior, from_trace
from bdl_pymc.questions.arithmetic import Log, Number, Odds, Product, Sum
from bdl_pymc.questions.binding import one_query
from bdl_pymc.questions.probability import Probability, Term
from bdl_pymc.questions.question import Question, caveats

MAX_STRATA = 5_000  # of a do(); with more, most are empty, and the bounds are 0 and 1 anyway


@dataclass(frozen=True)
class Bounds:
    """`lower` and `upper` hold however the gaps are filled. If `sharp`, fillings reach both."""

    question: str
    lower: float
    upper: float
    sharp: bool
    caveats: tuple[str, ...] = ()

    def __repr__(self) -> str:
        loose = "These bounds are not sharp: the true range may be narrower."
        sentence = (
            f"However the gaps are filled, the cases put {self.question} between {self.lower:.3g} "
            f"and {self.upper:.3g}, sampling error aside."
        )
        return " ".join([sentence, *([] if self.sharp else [loose]), *self.caveats])


def bounds(idata: xr.DataTree, question: str) -> Bounds:
    """The least and the greatest answer that the cases give, over all ways to fill their gaps.

    They assume nothing about why cells are empty. They are shares of the cases, by any survey
    weights, so they leave out the prior, the graph's smoothing and sampling error.

    Parameters
    ----------
    idata
        A trace from `fit`, `attach` or `read_trace`.
    question
        The question as text, in the way that `query` describes.

    Returns
    -------
    Bounds
        `.lower` and `.upper`, and `.sharp`, which is False if the true range may be narrower.

    Examples
    --------
    >>> import bdl_pymc as bdl
    >>> import pandas as pd
    >>> votes = pd.DataFrame({"vote": ["Y"] * 60 + ["N"] * 40 + [None] * 100})
    >>> idata = bdl.fit(bdl.BeliefNet({"vote": ["N", "Y"]}), votes, "exact", random_seed=1)
    >>> bdl.checks.bounds(idata, "vote=Y")
    However the gaps are filled, the cases put P(vote=Y) between 0.3 and 0.8, sampling error aside.
    """
    posterior = from_trace(idata, uses_weights=True)
    return bounds_on(posterior, one_query(posterior.net, question))


def bounds_on(posterior: Posterior, question: Question) -> Bounds:
    if not len(posterior.cases.codes):
        raise BDLError("Bounds come from the cases alone, and this trace has none.")
    with np.errstate(divide="ignore", invalid="ignore"):
        found = _Table(posterior).range_of(question)
    notes = tuple(caveats([question]))
    return Bounds(str(question), float(found.lower), float(found.upper), found.sharp, notes)


class _Range(NamedTuple):
    lower: float
    upper: float
    open_cases: np.ndarray  # a mask (N,) of the cases whose gaps matter to it
    sharp: bool


class _Table:
    """The N distinct cases, each with its total weight."""

    def __init__(self, posterior: Posterior) -> None:
        self.net, cases = posterior.net, posterior.cases
        self.codes, kinds = np.unique(cases.codes, axis=0, return_inverse=True)
        self.weights = np.bincount(kinds, cases.weights).astype(float)

    def range_of(self, question: Question) -> _Range:
        if isinstance(question, Number):
            return _Range(question.number, question.number, np.zeros(len(self.codes), bool), True)
        if isinstance(question, Probability):
            found = self._probability(question)
            return found._replace(sharp=found.sharp and not self._zeros_restrict(found))
        parts = [self.range_of(operand) for operand in question.operands]
        ends = [np.array([part.lower, part.upper]) for part in parts]
        uses = np.sum([part.open_cases for part in parts], axis=0)
        sharp = all(part.sharp for part in parts) and bool(uses.max() <= 1)
        match question:
            case Odds():
                result = ends[0] / (1 - ends[0])
            case Log():
                result = np.log(np.maximum(ends[0], 0))
            case Sum():
                signed = zip(ends, question.inverted, strict=True)
                result = np.sum([-own[::-1] if minus else own for own, minus in signed], axis=0)
            case Product():
                result = np.ones(2)
                for own, divides in zip(ends, question.inverted, strict=True):
                    corners = np.outer(result, _reciprocal(own) if divides else own)
                    corners[np.isnan(corners)] = 0  # zero times an end that is never reached
                    result = np.array([corners.min(), corners.max()])
            case _:
                raise BDLError(f"There are no bounds for a question like {question}.")
        if np.isnan(result).any():  # the difference of two infinite ends
            result = np.where(np.isnan(result), [-np.inf, np.inf], result)
        return _Range(result[0], result[1], uses > 0, sharp and bool(np.isfinite(result).all()))

    def _probability(self, question: Probability) -> _Range:
        net, given = self.net, question.given + question.interventions
        chosen = [term.variable for term in question.interventions]
        parents = dict.fromkeys(own for name in chosen for own in net.parents[name])
        adjusters = [name for name in parents if name not in chosen]
        sizes = [len(net.states[name]) for name in adjusters]
        held = np.isin(net.variables, adjusters + [term.variable for term in question.given])
        follows = with_ancestors(net.layout, held)[np.isin(net.variables, chosen)].any()
        if follows or math.prod(sizes) > MAX_STRATA:  # standardising would be wrong, or futile
            return _Range(0, 1, np.ones(len(self.codes), bool), False)
        if not adjusters:
            return self._share(question.event, given)

        risks, shares = [], []
        for states in itertools.product(*map(range, sizes)):
            stratum = tuple(map(Term.equal, itertools.repeat(net), adjusters, states))
            if (share := self._share(stratum, question.given)).upper > 0:
                shares.append(share)
                risks.append(self._share(question.event, given + stratum))
        uses = np.sum([own.open_cases for own in risks + shares], axis=0)
        return _Range(
            _least_average([own.lower for own in risks], shares),
            -_least_average([-own.upper for own in risks], shares),
            uses > 0,
            all(own.sharp for own in risks) and bool(uses.max() <= 1),
        )

    def _share(self, event: Sequence[Term], given: Sequence[Term]) -> _Range:
        must_meet, can_meet, ways = self._meets(given)
        must_both, can_both, ways_both = self._meets([*given, *event])
        can_fail = can_meet & (~can_both | (ways_both < ways))
        must_fail = must_meet & ~can_both
        sure, hopeful, against, lost = (
            self.weights @ own for own in (must_both, can_both, can_fail, must_fail)
        )
        open_cases = can_meet & ~must_both & ~must_fail
        if hopeful + against == 0:  # no case can meet the condition
            return _Range(0, 1, open_cases, False)
        lower = sure / (sure + against) if against else 1
        upper = hopeful / (hopeful + lost) if hopeful else 0
        return _Range(lower, upper, open_cases, True)

    def _meets(self, terms: Sequence[Term]) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Whether each case must meet all the terms, whether it can, and in what share of ways."""
        allowed: dict[str, frozenset[int]] = {}
        for term in terms:
            allowed[term.variable] = allowed.get(term.variable, term.states) & term.states
        share = np.ones(len(self.codes))
        for name, states in allowed.items():
            fits = [state in states for state in range(len(self.net.states[name]))]
            share *= np.append(fits, np.mean(fits))[self.codes[:, self.net.index(name)]]
        return share == 1, share > 0, share

    def _zeros_restrict(self, found: _Range) -> bool:
        """Whether structural zeros may rule out some of the fillings that were counted."""
        layout, empty = self.net.layout, (self.codes[found.open_cases] < 0).any(axis=0)
        tables = np.unique(layout.entry_variable[~self.net.allowed])
        return any(empty[layout.family(table)].any() for table in tables)


def _reciprocal(ends: np.ndarray) -> np.ndarray:
    if ends[0] < 0 <= ends[1]:
        return np.array([-np.inf, np.inf])
    return 1 / np.abs(ends[::-1]) * (-1 if ends[0] < 0 else 1)


def _least_average(values: Sequence[float], shares: Sequence[_Range]) -> float:
    """Each value gets its least share, and what is left over goes to the lowest values first."""
    total, left = 0.0, 1 - sum(share.lower for share in shares)
    for place in np.argsort(values):
        extra = min(max(left, 0), shares[place].upper - shares[place].lower)
        total += values[place] * (shares[place].lower + extra)
        left -= extra
    return total
