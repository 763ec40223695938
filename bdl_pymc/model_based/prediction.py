"""What to expect of new cases: P(variable | a case's cells, theta), over the draws of theta.

Only the group of empty cells that holds the variable bears on it, and cases that share that group
share one answer. Shapes: N cases, K states, and S draws of the F CPT entries.

The same draws say which further finding would tell most about one case. For the variable T, a
finding X and the cells e that are known, under each draw of the tables,

    I(T; X | e) = sum over t, x of p(t, x | e) log [ p(t, x | e) / (p(t | e) p(x | e)) ]

which is the fall in T's entropy that X is expected to bring.

References
----------
Lindley (1956), "On a measure of the information provided by an experiment", Annals of
Mathematical Statistics 27.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from scipy.special import entr, softmax

from bdl_pymc.data.cases import Cases, encode_cases, unknown_state
from bdl_pymc.data.covariates import FEW_LEVELS, covariate
from bdl_pymc.data.labels import is_missing, label
from bdl_pymc.data.measurements import normal_cuts, state_of_cell
from bdl_pymc.data.scales import Numbers
from bdl_pymc.data.table import Table
from bdl_pymc.errors import BDLError, listing, warn
from bdl_pymc.network.beliefnet import BeliefNet
from bdl_pymc.network.case_tables import CaseTables
from bdl_pymc.network.tables.regression import Regression
from bdl_pymc.network.variable import checked_costs
from bdl_pymc.posterior.draws import Posterior
from bdl_pymc.posterior.jackknife import Blocks
from bdl_pymc.posterior.missing import joint_probabilities
from bdl_pymc.posterior.summary import tails
from bdl_pymc.posterior.sweep import GIBBS_TUNE, Run, sample_gibbs
from bdl_pymc.posterior.trace import from_trace
from bdl_pymc.propagation.inference import case_log_likelihoods
from bdl_pymc.propagation.layout import MISSING, Layout
from bdl_pymc.propagation.program import WANTED, compile_cases, wanting
from bdl_pymc.questions.question import ROUNDING
from bdl_pymc.validation import as_tuple

_DRAWS_FOR_NUMBERS, _CASES_A_BATCH = 400, 2_000
ESTIMATES = ("probability", "lower", "upper", "mcse")


def predict(
    idata: xr.DataTree | BeliefNet,
    cases: pd.DataFrame,
    variables: str | Sequence[str],
    ci_prob: float = 0.95,
) -> pd.DataFrame:
    """Predict the probability of each state of a variable, for new cases with any cells empty.

    Each answer is that of `query`, with the case's cells as the condition. The new cases teach the
    tables nothing, and have none of the `evidence` of your own PyMC model.

    Parameters
    ----------
    idata
        A trace; or a net with `tables`, which leave no uncertainty.
    cases
        One row a case. Its index gives the case ids.
    variables
        The variable to predict, or several. Any values that `cases` has for them are not used, so
        a table with known outcomes can test the predictions.
    ci_prob
        The probability that each interval holds.

    Returns
    -------
    DataFrame
        `case`, `variable`, `state`, `probability`, the interval's `lower` and `upper`, and `mcse`.
        A variable that keeps its numbers has one row a case, with its expected `mean`, and the
        interval in which that case's own number should lie.

    Examples
    --------
    >>> import pandas as pd
    >>> import bdl_pymc as bdl
    >>> prior = {"ill": [900, 100], "test": [[900, 100], [100, 900]]}
    >>> net = bdl.BeliefNet({"ill": ["no", "yes"], "test": ["-", "+"]}, {"test": ["ill"]}, prior)
    >>> idata = bdl.fit(net, method="exact", random_seed=1)
    >>> new = pd.DataFrame({"test": ["+", None]}, index=["Ann", "Bo"])
    >>> bdl.predict(idata, new, "ill").drop(columns="mcse").round(1)
      case variable state  probability  lower  upper
    0  Ann      ill    no          0.5    0.4    0.6
    1  Ann      ill   yes          0.5    0.4    0.6
    2   Bo      ill    no          0.9    0.9    0.9
    3   Bo      ill   yes          0.1    0.1    0.1
    """
    levels, frame = tails(ci_prob), Table.of(cases).frame
    listed = [variables] if isinstance(variables, str) else as_tuple(variables, "`variables`")
    if not listed:
        raise BDLError("Name at least one variable to predict.")
    posterior = _with_variables(_posterior_of(idata), listed)
    net = posterior.net
    names = list(dict.fromkeys(net.variables[net.index(variable)] for variable in listed))

    # It is no fault that new cases lack a column for what is to be predicted.
    found = Table(frame).find(names)
    blank = frame.drop(columns=frame.columns[list(found.values())])
    absent = [name for name in net.covariates if not Table(frame).find([name])]
    if absent:
        warn(f"No column for {listing(map(repr, absent), 20)}: missing in every case.")
    blank = blank.assign(**dict.fromkeys([*names, *absent], np.nan))
    encoded = encode_cases(net, blank, probability_column={})
    tables = []
    for name in names:
        if not isinstance(idata, BeliefNet) and net.is_number(name):
            predictions = _predicted_numbers(posterior, encoded, name, levels)
        else:
            estimates = _estimates(posterior, encoded, net.index(name), levels)
            rows = np.arange(len(encoded.ids)).repeat(len(net.states[name]))
            predictions = pd.DataFrame(estimates, rows, list(ESTIMATES))
            predictions.insert(0, "state", np.tile(net.states[name], len(encoded.ids)))
        predictions.insert(0, "variable", name)
        tables.append(predictions)
    table = pd.concat(tables).sort_index(kind="stable")
    table.insert(0, "case", encoded.ids[table.index])
    return table.reset_index(drop=True)


def _with_variables(posterior: Posterior, names: Sequence[str]) -> Posterior:
    """A covariate is never modelled. To be predicted it becomes a variable, and is fitted now."""
    net, cases = posterior.net, posterior.cases
    wanted = [name for name in net.covariates if name in names]
    if cases.covariates is None or not wanted:
        return posterior
    posterior.refuse_evidence()
    states, parents, prior = dict(net.states), dict(net.parents), dict(net.prior)
    others = [name for name in net.covariates if name not in wanted]
    for place, name in enumerate(wanted):
        values = net.values_of(name)
        if net.is_number(name) and len(values) > FEW_LEVELS:
            values = Numbers(normal_cuts(cases.covariates[name].dropna().to_numpy(), FEW_LEVELS))
        states[name] = values if isinstance(values, tuple) else tuple(map(label, values))
        parents[name], prior[name] = tuple(wanted[:place]), Regression(others)
    for variable in net.varying:
        predictors = net.specification[variable].prior.covariates
        parents[variable] += tuple(name for name in wanted if name in predictors)
        prior[variable] = Regression(name for name in predictors if name not in wanted)
    wider = BeliefNet(states, parents, prior)
    frame = posterior.frame().join(cases.covariates).set_axis(cases.ids.astype(str))
    run = Run(posterior.generator(None), posterior.theta.shape[1], GIBBS_TUNE, chains=2)
    return replace(
        sample_gibbs(wider, encode_cases(wider, frame), run), net=wider.replace(study=net.study)
    )


def _predicted_numbers(
    posterior: Posterior, cases: Cases, variable: str, levels: tuple[float, float]
) -> pd.DataFrame:
    """Each case's expected number, and the interval in which its own should lie."""
    net, column = posterior.net, posterior.net.index(variable)
    states = posterior.parameters[posterior.spaced(min(_DRAWS_FOR_NUMBERS, len(posterior.draws)))]
    means, seen = posterior.numbers_of_states(variable), posterior.numbers(variable)
    cuts = net.values_of(variable).cuts
    edges = [np.nanmin([*seen, cuts[0]]), *cuts, np.nanmax([*seen, cuts[-1]])]
    parts = [np.empty((0, 4))]
    for start in range(0, len(cases.ids), _CASES_A_BATCH):
        rows = slice(start, start + _CASES_A_BATCH)
        covariates = None if cases.covariates is None else cases.covariates.iloc[rows]
        probabilities = joint_probabilities(net, states, cases.codes[rows], covariates, [column])
        mean, _, _, mcse = estimated(np.einsum("nks,k->ns", probabilities, means), levels).T
        below = np.pad(probabilities.mean(axis=2).cumsum(axis=1), [(0, 0), (1, 0)])
        parts.append(
            np.column_stack([mean, [np.interp(levels, cdf, edges) for cdf in below], mcse])
        )
    return pd.DataFrame(np.vstack(parts), columns=["mean", "lower", "upper", "mcse"])


