"""A log that stays in its files, or on its cluster."""

from __future__ import annotations

import itertools
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import numpy as np

from opebounds.errors import InputError, printable
from opebounds.inputs import arrays, frames
from opebounds.inputs.actions import list_actions
from opebounds.inputs.arrays import Floats, Labels
from opebounds.inputs.log import Log
from opebounds.parts.executors import executor_for
from opebounds.parts.form import Form, Stored, load
from opebounds.parts.pieces import Piece, pieces_of
from opebounds.readers import files
from opebounds.readers.layout import Layout, StoredPolicy, log_arguments
from opebounds.readers.table import Table

PART_BYTES = 500e6
FEWEST_PART_ROWS = 1000
SMALLEST_DEFAULT_PART = 20_000
MOST_PARTS = 10_000
PIECE_CELLS = 8_000_000


def scan_log(
    source: Any, *, part_rows: int | None = None, scheduler: Any = None, **columns: Any
) -> LargeLog:
    """A log too large for memory, which an `Evaluator` takes in random parts.

    Args:
        source: Parquet files, as a file, a folder, a glob or a list of them; or a Dask frame.
        part_rows: Rows in each part. By default, as many as need about 500 MB.
        scheduler: A Dask client, or a scheduler's address. Without one, parts are taken here, one
            at a time; a Dask frame goes to the current client if there is one.
        columns: As for `read_log`.
    """
    return LargeLog(source, Layout(**columns), part_rows, scheduler)


class LargeLog:
    """Made by `scan_log`. Its rows get shuffled, so a policy is a function of contexts, a fitted
    classifier, or columns named by `policy`."""

    def __init__(self, source: Any, layout: Layout, part_rows: int | None, scheduler: Any) -> None:
        layout.require_names()
        self._recipe, from_dask = (source, layout, part_rows, scheduler), frames.is_dask(source)
        if part_rows is not None:
            part_rows = arrays.whole(part_rows, "part_rows", FEWEST_PART_ROWS, 10**9)
        self.executor = executor_for(scheduler, from_dask)
        pieces = self.pieces({})
        surveys = list(self.executor.map(partial(_survey, layout), pieces))
        if not (seen := [survey for survey in surveys if survey]):
            raise InputError("the log has no rows")
        self._rows = sum(survey.rows for survey in seen)
        self.reward_outline = np.concatenate([survey.rewards for survey in seen])
        """A few rewards that show their range, and whether all are 0 or 1."""
        labels = {label for survey in seen for label in survey.labels}
        known = tuple(sorted(set(map(str, labels)) if str in map(type, labels) else labels))
        first = next(itertools.compress(pieces, surveys))
        (header,) = self.executor.map(partial(_first_row, layout, known), [first])
        table = header.get("logging_policy", header["support"])
        actions = list_actions(header.get("actions"), known, table)
        self.form = Form(layout, known, actions, from_dask)
        self.parts = -(-self._rows // (part_rows or default_part_rows(layout, len(actions))))
        if self.parts > MOST_PARTS:
            raise InputError(
                f"the log's {self._rows:,} rows would make {self.parts:,} parts, and the limit is "
                f"{MOST_PARTS:,}; raise part_rows"
            )

    def __reduce__(self) -> tuple[type[LargeLog], tuple[Any, ...]]:
        return LargeLog, self._recipe

    def __len__(self) -> int:
        return self._rows

    def __repr__(self) -> str:
        return f"LargeLog({len(self):,} rows in {self.parts:,} parts, {len(self.actions)} actions)"

    @property
    def actions(self) -> Labels:
        return self.form.actions.labels

    @property
    def played_labels(self) -> Labels:
        return self.form.known

    def pieces(self, stored: Stored) -> list[Piece]:
        source, layout = self._recipe[:2]
        width = len(source.columns) if frames.is_dask(source) else _parquet_width(source)
        starts = [layout.logging_prefix, layout.support_prefix]
        starts += [policy.column or policy.prefix for policy in stored.values()]
        expected = [*layout.names, *(start for start in starts if start is not None)]
        return list(pieces_of(source, expected, layout.encoding, PIECE_CELLS // width))

    def policy(self, prefix: str | None = None, *, column: str | None = None) -> StoredPolicy:
        """A policy stored beside the log: in columns named by a prefix and each action, or in one
        column of chosen actions."""
        if [isinstance(prefix, str), isinstance(column, str)].count(True) != 1:
            raise InputError("give one of prefix and column, as text")
        return StoredPolicy(prefix, column)

    @cached_property
    def fingerprint(self) -> str:
        """A hash of the rows, in any order. It is comparable under one version of Polars."""
        return f"{sum(self.executor.map(self.form.hash, self.pieces({}))) % 2**64:016x}"

    @contextmanager
    def located(
        self, check: Callable[[Log, dict[str, Any]], object], stored: Stored
    ) -> Iterator[None]:
        """A shuffled row's number means nothing, so `check` looks for the fault in the files."""
        try:
            yield
        except InputError as error:
            if not re.match(r"(\w+|\w+ column .*?): row \d+", str(error)):
                raise
            list(self.executor.map(partial(self.form.check, check, stored), self.pieces(stored)))
            raise InputError(re.sub(r"row \d+", "a row", str(error), count=1)) from None


def default_part_rows(layout: Layout, actions: int) -> int:
    """From the measured peak of a row, when every action has to be bounded."""
    row_bytes = 300 + 40 * len(layout.context or ()) + 70 * actions
    return max(int(PART_BYTES / row_bytes), SMALLEST_DEFAULT_PART)


@dataclass(frozen=True)
class _Survey:
    rows: int
    labels: list[Any]
    rewards: Floats


def _survey(layout: Layout, piece: Piece) -> _Survey | None:
    assert layout.action and layout.reward
    table = Table(piece)
    table.load([layout.action, layout.reward], may_be_empty=True)
    if not len(table):
        return None
    reward = table.numbers(layout.reward).to_numpy()
    outline = reward[[reward.argmin(), reward.argmax(), np.argmax((reward != 0) & (reward != 1))]]
    return _Survey(len(table), table.labels(layout.action).unique().to_list(), outline)


def _first_row(layout: Layout, known: Labels, piece: Piece) -> dict[str, Any]:
    first = next(part for part in piece if part.rows)
    table = load(layout, {}, [replace(first, frame=first.frame.head(1))])
    assert table is not None
    return log_arguments(table, layout, known)


def _parquet_width(source: files.Paths) -> int:
    paths = files.find(source)
    for path in paths:
        if files.format_of(path) != "parquet":
            raise InputError(f"{printable(path)} is not Parquet, which a log in parts must be")
    return len(files.open_part(paths[0], (), "").names)
