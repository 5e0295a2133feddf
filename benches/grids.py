"""The inputs on which the kernel is timed. `TUNED` guided its design; `HELD_OUT` did not."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]


@dataclass(frozen=True)
class Cell:
    dim: int
    rows: int
    contexts: str
    queries: str
    slack: float
    """L over the smallest L that fits the values."""
    seed: int = 0
    held_out: bool = False

    def __str__(self) -> str:
        return f"d={self.dim} {self.contexts} {self.queries} {self.slack:g}x"

    def draw(self, data: Path | None = None) -> tuple[Floats, Floats, Floats]:
        """Points, their values, and queries: 70% and 30% of the rows."""
        rng = np.random.default_rng(self.seed)
        x = self._contexts(rng, data)
        direction = {
            "column": np.eye(self.dim)[-1 if self.held_out else 0],
            "oblique": rng.uniform(0.5, 1.5, self.dim),
        }.get(self.queries)
        position = rng.random(len(x)) if direction is None else x @ direction
        outside = position > np.quantile(position, 0.7)
        z = (x - x.mean(axis=0)) / x.std()
        a, b = rng.normal(size=(2, self.dim)) / np.sqrt(self.dim)
        if self.held_out:
            values = 1 / (1 + np.exp(-z @ a)) + 0.4 * np.exp(-((z @ b) ** 2) / 2)
        else:
            values = np.sin(z @ a) + 0.5 * np.cos(1.5 * z @ b)
        return x[~outside], values[~outside], x[outside]

    def _contexts(self, rng: np.random.Generator, data: Path | None) -> Floats:
        shape = (self.rows, self.dim)
        if self.contexts == "uniform":
            return rng.random(shape) * (rng.uniform(0.7, 1.4, self.dim) if self.held_out else 1)
        if self.contexts == "gaussian":
            return rng.normal(size=shape)
        if self.contexts == "clustered":
            count = 60 if self.held_out else 20
            cluster = rng.integers(count, size=self.rows)
            width = rng.uniform(0.02, 0.1, (count, 1))[cluster] if self.held_out else 0.05
            return rng.random((count, self.dim))[cluster] + width * rng.normal(size=shape)
        if self.contexts == "correlated":
            lag = np.abs(np.subtract.outer(np.arange(self.dim), np.arange(self.dim)))
            correlation = 0.6 ** (lag > 0) if self.held_out else 0.8**lag
            return rng.normal(size=shape) @ np.linalg.cholesky(correlation).T
        if self.contexts == "duplicates":
            distinct = self.rows // (8 if self.held_out else 40)
            return rng.random((distinct, self.dim))[rng.integers(distinct, size=self.rows)]
        if data is None:
            raise FileNotFoundError("the Yahoo contexts need a data folder")
        visits = np.loadtxt(data / "yahoo/visits.csv", delimiter=",", skiprows=1, usecols=range(5))
        return np.asarray(rng.permutation(visits), dtype=np.float64)


def _cover(rows: dict[int, int], kinds: list[str], seed: int, held_out: bool) -> list[Cell]:
    """Six cells for each dimension, which between them take every value of every axis."""
    places = ["column", "oblique", "among"]
    cells = []
    for i, (dim, count) in enumerate(rows.items()):
        for j, contexts in enumerate(kinds):
            place, slack = places[(j if j < 3 else i + j) % 3], (1.2, 3.0)[(i + j) % 2]
            cells.append(Cell(dim, count, contexts, place, slack, seed + 10 * i + j, held_out))
    yahoo = zip(places, (3.0, 1.2, 3.0) if held_out else (1.2, 3.0, 1.2), strict=True)
    return cells + [Cell(5, 16_628, "yahoo", *pair, seed, held_out) for pair in yahoo]


_REST = ["clustered", "correlated", "duplicates"]
TUNED = _cover(
    {2: 400_000, 5: 400_000, 8: 200_000, 16: 40_000, 32: 20_000},
    ["uniform"] * 3 + _REST,
    0,
    False,
)
HELD_OUT = _cover(
    {3: 300_000, 4: 500_000, 7: 150_000, 12: 60_000, 24: 25_000},
    ["uniform", "gaussian", "uniform", *_REST[::-1]],
    1000,
    True,
)
