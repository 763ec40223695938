"""Pictures of a race between policies."""

import math
from typing import Any

import numpy as np
import xarray as xr
from matplotlib.axes import Axes

from bdl_pymc.plots.style import COLORS, axes, literal
from bdl_pymc.study.compare import baseline_of, loss_label, losses_of, standard_error

_Z_95 = 1.96


def plot_race(race: xr.Dataset, loss: str = "expected_kl", ax: Axes | None = None) -> Axes:
    """Each policy's mean loss against money spent, with a 95% band for that mean.

    Parameters
    ----------
    race
        The result of `simulate`.
    loss
        "expected_kl" is the loss that the draws expect, and "true_kl" the loss from the truth.
    ax
        The axes to draw on. By default a new figure is made.

    Examples
    --------
    >>> import bdl_pymc as bdl
    >>> net = bdl.BeliefNet({"A": ["no", "yes"]})
    >>> race = bdl.simulate(net, ["random", "round_robin"], 2, 4, 1, 1, progressbar=False)
    >>> ax = bdl.plots.plot_race(race)
    """
    ax = _curves(losses_of(race, loss), ax)
    ax.set_ylabel(loss_label(race, loss))
    return ax


def plot_race_differences(
    race: xr.Dataset, baseline: str | None = None, loss: str = "expected_kl", ax: Axes | None = None
) -> Axes:
    """Each policy's loss less the baseline's on the same replicates. Below zero is better.

    Parameters
    ----------
    race
        The result of `simulate`.
    baseline
        The policy to subtract. The default is the race's own baseline, or else its last policy.
    loss
        "expected_kl" is the loss that the draws expect, and "true_kl" the loss from the truth.
    ax
        The axes to draw on. By default a new figure is made.

    Examples
    --------
    >>> import bdl_pymc as bdl
    >>> net = bdl.BeliefNet({"A": ["no", "yes"]})
    >>> race = bdl.simulate(net, ["random", "round_robin"], 2, 4, 1, 1, progressbar=False)
    >>> ax = bdl.plots.plot_race_differences(race)
    """
    losses, baseline = losses_of(race, loss), baseline_of(race, baseline)
    ax = _curves(losses - losses.sel(policy=baseline, drop=True), ax)
    ax.set_ylabel(f"{loss_label(race, loss)} less that of {literal(baseline)}")
    return ax


def plot_race_convergence(
    race: xr.Dataset, loss: str = "expected_kl", ax: Axes | None = None
) -> Axes:
    """The running mean of the final loss over the replicates, as in the paper's Figure 7.

    Parameters
    ----------
    race
        The result of `simulate`.
    loss
        "expected_kl" is the loss that the draws expect, and "true_kl" the loss from the truth.
    ax
        The axes to draw on. By default a new figure is made.

    Examples
    --------
    >>> import bdl_pymc as bdl
    >>> net = bdl.BeliefNet({"A": ["no", "yes"]})
    >>> race = bdl.simulate(net, ["random", "round_robin"], 2, 4, 1, 1, progressbar=False)
    >>> ax = bdl.plots.plot_race_convergence(race)
    """
    final = losses_of(race, loss).isel(spent=-1)
    runs, ax = np.arange(1, final.sizes["replicate"] + 1), axes(ax, 6, 4)
    shown = slice(len(runs) // 40, None)  # the first few means would set the scale
    for place, of_policy in enumerate(final.to_numpy()):
        ax.plot(runs[shown], (of_policy.cumsum() / runs)[shown], **_style(place))
    ax.set(xlabel="Replicates so far", ylabel=f"{loss_label(race, loss)}, mean")
    low, high = ax.get_ylim()  # level lines leave the legend no gap, so it gets room above them
    ax.set_ylim(low, high + 0.12 * (high - low) * math.ceil(final.sizes["policy"] / 2))
    return _with_legend(ax, final, loc="upper right", ncols=2)


def _curves(losses: xr.DataArray, ax: Axes | None) -> Axes:
    ax, spent = axes(ax, 6, 4), losses["spent"].to_numpy()
    for place, of_policy in enumerate(losses.to_numpy()):
        mean, margin = of_policy.mean(axis=0), _Z_95 * standard_error(of_policy)
        style = _style(place)
        ax.plot(spent, mean, marker="o" if len(spent) < 5 else "", **style)
        ax.fill_between(spent, mean - margin, mean + margin, color=style["color"], alpha=0.2, lw=0)
    ax.set_xlabel("Money spent")
    return _with_legend(ax, losses)


def _style(place: int) -> dict:
    # Policies often tie, and a solid line would then hide the one beneath it.
    return {"color": COLORS[place % len(COLORS)], "linestyle": ["-", "--", "-.", ":"][place % 4]}


def _with_legend(ax: Axes, losses: xr.DataArray, **placement: Any) -> Axes:
    names = [literal(name) for name in losses["policy"].to_numpy()]
    ax.legend(ax.lines[-len(names) :], names, frameon=False, **placement)
    return ax
