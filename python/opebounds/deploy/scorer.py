"""Limits on every action's mean reward at new contexts."""

from __future__ import annotations

import dataclasses
import os
from collections.abc import Mapping
from typing import Any

import numpy as np

from opebounds.deploy import archive
from opebounds.geometry.index import Cones, Index
from opebounds.geometry.metric import Distance
from opebounds.inputs import frames
from opebounds.inputs.arrays import Floats, Labels
from opebounds.parallel import Threads


class Scorer:
    """Made by `Evaluator.scorer`, or read by `opebounds.load`. It is built from what its file
    holds."""

    def __init__(self, facts: Mapping[str, Any], tables: archive.Tables, threads: Threads) -> None:
        self._facts, self._tables, self._threads = facts, tables, threads
        self.actions: Labels = tuple(facts["actions"])
        self.level: float | None = facts["level"]
        self.notes: tuple[str, ...] = tuple(facts["notes"])
        self.schema = archive.schema_from(facts["schema"])
        self._distance = Distance(
            **facts["distance"] | {"weights": tuple(facts["distance"]["weights"])}
        )
        self._low, self._high = tables["range"].tolist()
        self._lipschitz: list[float] = tables["lipschitz"].tolist()
        self._families: list[int] = tables["family"].tolist()
        self._cones = {family: self._arrange(family) for family in set(self._families) - {-1}}

    @classmethod
    def of(
        cls, facts: Mapping[str, Any], distance: Distance, tables: archive.Tables, threads: Threads
    ) -> Scorer:
        return cls({**facts, "distance": dataclasses.asdict(distance)}, tables, threads)

    def _arrange(self, family: int) -> tuple[Cones, float]:
        """One search serves both limits. Each point appears twice, with its lower limit lifted
        above its upper one, so that the maximum sees only the first and the minimum only the
        second."""
        points, (lower, upper) = self._tables[f"points{family}"], self._tables[f"limits{family}"]
        if lift := max(float((upper - lower).max()) / 2, 0.0):
            points, lower = (
                np.repeat(points, 2, axis=0),
                np.ravel([lower + lift, upper - lift], "F"),
            )
        return Cones(Index(points, self._distance, self._threads.runner), lower), lift

    def __reduce__(self) -> tuple[type[Scorer], tuple[Any, ...]]:
        return Scorer, (self._facts, self._tables, self._threads)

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
        features = self._tables["features"]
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
        archive.write(path, "scorer", self._facts, self._tables)
