"""A progress bar on stderr."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

PATIENCE = 2.0  # seconds; work that is usually quick shows its bar only after so long

Advance = Callable[[float], None]


@contextmanager
def progress(
    description: str, total: float | None, shown: bool, delay: float = 0.0
) -> Iterator[Advance]:
    """Yield a function that advances the bar. Any thread may call it.

    Without a `total`, the bar only shows that work goes on.
    """
    if not shown:
        yield lambda amount: None
        return
    from rich.console import Console
    from rich.progress import MofNCompleteColumn, Progress, TimeElapsedColumn

    console = Console(stderr=True, force_jupyter=False)
    count = [] if total is None else [MofNCompleteColumn()]
    columns = (*Progress.get_default_columns()[:2], *count, TimeElapsedColumn())
    bar = Progress(*columns, console=console, redirect_stdout=False, redirect_stderr=False)
    task = bar.add_task(description, total=total)
    timer = threading.Timer(delay, bar.start)
    timer.start()
    try:
        if not delay:
            timer.join()
        yield lambda amount: bar.advance(task, amount)
    finally:
        timer.cancel()
        timer.join()
        if bar.live.is_started:
            bar.stop()
