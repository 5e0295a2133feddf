"""Turns inquiries into results."""

from __future__ import annotations

import math
from collections.abc import Hashable
from functools import partial
from typing import Any

import numpy as np

from opebounds.estimation import wording
from opebounds.estimation.bracket import Estimate
from opebounds.estimation.facts import Facts
from opebounds.estimation.inquiry import Inquiry
from opebounds.estimation.question import Question
from opebounds.estimation.study import Study
from opebounds.inputs.arrays import Floats
from opebounds.results.estimates import UNDECIDED, Comparison, Evaluation, verdict_of


def read(lipschitz: Floats, question: Question) -> tuple[Estimate, Facts]:
    return question.at(lipschitz), Facts.of(question, lipschitz)


def evaluation(inquiry: Inquiry, lipschitz: Floats, found: Estimate, facts: Facts) -> Evaluation:
    fields = _common_fields(inquiry, lipschitz, found, facts)
    if doubt := inquiry.objection(facts.bounded, lipschitz):
        fields["notes"] = (doubt, *fields["notes"])
    return Evaluation(**fields)


def comparison(inquiry: Inquiry, lipschitz: Floats, baseline: str) -> Comparison:
    found, facts = inquiry.gather(partial(read, lipschitz))
    doubt = inquiry.objection(facts.bounded, lipschitz)
    # The verdict rests on L only if the log raises no objection.
    verdict = verdict_of((inquiry.gather(assuming_nothing) if doubt else found).ci)
    advice = None
    if verdict == UNDECIDED and not doubt:
        advice = wording.advice(inquiry.study, found, facts.least_supported, bool(facts.bounded))
        advice += wording.rare_rewards(inquiry.study) * facts.has_cells
    elif doubt and verdict != UNDECIDED:
        doubt += " The verdict stands without that assumption."
    return Comparison(
        **_common_fields(inquiry, lipschitz, found, facts),
        verdict=verdict,
        baseline=baseline,
        objection=doubt,
        advice=advice,
    )


def no_lipschitz(study: Study) -> Floats:
    """NaN stands for an L that not even monotone columns use."""
    return np.full(len(study.log.actions), math.nan)


def assuming_nothing(question: Question) -> Estimate:
    return question.at(no_lipschitz(question.study))


def figures(inquiry: Inquiry, lipschitz: Floats, found: Estimate) -> dict[str, Any]:
    tolerance = inquiry.tolerance(lipschitz, found)
    return {
        "lower": found.lower,
        "upper": found.upper,
        "ci": found.ci,
        "parts_tolerance": tolerance,
    }


def _stated(study: Study, lipschitz: Floats) -> float | dict[Hashable, float]:
    if lipschitz.min() == lipschitz.max():
        return float(lipschitz[0])
    return dict(zip(study.log.actions, lipschitz.tolist(), strict=True))


def _common_fields(
    inquiry: Inquiry, lipschitz: Floats, found: Estimate, facts: Facts
) -> dict[str, Any]:
    study, notes = inquiry.study, facts.notes(inquiry.study)
    if facts.units < 2:
        notes.append("One row or cluster cannot show how much the estimate varies.")
    else:
        notes += wording.infinite_note(found.ci, bool(facts.bounded))
    return figures(inquiry, lipschitz, found) | {
        "level": inquiry.level,
        "lipschitz": _stated(study, lipschitz),
        "unsupported_mass": facts.unsupported_mass,
        "max_weight": study.cap if facts.capped_mass else math.inf,
        "capped_mass": facts.capped_mass,
        "rows": facts.rows,
        "parts": inquiry.parts,
        "assumption": wording.assumption(study, lipschitz, sorted(facts.bounded), facts.has_cells),
        "notes": tuple(notes),
        "_imputed": facts.imputed,
    }
