"""A policy's robust value over several radii."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

from opebounds.inputs.arrays import Floats
from opebounds.results.base import Result, parts_line, percent, span

if TYPE_CHECKING:
    from matplotlib.figure import Figure


@dataclass(frozen=True, repr=False, eq=False, kw_only=True)
class Robustness(Result):
    radius: Floats
    lower: Floats
    upper: Floats
    ci: Floats
    """A pair for each radius."""
    level: float
    unsupported_mass: float
    assumption: str
    notes: tuple[str, ...]
    parts: int

    def plot(self) -> Figure:
        """The bounds and interval against the radius."""
        from opebounds.plots import plot_robustness

        return plot_robustness(self)

    def lines(self) -> list[str]:
        rows = zip(self.radius, self.lower, self.upper, self.ci, strict=True)
        return [
            f"Worst-case value by KL radius, with its {percent(self.level)} interval:",
            *(f"  {r:.3g}: {span(low, high)} ({span(*ci)})" for r, low, high, ci in rows),
            self.assumption,
            *self.notes,
            *parts_line(self.parts),
        ]
