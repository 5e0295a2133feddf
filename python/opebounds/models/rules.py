"""Conditions on one column of a context, and how they read."""

from __future__ import annotations

from typing import NamedTuple

from opebounds.inputs.features import Schema


class Condition(NamedTuple):
    column: int
    operator: str
    """One of <=, >, == and !=."""
    value: float
    """A threshold, or a category's code."""

    def text(self, schema: Schema, digits: int = 4) -> str:
        levels = schema.levels[self.column]
        value = f"{self.value:.{digits}g}" if levels is None else repr(levels[int(self.value)])
        return f"{schema.label(self.column)} {self.operator} {value}"


def describe(conditions: list[Condition], schema: Schema) -> str:
    """A path through a tree. A later threshold on the same side of a column replaces an earlier
    one."""
    last = {(c.column, c.operator, c.value if c.operator == "!=" else None): c for c in conditions}
    return " and ".join(condition.text(schema) for condition in last.values())
