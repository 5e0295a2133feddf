"""One policy's robust value less another's."""

from __future__ import annotations

import math

import numpy as np

from opebounds.estimation.bracket import Estimate
from opebounds.estimation.question import Question
from opebounds.inputs.arrays import Floats
from opebounds.robust.value import RobustValue


class RobustLead:
    def __init__(self, lead: Question, lipschitz: Floats) -> None:
        lead.expect_repeats()
        self.plain, self.inference = lead.at(lipschitz), lead.study.inference
        self.level = lead.options.level
        self.values = [
            RobustValue(q, lipschitz, "one_step" if q.study is lead.study else "snipw")
            for q in (lead.policy, lead.baseline)
        ]
        split = lead.weighting.bounds
        self.same = not (split.cells or split.raw_weight.any() or lead.contrast.less_logged)

    @classmethod
    def of(cls, lead: Question, lipschitz: Floats) -> RobustLead:
        return lead.answers.get(("robust", lipschitz.tobytes()), lambda: cls(lead, lipschitz))

    def at(self, radius: float) -> Estimate:
        if radius == 0 or self.same:
            return self.plain
        # Should the limits not be linear, two separate intervals must hold together.
        ours, theirs = (value.at(radius, (1 + self.level) / 2) for value in self.values)
        lower, upper = _less((ours.lower, ours.upper), (theirs.lower, theirs.upper))
        if not (
            ours.scores
            and theirs.scores
            and all(np.isfinite(s.own).all() for s in (*ours.scores, *theirs.scores))
        ):
            return Estimate(lower, upper, _less(ours.ci, theirs.ci))
        bracket = self.inference.bracket(
            ours.scores[0].plus(theirs.scores[1], -1), ours.scores[1].plus(theirs.scores[0], -1)
        )
        ends = bracket.interval(self.level)
        below, above = self.plain.allowance
        allowance = below + ours.allowance[0], above + theirs.allowance[0]
        return Estimate(lower, upper, ends, bracket=bracket, allowance=allowance)


def _less(a: tuple[float, float], b: tuple[float, float]) -> tuple[float, float]:
    low, high = a[0] - b[1], a[1] - b[0]
    return -math.inf if math.isnan(low) else low, math.inf if math.isnan(high) else high
