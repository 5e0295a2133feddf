"""Features for models: numbers in place of categories, and a smooth basis over them."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from opebounds.inputs.arrays import Floats, Ints
from opebounds.inputs.features import Schema
from opebounds.models.rules import Condition

SAMPLE = 4096
MOST_INDICATORS = 96
MOST_CURVED = 24
"""Past this many columns, none gets curves of its own."""


@dataclass(frozen=True)
class Indicators:
    """Replaces categories by a 0/1 column for each of their commonest levels."""

    numeric: Ints
    columns: Ints
    codes: Floats

    @classmethod
    def fit(cls, matrix: Floats, categories: list[int]) -> Indicators:
        columns: list[int] = []
        codes: list[float] = []
        for j in categories:
            levels, counts = np.unique(matrix[:, j], return_counts=True)
            common = np.argsort(-counts, kind="stable")[
                : max(4, MOST_INDICATORS // len(categories))
            ]
            columns += [j] * len(common)
            codes += sorted(levels[common])
        numeric = np.setdiff1d(np.arange(matrix.shape[1]), categories)
        return cls(numeric, np.array(columns, np.intp), np.array(codes))

    def __len__(self) -> int:
        return len(self.numeric) + len(self.columns)

    def fits(self, schema: Schema) -> bool:
        """Whether every column has its place, and every code its level."""
        numeric = self.numeric.tolist()
        placed = sorted([*numeric, *set(self.columns.tolist())]) == list(range(len(schema.names)))
        levels = zip((schema.levels[j] for j in self.columns), self.codes, strict=True)
        known = all(own is None or code in range(len(own)) for own, code in levels)
        return placed and known and numeric == sorted(set(numeric) - set(schema.categories))

    def condition(self, feature: int, threshold: float, at_most: bool) -> Condition:
        """One side of a split on a feature, in terms of the context's own column."""
        if feature < len(self.numeric):
            return Condition(int(self.numeric[feature]), "<=" if at_most else ">", float(threshold))
        level = feature - len(self.numeric)
        return Condition(
            int(self.columns[level]), "!=" if at_most else "==", float(self.codes[level])
        )

    def __call__(self, matrix: Floats) -> Floats:
        if not len(self.columns):
            return matrix
        return np.hstack([matrix[:, self.numeric], matrix[:, self.columns] == self.codes])


@dataclass(frozen=True)
class Basis:
    """Standardised columns, two curves of each, and Gaussian bumps around some of the rows.

    A ridge penalty on `basis(x) @ basis.mixing` makes a Gaussian process whose kernel is the sum of
    a linear, an additive and a radial one.
    """

    indicators: Indicators
    centre: Floats
    unit: Floats
    curved: int
    anchors: Floats
    """The bumps' centres, standardised and then divided by their width."""
    width: float
    mixing: Floats

    @classmethod
    def fit(
        cls, matrix: Floats, indicators: Indicators, actions: int, rng: np.random.Generator
    ) -> Basis:
        columns = indicators(
            matrix[rng.choice(len(matrix), min(len(matrix), SAMPLE), replace=False)]
        )
        centre = np.median(columns, axis=0)
        unit = (columns - centre).std(axis=0)
        numeric = len(indicators.numeric)
        for j in np.flatnonzero(unit[:numeric] == 0):
            unit[j] = np.ptp(matrix[:, indicators.numeric[j]]) or 1.0
        unit[numeric:] = 1.0
        z = (columns - centre) / unit
        dim, variance = z.shape[1], max(float(z.var(axis=0).sum()), 1e-3)
        width = np.sqrt(variance)
        count = int(min(48, 12 * dim, 6 + np.sqrt(len(matrix) / actions) * 0.6))
        anchors = _spread_out(z[:512], count) / width
        spectrum, axes = np.linalg.eigh(_bumps(anchors, anchors))
        kept = spectrum > 1e-7 * spectrum[-1]
        curved = numeric if numeric <= MOST_CURVED else 0
        weights = np.r_[np.ones(dim), np.full(2 * curved, 0.5)] / np.sqrt(max(variance, 1.0))
        mixing = np.zeros((len(weights) + len(anchors), len(weights) + kept.sum()))
        mixing[: len(weights), : len(weights)] = np.diag(weights)
        mixing[len(weights) :, len(weights) :] = axes[:, kept] / np.sqrt(spectrum[kept])
        return cls(indicators, centre, unit, curved, anchors, width, mixing)

    def __len__(self) -> int:
        return len(self.mixing)

    def standardised(self, matrix: Floats) -> Floats:
        return (self.indicators(matrix) - self.centre) / self.unit

    def __call__(self, matrix: Floats) -> Floats:
        # Built feature by feature, so that each step runs along memory.
        z = np.ascontiguousarray(self.standardised(matrix).T)
        out = np.empty((len(self), len(matrix)))
        linear, even, odd, bumps = np.split(out, np.cumsum([len(z), self.curved, self.curved]))
        # Soft limits keep an outlier from ruling the fit, and leave typical rows almost as they
        # are.
        np.multiply(np.tanh(z / 30), 30, out=linear)
        np.exp(-0.5 * linear[: self.curved] ** 2, out=even)
        np.multiply(even, linear[: self.curved], out=odd)
        _bumps(self.anchors, linear.T / self.width, bumps)
        return out.T


def _bumps(anchors: Floats, rows: Floats, out: Floats | None = None) -> Floats:
    exponent: Floats = np.matmul(anchors, rows.T, out=out)
    exponent -= 0.5 * np.einsum("ij,ij->i", anchors, anchors)[:, None]
    exponent -= 0.5 * np.einsum("ij,ij->i", rows, rows)
    return np.exp(exponent, out=exponent)


def _spread_out(rows: Floats, count: int) -> Floats:
    """Rows chosen one by one, each the farthest from those before it."""
    rows = np.clip(rows, -3, 3)
    chosen, gaps = [0], np.full(len(rows), np.inf)
    while len(chosen) < count:
        steps = rows - rows[chosen[-1]]
        gaps = np.minimum(gaps, np.einsum("ij,ij->i", steps, steps))
        if not gaps.any():
            break
        chosen.append(int(gaps.argmax()))
    return rows[chosen]
