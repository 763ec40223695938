"""The experiments of Li, Poczos, Szepesvari and Greiner (2010), as Markdown tables and pictures.

python -m tests.benchmarks.paper [figure4] [figure7] [--cores N] [--images FOLDER] [--scale 0.1]
"""

import argparse
import time
from functools import partial
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

import bdl_pymc as bdl
from bdl_pymc.plots.race import plot_race, plot_race_convergence
from bdl_pymc.study.policies import compare_policies

INDEPENDENT = ["random", "round_robin", "aga", "iga"]
GENERAL = ["random", "round_robin", "greedy", "paper_greedy"]


def drawn_net(structure, costs, rng):
    """Section 3.3's priors for every row, and, if asked, its costs."""
    prior = {}
    for variable in structure.variables:
        strength = rng.integers(10, 31, structure.shape(variable)[:-1])
        first = rng.integers(1, strength)
        prior[variable] = np.stack([first, strength - first], axis=-1)
    prices = {v: int(rng.integers(1, 6)) for v in structure.variables} if costs else None
    return bdl.BeliefNet(structure.states, structure.parents, prior, prices)


def coins(count):
    return bdl.BeliefNet({f"X{number}": ["heads", "tails"] for number in range(1, count + 1)})


def print_rows(heading, rows):
    for row in (heading, ["---"] * len(heading), *rows):
        print("| " + " | ".join(map(str, row)) + " |")
    print(flush=True)


def with_error(value, error, spec=".4f"):
    return f"{value:{spec}} ± {error:{spec.lstrip('+')}}" if error >= 0 else f"{value:{spec}}"


def difference(race, policy, baseline, loss="expected_kl"):
    row = compare_policies(race, baseline, loss=loss).loc[policy]
    return f"{with_error(row.difference, row.difference_se, '+.5f')} (p = {row.wilcoxon_p:.1g})"


def means(race, policies, loss="expected_kl"):
    table = compare_policies(race, loss=loss)
    return [with_error(*table.loc[policy, ["mean", "se"]]) for policy in policies]


def prior_kl(race):
    return f"{float(race.expected_kl.sel(spent=0).mean()):.4f}"


def budgets_won(race, loss):
    """At how many budgets IGA and AGA both beat round robin and random, at the 0.05 level."""
    won = 0
    for spent in race.spent.values[1:]:
        tables = [
            compare_policies(race.sel(spent=[spent]), baseline, loss=loss).loc[["iga", "aga"]]
            for baseline in ("round_robin", "random")
        ]
        won += all(((t.difference < 0) & (t.wilcoxon_p < 0.05)).all() for t in tables)
    return f"{won} of {race.sizes['spent'] - 1}"


def figure4(cores, scale):
    panels = {
        "(a) 5 variables, equal costs": (5, False, 50, range(51)),
        "(b) 5 variables, costs 1 to 5": (5, True, 50, range(51)),
        "(c) 10 variables, equal costs": (10, False, 200, [0]),
        "(d) 10 variables, costs 1 to 5": (10, True, 200, [0]),
    }
    figure, races = Figure(figsize=(9, 6.4), layout="constrained"), {}
    for place, (title, (count, costs, budget, checkpoints)) in enumerate(panels.items(), 1):
        race = races[f"{title}, budget {budget}"] = bdl.simulate(
            partial(drawn_net, coins(count), costs),
            INDEPENDENT,
            budget,
            round(4000 * scale),
            random_seed=place,
            cores=cores,
            checkpoints=checkpoints,
            match_up_to=1,
        )
        plot = plot_race if budget == 50 else plot_race_convergence
        plot(race, ax=figure.add_subplot(2, 2, place)).set_title(title)
    print_rows(
        ["Final J", "Prior J", *INDEPENDENT],
        [[title, prior_kl(race), *means(race, INDEPENDENT)] for title, race in races.items()],
    )
    print_rows(
        ["Panel", "iga less round_robin", "aga less iga", "Budgets won, by J", "By true KL"],
        [
            [
                title[:3],
                difference(race, "iga", "round_robin"),
                difference(race, "aga", "iga"),
                budgets_won(race, "expected_kl"),
                budgets_won(race, "true_kl"),
            ]
            for title, race in races.items()
        ],
    )
    return figure


def figure7(cores, scale):
    cancer, _ = bdl.load_example("cancer")
    settings = {
        "Flat priors, unit costs, budget 10": (cancer, 10, 200),
        "Flat priors, unit costs, budget 50": (cancer, 50, 50),
        "Drawn priors, unit costs, budget 10": (partial(drawn_net, cancer, False), 10, 1500),
        "Drawn priors and costs, budget 100": (partial(drawn_net, cancer, True), 100, 200),
    }
    races = {
        title: bdl.simulate(
            net,
            GENERAL,
            budget,
            max(2, round(runs * scale)),
            random_seed=seed,
            cores=cores,
            checkpoints=[0, budget / 2],
            match_up_to=2,
        )
        for seed, (title, (net, budget, runs)) in enumerate(settings.items(), 1)
    }
    for loss in ("expected_kl", "true_kl"):
        print_rows(
            [f"Final {loss}", "Runs", "Prior J", *GENERAL],
            [
                [title, race.sizes["replicate"], prior_kl(race), *means(race, GENERAL, loss)]
                for title, race in races.items()
            ],
        )
        pairs = [("greedy", "round_robin"), ("paper_greedy", "round_robin"), GENERAL[:1:-1]]
        print_rows(
            [f"Paired {loss}", *(f"{first} less {second}" for first, second in pairs)],
            [
                [title, *(difference(r, *pair, loss) for pair in pairs)]
                for title, r in races.items()
            ],
        )
    rows = []
    for title, race in races.items():
        table, start = compare_policies(race), race.expected_kl.sel(spent=0, policy="greedy")
        fall = (start - race.expected_kl.sel(policy="greedy").isel(spent=-1)).values
        money = table.loc[GENERAL[2:], ["money_to_match", "money_to_match_se"]].to_numpy()
        fall_and_error = with_error(fall.mean(), fall.std(ddof=1) / len(fall) ** 0.5)
        rows.append([title, fall_and_error, *(with_error(*own, ".1f") for own in money)])
    print_rows(
        ["", "Fall in J under greedy", "Round robin matches greedy at", "paper_greedy"], rows
    )

    figure = Figure(figsize=(9, 3.4), layout="constrained")
    for place, loss in enumerate(("expected_kl", "true_kl"), 1):
        race = races["Drawn priors, unit costs, budget 10"]
        plot_race_convergence(race, loss, figure.add_subplot(1, 2, place))
    return figure


def main():
    experiments = {"figure4": figure4, "figure7": figure7}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", choices=experiments, help="by default, both")
    parser.add_argument("--cores", type=int)
    parser.add_argument("--images", type=Path, help="a folder for the pictures")
    parser.add_argument("--scale", type=float, default=1, help="the share of the runs to make")
    options = parser.parse_args()
    for name in options.names or experiments:
        start = time.perf_counter()
        figure = experiments[name](options.cores, options.scale)
        if options.images:
            options.images.mkdir(parents=True, exist_ok=True)
            figure.savefig(options.images / f"{name}.png", dpi=90)
        print(f"{name} took {time.perf_counter() - start:.0f} s.\n")


if __name__ == "__main__":
    main()
