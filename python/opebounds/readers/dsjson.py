"""The decision logs of Vowpal Wabbit and Azure Personalizer: one JSON object a line."""

from __future__ import annotations

from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from opebounds.errors import InputError, listing, printable, unknown
from opebounds.inputs import arrays
from opebounds.inputs.features import MOST_COLUMNS
from opebounds.inputs.limits import check_size
from opebounds.readers import files

ABSENT = "(absent)"


@dataclass(frozen=True)
class Decision:
    place: str
    event: Any
    features: dict[str, Any]
    played: Hashable
    chances: dict[Hashable, float]
    """In the order in which the line describes its actions."""
    reward: float
    weight: float


class Decisions:
    """The usable lines of DSJSON files."""

    def __init__(self, paths: files.Paths, encoding: str) -> None:
        self.notes: list[str] = []
        found = [line for path in files.find(paths) for line in _read(path, encoding)]
        self.lines = [line for line in found if line is not None]
        if not self.lines:
            raise InputError(f"{printable(paths)} holds no decisions that were marked for learning")
        if skipped := len(found) - len(self.lines):
            self.notes.append(f"Skipped {skipped} lines with _skipLearn or no actions.")

    def place(self, row: int) -> str:
        return self.lines[row].place

    def arguments(
        self, context: Sequence[str] | None, categorical: Sequence[str]
    ) -> dict[str, Any]:
        """What `Log` takes."""
        labels = list(dict.fromkeys(chain.from_iterable(line.chances for line in self.lines)))
        if all(isinstance(label, int) for label in labels):
            labels.sort(key=lambda label: int(str(label)))
        elif not all(isinstance(label, str) for label in labels):
            row = next(
                i
                for i, line in enumerate(self.lines)
                if any(isinstance(x, int) for x in line.chances)
            )
            raise InputError(
                f"{self.place(row)} has an action with no _tag, though others have one"
            )
        check_size(len(self.lines), len(labels))
        column = {label: i for i, label in enumerate(labels)}
        logging = np.zeros((len(self.lines), len(labels)))
        rows = np.repeat(np.arange(len(logging)), [len(line.chances) for line in self.lines])
        columns = [column[label] for line in self.lines for label in line.chances]
        logging[rows, columns] = [p for line in self.lines for p in line.chances.values()]
        weights = np.array([line.weight for line in self.lines])
        return {
            "context": self.context(context, categorical),
            "action": [line.played for line in self.lines],
            "reward": [line.reward for line in self.lines],
            "logging_policy": logging,
            "actions": labels,
            "sample_weight": weights if (weights != 1).any() else None,
        }

    def context(self, chosen: Sequence[str] | None, categorical: Sequence[str]) -> pl.DataFrame:
        names = list(dict.fromkeys(chain.from_iterable(line.features for line in self.lines)))
        for missing in (name for name in (*(chosen or ()), *categorical) if name not in names):
            raise unknown("the decisions have no feature", missing, names)
        if len(chosen or names) > MOST_COLUMNS:
            raise InputError(
                f"the decisions have {len(names):,} features, past the limit of {MOST_COLUMNS:,}; "
                "name some as context"
            )
        check_size(len(self.lines), columns=len(chosen or names))
        columns, sparse = {}, []
        for name in chosen or names:
            values = [line.features.get(name) for line in self.lines]
            sparse += [name] if None in values else []
            if name in categorical or str in map(type, values):
                columns[name] = pl.Series(
                    [ABSENT if v is None else str(v) for v in values], dtype=pl.Categorical
                )
            else:
                columns[name] = pl.Series(values, dtype=pl.Float64).fill_null(0)
        if sparse:
            self.notes.append(
                f"Features left out of some lines count as 0, or as the level {ABSENT}: "
                f"{listing(sparse)}."
            )
        return pl.DataFrame(columns or {"constant": np.zeros(len(self.lines))})


def _read(path: Path, encoding: str) -> Iterator[Decision | None]:
    with files.reading(path), files.open_text(path, encoding) as file:
        name = printable(path)
        for number, text in enumerate(file, 1):
            if text.isspace():
                continue
            place = f"{name}: line {number}"
            line = files.parse_line(text, place)
            try:
                yield _decision(line, place)
            except (ValueError, RecursionError) as error:
                raise InputError(f"{place}: {error}") from None


def _decision(line: Any, place: str) -> Decision | None:
    if not isinstance(line, dict) or not ("a" in line or "_skipLearn" in line):
        raise InputError(
            "this is not a DSJSON decision, which has 'a'; for other files, name the context, "
            "action and reward columns"
        )
    if line.get("_skipLearn") or line.get("a") == []:
        return None
    ranked, chances, context = line.get("a"), line.get("p"), line.get("c", {})
    if not (isinstance(ranked, list) and isinstance(chances, list) and len(ranked) == len(chances)):
        raise InputError("'a' and 'p' must be lists of one length")
    described = context.get("_multi", []) if isinstance(context, dict) else None
    if not isinstance(described, list):
        raise InputError("'c' must be an object, and its '_multi' a list")
    most = len(described) or 2**31
    # The general checks are slow, so they only word the error.
    indexes = [
        (a if type(a) is int and 1 <= a <= most else arrays.whole(a, "an action in 'a'", 1, most))
        - 1
        for a in ranked
    ]
    for p in chances:
        if type(p) is not float or not 0 <= p <= 1:
            arrays.number(p, "a probability in 'p'", 0, 1 + 1e-6)
    if line.get("_labelIndex", indexes[0]) != indexes[0]:
        raise InputError(
            f"_labelIndex is {line['_labelIndex']!r}, but 'a' starts with action {ranked[0]}"
        )

    def label(index: int) -> Hashable:
        tag = described[index].get("_tag") if isinstance(described[index], dict) else None
        return index if tag is None else printable(tag)

    labels: Sequence[Hashable] = list(map(label, indexes)) if described else indexes
    by_label = {labels[i]: chances[i] for i in sorted(range(len(indexes)), key=indexes.__getitem__)}
    if len(by_label) < len(indexes):
        raise InputError("'a' names an action, or a _tag, twice")
    cost = arrays.number(line.get("_label_cost"), "_label_cost", -arrays.LARGEST)
    dropped = arrays.number(line.get("pdrop", 0), "pdrop", 0, 1 - 1e-12)
    features: dict[str, Any] = {}
    _flatten(context, "", features)
    return Decision(
        place,
        line.get("EventId"),
        features,
        labels[0],
        by_label,
        0.0 - cost,
        1 / (1 - dropped),
    )


def _flatten(value: Any, name: str, features: dict[str, Any]) -> None:
    if isinstance(value, dict):
        for key, item in value.items():
            if not key.startswith("_"):
                key = key if key.isprintable() else printable(key)
                key = f"{name}.{key}" if name else key
                if type(item) is float and abs(item) <= arrays.LARGEST and key not in features:
                    features[key] = item
                else:
                    _flatten(item, key, features)
    elif isinstance(value, list):
        # A namespace is often one object in a list, whose position then says nothing.
        for i, item in enumerate(value):
            lone = isinstance(item, dict) and len(value) == 1
            _flatten(item, name if lone else f"{name}.{i}", features)
    elif value is not None:
        if isinstance(value, str):
            value = printable(value)
        else:
            value = arrays.number(value + 0, f"the feature {name!r}", -arrays.LARGEST)
        if features.setdefault(name, value) != value:
            raise InputError(f"the feature {name!r} has two values")
