"""From summed scores to a confidence interval. These few numbers are all that parts of a log need
to share."""

from __future__ import annotations

import math
from dataclasses import dataclass
from statistics import NormalDist

import numpy as np

from opebounds.estimation.settings import Range
from opebounds.inputs.arrays import Floats

NORMAL = NormalDist()


@dataclass(frozen=True)
class Limit:
    """An estimate whose expectation lies on a known side of the truth."""

    estimate: float
    variance: float = 0.0
    growth: float = 0.0
    """How fast the variance would grow if the truth lay farther out."""

    def margin(self, z: float) -> float:
        return float(score_margin(z, self.variance, self.growth))


@dataclass(frozen=True)
class Bracket:
    """A limit on each side of one value."""

    low: Limit
    high: Limit
    gap_variance: float
    units: int
    """The independent rows or clusters behind them."""

    def interval(self, level: float) -> Range:
        """An interval for one value between the two expectations (Imbens and Manski, 2004)."""
        low, high = self.low, self.high
        gap, spread = high.estimate - low.estimate, math.sqrt(max(low.variance, high.variance))
        # Only the part of the gap that is not noise may loosen the test.
        clear = max(gap - 2 * math.sqrt(self.gap_variance), 0)
        z = two_ended(level, self.units, clear / spread if 0 < spread < math.inf else 0.0)
        ends = low.estimate - low.margin(z), high.estimate + high.margin(z)
        if low.estimate <= high.estimate:
            return ends
        # Noise crossed the estimates. The interval must not collapse with them.
        middle = (low.estimate + high.estimate) / 2
        return min(ends[0], middle - low.margin(z) / 2), max(ends[1], middle + high.margin(z) / 2)


@dataclass(frozen=True)
class Estimate:
    """Bounds on one value, and its confidence interval."""

    lower: float
    upper: float
    ends: Range
    possible: Range = (-math.inf, math.inf)
    bracket: Bracket | None = None
    """What gave `ends`, where the value is close enough to a sum of scores."""
    allowance: Range = (0.0, 0.0)
    """For bias on each side, which adding up parts does not shrink as it does noise."""
    note: str | None = None

    @property
    def ci(self) -> Range:
        """The ends, within what is possible, and wide enough to hold the bounds."""
        (start, stop), (low, high) = self.ends, self.possible
        return min(max(start, low), high, self.lower), max(min(stop, high), low, self.upper)


INFEASIBLE = Estimate(math.nan, math.nan, (math.nan, math.nan))


def score_margin(z: float, variance: Floats | float, growth: Floats | float) -> Floats:
    """The shift that is z standard errors, measured at the shifted truth."""
    half = z * z * growth / 2
    return np.asarray(half + np.sqrt(z * z * variance + half * half))


def two_ended(level: float, units: int, gap: float) -> float:
    """`critical`, with a fifth of a one-sided error rate held back for the choices, such as the
    number of neighbours, that the scores take as fixed."""
    return max(critical(level, units, gap), critical(1 - 0.8 * (1 - level), units, math.inf))


def critical(level: float, units: int, gap: float = 0.0) -> float:
    """Two-sided where the gap, in standard errors, is 0, and one-sided where it is wide."""
    low, z = NORMAL.inv_cdf(level), -NORMAL.inv_cdf((1 - level) / 2)
    for _ in range(40):
        middle = (low + z) / 2
        covers = NORMAL.cdf(-middle - gap) + NORMAL.cdf(-middle) <= 1 - level
        low, z = (low, middle) if covers else (middle, z)
    if not 2 <= units < 400:
        return z
    from scipy.special import stdtrit

    return -float(stdtrit(units - 1, NORMAL.cdf(-z)))
