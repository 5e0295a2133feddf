"""A large log in random parts, each of which can be made into a study."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeVar

import numpy as np

from opebounds.deploy.policy import LearnedPolicy
from opebounds.errors import InputError
from opebounds.estimation.settings import Settings
from opebounds.estimation.study import Study
from opebounds.inputs.arrays import Floats
from opebounds.inputs.log import Log
from opebounds.parallel import Threads
from opebounds.parts.dealing import Dealer
from opebounds.parts.form import Form, Stored
from opebounds.parts.log import LargeLog
from opebounds.posing import Named

_Found = TypeVar("_Found")

FEWEST_CLUSTERS = 30


@dataclass(frozen=True)
class Builder:
    """All that a worker needs to make a study of one part."""

    form: Form
    dealer: Dealer
    stored: Stored
    settings: Settings
    threads: Threads
    rows: int

    def study(self, number: int, *hands: Any) -> tuple[Study, dict[str, Any]]:
        flat = self.dealer.collect(*hands)
        log, policies = (None, {}) if flat is None else self.form.restore(flat, self.stored)
        clusters = math.inf if log is None or log.cluster is None else log.cluster.max() + 1
        if log is None or (clusters < FEWEST_CLUSTERS and self.dealer.parts > 1):
            raise InputError(
                f"a part of the log has fewer than {FEWEST_CLUSTERS} clusters, since a cluster "
                "stays whole; raise part_rows"
            )
        # Parts of a log with few distinct rows are alike, and must not share their random choices.
        settings = dataclasses.replace(self.settings, seed=(self.settings.seed + number) % 2**32)
        return Study(log, settings, self.threads, len(log) / self.rows), policies

    def run(self, work: Callable[[Study, dict[str, Any]], _Found], *part: Any) -> _Found:
        return work(*self.study(*part))


class Dealt:
    """A large log in random parts, with the first of them at hand."""

    def __init__(self, log: LargeLog, settings: Settings, threads: Threads, stored: Stored) -> None:
        self.log, dealer = log, Dealer(log.parts, settings.seed)
        self._hands = dealer.deal(log.executor, partial(log.form.flat, stored), log.pieces(stored))
        own = Threads(threads.n_jobs or log.executor.threads)
        self.builder = Builder(log.form, dealer, stored, settings, own, len(log))
        (first,) = log.executor.map(lambda *hands: hands, *(hands[:1] for hands in self._hands))
        with self.located({}):
            self.sample = dataclasses.replace(self.builder, threads=threads).study(0, *first)
            if isinstance(settings.metric.scale, str) and log.parts > 1:
                settings = self._with_whole_scale()
                self.builder = dataclasses.replace(self.builder, settings=settings)
                study, policies = self.sample
                self.sample = Study(study.log, settings, threads, study.share), policies

    def located(self, named: Named) -> AbstractContextManager[None]:
        return self.log.located(partial(_check_policies, named), self.builder.stored)

    def map(
        self, work: Callable[[Study, dict[str, Any]], _Found], builder: Builder | None = None
    ) -> Iterator[_Found]:
        run = partial((builder or self.builder).run, work)
        return self.log.executor.map(run, range(self.log.parts), *self._hands)

    def _with_whole_scale(self) -> Settings:
        """Units taken from the data decide what L means, so they come from all of it."""
        study = self.sample[0]
        rows, lows, highs, means, variances = map(np.array, zip(*self.map(_spread), strict=True))
        spread = highs.max(axis=0) - lows.min(axis=0)
        if study.settings.metric.scale == "std":
            between = np.square(means - np.average(means, 0, rows))
            spread = np.sqrt(np.average(variances + between, 0, rows)) * (spread > 0)
        units = 1 / np.array(study.space.distance.weights)
        numeric = np.setdiff1d(np.flatnonzero(spread), study.space.distance.categories)
        units[numeric] = spread[numeric]
        metric = dataclasses.replace(study.settings.metric, scale=units.tolist())
        return dataclasses.replace(study.settings, metric=metric)


def _spread(study: Study, _: object) -> tuple[int, Floats, Floats, Floats, Floats]:
    x = study.log.context
    return len(x), x.min(axis=0), x.max(axis=0), x.mean(axis=0), x.var(axis=0)


def _check_policies(named: Named, log: Log, policies: dict[str, Any]) -> None:
    for role, policy in {**named, **policies}.items():
        if policy is not None and not isinstance(policy, LearnedPolicy):
            log.read_policy(policy, role)
