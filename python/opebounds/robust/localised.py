"""LDR²OPE, the localised doubly robust estimator of Kallus, Mao, Wang and Zhou."""

from __future__ import annotations

import math

import numpy as np

from opebounds.estimation.weighting import Split
from opebounds.inputs import arrays
from opebounds.robust.kl import Atoms


def localised(split: Split, radius: float) -> tuple[float, float] | None:
    """The value and its standard error, or None where the moment equation has no root."""
    from scipy.optimize import brentq

    study = split.study
    log, folds, inference = study.log, study.folds, study.inference
    masses = inference.weights * split.weight
    whole = Atoms(log.reward, masses).solve(radius)
    if not whole.alpha:
        return None
    # Measured from the pilot's value in units of its temperature, so that nothing overflows.
    r = np.maximum((log.reward - whole.value) / whole.alpha, -100)
    corrections, actions = np.zeros((2, len(log))), np.arange(len(log.actions))
    for fold, rows in enumerate(folds.rows):
        others = folds.of_row != fold
        if not masses[others].any():
            return None
        pilot = Atoms(r[others], masses[others]).solve(radius).alpha or 1.0
        for power, correction in enumerate(corrections):
            target = r**power * np.exp(np.minimum(-r / pilot, 100))
            model = study.regress(target, (-math.inf, math.inf))
            for block in arrays.blocks(len(rows), len(actions)):
                part = rows[block]
                table = model.predict(part, actions, folds.without(fold))
                direct = np.einsum(
                    "ij,ij->i", split.contrast.policy.take(part).block(slice(0, len(part))), table
                )
                correction[part] = direct - split.weight[part] * arrays.pick(
                    table, log.played[part]
                )

    def scores(alpha: float) -> arrays.Floats:
        weighted = split.weight * np.exp(-r / alpha)
        return np.asarray(np.array([weighted, weighted * r]) + corrections)

    def slope(alpha: float) -> float:
        w0, w1 = (inference.mean(score) for score in scores(alpha))
        return -math.log(w0) - w1 / (alpha * w0) - radius if w0 > 0 else math.nan

    for factor in (1.2, 1.6, 2.5):
        if slope(1 / factor) * slope(factor) < 0:
            alpha = brentq(slope, 1 / factor, factor)
            first = scores(alpha)[0]
            w0 = inference.mean(first)
            error = alpha / w0 * math.sqrt(inference.variance(first))
            return whole.value - whole.alpha * alpha * (math.log(w0) + radius), whole.alpha * error
    return None
