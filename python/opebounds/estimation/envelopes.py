"""The outcome model's envelopes on cells that the weights do not reach."""

from __future__ import annotations

import math
from collections.abc import Iterator
from functools import cached_property

import numpy as np

from opebounds.errors import InfeasibleError, listing
from opebounds.estimation import band
from opebounds.estimation.intervals import LOWER, UPPER
from opebounds.estimation.settings import Options
from opebounds.estimation.study import Study
from opebounds.estimation.weighting import Cells, Split
from opebounds.geometry.index import Cones, Index
from opebounds.inputs import arrays
from opebounds.inputs.arrays import Floats, Ints

MOST_CHECKED = 8192
"""With many columns, `method="nearest"` checks smoothness on this many rows, to stay
near-linear."""


class Surface:
    """One family's model, at the rows that anchor it: those that support it, or that played it."""

    def __init__(self, study: Study, family: int, on_played: bool, nearest: bool) -> None:
        self.study, self.family, self.nearest = study, family, nearest
        self.on_played = on_played or study.space.joined
        self._key = ("surface", family, self.on_played)

    @cached_property
    def rows(self) -> Ints:
        support = self.study.log.support
        if self.on_played or support is None:
            return self.study.played(self.family)
        return np.flatnonzero(support[:, self.family])

    @cached_property
    def values(self) -> Floats:
        study = self.study
        if not study.space.joined:
            return study.outcomes.fitted(self.rows, self.family)
        values = np.empty(len(self.rows))
        for action, rows in enumerate(study.folds.by_action):
            if len(rows):
                values[rows] = study.outcomes.fitted(rows, action)
        return values

    @cached_property
    def _everywhere(self) -> Index:
        return self._index(slice(None))

    def _index(self, part: arrays.Rows) -> Index:
        rows, study = self.rows[part], self.study
        # Named by its rows, so that actions with the same support share it.
        key = arrays.digest(rows)
        return study.index(key, len(rows), lambda: study.space.locate(rows, study.log.played[rows]))

    @cached_property
    def _checked(self) -> slice:
        thin = self.nearest and len(self.study.space.distance.kinds) > 8
        return slice(None, None, -(-len(self.rows) // MOST_CHECKED) if thin else 1)

    @cached_property
    def _model(self) -> Cones:
        """The unrepaired model, on the rows where its smoothness is checked."""
        index = self._everywhere if self._checked.step == 1 else self._index(self._checked)
        return Cones(index, self.values[self._checked])

    def slope(self, at_least: float) -> float:
        """The model's steepest slope, or `at_least` if that is more. Earlier searches are
        reused."""
        at_least = min(at_least, arrays.LARGEST)
        found: dict[float, float] = self.study.once((*self._key, "slope", self._checked.step), dict)
        for floor, slope in list(found.items()):
            if floor <= at_least or slope > floor:
                return max(slope, at_least)
        found[at_least] = self._model.smallest_lipschitz(at_least)
        return found[at_least]

    def fits(self, lipschitz: float) -> bool:
        slope = self.slope(lipschitz)
        return slope < math.inf and slope <= lipschitz * (1 + 1e-9)

    def repaired(self, lipschitz: float) -> Floats:
        """The midpoint of the model's envelopes, which is L-Lipschitz, and the model where that
        is."""

        def midpoint() -> Floats:
            points = self.study.space.locate(self.rows, self.study.log.played[self.rows])
            below, above = self._model.bounds(points, [lipschitz])
            middle: Floats = np.clip(below[0], self.values.min(), None) / 2
            middle += np.clip(above[0], None, self.values.max()) / 2
            return middle

        key = (*self._key, lipschitz, self._checked.step)
        return self.study.kept(key, 8 * len(self.rows), midpoint)

    def cones(self, values: Floats, without_fold: int | None = None) -> Cones | None:
        if without_fold is None:
            unchanged = values is self.values and self._checked.step == 1
            return self._model if unchanged else Cones(self._everywhere, values)
        others = np.flatnonzero(self.study.folds.of_row[self.rows] != without_fold)
        return Cones(self._index(others), values[others]) if len(others) else None


class Envelopes:
    """`below` and `above` for a split's cells, at each row of a grid with a column for each
    action."""

    def __init__(self, split: Split, options: Options) -> None:
        self.split, self.study, self.options = split, split.study, options
        self.repaired: dict[int, None] = {}
        """The actions whose default model had to be flattened."""
        self._last: Surface | None = None

    def surface(self, action: int) -> Surface:
        family = self.study.space.family(action)
        if self._last is None or self._last.family != family:
            self._last = Surface(
                self.study, family, self.split.blind, self.options.method == "nearest"
            )
        return self._last

    def infeasible(self, lipschitz: Floats) -> InfeasibleError | None:
        """The error for a user's model that is too steep. The default model is repaired instead."""
        if self.study.settings.outcome_model is None or self.options.method == "band":
            return None
        surfaces = ((a, self.surface(a)) for a in self.split.bounded_actions(lipschitz))
        steep = {a: own.slope(lipschitz[a]) for a, own in surfaces if not own.fits(lipschitz[a])}
        return too_steep(self.study, steep) if steep else None

    def totals(self, grid: Floats) -> tuple[Floats, Floats]:
        """The unreached part of the lower and of the upper bound."""
        inference, totals = self.study.inference, np.zeros((2, len(grid)))
        for cells in self.split.cells:
            for places, steps, below, above in self.of(cells, grid[:, cells.action]):
                mass = cells.mass[places] * inference.weights[cells.rows[places]]
                for total, side, envelope in zip(
                    totals, (LOWER, UPPER), (below, above)[:: cells.sign], strict=True
                ):
                    total[steps] += _weighted_sums(envelope, mass, side)
        return totals[0] / inference.rows, totals[1] / inference.rows

    def of(
        self, cells: Cells, lipschitz: Floats
    ) -> Iterator[tuple[arrays.Rows, Ints, Floats, Floats]]:
        """In pieces: places among the cells, steps of the grid, and a table of each envelope."""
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
            self.repaired[action] = None
            yield np.array([step]), surface.repaired(float(lipschitz[step]))


def too_steep(study: Study, slopes: dict[int, float]) -> InfeasibleError:
    slope, labels = max(slopes.values()), listing(study.log.actions[a] for a in slopes)
    cure = f"The smallest L that fits is {slope:.6g}: raise lipschitz, or use a smoother model"
    if slope == math.inf:
        cure = "No L fits, since it breaks the metric's directions or varies at no distance"
    return InfeasibleError(
        f"outcome_model is steeper than lipschitz allows for {labels}. {cure}", slope
    )


def _ends(low: float, high: float, count: int) -> tuple[Floats, Floats]:
    return np.broadcast_to(low, (1, count)), np.broadcast_to(high, (1, count))


def _weighted_sums(table: Floats, mass: Floats, side: int) -> Floats:
    """Any mass on an unbounded cell leaves the whole bound infinite, whatever its sign."""
    finite = np.isfinite(table)
    if finite.all():
        return np.asarray(np.einsum("ij,j->i", table, mass))
    sums = np.einsum("ij,j->i", np.where(finite, table, 0), mass)
    return np.where((~finite & (mass != 0)).any(axis=1), -side * math.inf, sums)
