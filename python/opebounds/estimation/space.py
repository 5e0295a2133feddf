"""Where a pair of a row and an action lies, and how far apart two such pairs are."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping
from typing import Any

import numpy as np

from opebounds.errors import InputError, listing
from opebounds.geometry.metric import Metric
from opebounds.inputs import frames
from opebounds.inputs.arrays import Floats, Ints
from opebounds.inputs.features import Schema
from opebounds.inputs.log import Log


class Space:
    """Each action has a space of its own, unless action features join them all into one."""

    def __init__(self, log: Log, metric: Metric, action_features: Any) -> None:
        self._context = log.context
        self.schema = log.reader.contexts.schema
        self._features: Floats | None = None
        if action_features is None:
            self.distance = metric.resolve(self.schema, log.context)
            return
        own, self._features = _read_features(log, action_features)
        width = len(self.schema.names)
        names = own.names if own.named else tuple(range(width, width + len(own.names)))
        if shared := [name for name in names if name in self.schema.names]:
            raise InputError(
                f"action_features and the context both have a column {listing(shared)}"
            )
        named = self.schema.named or own.named
        self.schema = Schema(self.schema.names + names, self.schema.levels + own.levels, named)
        if isinstance(metric.scale, tuple) and len(metric.scale) == width:
            metric = dataclasses.replace(metric, scale=metric.scale + (1.0,) * len(names))
        # Every row and every action appears, so that a scale taken from the data sees them all.
        places = np.arange(max(len(log), len(log.actions)))
        self.distance = metric.resolve(
            self.schema, self.locate(places % len(log), places % len(log.actions))
        )

    @property
    def joined(self) -> bool:
        return self._features is not None

    def family(self, action: int) -> int:
        """A number shared by the actions whose means are one function."""
        return 0 if self.joined else action

    def locate(self, rows: Ints, actions: Ints | int) -> Floats:
        contexts: Floats = self._context.take(rows, axis=0)
        if self._features is None:
            return contexts
        return np.hstack([contexts, self._features[np.broadcast_to(actions, len(rows))]])


def _read_features(log: Log, features: Any) -> tuple[Schema, Floats]:
    """A row for each action. Rows that carry labels are matched by them."""
    name, actions = "action_features", log.reader.actions
    labels, index = None, frames.index_of(features)
    if isinstance(features, Mapping):
        labels, features = list(features), list(features.values())
    elif (frame := frames.as_frame(features)) is not None and "action" in frame.columns:
        labels, features = frame.get_column("action").to_list(), frame.drop("action").to_native()
    elif index is not None and (
        set(index) >= set(actions.labels) or list(index) != list(range(len(index)))
    ):
        labels = list(index)
    schema, matrix = Schema.read(features, name)
    if labels is None:
        if not actions.ordered or len(matrix) != len(actions):
            raise InputError(
                f"{name} has {len(matrix)} unlabelled rows; expected one for each of the "
                f"{len(actions)} actions in Log(actions=), or a mapping from their labels"
            )
        return schema, matrix.copy()
    row = {str(label): i for i, label in enumerate(labels)}
    if len(row) < len(labels):
        raise InputError(f"{name} lists an action twice")
    if missing := [label for label in actions.labels if str(label) not in row]:
        raise InputError(f"{name} has no row for {listing(missing)}")
    return schema, matrix[[row[str(label)] for label in actions.labels]]
