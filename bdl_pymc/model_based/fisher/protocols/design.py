"""The best rules for measuring new cases: optimise, certify, simplify and safeguard.

`mixture.py` shares the budget among decision trees, which `backward_induction.py` and
`two_stage.py` find. `buying/rules.py` turns the mixture into rules, and `buying/protocol.py`
presents them.
"""

from collections import defaultdict
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from bdl_pymc.buying.problem import Problem, forecast_caveats
from bdl_pymc.buying.protocol import PredictedWidth, Protocol, relative_efficiency
from bdl_pymc.buying.rules import (
    Ending,
    Lottery,
    Panel,
    Rule,
    Step,
    Visit,
    always_measured,
    endings,
    given,
    length,
    merged,
    rounded,
    weighted_endings,
)
from bdl_pymc.errors import BDLError, listing
from bdl_pymc.model_based.fisher.gaussian import (
    FEW_COUNTS,
    ByBlock,
    Criterion,
    GaussianPosterior,
    Prediction,
    gains,
)
from bdl_pymc.model_based.fisher.protocols.backward_induction import (
    BackwardInduction,
    can_enumerate,
    shortlist,
)
from bdl_pymc.model_based.fisher.protocols.mixture import (
    Mixer,
    Mixture,
    Search,
    grown_simply,
    pruning_path,
)
from bdl_pymc.model_based.fisher.protocols.two_stage import TwoStage
from bdl_pymc.propagation.information import FisherInformation, Results
from bdl_pymc.questions.estimator import Answering
from bdl_pymc.questions.question import causal_caveats
from bdl_pymc.questions.widths import Widths

_LONG = 12  # lines of rules
_GAP = 0.01
_SAMPLED_GAP = 0.04  # where information is sampled, and the search is slow
_TOLERANCE, _SAMPLED_TOLERANCE = 0.1, 0.25  # of the gap allowed, in the search for the optimum
_LEFT_FOR_PRUNING = 0.6  # of the gap allowed; the rest may go to the penalty on endings
_LEAST_IN_FULL = 0.001  # a smaller inclusion probability would bring no case at all in most studies
_NO_GAIN = 1e-9  # a smaller share of a loss, or of a typical gain, is rounding error
FEW_CASES = 30  # so many can miss an outcome with a probability of 0.1, one time in twenty
_MOST_SHARE = 0.15  # of the budget, for the safeguard


def tree_protocol(
    answers: Answering, problem: Problem, budget: float, max_gap: float | None
) -> Protocol:
    net, widths = answers.posterior.net, Widths(answers, problem.loss.queries)
    forecast = GaussianPosterior(answers, problem.loss, widths.watched)
    designer = Designer(problem, forecast, budget, max_gap)
    if not designer.can_gain:
        raise BDLError(problem.nothing_informs)
    design = designer.design()
    prices = dict(zip(net.variables, problem.costs.tolist(), strict=True))
    after = widths.after(design.prediction.shrinkage)
    intervals = np.column_stack([widths.now, after, after * widths.relative_errors]).tolist()
    questions = map(str, problem.loss.queries)
    return Protocol(
        net=net.replace(tables=net.unflatten(answers.posterior.mean), costs=prices),
        first=design.rule,
        budget=budget,
        cost_per_case=design.cost,
        loss=problem.loss.kind,
        expected_kl=forecast.start,
        predicted_kl=design.prediction.loss,
        mcse=design.prediction.loss * forecast.relative_error,
        widths=dict(zip(questions, map(PredictedWidth._make, intervals), strict=True)),
        lead=designer.lead(design.prediction.loss),
        gap=design.gap,
        covers=_covers(problem, designer.enumerated),
        notes=(*_notes(design), *causal_caveats(problem.loss.queries), *forecast_caveats(problem)),
    )


def _covers(problem: Problem, enumerated: list[int]) -> str:
    if len(enumerated) == len(problem.variables):
        return "all protocols"
    two_stage = (
        "those that screen by one variable and then measure everything up to some price, as judged "
        "from a sample of cases. The net is too large to weigh any others"
    )
    if not enumerated:
        return two_stage
    names = listing(problem.net.variables[variable] for variable in enumerated)
    return f"all protocols over {names}, and of {two_stage}"


