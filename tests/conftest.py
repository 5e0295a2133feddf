import os
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import opebounds as ob
import polars as pl
import pytest
from hypothesis import settings

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, max_examples=120
)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def data():
    """The folder of public data sets, which are not distributed with the project."""
    folder = Path(os.environ.get("OPEBOUNDS_DATA", Path(__file__).parents[2] / "shared/data"))
    if not folder.is_dir():
        pytest.skip("set OPEBOUNDS_DATA to the folder of public data sets")
    return folder


def draw_actions(rng, policy):
    return (policy.cumsum(axis=1) < rng.random((len(policy), 1))).sum(axis=1)


def make_shop(rows=2000, seed=0):
    """Three actions. The last was possible only where x0 < 0.6, and no mean is steeper than 0.3."""
    rng = np.random.default_rng(seed)
    x = rng.random((rows, 2))
    logging = np.column_stack([np.ones(rows), np.ones(rows), x[:, 0] < 0.6])
    logging /= logging.sum(axis=1, keepdims=True)
    means = np.column_stack([np.full(rows, 0.2), 0.2 + 0.2 * x[:, 1], 0.5 + 0.3 * x[:, 0]])
    action = draw_actions(rng, logging)
    reward = (rng.random(rows) < means[np.arange(rows), action]).astype(float)
    target = np.tile([0.1, 0.1, 0.8], (rows, 1))
    shop = SimpleNamespace(
        x=x, action=action, reward=reward, logging=logging, target=target, means=means
    )
    shop.propensity = logging[np.arange(rows), action]
    shop.truth = (target * means).sum(axis=1).mean()
    shop.log = ob.Log(x, action, reward, logging)
    shop.blind = ob.Log(x, action, reward, propensity=shop.propensity)
    return shop


@pytest.fixture(scope="session")
def shop():
    return make_shop()


def figures(result):
    return [result.lower, result.upper, *result.ci]


SHOP_COLUMNS = {"context": ["x0", "x1"], "action": "action", "reward": "reward"}


def shop_frame(shop):
    columns = {"action": shop.action, "reward": shop.reward, "chance": shop.propensity}
    for prefix, table in (("x", shop.x), ("b_", shop.logging), ("p_", shop.target)):
        columns |= {f"{prefix}{j}": column for j, column in enumerate(table.T)}
    rows = np.arange(len(shop.x))
    return pl.DataFrame(
        columns | {"user": rows // 3, "segment": np.array(["north", "south"])[rows % 2]}
    )


def write_folder(frame, parent, files=3):
    (folder := parent / "log").mkdir(parents=True, exist_ok=True)
    for number, rows in enumerate(frame.iter_slices(-(-len(frame) // files))):
        rows.write_parquet(folder / f"{number}.parquet")
    return folder
