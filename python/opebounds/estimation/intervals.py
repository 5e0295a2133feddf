"""From per-row scores to limits. Sample weights and clusters are handled here alone."""

from __future__ import annotations

import copy
import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from opebounds.estimation.bracket import Bracket, Limit
from opebounds.estimation.settings import Range
from opebounds.inputs.arrays import Floats, Ints, dot

LOWER, UPPER = 1, -1
"""A side, as the sign that turns it into a lower bound."""
SORTED_ROWS = 1 << 15


@dataclass(frozen=True)
class Scores:
    """An estimate that is linear in the rewards: the mean of `own`, weighted, plus that of
    `lent`."""

    own: Floats
    weight: Floats
    """The coefficient of each row's reward in its own score."""
    lent: Floats | float = 0.0
    """What each row's centred reward adds as other rows' neighbour."""
    lent_weight: Floats | float = 0.0
    unseen_variance: float = 0.0
    """Variance of the sum of scores that a few heavy rows hide by happening to lie near the
    mean."""
    heaviness: float = 0.0
    """The expected size of a typical heavy coefficient, in case none turned up."""

    def affine(self, shift: float, slope: float) -> Scores:
        return Scores(np.full(len(self.own), shift), np.zeros(len(self.own))).plus(self, slope)

    def plus(self, other: Scores, times: float = 1.0) -> Scores:
        return Scores(
            self.own + times * other.own,
            self.weight + times * other.weight,
            self.lent + times * other.lent,
            self.lent_weight + times * other.lent_weight,
            self.unseen_variance + times**2 * other.unseen_variance,
            max(self.heaviness, abs(times) * other.heaviness),
        )


class _Skew(NamedTuple):
    """The rewards' coefficients of one sign, and the tails around the rewards that they stress."""

    sign: int
    squares: float
    cubes: float
    tails: Range


