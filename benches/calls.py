"""Whole calls and commands: their time, their memory, and how they grow.

python benches/calls.py [million] [command] [robust] [trees]
"""

from __future__ import annotations

import argparse
import multiprocessing
import resource
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import opebounds as ob
from opebounds import _core
from timing import best_of, heading, show

PARTS = ["million", "command", "robust", "trees"]


def columns(rows: int, actions: int = 10, overlap: bool = False) -> tuple[Any, ...]:
    """Five columns. Each action but the first is impossible past a plane of its own, on 30% of
    rows."""
    rng = np.random.default_rng(0)
    x, logging = rng.random((rows, 5)), np.ones((rows, actions))
    for a in range(1, 0 if overlap else actions):
        position = x @ rng.normal(size=5)
        logging[:, a] = position > np.quantile(position, 0.3)
    logging /= logging.sum(axis=1, keepdims=True)
    action = (logging.cumsum(axis=1)[:, :-1] < rng.random((rows, 1))).sum(axis=1)
    mean = 0.4 + 0.2 * np.sin(2 * x[:, 0] + action) * x[:, 1]
    return x, action, rng.normal(mean, 0.3) if overlap else rng.random(rows) < mean, logging


def _million(propensity_only: bool, interval: bool) -> tuple[float, float]:
    from opebounds.estimation.question import Question
    from opebounds.estimation.settings import Options
    from opebounds.estimation.weighting import Contrast
    from opebounds.evaluator import study_of

    x, action, reward, logging = columns(1_000_000)
    stated = {"logging_policy": logging}
    if propensity_only:
        stated = {"propensity": logging[np.arange(len(x)), action]}
    target = np.full(logging.shape, 0.1)

    def call() -> object:
        ev = ob.Evaluator(ob.Log(x, action, reward, **stated))
        if interval:
            return ev.evaluate(target, 1.0)
        contrast = Contrast(ev.log.read_policy(target, "policy"))
        return Question(study_of(ev), contrast, Options()).bounds(np.ones((1, 10)))

    return best_of(call, 1).wall, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9


def million() -> None:
    heading(
        "a million rows, 10 actions, 5 columns",
        ["log", "bounds s", "with interval s", "ratio", "peak GB"],
    )
    # A process for each, so that the peak is its own. It counts the caller's arrays too.
    with multiprocessing.get_context("spawn").Pool(1, maxtasksperchild=1) as pool:
        for only, form in ((False, "full"), (True, "propensity")):
            (alone, _), (whole, peak) = (pool.apply(_million, (only, x)) for x in (False, True))
            show(form, alone, whole, whole / alone, peak)


def command() -> None:
    import polars as pl

    def run(*arguments: object) -> float:
        return best_of(
            partial(subprocess.run, list(map(str, arguments)), check=True, capture_output=True)
        ).wall

    heading("the command line", ["command", "s", "reference", "its s", "ratio"])
    program = Path(sys.executable).with_name("opebounds")
    ours, floor = run(program, "--help"), run(sys.executable, "-c", "import numpy")
    show("`--help`", ours, "importing NumPy", floor, ours / floor)
    x, action, reward, logging = columns(1_000_000)
    target, table = np.full(logging.shape, 0.1), {"action": action, "reward": reward}
    for prefix, matrix in (("x", x), ("b_", logging), ("p_", target)):
        table |= {f"{prefix}{j}": column for j, column in enumerate(matrix.T)}
    with tempfile.TemporaryDirectory() as folder:
        pl.DataFrame(table).write_parquet(path := Path(folder) / "log.parquet")
        flags = "--context x0,x1,x2,x3,x4 --action action --reward reward --logging-prefix b_"
        ours = run(program, "evaluate", path, *flags.split(), "--policy-prefix=p_", "--lipschitz=1")
    floor = best_of(
        lambda: ob.Evaluator(ob.Log(x, action, reward, logging)).evaluate(target, 1.0)
    ).wall
    show("`evaluate`, a million rows of Parquet", ours, "arrays", floor, ours / floor)


def robust() -> None:
    heading("microseconds a row, 5 actions", ["call", "20,000 rows", "1,000,000 rows"])
    logs = [ob.Log(*columns(rows, 5, overlap=True)) for rows in (20_000, 1_000_000)]
    calls: dict[str, Any] = {
        "`evaluate_robust`, one radius": lambda ev, p: ev.evaluate_robust(p, 0.1),
        "`evaluate_robust`, 20 radii": lambda ev, p: ev.evaluate_robust(
            p, np.linspace(0.02, 0.4, 20)
        ),
        "`learn_policy`": lambda ev, _: ob.learn_policy(ev),
        "`learn_policy`, robust": lambda ev, _: ob.learn_policy(ev, radius=0.1),
    }

    def fresh(call: Any, log: ob.Log) -> None:
        call(ob.Evaluator(log), np.zeros(len(log), int))

    for name, call in calls.items():
        show(name, *(1e6 * best_of(partial(fresh, call, log), 2).wall / len(log) for log in logs))


def trees() -> None:
    heading("exact trees of depth 2: 10 continuous columns, 3 actions", ["rows", "s"])
    for rows in (10_000, 100_000):
        rng = np.random.default_rng(0)
        x = rng.random((rows, 10))
        best = np.where(x[:, 0] < 0.5, 0, np.where(x[:, 1] < 0.3, 1, 2))
        scores = np.eye(3)[best] + rng.normal(0, 2, (rows, 3))
        show(f"{rows:,}", best_of(partial(_core.best_tree, x, scores, 2, _core.Runner(0)), 1).wall)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=PARTS)
    for part in parser.parse_args().parts:
        {"million": million, "command": command, "robust": robust, "trees": trees}[part]()
