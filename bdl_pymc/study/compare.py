"""Who won a race: paired differences, signed-rank tests, and the money that a win is worth."""

import numpy as np
import pandas as pd
import xarray as xr
from scipy import stats

from bdl_pymc.errors import BDLError, listing, suggest

LOSSES = ("expected_kl", "true_kl")
_RESAMPLES = 200  # of the bootstrap, which then gives an error to about 5%

_LABELS = {
    "J": {"expected_kl": "J (nats)", "true_kl": "KL from the truth (nats)"},
    "variance": {"expected_kl": "Posterior variance", "true_kl": "Squared error"},
    "loss": {"expected_kl": "Expected loss", "true_kl": "Realised loss"},
}


def compare_policies(
    race: xr.Dataset,
    baseline: str | None = None,
    *,
    loss: str = "expected_kl",
    spent: float | None = None,
) -> pd.DataFrame:
    """Compare each policy of a simulation with a baseline.

    Parameters
    ----------
    race
        The result of `simulate`.
    baseline
        The policy to compare with: by default round robin, or else the last.
    loss
        "expected_kl" or "true_kl".
    spent
        The checkpoint at which to compare. The default is the budget.

    Returns
    -------
    pandas.DataFrame
        `mean`; `difference` from the baseline on the same replicates, negative where the policy is
        better; the two-sided `wilcoxon_p`; and `money_to_match`, the sum at which the baseline's
        mean first gets as low, or infinity if it never did. Each `se` is a standard error over the
        replicates, and so includes the evaluator's Monte Carlo error.

    Examples
    --------
    >>> import bdl_pymc as bdl
    >>> from bdl_pymc.study.policies import compare_policies
    >>> net = bdl.BeliefNet({"A": [0, 1], "B": [0, 1]}, prior={"A": 1, "B": 50})
    >>> race = bdl.simulate(net, ["greedy", "round_robin"], 4, 20, 1, cores=1, progressbar=False)
    >>> bool(compare_policies(race).at["greedy", "difference"] < 0)
    True
    """
    losses, baseline = losses_of(race, loss), baseline_of(race, baseline)
    money = losses["spent"].to_numpy()
    if spent is not None and spent not in money.tolist():
        raise BDLError(
            f"{spent!r} is no checkpoint. They are {listing(map('{:g}'.format, money), 30)}."
        )
    final = losses.sel(spent=money[-1] if spent is None else spent)
    curve, reference = losses.sel(policy=baseline).to_numpy(), final.sel(policy=baseline).to_numpy()
    if baseline == race.attrs.get("baseline") and f"overtime_{loss}" in race:
        curve = np.hstack([curve, race[f"overtime_{loss}"].transpose("replicate", ...)])
        money = np.append(money, race["overtime"])

    count = len(reference)
    resamples = np.random.default_rng(0).multinomial(count, np.full(count, 1 / count), _RESAMPLES)
    rows = {}
    policies = final["policy"].to_numpy().tolist()
    for policy, final_losses in zip(policies, final.to_numpy(), strict=True):
        difference = final_losses - reference
        difference[np.abs(difference) <= 1e-12 * np.abs(reference)] = 0  # the same cells, reordered
        needed = [
            _money_to_match(money, w @ curve, w @ final_losses)
            for w in (np.ones(count), *resamples)
        ]
        finite = count > 1 and np.isfinite(needed).all()
        rows[policy] = {
            "mean": final_losses.mean(),
            "se": standard_error(final_losses),
            "difference": difference.mean(),
            "difference_se": standard_error(difference),
            "wilcoxon_p": stats.wilcoxon(difference).pvalue if difference.any() else np.nan,
            "money_to_match": needed[0],
            "money_to_match_se": np.std(needed[1:], ddof=1) if finite else np.nan,
        }
    rows[baseline] |= {"money_to_match": float(final["spent"]), "money_to_match_se": 0.0}
    table = pd.DataFrame.from_dict(rows, orient="index").rename_axis("policy")
    table.attrs = {"baseline": baseline, "loss": loss, "most_money": float(money[-1])}
    return table


def losses_of(race: xr.Dataset, loss: str) -> xr.DataArray:
    if loss not in LOSSES:
        raise BDLError(f"There is no loss {loss!r}. {suggest(loss, LOSSES)}")
    dims = ("policy", "replicate", "spent")
    if not isinstance(race, xr.Dataset) or loss not in race or set(race[loss].dims) != set(dims):
        raise BDLError(f"Expected the Dataset that `simulate` returns, with {loss} over {dims}.")
    return race[loss].transpose(*dims)


def loss_label(race: xr.Dataset, loss: str) -> str:
    """What output calls "expected_kl" or "true_kl", which depends on the race's target."""
    return _LABELS[race.attrs.get("loss", "J")][loss]


def baseline_of(race: xr.Dataset, baseline: str | None) -> str:
    policies = race["policy"].to_numpy().tolist()
    if baseline is None:
        return race.attrs["baseline"] if race.attrs.get("baseline") in policies else policies[-1]
    if baseline not in policies:
        raise BDLError(f"The race has no policy {baseline!r}. {suggest(baseline, policies)}")
    return baseline


def standard_error(values: np.ndarray) -> np.ndarray:
    """Return the standard error of the mean over the first axis, or NaN for one replicate."""
    return stats.sem(values, axis=0) if len(values) > 1 else np.nan * values[0]


def _money_to_match(money: np.ndarray, curve: np.ndarray, goal: float) -> float:
    """Where a curve first falls to the goal, by straight lines between its checkpoints."""
    reached = np.flatnonzero(curve <= goal + 1e-12 * abs(goal))
    if not len(reached):
        return np.inf
    first = reached[0]
    if first == 0:  # it may have got there at any earlier sum
        return money[0] if money[0] == 0 or np.isclose(curve[0], goal, 1e-12, 0) else np.nan
    return float(np.interp(goal, curve[[first, first - 1]], money[[first, first - 1]]))
