"""Robust values and comparisons as results."""

from __future__ import annotations

import math

import numpy as np

from opebounds.estimation import answers, wording
from opebounds.estimation.question import Fitted, Question
from opebounds.estimation.sensitivity import last_true
from opebounds.estimation.weighting import Contrast
from opebounds.inputs.arrays import Floats, frozen
from opebounds.inputs.policies import Choices, Policy
from opebounds.results.estimates import UNDECIDED, Comparison, Evaluation, verdict_of
from opebounds.results.robustness import Robustness
from opebounds.robust.value import RobustValue

OWN_WORST_CASE = (
    "Each policy meets its own worst case; this is not the worst case of their difference."
)


def evaluations(
    question: Question, lipschitz: Floats, radii: list[float], estimator: str
) -> list[Evaluation]:
    value = RobustValue(question, lipschitz, estimator)
    plain = answers.evaluation(question, lipschitz, value.plain)
    # The first radius fits what the others share.
    found = [value.at(radius, plain.level) for radius in radii[:1]]
    found += question.study.threads.map(lambda radius: value.at(radius, plain.level), radii[1:])
    results = []
    for radius, answer in zip(radii, found, strict=True):
        lower, upper, ci = answer.fitted
        notes = [answer.note] if answer.note else []
        if (
            not math.isfinite(ci[1] - ci[0])
            and math.isfinite(plain.ci[1] - plain.ci[0])
            and not notes
        ):
            notes.append(
                "The worst case is unbounded until reward_range says how low a single reward can "
                "be."
            )
        results.append(
            plain.with_(
                lower=lower, upper=upper, ci=ci, radius=radius, notes=(*plain.notes, *notes)
            )
        )
    return results


def curve(results: list[Evaluation]) -> Robustness:
    columns = {
        name: frozen(np.array([getattr(r, name) for r in results]))
        for name in ("radius", "lower", "upper", "ci")
    }
    notes = tuple(dict.fromkeys(note for result in results for note in result.notes))
    first = results[0]
    return Robustness(
        **columns,
        level=first.level,
        unsupported_mass=first.unsupported_mass,
        assumption=first.assumption,
        notes=notes,
    )


class RobustLead:
    """One policy's robust value less another's."""

    def __init__(self, lead: Question, lipschitz: Floats) -> None:
        self.lead, self.lipschitz = lead, lipschitz
        study, (policy, baseline) = lead.study, (lead.contrast.policy, lead.contrast.baseline)
        self.questions = [
            Question(study, Contrast(policy), lead.options),
            _baseline(lead, baseline),
        ]
        self.values = [
            RobustValue(q, lipschitz, "one_step" if q.study is study else "snipw")
            for q in self.questions
        ]
        self.same = (
            not lead.weighting.bounds.cells
            and not lead.weighting.bounds.raw_weight.any()
            and not lead.contrast.less_logged
        )

    def at(self, radius: float) -> Fitted:
        if radius == 0 or self.same:
            return self.lead.at(self.lipschitz)
        level = self.lead.options.level
        # Should the limits not be linear, two separate intervals must hold together.
        ours, theirs = (value.at(radius, (1 + level) / 2) for value in self.values)
        lower, upper = _less(ours.fitted[:2], theirs.fitted[:2])
        start, stop = _less(ours.fitted[2], theirs.fitted[2])
        if (
            ours.scores
            and theirs.scores
            and all(np.isfinite(s.own).all() for s in (*ours.scores, *theirs.scores))
        ):
            low, high = (
                ours.scores[0].plus(theirs.scores[1], -1),
                ours.scores[1].plus(theirs.scores[0], -1),
            )
            start, stop = self.lead.study.inference.interval(low, high, level)
        return lower, upper, (min(start, lower), max(stop, upper))


def _less(a: tuple[float, float], b: tuple[float, float]) -> tuple[float, float]:
    low, high = a[0] - b[1], a[1] - b[0]
    return -math.inf if math.isnan(low) else low, math.inf if math.isnan(high) else high


def _baseline(lead: Question, baseline: Policy | None) -> Question:
    study = lead.study
    if baseline is not None and baseline is not study.log.logging_policy:
        return Question(study, Contrast(baseline), lead.options)
    # The logger's rewards are the log's: as if there were one action, always played.
    logged = study.as_logged
    return Question(logged, Contrast(Choices(logged.log.played, 1)), lead.options)


def comparison(lead: Question, lipschitz: Floats, radius: float, baseline: str) -> Comparison:
    robust = RobustLead(lead, lipschitz)
    lower, upper, ci = robust.at(radius)
    objection = next(filter(None, (q.objection(lipschitz) for q in robust.questions)), None)
    judge = RobustLead(lead, np.full(len(lipschitz), math.nan)) if objection else robust

    def verdict_at(x: float) -> str:
        return verdict_of(judge.at(x)[2])

    verdict = verdict_at(radius)
    start, standing = (radius, verdict) if verdict != UNDECIDED else (0.0, verdict_at(0.0))
    breakdown = None
    if standing != UNDECIDED:
        stop = math.inf if start else radius
        breakdown = last_true(lambda x: x < 50 and verdict_at(x) == standing, start, stop, 1e-9)
    plain = answers.comparison(lead, lipschitz, baseline)
    # Mass that the policies share no longer cancels, so the answer may lean on more actions.
    bounded = sorted({a for q in robust.questions for a in q.bounded_actions(lipschitz)})
    advice = None
    if breakdown is not None:
        advice = f"The policy is {standing} up to a radius of {breakdown:.3g}."
    return plain.with_(
        lower=lower,
        upper=upper,
        ci=ci,
        radius=radius,
        verdict=verdict,
        objection=objection,
        advice=advice or plain.advice,
        breakdown_radius=breakdown,
        assumption=wording.assumption(
            lead.study,
            lipschitz,
            bounded,
            any(q.weighting.interval.cells for q in robust.questions),
        ),
        notes=(*plain.notes, OWN_WORST_CASE),
    )
