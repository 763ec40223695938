"""How much an answer owes to the assumption that empty cells are like the observed ones.

`bounds` takes all ways to fill them, with no model and no prior. In a filled table,
P(event | condition) is a share of cases. With m the cases that must meet both, and c those that
could meet the condition without the event, the least share is

    m / (m + c)

and the greatest is one minus the least share of the opposite event. Longer questions combine their
parts' bounds by interval arithmetic, which is sharp only if no case's gaps matter to two parts.
A do() that adjusts for anything is no share of cases, and gets no bounds: a filling can empty one
arm of a stratum, and then only the model says what would have happened there.

`missing_sensitivity` tilts the model's own fillings. For each draw theta of the usual posterior,
with r the odds ratio and k the state that it favours,

    the empty cells  ~  p(cells | the case's observed cells, theta) r^[cell = k]
    new tables       ~  p(tables | the completed cases)

With r = 1 that is one more Gibbs sweep, which leaves the posterior as it is. An answer that comes
from the cases is tilted in those, as `two_phase/what_if.py` describes.

References
----------
Horowitz and Manski (1998), "Censoring of outcomes and regressors due to survey nonresponse:
identification and estimation using weights and imputations", Journal of Econometrics 84.
Rubin (1987). Multiple Imputation for Nonresponse in Surveys, chapter 6.
Leacy, Floyd, Yates and White (2017), "Analyses of sensitivity to the missing-at-random assumption
using multiple imputation with delta adjustment", American Journal of Epidemiology 185.
"""

import functools
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from numbers import Real
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import xarray as xr

from bdl_pymc.display import with_caveats
from bdl_pymc.errors import BDLError, TooLargeError, listing, warn
from bdl_pymc.estimation.answers import Answers
from bdl_pymc.model_based.plug_in import PlugIn
from bdl_pymc.posterior.draws import Posterior
from bdl_pymc.posterior.summary import describe, tails
from bdl_pymc.posterior.sweep import TableStep
from bdl_pymc.posterior.trace import from_trace
from bdl_pymc.propagation import sweeps
from bdl_pymc.propagation.program import compile_cases, wanting
from bdl_pymc.questions.arithmetic import Log, Number, Odds, Product, Sum, no_effect
from bdl_pymc.questions.binding import one_query
from bdl_pymc.questions.confounders import confounders
from bdl_pymc.questions.probability import Probability
from bdl_pymc.questions.question import Question, causal_caveats
from bdl_pymc.questions.terms import Term
from bdl_pymc.two_phase.estimator import CaseEstimator
from bdl_pymc.two_phase.what_if import Tilt

ODDS_RATIOS = (0.1, 0.2, 0.33, 0.5, 0.75, 1, 1.5, 2, 3, 5, 10)
MAX_RATIOS = 200
_LARGEST_RATIO = 1e30  # a larger one fills the gaps no differently, and could overflow
_POOLED_DRAWS = 1_000  # in all chains, where each draw also needs its hyperparameters
_WARM_UP = 50  # updates of the hyperparameters before the first draw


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
        sentences = [sentence] if self.sharp else [sentence, loose]
        return " ".join([*sentences, *self.caveats])


