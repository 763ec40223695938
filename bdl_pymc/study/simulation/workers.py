"""Running a race's replicates: in this process, under joblib, or on a dask cluster."""

import math
from collections.abc import Iterator

import joblib

from bdl_pymc.errors import BDLError, warn
from bdl_pymc.progress import progress
from bdl_pymc.study.simulation.race import Race, Results

Batch = list[Results]
_BATCHES = 100  # enough to share out evenly, and to move a progress bar
_CONNECT_SECONDS = 10


def run_race(
    race: Race, replicates: int, cores: int, progressbar: bool, scheduler: str | None = None
) -> list[Results]:
    results: list[Results] = []
    with progress("Simulating", replicates, progressbar) as advance:
        for batch in _batches(race, replicates, cores, scheduler):
            results += batch
            advance(len(batch))
    if unmixed := sum(bool(result["unmixed"]) for result in results):
        warn(
            f"In {unmixed:,} of {replicates:,} replicates the evaluator's chains mixed slowly, so "
            "the losses and interval widths may be too small. Raise `draws`."
        )
    return results


def _batches(race: Race, replicates: int, cores: int, scheduler: str | None) -> Iterator[Batch]:
    """The replicates' results in order, a few at a time."""
    size = math.ceil(replicates / _BATCHES)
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
