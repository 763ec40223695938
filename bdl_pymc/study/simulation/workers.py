"""Running a race's replicates: in this process, under joblib, or on a dask cluster."""

from collections.abc import Iterator

import joblib
import numpy as np

from bdl_pymc.errors import BDLError
from bdl_pymc.study.simulation.race import Race

Batch = list[dict[str, np.ndarray]]
_BATCHES = 100
_CONNECT_SECONDS = 10


def run_batches(race: Race, replicates: int, cores: int, scheduler: str | None) -> Iterator[Batch]:
    """The replicates' results in order, a few at a time."""
    size = -(-replicates // _BATCHES)
    batches = [range(first, min(first + size, replicates)) for first in range(0, replicates, size)]
    if scheduler is not None:
        return _on_cluster(race, batches, scheduler)
    parallel = joblib.Parallel(min(cores, len(batches)), return_as="generator", max_nbytes=None)
    return parallel(joblib.delayed(race.run)(batch) for batch in batches)


def _on_cluster(race: Race, batches: list[range], address: str) -> Iterator[Batch]:
    try:
        from distributed import Client
    except ImportError:
        raise BDLError('A scheduler needs dask: pip install "bdl-pymc[dask]".') from None
    if not isinstance(address, str) or not address.strip():
        raise BDLError(f'`scheduler` is an address, such as "tcp://host:8786", not {address!r}.')
    try:
        client = Client(address, timeout=_CONNECT_SECONDS, set_as_default=False)
    except (OSError, ValueError) as error:
        raise BDLError(f"Cannot reach a dask scheduler at {address}: {error}") from None
    with client:
        for future in client.map(race.run, batches, pure=False):
            yield future.result()
