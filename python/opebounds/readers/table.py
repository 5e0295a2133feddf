"""Columns of files as numbers or labels, with errors that name the file, the line and the value."""

from __future__ import annotations

import bisect
import unicodedata
from collections.abc import Iterable, Sequence
from contextlib import suppress
from typing import NoReturn

import numpy as np
import polars as pl

from opebounds.errors import InputError, listing, printable, unknown
from opebounds.readers import files
from opebounds.readers.files import Part, Paths, spelling

MOST_TYPED = 200
FEW_ROWS = 100
TRUTHS = {"true": "1", "false": "0", "yes": "1", "no": "0"}
GROUPED = r"^[-+]?[1-9]\d{0,2}([.,])\d{3}$"
"""A number that may have a thousands separator or three decimals."""
NUMBER_LIKE = r"^[-+−(']?\p{Sc}?\s*[-+−]?\d[\d\s.,'’:/T+Z-]*([AP]M)?\s*[%\p{Sc})]?$"  # noqa: RUF001
"""Amounts, percentages, dates and times, none of which is a category."""
BAND = r"^\d{1,3}\s*(-\s*\d{1,3}|\+)$"
"""Such as an age band, which is one."""


class Table:
    """The rows of one or more files. Only the columns passed to `load` are parsed."""

    def __init__(self, parts: Sequence[Part]) -> None:
        self.parts = parts
        self.notes: list[str] = []
        self._frames: list[pl.DataFrame] = []
        self._rows: list[pl.Series] = []

    @classmethod
    def open(cls, paths: Paths, expected: Sequence[str], encoding: str) -> Table:
        return cls([files.open_part(path, expected, encoding) for path in files.find(paths)])

    def __len__(self) -> int:
        return sum(map(len, self._frames))

    def prefixed(self, prefix: str, taken: Iterable[str] = ()) -> dict[str, str]:
        """The columns that start with a prefix, by the rest of their names."""
        others = set(map(spelling, taken))
        names = dict.fromkeys(name.strip() for part in self.parts for name in part.names)
        found = {spelling(n): n for n in names if spelling(n).startswith(spelling(prefix))}
        exact = [n for n in names if n.startswith(prefix)]
        chosen = exact if len(set(map(spelling, exact))) == len(found) else list(found.values())
        columns = {n[len(prefix.strip()) :]: n for n in chosen if spelling(n) not in others}
        if not columns:
            path = printable(self.parts[0].path)
            raise InputError(
                f"{path} has no column that starts with {prefix!r}; it has {listing(names, 20)}"
            )
        return columns

    def load(
        self,
        names: Iterable[str],
        *,
        as_labels: Iterable[str | None] | None = None,
        may_be_empty: bool = False,
        may_have_gaps: bool = True,
    ) -> None:
        """If `as_labels` is given, only those columns are sure to keep their spelling. Without
        gaps, rows keep their places, so only empty lines at the end are skipped."""
        names = list(dict.fromkeys(names))
        spelt = {spelling(name) for name in (names if as_labels is None else as_labels) if name}
        for part in self.parts:
            with files.reading(part.path):
                frame = _collect(part, names, spelt)
            text = pl.col(pl.String).str.strip_chars()
            frame = frame.with_columns(pl.when(text != "").then(text))
            if part.separator:
                if (extra := frame["extra"].is_not_null()).any():
                    raise InputError(
                        f"{part.place(extra.arg_max() or 0)} has more fields than the header; "
                        f"quote any value that holds {part.separator!r}"
                    )
                frame = frame.drop("extra")
            # Spreadsheets leave empty lines in text files. In any other file an empty row is an
            # error.
            filled = frame.select(
                pl.any_horizontal(pl.all().is_not_null()) | (part.separator is None)
            ).to_series()
            if not may_have_gaps:
                filled = filled.cum_max(reverse=True)
            if not filled.all():
                self.notes.append(
                    f"Skipped {(~filled).sum()} empty lines in {printable(part.path.name)}."
                )
                frame = frame.filter(filled)
            self._rows.append(filled.arg_true())
            self._frames.append(frame.rename({str(i): name for i, name in enumerate(names)}))
        if not len(self) and not may_be_empty:
            raise InputError(f"{printable(self.parts[0].path)} has no rows")

    def place(self, row: int) -> str:
        """The file and line of a row of the whole table."""
        ends = np.cumsum([len(frame) for frame in self._frames]).tolist()
        i = bisect.bisect_right(ends, row)
        return self.parts[i].place(self._rows[i][row - ends[i] + len(self._frames[i])])

    def as_stored(self, name: str) -> pl.Series:
        columns = [
            part.frame.select(pl.nth(_position(part, name)).gather(rows))
            for part, rows in zip(self.parts, self._rows, strict=True)
        ]
        return (
            pl.concat(
                [own.select(pl.first().alias(name)) for own in columns], how="vertical_relaxed"
            )
            .collect()
            .to_series()
        )

    def numbers(self, name: str) -> pl.Series:
        return pl.concat([self._numbers(i, name, strict=True) for i in self._filled])

    def labels(self, name: str, as_written: bool = True) -> pl.Series:
        """Whole numbers if all are written as such, and otherwise text."""
        columns = [self._present(i, name) for i in self._filled]
        if all(column.dtype.is_signed_integer() for column in columns):
            return pl.concat([column.cast(pl.Int64) for column in columns])
        text = pl.concat([column.cast(pl.String) for column in columns])
        if text.unique().str.contains(r"^(0|-?[1-9]\d{0,17})([.,]0+)?$").all():
            return text.str.replace(r"[.,]0+$", "").cast(pl.Int64)
        text = _composed(text)
        return text if as_written else self._spelt_one_way(text)

    def _spelt_one_way(self, text: pl.Series) -> pl.Series:
        """Refuses a typed file's few labels if two look like one. Identifiers are many, and may."""
        distinct = text.unique(maintain_order=True)
        if len(distinct) > MOST_TYPED or all(not part.in_lines for part in self.parts):
            return text
        seen: dict[str, str] = {}
        for label in distinct:
            folded = unicodedata.normalize("NFKC", label).casefold().removesuffix(".")
            if (first := seen.setdefault(folded, label)) != label:
                raise InputError(
                    f"{self.place((text == label).arg_max() or 0)}, column {text.name!r} is "
                    f"{label!a}, but earlier rows have {first!a}; spell them alike or, if they do "
                    "differ, list the actions or name the column as categorical"
                )
        return text

    def feature(self, name: str, categorical: bool) -> pl.Series:
        """A context column: numbers, or text where it holds categories."""
        declared = any(
            self._frames[i][name].dtype in (pl.Categorical, pl.Enum) for i in self._filled
        )
        if categorical or declared:
            return self.labels(name).cast(pl.String).cast(pl.Categorical)
        columns = [self._present(i, name) for i in self._filled]
        if all(column.dtype == pl.String for column in columns):
            text = pl.concat(columns)
            sample = text.head(10_000)
            numeric = sample.str.contains(NUMBER_LIKE) & ~sample.str.contains(BAND)
            numeric |= sample.cast(pl.Float64, strict=False).is_not_null()
            # Most rows, or most distinct values: a column may be mostly one word for "missing".
            mostly = 2 * numeric.sum() >= len(sample)
            mostly |= 2 * sample.filter(numeric).n_unique() >= sample.n_unique()
            if not mostly and not sample.str.to_lowercase().is_in(list(TRUTHS)).all():
                return self._spelt_one_way(_composed(text))
        return pl.concat([self._numbers(i, name, strict=False) for i in self._filled])

    @property
    def _filled(self) -> list[int]:
        return [i for i, frame in enumerate(self._frames) if len(frame)]

    def _present(self, i: int, name: str) -> pl.Series:
        column = self._frames[i][name]
        if column.dtype.is_nested() or column.dtype in (pl.Binary, pl.Object):
            raise InputError(
                f"{printable(self.parts[i].path)}: column {name!r} holds {column.dtype}; expected "
                "single values"
            )
        if column.null_count():
            self._refuse(i, column, column.is_null(), "a value")
        return column

    def _numbers(self, i: int, name: str, strict: bool) -> pl.Series:
        column = self._present(i, name)
        expected = "a plain number" + (
            "" if strict else ", or the column to be named as categorical"
        )
        if column.dtype.is_numeric() or column.dtype == pl.Boolean:
            numbers = column.cast(pl.Float64)
        elif column.dtype.is_temporal():
            self._refuse(i, column, column.is_not_null(), expected)
        else:
            column = column.cast(pl.String)
            numbers = column.cast(pl.Float64, strict=False)
            if numbers.null_count() or self.parts[i].separator == ";":
                numbers = (
                    self._with_points(i, column)
                    .str.to_lowercase()
                    .replace(TRUTHS)
                    .cast(pl.Float64, strict=False)
                )
        if not (finite := numbers.is_finite().fill_null(False)).all():
            self._refuse(i, column, ~finite, expected)
        return numbers

    def _with_points(self, i: int, column: pl.Series) -> pl.Series:
        """Decimal commas as points, unless a mark could as well be a thousands separator."""
        marked = column.str.contains(r"^[-+]?\d*[.,]\d")
        grouped = column.str.contains(GROUPED)
        for mark in ",.":
            if (doubtful := grouped & column.str.contains(mark, literal=True)).any():
                sure = (marked & ~grouped & column.str.contains(mark, literal=True)).any()
                if not sure and self._decimal_mark(i) != mark:
                    self._refuse(
                        i,
                        column,
                        doubtful,
                        "a number without thousands separators, which this may have",
                    )
        return column.str.replace(",", ".", literal=True)

    def _decimal_mark(self, i: int) -> str | None:
        """The mark of the file's numbers that leave no doubt, if they agree."""
        text = pl.concat(
            [
                column.head(10_000).cast(pl.String)
                for column in self._frames[i]
                if column.dtype == pl.String or (self.parts[i].separator and (column % 1).sum())
            ]
        )
        clear = (
            text.filter(~text.str.contains(GROUPED))
            .str.extract(r"^[-+]?\d*([.,])\d+$")
            .drop_nulls()
            .unique()
        )
        return str(clear[0]) if len(clear) == 1 else None

    def _refuse(self, i: int, column: pl.Series, bad: pl.Series, expected: str) -> NoReturn:
        row = bad.arg_max() or 0
        found = "empty" if column[row] is None else repr(str(column[row]))
        raise InputError(
            f"{self.parts[i].place(self._rows[i][row])}, column {column.name!r} is {found}; "
            f"expected {expected}"
        )


