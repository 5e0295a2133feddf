"""Confidence limits on a robust value, from scores of the utility at one temperature."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace

import numpy as np

from opebounds.estimation.bracket import two_ended
from opebounds.estimation.intervals import LOWER, UPPER, Scores
from opebounds.robust.kl import Solution, Utility
from opebounds.robust.measure import Measure
from opebounds.robust.moments import Moments


@dataclass(frozen=True)
class RobustLimit:
    """Scores whose expectation lies on one side of the mean utility."""

    measure: Measure
    side: int
    utility: Utility
    scores: Scores

    @classmethod
    def at(cls, measure: Measure, solution: Solution, radius: float, side: int) -> RobustLimit:
        utility = Utility.at(solution, radius)
        return cls(measure, side, utility, _scores(measure, utility, side))

    def linearised(self, radius: float) -> Scores:
        """Scores of the robust value itself."""
        return self.scores.affine(self.utility.value(0.0, radius), 1.0)

    def estimate(self, radius: float) -> float:
        if np.isinf(self.scores.own).any():
            return -self.side * math.inf
        return self.utility.value(self.measure.study.inference.estimate(self.scores), radius)

    def end(self, radius: float, level: float, gap: float = 0.0) -> float:
        """This side's end of the interval, where the two sides' estimates lie `gap` apart."""
        inference = self.measure.study.inference.transformed(lambda rewards: self.utility(rewards))
        limit = inference.limit(self.scores, self.side)
        # Only the part of the gap that is not noise may loosen the test.
        clear = gap / math.sqrt(limit.variance) - 3 if 0 < limit.variance < math.inf else 0.0
        margin = limit.margin(two_ended(level, inference.units, clear if clear > 0 else 0.0))
        return self.utility.value(limit.estimate - self.side * margin, radius)


def _scores(measure: Measure, utility: Utility, side: int) -> Scores:
    question, study, (low, high) = measure.question, measure.study, (measure.low, measure.high)
    split, part = question.unreached(measure.lipschitz)[side == UPPER]
    if part is not None and side == LOWER and low == -math.inf and question.cap_is_idle:
        split, part = question.weighting.bounds, None
    y = utility(study.log.reward)
    scores = split.weighted(y)
    if not split.blind and measure.masses.any():
        intercept = float((measure.masses * y).sum())
        if measure.estimator != "snipw":
            intercept, slopes = Moments.of(study).project(y, measure.masses)
            scores.own[:] += np.einsum("i,ij->j", slopes, measure.correction(split))
        scores.own[:] += intercept * split.correction(None)
    if part is None:
        return scores

    # The utility is concave, so a chord lies below it and a tangent above, and both are linear.
    unbounded = np.isinf(part.own).any()
    if side == LOWER and (low == -math.inf or unbounded):
        return replace(scores, own=np.full(len(y), -math.inf))
    if side == LOWER:
        intercept, slope = utility.chord(low, high)
    elif unbounded:
        return replace(scores, own=scores.own + utility.alpha * split.unreached)
    else:
        share = study.inference.mean(split.unreached)
        touch = study.inference.estimate(part) / share if share > 0.01 else utility.centre
        touch = min(max(touch, utility.centre - 3 * utility.alpha, low), high)
        slope = utility.slope(touch)
        intercept = float(utility(touch)) - slope * touch
    return replace(scores, own=scores.own + intercept * split.unreached).plus(part, slope)
