"""What a result says besides its bounds."""

from __future__ import annotations

from dataclasses import dataclass
from functools import partial

import numpy as np

from opebounds.errors import listing
from opebounds.estimation.question import Question, imputed
from opebounds.estimation.study import Study
from opebounds.inputs.arrays import Floats
from opebounds.results.base import Deferred


@dataclass(frozen=True)
class Facts:
    rows: int
    units: int
    unsupported_mass: float
    capped_mass: float
    uncapped: bool
    """Whether the mass behind the cap was left to the weights after all."""
    unreached: Floats
    """Each action's mass that the weights do not reach."""
    has_cells: bool
    bounded: frozenset[int]
    """The actions on which the interval leans on L."""
    repaired: frozenset[int]
    unplayed: frozenset[int]
    model_notes: frozenset[str]
    imputed: Deferred

    @classmethod
    def of(cls, question: Question, lipschitz: Floats) -> Facts:
        """After `question.at(lipschitz)`."""
        study, weighting = question.study, question.weighting
        estimate = Deferred(partial(imputed, study, question.contrast))
        fitted = study.has_outcomes and (
            study.settings.estimator == "dr" or study.settings.outcome_model is None
        )
        if fitted or study.share < 1:
            # The result then holds on to neither the log nor the policy.
            float(estimate)
        return cls(
            rows=len(study.log),
            units=study.inference.units,
            unsupported_mass=weighting.unsupported_mass,
            capped_mass=weighting.interval.capped_mass,
            uncapped=question.left_uncapped,
            unreached=weighting.bounds.mass_by_action,
            has_cells=bool(weighting.interval.cells),
            bounded=question.bounded_actions(lipschitz),
            repaired=frozenset(question.envelopes.steeper_than(lipschitz)),
            unplayed=frozenset(a for a in weighting.bounds.actions if not study.can_bound(a, 0.0)),
            model_notes=frozenset(study.outcomes.notes if study.has_outcomes else ()),
            imputed=estimate,
        )

    @property
    def least_supported(self) -> list[int]:
        """Actions with much unreached mass, the most first."""
        order = np.argsort(-self.unreached, kind="stable").tolist()
        return [a for a in order if self.unreached[a] > self.unreached[order[0]] / 5 > 0]

    def notes(self, study: Study) -> list[str]:
        """What was done that a reader should know of."""
        log = study.log
        notes = [*log.notes, *sorted(self.model_notes)]

        def named(actions: frozenset[int]) -> str:
            return listing(log.actions[a] for a in sorted(actions))

        if log.propensity is None:
            notes.append("Propensities were estimated, and the interval trusts that estimate.")
        if log.propensity is None and log.support is None:
            notes.append(
                "With no support stated, an action counts as partly unsupported wherever it was "
                "less likely than usual."
            )
        if self.capped_mass:
            scope = "for the interval" if study.settings.max_weight is None else "throughout"
            fate = "is bounded like unsupported mass"
            if self.uncapped:
                fate = "is too small to matter, and stays uncapped where nothing bounds it"
            notes.append(
                f"Weights were capped at {study.cap:.3g} {scope}; the {self.capped_mass:.2g} of "
                f"mass behind the cap {fate}."
            )
        if self.repaired:
            notes.append(
                f"The fitted model of {named(self.repaired)} was steeper than L, and was flattened "
                "to fit."
            )
        if self.unplayed:
            where = " in some parts" * (study.share < 1)
            notes.append(
                f"Never played{where}, and so bounded by the range alone: {named(self.unplayed)}."
            )
        return notes
