"""A made-up shop whose truth is known, to show what the bounds are for."""

from __future__ import annotations

import numpy as np
import polars as pl

from opebounds.evaluator import Evaluator
from opebounds.geometry.metric import Metric
from opebounds.inputs.arrays import Floats
from opebounds.inputs.log import Log
from opebounds.results.base import span
from opebounds.storage import replacing

OFFERS = ["no offer", "free shipping", "coupon"]
METRIC = Metric.from_limits({"tenure": (0.03, 1), "basket": (0.002, 10), "device": 0.02})


class Shop:
    """Visits, with coupons only ever offered to newer customers and free shipping on larger
    baskets."""

    def __init__(self, rows: int = 40_000, seed: int = 7) -> None:
        rng = np.random.default_rng(seed)
        tenure, basket = rng.uniform(0, 8, rows).round(2), rng.lognormal(3.7, 0.45, rows).round(2)
        mobile = rng.random(rows) < 0.6
        context = {
            "tenure": tenure,
            "basket": basket,
            "device": np.where(mobile, "mobile", "desktop"),
        }
        self.context = pl.DataFrame(context)
        base = 0.2 + 0.0002 * np.minimum(basket, 150) - 0.02 * mobile
        # A coupon works better and better on loyal customers, until just past where it was tried.
        self.means = np.column_stack(
            [base + 0.005 * tenure, base + 0.06, base + 0.22 - 0.03 * abs(tenure - 5)]
        )
        self.logging = _shares(np.column_stack([np.ones(rows), basket > 30, 1.5 * (tenure < 5)]))
        self.candidate = _shares(
            np.column_stack(
                [np.zeros(rows), 0.15 + 0.7 * (tenure < 1.5), 0.85 - 0.7 * (tenure < 1.5)]
            )
        )
        played = (self.logging.cumsum(axis=1) < rng.random((rows, 1))).sum(axis=1)
        bought = rng.random(rows) < self.means[np.arange(rows), played]
        self.log = Log(self.context, np.array(OFFERS)[played], bought, self.logging, actions=OFFERS)

    def value(self, policy: Floats) -> float:
        return float((policy * self.means).sum(axis=1).mean())

    def evaluator(self) -> Evaluator:
        return Evaluator(self.log, metric=METRIC)

    def save(self, path: str) -> None:
        """Writes the log, with both policies, as CSV."""
        columns = {"offer": np.array(OFFERS)[self.log.played], "sale": self.log.reward.astype(int)}
        for prefix, policy in (("old_", self.logging), ("new_", self.candidate)):
            columns |= {prefix + offer: policy[:, a] for a, offer in enumerate(OFFERS)}
        with replacing(path) as file:
            self.context.with_columns(**columns).write_csv(file)

    def story(self, ev: Evaluator) -> list[str]:
        truth = self.value(self.candidate)
        blind, ours = ev.evaluate(self.candidate), ev.evaluate(self.candidate, 1.0)
        weights = (self.candidate / np.maximum(self.logging, 1e-9))[
            np.arange(len(self.log)), self.log.played
        ]
        weighted = float((weights * self.log.reward).mean())

        def fate(low: float, high: float) -> str:
            return "holds the truth" if low <= truth <= high else f"misses by {low - truth:+.3f}"

        return [
            f"A shop logged {len(self.log):,} visits, of which {self.log.reward.mean():.1%} ended "
            "in a sale. A new policy",
            f"puts {ours.unsupported_mass:.0%} of its offers where the old one never made them. "
            "What is its sale rate?",
            "",
            f"  The truth, known only in a simulation  {truth:.3f}",
            f"  Usual estimate, by weighting           {weighted:.3f}            "
            f"{fate(weighted, weighted)}",
            f"  Usual estimate, by a model             {ours.imputed:.3f}            "
            f"{fate(ours.imputed, ours.imputed)}",
            f"  Bounds with no assumption              {span(*blind.ci):17}too wide: "
            f"{ev.compare(self.candidate).verdict}",
            f"  Lipschitz bounds, 95% interval         {span(*ours.ci):17}{fate(*ours.ci)}",
            "",
            *ev.compare(self.candidate, lipschitz=1.0).lines(),
        ]


def _shares(weights: Floats) -> Floats:
    return np.asarray(weights / weights.sum(axis=1, keepdims=True))
