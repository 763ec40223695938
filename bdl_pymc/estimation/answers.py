"""The answers that one trace gives, each from the estimator that is in force for it.

A public function makes one `Answers`, and hands it to whatever needs a question's draws.

Shapes: S draws and Q questions.
"""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any, Self

import numpy as np
import pandas as pd
import xarray as xr

from bdl_pymc.constants import FOLDS
from bdl_pymc.errors import BDLError, listing, warn
from bdl_pymc.estimation import stored
from bdl_pymc.estimation.choice import estimator_for
from bdl_pymc.estimation.stored import Reported, Stored
from bdl_pymc.model_based.plug_in import PlugIn
from bdl_pymc.posterior.summary import describe, worst_mixing
from bdl_pymc.posterior.trace import Posterior, from_trace, net_of
from bdl_pymc.questions.binding import all_queries
from bdl_pymc.questions.estimator import Caveats, Estimator
from bdl_pymc.questions.question import Question, causal_caveats
from bdl_pymc.questions.unsettled import Unsettled
from bdl_pymc.two_phase.aipw import AIPW
from bdl_pymc.two_phase.estimator import Imputation
from bdl_pymc.two_phase.unmeasured import WHAT_TO_DO, results_in_words, unmeasured_behind


class Answers:
    def __init__(self, posterior: Posterior, known: Stored | None = None) -> None:
        self.posterior = posterior
        self._reported, self._caveats, self.propensities = known or Stored({}, {}, {})
        self._estimators: dict[type, Any] = {}
        self.unsettled = Unsettled(posterior.net, posterior.cases)

    @classmethod
    def of(cls, idata: xr.DataTree) -> Self:
        """With whatever the trace holds of them already."""
        posterior = from_trace(idata, uses_weights=True)
        name = stored.variable_in(idata)
        if name is not None and posterior.variables is not None:
            # An answer is no parameter: a plan must aim at its question.
            posterior = replace(posterior, variables=posterior.variables.drop_vars(name))
        return cls(posterior, stored.read(idata, posterior))

    def unmeasured(self, questions: Sequence[Question], fewest: int = FOLDS) -> list[str]:
        """The variables that need results before anything is forecast for these questions.

        The tables never wait for any, since their answer is honestly that of their prior.
        """
        net, cases = self.posterior.net, self.posterior.cases
        of_cases = [each for each in questions if estimator_for(net, cases, each) is not PlugIn]
        return unmeasured_behind(self.posterior, of_cases, fewest)

    def answerable(self, questions: Sequence[Question]) -> list[Question]:
        return [question for question in questions if not self.unmeasured([question], fewest=1)]

    def why_unanswered(self, questions: Sequence[Question]) -> str | None:
        """What to say in place of the answers that await their first results, if any do."""
        waiting = [question for question in questions if self.unmeasured([question], fewest=1)]
        if not waiting:
            return None
        so_far = results_in_words(self.posterior, self.unmeasured(waiting, fewest=1))
        return f"{so_far} So there is no answer to {listing(waiting, 1)}. {WHAT_TO_DO}"

    def estimator(self, question: Question) -> Estimator:
        """A question that awaits its first results has none, and is refused."""
        self.unsettled.refuse(question)
        if reason := self.why_unanswered([question]):
            raise BDLError(reason)
        return self.instance(estimator_for(self.posterior.net, self.posterior.cases, question))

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
            found = Reported(str(question), estimator.name, draws, *mixing)
            self._reported[question.formula()] = found
        return self._reported[question.formula()]

    def summary(self, questions: Sequence[Question], ci_prob: float = 0.95) -> pd.DataFrame:
        """The columns of `query_summary`, without the caveats."""
        answers = [self.reported(question) for question in questions]
        draws = np.column_stack([answer.draws for answer in answers])
        table = describe(self.by_chain(draws), list(map(str, questions)), ci_prob)
        table["r_hat"] = np.fmax(table["r_hat"], [answer.r_hat for answer in answers])
        table["ess_bulk"] = np.fmin(table["ess_bulk"], [answer.ess_bulk for answer in answers])
        table["estimator"] = [answer.estimator for answer in answers]
        return table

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


def warn_of(doubts: Iterable[str]) -> None:
    for doubt in dict.fromkeys(doubts):
        warn(doubt)


def with_current_answers(idata: xr.DataTree) -> xr.DataTree:
    """The trace; or, if its stored answers no longer belong to it, a copy with new ones."""
    if stored.variable_in(idata) is None:
        return idata
    if stored.read(idata, from_trace(idata, uses_weights=True)).answers:
        return idata
    idata = idata.copy()
    store_answers(idata)
    return idata


def store_answers(idata: xr.DataTree) -> None:
    """Put the answers to the study's own questions in a trace, in place of any earlier ones."""
    stored.remove(idata)
    if not (texts := net_of(idata).study.question):
        return
    answers = Answers(from_trace(idata, uses_weights=True))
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
