"""Checks of the samplers that are too long for the default tests."""

import warnings

import numpy as np
import pymc as pm
import pytensor

import bdl_pymc as bdl
from bdl_pymc.checks.calibration import LEVEL, RANKED_DRAWS, uniformity
from bdl_pymc.posterior.summary import diagnostic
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


PAIR = bdl.BeliefNet({"A": ["no", "yes"], "B": ["no", "yes"]}, {"B": ["A"]})
SITES = ("north", "south")


def two_sites(rng):
    """A truth from the prior, as a trace's variables, and a model of cases drawn from it."""
    truth, studies = {"strength": rng.lognormal(1, 0.7)}, {}
    for site in SITES:
        tables = {"A": rng.dirichlet([1, 1]), "B": rng.dirichlet([truth["strength"]] * 2, 2)}
        truth |= {f"{site}::theta_{variable}": table for variable, table in tables.items()}
        studies[site] = oracles.masked_sample(
            PAIR.replace(tables=tables), 30, 0.3, rng.integers(2**31)
        )
    with pm.Model() as model:
        strength = pm.LogNormal("strength", 1, 0.7)
        for site, cases in studies.items():
            bdl.build_model(PAIR, cases, True, prior={"B": strength}, name=site)
    return truth, model, studies


def quantities(values):
    """(..., 7): the log of the shared count, and each row's first entry."""
    strength = np.log(np.asarray(values["strength"]))[..., None]
    tables = [np.asarray(values[f"{site}::theta_{v}"])[..., 0] for site in SITES for v in "AB"]
    rows = [table.reshape(*strength.shape[:-1], -1) for table in tables]
    return np.concatenate([strength, *rows], axis=-1)


def two_sites_agree(folder):
    """The step beside NUTS, against NUTS alone."""
    _, model, _ = two_sites(np.random.default_rng(1))
    options = {"model": model, "chains": 2, "cores": 1, "random_seed": 1, "quiet": True}
    steps = [bdl.ConjugateGibbs(model=model)], None
    runs = [quantities(pm.sample(4000, step=step, **options)["posterior"]) for step in steps]
    header("Moment", "Largest difference of 7, in MCSEs")
    for name, power in {"Mean": 1, "Variance": 2}.items():
        one, other = ((draws - runs[0].mean(axis=(0, 1))) ** power for draws in runs)
        errors = np.hypot(diagnostic("mcse", one), diagnostic("mcse", other))
        row(name, figure(np.abs((one - other).mean(axis=(0, 1)) / errors).max()))


def two_sites_calibration(folder, replicates=50):
    ranks = [ranks_of_the_truth(rng) for rng in np.random.default_rng(1).spawn(replicates)]
    p_values = uniformity(np.array(ranks))
    header("Replicates", "Least p-value of 8", "Limit")
    row(replicates, figure(p_values.min()), figure(LEVEL / len(p_values)))


def ranks_of_the_truth(rng, thin=3):
    """Each replicate is a new model, so none is compiled."""
    truth, model, studies = two_sites(rng)
    with model, pytensor.config.change_flags(mode="FAST_COMPILE"):
        idata = pm.sample(
            RANKED_DRAWS * thin,
            tune=50,
            step=[bdl.ConjugateGibbs(thin=2)],
            chains=1,
            random_seed=rng,
            quiet=True,
            compute_convergence_checks=False,
        )
    kept = idata["posterior"].isel(chain=0, draw=slice(None, None, thin))
    # Entries alone would pass a sampler that ignores the data.
    drawn = {name: kept[name].to_numpy() for name in truth}
    fits = [
        log_likelihood({name: values[draw] for name, values in drawn.items()}, studies)
        for draw in range(RANKED_DRAWS)
    ]
    below = (quantities(kept) < quantities(truth)).sum(axis=0)
    return [*below, np.sum(np.less(fits, log_likelihood(truth, studies)))]


def log_likelihood(values, studies):
    total = 0.0
    for site, cases in studies.items():
        joint = values[f"{site}::theta_A"][:, None] * values[f"{site}::theta_B"]
        allowed = np.array([[1, 0], [0, 1], [1, 1]])  # by code; an empty cell has -1
        a, b = (allowed[cases[variable].cat.codes] for variable in "AB")
        total += np.log(((a @ joint) * b).sum(axis=1)).sum()
    return total


if __name__ == "__main__":
    warnings.simplefilter("ignore", bdl.BDLWarning)
    parts = (false_alarms, nuts, sparse_data, two_sites_agree, two_sites_calibration)
    run_parts(__doc__, {part.__name__: part for part in parts})
