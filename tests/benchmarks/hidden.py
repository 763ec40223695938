"""Studies with no gold standard. Name any of the parts: published, labels, forecasts, reference."""

import sys
import warnings

import numpy as np

import bdl_pymc as bdl

QUIET = {"random_seed": 1, "progressbar": False}
PREVALENCE = "P(infection=positive)"


def published():
    for name, question in [("strongyloides", PREVALENCE), ("anaesthetists", "P(grade)")]:
        print(bdl.query_summary(bdl.fit(*bdl.load_example(name), **QUIET), question).round(3))


def labels(seeds=20):
    """Two tests in two populations (Hui and Walter), with 1,000 people and flat priors."""
    tables = {
        "site": [0.5, 0.5],
        "ill": [[0.85, 0.15], [0.4, 0.6]],
        "first": [[0.95, 0.05], [0.15, 0.85]],
        "second": [[0.9, 0.1], [0.25, 0.75]],
    }
    parents = {"ill": ["site"], "first": ["ill"], "second": ["ill"]}
    net = bdl.BeliefNet(dict.fromkeys(tables, ("no", "yes")), parents, tables=tables)
    truth, r_hats, covered = net.flatten(net.tables), [], []
    for seed in range(seeds):
        cases = net.sample(1000, seed).assign(ill=None)
        found = bdl.summary(bdl.fit(net, cases, random_seed=seed, progressbar=False))
        r_hats.append(found["r_hat"].max())
        covered.append((found["lower"] < truth) & (truth < found["upper"]))
    print(f"Largest R-hat {max(r_hats):.3f}; 95% intervals cover {np.mean(covered):.3f}")


def forecasts():
    idata = bdl.fit(*bdl.load_example("strongyloides"), **QUIET)
    goal = bdl.budget_needed(idata, width=0.2, queries=PREVALENCE, **QUIET)
    print(goal.attrs["verdict"], goal.attrs["floor"], flush=True)
    truths_only = {"costs": {"infection": 1}, "new_cases": False}
    for budgets, buying in [([30], truths_only), ([2 * 162, 2 * 790], {})]:
        curve = bdl.budget_curve(idata, budgets, queries=PREVALENCE, cores=1, **buying, **QUIET)
        print(curve.filter(like="width").T.round(3), flush=True)


def reference(studies=400):
    """The same widths with no Markov chain: exact draws by rejection, reweighted by new data."""
    rng, counts, kept = np.random.default_rng(0), np.array([38, 2, 87, 35]), []
    shapes = [(1, 1), (4.44, 13.31), (21.96, 5.49), (3.75, 71.25), (1.76, 4.1)]

    def both(stool, serology):
        return (np.array([stool, 1 - stool])[:, None] * [serology, 1 - serology]).reshape(4, -1)

    for _ in range(20):
        prevalence, *positive = (rng.beta(*shape, 1_000_000) for shape in shapes)
        joint = np.array([prevalence * both(*positive[:2]), (1 - prevalence) * both(*positive[2:])])
        fit = counts @ np.log(joint.sum(axis=0)) - counts @ np.log(counts / counts.sum())
        kept.append(joint[..., rng.random(len(fit)) < np.exp(fit)])
    joint = np.concatenate(kept, axis=-1)  # (infected or not, results, draws)
    joint = joint[..., np.argsort(joint[0].sum(axis=0))]
    prevalence, results = joint[0].sum(axis=0), joint.sum(axis=0)

    def report(name, chances, new_counts):
        logs, widths = np.log(chances), []
        for truth in rng.integers(len(prevalence), size=studies):
            fit = new_counts(chances[:, truth]) @ logs
            mass = np.cumsum(np.exp(fit - fit.max()))
            widths.append(np.ptp(prevalence[np.searchsorted(mass / mass[-1], [0.025, 0.975])]))
        print(f"{name}: {np.mean(widths):.3f} (MCSE {np.std(widths) / np.sqrt(studies):.3f})")

    def verified(chances):
        chosen = rng.multivariate_hypergeometric(counts, 30)
        infected = rng.binomial(chosen, chances[:4])
        return np.append(infected, chosen - infected)

    report("The true state of 30", (joint / results).reshape(8, -1), verified)
    for size in (162, 790, 5_000):
        report(f"Both tests on {size} more", results, lambda p, n=size: rng.multinomial(n, p))


if __name__ == "__main__":
    warnings.simplefilter("ignore", bdl.BDLWarning)
    parts = {part.__name__: part for part in (published, labels, forecasts, reference)}
    for part in sys.argv[1:] or parts:
        parts[part]()
