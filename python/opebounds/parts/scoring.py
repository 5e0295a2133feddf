"""Streams contexts through a scorer or a learned policy."""

from __future__ import annotations

import os
import tempfile
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from opebounds.deploy.policy import LearnedPolicy
from opebounds.deploy.scorer import Scorer
from opebounds.errors import InputError, listing, printable, wrong_type
from opebounds.inputs import frames
from opebounds.parts.executors import executor_for
from opebounds.parts.pieces import Piece, pieces_of
from opebounds.readers import files
from opebounds.readers.layout import ENCODING
from opebounds.readers.table import Table
from opebounds.storage import replacing

PIECE_CELLS = 4_000_000
SEPARATORS = {".csv": ",", ".tsv": "\t", ".parquet": None}
FORMULA = r"^([=@\t\r]|[-+].*[^\d.eE+-])"
"""Text that a spreadsheet would run."""


def score(
    model: Scorer | LearnedPolicy,
    contexts: Any,
    *,
    out: str | os.PathLike[str] | None = None,
    keep: Sequence[str] = (),
    context: Sequence[str] | None = None,
    scheduler: Any = None,
    encoding: str = ENCODING,
) -> pl.DataFrame | None:
    """A row for each context, in order: `best` and, from a scorer, `lower_` and `upper_` columns
    for each action.

    Args:
        model: A scorer or a learned policy.
        contexts: Files, as for `read_log`, or a Dask frame.
        out: A .parquet, .csv or .tsv file to write, in place of returning a frame.
        keep: Columns to copy, such as an identifier.
        context: The context's columns in the model's order, if they had no names or other ones.
        scheduler: As for `scan_log`.
        encoding: Of text files.
    """
    if not isinstance(model, Scorer | LearnedPolicy):
        raise wrong_type("model", model, "a scorer or a learned policy")
    schema, keep = model.schema, [keep] if isinstance(keep, str) else keep
    names = list(context or (map(str, schema.names) if schema.named else ()))
    if len(names) != len(schema.names):
        raise InputError(f"name the model's {len(schema.names)} context columns, in its order")
    if out is not None:
        if Path(out).suffix.lower() not in SEPARATORS:
            raise InputError(f"{printable(out)} must end in one of {listing(SEPARATORS)}")
        files.protect([] if frames.is_dask(contexts) else [contexts], out)
    rows = max(1, PIECE_CELLS // (len(names) + len(keep) + 2 * len(model.actions) + 32))
    pieces = pieces_of(contexts, [*names, *keep], encoding, rows)
    executor = executor_for(scheduler, frames.is_dask(contexts))
    scored = executor.map(partial(_score, model, names, keep), pieces)
    if out is None:
        return pl.concat(scored, how="vertical_relaxed")
    _write(scored, out)
    return None


def _score(
    model: Scorer | LearnedPolicy, names: list[str], keep: Sequence[str], piece: Piece
) -> pl.DataFrame:
    table, schema = Table(piece), model.schema
    labels = [name for name, levels in zip(names, schema.levels, strict=True) if levels]
    table.load([*names, *keep], as_labels=labels, may_be_empty=True, may_have_gaps=False)
    columns = {}
    for name, own, levels in zip(names, schema.names, schema.levels, strict=True):
        if not len(table):
            columns[str(own)] = pl.Series([], dtype=pl.Float64)
        elif levels is None or not isinstance(levels[0], str):
            columns[str(own)] = table.numbers(name)
        else:
            columns[str(own)] = table.labels(name).cast(pl.String)
    found: dict[str, Any] = {}
    context = pl.DataFrame(columns)
    if isinstance(model, Scorer):
        lower, upper = model.bounds(context)
        for a, label in enumerate(model.actions):
            found |= {f"lower_{label}": lower[:, a], f"upper_{label}": upper[:, a]}
    else:
        lower = model(context)
    found = {"best": pl.Series(model.actions).gather(np.argmax(lower, axis=1)), **found}
    if clashes := [name for name in keep if name in found]:
        raise InputError(f"{listing(clashes)} cannot be kept: the output has such a column")
    return pl.DataFrame({name: table.as_stored(name) for name in keep} | found)


def _write(scored: Iterator[pl.DataFrame], out: str | os.PathLike[str]) -> None:
    separator = SEPARATORS[Path(out).suffix.lower()]
    with replacing(out) as file:
        if separator:
            for number, frame in enumerate(scored):
                as_text = (
                    pl.col(pl.String, pl.Categorical).cast(pl.String).str.replace(FORMULA, "'$1")
                )
                safe = frame.with_columns(as_text)
                safe.columns = pl.Series(frame.columns).str.replace(FORMULA, "'$1").to_list()
                safe.write_csv(file, include_header=not number, separator=separator)
            return
        # Polars cannot append to a Parquet file, but it can stream several into one.
        with tempfile.TemporaryDirectory() as folder:
            scans = []
            for number, frame in enumerate(scored):
                frame.write_ipc(path := Path(folder, str(number)))
                scans.append(pl.scan_ipc(path))
            pl.concat(scans, how="vertical_relaxed").sink_parquet(file)
