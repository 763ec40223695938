"""Gibbs chains, worked ahead on threads."""

import queue
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager

import numpy as np

Chain = Iterator[np.ndarray]  # blocks (n, F) of consecutive draws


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
