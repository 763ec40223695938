"""The answers that one trace gives, each from the estimator that is in force for it.

A public function makes one `Answers`, and hands it to whatever needs a question's draws.

Shapes: S draws and Q questions.
"""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd
import xarray as xr

from bdl_pymc.errors import BDLError, NoSupportError, listing, warn
from bdl_pymc.estimation import stored
from bdl_pymc.estimation.choice import estimator_for
from bdl_pymc.estimation.stored import Reported, Stored
from bdl_pymc.model_based.plug_in import PlugIn
from bdl_pymc.posterior.arcs import indicator_mcse
from bdl_pymc.posterior.draws import Posterior
from bdl_pymc.posterior.summary import LEAST_ESS_A_CHAIN, MOST_R_HAT, describe, worst_mixing
from bdl_pymc.posterior.trace import from_trace, net_of
from bdl_pymc.questions.arcs import Arc, is_about_arcs, possible_range
from bdl_pymc.questions.binding import all_queries
from bdl_pymc.questions.estimator import Caveats, Estimator
from bdl_pymc.questions.question import Question, causal_caveats
from bdl_pymc.questions.times import refuse_unsound_times
from bdl_pymc.questions.unsettled import Unsettled
from bdl_pymc.two_phase.aipw import AIPW
from bdl_pymc.two_phase.estimator import Imputation
from bdl_pymc.two_phase.second_route import Routes
from bdl_pymc.two_phase.unmeasured import WHAT_TO_DO, Lack, unmeasured_behind
from bdl_pymc.two_phase.unsupported import unsupported

_MOST_REASONS = 3