def bounds(idata: xr.DataTree, question: str) -> Bounds:
    """The least and the greatest answer that the cases give, over all ways to fill their gaps.

    They assume nothing about why cells are empty. They are shares of the cases, by any survey
    weights, so they leave out the prior, the graph's smoothing and sampling error. A do() that
    adjusts for anything is no such share, and is refused.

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
    asked = one_query(posterior.net, question)
    if not len(posterior.cases.codes):
        raise BDLError("Bounds come from the cases alone, and this trace has none.")
    if not has_bounds(posterior, asked):
        posterior.net.require_graph()
        raise BDLError(
            f"There are no bounds for {asked}: it is not made of shares of the cases, so even a "
            "filled table would leave it to the model. `missing_sensitivity` "
            "(--missing-sensitivity) shows how far the gaps could move it."
        )
    return bounds_on(posterior, asked)


def has_bounds(posterior: Posterior, question: Question) -> bool:
    """Say whether it is made of shares of cases. An unadjusted do() counts as a condition."""
    for part in question.parts():
        if isinstance(part, Probability):
            if part.interventions and (
                part.among_exposed
                or posterior.net.graph
                or confounders(posterior.net, replace(part, given=()))
            ):
                return False
        elif not isinstance(part, Number | Odds | Log | Sum | Product):
            return False
    return True


def bounds_on(posterior: Posterior, question: Question) -> Bounds:
    """Compute the bounds of a question that `has_bounds`."""
    with np.errstate(divide="ignore", invalid="ignore"):
        found = _Fillings(posterior).range_of(question)
    notes = tuple(causal_caveats([question]))
    return Bounds(str(question), float(found.lower), float(found.upper), found.sharp, notes)


class _Range(NamedTuple):
    lower: float
    upper: float
    open_cases: np.ndarray  # a mask (N,) of the cases whose gaps matter to it
    sharp: bool


class _Fillings:
    """All ways to fill the N cases. A gap may hold any state or level, or else any number."""

    def __init__(self, posterior: Posterior) -> None:
        self.net, self.codes = posterior.net, posterior.cases.codes
        weights = posterior.cases.weights
        self.positions, self.numbers = functools.cache(posterior.positions), posterior.numbers
        self.weights = np.ones(len(self.codes)) if weights is None else weights

    def range_of(self, question: Question) -> _Range:
        if isinstance(question, Number):
            return _Range(question.number, question.number, np.zeros(len(self.codes), bool), True)
        if isinstance(question, Probability):
            found = self._share(question.event, question.given + question.interventions)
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
                result = np.sum([-pair[::-1] if minus else pair for pair, minus in signed], axis=0)
            case Product():
                result = np.ones(2)
                for pair, divides in zip(ends, question.inverted, strict=True):
                    result = _product(result, _reciprocal(pair) if divides else pair)
        if np.isnan(result).any():  # such as the difference of two infinite ends
            result = np.where(np.isnan(result), [-np.inf, np.inf], result)
        return _Range(result[0], result[1], uses > 0, sharp and bool(np.isfinite(result).all()))

    def _share(self, event: Sequence[Term], given: Sequence[Term]) -> _Range:
        cuts = np.array([number for term in (*given, *event) for number in term.numbers])
        numbers = np.concatenate([np.nextafter(cuts, -np.inf), cuts, np.nextafter(cuts, np.inf)])
        must_meet, can_meet, ways = self._meets(given, numbers)
        must_both, can_both, ways_both = self._meets([*given, *event], numbers)
        can_fail = can_meet & (~can_both | (ways_both < ways))
        must_fail = must_meet & ~can_both
        least_hits, most_hits, most_misses, least_misses = (
            self.weights @ mask for mask in (must_both, can_both, can_fail, must_fail)
        )
        open_cases = can_meet & ~must_both & ~must_fail
        if most_hits + most_misses == 0:  # no case can meet the condition
            return _Range(0, 1, open_cases, False)
        lower = least_hits / (least_hits + most_misses) if most_misses else 1
        upper = most_hits / (most_hits + least_misses) if most_hits else 0
        return _Range(lower, upper, open_cases, True)

    def _meets(self, terms: Sequence[Term], numbers: np.ndarray) -> tuple[np.ndarray, ...]:
        """Whether each case must meet all the terms, whether it can, and in what share of ways.

        The `numbers` stand for all that a gap in a column of numbers could hold.
        """
        share = np.ones(len(self.codes))
        for name in dict.fromkeys(term.variable for term in terms):
            on_column = [term for term in terms if term.variable == name]
            if on_column[0].numbers:
                seen = self.numbers(name)
                meets, fits = (
                    np.all([term.holds_for(values) for term in on_column], axis=0)
                    for values in (seen, numbers)
                )
                share *= np.where(np.isnan(seen), fits.mean(), meets)
            else:
                states = range(len(self.net.values_of(name)))
                fits = np.array(
                    [all(state in term.states for term in on_column) for state in states]
                )
                share *= np.append(fits, fits.mean())[self.positions(name)]
        return share == 1, share > 0, share

    def _zeros_restrict(self, found: _Range) -> bool:
        """Whether structural zeros may rule out some of the fillings that were counted."""
        if self.net.allowed.all():
            return False
        layout, empty = self.net.layout, (self.codes[found.open_cases] < 0).any(axis=0)
        tables = np.unique(layout.entry_variable[~self.net.allowed])
        return any(empty[layout.family(table)].any() for table in tables)


def _reciprocal(ends: np.ndarray) -> np.ndarray:
    if ends[0] < 0 <= ends[1]:
        return np.array([-np.inf, np.inf])
    sign = -1 if ends[0] < 0 else 1
    return sign / np.abs(ends[::-1])


def _product(one: np.ndarray, other: np.ndarray) -> np.ndarray:
    corners = np.outer(one, other)
    if np.isnan(corners).all():  # 0 / 0, however the gaps are filled
        return np.array([-np.inf, np.inf])
    corners[np.isnan(corners)] = 0  # zero times an end that is never reached
    return np.array([corners.min(), corners.max()])


def missing_sensitivity(
    idata: xr.DataTree,
    question: str,
    states: Mapping[str, Any],
    odds_ratios: Sequence[float] = ODDS_RATIOS,
    *,
    threshold: float | None = None,
    ci_prob: float = 0.95,
    random_seed: Any = None,
) -> pd.DataFrame:
    """The answer if a state were more, or less, common in the empty cells than the fit assumes.

    Parameters
    ----------
    idata
        A trace from `fit`, `attach` or `read_trace`.
    question
        The question as text, in the way that `query` describes.
    states
        {variable: state}. In that variable's empty cells, the odds of the state are multiplied by
        each of the `odds_ratios`. The observed cells stay as they are. 1 gives the usual answer.
        With covariates, it must be one variable, which the question reads.
    odds_ratios
        The multiples of those odds to try.
    threshold
        The value at which a conclusion would change: by default 0 for a difference and 1 for a
        ratio.
    ci_prob
        The probability that the equal-tailed credible interval holds.
    random_seed
        A number or a NumPy generator, which makes the result repeatable.

    Returns
    -------
    pandas.DataFrame
        By odds ratio: `mean`, `lower`, `upper`, `median` and `mcse`. `attrs["tipping_points"]` has
        the ratios nearest to 1 at which an end of the interval crosses the threshold or, with none,
        at which the estimate leaves its usual interval. `attrs["verdict"]` says that in words.

    Examples
    --------
    >>> import bdl_pymc as bdl
    >>> import pandas as pd
    >>> votes = pd.DataFrame({"vote": ["Y"] * 60 + ["N"] * 40 + [None] * 100})
    >>> idata = bdl.fit(bdl.BeliefNet({"vote": ["N", "Y"]}), votes, "exact", random_seed=1)
    >>> found = bdl.checks.missing_sensitivity(idata, "vote=Y", {"vote": "Y"}, [1, 3])
    >>> found["mean"].round(1).tolist()
    [0.6, 0.7]
    """
    answers, ratios = Answers.of(idata), _checked_ratios(odds_ratios)
    posterior = answers.posterior
    asked, powers = one_query(posterior.net, question), _powers(posterior, states)
    tails(ci_prob)
    if threshold is None:
        threshold = no_effect(asked)
    elif not isinstance(threshold, Real) or not math.isfinite(threshold):
        raise BDLError(f"The threshold must be a number, not {threshold!r:.80}.")

    tried = sorted({*ratios, 1.0})
    clipped = np.clip(tried, 1 / _LARGEST_RATIO, _LARGEST_RATIO).tolist()
    estimator = answers.estimator(asked)
    if isinstance(estimator, CaseEstimator) and _can_tilt_cases(estimator, asked, states):
        ((name, state),) = states.items()
        tilt = Tilt(estimator, name, posterior.net.state_index(name, state))
        draws: Iterator[np.ndarray] = (tilt.by(ratio).draws(asked) for ratio in clipped)
    else:
        estimator = answers.instance(PlugIn)
        draws = _under_new_tables(posterior, asked, powers, clipped, random_seed)
    rows = {
        ratio: describe(values.reshape(len(posterior.theta), -1, 1), [""], ci_prob).iloc[0]
        for ratio, values in zip(tried, draws, strict=True)
    }
    curve = pd.DataFrame(rows).T.rename(columns={"mcse_mean": "mcse"}).rename_axis("odds_ratio")

    points = _tipping_points(curve, threshold)
    favoured = ", ".join(f"{name}={state}" for name, state in states.items())
    limits = bounds_on(posterior, asked) if has_bounds(posterior, asked) else None
    result = curve.loc[ratios, ["mean", "lower", "upper", "median", "mcse"]]
    result.attrs = {
        "question": str(asked),
        "estimator": estimator.name,
        "states": favoured,
        "ci_prob": ci_prob,
        "threshold": threshold,
        "tipping_points": points,
        "bounds": [] if limits is None else [limits.lower, limits.upper],
        "verdict": _verdict(asked, favoured, curve, threshold, points),
    }
    return with_caveats(result, causal_caveats([asked]))


def _checked_ratios(given: Any) -> list[float]:
    ratios = list(given) if np.iterable(given) else [given]
    if len(ratios) > MAX_RATIOS:
        raise TooLargeError(f"There are {len(ratios):,} odds ratios; the limit is {MAX_RATIOS}.")
    are_valid = all(isinstance(ratio, Real) and 0 < float(ratio) < math.inf for ratio in ratios)
    if not ratios or not are_valid:
        raise BDLError(
            f"The odds ratios must be positive, finite numbers, such as [0.5, 1, 2], not "
            f"{given!r:.80}. `bounds` gives the extremes."
        )
    return list(map(float, ratios))


def _powers(posterior: Posterior, states: Any) -> np.ndarray:
    """For each entry (F,), return 1 if the odds ratio multiplies it, and otherwise 0."""
    if not isinstance(states, Mapping) or not states:
        raise BDLError('Name the state whose odds change in the empty cells, as in {"vote": "Y"}.')
    net = posterior.net
    powers = np.zeros(net.layout.size)
    for name, state in states.items():
        variable, position = net.index(name), net.state_index(name, state)
        if (posterior.cases.codes[:, variable] >= 0).all():
            warn(f"{name} has no empty cells, so the odds ratio changes nothing there.")
        else:
            powers[net.layout.table(variable)][position :: net.layout.cards[variable]] = 1
    return powers


def _can_tilt_cases(
    estimator: CaseEstimator, question: Question, states: Mapping[str, Any]
) -> bool:
    """Say whether the cases can be tilted. If not, warn that the tables answer, or refuse."""
    posterior = estimator.posterior
    scopes = [completion.scope for completion in estimator.completions([question])]
    read = [scope.variables for scope in scopes if scope.variables]
    numeric = [name for names in read for name in names if posterior.net.is_number(name)]
    if numeric:
        raise BDLError(
            f"{question} reads {numeric[0]}, which has gaps and keeps its numbers, so it has no "
            "odds to change. To use this check, give it bins when you start the study."
        )
    if len(states) == 1 and read and all(set(states) <= set(names) for names in read):
        return True
    common = []
    if read:
        common = [name for name in read[0] if all(name in names for names in read)]
    limit = (
        f"{question} is answered from the cases, where the odds can change in just one variable, "
        f"which has gaps and which every part of it reads: {listing(common) or 'there is none'}."
    )
    if posterior.net.varying or not question.is_function_of_tables:
        raise BDLError(limit)
    warn(f"{limit} So this curve trusts the net, with no correction and no survey weights.")
    return False


def _under_new_tables(
    posterior: Posterior,
    question: Question,
    powers: np.ndarray,
    ratios: list[float],
    random_seed: Any,
) -> Iterator[np.ndarray]:
    """The question's draws (S,) under each odds ratio."""
    if posterior.method in ("attached", "prior_imputation"):
        raise BDLError(
            "This check draws the tables again under the net's own prior, so it needs a posterior "
            f"from `fit`, not an {posterior.method!r} trace. `bounds` takes any trace."
        )
    seed = posterior.generator(random_seed).integers(2**63)
    for ratio in ratios:
        theta = _tilted(posterior, ratio**powers, np.random.default_rng(seed))
        yield question.values(posterior.net, theta.reshape(-1, theta.shape[-1]))


