"""Deals rows into random parts, in a way that the order of the rows cannot change.

A row's part comes from a hash of its cluster, or else of all that it holds. Equal rows would then
share a part, so they are first counted there, and their further copies go round the other parts.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import polars as pl

from opebounds.errors import InputError, listing
from opebounds.parts.executors import Executor

COPIES, CLUSTER = "copies", "cluster"


class Dealer:
    def __init__(self, parts: int, seed: int) -> None:
        self.parts, self.seed = parts, seed

    def deal(
        self, executor: Executor, read: Callable[[Any], pl.DataFrame | None], pieces: Sequence[Any]
    ) -> list[Sequence[Any]]:
        """The arguments of `collect`, each with an entry for each part."""
        homes = executor.deal(partial(self._send_home, read), self.parts, pieces)
        return [homes, executor.deal(self._send_round, self.parts, homes)]

    def collect(self, home: list[pl.DataFrame], away: list[pl.DataFrame]) -> pl.DataFrame | None:
        """One part's rows, in an order of their own."""
        hands = [self._hand(self._counted(_stack(home)), 0)] if home else []
        if not (hands := hands + away):
            return None
        rows = _stack(hands)
        places = pl.int_range(len(rows), eager=True).repeat_by(rows[COPIES]).explode()
        rows = rows.drop(COPIES)
        return rows[places.gather(self._hash(rows).gather(places).arg_sort())]

    def _hash(self, rows: pl.DataFrame) -> pl.Series:
        return rows.drop(COPIES, strict=False).hash_rows(self.seed)

    def _home(self, rows: pl.DataFrame) -> pl.Series:
        return self._hash(rows.select(CLUSTER) if CLUSTER in rows else rows) % self.parts

    def _counted(self, rows: pl.DataFrame) -> pl.DataFrame:
        """Equal rows as one. In a cluster they stay together anyway."""
        if CLUSTER in rows or self._hash(rows).n_unique() == len(rows):
            return rows
        return rows.group_by(pl.exclude(COPIES)).agg(pl.sum(COPIES))

    def _send_home(
        self, read: Callable[[Any], pl.DataFrame | None], piece: Any
    ) -> dict[int, pl.DataFrame]:
        if (rows := read(piece)) is None:
            return {}
        rows = self._counted(rows.with_columns(pl.lit(1, pl.Int64).alias(COPIES)))
        hands = rows.with_columns(home=self._home(rows)).partition_by(
            "home", as_dict=True, include_key=False
        )
        return {int(part): hand for (part,), hand in hands.items()}

    def _send_round(self, home: list[pl.DataFrame]) -> dict[int, pl.DataFrame]:
        if not home:
            return {}
        rows, hands = self._counted(_stack(home)), {}
        own = int(self._home(rows.head(1))[0])
        for step in range(1, self.parts):
            if (rows := rows.filter(pl.col(COPIES) > step)).is_empty():
                break
            hands[(own + step) % self.parts] = self._hand(rows, step)
        return hands

    def _hand(self, rows: pl.DataFrame, step: int) -> pl.DataFrame:
        """The copies that go to the part this many steps from home."""
        return rows.with_columns((pl.col(COPIES) - step + self.parts - 1) // self.parts)


def _stack(hands: list[pl.DataFrame]) -> pl.DataFrame:
    for hand in hands:
        if differing := set(hand.schema.items()) ^ set(hands[0].schema.items()):
            names = sorted({name.rpartition("/")[2] for name, _ in differing})
            raise InputError(
                f"the log's files disagree about the columns for {listing(names)}: some lack them, "
                "or hold numbers where others hold text. Name such a column as categorical"
            )
    return pl.concat(hands, rechunk=True)