def _notes(design: "TreeDesign") -> list[str]:
    notes = []
    if design.in_full:
        notes.append(
            f"Some stops rest on the word of fewer than {FEW_CASES} cases. So rule 1 measures "
            "some cases in full whatever they show, and a misleading pilot can be put right."
        )
    if design.prediction.is_rough:
        notes.append(
            f"Some CPT rows rest on fewer than {FEW_COUNTS} cases, so the forecast is rough. Fit "
            "and design again after about an eighth of the budget."
        )
    if length(design.rule) > _LONG:
        notes.append("For fewer rules, allow a larger gap, such as 0.05 (max_gap, --max-gap).")
    return notes


class TreeDesign(NamedTuple):
    rule: Rule
    cost: float  # of one case, on average
    prediction: Prediction
    gap: float
    in_full: float  # the share of the cases that the safeguard measures whatever they show


class Designer:
    """`enumerated` lists the variables over which every protocol is weighed."""

    def __init__(
        self,
        problem: Problem,
        forecast: GaussianPosterior,
        budget: float,
        max_gap: float | None = None,
    ) -> None:
        self.problem, self.forecast, self.budget = problem, forecast, budget
        self.criterion = criterion = Criterion(forecast)
        self.fisher = fisher = FisherInformation(problem.net.layout, forecast.theta)
        self.enumerated: list[int] = problem.variables.tolist()
        self._whole_case = Ending((), frozenset(self.enumerated))

        is_small = can_enumerate(problem, criterion, self.enumerated)
        self._max_gap = max_gap or (_GAP if is_small else _SAMPLED_GAP)
        tolerance = self._max_gap * (_TOLERANCE if is_small else _SAMPLED_TOLERANCE)
        self._mixer = Mixer(criterion, budget, tolerance)
        self._families: list[Search] = [
            BackwardInduction(problem, criterion, fisher, self.enumerated)
            if is_small
            else TwoStage(problem, criterion, fisher)
        ]
        self._whole_cases = self._mixer.mixed([self._families[0].arm(self._whole_case.panel)], [1])
        if not is_small:
            self.enumerated = shortlist(problem, criterion, fisher, self._whole_cases.sensitivity)
            if self.enumerated and problem.may_enrol_with(self.enumerated):
                self._families.append(
                    BackwardInduction(problem, criterion, fisher, self.enumerated)
                )

    @property
    def can_gain(self) -> bool:
        return self.criterion.start - self._whole_cases.loss > _NO_GAIN * self.criterion.start > 0

    def design(self) -> TreeDesign:
        """The shortest rules found within the gap. The safeguard alone may cost more than that."""
        mixer, families, max_gap = self._mixer, self._families, self._max_gap
        best, bound = mixer.grown(self._whole_cases, families)
        limit = max(bound * (1 + max_gap), best.loss)
        well_within = limit - _LEFT_FOR_PRUNING * (limit - best.loss)
        start = grown_simply(mixer, self._whole_cases, families, well_within) or best
        simplest, *others = reversed(list(pruning_path(mixer, start, limit)))

        # The safeguard and the rounding cost something too, for which longer rules may make up.
        design = self._completed(simplest, bound)
        if (design.gap - max_gap) * bound >= simplest.loss - start.loss:
            return design
        if design.gap < max_gap:
            return design
        for mixture in others:
            longer = self._completed(mixture, bound)
            if longer.gap < max_gap:
                return longer
        return design

    def lead(self, loss: float) -> float:
        """The money that whole cases need to leave some loss, over the budget."""
        rows = self.criterion.whitened(self.fisher.of_panel(*self._whole_case))
        information = [self.budget / self.problem.case_cost * part.T @ part for part in rows]

        def loss_at(multiple: float) -> float:
            return self.criterion.evaluate([multiple * block for block in information])[0]

        return relative_efficiency(loss, loss_at)

    def _completed(self, mixture: Mixture, bound: float) -> TreeDesign:
        """Turn a mixture into rounded rules, and add its safeguard."""
        problem, lottery = self.problem, mixture.lottery
        rule, in_full = merged(lottery, problem), 0.0
        share = Safeguard(self.criterion, self.fisher, mixture.sensitivity).share(lottery)
        if share:
            (step,) = merged([(1, in_use(lottery))], problem)
            odds = share / (1 - share) * mixture.cost / problem.price(step.measure, enrols=True)
            in_full = max(odds / (1 + odds), _LEAST_IN_FULL)
            rule = rounded([*rule, Step(in_full / (1 - in_full), step.measure)])
        cost, prediction = self._forecast(rule)
        gap = max(prediction.loss, mixture.loss) / bound - 1 if bound > 0 else np.inf
        return TreeDesign(rule, cost, prediction, gap, in_full)

    def _forecast(self, rule: Rule) -> tuple[float, Prediction]:
        """The mean cost of a case, and where the budget leads.

        A search favours what its sample happened to flatter, so any sample here is a fresh one.
        """
        inclusions: dict[Ending, float] = defaultdict(float)
        for inclusion, ending in weighted_endings(Visit(rule)):
            inclusions[ending] += inclusion
        reached = {ending: self.fisher.probability(ending.results) for ending in inclusions}
        cost = sum(
            inclusion * reached[ending] * self.problem.price(ending.variables, enrols=True)
            for ending, inclusion in inclusions.items()
        )
        purchases = (
            (self.fisher.of_panel(*ending), inclusion * self.budget / cost)
            for ending, inclusion in inclusions.items()
            if reached[ending] > 0
        )
        return cost, self.forecast.prediction_after(purchases)


