"""The front door: a log, its assumptions, and the questions that can be put to it."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any, overload

import numpy as np

from opebounds.deploy.build import build_scorer
from opebounds.deploy.scorer import Scorer
from opebounds.errors import InputError, wrong_type
from opebounds.estimation import answers
from opebounds.estimation.diagnostics import diagnose
from opebounds.estimation.inquiry import Inquiry
from opebounds.estimation.sensitivity import sensitivity
from opebounds.estimation.settings import ESTIMATORS, Options, Settings, read_lipschitz, read_ranges
from opebounds.estimation.study import Study
from opebounds.geometry.metric import Metric, as_metric
from opebounds.inputs import arrays
from opebounds.inputs.arrays import Floats
from opebounds.inputs.log import Log
from opebounds.models.outcomes import check_model
from opebounds.parallel import Threads
from opebounds.posing import InMemory
from opebounds.results.diagnosis import Diagnosis
from opebounds.results.estimates import Comparison, Comparisons, Evaluation
from opebounds.results.robustness import Robustness
from opebounds.results.sensitivity import Sensitivity
from opebounds.robust import answers as robust
from opebounds.robust.value import ESTIMATORS as ROBUST_ESTIMATORS

if TYPE_CHECKING:
    from opebounds.parts.log import LargeLog
    from opebounds.parts.passes import Passes

MOST_STEPS = 10_000
Lipschitz = float | Mapping[Any, float]


class Evaluator:
    """Judges policies on a log. Whatever it fits is fitted once, when first needed.

    A policy is an n by K array, a frame with a column for each action, a vector of actions, a
    function from a block of contexts to one of those, or a fitted classifier.

    Args:
        log: A `Log`, or a large one from `scan_log`.
        reward_range: The least and greatest possible reward; either may be infinite. 0/1 rewards
            imply (0, 1). Otherwise a range that is not given is unbounded.
        mean_range: The same for the mean reward of any action in any context, if narrower.
        metric: The distance between contexts: a `Metric`, or the name of a norm.
        outcome_model: A scikit-learn regressor or classifier, copied for each action. The default
            is a smooth ridge regression.
        estimator: "dr", "ipw" or "snipw", for the mass that the log supports.
        folds: For cross-fitting.
        action_features: A row of features for each action, so that similar actions bound each
            other.
        max_weight: A cap on importance weights. "auto" caps them for intervals only.
        seed: For folds and samples. The same seed gives the same digits on any number of threads.
        n_jobs: Threads to use; all cores by default.
    """

    def __init__(
        self,
        log: Log | LargeLog,
        *,
        reward_range: tuple[float, float] | None = None,
        mean_range: tuple[float, float] | None = None,
        metric: Metric | str = "euclidean",
        outcome_model: Any = None,
        estimator: str = "dr",
        folds: int = 5,
        action_features: Any = None,
        max_weight: float | str = "auto",
        seed: int = 0,
        n_jobs: int | None = None,
    ) -> None:
        if not isinstance(log, Log) and not hasattr(log, "reward_outline"):
            raise wrong_type("log", log, "an opebounds.Log")
        if outcome_model is not None:
            check_model(outcome_model, "outcome_model")
        automatic = isinstance(max_weight, str) and arrays.choice(
            max_weight, "max_weight", ["auto"]
        )
        if isinstance(log, Log):
            ranges = read_ranges(log.reward, reward_range, mean_range)
        else:
            with log.located(lambda piece, _: read_ranges(piece.reward, reward_range, None), {}):
                ranges = read_ranges(log.reward_outline, reward_range, mean_range)
        self._settings = Settings(
            *ranges,
            metric=as_metric(metric),
            outcome_model=outcome_model,
            estimator=arrays.choice(estimator, "estimator", ESTIMATORS),
            folds=arrays.whole(folds, "folds", 2, 100),
            action_features=action_features,
            max_weight=None
            if automatic
            else arrays.number(max_weight, "max_weight", 1, infinite=True),
            seed=arrays.whole(seed, "seed", 0, 2**32 - 1),
        )
        self._source: InMemory | Passes
        if isinstance(log, Log):
            self._source = InMemory(Study(log, self._settings, Threads(n_jobs)))
        else:
            from opebounds.parts.passes import Passes

            self._source = Passes(log, self._settings, Threads(n_jobs))

    @property
    def log(self) -> Log | LargeLog:
        return self._source.log

    @property
    def settings(self) -> dict[str, Any]:
        """The arguments in force, with the defaults filled in."""
        settings = dict(vars(self._settings))
        return settings | {"max_weight": settings["max_weight"] or "auto"}

    def __repr__(self) -> str:
        return f"Evaluator({self.log!r})"

    def evaluate(
        self,
        policy: Any,
        lipschitz: Lipschitz = math.inf,
        *,
        level: float = 0.95,
        method: str = "exact",
        tolerance: float = 0.0,
    ) -> Evaluation:
        """What a policy is worth.

        Args:
            policy: The policy.
            lipschitz: The most that a mean reward moves over a distance of 1, or a mapping from
                actions to that. Infinity assumes nothing.
            level: The confidence level of `ci`.
            method: "exact"; "nearest", which is faster and wider; or "band", a published baseline.
            tolerance: How far the exact envelopes may err outward, for speed.
        """
        inquiry = self._source.inquiry({"policy": policy}, Options.read(level, method, tolerance))
        each = _each(inquiry.study, lipschitz)
        return answers.evaluation(inquiry, each, *inquiry.gather(partial(answers.read, each)))

    @overload
    def evaluate_robust(
        self, policy: Any, radius: float, lipschitz: Lipschitz = ..., **options: Any
    ) -> Evaluation: ...
    @overload
    def evaluate_robust(
        self,
        policy: Any,
        radius: Sequence[float] | Floats,
        lipschitz: Lipschitz = ...,
        **options: Any,
    ) -> Robustness: ...
    def evaluate_robust(
        self,
        policy: Any,
        radius: float | Sequence[float] | Floats,
        lipschitz: Lipschitz = math.inf,
        *,
        estimator: str = "one_step",
        **options: Any,
    ) -> Evaluation | Robustness:
        """A policy's least value over all worlds within a KL radius of the logged one.

        Args:
            policy: The policy.
            radius: The radius, or several. Radius 0 is `evaluate`.
            lipschitz: As for `evaluate`.
            estimator: "one_step", "snipw" or "ldr".
            options: `level`, `method` and `tolerance`, as for `evaluate`.
        """
        radii, many = _steps(radius, "radius")
        estimator = arrays.choice(estimator, "estimator", ROBUST_ESTIMATORS)
        inquiry = self._source.inquiry({"policy": policy}, Options.read(**options))
        results = robust.evaluations(inquiry, _each(inquiry.study, lipschitz), radii, estimator)
        return robust.curve(results) if many else results[0]

    def compare(
        self,
        policy: Any,
        baseline: Any = None,
        lipschitz: Lipschitz = math.inf,
        *,
        radius: float = 0.0,
        level: float = 0.95,
        method: str = "exact",
        tolerance: float = 0.0,
    ) -> Comparison:
        """Whether a policy beats a baseline, which by default is the logging policy.

        With a `radius`, their robust values are compared.
        """
        inquiry = self._lead(policy, baseline, Options.read(level, method, tolerance))
        each = _each(inquiry.study, lipschitz)
        if radius := arrays.number(radius, "radius"):
            return robust.comparison(inquiry, each, radius, _name(baseline))
        return answers.comparison(inquiry, each, _name(baseline))

    def compare_all(
        self,
        policies: Mapping[Any, Any],
        baseline: Any = None,
        lipschitz: Lipschitz = math.inf,
        *,
        level: float = 0.95,
        **options: Any,
    ) -> Comparisons:
        """`compare` for several named policies, with the level holding over all of them."""
        if not isinstance(policies, Mapping) or not policies:
            raise InputError("policies must map at least one name to a policy")
        level = Options.read(level).level
        each = 1 - (1 - level) / len(policies)
        found = {}
        for name, policy in policies.items():
            try:
                found[name] = self.compare(policy, baseline, lipschitz, level=each, **options)
            except InputError as error:
                raise InputError(f"policies[{name!r}]: {error}") from error
        return Comparisons(level, found)

    def sensitivity(
        self,
        policy: Any,
        baseline: Any = None,
        lipschitz: Sequence[float] | Floats | None = None,
        *,
        level: float = 0.95,
        method: str = "exact",
        tolerance: float = 0.0,
    ) -> Sensitivity:
        """The value and the comparison over a grid of L, and the L at which the verdict breaks
        down."""
        grid = (
            None
            if lipschitz is None
            else np.array(_steps(lipschitz, "lipschitz", infinite=True)[0])
        )
        lead = self._lead(policy, baseline, Options.read(level, method, tolerance))
        return sensitivity(lead, grid, _name(baseline))

    def diagnose(
        self, policy: Any, by: Any = None, *, lipschitz: Lipschitz = math.inf
    ) -> Diagnosis:
        """Where the log falls short of a policy.

        Args:
            policy: The policy.
            by: A context column, or a label for each row, by which to split the unsupported mass.
            lipschitz: If given, regions far from the support count for more in `explore`.
        """
        sample = self._source.inquiry({"policy": policy}, Options()).sample
        if not isinstance(self.log, Log) and np.ndim(by):
            raise InputError("by must name a context column, since a large log's rows get shuffled")
        return diagnose(sample, by, _each(sample.study, lipschitz))

    def scorer(self, lipschitz: Lipschitz, *, level: float | None = 0.95) -> Scorer:
        """Confidence limits on each action's mean reward at new contexts, each valid on its own.

        `level=None` gives the outcome model's envelopes instead, which allow for no noise.
        """
        level = None if level is None else Options.read(level).level
        study = self._source.study
        return build_scorer(study, _each(study, lipschitz), level)

    def _lead(self, policy: Any, baseline: Any, options: Options) -> Inquiry:
        return self._source.inquiry({"policy": policy, "baseline": baseline}, options)


def require_evaluator(ev: object) -> None:
    if not isinstance(ev, Evaluator):
        raise wrong_type("ev", ev, "an opebounds.Evaluator")


def study_of(ev: Evaluator) -> Study:
    """For the parts of the library that build on an evaluator's log in memory."""
    require_evaluator(ev)
    if not isinstance(ev.log, Log):
        raise InputError(
            "this needs a log in memory; learn on some rows with read_log, and judge the policy on "
            "the others"
        )
    return ev._source.study


def _steps(value: Any, name: str, *, infinite: bool = False) -> tuple[list[float], bool]:
    steps, many = arrays.several(value, name, infinite=infinite)
    if not 0 < len(steps) <= MOST_STEPS:
        raise InputError(f"{name} has {len(steps)} values; expected 1 to {MOST_STEPS:,}")
    return steps, many


def _each(study: Study, lipschitz: Lipschitz) -> Floats:
    return study.check_lipschitz(read_lipschitz(study.log, lipschitz))


def _name(baseline: Any) -> str:
    return "the logging policy" if baseline is None else "the baseline"
