"""The outcome model's envelopes on cells that the weights do not reach."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator
from functools import partial

import numpy as np

from opebounds.errors import InfeasibleError
from opebounds.estimation import band
from opebounds.estimation.cache import Cache
from opebounds.estimation.intervals import LOWER, UPPER
from opebounds.estimation.settings import Options
from opebounds.estimation.surface import Surface, too_steep
from opebounds.estimation.weighting import Cells, Split
from opebounds.inputs import arrays
from opebounds.inputs.arrays import Floats, Ints

SLOW_STEPS = 1e14
"""Rows squared, times actions and columns. Below this not even a scan takes hours."""
TRIAL_QUERIES = 4096
Piece = tuple[arrays.Rows, Ints, Floats, Floats]
"""Places among some cells, steps of a grid, and a table of each envelope."""


class Envelopes:
    """`below` and `above` for a split's cells, at each row of a grid with a column for each
    action."""

    def __init__(self, split: Split, options: Options, scratch: Cache) -> None:
        self.split, self.study, self.options, self._scratch = split, split.study, options, scratch
        self._last: Surface | None = None
        self._tried = False

    def surface(self, action: int) -> Surface:
        family = self.study.space.family(action)
        if self._last is None or self._last.family != family:
            self._last = Surface(
                self.study, family, self.split.blind, self.options.method == "nearest"
            )
        return self._last

    def steeper_than(self, lipschitz: Floats) -> dict[int, float]:
        """The actions whose model breaks their L, with its slope."""
        if self.options.method == "band":
            return {}
        self._refuse_if_slow(lipschitz)
        surfaces = ((a, self.surface(a)) for a in self.split.bounded_actions(lipschitz))
        return {a: own.slope(lipschitz[a]) for a, own in surfaces if not own.fits(lipschitz[a])}

    def infeasible(self, lipschitz: Floats) -> InfeasibleError | None:
        """The error for a user's model that is too steep. The default model is repaired instead."""
        if self.study.settings.outcome_model is None:
            return None
        steep = self.steeper_than(lipschitz)
        return too_steep(self.study, steep) if steep else None

    def _refuse_if_slow(self, lipschitz: Floats) -> None:
        """The core refuses one search that would take hours. A question makes many, so a sample of
        its largest is tried first, standing for them all."""
        study, actions = self.study, self.split.bounded_actions(lipschitz)
        most = len(study.log) ** 2 * len(actions) * len(study.space.distance.kinds)
        if self.options.method != "exact" or most < SLOW_STEPS or self._tried:
            return
        self._tried = True
        anchors = {action: len(self.surface(action).rows) for action in actions}
        lends = [cells for cells in self.split.cells if cells.action in anchors]
        # Each cell is searched for its bounds and its neighbours, and each anchor for the slope.
        pairs = [anchors[c.action] * (2 * len(c.rows) + anchors[c.action]) for c in lends]
        cells = lends[int(np.argmax(pairs))]
        rows = cells.rows[:: max(1, len(cells.rows) // TRIAL_QUERIES)]
        self.surface(cells.action).model.refuse_if_slow(
            study.space.locate(rows, cells.action),
            # At L = 0 there is nothing to search for, but the slope still has to be found.
            float(lipschitz[cells.action]) or arrays.LARGEST,
            sum(pairs) / anchors[cells.action] / len(rows),
            study.threads.n_jobs or 0,
        )

    def totals(self, grid: Floats) -> tuple[Floats, Floats]:
        """The unreached part of the lower and of the upper bound."""
        totals = np.zeros((2, len(grid)))
        if len(grid):
            self._refuse_if_slow(grid.min(axis=0))
        for cells in self.split.cells:
            lipschitz = grid[:, cells.action]
            key = ("totals", *self._key(cells, lipschitz), arrays.digest(cells.mass))
            totals += self._scratch.get(key, partial(self._totals, cells, lipschitz))
        return totals[0] / len(self.study.log), totals[1] / len(self.study.log)

    def _totals(self, cells: Cells, lipschitz: Floats) -> Floats:
        totals = np.zeros((2, len(lipschitz)))
        pieces = (
            self.of(cells, lipschitz) if len(lipschitz) == 1 else self._search(cells, lipschitz)
        )
        for places, steps, below, above in pieces:
            mass = cells.mass[places] * self.study.inference.weights[cells.rows[places]]
            for total, side, envelope in zip(
                totals, (LOWER, UPPER), (below, above)[:: cells.sign], strict=True
            ):
                total[steps] += _weighted_sums(envelope, mass, side)
        return totals

    def _key(self, cells: Cells, lipschitz: Floats) -> tuple[object, ...]:
        return cells.name, self.split.blind, lipschitz.tobytes()

    def of(self, cells: Cells, lipschitz: Floats) -> Iterable[Piece]:
        search = partial(self._search, cells, lipschitz)
        return self._scratch.pieces(self._key(cells, lipschitz), search, 24 * len(cells.rows))

    def _search(self, cells: Cells, lipschitz: Floats) -> Iterator[Piece]:
        study, (low, high) = self.study, self.study.settings.mean_range
        assumed = np.array([study.can_bound(cells.action, x) for x in lipschitz])
        if not assumed.all():
            yield slice(None), np.flatnonzero(~assumed), *_ends(low, high, len(cells.rows))
        folds: list[tuple[int | None, Ints]] = [(None, np.arange(len(cells.rows)))]
        if self.split.blind:
            folds = list(enumerate(study.folds.split(cells.rows)))
        for steps, values in self._models(cells.action, lipschitz, np.flatnonzero(assumed)):
            for fold, places in folds:
                if not len(places):
                    continue
                if values is None:
                    sides = band.cones(
                        study, study.space.family(cells.action), self.options.level, fold
                    )
                else:
                    sides = (
                        [cones] if (cones := self.surface(cells.action).cones(values, fold)) else []
                    )
                for block in arrays.blocks(len(places), len(steps) // 4):
                    queries = study.space.locate(cells.rows[places[block]], cells.action)
                    nearest, tolerance = self.options.method == "nearest", self.options.tolerance
                    found = [
                        c.bounds(queries, lipschitz[steps].tolist(), nearest, tolerance)
                        for c in sides
                    ]
                    below, above = (
                        (found[0][0], found[-1][1]) if found else _ends(low, high, len(queries))
                    )
                    yield places[block], steps, np.clip(below, low, high), np.clip(above, low, high)

    def _models(
        self, action: int, lipschitz: Floats, steps: Ints
    ) -> Iterator[tuple[Ints, Floats | None]]:
        """Steps of the grid that share one set of values, which are None for the band."""
        if not len(steps):
            return
        if self.options.method == "band":
            yield steps, None
            return
        surface = self.surface(action)
        fits = np.array([surface.fits(x) for x in lipschitz[steps]])
        if fits.any():
            yield steps[fits], surface.values
        for step in steps[~fits]:
            yield np.array([step]), surface.within(action, float(lipschitz[step]))


def _ends(low: float, high: float, count: int) -> tuple[Floats, Floats]:
    return np.broadcast_to(low, (1, count)), np.broadcast_to(high, (1, count))


def _weighted_sums(table: Floats, mass: Floats, side: int) -> Floats:
    """Any mass on an unbounded cell leaves the whole bound infinite, whatever its sign."""
    finite = np.isfinite(table)
    if finite.all():
        return np.asarray(np.einsum("ij,j->i", table, mass))
    sums = np.einsum("ij,j->i", np.where(finite, table, 0), mass)
    return np.where((~finite & (mass != 0)).any(axis=1), -side * math.inf, sums)
