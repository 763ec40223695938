"""Pictures of the checks: on a sampler, and on the assumption that the gaps are ignorable."""

import math
import textwrap

import numpy as np
import pandas as pd
from matplotlib import pyplot as plt
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, LogLocator, NullFormatter
from scipy import stats

from bdl_pymc.checks.calibration import LOG_LIKELIHOOD, RANKED_DRAWS, Calibration
from bdl_pymc.errors import BDLError
from bdl_pymc.plots.style import COLORS, axes, literal

_BINS = 10
_MOST_LABELLED_RANGE = 1e3  # past this, only the powers of ten get a label


def plot_crosscheck(result: pd.DataFrame) -> Figure:
    """Every entry's difference from the reference in MCSE units, and each method's J.

    Parameters
    ----------
    result
        The table that `crosscheck` returns.

    Examples
    --------
    >>> import bdl_pymc as bdl
    >>> import pandas as pd
    >>> net = bdl.BeliefNet({"A": ["no", "yes"]})
    >>> cases = pd.DataFrame({"A": ["no", "yes", None]})
    >>> result = bdl.crosscheck(net, cases, ["exact", "gibbs"], 1, progressbar=False)
    >>> figure = bdl.plots.plot_crosscheck(result)
    """
    if "z" not in result.attrs:
        raise BDLError("Pass the table as `crosscheck` returned it.")
    size = (10, 1.6 + 0.55 * len(result))
    figure, panels = plt.subplots(1, 3, figsize=size, sharey=True, layout="constrained")
    rows, jitter = np.arange(len(result)), np.linspace(-0.25, 0.25, len(result.attrs["entries"]))
    colors = [COLORS[0] if agrees else COLORS[1] for agrees in result["agrees"]]
    for ax, moment in zip(panels, ("mean", "spread"), strict=False):
        ax.barh(rows, 2 * result["limit"], 0.8, -result["limit"], color="0.9")
        for row, method in enumerate(result.index):
            z = np.array(result.attrs["z"][method][moment])
            ax.plot(z, row + jitter, "o", color=colors[row], markersize=3.5, alpha=0.7)
        reach = 1.15 * result[["limit", f"{moment}_z"]].to_numpy().max()
        ax.set(xlim=(-reach, reach), xlabel="Difference (MCSEs); grey passes")
        ax.set_title(f"Each entry's {moment}", loc="left")
    for row, (kl, mcse) in enumerate(result[["expected_kl", "mcse"]].to_numpy()):
        panels[2].errorbar(kl, row, xerr=2 * mcse, fmt="o", color=colors[row])
    panels[2].set_title("Expected KL", loc="left")
    panels[2].set_xlabel("J (nats, ±2 MCSE)")
    panels[2].locator_params(axis="x", nbins=4)
    panels[0].set_yticks(rows, [literal(f"{m}\n{v}") for m, v in result["verdict"].items()])
    panels[0].invert_yaxis()
    for ax in panels:
        axes(ax, *size)
    return figure


def plot_calibration(calibration: Calibration, panels: int = 6) -> Figure:
    """Rank histograms for the log-likelihood and the least uniform entries, over a 99% band.

    Parameters
    ----------
    calibration
        The result of `checks.calibrate`.
    panels
        The most histograms to draw.

    Examples
    --------
    >>> import bdl_pymc as bdl
    >>> net = bdl.BeliefNet({"A": ["no", "yes"]})
    >>> calibration = bdl.checks.calibrate(net, replicates=50, random_seed=1, progressbar=False)
    >>> figure = bdl.plots.plot_calibration(calibration)
    """
    ranks, count = calibration.ranks, len(calibration.ranks)
    names = [LOG_LIKELIHOOD]
    for entry in calibration.p_values.drop(LOG_LIKELIHOOD).sort_values(kind="stable").index:
        if len(names) >= panels:
            break
        # The two entries of a two-state row mirror each other, so the second shows nothing new.
        if not any((ranks[entry] + ranks[shown] == RANKED_DRAWS).all() for shown in names):
            names.append(entry)
    columns = min(3, len(names))
    rows = math.ceil(len(names) / columns)
    figure = plt.figure(figsize=(max(3.3 * columns, 5), 0.8 + 2.1 * rows), layout="constrained")
    for position, name in enumerate(names, 1):
        ax = axes(figure.add_subplot(rows, columns, position), 0, 0)
        ax.axhspan(*stats.binom.interval(0.99, count, 1 / _BINS), color="0.88")
        ax.hist(
            ranks[name],
            _BINS,
            range=(0, RANKED_DRAWS + 1),
            color=COLORS[0 if calibration.passed else 1],
            alpha=0.75,
            edgecolor="white",
        )
        ax.set_title(f"{literal(name)}\np = {calibration.p_values[name]:.2g}", fontsize=9)
    figure.suptitle(f"Calibration {'passed' if calibration.passed else 'failed'}")
    figure.supxlabel(f"Rank of the truth among {RANKED_DRAWS} draws", fontsize=10)
    figure.supylabel("Replicates (grey: 99% band)", fontsize=10)
    return figure


