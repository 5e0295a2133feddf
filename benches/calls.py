"""Every public call and command, beside a peer or a floor in the same run.

python benches/calls.py [--shapes 0 1 ...] [--only TEXT]
"""

from __future__ import annotations

import argparse
import io
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np
import opebounds as ob
import polars as pl
from matplotlib.figure import Figure
from shapes import LIPSCHITZ, RADIUS, Sample, Shape
from sklearn.linear_model import LinearRegression, LogisticRegression
from timing import best_of, heading, peak_bytes, show

SHAPES = [
    Shape(1_000, 2, 2),
    Shape(100_000, 20, 5, propensity_only=True),
    Shape(100_000, 20, 6, categories=3),
    Shape(1_000_000, 2, 4),
    Shape(40_000, 1000, 8, propensity_only=True),
    Shape(30_000, 2, 128),
    Shape(10_000_000, 2, 2, propensity_only=True),
]
HUGE = 30_000_000
"""Past this many rows times actions and columns, only the cheaper cases run."""
Call = Callable[[], object]
Case = tuple[str, Call, dict[str, Call]]
"""A name, our call, and the named steps whose times add up to its floor."""


def with_overlap(data: Sample) -> Iterator[Case]:
    def evaluate(**settings: Any) -> object:
        return data.evaluator(**settings).evaluate(data.policy)

    fit = {"fit": lambda: data.formula(data.cross_fit())}
    yield "evaluate, ipw", partial(evaluate, estimator="ipw"), {"NumPy": data.formula}
    yield "evaluate, dr", evaluate, fit
    if data.shape.rows * data.shape.actions < HUGE / 2:
        own = {"its fit": lambda: data.formula(data.cross_fit(LinearRegression()))}
        yield "evaluate, own model", partial(evaluate, outcome_model=LinearRegression()), own
    robust = partial(ob.Evaluator.evaluate_robust, policy=data.policy, radius=RADIUS)
    yield (
        "evaluate_robust",
        lambda: robust(data.evaluator()),
        fit | {"refit": fit["fit"], "dual": data.dual},
    )


def without_overlap(data: Sample, folder: Path) -> Iterator[Case]:
    shape, policy = data.shape, data.policy
    fit: dict[str, Call] = {"fit": data.cross_fit}
    bounds, sweep = (
        fit | {"kernel": data.kernel},
        {"sweep": lambda: data.kernel(np.geomspace(0.4, 8, 16))},
    )
    yield "evaluate, L", lambda: data.evaluator().evaluate(policy, LIPSCHITZ), bounds
    if shape.rows * (shape.actions + shape.columns) < HUGE or shape.actions > 100:
        yield "compare", lambda: data.evaluator().compare(policy, None, LIPSCHITZ), bounds
        yield "diagnose", lambda: data.evaluator().diagnose(policy, 0), fit
    if shape.rows * (shape.actions + shape.columns) >= HUGE:
        return
    yield (
        "compare, radius",
        lambda: data.evaluator().compare(policy, None, LIPSCHITZ, radius=RADIUS),
        bounds | {"refit": data.cross_fit, "duals": lambda: (data.dual(), data.dual())},
    )
    yield "sensitivity", lambda: data.evaluator().sensitivity(policy), fit | sweep
    yield (
        "report",
        lambda: ob.report(data.evaluator(), policy, None, LIPSCHITZ),
        bounds | sweep | {"plots": _three_plots},
    )
    logit = {"logit": lambda: LogisticRegression().fit(data.x, policy.argmax(axis=1))}
    yield (
        "learn_policy",
        lambda: ob.learn_policy(data.evaluator(), lipschitz=LIPSCHITZ),
        bounds | logit,
    )
    yield "scorer", lambda: data.evaluator().scorer(LIPSCHITZ), fit
    context = data.frame[data.names]
    yield "evaluate, Polars", lambda: data.evaluator(context).evaluate(policy, LIPSCHITZ), bounds
    pandas = context.to_pandas()
    yield "evaluate, pandas", lambda: data.evaluator(pandas).evaluate(policy, LIPSCHITZ), bounds

    data.frame.write_parquet(path := folder / "log.parquet")
    start: dict[str, Call] = {
        "start": partial(_run, "-c", "import numpy, polars"),
        "read": partial(pl.read_parquet, path),
    }
    flags, saved = [path, *data.flags], folder / "scorer"
    for command in ("evaluate", "compare"):
        yield (
            f"$ {command}",
            partial(_run, "-m", "opebounds", command, *flags, "--policy-prefix=p_"),
            start | bounds,
        )
    yield (
        "$ learn",
        partial(_run, "-m", "opebounds", "learn", *flags, "--out", folder / "policy"),
        start | bounds | logit,
    )
    scorer = data.evaluator(context).scorer(LIPSCHITZ)
    scorer.save(saved)
    tables = np.load(saved)
    sets = [
        (tables[key], tables[key.replace("points", "limits")][0])
        for key in tables
        if "points" in key
    ]
    search: dict[str, Call] = {
        "search": lambda: [
            ob.Envelope(*s, metric=data.metric).bounds(data.x, LIPSCHITZ) for s in sets
        ]
    }
    yield "scorer.bounds", partial(scorer.bounds, context), search
    scores = ob.score(scorer, path)
    write = {"write": partial(pl.DataFrame(scores).write_parquet, folder / "floor.parquet")}
    yield (
        "$ score",
        partial(_run, "-m", "opebounds", "score", saved, path, "--out", folder / "out.parquet"),
        start | search | write,
    )


