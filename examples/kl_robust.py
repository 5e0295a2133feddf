"""The two experiments of Kallus, Mao, Wang and Zhou on KL-robust evaluation and learning.

    python examples/kl_robust.py [evaluation] [learning] [--replications 200]

Contexts are uniform on [-1, 1]^2. Five actions have means that are linear in the context, and
Gaussian noise that grows with the action's number. The logger is a softmax of twice the means.
"""

from __future__ import annotations

import argparse
from typing import Any

import numpy as np
import opebounds as ob
from joblib import Parallel, delayed
from scipy.optimize import minimize_scalar
from scipy.special import softmax

RADIUS = 0.1
ANGLES = 2 * np.pi * np.arange(5) / 5
NOISE = 0.1 * np.arange(1, 6)
GRID = np.stack(np.meshgrid(*[(np.arange(300) + 0.5) / 150 - 1] * 2), axis=-1).reshape(-1, 2)
PUBLISHED_ERROR = {False: [1.4e-3, 6.9e-5, 1.6e-5], True: [1.0e-1, 2.0e-3, 6.1e-5]}
PUBLISHED_REGRET = {5000: 0.0072, 20_000: 0.0031}
BEST_VALUE = 0.525312


def means(x: Any) -> Any:
    return x @ np.array([np.cos(ANGLES), np.sin(ANGLES)])


def target(x: Any) -> Any:
    return softmax(means(x), axis=1)


def true_value(policy: Any, radius: float = RADIUS) -> float:
    """By the midpoint rule over contexts, and in closed form over the noise."""
    chances, mean = policy(GRID), means(GRID)
    mean, noise = mean[chances > 0], np.broadcast_to(NOISE, mean.shape)[chances > 0]
    chances = chances[chances > 0] / len(GRID)

    def dual(alpha: float) -> float:
        total = chances @ np.exp(-mean / alpha + (noise / alpha) ** 2 / 2)
        return float(alpha * (np.log(total) + radius))

    return float(-minimize_scalar(dual, bounds=(0.1, 20)).fun)


def draw(n: int, seed: int, estimated: bool = False) -> ob.Evaluator:
    rng = np.random.default_rng([n, seed])
    x = rng.uniform(-1, 1, (n, 2))
    action = (2 * means(x) + rng.gumbel(size=(n, 5))).argmax(axis=1)
    reward = rng.normal(means(x)[np.arange(n), action], NOISE[action])
    stated: dict[str, Any] = {"logging_policy": softmax(2 * means(x), axis=1)}
    if estimated:
        stated = {"propensity": "estimate", "support": True}
    return ob.Evaluator(ob.Log(x, action, reward, **stated), n_jobs=1)


def errors(n: int, seed: int, estimated: bool, truth: float) -> list[float]:
    """Each estimator's squared error, and whether the default's interval covers and is finite."""
    ev = draw(n, seed, estimated)
    found = [ev.evaluate_robust(target, RADIUS, estimator=e) for e in ("snipw", "ldr", "one_step")]
    low, high = found[-1].ci
    return [*((r.lower - truth) ** 2 for r in found), low <= truth <= high, high - low < np.inf]


def regret(n: int, seed: int) -> float:
    return BEST_VALUE - true_value(ob.learn_policy(draw(n, seed), radius=RADIUS))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=["evaluation", "learning"])
    parser.add_argument("--replications", type=int, default=200)
    arguments = parser.parse_args()
    seeds, truth = range(arguments.replications), true_value(target)
    if "evaluation" in arguments.parts:
        print("| propensities | n | snipw | ldr | one_step | published LDR | coverage | finite |")
        print("| --- " * 8 + "|")
        for estimated, published in PUBLISHED_ERROR.items():
            for n, known in zip((1000, 5000, 20_000), published, strict=True):
                runs = Parallel(-1)(delayed(errors)(n, seed, estimated, truth) for seed in seeds)
                *squared, covers, finite = np.mean(runs, axis=0)
                cells = " | ".join(f"{error:.2e}" for error in (*squared, known))
                kind = "estimated" if estimated else "true"
                print(f"| {kind} | {n:,} | {cells} | {covers:.1%} | {finite:.1%} |", flush=True)
    if "learning" in arguments.parts:
        print("\n| n | regret | its standard error | published CDR |\n" + "| --- " * 4 + "|")
        for n, known in PUBLISHED_REGRET.items():
            found = Parallel(-1)(delayed(regret)(n, seed) for seed in seeds)
            error = np.std(found) / np.sqrt(len(found))
            print(f"| {n:,} | {np.mean(found):.4f} | {error:.4f} | {known} |", flush=True)


if __name__ == "__main__":
    main()
