"""Every form of policy, as blocks of checked probabilities in the log's order of actions."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from opebounds.errors import InputError, wrong_type
from opebounds.inputs import arrays, frames
from opebounds.inputs.actions import Actions
from opebounds.inputs.arrays import Floats, Ints, Labels, Rows
from opebounds.inputs.features import Contexts

STORED_CELLS = 1 << 25
"""A function's probabilities are kept if there are no more than this; otherwise it is asked
again."""
LARGEST_ROUNDING = 0.0201


class Policy(Protocol):
    def block(self, rows: slice) -> Floats:
        """Probabilities with a column for each action. Callers must not change them."""

    def take(self, rows: Ints) -> Policy: ...


@dataclass(frozen=True)
class Table:
    probabilities: Floats

    def block(self, rows: slice) -> Floats:
        return self.probabilities[rows]

    def take(self, rows: Ints) -> Policy:
        return Table(self.probabilities[rows])


@dataclass(frozen=True)
class Choices:
    chosen: Ints
    width: int

    def block(self, rows: slice) -> Floats:
        chosen = self.chosen[rows]
        table = np.zeros((len(chosen), self.width))
        table[np.arange(len(chosen)), chosen] = 1.0
        return table

    def take(self, rows: Ints) -> Policy:
        return Choices(self.chosen[rows], self.width)


@dataclass(frozen=True)
class Reader:
    """Reads policies for the rows of one log."""

    contexts: Contexts
    actions: Actions
    slots: Ints | None = None
    """Each row's position on the page, where policies have a third axis for it."""

    def read(self, policy: Any, name: str) -> Policy:
        rows = len(self.contexts.matrix)
        if not is_function(policy):
            return self.parse(policy, None, name, slice(0, rows))
        lazy = Function(self, policy, name)
        if rows * len(self.actions) > STORED_CELLS:
            lazy.block(slice(0, 1))
            return lazy
        return Table(
            np.concatenate([lazy.block(b) for b in arrays.blocks(rows, len(self.actions))])
        )

    def parse(self, data: Any, labels: Labels | None, name: str, rows: slice) -> Policy:
        count = rows.stop - rows.start
        table, own_labels = tabulate(data, name, self.actions.labels)
        if table is None:
            codes, chosen = arrays.labelled(data, name, count)
            if any(isinstance(x, float) and x not in self.actions.labels for x in chosen):
                raise InputError(
                    f"{name} is a vector of fractions; expected an action for each row, or a table "
                    "with a column of probabilities for each action"
                )
            return Choices(self.actions.positions(chosen, name)[codes], len(self.actions))
        if len(table) != count:
            raise InputError(f"{name} has {len(table)} rows; expected {count}")
        table = own_slots(table, self.slots, name, rows)
        numbers = self.actions.arrange(table, labels or own_labels, name, rows.start)
        return Table(normalised(numbers, name, self.actions.labels, rows.start))

    def mask(self, data: Any, name: str) -> arrays.Bools:
        """A table of True and False with a column for each action."""
        table, labels = tabulate(data, name, self.actions.labels)
        rows = len(self.contexts.matrix)
        if table is None or table.ndim != 2 or len(table) != rows:
            raise InputError(f"{name} must have {rows} rows and a column for each action")
        numbers = self.actions.arrange(table, labels, name, 0)
        ok = (numbers == 0) | (numbers == 1)
        arrays.require(ok, numbers, name, "True or False", self.actions.labels)
        return arrays.frozen(np.asfortranarray(numbers == 1))

    def take(self, rows: Ints) -> Reader:
        slots = None if self.slots is None else self.slots[rows]
        return Reader(self.contexts.take(rows), self.actions, slots)


@dataclass(frozen=True)
class Function:
    """A function of contexts or a fitted classifier, called a block at a time."""

    reader: Reader
    source: Any
    name: str

    def block(self, rows: slice) -> Floats:
        output, labels = call(self.source, self.reader.contexts, rows, self.name)
        return self.reader.parse(output, labels, self.name, rows).block(slice(None))

    def take(self, rows: Ints) -> Policy:
        return Function(self.reader.take(rows), self.source, self.name)


