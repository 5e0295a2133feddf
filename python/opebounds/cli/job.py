"""From flags to a log, an evaluator and policies."""

from __future__ import annotations

import re
import shlex
import sys
from collections.abc import Hashable, Sequence
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from typing import Any

import numpy as np
import polars as pl

from opebounds.errors import InputError, printable
from opebounds.evaluator import Evaluator
from opebounds.geometry.metric import Metric
from opebounds.inputs.log import Log
from opebounds.parts.log import LargeLog
from opebounds.readers import files
from opebounds.readers.dsjson import Decisions
from opebounds.readers.files import spelling
from opebounds.readers.layout import Layout, StoredPolicy
from opebounds.readers.logs import LogFile, located
from opebounds.readers.table import Table

ROLES = ("policy", "baseline")
MOST_WHOLE_ROWS, MOST_WHOLE_PARTS = 1_000_000, 4
"""A Parquet log is read whole unless it is past both of these."""


class Job:
    def __init__(self, flags: dict[str, Any]) -> None:
        self.flags = flags
        inputs = [
            *flags["log"],
            *(flags.get(name) for name in ("policy_file", "baseline_file", "action_features")),
        ]
        if output := flags.get("report") or flags.get("out"):
            files.protect([path for path in inputs if path], output)
        stored = {role: policy for role in ROLES if (policy := self._stored(role))}
        if flags.get("allowed_prefix"):
            stored["allowed"] = StoredPolicy(flags["allowed_prefix"])
        self.policies: dict[str, Any] = dict(stored)
        self.source: Table | Decisions | None = None
        log = self._in_parts(stored) or self._whole(stored)
        # Numbers that were skipped are no actions, unless something lists them.
        listing = ("actions", "logging_prefix", "support_prefix", "full_support")
        listed = any(flags[name] for name in listing) or not flags["action"]
        for role in (role for role in ROLES if flags.get(f"{role}_uniform")):
            self.policies[role] = partial(_uniform, log.actions if listed else log.played_labels)
        self.lipschitz = _numbers(flags["lipschitz"], "--lipschitz")
        self.evaluator = Evaluator(
            log,
            metric=self._metric(),
            action_features=flags["action_features"] and self._action_features(),
            max_weight="auto"
            if flags["max_weight"] == "auto"
            else _numbers(flags["max_weight"], "--max-weight"),
            n_jobs=flags["jobs"],
            **{
                name: flags[name]
                for name in ("reward_range", "mean_range", "estimator", "folds", "seed")
            },
        )

    def _in_parts(self, stored: dict[str, StoredPolicy]) -> LargeLog | None:
        flags, layout = self.flags, self._layout()
        asked = flags.get("part_rows") is not None or flags.get("scheduler") is not None
        by, joined = flags.get("by"), any(policy.path for policy in stored.values())
        unfit = joined or (by and by not in flags["context"])
        if asked and unfit:
            raise InputError(
                "a log in parts must hold its policies, and --by must be in the context"
            )
        if not asked and (
            unfit or flags.get("method") in (None, "band") or not _is_large(flags["log"])
        ):
            return None
        log = LargeLog(flags["log"], layout, flags["part_rows"], flags["scheduler"])
        return log if asked or log.parts > MOST_WHOLE_PARTS else None

    def _whole(self, stored: dict[str, StoredPolicy]) -> Log:
        also = list(filter(None, [self.flags.get("by")]))
        file = LogFile(self.flags["log"], self._layout(), list(stored.values()), also)
        self.source = file.source
        self.policies = dict(zip(stored, file.policies, strict=True))
        return file.log

    def located(self) -> AbstractContextManager[None]:
        return nullcontext() if self.source is None else located(self.source)

    @property
    def options(self) -> dict[str, Any]:
        return {name: self.flags[name] for name in ("radius", "level", "method", "tolerance")}

    def write_report(self) -> None:
        from opebounds.reporting.page import report

        by, source = self.flags["by"], self.source
        if by and isinstance(source, Table) and by not in self.flags["context"]:
            by = source.feature(by, by in self.flags["categorical"])
        details = {"command": printable(shlex.join(["opebounds", *sys.argv[1:]]))}
        policy, baseline = self.policies["policy"], self.policies.get("baseline")
        page = report(
            self.evaluator, policy, baseline, self.lipschitz, by=by, details=details, **self.options
        )
        page.save(self.flags["report"])

    def _layout(self) -> Layout:
        flags = self.flags
        if flags["action"] and bool(flags["propensity"]) == bool(flags["logging_prefix"]):
            raise InputError("give one of --propensity and --logging-prefix")
        same = ("action", "reward", "logging_prefix", "support_prefix", "cluster")
        return Layout(
            context=flags["context"] or None,
            propensity=_name_or_number(flags["propensity"]),
            support=flags["full_support"],
            actions=flags["actions"] or None,
            sample_weight=flags["weight"],
            **{name: flags[name] for name in (*same, "categorical", "random_support", "encoding")},
        )

    def _stored(self, role: str) -> StoredPolicy | None:
        if f"{role}_prefix" not in self.flags:
            return None
        prefix, column, uniform, path = (
            self.flags[f"{role}_{x}"] for x in ("prefix", "column", "uniform", "file")
        )
        given = (prefix is not None) + (column is not None) + uniform
        if given > 1 or (path and uniform) or (not given and (role == "policy" or path)):
            raise InputError(f"give one of --{role}-prefix, --{role}-column and --{role}-uniform")
        return (
            StoredPolicy(prefix, column, path, self.flags["key"]) if given and not uniform else None
        )

    def _metric(self) -> Metric:
        flags, scale = self.flags, self.flags["scale"]
        return Metric(
            flags["metric"],
            scale=scale if scale in (None, "std", "range") else _numbers(scale, "--scale"),
            **{name: flags[name] for name in ("holder", "increasing", "decreasing")},
        )

    def _action_features(self) -> pl.DataFrame:
        key = self.flags["action"] or "action"
        table = Table.open(self.flags["action_features"], [key], self.flags["encoding"])
        names = [
            name.strip()
            for name in table.parts[0].names
            if spelling(name) not in ("", spelling(key))
        ]
        table.load([key, *names])
        return pl.DataFrame(
            {name: table.feature(name, False) for name in names} | {"action": table.labels(key)}
        )


def _is_large(paths: files.Paths) -> bool:
    """Whether files are Parquet, with enough rows that they might need parts."""
    found = files.find(paths)
    if any(files.format_of(path) != "parquet" for path in found):
        return False
    return sum(files.open_part(path, (), "").rows for path in found) > MOST_WHOLE_ROWS


def _uniform(labels: Sequence[Hashable], contexts: Any) -> pl.DataFrame:
    chances = pl.Series(np.full(len(contexts), 1 / len(labels)))
    return pl.DataFrame({str(label): chances for label in labels})


def _name_or_number(text: str | None) -> str | float | None:
    return float(text) if text and re.fullmatch(r"0?\.\d+", text) else text


def _numbers(text: str, flag: str) -> Any:
    """One number, several with commas between, or NAME=NUMBER pairs."""
    pairs = [item.rpartition("=") for item in text.split(",")]
    try:
        values = [float(value) for *_, value in pairs]
    except ValueError:
        raise InputError(
            f"{flag} is {text!r}; expected a number, or NAME=NUMBER with commas between"
        ) from None
    if any(sign for _, sign, _ in pairs):
        return {name.strip(): value for (name, *_), value in zip(pairs, values, strict=True)}
    return values[0] if len(values) == 1 else values
