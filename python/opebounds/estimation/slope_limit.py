"""A lower confidence limit on L, from the log itself.

A model fitted on the early folds says where the mean is high and where it is low. Rows of the other
folds are paired across that slope. Their rewards' difference cannot exceed L times their distance
in expectation, whatever the model got wrong.
"""

from __future__ import annotations

import math

import numpy as np

from opebounds.estimation.bracket import NORMAL, critical
from opebounds.estimation.intervals import LOWER, Inference, Scores
from opebounds.estimation.study import Study
from opebounds.inputs.arrays import Floats, Ints

MOST_ROWS = 12_000
FEWEST_ROWS = 40
BANDS = ((0.0, 0.08), (0.0, 0.25), (0.15, 0.45))
"""Quantiles of the prediction. Each band is paired with its mirror image at the top."""


def slope_limit(study: Study, action: int, level: float) -> float:
    """The least L that the log leaves plausible for an action. The level holds over all actions."""
    family = study.space.family(action)
    tests = 1 if study.space.joined else len(study.log.actions)
    # Half the usual error rate: a wrong refusal costs the user a sound verdict.
    z = -NORMAL.inv_cdf((1 - level) / 2 / tests)
    return study.once(("slope limit", family, level), lambda: _limit(study, family, z))


def _limit(study: Study, family: int, z: float) -> float:
    log, pilot = study.log, study.pilot
    rows = study.played(family)
    rows = study.rng("slope").permutation(rows[study.folds.of_row[rows] >= len(pilot.early)])[
        :MOST_ROWS
    ]
    if len(rows) < FEWEST_ROWS:
        return 0.0
    predicted = np.empty(len(rows))
    for action in np.unique(log.played[rows]):
        own = log.played[rows] == action
        predicted[own] = pilot.predict(rows[own], np.array([action]), pilot.early)[:, 0]
    early = np.flatnonzero(study.folds.of_row < len(pilot.early))[:MOST_ROWS]
    noise = float(np.square(log.reward[early] - pilot.crossed[early]).mean()) if len(early) else 0.0
    points = study.space.locate(rows, log.played[rows])
    high, low, distance = _best_pairs(study, points, predicted, z * math.sqrt(2 * noise))

    paired, signs = rows[np.r_[high, low]], np.repeat([1.0, -1.0], len(high))
    rewards, centre = log.reward[paired], predicted[np.r_[high, low]]
    clusters = (
        None if log.cluster is None else np.unique(log.cluster[paired], return_inverse=True)[1]
    )
    inference = Inference(rewards, study.settings.reward_range, None, clusters)
    residuals = signs * (rewards - centre)
    unseen = (
        max(noise * len(paired) - float(np.square(residuals).sum()), 0.0)
        if len(high) < 100
        else 0.0
    )
    constant = np.full(len(paired), (signs * centre).mean())
    limit = inference.limit(Scores(constant + residuals, signs, unseen_variance=unseen), LOWER)
    margin = limit.margin(critical(NORMAL.cdf(z), inference.units, math.inf))
    rise = (limit.estimate - margin) * len(paired)
    if not rise > 1e-9 * float(np.abs(rewards).sum()):
        return 0.0
    return rise / distance * (1 - 1e-9) if distance else math.inf


def _best_pairs(
    study: Study, points: Floats, predicted: Floats, margin: float
) -> tuple[Ints, Ints, float]:
    """The pairs with the highest predicted limit: their high ends, low ends and total distance."""
    order, distance = np.argsort(predicted, kind="stable"), study.space.distance
    candidates = []
    for start, stop in BANDS:
        band = slice(int(start * len(order)), int(stop * len(order)))
        high, low = (ends[_along_curve(points[ends])] for ends in (order[::-1][band], order[band]))
        rises, gaps = predicted[high] - predicted[low], distance.between(points[high], points[low])
        tiny = 1e-9 * gaps.mean() + 1e-300
        steepest = np.argsort(-rises / (gaps + tiny), kind="stable")
        counts = np.arange(1, len(high) + 1)
        spans = np.cumsum(gaps[steepest])
        limits = (np.cumsum(rises[steepest]) - margin * np.sqrt(counts)) / (spans + tiny * counts)
        fewest = min(len(limits), FEWEST_ROWS // 2) - 1
        last = fewest + int(limits[fewest:].argmax())
        taken = steepest[: last + 1]
        candidates.append((limits[last], high[taken], low[taken], float(spans[last])))
    return max(candidates, key=lambda candidate: candidate[0])[1:]


def _along_curve(points: Floats) -> Ints:
    """An order along a space-filling curve over ranks, in which two similar clouds pair up
    closely."""
    columns = points[:, :12]
    bits = -(-12 // columns.shape[1])
    ranks = (np.argsort(np.argsort(columns, axis=0, kind="stable"), axis=0) << bits) // len(points)
    key = np.zeros(len(points), np.intp)
    for bit in reversed(range(bits)):
        for column in ranks.T:
            key = key << 1 | column >> bit & 1
    return np.argsort(key, kind="stable")
