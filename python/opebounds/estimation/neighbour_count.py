"""How many neighbours to borrow from: the least predicted bias plus margin, on a sample of
cells."""

from __future__ import annotations

import math

import numpy as np

from opebounds.estimation.donors import Donors, Search, fall, residual_variance
from opebounds.estimation.intervals import LOWER, UPPER
from opebounds.estimation.weighting import Cells, Split
from opebounds.inputs.arrays import Floats

MOST_NEIGHBOURS = 256
FEWEST_CELLS = 384


class Trial:
    """A sample of cells with their nearest donors. Places past the last donor have a count of 0."""

    def __init__(self, split: Split, search: Search, lends: list[Cells], side: int) -> None:
        self.study = study = split.study
        # In an order that swapping the policies leaves alone, so that the result mirrors exactly.
        lends = sorted(lends, key=lambda cells: (cells.action, cells.rows[0]))
        ends = np.cumsum([0] + [len(cells.rows) for cells in lends])
        size = min(int(ends[-1]), max(FEWEST_CELLS, int(ends[-1]) // 2000))
        picks = np.sort(study.rng("trial").choice(ends[-1], size, replace=False))
        self.fraction = size / ends[-1]
        self.action, self.sign = np.zeros((2, size), np.intp)
        self.mass, self.pilot = np.zeros((2, size))
        self.distance, self.count = np.zeros((2, size, MOST_NEIGHBOURS))
        rows = np.zeros((size, MOST_NEIGHBOURS), np.intp)
        weights = study.inference.weights * (split.weight - split.contrast.less_logged)
        donor_count, donor_weight = np.ones(len(weights)), np.zeros(len(weights))
        most, at = 1, 0
        for cells, start, own in zip(
            lends, ends, np.split(picks, np.searchsorted(picks, ends[1:-1])), strict=False
        ):
            if not len(own):
                continue
            donors = Donors.of(study, study.space.family(cells.action))
            donor_count[donors.first] = donors.count
            donor_weight[donors.first] = (
                np.bincount(donors.donor_of_row, weights[donors.rows]) / donors.count
            )
            asking, mass = cells.rows[own - start], cells.mass[own - start]
            for places, near, distance in search.nearest(
                asking, cells.action, MOST_NEIGHBOURS, side * cells.sign == UPPER
            ):
                here, k = slice(at, at + len(places)), near.shape[1]
                self.action[here], self.sign[here] = cells.action, cells.sign
                self.mass[here] = mass[places] * study.inference.weights[asking[places]]
                self.pilot[here] = donors.pilot[near[:, 0]]
                self.distance[here, :k], self.count[here, :k] = distance, donors.count[near]
                rows[here, :k] = donors.first[near]
                at, most = here.stop, max(most, k)
        self.choices = 2 ** np.arange((most - 1).bit_length() + 1)
        met = np.bincount(rows.ravel(), minlength=len(weights)) > 0
        self.donor = (np.cumsum(met) - 1)[rows]
        self.donor_count, self.donor_weight = donor_count[met], donor_weight[met]
        self.reached_squares = float(np.square(weights).sum())
        self.totals = np.cumsum(self.count, axis=1)[:, self.choices - 1]

    def losses(self, lipschitz: Floats, side: int, z: float) -> tuple[Floats, float]:
        """How far the limit should fall short for each of `choices`, and with the range alone."""
        low, high = self.study.settings.mean_range
        cost = fall(lipschitz[self.action][:, None], self.distance)
        room = np.where(side * self.sign == LOWER, self.pilot - low, high - self.pilot)
        size = self.mass * self.sign / self.fraction / len(self.study.log)
        loss = np.minimum(cost, room[:, None])
        loss[np.isinf(loss)] = 0
        mean_loss = np.cumsum(loss * self.count, axis=1)[:, self.choices - 1] / self.totals
        bias = np.einsum("i,ij->j", size, mean_loss)
        used = self.count * (cost < room[:, None])
        margins = [
            z * self._error(used[:, :k], self.totals[:, i]) for i, k in enumerate(self.choices)
        ]
        if np.isinf(room).any():
            return bias + margins, math.inf
        return bias + margins, float((size * room).sum()) + z * self._error(
            used[:, :0], self.totals[:, 0]
        )

    def _error(self, used: Floats, totals: Floats) -> float:
        """The limit's standard error, if rewards had one variance throughout."""
        k = used.shape[1]
        lent = used * (self.mass / totals)[:, None]
        summed = np.bincount(self.donor[:, :k].ravel(), lent.ravel(), len(self.donor_count))
        # The sample holds a fraction of the single cells, and the square of it of their pairs.
        alone = float((lent * lent / np.maximum(self.count[:, :k], 1)).sum())
        pairs = float((summed * summed / self.donor_count).sum()) - alone
        with_own = 2 * float((summed * self.donor_weight).sum())
        squares = (
            self.reached_squares + pairs / self.fraction**2 + (alone + with_own) / self.fraction
        )
        return math.sqrt(residual_variance(self.study) * max(squares, 0)) / len(self.study.log)
