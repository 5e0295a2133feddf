"""Splits a policy's mass into what importance weights reach and what they do not."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from opebounds.errors import InputError
from opebounds.estimation.bracket import Limit
from opebounds.estimation.intervals import Scores
from opebounds.estimation.study import Study
from opebounds.inputs import arrays
from opebounds.inputs.arrays import Floats, Ints
from opebounds.inputs.policies import Policy
from opebounds.models.outcomes import Outcomes

MOST_UNREACHED = 400_000_000
"""Pairs of a row and an action, at 16 bytes each."""


@dataclass(frozen=True)
class Contrast:
    """A policy's value, or its lead over another policy or over the rewards as they were logged."""

    policy: Policy
    baseline: Policy | None = None
    less_logged: bool = False

    @property
    def is_difference(self) -> bool:
        return self.baseline is not None or self.less_logged

    @property
    def terms(self) -> list[tuple[int, Policy]]:
        return [(1, self.policy)] + ([] if self.baseline is None else [(-1, self.baseline)])

    def block(self, rows: slice) -> Floats:
        block = self.policy.block(rows)
        if self.baseline is None:
            return block
        difference = block - self.baseline.block(rows)
        # Two spellings of one probability may differ in the last digit.
        difference[np.abs(difference) <= 1e-15 * block] = 0
        return difference


@dataclass(frozen=True)
class Cells:
    """One action's unreached mass, on the rows where the contrast gives it one sign."""

    action: int
    sign: int
    rows: Ints
    mass: Floats

    @cached_property
    def name(self) -> tuple[int, int, bytes]:
        """Shared by cells in the same places, such as those of a policy and of its lead."""
        return self.action, self.sign, arrays.digest(self.rows)