def is_function(policy: Any) -> bool:
    return callable(policy) or any(hasattr(type(policy), m) for m in ("predict", "predict_proba"))


def call(source: Any, contexts: Contexts, rows: Rows, name: str) -> tuple[Any, Labels | None]:
    """A function's or classifier's output on some rows, and its labels if it has any."""
    given = contexts.as_given(rows)
    if callable(source) and not hasattr(source, "predict_proba"):
        output = source(given)
        frames.common_index({name: output}, frames.index_of(given), "its contexts")
        return output, getattr(source, "classes_", None)
    if not hasattr(source, "classes_"):
        raise InputError(f"{name} is a {type(source).__name__} with no classes_; fit it first")
    try:
        if not hasattr(source, "predict_proba"):
            return source.predict(given), None
        return source.predict_proba(given), tuple(np.asarray(source.classes_).tolist())
    except ValueError as error:
        raise InputError(f"{name} cannot predict on the log's context: {error}") from error


def tabulate(data: Any, name: str, actions: Labels) -> tuple[NDArray[Any] | None, Labels | None]:
    """A table and its columns' labels, or no table where the data is a vector of actions."""
    if (frame := frames.as_frame(data)) is not None:
        labels = tuple(frame.columns)
        if len(labels) == 1 and str(labels[0]) not in map(str, actions):
            return None, None
        columns = [frames.to_numpy(frame.get_column(label), name) for label in labels]
        numeric = all(column.dtype.kind in "fiub" for column in columns)
        return np.array(columns, np.float64 if numeric else object).T, labels
    if frames.as_series(data) is not None:
        return None, None
    array = arrays.as_array(data, name)
    if array.ndim not in (1, 2, 3):
        raise wrong_type(
            name,
            data,
            "a table of probabilities, a vector of actions, a function of contexts or a fitted "
            "classifier",
        )
    is_vector = array.ndim == 1 or (array.shape[1:] == (1,) and len(actions) > 1)
    return None if is_vector else array, None


def own_slots(table: NDArray[Any], slots: Ints | None, name: str, rows: slice) -> NDArray[Any]:
    """From a table with a third axis for positions, each row's own slice."""
    if table.ndim != 3:
        return table
    own = np.zeros(len(table), np.intp) if slots is None else slots[rows]
    if (
        len(own) != len(table)
        or table.shape[2] <= own.max()
        or (slots is None and table.shape[2] > 1)
    ):
        raise InputError(f"{name} has shape {table.shape}, which does not fit the log's positions")
    return np.asarray(table[np.arange(len(table)), :, own])


def normalised(table: Floats, name: str, labels: Labels, start: int) -> Floats:
    """Rows that sum to 1 within rounding, scaled to sum to 1."""
    totals = np.einsum("ij->i", table)
    if table.size and table.min() >= 0 and 1 - 1e-14 < totals.min() <= totals.max() < 1 + 1e-14:
        return arrays.frozen(table.copy())
    ok = (table >= 0) & (table <= 1 + 1e-6)
    arrays.require(ok, table, name, "a probability from 0 to 1", labels, start)
    error = np.abs(totals - 1)
    doubtful = np.flatnonzero(error > 1e-5)
    for decimals in range(2, 9):
        # Each probability that was typed with this many decimals may be off by half of the last.
        digits = table[doubtful] * 10**decimals
        typed = (np.abs(digits - np.rint(digits)) <= 1e-7 * digits).all(axis=1)
        allowed = min(len(labels) * 0.5001 / 10**decimals, LARGEST_ROUNDING)
        doubtful = doubtful[~(typed & (error[doubtful] <= allowed))]
    if len(doubtful):
        row = doubtful[0]
        raise InputError(f"{name}: row {start + row} sums to {totals[row]:.6g}; expected 1")
    totals[error < 1e-14] = 1.0
    scaled: Floats = table / totals[:, None]
    return arrays.frozen(scaled)