def _collect(part: Part, names: list[str], spelt: set[str]) -> pl.DataFrame:
    positions = [_position(part, name) for name in names]
    selection = [pl.nth(position).alias(str(i)) for i, position in enumerate(positions)]
    if not part.separator:
        return part.frame.select(selection).collect()
    selection.append(pl.nth(-1).alias("extra"))
    # Plain numbers parse far faster directly. Beside semicolons, a point may group thousands.
    if part.separator != ";" and part.rows > FEW_ROWS:
        head = part.frame.head(FEW_ROWS).select(selection).collect()
        plain = head.cast(pl.Float64, strict=False).null_count().row(0)
        floats = {
            p
            for p, name, faults in zip(positions, names, plain, strict=False)
            if not faults and spelling(name) not in spelt
        }
        with suppress(pl.exceptions.ComputeError):
            return part.with_floats(floats).select(selection).collect()
    return part.frame.select(selection).collect()


def _composed(text: pl.Series) -> pl.Series:
    is_ascii = text.str.len_bytes().sum() == text.str.len_chars().sum()
    return text if is_ascii else text.str.normalize("NFC")


def _position(part: Part, name: str) -> int:
    for same in (str.strip, spelling):
        found = [i for i, own in enumerate(part.names) if same(own) == same(name)]
        if len(found) > 1:
            raise InputError(f"{printable(part.path)} has {len(found)} columns named {name!r}")
        if found:
            return found[0]
    raise unknown(
        f"{printable(part.path)} has no column", name, [own.strip() for own in part.names]
    )
