"""pandas, Polars and Arrow objects, through narwhals, which is imported only when one may be
met."""

from __future__ import annotations

import sys
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from opebounds.errors import InputError

if TYPE_CHECKING:
    import narwhals as nw

_LIBRARIES = ("pandas", "polars", "pyarrow")


def _wrap(data: Any) -> Any:
    if isinstance(data, np.ndarray | list | tuple) or not any(m in sys.modules for m in _LIBRARIES):
        return None
    if is_dask(data):
        raise InputError("a Dask frame cannot be used here; compute it, or give it to scan_log")
    import narwhals as nw

    try:
        return nw.from_native(data, allow_series=True, pass_through=True)
    except nw.exceptions.DuplicateError as error:
        raise InputError(f"a frame's columns must have distinct names. {error}") from error


def as_series(data: Any) -> nw.Series[Any] | None:
    """A series, or the only column of a frame."""
    if (wrapped := _wrap(data)) is None:
        return None
    import narwhals as nw

    if isinstance(wrapped, nw.DataFrame) and len(wrapped.columns) == 1:
        return wrapped.get_column(wrapped.columns[0])
    return wrapped if isinstance(wrapped, nw.Series) else None


def as_frame(data: Any) -> nw.DataFrame[Any] | None:
    if (wrapped := _wrap(data)) is None:
        return None
    import narwhals as nw

    if isinstance(wrapped, nw.LazyFrame):
        raise InputError("a lazy frame cannot be used here; collect it first")
    return wrapped if isinstance(wrapped, nw.DataFrame) else None


def is_dask(data: Any) -> bool:
    dask = sys.modules.get("dask.dataframe")
    return dask is not None and isinstance(data, dask.DataFrame)


def is_text(series: nw.Series[Any]) -> bool:
    import narwhals as nw

    return series.dtype in (nw.String, nw.Categorical, nw.Enum)


def is_declared_categorical(column: Any) -> bool:
    if isinstance(column, np.ndarray):
        return False
    import narwhals as nw

    return column.dtype in (nw.Categorical, nw.Enum)


def _require_present(series: nw.Series[Any], name: str) -> None:
    # On the way to NumPy a null would turn into NaN, or into a label of its own.
    if series.null_count():
        row = int(np.argmax(series.is_null().to_numpy()))
        place = "" if series.name in (None, "") else f", column {series.name!r}"
        raise InputError(f"{name}: row {row}{place} is missing; expected a value")


def to_numpy(series: nw.Series[Any], name: str) -> NDArray[Any]:
    _require_present(series, name)
    return np.asarray(series.to_numpy())


def factorise(series: nw.Series[Any], name: str) -> tuple[NDArray[np.intp], tuple[Any, ...]]:
    """Each row's position among the sorted distinct labels, and those labels."""
    import narwhals as nw

    _require_present(series, name)
    labels = series.unique().to_list()
    if not all(isinstance(label, str) for label in labels):
        labels.sort(key=lambda label: (isinstance(label, str), label))
        position = {label: i for i, label in enumerate(labels)}
        return np.array([position[label] for label in series.to_list()], np.intp), tuple(labels)
    labels.sort()
    codes = series.cast(nw.String).replace_strict(labels, range(len(labels)), return_dtype=nw.Int64)
    return np.asarray(codes.to_numpy(), np.intp), tuple(labels)


def index_of(data: Any) -> Any:
    """The row index of a pandas object, or None."""
    pandas = sys.modules.get("pandas")
    return data.index if pandas and isinstance(data, pandas.Series | pandas.DataFrame) else None


def common_index(named: dict[str, Any], index: Any = None, owner: str = "the log") -> Any:
    """The index that all pandas objects here share. Rows are matched by position, so it must be."""
    for name, data in named.items():
        if (own := index_of(data)) is None:
            continue
        if index is None:
            index, owner = own, name
        elif len(own) == len(index) and not own.equals(index):
            raise InputError(
                f"{name} and {owner} have different pandas indexes, so their rows may not match; "
                "align them with .loc or .reindex, or pass .to_numpy() to match by position"
            )
    return index
