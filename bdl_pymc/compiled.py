"""The one way in which this package compiles a function."""

import sys
from collections.abc import Callable
from typing import Any

import numba
from numba.core import event


def kernel(function: Callable[..., Any] | None = None, /, **options: Any) -> Any:
    """`numba.njit` with a disk cache and no GIL.

    Kernels that call each other share a file, since the cache misses edits to a callee elsewhere.
    """
    if function is None:
        return lambda function: kernel(function, **options)
    # Left unset, fastmath is inherited from a compiled caller, such as PyTensor's, and then cached.
    options.setdefault("fastmath", False)
    options |= {"nogil": True, "error_model": "numpy"}
    try:
        return numba.njit(cache=True, **options)(function)
    except RuntimeError:  # neither the install nor the user's cache folder can be written
        return numba.njit(**options)(function)


class _CompileNotice(event.Listener):
    """Explain the pause, once. Loading from the cache raises no such event."""

    given = False

    def on_start(self, started: Any) -> None:
        module = started.data["dispatcher"].py_func.__module__ or ""
        if module.startswith("bdl_pymc") and not self.given:
            self.given = True
            print("Compiling kernels for this task, once for all nets.", file=sys.stderr)

    def on_end(self, ended: Any) -> None:
        """Nothing to add."""


event.register("numba:compile", _CompileNotice())
