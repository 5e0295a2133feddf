"""Where a log falls short of a policy."""

from __future__ import annotations

from collections.abc import Hashable, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING

from opebounds.errors import listing, printable
from opebounds.results.base import Result

if TYPE_CHECKING:
    from matplotlib.figure import Figure


@dataclass(frozen=True)
class Weights:
    """The importance weights, uncapped."""

    mean: float
    largest: float
    effective_rows: float
    cap: float
    capped_mass: float


@dataclass(frozen=True)
class Gap:
    """An action and a region in which exploring would narrow the bounds."""

    action: Hashable
    region: str
    rows: int
    share: float
    """Its part of the bounds' whole width."""

    def __str__(self) -> str:
        return (
            f"{printable(self.action)} {self.region}: {self.share:.0%} of the width, "
            f"{self.rows:,} rows"
        )


@dataclass(frozen=True, repr=False, kw_only=True)
class Diagnosis(Result):
    unsupported_mass: float
    by_action: Mapping[Hashable, float]
    """Each action's part of `unsupported_mass`."""
    policy_mass: Mapping[Hashable, float]
    """Each action's whole probability under the policy."""
    by_segment: Mapping[Hashable, float]
    """The unsupported mass within each segment."""
    weights: Weights
    lipschitz_floor: float
    lipschitz_floor_by_action: Mapping[Hashable, float]
    """The log contradicts any smaller L."""
    floor_limits: tuple[str, ...]
    """`lipschitz_floor` in each column's own units."""
    propensity_mismatch: tuple[Hashable, ...]
    """Actions whose propensities disagree with how often they were played."""
    missing_column: tuple[Hashable, ...]
    """Actions whose support the context does not predict."""
    explore: tuple[Gap, ...]
    notes: tuple[str, ...]

    def plot(self) -> Figure:
        """The policy's supported and unsupported mass, by action and by segment."""
        from opebounds.plots import plot_overlap

        return plot_overlap(self)

    @property
    def warnings(self) -> list[str]:
        found = []
        if self.propensity_mismatch:
            found.append(
                f"The propensities of {listing(self.propensity_mismatch)} disagree with how often "
                "they were played. Check that they belong to these rows and actions, and that "
                "the log was not filtered."
            )
        if self.missing_column:
            found.append(
                f"The context does not predict where {listing(self.missing_column)} could be "
                "played: a column that the logger acted on is probably missing."
            )
        return found

    def lines(self) -> list[str]:
        weights = self.weights
        lines = [
            f"{self.unsupported_mass:.1%} of the policy's mass is on actions that the log does "
            "not support."
        ]
        for title, shares in (("By action", self.by_action), ("By segment", self.by_segment)):
            if worst := sorted(
                (item for item in shares.items() if item[1] >= 5e-4), key=lambda item: -item[1]
            ):
                lines.append(
                    f"{title}: " + ", ".join(f"{printable(k)} {v:.1%}" for k, v in worst[:6]) + "."
                )
        lines.append(
            f"Weights: mean {weights.mean:.3g}, largest {weights.largest:.3g}, as good as "
            f"{weights.effective_rows:,.0f} equal rows."
        )
        if self.lipschitz_floor:
            lines.append(
                f"The log rules out L below {self.lipschitz_floor:.3g} "
                f"({', '.join(self.floor_limits)})."
            )
        lines += self.warnings or ["The propensities and the support pass their checks."]
        lines += ["Explore:", *(f"  {gap}" for gap in self.explore)] if self.explore else []
        return [*lines, *self.notes]
