"""Logs of many shapes, and the floors that whole calls are set beside."""

from __future__ import annotations

import json
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import opebounds as ob
import polars as pl
from grids import Floats
from scipy.optimize import minimize_scalar
from sklearn.kernel_approximation import Nystroem
from sklearn.linear_model import Ridge

LIPSCHITZ = 0.5
RADIUS = 0.05


@dataclass(frozen=True)
class Shape:
    rows: int
    actions: int
    columns: int
    categories: int = 0
    propensity_only: bool = False

    def __str__(self) -> str:
        marks = [f"{self.rows:,} x {self.actions} x {self.columns}"]
        marks += [f"{self.categories} categories"] * bool(self.categories)
        return ", ".join(marks + ["propensity"] * self.propensity_only)


class Sample:
    """Correlated Gaussian contexts. Without `overlap`, each action but the first is impossible past
    a plane of its own, on a quarter of the rows. The policy spreads over up to three actions. The
    seed changes the rows and not the world."""

    def __init__(self, shape: Shape, overlap: bool, seed: int = 8) -> None:
        self.shape, self.overlap = shape, overlap
        rng, (n, k), numeric = (
            np.random.default_rng(seed),
            (shape.rows, shape.actions),
            shape.columns - shape.categories,
        )
        x = 0.25 * (rng.standard_normal((n, numeric)) + 0.5 * rng.standard_normal((n, 1)))
        self.x = np.hstack([x, rng.integers(0, 6, (n, shape.categories))])
        self.logging = np.ones((n, k))
        if not overlap:
            normals = np.random.default_rng(k).normal(size=(numeric, k - 1))
            spread = 0.25 * np.sqrt(np.square(normals).sum(axis=0) + normals.sum(axis=0) ** 2 / 4)
            self.logging[:, 1:] = x @ normals > -0.6745 * spread
        self.logging /= self.logging.sum(axis=1, keepdims=True)
        self.action = (self.logging.cumsum(axis=1)[:, :-1] < rng.random((n, 1))).sum(axis=1)
        self.every = np.arange(n)
        self.propensity = self.logging[self.every, self.action]
        mean = 0.4 + 0.15 * np.sin(2 * x[:, 0] + self.action) + 0.1 * (self.action > 0)
        self.reward = rng.beta(4 * mean, 4 - 4 * mean)
        self.policy, favourite = np.zeros((n, k)), (np.abs(x[:, 1]) * 7 * k).astype(int)
        for offset, chance in enumerate((0.6, 0.3, 0.1)):
            self.policy[self.every, (favourite + offset) % k] += chance
        self.metric = ob.Metric(categorical=range(numeric, shape.columns))
        self.names = [f"x{j}" for j in range(shape.columns)]

    def evaluator(self, context: Any = None, **settings: Any) -> ob.Evaluator:
        stated: dict[str, Any] = {"logging_policy": self.logging}
        if self.shape.propensity_only:
            stated = {"propensity": self.propensity, "support": self.overlap or None}
        context, actions = self.x if context is None else context, range(self.shape.actions)
        log = ob.Log(context, self.action, self.reward, actions=actions, **stated)
        return ob.Evaluator(log, reward_range=(0, 1), metric=self.metric, **settings)

    @cached_property
    def frame(self) -> pl.DataFrame:
        table = {"action": self.action, "reward": self.reward, "chance": self.propensity}
        logging = [] if self.shape.propensity_only else [("b_", self.logging)]
        for prefix, matrix in [("x", self.x), ("p_", self.policy), *logging]:
            table |= {f"{prefix}{j}": column for j, column in enumerate(matrix.T)}
        codes = self.names[self.shape.columns - self.shape.categories :]
        return pl.DataFrame(table).with_columns(pl.format("level {}", c).alias(c) for c in codes)

    @property
    def layout(self) -> dict[str, Any]:
        logger = (
            {"propensity": "chance"} if self.shape.propensity_only else {"logging_prefix": "b_"}
        )
        return {"context": self.names, "action": "action", "reward": "reward"} | logger

    @property
    def flags(self) -> list[str]:
        layout = self.layout | {"context": ",".join(self.names), "lipschitz": LIPSCHITZ}
        flags = [f"--{name.replace('_', '-')}={value}" for name, value in layout.items()]
        return [*flags, "--reward-range", "0", "1"]

    def write_dsjson(self, path: Path) -> None:
        with path.open("w") as file:
            for x, action, reward, chances in zip(
                self.x.tolist(), self.action.tolist(), self.reward, self.logging, strict=True
            ):
                ranked = [action, *(a for a in np.flatnonzero(chances).tolist() if a != action)]
                line = {
                    "_label_cost": -reward,
                    "a": [a + 1 for a in ranked],
                    "p": chances[ranked].tolist(),
                }
                print(json.dumps(line | {"c": dict(zip(self.names, x, strict=True))}), file=file)

    def formula(self, table: Floats | None = None) -> tuple[float, float]:
        """The weighted estimate and its standard error; doubly robust, given a model's table."""
        weight = self.policy[self.every, self.action] / self.propensity
        scores = weight * self.reward
        if table is not None:
            scores += (self.policy * table).sum(axis=1) - weight * table[self.every, self.action]
        return scores.mean(), scores.std() / np.sqrt(len(scores))

    def cross_fit(self, model: Any = None) -> Floats:
        """Five folds of a model for each action. The default is like ours: a ridge on 48 bumps."""
        x = self.x if model else Nystroem(n_components=48, random_state=0).fit_transform(self.x)
        table, fold = np.zeros(self.policy.shape), self.every % 5
        for held in range(5):
            asked, training = x[fold == held], np.flatnonzero(fold != held)
            for action in np.unique(self.action[training]):
                rows = training[self.action[training] == action]
                fit = (model or Ridge()).fit(x[rows], self.reward[rows])
                table[fold == held, action] = fit.predict(asked)
        return table

    def kernel(self, lipschitz: Any = LIPSCHITZ) -> None:
        """Each action's envelopes, from the rows that support it to the rows that need them."""
        for action in range(self.shape.actions):
            known = (
                self.action == action if self.shape.propensity_only else self.logging[:, action] > 0
            )
            asked = (self.policy[:, action] > 0) & ~known
            if asked.any() and known.any():
                points = self.x[known]
                values = 0.15 * np.sin(2 * points[:, 0] + action)
                ob.Envelope(points, values, metric=self.metric).bounds(self.x[asked], lipschitz)

    def dual(self) -> float:
        """The weighted robust value, by SciPy."""
        weight = self.policy[self.every, self.action] / self.propensity

        def loss(alpha: float) -> float:
            return float(
                alpha * (np.log(np.average(np.exp(-self.reward / alpha), weights=weight)) + RADIUS)
            )

        return float(-minimize_scalar(loss, bounds=(0.01, 10)).fun)
