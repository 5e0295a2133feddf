"""Whether the log speaks against a conclusion that rests on L."""

from __future__ import annotations

import math
from collections.abc import Sequence

from opebounds.errors import listing
from opebounds.estimation.slope_limit import slope_limit
from opebounds.estimation.study import Study
from opebounds.estimation.support_check import seem_to_lack_a_column
from opebounds.inputs.arrays import Floats

MOST_CHECKED = 32


def missing_column(study: Study, actions: Sequence[int]) -> list[int]:
    """The actions come with the most mass first. A rule that spares all of those hardly matters."""
    return seem_to_lack_a_column(study, sorted(actions[:MOST_CHECKED]))


def objection(
    study: Study, actions: Sequence[int], lipschitz: Floats, level: float = 0.95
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
    if unexplained := [labels[a] for a in missing_column(study, actions)]:
        return (
            f"The context does not predict where {listing(unexplained)} could be played, so a "
            "column that the logger acted on is probably missing, and bounds that use L "
            "would be falsely tight. Add the column, or state random_support if availability "
            "varied at random."
        )
    return None
