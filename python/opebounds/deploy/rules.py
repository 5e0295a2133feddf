"""The forms that a learned policy takes. Each ranks the actions for rows of a context matrix."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np

from opebounds.deploy.archive import Saved, require
from opebounds.errors import printable
from opebounds.inputs.arrays import Floats, Ints, Labels
from opebounds.inputs.features import Schema
from opebounds.models.basis import Basis, Indicators

MOST_DEPTH = 8


class Rule(Protocol):
    def preferences(self, matrix: Floats) -> Floats:
        """A table in which each row's best allowed action is the one to play."""

    def lines(self, schema: Schema, actions: Labels) -> list[str]: ...


@dataclass(frozen=True)
class LinearRule:
    indicators: Indicators
    centre: Floats
    weights: Floats
    """A row for each feature, measured from its centre, and last the intercepts."""

    @classmethod
    def restore(cls, saved: Saved, indicators: Indicators, actions: int) -> Rule:
        weights = saved.floats("weights", len(indicators) + 1, actions, most=1e200)
        return cls(indicators, saved.floats("centre", len(indicators)), weights)

    def preferences(self, matrix: Floats) -> Floats:
        # Not BLAS, whose sums could differ between one row and many.
        products = np.einsum("ij,jk->ik", self.indicators(matrix) - self.centre, self.weights[:-1])
        return np.asarray(products + self.weights[-1])

    def lines(self, schema: Schema, actions: Labels) -> list[str]:
        return [f"Plays the highest of {len(actions)} linear scores of the context."]


@dataclass(frozen=True)
class TreeRule:
    indicators: Indicators
    features: Ints
    """For each node, before its children: its feature, or -1 for a leaf."""
    values: Floats
    """Its threshold, or a leaf's action."""
    fallback: Floats
    """Preferences between 0 and 1, for rows on which a leaf's action is not allowed."""

    @classmethod
    def restore(cls, saved: Saved, indicators: Indicators, actions: int) -> Rule:
        features = saved.whole("features", None, -1, len(indicators))
        values, leaf = saved.floats("values", len(features)), features < 0
        # Each branch opens a place for one more node, and the last leaf closes the last place.
        places = 1 + np.cumsum(np.where(leaf, -1, 1))
        require(
            places[-1] == 0 and places[:-1].all() and len(features) < 2 << MOST_DEPTH, "the tree"
        )
        require(np.isin(values[leaf], np.arange(actions)).all(), "a leaf")
        return cls(indicators, features, values, saved.floats("fallback", actions, most=1))

    def _ends(self) -> list[int]:
        """For each node, the first that is not under it."""
        ends = [0] * len(self.features)
        for node in reversed(range(len(ends))):
            ends[node] = node + 1 if self.features[node] < 0 else ends[ends[node + 1]]
        return ends

    def preferences(self, matrix: Floats) -> Floats:
        columns, ends = self.indicators(matrix), np.array(self._ends())
        nodes = np.zeros(len(matrix), np.intp)
        while len(rows := np.flatnonzero(self.features[nodes] >= 0)):
            at = nodes[rows]
            nodes[rows] = np.where(
                columns[rows, self.features[at]] <= self.values[at], at + 1, ends[at + 1]
            )
        table = np.tile(self.fallback, (len(matrix), 1))
        table[np.arange(len(matrix)), self.values[nodes].astype(np.intp)] = 2.0
        return table

    def lines(self, schema: Schema, actions: Labels) -> list[str]:
        ends = self._ends()

        def under(node: int, indent: str) -> Iterator[str]:
            if self.features[node] < 0:
                yield f"{indent}play {printable(actions[int(self.values[node])])}"
                return
            condition = self.indicators.condition(int(self.features[node]), self.values[node], True)
            yield f"{indent}if {condition.text(schema, 10)}:"
            yield from under(node + 1, indent + "    ")
            yield f"{indent}else:"
            yield from under(ends[node + 1], indent + "    ")

        return list(under(0, ""))


@dataclass(frozen=True)
class RegressorRule:
    features: Indicators | Basis
    models: list[Any]
    """Between them they predict a score for each action."""

    def preferences(self, matrix: Floats) -> Floats:
        features = self.features(matrix)
        return np.column_stack([model.predict(features) for model in self.models])

    def lines(self, schema: Schema, actions: Labels) -> list[str]:
        return [f"Plays the action whose score a {type(self.models[0]).__name__} predicts highest."]
