"""How an answer depends on L."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import TYPE_CHECKING

from opebounds.inputs.arrays import Floats
from opebounds.results.base import Result, parts_line, percent, span
from opebounds.results.estimates import UNDECIDED

if TYPE_CHECKING:
    from matplotlib.figure import Figure


@dataclass(frozen=True, repr=False, eq=False, kw_only=True)
class Curve:
    """Bounds and intervals along a grid. They are NaN where a user's model is too steep."""

    lower: Floats
    upper: Floats
    ci: Floats
    """A pair for each step."""
    imputed: float
    no_assumption: tuple[float, float]


@dataclass(frozen=True, repr=False, eq=False, kw_only=True)
class Sensitivity(Curve, Result):
    """A policy's value at each L, and its lead over a baseline."""

    lipschitz: Floats
    difference: Curve
    verdicts: tuple[str, ...]
    verdict: str
    """The one that `breakdown` is about."""
    breakdown: float | None
    """The largest L at which the verdict stands: inf if it needs none, None if no L gives one."""
    breakdown_limits: tuple[str, ...]
    """The breakdown in each column's own units."""
    lipschitz_floor: float
    """The log contradicts any smaller L."""
    baseline: str
    baseline_value: float
    """The baseline's estimated value, or the middle of its bounds if it too lacks support."""
    level: float
    objection: str | None
    parts: int

    def plot(self) -> Figure:
        """The bounds and interval against L, for the value and for the difference."""
        from opebounds.plots import plot_sensitivity

        return plot_sensitivity(self)

    @property
    def headline(self) -> str:
        if self.breakdown is None or self.verdict == UNDECIDED:
            return f"No L that the log allows decides between the policy and {self.baseline}."
        start = f"The policy is {self.verdict} than {self.baseline}"
        if self.breakdown == math.inf:
            return f"{start} at any L."
        limits = ", ".join(self.breakdown_limits)
        return (
            f"{start} as long as L is at most {self.breakdown:.3g}: mean rewards may move {limits}."
        )

    def lines(self) -> list[str]:
        lines = [self.headline, *([self.objection] if self.objection else [])]
        if self.lipschitz_floor:
            lines.append(
                f"The log rules out L below {self.lipschitz_floor:.3g}. It cannot confirm any "
                "larger L."
            )
        lines.append(f"Value, and {percent(self.level)} interval for the difference:")
        last = len(self.lipschitz) - 1
        for i in sorted({round(last * part / 4) for part in range(5)}):
            figures = "the outcome model is steeper than this"
            if not math.isnan(self.lower[i]):
                value, lead = (
                    span(self.lower[i], self.upper[i]),
                    span(*self.difference.ci[i], signed=True),
                )
                figures = f"{value}; {lead}; {self.verdicts[i]}"
            lines.append(f"  L = {self.lipschitz[i]:.3g}: {figures}")
        return lines + parts_line(self.parts)
