"""The table that every learner maximises: a score for each row and action."""

from __future__ import annotations

import math

import numpy as np

from opebounds.estimation.objections import objection
from opebounds.estimation.pools import pooled_limits
from opebounds.estimation.study import Study
from opebounds.geometry.index import Cones, Index
from opebounds.inputs import arrays
from opebounds.inputs.arrays import Floats, Ints
from opebounds.robust.kl import Atoms, Utility
from opebounds.robust.moments import Moments

LEVEL = 0.9
"""Of the limits on unsupported cells, which hold at all contexts at once."""


class ScoreTables:
    """Doubly robust scores where the log reaches, and lower confidence limits where it does not."""

    def __init__(self, study: Study, lipschitz: Floats) -> None:
        self.study, log = study, study.log
        cap = study.cap
        self.inverse = np.minimum(1 / study.propensity, cap)
        self.reached = np.zeros((len(log), len(log.actions)))
        if log.logging_policy is not None:
            for block in arrays.blocks(*self.reached.shape):
                logging = log.logging_policy.block(block)
                self.reached[block] = (
                    logging > 0 if cap == math.inf else np.minimum(cap * logging, 1)
                )
        elif log.support is not None:
            self.reached[:] = log.support
        # A score must be finite. With no stated floor, the worst reward seen deters well enough.
        low, high = study.settings.reward_range
        self.ends = low if low > -math.inf else float(log.reward.min()), high
        self.limits = np.full(self.reached.shape, max(self.ends[0], study.settings.mean_range[0]))
        for action in range(len(log.actions)):
            rows = np.flatnonzero(self.reached[:, action] < 1)
            if (
                len(rows)
                and study.can_bound(action, lipschitz[action])
                and not objection(study, [action], lipschitz)
            ):
                self.limits[rows, action] = np.maximum(
                    self.limits[rows, action], self._limit(rows, action, lipschitz[action])
                )

    def _limit(self, rows: Ints, action: int, lipschitz: float) -> Floats:
        study, family = self.study, self.study.space.family(action)
        pools = study.once(
            ("pools", family, lipschitz), lambda: pooled_limits(study, family, lipschitz, LEVEL)
        )
        if not (usable := np.isfinite(pools.lower)).any():
            return np.full(len(rows), -math.inf)
        cones = Cones(
            Index(pools.centres[usable], study.space.distance, study.threads.runner),
            pools.lower[usable],
        )
        return np.asarray(cones.bounds(study.space.locate(rows, action), [lipschitz])[0][0])

    def table(self, utility: Utility | None, continuum: bool = True) -> Floats:
        """Scores of the reward or of a utility. Without `continuum` they use no regression."""
        study, every = self.study, slice(0, len(self.reached))
        y, floor = study.log.reward, self.limits
        if utility is not None:
            intercept, slope = (
                utility.chord(*self.ends) if self.ends[0] < self.ends[1] else (0.0, 0.0)
            )
            y, floor = utility(y), intercept + slope * floor
        if not self.reached.any():
            control = floor
        elif utility is None:
            control = study.outcomes.crossed_table(every)
        elif continuum:
            moments = Moments.of(study)
            intercept, slopes = moments.project(y, np.full(len(y), 1 / len(y)))
            control = intercept + np.einsum("i,ijk->jk", slopes, moments.predictions(every))
        else:
            control = np.full(floor.shape, y.mean())
        table: Floats = floor + self.reached * (control - floor)
        table[np.arange(len(y)), study.log.played] += self.inverse * (
            y - arrays.pick(control, study.log.played)
        )
        return table * study.inference.weights[:, None]

    def utility(self, chosen: Ints | None, rows: Ints, radius: float) -> Utility:
        """At the temperature of a policy's worst case on some rows; by default, of the logger's."""
        log, weights = self.study.log, self.study.inference.weights[rows]
        masses = (
            weights
            if chosen is None
            else weights * self.inverse[rows] * (chosen == log.played[rows])
        )
        spread = float(log.reward.std()) or 1.0
        solution = Atoms(log.reward[rows], masses if masses.any() else np.ones(len(rows))).solve(
            radius
        )
        # At the edge the temperature is 0, and scores would see nothing but the least reward.
        return Utility.at(
            solution._replace(alpha=max(solution.alpha, spread / 4)), min(radius, 2.0)
        )
