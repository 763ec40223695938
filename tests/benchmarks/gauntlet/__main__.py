"""Run the gauntlet on some seeds. The exit status is 0 if it passes."""

import argparse
from functools import partial

from joblib import Parallel, delayed

from tests.benchmarks.gauntlet import summary, verdicts
from tests.benchmarks.gauntlet.recipe import ROWS, Recipe


def arguments():
    parser = argparse.ArgumentParser(
        description=__doc__,
        epilog=f"{verdicts.__doc__}\nRows: {'; '.join(ROWS)}",
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("first", type=int, nargs="?", default=0)
    parser.add_argument("last", type=int, nargs="?", help="included; the default makes 200 seeds")
    parser.add_argument(
        "--reference",
        action="store_true",
        help="check the gauntlet itself: judge the reference, on the studies that are not thin",
    )
    parser.add_argument("--keep", metavar="FOLDER", help="keep the files, and print every answer")
    parser.add_argument(
        "--only", nargs="+", choices=ROWS, metavar="ROW", help="the seeds with any of these rows"
    )
    parser.add_argument("--jobs", type=int, default=1, metavar="N", help="processes")
    return parser.parse_args()


def has_any(seed, rows):
    recipe = Recipe(seed)
    return not {recipe.question.name, *recipe.conditions}.isdisjoint(rows)


def main():
    given = arguments()
    last = given.first + 199 if given.last is None else given.last
    seeds = [seed for seed in range(given.first, last + 1) if has_any(seed, given.only or ROWS)]
    judge = delayed(partial(verdicts.judge, only_reference=given.reference, keep=given.keep))
    findings = []
    for of_one_study in Parallel(given.jobs, return_as="generator")(map(judge, seeds)):
        findings += of_one_study
        for finding in of_one_study:
            if given.keep or finding.verdict not in ("covers", "misses"):
                print(finding, flush=True)
    tally = summary.Tally(findings)
    print("", summary.by_row(findings), "", tally, sep="\n")
    return 0 if tally.passes else 1


if __name__ == "__main__":
    raise SystemExit(main())
