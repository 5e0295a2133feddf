"""Coverage, width and false verdicts at a nominal 95% and default settings.

python benches/coverage_study.py [hard] [large] [overlap] [verdicts] [parts] [--replications 1000]
"""

from __future__ import annotations

import argparse
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import opebounds as ob
import polars as pl
from joblib import Parallel, delayed
from opebounds.robust.kl import Atoms
from timing import heading, show
from worlds import HARD, IN_PARTS, LARGE, OVERLAPPING, World, both_forms


def usual_width(ev: ob.Evaluator, world: World) -> float:
    """The Wald interval of the doubly robust estimate, with the true mean as its model."""
    log, mean = ev.log, world.mean(ev.log.context)
    scores = mean + (log.played == 1) / world.chance(log.context) * (log.reward - mean)
    return float(2 * 1.96 * scores.std() / np.sqrt(len(log)))


def intervals(world: World, seed: int) -> list[float]:
    """Whether the interval covers, its width, the reference width, and the two objections."""
    ev = world.draw(seed)
    target = np.ones(world.rows, int)
    try:
        result = ev.evaluate(target, world.lipschitz)
    except ob.InfeasibleError as error:
        result = ev.evaluate(target, error.smallest_lipschitz)
    reference = usual_width(ev, world) if world.full_overlap else np.ptp(ev.evaluate(target).ci)
    remarks = " ".join(result.notes)
    covers = result.ci[0] <= world.truth() <= result.ci[1]
    return [covers, np.ptp(result.ci), reference, "contradicts" in remarks, "missing" in remarks]


