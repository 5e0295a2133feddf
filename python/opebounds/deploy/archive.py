"""The one file format: arrays and JSON in a zip, with a version and a checksum, and no pickle."""

from __future__ import annotations

import hashlib
import json
import os
import zipfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from opebounds.errors import InputError, printable
from opebounds.inputs import arrays
from opebounds.inputs.arrays import Floats, Ints, Labels
from opebounds.inputs.features import Schema
from opebounds.storage import replacing

VERSION = 1
Tables = Mapping[str, NDArray[Any]]


def write(
    path: str | os.PathLike[str], kind: str, facts: Mapping[str, Any], tables: Tables
) -> None:
    try:
        text = json.dumps(
            {**facts, "format": "opebounds", "version": VERSION, "kind": kind}, allow_nan=False
        )
    except TypeError as error:
        raise InputError(f"only labels that are text or numbers can be saved: {error}") from None
    members: dict[str, Any] = {**tables, "facts": np.frombuffer(text.encode(), np.uint8)}
    with replacing(path) as file:
        np.savez(file, checksum=_checksum(members), **members)


@dataclass(frozen=True)
class Saved:
    """A file's contents. Whoever wrote them can also write a checksum, so each is checked as it is
    taken."""

    facts: dict[str, Any]
    tables: Tables

    def floats(self, name: str, *shape: int | None, most: float = arrays.LARGEST) -> Floats:
        table = self.table(name, "f8", *shape)
        require((np.abs(table) <= most).all(), name)
        return table

    def whole(self, name: str, length: int | None, start: int, stop: int) -> Ints:
        table = self.table(name, "i8", length)
        require(((table >= start) & (table < stop)).all(), name)
        return table

    def table(self, name: str, dtype: str, *shape: int | None) -> NDArray[Any]:
        """None stands for any length."""
        table = self.tables[name]
        lengths = zip(shape, table.shape, strict=True)
        require(table.dtype == dtype and all(n in (None, own) for n, own in lengths), name)
        return table

    def lines(self, name: str) -> tuple[str, ...]:
        require(isinstance(self.facts[name], list), name)
        return tuple(map(printable, self.facts[name]))

    @property
    def actions(self) -> Labels:
        return _labels(self.facts["actions"], "actions")

    @property
    def schema(self) -> Schema:
        facts = self.facts["schema"]
        names = _labels(facts["names"], "names")
        levels = tuple(None if own is None else _labels(own, "levels") for own in facts["levels"])
        require(len(levels) == len(names) and isinstance(facts["named"], bool), "schema")
        return Schema(names, levels, facts["named"])


def require(holds: object, name: str) -> None:
    if not holds:
        raise ValueError(f"{name} is not as the format says")


def _labels(labels: Any, name: str) -> Labels:
    require(isinstance(labels, list) and 0 < len(set(labels)) == len(labels), name)
    require(all(isinstance(label, str | int | float) for label in labels), name)
    return tuple(labels)


@contextmanager
def opened(path: str | os.PathLike[str]) -> Iterator[Saved]:
    """Whatever goes wrong inside is put down to the file."""
    name = printable(path)
    try:
        with Path(path).expanduser().open("rb") as file, np.lib.npyio.NpzFile(file) as archive:
            # Nothing is ever compressed, so a small file cannot unpack to a huge one.
            items = archive.zip.infolist() if archive.zip else []
            require(all(item.compress_type == zipfile.ZIP_STORED for item in items), "the zip")
            tables = {key: np.asarray(archive[key]) for key in archive.files}
        facts = json.loads(tables["facts"].tobytes())
        if not (newer := facts["version"] > VERSION):
            if not np.array_equal(tables.pop("checksum"), _checksum(tables)):
                raise ValueError("its checksum does not match")
            yield Saved(facts, tables)
    except (FileNotFoundError, PermissionError, IsADirectoryError) as error:
        raise InputError(f"{name} cannot be read: {error.strerror}") from None
    except Exception as error:
        # The zip, array and JSON readers between them raise a dozen kinds of error on damage.
        raise InputError(
            f"{name} is damaged, or was not saved by opebounds ({printable(error)})"
        ) from error
    if newer:
        raise InputError(
            f"{name} has format version {facts['version']}, and this release reads up to "
            f"{VERSION}; upgrade opebounds"
        )


def _checksum(tables: Tables) -> NDArray[np.uint8]:
    digest = hashlib.sha256()
    for key, table in sorted(tables.items()):
        digest.update(f"{key} {table.dtype.str} {table.shape}".encode() + arrays.digest(table))
    return np.frombuffer(digest.digest(), np.uint8)


def describe(schema: Schema) -> dict[str, Any]:
    return {"names": schema.names, "levels": schema.levels, "named": schema.named}
