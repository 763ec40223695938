"""Each arc's posterior probability, and whether the chains agree on it.

Shapes: V variables, and X indicators of arcs or of pairs.
"""

import numpy as np
import pandas as pd
import xarray as xr

from bdl_pymc.display import with_caveats
from bdl_pymc.errors import BDLError, listing
from bdl_pymc.posterior.graph_draws import GraphPosterior
from bdl_pymc.posterior.trace import from_trace

_MOST_MCSE = 0.05  # with more, two runs may well differ by 0.15 on a pair
_FEWEST_BATCHES = 8
_LEAST_DRAWS = 20


def arcs(idata: xr.DataTree) -> pd.DataFrame:
    """Give the posterior probability of every arc, for a net with an `UnknownGraph`.

    Graphs that fit any cases equally well get nearly equal shares, so the two directions of an arc
    often split its probability between them. An arc is no proof of a cause.

    Parameters
    ----------
    idata
        A trace from `fit` or `read_trace`.

    Returns
    -------
    pandas.DataFrame
        One row for each ordered pair, the likeliest first: `parent`, `child`, the arc's
        `probability`, and the probability that the two are `joined` either way. `mcse` and `r_hat`
        are the worse of those of the two probabilities.

    Examples
    --------
    >>> import pandas as pd
    >>> import bdl_pymc as bdl
    >>> graph = bdl.UnknownGraph(forbidden=[("B", "A")])
    >>> net = bdl.BeliefNet({"A": ["no", "yes"], "B": ["no", "yes"]}, graph)
    >>> cases = pd.DataFrame({"A": ["no", "yes"] * 20, "B": ["no", "yes"] * 20})
    >>> bdl.arcs(bdl.fit(net, cases, random_seed=1, progressbar=False)).iloc[:, :4]
      parent child  probability  joined
    0      A     B          1.0     1.0
    1      B     A          0.0     1.0
    """
    posterior = graph_posterior(idata)
    problem = disagreement(posterior)
    return with_caveats(arc_table(posterior), [problem] if problem else [])


def graph_posterior(idata: xr.DataTree) -> GraphPosterior:
    posterior = from_trace(idata)
    if not isinstance(posterior, GraphPosterior):
        raise BDLError(
            "This trace's graph was given, so its arcs have no probabilities. Fit the net with "
            "`UnknownGraph()` as its parents (`bdl fit --unknown-graph`)."
        )
    return posterior


def arc_table(posterior: GraphPosterior) -> pd.DataFrame:
    names = np.array(posterior.net.variables)
    parent, child = np.nonzero(~np.eye(len(names), dtype=bool))
    has_arc = posterior.arcs[..., parent, child]
    is_joined = has_arc | posterior.arcs[..., child, parent]
    table = pd.DataFrame(
        {
            "parent": names[parent],
            "child": names[child],
            "probability": has_arc.mean(axis=(0, 1)),
            "joined": is_joined.mean(axis=(0, 1)),
            "mcse": np.maximum(indicator_mcse(has_arc), indicator_mcse(is_joined)),
            "r_hat": np.maximum(_r_hat(has_arc), _r_hat(is_joined)),
        }
    )
    return table.sort_values(["probability", "joined"], ascending=False, ignore_index=True)


def disagreement(posterior: GraphPosterior) -> str | None:
    """A message that names the pairs on which the chains disagree, if there are any."""
    length = posterior.theta.shape[1]
    if length < _LEAST_DRAWS:
        return f"With {length} draws a chain, convergence cannot be checked. Take more draws."
    table = arc_table(posterior).sort_values("mcse", ascending=False)
    pairs: dict[frozenset[str], str] = {}
    for arc in table[table["mcse"] > _MOST_MCSE].to_dict("records"):
        words = (
            f"{arc['parent']} and {arc['child']} (MCSE {arc['mcse']:.2f}, R-hat {arc['r_hat']:.2f})"
        )
        pairs.setdefault(frozenset([arc["parent"], arc["child"]]), words)
    if not pairs:
        return None
    return (
        f"The chains disagree about the arc between {listing(list(pairs.values()), 3)}. Take more "
        "draws, or raise thin."
    )


def _batch_means(indicators: np.ndarray, parts: int) -> np.ndarray:
    """The means (chain * parts, X) of equal parts of each chain (chain, draw, X)."""
    pieces = np.array_split(indicators, min(parts, indicators.shape[1]), axis=1)
    return np.concatenate([piece.mean(axis=1) for piece in pieces])


def indicator_mcse(indicators: np.ndarray) -> np.ndarray:
    """By batch means. Chains that never meet show in the longest batches, which are themselves.

    It is never less than that of independent draws, with half a draw added to either side.
    """
    chains, length, _ = indicators.shape
    share = (indicators.sum(axis=(0, 1)) + 0.5) / (chains * length + 1)
    variance = share * (1 - share) / (chains * length)
    for parts in (1, max(4, _FEWEST_BATCHES // chains)):
        means = _batch_means(indicators, parts)
        if len(means) > 1:
            variance = np.maximum(variance, means.var(axis=0, ddof=1) / len(means))
    return np.sqrt(variance)


def _r_hat(indicators: np.ndarray) -> np.ndarray:
    """Split R-hat, which for values of 0 and 1 needs no ranks. It is 1 if all the draws agree."""
    halves = _batch_means(indicators, 2)
    within, between = (halves * (1 - halves)).mean(axis=0), halves.var(axis=0, ddof=1)
    with np.errstate(divide="ignore"):
        return np.sqrt(1 + np.divide(between, within, where=between > 0, out=between))
