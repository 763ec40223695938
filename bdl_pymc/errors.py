"""Refusals and warnings."""

import difflib
import numbers
import sys
import warnings
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path


class BDLError(Exception):
    """Raised for input that cannot be used. The message names the cause.

    Examples
    --------
    >>> import bdl_pymc as bdl
    >>> try:
    ...     bdl.load_example("wilm")
    ... except bdl.BDLError as error:
    ...     print(error)
    There is no example 'wilm'. ...
    """


class TooLargeError(BDLError):
    """Input past a stated limit, refused before the memory or time is spent."""


class NoSupportError(BDLError):
    """A question that is sound, but on which the cases at hand have nothing to say."""


class BDLWarning(UserWarning):
    """Issued with a result that needs a second look.

    Examples
    --------
    >>> import bdl_pymc as bdl
    >>> import warnings
    >>> net = bdl.BeliefNet({"A": [0, 1], "B": [0, 1]}, costs={"A": 5})
    >>> with warnings.catch_warnings(record=True, action="always", category=bdl.BDLWarning) as seen:
    ...     changed = net.replace(costs={"B": 2})
    >>> print(seen[0].message)
    `replace` has reset the costs of ...
    """


def warn(message: str) -> None:
    """Warn at the caller's own line, however deep in the package the cause lies."""
    package = str(Path(__file__).parent)
    frame, level = sys._getframe(), 1
    while frame.f_back is not None and frame.f_code.co_filename.startswith(package):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, BDLWarning, stacklevel=level)


@contextmanager
def gathered_warnings() -> Iterator[list[str]]:
    """Keep our own warnings back. On leaving, the list holds each different message."""
    messages: list[str] = []
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", BDLWarning)
        yield messages
    messages += dict.fromkeys(
        str(warning.message) for warning in caught if warning.category is BDLWarning
    )


def listing(items: Iterable[object], most: int = 8) -> str:
    """Join the first few items for a message."""
    shown = [str(item) for item in items]
    more = f" and {len(shown) - most:,} more" if len(shown) > most else ""
    return ", ".join(shown[:most]) + more


def suggest(given: object, choices: Iterable[str]) -> str:
    """Return a sentence that offers the nearest choice, and lists them all."""
    choices = list(choices)
    folded = {choice.casefold(): choice for choice in choices}
    nearest = difflib.get_close_matches(str(given).casefold(), folded, n=1)
    hint = f"Did you mean {folded[nearest[0]]!r}? " if nearest else ""
    return f"{hint}The choices are {listing(map(repr, choices), 12)}."


def whole_number(name: str, value: object, least: int) -> int:
    """Check an argument that counts something."""
    if isinstance(value, bool) or not isinstance(value, numbers.Integral) or int(value) < least:
        raise BDLError(f"{name} must be a whole number of at least {least}, not {value!r}.")
    return int(value)
