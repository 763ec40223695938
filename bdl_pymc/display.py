"""How nets and results appear in a notebook: their one-line repr, above a table."""

import html

import pandas as pd

_MOST_ROWS = 40


def as_html(subject: object, table: pd.DataFrame) -> str:
    """Users' names are escaped, in the line and in the table."""
    line = html.escape(repr(subject).removeprefix("<").removesuffix(">"))
    rows = table.to_html(max_rows=_MOST_ROWS, border=0, float_format="{:.4g}".format)
    return f"<p>{line}</p>{rows}"


class _WithCaveats(pd.DataFrame):
    """It prints its caveats below itself. Whatever is made from it is a plain DataFrame."""

    def __repr__(self) -> str:
        return "\n".join([super().__repr__(), *self.attrs.get("caveats", [])])

    def _repr_html_(self) -> str | None:
        table, notes = super()._repr_html_(), " ".join(self.attrs.get("caveats", []))
        return table and f"{table}<p>{html.escape(notes)}</p>"


def with_caveats(frame: pd.DataFrame, sentences: list[str]) -> pd.DataFrame:
    """Keep caveats in `attrs`, and show them wherever the table is shown."""
    noted = _WithCaveats(frame) if sentences else frame
    noted.attrs = frame.attrs | {"caveats": sentences}
    return noted
