"""Learns on some rows, chooses on others, and judges on the rest."""

from __future__ import annotations

import dataclasses
import math
from typing import Any

import numpy as np

from opebounds.deploy.origin import Origin
from opebounds.deploy.policy import LearnedPolicy, Remembered, choose, read_mask
from opebounds.deploy.rules import MOST_DEPTH, Rule
from opebounds.errors import InputError
from opebounds.estimation.settings import read_lipschitz
from opebounds.estimation.study import Study
from opebounds.evaluator import Evaluator, Lipschitz, study_of
from opebounds.inputs import arrays
from opebounds.inputs.arrays import Bools, Floats, Ints
from opebounds.inputs.policies import is_function
from opebounds.learning import classes
from opebounds.learning.scores import ScoreTables
from opebounds.models.folds import Folds
from opebounds.models.outcomes import check_model
from opebounds.parallel import serial_blas
from opebounds.robust.kl import Utility

FEWEST_UNITS = 20
MOST_CELLS = 100_000_000
ROUNDS = 3
CLEAR_LEAD = 2.0
"""Standard errors by which a candidate must beat a simpler one, so that noise seldom chooses."""


def learn_policy(
    ev: Evaluator,
    *,
    lipschitz: Lipschitz = math.inf,
    radius: float = 0.0,
    policy_class: Any = "auto",
    depth: int = 2,
    allowed: Any = None,
) -> LearnedPolicy:
    """The best policy that the log can vouch for. A quarter of the rows are held out to judge it.

    Args:
        ev: The log and its assumptions.
        lipschitz: With a finite L the policy may leave the log's support where that pays even in
            the worst case. By default it expects the worst there.
        radius: Maximises the robust value at this KL radius, in place of the mean.
        policy_class: "linear", "tree", a scikit-learn regressor, or "auto" to choose on held-out
            rows among a linear policy, a tree and a smooth regression. A list of them limits that
            choice.
        depth: Of a tree.
        allowed: An n by K table of the actions that may be played, or a function from contexts to
            one.
    """
    whole = study_of(ev)
    log, radius = whole.log, arrays.number(radius, "radius")
    candidates = _candidates(policy_class, arrays.whole(depth, "depth", 0, MOST_DEPTH))
    if whole.inference.units < FEWEST_UNITS or len(log) * len(log.actions) > MOST_CELLS:
        raise InputError(
            f"learning needs at least {FEWEST_UNITS} rows or clusters, and at most {MOST_CELLS:,} "
            "rows times actions"
        )
    log.check_index(allowed, "allowed")
    mask = None if allowed is None else read_mask(log.reader, allowed)
    quarter = Folds.deal(log, 4, whole.rng("held out")).of_row
    held_out, rows = np.flatnonzero(quarter == 0), np.flatnonzero(quarter > 0)
    study = whole.part(rows)
    tables = ScoreTables(study, whole.check_lipschitz(read_lipschitz(log, lipschitz)))
    with serial_blas():
        rule = _Learner(tables, radius, None if mask is None else mask[rows]).best(candidates)

    kept = allowed if mask is None or is_function(allowed) else Remembered(log.context, mask)
    policy = LearnedPolicy(
        rule,
        log.reader.contexts.schema,
        log.actions,
        Origin.of(log, held_out),
        mask is not None,
        kept,
    )
    comparison = ev.compare(policy, None, lipschitz, radius=radius)
    evaluation = ev.evaluate_robust(policy, radius, lipschitz)
    return dataclasses.replace(
        policy, evaluation=evaluation, comparison=comparison, summary=tuple(comparison.lines())
    )


def _candidates(policy_class: Any, depth: int) -> list[classes.Fit]:
    if isinstance(policy_class, list | tuple) and policy_class:
        coarse = classes.tree(depth, coarse=len(policy_class) > 1)
        return [coarse if one == "tree" else _candidates(one, depth)[0] for one in policy_class]
    if not isinstance(policy_class, str):
        check_model(policy_class, "policy_class")
        return [classes.regressor(policy_class)]
    named: dict[str, list[classes.Fit]] = {
        "auto": [classes.linear, classes.tree(depth, coarse=True), classes.smooth],
        "linear": [classes.linear],
        "tree": [classes.tree(depth, coarse=False)],
    }
    return named[arrays.choice(policy_class, "policy_class", list(named))]


class _Learner:
    def __init__(self, tables: ScoreTables, radius: float, mask: Bools | None) -> None:
        self.tables, self.radius, self.mask = tables, radius, mask
        self.study: Study = tables.study
        self.every = np.arange(len(self.study.log))

    def best(self, candidates: list[classes.Fit]) -> Rule:
        """Chooses a class, and under a radius a kind of score, and then fits it to all the rows."""
        utility = self.tables.utility(None, self.every, self.radius) if self.radius else None
        fit, continuum = candidates[0], True
        if len(candidates) > 1 or self.radius:
            trial = Folds.deal(self.study.log, 3, self.study.rng("choice")).of_row == 0
            training, trying = np.flatnonzero(~trial), np.flatnonzero(trial)
            rule, utility = self._alternate(fit, training, utility, True, ROUNDS - 1)
            judge = self.tables.table(utility)
            best = self._collected(rule, judge, trying)
            challengers = [(other, True) for other in candidates[1:]] + [(None, False)] * bool(
                self.radius
            )
            for other, kind in challengers:
                table = judge if kind else self.tables.table(utility, continuum=False)
                collected = self._collected(self._fit(other or fit, table, training), judge, trying)
                lead = collected - best
                if lead.sum() / len(lead) > CLEAR_LEAD * math.sqrt(
                    self.study.inference.variance(lead)
                ):
                    fit, continuum, best = other or fit, kind, collected
        return self._alternate(fit, self.every, utility, continuum, 1)[0]

    def _alternate(
        self, fit: classes.Fit, rows: Ints, utility: Utility | None, continuum: bool, rounds: int
    ) -> tuple[Rule, Utility | None]:
        """Fits a policy at a temperature, and then the temperature to the policy, in turn."""
        for _ in range(rounds):
            rule = self._fit(fit, self.tables.table(utility, continuum), rows)
            if utility is None:
                break
            utility = self.tables.utility(self._chosen(rule, rows), rows, self.radius)
        return rule, utility

    def _fit(self, fit: classes.Fit, table: Floats, rows: Ints) -> Rule:
        return fit(self.study, self.study.log.context[rows], table[rows], self._mask(rows))

    def _mask(self, rows: Ints) -> Bools | None:
        return None if self.mask is None else self.mask[rows]

    def _chosen(self, rule: Rule, rows: Ints) -> Ints:
        log = self.study.log
        return choose(rule, log.context[rows], len(log.actions), self._mask(rows))

    def _collected(self, rule: Rule, table: Floats, rows: Ints) -> Floats:
        """The score of a rule's choice on some rows, before sample weights, and 0 on the others."""
        collected, weights = np.zeros(len(table)), self.study.inference.weights[rows]
        collected[rows] = arrays.pick(table[rows], self._chosen(rule, rows)) / np.where(
            weights > 0, weights, 1
        )
        return collected
