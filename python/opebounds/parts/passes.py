"""Puts a question to every part of a large log."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, TypeVar

import numpy as np

from opebounds.deploy.origin import context_sums
from opebounds.deploy.policy import LearnedPolicy
from opebounds.errors import InfeasibleError, InputError
from opebounds.estimation.bracket import Estimate
from opebounds.estimation.donors import Search, fall
from opebounds.estimation.inquiry import Inquiry
from opebounds.estimation.question import Question
from opebounds.estimation.settings import Options, Settings
from opebounds.estimation.study import Study
from opebounds.estimation.weighting import Reach
from opebounds.inputs.arrays import Floats, dot
from opebounds.inputs.log import Log
from opebounds.inputs.policies import is_function
from opebounds.parallel import Threads
from opebounds.parts.dealing import Dealer
from opebounds.parts.log import Form, LargeLog, Stored
from opebounds.parts.pooling import Pool
from opebounds.posing import Named, pose
from opebounds.readers.logs import StoredPolicy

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


class Passes:
    """A large log and its settings. The last dealing is kept, for questions on the same columns."""

    def __init__(self, log: LargeLog, settings: Settings, threads: Threads) -> None:
        self.log, self.settings, self.threads = log, settings, threads
        self._last: Dealt | None = None

    def __reduce__(self) -> tuple[type[Passes], tuple[Any, ...]]:
        return Passes, (self.log, self.settings, self.threads)

    @property
    def study(self) -> Study:
        """Of one random part."""
        return self._dealt({}).sample[0]

    def inquiry(self, named: Named, options: Options) -> Inquiry:
        stored = {role: p for role, p in named.items() if isinstance(p, StoredPolicy)}
        for role, policy in named.items():
            if not (
                role in stored or is_function(policy) or (policy is None and role == "baseline")
            ):
                raise InputError(
                    f"{role} is of type {type(policy).__name__}, but a large log's rows get "
                    "shuffled; pass a function of contexts, a fitted classifier or "
                    "log.policy(prefix)"
                )
        if options.method == "band" and self.log.parts > 1:
            raise InputError('method="band" needs the whole log in memory')
        dealt = self._dealt(stored)
        study, policies = dealt.sample
        with dealt.located(named):
            sample = pose(study, {**named, **policies}, options)
        return Inquiry(sample) if self.log.parts == 1 else InParts(sample, dealt, named)

    def _dealt(self, stored: Stored) -> Dealt:
        dealt = self._last
        if dealt is None or dealt.builder.stored != stored:
            self._last = dealt = None
            self._last = dealt = Dealt(self, stored)
        return dealt


class Dealt:
    """A large log in random parts, with the first of them at hand."""

    def __init__(self, passes: Passes, stored: Stored) -> None:
        self.log = log = passes.log
        dealer, threads = Dealer(log.parts, passes.settings.seed), passes.threads
        self._hands = dealer.deal(log.executor, partial(log.form.flat, stored), log.pieces(stored))
        own = Threads(threads.n_jobs or log.executor.threads)
        self.builder = Builder(log.form, dealer, stored, passes.settings, own, len(log))
        (first,) = log.executor.map(lambda *hands: hands, *(hands[:1] for hands in self._hands))
        with self.located({}):
            self.sample = dataclasses.replace(self.builder, threads=threads).study(0, *first)
            if isinstance(passes.settings.metric.scale, str) and log.parts > 1:
                settings = self._with_whole_scale()
                self.builder = dataclasses.replace(self.builder, settings=settings)
                study, policies = self.sample
                self.sample = Study(study.log, settings, threads, study.share), policies

    def located(self, named: Named) -> Any:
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


class InParts(Inquiry):
    halvings = 3

    def __init__(self, sample: Question, dealt: Dealt, named: Named) -> None:
        super().__init__(sample)
        self.parts, self._dealt, self._named = dealt.log.parts, dealt, named
        # Every part lists the actions that the sample does, and admits no more.
        actions = dataclasses.replace(self.study.log.reader.actions, open=False)
        form = dataclasses.replace(dealt.builder.form, actions=actions)
        self._builder = dataclasses.replace(dealt.builder, form=form)
        self._reaches: Sequence[Reach | None] = ()
        self._refuse_training_rows()

    def gather(self, work: Callable[[Question], _Found]) -> _Found:
        if self.study.log.support_is_stated and not self._reaches:
            self._reaches = self._pass(_reaches)
        return self._pass(work)

    def _pass(self, work: Callable[[Question], _Found]) -> _Found:
        ask = partial(_ask, self._named, self.sample.options, self._reaches, work)
        with self._dealt.located(self._named):
            rows, weights, found = zip(*self._dealt.map(ask, self._builder), strict=True)
        if sum(rows) != len(self._dealt.log):
            raise InputError(
                "the log's files have changed since scan_log read them; scan them again"
            )
        if steep := [x for x in found if isinstance(x, InfeasibleError)]:
            raise max(steep, key=lambda error: error.smallest_lipschitz)
        pooled: _Found = Pool(np.array(weights), self.level)(found)
        return pooled

    def tolerance(self, lipschitz: Floats, estimate: Estimate) -> float:
        """A part has a row within about one spacing of the row that bounds a cell best, and loses
        at most 2 L times that. The models differ too, by less than the interval's margin."""
        low, high = self.study.settings.mean_range
        loss = sum(
            mass * min(2 * float(fall(lipschitz[action], np.array([spacing]))[0]), high - low)
            for action, (mass, spacing) in self._spacings.items()
            if self.study.assumes(lipschitz[action])
        )
        margins = np.abs(
            np.subtract(
                estimate.ends,
                (estimate.lower, estimate.upper),
                where=np.isfinite(estimate.ends),
                out=np.zeros(2),
            )
        )
        return loss + float(margins.max())

    @cached_property
    def _spacings(self) -> dict[int, tuple[float, float]]:
        """For each action: its unreached mass, and how far apart its played rows typically lie."""
        study, found = self.study, dict[int, tuple[float, float]]()
        for cells in self.sample.weighting.bounds.cells:
            rows, spacing = study.played(study.space.family(cells.action))[:200], math.inf
            if len(rows) > 1:
                search = Search(study, other_folds=False, approximate=True)
                near = search.nearest(rows, cells.action, 2, False)
                spacing = float(np.concatenate([d[:, -1] for *_, d in near]).mean())
            mass = abs(dot(cells.mass, study.inference.weights[cells.rows])) / len(study.log)
            if mass:
                found[cells.action] = found.get(cells.action, (0.0, 0.0))[0] + mass, spacing
        return found

    def _refuse_training_rows(self) -> None:
        learned = [p for p in self._named.values() if isinstance(p, LearnedPolicy)]
        if learned:
            sums = np.sum(list(self._dealt.map(lambda study, _: context_sums(study.log))), axis=0)
            if any(policy.origin.has_contexts(sums) for policy in learned):
                raise InputError(
                    "this is the log that the policy learned from, and in parts its held-out rows "
                    "cannot be told; judge it with read_log, or on a new log"
                )


