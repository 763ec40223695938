"""The `bdl` command. Each subcommand imports what it needs only when it runs."""

import functools
import io
import os
import sys
import warnings
from collections.abc import Sequence

from cyclopts import App

from bdl_pymc.cli import answers, budget, buying, demo, fit, init, nets, record, simulate
from bdl_pymc.cli.dispatch import Commands, app_of
from bdl_pymc.cli.output import say
from bdl_pymc.errors import BDLError, BDLWarning

COMMANDS: Commands = {
    "demo": demo.demo,
    "init": init.init,
    "fit": fit.fit,
    "next": buying.next,
    "record": record.record,
    "protocol": buying.protocol,
    "budget": budget.budget,
    "query": answers.query,
    "predict": answers.predict,
    "report": answers.report,
    "crosscheck": fit.crosscheck,
    "allocate": budget.allocate,
    "simulate": simulate.simulate,
    "learn": nets.learn,
    "arcs": nets.arcs,
    "convert": nets.convert,
}


def build_app() -> App:
    return app_of(COMMANDS)


def main(arguments: Sequence[str] | None = None) -> int:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # a state may lie outside its encoding
    with warnings.catch_warnings():
        warnings.simplefilter("default", BDLWarning)
        say_once = functools.cache(say)  # several steps of a command may give the same warning
        warnings.showwarning = lambda message, *_, **__: say_once(f"Warning: {message}")
        try:
            status = build_app()(arguments)
            sys.stdout.flush()
        except BDLError as error:
            say(f"Error: {error}")
            return 1
        except KeyboardInterrupt:
            say("Interrupted.")
            return 130
        except BrokenPipeError:  # as with `bdl ... | head`; Python would complain again on exit
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
            return 141
    return status or 0
