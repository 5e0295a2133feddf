"""One self-contained HTML page: the verdict first, then what it rests on."""

from __future__ import annotations

import base64
import dataclasses
import html
import io
import math
import os
import warnings
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from importlib.metadata import version
from typing import Any

import jinja2
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from opebounds import plots
from opebounds.errors import printable
from opebounds.evaluator import Evaluator, Lipschitz, require_evaluator
from opebounds.results.base import parts_line, percent, span
from opebounds.results.estimates import Comparison
from opebounds.storage import replacing


@dataclass(frozen=True)
class Report:
    html: str = dataclasses.field(repr=False)
    comparison: Comparison

    def save(self, path: str | os.PathLike[str]) -> None:
        with replacing(path) as file:
            file.write(self.html.encode())

    def _repr_html_(self) -> str:
        frame = (
            '<iframe sandbox title="Report" style="width: 100%; height: 900px; border: 0" '
            'srcdoc="{}"></iframe>'
        )
        return frame.format(html.escape(self.html))


def report(
    ev: Evaluator,
    policy: Any,
    baseline: Any = None,
    lipschitz: Lipschitz = math.inf,
    *,
    radius: float = 0.0,
    by: Any = None,
    details: Mapping[str, object] | None = None,
    **options: Any,
) -> Report:
    """A page for a reviewer. `by` goes to `diagnose`, `options` to `compare`, and `details` are
    listed with the settings."""
    require_evaluator(ev)
    comparison = ev.compare(policy, baseline, lipschitz, radius=radius, **options)
    radii = np.linspace(0, 2 * radius, 9)
    robustness = (
        _image(ev.evaluate_robust(policy, radii, lipschitz, **options).plot()) if radius else None
    )
    curve = ev.sensitivity(policy, baseline, **options)
    diagnosis = ev.diagnose(policy, by, lipschitz=lipschitz)
    settings = {
        **(details or {}),
        "log": repr(ev.log),
        "data fingerprint": ev.log.fingerprint,
        "lipschitz": comparison.lipschitz,
        "radius": radius,
        **options,
        **ev.settings,
        "opebounds version": version("opebounds"),
    }
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__, "."),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
    )
    page = environment.get_template("page.html").render(
        comparison=comparison,
        notes=[*comparison.notes, *parts_line(comparison.parts, comparison.parts_tolerance)],
        value=ev.evaluate_robust(policy, radius, lipschitz, **options),
        robustness_plot=robustness,
        curve=curve,
        diagnosis=diagnosis,
        value_plot=_panel(lambda axes: plots.draw_value(axes, curve)),
        difference_plot=_panel(lambda axes: plots.draw_difference(axes, curve)),
        overlap_plot=_image(dataclasses.replace(diagnosis, by_segment={}).plot()),
        segments=sorted(diagnosis.by_segment.items(), key=lambda item: -item[1])[: plots.MOST_BARS],
        settings=settings,
        span=span,
        percent=percent,
        printable=printable,
    )
    return Report(page, comparison)


def _panel(draw: Callable[[Axes], None]) -> str:
    figure, (axes,) = plots.panels(1)
    draw(axes)
    return _image(figure)


def _image(figure: Figure) -> str:
    """An address for an <img>, in which nothing can run. The browser draws the text, in any
    script."""
    import matplotlib

    buffer = io.BytesIO()
    with (
        matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": "opebounds"}),
        warnings.catch_warnings(),
    ):
        warnings.filterwarnings("ignore", "Glyph .* missing from font")
        figure.savefig(buffer, format="svg", metadata={"Date": None})
    return "data:image/svg+xml;base64," + base64.b64encode(buffer.getvalue()).decode()
