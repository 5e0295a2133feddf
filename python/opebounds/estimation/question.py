"""One contrast on one log in memory, at any L: its bounds and its interval."""

from __future__ import annotations

import math
from collections.abc import Iterable
from functools import cached_property

import numpy as np

from opebounds.estimation.borrowing import Borrowing
from opebounds.estimation.bracket import INFEASIBLE, NORMAL, Bracket, Estimate
from opebounds.estimation.cache import ROOM, Cache
from opebounds.estimation.envelopes import Envelopes
from opebounds.estimation.intervals import Scores
from opebounds.estimation.settings import Options, Range
from opebounds.estimation.study import Study
from opebounds.estimation.weighting import Contrast, Reach, Split, Weighting
from opebounds.inputs import arrays
from opebounds.inputs.arrays import Floats
from opebounds.inputs.policies import Choices, Policy

STEERED_ROWS = 3.0
"""Measured in the worst world of the coverage study, at 1,000 rows."""


def against(study: Study, policy: Policy, baseline: Policy | None) -> Contrast:
    """A policy less a baseline, which by default is the logging policy."""
    log = study.log
    if (baseline := baseline or log.logging_policy) is not None:
        return Contrast(policy, baseline)
    for rows in arrays.blocks(len(log), len(log.actions)):
        own = arrays.pick(policy.block(rows), log.played[rows])
        if log.propensity is None or not np.allclose(own, log.propensity[rows], rtol=1e-9, atol=0):
            return Contrast(policy, less_logged=True)
    # It gave every played action the logged probability, so it is the logger.
    return Contrast(policy, policy)


def imputed(study: Study, contrast: Contrast) -> float:
    """The value if the outcome model were right on every cell."""
    log = study.log
    values = -log.reward if contrast.less_logged else np.zeros(len(log))
    for rows in arrays.blocks(len(log), len(log.actions)):
        values[rows] += np.einsum(
            "ij,ij->i", contrast.block(rows), study.outcomes.fitted_table(rows)
        )
    return study.inference.mean(values)


