"""The played rows that lend their rewards to cells nearby."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from opebounds.estimation.study import Study
from opebounds.geometry.index import Index, label_duplicates
from opebounds.inputs.arrays import Floats, Ints


@dataclass(frozen=True)
class Donors:
    """A family's played rows. Rows at one point and in one fold act as one donor."""

    family: int
    rows: Ints
    donor_of_row: Ints
    first: Ints
    """A row of each donor. Donors are shuffled, so that ties never follow the order of the log."""
    count: Floats
    pilot: Floats

    @classmethod
    def of(cls, study: Study, family: int) -> Donors:
        def group() -> Donors:
            rows = study.rng(f"donors {family}").permutation(study.played(family))
            points = study.space.locate(rows, study.log.played[rows])
            keys = np.column_stack([points, study.folds.of_row[rows]])
            labels, firsts = label_duplicates(keys, study.threads.runner)
            counts = np.bincount(labels).astype(float)
            return cls(
                family, rows, labels, rows[firsts], counts, study.pilot.crossed[rows[firsts]]
            )

        return study.once(("donors", family), group)

    def shares(self, near: Ints) -> Floats | float:
        """Each neighbour's part in a cell's limit."""
        if len(self.first) == len(self.rows):
            return 1 / int(near.shape[1])
        counts = self.count[near]
        return np.asarray(counts / counts.sum(axis=1, keepdims=True))

    def index(self, study: Study, chosen: Ints, name: tuple[int, ...]) -> Index:
        rows = self.first[chosen]
        key = ("donors", self.family, *name)
        return study.index(key, len(rows), lambda: study.space.locate(rows, study.log.played[rows]))


@dataclass(frozen=True)
class Search:
    """How cells find their donors."""

    study: Study
    other_folds: bool
    """Whether donors must come from other folds, as where a cell's mass depends on its row's
    action."""
    approximate: bool

    def nearest(
        self, rows: Ints, action: int, k: int, upper: bool, shares: int = 1
    ) -> Iterator[tuple[Ints, Ints, Floats]]:
        """In pieces: places among the rows, their nearest donors, and the distances.

        With several `shares`, each row searches just one random share of the donors.
        """
        study, donors = self.study, Donors.of(self.study, self.study.space.family(action))
        folds = (
            enumerate(study.folds.split(rows)) if self.other_folds else [(-1, np.arange(len(rows)))]
        )
        donor_fold = study.folds.of_row[donors.first]
        for fold, places in folds:
            allowed = np.flatnonzero(donor_fold != fold)
            if not len(allowed):
                yield (
                    places,
                    np.zeros((len(places), 1), np.intp),
                    np.full((len(places), 1), math.inf),
                )
                continue
            parts = max(1, min(shares, len(allowed) // k))
            for part in range(min(parts, len(places))):
                chosen, asking = allowed[part::parts], places[part::parts]
                index = donors.index(study, chosen, (fold, part, parts))
                queries, count = study.space.locate(rows[asking], action), min(k, len(chosen))
                for block, near, distance in index.neighbours(
                    queries, count, upper=upper, approximate=self.approximate
                ):
                    yield asking[block], chosen[near], distance


def fall(lipschitz: Floats | float, distance: Floats) -> Floats:
    """L times the distance, with infinity times 0 taken as 0."""
    if np.isfinite(lipschitz).all() and np.all(lipschitz):
        return lipschitz * distance
    # An infinite distance stands for no donor at all, which even L = 0 cannot bridge.
    ordinary = (distance > 0) & (distance < math.inf)
    return np.multiply(lipschitz, distance, out=distance.copy(), where=ordinary)


def residual_variance(study: Study) -> float:
    return study.once(
        "noise", lambda: float(np.square(study.log.reward - study.pilot.crossed).mean())
    )
