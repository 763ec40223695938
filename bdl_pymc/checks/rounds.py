"""The rounds of a study as they were drawn, for the report. No group under ten is counted."""

from collections.abc import Sequence

import numpy as np

from bdl_pymc.checks.counts import count_in_words
from bdl_pymc.data.cases import Cases
from bdl_pymc.data.design import Round, Status, drawn_in


def rounds_in_words(cases: Cases, variables: Sequence[str]) -> list[str]:
    """A sentence for each round and variable, and one for a variable's other results."""
    sentences = []
    for name, column in zip(variables, cases.codes.T, strict=True):
        rounds, has_result = [each for each in cases.rounds if each.variable == name], column >= 0
        if not rounds:
            continue
        others = has_result & ~drawn_in(rounds, len(column))
        if others.any() and rounds[0].number == 0:
            span = _span(rounds[0].inclusion[others])
            sentences.append(
                f"{name} was measured in {_count(others)} cases that were chosen with known "
                f"inclusion probabilities{span}."
            )
        elif others.any():
            sentences.append(
                f"{name} was measured in {_count(others)} cases outside the planned rounds."
            )
        sentences += [_planned(each, has_result) for each in rounds if each.number > 0]
    return sentences


def _planned(sample: Round, has_result: np.ndarray) -> str:
    is_drawn = sample.status == Status.DRAWN
    is_open = is_drawn | (sample.status == Status.OPEN)
    returned = "all have a result"
    if (is_drawn & ~has_result).any():
        returned = f"{_count(is_drawn & ~has_result)} of them have no result"
    return (
        f"Round {sample.number} drew {_count(is_drawn)} of the {_count(is_open)} open cases for "
        f"{sample.variable}, by systematic sampling with Neyman's allocation and inclusion "
        f"probabilities{_span(sample.inclusion[is_open])}; {returned}."
    )


def _count(mask: np.ndarray) -> str:
    return count_in_words(mask.sum())


def _span(probabilities: np.ndarray) -> str:
    least, most = f"{probabilities.min():.2g}", f"{probabilities.max():.2g}"
    return f" of {least}" if least == most else f" from {least} to {most}"