def plot_missing_sensitivity(curve: pd.DataFrame, ax: Axes | None = None) -> Axes:
    """The table of `missing_sensitivity`, with its tipping points, and the bounds if they are near.

    Parameters
    ----------
    curve
        The table that `checks.missing_sensitivity` returns.
    ax
        The axes to draw on. By default a new figure is made.

    Examples
    --------
    >>> import bdl_pymc as bdl
    >>> import pandas as pd
    >>> votes = pd.DataFrame({"vote": ["Y"] * 60 + ["N"] * 40 + [None] * 100})
    >>> idata = bdl.fit(bdl.BeliefNet({"vote": ["N", "Y"]}), votes, "exact", 250, random_seed=1)
    >>> curve = bdl.checks.missing_sensitivity(idata, "vote=Y", {"vote": "Y"}, threshold=0.5)
    >>> ax = bdl.plots.plot_missing_sensitivity(curve)
    """
    if not isinstance(curve, pd.DataFrame) or "tipping_points" not in curve.attrs:
        raise BDLError("Pass the table that `missing_sensitivity` returns.")
    ax = axes(ax, 9.5, 4.4)
    facts, curve = curve.attrs, curve.sort_index()
    blue, orange, grey = COLORS[0], COLORS[1], COLORS[-1]
    label = f"median and {facts['ci_prob']:.0%} interval"
    ax.plot(curve.index, curve["median"], "o-", color=blue, markersize=4, label=label)
    ax.fill_between(curve.index, curve["lower"], curve["upper"], color=blue, alpha=0.18, lw=0)
    ax.axvline(1, color=grey, linewidth=0.6)
    if facts["threshold"] is not None:
        ax.axhline(facts["threshold"], color="black", linewidth=1, label="threshold")

    low, high = ax.get_ylim()
    near = [bound for bound in facts["bounds"] if 2 * low - high < bound < 2 * high - low]
    for number, bound in enumerate(near):
        ax.axhline(bound, color=grey, linestyle=":", label=None if number else "bound")
    for point in facts["tipping_points"]:
        ax.axvline(point, color=orange, linestyle="--", label=f"tipping point, {point:.2g}")

    ax.set_xscale("log")
    if curve.index[-1] / curve.index[0] <= _MOST_LABELLED_RANGE:
        ax.xaxis.set_major_locator(LogLocator(subs=(1, 2, 5)))
    ax.xaxis.set_major_formatter(FuncFormatter(lambda ratio, _: f"{ratio:g}"))
    ax.xaxis.set_minor_formatter(NullFormatter())
    across = f"Odds ratio for {facts['states']} in the empty cells (1 is ignorable)"
    ax.set_xlabel(literal("\n".join([across, *facts["caveats"]])))
    ax.set_ylabel(literal(textwrap.fill(facts["question"], 44)))
    ax.set_title(literal(textwrap.fill(facts["verdict"], 80)), loc="left", fontsize=10)
    ax.legend(frameon=False, loc="upper left", bbox_to_anchor=(1, 1))  # clear of the lines
    return ax
