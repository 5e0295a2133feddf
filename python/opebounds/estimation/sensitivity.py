"""Bounds and verdicts over a grid of L, and the largest L at which a verdict stands."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from opebounds.estimation import wording
from opebounds.estimation.answers import judge
from opebounds.estimation.donors import Search
from opebounds.estimation.question import Question, imputed
from opebounds.estimation.weighting import Contrast
from opebounds.inputs import arrays
from opebounds.inputs.arrays import Floats
from opebounds.results.estimates import UNDECIDED
from opebounds.results.sensitivity import Curve, Sensitivity

STEPS = 16
PRECISION = 1.02
"""The breakdown is found to within this factor, and never overstated."""


def sensitivity(value: Question, lead: Question, grid: Floats | None, baseline: str) -> Sensitivity:
    study = lead.study
    every = np.ones(len(study.log.actions))
    floor = float(lead.lipschitz_floor(lead.bounded_actions(every)).max(initial=0.0))
    least = max(floor, _steepest_model(lead))
    own_grid = _grid(value, max(least, _steepest_model(value)))
    grid = own_grid if grid is None else grid
    difference = Curve(**_curve(lead, grid))
    known = {
        float(x): UNDECIDED if math.isnan(ci[0]) else judge(lead, x * every, (ci[0], ci[1]))[0]
        for x, ci in zip(grid, difference.ci, strict=True)
    }
    verdicts = tuple(known[float(x)] for x in grid)

    def verdict_at(x: float) -> str:
        if x not in known:
            feasible = lead.envelopes.infeasible(x * every) is None
            known[x] = judge(lead, x * every, lead.at(x * every)[2])[0] if feasible else UNDECIDED
        return known[x]

    verdict, breakdown = verdict_at(math.inf), math.inf
    if verdict == UNDECIDED and least < math.inf:
        start = max(least * (1 + 1e-6), float(own_grid[0]) / 100)
        decided = [x for x, found in known.items() if found != UNDECIDED]
        start = max(decided, default=start)
        verdict = verdict_at(start)
        if verdict != UNDECIDED:
            stop = min(x for x, found in known.items() if x > start and found != verdict)
            breakdown = last_true(lambda x: verdict_at(x) == verdict, start, stop)
    finite = verdict != UNDECIDED and breakdown < math.inf
    return Sensitivity(
        **_curve(value, grid),
        lipschitz=arrays.frozen(grid),
        difference=difference,
        verdicts=verdicts,
        verdict=verdict,
        breakdown=None if verdict == UNDECIDED else breakdown,
        breakdown_limits=tuple(wording.column_limits(study, breakdown, wording.MOST_NAMED))
        if finite
        else (),
        lipschitz_floor=floor,
        baseline=baseline,
        baseline_value=_baseline_value(lead),
        level=lead.options.level,
        objection=lead.objection(every * arrays.LARGEST),
    )


def last_true(
    holds: Callable[[float], bool], start: float, stop: float, tiny: float = 1e-99
) -> float:
    """Bisects between a number at which a claim holds and one, perhaps infinite, at which it
    fails."""
    while stop > start * PRECISION and start < 1e99 and stop > tiny:
        middle = 4 * start if stop == math.inf else math.sqrt(start * stop) or stop / 8
        middle = middle or 1.0
        start, stop = (middle, stop) if holds(middle) else (start, middle)
    return start


def _curve(question: Question, grid: Floats) -> dict[str, Any]:
    table = np.outer(grid, np.ones(len(question.study.log.actions)))
    feasible = np.flatnonzero([question.envelopes.infeasible(row) is None for row in table])
    lower, upper, ci = (
        np.full(len(grid), math.nan),
        np.full(len(grid), math.nan),
        np.full((len(grid), 2), math.nan),
    )
    lower[feasible], upper[feasible] = question.bounds(table[feasible])
    for step in feasible:
        ci[step] = question.interval(table[step], lower[step], upper[step])
    return {
        "lower": arrays.frozen(lower),
        "upper": arrays.frozen(upper),
        "ci": arrays.frozen(ci),
        "imputed": imputed(question.study, question.contrast),
        "no_assumption": question.assuming_nothing[:2],
    }


def _steepest_model(question: Question) -> float:
    error = question.envelopes.infeasible(np.zeros(len(question.study.log.actions)))
    return error.smallest_lipschitz if error else 0.0


def _grid(question: Question, least: float) -> Floats:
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
    start = max(least * (1 + 1e-6) if least < math.inf else 0.0, room / far / 100)
    return np.geomspace(start, max(room / typical, 10 * start), STEPS)


def _baseline_value(lead: Question) -> float:
    study, baseline = lead.study, lead.contrast.baseline
    if baseline is None or baseline is study.log.logging_policy:
        return study.inference.mean(study.log.reward)
    lower, upper, _ = Question(study, Contrast(baseline), lead.options).assuming_nothing
    return (lower + upper) / 2 if math.isfinite(upper - lower) else math.nan
