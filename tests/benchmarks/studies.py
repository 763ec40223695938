"""Whole studies replayed against hidden truth: what a plan saves, and whether it keeps its word."""

import warnings

import numpy as np
import pandas as pd
import xarray as xr
from scipy import stats

import bdl_pymc as bdl
from bdl_pymc.study.compare import compare_policies
from bdl_pymc.study.policies import Planned
from tests.benchmarks.common import figure, header, row, run_parts, study

QUIET = {"random_seed": 1, "progressbar": False}
PRICES = [1, 2, 5, 10, 20]  # illustrative, like pbc's below


def wilms(folder):
    net, cases = bdl.load_example("wilms")
    truth = bdl.load_example("wilms_complete")[1]
    return net, 200, 7, 10, {"cases": cases, "truth": truth, "new_cases": False, "draws": 4000}


def pbc(folder):
    """The bedside signs are known; the biopsy and the two assays are for sale."""
    net = bdl.read_network(folder / "data" / "pbc.dag", folder / "data" / "pbc.csv").replace(
        prior=1
    )
    truth = bdl.read_cases(folder / "data" / "pbc.csv", net).dropna()
    costs = {"stage": 20, "copper": 5, "bili": 2}
    cases = truth.assign(**dict.fromkeys(costs))
    options = {"cases": cases, "truth": truth, "new_cases": False, "costs": costs}
    return net, 2000, 2, 20, options


def public(name, cohort):
    """Either new cases only, or a cohort of 500 with 60% of its cells empty as well."""

    def setting(folder):
        net, cases = study(folder, name, 0.6, 500)
        prices = np.random.default_rng(0).choice(PRICES, len(net.variables))
        costs = dict(zip(net.variables, prices.tolist(), strict=True))
        options = {"cases": cases if cohort else None, "truth": "tables", "costs": costs}
        return net, 60 * int(prices.sum()), 5 if cohort else 2.5, 6, options | {"draws": 1000}

    return setting


SETTINGS = {"Wilms": wilms, "pbc": pbc} | {
    f"{name}, {'cohort' if cohort else 'from nothing'}": public(name, cohort)
    for cohort in (True, False)
    for name in ("sachs", "child", "alarm")
}


BASELINES = ["random_cell", "round_robin", "balanced", "neyman"]


def replay(name, folder):
    """The money that each baseline needs to match the plan, over the plan's, with (SE); and p."""
    net, budget, reach, runs, options = SETTINGS[name](folder)
    options |= QUIET | {"replicates": runs, "match_up_to": 1, "cores": 1}
    # One seed gives both races the same truths and cases.
    planned = {"planned": Planned((0.25, 0.5, 0.75))}
    plan = bdl.simulate(net, planned, budget, checkpoints=[0], **options)
    sums = [0, *(budget * np.geomspace(1, reach, 4)[:-1]).round()]
    # With no cohort to stratify, the two-phase designs buy whole cases.
    baselines = BASELINES[:2] if options["cases"] is None else BASELINES
    others = bdl.simulate(net, baselines, reach * budget, checkpoints=sums, **options)
    race = xr.concat([plan, others], "policy", join="outer")
    cells = []
    for baseline in baselines:
        found = compare_policies(race, baseline, spent=budget).loc["planned"]
        ratio, error = found.money_to_match / budget, found.money_to_match_se / budget
        lead = f"{ratio:.2f} ({error:.2f})" if np.isfinite(ratio) else f"over {reach}"
        if np.isnan(ratio):
            lead = "under 1"
        cells.append(f"{lead}; {found.wilcoxon_p:.2g}")
    losses = plan["expected_kl"].mean("replicate").to_numpy()[0]
    row(name, f"{budget:,}", runs, ", ".join(map(figure, losses)), *cells)


def replays(folder):
    header("Study", "Budget", "Runs", "J: start, planned", *BASELINES)
    for name in SETTINGS:
        replay(name, folder)


def forecasts(folder):
    header("Study", "Measure", "Predicted fall", "Mean realised fall (SE)", "Error")
    net, cases = bdl.load_example("wilms")
    query = "P(relapse=yes | central=unfavourable)"
    _forecast("Wilms, 200 assays", net, cases, 200, query, [bdl.load_example("wilms_complete")[1]])
    net, cases = study(folder, "alarm")
    known = bdl.fit(net.with_prior(1e9, "tables"), cases, draws=100, **QUIET)
    truths = bdl.impute(known, 6, random_seed=1)  # the empty cells, redrawn from the true tables
    _forecast("Alarm, 5,000 cells", net, cases, 5000, "P(BP=LOW | HYPOVOLEMIA=TRUE)", truths)


def _forecast(name, net, cases, budget, query, truths):
    def measures(idata):
        width = bdl.query_summary(idata, query).eval("upper - lower").item()
        return np.array([bdl.expected_kl(idata).mean, width])

    # Long chains, since the falls are small beside the Monte Carlo error of a width.
    options = QUIET | {"draws": 50_000 if net.layout.size < 100 else 4000}
    idata = bdl.fit(net, cases, **options)
    before, plan = measures(idata), bdl.plan_probes(idata, budget, new_cases=False)
    curve = bdl.budget_curve(idata, [0, budget], None, False, queries=query, method="gaussian")
    predicted = -curve[["planned", f"planned_width {query}"]].diff().iloc[1].to_numpy()
    bought = pd.crosstab(plan["case"], plan["variable"]).reindex_like(cases).fillna(0) > 0
    falls = [
        before - measures(bdl.fit(net, cases.mask(bought, truth), **options)) for truth in truths
    ]
    for measure, promised, seen in zip(
        ["J", f"width of {query}"], predicted, np.transpose(falls), strict=True
    ):
        error = f" ({stats.sem(seen):.2g})" if len(seen) > 1 else ""
        label = measure.replace("|", r"\|")
        row(
            name,
            label,
            f"{promised:.3g}",
            f"{seen.mean():.3g}{error}",
            f"{promised / seen.mean() - 1:+.0%}",
        )


if __name__ == "__main__":
    warnings.simplefilter("ignore", bdl.BDLWarning)
    run_parts(__doc__, {"replays": replays, "forecasts": forecasts})
