"""Finds the files behind a path, and opens each as a lazy Polars frame."""

from __future__ import annotations

import bz2
import csv
import glob
import gzip
import io
import itertools
import json
import lzma
import os
import unicodedata
import zlib
from collections.abc import Callable, Container, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO, Any, NoReturn

import polars as pl

from opebounds.errors import InputError, printable, wrong_type

Paths = str | os.PathLike[str] | Sequence[str | os.PathLike[str]]

FORMATS = {".parquet": "parquet", ".pq": "parquet", ".csv": "text", ".tsv": "text", ".txt": "text"}
FORMATS |= {".tab": "text", ".jsonl": "json", ".ndjson": "json", ".json": "json", ".dsjson": "json"}
SEPARATORS = ",;\t|"
HEAD_LINES = 50
"""The header must stand within this many lines of the top."""


def _zstd(path: Path) -> Any:
    import zstandard

    return zstandard.open(path)


UNPACKERS: dict[str, Callable[[Path], Any]] = {
    ".gz": gzip.open,
    ".bz2": bz2.open,
    ".xz": lzma.open,
    ".zst": _zstd,
}


def spelling(name: str) -> str:
    """A name without the padding and case that spreadsheets change."""
    return unicodedata.normalize("NFC", name.strip().casefold())


def find(paths: Paths) -> list[Path]:
    """The files that a file, a folder, a glob or a list of them stands for, in order."""
    if isinstance(paths, list | tuple) and paths:
        return [file for path in paths for file in find(path)]
    if not isinstance(paths, str | os.PathLike):
        raise wrong_type("path", paths, "a file, a folder or a glob")
    path = Path(paths).expanduser()
    if path.is_file():
        return [path]
    if path.is_dir():
        # Spark and Hive keep their own records under names that start like this.
        visible = (
            p for p in path.rglob("*") if not any(x[0] in "._" for x in p.relative_to(path).parts)
        )
        found = [p for p in visible if p.is_file() and p.suffix.lower() != ".md"]
    else:
        found = [p for name in glob.glob(str(path), recursive=True) if (p := Path(name)).is_file()]
    if not found:
        raise InputError(f"{printable(path)}: no such file, and no files under or matching it")
    return sorted(found)


def protect(inputs: Sequence[Paths], output: str | os.PathLike[str]) -> None:
    """Refuses an output that would replace an input, or that has no folder, before any work is
    done."""
    target = Path(output).expanduser()
    if not target.resolve().parent.is_dir():
        raise InputError(f"{printable(output)} cannot be written: its folder does not exist")
    if target.exists() and any(target.samefile(file) for paths in inputs for file in find(paths)):
        raise InputError(f"{printable(output)} is one of the inputs, and would be overwritten")


def format_of(path: Path) -> str:
    name = path.with_suffix("") if path.suffix.lower() in UNPACKERS else path
    if name.suffix.lower() not in FORMATS:
        raise InputError(
            f"{printable(path)}: the format is unknown; expected a name that ends in .parquet, "
            ".csv, .tsv, .jsonl or .json, perhaps followed by .gz, .zst, .bz2 or .xz"
        )
    return FORMATS[name.suffix.lower()]


@contextmanager
def reading(path: Path) -> Iterator[None]:
    """Reports whatever goes wrong with a file as bad input."""
    import zstandard

    damaged = (OSError, EOFError, zlib.error, lzma.LZMAError, zstandard.ZstdError, csv.Error)
    try:
        yield
    except UnicodeError as error:
        raise InputError(
            f"{printable(path)} is not in the expected text encoding ({error}); save it as UTF-8, "
            "or give its encoding, such as cp1252 or utf-16"
        ) from error
    except (*damaged, pl.exceptions.PolarsError, pl.exceptions.PanicException) as error:
        cause = printable(str(error).strip().partition("\n")[0])
        raise InputError(f"{printable(path)} cannot be read: {cause}") from error


def open_text(path: Path, encoding: str) -> IO[str]:
    unpack = UNPACKERS.get(path.suffix.lower(), io.FileIO)
    try:
        "".encode(encoding)
    except LookupError:
        raise InputError(
            f"encoding is {encoding!r}; expected a name such as utf-8 or cp1252"
        ) from None
    return io.TextIOWrapper(unpack(path), encoding)


@dataclass(frozen=True)
class Part:
    """Consecutive rows of a file. Delimited text gives every column as text."""

    path: Path
    frame: pl.LazyFrame
    names: list[str]
    """The frame's columns, as the file spells them."""
    rows: int
    first: int = 0
    """The number of its first row in the file, or of that row's line."""
    in_lines: bool = False
    separator: str | None = None
    text: bytes = field(default=b"", repr=False)

    def with_floats(self, columns: Container[int]) -> pl.LazyFrame:
        """Delimited text, with these columns parsed as plain numbers."""
        return _scan(self.text, str(self.separator), len(self.names), columns)

    def place(self, row: int) -> str:
        return f"{printable(self.path)}: {'line' if self.in_lines else 'row'} {self.first + row}"


