"""How nets and results appear in a notebook: their one-line repr, above a table."""

import html

import pandas as pd

_MOST_ROWS = 40


def as_html(subject: object, table: pd.DataFrame) -> str:
    """Users' names are escaped, in the line and in the table."""
    line = html.escape(repr(subject).removeprefix("<").removesuffix(">"))
    rows = table.to_html(max_rows=_MOST_ROWS, border=0, float_format="{:.4g}".format)
    return f"<p>{line}</p>{rows}"


def with_caveats(frame: pd.DataFrame, sentences: list[str]) -> pd.DataFrame:
    """Keep caveats in `attrs`, and as the name of the columns, which pandas prints."""
    frame.attrs["caveats"] = sentences
    frame.columns.name = " ".join(sentences) or None
    return frame
