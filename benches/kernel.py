"""The kernel beside the nearest-neighbour libraries, in one run on the same threads.

    python benches/kernel.py [tuned] [held-out] [metrics] [cliffs] [wide] [neighbours] [growth]

Every time includes building the index. A speed-up is the other's time over ours.
"""

from __future__ import annotations

import argparse
import os
import platform
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import opebounds as ob
from grids import HELD_OUT, TUNED, Cell, Floats
from opebounds import _core
from opebounds.geometry.index import Cones, Index
from opebounds.geometry.metric import Distance
from threadpoolctl import threadpool_limits
from timing import best_of, fastest_peer, geometric_mean, heading, peers, show

PARTS = ["tuned", "held-out", "metrics", "cliffs", "wide", "neighbours", "growth"]


def bounds(
    points: Floats,
    values: Floats,
    queries: Floats,
    lipschitz: Any,
    threads: int,
    metric: Any = "euclidean",
    **options: Any,
) -> Any:
    return ob.Envelope(points, values, metric=metric, n_jobs=threads).bounds(
        queries, lipschitz, **options
    )


def slope(points: Floats, values: Floats, threads: int, metric: Any = "euclidean") -> float:
    return ob.Envelope(points, values, metric=metric, n_jobs=threads).smallest_lipschitz()


def euclidean(points: Floats, runner: _core.Runner) -> Index:
    dim = points.shape[1]
    return Index(points, Distance("euclidean", (1.0,) * dim, "." * dim, 1.0), runner)


