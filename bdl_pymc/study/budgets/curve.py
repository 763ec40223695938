"""What each sum of money would teach: by plan, at random, or by whole cases.

The curves come from the Gaussian forecast where that holds, and otherwise from simulation.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import xarray as xr

from bdl_pymc.acquisition.choice import checked_forecast
from bdl_pymc.buying.forecast import Curve, Forecast
from bdl_pymc.buying.losses.kl import require_cases
from bdl_pymc.buying.losses.parameter import with_parameters
from bdl_pymc.buying.losses.targets import Target
from bdl_pymc.buying.problem import RIDGE_CAVEAT, Cells, Costs, Problem
from bdl_pymc.data.cases import encode_cases
from bdl_pymc.display import with_caveats
from bdl_pymc.errors import BDLError, TooLargeError, suggest, warn, whole_number
from bdl_pymc.estimation.answers import Answers
from bdl_pymc.estimation.sampling import sample_posterior
from bdl_pymc.network.beliefnet import BeliefNet
from bdl_pymc.posterior.draws import Posterior
from bdl_pymc.posterior.labelling import aligned
from bdl_pymc.posterior.sweep import GIBBS_TUNE, Run, draw_prior
from bdl_pymc.progress import PATIENCE, progress
from bdl_pymc.questions.arcs import with_intervals
from bdl_pymc.questions.binding import all_queries
from bdl_pymc.questions.question import Question, causal_caveats
from bdl_pymc.study.policies import named_policies
from bdl_pymc.study.simulation.race import Race, run_race
from bdl_pymc.study.simulation.worlds import Truth
from bdl_pymc.study.state import MAX_PURCHASES, Setup
from bdl_pymc.validation import checked_cores, checked_price, generator

# Each curve, with the policy that plays it in a simulation.
POLICIES = {"planned": "planned", "random": "random_cell", "round_robin": "round_robin"}
BASELINES = ("balanced", "neyman")  # further curves, on request; their policies have the same names
_METHODS = ("auto", "gaussian", "simulation")
_PRIOR_DRAWS = 4_000  # as many as a default fit has
_SIMULATED_DRAWS = 1_000
# By default, replicates times CPT entries and replicates times purchases stay within these.
_ENTRY_WORK, _PURCHASE_WORK = 4_000, 200_000
_FEWEST_REPLICATES, _MOST_REPLICATES = 4, 24
_MOST_REPLICATES_ON_A_RIDGE = 64  # there, widths differ by about a fifth from study to study


def budget_curve(
    idata: xr.DataTree | BeliefNet,
    budgets: Sequence[float],
    costs: Costs = None,
    new_cases: bool | int | None = None,
    *,
    queries: str | Sequence[str] | None = None,
    target: Target = None,
    enrolment_cost: float | None = None,
    unavailable: Cells = None,
    explore: float | None = None,
    baselines: bool = False,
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
    budgets
        The sums of money at which to predict.
    costs, new_cases, target, enrolment_cost, unavailable, explore
        As in `plan_probes`. With a target, the loss is the target's, and `attrs["loss"]` says
        whether that is "J", a "variance" or a mixed "loss".
    queries
        Also predict the width of the 95% interval of these, and of any queries in the target.
    baselines
        Add the classical two-phase designs, in the columns `balanced` and `neyman`.
    method
        "gaussian" forecasts from the draws. "simulation" plays the study out, with a plan in four
        rounds. "auto" simulates where counts are too small to forecast, or the aim is not
        identified. Answers that come from the cases, as those of `net_for` do, are never simulated.
    replicates
        How many studies a simulation plays. The default is 4 to 64, with fewer for larger studies.
    cores
        How many of those studies run at once.
    random_seed
        A number or a NumPy generator. It is fixed by default, so a forecast repeats.
    progressbar
        Whether to show progress.

    Returns
    -------
    pandas.DataFrame
        Indexed by budget, with J in the columns `planned`, `random` (any cell on offer) and
        `round_robin` (complete one case after another). Each has more columns, such as
        "planned_mcse", "planned_width P(A=yes)" and "planned_width_mcse P(A=yes)".
        `attrs["method"]` says which method was used. Each curve follows one order of purchase,
        so a small budget may leave change that a plan made for it alone would spend.

    Examples
    --------
    >>> import bdl_pymc as bdl
    >>> coin = bdl.BeliefNet({"A": ["tails", "heads"]}, prior=25)
    >>> bdl.budget_curve(coin, [0, 50, 450])["planned"].round(3).tolist()
    [0.01, 0.005, 0.001]
    """
    is_list = np.iterable(budgets) and not isinstance(budgets, str)
    if is_list:
        budgets = list(budgets)
    if not is_list or not budgets:
        raise BDLError(f"`budgets` must be a list of sums of money, not {budgets!r}.")
    sums = np.unique([checked_price("A budget", budget, finite=True) for budget in budgets])
    names = list(POLICIES)
    if baselines:
        names += BASELINES
    rng = generator(random_seed)
    answers = answers_of(idata, rng)
    posterior = answers.posterior
    problem = Problem.of(
        posterior.net,
        posterior.cases,
        costs,
        new_cases,
        enrolment_cost,
        unavailable,
        with_parameters(posterior, target),
        explore,
    )
    problem.refuse_if_endless()
    asked = watched_queries(problem, queries)
    stated = idata.tables if isinstance(idata, BeliefNet) else None
    if asked and stated and not np.allclose(problem.net.centre, problem.net.flatten(stated)):
        raise BDLError(
            "A curve works from the prior, and would ignore the net's stated tables. Ask "
            "`budget_needed` (--goal-width or --goal-power), or centre the prior on them with "
            '`net.with_prior(strength, "tables")`.'
        )
    forecast = checked_forecast(answers, problem, asked)
    forecaster = Forecaster(forecast, rng, method, replicates, cores, progressbar)
    curves, used = forecaster.predict(sums, names)

    columns = {name: curves[name].values[:, 0] for name in names}
    columns |= {f"{name}_mcse": curves[name].errors[:, 0] for name in names}
    for place, query in enumerate(asked, 1):
        columns |= {f"{name}_width {query}": curves[name].values[:, place] for name in names}
        columns |= {f"{name}_width_mcse {query}": curves[name].errors[:, place] for name in names}
    frame = pd.DataFrame(columns).iloc[np.searchsorted(sums, budgets)]
    frame.index = pd.Index(budgets, name="budget")
    frame.attrs = {"method": used, "queries": list(map(str, asked)), "loss": problem.loss.kind}
    frame.attrs["forecast"] = forecast.name
    frame.attrs["aims"] = list(map(str, problem.loss.queries))
    return with_caveats(frame, causal_caveats(asked))


