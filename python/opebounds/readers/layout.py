"""Which columns of a table hold what."""

from __future__ import annotations

import re
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import polars as pl

from opebounds.errors import InputError, listing, unknown
from opebounds.readers.files import Paths, spelling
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
        arguments["actions"] = listed(layout.actions, labels)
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


def listed(actions: Sequence[Hashable], known: Sequence[Hashable]) -> Sequence[Hashable]:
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
