"""Matching what people type to declared states, and taking states from data."""

from collections.abc import Sequence

import pandas as pd


def find_state(value: object, states: Sequence[str]) -> int | None:
    """The position of the state that a value names, or None."""
    text = str(value).strip()
    return states.index(text) if text in states else None


def states_from_frame(frame: pd.DataFrame, variables: Sequence[str] | None) -> dict[str, list[str]]:
    """The states that occur in each variable's column; every column if `variables` is None."""
    return {v: sorted(map(str, frame[v].dropna().unique())) for v in variables or frame.columns}