class PredictedCurves(NamedTuple):
    curves: dict[str, Curve]
    method: str


@dataclass(frozen=True, eq=False)
class Forecaster:
    """It takes curves from the forecast where that holds, and otherwise from simulation."""

    forecast: Forecast
    rng: np.random.Generator
    method: str = "auto"
    replicates: int | None = None
    cores: int | None = None
    progressbar: bool = True

    def __post_init__(self) -> None:
        if self.method not in _METHODS:
            raise BDLError(f"There is no method {self.method!r}. {suggest(self.method, _METHODS)}")
        if self.replicates is not None:
            whole_number("replicates", self.replicates, 2)
        if self.method == "simulation" and self.forecast.why_not_simulated:
            raise BDLError(
                f'{self.forecast.why_not_simulated} Use the method "gaussian", which is the '
                "default here."
            )

    @property
    def may_simulate(self) -> bool:
        # A simulation would refit under the net's prior, which an attached trace may not have.
        is_attached = self.forecast.posterior.method == "attached"
        return self.method == "auto" and not is_attached and not self.forecast.why_not_simulated

    def predict(
        self, budgets: np.ndarray, names: Sequence[str] = tuple(POLICIES)
    ) -> PredictedCurves:
        """The named curves at some ascending budgets."""
        forecast = self.forecast
        is_within_limit = forecast.problem.most_purchases(budgets[-1]) <= MAX_PURCHASES
        is_on_a_ridge = self.may_simulate and is_within_limit and forecast.is_unidentified
        if self.method == "simulation" or is_on_a_ridge:
            return PredictedCurves(self._simulated(budgets, names), "simulation")
        curves = {}
        for name in sorted(names, key=lambda name: name != "round_robin"):  # the quickest first
            with progress(f"Forecasting {name}", None, self.progressbar, PATIENCE):
                curves[name] = forecast.curve(budgets, name, self.rng)
            if self.may_simulate and forecast.is_rough:
                return PredictedCurves(self._simulated(budgets, names), "simulation")
        if forecast.is_unidentified:
            warn(RIDGE_CAVEAT)
        elif forecast.is_rough:
            warn("Some estimates rest on very few cases, so this Gaussian forecast is rough.")
        return PredictedCurves(curves, "gaussian")

    def _simulated(self, budgets: np.ndarray, names: Sequence[str]) -> dict[str, Curve]:
        problem, budget = self.forecast.problem, float(budgets[-1])
        try:
            setup = Setup(problem, budget, _SIMULATED_DRAWS)
        except TooLargeError as error:
            raise TooLargeError(
                f"A budget of {budget:,.0f} buys too many cells to simulate. The method "
                '"gaussian" has no such limit, but is rough where counts are small.'
            ) from error
        within_work = min(
            0 if problem.net.graph else _ENTRY_WORK / problem.net.layout.size,
            _PURCHASE_WORK / (problem.most_purchases(budget) + 1),
        )
        most = _MOST_REPLICATES_ON_A_RIDGE if self.forecast.is_unidentified else _MOST_REPLICATES
        count = self.replicates or int(np.clip(within_work, _FEWEST_REPLICATES, most))
        policies = named_policies({name: POLICIES.get(name, name) for name in names})
        truth, entropy = (
            Truth.of(problem.net, problem.cases, "prior"),
            int(self.rng.integers(2**63)),
        )
        race = Race(setup, truth, policies, budgets, self.forecast.watched, entropy)
        results = run_race(race, count, checked_cores(self.cores), self.progressbar)
        runs = np.array([np.dstack([run["expected_kl"], run["interval_width"]]) for run in results])
        means, errors = runs.mean(axis=0), runs.std(axis=0, ddof=1) / np.sqrt(count)
        return dict(zip(names, map(Curve, means, errors), strict=True))


def answers_of(source: xr.DataTree | BeliefNet, rng: np.random.Generator) -> Answers:
    """Return a trace's answers or, for a net, those from draws of its prior."""
    if not isinstance(source, BeliefNet):
        return Answers.of(source)
    if source.graph:
        run = Run(rng, _PRIOR_DRAWS, GIBBS_TUNE, thin=None)
        return Answers(sample_posterior(source, encode_cases(source, None), run))
    require_cases(source, 0)
    states = draw_prior(source, _PRIOR_DRAWS, rng)
    prior = Posterior.of_states(source, encode_cases(source, None), states[None], method="exact")
    return Answers(aligned(prior, np.isinf(list(source.costs.values()))))


def watched_queries(problem: Problem, queries: Any) -> list[Question]:
    """The queries whose widths to predict: those asked for, and those in the target."""
    asked = [] if queries is None else with_intervals(all_queries(problem.net, queries))
    return list(dict.fromkeys([*asked, *problem.loss.queries]))
