"""Contexts as one matrix of numbers, with each category as a column of codes."""

from __future__ import annotations

import re
from collections.abc import Hashable, Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from opebounds.errors import InputError, printable, unknown
from opebounds.inputs import arrays, frames
from opebounds.inputs.arrays import Floats, Labels

MOST_COLUMNS = 10_000


@dataclass(frozen=True)
class Schema:
    """What a context's columns are called, and the levels of those that are categories."""

    names: Labels
    levels: tuple[Labels | None, ...]
    named: bool

    @classmethod
    def read(cls, data: Any, name: str) -> tuple[Schema, Floats]:
        """The schema of a context, and its matrix, which may share memory with the input."""
        names, columns = _columns(data, name)
        if not 0 < len(names) <= MOST_COLUMNS:
            raise InputError(f"{name} has {len(names)} columns; expected 1 to {MOST_COLUMNS:,}")
        if isinstance(columns, np.ndarray):
            return cls(names, (None,) * len(names), False), arrays.to_floats(columns, name)
        matrix = np.empty((len(columns[0]), len(names)))
        levels: list[Labels | None] = []
        for j, values in enumerate(columns):
            if _holds_labels(values):
                matrix[:, j], labels = arrays.labelled(values, f"{name} column {names[j]!r}")
                _refuse_numbers_as_text(values, labels, f"{name} column {names[j]!r}")
                levels.append(labels)
            else:
                matrix[:, j] = _numbers(values, name, names[j])
                levels.append(None)
        return cls(names, tuple(levels), frames.as_frame(data) is not None), matrix

    def encode(self, data: Any, name: str) -> Floats:
        """More rows of the same context. A level never seen before differs from all that were."""
        names, columns = _columns(data, name, self)
        if len(names) != len(self.names):
            raise InputError(f"{name} has {len(names)} columns; expected {len(self.names)}")
        if isinstance(columns, np.ndarray):
            if not self.categories:
                return arrays.to_floats(columns, name, self.names)
            columns = list(columns.T)
        matrix = np.empty((len(columns[0]), len(names)))
        for j, values in enumerate(columns):
            if (known := self._codes[j]) is None:
                matrix[:, j] = _numbers(values, name, self.names[j])
                continue
            codes, labels = arrays.labelled(values, f"{name} column {self.names[j]!r}")
            if labels and isinstance(labels[0], str) != isinstance(
                example := next(iter(known)), str
            ):
                raise InputError(
                    f"{name}: column {self.names[j]!r} holds {labels[0]!r}; "
                    f"expected labels like {example!r}"
                )
            matrix[:, j] = np.array([known.get(label, -1) for label in labels])[codes]
        return matrix

    def positions(self, columns: Iterable[Hashable], what: str) -> list[int]:
        """Where columns stand, given their names or positions."""
        found = []
        for name in columns:
            if name in self.names:
                found.append(self.names.index(name))
            elif isinstance(name, int | np.integer) and 0 <= name < len(self.names):
                found.append(int(name))
            else:
                raise unknown(f"{what}: the context has no column", name, self.names)
        return found

    def label(self, position: int) -> str:
        """A column's name in a sentence."""
        return printable(self.names[position]) if self.named else f"x{position}"

    @cached_property
    def categories(self) -> tuple[int, ...]:
        return tuple(j for j, levels in enumerate(self.levels) if levels is not None)

    @cached_property
    def _codes(self) -> list[dict[Hashable, int] | None]:
        return [None if own is None else {x: i for i, x in enumerate(own)} for own in self.levels]


@dataclass(frozen=True)
class Contexts:
    """Checked contexts, which can still be shown to users' own code in the form they came in."""

    schema: Schema
    matrix: Floats
    original: Any
    """A frame or an array, with memory of its own."""

    @classmethod
    def read(cls, data: Any, name: str) -> Contexts:
        schema, matrix = Schema.read(data, name)
        if (frame := frames.as_frame(data)) is not None:
            return cls(schema, arrays.frozen(matrix), frame.clone().to_native())
        if schema.categories:
            original = arrays.as_array(data, name).reshape(matrix.shape).copy()
            return cls(schema, arrays.frozen(matrix), arrays.frozen(original))
        matrix = arrays.frozen(matrix.copy())
        return cls(schema, matrix, matrix)

    def as_given(self, rows: arrays.Rows) -> Any:
        frame = frames.as_frame(self.original)
        return self.original[rows].copy() if frame is None else frame[rows, :].to_native()

    def in_terms_of(self, schema: Schema, rows: arrays.Rows, name: str) -> Floats:
        """These rows, coded as another context's are."""
        return (
            self.matrix[rows] if schema == self.schema else schema.encode(self.as_given(rows), name)
        )

    def with_category(self, name: str, codes: arrays.Ints) -> Contexts:
        """These contexts and one more column, which users' own code is not shown."""
        levels = (*self.schema.levels, tuple(range(codes.max() + 1)))
        schema = Schema((*self.schema.names, name), levels, self.schema.named)
        return Contexts(schema, arrays.frozen(np.column_stack([self.matrix, codes])), self.original)

    def take(self, rows: arrays.Ints) -> Contexts:
        return Contexts(self.schema, arrays.frozen(self.matrix[rows]), self.as_given(rows))


def _columns(data: Any, name: str, schema: Schema | None = None) -> tuple[Labels, Any]:
    """Names, and either a numeric matrix or a list of columns."""
    if (frame := frames.as_frame(data)) is not None:
        names: Labels = tuple(frame.columns)
        if schema is not None and schema.named:
            for missing in (column for column in schema.names if column not in names):
                raise unknown(f"{name} has no column", missing, names)
            names = schema.names
        return names, [frame.get_column(column) for column in names]  # type: ignore[arg-type]
    if (series := frames.as_series(data)) is not None and frames.is_text(series):
        return (0,), [series]
    array = arrays.as_array(data, name)
    if array.ndim == 1:
        # A flat sequence is a column where the context has only one, and otherwise one row.
        width = 1 if schema is None else len(schema.names)
        array = array.reshape((-1, width) if width == 1 or not array.size else (1, -1))
    if array.ndim != 2:
        raise InputError(f"{name} has shape {array.shape}; expected rows and columns")
    return tuple(range(array.shape[1])), array if array.dtype.kind in "fiub" else list(array.T)


def _holds_labels(values: Any) -> bool:
    """Whether a column is text, or is declared to be categorical."""
    if not isinstance(values, np.ndarray):
        if frames.is_text(values):
            return True
        values = values.to_numpy()
    return values.dtype.kind in "UST" or (
        values.dtype.kind == "O" and len(values) > 0 and isinstance(values[0], str)
    )


def _refuse_numbers_as_text(values: Any, labels: Labels, name: str) -> None:
    """As categories they would lose their order, which is seldom meant."""
    sample = labels[:: max(1, len(labels) // 50)]
    fractions = [x for x in sample if isinstance(x, str) and re.fullmatch(r"-?\d+\.\d+", x)]
    if 2 * len(fractions) > len(sample) and not frames.is_declared_categorical(values):
        raise InputError(
            f"{name} holds numbers as text, such as {fractions[0]!r}; convert it to numbers, or "
            "give it a categorical type if they are labels"
        )


def _numbers(values: Any, name: str, column: Hashable) -> Floats:
    return arrays.to_floats(arrays.as_array(values, name)[:, None], name, [column])[:, 0]