class Question:
    def __init__(
        self, study: Study, contrast: Contrast, options: Options, scratch: Cache | None = None
    ) -> None:
        self.study, self.contrast, self.options = study, contrast, options
        self.reach: Reach | None = None
        """The whole log's, if this is a part of it."""
        self.scratch = scratch or Cache(0)
        """Searches that this question shares with its two sides."""
        self.answers = Cache(0)
        self._last: tuple[bytes, list[tuple[Split, Scores | None]]] | None = None

    @cached_property
    def policy(self) -> Question:
        """Of a difference: the policy's own value."""
        return Question(self.study, Contrast(self.contrast.policy), self.options, self.scratch)

    @cached_property
    def baseline(self) -> Question:
        """Of a difference: the baseline's own value."""
        baseline = self.contrast.baseline
        if baseline is not None and baseline is not self.study.log.logging_policy:
            return Question(self.study, Contrast(baseline), self.options, self.scratch)
        logged = self.study.as_logged
        return Question(logged, Contrast(Choices(logged.log.played, 1)), self.options)

    @cached_property
    def weighting(self) -> Weighting:
        return Weighting(self.study, self.contrast, self.reach)

    @cached_property
    def envelopes(self) -> Envelopes:
        return Envelopes(self.weighting.bounds, self.options, self.scratch)

    @cached_property
    def borrowing(self) -> Borrowing:
        return Borrowing(self.weighting.interval, self.options.method == "nearest", self.scratch)

    def bounds(self, grid: Floats) -> tuple[Floats, Floats]:
        """`lower` and `upper` for each row of a grid that has a column for each action."""
        reached = self.study.inference.estimate(self.weighting.bounds.scores)
        lower, upper = (reached + total for total in self.envelopes.totals(grid))
        for step in np.flatnonzero(lower > upper):
            lower[step] = upper[step] = (lower[step] + upper[step]) / 2
        return lower, upper

    def at(self, lipschitz: Floats) -> Estimate:
        if error := self.envelopes.infeasible(lipschitz):
            raise error
        return self.answers.get(lipschitz.tobytes(), lambda: self._estimates(lipschitz[None])[0])

    def expect_repeats(self) -> None:
        """Makes room to keep searches, which a single answer would not need again."""
        self.scratch.room = ROOM

    def along(self, grid: Floats) -> list[Estimate]:
        """For each of several L, shared by all actions."""
        self.expect_repeats()
        table = np.outer(grid, np.ones(len(self.study.log.actions)))
        feasible = [self.envelopes.infeasible(row) is None for row in table]
        found = iter(self._estimates(table[feasible]))
        return [next(found) if fits else INFEASIBLE for fits in feasible]

    def _estimates(self, grid: Floats) -> list[Estimate]:
        low, high = self.study.settings.mean_range
        possible = (low - high, high - low) if self.contrast.is_difference else (low, high)
        found = []
        for lipschitz, lower, upper in zip(grid, *self.bounds(grid), strict=True):
            bracket = self.bracket(lipschitz)
            ends = bracket.interval(self.options.level)
            bias = self._allowance(bracket) if self.bounded_actions(lipschitz) else (0.0, 0.0)
            found.append(Estimate(float(lower), float(upper), ends, possible, bracket, bias))
        return found

    @staticmethod
    def _allowance(bracket: Bracket) -> Range:
        """Choosing how to borrow by the rewards themselves steers a limit by a few rows' scores.
        One log's noise hides that, but it is the same in every part, and does not average out."""
        low, high = (
            STEERED_ROWS * math.sqrt(limit.variance / bracket.units)
            for limit in (bracket.low, bracket.high)
        )
        return low, high

    def bracket(self, lipschitz: Floats) -> Bracket:
        return self.study.inference.bracket(*self.limits(lipschitz))

    def limits(self, lipschitz: Floats) -> tuple[Scores, Scores]:
        """Scores whose expectations lie below and above the truth."""
        lower, upper = (
            split.scores if part is None else split.scores.plus(part)
            for split, part in self.unreached(lipschitz)
        )
        return lower, upper

    def unreached(self, lipschitz: Floats) -> list[tuple[Split, Scores | None]]:
        """For the lower and the upper limit: the split, and the scores of what it leaves
        unreached."""
        split = self.weighting.interval
        if not split.cells:
            return [(split, None)] * 2
        if self._last is None or self._last[0] != lipschitz.tobytes():
            z = NORMAL.inv_cdf(self.options.level) * math.sqrt(self.study.share)
            parts = self.borrowing.scores(lipschitz, z)
            self._last = (
                lipschitz.tobytes(),
                [
                    (self.weighting.bounds, None)
                    if np.isinf(part.own).any() and self.cap_is_idle
                    else (split, part)
                    for part in parts
                ],
            )
        return self._last[1]

    @cached_property
    def cap_is_idle(self) -> bool:
        """Whether only the cap leaves mass unreached, and too little of it to matter."""
        bounds, inference = self.weighting.bounds, self.study.inference
        if bounds.cells:
            return False
        error = math.sqrt(inference.variance(bounds.scores.own) * self.study.share)
        held = max(self.weighting.interval.capped_mass, self.weighting.unexplained_mass)
        return held * float(self.study.log.reward.std()) <= error / 4

    @property
    def left_uncapped(self) -> bool:
        """Whether the last interval left the mass behind the cap to the weights."""
        used = self._last[1] if self._last else []
        return any(split is not self.weighting.interval for split, _ in used)

    def bounded_actions(self, lipschitz: Floats) -> frozenset[int]:
        """The actions on which the interval leans on L."""
        return frozenset(self.weighting.interval.bounded_actions(lipschitz))

    def by_mass(self, actions: Iterable[int]) -> list[int]:
        """The actions, those with the most unreached mass first."""
        mass = self.weighting.interval.mass_by_action
        return sorted(actions, key=lambda action: (-mass[action], action))
