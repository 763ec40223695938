"""The `bdl` command. Each subcommand imports what it needs only when it runs."""

import functools
import importlib
import io
import os
import sys
import warnings
from collections.abc import Sequence
from importlib.metadata import version

from cyclopts import App, Parameter

from bdl_pymc.cli.output import say
from bdl_pymc.errors import BDLError, BDLWarning

COMMANDS = (
    "demo",
    "init",
    "fit",
    "next",
    "record",
    "protocol",
    "budget",
    "query",
    "predict",
    "report",
    "crosscheck",
    "allocate",
    "simulate",
    "learn",
    "convert",
)


def build_app() -> App:
    app = App(
        name="bdl",
        help="Learn a belief net when data costs money.",
        version=lambda: version("bdl-pymc"),
        default_parameter=Parameter(negative=()),
        result_action="return_value",
    )
    for position, name in enumerate(COMMANDS):
        module = importlib.import_module(f"bdl_pymc.cli.{name}")
        app.command(getattr(module, name), name=name, sort_key=position)
    return app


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
