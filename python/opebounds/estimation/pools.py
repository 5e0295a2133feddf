"""Confidence limits on one action's mean reward that hold at every context at once.

Played rows are gathered into compact pools of many sizes. A pool's mean reward, less its margin and
L times its rows' mean distance from its centre, is a limit at that centre, and the envelopes carry
such limits anywhere. They take the best of many, so each margin allows for the number of pools.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from opebounds.estimation.bracket import NORMAL, score_margin
from opebounds.estimation.donors import fall
from opebounds.estimation.study import Study
from opebounds.geometry.index import Index, label_duplicates
from opebounds.inputs.arrays import Floats, Ints

SMALLEST = 32


class Pools(NamedTuple):
    centres: Floats
    lower: Floats
    upper: Floats


def pooled_limits(study: Study, family: int, lipschitz: float, level: float) -> Pools:
    rows = study.rng("pools").permutation(study.played(family))
    points = study.space.locate(rows, study.log.played[rows])
    groupings = list(_groupings(study, points))
    found = []
    for labels, kept in groupings:
        # The error rate is shared equally among the sizes, and within each among its pools.
        z = -NORMAL.inv_cdf((1 - level) / len(groupings) / len(kept))
        found.append([part[kept] for part in _limits(study, rows, points, labels, lipschitz, z)])
    return Pools(*map(np.concatenate, zip(*found, strict=True)))


def _groupings(study: Study, points: Floats) -> Iterator[tuple[Ints, Ints]]:
    """Each row's pool, and the pools worth keeping."""
    places = np.argsort(Index(points, study.space.distance, study.threads.runner).order())
    size = SMALLEST
    while True:
        count = max(1, len(points) // size)
        yield np.minimum(places // size, count - 1), np.arange(count)
        if count == 1:
            break
        size *= 2
    labels = label_duplicates(points, study.threads.runner)[0]
    if len(repeated := np.flatnonzero(np.bincount(labels) >= SMALLEST // 2)):
        yield labels, repeated


def _limits(
    study: Study, rows: Ints, points: Floats, labels: Ints, lipschitz: float, z: float
) -> Pools:
    log, distance = study.log, study.space.distance
    counts = np.bincount(labels).astype(float)

    def mean(values: Floats) -> Floats:
        return np.asarray(np.bincount(labels, values) / counts)

    # Offsets from one of the pool's own rows keep equal rows at exactly no distance.
    centres = np.empty((len(counts), points.shape[1]))
    centres[labels] = points
    for j in np.setdiff1d(np.arange(points.shape[1]), distance.categories):
        centres[:, j] += mean(points[:, j] - centres[labels, j])
    units = counts
    if log.cluster is not None:
        pairs, sizes = np.unique(labels * len(log) + log.cluster[rows], return_counts=True)
        units = counts**2 / np.bincount(pairs // len(log), sizes**2)
    reward = log.reward[rows]
    means, overall = mean(reward), float(reward.mean())
    # A small pool may show no spread by chance, so none is trusted to vary less than is usual.
    variance = mean(np.square(reward - means[labels])) * units / np.maximum(units - 1, 1)
    usual = (
        float(np.average(variance, weights=counts)) if units.max() > 1 else float(log.reward.var())
    )
    variance = np.maximum(variance, usual) / units
    to_centre = from_centre = mean(distance.between(points, own_centre := centres[labels]))
    if distance.monotone:
        from_centre = mean(distance.between(own_centre, points))
    slacks = []
    for end, tail, radius in zip(
        study.settings.reward_range,
        study.inference.tails(overall),
        (to_centre, from_centre),
        strict=True,
    ):
        growth = np.minimum(np.abs(means - end), tail + np.abs(means - overall)) / units
        slacks.append(score_margin(z, variance, growth) + fall(lipschitz, radius))
    return Pools(centres, means - slacks[0], means + slacks[1])
