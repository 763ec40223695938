"""The fast case of `ConjugateGibbs`, for `fit`: nothing else moves, so the sweeps run ahead.

They run in compiled blocks, a chain to a thread, and each step hands PyMC the next draw.
"""

import queue
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from typing import Any

import numpy as np
import pytensor.tensor as pt
from pymc.backends.ndarray import NDArray

Chain = Iterator[np.ndarray]  # blocks (n, F) of consecutive draws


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


@contextmanager
def running(
    chains: Sequence[Chain], cores: int, advance: Callable[[float], None]
) -> Iterator[list[Chain]]:
    """The same chains, worked ahead on `cores` threads.

    The kernels release the GIL. Threads, unlike PyMC's processes, need no second import of PyMC
    and no message for each draw, which would cost more than the sweep itself.
    """
    stop = threading.Event()

    def reported(chain: Chain) -> Chain:
        for block in chain:
            advance(len(block))
            yield block

    def produce(chain: Chain, blocks: queue.SimpleQueue) -> None:
        try:
            while not stop.is_set() and (block := next(chain, None)) is not None:
                blocks.put(block)
        finally:
            blocks.put(None)

    def consume(blocks: queue.SimpleQueue, work: Future) -> Chain:
        while (block := blocks.get()) is not None:
            yield block
        work.result()

    if min(cores, len(chains)) == 1:
        yield [reported(chain) for chain in chains]
        return
    with ThreadPoolExecutor(cores) as pool:
        try:
            queues: list[queue.SimpleQueue] = [queue.SimpleQueue() for _ in chains]
            yield [
                consume(blocks, pool.submit(produce, reported(chain), blocks))
                for chain, blocks in zip(chains, queues, strict=True)
            ]
        finally:
            stop.set()
