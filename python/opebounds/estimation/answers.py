"""Turns questions into results."""

from __future__ import annotations

import math
from collections.abc import Hashable
from functools import partial
from typing import Any

from opebounds.estimation import wording
from opebounds.estimation.question import Fitted, Question, imputed
from opebounds.estimation.study import Study
from opebounds.inputs.arrays import Floats
from opebounds.results.base import Deferred
from opebounds.results.estimates import UNDECIDED, Comparison, Evaluation, verdict_of


def evaluation(question: Question, lipschitz: Floats, fitted: Fitted) -> Evaluation:
    fields = common_fields(question, lipschitz, fitted)
    if objection := question.objection(lipschitz):
        fields["notes"] = (objection, *fields["notes"])
    return Evaluation(**fields)


def comparison(question: Question, lipschitz: Floats, baseline: str) -> Comparison:
    lower, upper, ci = fitted = question.at(lipschitz)
    fields = common_fields(question, lipschitz, fitted)
    verdict, objection = judge(question, lipschitz, ci)
    advice = None
    if verdict == UNDECIDED and not objection:
        uses = bool(question.bounded_actions(lipschitz))
        advice = wording.advice(question.study, lower, upper, ci, least_supported(question), uses)
    elif objection and verdict != UNDECIDED:
        objection += " The verdict stands without that assumption."
    return Comparison(
        **fields, verdict=verdict, baseline=baseline, objection=objection, advice=advice
    )


def judge(question: Question, lipschitz: Floats, ci: tuple[float, float]) -> tuple[str, str | None]:
    """The verdict, which rests on L only if the log raises no objection, and that objection."""
    objection = question.objection(lipschitz)
    return verdict_of(question.assuming_nothing[2] if objection else ci), objection


def least_supported(question: Question) -> list[int]:
    """Actions with unreached mass, the most first."""
    mass: dict[int, float] = {}
    for cells in question.weighting.bounds.cells:
        mass[cells.action] = mass.get(cells.action, 0.0) + cells.sign * float(cells.mass.sum())
    most = max(mass.values(), default=0.0)
    return [a for a in sorted(mass, key=lambda a: -mass[a]) if mass[a] > most / 5 > 0]


def stated(study: Study, lipschitz: Floats) -> float | dict[Hashable, float]:
    if lipschitz.min() == lipschitz.max():
        return float(lipschitz[0])
    return dict(zip(study.log.actions, lipschitz.tolist(), strict=True))


def common_fields(question: Question, lipschitz: Floats, fitted: Fitted) -> dict[str, Any]:
    study, split = question.study, question.weighting.interval
    lower, upper, ci = fitted
    actions = question.bounded_actions(lipschitz)
    estimate = Deferred(partial(imputed, study, question.contrast))
    if study.has_outcomes and (
        study.settings.estimator == "dr" or study.settings.outcome_model is None
    ):
        # Cheap now, and the result then holds on to neither the log nor the policy.
        float(estimate)
    notes = question.notes()
    if study.inference.units < 2:
        notes.append("One row or cluster cannot show how much the estimate varies.")
    else:
        notes += wording.infinite_note(ci, bool(actions))
    return {
        "lower": lower,
        "upper": upper,
        "ci": ci,
        "level": question.options.level,
        "lipschitz": stated(study, lipschitz),
        "unsupported_mass": question.weighting.unsupported_mass,
        "max_weight": split.cap if split.capped_mass else math.inf,
        "capped_mass": split.capped_mass,
        "rows": len(study.log),
        "assumption": wording.assumption(study, lipschitz, actions, bool(split.cells)),
        "notes": tuple(notes),
        "_imputed": estimate,
    }
