"""Whether the log speaks against a conclusion that rests on L."""

from __future__ import annotations

import math
from collections.abc import Iterable

from opebounds.errors import listing
from opebounds.estimation.slope_limit import slope_limit
from opebounds.estimation.study import Study
from opebounds.estimation.support_check import column_seems_missing
from opebounds.inputs.arrays import Floats


def objection(
    study: Study, actions: Iterable[int], lipschitz: Floats, level: float = 0.95
) -> str | None:
    """Why the log does not support bounding these actions by this L, if it does not."""
    labels, floors = study.log.actions, {a: slope_limit(study, a, level) for a in sorted(actions)}
    # An infinite floor means that the log runs against a monotone column, which no L excuses.
    if steep := [a for a, floor in floors.items() if floor > lipschitz[a] or floor == math.inf]:
        least = max(floors[a] for a in steep)
        needs = f"L is at least {least:.3g}"
        if least == math.inf:
            needs = "it runs against the metric's directions"
        return (
            f"The log contradicts this L: the reward of {listing(labels[a] for a in steep)} "
            f"varies so much that {needs}."
        )
    if unexplained := [labels[a] for a in floors if column_seems_missing(study, a)]:
        return (
            f"The context does not predict where {listing(unexplained)} could be played, so a "
            "column that the logger acted on is probably missing, and bounds that use L "
            "would be falsely tight. Add the column, or state random_support if availability "
            "varied at random."
        )
    return None
