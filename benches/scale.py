"""How whole calls grow, what they refuse, and how they run in production.

python benches/scale.py [growth] [refusals] [trees] [scorer] [capped] [workers]
"""

from __future__ import annotations

import argparse
import json
import logging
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
from scipy.spatial import cKDTree
from shapes import LIPSCHITZ, RADIUS, Sample, Shape
from timing import best_of, heading, peak_bytes, show

CAP = 2_000_000_000


def growth() -> None:
    heading("ten times the rows", ["call", "from", "s", "times the time", "MB", "times the memory"])
    calls: dict[str, Any] = {
        "evaluate": lambda ev, p: ev.evaluate(p, LIPSCHITZ),
        "evaluate, nearest": lambda ev, p: ev.evaluate(p, LIPSCHITZ, method="nearest"),
        "evaluate_robust": lambda ev, p: ev.evaluate_robust(p, RADIUS, LIPSCHITZ),
        "20 radii": lambda ev, p: ev.evaluate_robust(p, np.linspace(0.01, 0.2, 20), LIPSCHITZ),
        "sensitivity": lambda ev, p: ev.sensitivity(p),
        "learn_policy": lambda ev, _: ob.learn_policy(ev, lipschitz=LIPSCHITZ),
    }
    cases = [(name, Shape(100_000, 3, 5)) for name in calls if "nearest" not in name]
    cases += [("evaluate", Shape(100_000, 10, 5, propensity_only=only)) for only in (False, True)]
    cases += [("evaluate", Shape(1_000_000, 2, 2)), ("evaluate, nearest", Shape(50_000, 2, 64))]

    def cost(name: str, shape: Shape) -> tuple[float, int]:
        data = Sample(shape, overlap=False)
        with peak_bytes() as peak:
            return best_of(
                lambda: calls[name](data.evaluator(), data.policy), 2, slow=3
            ).wall, peak()

    for name, shape in cases:
        larger = Shape(**vars(shape) | {"rows": 10 * shape.rows})
        (short, little), (long, much) = cost(name, shape), cost(name, larger)
        show(name, shape, long, long / short, round(much / 1e6), much / little)


def _python(*arguments: object, cap: int | None = CAP) -> subprocess.CompletedProcess[str]:
    limit = None if cap is None else partial(resource.setrlimit, resource.RLIMIT_DATA, (cap, cap))
    command = [sys.executable, *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, preexec_fn=limit, check=False)


def refusals() -> None:
    heading("refusals", ["input", "s", "message"])
    log = (
        "ob.Log(same(0.5, (n, d)), same(0, n), same(1, n), propensity=same(0.1, n), "
        "actions=range(k))"
    )
    uniform = "lambda x: np.full((len(x), k), 1 / k), 1.0"
    wide = (
        "x = rng.random((n, d)); log = ob.Log(x, rng.integers(0, k, n), x[:, 0], "
        "propensity=same(1 / k, n))"
    )
    cases = {
        "a billion rows": ("n, d, k = 10**9, 2, 2", log, CAP),
        "a million rows, 10,000 actions": ("n, d, k = 10**6, 2, 10**4", log, CAP),
        "a million rows, 10,000 columns": ("n, d, k = 10**6, 10**4, 2", log, CAP),
        "a billion cells to bound": (
            f"n, d, k = 10**6, 2, 1000; {wide}",
            f"ob.Evaluator(log).evaluate({uniform})",
            CAP,
        ),
        "exact, 3 million rows of 64 columns": (
            f"n, d, k = 3 * 10**6, 64, 2; {wide}",
            f"ob.Evaluator(log, n_jobs=1).evaluate({uniform})",
            None,
        ),
    }
    for name, (setup, call, cap) in cases.items():
        script = f"""
import time, numpy as np, opebounds as ob
same, rng = np.broadcast_to, np.random.default_rng(0)
{setup}
start = time.perf_counter()
try:
    {call}
except ob.InputError as error:
    print(time.perf_counter() - start, error)
"""
        seconds, _, message = _python("-c", script, cap=cap).stdout.strip().partition(" ")
        show(name, float(seconds), message.split(";")[0].split(", because")[0])


def trees() -> None:
    heading("exact trees of depth 2: 10 continuous columns, 3 actions", ["rows", "signal", "s"])
    for rows, signal in ((10_000, 1), (100_000, 1), (10_000, 0), (100_000, 0)):
        rng = np.random.default_rng(0)
        x = rng.random((rows, 10))
        best = np.where(x[:, 0] < 0.5, 0, np.where(x[:, 1] < 0.3, 1, 2))
        scores = signal * np.eye(3)[best] + rng.normal(0, 2, (rows, 3))
        search = partial(_core.best_tree, x, scores, 2, _core.Runner(0))
        show(f"{rows:,}", "planted" if signal else "none", best_of(search, 1).wall)


