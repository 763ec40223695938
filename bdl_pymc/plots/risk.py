"""The curve of a risk over time, with its band, for the report."""

from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes

from bdl_pymc.estimation.answers import Answers
from bdl_pymc.plots.style import COLORS, axes, literal
from bdl_pymc.questions.question import Question
from bdl_pymc.questions.regressions import Risk
from bdl_pymc.questions.support import seen_to_hold
from bdl_pymc.two_phase.estimator import CaseEstimator

_POINTS = 20  # so few show the shape, and no single case's time


def draw_risks(answers: Answers, questions: Sequence[Question]) -> list[Axes]:
    """One picture for each time and event, with a curve for each of the first few groups."""
    alike: dict[object, dict[Risk, CaseEstimator]] = {}
    for question in questions:
        for risk in question.estimands:
            if isinstance(risk, Risk):
                estimator = answers.estimator(question)
                if not isinstance(estimator, CaseEstimator):  # it pools two, and this is the first
                    estimator = answers.case_estimator
                alike.setdefault((risk.time, risk.event, risk.competing), {})[risk] = estimator
    return [_draw(risks) for risks in alike.values()]


def _draw(risks: dict[Risk, CaseEstimator]) -> Axes:
    ax = axes(None, 6.5, 3.6)
    longest = {risk.given: risk for risk in sorted(risks, key=lambda risk: risk.horizon)}
    for risk, color in zip(longest.values(), COLORS, strict=False):
        estimator = risks[risk]
        start = _start(estimator, risk)
        curve = estimator.risk_curve(risk, np.linspace(start, risk.horizon, _POINTS + 1).tolist())
        draws = np.array(list(curve.values()))
        # Each time has its own raked weights, so noise could make the risk dip.
        lower, middle, upper = np.sort(np.quantile(draws, [0.025, 0.5, 0.975], axis=1))
        group = literal(", ".join(map(str, risk.given)) or "All cases")
        ax.fill_between(list(curve), lower, upper, color=color, alpha=0.2, linewidth=0)
        ax.plot(list(curve), middle, ".-", color=color, label=group)
        ax.update_datalim([(start, 0)])
    ax.set(xlabel=literal(risk.time.exit), ylabel=literal(f"Risk of {risk.event}"))
    ax.set_ylim(bottom=0)
    if any(longest):
        ax.legend(frameon=False, loc="upper left")
    return ax


def _start(estimator: CaseEstimator, risk: Risk) -> float:
    if risk.time.entry is None:
        return 0.0
    posterior = estimator.posterior
    entries = risk.time.entry.values(posterior.numbers, len(posterior.cases.ids))
    return float(np.nanmin(entries[seen_to_hold(posterior, risk.given)], initial=risk.horizon))
