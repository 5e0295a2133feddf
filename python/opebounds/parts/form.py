"""Between pieces of files, the flat frames that get dealt, and logs in memory."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import polars as pl

from opebounds.inputs.actions import Actions
from opebounds.inputs.arrays import Labels
from opebounds.inputs.log import Log
from opebounds.parts.dealing import CLUSTER
from opebounds.parts.pieces import Piece
from opebounds.readers.layout import Layout, StoredPolicy, columns_for, log_arguments
from opebounds.readers.logs import located
from opebounds.readers.table import Table

Stored = Mapping[str, StoredPolicy]


@dataclass(frozen=True)
class Form:
    """Turns pieces of files into one flat frame, and such a frame into a log and its policies."""

    layout: Layout
    known: Labels
    actions: Actions
    as_pandas: bool

    def flat(self, stored: Stored, piece: Piece) -> pl.DataFrame | None:
        table = load(self.layout, stored, piece)
        return None if table is None else self._flat(stored, table)

    def _flat(self, stored: Stored, table: Table) -> pl.DataFrame:
        arguments = log_arguments(table, self.layout, self.known) | {
            role: policy.read(table, self.layout.names, self.known)
            for role, policy in stored.items()
        }
        columns = {}
        for role, value in arguments.items():
            if isinstance(value, pl.Series):
                columns[role] = value
            elif isinstance(value, pl.DataFrame):
                columns |= {f"{role}/{column.name}": column for column in value}
        # One piece's labels may all look like numbers when another's do not.
        labels = pl.col(pl.Int64, pl.Categorical).cast(pl.String)
        flat = pl.DataFrame(dict(sorted(columns.items()))).with_columns(labels)
        return flat.with_columns(pl.col(CLUSTER).hash()) if CLUSTER in flat else flat

    def restore(self, flat: pl.DataFrame, stored: Stored) -> tuple[Log, dict[str, Any]]:
        layout, arguments = self.layout, dict[str, Any]()
        for column in flat:
            role, slash, name = column.name.partition("/")
            if slash:
                arguments.setdefault(role, {})[name] = column
            else:
                arguments[role] = column
        arguments = {k: pl.DataFrame(v) if isinstance(v, dict) else v for k, v in arguments.items()}
        context = arguments.pop("context")[list(layout.context or ())]
        context = context.cast({pl.String: pl.Categorical})
        policies = {role: arguments.pop(role) for role in stored}
        arguments = layout.stated | arguments | {"actions": self.actions}
        return Log(context.to_pandas() if self.as_pandas else context, **arguments), policies

    def hash(self, piece: Piece) -> int:
        flat = self.flat({}, piece)
        return 0 if flat is None else int(flat.hash_rows().to_numpy().sum())

    def check(
        self, check: Callable[[Log, dict[str, Any]], object], stored: Stored, piece: Piece
    ) -> None:
        if (table := load(self.layout, stored, piece)) is not None:
            # Sorted files may leave a piece with no weight, which is no fault.
            flat = self._flat(stored, table)
            if "sample_weight" in flat and not (flat["sample_weight"] != 0).any():
                flat = flat.drop("sample_weight")
            with located(table):
                check(*self.restore(flat, stored))


def load(layout: Layout, stored: Stored, piece: Piece) -> Table | None:
    table = Table(piece)
    table.load(columns_for(table, layout, stored.values()), may_be_empty=True)
    return table if len(table) else None
