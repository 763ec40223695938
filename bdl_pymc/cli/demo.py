"""`bdl demo`."""

import io
import shlex
import tempfile
from contextlib import chdir, redirect_stdout
from pathlib import Path
from typing import Literal

import bdl_pymc as bdl
from bdl_pymc.cli import buying, fit, init, record
from bdl_pymc.cli.dispatch import Commands, app_of
from bdl_pymc.cli.output import show
from bdl_pymc.errors import BDLError, listing

QUESTION = "P(central=unfavourable)"
BUDGET = 200
LOOP_BUDGET = 20  # the paper's
_STEPS: Commands = {
    "init": init.init,
    "fit": fit.fit,
    "next": buying.next,
    "record": record.record,
    "crosscheck": fit.crosscheck,
}


def demo(
    study: Literal["wilms", "sprinkler"] = "wilms",
    /,
    *,
    random_seed: int = 1,
    folder: Path | None = None,
) -> None:
    """Run a small study from end to end.

    Parameters
    ----------
    study
        wilms takes a real spreadsheet and a question to an answer, a worklist and a better answer.
        sprinkler learns a belief net from nothing, by buying the best cell again and again.
    random_seed
        Makes the result repeatable.
    folder
        A new folder in which to keep the table and the study's files, to go on from.
    """
    run = _run_the_study if study == "wilms" else _run_the_loop
    if folder is None:
        with tempfile.TemporaryDirectory() as temporary, chdir(temporary):
            run(random_seed)
        return
    try:
        folder.mkdir(parents=True)
    except OSError as error:
        raise BDLError(f"Cannot make the folder {folder}: {error.strerror}.") from None
    with chdir(folder):
        run(random_seed)


def _run_the_study(random_seed: int) -> None:
    import pandas as pd

    _, cases = bdl.load_example("wilms")
    _, truth = bdl.load_example("wilms_complete")
    cases.to_csv("cases.csv", index_label="child")
    among_tested = (cases["central"].dropna() == "unfavourable").mean()
    among_all = (truth["central"].dropna() == "unfavourable").mean()
    show(
        f"cases.csv holds {len(cases):,} children from the National Wilms Tumor Study (Breslow and "
        "Chatterjee 1999).\nHow many have unfavourable histology? The central laboratory's reading "
        f"is costly, and {cases['central'].isna().sum():,} lack it.\nEvery child who relapsed was "
        f"tested, so dropping the incomplete rows gives {among_tested:.3f}, which is far too high."
    )
    fit_command = f"fit study.toml cases.csv -o study.nc --random-seed {random_seed}"
    _run(f'init cases.csv --question "{QUESTION}" --no-new-cases -o study.toml')
    _run(fit_command)
    _run(f"next study.nc --budget {BUDGET} -o worklist.csv")

    show("\nThe full study stands in for the laboratory, and fills in the worklist's results.")
    worklist = pd.read_csv("worklist.csv")
    worklist["result"] = truth.loc[worklist["case"], "central"].tolist()
    worklist.to_csv("worklist.csv", index=False)
    _run("record cases.csv worklist.csv -o cases.csv")
    _run(fit_command, paragraphs=1)
    show(f"\nTesting every child gave {among_all:.3f}.")


def _run_the_loop(random_seed: int) -> None:
    net, _ = bdl.load_example("sprinkler")
    world = net.sample(LOOP_BUDGET, random_seed)
    prices = listing(f"{name} {price:g}" for name, price in net.costs.items())
    show(
        f"The sprinkler net of Li et al. (2010) has flat priors, no cases, and {LOOP_BUDGET} to "
        f"spend.\nIts prices are {prices}.\nEach turn fits the net, measures the expected KL "
        "divergence J, and buys the best gain for its price.\n"
    )
    show(f"{'spent':>5}  {'J':>5}  {'MCSE':>5}  {'gain':>5}  the next cell")
    cases, spent = world.iloc[:0], 0.0
    while True:
        idata = bdl.fit(net, cases, draws=2500, random_seed=random_seed, progressbar=False)
        kl, ranking = bdl.expected_kl(idata), bdl.rank_probes(idata)
        line = f"{spent:5g}  {kl.mean:.3f}  {kl.mcse:.3f}"
        affordable = ranking[ranking["cost"] <= LOOP_BUDGET - spent]
        if affordable.empty:
            show(line)
            break
        case, variable, cost, gain = affordable.iloc[0][["case", "variable", "cost", "gain"]]
        if case == "new":
            case, cases = len(cases), cases.reindex(range(len(cases) + 1))
        cases.at[case, variable] = world.at[case, variable]
        spent += cost
        show(f"{line}  {gain:.3f}  {variable} on day {case}: {cases.at[case, variable]}")

    bdl.write_network(net, "sprinkler.toml")
    cases.to_csv("cases.csv", index_label="id")
    show("\nSo few cells leave a posterior that can be listed, which checks the sampler.")
    _run(f"crosscheck sprinkler.toml cases.csv --methods exact gibbs --random-seed {random_seed}")


def _run(command: str, paragraphs: int | None = None) -> None:
    """Run a command, and show what it prints, or only so many paragraphs of that."""
    show(f"\n$ bdl {command}")
    with redirect_stdout(io.StringIO()) as printed:
        app_of(_STEPS)(shlex.split(command))
    every_paragraph = printed.getvalue().rstrip().split("\n\n")
    show("\n\n".join(every_paragraph[:paragraphs]))
