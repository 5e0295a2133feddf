"""Unsupported mass by action and segment, checks on the log, and where to explore."""

from __future__ import annotations

import itertools
import math
from collections.abc import Hashable
from typing import Any

import numpy as np

from opebounds.estimation import wording
from opebounds.estimation.bracket import NORMAL
from opebounds.estimation.donors import Search, fall
from opebounds.estimation.objections import missing_column
from opebounds.estimation.question import Question
from opebounds.estimation.slope_limit import slope_limit
from opebounds.estimation.study import Study
from opebounds.estimation.weighting import Cells, Split
from opebounds.inputs import arrays
from opebounds.inputs.arrays import Floats, Ints
from opebounds.models.rules import Condition, describe
from opebounds.results.diagnosis import Diagnosis, Gap, Weights

MOST_SEGMENTS = 12
"""A numeric column with more values than this is cut at its quartiles."""
MOST_GAPS = 5
MOST_ROWS = 20_000


def diagnose(question: Question, by: Any, lipschitz: Floats) -> Diagnosis:
    study, weighting = question.study, question.weighting
    log, inference, split = study.log, study.inference, weighting.bounds
    whole, unsupported = np.zeros((2, len(log.actions)))
    for rows in arrays.blocks(len(log), len(log.actions)):
        block = question.contrast.block(rows) * (inference.weights[rows] / len(log))[:, None]
        whole += block.sum(axis=0)
        unsupported += block.sum(axis=0, where=True if log.support is None else ~log.support[rows])
    per_row = split.unsupported
    if log.support is None:
        unsupported -= np.bincount(
            log.played, inference.weights * split.raw_weight, len(whole)
        ) / len(log)
        per_row = 1 - split.raw_weight
    used = np.flatnonzero(whole).tolist()
    floors = np.array([slope_limit(study, a, question.options.level) for a in used])
    floor, weight = float(floors.max(initial=0.0)), inference.weights * split.raw_weight
    lacking = question.by_mass(question.bounded_actions(np.zeros(len(whole))))
    return Diagnosis(
        unsupported_mass=weighting.unsupported_mass,
        by_action=dict(zip(log.actions, np.maximum(unsupported, 0).tolist(), strict=True)),
        policy_mass=dict(zip(log.actions, whole.tolist(), strict=True)),
        by_segment={} if by is None else _by_segment(study, by, per_row),
        weights=Weights(
            mean=float(weight.mean()),
            largest=float(split.raw_weight.max()),
            effective_rows=float(weight.sum() ** 2 / (np.square(weight).sum() or 1)),
            cap=study.cap,
            capped_mass=weighting.interval.capped_mass,
        ),
        lipschitz_floor=floor,
        lipschitz_floor_by_action={
            log.actions[a]: float(x) for a, x in zip(used, floors, strict=True)
        },
        floor_limits=tuple(wording.column_limits(study, floor, wording.MOST_NAMED)),
        propensity_mismatch=tuple(log.actions[a] for a in mismatched_actions(study)),
        missing_column=tuple(log.actions[a] for a in missing_column(study, lacking)),
        explore=_gaps(weighting.interval, lipschitz),
        notes=tuple(wording.sample_note(study)),
    )


def _by_segment(study: Study, by: Any, per_row: Floats) -> dict[Hashable, float]:
    whole, rows = study.source or (study.log, slice(None))
    schema, name, levels = whole.reader.contexts.schema, "segment", None
    if isinstance(by, str | int | np.integer):
        (j,) = schema.positions([by], "by")
        by, name, levels = whole.context[:, j], schema.label(j), schema.levels[j]
    whole.check_index(by, "by")
    codes, labels = arrays.labelled(by, "by", len(whole))
    codes = codes[rows]
    if levels is not None:
        labels = tuple(levels[code] for code in labels)  # type: ignore[call-overload]
    elif len(labels) > MOST_SEGMENTS and not isinstance(labels[0], str):
        values = np.array(labels, float)[codes]
        edges = np.quantile(values, [0, 0.25, 0.5, 0.75, 1])
        codes = np.searchsorted(edges[1:-1], values)
        labels = tuple(f"{name} {a:.4g} to {b:.4g}" for a, b in itertools.pairwise(edges))
    weights = study.inference.weights
    sizes, sums = (np.bincount(codes, x, len(labels)) for x in (weights, weights * per_row))
    return {k: float(max(s / n, 0)) for k, s, n in zip(labels, sums, sizes, strict=True) if n}