def reading(data: Sample, folder: Path) -> Iterator[Case]:
    frame = data.frame.select(pl.exclude("^p_.*$"))
    kinds = {"parquet": "parquet", "csv": "csv", "jsonl": "ndjson"}
    for suffix in list(kinds)[: 3 if frame.width * len(frame) < HUGE else 1]:
        getattr(frame, f"write_{kinds[suffix]}")(path := folder / f"read.{suffix}")
        peer = partial(getattr(pl, f"read_{kinds[suffix]}"), path)
        yield f"read_log, {suffix}", partial(ob.read_log, path, **data.layout), {suffix: peer}
    if data.shape.rows <= 100_000 and not data.shape.propensity_only:
        data.write_dsjson(path := folder / "decisions.json")
        yield (
            "read_log, DSJSON",
            partial(ob.read_log, path),
            {"JSON": partial(pl.read_ndjson, path)},
        )


def _run(*arguments: object) -> None:
    subprocess.run([sys.executable, *map(str, arguments)], check=True, capture_output=True)


def _three_plots() -> None:
    for _ in range(3):
        (figure := Figure(layout="constrained")).subplots().semilogx([1, 100], [0, 1])
        figure.savefig(io.BytesIO(), format="svg")


def measure(cases: Iterator[Case], only: str) -> Iterator[tuple[str, str]]:
    """Each call with its floor's name, and its time, its memory and its time over the floor's."""
    steps: dict[str, Call] = {}
    seconds = cache(lambda name: best_of(steps[name], slow=1).wall)
    for name, ours, floor in cases:
        if only in name:
            steps |= floor
            with peak_bytes() as peak:
                time = best_of(ours, slow=1).wall
            memory = "" if name[0] == "$" else f", {peak() / 1e6:,.0f} MB"
            ratio = time / sum(map(seconds, floor))
            print(name, time, memory, ratio, file=sys.stderr)
            yield (
                f"`{name}` | {' + '.join(floor)}",
                f"**{ratio:.{1 * (ratio < 10)}f}** ({time:.2g} s{memory})",
            )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--shapes", nargs="*", type=int, default=range(len(SHAPES)))
    parser.add_argument("--only", default="")
    chosen = parser.parse_args()
    columns: dict[Shape, dict[str, str]] = {}
    for shape in (SHAPES[i] for i in chosen.shapes):
        columns[shape] = dict(measure(with_overlap(Sample(shape, overlap=True)), chosen.only))
        with tempfile.TemporaryDirectory() as folder:
            data = Sample(shape, overlap=False)
            for cases in (without_overlap, reading):
                columns[shape] |= measure(cases(data, Path(folder)), chosen.only)
    heading(
        "time over the floor's, by rows x actions x columns", ["call", "floor", *map(str, columns)]
    )
    for call in dict.fromkeys(call for column in columns.values() for call in column):
        show(call, *(column.get(call, "") for column in columns.values()))


if __name__ == "__main__":
    main()