def _ask(
    named: Named,
    options: Options,
    reaches: Sequence[Reach | None],
    work: Callable[[Question], _Found],
    study: Study,
    policies: dict[str, Any],
) -> tuple[int, float, _Found | InfeasibleError]:
    """One part's rows, its weight, and what was found on it."""
    log, question = study.log, pose(study, {**named, **policies}, options)
    weight = len(log) if log.sample_weight is None else log.sample_weight.sum()
    if reaches:
        for side, reach in zip(_sides(question), reaches, strict=True):
            side.reach = reach
    try:
        return len(log), float(weight), work(question)
    except InfeasibleError as error:
        return len(log), float(weight), error.with_traceback(None)


def _sides(question: Question) -> list[Question]:
    return [
        question,
        *((question.policy, question.baseline) if question.contrast.is_difference else ()),
    ]


def _reaches(question: Question) -> list[Reach | None]:
    return [side.weighting.reach for side in _sides(question)]


def _spread(study: Study, _: object) -> tuple[int, Floats, Floats, Floats, Floats]:
    x = study.log.context
    return len(x), x.min(axis=0), x.max(axis=0), x.mean(axis=0), x.var(axis=0)


def _check_policies(named: Named, log: Log, policies: dict[str, Any]) -> None:
    for role, policy in {**named, **policies}.items():
        if policy is not None and not isinstance(policy, LearnedPolicy):
            log.read_policy(policy, role)