class Inference:
    def __init__(
        self, rewards: Floats, limits: Range, weights: Floats | None, clusters: Ints | None
    ) -> None:
        self.rewards, self.limits, self.clusters = rewards, limits, clusters
        self.rows, self._even = len(rewards), weights is None
        self.weights = np.ones(self.rows) if weights is None else weights / weights.mean()
        self.units = int(np.count_nonzero(self._by_unit(self.weights) > 0))

    def mean(self, values: Floats) -> float:
        return float(self._weighted(values).mean())

    def estimate(self, scores: Scores) -> float:
        return self.mean(scores.own) + float(np.sum(scores.lent)) / self.rows

    def variance(self, own: Floats, lent: Floats | float = 0.0) -> float:
        """The variance of a weighted mean of `own`, plus the mean of `lent`."""
        if self.units < 2:
            return math.inf
        influence = self._weighted(own - self.mean(own))
        influence += lent
        influence = self._by_unit(influence)
        return dot(influence, influence) / self.rows**2 * self.units / (self.units - 1)

    def limit(self, scores: Scores, side: int) -> Limit:
        return self._limits(scores)[side]

    def bracket(self, lower: Scores, upper: Scores) -> Bracket:
        if lower is upper:
            both = self._limits(lower)
            return Bracket(both[LOWER], both[UPPER], 0.0, self.units)
        low, high, gap_variance = self.limit(lower, LOWER), self.limit(upper, UPPER), 0.0
        if math.isfinite(high.estimate - low.estimate):
            gap_variance = self.variance(upper.own - lower.own, upper.lent - lower.lent)
        return Bracket(low, high, gap_variance, self.units)

    def transformed(self, rising: Callable[[Floats], Floats]) -> Inference:
        """The same for a rising function of the rewards."""
        other, (values, counts) = copy.copy(self), self._histogram
        low, high = rising(np.array(self.limits)).tolist()
        other.rewards, other.limits = rising(self.rewards), (low, high)
        other._histogram = rising(values), counts
        return other

    def _by_unit(self, values: Floats) -> Floats:
        return values if self.clusters is None else np.asarray(np.bincount(self.clusters, values))

    def _weighted(self, values: Floats) -> Floats:
        return values if self._even else self.weights * values

    def _limits(self, scores: Scores) -> dict[int, Limit]:
        """The scores as a limit on either side."""
        if np.isinf(scores.own).any():
            return {side: Limit(-side * math.inf) for side in (LOWER, UPPER)}
        estimate, skews = self.estimate(scores), self._skews(scores)
        variance = self.variance(scores.own, scores.lent) + scores.unseen_variance / self.rows**2
        return {
            side: Limit(estimate, variance, self._growth(skews, scores.heaviness, side))
            for side in (LOWER, UPPER)
        }

    def _skews(self, scores: Scores) -> list[_Skew]:
        coefficients, skews = self._weighted(scores.weight) + scores.lent_weight, []
        for sign, end in ((1, coefficients.max()), (-1, coefficients.min())):
            if not sign * end > 0:
                continue
            signed = np.maximum(coefficients, 0) if sign == 1 else -np.minimum(coefficients, 0)
            # A cluster's rows may all share one reward, so its coefficients count as one.
            sizes = self._by_unit(signed)
            squares = dot(sizes, sizes)
            centre = dot(sizes, self._by_unit(signed * self.rewards)) / max(squares, 1e-300)
            skews.append(_Skew(sign, squares, dot(sizes * sizes, sizes), self.tails(centre)))
        return skews

    def _growth(self, skews: list[_Skew], heaviness: float, side: int) -> float:
        """Rare rewards and heavy rows make a sample's variance too small just when its mean is
        off."""
        squares, cubes = sum(skew.squares for skew in skews), sum(skew.cubes for skew in skews)
        moving = sum(skew.cubes * skew.tails[skew.sign != side] for skew in skews)
        opposing = sum(skew.cubes * skew.tails[skew.sign == side] for skew in skews)
        seen = cubes / squares if cubes else 0.0
        tails = self.tails(float(self.rewards.mean())) if heaviness > seen else (0.0, 0.0)
        unseen = (heaviness - seen) * max(tails) if seen < heaviness / 2 else 0.0
        if not cubes:
            return unseen / self.rows
        # With many comparable rows the two tails offset each other, as in Wilson's interval. With
        # few, one row can hide either tail. A negative balance counts half, which errs wide.
        comparable = squares / seen**2
        balance = (moving - opposing * comparable / (comparable + 30)) / squares
        return (max(balance, balance / 2) + unseen) / self.rows

    def tails(self, centre: float) -> Range:
        """How far rewards typically lie below and above a centre, when they matter to a
        variance."""
        values, counts = self._histogram
        reach = []
        for side, end in zip((LOWER, UPPER), self.limits, strict=True):
            gaps = np.maximum(side * (centre - values), 0)
            largest, room = float(gaps.max()), abs(end - centre)
            if largest <= 1e-12 * abs(centre):
                reach.append(room if math.isfinite(room) else 0.0)
                continue
            shares = counts * np.square(gaps / largest)
            reach.append(float((shares * gaps).sum() / shares.sum()))
        return reach[0], reach[1]

    @cached_property
    def _histogram(self) -> tuple[Floats, Floats]:
        """The rewards: the extreme ones each on their own, and the rest thinned evenly."""
        rewards, ends = self.rewards, min(1024, self.rows // 2)
        some = np.sort(rewards[:: max(1, self.rows // SORTED_ROWS)])
        lowest, highest = some[:ends], some[len(some) - ends :]
        if len(some) < self.rows:
            # The sample's own extremes leave few enough candidates to sort.
            lowest = np.sort(np.r_[rewards[rewards < lowest[-1]], np.full(ends, lowest[-1])])[:ends]
            highest = np.sort(np.r_[rewards[rewards > highest[0]], np.full(ends, highest[0])])[
                -ends:
            ]
        cut = ends * len(some) // self.rows
        step = max(1, len(some) // 2048)
        middle = some[cut : len(some) - cut : step]
        each = np.full(len(middle), step * self.rows / len(some))
        return np.r_[lowest, middle, highest], np.r_[np.ones(ends), each, np.ones(ends)]
