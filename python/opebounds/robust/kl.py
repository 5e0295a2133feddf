"""The least mean within a KL radius of a distribution on atoms: the one solver behind all
estimators."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from opebounds.inputs.arrays import Floats, dot


class Solution(NamedTuple):
    value: float
    alpha: float
    """The dual temperature: infinite at radius 0, and 0 where all mass has moved to the least
    atom."""


class Atoms:
    """A distribution. Masses need not sum to 1, and atoms may be infinite."""

    def __init__(self, values: Floats, masses: Floats) -> None:
        held = masses > 0
        values, masses = values[held], masses[held] / masses[held].sum()
        self.least = float(values.min())
        # Moving all mass off infinite atoms costs this much of the radius.
        finite = values < math.inf
        self._toll = 0.0 if finite.all() else -math.log(masses[finite].sum() or 1e-320)
        self._unit, self._mean = 0.0, 0.0
        if math.isfinite(self.least):
            gaps, self._masses = values[finite] - self.least, masses[finite] / masses[finite].sum()
            gaps /= (widest := float(gaps.max())) or 1.0
            centre = dot(self._masses, gaps)
            spread = math.sqrt(dot(self._masses, np.square(gaps - centre))) or 1.0
            self._z, self._unit, self._mean = gaps / spread, widest * spread, centre / spread
            self.reach = self._toll - math.log(min(self._masses[gaps == 0].sum(), 1.0))
            """The radius from which the answer is the least atom."""

    def solve(self, radius: float) -> Solution:
        if not math.isfinite(self.least):
            return Solution(self.least, 0.0)
        if radius < self._toll:
            return Solution(math.inf, 0.0)
        if radius == self._toll:
            return Solution(self.least + self._unit * self._mean, math.inf)
        if radius >= self.reach or not self._unit:
            return Solution(self.least, 0.0)
        radius -= self._toll
        # The divergence grows with the tilt, so Newton's steps can be kept within a bracket.
        low, high, tilt = 0.0, math.inf, math.sqrt(2 * radius)
        for _ in range(2000):
            log_total, mean, variance = self._tilted(tilt)
            excess = -tilt * mean - log_total - radius
            low, high = (low, tilt) if excess > 0 else (tilt, high)
            step = excess / (tilt * variance) if tilt * variance > 1e-300 else math.inf
            # The value is stationary in the tilt, so its error is the square of this.
            if abs(step) <= 1e-7 * tilt or high - low <= 1e-9 * tilt or tilt > 1e290:
                break
            newton = tilt - step
            if max(low, tilt / 16) < newton < min(high, 16 * tilt):
                tilt = newton
            else:
                tilt = (
                    16 * low if high == math.inf else math.sqrt(low) * math.sqrt(high) or high / 16
                )
        return Solution(
            self.least + self._unit * min(max((-log_total - radius) / tilt, 0), self._mean),
            self._unit / tilt,
        )

    def _tilted(self, tilt: float) -> tuple[float, float, float]:
        """The log of the tilted masses' total, and their mean and variance."""
        if tilt * self._mean < 0.01:
            # Near a total of 1, its logarithm would lose the digits that a small radius needs.
            change = self._masses * np.expm1(-tilt * self._z)
            log_total, masses = math.log1p(change.sum()), self._masses + change
        else:
            masses = self._masses * np.exp(-tilt * self._z)
            log_total = math.log(masses.sum())
        total = math.exp(log_total)
        masses *= self._z
        mean = float(masses.sum()) / total
        return log_total, mean, dot(masses, self._z) / total - mean * mean


class Utility(NamedTuple):
    """The concave transform of rewards whose mean gives the robust value at one temperature.

    It is `alpha (1 - exp(-(r - centre) / alpha))`, which stays near `r - centre` for a large alpha.
    """

    centre: float
    alpha: float

    def __call__(self, rewards: Floats | float) -> Floats:
        # Rewards this far below the centre have no mass, or the centre would not lie so high.
        exponent = np.minimum((self.centre - np.asarray(rewards)) / self.alpha, 60)
        return np.where(np.isneginf(rewards), -math.inf, -self.alpha * np.expm1(exponent))

    def slope(self, reward: float) -> float:
        return math.exp(min((self.centre - reward) / self.alpha, 60))

    def chord(self, low: float, high: float) -> tuple[float, float]:
        """The intercept and slope of the line that it lies above from `low` to `high`."""
        slope = float(self(high) - self(low)) / (high - low) if high < math.inf else 0.0
        return float(self(low)) - slope * low, slope

    def value(self, mean: float, radius: float) -> float:
        if mean >= self.alpha:
            return math.inf
        return self.centre - self.alpha * (math.log1p(-mean / self.alpha) + radius)

    @classmethod
    def at(cls, solution: Solution, radius: float) -> Utility:
        """Centred so that its mean is 0 at the solution."""
        return cls(solution.value + solution.alpha * radius, solution.alpha)
