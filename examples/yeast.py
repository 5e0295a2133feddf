"""The Yeast tables of Khan, Saveski and Ugander (2024), beside the published figures.

    python examples/yeast.py FOLDER [--replications 500]

FOLDER holds yeast.data, from the UCI Machine Learning Repository (Kenta Nakai).
"""

from __future__ import annotations

import argparse
import math
from pathlib import Path
from typing import Any

import numpy as np
import opebounds as ob
from joblib import Parallel, delayed
from sklearn.linear_model import LogisticRegression

CLASSES = ["CYT", "NUC", "MIT", "ME3"]
SIZES = [1000, 2000, 3000, 4000, 5000, 10_000]
GRID = [1, 2, 3, 4, 5, math.inf]
PUBLISHED = {
    "Table 1: coverage within 0.01, %": [
        [40.8, 0.03, 0, 0, 0, 0],
        [59.7, 72.5, 78.9, 82.7, 85.9, 9.5],
        [64.6, 77.2, 82.8, 86.9, 89.7, 96.9],
        [68.2, 80.2, 85.3, 89.1, 91.9, 98.0],
        [70.6, 82.0, 86.8, 90.7, 93.1, 98.4],
        [75.0, 86.1, 90.7, 93.5, 95.6, 99.2],
    ],
    "Table 3: coverage within 0.005, %": [
        [23.8, 0.02, 0, 0, 0, 0],
        [39.2, 49.3, 54.3, 57.6, 60.3, 6.0],
        [45.0, 56.1, 61.3, 64.3, 67.6, 76.6],
        [49.8, 60.6, 65.7, 68.5, 72.3, 81.0],
        [52.8, 63.2, 68.7, 71.6, 75.2, 84.1],
        [59.1, 70.6, 75.7, 78.9, 81.9, 89.5],
    ],
    "Feasibility, %": [[78.5, 2.0, 0, 0, 0, 0], [100, 100, 100, 100, 99.5, 10.6]] + [[100] * 6] * 4,
}
PUBLISHED_WIDTHS = {
    500: (4.37, 6.57),
    1000: (3.09, 4.89),
    1500: (2.59, 3.89),
    2000: (2.15, 3.18),
    2500: (1.80, 2.64),
    3000: (1.68, 2.41),
}


def load(folder: Path) -> tuple[Any, Any]:
    table = np.loadtxt(folder / "yeast.data", dtype=str)
    table = table[np.isin(table[:, -1], CLASSES)]
    return table[:, 1:-1].astype(float), np.array([CLASSES.index(name) for name in table[:, -1]])


def draw(
    data: tuple[Any, Any], n: int, seed: int, binary: bool = False
) -> tuple[ob.Evaluator, Any, float]:
    """An evaluator on one resampled log, the target policy, and its true value."""
    rng = np.random.default_rng([n, seed])
    rows = rng.integers(len(data[0]), size=n)
    x, label = data[0][rows], data[1][rows]
    target = LogisticRegression(C=math.inf, max_iter=2000).fit(x, label).predict_proba(x)
    logging = np.where(target > 0.05, target, 0)
    logging /= logging.sum(axis=1, keepdims=True)
    action = (
        np.log(logging, where=logging > 0, out=np.full_like(logging, -np.inf))
        + rng.gumbel(size=logging.shape)
    ).argmax(axis=1)
    log = ob.Log(x < 0.5 if binary else x, action, action == label, logging)
    ev = ob.Evaluator(log, estimator="ipw", outcome_model=LogisticRegression(), n_jobs=1)
    return ev, target, float(target[np.arange(n), label].mean())


def replicate(data: tuple[Any, Any], n: int, seed: int) -> Any:
    """For each L: whether the bounds come within 0.01 of the truth, within 0.005, and exist."""
    ev, target, truth = draw(data, n, seed)
    misses = np.full(len(GRID), math.inf)
    for i, lipschitz in enumerate(GRID):
        try:
            result = ev.evaluate(target, lipschitz)
        except ob.InfeasibleError:
            continue
        misses[i] = max(result.lower - truth, truth - result.upper)
    return np.array([misses <= 0.01, misses <= 0.005, misses < math.inf])


def widths(data: tuple[Any, Any], n: int, seed: int) -> list[float]:
    ev, target, _ = draw(data, n, seed, binary=True)
    try:
        results = [ev.evaluate(target, 1.0, method=method) for method in ("exact", "band")]
    except ob.InfeasibleError:
        return [math.nan, math.nan]
    return [1000 * (result.upper - result.lower) for result in results]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--replications", type=int, default=500)
    parser.add_argument("--jobs", type=int, default=-1)
    arguments = parser.parse_args()
    data = load(arguments.folder)

    def mean(work: Any, n: int) -> Any:
        runs = (delayed(work)(data, n, seed) for seed in range(arguments.replications))
        return np.nanmean(Parallel(arguments.jobs)(runs), axis=0)

    ours = 100 * np.stack([mean(replicate, n) for n in SIZES], axis=-1)
    for (title, published), table in zip(PUBLISHED.items(), ours, strict=True):
        print(f"\n### {title}\n\n| L | " + " | ".join(f"n = {n:,}" for n in SIZES) + " |")
        print("| --- " * (len(SIZES) + 1) + "|")
        for lipschitz, found, known in zip(GRID, table, published, strict=True):
            cells = (f"{a:.1f} ({b:g})" for a, b in zip(found, known, strict=True))
            print(f"| {lipschitz:g} | " + " | ".join(cells) + " |")
    print("\n### Table 2: width at L = 1, times 1,000\n\n| n | exact | band |\n| --- | --- | --- |")
    for n, known in PUBLISHED_WIDTHS.items():
        cells = (f"{a:.2f} ({b:.2f})" for a, b in zip(mean(widths, n), known, strict=True))
        print(f"| {n:,} | " + " | ".join(cells) + " |", flush=True)


if __name__ == "__main__":
    main()
