"""Models of the mean reward, one for each action, fitted on any set of folds and remembered."""

from __future__ import annotations

from abc import ABC, abstractmethod
from functools import cached_property
from typing import Any

import numpy as np

from opebounds.errors import InputError
from opebounds.inputs import arrays
from opebounds.inputs.arrays import Floats, Ints, Rows
from opebounds.inputs.log import Log
from opebounds.inputs.policies import STORED_CELLS
from opebounds.models.basis import Indicators
from opebounds.models.folds import Folds

Training = tuple[int, ...]
"""The folds that a model learns from."""

FEW_ROWS = 50
"""A user's model that refuses fewer rows than this is replaced by their mean."""


class Outcomes(ABC):
    """Predictions of a target, which is usually the reward, held within the range of its mean."""

    def __init__(self, log: Log, folds: Folds, target: Floats, limits: tuple[float, float]) -> None:
        self.log, self.folds, self.target, self.limits = log, folds, target, limits
        self.notes: dict[str, None] = {}
        self._pooled: dict[Training, float] = {}
        self._small = len(log) * len(log.actions) <= STORED_CELLS

    @abstractmethod
    def _predict(self, rows: Ints, actions: Ints, training: Training) -> Floats: ...

    def predict(self, rows: Ints, actions: Ints, training: Training) -> Floats:
        """A table with a column for each of the actions."""
        table = self._predict(rows, actions, training)
        return np.clip(table, *self.limits, out=table)

    def pooled_mean(self, training: Training) -> float:
        """The stand-in for an action that these folds never played."""
        if training not in self._pooled:
            seen = self.target[np.isin(self.folds.of_row, training)]
            self._pooled[training] = float(seen.mean() if len(seen) else self.target.mean())
        return self._pooled[training]

    def fitted(self, rows: Ints, action: int) -> Floats:
        """Predictions of one action's model of all rows: one smooth function."""
        return self.predict(rows, np.array([action]), self.folds.every)[:, 0]

    def fitted_table(self, rows: slice) -> Floats:
        return self._fitted_table[rows] if self._small else self._table(rows, crossed=False)

    def crossed_table(self, rows: Rows) -> Floats:
        """Predictions for each row from models that did not see its fold."""
        return self._crossed_table[rows] if self._small else self._table(rows, crossed=True)

    @cached_property
    def crossed(self) -> Floats:
        """The same, for the action that each row played."""
        if self._small:
            return arrays.pick(self._crossed_table, self.log.played)
        out = np.empty(len(self.log))
        for action, rows in enumerate(self.folds.by_action):
            out[rows] = self._crossed(rows, np.array([action]))[:, 0]
        return out

    @cached_property
    def _fitted_table(self) -> Floats:
        return self._table(slice(None), crossed=False)

    @cached_property
    def _crossed_table(self) -> Floats:
        return self._table(slice(None), crossed=True)

    def _table(self, rows: Rows, *, crossed: bool) -> Floats:
        chosen = np.arange(*rows.indices(len(self.log))) if isinstance(rows, slice) else rows
        actions = np.arange(len(self.log.actions))
        if crossed:
            return self._crossed(chosen, actions)
        return self.predict(chosen, actions, self.folds.every)

    def _crossed(self, rows: Ints, actions: Ints) -> Floats:
        table = np.empty((len(rows), len(actions)))
        for fold, part in enumerate(self.folds.split(rows)):
            if len(part):
                table[part] = self.predict(rows[part], actions, self.folds.without(fold))
        return table


def check_model(model: Any, name: str) -> None:
    if isinstance(model, type) or not (hasattr(model, "fit") and hasattr(model, "predict")):
        raise InputError(f"{name} is {model!r}; expected a scikit-learn regressor or classifier")


def fresh_copy(model: Any, seed: int) -> Any:
    """An unfitted copy, seeded wherever the user left it unseeded."""
    from sklearn.base import clone

    copy = clone(model, safe=False)
    if hasattr(copy, "get_params"):
        unseeded = [
            k for k, v in copy.get_params().items() if k.endswith("random_state") and v is None
        ]
        copy.set_params(**dict.fromkeys(unseeded, seed))
    return copy


class UserOutcomes(Outcomes):
    """Copies of a user's scikit-learn model."""

    def __init__(
        self,
        log: Log,
        folds: Folds,
        target: Floats,
        limits: tuple[float, float],
        model: Any,
        indicators: Indicators,
        seed: int,
    ) -> None:
        super().__init__(log, folds, target, limits)
        self._model, self._indicators, self._seed = model, indicators, seed
        self._fits: dict[tuple[int, Training], Any] = {}

    def _features(self, rows: Ints) -> Any:
        # A pipeline may pick and encode columns itself. Any other model needs numbers.
        if hasattr(self._model, "steps") and not self._needs_numbers:
            return self.log.reader.contexts.as_given(rows)
        return self._indicators(self.log.context[rows])

    @cached_property
    def _needs_numbers(self) -> bool:
        """Whether a pipeline would meet text that none of its steps encodes."""
        encodes = any(
            hasattr(step, "transformers") or type(step).__name__.endswith("Encoder")
            for _, step in self._model.steps
        )
        return len(self._indicators.columns) > 0 and not encodes

    def _fit(self, action: int, training: Training) -> Any:
        """A fitted model, or a constant."""
        played = self.folds.by_action[action]
        rows = played[np.isin(self.folds.of_row[played], training)]
        target = self.target[rows]
        if not len(rows) or target.min() == target.max():
            return float(target[0]) if len(rows) else self.pooled_mean(training)
        model, features = fresh_copy(self._model, self._seed), self._features(rows)
        try:
            model.fit(features, target)
            if len(rows) < FEW_ROWS:
                _means(model, features)
        except ValueError as error:
            label = self.log.actions[action]
            if len(rows) >= FEW_ROWS:
                raise InputError(f"outcome_model failed on action {label!r}: {error}") from error
            self.notes[
                f"outcome_model refused the few rows of {label!r}; their mean stands in."
            ] = None
            return float(target.mean())
        return model

    def _predict(self, rows: Ints, actions: Ints, training: Training) -> Floats:
        table, features = np.empty((len(rows), len(actions))), self._features(rows)
        for column, action in enumerate(actions.tolist()):
            if (action, training) not in self._fits:
                self._fits[action, training] = self._fit(action, training)
            fit = self._fits[action, training]
            table[:, column] = fit if isinstance(fit, float) else _means(fit, features)
        if not np.isfinite(table).all():
            raise InputError("outcome_model predicted a value that is not a finite number")
        return table


def _means(model: Any, features: Any) -> Any:
    if hasattr(model, "predict_proba"):
        return model.predict_proba(features) @ np.asarray(model.classes_, np.float64)
    return np.ravel(model.predict(features))
