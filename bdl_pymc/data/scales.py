"""States that have an order, and states that are ranges of a number.

Both are tuples of state names, so whatever needs only the names need not know of them.
"""

import itertools
import numbers
from collections.abc import Iterable
from typing import Any, Self

import numpy as np

from bdl_pymc.errors import BDLError, whole_number


class Ordered(tuple[str, ...]):
    """States that have an order.

    Pooled tables use the order, and so do questions such as "P(stage >= II)".

    Parameters
    ----------
    states
        The states, from lowest to highest.

    Examples
    --------
    >>> import bdl_pymc as bdl
    >>> bdl.BeliefNet({"stage": bdl.Ordered(["I", "II", "III"])}).states["stage"]
    Ordered(['I', 'II', 'III'])
    """

    def __new__(cls, states: Iterable[Any]) -> Self:
        if isinstance(states, str | bytes | set | frozenset) or not isinstance(states, Iterable):
            raise BDLError(
                f"Ordered takes a list of states from lowest to highest, not {states!r}."
            )
        return super().__new__(cls, map(str, states))

    def to_plain(self) -> dict[str, Any]:
        return {"ordered": list(self)}

    def __repr__(self) -> str:
        return f"Ordered({list(self)})"


class Bins(Ordered):
    """Ordered states for a column of numbers. A number on a cut point goes in the upper bin.

    Parameters
    ----------
    cuts
        The cut points, in ascending order. Or, where there is a table to take them from, the
        number of bins of about equal count; ties may leave fewer.

    Examples
    --------
    >>> import bdl_pymc as bdl
    >>> list(bdl.Bins([40, 55]))
    ['below 40', '40 to 55', '55 or more']
    """

    cuts: tuple[float, ...]
    wanted: int  # the number of bins asked for, while the cut points are still unknown

    def __new__(cls, cuts: int | Iterable[float]) -> Self:
        if isinstance(cuts, numbers.Integral):
            bins = super().__new__(cls, ())
            bins.cuts, bins.wanted = (), whole_number("The number of bins", cuts, 2)
            return bins
        points = _checked_cuts(cuts)
        texts = [repr(point).removesuffix(".0") for point in points]
        between = [f"{low} to {high}" for low, high in itertools.pairwise(texts)]
        bins = super().__new__(cls, [f"below {texts[0]}", *between, f"{texts[-1]} or more"])
        bins.cuts = points
        return bins

    def __getnewargs__(self) -> tuple[Any, ...]:
        return (self.cuts or self.wanted,)

    def position(self, value: float) -> int:
        """Return the bin that holds a number."""
        return int(self.positions(value))

    def positions(self, values: Any) -> np.ndarray:
        return np.searchsorted(self.cuts, values, side="right")

    def to_plain(self) -> dict[str, Any]:
        return {"bins": list(self.cuts)}

    def __repr__(self) -> str:
        return f"{type(self).__name__}({list(self.cuts) or self.wanted})"


class Numbers(Bins):
    """A variable that stays a number. Its bins serve only the net's guesses at the empty cells."""

    @property
    def middles(self) -> np.ndarray:
        """A number in each bin, for any in which none has been seen."""
        cuts = np.array(self.cuts)
        lowest = cuts[0] / 2 if cuts[0] > 0 else np.nextafter(cuts[0], -np.inf)
        return np.concatenate([[lowest], (cuts[:-1] + cuts[1:]) / 2, cuts[-1:]])

    def to_plain(self) -> dict[str, Any]:
        return {"numbers": list(self.cuts)}


def _checked_cuts(cuts: Any) -> tuple[float, ...]:
    given = list(cuts) if isinstance(cuts, Iterable) and not isinstance(cuts, str) else []
    are_numbers = all(isinstance(cut, numbers.Real) and not isinstance(cut, bool) for cut in given)
    if not given or not are_numbers or not np.isfinite(given).all() or (np.diff(given) <= 0).any():
        raise BDLError(
            "Bins takes cut points in ascending order, such as [40, 55], or a number of bins, "
            f"but got {cuts!r:.80}."
        )
    # A float32 means its shortest decimal, here as in a table.
    return tuple(float(str(cut) if isinstance(cut, np.floating) else cut) for cut in given)


def to_plain(states: tuple[str, ...]) -> Any:
    """Lists, numbers and text that `from_plain` takes back."""
    return states.to_plain() if isinstance(states, Ordered) else list(states)


def from_plain(states: Any) -> Any:
    match states:
        case {"ordered": list(names)}:
            return Ordered(names)
        case {"bins": list(cuts)}:
            return Bins(cuts)
        case {"numbers": list(cuts)}:
            return Numbers(cuts)
    return states
