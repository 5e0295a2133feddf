"""One policy's robust value at any radius: its bounds and interval, with or without overlap."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from opebounds.errors import InputError
from opebounds.estimation.intervals import LOWER, UPPER, Scores
from opebounds.estimation.question import Fitted, Question
from opebounds.estimation.weighting import Split
from opebounds.inputs.arrays import Floats
from opebounds.robust.kl import Atoms, Solution, Utility
from opebounds.robust.localised import localised
from opebounds.robust.moments import Moments

ESTIMATORS = ("one_step", "snipw", "ldr")
FEWEST_TAIL_ROWS = 10
"""Where the worst case rests on fewer rows, the sample cannot speak for the lower tail."""


@dataclass(frozen=True)
class Answer:
    fitted: Fitted
    scores: tuple[Scores, Scores] | None = None
    """The limits, linearised, where that is sound."""
    note: str | None = None


class RobustValue:
    def __init__(self, question: Question, lipschitz: Floats, estimator: str) -> None:
        self.question, self.study = question, question.study
        self.lipschitz, self.estimator = lipschitz, estimator
        self.plain = question.at(lipschitz)
        self.low, self.high = self.study.settings.reward_range
        self._corrections: dict[int, Floats] = {}
        if estimator == "ldr" and question.weighting.bounds.cells:
            raise InputError('estimator="ldr" needs known full overlap; "one_step" does not')

    def at(self, radius: float, level: float) -> Answer:
        if radius == 0:
            return Answer(self.plain, self.question.limits(self.lipschitz))
        answer = self._two_valued(radius, level) if self._is_two_valued else self._general(radius, level)
        lower, upper, (start, stop) = answer.fitted
        # Different estimators of one mean differ by noise, which must not make the value rise.
        lower, upper = min(lower, self.plain[0]), min(upper, self.plain[1])
        start, stop = max(start, self.low), min(stop, self.high, self.plain[2][1] if level <= self.question.options.level else math.inf)
        return replace(answer, fitted=(lower, upper, (min(start, lower), max(stop, upper))))

    @cached_property
    def _is_two_valued(self) -> bool:
        reward = self.study.log.reward
        return math.isfinite(self.high - self.low) and bool(((reward == self.low) | (reward == self.high)).all())

    def _two_valued(self, radius: float, level: float) -> Answer:
        """The robust value is then a rising function of the mean, and the interval maps through it."""

        def solve(mean: float) -> Solution:
            share = min(max((mean - self.low) / (self.high - self.low), 0), 1)
            return Atoms(np.array([self.low, self.high]), np.array([1 - share, share])).solve(radius)

        limits = self.question.limits(self.lipschitz)
        ends = self.study.inference.interval(*limits, level)
        lower, upper, start, stop = (solve(mean) for mean in (*self.plain[:2], *ends))
        fitted = lower.value, upper.value, (start.value, stop.value)
        if not (start.alpha and stop.alpha and lower.alpha and upper.alpha):
            rate = -math.expm1(-radius)
            note = f"At this radius the worst case can remove every success from a rate of {rate:.1%} or less. Try a smaller radius."
            return Answer(fitted, note=note if lower.value == self.low else None)
        linear = []
        for scores, mean, solution in zip(limits, self.plain[:2], (lower, upper), strict=True):
            slope = Utility.at(solution, radius).chord(self.low, self.high)[1]
            linear.append(scores.affine(solution.value - slope * mean, slope))
        return Answer(fitted, (linear[0], linear[1]))

    def _general(self, radius: float, level: float) -> Answer:
        lowest, highest = self._atoms
        lower = lowest.solve(radius)
        upper = lower if highest is lowest else highest.solve(radius)
        if lower.value > upper.value:
            lower, upper = upper, lower
        values = lower.value, upper.value
        if lower.alpha and upper.alpha:
            first = self._linearised(lower, radius, LOWER)
            second = first if lower is upper and not self.question.weighting.interval.cells else self._linearised(upper, radius, UPPER)
            start, stop = self._end(first, radius, LOWER, level, second), self._end(second, radius, UPPER, level, first)
            scores = first[1].affine(first[0].centre - lower.alpha * radius, 1.0), second[1].affine(second[0].centre - upper.alpha * radius, 1.0)
            answer = Answer((*values, (start, stop)), scores)
        else:
            start = self._lone_end(lowest, lower, radius, LOWER, level)
            answer = Answer((*values, (start, self._lone_end(highest, upper, radius, UPPER, level))))
        if self.estimator == "ldr" and (found := localised(self.question.weighting.bounds, radius)):
            value, margin = found[0], found[1] * self.study.inference.critical(level)
            start, stop = answer.fitted[2] if self.question.weighting.interval.cells else (value, value)
            answer = Answer((value, value, (min(start, value - margin), max(stop, value + margin))))
        value, top, (start, stop) = answer.fitted
        if (rows := self._tail_rows(lower)) < FEWEST_TAIL_ROWS and value > self.low:
            note = (
                "At this radius the worst case rests on the lowest few rewards, so only "
                "reward_range bounds it from below."
            )
            return Answer((value, top, (self.low, stop)), note=note)
        # A sample understates the tail that it has not seen, the more so the larger the radius and
        # the fewer the rows in the worst case. The factor 4 comes from simulation.
        doubt = 4 * radius / math.sqrt(rows)
        if start < value and doubt:
            start -= (value - start) * doubt
        return Answer((value, top, (start, stop)), answer.scores if doubt < 0.25 else None)

    def _tail_rows(self, solution: Solution) -> float:
        """The effective number of rows under the worst case."""
        reward, masses = self.study.log.reward[self._masses > 0], self._masses[self._masses > 0]
        if self.question.weighting.bounds.cells or not len(masses):
            return math.inf
        gaps = reward - reward.min()
        tilted = masses * (np.exp(-gaps / solution.alpha) if solution.alpha else gaps == 0)
        return float(tilted.sum() ** 2 / np.square(tilted).sum())

    @cached_property
    def _masses(self) -> Floats:
        """The distribution of the rewards that the weights reach."""
        split, inference = self.question.weighting.bounds, self.study.inference
        masses = inference.weights * split.weight
        if not (total := masses.sum()):
            return masses
        masses /= total
        if self.estimator != "one_step" or split.blind:
            return masses
        moments, reached = Moments.of(self.study), 1 - inference.mean(split.unreached)
        scores = split.weight * moments.targets + self._correction(split)
        return moments.tilt(masses, np.array([inference.mean(score) for score in scores]) / reached)

    def _correction(self, split: Split) -> Floats:
        if id(split) not in self._corrections:
            self._corrections[id(split)] = Moments.of(self.study).corrections(split)
        return self._corrections[id(split)]

    @cached_property
    def _atoms(self) -> tuple[Atoms, Atoms]:
        """The distributions behind the lower and the upper bound."""
        split, reward = self.question.weighting.bounds, self.study.log.reward
        share = min(max(self.study.inference.mean(split.unreached), 0.0), 1.0) if self._masses.any() else 1.0
        if share < 1e-15:
            return (atoms := Atoms(reward, self._masses)), atoms
        masses, (below, above, weights) = (1 - share) * self._masses, self._unreached
        # For a given mean, the worst distribution puts everything at the two ends of the range.
        top = (below - self.low) / (self.high - self.low) if math.isfinite(self.high - self.low) else 0.0
        lowest = Atoms(np.r_[reward, self.low, self.high], np.r_[masses, share * (1 - top), share * top])
        return lowest, Atoms(np.r_[reward, above], np.r_[masses, share * weights])

    @cached_property
    def _unreached(self) -> tuple[float, Floats, Floats]:
        """The mean of `below`, and each `above` with its share."""
        split, (low, high) = self.question.weighting.bounds, self.study.settings.mean_range
        pieces = [
            (below[0], above[0], cells.mass[places] * self.study.inference.weights[cells.rows[places]])
            for cells in split.cells
            for places, _, below, above in self.question.envelopes.of(cells, self.lipschitz[[cells.action]])
        ]
        below, above, mass = (np.concatenate(part) for part in zip(*pieces, strict=True)) if pieces else np.zeros((3, 0))
        if not mass.sum() > 0:
            return low, np.array([high]), np.ones(1)
        below, above, mass = below[mass != 0], above[mass != 0], mass[mass != 0] / mass.sum()

        def mean(values: Floats, end: float) -> float:
            return min(max(float((mass * values).sum()), low), high) if np.isfinite(values).all() else end

        # Blind masses may be negative. One atom at their mean is no lower, by Jensen's inequality.
        return (mean(below, low), np.array([mean(above, high)]), np.ones(1)) if split.blind else (mean(below, low), above, mass)

    def _linearised(self, solution: Solution, radius: float, side: int) -> tuple[Utility, Scores]:
        """Scores whose expectation lies on one side of the mean utility."""
        utility, question = Utility.at(solution, radius), self.question
        split, part = question.unreached(self.lipschitz)[side == UPPER]
        if part is not None and side == LOWER and self.low == -math.inf and question.cap_is_idle:
            split, part = question.weighting.bounds, None
        y = utility(self.study.log.reward)
        scores = split.weighted(y)
        if not split.blind and self._masses.any():
            if self.estimator == "snipw":
                scores.own[:] += float((self._masses * y).sum()) * split.correction(None)
            else:
                intercept, slopes = Moments.of(self.study).project(y, self._masses)
                scores.own[:] += intercept * split.correction(None) + np.einsum("i,ij->j", slopes, self._correction(split))
        if part is None:
            return utility, scores
        unbounded = np.isinf(part.own).any()
        if side == LOWER and (self.low == -math.inf or unbounded):
            return utility, replace(scores, own=np.full(len(y), -math.inf))
        if side == LOWER:
            intercept, slope = utility.chord(self.low, self.high)
        elif unbounded:
            return utility, replace(scores, own=scores.own + utility.alpha * split.unreached)
        else:
            share = self.study.inference.mean(split.unreached)
            touch = self.study.inference.estimate(part) / share if share > 0.01 else utility.centre
            touch = min(max(touch, utility.centre - 3 * utility.alpha, self.low), self.high)
            slope = utility.slope(touch)
            intercept = float(utility(touch)) - slope * touch
        return utility, replace(scores, own=scores.own + intercept * split.unreached).plus(part, slope)

    def _end(self, own: tuple[Utility, Scores], radius: float, side: int, level: float, other: tuple[Utility, Scores] | None) -> float:
        utility, scores = own
        inference = self.study.inference.transformed(utility)
        limit, gap = inference.limit(scores, side), 0.0
        if other is not None and other is not own and limit.variance > 0:
            far = other[0].value(inference.estimate(other[1]), radius) if np.isfinite(other[1].own).all() else side * math.inf
            # Only the part of the gap that is not noise may loosen the test.
            gap = max(side * (far - utility.value(limit.estimate, radius)) / math.sqrt(limit.variance) - 3, 0.0)
        z = inference.two_ended(level, gap if gap == gap else 0.0)
        return utility.value(limit.estimate - side * limit.margin(z), radius)

    def _lone_end(self, atoms: Atoms, solution: Solution, radius: float, side: int, level: float) -> float:
        """One end of the interval, where a bound has reached the least atom or is infinite."""
        if solution.alpha:
            return self._end(self._linearised(solution, radius, side), radius, side, level, None)
        if side == LOWER or not math.isfinite(solution.value) or not atoms.reach:
            return solution.value
        # The truth may fall just short of that edge, at one of the temperatures that lead up to it.
        ends = [solution.value]
        for nearer in (fraction * atoms.reach for fraction in (0.99, 0.9, 0.7, 0.4)):
            if (found := atoms.solve(nearer)).alpha:
                ends.append(self._end(self._linearised(found, nearer, side), radius, side, level, None))
        return min(max(ends), self.plain[2][1])
