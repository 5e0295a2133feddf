"""What all results share: plain words, HTML, and a dictionary that is valid JSON."""

from __future__ import annotations

import dataclasses
import html
import math
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np


class Result:
    def lines(self) -> list[str]:
        """The result in plain words, the most important line first."""
        raise NotImplementedError

    def to_dict(self) -> dict[str, Any]:
        """Plain data that is valid JSON: an infinity is the text "inf" or "-inf", and NaN is
        None."""
        fields = dataclasses.fields(self)  # type: ignore[arg-type]
        names = (field.name.lstrip("_") for field in fields)
        return {name: plain(getattr(self, name)) for name in names}

    def __repr__(self) -> str:
        return "\n".join(self.lines())

    def _repr_html_(self) -> str:
        first, *rest = (html.escape(line) for line in self.lines())
        body = "".join(f'<div style="white-space: pre-wrap">{line}</div>' for line in rest)
        # These classes keep notebooks from reading a label's dollar signs as mathematics.
        return f'<div class="tex2jax_ignore mathjax_ignore"><strong>{first}</strong>{body}</div>'


def plain(value: Any) -> Any:
    if isinstance(value, Result):
        return value.to_dict()
    if dataclasses.is_dataclass(value):
        value = {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    if isinstance(value, Mapping):
        return {str(key): plain(item) for key, item in value.items()}
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if isinstance(value, list | tuple):
        return [plain(item) for item in value]
    if isinstance(value, float) and not math.isfinite(value):
        return None if math.isnan(value) else str(value)
    return value if value is None or isinstance(value, int | float | str) else str(value)


class Deferred:
    """A number that is worked out when first read, or when pickled."""

    def __init__(self, source: Callable[[], float] | float) -> None:
        self._source = source

    def __float__(self) -> float:
        if callable(source := self._source):
            self._source = source = source()
        return source

    def __reduce__(self) -> tuple[type[Deferred], tuple[float]]:
        return Deferred, (float(self),)


def span(low: float, high: float, *, signed: bool = False) -> str:
    """Two numbers, with enough digits to tell them apart."""
    size = max((abs(x) for x in (low, high) if math.isfinite(x)), default=0.0)
    digits = 3
    if 0 < high - low < size:
        digits = min(2 + math.ceil(math.log10(size / (high - low))), 12)
    if 1 <= size < 1e12:
        digits = max(digits, int(math.log10(size)) + 1)
    form = f"{'+' if signed else ''}.{digits + (low == high)}g"
    return f"{low:{form}}" if low == high else f"{low:{form}} to {high:{form}}"


def percent(level: float) -> str:
    return f"{100 * level:.6g}%"


def parts_line(parts: int, tolerance: float | None = None) -> list[str]:
    """What a result says of itself if the log was taken in parts."""
    line = f"Every row counts, in {parts:,} random parts. Each was bounded from its own rows alone"
    near = "" if tolerance is None else f"; in memory, bounds may differ by up to {tolerance:.2g}"
    return [f"{line}{near}."] * (parts > 1)