def _posterior_of(source: xr.DataTree | BeliefNet) -> Posterior:
    """Where the tables are certain, it has a single draw."""
    if not isinstance(source, BeliefNet):
        posterior = from_trace(source)
        if posterior.net.is_certain:
            return posterior.picked(np.array([0]), posterior.cases)
        if len(posterior.draws) < 2:
            raise BDLError("This needs a trace with at least 2 draws.")
        return posterior
    if source.tables is None and not source.is_certain:
        raise BDLError("This net has no `tables` to predict from. Fit it, and pass the trace.")
    theta = source.centre if source.tables is None else source.flatten(source.tables)
    no_cases = Cases(np.empty((0, len(source.variables)), dtype=np.int16), pd.RangeIndex(0))
    return Posterior(source, no_cases, theta[None, None])


def estimated(values: np.ndarray, levels: tuple[float, float]) -> np.ndarray:
    """The mean, the interval's ends and the MCSE (X, 4) of some values (X, S)."""
    if values.shape[1] == 1:
        return np.hstack([values, values, values, np.zeros_like(values)])
    blocks = Blocks(values.shape[1])
    means = blocks.means(values.T)
    return np.column_stack([means[0], *np.quantile(values, levels, 1), blocks.correct(means)[1]])


def _estimates(
    posterior: Posterior, cases: Cases, variable: int, levels: tuple[float, float]
) -> np.ndarray:
    """Estimate each state's probability in each case (N K, 4), in the order of `ESTIMATES`."""
    codes = cases.codes.copy()
    codes[:, variable] = WANTED

    def summarise(probabilities: np.ndarray) -> np.ndarray:
        return estimated(np.minimum(probabilities, 1), levels)

    return posterior.cell_summaries(replace(cases, codes=codes), summarise, evidence={})


