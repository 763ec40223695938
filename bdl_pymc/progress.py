"""A progress bar on stderr."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.progress import MofNCompleteColumn, Progress, TimeElapsedColumn


@contextmanager
def progress(description: str, total: float, shown: bool) -> Iterator[Callable[[float], None]]:
    """Yield a function that advances the bar. Any thread may call it."""
    if not shown:
        yield lambda amount: None
        return
    console = Console(stderr=True, force_jupyter=False)
    columns = (*Progress.get_default_columns()[:2], MofNCompleteColumn(), TimeElapsedColumn())
    with Progress(*columns, console=console, redirect_stdout=False, redirect_stderr=False) as bar:
        task = bar.add_task(description, total=total)
        yield lambda amount: bar.advance(task, amount)