def mismatched_actions(study: Study) -> list[int]:
    """Actions played more or less often than the propensities say, beyond any likely chance."""
    log, count = study.log, len(study.log.actions)
    if log.propensity is None:
        return []
    z = -NORMAL.inv_cdf(0.001 / count / 4)
    repeats = (
        1.0 if log.cluster is None else float(np.square(np.bincount(log.cluster)).sum()) / len(log)
    )
    if log.logging_policy is None:
        # One over the propensity, where played, counts the rows on which the action was possible.
        inverse = np.minimum(1 / log.propensity, math.sqrt(len(log)))
        possible = len(log) if log.support is None else log.support.sum(axis=0)
        excess = np.bincount(log.played, inverse, count) - possible
        spread = np.sqrt(repeats * np.bincount(log.played, inverse * (inverse - 1), count).clip(0))
        return list(np.flatnonzero(excess > z * spread + 0.001 * len(log)))
    # Both the counts, and the counts weighted by probability, which rows out of order would change.
    moments = np.zeros((4, count))
    for rows in arrays.blocks(len(log), count):
        block = power = log.logging_policy.block(rows)
        for moment in moments:
            moment += power.sum(axis=0)
            power = power * block
    seen = np.array([np.bincount(log.played, x, count) for x in (None, log.propensity)])
    spread = np.sqrt(repeats * (moments[[0, 2]] - moments[[1, 3]]).clip(0))
    return list(np.flatnonzero((np.abs(seen - moments[:2]) > z * spread + z * z / 3).any(axis=0)))


def _gaps(split: Split, lipschitz: Floats) -> tuple[Gap, ...]:
    """The actions and regions behind most of the width."""
    study = split.study
    rows = np.sort(study.rng("explore").permutation(len(study.log))[:MOST_ROWS])
    widths = {
        cells.action: _widths(split, cells, rows, lipschitz[cells.action]) for cells in split.cells
    }
    totals = {action: float(width.sum()) for action, width in widths.items()}
    whole = sum(total for total in totals.values() if total > 0)
    gaps = []
    for action in sorted(totals, key=lambda a: -totals[a])[:MOST_GAPS]:
        width = widths[action]
        if totals[action] <= max(0.02 * whole, 2.5 * float(np.linalg.norm(width)) * split.blind):
            continue
        for conditions, inside in _regions(study, rows, width):
            region = describe(conditions, study.log.reader.contexts.schema)
            count = round(len(inside) * len(study.log) / len(rows))
            share = min(float(width[inside].sum()) / whole, 1.0)
            gaps.append(
                Gap(
                    study.log.actions[action],
                    f"where {region}" if region else "everywhere",
                    count,
                    share,
                )
            )
    return tuple(
        sorted((gap for gap in gaps if gap.share >= 0.02), key=lambda gap: -gap.share)[:MOST_GAPS]
    )


def _widths(split: Split, cells: Cells, rows: Ints, lipschitz: float) -> Floats:
    """Roughly what each of the rows adds to the width through one action."""
    study = split.study
    low, high = study.settings.mean_range
    _, at, places = np.intersect1d(rows, cells.rows, assume_unique=True, return_indices=True)
    room = np.full(
        len(at), high - low if high - low < math.inf else 4 * float(study.log.reward.std()) or 1.0
    )
    if study.can_bound(cells.action, lipschitz):
        for part, _, distance in Search(study, split.blind, True).nearest(
            rows[at], cells.action, 1, False
        ):
            room[part] = np.minimum(room[part], 2 * fall(lipschitz, distance[:, 0]))
    width = np.zeros(len(rows))
    width[at] = cells.mass[places] * study.inference.weights[rows[at]] * room
    return width


def _regions(study: Study, rows: Ints, width: Floats) -> list[tuple[list[Condition], Ints]]:
    """The leaves of a small tree in which the width is above average."""
    from sklearn.tree import DecisionTreeRegressor

    matrix = study.log.context[rows]
    features = study.indicators(matrix)
    centre = np.median(features, axis=0)
    least_gain = float(width.var()) * max(0.01 if width.min() < 0 else 0.05, 25 / len(rows))
    model = DecisionTreeRegressor(max_depth=2, min_impurity_decrease=least_gain, random_state=0)
    tree = model.fit(features - centre, width).tree_
    found, pending = [], [(0, list[Condition](), np.arange(len(rows)))]
    while pending:
        node, conditions, inside = pending.pop()
        if (feature := tree.feature[node]) < 0:
            found.append((conditions, inside))
            continue
        threshold = tree.threshold[node] + centre[feature]
        left = features[inside, feature] <= threshold
        for child, side in ((tree.children_left[node], True), (tree.children_right[node], False)):
            condition = study.indicators.condition(feature, threshold, side)
            pending.append((child, [*conditions, condition], inside[left == side]))
    return [
        (c, inside)
        for c, inside in found
        if len(inside) and width[inside].mean() >= 0.999 * width.mean()
    ]
