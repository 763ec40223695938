"""Protocols replayed on the Wilms cohort, from a pilot: what they save, and whether they cover."""

import argparse
import warnings

import numpy as np
from scipy import stats

import bdl_pymc as bdl
from tests.benchmarks.common import header, row

COSTS, ENROLMENT = {"age": 1, "stage": 2, "local": 5, "central": 40, "relapse": 3}, 5
QUESTION = "P(relapse=yes | central=unfavourable)"
WHOLE_CASES = 1_000  # that the budget would buy


def replay(net, draw, policy, pilot, seed):
    """The answer's posterior draws after one study, whose subjects `draw` gives."""
    subjects = draw(pilot + 10 * WHOLE_CASES, seed).reset_index(drop=True)
    records = subjects.to_dict("records")

    def probe(case, variable):
        return records[pilot - 1 + int(case.removeprefix("new-"))][variable]

    study = bdl.run_study(
        net,
        probe,
        WHOLE_CASES * (sum(COSTS.values()) + ENROLMENT),
        policy,
        cases=subjects[:pilot],
        costs=COSTS,
        enrolment_cost=ENROLMENT,
        target=QUESTION,
        random_seed=seed,
        progressbar=False,
    )
    return bdl.query(study.trace, QUESTION).to_numpy().ravel()


def worlds():
    """Each one's net to fit, its source of subjects, and its true answer."""
    net, cohort = bdl.load_example("wilms_complete")
    fitted = bdl.fit(net, cohort, random_seed=1, progressbar=False)
    share = (cohort.loc[cohort["central"] == "unfavourable", "relapse"] == "yes").mean()
    joined = bdl.BeliefNet(net.states, {**net.parents, "local": ["central", "relapse"]})

    def resampled(size, seed):
        return cohort.sample(size, replace=True, random_state=seed)

    return {
        "model": (
            net,
            bdl.posterior_mean(fitted).sample,
            float(bdl.query(fitted, QUESTION).mean()),
        ),
        "cohort": (net, resampled, share),
        "joined": (joined, resampled, share),
    }


def main(names, policies, pilot, runs):
    header("World", "Policy", "Lead (SE)", "Intervals that cover", "Bias (SE)", "Posterior sd")
    for name, (net, draw, truth) in worlds().items():
        if name not in names:
            continue
        whole = None
        for policy in ["round_robin", *policies]:
            answers = np.array([replay(net, draw, policy, pilot, seed) for seed in range(runs)])
            variances, errors = answers.var(axis=1), answers.mean(axis=1) - truth
            whole = variances if whole is None else whole
            # With whole cases, the variance falls as one over their number.
            scale = (pilot + WHOLE_CASES) / WHOLE_CASES / variances.mean()
            ratio = whole.mean() / variances.mean()
            lead = scale * whole.mean() - pilot / WHOLE_CASES
            lead_error = scale * stats.sem(whole - ratio * variances)
            lower, upper = np.quantile(answers, [0.025, 0.975], axis=1)
            row(
                name,
                policy,
                f"{lead:.2f} ({lead_error:.2f})",
                f"{np.sum((lower <= truth) & (truth <= upper))} of {runs}",
                f"{errors.mean():+.3f} ({stats.sem(errors):.3f})",
                f"{variances.mean() ** 0.5:.4f}",
            )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--worlds", nargs="+", default=["model", "cohort", "joined"])
    parser.add_argument("--policies", nargs="+", default=["protocol"])
    parser.add_argument("--pilot", type=int, default=200)
    parser.add_argument("--runs", type=int, default=40)
    arguments = parser.parse_args()
    warnings.simplefilter("ignore", bdl.BDLWarning)
    main(arguments.worlds, arguments.policies, arguments.pilot, arguments.runs)
