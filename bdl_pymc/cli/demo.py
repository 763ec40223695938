"""`bdl demo`."""

import bdl_pymc as bdl
from bdl_pymc.cli.fit import print_estimates
from bdl_pymc.cli.next import print_plan
from bdl_pymc.cli.output import show

BUDGET = 200


def demo(*, random_seed: int = 1) -> None:
    """Run the Wilms tumour study end to end: fit, plan, buy and fit again.

    Parameters
    ----------
    random_seed
        Makes the result repeatable.
    """
    net, cases = bdl.load_example("wilms")
    _, truth = bdl.load_example("wilms_complete")
    show(
        f"National Wilms Tumor Study (Breslow and Chatterjee 1999): {len(cases):,} children.\n"
        f"Central histology is the costly test, and {cases['central'].isna().sum():,} lack it. "
        f"The graph is illustrative.\nPrior: {net.prior_description}.\n"
    )

    show("1. Fit the net to every row")
    idata = bdl.fit(net, cases, random_seed=random_seed)
    print_estimates(bdl.query_summary(idata, ["central=unfavourable", "relapse=yes | central"]))
    kept, whole = ((t["central"].dropna() == "unfavourable").mean() for t in (cases, truth))
    kl = bdl.expected_kl(idata)
    show(
        f"\nFor P(central=unfavourable), dropping the incomplete rows gives {kept:.3f}, and "
        f"testing everyone gave {whole:.3f}.\nExpected KL: {kl}\n"
    )

    show(f"2. Plan {BUDGET} more tests")
    plan = bdl.plan_probes(idata, BUDGET, new_cases=False)
    print_plan(idata, plan, BUDGET, kl.mean)

    show("\n3. Look up those results in the full study, and fit again")
    untested = cases.index[cases["central"].isna()].to_series()
    choices = {
        "planned": plan["case"],
        "at random": untested.sample(BUDGET, random_state=random_seed),
    }
    for name, chosen in choices.items():
        bought = cases.copy()
        bought.loc[chosen, "central"] = truth.loc[chosen, "central"]
        after = bdl.fit(net, bought, random_seed=random_seed, progressbar=False)
        show(f"{BUDGET} {name + ':':<11}{bdl.expected_kl(after)}")
    show("\nFor your own study: bdl fit NET CASES -o study.nc, then bdl next study.nc --budget B")