def open_part(path: Path, expected: Sequence[str], encoding: str) -> Part:
    """A whole file."""
    (part,) = open_parts(path, expected, encoding, None)
    return part


def open_parts(
    path: Path, expected: Sequence[str], encoding: str, most: int | None
) -> Iterator[Part]:
    """A file, about `most` rows at a time. Only one part's text is read at once."""
    kind = format_of(path)
    with reading(path):
        if kind == "parquet":
            yield from _parquet(path, most)
            return
        with open_text(path, encoding) as file:
            yield from (
                _delimited(path, file, expected, most)
                if kind == "text"
                else _json(path, file, most)
            )


def _parquet(path: Path, most: int | None) -> Iterator[Part]:
    frame = pl.scan_parquet(path.absolute(), glob=False, hive_partitioning=True)
    names, rows = frame.collect_schema().names(), frame.select(pl.len()).collect().item()
    step = most or max(rows, 1)
    for start in range(0, max(rows, 1), step):
        yield Part(path, frame.slice(start, step), names, min(step, rows - start), start)


def _lines(file: IO[str], most: int | None, start: str = "") -> bytes:
    """As UTF-8, for Polars. Whole files go a little at a time, which stays in the cache."""
    chunks = iter(lambda: file.read(1 << 18), "") if most is None else itertools.islice(file, most)
    return b"".join(chunk.encode() for chunk in itertools.chain([start], chunks))


def _json(path: Path, file: IO[str], most: int | None) -> Iterator[Part]:
    line, rows = 1, 0
    while text := _lines(file, most):
        if not rows and text[:4096].lstrip().startswith(b"["):
            table = pl.read_json(text + _lines(file, None), infer_schema_length=None)
            yield Part(path, table.lazy(), table.columns, len(table))
            return
        if filled := text.rstrip():
            table = _json_lines(path, filled, line)
            in_lines = len(table) == filled.count(b"\n") + 1
            yield Part(
                path, table.lazy(), table.columns, len(table), line if in_lines else rows, in_lines
            )
            rows += len(table)
        line += text.count(b"\n")
    if not rows:
        raise InputError(f"{printable(path)} is empty")


def _json_lines(path: Path, text: bytes, first: int) -> pl.DataFrame:
    # The first lines nearly always show the types, and Polars raises where a later one differs.
    with suppress(pl.exceptions.ComputeError):
        return pl.read_ndjson(text)
    try:
        return pl.read_ndjson(text, infer_schema_length=None)
    except pl.exceptions.ComputeError:
        # Polars does not say which line it could not parse.
        for number, line in enumerate(text.decode().split("\n"), first):
            parse_line(line.strip() or "{}", f"{printable(path)}: line {number}")
        raise


def _refuse_constant(constant: str) -> NoReturn:
    raise ValueError(f"{constant} is not a number")


_DECODER = json.JSONDecoder(parse_constant=_refuse_constant)


def parse_line(line: str, place: str) -> Any:
    try:
        return _DECODER.decode(line)
    except (ValueError, RecursionError) as error:
        raise InputError(f"{place} is not JSON: {getattr(error, 'msg', error)}") from None


def _delimited(
    path: Path, file: IO[str], expected: Sequence[str], most: int | None
) -> Iterator[Part]:
    """The header is the line, and the separator the one, that give the most of the expected
    names."""
    head = [line for line in (file.readline() for _ in range(HEAD_LINES)) if line]
    if not any(line.strip() for line in head):
        raise InputError(f"{printable(path)} is empty")
    wanted = set(map(spelling, expected))

    def fields(line: int, separator: str) -> list[str]:
        return next(csv.reader(head[line:], delimiter=separator, skipinitialspace=True))

    def fit(choice: tuple[int, str]) -> tuple[int, int]:
        names = fields(*choice)
        return len(wanted.intersection(map(spelling, names))), len(names) * (choice[0] == 0)

    line, separator = max(((i, s) for i in range(len(head)) for s in SEPARATORS), key=fit)
    names = fields(line, separator)
    first = line + 1 + sum(name.count("\n") for name in names)
    # A first row with one field more than the header sets the width, so that longer rows show.
    ruler = separator * len(names) + "\n"
    text = _lines(file, most, ruler + "".join(head[first:]))
    while True:
        # A quoted value may hold line breaks, and must not be cut.
        while most and text.count(b'"') % 2 and (more := _lines(file, most // 64 + 1)):
            text += more
        frame, lines = _scan(text, separator, len(names), ()), text.count(b"\n") - 1
        yield Part(path, frame, names, lines, first + 1, True, separator, text)
        first += lines
        if len(text := _lines(file, most, ruler)) == len(ruler):
            return


def _scan(text: bytes, separator: str, width: int, floats: Container[int]) -> pl.LazyFrame:
    schema = {str(i): pl.Float64 if i in floats else pl.String for i in range(width + 1)}
    return pl.scan_csv(text, has_header=False, separator=separator, schema=schema).slice(1)
