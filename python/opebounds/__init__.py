"""Off-policy evaluation without overlap: bounds, intervals and verdicts from logs alone.

Names are imported when first used, so that the command line and scoring jobs start quickly.
"""

from __future__ import annotations

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from opebounds.deploy.load import load as load
    from opebounds.deploy.policy import LearnedPolicy as LearnedPolicy
    from opebounds.deploy.scorer import Scorer as Scorer
    from opebounds.errors import InfeasibleError as InfeasibleError
    from opebounds.errors import InputError as InputError
    from opebounds.evaluator import Evaluator as Evaluator
    from opebounds.geometry.envelope import Envelope as Envelope
    from opebounds.geometry.metric import Metric as Metric
    from opebounds.inputs.log import Log as Log
    from opebounds.learning.learn import learn_policy as learn_policy
    from opebounds.parts.log import LargeLog as LargeLog
    from opebounds.parts.log import scan_log as scan_log
    from opebounds.parts.scoring import score as score
    from opebounds.readers.logs import read_log as read_log
    from opebounds.reporting.page import report as report
    from opebounds.results.diagnosis import Diagnosis as Diagnosis
    from opebounds.results.estimates import Comparison as Comparison
    from opebounds.results.estimates import Evaluation as Evaluation
    from opebounds.results.robustness import Robustness as Robustness
    from opebounds.results.sensitivity import Sensitivity as Sensitivity
    from opebounds.robust.radius import radius_between as radius_between

_HOMES = {
    "Comparison": "results.estimates",
    "Diagnosis": "results.diagnosis",
    "Envelope": "geometry.envelope",
    "Evaluation": "results.estimates",
    "Evaluator": "evaluator",
    "InfeasibleError": "errors",
    "InputError": "errors",
    "LargeLog": "parts.log",
    "LearnedPolicy": "deploy.policy",
    "Log": "inputs.log",
    "Metric": "geometry.metric",
    "Robustness": "results.robustness",
    "Scorer": "deploy.scorer",
    "Sensitivity": "results.sensitivity",
    "learn_policy": "learning.learn",
    "load": "deploy.load",
    "radius_between": "robust.radius",
    "read_log": "readers.logs",
    "report": "reporting.page",
    "scan_log": "parts.log",
    "score": "parts.scoring",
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