def _tilted(posterior: Posterior, factors: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Draw new tables (chain, draw, F). The `factors` (F,) cancel out in observed cells."""
    net, cases, theta = posterior.net, posterior.cases, posterior.theta
    if net.varying:
        raise BDLError("This check cannot draw a regression table again. `bounds` takes any trace.")
    if (factors == 1).all():
        return theta
    if net.hyperparameter_count:
        theta = theta[:, :: max(len(posterior.draws) // _POOLED_DRAWS, 1)]
    program, step = compile_cases(net.layout, wanting(cases.codes), cases.ids), TableStep(net)
    state, result = step.start(program.observed_counts, rng), np.empty(theta.shape)
    updates = _WARM_UP if net.hyperparameter_count else 1
    for place in np.ndindex(theta.shape[:2]):
        filled = sweeps.sampled_counts(program.steps, theta[place] * factors, rng)
        for _ in range(updates):
            state = step.draw(program.observed_counts + filled, state, rng)
        result[place], updates = state[: net.layout.size], 1
    return result


def _tipping_points(curve: pd.DataFrame, threshold: float | None) -> list[float]:
    """Find the nearest crossing on each side of 1, by interpolation in the log of the ratio."""
    if threshold is None:
        margins = [curve["median"] - curve.at[1.0, end] for end in ("lower", "upper")]
    else:
        margins = [curve[end] - threshold for end in ("lower", "upper")]
    logs, crossings = np.log(curve.index.to_numpy()), []
    for margin in map(np.asarray, margins):
        for left in np.flatnonzero(np.diff(margin > 0)):
            share = margin[left] / (margin[left] - margin[left + 1])
            crossings.append(math.exp(logs[left] + share * (logs[left + 1] - logs[left])))
    below = sorted(ratio for ratio in crossings if ratio < 1)
    above = sorted(ratio for ratio in crossings if ratio >= 1)
    return below[-1:] + above[:1]


def _verdict(
    question: Question,
    favoured: str,
    curve: pd.DataFrame,
    threshold: float | None,
    points: list[float],
) -> str:
    if threshold is None:
        subject = f"The estimate of {question}"
        stays, tips = "stays within its usual interval", "leaves its usual interval"
    else:
        subject = f"The interval of {question}"
        holds = curve.at[1.0, "lower"] <= threshold <= curve.at[1.0, "upper"]
        now, then = ("include", "exclude") if holds else ("exclude", "include")
        stays, tips = f"still {now}s {threshold:g}", f"comes to {then} {threshold:g}"
    change = f"if the odds of {favoured} in the empty cells are multiplied by"
    if points:
        return f"{subject} {tips} {change} about {' or '.join(f'{point:.2g}' for point in points)}."
    return f"{subject} {stays} {change} anything from {curve.index[0]:g} to {curve.index[-1]:g}."