_VALUES_HELD = 4_000_000  # 32 MB of likelihoods at a time


def rank_findings(
    idata: xr.DataTree | BeliefNet,
    variable: str,
    given: Mapping[str, Any] | pd.Series | None = None,
    costs: Mapping[str, float] | None = None,
    ci_prob: float = 0.95,
) -> pd.DataFrame:
    """Rank what could still be observed of one case, by what it would tell for its price.

    Parameters
    ----------
    idata
        A trace; or a net with `tables`.
    variable
        What is to be found out, such as the diagnosis.
    given
        What is known of the case, as {variable: state} or a table's row. Empty values are unknown.
    costs
        Prices that replace the net's, for the variables named. What costs infinity is left out.
    ci_prob
        The probability that each interval holds.

    Returns
    -------
    DataFrame
        `variable`, `cost`, the mutual `information` in nats, that `per_cost`, and the `lower` and
        `upper` ends of the information's interval; the best `per_cost` first. `attrs["mcse"]` has
        the Monte Carlo error of each information. The values of several findings do not add up.

    Examples
    --------
    >>> import bdl_pymc as bdl
    >>> tables = {"ill": [0.5, 0.5], "scan": [[1, 0], [0, 1]], "swab": [[0.8, 0.2], [0.2, 0.8]]}
    >>> parents = {"scan": ["ill"], "swab": ["ill"]}
    >>> net = bdl.BeliefNet(dict.fromkeys(tables, ["no", "yes"]), parents, tables=tables)
    >>> bdl.rank_findings(net, "ill", costs={"scan": 10}).iloc[:, :4].round(2)
      variable  cost  information  per_cost
    0     swab   1.0         0.19      0.19
    1     scan  10.0         0.69      0.07
    """
    posterior = _posterior_of(idata)
    net, draws = posterior.net, posterior.parameters
    net.require_graph()
    target = net.index(variable)
    case, covariates = _case(net, given)
    levels = tails(ci_prob)
    tables = CaseTables(net, wanting(case[None]), covariates)
    layout = tables.layout
    case = tables.with_patterns(case[None])[0]
    draws = tables.tables(draws)
    if case[target] != MISSING:
        raise BDLError(f"{variable} is among what is given, so nothing is left to find out.")
    if np.isneginf(case_log_likelihoods(compile_cases(layout, case[None]), draws[:1])).any():
        raise BDLError("What is given is impossible: the zeros in the tables rule it out.")
    prices = np.array(list(checked_costs(net.costs, costs).values()), dtype=float)
    findings = np.setdiff1d(
        np.flatnonzero((case[: len(prices)] == MISSING) & np.isfinite(prices)), [target]
    )

    information = _information(layout, draws, case, target, findings)
    mean, lower, upper, mcse = estimated(information, levels).T
    with np.errstate(divide="ignore", invalid="ignore"):
        per_cost = np.where(mean > 0, mean / prices[findings], 0)
    names = [net.variables[finding] for finding in findings]
    columns = {"cost": prices[findings], "information": mean, "per_cost": per_cost}
    table = pd.DataFrame({"variable": names, **columns, "lower": lower, "upper": upper})
    table = table.sort_values(["per_cost", "information"], ascending=False, ignore_index=True)
    table.attrs["mcse"] = dict(zip(names, mcse.tolist(), strict=True))
    return table


