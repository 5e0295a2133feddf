"""Assumptions and advice, in words that a product manager could read."""

from __future__ import annotations

import math

import numpy as np

from opebounds.errors import listing
from opebounds.estimation.bracket import Estimate
from opebounds.estimation.settings import Range
from opebounds.estimation.study import Study
from opebounds.geometry.metric import CATEGORY, DECREASING, INCREASING
from opebounds.inputs.arrays import Floats

UNCONFOUNDED = "the context holds all that the logger acted on"
MOST_NAMED = 4


def assumption(
    study: Study, lipschitz: Floats, actions: list[int], anything_unreached: bool
) -> str:
    """What the answer takes on trust, given the actions whose L it uses."""
    if not actions:
        low, high = study.settings.mean_range
        ranged = anything_unreached and (math.isfinite(low) or math.isfinite(high))
        return f"Assumes only that {UNCONFOUNDED}" + (
            f", and that mean rewards lie between {low:g} and {high:g}." if ranged else "."
        )
    distance, schema = study.space.distance, study.space.schema
    claims = []
    if finite := {
        study.log.actions[a]: float(lipschitz[a]) for a in actions if lipschitz[a] < math.inf
    }:
        steepest = max(finite.values())
        stated = (
            f"L = {steepest:g}"
            if min(finite.values()) == steepest
            else f"L up to {steepest:g}, by action"
        )
        claims.append(
            f"moves at most {', '.join(column_limits(study, steepest, MOST_NAMED))} ({stated})"
        )
    for kind, verb in ((INCREASING, "falls"), (DECREASING, "rises")):
        if names := [schema.label(j) for j, own in enumerate(distance.kinds) if own == kind]:
            claims.append(f"never {verb} as {' or '.join(names)} grows")
    return f"Assumes that an action's mean reward {' and '.join(claims)}, and that {UNCONFOUNDED}."


def column_limits(study: Study, lipschitz: float, most: int | None = None) -> list[str]:
    """What an L allows when one column changes, in that column's own units."""
    distance, schema, limits = study.space.distance, study.space.schema, []
    for j, (kind, weight) in enumerate(
        list(zip(distance.kinds, distance.weights, strict=True))[:most]
    ):
        if kind == CATEGORY:
            limits.append(
                f"{lipschitz * weight**distance.holder:.3g} between levels of {schema.label(j)}"
            )
            continue
        column = (
            study.log.context[:: max(1, len(study.log) // 1000), j]
            if j < study.log.context.shape[1]
            else None
        )
        spread = float(np.ptp(column)) if column is not None else 0.0
        step = 10.0 ** math.floor(math.log10(spread / 3)) if spread else 1.0
        limits.append(
            f"{lipschitz * (step * weight) ** distance.holder:.3g} per {step:g} of "
            f"{schema.label(j)}"
        )
    rest = len(distance.kinds) - len(limits)
    return limits + ([f"and likewise in {rest} more column{'s' * (rest > 1)}"] if rest else [])


def infinite_note(ci: Range, uses_lipschitz: bool) -> list[str]:
    if math.isfinite(ci[1] - ci[0]):
        return []
    closers = "reward_range or mean_range" + ("" if uses_lipschitz else ", or a finite lipschitz,")
    return [
        "The interval is infinite because nothing bounds the mass that the log does not reach; "
        f"{closers} would close it."
    ]


def sample_note(study: Study) -> list[str]:
    rows = len(study.log)
    return [f"From a random {rows:,} of the log's {rows / study.share:,.0f} rows."] * (
        study.share < 1
    )


def advice(study: Study, found: Estimate, explore: list[int], uses_lipschitz: bool) -> str:
    """What would settle an undecided comparison."""
    lower, upper, ci = found.lower, found.upper, found.ci
    labels = listing((study.log.actions[a] for a in explore), 3)
    if lower == upper == ci[0] == ci[1] == 0:
        return "The two policies act alike on every row."
    if explore and lower <= 0 <= upper and lower < upper:
        smaller = "a smaller L" if uses_lipschitz else "a Lipschitz constant"
        return (
            f"More rows alone would not settle it. That takes {smaller}, if one can be defended, "
            f"or exploring {labels} where the log has none."
        )
    lead, margin = (lower, lower - ci[0]) if lower > 0 else (-upper, ci[1] - upper)
    if not (lead > 0 and margin < 30 * lead):
        return "Any difference is small beside the noise; only far more rows could show it."
    factor = math.ceil(1.5 * (margin / lead) ** 2)
    other = f" So might a smaller L, or exploring {labels}." if explore else ""
    return (
        f"More rows would settle it: roughly {factor} times as many, if the estimate holds.{other}"
    )


def rare_rewards(study: Study) -> str:
    """Where rewards are rare, the top of their range is a poor bound on a mean."""
    (low, high), mean = study.settings.mean_range, float(study.log.reward.mean())
    unstated = study.settings.mean_range == study.settings.reward_range
    if not (unstated and mean - low < (high - low) / 20 < math.inf):
        return ""
    return (
        f" Rewards average {mean:.2g}; if no mean could come near {high:g}, say so with mean_range."
    )
