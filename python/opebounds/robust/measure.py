"""The distributions of rewards behind a policy's lower and upper robust value."""

from __future__ import annotations

import math
from functools import cached_property

import numpy as np

from opebounds.estimation.question import Question
from opebounds.estimation.weighting import Split
from opebounds.inputs.arrays import Floats
from opebounds.robust.kl import Atoms, Solution
from opebounds.robust.moments import Moments


class Measure:
    def __init__(self, question: Question, lipschitz: Floats, estimator: str) -> None:
        self.question, self.study = question, question.study
        self.lipschitz, self.estimator = lipschitz, estimator
        self.low, self.high = self.study.settings.reward_range
        self._corrections: dict[int, Floats] = {}

    def tail_rows(self, solution: Solution) -> float:
        """The effective number of rows under the worst case."""
        reward, masses = self.study.log.reward[self.masses > 0], self.masses[self.masses > 0]
        if self.question.weighting.bounds.cells or not len(masses):
            return math.inf
        gaps = reward - reward.min()
        tilted = masses * (np.exp(-gaps / solution.alpha) if solution.alpha else gaps == 0)
        return float(tilted.sum() ** 2 / np.square(tilted).sum())

    @cached_property
    def masses(self) -> Floats:
        """The distribution of the rewards that the weights reach."""
        split, inference = self.question.weighting.bounds, self.study.inference
        masses: Floats = inference.weights * split.weight
        if not (total := masses.sum()):
            return masses
        masses /= total
        if self.estimator != "one_step" or split.blind:
            return masses
        moments, reached = Moments.of(self.study), 1 - inference.mean(split.unreached)
        scores = split.weight * moments.targets + self.correction(split)
        return moments.tilt(masses, np.array([inference.mean(score) for score in scores]) / reached)

    def correction(self, split: Split) -> Floats:
        if id(split) not in self._corrections:
            self._corrections[id(split)] = Moments.of(self.study).corrections(split)
        return self._corrections[id(split)]

    @cached_property
    def atoms(self) -> tuple[Atoms, Atoms]:
        """The distributions behind the lower and the upper bound."""
        split, reward = self.question.weighting.bounds, self.study.log.reward
        share = (
            min(max(self.study.inference.mean(split.unreached), 0.0), 1.0)
            if self.masses.any()
            else 1.0
        )
        if share < 1e-15:
            return (atoms := Atoms(reward, self.masses)), atoms
        masses, (below, above, weights) = (1 - share) * self.masses, self._unreached
        # For a given mean, the worst distribution puts everything at the two ends of the range.
        top = (
            (below - self.low) / (self.high - self.low)
            if math.isfinite(self.high - self.low)
            else 0.0
        )
        lowest = Atoms(
            np.r_[reward, self.low, self.high], np.r_[masses, share * (1 - top), share * top]
        )
        return lowest, Atoms(np.r_[reward, above], np.r_[masses, share * weights])

    @cached_property
    def _unreached(self) -> tuple[float, Floats, Floats]:
        """The mean of `below`, and each `above` with its share."""
        split, (low, high) = self.question.weighting.bounds, self.study.settings.mean_range
        pieces = [
            (
                below[0],
                above[0],
                cells.mass[places] * self.study.inference.weights[cells.rows[places]],
            )
            for cells in split.cells
            for places, _, below, above in self.question.envelopes.of(
                cells, self.lipschitz[[cells.action]]
            )
        ]
        below, above, mass = (
            (np.concatenate(part) for part in zip(*pieces, strict=True))
            if pieces
            else np.zeros((3, 0))
        )
        if not mass.sum() > 0:
            return low, np.array([high]), np.ones(1)
        below, above, mass = below[mass != 0], above[mass != 0], mass[mass != 0] / mass.sum()

        def mean(values: Floats, end: float) -> float:
            return (
                min(max(float((mass * values).sum()), low), high)
                if np.isfinite(values).all()
                else end
            )

        # Blind masses may be negative. One atom at their mean is no lower, by Jensen's inequality.
        return (
            (mean(below, low), np.array([mean(above, high)]), np.ones(1))
            if split.blind
            else (mean(below, low), above, mass)
        )
