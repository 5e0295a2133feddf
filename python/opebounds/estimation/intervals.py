"""From per-row scores to limits. Sample weights and clusters are handled here alone."""

from __future__ import annotations

import copy
import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from opebounds.estimation.bracket import Bracket, Limit
from opebounds.estimation.settings import Range
from opebounds.inputs.arrays import Floats, Ints

LOWER, UPPER = 1, -1
"""A side, as the sign that turns it into a lower bound."""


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


class Inference:
    def __init__(
        self, rewards: Floats, limits: Range, weights: Floats | None, clusters: Ints | None
    ) -> None:
        self.rewards, self.limits, self.clusters = rewards, limits, clusters
        self.rows = len(rewards)
        self.weights = np.ones(self.rows) if weights is None else weights / weights.mean()
        self.units = int(np.count_nonzero(self._by_unit(self.weights)))

    def mean(self, values: Floats) -> float:
        return float((self.weights * values).mean())

    def estimate(self, scores: Scores) -> float:
        return self.mean(scores.own) + float(np.sum(scores.lent)) / self.rows

    def variance(self, own: Floats, lent: Floats | float = 0.0) -> float:
        """The variance of a weighted mean of `own`, plus the mean of `lent`."""
        if self.units < 2:
            return math.inf
        influence = self._by_unit(self.weights * (own - self.mean(own)) + lent)
        return float(np.square(influence).sum()) / self.rows**2 * self.units / (self.units - 1)

    def limit(self, scores: Scores, side: int) -> Limit:
        if np.isinf(scores.own).any():
            return Limit(-side * math.inf)
        variance = self.variance(scores.own, scores.lent) + scores.unseen_variance / self.rows**2
        return Limit(self.estimate(scores), variance, self._growth(scores, side))

    def bracket(self, lower: Scores, upper: Scores) -> Bracket:
        low, high = self.limit(lower, LOWER), self.limit(upper, UPPER)
        gap_variance = 0.0
        if math.isfinite(high.estimate - low.estimate) and lower is not upper:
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

    def _growth(self, scores: Scores, side: int) -> float:
        """Rare rewards and heavy rows make a sample's variance too small just when its mean is
        off."""
        coefficients = self.weights * scores.weight + scores.lent_weight
        squares = cubes = moving = opposing = 0.0
        for sign in (1, -1):
            signed = np.maximum(sign * coefficients, 0)
            if not signed.any():
                continue
            # A cluster's rows may all share one reward, so its coefficients count as one.
            sizes = self._by_unit(signed)
            square = sizes * sizes
            total, third = float(square.sum()), float((square * sizes).sum())
            centre = float((sizes * self._by_unit(signed * self.rewards)).sum()) / max(
                total, 1e-300
            )
            below, above = self.tails(centre)
            outward, inward = (below, above) if sign == side else (above, below)
            squares, cubes = squares + total, cubes + third
            moving, opposing = moving + third * outward, opposing + third * inward
        seen = cubes / squares if cubes else 0.0
        tails = self.tails(float(self.rewards.mean())) if scores.heaviness > seen else (0.0, 0.0)
        unseen = (scores.heaviness - seen) * max(tails) if seen < scores.heaviness / 2 else 0.0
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
        ordered = np.sort(self.rewards)
        step, ends = max(1, self.rows // 2048), min(1024, self.rows // 2)
        middle = ordered[ends : self.rows - ends : step]
        values = np.concatenate([ordered[:ends], middle, ordered[self.rows - ends :]])
        return values, np.r_[np.ones(ends), np.full(len(middle), step), np.ones(ends)]