def in_use(lottery: Lottery) -> Panel:
    return frozenset().union(*(ending.variables for _, tree in lottery for ending in endings(tree)))


@dataclass(frozen=True, eq=False)
class Safeguard:
    """No rule may shut off a branch on the word of a few cases.

    A protocol is designed at the posterior mean. If a small pilot made a branch look dull, stopping
    there would also stop the results that could put that right. So wherever the rules never measure
    a variable that they do measure after other results, its prediction there is examined. With
    p = P(variable | those results), and variances from the posterior covariance, that rests on

        n = sum p (1 - p) / sum var(p) - 1

    cases, which counts what pooled and tied rows borrow. If n is small anywhere, some new cases are
    measured in full whatever they show. The money for that grows with the square of the share of
    cases that end on such a word, since any pilot leaves a few rare branches thin.
    """

    criterion: Criterion
    fisher: FisherInformation
    sensitivity: ByBlock

    def share(self, lottery: Lottery) -> float:
        """The share of the budget for cases in which all the variables in use are measured."""
        doubt, everything = 0.0, in_use(lottery)
        for inclusion, tree in lottery:
            for ending in endings(tree):
                shut_off = everything - _kept_open(lottery, ending.results)
                reach = inclusion * self.fisher.probability(ending.results)
                if ending.results and shut_off and reach > 0:
                    cases = min(self._cases_behind(v, ending.results) for v in shut_off)
                    if cases < FEW_CASES and self._would_gain(ending, shut_off):
                        doubt += reach
        return _MOST_SHARE * doubt**2

    def _cases_behind(self, variable: int, results: Results) -> float:
        known, states = zip(*results, strict=True)
        cases = [(*states, state) for state in range(self.fisher.layout.cards[variable])]
        joint, scores = self.fisher.scores([*known, variable], np.array(cases))
        probabilities, whitened = joint / joint.sum(), np.hstack(self.criterion.whitened(scores))
        slopes = probabilities[:, None] * (whitened - probabilities @ whitened)
        spread, variance = probabilities @ (1 - probabilities), (slopes**2).sum()
        return spread / variance - 1 if spread > 0 and variance > 0 else np.inf

    def _would_gain(self, ending: Ending, more: Panel) -> bool:
        """Say whether `more` variables would gain anything. The graph may make them useless."""
        less, full = (
            gains(self.criterion.whitened(self.fisher.of_panel(*end)), self.sensitivity).sum()
            for end in (ending, Ending(ending.results, ending.panel | more))
        )
        return abs(full - less) > _NO_GAIN * sum((block**2).sum() for block in self.sensitivity)


def _kept_open(lottery: Lottery, results: Results) -> Panel:
    """The variables that some tree measures in every case that would show these results."""
    measured = frozenset(variable for variable, _ in results)
    for _, tree in lottery:
        for variable, state in results:
            tree = given(tree, variable, state)
        measured |= always_measured(tree)
    return measured
