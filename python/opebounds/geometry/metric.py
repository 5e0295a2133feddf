"""The distance between contexts, as users state it and as the core takes it."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any

import numpy as np

from opebounds.errors import InputError, listing
from opebounds.inputs import arrays, frames
from opebounds.inputs.arrays import Floats
from opebounds.inputs.features import Schema

NORMS = ("euclidean", "manhattan", "chebyshev")
PLAIN, INCREASING, DECREASING, CATEGORY = ".+-#"


@dataclass(frozen=True)
class Metric:
    """A distance between contexts. Columns go by name or by position.

    Args:
        norm: "euclidean", "manhattan" or "chebyshev".
        scale: The unit of each column, as a sequence or a mapping (1 for a column left out), or
            "std" or "range" to take it from the data. A numeric difference is divided by its
            unit. For a category, the scale is the distance between two different levels.
        holder: A power in (0, 1] on the whole distance.
        increasing: Columns in which the mean reward never falls.
        decreasing: Columns in which it never rises.
        categorical: Numeric columns that hold codes. Text columns are always categories.
    """

    norm: str = "euclidean"
    _: KW_ONLY
    scale: str | float | Sequence[float] | Mapping[Any, float] | None = None
    holder: float = 1.0
    increasing: Iterable[Hashable] = ()
    decreasing: Iterable[Hashable] = ()
    categorical: Iterable[Hashable] = ()

    def __post_init__(self) -> None:
        arrays.choice(self.norm, "norm", NORMS)
        object.__setattr__(self, "holder", arrays.number(self.holder, "holder", 0.001, 1.0))
        object.__setattr__(self, "scale", _checked_scale(self.scale))
        for name in ("increasing", "decreasing", "categorical"):
            given = getattr(self, name)
            lone = isinstance(given, str) or not isinstance(given, Iterable)
            columns = (given,) if lone else tuple(given)
            if any(isinstance(column, bool | np.bool_) for column in columns):
                raise InputError(f"{name} holds True or False; expected names or positions")
            object.__setattr__(self, name, columns)

    @classmethod
    def from_limits(cls, limits: Mapping[Any, float | tuple[float, float]]) -> Metric:
        """The metric under which `lipschitz=1` states a limit on each column, in its own units.

        `{"age": (0.02, 10), "region": 0.05}` says that the mean reward moves at most 0.02 for each
        10 years of age, and at most 0.05 between regions. The limits add up across columns.
        """
        if not isinstance(limits, Mapping):
            raise InputError(f"limits is {limits!r}; expected a mapping from columns to limits")
        rates = _Rates()
        for name, limit in limits.items():
            paired = isinstance(limit, tuple | list) and len(limit) == 2
            parts: Any = limit if paired else (limit, 1)
            move, step = (arrays.number(x, f"the limit on {name!r}", 1e-15, 1e15) for x in parts)
            rates[name] = move / step
        return cls("manhattan", scale=rates)

    def resolve(self, schema: Schema, matrix: Floats) -> Distance:
        """This metric on a particular context."""
        kinds = [PLAIN] * len(schema.names)
        for j in (*schema.categories, *schema.positions(self.categorical, "categorical")):
            kinds[j] = CATEGORY
            codes = matrix[:, j]
            where = f"categorical column {schema.names[j]!r}"
            arrays.require(codes == np.rint(codes), codes, where, "a whole-number code")
        for name, kind in (("increasing", INCREASING), ("decreasing", DECREASING)):
            for j in schema.positions(getattr(self, name), name):
                if kinds[j] not in (PLAIN, kind):
                    other = "a category" if kinds[j] == CATEGORY else "increasing"
                    raise InputError(f"{name}: column {schema.names[j]!r} is also {other}")
                kinds[j] = kind
        category = np.array(kinds) == CATEGORY
        units = self._units(schema, matrix, category)
        weights = np.where(category | isinstance(self.scale, _Rates), units, 1 / units)
        return Distance(self.norm, tuple(weights.tolist()), "".join(kinds), self.holder)

    def _units(self, schema: Schema, matrix: Floats, category: arrays.Bools) -> Floats:
        units = np.ones(len(schema.names))
        if isinstance(self.scale, str):
            spread = np.std if self.scale == "std" else np.ptp
            for j in np.flatnonzero(~category):
                # Measured from a row, so that a constant column gives exactly 0.
                units[j] = spread(matrix[:, j] - matrix[0, j]) or 1.0
        elif isinstance(self.scale, Mapping):
            named = schema.positions(self.scale, "scale")
            units[named] = list(self.scale.values())
            rest = [name for j, name in enumerate(schema.names) if j not in named]
            if rest and isinstance(self.scale, _Rates):
                raise InputError(f"limits must cover every column; {listing(rest)} has none")
        elif isinstance(self.scale, Sequence) and len(self.scale) != len(units):
            raise InputError(f"scale has {len(self.scale)} entries for {len(units)} columns")
        elif self.scale is not None:
            units[:] = self.scale
        return units


class _Rates(dict[Any, float]):
    """A scale given as what a step of 1, or a change of category, costs in each column."""

    def __repr__(self) -> str:
        return f"limits {dict(self)}"


def _checked_scale(scale: Any) -> Any:
    def unit(value: Any, name: str = "scale") -> float:
        return arrays.number(value, name, 1e-30, 1e30)

    if scale is None or isinstance(scale, _Rates):
        return scale
    if isinstance(scale, str):
        return arrays.choice(scale, "scale", ("std", "range"))
    if isinstance(scale, Mapping) or frames.index_of(scale) is not None:
        return {name: unit(value, f"scale of column {name!r}") for name, value in scale.items()}
    return tuple(map(unit, scale)) if isinstance(scale, Iterable) else unit(scale)


def as_metric(metric: Metric | str) -> Metric:
    return metric if isinstance(metric, Metric) else Metric(arrays.choice(metric, "metric", NORMS))


@dataclass(frozen=True)
class Distance:
    """A metric with each column's weight and kind settled."""

    norm: str
    weights: tuple[float, ...]
    kinds: str
    holder: float

    @property
    def monotone(self) -> bool:
        return INCREASING in self.kinds or DECREASING in self.kinds

    @property
    def categories(self) -> list[int]:
        return [j for j, kind in enumerate(self.kinds) if kind == CATEGORY]

    def check_codes(self, matrix: Floats, name: str) -> Floats:
        for j in self.categories:
            codes = matrix[:, j]
            arrays.require(codes == np.rint(codes), codes, f"{name} column {j}", "a whole number")
        return matrix

    def between(self, high: Floats, low: Floats) -> Floats:
        """Row by row, how far the mean at `high` may exceed that at `low`, for L = 1."""
        steps = high - low
        for j, kind in enumerate(self.kinds):
            if kind == CATEGORY:
                steps[:, j] = steps[:, j] != 0
            elif kind != PLAIN:
                steps[:, j] = np.maximum(steps[:, j] if kind == INCREASING else -steps[:, j], 0)
        steps *= self.weights
        if self.norm == "euclidean":
            lengths = np.sqrt(np.einsum("ij,ij->i", steps, steps))
        else:
            lengths = np.linalg.norm(steps, 1 if self.norm == "manhattan" else np.inf, axis=1)
        return np.asarray(lengths**self.holder)
