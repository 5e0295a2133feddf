"""The one file format: arrays and JSON in a zip, with a version and a checksum, and no pickle."""

from __future__ import annotations

import hashlib
import json
import os
import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from opebounds.errors import InputError, printable
from opebounds.inputs import arrays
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


def read(path: str | os.PathLike[str]) -> tuple[dict[str, Any], Tables]:
    name = printable(path)
    try:
        with Path(path).expanduser().open("rb") as file, np.lib.npyio.NpzFile(file) as archive:
            # Nothing is ever compressed, so a small file cannot unpack to a huge one.
            if archive.zip is None or any(
                item.compress_type != zipfile.ZIP_STORED for item in archive.zip.infolist()
            ):
                raise ValueError("it is compressed")
            tables = {key: np.asarray(archive[key]) for key in archive.files}
        facts = json.loads(tables["facts"].tobytes())
        newer = facts["version"] > VERSION
        if not newer and not np.array_equal(tables.pop("checksum"), _checksum(tables)):
            raise ValueError("its checksum does not match")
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
    return facts, tables


def _checksum(tables: Tables) -> NDArray[np.uint8]:
    digest = hashlib.sha256()
    for key, table in sorted(tables.items()):
        digest.update(f"{key} {table.dtype.str} {table.shape}".encode() + arrays.digest(table))
    return np.frombuffer(digest.digest(), np.uint8)


def describe(schema: Schema) -> dict[str, Any]:
    return {"names": schema.names, "levels": schema.levels, "named": schema.named}


def schema_from(facts: Mapping[str, Any]) -> Schema:
    levels = tuple(None if own is None else tuple(own) for own in facts["levels"])
    return Schema(tuple(facts["names"]), levels, facts["named"])
