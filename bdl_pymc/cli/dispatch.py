"""Turning functions into the subcommands of `bdl`, for the command itself and for its demo."""

from collections.abc import Callable, Mapping
from importlib.metadata import version

from cyclopts import App, Parameter

type Commands = Mapping[str, Callable[..., int | None]]


def app_of(commands: Commands) -> App:
    """Build an app whose help lists the commands in the order given."""
    app = App(
        name="bdl",
        help="Learn a belief net when data costs money.",
        version=lambda: version("bdl-pymc"),
        default_parameter=Parameter(negative=()),
        result_action="return_value",
    )
    for position, (name, command) in enumerate(commands.items()):
        app.command(command, name=name, sort_key=position)
    return app
