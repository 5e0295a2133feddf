"""Puts a question to every part of a large log."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Callable, Sequence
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
from opebounds.inputs.policies import is_function
from opebounds.parallel import Threads
from opebounds.parts.dealt import Dealt
from opebounds.parts.form import Stored
from opebounds.parts.log import LargeLog
from opebounds.parts.pooling import Pool
from opebounds.posing import Named, pose
from opebounds.readers.layout import StoredPolicy

_Found = TypeVar("_Found")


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
            is_logger = policy is None and role == "baseline"
            if not (role in stored or is_function(policy) or is_logger):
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
            # The old one goes first, so that two are never on disk at once.
            self._last = dealt = None
            self._last = dealt = Dealt(self.log, self.settings, self.threads, stored)
        return dealt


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
        pairs = zip(estimate.ends, (estimate.lower, estimate.upper), strict=True)
        return loss + max(
            (abs(end - bound) for end, bound in pairs if math.isfinite(end)), default=0.0
        )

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
    if question.contrast.is_difference:
        return [question, question.policy, question.baseline]
    return [question]


def _reaches(question: Question) -> list[Reach | None]:
    return [side.weighting.reach for side in _sides(question)]