def numpy_scan(points: Floats, values: Floats, queries: Floats, lipschitz: float) -> None:
    squares = np.square(points).sum(axis=1)
    for block in np.array_split(queries, len(queries) // 8):
        fall = lipschitz * np.sqrt(
            np.abs(squares - 2 * block @ points.T + np.square(block).sum(axis=1)[:, None])
        )
        (values - fall).max(axis=1), (values + fall).min(axis=1)


def grid(title: str, cells: list[Cell], threads: int, data: Path | None) -> dict[str, float]:
    columns = ["exact", "nearest", "NumPy", "50 L", "50 L nearest", "smallest L", "2 threads"]
    heading(title, ["cell", "peer", "peer s", "our s", "our CPU s", *columns])
    rows = {}
    for cell in (cell for cell in cells if data or cell.contexts != "yahoo"):
        points, values, queries = cell.draw(data)
        lipschitz = cell.slack * slope(points, values, -1)
        ours, many = partial(bounds, points, values, queries), lipschitz * np.geomspace(1, 10, 50)
        name, peer = fastest_peer(points, queries, threads)
        exact = best_of(partial(ours, lipschitz, threads))
        nearest = best_of(partial(ours, lipschitz, threads, method="nearest")).wall
        scan = (
            best_of(partial(numpy_scan, points, values, queries[:32], lipschitz), 2).wall
            * len(queries)
            / 32
        )
        one, two = (
            exact.wall if n == threads else best_of(partial(ours, lipschitz, n)).wall
            for n in (1, 2)
        )
        rows[str(cell)] = [
            peer.wall / exact.wall,
            peer.wall / nearest,
            scan / exact.wall,
            best_of(partial(ours, many, threads), 1).wall / exact.wall,
            best_of(partial(ours, many, threads, method="nearest"), 1).wall / nearest,
            best_of(partial(slope, points, values, threads), 1).wall / exact.wall,
            one / two,
        ]
        show(cell, name, peer.wall, exact.wall, exact.cpu, *rows[str(cell)])
    table = np.array(list(rows.values())).T
    for label, summary in (("geometric mean", geometric_mean), ("least", min), ("most", max)):
        show(f"**{label}**", "", "", "", "", *(float(summary(column)) for column in table))
    return {name: row[0] for name, row in rows.items()}


def metrics(threads: int) -> None:
    options: dict[str, dict[str, Any]] = {
        "Manhattan": {"norm": "manhattan"},
        "Chebyshev": {"norm": "chebyshev"},
        "scaled": {"scale": "std"},
        "Hölder 0.5": {"holder": 0.5},
        "increasing": {"increasing": 0},
        "category": {"categorical": -1},
    }
    heading("time under each metric, over the Euclidean time", ["cell", *options])
    for dim, rows, place in (
        (2, 200_000, "column"),
        (5, 100_000, "among"),
        (5, 100_000, "oblique"),
        (32, 20_000, "column"),
    ):
        cell = Cell(dim, rows, "uniform", place, 3.0)
        points, values, queries = cell.draw()
        times = []
        for option in ({}, *options.values()):
            own = points, queries
            if "categorical" in option:
                option = {"categorical": dim}
                own = tuple(np.c_[x, np.arange(len(x)) % 2000] for x in own)
            metric = ob.Metric(**option)
            # These values are not monotone, so that metric takes the L of its plain twin.
            lipschitz = 3 * slope(own[0], values, -1, ob.Metric(**option | {"increasing": ()}))
            times.append(
                best_of(partial(bounds, own[0], values, own[1], lipschitz, threads, metric), 2).wall
            )
        show(cell, *(time / times[0] for time in times[1:]))


def cliffs(threads: int) -> None:
    heading("awkward inputs: time over the tiled scan's", ["input", "d = 2", "d = 8", "d = 32"])
    rng = np.random.default_rng(0)

    def cases(dim: int) -> dict[str, tuple[Floats, Floats, Floats, float]]:
        x, q, along = rng.random((20_000, dim)), rng.random((4000, dim)), np.full(dim, dim**-0.5)
        line = np.outer(x[:, 0], along)
        return {
            "linear values, L at their slope": (x, x @ along, q + 0.3, 1.0),
            "constant values": (x, np.ones(len(x)), q, 1.0),
            "noisy values": (x, rng.normal(size=len(x)), q, 1.0),
            "all points equal": (np.ones_like(x), x[:, 0], q, 1.0),
            "points on a line": (line, np.sin(3 * x[:, 0]), q, 4.0),
            "linear values on a line": (line, x[:, 0], np.outer(q[:, 0] + 1, along), 1.0),
            "far-away queries": (x, np.sin(3 * x[:, 0]), q + 1e6, 4.0),
            "a tiny L": (x, np.sin(3 * x[:, 0]), q, 1e-9),
        }

    def run(route: str, points: Floats, values: Floats, queries: Floats, lipschitz: float) -> None:
        Cones(euclidean(points, _core.Runner(threads, route=route)), values).bounds(
            queries, [lipschitz]
        )

    inputs = [cases(dim) for dim in (2, 8, 32)]
    for name in inputs[0]:
        auto, scan = (
            [best_of(partial(run, route, *case[name]), 2).wall for case in inputs]
            for route in ("auto", "scan")
        )
        show(name, *np.divide(auto, scan).tolist())


def wide(threads: int) -> None:
    heading("embeddings: 14,000 points and 6,000 queries", ["d", "FAISS s", "our s", "speed-up"])
    for dim in (64, 128, 384):
        points, values, queries = Cell(dim, 20_000, "gaussian", "among", 1.2).draw()
        lipschitz = 1.2 * slope(points, values, -1)
        flat = [call for name, call in peers(points, 1, threads).items() if "faiss" in name]
        peer = min(best_of(partial(call, queries)).wall for call in flat)
        ours = best_of(partial(bounds, points, values, queries, lipschitz, threads)).wall
        show(dim, peer, ours, peer / ours)


def neighbours(threads: int) -> None:
    heading("k nearest neighbours: speed-up", ["cell", "k = 1", "k = 16", "k = 256"])

    def ours(points: Floats, queries: Floats, k: int) -> None:
        for _ in euclidean(points, _core.Runner(threads)).neighbours(queries, k):
            pass

    for cell in (
        Cell(2, 100_000, "uniform", "column", 1),
        Cell(5, 60_000, "uniform", "among", 1),
        Cell(32, 20_000, "uniform", "column", 1),
    ):
        points, _, queries = cell.draw()
        show(
            cell,
            *(
                fastest_peer(points, queries, threads, k)[1].wall
                / best_of(partial(ours, points, queries, k), 2).wall
                for k in (1, 16, 256)
            ),
        )


def growth(threads: int) -> None:
    heading(
        "ten times the rows, and linear values",
        [
            "cell",
            "time, 1,000,000 rows over 100,000",
            "smallest L on linear values, over one exact call",
        ],
    )
    for dim, place in ((2, "oblique"), (5, "column")):
        times = []
        for rows in (1_000_000, 100_000):
            points, values, queries = Cell(dim, rows, "uniform", place, 1.2).draw()
            times.append(
                best_of(
                    partial(
                        bounds, points, values, queries, 1.2 * slope(points, values, -1), threads
                    ),
                    2,
                ).wall
            )
        linear = points @ np.linspace(1, 2, dim)
        exact = best_of(
            partial(bounds, points, linear, queries, 1.2 * slope(points, linear, -1), threads)
        ).wall
        show(
            f"d={dim} {place}",
            times[0] / times[1],
            best_of(partial(slope, points, linear, threads)).wall / exact,
        )


def plot(speed_ups: dict[str, dict[str, float]], path: Path) -> None:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(6 * len(speed_ups), 7), layout="constrained")
    for axes, (title, cells) in zip(
        figure.subplots(1, len(speed_ups), squeeze=False)[0], speed_ups.items(), strict=True
    ):
        ratios = np.array(list(cells.values()))
        axes.barh(list(cells), ratios - 1, left=1, color=np.where(ratios < 1, "#c8551b", "#1f5fa8"))
        axes.axvline(1, color="black", linewidth=1)
        axes.set(
            xscale="log",
            xlabel="exact bounds: speed-up over the fastest nearest neighbour",
            ylim=(len(cells), -1),
        )
        axes.set_title(f"{title}: {geometric_mean(ratios):.2f}x in geometric mean")
        axes.tick_params(axis="y", labelsize=8)
    figure.savefig(path, dpi=90)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=PARTS)
    parser.add_argument("--threads", type=int, default=os.cpu_count())
    parser.add_argument("--data", type=Path, help="a folder with yahoo/visits.csv")
    parser.add_argument("--plot", type=Path)
    arguments = parser.parse_args()
    threads = arguments.threads
    # The peers must be loaded before their thread pools can be limited.
    peers(np.zeros((1, 1)), 1, threads)
    threadpool_limits(threads)
    print(f"{platform.machine()}, {threads} thread(s) for every library")
    speed_ups = {
        name: grid(name, cells, threads, arguments.data)
        for name, cells in (("tuned", TUNED), ("held-out", HELD_OUT))
        if name in arguments.parts
    }
    for part in (metrics, cliffs, wide, neighbours, growth):
        if part.__name__ in arguments.parts:
            part(threads)
    if arguments.plot and speed_ups:
        plot(speed_ups, arguments.plot)


if __name__ == "__main__":
    main()
