"""A policy's value, and its lead over another."""

from __future__ import annotations

from collections.abc import Hashable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Self

from opebounds.errors import printable
from opebounds.results.base import Deferred, Result, parts_line, percent, span

BETTER, WORSE, UNDECIDED = "better", "worse", "undecided"


def verdict_of(ci: tuple[float, float]) -> str:
    return BETTER if ci[0] > 0 else WORSE if ci[1] < 0 else UNDECIDED


@dataclass(frozen=True, repr=False, kw_only=True)
class Evaluation(Result):
    """What a policy is worth."""

    lower: float
    upper: float
    """Estimates of the least and greatest value that the assumption allows."""
    ci: tuple[float, float]
    """A confidence interval for the value itself."""
    level: float
    lipschitz: float | Mapping[Hashable, float]
    radius: float = 0.0
    unsupported_mass: float
    """The share of the policy's probability on actions that the logger could not play."""
    max_weight: float
    capped_mass: float
    """The cap on importance weights behind `ci`, and the mass that it held back."""
    rows: int
    parts: int
    parts_tolerance: float
    """How far `lower` and `upper` may lie from those of the whole log in memory."""
    assumption: str
    notes: tuple[str, ...]
    _imputed: Deferred = field(compare=False)

    @property
    def imputed(self) -> float:
        """The estimate that trusts the outcome model everywhere. It is for contrast only."""
        return float(self._imputed)

    @property
    def measure(self) -> str:
        return (
            f"worst-case value within KL radius {self.radius:g}" if self.radius else "mean reward"
        )

    def with_(self, **changes: Any) -> Self:
        return replace(self, **changes)

    def lines(self) -> list[str]:
        what = f"Worst-case value within KL radius {self.radius:g}" if self.radius else "Value"
        return [
            f"{what}: {span(self.lower, self.upper)} ({percent(self.level)} interval "
            f"{span(*self.ci)}).",
            *self._grounds(),
        ]

    def _grounds(self) -> list[str]:
        share = f"{self.unsupported_mass:.1%} of the choices at stake have no support in the log."
        lines = [*([share] if self.unsupported_mass else []), self.assumption, *self.notes]
        return lines + parts_line(self.parts, self.parts_tolerance)


@dataclass(frozen=True, repr=False, kw_only=True)
class Comparison(Evaluation):
    """How much more a policy is worth than a baseline."""

    verdict: str
    """ "better", "worse" or "undecided"."""
    baseline: str
    objection: str | None = None
    """Why the log does not support the assumption. The verdict then does not rest on it."""
    advice: str | None = None
    """What would settle an undecided case."""
    breakdown_radius: float | None = None
    """For a robust comparison, the largest radius at which the verdict stands."""

    @property
    def headline(self) -> str:
        if self.verdict == UNDECIDED:
            start = "No verdict" if self.objection else "Undecided"
            return f"{start}: the log does not show whether the policy beats {self.baseline}."
        verb = "beats" if self.verdict == BETTER else "loses to"
        return f"{self.verdict.capitalize()}: the policy {verb} {self.baseline}."

    @property
    def difference(self) -> str:
        interval = f"{percent(self.level)} interval {span(*self.ci, signed=True)}"
        return f"{span(self.lower, self.upper, signed=True)} ({interval})"

    def lines(self) -> list[str]:
        lines = [self.headline, self.objection, f"Difference in {self.measure}: {self.difference}."]
        return [line for line in (*lines, *self._grounds(), self.advice) if line]


@dataclass(frozen=True, repr=False)
class Comparisons(Result, Mapping[Hashable, Comparison]):
    """Comparisons by name, whose intervals hold all at once."""

    level: float
    comparisons: Mapping[Hashable, Comparison]

    def __getitem__(self, name: Hashable) -> Comparison:
        return self.comparisons[name]

    def __iter__(self) -> Iterator[Hashable]:
        return iter(self.comparisons)

    def __len__(self) -> int:
        return len(self.comparisons)

    def to_dict(self) -> dict[str, Any]:
        return {str(name): comparison.to_dict() for name, comparison in self.items()}

    def lines(self) -> list[str]:
        first = next(iter(self.values()))
        lines = [
            f"{len(self)} policies against {first.baseline}, at {percent(self.level)} for all "
            "together:"
        ]
        lines += [f"  {printable(name)}: {c.verdict}, {c.difference}" for name, c in self.items()]
        remarks = (line for c in self.values() for line in (c.objection, c.assumption))
        return lines + [line for line in dict.fromkeys(remarks) if line] + parts_line(first.parts)
