"""Whether the context predicts where an action was possible. If not, a column is probably missing.

Each row gives *evidence* of support whose mean is 1 where the action was possible and 0 where not:
the support itself if it is known, and otherwise one over the propensity where the action was
played. If support is a function of the context, the evidence averages 1 right beside supported
rows, and wherever a classifier is surest.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from opebounds.estimation.study import Study
from opebounds.geometry.index import Index
from opebounds.geometry.metric import Distance
from opebounds.inputs import arrays
from opebounds.inputs.arrays import Bools, Floats, Ints
from opebounds.models.propensities import logit
from opebounds.parallel import serial_blas

MOST_ROWS = 12_000
MOST_TRAINING_ROWS = 4_000
RING = 32
SURE = 4.5
"""Standard errors, enough that many actions and several tests seldom raise a false alarm."""


def seem_to_lack_a_column(study: Study, actions: Sequence[int]) -> list[int]:
    """Those of the actions whose support the context does not predict."""
    log = study.log
    if log.random_support or (log.support is None and log.propensity is None) or not actions:
        return []
    sample = study.once("check sample", lambda: _Sample(study))

    def check(action: int) -> bool:
        # Actions with the same support share one check.
        key = action if log.support is None else arrays.digest(log.support[sample.rows, action])
        return study.once(("missing column", key), lambda: _check(sample, *sample.evidence(action)))

    with serial_blas():
        return [action for action in actions if check(action)]


class _Sample:
    """The rows behind the checks, and what all actions' checks share."""

    def __init__(self, study: Study) -> None:
        self.log, self.basis, self._runner = study.log, study.basis, study.threads.runner
        self.rows = _independent_rows(study)
        self.knows_support = self.log.support is not None

    def evidence(self, action: int) -> tuple[Bools, Floats]:
        log, rows = self.log, self.rows
        if log.support is not None:
            return log.support[rows, action], log.support[rows, action].astype(float)
        assert log.propensity is not None
        seen = log.played[rows] == action
        inverse = 1 / log.propensity[rows]
        # Among many actions every weight is heavy, and capping those would look like a shortfall.
        usual = float(np.median(inverse[seen])) if seen.any() else 0.0
        return seen, seen * np.minimum(inverse, max(math.sqrt(len(log)), 10 * usual))

    @cached_property
    def points(self) -> Floats:
        return self.basis.standardised(self.log.context[self.rows])

    @cached_property
    def index(self) -> Index:
        width = self.points.shape[1]
        distance = Distance("euclidean", (1.0,) * width, "." * width, 1.0)
        return Index(self.points, distance, self._runner)

    @cached_property
    def features(self) -> Floats:
        return self.basis(self.log.context[self.rows])


def _check(sample: _Sample, seen: Bools, evidence: Floats) -> bool:
    gap, error = _shortfall(evidence)
    if seen.sum() < 20 or gap <= 2 * error or (sample.knows_support and (~seen).sum() < 20):
        return False
    near = _beside_supported(sample, seen, evidence)
    if near is not None:
        return near
    share = (1 - gap) * (1 if sample.knows_support else 0.6)
    return all(_exceeds(evidence[top], 0.35 * gap) for top in _surest(sample, seen, share))


def _independent_rows(study: Study) -> Ints:
    """A sample with one row for each cluster, whose rows would share a missing column's value."""
    rows = study.rng("check").permutation(len(study.log))
    if study.log.cluster is not None:
        rows = rows[np.sort(np.unique(study.log.cluster[rows], return_index=True)[1])]
    return rows[: MOST_ROWS * (1 if study.log.support is not None else 4)]


def _shortfall(evidence: Floats) -> tuple[float, float]:
    """How far the mean lies below 1, and its standard error."""
    return 1 - float(evidence.mean()), float(evidence.std()) / math.sqrt(len(evidence))


def _exceeds(evidence: Floats, least: float) -> bool:
    gap, error = _shortfall(evidence)
    # Heavy evidence that happens not to turn up would look like a shortfall with a small error.
    error = max(
        error, math.sqrt(max(float(evidence.max()) - 1, 0) * max(gap, 0) / len(evidence) / 4)
    )
    return gap > least and gap > SURE * error


def _beside_supported(sample: _Sample, seen: Bools, evidence: Floats) -> bool | None:
    """Along a clean edge the shortfall shrinks with the distance. None if distances cannot tell."""
    anchors = np.flatnonzero(seen)[: 1000 if sample.knows_support else 6000]
    k = min(RING + 1, len(seen))
    parts = list(sample.index.neighbours(sample.points[anchors], k, approximate=True))
    near, distance = (np.concatenate([part[i] for part in parts]) for i in (1, 2))
    first = np.where(near[:, 0] == anchors, near[:, 1], near[:, 0])
    # Neighbours that several anchors share count once.
    close = evidence[np.unique(first)]
    overall, (close_gap, close_error) = 1 - evidence.mean(), _shortfall(close)
    ring_gap = 1 - evidence[near[:, k // 2 :]].mean()
    resolved = distance[:, 1].mean() <= 0.4 * distance[:, k // 2 :].mean()
    if (
        resolved
        and _exceeds(close, 0.05 * overall)
        and close_gap - 2 * close_error > 0.6 * ring_gap
    ):
        return True
    return False if close_gap + 2 * close_error < 0.3 * overall else None


def _surest(sample: _Sample, seen: Bools, share: float) -> Iterator[Ints]:
    """For each of a few classifiers, the rows that it ranks highest without having seen them."""
    features = sample.features
    linear = features[:, : len(sample.basis.centre)]

    def tree(x: Floats, y: Bools) -> Any:
        from sklearn.tree import DecisionTreeClassifier

        return DecisionTreeClassifier(max_depth=6, min_samples_leaf=5, random_state=0).fit(x, y)

    def sharp(x: Floats, y: Bools) -> Any:
        return logit(x, y.astype(np.intp), 100.0)

    fold = np.arange(len(seen)) % 3
    for fit, x in ((sharp, linear), (tree, linear), (sharp, features)):
        chosen = []
        for held_out in range(3):
            training, rest = (
                np.flatnonzero(fold != held_out)[:MOST_TRAINING_ROWS],
                np.flatnonzero(fold == held_out),
            )
            if len(np.unique(seen[training])) > 1:
                rest = rest[
                    np.argsort(
                        -fit(x[training], seen[training]).predict_proba(x[rest])[:, 1],
                        kind="stable",
                    )
                ]
            chosen.append(rest[: max(1, int(share * len(rest)))])
        yield np.concatenate(chosen)