class Split:
    """A contrast under weights of at most `cap`.

    A *blind* split needs no support. It leaves the policy's whole mass unreached and takes the
    weight back where the action was played, which cancels on average wherever the action could be
    played.
    """

    def __init__(self, study: Study, contrast: Contrast, cap: float, blind: bool) -> None:
        self.study, self.contrast, self.cap, self.blind = study, contrast, cap, blind
        log = study.log
        self.raw_weight = np.empty(len(log))
        self.unsupported = np.zeros(len(log))
        """Each row's mass on actions known to be impossible."""
        self.unreached = np.zeros(len(log))
        """Each row's unreached mass, whatever the contrast's sign; an estimate if blind."""
        self._moments = np.zeros(2)
        found: dict[tuple[int, int], list[tuple[Ints, Floats]]] = {}
        if len(log) * len(log.actions) > MOST_UNREACHED:
            self._refuse_too_many()
        for rows in arrays.blocks(len(log), len(log.actions)):
            for action, sign, places, mass in self._divide(rows):
                found.setdefault((action, sign), []).append((places + rows.start, mass))
        self.weight = np.clip(self.raw_weight, -cap, cap)
        self.cells = [
            Cells(*key, *map(np.concatenate, zip(*found.pop(key), strict=True)))
            for key in sorted(found)
        ]

    def _refuse_too_many(self) -> None:
        """By an estimate from a spread of blocks, before the memory is spent."""
        log = self.study.log
        blocks = list(arrays.blocks(len(log), len(log.actions)))
        tried = blocks[:: -(-len(blocks) // 24)]
        found = sum(len(places) for rows in tried for _, _, places, _ in self._divide(rows))
        self._moments[:] = 0
        if (total := found * len(blocks) / len(tried)) > MOST_UNREACHED:
            raise InputError(
                f"the policy leaves about {total:,.0f} pairs of a row and an action to be bounded, "
                f"and the limit is {MOST_UNREACHED:,}; state the support, or take the log in parts "
                "with scan_log"
            )

    def _divide(self, rows: slice) -> list[tuple[int, int, Ints, Floats]]:
        log = self.study.log
        block, played = self.contrast.block(rows), log.played[rows]
        propensity, own = self.study.propensity[rows], arrays.pick(block, played)
        self.raw_weight[rows] = own / propensity
        if self.blind:
            rest = block.copy()
            rest[np.arange(len(rest)), played] -= np.clip(own / propensity, -self.cap, self.cap)
        else:
            reached = self._reached(rows, block)
            self._add_moments(rows, reached)
            if reached is block:
                return []
            rest = block - reached
        sizes = block if self.contrast.baseline is None else np.abs(block)
        if log.support is not None:
            self.unsupported[rows] = np.einsum("ij,ij->i", sizes, ~log.support[rows])
        self.unreached[rows] = np.einsum("ij->i", rest if sizes is block else rest * np.sign(block))
        found = []
        for sign in (1,) if sizes is block else (1, -1):
            open_cells = rest != 0 if sizes is block else (rest != 0) & (sign * block > 0)
            actions, places = np.nonzero(open_cells.T)
            masses, ends = (
                rest[places, actions],
                np.searchsorted(actions, np.arange(block.shape[1] + 1)),
            )
            for action in np.flatnonzero(np.diff(ends)).tolist():
                part = slice(ends[action], ends[action + 1])
                found.append((action, sign, places[part], masses[part]))
        return found

    def _reached(self, rows: slice, block: Floats) -> Floats:
        """The mass that the weights reach, which is `block` itself if that is all."""
        log = self.study.log
        assert log.support is not None
        if self.cap < math.inf and log.logging_policy is not None:
            most = self.cap * log.logging_policy.block(rows)
            return (
                block
                if (np.abs(block) <= most).all()
                else np.minimum(np.maximum(block, -most), most)
            )
        return block if log.has_full_support else block * log.support[rows]

    def _add_moments(self, rows: slice, reached: Floats) -> None:
        if self.cap < math.inf and (logging := self.study.log.logging_policy) is not None:
            # A spread of rows is enough: these only guard against heavy weights that did not turn
            # up.
            step = max(1, len(self.study.log) // 4096)
            sizes = np.abs(reached[::step])
            weights = sizes / np.maximum(logging.block(rows)[::step], 1e-300)
            self._moments += (sizes * weights).sum(), (sizes * weights**2).sum()

    @cached_property
    def actions(self) -> list[int]:
        """The actions that have unreached mass."""
        return sorted({cells.action for cells in self.cells})

    @cached_property
    def mass_by_action(self) -> Floats:
        mass = np.zeros(len(self.study.log.actions))
        for cells in self.cells:
            mass[cells.action] += cells.sign * cells.mass.sum() / len(self.study.log)
        return mass

    def bounded_actions(self, lipschitz: Floats) -> list[int]:
        """Those of them on which this L says more than the range does."""
        return [a for a in self.actions if self.study.can_bound(a, lipschitz[a])]

    @cached_property
    def capped_mass(self) -> float:
        """Supported mass that the cap holds back."""
        if self.blind or self.study.log.logging_policy is None:
            return self.study.inference.mean(np.abs(self.raw_weight - self.weight))
        held = self.study.inference.mean(self.unreached - self.unsupported)
        return held if held > 1e-15 else 0.0

    @cached_property
    def scores(self) -> Scores:
        """The reached part, by the study's estimator."""
        study = self.study
        if self.blind or study.settings.estimator == "ipw":
            return self.weighted(study.log.reward)
        scores = self.weighted(study.log.reward)
        if study.settings.estimator == "dr":
            scores.own[:] += self.correction(study.outcomes)
            return scores
        for sign, policy in self.contrast.terms:
            alone = (
                self
                if self.contrast.baseline is None
                else Split(study, Contrast(policy), self.cap, False)
            )
            total = study.inference.mean(alone.weight)
            level = study.inference.mean(
                alone.weight * study.log.reward if total else study.log.reward
            )
            scores.own[:] += sign * level / (total or 1) * alone.correction(None)
        return scores

    def weighted(self, target: Floats) -> Scores:
        weight = self.weight - 1 if self.contrast.less_logged else self.weight
        return Scores(weight * target, weight, heaviness=self.heaviness)

    def correction(self, model: Outcomes | None) -> Floats:
        """A control variate of mean 0, from a model's cross-fitted predictions. None stands for a
        model that always predicts 1, and needs a contrast of one policy."""
        if model is None:
            return 1 - self.unreached - self.weight
        control = -self.weight * model.crossed
        for rows in arrays.blocks(len(control), len(self.study.log.actions)):
            reached = self._reached(rows, self.contrast.block(rows))
            control[rows] += np.einsum("ij,ij->i", reached, model.crossed_table(rows))
        return control

    @property
    def heaviness(self) -> float:
        second, third = self._moments
        return float(third / second) if second else 0.0


class Reach(NamedTuple):
    """How well the weights bear out a stated support."""

    missing: Limit
    """Supported mass that they fail to account for."""
    heavy: bool
    """Whether any exceeds the cap."""


class Weighting:
    """The split behind the bounds and the one behind the interval, which may cap weights.

    Part of a log is given the whole log's `reach`, so that all parts choose alike.
    """

    def __init__(self, study: Study, contrast: Contrast, reach: Reach | None = None) -> None:
        self.study, self.contrast = study, contrast
        log, cap = study.log, study.settings.max_weight or math.inf
        self.bounds = Split(study, contrast, cap, log.support is None)
        self.reach = None
        # A stated support does not say which supported actions are too rare to have turned up.
        if log.support_is_stated:
            self.reach = reach or Reach(self._shortfall(), self._is_heavy())
            if reach or study.share == 1:
                self._refuse_false_support(self.reach.missing)
            if self.reach.heavy and cap < math.inf:
                self.bounds = Split(study, contrast, cap, True)

    @cached_property
    def interval(self) -> Split:
        study, bounds = self.study, self.bounds
        if study.cap == bounds.cap:
            return bounds
        heavy = self.reach.heavy if self.reach else self._is_heavy()
        if study.log.logging_policy is None and not heavy and not self.unexplained_mass:
            return bounds
        split = Split(study, self.contrast, study.cap, study.log.logging_policy is None)
        if not split.blind and not split.capped_mass:
            split.scores = replace(bounds.scores, heaviness=split.heaviness)
        return split

    def _is_heavy(self) -> bool:
        return bool(np.abs(self.bounds.raw_weight).max() > self.study.cap)

    def _shortfall(self) -> Limit:
        inference, log = self.study.inference, self.study.log
        missing = -np.abs(self.bounds.raw_weight) - self.bounds.unsupported
        for rows in arrays.blocks(len(log), len(log.actions)):
            missing[rows] += (
                1
                if self.contrast.baseline is None
                else np.abs(self.contrast.block(rows)).sum(axis=1)
            )
        return Limit(inference.mean(missing), inference.variance(missing))

    @property
    def unexplained_mass(self) -> float:
        """Mass that a stated support covers but the weights clearly do not reach."""
        if self.reach is None:
            return 0.0
        missing = self.reach.missing
        return missing.estimate if missing.estimate > missing.margin(3) + 1e-6 else 0.0

    def _refuse_false_support(self, shortfall: Limit) -> None:
        missing, error = shortfall.estimate, shortfall.margin(1)
        one_row = (
            1
            / np.quantile(self.study.propensity, 0.01)
            / self.study.inference.units
            * self.study.share
        )
        if self.study.log.propensity is not None and missing > 5 * error + 8 * one_row + 0.02:
            raise InputError(
                "the stated support contradicts the log: the importance weights leave "
                f"{missing:.1%} of the policy's mass unaccounted for, so some of its actions were "
                "impossible or all but never played. Leave support out, and that mass is bounded "
                "instead"
            )

    @property
    def unsupported_mass(self) -> float:
        """For two policies, only mass on which they differ counts."""
        split = self.bounds
        mass = self.study.inference.mean(split.unsupported)
        if self.study.log.support is None:
            mass = self.study.inference.mean(split.unreached) - split.capped_mass
        return min(max(mass, 0.0), 1.0)
