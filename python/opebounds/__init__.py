"""Off-policy evaluation without overlap: bounds, intervals and verdicts from logs alone.

Names are imported when first used, so that the command line and scoring jobs start quickly.
"""

from __future__ import annotations

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from opebounds.errors import InfeasibleError as InfeasibleError
    from opebounds.errors import InputError as InputError
    from opebounds.evaluator import Evaluator as Evaluator
    from opebounds.geometry.envelope import Envelope as Envelope
    from opebounds.geometry.metric import Metric as Metric
    from opebounds.inputs.log import Log as Log
    from opebounds.readers.logs import read_log as read_log
    from opebounds.reporting.page import report as report
    from opebounds.results.diagnosis import Diagnosis as Diagnosis
    from opebounds.results.estimates import Comparison as Comparison
    from opebounds.results.estimates import Evaluation as Evaluation
    from opebounds.results.sensitivity import Sensitivity as Sensitivity

_HOMES = {
    "Comparison": "results.estimates",
    "Diagnosis": "results.diagnosis",
    "Envelope": "geometry.envelope",
    "Evaluation": "results.estimates",
    "Evaluator": "evaluator",
    "InfeasibleError": "errors",
    "InputError": "errors",
    "Log": "inputs.log",
    "Metric": "geometry.metric",
    "Sensitivity": "results.sensitivity",
    "read_log": "readers.logs",
    "report": "reporting.page",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name == "__version__":
        from importlib.metadata import version

        return version(__name__)
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    globals()[name] = getattr(importlib.import_module(f"{__name__}.{_HOMES[name]}"), name)
    return globals()[name]


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
