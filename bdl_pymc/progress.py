"""A progress bar on stderr."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from rich.progress import Progress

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
    bar = _Bar(description, total)
    timer = threading.Timer(delay, bar.start)
    timer.start()
    try:
        if not delay:
            timer.join()
        yield bar.advance
    finally:
        timer.cancel()
        timer.join()
        bar.stop()


class _Bar:
    """Counts from the first, but loads rich only if it comes to be shown."""

    def __init__(self, description: str, total: float | None) -> None:
        self._description, self._total, self._done = description, total, 0.0
        self._shown: Progress | None = None
        self._lock = threading.Lock()

    def start(self) -> None:
        from rich.console import Console
        from rich.progress import MofNCompleteColumn, Progress, TimeElapsedColumn

        console = Console(stderr=True, force_jupyter=False)
        count = [] if self._total is None else [MofNCompleteColumn()]
        columns = (*Progress.get_default_columns()[:2], *count, TimeElapsedColumn())
        shown = Progress(
            *columns,
            console=console,
            transient=self._total is None and console.is_terminal,  # it says nothing once done
            redirect_stdout=False,
            redirect_stderr=False,
        )
        with self._lock:
            self._task = shown.add_task(self._description, total=self._total)
            shown.advance(self._task, self._done)
            self._shown = shown
        shown.start()

    def advance(self, amount: float) -> None:
        with self._lock:
            self._done += amount
            if self._shown:
                self._shown.advance(self._task, amount)

    def stop(self) -> None:
        if self._shown:
            self._shown.stop()
