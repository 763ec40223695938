"""What each empty cell may hold, and tables in which they are filled."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import pandas as pd
import xarray as xr

from bdl_pymc.posterior.draws import Posterior
from bdl_pymc.posterior.jackknife import Blocks
from bdl_pymc.posterior.trace import from_trace
from bdl_pymc.propagation.program import WANTED, ranges, wanting
from bdl_pymc.questions.applicability import does_not_apply


def missing_cells(idata: xr.DataTree) -> pd.DataFrame:
    """Estimate what each empty cell holds.

    Parameters
    ----------
    idata
        A trace from `fit`, `attach` or `read_trace`.

    Returns
    -------
    pandas.DataFrame
        One row for each state of each empty cell, with its `case`, `variable` and `state`, its
        posterior `probability`, and the Monte Carlo standard error `mcse`.

    Examples
    --------
    >>> import pandas as pd
    >>> import bdl_pymc as bdl
    >>> net = bdl.BeliefNet({"A": ["no", "yes"]}, prior={"A": [300, 100]})
    >>> idata = bdl.fit(net, pd.DataFrame({"A": ["no", None]}), "exact", random_seed=1)
    >>> bdl.missing_cells(idata).drop(columns="mcse").round(2)
       case variable state  probability
    0     1        A    no         0.75
    1     1        A   yes         0.25
    """
    posterior = from_trace(idata)
    net, cases = posterior.net, posterior.cases
    codes = wanting(cases.codes, ~does_not_apply(net, cases))
    found = posterior.cell_summaries(replace(cases, codes=codes), _with_mcse, posterior.evidence)
    case, variable = np.nonzero(codes == WANTED)
    cards = net.cards[variable]
    states = np.array([state for names in net.states.values() for state in names])
    first_state = np.cumsum(net.cards) - net.cards
    return pd.DataFrame(
        {
            "case": cases.ids[np.repeat(case, cards)],
            "variable": np.array(net.variables)[np.repeat(variable, cards)],
            "state": states[ranges(first_state[variable], cards)],
            "probability": found[:, 0],
            "mcse": found[:, 1],
        }
    )


def _with_mcse(values: np.ndarray) -> np.ndarray:
    """The mean and its MCSE (X, 2) of some values (X, S)."""
    blocks = Blocks(values.shape[1])
    by_block = blocks.means(values.T)
    return np.column_stack([by_block[0], blocks.correct(by_block)[1]])


def completed_by_net(
    posterior: Posterior, draws: np.ndarray, rng: np.random.Generator
) -> Iterator[pd.DataFrame]:
    """The variables' cells, with every gap drawn from the tables of each of some draws."""
    net, cases = posterior.net, posterior.cases
    for codes in posterior.completed(draws, rng):
        frame = posterior.frame(codes)
        if cases.numbers is not None:
            for name in cases.numbers:
                frame[name] = _with_donors(posterior, name, codes[:, net.index(name)], rng)
        yield frame


def _with_donors(
    posterior: Posterior, variable: str, bins: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    """Fill in a variable's numbers (N,). Each gap takes one that was seen in its bin."""
    numbers, seen = posterior.numbers(variable).copy(), posterior.positions(variable)
    for state, middle in enumerate(posterior.numbers_of_states(variable)):
        gaps, donors = (seen < 0) & (bins == state), numbers[seen == state]
        numbers[gaps] = rng.choice(donors, gaps.sum()) if len(donors) else middle
    return numbers
