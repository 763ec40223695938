"""Run every script behind a figure in the README or the manual, one after another.

That takes some hours. Each script's output is printed under its command.
"""

import argparse
import subprocess
import sys


def commands(folder):
    return [
        ["readme"],
        ["replays", "--repeats", "8"],
        ["gauntlet", "6000", "6199"],
        ["question_first", folder, "--only", "study"],
        ["stops"],
        ["stops", "--more"],
        ["surveys", folder],
        ["studies", folder, "--only", "replays"],
        ["protocols", "--worlds", "model", "cohort"],
        ["pooled", folder, "--only", "nhefs", "alphafold", "recovery"],
        ["regression", folder],
        ["speed", folder],
        ["unknown_graph", folder],
        ["structure", folder],
        ["sparse_candidate", folder],
        ["paper"],
        ["grant"],
        ["regression_power"],
        ["hidden"],
    ]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", help="holds networks/ and data/")
    parser.add_argument("--only", nargs="+", choices=sorted({name for name, *_ in commands("")}))
    arguments, failed = parser.parse_args(), []
    for name, *options in commands(arguments.folder):
        if arguments.only is None or name in arguments.only:
            command = ["-m", f"tests.benchmarks.{name}", *options]
            print("\n$ python", *command, flush=True)
            if subprocess.run([sys.executable, *command], check=False).returncode:
                failed.append(name)
    return f"These failed: {', '.join(failed)}." if failed else 0


if __name__ == "__main__":
    raise SystemExit(main())
