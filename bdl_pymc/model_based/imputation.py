"""What each empty cell may hold, and tables in which they are filled."""

from collections.abc import Iterator

import numpy as np
import pandas as pd
import xarray as xr

from bdl_pymc.network.beliefnet import BeliefNet
from bdl_pymc.network.case_tables import CaseTables, evidence_at, in_batches
from bdl_pymc.posterior.jackknife import Blocks
from bdl_pymc.posterior.trace import Posterior, from_trace
from bdl_pymc.propagation import inference
from bdl_pymc.propagation.program import compile_cases, ranges, wanting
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
    codes, evidence = wanting(cases.codes, ~does_not_apply(net, cases)), posterior.evidence
    parts = in_batches(net, posterior.parameters, codes, cases.covariates, evidence=evidence)
    found = [_missing_cells(net, tables, draws, cases.ids[rows]) for rows, tables, draws in parts]
    return pd.concat(found, ignore_index=True)


def _missing_cells(
    net: BeliefNet, tables: CaseTables, draws: np.ndarray, ids: pd.Index
) -> pd.DataFrame:
    program = compile_cases(tables.layout, tables.codes, ids)
    blocks, estimates = Blocks(len(draws)), [np.empty((2, 0))]
    for groups in inference.in_chunks(program, np.arange(len(program.steps.weight)), len(draws)):
        by_block = blocks.means(inference.cell_probabilities(program, groups, draws).T)
        estimates.append(np.array([by_block[0], blocks.correct(by_block)[1]]))

    variables = program.steps.variable[program.steps.group_step].astype(int)
    case, place = program.cells()
    order = np.lexsort((variables[place], case))
    case, place, cards = case[order], place[order], net.layout.cards[variables]
    rows = ranges((np.cumsum(cards) - cards)[place], cards[place])
    probability, mcse = np.hstack(estimates)[:, rows]
    states = np.array([state for names in net.states.values() for state in names])
    first_state = np.cumsum(net.layout.cards) - net.layout.cards
    return pd.DataFrame(
        {
            "case": ids[np.repeat(case, cards[place])],
            "variable": np.array(net.variables)[np.repeat(variables[place], cards[place])],
            "state": states[ranges(first_state[variables[place]], cards[place])],
            "probability": probability,
            "mcse": mcse,
        }
    )


def completed_by_net(
    posterior: Posterior, draws: np.ndarray, rng: np.random.Generator
) -> Iterator[pd.DataFrame]:
    """The variables' cells, with every gap drawn from the tables of each of some draws."""
    net, cases = posterior.net, posterior.cases
    tables = CaseTables(net, wanting(cases.codes), cases.covariates, posterior.evidence)
    program = compile_cases(tables.layout, tables.codes, cases.ids)
    for draw in draws:
        theta = tables.tables(posterior.parameters[[draw]], evidence_at(posterior.evidence, [draw]))
        codes = inference.impute(program, tables.codes, theta[0], rng)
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
