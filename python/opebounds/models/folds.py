"""The rows of a log, dealt into folds."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from opebounds.inputs import arrays
from opebounds.inputs.arrays import Ints
from opebounds.inputs.log import Log


@dataclass(frozen=True)
class Folds:
    of_row: Ints
    count: int
    by_action: list[Ints]
    """The rows on which each action was played."""

    @classmethod
    def deal(cls, log: Log, count: int, rng: np.random.Generator) -> Folds:
        """At random, and blind to actions and rewards. A cluster stays whole."""
        units = np.arange(len(log)) if log.cluster is None else log.cluster
        of_unit = rng.permutation(units.max() + 1) % count
        return cls(of_unit[units], count, arrays.grouped(log.played, len(log.actions)))

    @cached_property
    def rows(self) -> list[Ints]:
        return arrays.grouped(self.of_row, self.count)

    def split(self, rows: Ints) -> list[Ints]:
        """For each fold, the positions in `rows` of those that belong to it."""
        return arrays.grouped(self.of_row[rows], self.count)

    def without(self, fold: int) -> tuple[int, ...]:
        return tuple(other for other in range(self.count) if other != fold)

    @property
    def every(self) -> tuple[int, ...]:
        return tuple(range(self.count))
