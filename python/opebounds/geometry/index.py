"""The core's searches on matrices that are already checked."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import numpy as np

from opebounds import _core
from opebounds.geometry.metric import Distance
from opebounds.inputs import arrays
from opebounds.inputs.arrays import Floats, Ints


def label_duplicates(matrix: Floats, runner: _core.Runner) -> tuple[Ints, Ints]:
    """Each row's number among the distinct rows, and the first row that has each number."""
    labels = _core.label_duplicates(np.ascontiguousarray(matrix), runner).astype(np.intp)
    return labels, np.flatnonzero(np.diff(np.maximum.accumulate(labels), prepend=-1))


class Index:
    """Points arranged for searching."""

    def __init__(self, points: Floats, distance: Distance, runner: _core.Runner) -> None:
        spec = (distance.norm, list(distance.weights), distance.kinds, distance.holder)
        self.size = len(points)
        self.runner = runner
        self.core = _core.Index(np.ascontiguousarray(points), spec, runner)

    def points(self) -> Floats:
        return self.core.points().reshape(self.size, -1)

    def order(self) -> Ints:
        """The rows in tree order, where each aligned run of 32 times a power of 2 is compact."""
        return self.core.order().astype(np.intp)

    def neighbours(
        self, queries: Floats, k: int, *, upper: bool = False, approximate: bool = False
    ) -> Iterator[tuple[slice, Ints, Floats]]:
        """Block by block: the queries, their k nearest rows and the distances, nearest first."""
        queries = np.ascontiguousarray(queries)
        for block in arrays.blocks(len(queries), k):
            found = self.core.neighbours(queries[block], k, upper, approximate, self.runner)
            yield block, found[..., 0].astype(np.intp), found[..., 1]


class Cones:
    """A value at each point of an index. Several may share one index."""

    def __init__(self, index: Index, values: Floats) -> None:
        self._runner = index.runner
        self._core = _core.Envelope(index.core, np.ascontiguousarray(values), index.runner)

    def bounds(
        self,
        queries: Floats,
        lipschitz: Sequence[float],
        nearest: bool = False,
        tolerance: float = 0.0,
    ) -> tuple[Floats, Floats]:
        """Both envelopes, with a row for each L."""
        queries = np.ascontiguousarray(queries)
        pairs = self._core.bounds(queries, list(lipschitz), nearest, tolerance, self._runner).T
        return pairs[0], pairs[1]

    def refuse_if_slow(
        self, queries: Floats, lipschitz: float, repeats: float, threads: int
    ) -> None:
        """Raises if this many more searches like this one would take hours."""
        runner = _core.Runner(threads, repeats=repeats)
        self._core.bounds(np.ascontiguousarray(queries), [lipschitz], False, 0.0, runner)

    def smallest_lipschitz(self, at_least: float = 0.0) -> float:
        """The steepest slope, or `at_least` if that is more, which is quicker to establish."""
        return self._core.smallest_lipschitz(at_least, self._runner)
