"""One contrast on one log, at any L: its bounds, its interval, and whether to trust them."""

from __future__ import annotations

import math
from functools import cached_property

import numpy as np

from opebounds.errors import listing
from opebounds.estimation.borrowing import Borrowing
from opebounds.estimation.envelopes import Envelopes
from opebounds.estimation.intervals import NORMAL, Scores
from opebounds.estimation.settings import Options, Range
from opebounds.estimation.slope_limit import contradicts, slope_limit
from opebounds.estimation.study import Study
from opebounds.estimation.support_check import column_seems_missing
from opebounds.estimation.weighting import Contrast, Split, Weighting
from opebounds.inputs import arrays
from opebounds.inputs.arrays import Floats
from opebounds.inputs.policies import Policy

Fitted = tuple[float, float, Range]
"""A lower bound, an upper bound and the confidence interval."""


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
    def __init__(self, study: Study, contrast: Contrast, options: Options) -> None:
        self.study, self.contrast, self.options = study, contrast, options
        self.weighting = Weighting(study, contrast)
        self.envelopes = Envelopes(self.weighting.bounds, options)
        self._last: tuple[bytes, list[tuple[Split, Scores | None]]] | None = None

    @cached_property
    def borrowing(self) -> Borrowing:
        return Borrowing(self.weighting.interval, self.options.method == "nearest")

    def bounds(self, grid: Floats) -> tuple[Floats, Floats]:
        """`lower` and `upper` for each row of a grid that has a column for each action."""
        reached = self.study.inference.estimate(self.weighting.bounds.scores)
        lower, upper = (reached + total for total in self.envelopes.totals(grid))
        for step in np.flatnonzero(lower > upper):
            lower[step] = upper[step] = (lower[step] + upper[step]) / 2
        return lower, upper

    def at(self, lipschitz: Floats) -> Fitted:
        if error := self.envelopes.infeasible(lipschitz):
            raise error
        lower, upper = (float(bound[0]) for bound in self.bounds(lipschitz[None]))
        return lower, upper, self.interval(lipschitz, lower, upper)

    @cached_property
    def assuming_nothing(self) -> Fitted:
        """The answer from the range alone. NaN stands for an L that not even monotone columns
        use."""
        return self.at(np.full(len(self.study.log.actions), math.nan))

    def interval(self, lipschitz: Floats, lower: float, upper: float) -> Range:
        """The confidence interval, within what is possible, and wide enough to hold the bounds."""
        start, stop = self.study.inference.interval(*self.limits(lipschitz), self.options.level)
        low, high = self.study.settings.mean_range
        if self.contrast.is_difference:
            low, high = low - high, high - low
        return min(min(max(start, low), high), lower), max(max(min(stop, high), low), upper)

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
            parts = self.borrowing.scores(lipschitz, NORMAL.inv_cdf(self.options.level))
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
        error = math.sqrt(inference.variance(bounds.scores.own))
        held = max(self.weighting.interval.capped_mass, self.weighting.unexplained_mass)
        return held * float(self.study.log.reward.std()) <= error / 4

    def bounded_actions(self, lipschitz: Floats) -> list[int]:
        """The actions on which the interval leans on L."""
        return self.weighting.interval.bounded_actions(lipschitz)

    def lipschitz_floor(self, actions: list[int]) -> Floats:
        return np.array([slope_limit(self.study, a, self.options.level) for a in actions])

    def objection(self, lipschitz: Floats) -> str | None:
        """Why the log does not support a conclusion that rests on this L, if it does not."""
        actions, labels = self.bounded_actions(lipschitz), self.study.log.actions
        floors = self.lipschitz_floor(actions)
        steep = {
            a: floor
            for a, floor in zip(actions, floors, strict=True)
            if contradicts(floor, lipschitz[a])
        }
        if steep:
            least = max(steep.values())
            needs = (
                f"L is at least {least:.3g}"
                if least < math.inf
                else "it runs against the metric's directions"
            )
            return (
                f"The log contradicts this L: the reward of {listing(labels[a] for a in steep)} "
                f"varies so much that {needs}."
            )
        if unexplained := [labels[a] for a in actions if column_seems_missing(self.study, a)]:
            return (
                f"The context does not predict where {listing(unexplained)} could be played, so a "
                "column that the logger acted on is probably missing, and bounds that use L "
                "would be falsely tight. Add the column, or state random_support if availability "
                "varied at random."
            )
        return None

    def notes(self) -> list[str]:
        """What was done that a reader should know of."""
        study, log, split = self.study, self.study.log, self.weighting.interval
        notes = [*log.notes, *(study.outcomes.notes if study.has_outcomes else ())]
        if log.propensity is None:
            notes.append("Propensities were estimated, and the interval trusts that estimate.")
        if split.capped_mass:
            scope = "for the interval" if study.settings.max_weight is None else "throughout"
            fate = "is bounded like unsupported mass"
            if self._last and any(used is not split for used, _ in self._last[1]):
                fate = "is too small to matter, and stays uncapped where nothing bounds it"
            notes.append(
                f"Weights were capped at {split.cap:.3g} {scope}; the {split.capped_mass:.2g} of "
                f"mass behind the cap {fate}."
            )
        if repaired := [log.actions[a] for a in self.envelopes.repaired]:
            notes.append(
                f"The fitted model of {listing(repaired)} was steeper than L, and was flattened "
                "to fit."
            )
        if unplayed := _never_played(self.weighting.bounds):
            notes.append(f"Never played, and so bounded by the range alone: {listing(unplayed)}.")
        return notes


def _never_played(split: Split) -> list[object]:
    study = split.study
    return [study.log.actions[a] for a in split.actions if not study.can_bound(a, 0.0)]
