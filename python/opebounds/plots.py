"""Figures. They are plain Matplotlib figures that no global state knows of."""

from __future__ import annotations

import io
import math
from collections.abc import Hashable, Mapping
from typing import TYPE_CHECKING

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, LogLocator, NullFormatter, PercentFormatter

from opebounds.errors import printable
from opebounds.inputs.arrays import Floats

if TYPE_CHECKING:
    from opebounds.results.diagnosis import Diagnosis
    from opebounds.results.robustness import Robustness
    from opebounds.results.sensitivity import Curve, Sensitivity

BLUE, PALE, ORANGE, GREY, GREEN = "#1f5fa8", "#c9dcf2", "#c8551b", "#6b7280", "#177245"
MOST_BARS = 20


class Plot(Figure):
    def _repr_png_(self) -> bytes:
        """Lets a notebook show it without pyplot."""
        buffer = io.BytesIO()
        self.savefig(buffer, format="png", dpi=110)
        return buffer.getvalue()


def panels(count: int, height: float = 4.2) -> tuple[Figure, list[Axes]]:
    figure = Plot(figsize=(5.4 * count, height), layout="constrained")
    axes = [figure.add_subplot(1, count, i + 1) for i in range(count)]
    for panel in axes:
        panel.spines[["top", "right"]].set_visible(False)
    return figure, axes


def plot_sensitivity(result: Sensitivity) -> Figure:
    figure, (left, right) = panels(2)
    draw_value(left, result)
    draw_difference(right, result)
    return figure


def draw_value(axes: Axes, result: Sensitivity) -> None:
    _draw_curve(axes, result, result, result.baseline_value)
    axes.set(title="The policy's value", ylabel="mean reward")


def draw_difference(axes: Axes, result: Sensitivity) -> None:
    _draw_curve(axes, result, result.difference, 0.0)
    axes.set(title=f"Its lead over {result.baseline}", ylabel="difference in mean reward")


def draw_bands(
    axes: Axes, x: Floats, lower: Floats, upper: Floats, ci: Floats, level: float
) -> None:
    order = [i for i in np.argsort(x) if math.isfinite(x[i])]
    axes.fill_between(
        x[order], ci[order, 0], ci[order, 1], color=PALE, label=f"{100 * level:g}% interval"
    )
    axes.fill_between(
        x[order], lower[order], upper[order], color=BLUE, alpha=0.5, linewidth=0, label="bounds"
    )
    for bound in (lower, upper):
        axes.plot(
            x[order], bound[order], color=BLUE, linewidth=1.2, marker="o" if len(order) == 1 else ""
        )


def legend(axes: Axes) -> None:
    axes.legend(
        loc="upper center", bbox_to_anchor=(0.45, -0.17), ncols=3, frameon=False, fontsize=8.5
    )


def _draw_curve(axes: Axes, result: Sensitivity, curve: Curve, baseline: float) -> None:
    draw_bands(axes, result.lipschitz, curve.lower, curve.upper, curve.ci, result.level)
    if result.lipschitz.min() > 0:
        axes.set_xscale("log")
        axes.xaxis.set_major_locator(LogLocator(subs=(1, 3)))
        axes.xaxis.set_major_formatter(FuncFormatter(lambda x, _: f"{x:g}"))
        axes.xaxis.set_minor_formatter(NullFormatter())
    axes.margins(x=0)
    start, stop = axes.get_xlim()
    lines = [(baseline, "black", "solid", "baseline"), (curve.imputed, ORANGE, "dotted", "imputed")]
    lines += [
        (end, GREY, "dashed", name)
        for end, name in zip(curve.no_assumption, ("no assumption", "_"), strict=True)
    ]
    for height, colour, style, label in lines:
        if math.isfinite(height):
            axes.axhline(height, color=colour, linestyle=style, linewidth=1.3, label=label)
    if result.breakdown is not None and start <= result.breakdown <= stop:
        axes.axvline(result.breakdown, color=GREEN, label=f"breakdown, L = {result.breakdown:.3g}")
    if result.lipschitz_floor > start * 1.01:
        axes.axvspan(
            start, min(result.lipschitz_floor, stop), color=GREY, alpha=0.15, label="ruled out"
        )
    axes.set_xlabel("Lipschitz constant L")
    legend(axes)


def plot_robustness(result: Robustness) -> Figure:
    figure, (axes,) = panels(1)
    draw_bands(axes, result.radius, result.lower, result.upper, result.ci, result.level)
    axes.margins(x=0)
    axes.set(title="The policy's worst-case value", xlabel="KL radius", ylabel="mean reward")
    legend(axes)
    return figure


def plot_overlap(result: Diagnosis) -> Figure:
    bars = min(MOST_BARS, max(len(result.by_action), len(result.by_segment)))
    figure, axes = panels(2 if result.by_segment else 1, 1.7 + 0.3 * bars)
    _draw_shares(
        axes[0], result.by_action, result.policy_mass, "By action", "share of the policy's mass"
    )
    if result.by_segment:
        whole = dict.fromkeys(result.by_segment, 1.0)
        _draw_shares(axes[1], result.by_segment, whole, "By segment", "share of the segment's mass")
    figure.legend(
        *axes[0].get_legend_handles_labels(), loc="outside lower center", ncols=2, frameon=False
    )
    return figure


def _draw_shares(
    axes: Axes,
    unsupported: Mapping[Hashable, float],
    whole: Mapping[Hashable, float],
    title: str,
    label: str,
) -> None:
    names = sorted(whole, key=lambda name: (-unsupported[name], -whole[name]))[:MOST_BARS]
    lacking = np.array([unsupported[name] for name in names])
    places = range(len(names))
    axes.barh(places, lacking, color=ORANGE, label="unsupported")
    axes.barh(
        places,
        [whole[name] for name in names] - lacking,
        left=lacking,
        color=PALE,
        label="supported",
    )
    texts = [text if len(text := printable(name)) <= 28 else text[:27] + "…" for name in names]
    axes.set_yticks(places, texts, parse_math=False, usetex=False)
    axes.invert_yaxis()
    axes.xaxis.set_major_formatter(PercentFormatter(1))
    cut = f" (the worst {len(names)} of {len(whole)})" if len(names) < len(whole) else ""
    axes.set(title=title + cut, xlabel=label)
