"""Where the passes over a log run: here, one part at a time, or on a Dask cluster."""

from __future__ import annotations

import collections
import os
import pickle
import sys
import tempfile
import weakref
from array import array
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, Protocol, TypeVar

import numpy as np

from opebounds.errors import InputError, printable

_Result = TypeVar("_Result")
Deal = Callable[..., Mapping[int, Any]]
"""From an item to something for each of several piles, by number."""


class Executor(Protocol):
    threads: int | None
    """For each task, unless the user says otherwise."""

    def map(self, work: Callable[..., _Result], *items: Iterable[Any]) -> Iterator[_Result]:
        """As the built-in. A pile or a Dask partition among the items is loaded first."""

    def deal(self, work: Deal, piles: int, items: Iterable[Any]) -> list[Any]:
        """Piles that stay out of this process's memory. Each loads as a list, in any order."""


def executor_for(scheduler: Any, dask_input: bool) -> Executor:
    if scheduler is None and dask_input and (distributed := sys.modules.get("distributed")):
        try:
            scheduler = distributed.get_client()
        except ValueError:
            return Local()
    if scheduler is None:
        return Local()
    try:
        from opebounds.parts.cluster import Cluster
    except ImportError as error:
        raise InputError(
            f"a scheduler needs Dask: pip install 'opebounds[dask]' ({error})"
        ) from None
    return Cluster(scheduler)


class Local:
    threads: int | None = None

    def map(self, work: Callable[..., _Result], *items: Iterable[Any]) -> Iterator[_Result]:
        for arguments in zip(*items, strict=True):
            yield work(*(x.compute() if hasattr(x, "compute") else x for x in arguments))

    def deal(self, work: Deal, piles: int, items: Iterable[Any]) -> list[Any]:
        spill, places = _Spill(), collections.defaultdict[int, "array[int]"](lambda: array("q"))
        for hands in self.map(work, items):
            for pile, hand in hands.items():
                places[pile].extend(spill.write(hand))
            del hands
        return [_Pile(spill, places[pile]) for pile in range(piles)]


class _Spill:
    """A temporary file with no name, which goes when this does, however the process ends."""

    def __init__(self) -> None:
        self._file = tempfile.TemporaryFile()  # noqa: SIM115
        weakref.finalize(self, self._file.close)

    def write(self, thing: Any) -> tuple[int, int]:
        start = self._file.seek(0, os.SEEK_END)
        try:
            pickle.dump(thing, self._file, pickle.HIGHEST_PROTOCOL)
            self._file.flush()
        except OSError as error:
            raise InputError(
                f"the log's parts cannot be written to {printable(tempfile.gettempdir())}: "
                f"{error.strerror}; set TMPDIR to a folder with room for them"
            ) from error
        return start, self._file.tell() - start

    def read(self, start: int, size: int) -> Any:
        # A map has no file position for threads to fight over.
        return pickle.loads(np.memmap(self._file, np.uint8, "r", start, size).data)


class _Pile:
    def __init__(self, spill: _Spill, places: array[int]) -> None:
        self._spill, self._places = spill, places

    def compute(self) -> list[Any]:
        return list(map(self._spill.read, self._places[::2], self._places[1::2]))
