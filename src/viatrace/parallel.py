"""One function applied to each partition, on threads or on a Dask cluster."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sized
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import replace
from functools import cache, partial
from typing import Any, TypeVar

from viatrace.errors import USES_FLAGS, InputError, option, require_extra, using_flags
from viatrace.progress import track
from viatrace.settings import Settings

S = TypeVar("S")
P = TypeVar("P")
R = TypeVar("R")

# Partitions in flight per worker: enough to keep each busy, few enough to bound memory.
BACKLOG = 2
CONNECT_TIMEOUT_S, CHECK_WORKERS_S = 10, 2


def map_partitions(
    function: Callable[[S, P], R],
    shared: S,
    partitions: Iterable[P],
    settings: Settings,
    label: str | None = None,
) -> Iterator[R]:
    """Yield `function(shared, partition)` for each partition, in order.

    `shared` is sent to each worker once. Cut partitions by the data alone, so that the output
    does not depend on the number of workers.
    """
    total = len(partitions) if isinstance(partitions, Sized) else None
    function = partial(_apply, function, USES_FLAGS.get())
    if settings.scheduler is not None:
        results = _on_cluster(function, shared, partitions, settings.scheduler)
    elif settings.threads == 1 or total == 1:
        results = (function(shared, partition) for partition in partitions)
    else:
        results = _on_threads(function, shared, partitions, settings.threads)
    yield from track(results, label, total)


def map_locally(
    function: Callable[[P], R], items: Iterable[P], settings: Settings, label: str | None = None
) -> Iterator[R]:
    """Yield `function(item)` for each item, in order, on threads even if there is a cluster."""
    local = replace(settings, scheduler=None)
    return map_partitions(lambda _, item: function(item), None, items, local, label)


def _apply(function: Callable[[S, P], R], flags: bool, shared: S, partition: P) -> R:
    with using_flags(flags):  # which neither a thread nor a worker inherits
        return function(shared, partition)


def _on_threads(
    function: Callable[[S, P], R], shared: S, partitions: Iterable[P], threads: int
) -> Iterator[R]:
    pool = ThreadPoolExecutor(threads)
    try:
        futures = (pool.submit(function, shared, partition) for partition in partitions)
        # A frame that named a failed future would keep the task's arrays alive in a cycle.
        yield from map(Future.result, _in_order(futures, threads))
    finally:
        pool.shutdown(cancel_futures=True)


def _on_cluster(
    function: Callable[[S, P], R], shared: S, partitions: Iterable[P], scheduler: Any
) -> Iterator[R]:
    client = _connect(scheduler) if isinstance(scheduler, str) else scheduler
    # A task, not scattered data: the scheduler can then make it again if a worker dies.
    held = client.submit(_Parcel.open, _Parcel(shared), pure=False)
    futures = (
        client.submit(_call, function, held, _Parcel(partition), pure=False)
        for partition in partitions
    )
    for future in _in_order(futures, max(1, sum(client.nthreads().values()))):
        yield _result(future, client)


def _result(future: Any, client: Any) -> Any:
    """Wait for a task for as long as there is a worker that could do it."""
    while True:
        try:
            return future.result(CHECK_WORKERS_S)
        except TimeoutError:
            if future.done():  # just now, or with a timeout of its own
                return future.result()
        try:
            client.wait_for_workers(1, CONNECT_TIMEOUT_S)
        except TimeoutError:
            raise InputError(
                f"{option('scheduler')}: the Dask scheduler has had no workers for "
                f"{CONNECT_TIMEOUT_S} s. Start one with `dask worker {client.scheduler.address}`."
            ) from None


def _in_order(futures: Iterator[Any], workers: int) -> Iterator[Any]:
    """The futures in order, submitted only a little ahead."""
    pending: deque[Any] = deque()
    for future in futures:
        pending.append(future)
        if len(pending) > BACKLOG * workers:
            yield pending.popleft()
    while pending:
        yield pending.popleft()


class _Parcel:
    """Hides a value from Dask, which would search tuples and lists for tasks and rebuild them."""

    def __init__(self, value: Any) -> None:
        self.value = value

    def open(self) -> Any:
        return self.value


def _call(function: Callable[[S, Any], R], shared: S, partition: _Parcel) -> R:
    return function(shared, partition.open())


@cache
def _connect(address: str) -> Any:
    require_extra("cluster", "distributed", option("scheduler"))
    from distributed import Client

    try:
        return Client(address, timeout=CONNECT_TIMEOUT_S, set_as_default=False)
    except (OSError, ValueError) as error:
        raise InputError(
            f"{option('scheduler')}: no Dask scheduler answers at {address} ({error}). "
            "Start one with `dask scheduler`, and give the address that it prints."
        ) from error
