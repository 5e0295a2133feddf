"""Help with choosing a radius: how far the world has moved before."""

from __future__ import annotations

import numpy as np

from opebounds.errors import InputError
from opebounds.inputs.log import Log
from opebounds.models.basis import Basis, Indicators
from opebounds.models.propensities import logit
from opebounds.parallel import serial_blas

MOST_ROWS = 50_000
FEWEST_ROWS = 100


def radius_between(earlier: Log, later: Log, *, seed: int = 0) -> float:
    """An estimate of the KL divergence of a later period's contexts and rewards from an earlier
    one's.

    The same policy should have run in both. A classifier learns the ratio of the densities on half
    of the rows, and the other half turn it into Donsker and Varadhan's lower bound. It can miss a
    shift, so take it as the least radius worth guarding against.
    """
    if not all(isinstance(log, Log) and len(log) >= FEWEST_ROWS for log in (earlier, later)):
        raise InputError(f"earlier and later must each be a Log of at least {FEWEST_ROWS} rows")
    rng, schema = np.random.default_rng(seed), earlier.reader.contexts.schema
    count = min(len(earlier), len(later), MOST_ROWS)
    tables = []
    for log in (earlier, later):
        rows = rng.choice(len(log), count, replace=False)
        tables.append(
            np.column_stack(
                [log.reader.contexts.in_terms_of(schema, rows, "later"), log.reward[rows]]
            )
        )
    table, period = np.vstack(tables), np.repeat([0, 1], count)
    half, bounds = np.arange(2 * count) % 2 == 0, []
    with serial_blas():
        basis = Basis.fit(table, Indicators.fit(table, list(schema.categories)), 1, rng)
        features = basis(table) @ basis.mixing
        for training in (half, ~half):
            ratio = logit(features[training], period[training]).decision_function(
                features[~training]
            )
            before, after = ratio[period[~training] == 0], ratio[period[~training] == 1]
            bounds.append(after.mean() - np.logaddexp.reduce(before) + np.log(len(before)))
    return max(float(np.mean(bounds)), 0.0)
