"""A learned policy: a rule, what it may play, and the rows that it must not be judged on."""

from __future__ import annotations

import os
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from opebounds import _core
from opebounds.deploy import archive
from opebounds.deploy.origin import Origin
from opebounds.deploy.rules import LinearRule, Rule, TreeRule
from opebounds.errors import InputError
from opebounds.geometry.index import label_duplicates
from opebounds.inputs import arrays
from opebounds.inputs.actions import Actions
from opebounds.inputs.arrays import Bools, Floats, Ints, Labels
from opebounds.inputs.features import Contexts, Schema
from opebounds.inputs.limits import MOST_ROWS
from opebounds.inputs.policies import Choices, Reader, is_function
from opebounds.models.basis import Indicators
from opebounds.results.base import Result
from opebounds.results.estimates import Comparison, Evaluation


def choose(rule: Rule, matrix: Floats, width: int, mask: Bools | None) -> Ints:
    chosen = np.empty(len(matrix), np.intp)
    for rows in arrays.blocks(len(matrix), width + 64):
        table = rule.preferences(matrix[rows])
        chosen[rows] = (table if mask is None else np.where(mask[rows], table, -np.inf)).argmax(
            axis=1
        )
    return chosen


def read_mask(reader: Reader, allowed: Any) -> Bools:
    every = slice(0, len(reader.contexts.matrix))
    mask = reader.mask(
        allowed(reader.contexts.as_given(every)) if is_function(allowed) else allowed, "allowed"
    )
    if len(barred := np.flatnonzero(~mask.any(axis=1))):
        raise InputError(f"allowed: row {barred[0]} allows no action; expected at least one")
    return mask


@dataclass(frozen=True, repr=False, eq=False)
class LearnedPolicy(Result):
    """Called on contexts, it gives a row of probabilities for each, in the order of `actions`."""

    rule: Rule
    schema: Schema
    actions: Labels
    origin: Origin
    restricted: bool = False
    """Whether it learned under `allowed`, and so needs to know what is allowed wherever it acts."""
    allowed: Any = None
    """A function of contexts, or the logged contexts and their table."""
    evaluation: Evaluation | None = None
    comparison: Comparison | None = None
    """Its value, and its lead over the logging policy, on rows that neither trained nor chose
    it."""
    summary: tuple[str, ...] = field(default=())

    @property
    def classes_(self) -> Labels:
        return self.actions

    def __call__(self, context: Any, allowed: Any = None) -> Floats:
        matrix = self.schema.encode(context, "context")
        given = context if hasattr(context, "shape") else matrix
        chosen = self.choose(Contexts(self.schema, matrix, given), allowed)
        return Choices(chosen, len(self.actions)).block(slice(None))

    def choose(self, contexts: Contexts, allowed: Any = None) -> Ints:
        """Each row's action, as a position in `actions`."""
        matrix = contexts.in_terms_of(self.schema, slice(None), "context")
        allowed = self.allowed if allowed is None else allowed
        mask = None
        if isinstance(allowed, Remembered):
            mask = allowed.look_up(matrix)
        elif allowed is not None:
            mask = read_mask(Reader(contexts, Actions(self.actions, True)), allowed)
        elif self.restricted:
            raise InputError(
                "this policy learned under allowed=, so it must be told what is allowed here"
            )
        return choose(self.rule, matrix, len(self.actions), mask)

    @property
    def rules(self) -> str:
        return "\n".join(self.rule.lines(self.schema, self.actions))

    def lines(self) -> list[str]:
        return [*self.rule.lines(self.schema, self.actions), *self.summary]

    def to_dict(self) -> dict[str, Any]:
        judged = {"evaluation": self.evaluation, "comparison": self.comparison}
        return {"rules": self.rules, "actions": list(map(str, self.actions))} | {
            k: v and v.to_dict() for k, v in judged.items()
        }

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes a tree or a linear policy to one file, which `opebounds.load` reads."""
        rule, origin = self.rule, self.origin
        if not isinstance(rule, LinearRule | TreeRule):
            raise InputError(
                'only a tree or a linear policy can be saved; learn with policy_class="tree" or '
                '"linear", or pickle this one'
            )
        tables = (
            vars(rule)
            | vars(rule.indicators)
            | {"held_out": origin.held_out, "marks": origin.marks}
        )
        facts = {
            "actions": self.actions,
            "schema": archive.describe(self.schema),
            "restricted": self.restricted,
        }
        facts |= {
            "origin": [origin.ordered, origin.unordered],
            "rows": origin.rows,
            "summary": self.summary,
        }
        kind = "tree" if isinstance(rule, TreeRule) else "linear"
        archive.write(path, kind, facts, {k: v for k, v in tables.items() if k != "indicators"})

    @classmethod
    def restore(cls, saved: archive.Saved) -> LearnedPolicy:
        facts, schema, actions = saved.facts, saved.schema, saved.actions
        columns = saved.whole("columns", None, 0, len(schema.names))
        numeric = saved.whole("numeric", None, 0, len(schema.names))
        indicators = Indicators(numeric, columns, saved.floats("codes", len(columns)))
        archive.require(indicators.fits(schema), "the features")
        restore = {"tree": TreeRule.restore, "linear": LinearRule.restore}[facts["kind"]]
        rule = restore(saved, indicators, len(actions))
        ordered, unordered = map(str, facts["origin"])
        rows = arrays.whole(facts.get("rows", 0), "rows", 0, MOST_ROWS)
        marks = (
            saved.table("marks", "u8", 2, None)
            if "marks" in saved.tables
            else np.zeros((2, 0), np.uint64)
        )
        origin = Origin(
            ordered, unordered, saved.whole("held_out", None, 0, rows or MOST_ROWS), rows, marks
        )
        return cls(
            rule, schema, actions, origin, bool(facts["restricted"]), summary=saved.lines("summary")
        )


@dataclass(frozen=True)
class Remembered:
    """What was allowed on the logged contexts."""

    matrix: Floats
    mask: Bools

    def look_up(self, matrix: Floats) -> Bools:
        if np.array_equal(matrix, self.matrix):
            return self.mask
        labels, firsts = label_duplicates(np.vstack([self.matrix, matrix]), _core.Runner(1))
        logged, asked = labels[: len(self.matrix)], labels[len(self.matrix) :]
        # Equal contexts may have had different masks. Only what all of them allowed is safe.
        common = np.ones((len(firsts), self.mask.shape[1]), bool)
        np.logical_and.at(common, logged, self.mask)
        if not (known := (firsts[asked] < len(logged)) & common[asked].any(axis=1)).all():
            raise InputError(
                f"context: row {np.argmin(known)} is not one for which allowed= settles what may "
                "be played; pass allowed= with these contexts, or learn with a function for it"
            )
        return np.asarray(common[asked])
