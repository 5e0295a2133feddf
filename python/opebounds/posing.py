"""From users' policies to a question about a log in memory."""

from __future__ import annotations

import functools
from collections.abc import Mapping
from typing import Any

import numpy as np

from opebounds.deploy.policy import LearnedPolicy
from opebounds.errors import InputError, NewActionsError
from opebounds.estimation.inquiry import Inquiry
from opebounds.estimation.question import Question, against
from opebounds.estimation.settings import Options
from opebounds.estimation.study import Study
from opebounds.estimation.weighting import Contrast
from opebounds.inputs.log import Log
from opebounds.inputs.policies import Choices, Policy

Named = Mapping[str, Any]
"""A "policy" and, to ask for its lead, a "baseline", which is None for the logging policy."""


class InMemory:
    def __init__(self, study: Study) -> None:
        self.study, self.log = study, study.log

    def inquiry(self, named: Named, options: Options) -> Inquiry:
        return Inquiry(pose(self.study, named, options))


def pose(study: Study, named: Named, options: Options) -> Question:
    given = {name: p for name, p in named.items() if p is not None or name == "policy"}
    study, (policy, *baseline) = _read(study, given)
    if "baseline" not in named:
        return Question(study, Contrast(policy), options)
    return Question(study, against(study, policy, baseline[0] if baseline else None), options)


def _read(study: Study, named: Named) -> tuple[Study, list[Policy]]:
    """Checked policies, and a study that lists all their actions and that none learned from."""
    while True:
        try:
            policies = [_policy(study.log, policy, name) for name, policy in named.items()]
            break
        except NewActionsError as error:
            study = study.of(error.labels, functools.partial(study.log.admit, error))
    learned = (policy for policy in named.values() if isinstance(policy, LearnedPolicy))
    unseen = [
        rows for policy in learned if (rows := policy.origin.unseen_rows(study.log)) is not None
    ]
    if not unseen:
        return study, policies
    if not len(rows := functools.reduce(np.intersect1d, unseen)):
        raise InputError(
            "between them the policies learned from every row; judge them on a new log"
        )
    return study.part(rows), [policy.take(rows) for policy in policies]


def _policy(log: Log, policy: Any, name: str) -> Policy:
    if not isinstance(policy, LearnedPolicy):
        return log.read_policy(policy, name)
    positions = log.reader.actions.positions(policy.actions, name)
    return Choices(positions[policy.choose(log.reader.contexts)], len(log.actions))
