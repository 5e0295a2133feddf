"""A log, its settings, and everything that is fitted to them once."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Callable, Hashable
from functools import cached_property
from typing import TypeVar

import numpy as np

from opebounds.errors import InputError
from opebounds.estimation.cache import ROOM, Cache
from opebounds.estimation.intervals import Inference
from opebounds.estimation.settings import Range, Settings
from opebounds.estimation.space import Space
from opebounds.geometry.index import Index
from opebounds.geometry.metric import Metric
from opebounds.inputs import arrays
from opebounds.inputs.arrays import Floats, Ints
from opebounds.inputs.log import Log
from opebounds.models import propensities
from opebounds.models.basis import Basis, Indicators
from opebounds.models.folds import Folds
from opebounds.models.outcomes import Outcomes, UserOutcomes
from opebounds.models.ridge import RidgeOutcomes
from opebounds.parallel import Threads, serial_blas

_Value = TypeVar("_Value")


class Study:
    def __init__(self, log: Log, settings: Settings, threads: Threads, share: float = 1.0) -> None:
        self.log, self.settings, self.threads = log, settings, threads
        self.share = share
        """The fraction of the whole log's rows that these are. Noise is judged as in the whole."""
        self.cap = settings.max_weight or math.sqrt(len(log) / share)
        """On importance weights, for intervals."""
        self.space = Space(log, settings.metric, settings.action_features)
        self.source: tuple[Log, Ints] | None = None
        """If these are some rows of the user's log: that log, and which."""
        self.cache = Cache(ROOM)
        """Fitted models are always kept, and search structures while there is room."""

    def __reduce__(self) -> tuple[type[Study], tuple[Log, Settings, Threads, float]]:
        return Study, (self.log, self.settings, self.threads, self.share)

    def of(self, key: Hashable, log: Callable[[], Log]) -> Study:
        """The study of a variant of this log, with the same settings."""
        return self.once(
            ("variant", key), lambda: Study(log(), self.settings, self.threads, self.share)
        )

    def part(self, rows: Ints) -> Study:
        """The study of some of the rows. Scales taken from the data stay those of the whole log."""
        note = f"Judged on {len(rows):,} held-out rows of {len(self.log):,}."
        study = self.of(
            arrays.digest(rows), lambda: self.log.take(rows).replace(notes=(*self.log.notes, note))
        )
        study.space.distance, study.source = self.space.distance, (self.log, rows)
        return study

    @cached_property
    def as_logged(self) -> Study:
        """The rewards as they fell: as if there were one action, always played."""
        settings = dataclasses.replace(
            self.settings,
            estimator="ipw",
            outcome_model=None,
            action_features=None,
            metric=Metric(),
        )
        return Study(self.log.as_one_action(), settings, self.threads, self.share)

    def rng(self, purpose: str) -> np.random.Generator:
        """A stream of its own for each purpose, so that the order of calls changes nothing."""
        return np.random.default_rng([self.settings.seed, *purpose.encode()])

    def once(self, key: Hashable, compute: Callable[[], _Value]) -> _Value:
        return self.cache.get(key, compute)

    def index(self, key: Hashable, count: int, points: Callable[[], Floats]) -> Index:
        distance = self.space.distance
        size = count * (12 * len(distance.kinds) + 8)
        return self.cache.get(key, lambda: Index(points(), distance, self.threads.runner), size)

    def played(self, family: int) -> Ints:
        """The rows that played an action of a family."""
        return np.arange(len(self.log)) if self.space.joined else self.folds.by_action[family]

    def assumes(self, lipschitz: float) -> bool:
        return lipschitz < math.inf or (lipschitz == math.inf and self.space.distance.monotone)

    def can_bound(self, action: int, lipschitz: float) -> bool:
        """Whether this L, with the metric and the log, says more of an action than the range
        does."""
        return self.assumes(lipschitz) and (
            self.space.joined or len(self.folds.by_action[action]) > 0
        )

    def check_lipschitz(self, lipschitz: Floats) -> Floats:
        if self.space.joined and lipschitz.min() < lipschitz.max():
            raise InputError("with action_features all actions share one L; pass a number")
        return lipschitz

    @cached_property
    def inference(self) -> Inference:
        log = self.log
        return Inference(log.reward, self.settings.reward_range, log.sample_weight, log.cluster)

    @cached_property
    def folds(self) -> Folds:
        return Folds.deal(self.log, self.settings.folds, self.rng("folds"))

    @cached_property
    def indicators(self) -> Indicators:
        width = self.log.context.shape[1]
        return Indicators.fit(
            self.log.context, [j for j in self.space.distance.categories if j < width]
        )

    @cached_property
    def basis(self) -> Basis:
        with serial_blas():
            return Basis.fit(
                self.log.context, self.indicators, len(self.log.actions), self.rng("basis")
            )

    @cached_property
    def propensity(self) -> Floats:
        if self.log.propensity is not None:
            return self.log.propensity
        return propensities.estimate(self.log, self.folds, self.basis, self.rng("propensity"))

    @cached_property
    def pilot(self) -> RidgeOutcomes:
        """The default model. It guides intervals and checks even where the user brought another."""
        return self._ridge(self.log.reward, self.settings.mean_range)

    @cached_property
    def outcomes(self) -> Outcomes:
        if self.settings.outcome_model is None:
            return self.pilot
        return self.regress(self.log.reward, self.settings.mean_range)

    def regress(self, target: Floats, limits: Range) -> Outcomes:
        """The outcome model, for any function of the reward."""
        model, seed = self.settings.outcome_model, self.settings.seed
        if model is None or (target is not self.log.reward and hasattr(model, "predict_proba")):
            return self._ridge(target, limits)
        return UserOutcomes(self.log, self.folds, target, limits, model, self.indicators, seed)

    def _ridge(self, target: Floats, limits: Range) -> RidgeOutcomes:
        return RidgeOutcomes(self.log, self.folds, target, limits, self.basis, self.threads)

    @property
    def has_outcomes(self) -> bool:
        return "outcomes" in self.__dict__
