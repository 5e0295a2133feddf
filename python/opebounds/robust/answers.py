"""Robust values and comparisons as results."""

from __future__ import annotations

import math
from functools import partial

import numpy as np

from opebounds.estimation import answers, wording
from opebounds.estimation.bracket import Estimate
from opebounds.estimation.facts import Facts
from opebounds.estimation.inquiry import Inquiry
from opebounds.estimation.question import Question
from opebounds.inputs.arrays import Floats, frozen
from opebounds.results.estimates import UNDECIDED, Comparison, Evaluation, verdict_of
from opebounds.results.robustness import Robustness
from opebounds.robust.lead import RobustLead
from opebounds.robust.value import RobustValue

OWN_WORST_CASE = (
    "Each policy meets its own worst case; this is not the worst case of their difference."
)
UNBOUNDED = "The worst case is unbounded until reward_range says how low a single reward can be."
WIDEST = 50
"""No verdict is followed past this radius."""


def evaluations(
    inquiry: Inquiry, lipschitz: Floats, radii: list[float], estimator: str
) -> list[Evaluation]:
    found, reading = inquiry.gather(partial(_values, lipschitz, radii, estimator))
    plain, results = answers.evaluation(inquiry, lipschitz, *reading), []
    for radius, estimate in zip(radii, found, strict=True):
        opened = np.isfinite(plain.ci).all() and not np.isfinite(estimate.ci).all()
        notes = (*plain.notes, *filter(None, [estimate.note or UNBOUNDED * bool(opened)]))
        figures = answers.figures(inquiry, lipschitz, estimate)
        results.append(plain.with_(**figures, radius=radius, notes=notes))
    return results


def _values(
    lipschitz: Floats, radii: list[float], estimator: str, question: Question
) -> tuple[list[Estimate], tuple[Estimate, Facts]]:
    if not any(radii):
        return [question.at(lipschitz)] * len(radii), answers.read(lipschitz, question)
    value = RobustValue(question, lipschitz, estimator)
    # The first radius fits what the others share.
    found = [value.estimate(radii[0]), *question.study.threads.map(value.estimate, radii[1:])]
    return found, answers.read(lipschitz, question)


def curve(results: list[Evaluation]) -> Robustness:
    columns = {
        name: frozen(np.array([getattr(r, name) for r in results]))
        for name in ("radius", "lower", "upper", "ci")
    }
    first = results[0]
    return Robustness(
        **columns,
        level=first.level,
        unsupported_mass=first.unsupported_mass,
        assumption=first.assumption,
        notes=tuple(dict.fromkeys(note for result in results for note in result.notes)),
        parts=first.parts,
    )


def comparison(inquiry: Inquiry, lipschitz: Floats, radius: float, baseline: str) -> Comparison:
    found, bounded, has_cells = inquiry.gather(partial(_lead, lipschitz, radius))
    study, plain = inquiry.study, answers.comparison(inquiry, lipschitz, baseline)
    doubt = inquiry.objection(bounded, lipschitz)
    trusted = answers.no_lipschitz(study) if doubt else lipschitz

    def verdicts_at(radii: list[float]) -> list[str]:
        return [verdict_of(lead.ci) for lead in inquiry.gather(partial(_leads, trusted, radii))]

    verdict = verdicts_at([radius])[0] if doubt else verdict_of(found.ci)
    start, standing = radius, verdict
    if verdict == UNDECIDED:
        start, standing = 0.0, verdicts_at([0.0])[0] if doubt else plain.verdict
    breakdown, advice = None, plain.advice
    if standing != UNDECIDED:

        def stands(radii: list[float]) -> list[bool]:
            found = verdicts_at([min(x, WIDEST) for x in radii])
            return [x < WIDEST and v == standing for x, v in zip(radii, found, strict=True)]

        breakdown = inquiry.last_true(stands, start, math.inf if start else radius, 1e-9)
        advice = f"The policy is {standing} up to a radius of {breakdown:.3g}."
    return plain.with_(
        **answers.figures(inquiry, lipschitz, found),
        radius=radius,
        verdict=verdict,
        objection=doubt,
        advice=advice,
        breakdown_radius=breakdown,
        assumption=wording.assumption(study, lipschitz, sorted(bounded), has_cells),
        notes=(*plain.notes, OWN_WORST_CASE, *filter(None, [found.note])),
    )


def _lead(
    lipschitz: Floats, radius: float, lead: Question
) -> tuple[Estimate, frozenset[int], bool]:
    """Mass that the policies share no longer cancels, so the answer may lean on more actions."""
    ours, theirs = lead.policy, lead.baseline
    return (
        RobustLead.of(lead, lipschitz).at(radius),
        ours.bounded_actions(lipschitz) | theirs.bounded_actions(lipschitz),
        bool(ours.weighting.interval.cells or theirs.weighting.interval.cells),
    )


def _leads(lipschitz: Floats, radii: list[float], lead: Question) -> list[Estimate]:
    return [RobustLead.of(lead, lipschitz).at(radius) for radius in radii]
