"""A log's actions, and the order of their columns."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from opebounds.errors import InputError, NewActionsError, listing
from opebounds.inputs import arrays, frames
from opebounds.inputs.arrays import Floats, Ints, Labels


@dataclass(frozen=True)
class Actions:
    """The actions' labels, in column order."""

    labels: Labels
    ordered: bool
    """Whether users know this order, so that unlabelled columns can be trusted to follow it."""
    open: bool = False
    """Whether a policy may bring more, since nothing that the user stated rules them out."""

    def __len__(self) -> int:
        return len(self.labels)

    def positions(self, labels: Sequence[Hashable], name: str) -> Ints:
        # Polars and Arrow can only name a column with text, so the column "3" is the action 3.
        position: dict[Hashable, int] = {str(label): i for i, label in enumerate(self.labels)}
        position.update((label, i) for i, label in enumerate(self.labels))
        new = tuple(
            label for label in labels if label not in position and str(label) not in position
        )
        if new:
            raise NewActionsError(
                f"{name} names {listing(new)}, but the log's actions are {listing(self.labels)}; "
                "list every action in Log(actions=)",
                new,
            )
        found = [position.get(label, position.get(str(label))) for label in labels]
        if len(set(found)) < len(found):
            raise InputError(f"{name} names an action twice among {listing(labels)}")
        return np.array(found, np.intp)

    def arrange(self, table: NDArray[Any], labels: Labels | None, name: str, start: int) -> Floats:
        """A table's numbers with a column for each action. An action that it leaves out gets 0."""
        if labels is not None:
            arranged = np.zeros((len(table), len(self)))
            arranged[:, self.positions(labels, name)] = arrays.to_floats(table, name, labels, start)
            return arranged
        if not self.ordered:
            raise InputError(
                f"{name} has unlabelled columns, and the order of the actions "
                f"{listing(self.labels)} is unknown; pass a frame, or give Log(actions=)"
            )
        if table.shape[1] != len(self):
            message = f"{name} has {table.shape[1]} columns; expected one for each of the log's "
            message += f"{len(self)} actions, which Log(actions=) can list"
            if table.shape[1] > len(self) and self.labels == tuple(range(len(self))):
                raise NewActionsError(message, tuple(range(len(self), table.shape[1])))
            raise InputError(message)
        return arrays.to_floats(table, name, self.labels, start)


def list_actions(actions: Any, seen: Labels, table: Any, columns: Labels | None = None) -> Actions:
    """As the user lists them, or as a table's columns do, or else those that were played."""
    if isinstance(actions, Actions):
        return actions
    if actions is not None:
        codes, labels = arrays.labelled(actions, "actions")
        if len(labels) < len(codes):
            raise InputError(f"actions lists {labels[np.argmax(np.bincount(codes))]!r} twice")
        return Actions(tuple(labels[code] for code in codes), True)
    width = 0
    if (frame := frames.as_frame(table)) is not None and len(frame.columns) > 1:
        columns = tuple(frame.columns)
    elif table is not None and len(shape := arrays.as_array(table, "logging_policy").shape) > 1:
        width = shape[1]
    if columns is not None:
        spelt = {str(label): label for label in seen}
        labels = tuple(spelt.get(str(column), column) for column in columns)
        counted = sorted(map(str, labels)) == sorted(map(str, range(len(labels))))
        if counted and all(isinstance(label, int) for label in seen):
            return Actions(tuple(range(len(labels))), True)
        return Actions(labels, False)
    counts = [label for label in seen if isinstance(label, int) and label >= 0]
    # Large whole numbers, far apart, are identifiers rather than positions.
    if len(counts) == len(seen) and (width > 1 or max(counts) < 2 * len(seen) + 64):
        return Actions(tuple(range(width if width > 1 else max(counts) + 1)), True, table is None)
    return Actions(seen, False, table is None)
