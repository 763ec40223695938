"""Whether intervals with survey weights cover a known population's truth.

    python -m tests.benchmarks.surveys FOLDER

The population is the Canadian Election Study of 2011, each respondent counted by their weight.
Resampling the respondents with equal chances, as they are, repeats the survey of that population.
"""

import warnings
from functools import partial

import numpy as np
import pandas as pd

import bdl_pymc as bdl
from tests.benchmarks.common import header, row, run_parts

REPEATS, SIZE = 100, 1000
ARCS = [("province", "urban"), ("province", "abortion"), ("urban", "abortion")]
QUESTIONS = [
    "P(province=ON)",
    "P(urban=urban)",
    "P(abortion=Yes)",
    "P(abortion=Yes | urban=rural) - P(abortion=Yes | urban=urban)",
]


def by_weighted_means(survey):
    """The usual estimate of each question, and its linearised variance."""

    def share(rows, variable, state):
        holds, weights = rows[variable] == state, rows["weight"] / rows["weight"].sum()
        return weights @ holds, np.sum((weights * (holds - weights @ holds)) ** 2)

    rural, urban = (share(rows, "abortion", "Yes") for _, rows in survey.groupby("urban"))
    margins = [("province", "ON"), ("urban", "urban"), ("abortion", "Yes")]
    difference = (rural[0] - urban[0], rural[1] + urban[1])
    return np.transpose([*(share(survey, *margin) for margin in margins), difference])


def usual_intervals(sample, seed):
    means, variances = by_weighted_means(sample)
    return means - 1.96 * np.sqrt(variances), means + 1.96 * np.sqrt(variances)


def our_intervals(net, column, sample, seed):
    method = "exact" if net.is_dirichlet else "gibbs"
    idata = bdl.fit(net, sample, method, 600, 100, 1, 1, seed, False, weight_column=column)
    found = bdl.query_summary(idata, QUESTIONS)
    return found["lower"], found["upper"]


def with_gaps(net, sample, seed):
    """Province, which decides the weights, is kept for a random 30% of the respondents."""
    kept = sample["province"].sample(frac=0.3, random_state=seed)
    return our_intervals(net, "weight", sample.assign(province=kept), seed)


def coverage(folder):
    warnings.simplefilter("ignore", bdl.BDLWarning)
    survey = pd.read_csv(folder / "data" / "ces11.csv").drop(
        columns="id"
    )  # resampling repeats them
    flat, (truth, _) = bdl.BeliefNet.from_arcs(ARCS, survey, prior=1), by_weighted_means(survey)
    methods = {
        "Flat tables, no weights": partial(our_intervals, flat, None),
        "Flat tables": partial(our_intervals, flat, "weight"),
        "Pooled tables": partial(our_intervals, flat.replace(prior=bdl.Pooled()), "weight"),
        "Pooled tables, 70% of province empty": partial(
            with_gaps, flat.replace(prior=bdl.Pooled())
        ),
        "Weighted means, linearised errors": usual_intervals,
    }
    header("Method", *(text.replace("|", r"\|") for text in QUESTIONS))
    for name, intervals in methods.items():
        held = []
        for seed in range(REPEATS):
            sample = survey.sample(SIZE, replace=True, random_state=seed, ignore_index=True)
            lower, upper = intervals(sample, seed)
            held.append((lower <= truth) & (truth <= upper))
        row(name, *(f"{share:.0%}" for share in np.mean(held, axis=0)))


if __name__ == "__main__":
    run_parts(__doc__, {"coverage": coverage})
