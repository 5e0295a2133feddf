"""One policy's robust value at any radius: its bounds and interval, with or without overlap."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from opebounds.errors import InputError
from opebounds.estimation.bracket import Estimate, critical
from opebounds.estimation.intervals import LOWER, UPPER, Scores
from opebounds.estimation.question import Question
from opebounds.inputs.arrays import Floats
from opebounds.robust.kl import Atoms, Solution, Utility
from opebounds.robust.limits import RobustLimit
from opebounds.robust.localised import localised
from opebounds.robust.measure import Measure

ESTIMATORS = ("one_step", "snipw", "ldr")
FEWEST_TAIL_ROWS = 10
"""Where the worst case rests on fewer rows, the sample cannot speak for the lower tail."""
TAIL_DOUBT = 4.0
"""Calibrated on Gaussian rewards, to keep the level at radii up to 3."""


@dataclass(frozen=True)
class Answer(Estimate):
    scores: tuple[Scores, Scores] | None = None
    """The limits, linearised, where that is sound."""


class RobustValue:
    def __init__(self, question: Question, lipschitz: Floats, estimator: str) -> None:
        self.question, self.study = question, question.study
        self.lipschitz, self.measure = lipschitz, Measure(question, lipschitz, estimator)
        question.expect_repeats()
        self.plain = question.at(lipschitz)
        self.low, self.high = self.study.settings.reward_range
        if estimator == "ldr" and question.weighting.bounds.cells:
            raise InputError('estimator="ldr" needs known full overlap; "one_step" does not')

    def estimate(self, radius: float) -> Estimate:
        found, bracket = self.at(radius, self.question.options.level), None
        if found.scores and self.study.share < 1:
            bracket = self.study.inference.bracket(*found.scores)
        bias = found.allowance[0] + self.plain.allowance[0], self.plain.allowance[1]
        return Estimate(
            found.lower, found.upper, found.ci, found.possible, bracket, bias, found.note
        )

    def at(self, radius: float, level: float) -> Answer:
        plain = self.plain
        if radius == 0:
            limits = self.question.limits(self.lipschitz)
            return Answer(plain.lower, plain.upper, plain.ends, plain.possible, scores=limits)
        answer = (
            self._two_valued(radius, level) if self._is_two_valued else self._general(radius, level)
        )
        # Different estimators of one mean differ by noise, which must not make the value rise.
        top = plain.ci[1] if level <= self.question.options.level else math.inf
        return replace(
            answer,
            lower=min(answer.lower, plain.lower),
            upper=min(answer.upper, plain.upper),
            possible=(self.low, min(self.high, top)),
        )

    @cached_property
    def _is_two_valued(self) -> bool:
        reward = self.study.log.reward
        return math.isfinite(self.high - self.low) and bool(
            ((reward == self.low) | (reward == self.high)).all()
        )

    def _two_valued(self, radius: float, level: float) -> Answer:
        """The robust value is then a rising function of the mean, and the interval maps through
        it."""

        def solve(mean: float) -> Solution:
            share = min(max((mean - self.low) / (self.high - self.low), 0), 1)
            return Atoms(np.array([self.low, self.high]), np.array([1 - share, share])).solve(
                radius
            )

        limits, means = self.question.limits(self.lipschitz), (self.plain.lower, self.plain.upper)
        assert self.plain.bracket
        lower, upper, start, stop = map(solve, (*means, *self.plain.bracket.interval(level)))
        fitted = lower.value, upper.value, (start.value, stop.value)
        if not (start.alpha and stop.alpha and lower.alpha and upper.alpha):
            rate = -math.expm1(-radius)
            note = (
                "At this radius the worst case can remove every success from a rate of "
                f"{rate:.1%} or less. Try a smaller radius."
            )
            return Answer(*fitted, note=note if lower.value == self.low else None)
        linear = []
        for scores, mean, solution in zip(limits, means, (lower, upper), strict=True):
            slope = Utility.at(solution, radius).chord(self.low, self.high)[1]
            linear.append(scores.affine(solution.value - slope * mean, slope))
        return Answer(*fitted, scores=(linear[0], linear[1]))

    def _general(self, radius: float, level: float) -> Answer:
        lowest, highest = self.measure.atoms
        lower = lowest.solve(radius)
        upper = lower if highest is lowest else highest.solve(radius)
        if lower.value > upper.value:
            lower, upper = upper, lower
        if lower.alpha and upper.alpha:
            answer = self._regular(lower, upper, radius, level)
        else:
            start = self._lone_end(lowest, lower, radius, LOWER, level)
            stop = self._lone_end(highest, upper, radius, UPPER, level)
            answer = Answer(lower.value, upper.value, (start, stop))
        if self.measure.estimator == "ldr":
            answer = self._localised(answer, radius, level)
        return self._allow_for_tail(answer, self.measure.tail_rows(lower), radius)

    def _regular(self, lower: Solution, upper: Solution, radius: float, level: float) -> Answer:
        first = RobustLimit.at(self.measure, lower, radius, LOWER)
        if lower is upper and not self.question.weighting.interval.cells:
            second = replace(first, side=UPPER)
        else:
            second = RobustLimit.at(self.measure, upper, radius, UPPER)
        gap = second.estimate(radius) - first.estimate(radius)
        ci = first.end(radius, level, gap), second.end(radius, level, gap)
        scores = first.linearised(radius), second.linearised(radius)
        return Answer(lower.value, upper.value, ci, scores=scores)

    def _lone_end(
        self, atoms: Atoms, solution: Solution, radius: float, side: int, level: float
    ) -> float:
        """One end of the interval, where a bound has reached the least atom or is infinite."""
        if solution.alpha:
            return RobustLimit.at(self.measure, solution, radius, side).end(radius, level)
        if side == LOWER or not math.isfinite(solution.value) or not atoms.reach:
            return solution.value
        # The truth may fall just short of that edge, at one of the temperatures that lead up to it.
        ends = [solution.value]
        for nearer in (fraction * atoms.reach for fraction in (0.99, 0.9, 0.7, 0.4)):
            if (found := atoms.solve(nearer)).alpha:
                ends.append(RobustLimit.at(self.measure, found, nearer, side).end(radius, level))
        return min(max(ends), self.plain.ci[1])

    def _localised(self, answer: Answer, radius: float, level: float) -> Answer:
        weighting = self.question.weighting
        if (found := localised(weighting.bounds, radius)) is None:
            return replace(answer, note="The localised equation has no root; snipw stands in.")
        value, margin = found[0], found[1] * critical(level, self.study.inference.units)
        # Mass behind the cap on weights still needs the general interval.
        start, stop = answer.ends if weighting.interval.cells else (value, value)
        return Answer(value, value, (min(start, value - margin), max(stop, value + margin)))

    def _allow_for_tail(self, answer: Answer, rows: float, radius: float) -> Answer:
        """A sample understates the tail that it has not seen, the more so the larger the radius and
        the fewer the rows in the worst case."""
        lower, upper, (start, stop) = answer.lower, answer.upper, answer.ends
        if rows < FEWEST_TAIL_ROWS and lower > self.low:
            note = (
                "At this radius the worst case rests on the lowest few rewards, so only "
                "reward_range bounds it from below."
            )
            return Answer(lower, upper, (self.low, stop), note=note)
        doubt = TAIL_DOUBT * radius / math.sqrt(rows)
        allowance = (lower - start) * doubt if start < lower and doubt else 0.0
        scores = answer.scores if doubt < 0.25 else None
        return replace(
            answer, ends=(start - allowance, stop), allowance=(allowance, 0.0), scores=scores
        )
