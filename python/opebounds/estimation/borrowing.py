"""Limits on unreached cells that borrow neighbours' rewards, and so need no model to be right.

A neighbour's reward, less L times its distance, has an expectation no higher than the cell's mean,
and so has the low end of the range. Any mix of the two is a valid lower limit, as long as a reward
plays no part in choosing its own weight. The pilot model chooses, from its cross-fitted prediction
at each neighbour, which never saw that neighbour's reward or cluster.
"""

from __future__ import annotations

import math
from functools import partial

import numpy as np

from opebounds.estimation.cache import Cache
from opebounds.estimation.donors import Donors, Search, fall, residual_variance
from opebounds.estimation.intervals import LOWER, UPPER, Scores
from opebounds.estimation.neighbour_count import Trial
from opebounds.estimation.study import Study
from opebounds.estimation.weighting import Cells, Split
from opebounds.inputs import arrays
from opebounds.inputs.arrays import Floats, Ints

SEARCHED = 8
CHEAP_PAIRS = 1 << 17
"""Past this many pairs of a cell and a neighbour, each cell takes `SEARCHED` neighbours from a
random share of the rows. Together the cells then spread their weight as widely as with more
neighbours."""


class Borrowing:
    def __init__(self, split: Split, approximate: bool, scratch: Cache) -> None:
        self.split, self.study, self._scratch = split, split.study, scratch
        self._search = Search(split.study, split.blind, approximate)
        self._trials: dict[tuple[int, ...], Trial] = {}

    def scores(self, lipschitz: Floats, z: float) -> tuple[Scores, Scores]:
        """The unreached part of the lower and of the upper limit."""
        tallies = [_Tally(self.study, side) for side in (LOWER, UPPER)]
        # Monotone columns give each side neighbours of its own.
        for together in (
            [tallies[:1], tallies[1:]] if self.study.space.distance.monotone else [tallies]
        ):
            self._fill(together, lipschitz, z)
        return tallies[0].scores(), tallies[1].scores()

    def _fill(self, tallies: list[_Tally], lipschitz: Floats, z: float) -> None:
        study = self.study
        lends = [
            cells
            for cells in self.split.cells
            if study.can_bound(cells.action, lipschitz[cells.action])
        ]
        k, borrowers = self._choose(tallies, lends, lipschitz, z) if lends else (0, [])
        shares = (
            1
            if sum(len(cells.rows) for cells in lends) * k <= CHEAP_PAIRS
            else max(1, k // SEARCHED)
        )
        for cells in self.split.cells:
            borrowing = borrowers if study.can_bound(cells.action, lipschitz[cells.action]) else []
            for tally in tallies:
                if tally not in borrowing:
                    tally.fall_back(cells)
            if not borrowing:
                continue
            donors, upper = (
                Donors.of(study, study.space.family(cells.action)),
                borrowing[0].side * cells.sign == UPPER,
            )
            search = partial(
                self._search.nearest, cells.rows, cells.action, k // shares, upper, shares
            )
            key = (
                "neighbours",
                cells.name,
                self.split.blind,
                k,
                shares,
                upper and study.space.distance.monotone,
            )
            for places, near, distance in self._scratch.pieces(
                key, search, 16 * len(cells.rows) * (k // shares + 1)
            ):
                cost = fall(lipschitz[cells.action], distance)
                for tally in borrowing:
                    tally.borrow(cells, places, donors, near, cost)

    def _choose(
        self, tallies: list[_Tally], lends: list[Cells], lipschitz: Floats, z: float
    ) -> tuple[int, list[_Tally]]:
        """The number of neighbours, and the limits that gain by borrowing at all."""
        key = (tallies[0].side, *(cells.action for cells in lends))
        if key not in self._trials:
            self._trials[key] = Trial(self.split, self._search, lends, tallies[0].side)
        trial = self._trials[key]
        losses = [trial.losses(lipschitz, tally.side, z) for tally in tallies]
        best = int(np.argmin(sum(np.minimum(*pair) for pair in losses)))
        gaining = [
            t for t, (each, without) in zip(tallies, losses, strict=True) if each[best] < without
        ]
        return int(trial.choices[best]), gaining


class _Tally:
    """One limit's scores, as cells are added."""

    def __init__(self, study: Study, side: int) -> None:
        self.study, self.side = study, side
        self.own = np.zeros(len(study.log))
        self.lent: dict[int, Floats] = {}

    def _end(self, cells: Cells) -> float:
        return self.study.settings.mean_range[self.side * cells.sign == UPPER]

    def _add(self, cells: Cells, places: arrays.Rows, limits: Floats | float) -> None:
        rows, mass = cells.rows[places], cells.mass[places]
        if not np.isfinite(limits).all():
            counted = self.study.inference.weights[rows] > 0
            self.own[rows[counted & ~np.isfinite(limits)]] = -self.side * math.inf
            limits = np.where(np.isfinite(limits), limits, 0)
        self.own[rows] += mass * limits

    def fall_back(self, cells: Cells) -> None:
        self._add(cells, slice(None), self._end(cells))

    def borrow(self, cells: Cells, places: Ints, donors: Donors, near: Ints, cost: Floats) -> None:
        turn, shares = self.side * cells.sign, donors.shares(near)
        cones, end = (turn * donors.pilot)[near] - cost, turn * self._end(cells)
        self._add(cells, places, turn * np.einsum("ij->i", shares * np.maximum(cones, end)))
        mass = cells.mass[places] * self.study.inference.weights[cells.rows[places]]
        if donors.family not in self.lent:
            self.lent[donors.family] = np.zeros(len(donors.first))
        np.add.at(
            self.lent[donors.family],
            near.ravel(),
            ((cones > end) * (mass[:, None] * shares)).ravel(),
        )

    def scores(self) -> Scores:
        study = self.study
        if not self.lent:
            return Scores(self.own, np.zeros(len(self.own)))
        weight, lent = np.zeros((2, len(self.own)))
        for family, total in self.lent.items():
            donors = Donors.of(study, family)
            weight[donors.rows] = (total / donors.count)[donors.donor_of_row]
            lent[donors.rows] = study.log.reward[donors.rows] - donors.pilot[donors.donor_of_row]
        lent *= weight
        unseen = residual_variance(study) * np.square(weight).sum() - np.square(lent).sum()
        return Scores(self.own, np.zeros(len(self.own)), lent, weight, max(float(unseen), 0.0))
