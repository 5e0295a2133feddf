"""Limits on every action's mean reward at new contexts."""

from __future__ import annotations

import math
import os
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from opebounds.deploy import archive
from opebounds.geometry.index import Cones, Index
from opebounds.geometry.metric import Distance
from opebounds.inputs import arrays, frames
from opebounds.inputs.arrays import Floats, Ints, Labels
from opebounds.inputs.features import Schema
from opebounds.parallel import Threads


@dataclass(frozen=True)
class Limits:
    """All that a scorer knows."""

    actions: Labels
    schema: Schema
    distance: Distance
    level: float | None
    notes: tuple[str, ...]
    range: Floats
    lipschitz: Floats
    features: Floats
    family: Ints
    """For each action, the number of its points; -1 for none."""
    points: Mapping[int, tuple[Floats, Floats]]
    """Sets of points, with a row of lower limits and a row of upper ones."""


class Scorer:
    """Made by `Evaluator.scorer`, or read by `opebounds.load`."""

    def __init__(self, limits: Limits, threads: Threads) -> None:
        self._limits, self._threads = limits, threads
        self.actions, self.schema = limits.actions, limits.schema
        self.level, self.notes = limits.level, limits.notes
        self._low, self._high = limits.range.tolist()
        self._lipschitz: list[float] = limits.lipschitz.tolist()
        self._families: list[int] = limits.family.tolist()
        self._cones = {family: self._arrange(family) for family in limits.points}

    def _arrange(self, family: int) -> tuple[Cones, float]:
        """One search serves both limits. Each point appears twice, with its lower limit lifted
        above its upper one, so that the maximum sees only the first and the minimum only the
        second."""
        points, (lower, upper) = self._limits.points[family]
        if lift := max(float((upper - lower).max()) / 2, 0.0):
            points, lower = (
                np.repeat(points, 2, axis=0),
                np.ravel([lower + lift, upper - lift], "F"),
            )
        return Cones(Index(points, self._limits.distance, self._threads.runner), lower), lift

    def __reduce__(self) -> tuple[type[Scorer], tuple[Any, ...]]:
        return Scorer, (self._limits, self._threads)

    def __repr__(self) -> str:
        kind = "the model's envelopes" if self.level is None else f"limits at level {self.level:g}"
        return "\n".join([f"Scorer({len(self.actions)} actions, {kind})", *self.notes])

    def bounds(self, context: Any) -> tuple[Floats, Floats]:
        """Lower and upper limits, each with a row for each context and a column for each action."""
        if frames.is_dask(context):
            from dask.base import compute
            from dask.delayed import delayed

            parts = compute(*map(delayed(self.bounds, pure=False), context.to_delayed()))
            lower, upper = map(np.concatenate, zip(*parts, strict=True))
            return lower, upper
        matrix = self.schema.encode(context, "context")
        features = self._limits.features
        both = np.empty((2, len(self.actions), len(matrix)))
        for action, family in enumerate(self._families):
            if family < 0:
                both[0, action], both[1, action] = self._low, self._high
                continue
            queries = matrix
            if features.size:
                queries = np.hstack([matrix, np.tile(features[action], (len(matrix), 1))])
            cones, lift = self._cones[family]
            lower, upper = cones.bounds(queries, self._lipschitz[action : action + 1])
            both[0, action], both[1, action] = lower - lift, upper + lift
        np.clip(both, self._low, self._high, out=both)
        return both[0].T, both[1].T

    def best(self, context: Any) -> Any:
        """For each context, the label of the action with the highest lower limit; the first, if
        tied."""
        return np.array(self.actions)[self.bounds(context)[0].argmax(axis=1)]

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes one file, which holds logged contexts: guard it as you would the log."""
        limits = self._limits
        facts: dict[str, Any] = {"actions": self.actions, "level": self.level, "notes": self.notes}
        facts |= {"schema": archive.describe(self.schema), "distance": vars(limits.distance)}
        tables = {
            name: getattr(limits, name) for name in ("range", "lipschitz", "features", "family")
        }
        for family, (points, ends) in limits.points.items():
            tables |= {f"points{family}": points, f"limits{family}": ends}
        archive.write(path, "scorer", facts, tables)

    @classmethod
    def restore(cls, saved: archive.Saved, threads: Threads) -> Scorer:
        facts, actions, schema = saved.facts, saved.actions, saved.schema
        distance = Distance(**facts["distance"] | {"weights": tuple(facts["distance"]["weights"])})
        family, points = saved.whole("family", len(actions), -1, len(actions)), {}
        for own in set(family.tolist()) - {-1}:
            centres = saved.floats(f"points{own}", None, len(distance.kinds))
            points[own] = centres, saved.floats(f"limits{own}", 2, len(centres))
        ends, lipschitz = (
            saved.floats("range", 2, most=math.inf),
            saved.table("lipschitz", "f8", len(actions)),
        )
        archive.require(ends[0] <= ends[1], "range")
        limits = Limits(
            actions,
            schema,
            distance,
            None if facts["level"] is None else arrays.number(facts["level"], "level", 0, 1),
            saved.lines("notes"),
            ends,
            np.array(arrays.several(lipschitz, "lipschitz", infinite=True)[0]),
            saved.floats("features", len(actions), len(distance.kinds) - len(schema.names)),
            family,
            points,
        )
        return cls(limits, threads)
