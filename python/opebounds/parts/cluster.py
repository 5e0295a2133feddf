"""The executor on Dask, whose scheduler does the shuffling and runs again whatever is lost."""

from __future__ import annotations

import collections
import pickle
import weakref
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import partial
from typing import Any, TypeVar

import dask.dataframe
import distributed
import pandas as pd
import pyarrow as pa
from dask.base import is_dask_collection
from dask.delayed import delayed

from opebounds.errors import InputError, printable
from opebounds.parts.executors import Deal

_Result = TypeVar("_Result")

PATIENCE = 10
"""Seconds to wait for the scheduler."""


class Cluster:
    threads: int | None = 1

    def __init__(self, scheduler: Any) -> None:
        self._client = scheduler
        if isinstance(scheduler, distributed.Client):
            return
        if not isinstance(scheduler, str) and not hasattr(scheduler, "scheduler_address"):
            raise InputError(f"scheduler is {scheduler!r}; expected a Dask client or an address")
        try:
            self._client = distributed.Client(scheduler, timeout=PATIENCE, set_as_default=False)
        except (OSError, ValueError) as error:
            raise InputError(
                f"no Dask scheduler answers at {printable(scheduler)}: {error}"
            ) from None
        weakref.finalize(self, self._client.close)

    def map(self, work: Callable[..., _Result], *items: Iterable[Any]) -> Iterator[_Result]:
        # Enough in flight to keep every worker busy, and no more, since items and results are
        # large.
        window, running = (
            4 * max(sum(self._client.nthreads().values()), 2),
            collections.deque[Any](),
        )
        for arguments in zip(*items, strict=True):
            running.append(self._client.compute(_task(work, arguments), optimize_graph=False))
            if len(running) >= window:
                yield running.popleft().result()
        while running:
            yield running.popleft().result()

    def deal(self, work: Deal, piles: int, items: Iterable[Any]) -> list[Any]:
        tasks = [_task(partial(_deal_as_table, work), [item]) for item in items]
        with self._client.as_current():
            table = dask.dataframe.from_delayed(tasks, meta=_table({}), verify_meta=False)
            divisions = [*range(piles), piles - 1]
            dealt = self._client.persist(
                table.set_index("pile", divisions=divisions, shuffle_method="p2p")
            )
        return [_task(_from_table, [part]) for part in distributed.futures_of(dealt)]


class _Opaque:
    """Keeps Dask from taking an argument apart in search of tasks."""

    def __init__(self, value: Any) -> None:
        self.value = value


def _task(work: Callable[..., Any], arguments: Iterable[Any]) -> Any:
    wrapped = [
        x if is_dask_collection(x) or isinstance(x, distributed.Future) else _Opaque(x)
        for x in (work, *arguments)
    ]
    return delayed(_run, pure=False)(*wrapped)


def _run(*wrapped: Any) -> Any:
    work, *arguments = (x.value if isinstance(x, _Opaque) else x for x in wrapped)
    return work(*arguments)


def _table(hands: Mapping[int, Any]) -> Any:
    blobs = pa.array([pickle.dumps(hand) for hand in hands.values()], pa.large_binary())
    numbers = pd.Series(list(hands), dtype="int64")
    return pd.DataFrame({"pile": numbers, "hand": pd.arrays.ArrowExtensionArray(blobs)})


def _deal_as_table(work: Deal, item: Any) -> Any:
    return _table(work(item))


def _from_table(table: Any) -> list[Any]:
    return [pickle.loads(blob) for blob in table["hand"]]
