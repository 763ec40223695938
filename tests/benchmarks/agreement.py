"""Checks of the samplers that are too long for the default tests."""

import warnings

import bdl_pymc as bdl
from tests import oracles
from tests.benchmarks.common import figure, header, row, run_parts, study, timed


def false_alarms(folder):
    header("Study", "Methods", "Flagged in 100 seeds")
    lopsided = oracles.lopsided_net(1, zeros=True)
    studies = {
        "two nodes": (*oracles.two_node_study(), "exact"),
        "lopsided, with structural zeros": (
            lopsided,
            oracles.masked_sample(lopsided, 9, 0.3, 1),
            "exact",
        ),
        "asia, 1,000 cases": (*study(folder, "asia"), another_gibbs_run),
    }
    for name, (net, cases, other) in studies.items():
        runs = (
            bdl.crosscheck(net, cases, ["gibbs", other], seed, cores=1, progressbar=False)
            for seed in range(100)
        )
        flagged = sum(not result["agrees"].all() for result in runs)
        row(name, f"gibbs, {'exact' if other == 'exact' else 'gibbs'}", flagged)


def another_gibbs_run(net, cases, random_seed):
    return bdl.fit(net, cases, cores=1, random_seed=random_seed, progressbar=False)


def nuts(folder):
    names = ["J (MCSE)", "Largest difference: means / spreads (limit)", "ESS a second", "Verdict"]
    header("Study", "Method", *names)
    result = bdl.crosscheck(*study(folder, "alarm"), ["gibbs", "nuts"], 1, progressbar=False)
    for method, found in result.iterrows():
        row(
            "Alarm, 30% missing",
            method,
            f"{found.expected_kl:.4f} ({found.mcse:.4f})",
            f"{found.mean_z:.1f} / {found.spread_z:.1f} ({found.limit:.1f})",
            figure(found.ess_per_second),
            found.verdict,
        )


def sparse_data(folder):
    """Whether NUTS wins where Gibbs mixes slowly. Each is timed once compiled."""
    header("Study", "Method", "ESS a CPU second: median / least")
    wilms, cases = bdl.load_example("wilms")
    few = cases.sample(60, random_state=0).index
    rarely = cases.assign(central=bdl.load_example("wilms_complete")[1].loc[few, "central"])
    studies = {
        "asia, 80% missing": study(folder, "asia", 0.8),
        "Wilms, with 60 of 4,028 assayed": (wilms, rarely),
    }
    for name, (net, frame) in studies.items():
        for method in ("gibbs", "nuts"):
            options = {"cores": 1, "random_seed": 1, "progressbar": False}
            bdl.fit(net, frame, method, draws=10, tune=10, chains=1, **options)
            seconds, idata = timed(
                lambda n=net, f=frame, m=method, o=options: bdl.fit(n, f, m, draws=2000, **o)
            )
            ess = bdl.summary(idata)["ess_bulk"] / seconds
            row(name, method, f"{figure(ess.median())} / {figure(ess.min())}")


if __name__ == "__main__":
    warnings.simplefilter("ignore", bdl.BDLWarning)
    run_parts(__doc__, {part.__name__: part for part in (false_alarms, nuts, sparse_data)})
