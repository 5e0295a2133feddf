"""Bounds and verdicts over a grid of L, and the largest L at which a verdict stands."""

from __future__ import annotations

import math
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from opebounds.errors import InfeasibleError
from opebounds.estimation import wording
from opebounds.estimation.answers import assuming_nothing, no_lipschitz
from opebounds.estimation.bracket import Estimate
from opebounds.estimation.donors import Search
from opebounds.estimation.inquiry import Inquiry
from opebounds.estimation.question import Question, imputed
from opebounds.estimation.slope_limit import slope_limit
from opebounds.inputs import arrays
from opebounds.inputs.arrays import Floats
from opebounds.results.estimates import UNDECIDED, verdict_of
from opebounds.results.sensitivity import Curve, Sensitivity

STEPS = 16
MANY_ROWS = 20_000


def sensitivity(inquiry: Inquiry, grid: Floats | None, baseline: str) -> Sensitivity:
    study, every = inquiry.study, np.ones(len(inquiry.study.log.actions))
    inquiry.sample.expect_repeats()
    bounded = inquiry.gather(partial(Question.bounded_actions, lipschitz=every))
    floor = max((slope_limit(study, a, inquiry.level) for a in bounded), default=0.0)
    least = max(floor, _steepest_model(inquiry, alone=False))
    start, stop = _span(inquiry.sample.policy, max(least, _steepest_model(inquiry, alone=True)))
    lowest = max(least * (1 + 1e-6), start / 100)
    if grid is None:
        start = max(start, _dull_until(Inquiry(inquiry.sample), lowest) * (1 + 1e-6))
        grid = np.geomspace(start, max(stop, 10 * start), STEPS)
    value, lead, baseline_value, unassuming = inquiry.gather(partial(_trace_both, grid))

    def judge(x: float, found: Estimate) -> str:
        leans = study.assumes(x) and not math.isnan(found.lower)
        doubted = leans and inquiry.objection(bounded, x * every)
        return verdict_of((unassuming if doubted else found).ci)

    known = {x: judge(x, found) for x, found in zip(grid.tolist(), lead.steps, strict=True)}

    def verdicts_at(steps: list[float]) -> list[str]:
        if new := [x for x in steps if x not in known]:
            found = inquiry.gather(partial(Question.along, grid=np.array(new)))
            known.update(zip(new, map(judge, new, found), strict=True))
        return [known[x] for x in steps]

    (verdict,), breakdown = verdicts_at([math.inf]), math.inf
    decided = [x for x, found in known.items() if found != UNDECIDED]
    if verdict == UNDECIDED and least < math.inf and (decided or _may_decide(inquiry, lowest)):
        (verdict,) = verdicts_at([start := max(decided, default=lowest)])
        if verdict != UNDECIDED:
            stop = min(x for x, found in known.items() if x > start and found != verdict)
            breakdown = inquiry.last_true(
                lambda steps: [v == verdict for v in verdicts_at(steps)], start, stop, 1e-99
            )
    finite = verdict != UNDECIDED and breakdown < math.inf
    limits = wording.column_limits(study, breakdown, wording.MOST_NAMED) if finite else ()
    return Sensitivity(
        **value.fields(),
        lipschitz=arrays.frozen(grid),
        difference=Curve(**lead.fields()),
        verdicts=tuple(verdicts_at(grid.tolist())),
        verdict=verdict,
        breakdown=None if verdict == UNDECIDED else breakdown,
        breakdown_limits=tuple(limits),
        lipschitz_floor=floor,
        baseline=baseline,
        baseline_value=baseline_value,
        level=inquiry.level,
        objection=inquiry.objection(bounded, every * arrays.LARGEST),
        parts=inquiry.parts,
    )


class _Trace(NamedTuple):
    steps: list[Estimate]
    imputed: float
    no_assumption: tuple[float, float]

    @classmethod
    def of(cls, question: Question, grid: Floats) -> _Trace:
        estimate = imputed(question.study, question.contrast)
        return cls(question.along(grid), estimate, _range_alone(question))

    def fields(self) -> dict[str, Any]:
        return {
            name: arrays.frozen(np.array([getattr(step, name) for step in self.steps]))
            for name in ("lower", "upper", "ci")
        } | {"imputed": self.imputed, "no_assumption": self.no_assumption}


def _trace_both(grid: Floats, lead: Question) -> tuple[_Trace, _Trace, float, Estimate]:
    """The policy's value, its lead, the baseline's value, and the lead from the range alone."""
    lower, upper = _range_alone(lead.baseline)
    middle = (lower + upper) / 2 if math.isfinite(upper - lower) else math.nan
    return _Trace.of(lead.policy, grid), _Trace.of(lead, grid), middle, assuming_nothing(lead)


def _range_alone(question: Question) -> tuple[float, float]:
    lower, upper = question.bounds(no_lipschitz(question.study)[None])
    return float(lower[0]), float(upper[0])


def _steepest_model(inquiry: Inquiry, alone: bool) -> float:
    """The least L that a user's model allows: for the policy alone, or for its lead."""
    try:
        if inquiry.study.settings.outcome_model is not None:
            inquiry.gather(partial(_require_flat, alone))
    except InfeasibleError as error:
        return error.smallest_lipschitz
    return 0.0


def _require_flat(alone: bool, lead: Question) -> None:
    envelopes = (lead.policy if alone else lead).envelopes
    if error := envelopes.infeasible(np.zeros(len(lead.study.log.actions))):
        raise error


def _may_decide(inquiry: Inquiry, lipschitz: float) -> bool:
    """Whether the interval excludes 0, before it is widened to hold bounds that are slow to
    find."""
    every = np.full(len(inquiry.study.log.actions), lipschitz)
    bracket = inquiry.gather(partial(Question.bracket, lipschitz=every))
    return verdict_of(bracket.interval(inquiry.level)) != UNDECIDED


def _dull_until(inquiry: Inquiry, least: float) -> float:
    """Below the default model's slope each step has to flatten it, which on a large log is slow.
    Those steps show nothing if the verdict stands well above that slope, or not even at the least
    L."""
    study, lead = inquiry.study, inquiry.sample
    if study.settings.outcome_model is not None or len(study.log) < MANY_ROWS:
        return 0.0
    slopes = lead.policy.envelopes.steeper_than(np.zeros(len(study.log.actions)))
    if not least < (slope := max(slopes.values(), default=0.0)) < math.inf:
        return 0.0
    return slope if _may_decide(inquiry, 2 * slope) or not _may_decide(inquiry, least) else 0.0


def _span(question: Question, least: float) -> tuple[float, float]:
    """From about the least L that is possible to one that says little more than the range."""
    study, distances = question.study, [np.zeros(0)]
    search = Search(study, other_folds=False, approximate=True)
    for cells in question.weighting.interval.cells:
        if study.can_bound(cells.action, 0.0):
            rows = cells.rows[:: max(1, len(cells.rows) // 200)]
            distances += [d.ravel() for *_, d in search.nearest(rows, cells.action, 1, False)]
    found = np.concatenate(distances)
    found = found[found > 0]
    # Where the support is unknown most cells are supported, so the far ones are what matters.
    middle = 0.9 if question.weighting.interval.blind else 0.5
    typical, far = np.quantile(found, [middle, 0.99]) if len(found) else (1.0, 1.0)
    low, high = study.settings.mean_range
    room = min(high - low, 4 * float(study.log.reward.std()) or math.inf)
    room = room if math.isfinite(room) else 1.0
    # Below this, even the farthest cells hardly feel L.
    return max(least * (1 + 1e-6) if least < math.inf else 0.0, room / far / 100), room / typical
