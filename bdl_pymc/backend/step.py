"""The conjugate Gibbs sampler as a PyMC step method."""

import queue
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from typing import Any, ClassVar

import numpy as np
import pytensor.tensor as pt
from pymc.backends.ndarray import NDArray
from pymc.step_methods.compound import BlockedStep

Chain = Iterator[np.ndarray]  # blocks (n, F) of consecutive draws


class Interrupted(Exception):
    """PyMC takes Ctrl-C as the end of one chain only. This carries it out of `pm.sample`."""


class ConjugateGibbs(BlockedStep):
    """Updates all Dirichlets at once, from chains whose sweeps run in compiled blocks.

    `entries` gives, for each Dirichlet in the model's order, the flat CPT entries that it holds.
    """

    name = "conjugate_gibbs"
    stats_dtypes_shapes: ClassVar[dict[str, Any]] = {"sweeps": (np.int64, [])}

    def __init__(
        self,
        vars: Sequence[Any],
        *,
        entries: Mapping[str, np.ndarray],
        chains: Sequence[Chain],
        thin: int,
        **_: Any,
    ) -> None:
        self.vars, self._entries, self._chains = list(vars), entries, iter(chains)
        self._stats = [{"sweeps": thin}]
        self.steps_left = 0
        self.failed = False  # a chain raised an error, as opposed to being interrupted

    def setup_chain(self, rng: np.random.Generator, tune: int, draws: int) -> None:
        if self.steps_left:
            raise Interrupted
        self.steps_left = tune + draws
        self._points = self._as_points(next(self._chains))

    def step(self, point: dict[str, np.ndarray]) -> tuple[dict[str, np.ndarray], list[Any]]:
        try:
            point = next(self._points)
        except Exception:
            self.failed = True
            raise
        self.steps_left -= 1
        return point, self._stats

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
