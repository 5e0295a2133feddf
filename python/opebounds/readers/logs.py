"""Logs, and the policies stored beside them, from files."""

from __future__ import annotations

import re
from collections.abc import Hashable, Iterator, Sequence
from contextlib import contextmanager

import numpy as np
import polars as pl

from opebounds.errors import InputError, printable
from opebounds.inputs.limits import check_size
from opebounds.inputs.log import Log
from opebounds.readers.dsjson import Decisions
from opebounds.readers.files import Paths, find, format_of
from opebounds.readers.layout import (
    ENCODING,
    Layout,
    StoredPolicy,
    columns_for,
    listed,
    log_arguments,
)
from opebounds.readers.table import Table


def read_log(
    path: Paths,
    *,
    context: Sequence[str] | str | None = None,
    action: str | None = None,
    reward: str | None = None,
    propensity: str | float | None = None,
    logging_prefix: str | None = None,
    support: bool | None = None,
    support_prefix: str | None = None,
    actions: Sequence[Hashable] | None = None,
    sample_weight: str | None = None,
    cluster: str | None = None,
    categorical: Sequence[str] | str = (),
    random_support: bool = False,
    encoding: str = ENCODING,
) -> Log:
    """A log from Parquet, CSV, TSV or JSON Lines files. A DSJSON file needs its path only.

    Args:
        path: A file, a folder, a glob, or a list of them.
        context: The context's columns.
        action: The column of played actions.
        reward: The column of rewards.
        propensity: The column of the played action's probability, one number for all rows, or
            "estimate".
        logging_prefix: In its place, what the logging policy's columns have before each label.
        support: True if every action was possible on every row.
        support_prefix: In its place, the prefix of columns that say which were.
        actions: Every action's label, in the column order of policies given as arrays.
        sample_weight: The column of sample weights.
        cluster: The column of cluster labels.
        categorical: Context columns whose numbers are codes.
        random_support: As for `Log`.
        encoding: Of text files.
    """
    layout = Layout(
        context=context,
        action=action,
        reward=reward,
        propensity=propensity,
        logging_prefix=logging_prefix,
        support=support,
        support_prefix=support_prefix,
        actions=actions,
        sample_weight=sample_weight,
        cluster=cluster,
        categorical=categorical,
        random_support=random_support,
        encoding=encoding,
    )
    return LogFile(path, layout).log


class LogFile:
    """A log and any stored policies, read together."""

    def __init__(
        self,
        path: Paths,
        layout: Layout,
        stored: Sequence[StoredPolicy] = (),
        also: Sequence[str] = (),
    ) -> None:
        self.layout, self.source = layout, _open(path, layout, stored, also)
        source = self.source
        if isinstance(source, Decisions):
            arguments = source.arguments(layout.context, layout.categorical) | layout.stated
            known = arguments["actions"]
            if layout.cluster is not None:
                arguments["cluster"] = source.context([layout.cluster], [layout.cluster])
            if layout.actions is not None:
                logging = pl.DataFrame(
                    arguments["logging_policy"], list(map(str, known)), orient="row"
                )
                arguments |= {"actions": listed(layout.actions, known), "logging_policy": logging}
        else:
            arguments = log_arguments(source, layout)
            known = arguments["action"].unique().to_list()
        self.policies = [self._policy(policy, known) for policy in stored]
        with located(source):
            log = Log(**arguments)
        self.log = log.replace(notes=tuple(dict.fromkeys(source.notes)))

    def _policy(self, policy: StoredPolicy, labels: Sequence[Hashable]) -> pl.DataFrame | pl.Series:
        source = self.source
        if policy.path is None:
            if isinstance(source, Decisions):
                raise InputError(
                    "a DSJSON file has no policy columns; join a policy file on EventId"
                )
            return policy.read(source, self.layout.names, labels)
        if policy.key is None:
            raise InputError("a policy file needs a key: the column that it shares with the log")
        other = Table.open(policy.path, [policy.key, policy.column or ""], self.layout.encoding)
        other.load([policy.key, *policy.columns(other, [policy.key])])
        own = (
            pl.Series([str(line.event) for line in source.lines])
            if isinstance(source, Decisions)
            else source.labels(policy.key)
        )
        own, keys = own.cast(pl.String), other.labels(policy.key).cast(pl.String)
        if (twice := ~keys.is_first_distinct()).any():
            row = twice.arg_max() or 0
            raise InputError(
                f"{other.place(row)} repeats the key {keys[row]!r}; expected each once"
            )
        rows = own.replace_strict(keys, np.arange(len(keys)), default=None, return_dtype=pl.Int64)
        if rows.null_count():
            row = rows.is_null().arg_max() or 0
            raise InputError(
                f"{source.place(row)} has the key {own[row]!r}, which {printable(policy.path)} "
                "lacks"
            )
        return policy.read(other, [policy.key], labels)[rows]


@contextmanager
def located(source: Table | Decisions) -> Iterator[None]:
    """Adds the file and line to an error that names a row."""
    try:
        yield
    except InputError as error:
        if (row := re.match(r"[^:]*: row (\d+)", str(error))) is None:
            raise
        raise InputError(f"{error} ({source.place(int(row[1]))})") from None


def _open(
    path: Paths, layout: Layout, stored: Sequence[StoredPolicy], also: Sequence[str]
) -> Table | Decisions:
    if layout.action is None and layout.reward is None and _may_be_dsjson(path):
        stated = (
            layout.propensity,
            layout.logging_prefix,
            layout.support or None,
            layout.support_prefix,
            layout.sample_weight,
        )
        if any(option is not None for option in stated):
            raise InputError("a DSJSON file states its own probabilities, support and weights")
        return Decisions(path, layout.encoding)
    layout.require_names()
    table = Table.open(path, layout.names, layout.encoding)
    names = [*columns_for(table, layout, stored), *also]
    check_size(sum(part.rows for part in table.parts), columns=len(names))
    table.load(
        names,
        as_labels=[*layout.labels, *(p.column for p in stored), *(p.key for p in stored), *also],
    )
    return table


def _may_be_dsjson(path: Paths) -> bool:
    return all(format_of(file) == "json" for file in find(path))
