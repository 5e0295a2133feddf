"""Clocks, the nearest-neighbour peers, and tables."""

from __future__ import annotations

import ctypes
import gc
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from grids import Floats
from threadpoolctl import ThreadpoolController


class Time(NamedTuple):
    wall: float
    cpu: float


def best_of(call: Callable[[], object], runs: int = 3, slow: float = 5) -> Time:
    """The best of a few runs. A run of many seconds is steady enough to stand alone."""
    times: list[Time] = []
    while len(times) < runs and not (times and times[0].wall > slow):
        wall, cpu = time.perf_counter(), time.process_time()
        call()
        times.append(Time(time.perf_counter() - wall, time.process_time() - cpu))
    return min(times)


@contextmanager
def peak_bytes() -> Iterator[Callable[[], int]]:
    """Gives a function for how far resident memory has risen. It needs Linux."""

    def read(field: str) -> int:
        return 1024 * int(Path("/proc/self/status").read_text().split(field)[1].split()[0])

    gc.collect()
    ctypes.CDLL(None).malloc_trim(0)
    Path("/proc/self/clear_refs").write_text("5")
    before = read("VmRSS:")
    yield lambda: read("VmHWM:") - before


def peers(points: Floats, k: int, threads: int) -> dict[str, Callable[[Floats], object]]:
    """Each builds its index and finds the k nearest points of the queries that it is given."""
    import faiss
    from pykdtree.kdtree import KDTree
    from scipy.spatial import cKDTree
    from sklearn.neighbors import NearestNeighbors

    blas_and_openmp = ThreadpoolController()

    def flat(threads: int, queries: Floats) -> Any:
        index = faiss.IndexFlatL2(points.shape[1])
        index.add(points.astype(np.float32))
        with blas_and_openmp.limit(limits=threads):
            return index.search(queries.astype(np.float32), k)

    brute = NearestNeighbors(n_neighbors=k, algorithm="brute")
    found: dict[str, Callable[[Floats], object]] = {
        "faiss": partial(flat, threads),
        # Its threads sometimes get in each other's way, and a peer should be seen at its best.
        "faiss, 1 thread": partial(flat, 1),
        "sklearn": lambda queries: brute.fit(points).kneighbors(queries),
        "scipy": lambda queries: cKDTree(points).query(queries, k, workers=threads),
    }
    if points.shape[1] < 128:  # The most that pykdtree takes.
        found["pykdtree"] = lambda queries: KDTree(points).query(queries, k)
    return found


def fastest_peer(points: Floats, queries: Floats, threads: int, k: int = 1) -> tuple[str, Time]:
    """Two slices estimate each peer's time. All that come near the best are then timed in full."""
    calls = peers(points, k, threads)
    estimates = {}
    for name, call in calls.items():
        few, more = (best_of(lambda: call(queries[:n]), 1).wall for n in (256, 1024))  # noqa: B023
        estimates[name] = more + max(more - few, 0) / 768 * (len(queries) - 1024)
    times: dict[str, Time] = {}
    for name in sorted(estimates, key=estimates.__getitem__):
        # Slices mislead where the build is most of the time, and for FAISS, which changes its
        # method with the size of the batch.
        cheap_tree = name == "pykdtree" and points.shape[1] <= 5
        cheap_scan = "faiss" in name and len(points) * len(queries) < 1e9
        if (
            not times
            or cheap_tree
            or cheap_scan
            or estimates[name] < 2.5 * min(times.values()).wall
        ):
            times[name] = best_of(lambda: calls[name](queries))  # noqa: B023
    return min(times.items(), key=lambda item: item[1])


def geometric_mean(ratios: Iterable[float]) -> float:
    return float(np.exp(np.mean(np.log(list(ratios)))))


def show(*cells: object) -> None:
    """One row of a Markdown table."""
    texts = (f"{cell:.3g}" if isinstance(cell, float) else str(cell) for cell in cells)
    print("| " + " | ".join(texts) + " |", flush=True)


def heading(title: str, columns: Sequence[str]) -> None:
    print(f"\n### {title}\n")
    show(*columns)
    show(*["---"] * len(columns))
