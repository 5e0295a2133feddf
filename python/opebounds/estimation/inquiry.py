"""A question put to a whole log, which may be in memory or in parts."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable
from typing import TypeVar

from opebounds.estimation.bracket import Estimate
from opebounds.estimation.objections import objection
from opebounds.estimation.question import Question
from opebounds.inputs.arrays import Floats

_Found = TypeVar("_Found")

PRECISION = 1.02
"""A breakdown is found to within this factor, and never overstated."""


class Inquiry:
    """Figures come through `gather`. Checks, grids and words need no more than `sample`, which in
    memory is the whole log."""

    parts = 1
    halvings = 1
    """How many steps of a bisection to try in one `gather`."""

    def __init__(self, sample: Question) -> None:
        self.sample, self.study, self.level = sample, sample.study, sample.options.level

    def gather(self, work: Callable[[Question], _Found]) -> _Found:
        """What `work` finds on the whole log. It may be sent to other processes."""
        return work(self.sample)

    def objection(self, actions: Iterable[int], lipschitz: Floats) -> str | None:
        return objection(self.study, self.sample.by_mass(actions), lipschitz, self.level)

    def tolerance(self, lipschitz: Floats, estimate: Estimate) -> float:
        """How far the bounds may lie from those of the whole log in memory."""
        return 0.0

    def last_true(
        self, holds: Callable[[list[float]], list[bool]], start: float, stop: float, tiny: float
    ) -> float:
        """Bisects between a number at which a claim holds and one, perhaps infinite, at which it
        fails."""

        def probes(start: float, stop: float, depth: int) -> list[float]:
            if not (depth and stop > start * PRECISION and start < 1e99 and stop > tiny):
                return []
            middle = (4 * start or 1.0) if stop == math.inf else (start * stop) ** 0.5 or stop / 8
            return [*probes(start, middle, depth - 1), middle, *probes(middle, stop, depth - 1)]

        while tried := probes(start, stop, self.halvings):
            for x, true in zip(tried, holds(tried), strict=True):
                if not true:
                    stop = x
                    break
                start = x
        return start