def scorer() -> None:
    heading(
        "a scorer of 100,000 rows, 10 actions and 5 columns", ["step", "ours", "SciPy", "ratio"]
    )
    data = Sample(Shape(100_000, 10, 5), overlap=False)
    queries, played = data.x[:2000] + 0.01, [data.x[data.action == a] for a in range(10)]
    with tempfile.TemporaryDirectory() as folder:
        data.evaluator().scorer(LIPSCHITZ).save(path := Path(folder, "scorer"))
        # With a first call, which builds what loading leaves for later.
        ours = best_of(lambda: ob.load(path).bounds(queries[0])).wall
        loaded: Any = ob.load(path)
    theirs, trees = best_of(lambda: list(map(cKDTree, played))).wall, list(map(cKDTree, played))
    show("loading, ms", 1e3 * ours, 1e3 * theirs, ours / theirs)
    ours = best_of(lambda: [loaded.bounds(query) for query in queries]).wall / 2000
    theirs = best_of(lambda: [tree.query(query) for query in queries for tree in trees]).wall / 2000
    show("one context, µs", 1e6 * ours, 1e6 * theirs, ours / theirs)
    with peak_bytes() as peak:
        for i in range(1_000_000):
            loaded.bounds(queries[i % 2000])
    show("memory gained over a million calls, kB", peak() // 1000, "", "")


def _write(folder: str, files: int, actions: int = 10) -> list[object]:
    """Files of half a million rows, all from one world. Returns the command that evaluates them."""
    for number in range(files):
        data = Sample(Shape(500_000, actions, 5), overlap=False, seed=number)
        data.frame.write_parquet(Path(folder, f"{number}.parquet"))
    return ["-m", "opebounds", "evaluate", folder, *data.flags, "--policy-prefix=p_", "--json"]


def _timed(command: list[object], cap: int | None = CAP) -> tuple[float, dict[str, Any]]:
    found: list[subprocess.CompletedProcess[str]] = []
    seconds = best_of(lambda: found.append(_python(*command, cap=cap)), 1).wall
    assert not found[0].returncode, found[0].stderr
    return seconds, json.loads(found[0].stdout)


def capped() -> None:
    heading(
        "20 million rows, 10 actions and 5 columns, under a cap of 2 GB",
        ["parts", "s", "µs a row", "peak GB"],
    )
    with tempfile.TemporaryDirectory() as folder:
        command = _write(folder, 40)
        # The command reports its own peak, since `getrusage` would count this process's too.
        script = f"""
import runpy, shutil, sys
sys.argv = sys.argv[2:]
try:
    runpy.run_module("opebounds")
finally:
    shutil.copy("/proc/self/status", "{folder}/_status")
"""
        seconds, result = _timed(["-c", script, *command])
        peak = int(Path(folder, "_status").read_text().split("VmHWM:")[1].split()[0]) * 1024
    show(result["parts"], seconds, 1e6 * seconds / result["rows"], peak / 1e9)


def workers() -> None:
    from distributed import LocalCluster

    logging.disable(logging.WARNING)

    heading(
        "4 million rows, 10 actions and 5 columns",
        ["where", "s", "lower", "upper", "interval", "tolerance"],
    )

    def report(where: str, seconds: float, found: dict[str, Any]) -> None:
        bounds = (f"{x:.4f}" for x in (found["lower"], found["upper"]))
        show(
            where,
            seconds,
            *bounds,
            "{:.4f} to {:.4f}".format(*found["ci"]),
            found["parts_tolerance"],
        )

    with tempfile.TemporaryDirectory() as folder:
        command = _write(folder, 8)
        report("in memory", *_timed([*command, "--part-rows=4000000"], None))
        report("in parts", *_timed(command))
        for count in (1, 2):
            # One thread each, in Polars too, so that a worker stands for one core.
            where = {
                "host": "127.0.0.1",
                "dashboard_address": "127.0.0.1:0",
                "env": {"POLARS_MAX_THREADS": "1"},
            }
            with LocalCluster(n_workers=count, threads_per_worker=1, **where) as cluster:
                report(
                    f"{count} Dask worker(s)",
                    *_timed([*command, "--scheduler", cluster.scheduler_address], None),
                )


if __name__ == "__main__":
    PARTS = {part.__name__: part for part in (growth, refusals, trees, scorer, capped, workers)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=PARTS)
    for name in parser.parse_args().parts:
        PARTS[name]()
