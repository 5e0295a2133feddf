"""From flags to a log, an evaluator and policies."""

from __future__ import annotations

import shlex
import sys
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from opebounds.errors import InputError, printable
from opebounds.evaluator import Evaluator
from opebounds.geometry.metric import Metric
from opebounds.readers.files import find, spelling
from opebounds.readers.logs import Layout, LogFile, StoredPolicy
from opebounds.readers.table import Table

ROLES = ("policy", "baseline")


class Job:
    def __init__(self, flags: dict[str, Any]) -> None:
        self.flags = flags
        inputs = [
            *flags["log"],
            *(flags.get(name) for name in ("policy_file", "baseline_file", "action_features")),
        ]
        protect([path for path in inputs if path], flags.get("report") or flags.get("out"))
        stored = {role: policy for role in ROLES if (policy := self._stored(role))}
        if flags.get("allowed_prefix"):
            stored["allowed"] = StoredPolicy(flags["allowed_prefix"])
        self.file = LogFile(
            flags["log"],
            self._layout(),
            list(stored.values()),
            list(filter(None, [flags.get("by")])),
        )
        log = self.file.log
        self.policies: dict[str, Any] = dict(zip(stored, self.file.policies, strict=True))
        for role in ROLES:
            if flags.get(f"{role}_uniform"):
                played = (
                    log.actions
                    if flags["actions"] or log.support is not None
                    else [log.actions[a] for a in np.unique(log.played)]
                )
                self.policies[role] = pl.DataFrame(
                    {str(a): np.full(len(log), 1 / len(played)) for a in played}
                )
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

    @property
    def options(self) -> dict[str, Any]:
        return {name: self.flags[name] for name in ("radius", "level", "method", "tolerance")}

    def write_report(self) -> None:
        from opebounds.reporting.page import report

        by, source = self.flags["by"], self.file.source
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
        same = ("action", "reward", "propensity", "logging_prefix", "support_prefix", "cluster")
        return Layout(
            context=flags["context"] or None,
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
        table = Table(self.flags["action_features"], [key], self.flags["encoding"])
        names = [
            name.strip()
            for name in table.parts[0].names
            if spelling(name) not in ("", spelling(key))
        ]
        table.load([key, *names])
        return pl.DataFrame(
            {name: table.feature(name, False) for name in names} | {"action": table.labels(key)}
        )


def protect(inputs: list[str], output: str | None) -> None:
    """Refuses an output that would replace an input, or that has no folder, before any work is
    done."""
    if output is None:
        return
    target = Path(output).expanduser()
    if not target.resolve().parent.is_dir():
        raise InputError(f"{printable(output)} cannot be written: its folder does not exist")
    if target.exists() and any(target.samefile(file) for file in find(inputs)):
        raise InputError(f"{printable(output)} is one of the inputs, and would be overwritten")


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
