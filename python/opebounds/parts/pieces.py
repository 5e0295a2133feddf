"""Files or a Dask frame, in pieces small enough to read."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import polars as pl

from opebounds.errors import InputError
from opebounds.inputs.frames import is_dask
from opebounds.readers import files
from opebounds.readers.files import Part, spelling

Piece = Any
"""A list of parts of files, or a Dask task that gives one."""


def pieces_of(source: Any, expected: Sequence[str], encoding: str, rows: int) -> Iterator[Piece]:
    """About `rows` at a time, in order. A Dask frame keeps its own partitions, and computes only
    the columns that start with something expected."""
    if is_dask(source):
        from dask.delayed import delayed

        found = [
            [c for c in source.columns if spelling(str(c)).startswith(spelling(start))]
            for start in expected
        ]
        if all(found):
            source = source[list(dict.fromkeys(itertools.chain(*found)))]
        for number, partition in enumerate(source.to_delayed()):
            yield delayed(_as_parts)(number, partition)
        return
    waiting: list[Part] = []
    for path in files.find(source):
        for part in files.open_parts(path, expected, encoding, rows):
            if waiting and sum(own.rows for own in waiting) + part.rows > rows:
                yield waiting
                waiting = []
            waiting.append(part)
    yield waiting


def _as_parts(number: int, partition: Any) -> list[Part]:
    try:
        frame = pl.from_pandas(partition)
    except (ValueError, TypeError) as error:
        raise InputError(f"partition {number} cannot be read: {error}") from error
    return [Part(Path(f"partition {number}"), frame.lazy(), frame.columns, len(frame))]
