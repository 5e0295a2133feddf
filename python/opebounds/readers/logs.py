"""Logs, and the policies stored beside them, from files."""

from __future__ import annotations

import re
from collections.abc import Hashable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl

from opebounds.errors import InputError, listing, printable, unknown
from opebounds.inputs.log import Log, check_size
from opebounds.readers.dsjson import Decisions
from opebounds.readers.files import Paths, find, format_of, spelling
from opebounds.readers.table import Table

ENCODING = "utf-8-sig"


@dataclass(frozen=True, kw_only=True)
class Layout:
    """Which columns of a file hold what. `read_log` describes the fields."""

    context: Sequence[str] | None = None
    action: str | None = None
    reward: str | None = None
    propensity: str | float | None = None
    logging_prefix: str | None = None
    support: bool | None = None
    support_prefix: str | None = None
    actions: Sequence[Hashable] | None = None
    sample_weight: str | None = None
    cluster: str | None = None
    categorical: Sequence[str] = ()
    random_support: bool = False
    encoding: str = ENCODING

    def __post_init__(self) -> None:
        for field in ("context", "categorical"):
            if isinstance(lone := getattr(self, field), str):
                object.__setattr__(self, field, [lone])

    def require_names(self) -> None:
        if missing := [name for name in ("context", "action", "reward") if not getattr(self, name)]:
            raise InputError(
                f"name the columns that hold {listing(missing)}; only DSJSON needs none"
            )
        if not (self.propensity is None or isinstance(self.propensity, str | float | int)):
            raise InputError('propensity must be a column\'s name, one number, or "estimate"')
        for name in self.names:
            if not isinstance(name, str):
                raise InputError(
                    f"a column of a file goes by its name; got a {type(name).__name__}"
                )
        for stray in (name for name in self.categorical if name not in (self.context or ())):
            raise unknown("categorical: the context has no column", stray, self.context or ())

    @property
    def labels(self) -> list[str | None]:
        """The columns whose spelling matters, even if it looks like a number."""
        return [self.action, self.cluster, *self.categorical]

    @property
    def stated(self) -> dict[str, Any]:
        """The arguments of `Log` that no column holds."""
        given = {} if self.propensity_column else {"propensity": self.propensity}
        return {"support": self.support or None, "random_support": self.random_support, **given}

    @property
    def propensity_column(self) -> str | None:
        named = isinstance(self.propensity, str) and self.propensity != "estimate"
        return str(self.propensity) if named else None

    @property
    def names(self) -> list[str]:
        single = (
            self.action,
            self.reward,
            self.propensity_column,
            self.sample_weight,
            self.cluster,
        )
        return [*(self.context or ()), *(name for name in single if name is not None)]


@dataclass(frozen=True)
class StoredPolicy:
    """A policy in columns that share a prefix, or in one column of actions; perhaps in another
    file."""

    prefix: str | None = None
    column: str | None = None
    path: Paths | None = None
    key: str | None = None

    def columns(self, table: Table, taken: Sequence[str]) -> list[str]:
        return (
            [self.column]
            if self.column
            else list(table.prefixed(self.prefix or "", taken).values())
        )

    def read(
        self, table: Table, taken: Sequence[str], labels: Sequence[Hashable]
    ) -> pl.DataFrame | pl.Series:
        return (
            table.labels(self.column)
            if self.column
            else _by_label(table, self.prefix or "", taken, labels)
        )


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
                arguments |= {"actions": _listed(layout.actions, known), "logging_policy": logging}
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


def columns_for(table: Table, layout: Layout, stored: Iterable[StoredPolicy]) -> list[str]:
    names = layout.names
    for prefix in (layout.logging_prefix, layout.support_prefix):
        names += [] if prefix is None else table.prefixed(prefix, layout.names).values()
    for policy in stored:
        names += (
            policy.columns(table, layout.names)
            if policy.path is None
            else filter(None, [policy.key])
        )
    return names


def _may_be_dsjson(path: Paths) -> bool:
    return all(format_of(file) == "json" for file in find(path))


def log_arguments(table: Table, layout: Layout, labels: Sequence[Hashable] = ()) -> dict[str, Any]:
    """What `Log` takes. `labels` are the played actions, if the table is only a piece of the
    log."""
    assert layout.context and layout.action and layout.reward
    action = table.labels(layout.action, as_written=layout.actions is not None)
    labels = labels or action.unique().to_list()
    arguments = layout.stated | {
        "context": pl.DataFrame(
            {name: table.feature(name, name in layout.categorical) for name in layout.context}
        ),
        "action": action,
        "reward": table.numbers(layout.reward),
    }
    if layout.actions is not None:
        arguments["actions"] = _listed(layout.actions, labels)
    if layout.propensity_column:
        arguments["propensity"] = table.numbers(layout.propensity_column)
    for name, prefix in (
        ("logging_policy", layout.logging_prefix),
        ("support", layout.support_prefix),
    ):
        if prefix is not None:
            arguments[name] = _by_label(table, prefix, layout.names, labels)
    if layout.sample_weight is not None:
        arguments["sample_weight"] = table.numbers(layout.sample_weight)
    if layout.cluster is not None:
        arguments["cluster"] = table.labels(layout.cluster)
    return arguments


def _listed(actions: Sequence[Hashable], known: Sequence[Hashable]) -> Sequence[Hashable]:
    """The user's list of actions, whose numbers may have been typed as text."""
    if not isinstance(known[0], int):
        return actions
    return [int(a) if isinstance(a, str) and re.fullmatch(r"-?\d+", a) else a for a in actions]


def _by_label(
    table: Table, prefix: str, taken: Sequence[str], labels: Sequence[Hashable]
) -> pl.DataFrame:
    """A column for each action. A header's case may differ from the label's, where that is
    clear."""
    texts = [str(label) for label in labels]
    spellings = [spelling(text) for text in texts]
    columns = {}
    for suffix, name in table.prefixed(prefix, taken).items():
        loose = suffix not in texts and spellings.count(spelling(suffix)) == 1
        columns[texts[spellings.index(spelling(suffix))] if loose else suffix] = table.numbers(name)
    return pl.DataFrame(columns)
