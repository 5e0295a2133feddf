"""Simulated worlds with a known truth. Most use the whole of L, where intervals fail first.

Contexts are uniform on the unit cube. Action 0 is always possible. Action 1 is possible up to an
edge, and the target policy always plays it.
"""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from functools import cache
from typing import Any

import numpy as np
import opebounds as ob
from grids import Floats
from sklearn.linear_model import LinearRegression


@dataclass(frozen=True)
class World:
    shape: str
    dim: int = 2
    rows: int = 3000
    lipschitz: float = 0.8
    level: float = 0.5
    """Action 1's mean reward at the edge."""
    rewards: str = "clicks"
    logger: str = "edge"
    propensity_only: bool = False
    visits: int = 1
    wrong_model: bool = False
    edge: float = 0.7

    def __str__(self) -> str:
        marks = {
            f"{self.level:.0%} clicks": self.level < 0.1 and self.shape != "floor",
            self.rewards: self.rewards != "clicks",
            f"logger {self.logger}": self.logger != "edge",
            f"{self.visits} visits a user": self.visits > 1,
            "wrong model": self.wrong_model,
            f"L = {self.lipschitz:.3g}": self.shape == "flat",
            f"edge at {self.edge:g}": self.edge != 0.7,
        }
        return ", ".join([self.shape, *(mark for mark, shown in marks.items() if shown)])

    def past_edge(self, x: Floats) -> Floats:
        """Signed distance past the edge, which is a circle in two dimensions and a plane
        otherwise."""
        return (
            np.linalg.norm(x, axis=1) - 0.25 - self.edge if self.dim == 2 else x[:, 0] - self.edge
        )

    def mean(self, x: Floats) -> Floats:
        t = self.past_edge(x)
        shapes = {
            "falls": -t,
            "rises": t,
            "peak": -abs(t),
            "valley": abs(t),
            "floor": -t,
            "flat": 0 * t,
        }
        level = 0.0 if self.shape == "floor" else self.level
        return np.clip(level + self.lipschitz * shapes[self.shape], 0, 1)

    def chance(self, x: Floats) -> Floats:
        """The logger's probability of action 1."""
        t = self.past_edge(x)
        if self.logger == "tails off":
            return np.maximum(0.5 / (1 + np.exp(60 * t)), 1e-6)
        if self.logger == "down to 0.02":
            return np.where(t > 0, 0.02, 0.5)
        return np.where(t > 0, 0.25 if self.logger == "everywhere" else 0.0, 0.5)

    @property
    def full_overlap(self) -> bool:
        return self.logger in ("everywhere", "down to 0.02")

    @cache  # noqa: B019
    def truth(self) -> float:
        from scipy.stats import qmc

        return float(self.mean(qmc.Sobol(self.dim, seed=0).random_base2(18)).mean())

    @property
    def settings(self) -> dict[str, Any]:
        settings: dict[str, Any] = {"n_jobs": 1}
        if self.rewards == "skewed revenue":
            settings |= {"reward_range": (0, math.inf), "mean_range": (0, 1)}
        return settings | ({"outcome_model": LinearRegression()} if self.wrong_model else {})

    def draw(self, seed: int) -> ob.Evaluator:
        rng = np.random.default_rng([seed, self.rows, self.dim])
        user = np.arange(self.rows) // self.visits
        x = rng.random((user[-1] + 1, self.dim))[user]
        chance = self.chance(x)
        action = (rng.random(self.rows) < chance).astype(int)
        mean = np.where(action == 1, self.mean(x), self.level)
        # A user's visits share one draw of luck, which is as dependent as rows can be.
        reward = (rng.random(user[-1] + 1)[user] < mean).astype(float)
        if self.rewards == "skewed revenue":
            reward *= rng.lognormal(-0.5, 1.0, self.rows)
        logging = np.column_stack([1 - chance, chance])
        stated: dict[str, Any] = {"logging_policy": logging}
        if self.propensity_only:
            support = True if self.full_overlap else None
            stated = {"propensity": logging[np.arange(self.rows), action], "support": support}
        cluster = user if self.visits > 1 else None
        return ob.Evaluator(
            ob.Log(x, action, reward, actions=[0, 1], cluster=cluster, **stated), **self.settings
        )


RARE = World("rises", level=0.01, lipschitz=0.01)
HARD = [
    World("falls", 1, 500),
    World("rises", 1, 3000),
    World("peak", 1, 500),
    World("valley", 2, 500),
    World("peak", 2),
    World("floor", 1, 500),
    World("floor", 2),
    World("peak", 1, wrong_model=True),
    replace(RARE, rows=500),
    World("rises", 1, 500, rewards="skewed revenue"),
    World("rises", 2, rewards="skewed revenue"),
    World("falls", 1, 500, logger="tails off"),
    World("rises", 2, logger="tails off"),
    World("falls", 1, visits=10),
    World("falls", 5, 500),
    World("rises", 5),
    World("falls", 20, 2000),
]
LARGE = [
    World("flat", 1, 20_000, lipschitz=4 / 3),
    World("flat", 1, 20_000, edge=0.5),
    World("flat", 2, 20_000, lipschitz=1.45),
    replace(RARE, rows=20_000),
    World("falls", 1, 50_000),
]
OVERLAPPING = [
    World("rises", 2, 5000, logger="everywhere"),
    World("rises", 2, 5000, logger="down to 0.02"),
    replace(RARE, rows=5000, logger="everywhere"),
    World("rises", 2, 5000, rewards="skewed revenue", logger="everywhere"),
]
IN_PARTS = [
    (replace(world, rows=8000), radius)
    for world, radius in [
        (World("falls", 1), 0.0),
        (World("rises", 2, propensity_only=True), 0.0),
        (World("floor", 1, propensity_only=True), 0.0),
        (World("falls", 1, visits=10), 0.0),
        (World("falls", 1, logger="tails off"), 0.0),
        (World("rises", 2, rewards="skewed revenue", logger="everywhere"), 0.0),
        (replace(RARE, logger="down to 0.02", propensity_only=True), 0.0),
        (World("rises", 2, logger="everywhere"), 0.05),
    ]
]
"""Each with a KL radius."""


def both_forms(worlds: list[World]) -> list[World]:
    return [replace(world, propensity_only=form) for world in worlds for form in (False, True)]
