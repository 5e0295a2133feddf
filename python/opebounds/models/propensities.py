"""Propensities for a log that recorded none: a cross-fitted multinomial logit."""

from __future__ import annotations

import warnings
from typing import Any

import numpy as np

from opebounds.inputs import arrays
from opebounds.inputs.arrays import Floats, Ints
from opebounds.inputs.log import Log
from opebounds.models.basis import Basis
from opebounds.models.folds import Folds
from opebounds.parallel import serial_blas

MOST_TRAINING_ROWS = 100_000
MOST_TRIAL_ROWS = 10_000
USUAL = 0.5


def estimate(log: Log, folds: Folds, basis: Basis, rng: np.random.Generator) -> Floats:
    """Each row's probability of its own action. Held-out rows choose between linear and curved."""
    order = rng.permutation(len(log))

    def features(rows: Ints, curved: bool) -> Floats:
        matrix = log.context[rows]
        return 3 * basis(matrix) @ basis.mixing if curved else basis(matrix)[:, : len(basis.centre)]

    def held_out(fold: int, curved: bool, most: int, rows: Ints) -> Floats:
        training = order[folds.of_row[order] != fold][:most]
        model = logit(features(training, curved), log.played[training])
        out = np.empty(len(rows))
        for block in arrays.blocks(len(rows), len(log.actions) + len(basis)):
            part = rows[block]
            # One imagined row of each action keeps every estimate above 0.
            table = np.full((len(part), len(log.actions)), 1 / (len(training) + 1))
            if model is not None:
                table[:, model.classes_] += model.predict_proba(features(part, curved))
            elif len(training):
                table[:, log.played[training[0]]] += 1
            if log.support is not None:
                table *= log.support[part]
            out[block] = arrays.pick(table, log.played[part]) / table.sum(axis=1)
        return out

    with serial_blas():
        trial = folds.rows[0][:MOST_TRIAL_ROWS]
        linear, curved = (np.log(held_out(0, c, MOST_TRIAL_ROWS, trial)) for c in (False, True))
        gain = curved - linear
        use_curves = len(gain) > 1 and bool(gain.mean() > gain.std() / np.sqrt(len(gain)))
        propensity = np.empty(len(log))
        for fold, rows in enumerate(folds.rows):
            propensity[rows] = held_out(fold, use_curves, MOST_TRAINING_ROWS, rows)
    return propensity if log.support is not None else _floored(propensity, folds)


def _floored(propensity: Floats, folds: Folds) -> Floats:
    """A smooth model turns an edge of the support into a slope, whose small propensities would let
    the rows inside speak for those beyond. A propensity that is too high only leaves more mass to
    be bounded, so none is let fall below its action's usual one."""
    for rows in (rows for rows in folds.by_action if len(rows)):
        propensity[rows] = np.maximum(propensity[rows], np.quantile(propensity[rows], USUAL))
    return propensity


def logit(features: Floats, labels: Ints, strength: float = 1.0) -> Any:
    """A fitted logistic regression, or None if the labels do not vary."""
    from sklearn.exceptions import ConvergenceWarning
    from sklearn.linear_model import LogisticRegression

    if len(np.unique(labels)) < 2:
        return None
    with warnings.catch_warnings():
        # Separable classes never converge, and need not: only the ranking and rough size matter.
        warnings.simplefilter("ignore", ConvergenceWarning)
        warnings.filterwarnings("ignore", "The number of unique classes")
        return LogisticRegression(C=strength, max_iter=200).fit(features, labels)
