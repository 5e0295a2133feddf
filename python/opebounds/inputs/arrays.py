"""Numbers, vectors and labels from whatever users pass, with errors that name the place."""

from __future__ import annotations

import hashlib
import math
import numbers
from collections.abc import Hashable, Iterator, Sequence
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from opebounds.errors import InputError, unknown
from opebounds.inputs import frames

Floats = NDArray[np.float64]
Ints = NDArray[np.intp]
Bools = NDArray[np.bool_]
Labels = tuple[Hashable, ...]
Rows = slice | Ints

LARGEST = 1e100
"""Larger magnitudes would overflow when squared and summed."""
BLOCK_CELLS = 1 << 20
"""Numbers in a temporary table. Work on more is cut into blocks of rows."""

_Array = TypeVar("_Array", bound=np.ndarray[Any, Any])


def blocks(rows: int, width: int) -> Iterator[slice]:
    """Consecutive rows, few enough at a time for a table of this width."""
    step = max(1, BLOCK_CELLS // max(1, width))
    return (slice(start, min(start + step, rows)) for start in range(0, rows, step))


def pick(table: _Array, columns: Ints) -> _Array:
    """From each row of a table, the entry in that row's column."""
    picked: _Array = table[np.arange(len(columns)), columns]  # type: ignore[assignment]
    return picked


def dot(a: Floats, b: Floats) -> float:
    """Not by BLAS, whose sums follow its threads."""
    return float(np.einsum("i,i", a, b))


def grouped(codes: Ints, count: int) -> list[Ints]:
    """For each code, the rows that have it, ascending."""
    # NumPy sorts 16-bit numbers by radix, in linear time.
    order = np.argsort(codes.astype(np.uint16) if count < 1 << 16 else codes, kind="stable")
    return np.split(order, np.cumsum(np.bincount(codes, minlength=count))[:-1])


def digest(array: NDArray[Any]) -> bytes:
    """A name for an array's contents."""
    return hashlib.sha256(np.ascontiguousarray(array).data).digest()


def frozen(array: _Array) -> _Array:
    array.flags.writeable = False
    return array


def require(
    ok: Bools,
    values: NDArray[Any],
    name: str,
    expected: str,
    columns: Sequence[Hashable] | None = None,
    first_row: int = 0,
) -> None:
    """Raises for the first value that is not ok."""
    if ok.all():
        return
    place = np.unravel_index(np.argmin(ok), ok.shape)
    where = f"row {first_row + place[0]}"
    if len(place) > 1:
        where += f", column {int(place[1]) if columns is None else columns[int(place[1])]!r}"
    found = values[place]
    found = found.item() if isinstance(found, np.generic) else found
    raise InputError(f"{name}: {where} is {found!r}; expected {expected}")


def as_array(data: Any, name: str) -> NDArray[Any]:
    """Any array, series or nested list as a NumPy array, with nothing missing."""
    if isinstance(data, np.ma.MaskedArray):
        mask = np.atleast_1d(np.ma.getmaskarray(data))
        require(~mask, np.full(mask.shape, "masked"), name, "a value")
    if not isinstance(data, np.ndarray) and (series := frames.as_series(data)) is not None:
        return frames.to_numpy(series, name)
    if hasattr(data, "toarray"):
        raise InputError(f"{name} is a sparse matrix; pass a dense one, from its .toarray()")
    try:
        array = np.asarray(data)
    except ValueError as error:
        raise InputError(f"{name}: its rows differ in length") from error
    # NumPy turns every entry of a mixed list into text.
    mixed = array.dtype.kind == "U" and not isinstance(data, np.ndarray)
    return np.asarray(data, dtype=object) if mixed else array


def to_floats(
    array: NDArray[Any], name: str, columns: Sequence[Hashable] | None = None, first_row: int = 0
) -> Floats:
    """A C-ordered array of finite numbers. It may share memory with the input."""
    if array.dtype.kind not in "fiub":
        is_real = np.frompyfunc(_is_real, 1, 1)
        real = is_real(array).astype(bool) & (array.dtype.kind == "O")
        require(real, array, name, "a number", columns, first_row)
    values: Floats = np.require(array, np.float64, ["C", "A", "E"])
    if values.size and not (values.min() >= -LARGEST and values.max() <= LARGEST):
        expected = f"a finite number, at most {LARGEST:g} in size"
        require(np.abs(values) <= LARGEST, values, name, expected, columns, first_row)
    return values


def _is_real(value: object) -> bool:
    return isinstance(value, numbers.Number | np.bool_) and not isinstance(value, complex)


def column(data: Any, name: str, rows: int | None = None) -> NDArray[Any]:
    """One value for each row."""
    array = as_array(data, name)
    if array.ndim == 2 and array.shape[1] == 1:
        array = array[:, 0]
    if array.ndim != 1:
        raise InputError(f"{name} has shape {array.shape}; expected one value for each row")
    if rows is not None and len(array) != rows:
        raise InputError(f"{name} has {len(array)} rows; expected {rows}")
    return array


def vector(data: Any, name: str, rows: int | None = None) -> Floats:
    """One finite number for each row, in memory of its own."""
    return frozen(to_floats(column(data, name, rows), name).copy())


def factorise(array: NDArray[Any], name: str) -> tuple[Ints, Labels]:
    """Each row's position among the sorted distinct labels, and those labels."""
    if array.dtype.kind == "f":
        require(np.isfinite(array), array, name, "a label")
        if (array == np.rint(array)).all() and (np.abs(array) < 2**53).all():
            array = array.astype(np.int64)
    if array.dtype.kind in "iu" and len(array) and array.min() >= 0 and array.max() <= len(array):
        array = array.astype(np.intp, copy=False)
        present = np.bincount(array) > 0
        return (np.cumsum(present) - 1)[array], tuple(np.flatnonzero(present).tolist())
    if array.dtype.kind != "O":
        distinct, codes = np.unique(array, return_inverse=True)
        return codes, tuple(distinct.tolist())
    items = array.tolist()
    try:
        labels = [x.item() if isinstance(x, np.generic) else x for x in set(items)]
        ordered = sorted(labels)
    except TypeError:
        ordered = []
    if items and (not ordered or any(x is None or x != x for x in ordered)):
        kind = str if any(isinstance(x, str) for x in items) else numbers.Real
        ok = np.array([isinstance(x, kind) and x == x for x in items])
        require(ok, array, name, "a label, and all labels text or all numbers")
    position = {label: i for i, label in enumerate(ordered)}
    return np.fromiter(map(position.__getitem__, items), np.intp, len(items)), tuple(ordered)


def labelled(data: Any, name: str, rows: int | None = None) -> tuple[Ints, Labels]:
    """`factorise` for any column. A frame's text is matched in its own library, which is faster."""
    series = None if isinstance(data, np.ndarray) else frames.as_series(data)
    if series is None or not frames.is_text(series):
        return factorise(column(data, name, rows), name)
    codes, labels = frames.factorise(series, name)
    return column(codes, name, rows), labels


def number(
    value: Any, name: str, low: float = 0.0, high: float = LARGEST, *, infinite: bool = False
) -> float:
    """A number from `low` to `high`, or infinity where that is allowed."""
    value = value.item() if isinstance(value, np.ndarray) and value.ndim == 0 else value
    real = _is_real(value) and not isinstance(value, bool)
    if real and (low <= value <= high or (infinite and value == math.inf)):
        return float(value)
    expected = f"a number from {low:g} to {high:g}" + (", or inf" if infinite else "")
    raise InputError(f"{name} is {value!r}; expected {expected}")


def several(value: Any, name: str, *, infinite: bool = False) -> tuple[list[float], bool]:
    """Numbers that are not negative, and whether they came as a sequence."""
    if _is_real(value) or (array := as_array(value, name)).ndim == 0:
        return [number(value, name, infinite=infinite)], False
    return [number(x, name, infinite=infinite) for x in column(array, name).tolist()], True


def whole(value: Any, name: str, low: int, high: int) -> int:
    if isinstance(value, int | np.integer) and not isinstance(value, bool) and low <= value <= high:
        return int(value)
    raise InputError(f"{name} is {value!r}; expected a whole number from {low} to {high}")


def choice(value: Any, name: str, options: Sequence[str]) -> str:
    if isinstance(value, str) and value in options:
        return value
    raise unknown(f"{name} cannot be", value, options)
