"""The baseline of Ben-Michael, Greiner, Imai and Jiang: envelopes from a simultaneous band."""

from __future__ import annotations

import math

import numpy as np

from opebounds.errors import InputError
from opebounds.estimation.study import Study
from opebounds.geometry.index import Cones, Index, label_duplicates
from opebounds.inputs.arrays import Floats


def cones(study: Study, family: int, level: float, without_fold: int | None) -> list[Cones]:
    """The band's lower and upper edges, at each distinct context where the family was played."""
    log, rows = study.log, study.played(family)
    if without_fold is not None:
        rows = rows[study.folds.of_row[rows] != without_fold]
    if not len(rows):
        return []
    points = study.space.locate(rows, log.played[rows])
    labels, firsts = label_duplicates(points, study.threads.runner)
    units = counts = np.bincount(labels)
    if log.cluster is not None:
        units = np.bincount(np.unique(labels * len(log) + log.cluster[rows]) // len(log))
    means = np.bincount(labels, log.reward[rows]) / counts
    # Bonferroni over both edges of every cell of every action.
    tail = (1 - level) / 2 / study.once("band cells", lambda: _cell_count(study))
    index = Index(points[firsts], study.space.distance, study.threads.runner)
    return [Cones(index, edge) for edge in _edges(means, units.astype(float), study, tail)]


def _cell_count(study: Study) -> int:
    cells = np.column_stack([study.log.context, study.log.played])
    return len(label_duplicates(cells, study.threads.runner)[1])


def _edges(means: Floats, counts: Floats, study: Study, tail: float) -> list[Floats]:
    """Clopper and Pearson's limits, on rewards scaled to [0, 1], where 0/1 rewards vary most."""
    from scipy.special import betaincinv

    low, high = study.settings.reward_range
    if not math.isfinite(high - low):
        raise InputError('method="band" needs both ends of reward_range')
    hits = np.clip((means - low) / (high - low), 0, 1) * counts
    lower, beyond = (
        np.where(x > 0, betaincinv(x, counts - x + 1, tail), 0) for x in (hits, counts - hits)
    )
    return [low + (high - low) * lower, high - (high - low) * beyond]
