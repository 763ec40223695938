"""The fast case of `ConjugateGibbs`, for `fit`: nothing else moves, so the sweeps run ahead.

They run in compiled blocks, a chain to a thread, and each step hands PyMC the next draw.
"""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import pytensor.tensor as pt
from pymc.backends.ndarray import NDArray

from bdl_pymc.backend.threads import Chain


class Interrupted(Exception):
    """PyMC takes Ctrl-C as the end of one chain only. This carries it out of `pm.sample`."""


class DrawsAhead:
    """The chains' draws as points. `entries` gives each variable's places in a draw."""

    def __init__(self, entries: Mapping[str, np.ndarray], chains: Sequence[Chain]) -> None:
        self._entries, self._chains = entries, iter(chains)
        self.steps_left = 0
        self.failed = False  # a chain raised an error, as opposed to being interrupted

    def start_chain(self, length: int) -> None:
        if self.steps_left:
            raise Interrupted
        self.steps_left = length
        self._points = self._as_points(next(self._chains))

    def next_point(self) -> dict[str, np.ndarray]:
        try:
            point = next(self._points)
        except Exception:
            self.failed = True
            raise
        self.steps_left -= 1
        return point

    def _as_points(self, chain: Chain) -> Iterator[dict[str, np.ndarray]]:
        for block in chain:
            tables = [block.take(entries, axis=1) for entries in self._entries.values()]
            for values in zip(*tables, strict=True):
                yield dict(zip(self._entries, values, strict=True))


class PointRecorder(NDArray):
    """Stores each point as one vector, `theta`.

    The default recorder compiles a function for every net, and PyMC's conversion of hundreds of
    labelled variables takes longer than sampling them.
    """

    @classmethod
    def of(cls, model: Any, size: int) -> "PointRecorder":
        return cls(
            model=model,
            vars=[pt.dvector("theta")],
            fn=lambda *values: [np.concatenate(values, axis=None)],
            var_shapes={"theta": (size,)},
            var_dtypes={"theta": np.float64},
        )

    def setup(self, draws: int, chain: int, sampler_vars: Any = None) -> None:
        # PyMC gives each chain a shallow copy, which would share these with the other chains.
        self.samples: dict[str, np.ndarray] = {}
        self._stats = None
        super().setup(draws, chain, sampler_vars)