class Answers:
    def __init__(self, posterior: Posterior, known: Stored | None = None) -> None:
        self.posterior = posterior
        self._reported, self._caveats, self.propensities = known or Stored({}, {}, {})
        self._estimators: dict[type, Any] = {}
        self._lacks: dict[Question, Lack | None] = {}
        self._in_force: dict[Question, Estimator] = {}
        self._unsettled = Unsettled(posterior.net, posterior.cases)

    @classmethod
    def of(cls, idata: xr.DataTree) -> Self:
        """With whatever the trace holds of them already."""
        posterior = _posterior_of(idata)
        return cls(posterior, stored.read(idata, posterior))

    def lack(self, questions: Sequence[Question]) -> Lack | None:
        """What keeps any of some questions from having a forecast, and perhaps an answer."""
        lacks = list(filter(None, map(self._lack, questions)))
        if not lacks:
            return None
        variables = dict.fromkeys(name for lack in lacks for name in lack.variables)
        reasons = list(dict.fromkeys(lack.reason for lack in lacks))
        return Lack(list(variables), " ".join(reasons[:_MOST_REASONS]))

    def _lack(self, question: Question) -> Lack | None:
        """The tables never lack anything, since their answer is honestly that of their prior."""
        if question not in self._lacks:
            self._unsettled.refuse(question)
            for estimand in question.estimands:
                refuse_unsound_times(self.posterior, estimand)
            estimator, found = self.usual_estimator(question), None
            if not isinstance(estimator, PlugIn):
                found = unmeasured_behind(self.posterior, [question])
            is_answered = question.formula() in self._reported
            if isinstance(estimator, AIPW) and not found and not is_answered:
                found = unsupported(self.routes, question)
            self._lacks[question] = found
        return self._lacks[question]

    def answerable(self, questions: Sequence[Question]) -> list[Question]:
        return [each for each in questions if not (lack := self._lack(each)) or lack.has_answer]

    def why_unanswered(self, questions: Sequence[Question]) -> str | None:
        """What to say in place of the answers that the cases cannot give yet, if there are any."""
        answerable = self.answerable(questions)
        waiting = [question for question in questions if question not in answerable]
        if (lack := self.lack(waiting)) is None:
            return None
        sentences = [lack.reason]
        if not all(str(question) in lack.reason for question in waiting):
            sentences.append(f"So there is no answer to {listing(waiting, 1)}.")
        if lack.variables:
            sentences.append(WHAT_TO_DO)
        return " ".join(sentences)

    def usual_estimator(self, question: Question) -> Estimator:
        """The one that the study calls for, and that a plan serves."""
        return self.instance(estimator_for(self.posterior.net, self.posterior.cases, question))

    def estimator(self, question: Question) -> Estimator:
        """The one that gives the answer. A question that the cases cannot answer is refused."""
        if question not in self._in_force:
            if reason := self.why_unanswered([question]):
                raise NoSupportError(reason)
            estimator = self.usual_estimator(question)
            if self._lack(question):  # so few results cannot be weighted
                estimator = self.instance(Imputation)
            elif isinstance(estimator, AIPW) and question.formula() in self._reported:
                estimator = self.routes.named(self._reported[question.formula()].estimator)
            elif isinstance(estimator, AIPW):
                estimator = self.routes.safer(question)
            self._in_force[question] = estimator
        return self._in_force[question]

    @cached_property
    def routes(self) -> Routes:
        return Routes(self.instance(AIPW))

    @property
    def case_estimator(self) -> AIPW | Imputation:
        """The one for any question that the tables cannot answer."""
        return self.instance(estimator_for(self.posterior.net, self.posterior.cases, None))

    def instance(self, kind: type[PlugIn] | type[Imputation] | type[AIPW]) -> Any:
        """The one estimator of a kind, which keeps its work for all who use it."""
        if kind not in self._estimators:
            if issubclass(kind, PlugIn):
                self._estimators[kind] = kind(self.posterior)
            else:
                self.posterior.net.require_graph()  # as the outcome model
                self._estimators[kind] = kind(self.posterior, self.propensities)
        return self._estimators[kind]

    def draws(self, question: Question) -> np.ndarray:
        """Its value (S,) under each draw."""
        if question.formula() in self._reported:
            return self._reported[question.formula()].draws
        return self.estimator(question).draws(question)

    def reported(self, question: Question) -> Reported:
        if question.formula() not in self._reported:
            estimator = self.estimator(question)
            draws = estimator.draws(question)
            mixing = worst_mixing(self.by_chain(estimator.sampled_quantities(question)))
            errors = [_imputation_error(draws, count) for count in estimator.imputations(question)]
            if isinstance(question, Arc):  # so that it agrees with `arcs`, and is never zero
                errors.append(indicator_mcse(self.by_chain(draws)[..., None]).item())
            found = Reported(str(question), estimator.name, draws, *mixing, max(errors, default=0))
            self._reported[question.formula()] = found
        return self._reported[question.formula()]

    def summary(self, questions: Sequence[Question], ci_prob: float = 0.95) -> pd.DataFrame:
        """The columns of `query_summary`, without the caveats."""
        answers = [self.reported(question) for question in questions]
        draws = np.column_stack([answer.draws for answer in answers])
        table = describe(self.by_chain(draws), list(map(str, questions)), ci_prob)
        table["r_hat"] = np.fmax(table["r_hat"], [answer.r_hat for answer in answers])
        table["ess_bulk"] = np.fmin(table["ess_bulk"], [answer.ess_bulk for answer in answers])
        table["mcse_mean"] = np.fmax(table["mcse_mean"], [answer.mcse for answer in answers])
        for question, answer in zip(questions, answers, strict=True):
            if is_about_arcs(question):
                table.loc[str(question), ["lower", "upper"]] = possible_range(
                    question, answer.draws
                )
        # With ties or a long tail, the mean of the draws may be a value that hardly any comes near.
        is_outside = ~table["mean"].between(table["lower"], table["upper"])
        table["mean"] = table["mean"].mask(is_outside, table["median"])
        table["estimator"] = [answer.estimator for answer in answers]
        return table

    def poor_mixing(self, summary: pd.DataFrame) -> list[str]:
        """A doubt about the first answer in a summary whose R-hat or ESS is poor, if any is."""
        least = LEAST_ESS_A_CHAIN * len(self.posterior.theta)
        poor = summary[(summary["r_hat"] > MOST_R_HAT) | (summary["ess_bulk"] < least)]
        return [
            f"The chains disagree about {name} (R-hat {row['r_hat']:.3f}, ESS "
            f"{row['ess_bulk']:.0f}). Take more draws, or raise thin."
            for name, row in poor.head(1).iterrows()
        ]

    def caveats(self, questions: Sequence[Question]) -> Caveats:
        """What must be said wherever these answers are shown."""
        formulas = tuple(question.formula() for question in questions)
        if formulas not in self._caveats:
            doubts, assumptions = [], causal_caveats(questions)
            for estimator, asked in self.by_estimator(questions).items():
                found = estimator.caveats(asked)
                doubts += found.doubts
                assumptions += found.assumptions
            self._caveats[formulas] = Caveats(doubts, assumptions)
        doubts, assumptions = self._caveats[formulas]
        return Caveats(list(doubts), [*assumptions, *self.posterior.notes])

    def doubts_about_aims(self, questions: Sequence[Question]) -> list[str]:
        by_estimator = self.by_estimator(self.answerable(questions)).items()
        return [doubt for each, asked in by_estimator for doubt in each.doubts_about_aims(asked)]

    def estimators_in_words(self, questions: Sequence[Question]) -> list[str]:
        by_estimator, sentences = self.by_estimator(questions), []
        for estimator, asked in by_estimator.items():
            which = f" for {', '.join(map(str, asked))}" if len(by_estimator) > 1 else ""
            sentences.append(f"Estimator{which}: {estimator.name}. {estimator.description}")
        return sentences

    def by_estimator(self, questions: Sequence[Question]) -> dict[Estimator, list[Question]]:
        groups = defaultdict(list)
        for question in questions:
            groups[self.estimator(question)].append(question)
        return groups

    def by_chain(self, draws: np.ndarray) -> np.ndarray:
        """From (S, ...) to (chain, draw, ...)."""
        return draws.reshape(*self.posterior.theta.shape[:2], *draws.shape[1:])


