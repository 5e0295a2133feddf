"""Coverage of robust intervals, and the safety of learned policies, at a nominal 95%.

python benches/robust_study.py [coverage] [learning] [--replications 1000]
"""

from __future__ import annotations

import argparse
from functools import partial

import numpy as np
import opebounds as ob
from coverage_study import average
from grids import Floats
from scipy.optimize import minimize_scalar
from sklearn.linear_model import LinearRegression
from timing import heading, show

RADIUS, SLOPE = 0.1, 0.8
CASES = {
    "0/1 rewards, full overlap": ("clicks", -1, 1.0),
    "0/1 rewards, falling": ("clicks", -1, 0.7),
    "0 or 1 past the edge, falling": ("spread", -1, 0.7),
    "no noise past the edge, rising": ("steady", 1, 0.7),
}
"""The last two attain the lower and the upper robust bound."""


def _outcomes(kind: str, sign: int, x: Floats) -> tuple[Floats, Floats]:
    """Two possible rewards at each context, and the chance of the second."""
    mean = 0.4 + 0.2 * (sign < 0) + sign * SLOPE * (np.maximum(x, 0.5) - 0.7)
    ends = np.array([np.zeros(len(x)), np.ones(len(x))])
    narrow = np.array([mean - 0.15, mean + 0.15])
    if kind == "steady":
        narrow = np.where(x < 0.7, narrow, mean)
    wide = (kind == "clicks") | ((kind == "spread") & (x >= 0.7))
    return np.where(wide, ends, narrow), np.where(wide, mean, 0.5)


def robust_truth(case: str) -> float:
    values, chance = _outcomes(*CASES[case][:2], (np.arange(20_000) + 0.5) / 20_000)

    def dual(alpha: float) -> float:
        total = (np.array([1 - chance, chance]) * np.exp(-values / alpha)).sum(axis=0).mean()
        return float(alpha * (np.log(total) + RADIUS))

    return float(-minimize_scalar(dual, bounds=(0.02, 20)).fun)


def _log(
    x: Floats, chance: Floats, action: Floats, reward: Floats, propensity_only: bool
) -> ob.Log:
    if propensity_only:
        return ob.Log(x, action, reward, propensity=np.where(action, chance, 1 - chance))
    return ob.Log(x, action, reward, np.column_stack([1 - chance, chance]))


def robust_interval(case: str, propensity_only: bool, truth: float, seed: int) -> list[float]:
    rng, (kind, sign, edge) = np.random.default_rng(seed), CASES[case]
    x = rng.random(2000)
    chance, (values, second) = np.where(x < edge, 0.5, 0.0), _outcomes(kind, sign, x)
    reward = np.where(rng.random(2000) < second, values[1], values[0])
    log = _log(x, chance, (rng.random(2000) < chance).astype(float), reward, propensity_only)
    low, high = (
        ob.Evaluator(log, reward_range=(0, 1), n_jobs=1)
        .evaluate_robust(np.ones(2000, int), RADIUS, SLOPE)
        .ci
    )
    return [low <= truth <= high, high - low]


def gains(world: str, propensity_only: bool, seed: int) -> list[float]:
    """True gains over the logger of a greedy, a confined and a safe policy, and the safe one's
    verdict."""
    rng, lipschitz = np.random.default_rng(seed), 1.5 if world == "trap" else 0.3

    def means(x: Floats) -> Floats:
        # In the trap, action 1 improves up to the edge of its support, and then collapses.
        second = {"trap": 0.65 - 1.5 * np.abs(x - 0.4), "gift": 0.8 + 0 * x, "noise": 0.5 + 0 * x}
        return np.column_stack([np.full(len(x), 0.5), np.clip(second[world], 0, 1)])

    x, grid = rng.random(4000), (np.arange(1000) + 0.5) / 1000
    chance = np.where(x < 0.4, 0.5, 0.0)
    action = (rng.random(4000) < chance).astype(int)
    reward = (rng.random(4000) < means(x)[np.arange(4000), action]).astype(float)
    ev = ob.Evaluator(_log(x, chance, action.astype(float), reward, propensity_only), n_jobs=1)
    fits = [LinearRegression().fit(x[action == a, None], reward[action == a]) for a in (0, 1)]
    greedy = np.eye(2)[np.argmax([fit.predict(grid[:, None]) for fit in fits], axis=0)]
    safe = ob.learn_policy(ev, lipschitz=lipschitz)
    logger = np.where(grid[:, None] < 0.4, [0.5, 0.5], [1.0, 0.0])
    leads = [
        ((p - logger) * means(grid)).sum(axis=1).mean()
        for p in (greedy, ob.learn_policy(ev)(grid), safe(grid))
    ]
    assert safe.comparison is not None
    return [*leads, leads[0] < -1e-9, leads[2] < -1e-9, safe.comparison.verdict == "better"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=["coverage", "learning"])
    parser.add_argument("--replications", type=int, default=1000)
    arguments = parser.parse_args()
    mean = partial(average, replications=arguments.replications, jobs=-1)
    forms = {False: "full", True: "propensity"}
    if "coverage" in arguments.parts:
        heading("robust intervals", ["world", "log", "coverage", "width"])
        for case in CASES:
            for only, form in forms.items():
                covers, width = mean(partial(robust_interval, case, only, robust_truth(case)))
                show(case, form, f"{covers:.1%}", width)
    if "learning" in arguments.parts:
        heading(
            "learning",
            [
                "world",
                "log",
                "greedy",
                "confined",
                "safe",
                "greedy loses",
                "safe loses",
                '"better"',
            ],
        )
        for world in ("trap", "gift", "noise"):
            for only, form in forms.items():
                found = mean(partial(gains, world, only))
                show(
                    world, form, *(f"{x:+.3f}" for x in found[:3]), *(f"{x:.1%}" for x in found[3:])
                )


if __name__ == "__main__":
    main()
