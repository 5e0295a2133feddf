"""The kernel, for users' own arrays."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from opebounds.errors import InputError
from opebounds.geometry.index import Cones, Index
from opebounds.geometry.metric import Metric, as_metric
from opebounds.inputs import arrays, frames
from opebounds.inputs.arrays import Floats
from opebounds.inputs.features import Schema
from opebounds.parallel import Threads


class Envelope:
    """The tightest bounds on an L-Lipschitz function that takes `values` at `points`.

    Args:
        points: An n by d array or frame.
        values: One number for each point.
        metric: A `Metric`, or the name of a norm.
        n_jobs: Threads to use; all cores by default.
    """

    def __init__(
        self,
        points: Any,
        values: Any,
        *,
        metric: Metric | str = "euclidean",
        n_jobs: int | None = None,
    ) -> None:
        frames.common_index({"points": points, "values": values})
        schema, matrix = Schema.read(points, "points")
        if not len(matrix):
            raise InputError("points has no rows; expected at least one")
        distance = as_metric(metric).resolve(schema, matrix)
        heights = arrays.vector(values, "values", len(matrix))
        self.__setstate__((schema, distance, matrix, heights, Threads(n_jobs)))

    def __getstate__(self) -> tuple[Any, ...]:
        # The index has the points already, so building need not pay for a second copy.
        return self._schema, self._distance, self._index.points(), self._values, self._threads

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        self._schema, self._distance, points, self._values, self._threads = state
        self._index = Index(points, self._distance, self._threads.runner)
        self._cones = Cones(self._index, self._values)

    def bounds(
        self,
        queries: Any,
        lipschitz: float | Sequence[float] | Floats,
        *,
        method: str = "exact",
        tolerance: float = 0.0,
    ) -> tuple[Floats, Floats]:
        """`max(v - L d)` and `min(v + L d)` over the points, at each query.

        Given several L, each result has a row for each. The bounds are not clipped, and they cross
        if L is below `smallest_lipschitz()`. `method="nearest"` uses one near point only, and
        `tolerance` lets the exact search err outward by that much; both are faster and still valid.
        """
        grid, many = arrays.several(lipschitz, "lipschitz", infinite=True)
        nearest = arrays.choice(method, "method", ("exact", "nearest")) == "nearest"
        matrix = self._distance.check_codes(self._schema.encode(queries, "queries"), "queries")
        slack = arrays.number(tolerance, "tolerance")
        lower, upper = self._cones.bounds(matrix, grid, nearest, slack)
        return (lower, upper) if many else (lower[0], upper[0])

    def smallest_lipschitz(self) -> float:
        """The least L that fits the values: infinite if equal points have different values."""
        return self._cones.smallest_lipschitz()