def in_parts(world: World, radius: float, seed: int) -> list[float]:
    """Whether the interval covers in eight parts, its width over that in memory, and whether the
    bounds agree within the stated tolerance."""
    log = world.draw(seed).log
    chance = world.chance(log.context)
    table = {
        "a": log.played,
        "r": log.reward,
        "p": log.propensity,
        "b_0": 1 - chance,
        "b_1": chance,
    }
    table |= {"user": np.arange(world.rows) // world.visits} | dict(
        zip("vwxyz", log.context.T, strict=False)
    )
    columns: dict[str, Any] = {"context": list("vwxyz"[: world.dim]), "action": "a", "reward": "r"}
    columns |= (
        {"propensity": "p", "support": world.full_overlap}
        if world.propensity_only
        else {"logging_prefix": "b_"}
    )
    columns |= {"cluster": "user"} if world.visits > 1 else {}
    with tempfile.TemporaryDirectory() as folder:
        pl.DataFrame(table).write_parquet(path := Path(folder, "log.parquet"))
        logs = ob.read_log(path, **columns), ob.scan_log(path, part_rows=world.rows // 8, **columns)
        whole, parts = (
            ob.Evaluator(log, **world.settings).evaluate_robust(
                lambda x: np.ones(len(x), int), radius, world.lipschitz
            )
            for log in logs
        )
    truth = (
        Atoms(np.array([0.0, 1.0]), np.array([1 - world.truth(), world.truth()]))
        .solve(radius)
        .value
    )
    moved = max(abs(parts.lower - whole.lower), abs(parts.upper - whole.upper))
    return [
        parts.ci[0] <= truth <= parts.ci[1],
        np.ptp(parts.ci) / np.ptp(whole.ci),
        moved <= parts.parts_tolerance,
    ]


def _logged(
    rng: np.random.Generator, x: Any, logging: Any, means: Any, propensity_only: bool
) -> ob.Evaluator:
    rows = np.arange(len(x))
    action = (logging.cumsum(axis=1) < rng.random((len(x), 1))).sum(axis=1)
    reward = rng.random(len(x)) < means[rows, action]
    stated = (
        {"propensity": logging[rows, action]} if propensity_only else {"logging_policy": logging}
    )
    return ob.Evaluator(ob.Log(x, action, reward, **stated), n_jobs=1)


def tie(candidates: int, propensity_only: bool, seed: int) -> list[float]:
    """Action 1 falls at slope L past the edge, and action 0 earns the same: no policy is better."""
    rng = np.random.default_rng(seed)
    x = rng.random((1000, 1))
    chance = np.where(x < 0.9, 0.5, 0.0)
    means = np.tile(0.6 - 0.2 * x, 2)
    ev = _logged(rng, x, np.hstack([1 - chance, chance]), means, propensity_only)
    policies = {i: (np.sin((i + 1) * 3 * x[:, 0]) > -0.5).astype(int) for i in range(candidates)}
    return [any(c.verdict == "better" for c in ev.compare_all(policies, lipschitz=0.2).values())]


def hidden_rule(dim: int, propensity_only: bool, seed: int) -> list[float]:
    """Coupons go to members only and pay only with them, but membership is not in the context."""
    rng = np.random.default_rng(seed)
    x, member = rng.random((2000, dim)), rng.random((2000, 1)) < 0.5
    chance = np.where(member, 0.5, 0.0)
    means = np.hstack([np.full((2000, 1), 0.4), np.where(member, 0.7, 0.1)])
    ev = _logged(rng, x, np.hstack([1 - chance, chance]), means, propensity_only)
    return [ev.compare(np.ones(2000, int), lipschitz=0.1).verdict == "better"]


def linear_floor(dim: int, seed: int) -> list[float]:
    """Whether the log's lower limit on L exceeds the truth, and its share of the truth."""
    rng = np.random.default_rng(seed)
    x = rng.random((20_000, dim))
    means = np.column_stack([0.5 + 0.5 * (x[:, 0] - 0.5), 0.5 - 0.5 * (x[:, -1] - 0.5)])
    ev = _logged(rng, x, np.full((20_000, 2), 0.5), means, False)
    floor = ev.diagnose(np.full((20_000, 2), 0.5)).lipschitz_floor
    return [floor > 0.5, floor / 0.5]


def average(work: Callable[[int], list[float]], replications: int, jobs: int = 1) -> Any:
    return np.mean(Parallel(jobs)(delayed(work)(seed) for seed in range(replications)), axis=0)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "parts", nargs="*", default=["hard", "large", "overlap", "verdicts", "parts"]
    )
    parser.add_argument("--replications", type=int, default=1000)
    parser.add_argument("--jobs", type=int, default=-1)
    arguments = parser.parse_args()
    mean = partial(average, replications=arguments.replications, jobs=arguments.jobs)
    forms = {False: "full", True: "propensity"}
    for part, worlds in (("hard", HARD), ("large", LARGE), ("overlap", OVERLAPPING)):
        if part not in arguments.parts:
            continue
        heading(part, ["world", "d", "n", "log", "coverage", "width", "L refused", "column alarm"])
        for world in both_forms(worlds):
            covers, width, reference, refused, alarm = mean(partial(intervals, world))
            place = (world, world.dim, f"{world.rows:,}", forms[world.propensity_only])
            show(
                *place,
                f"{covers:.1%}",
                f"{width / reference:.3f}",
                f"{refused:.1%}",
                f"{alarm:.1%}",
            )
    if "parts" in arguments.parts:
        heading(
            "eight parts", ["world", "d", "log", "radius", "coverage", "width", "within tolerance"]
        )
        for world, radius in IN_PARTS:
            covers, width, agrees = mean(partial(in_parts, world, radius))
            show(
                world,
                world.dim,
                forms[world.propensity_only],
                radius,
                f"{covers:.1%}",
                width,
                f"{agrees:.1%}",
            )
    if "verdicts" in arguments.parts:
        heading("verdicts", ["case", "log", '"better" is said'])
        for only, form in forms.items():
            for count in (1, 20):
                show(
                    f"a tie, {count} candidate(s)",
                    form,
                    f"{mean(partial(tie, count, only))[0]:.1%}",
                )
            for dim in (2, 20):
                show(
                    f"a hidden rule, d = {dim}",
                    form,
                    f"{mean(partial(hidden_rule, dim, only))[0]:.1%}",
                )
        heading("lower limit on L", ["d", "above the true L", "mean share of the true L"])
        for dim in (1, 2, 5):
            above, share = mean(partial(linear_floor, dim))
            show(dim, f"{above:.1%}", share)


if __name__ == "__main__":
    main()
