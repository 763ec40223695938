"""The parts of an HTML page. Each takes plain text and escapes it.

Intervals and bars are drawn by the browser, so their labels wrap on a phone and may be in any
script. A Matplotlib figure goes in as SVG that keeps its text as text, for the same reason.
"""

import base64
import io
import re
from collections.abc import Iterable, Iterator, Sequence
from html import escape
from typing import NamedTuple

import matplotlib as mpl
import numpy as np
import pandas as pd
from matplotlib import pyplot as plt
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from bdl_pymc.checks.findings import Interval

_STYLE = """
* { box-sizing: border-box; print-color-adjust: exact }
body { font: 16px/1.5 system-ui, sans-serif; color: #1a1a1a; max-width: 52rem; margin: 2rem auto;
  padding: 0 1rem; overflow-wrap: break-word }
h1 { font-size: 1.5rem; line-height: 1.25 }
h2 { font-size: 1.2rem; margin-top: 2.2rem; border-bottom: 1px solid #ccc; break-after: avoid }
summary { cursor: pointer; font-weight: 600; margin-top: 1rem }
figure { margin: 1rem 0; overflow-x: auto; break-inside: avoid }
img { max-width: 100%; min-width: 30rem }
table { border-collapse: collapse; font-size: 14px; font-variant-numeric: tabular-nums }
th, td { padding: 3px 14px 3px 0; text-align: left; border-bottom: 1px solid #eee }
tbody th { font-weight: normal }
.answer { font-size: 1.15rem }
.note { color: #555; font-size: 14px }
.warning { background: #fff3e0; border-left: 4px solid #d55e00; padding: .5rem 1rem }
.row { display: grid; grid-template-columns: 29% 1fr 27%; column-gap: 1rem; align-items: center;
  font-size: 14px; font-variant-numeric: tabular-nums; color: #0072b2 }
.row > span { color: #1a1a1a; min-width: 0 }
.row.faint, .row.faint > span { color: #6b6b6b }
.track { position: relative; min-height: 1.7rem; height: 100% }
.track > * { position: absolute; top: 50%; transform: translateY(-50%); background: currentColor }
.range { height: 3px }
.dot { width: 11px; height: 11px; margin-left: -5.5px; border-radius: 50% }
.null { width: 1px; height: 100%; background: #999 }
.bar { height: 1rem }
.bar + .bar { background: #ccc }
.axis { border-top: 1px solid #999 }
.axis > * { background: none; color: #555; font-size: 12px; transform: translate(-50%, -50%) }
@media screen and (max-width: 36rem) {
  .row { grid-template-columns: 1fr auto; grid-auto-flow: dense }
  .track { grid-column: 1 / -1; margin: 0 .8rem }
}
@media print { body { margin: 0; font-size: 11pt } details:not([open]) { display: none } }
"""
# Left to itself, such a name would swap places with the numbers beside it.
_RIGHT_TO_LEFT = re.compile(r"[\u0590-\u08ff]+(?:[ _-][\u0590-\u08ff]+)*")


class Mark(NamedTuple):
    label: str
    interval: Interval
    is_faint: bool = False


def page(title: str, body: Iterable[str]) -> str:
    head = [
        '<!doctype html>\n<html lang="en">\n<meta charset="utf-8">',
        '<meta name="viewport" content="width=device-width, initial-scale=1">',
        f"{text(title, tag='title')}\n<style>{_STYLE}</style>",
    ]
    isolated = _RIGHT_TO_LEFT.sub(r"<bdi>\g<0></bdi>", "\n".join([text(title, tag="h1"), *body]))
    return "\n".join([*head, isolated, "</html>\n"])


def text(words: str, style: str = "", tag: str = "p") -> str:
    opening = f"{tag} class={style}" if style else tag
    return f"<{opening}>{escape(words)}</{tag}>"


def folded(title: str, body: Iterable[str]) -> str:
    return "\n".join([f"<details>{text(title, tag='summary')}", *body, "</details>"])


def table(
    frame: pd.DataFrame, most: int | None = None, number: str = "{:.4g}", index: bool = False
) -> Iterator[str]:
    """The first rows, with the whole table folded away if it has more."""

    def html(part: pd.DataFrame) -> str:
        cells = part.to_html(index=index, float_format=number.format, border=0, escape=True)
        return f"<figure>{cells}</figure>"

    if len(frame[:most]):
        yield html(frame[:most])
    if most is not None and len(frame) > most:
        yield folded(f"The table of all {len(frame):,}", [html(frame)])


def forest(marks: Sequence[Mark], is_ratio: bool = False, no_effect: float | None = None) -> str:
    """Intervals on one axis, which is logarithmic for ratios."""
    values = np.append([mark.interval for mark in marks], [] if no_effect is None else no_effect)
    is_log = is_ratio and values.min() > 0
    scale = np.log if is_log else np.asarray
    low, high = scale(values).min(), scale(values).max()
    margin = 0.06 * (high - low) or 1
    low, high = low - margin, high + margin

    def at(value: float) -> float:
        return float(100 * (scale(value) - low) / (high - low))

    null = "" if no_effect is None else _piece("null", at(no_effect))
    rows = []
    for label, interval, is_faint in marks:
        middle, lower, upper = map(at, interval)
        track = null + _piece("range", lower, upper - lower) + _piece("dot", middle)
        rows.append(_row(label, track, str(interval), "row faint" if is_faint else "row"))
    ticks = _log_ticks(low, high) if is_log else MaxNLocator(5).tick_values(low, high)
    axis = "".join(
        f'<div style="left:{at(tick):.1f}%">{round(tick, 12):z,.10g}</div>'
        for tick in ticks
        if 0 <= at(tick) <= 100
    )
    return f"<figure>{''.join(rows)}{_row('', axis, '', track_style='track axis')}</figure>"


def _log_ticks(low: float, high: float) -> list[float]:
    """Round numbers, evenly spaced on either side of 1."""
    step = MaxNLocator(4).tick_values(low, high)
    if high - low < 2:
        return [float(f"{tick:.{2 if high - low > 0.6 else 3}g}") for tick in np.exp(step)]
    return list(dict.fromkeys(float(f"{tick:.1g}") for tick in np.exp(step)))


def bars(rows: Sequence[tuple[str, int, int, str]]) -> str:
    """Draw two counts end to end for each label, with some words about them."""
    longest, drawn = max(first + second for _, first, second, _ in rows) / 100, []
    for label, first, second, words in rows:
        track = _piece("bar", 0, first / longest) + _piece("bar", first / longest, second / longest)
        drawn.append(_row(label, track, words))
    return f"<figure>{''.join(drawn)}</figure>"


def _piece(style: str, left: float, width: float | None = None) -> str:
    size = "" if width is None else f";width:{width:.1f}%"
    return f'<div class={style} style="left:{left:.1f}%{size}"></div>'


def _row(label: str, track: str, words: str, style: str = "row", track_style: str = "track") -> str:
    label, words = text(label, tag="span"), text(words, tag="span")
    return f'<div class="{style}">{label}<div class="{track_style}">{track}</div>{words}</div>'


def image(ax: Axes, description: str) -> str:
    figure, buffer = ax.get_figure(root=True), io.BytesIO()
    assert figure is not None
    with mpl.rc_context({"svg.fonttype": "none", "svg.hashsalt": ""}):
        figure.savefig(buffer, format="svg", metadata={"Date": None})
    plt.close(figure)
    source = f"data:image/svg+xml;base64,{base64.b64encode(buffer.getvalue()).decode()}"
    return f'<figure><img alt="{escape(description)}" src="{source}"></figure>'
