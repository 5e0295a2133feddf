"""The choices and assumptions behind an estimate, checked."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from opebounds.errors import InputError
from opebounds.geometry.metric import Metric
from opebounds.inputs import arrays, frames
from opebounds.inputs.arrays import Floats
from opebounds.inputs.log import Log

Range = tuple[float, float]
ESTIMATORS = ("dr", "ipw", "snipw")
METHODS = ("exact", "nearest", "band")


@dataclass(frozen=True)
class Settings:
    """What holds for every question put to one log."""

    reward_range: Range
    mean_range: Range
    metric: Metric
    outcome_model: Any
    estimator: str
    folds: int
    action_features: Any
    max_weight: float | None
    """None where it is chosen automatically, and then for intervals only."""
    seed: int


@dataclass(frozen=True)
class Options:
    """What may change from one question to the next."""

    level: float = 0.95
    method: str = "exact"
    tolerance: float = 0.0

    @classmethod
    def read(cls, level: Any = 0.95, method: Any = "exact", tolerance: Any = 0.0) -> Options:
        return cls(
            arrays.number(level, "level", 0.5, 0.999999999),
            arrays.choice(method, "method", METHODS),
            arrays.number(tolerance, "tolerance"),
        )


def read_ranges(reward: Floats, reward_range: Any, mean_range: Any) -> tuple[Range, Range]:
    binary = bool(((reward == 0) | (reward == 1)).all())
    rewards = (0.0, 1.0) if binary else (-math.inf, math.inf)
    if reward_range is not None:
        low, high = rewards = _range(reward_range, "reward_range")
        inside = (reward >= low) & (reward <= high)
        arrays.require(inside, reward, "reward", f"a value within reward_range {rewards}")
    if mean_range is None:
        return rewards, rewards
    low, high = _range(mean_range, "mean_range")
    if low > rewards[1] or high < rewards[0]:
        raise InputError(f"mean_range {(low, high)} lies outside the rewards' range {rewards}")
    return rewards, (max(low, rewards[0]), min(high, rewards[1]))


def _range(value: Any, name: str) -> Range:
    try:
        low, high = value
    except (TypeError, ValueError):
        raise InputError(f"{name} is {value!r}; expected a pair (low, high)") from None
    low = (
        -math.inf if low is None or low == -math.inf else arrays.number(low, name, -arrays.LARGEST)
    )
    high = math.inf if high is None else arrays.number(high, name, -arrays.LARGEST, infinite=True)
    if low >= high:
        raise InputError(f"{name} is {value!r}; expected its low end below its high end")
    return low, high


def read_lipschitz(log: Log, lipschitz: Any) -> Floats:
    """One L for each action. An action that a mapping leaves out gets no assumption."""
    if not isinstance(lipschitz, Mapping) and frames.index_of(lipschitz) is None:
        return np.full(len(log.actions), arrays.number(lipschitz, "lipschitz", infinite=True))
    stated = dict(lipschitz.items())
    each = np.full(len(log.actions), math.inf)
    try:
        positions = log.reader.actions.positions(list(stated), "lipschitz")
    except InputError as error:
        raise InputError(str(error)) from None
    each[positions] = [
        arrays.number(v, f"lipschitz[{k!r}]", infinite=True) for k, v in stated.items()
    ]
    return each
