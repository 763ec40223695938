"""How every command prints, with results on stdout and notes on stderr, and how it saves."""

from __future__ import annotations

import io
import json
import math
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from cyclopts import Parameter

from bdl_pymc.errors import BDLError

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.figure import Figure

    from bdl_pymc.checks.findings import Finding

Output = Annotated[Path | None, Parameter(name=["--output", "-o"])]
Overwrite = Annotated[bool, Parameter(help="Replace a file even if that loses what you put there.")]
Progressbar = Annotated[bool, Parameter(negative="--no-progressbar")]

MOST_ROWS_SHOWN = 60
_PLOT = "plot"  # its kind, for the seal
# What follows a picture, to hold its seal. Viewers ignore each of these.
_SEAL_AFTER = {".png": "{}", ".svg": "<!-- {} -->\n", ".pdf": "% {}\n"}


def say(message: str) -> None:
    print(printable(message), file=sys.stderr)


def show(text: str = "") -> None:
    print(printable(text))


def printable(text: str) -> str:
    """Users' names may hold control characters, which a terminal would obey."""
    return "".join(c if c.isprintable() or c in "\n\t" else repr(c)[1:-1] for c in text)


def print_table(
    frame: pd.DataFrame, formats: Mapping[str, str] | None = None, *, index: bool = True
) -> None:
    """Print aligned columns. `formats` replaces the default ".4g", by column."""
    from rich.cells import cell_len

    table = frame.reset_index(names=[name or "" for name in frame.index.names]) if index else frame
    columns = []
    for name, values in table.items():
        numeric = values.dtype.kind in "iuf"
        default = {"f": ".4g", "i": ",d"}.get(values.dtype.kind, "")
        spec = (formats or {}).get(str(name), default)
        cells = [str(name), *(printable(format(value, spec)) for value in values)]
        width = max(map(cell_len, cells))
        gaps = [" " * (width - cell_len(cell)) for cell in cells]
        columns.append([g + c if numeric else c + g for g, c in zip(gaps, cells, strict=True)])
    for row in zip(*columns, strict=True):
        show("  ".join(row).rstrip())


def print_estimates(estimates: pd.DataFrame, ci_prob: float = 0.95) -> None:
    tail = 50 * (1 - ci_prob)
    names = {"lower": f"{tail:g}%", "upper": f"{100 - tail:g}%"}
    formats = dict.fromkeys(["mean", "median", "sd", *names.values()], ".4f")
    formats |= {"mcse_mean": ".5f", "ess_bulk": ".0f", "r_hat": ".3f"}
    first = ["mean", "median"]
    ordered = estimates[[*first, *estimates.columns.drop(first)]]
    print_table(ordered.rename(columns=names), formats)


def print_arc_probabilities(arcs: pd.DataFrame, least: float) -> None:
    likely = arcs[arcs["probability"] >= least]
    if len(likely):
        print_table(likely, dict.fromkeys(arcs.columns[2:], ".3f"), index=False)
    if len(likely) < len(arcs):
        show(
            f"{len(arcs) - len(likely):,} arcs have a probability below {least:g}, and are not "
            "shown."
        )


def print_finding(found: Finding, ci_prob: float = 0.95) -> None:
    """Print a regression as its usual table, and any other answer as a sentence in context."""
    import pandas as pd

    show(found.sentence)
    if found.measure:
        columns = {
            "term": [line.label for line in found.lines],
            f"{found.measure} ({100 * ci_prob:g}% interval)": [
                str(line.answer) for line in found.lines
            ],
        }
        if any(line.weighted for line in found.lines):
            columns["tested, weighted"] = [str(line.weighted or "") for line in found.lines]
        if any(line.tested_alone for line in found.lines):
            columns["tested cases alone"] = [str(line.tested_alone or "") for line in found.lines]
        print_table(pd.DataFrame(columns), index=False)
    else:
        context = {side.label: side.answer for side in found.sides}
        others = {
            "Crude, with no adjustment": found.crude,
            "The tested cases, weighted": found.lines[0].weighted,
            "The tested cases alone": found.lines[0].tested_alone,
        }
        for label, interval in (context | others).items():
            if interval:
                show(f"  {label}: {interval}")
    for sentence in found.footnotes:
        show(f"  {sentence}")


def print_json(result: Any) -> None:
    """Print strict JSON: a frame becomes a list of rows, and a number that is not finite null."""
    print(json.dumps(_plain(result), indent=2, allow_nan=False))


def check_output(
    output: Path | None, *inputs: Path | None, kind: str | None = None, overwrite: bool = False
) -> None:
    """Refuse a bad destination before the work starts. A `kind` of output has a seal."""
    from bdl_pymc.files import check_writable, unless_sealed

    if output is None:
        return
    check_writable(output)
    if any(path and path.exists() and output.exists() and output.samefile(path) for path in inputs):
        raise BDLError(f"{output} is also an input. Choose another name, so that it is not lost.")
    if kind is not None:
        check_writable(output, unless_sealed(kind), overwrite)


def check_plot(output: Path | None, *inputs: Path | None, overwrite: bool) -> None:
    if output is not None and output.suffix.lower() not in _SEAL_AFTER:
        raise BDLError(f"Cannot write {output}: a picture's name ends in .png, .svg or .pdf.")
    check_output(output, *inputs, kind=_PLOT, overwrite=overwrite)


def save_plot(figure: Figure, output: Path, overwrite: bool) -> None:
    from bdl_pymc.files import SEAL, sealed, unless_sealed, write_bytes

    picture, suffix = io.BytesIO(), output.suffix.lower()
    figure.savefig(picture, format=suffix[1:], dpi=150)
    content = picture.getvalue() + _SEAL_AFTER[suffix].format(SEAL).encode()
    write_bytes(output, sealed(content, _PLOT), unless_sealed(_PLOT), overwrite)
    say(f"Wrote {output}.")


def _plain(value: Any) -> Any:
    import numpy as np
    import pandas as pd

    if isinstance(value, pd.DataFrame):
        named = value if value.index.names == [None] else value.reset_index()
        return _plain(named.to_dict("records"))
    if isinstance(value, Mapping | pd.Series):
        return {str(key): _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple | np.ndarray):
        return [_plain(item) for item in value]
    if isinstance(value, np.generic):
        return _plain(value.item())
    if isinstance(value, float) and not math.isfinite(value):
        return None
    return str(value) if isinstance(value, Path) else value
