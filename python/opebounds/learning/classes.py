"""For each class of policies, the member that collects the highest total score."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from opebounds import _core
from opebounds.deploy.rules import LinearRule, RegressorRule, Rule, TreeRule
from opebounds.errors import InputError
from opebounds.estimation.study import Study
from opebounds.inputs import arrays
from opebounds.inputs.arrays import Bools, Floats, Ints
from opebounds.models.outcomes import fresh_copy

Fit = Callable[[Study, Floats, Floats, Bools | None], Rule]
"""From contexts, their scores and what is allowed on them, to a rule."""

SOFTNESS = 0.008
MOST_TREE_STEPS = 1e14
QUANTILES = 32
MOST_COARSE_COLUMNS = 12


def linear(study: Study, matrix: Floats, scores: Floats, mask: Bools | None) -> Rule:
    """Trains a softmax and plays its mode. The penalty keeps the softmax soft enough that many rows
    near a boundary place it, and fades as rows grow."""
    from scipy.optimize import minimize

    basis = study.basis
    features = np.ones((len(basis.centre) + 1, len(matrix)))
    features[:-1] = np.clip(basis.standardised(matrix), -30, 30).T
    table = np.ascontiguousarray((scores - scores.mean(axis=1, keepdims=True)).T)
    table /= table.std() or 1.0
    barred = 0.0 if mask is None else np.where(mask.T, 0.0, -1e9)
    penalty = SOFTNESS / math.sqrt(len(matrix))
    parts = list(arrays.blocks(len(matrix), 16 * len(table)))

    def loss(flat: Floats) -> tuple[float, Floats]:
        weights = flat.reshape(len(table), -1)
        value, gradient = 0.0, np.zeros_like(weights)
        for rows in parts:
            chances = weights @ features[:, rows] + (barred if mask is None else barred[:, rows])  # type: ignore[index]
            chances = np.exp(chances - chances.max(axis=0))
            chances /= chances.sum(axis=0)
            expected = np.einsum("ij,ij->j", chances, table[:, rows])
            value += expected.sum()
            gradient += (chances * (table[:, rows] - expected)) @ features[:, rows].T
        slope = penalty * weights - gradient / len(matrix)
        return penalty / 2 * float(flat @ flat) - value / len(matrix), slope.ravel()

    start = np.zeros(len(table) * len(features))
    weights = minimize(
        loss, start, jac=True, method="L-BFGS-B", options={"maxiter": 60, "ftol": 1e-7}
    ).x
    weights = weights.reshape(len(table), -1).T / np.r_[basis.unit, 1][:, None]
    return LinearRule(study.indicators, basis.centre, np.ascontiguousarray(weights))


def tree(depth: int, coarse: bool) -> Fit:
    """The exact best tree. If `coarse`, the best that cuts only at a few quantiles of a few
    columns, in linear time."""

    def fit(study: Study, matrix: Floats, scores: Floats, mask: Bools | None) -> Rule:
        features = np.array(study.indicators(matrix), order="C")
        kept = np.arange(features.shape[1])
        if coarse:
            features, kept = _coarsened(features, scores)
        cuts = sum(len(np.unique(column)) ** 0.6 for column in features.T)
        if cuts ** max(depth - 1, 0) * features.size * scores.shape[1] > MOST_TREE_STEPS:
            raise InputError(
                f"an exact tree of depth {depth} on this log would take hours; lower depth, or "
                "round the columns"
            )
        fallback = np.argsort(np.argsort(scores.mean(axis=0), kind="stable")) / scores.shape[1]
        if mask is not None:
            scores = np.where(
                mask,
                scores,
                arrays.pick(scores, np.where(mask, fallback, -1).argmax(axis=1))[:, None],
            )
        nodes = _core.best_tree(features, np.ascontiguousarray(scores), depth, study.threads.runner)
        columns = np.array([-1 if feature is None else feature for feature, _ in nodes], np.intp)
        values = np.array([value for _, value in nodes])
        if coarse:
            # Rows were rounded up to a quantile, so the cut lies at the quantile below the
            # midpoint.
            for node in np.flatnonzero(columns >= 0):
                rounded = features[:, columns[node]]
                values[node] = rounded[rounded <= values[node]].max()
        return TreeRule(
            study.indicators, np.where(columns < 0, -1, kept[columns]), values, fallback
        )

    return fit


def _coarsened(features: Floats, scores: Floats) -> tuple[Floats, Ints]:
    """The columns along which the actions' scores part most, rounded up to quantiles; and their
    positions."""
    centred = scores - scores.mean(axis=1, keepdims=True)
    centred -= centred.mean(axis=0)
    rounded, promise = np.array(features.T, order="C"), np.zeros(features.shape[1])
    for j, column in enumerate(rounded):
        ordered = np.sort(column)
        if len(values := np.unique(ordered)) > QUANTILES:
            values = np.unique(
                ordered[np.arange(1, QUANTILES + 1) * (len(ordered) - 1) // QUANTILES]
            )
        bins = np.searchsorted(values, column)
        column[:] = values[bins]
        if len(rounded) > MOST_COARSE_COLUMNS:
            sums = np.cumsum([np.bincount(bins, score) for score in centred.T], axis=1)
            promise[j] = np.square(sums).sum(axis=0).max()
    kept = np.sort(np.argsort(-promise, kind="stable")[:MOST_COARSE_COLUMNS])
    return np.ascontiguousarray(rounded[kept].T), kept


def regressor(model: Any) -> Fit:
    def fit(study: Study, matrix: Floats, scores: Floats, mask: Bools | None) -> Rule:
        features, models = study.indicators(matrix), []
        for action, column in enumerate(scores.T):
            rows = slice(None) if mask is None or mask[:, action].sum() < 50 else mask[:, action]
            try:
                models.append(
                    fresh_copy(model, study.settings.seed).fit(features[rows], column[rows])
                )
            except ValueError as error:
                raise InputError(f"policy_class failed to fit: {error}") from error
        return RegressorRule(study.indicators, models)

    return fit


def smooth(study: Study, matrix: Floats, scores: Floats, mask: Bools | None) -> Rule:
    """A ridge regression of the scores on the default model's basis."""
    from sklearn.linear_model import Ridge

    centred = scores - scores.mean(axis=1, keepdims=True)
    return RegressorRule(study.basis, [Ridge(3.0, copy_X=False).fit(study.basis(matrix), centred)])
