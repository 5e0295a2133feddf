"""Threads for NumPy work, with digits that do not depend on how many there are."""

from __future__ import annotations

import functools
import os
import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import Any, TypeVar

from opebounds import _core
from opebounds.inputs import arrays

_Item = TypeVar("_Item")
_Result = TypeVar("_Result")


class Threads:
    """How many threads a job may use. None and -1 stand for all cores."""

    def __init__(self, n_jobs: int | None) -> None:
        every = n_jobs is None or (isinstance(n_jobs, int) and n_jobs == -1)
        self.n_jobs = None if every else arrays.whole(n_jobs, "n_jobs", 1, 1024)
        self.runner = _core.Runner(self.n_jobs or 0)

    def __reduce__(self) -> tuple[type[Threads], tuple[int | None]]:
        return Threads, (self.n_jobs,)

    def map(self, work: Callable[[_Item], _Result], items: Iterable[_Item]) -> Iterator[_Result]:
        """Results in order. Each item runs on one thread, so its sums keep their order."""
        items = list(items)
        count = min(self.n_jobs or _cores(), len(items))
        with serial_blas():
            if count <= 1:
                yield from map(work, items)
                return
            with ThreadPoolExecutor(count) as pool:
                # A few at a time, which bounds both memory and the wait after Ctrl-C.
                for start in range(0, len(items), 2 * count):
                    yield from pool.map(work, items[start : start + 2 * count])


def _cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


class _BlasLimit:
    """BLAS's thread count belongs to the process, so the last caller to leave restores it."""

    def __init__(self) -> None:
        from threadpoolctl import ThreadpoolController

        self.controller = ThreadpoolController()
        self.lock = threading.Lock()
        self.users = 0
        self.limiter: Any = None


@functools.cache
def _limit_of_process(pid: int) -> _BlasLimit:
    return _BlasLimit()


@contextmanager
def serial_blas() -> Iterator[None]:
    limit = _limit_of_process(os.getpid())
    with limit.lock:
        if not limit.users:
            limit.limiter = limit.controller.limit(limits=1, user_api="blas")
        limit.users += 1
    try:
        yield
    finally:
        with limit.lock:
            limit.users -= 1
            if not limit.users:
                limit.limiter.restore_original_limits()
