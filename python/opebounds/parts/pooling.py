"""What was found on independent parts of a log, added up into what holds for the whole."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from opebounds.estimation.bracket import Bracket, Estimate, Limit
from opebounds.inputs.arrays import Floats
from opebounds.results.base import Deferred

AVERAGED = "The parts' intervals could only be averaged, which is wider than in memory."


class Pool:
    """Numbers are averaged by each part's share of the weight, counts are summed, and truths, sets
    and notes are united. Anything made of those is pooled piece by piece."""

    def __init__(self, shares: Floats, level: float) -> None:
        self.shares, self.level = shares / shares.sum(), level

    def __call__(self, found: Sequence[Any]) -> Any:
        match first := found[0]:
            case Estimate():
                return self._estimate(found)
            case Bracket():
                gap = self._noise([bracket.gap_variance for bracket in found])
                return dataclasses.replace(self._fields(found), gap_variance=gap)
            case Limit():
                return self._limit(found)
            case bool() | str() | None:
                return next(filter(None, found), first)
            case int():
                return sum(found)
            case float():
                return sum(
                    (share * x for share, x in zip(self.shares.tolist(), found, strict=True))
                )
            case np.ndarray():
                return np.einsum("i,i...", self.shares, np.array(found))
            case Deferred():
                return Deferred(self([float(x) for x in found]))
            case frozenset():
                return frozenset().union(*found)
            case list() | tuple():
                pooled = map(self, zip(*found, strict=True))
                return getattr(first, "_make", type(first))(pooled)
        return self._fields(found)

    def _fields(self, found: Sequence[Any]) -> Any:
        return type(found[0])(*self([list(vars(x).values()) for x in found]))

    def _noise(self, variances: Sequence[float]) -> float:
        return float((self.shares**2 * variances).sum())

    def _limit(self, found: Sequence[Limit]) -> Limit:
        variances, growths = np.array([[x.variance, x.growth] for x in found]).T
        variance, growth = self._noise(variances), self._noise(growths)
        if 0 < variance < math.inf:
            # A heavy row lies in one part, and its skew must not be averaged away.
            growth = max(growth, self._noise(variances * self.shares * growths) / variance)
        return Limit(self([float(x.estimate) for x in found]), variance, growth)

    def _estimate(self, found: Sequence[Estimate]) -> Estimate:
        brackets = [x.bracket for x in found]
        mean: Estimate = self._fields([dataclasses.replace(x, bracket=None) for x in found])
        if None in brackets:
            # Each end errs outward on average, and the average errs less than any one part.
            return dataclasses.replace(mean, note=" ".join(filter(None, [mean.note, AVERAGED])))
        bracket = self(brackets)
        (start, stop), (below, above) = bracket.interval(self.level), mean.allowance
        return dataclasses.replace(mean, ends=(start - below, stop + above), bracket=bracket)