def _posterior_of(idata: xr.DataTree) -> Posterior:
    posterior = from_trace(idata, uses_weights=True)
    name = stored.variable_in(idata)
    if name is None or posterior.variables is None:
        return posterior
    # An answer is no parameter: a plan must aim at its question.
    return replace(posterior, variables=posterior.variables.drop_vars(name))


def _imputation_error(draws: np.ndarray, tables: int) -> float:
    """The MCSE from having only so many imputed tables, which the draws (S,) take in turn."""
    means = [draws[turn::tables].mean() for turn in range(tables)]
    return float(np.std(means, ddof=1) / np.sqrt(tables)) if tables > 1 else 0.0


def warn_of(doubts: Iterable[str]) -> None:
    for doubt in dict.fromkeys(doubts):
        warn(doubt)


def with_current_answers(idata: xr.DataTree) -> xr.DataTree:
    """The trace; or, if its stored answers no longer belong to it, a copy with new ones."""
    if stored.variable_in(idata) is None:
        return idata
    posterior = _posterior_of(idata)
    if stored.read(idata, posterior).answers:
        return idata
    idata = idata.copy()
    store_answers(idata, posterior)
    return idata


def store_answers(idata: xr.DataTree, posterior: Posterior | None = None) -> None:
    """Put the answers to the study's own questions in a trace, in place of any earlier ones.

    A caller that has decoded the trace already may pass its `posterior`.
    """
    stored.remove(idata)
    if not (texts := net_of(idata).study.question):
        return
    answers = Answers(posterior or _posterior_of(idata))
    try:
        questions = answers.answerable(all_queries(answers.posterior.net, texts))
        if not questions:
            return
        reported = {question.formula(): answers.reported(question) for question in questions}
        doubts, assumptions = answers.caveats(questions)
    except BDLError:  # the draws are worth keeping, and whoever asks is told what is wrong
        return
    assumptions = [note for note in assumptions if note not in answers.posterior.notes]
    caveats = Caveats(doubts, assumptions)
    stored.write(idata, answers.posterior, reported, caveats, answers.propensities)