def _case(
    net: BeliefNet, given: Mapping[str, Any] | pd.Series | None
) -> tuple[np.ndarray, pd.DataFrame | None]:
    """Split what is given of a case into its cells (V,) and its covariates."""
    if not isinstance(given, Mapping | pd.Series | None):
        raise BDLError(f"`given` must be {{variable: state}}, not {given!r:.80}.")
    case = np.full(len(net.variables), MISSING, dtype=np.int16)
    cells = {} if given is None else dict(given)
    covariates = {}
    for name in net.covariates:
        cell = pd.Series([cells.pop(name, None)], name=name)
        covariates[name] = covariate(cell, date_order=net.study.dates.get(name))
    for variable, value in cells.items():
        position = net.index(variable)
        state = state_of_cell(value, net.states[variable])
        if state is not None:
            case[position] = state
        elif not is_missing(value):
            raise BDLError(unknown_state(variable, value, net.states[variable]))
    return case, pd.DataFrame(covariates) if covariates else None


def _information(
    layout: Layout, draws: np.ndarray, case: np.ndarray, target: int, findings: np.ndarray
) -> np.ndarray:
    """Compute the information (findings, S), by filling in the case with each pair of states."""
    cards, result = layout.cards, np.empty((len(findings), len(draws)))
    if not len(findings):
        return result
    ends = np.cumsum(cards[findings] * cards[target])
    filled = np.tile(case, (ends[-1], 1))
    for finding, rows in zip(findings, np.split(filled, ends[:-1]), strict=True):
        rows[:, target], rows[:, finding] = np.divmod(np.arange(len(rows)), cards[finding])
    program, width = compile_cases(layout, filled), _VALUES_HELD // len(filled) + 1

    for start in range(0, len(draws), width):
        block = slice(start, start + width)
        likelihoods = np.split(case_log_likelihoods(program, draws[block]), ends[:-1])
        for row, log_joint in enumerate(likelihoods):
            joint = softmax(log_joint, axis=0).reshape(cards[target], -1, log_joint.shape[1])
            apart = entr(joint.sum(axis=0)).sum(axis=0) + entr(joint.sum(axis=1)).sum(axis=0)
            result[row, block] = apart - entr(joint).sum(axis=(0, 1))
    return np.where(result > ROUNDING, result, 0)
