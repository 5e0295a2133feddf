"""The largest log that is taken into memory."""

from __future__ import annotations

from collections.abc import Sized
from typing import Any

import numpy as np

from opebounds.errors import InputError

MOST_ROWS = 200_000_000
MOST_ACTIONS = 100_000
MOST_CELLS = 2_000_000_000
"""Rows times actions, or times columns."""


def check_size(rows: int, actions: int = 1, columns: int = 1) -> None:
    if actions > MOST_ACTIONS:
        raise InputError(f"the log has {actions:,} actions, and the limit is {MOST_ACTIONS:,}")
    for count, what, most in (
        (rows, "rows", MOST_ROWS),
        (rows * actions, "rows times actions", MOST_CELLS),
        (rows * columns, "rows times columns", MOST_CELLS),
    ):
        if count > most:
            raise InputError(
                f"the log has {count:,} {what}, and the limit in memory is {most:,}; scan_log "
                "takes Parquet files in parts"
            )


def check_shapes(context: Any, actions: Any, table: Any) -> None:
    """From shapes alone, before anything is copied."""
    rows, columns, *_ = (*np.shape(context), 1, 1) if hasattr(context, "shape") else (0, 1)
    width = len(actions) if isinstance(actions, Sized) else (*getattr(table, "shape", ()), 1, 1)[1]
    if isinstance(rows, int):
        check_size(rows, width, columns)
