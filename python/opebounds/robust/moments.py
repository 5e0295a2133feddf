"""Two regressions that serve every radius.

The transform behind a robust value changes with the radius, but is always close to a mix of the
reward and one exponential of it. Regressing those two once gives a doubly robust estimate for a
whole continuum of radii, in linear time.
"""

from __future__ import annotations

import math

import numpy as np

from opebounds.estimation.study import Study
from opebounds.estimation.weighting import Split
from opebounds.inputs.arrays import Floats, Rows


class Moments:
    def __init__(self, study: Study) -> None:
        self.study = study
        reward = study.log.reward
        self._centre, self._unit = float(reward.mean()), float(reward.std()) or 1.0
        z = (reward - self._centre) / self._unit
        self.targets = np.array([z, np.exp(-0.5 * np.maximum(z, -6))])
        self._curved = study.regress(self.targets[1], (0.0, math.exp(3)))

    @classmethod
    def of(cls, study: Study) -> Moments:
        return study.once("moments", lambda: cls(study))

    def predictions(self, rows: Rows) -> Floats:
        """Each target's cross-fitted table."""
        linear = (self.study.outcomes.crossed_table(rows) - self._centre) / self._unit
        return np.array([linear, self._curved.crossed_table(rows)])

    def corrections(self, split: Split) -> Floats:
        """For each target, what the doubly robust score adds to the weighted one. Its mean is near
        0."""
        linear = split.correction(self.study.outcomes) - self._centre * split.correction(None)
        return np.array([linear / self._unit, split.correction(self._curved)])

    def project(self, values: Floats, masses: Floats) -> tuple[float, Floats]:
        """The mix of 1 and the targets that is nearest to the values."""
        mean, centred, covariance = _spread(self.targets, masses)
        slopes = np.linalg.lstsq(
            covariance, np.einsum("ij,j->i", centred, masses * values), rcond=1e-10
        )[0]
        return float((masses * values).sum() - slopes @ mean), slopes

    def tilt(self, masses: Floats, goal: Floats) -> Floats:
        """The nearest masses under which the targets have these means; unchanged if there are
        none."""
        tilted, exponent = masses, np.zeros(len(masses))
        for _ in range(25):
            mean, centred, covariance = _spread(self.targets, tilted)
            step = np.linalg.lstsq(covariance, goal - mean, rcond=1e-10)[0]
            change = np.einsum("i,ij->j", step, centred)
            if (size := float(np.abs(change[masses > 0]).max())) < 1e-9:
                return tilted if np.abs(exponent[masses > 0]).max() < 5 else masses
            exponent += change / max(size, 1)
            tilted = masses * np.exp(np.minimum(exponent, 50))
            tilted /= tilted.sum()
        return masses


def _spread(targets: Floats, masses: Floats) -> tuple[Floats, Floats, Floats]:
    mean = np.einsum("ij,j->i", targets, masses)
    centred = targets - mean[:, None]
    return mean, centred, np.einsum("ij,kj->ik", centred * masses, centred)
