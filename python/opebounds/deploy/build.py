"""Gathers what a scorer needs from a study. Only this module of the package sees one."""

from __future__ import annotations

from typing import Any

import numpy as np

from opebounds.deploy import archive
from opebounds.deploy.scorer import Scorer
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
    family = np.full(len(log.actions), -1)
    tables: dict[str, Any] = {
        "lipschitz": lipschitz,
        "family": family,
        "range": np.array(study.settings.mean_range),
    }
    tables["features"] = space.locate(np.zeros(len(family), np.intp), np.arange(len(family)))[
        :, log.context.shape[1] :
    ]
    distrusted = []
    for action in (a for a, own in enumerate(lipschitz) if study.can_bound(a, own)):
        if objection(study, [action], lipschitz):
            distrusted.append(log.actions[action])
            continue
        own = space.family(action)
        if f"points{own}" not in tables:
            pools = (
                _model(study, action, lipschitz[action])
                if level is None
                else _needed(
                    study, pooled_limits(study, own, lipschitz[action], level), lipschitz[action]
                )
            )
            tables |= {f"points{own}": pools.centres, f"limits{own}": np.array(pools[1:])}
        family[action] = own if len(tables[f"points{own}"]) else -1
    notes = [
        f"The log contradicts L, or a column seems missing, for {listing(distrusted)}; only the "
        "range bounds them."
    ] * bool(distrusted)
    facts = {
        "actions": log.actions,
        "level": level,
        "notes": notes + wording.sample_note(study),
        "schema": archive.describe(log.reader.contexts.schema),
    }
    return Scorer.of(facts, space.distance, tables, study.threads)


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
