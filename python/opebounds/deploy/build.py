"""Gathers what a scorer needs from a study. Only this module of the package sees one."""

from __future__ import annotations

import numpy as np

from opebounds.deploy.scorer import Limits, Scorer
from opebounds.errors import listing
from opebounds.estimation import wording
from opebounds.estimation.objections import objection
from opebounds.estimation.pools import Pools, pooled_limits
from opebounds.estimation.study import Study
from opebounds.estimation.surface import Surface
from opebounds.geometry.index import Cones, Index, label_duplicates
from opebounds.inputs.arrays import Floats


def build_scorer(study: Study, lipschitz: Floats, level: float | None) -> Scorer:
    log, space = study.log, study.space
    every = np.arange(len(log.actions))
    bounded = [a for a in every.tolist() if study.can_bound(a, lipschitz[a])]
    distrusted = {a for a in bounded if objection(study, [a], lipschitz)}
    family, points = np.full(len(every), -1), dict[int, tuple[Floats, Floats]]()
    for action in (a for a in bounded if a not in distrusted):
        own, slope = space.family(action), lipschitz[action]
        if own not in points:
            if level is None:
                pools = _model(study, action, slope)
            else:
                pools = _needed(study, pooled_limits(study, own, slope, level), slope)
            if not len(pools.centres):
                continue
            points[own] = pools.centres, np.array([pools.lower, pools.upper])
        family[action] = own
    notes = wording.sample_note(study)
    if distrusted:
        notes.append(
            "The log contradicts L, or a column seems missing, for "
            f"{listing(log.actions[a] for a in sorted(distrusted))}; only the range bounds them."
        )
    limits = Limits(
        actions=log.actions,
        schema=log.reader.contexts.schema,
        distance=space.distance,
        level=level,
        notes=tuple(notes),
        range=np.array(study.settings.mean_range),
        lipschitz=lipschitz,
        features=space.locate(np.zeros_like(every), every)[:, log.context.shape[1] :],
        family=family,
        points=points,
    )
    return Scorer(limits, study.threads)


def _model(study: Study, action: int, lipschitz: float) -> Pools:
    surface = Surface(study, study.space.family(action), study.log.support is None, False)
    values = surface.within(action, lipschitz)
    points = study.space.locate(surface.rows, study.log.played[surface.rows])
    distinct = label_duplicates(points, study.threads.runner)[1]
    return Pools(points[distinct], values[distinct], values[distinct])


def _needed(study: Study, pools: Pools, lipschitz: float) -> Pools:
    """Drops pools that no query can need: those that others beat, on both sides, at their own
    centres."""
    finite = np.isfinite(pools.lower) & np.isfinite(pools.upper)
    centres, lower, upper = (part[finite] for part in pools)
    if not len(centres):
        return Pools(centres, lower, upper)
    index = Index(centres, study.space.distance, study.threads.runner)
    below = Cones(index, lower).bounds(centres, [lipschitz])[0][0]
    above = Cones(index, upper).bounds(centres, [lipschitz])[1][0]
    needed = (lower >= below) | (upper <= above)
    return Pools(centres[needed], lower[needed], upper[needed])
