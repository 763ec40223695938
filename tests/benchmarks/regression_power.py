"""Does a logistic or Cox study that is sized from a stated ratio get the power that was promised?

Each study draws a new cohort, is sized from it, tests as `plan_probes` or the luck of the draw
says, and is fitted. Give the number of studies for each row; the default is 100.
"""

import sys
import warnings

import numpy as np
import pandas as pd
from scipy.special import expit

import bdl_pymc as bdl
from bdl_pymc.data.scales import Numbers
from tests.benchmarks.common import header, row

SIZE = 2_000
COX, LOGISTIC = "cox(years, ill=1 ~ x + age)[x]", "logistic(ill=1 ~ x + age)[x]"
SETTINGS = [
    (COX, {"ratio": 1.8, "share": 0.25}),
    (COX, {"ratio": 1.3, "spread": 1.0}),
    (LOGISTIC, {"ratio": 0.5, "share": 0.4}),
    (LOGISTIC, {"ratio": 1.35, "spread": 1.0}),
]
QUICK = {"draws": 300, "tune": 50, "chains": 1, "progressbar": False}


def cohort(question, stated, rng):
    """About an eighth of the cases have the event."""
    age = rng.normal(size=SIZE)
    if "share" in stated:
        x = 1.0 * (rng.random(SIZE) < stated["share"])
    else:
        x = rng.normal(0, stated["spread"], SIZE)
    predictor = np.log(stated["ratio"]) * (x - x.mean()) + 0.5 * age
    if question == LOGISTIC:
        return pd.DataFrame(
            {"age": age, "ill": 1 * (rng.random(SIZE) < expit(predictor - 2)), "x": x}
        )
    time, end = rng.exponential(40 / np.exp(predictor)), rng.uniform(2, 8, SIZE)
    return pd.DataFrame(
        {"age": age, "years": np.minimum(time, end), "ill": 1 * (time < end), "x": x}
    )


def study(question, stated, policy, rng):
    """The number of tests, and whether the interval excludes no effect."""
    whole = cohort(question, stated, rng)
    net = bdl.BeliefNet(
        {"x": [0, 1] if "share" in stated else Numbers(np.linspace(-1.5, 1.5, 7))},
        prior={"x": bdl.Regression(whole.columns.drop("x"))},
        study={"question": question, "corrected": True, "new_cases": False},
    )
    empty = whole.assign(x=np.nan)
    tests = int(bdl.budget_needed(net, cases=empty, power=0.8, **stated).at[policy, "cases"])
    tested, probabilities = rng.permutation(SIZE)[:tests], tests / SIZE
    if policy == "planned":
        plan = bdl.plan_probes(bdl.fit(net, empty, random_seed=rng, **QUICK), tests)
        tested, probabilities = plan["case"].to_numpy(int), plan["probability"].to_numpy()
    table = empty.assign(p=np.nan)
    table.loc[tested, "x"], table.loc[tested, "p"] = whole["x"][tested], probabilities
    idata = bdl.fit(net, table, random_seed=rng, probability_column={"x": "p"}, **QUICK)
    answer = bdl.query_summary(idata, question).iloc[0]
    return tests, not answer["lower"] < 0 < answer["upper"]


def main(studies):
    warnings.simplefilter("ignore", bdl.BDLWarning)
    rng = np.random.default_rng(0)
    header("Regression", "Stated", "Design", "Mean tests", "Power")
    for policy in ("planned", "random"):
        for question, stated in SETTINGS:
            tests, power = np.mean(
                [study(question, stated, policy, rng) for _ in range(studies)], 0
            )
            row(question.partition("(")[0], stated, policy, f"{tests:.0f}", f"{power:.2f}")


if __name__ == "__main__":
    main(int(sys.argv[1]) if len(sys.argv) > 1 else 100)
