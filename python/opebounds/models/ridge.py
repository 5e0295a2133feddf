"""The default outcome model: ridge regression on a smooth basis.

One pass gives each action's sums of products in each fold. Any set of folds is then fitted from
those sums alone, so cross-fitting costs no further pass. The penalty maximises the marginal
likelihood.
"""

from __future__ import annotations

from functools import cached_property

import numpy as np

from opebounds.inputs import arrays
from opebounds.inputs.arrays import Floats, Ints
from opebounds.inputs.log import Log
from opebounds.models.basis import Basis
from opebounds.models.folds import Folds
from opebounds.models.outcomes import Outcomes, Training
from opebounds.parallel import Threads

PENALTIES = np.geomspace(1e-4, 1e6, 41)
CHUNK = 2048
"""Rows whose features stay in the processor's cache."""
TASK = 16 * CHUNK


class RidgeOutcomes(Outcomes):
    def __init__(
        self,
        log: Log,
        folds: Folds,
        target: Floats,
        limits: tuple[float, float],
        basis: Basis,
        threads: Threads,
    ) -> None:
        super().__init__(log, folds, target, limits)
        self._basis, self._threads = basis, threads
        self._centre = float(target.mean())
        self._unit = float(np.abs(target - self._centre).max()) or 1.0

    def fitted(self, rows: Ints, action: int) -> Floats:
        # The features cost far more than the product, so all actions are predicted together.
        return self._fitted_table[rows, action] if self._small else super().fitted(rows, action)

    @property
    def early(self) -> Training:
        """The first half of the folds."""
        return self.folds.every[: self.folds.count // 2]

    @cached_property
    def _coefficients(self) -> dict[Training, Floats]:
        """For each training in use, a column for each action: its weights, and last its
        intercept."""
        trainings = [self.folds.every, self.early, *map(self.folds.without, self.folds.every)]
        member = np.array(
            [[fold in training for fold in self.folds.every] for training in trainings]
        )
        pooled = (np.array([self.pooled_mean(t) for t in trainings]) - self._centre) / self._unit

        def fit(actions: slice) -> Floats:
            sums = np.stack([self._sums(rows) for rows in self.folds.by_action[actions]], axis=-3)
            return _solve(np.tensordot(member, sums, 1), self._basis.mixing, pooled[:, None])

        count = len(self.log.actions)
        step = max(
            1, min(count * TASK // len(self.log), arrays.BLOCK_CELLS // (8 * len(self._basis) ** 2))
        )
        parts = self._threads.map(fit, [slice(a, a + step) for a in range(0, count, step)])
        solved = np.concatenate(list(parts), axis=1).transpose(0, 2, 1) * self._unit
        solved[:, -1] += self._centre
        return dict(zip(trainings, np.ascontiguousarray(solved), strict=True))

    def _sums(self, rows: Ints) -> Floats:
        """For each fold, the products of the features, 1 and the target, summed over its rows."""
        size = len(self._basis) + 2
        sums = np.zeros((self.folds.count, size, size))
        for start in range(0, len(rows), TASK):
            parts = self.folds.split(rows[start : start + TASK])
            ordered = rows[start:][np.concatenate(parts)]
            table = np.empty((size, len(ordered)))
            for i in range(0, len(ordered), CHUNK):
                table[:-2, i : i + CHUNK] = self._basis(self.log.context[ordered[i : i + CHUNK]]).T
            table[-2], table[-1] = 1.0, (self.target[ordered] - self._centre) / self._unit
            for total, part in zip(
                sums, np.split(table, np.cumsum([len(p) for p in parts]), axis=1), strict=False
            ):
                total += part @ part.T
        return sums

    def _predict(self, rows: Ints, actions: Ints, training: Training) -> Floats:
        coefficients = self._coefficients[training][:, actions]
        table = np.empty((len(rows), len(actions)))

        def fill(start: int) -> None:
            for i in range(start, min(start + TASK, len(rows)), CHUNK):
                features = self._basis(self.log.context[rows[i : i + CHUNK]])
                table[i : i + CHUNK] = features @ coefficients[:-1] + coefficients[-1]

        list(self._threads.map(fill, range(0, len(rows), TASK)))
        return table


def _solve(sums: Floats, mixing: Floats, fallback: Floats) -> Floats:
    """Ridge coefficients and intercepts from a stack of sums of products."""
    count = sums[..., -2, -2]
    means = sums[..., -2, :] / np.maximum(count, 1)[..., None]
    scatter = sums - count[..., None, None] * means[..., :, None] * means[..., None, :]
    spectrum, axes = np.linalg.eigh(mixing.T @ scatter[..., :-2, :-2] @ mixing)
    spectrum = np.maximum(spectrum, 0)[..., None, :]
    moments = (scatter[..., -1:, :-2] @ mixing) @ axes
    shrunk = moments / (spectrum + PENALTIES[:, None])
    total = scatter[..., -1, -1][..., None]
    residual = np.maximum(total - (shrunk * moments).sum(axis=-1), 1e-12 * np.abs(total) + 1e-300)
    cost = np.maximum(count - 3, 0)[..., None] * np.log(residual)
    cost += np.log1p(spectrum / PENALTIES[:, None]).sum(axis=-1)
    best = np.take_along_axis(shrunk, cost.argmin(axis=-1)[..., None, None], axis=-2)
    weights = (best @ axes.swapaxes(-1, -2) @ mixing.T)[..., 0, :]
    level = np.where(count > 0, means[..., -1], fallback)
    intercept = level - (weights * means[..., :-2]).sum(axis=-1)
    return np.concatenate([weights, intercept[..., None]], axis=-1)
