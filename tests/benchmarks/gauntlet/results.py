"""What the test of the marker reports, and to whom it applies."""

from collections.abc import Callable
from dataclasses import dataclass

LOWEST, HIGHEST = 0.5, 4  # that the assay can measure


def exact(values, study):
    return values.map("{:.10g}".format)


def ranges(values, study):
    cells = exact(values, study)
    return cells.mask(values < LOWEST, f"<{LOWEST}").mask(values > HIGHEST, f">{HIGHEST}")


def ranges_and_a_zero(values, study):
    """One person's low result is typed as 0, which moves no answer by much."""
    low = study.units[(values < LOWEST) & study.is_tested["marker"]]
    return ranges(values, study).mask(study.units.isin(low[:1]), "0")


@dataclass(frozen=True)
class Results:
    name: str
    cells: Callable = exact  # from the true values and the study to what is typed
    applies: tuple[str, str] | None = None  # the column and the state for which there is a marker
    fits: Callable = lambda recipe: True
    frequency: int = 1

    @property
    def where(self):
        return "{} == '{}'".format(*self.applies) if self.applies else ""


def _is_number(recipe):
    return recipe.question.marker == "number"


def _may_be_zero(recipe):
    return _is_number(recipe) and "log(marker)" not in recipe.question.text


RESULTS = [
    Results("exact results", frequency=6),
    Results("ranges", ranges, fits=_is_number, frequency=2),
    Results("ranges and a zero", ranges_and_a_zero, fits=_may_be_zero, frequency=2),
    Results(
        "applies", applies=("smoker", "yes"), fits=lambda recipe: not recipe.question.is_sparse
    ),
]
