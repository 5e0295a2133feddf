"""The outcome model at the rows that anchor it, and whether an L allows it."""

from __future__ import annotations

import math
from functools import cached_property

import numpy as np

from opebounds.errors import InfeasibleError, listing
from opebounds.estimation.study import Study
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
    def model(self) -> Cones:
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
        found[at_least] = self.model.smallest_lipschitz(at_least)
        return found[at_least]

    def fits(self, lipschitz: float) -> bool:
        slope = self.slope(lipschitz)
        return slope < math.inf and slope <= lipschitz * (1 + 1e-9)

    def _repaired(self, lipschitz: float) -> Floats:
        """The midpoint of the model's envelopes, which is L-Lipschitz, and the model where that
        is."""

        def midpoint() -> Floats:
            points = self.study.space.locate(self.rows, self.study.log.played[self.rows])
            below, above = self.model.bounds(points, [lipschitz])
            middle: Floats = np.clip(below[0], self.values.min(), None) / 2
            middle += np.clip(above[0], None, self.values.max()) / 2
            return middle

        key = (*self._key, lipschitz, self._checked.step)
        return self.study.cache.get(key, midpoint, 8 * len(self.rows))

    def within(self, action: int, lipschitz: float) -> Floats:
        """Values that L allows. A user's model is refused, where the default one is repaired."""
        if self.fits(lipschitz):
            return self.values
        if self.study.settings.outcome_model is not None:
            raise too_steep(self.study, {action: self.slope(lipschitz)})
        return self._repaired(lipschitz)

    def cones(self, values: Floats, without_fold: int | None = None) -> Cones | None:
        if without_fold is None:
            unchanged = values is self.values and self._checked.step == 1
            return self.model if unchanged else Cones(self._everywhere, values)
        others = np.flatnonzero(self.study.folds.of_row[self.rows] != without_fold)
        return Cones(self._index(others), values[others]) if len(others) else None


def too_steep(study: Study, slopes: dict[int, float]) -> InfeasibleError:
    slope, labels = max(slopes.values()), listing(study.log.actions[a] for a in slopes)
    cure = f"The smallest L that fits is {slope:.6g}: raise lipschitz, or use a smoother model"
    if slope == math.inf:
        cure = "No L fits, since it breaks the metric's directions or varies at no distance"
    return InfeasibleError(
        f"outcome_model is steeper than lipschitz allows for {labels}. {cure}", slope
    )
