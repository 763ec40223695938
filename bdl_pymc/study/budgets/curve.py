"""What each sum of money would teach: by plan, at random, or by whole cases."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from bdl_pymc.acquisition.objective import Target, resolve_target
from bdl_pymc.acquisition.problem import Cells, Costs, Market
from bdl_pymc.errors import BDLError, TooLargeError, suggest, warn, whole_number
from bdl_pymc.network.beliefnet import BeliefNet
from bdl_pymc.network.cases import encode_cases
from bdl_pymc.network.validation import checked_price, generator
from bdl_pymc.posterior.samplers.gibbs import draw_tables
from bdl_pymc.posterior.trace import Posterior, from_trace, to_trace
from bdl_pymc.questions.queries import Query, all_queries
from bdl_pymc.study.budgets.gaussian import GaussianCurves
from bdl_pymc.study.setup import Terms
from bdl_pymc.study.simulation.simulate import simulate

POLICIES = ("planned", "random", "round_robin")
_METHODS = ("auto", "gaussian", "simulation")
_PRIOR_DRAWS = 4_000
_SIMULATED_DRAWS = 1_000
Curves = dict[str, tuple[np.ndarray, np.ndarray]]


def budget_curve(
    idata: xr.DataTree | BeliefNet,
    budgets: Sequence[float],
    costs: Costs = None,
    new_cases: bool | int = True,
    *,
    queries: str | Sequence[str] | None = None,
    target: Target = None,
    enrolment_cost: float = 0.0,
    unavailable: Cells = None,
    method: str = "auto",
    replicates: int | None = None,
    cores: int | None = None,
    random_seed: Any = 0,
    progressbar: bool = True,
) -> pd.DataFrame:
    """Predicted J against money, for planned, random and whole-case buying.

    Parameters
    ----------
    idata
        A trace; or a net, to work from its prior before any data exists.
    costs, new_cases, target, enrolment_cost, unavailable
        As in `plan_probes`. With a target, the loss is the target's.
    queries
        Also predict the width of the 95% interval of these, and of any queries in the target.
    method
        "gaussian" forecasts from the draws. "simulation" plays the study out `replicates` times,
        on `cores`, with a plan in four rounds.
        "auto" simulates where counts are too small to forecast.

    Returns
    -------
    pandas.DataFrame
        Indexed by budget, with J in the columns `planned`, `random` (any cell on offer) and
        `round_robin` (complete one case after another). Each has more columns, such as
        "planned_mcse", "planned_width P(A=yes)" and "planned_width_mcse P(A=yes)".
        `attrs["method"]` says which method was used. Each curve follows one order of purchase,
        so a small budget may leave change that a plan made for it alone would spend.
    """
    if method not in _METHODS:
        raise BDLError(f"There is no method {method!r}. {suggest(method, _METHODS)}")
    if isinstance(budgets, str) or not np.iterable(budgets) or not len(budgets := list(budgets)):
        raise BDLError(f"`budgets` must be a list of sums of money, not {budgets!r}.")
    sums = np.unique([checked_price("A budget", budget, finite=True) for budget in budgets])
    rng = generator(random_seed)
    posterior = from_trace(as_trace(idata, rng))
    net, asked = posterior.net, named_queries(posterior.net, queries, target)
    market = Market.of(net, posterior.cases, costs, new_cases, enrolment_cost, unavailable)
    if market.new_cases == np.inf and len(market.variables) and market.case_cost == 0:
        raise BDLError(
            "New cases are free and unlimited, so money is no constraint. Cap new_cases."
        )

    curves = None
    if method != "simulation":
        # A simulation would refit under the net's prior, which an attached trace may not have.
        forced = method == "gaussian" or posterior.method == "attached"
        curves = _forecast(GaussianCurves(posterior, market, target, asked), sums, forced, rng)
    used = "simulation" if curves is None else "gaussian"
    if curves is None:
        try:
            terms = Terms(net, posterior.cases, market, float(sums[-1]), target, _SIMULATED_DRAWS)
        except TooLargeError as error:
            raise TooLargeError(
                f"A budget of {sums[-1]:,.0f} buys too many cells to simulate. The method "
                '"gaussian" has no such limit, but is rough where counts are small.'
            ) from error
        usual = int(np.clip(min(4_000 / net.layout.size, 2e5 / (terms.most_purchases + 1)), 4, 24))
        count = usual if replicates is None else whole_number("replicates", replicates, 2)
        curves = _simulated(terms, sums, asked, count, rng, cores=cores, progressbar=progressbar)

    columns = {policy: curves[policy][0][:, 0] for policy in POLICIES}
    columns |= {f"{policy}_mcse": curves[policy][1][:, 0] for policy in POLICIES}
    for position, query in enumerate(asked, 1):
        for side, kind in enumerate(("width", "width_mcse")):
            columns |= {f"{p}_{kind} {query}": curves[p][side][:, position] for p in POLICIES}
    frame = pd.DataFrame(columns).iloc[np.searchsorted(sums, budgets)]
    frame.index = pd.Index(budgets, name="budget")
    frame.attrs = {"method": used, "queries": list(map(str, asked))}
    return frame


def as_trace(source: xr.DataTree | BeliefNet, rng: np.random.Generator) -> xr.DataTree:
    if not isinstance(source, BeliefNet):
        return source
    theta = draw_tables(source.layout, np.tile(source.flat_prior, (_PRIOR_DRAWS, 1)), rng)
    return to_trace(Posterior(source, encode_cases(source, None), theta[None], "exact"))


def named_queries(
    net: BeliefNet, queries: str | Sequence[str] | None, target: Target
) -> list[Query]:
    asked = all_queries(net, queries) if queries is not None else []
    return list(dict.fromkeys([*asked, *resolve_target(net, target)[1]]))


def _forecast(
    gaussian: GaussianCurves, sums: np.ndarray, forced: bool, rng: np.random.Generator
) -> Curves | None:
    """The three curves, or None as soon as one leans too hard on rows with few counts."""
    curves = {}
    for name in ("round_robin", "planned", "random"):
        whole_cases = name == "round_robin"
        curves[name] = (
            gaussian.planned(sums) if name == "planned" else gaussian.blind(whole_cases, sums, rng)
        )
        if not forced and gaussian.is_rough:
            return None
    if gaussian.is_rough:
        warn("Some CPT rows rest on very few cases, so this Gaussian forecast is rough.")
    return curves


def _simulated(
    terms: Terms,
    sums: np.ndarray,
    queries: list[Query],
    replicates: int,
    rng: np.random.Generator,
    **options: Any,
) -> Curves:
    net, cases, market = terms.net, terms.cases, terms.market
    rows, columns = np.nonzero((cases.codes < 0) & ~market.open)
    race = simulate(
        net,
        {"planned": "planned", "random": "random_cell", "round_robin": "round_robin"},
        terms.budget,
        replicates,
        rng,
        cases=net.decode(cases.codes, cases.ids),
        costs=dict(zip(net.variables, market.costs, strict=True)),
        new_cases=True if np.isinf(market.new_cases) else int(market.new_cases),
        enrolment_cost=market.enrolment_cost,
        target=terms.target,
        unavailable=list(zip(cases.ids[rows], np.array(net.variables)[columns], strict=True)),
        checkpoints=sums.tolist(),
        queries=list(map(str, queries)) or None,
        match_up_to=1,
        draws=terms.draws,
        **options,
    )
    values = race["expected_kl"].to_numpy()[..., None]
    if queries:
        values = np.concatenate([values, race["interval_width"].to_numpy()], axis=-1)
    errors = values.std(axis=1, ddof=1) / np.sqrt(replicates)
    return dict(zip(POLICIES, zip(values.mean(axis=1), errors, strict=True), strict=True))
