"""Logs taken in parts, against the same logs in memory."""

import json
import math
import pickle

import numpy as np
import opebounds as ob
import polars as pl
import pytest
from conftest import SHOP_COLUMNS, figures, make_shop, shop_frame, write_folder
from numpy.testing import assert_allclose
from opebounds.parts.dealing import Dealer
from opebounds.parts.executors import Local
from sklearn.linear_model import LinearRegression
from test_files import run

ROWS = 24_000
FULL, BLIND = {"logging_prefix": "b_"}, {"propensity": "chance"}


def target(contexts):
    return np.tile([0.1, 0.1, 0.8], (len(contexts), 1))


@pytest.fixture(scope="module")
def frame():
    return shop_frame(make_shop(ROWS))


@pytest.fixture
def both(frame, tmp_path):
    """Evaluators of one folder: in memory, and in four parts."""

    def make(columns=FULL, rows=frame, **settings):
        folder, columns = write_folder(rows, tmp_path), SHOP_COLUMNS | columns
        logs = ob.read_log(folder, **columns), ob.scan_log(folder, part_rows=6000, **columns)
        return [ob.Evaluator(log, **settings) for log in logs]

    return make


def assert_agree(whole, parts):
    assert (parts.parts, parts.rows) == (4, whole.rows)
    assert 0 < parts.parts_tolerance < 0.05
    assert_allclose(figures(parts), figures(whole), atol=parts.parts_tolerance)
    assert (
        np.ptp(parts.ci) - (parts.upper - parts.lower)
        < 1.5 * (np.ptp(whole.ci) - (whole.upper - whole.lower)) + 0.01
    )
    assert "4 random parts" in str(parts) and "parts" not in str(whole)


@pytest.mark.parametrize("columns", [FULL, BLIND, BLIND | {"cluster": "user"}], ids=str)
def test_results_agree_within_the_stated_tolerance(both, columns):
    whole, parts = both(columns)
    for ask in (
        lambda ev: ev.evaluate(target, 0.4),
        lambda ev: ev.compare(target, lipschitz=0.4),
        lambda ev: ev.evaluate_robust(target, 0.02, 0.4),
        lambda ev: ev.compare(target, lipschitz=0.4, radius=0.01),
    ):
        assert_agree(ask(whole), ask(parts))
        assert getattr(ask(whole), "verdict", "better") == getattr(ask(parts), "verdict", "better")


def test_with_overlap_and_weights_the_sums_are_those_of_the_plain_formula(both, frame):
    frame = frame.with_columns(mass=1 + 5 * pl.col("x1"))
    _, parts = both(FULL | {"sample_weight": "mass"}, frame, estimator="ipw")
    found = parts.evaluate(lambda x: np.zeros(len(x), int))
    scores = ((frame["action"] == 0) / frame["chance"] * frame["reward"]).to_numpy()
    weights = (frame["mass"] / frame["mass"].mean()).to_numpy()
    mean = (weights * scores).mean()
    assert found.lower == found.upper == pytest.approx(mean, abs=1e-12)
    error = (weights * (scores - mean)).std() / math.sqrt(ROWS)
    assert np.ptp(found.ci) == pytest.approx(2 * 1.96 * error, rel=0.01)


def test_continuous_rewards_keep_the_robust_interval_of_the_whole_log(both, frame):
    noisy = frame.with_columns(pl.col("reward") + np.random.default_rng(0).normal(size=ROWS))
    whole, parts = (
        ev.evaluate_robust(lambda x: np.ones(len(x), int), [0.05, 0.2]) for ev in both(FULL, noisy)
    )
    assert_allclose(parts.lower, whole.lower, atol=0.003)
    assert_allclose(parts.ci, whole.ci, atol=0.005)


def test_sensitivity_finds_the_same_breakdown(both):
    def lopsided(x):
        return np.where(x["x0"].to_numpy() > 0.5, 2, 0)

    whole, parts = (ev.sensitivity(lopsided, lipschitz=[0.4, 1, 3]) for ev in both())
    assert (parts.verdicts, parts.parts) == (whole.verdicts, 4)
    assert parts.breakdown == pytest.approx(whole.breakdown, rel=0.15)
    assert_allclose([parts.lower, parts.upper], [whole.lower, whole.upper], atol=0.02)
    assert parts.baseline_value == pytest.approx(whole.baseline_value)


@pytest.mark.parametrize("digits", [None, 1], ids=["distinct rows", "repeated rows"])
def test_the_order_of_the_rows_and_their_files_changes_no_digit(frame, tmp_path, digits):
    if digits:
        frame = frame.with_columns(pl.col("x0", "x1").round(digits)).drop("user")
    frame = frame.with_columns(pl.col("action").replace_strict({0: "1", 1: "2", 2: "none"}))
    columns, found = SHOP_COLUMNS | BLIND | {"context": ["x0", "x1", "segment"]}, []
    for files, key in enumerate(["x1", "action", "segment", "reward"], 2):
        folder = write_folder(frame.sort(key), tmp_path / key, files)
        log = ob.scan_log(folder, part_rows=6000, **columns)
        ev = ob.Evaluator(log, metric=ob.Metric(scale="std"))
        found.append(
            (ev.compare(lambda x: ["none"] * len(x), None, 0.2).to_dict(), log.fingerprint)
        )
    assert all(other == found[0] for other in found)


def test_dealing_keeps_every_row_and_spreads_equal_ones_evenly():
    rng = np.random.default_rng(0)
    rows = pl.DataFrame({"x": np.r_[np.zeros(1003), rng.integers(1, 300, 900), rng.random(500)]})
    dealer, pieces = Dealer(7, 0), list(rows.sample(fraction=1, shuffle=True).iter_slices(250))
    parts = list(Local().map(dealer.collect, *dealer.deal(Local(), lambda piece: piece, pieces)))
    assert pl.concat(parts).sort("x").equals(rows.sort("x"))
    assert {(part["x"] == 0).sum() for part in parts} == {143, 144}


@pytest.mark.parametrize("scale", ["std", "range"])
def test_a_scale_from_the_data_is_that_of_the_whole_log(both, frame, scale):
    outlier = frame.with_columns(frame["x1"].clone().scatter(5, 40.0))
    whole, parts = both(FULL, outlier, metric=ob.Metric(scale=scale))
    assert parts._source.study.space.distance.weights == pytest.approx(
        whole._source.study.space.distance.weights, rel=1e-12
    )


def test_one_part_speaks_for_all_where_it_alone_shows_something(both, frame):
    """One reward that is not 0 or 1, one heavy weight, and one rare action."""
    row = frame["action"].index_of(0)
    odd = frame.with_columns(frame["reward"].clone().scatter(row, 7.0))
    assert both(FULL, odd)[1].evaluate(target).ci == (-math.inf, math.inf)

    supported = frame.filter(pl.col("x0") < 0.6)
    heavy = supported.with_columns(supported["chance"].clone().scatter(0, 1e-4))
    whole, parts = both(BLIND | {"support": True}, heavy)
    ours, theirs = (ev.evaluate(target) for ev in (parts, whole))
    assert ours.max_weight == pytest.approx(theirs.max_weight, rel=1e-9)
    assert_allclose(figures(ours)[:2], figures(theirs)[:2], atol=ours.parts_tolerance)
    assert 1 <= np.ptp(ours.ci) / np.ptp(theirs.ci) < 1.2

    rare = frame.with_columns(frame["action"].clone().scatter(row, 3))
    found = both(BLIND, rare)[1].evaluate(lambda x: np.full(len(x), 3), 0.4)
    assert "Never played in some parts" in str(found) and found.parts_tolerance > 0.5


def test_only_the_whole_log_can_contradict_a_stated_support(tmp_path):
    rng = np.random.default_rng(0)
    x = rng.random(40_000)

    def evaluate(rare):
        chance = np.where(x < 0.6, 0.5, rare)
        played = rng.random(len(x)) < chance
        rows = {
            "x": x,
            "a": played.astype(int),
            "r": x < 0.5,
            "p": np.where(played, chance, 1 - chance),
        }
        pl.DataFrame(rows).write_parquet(path := tmp_path / "log.parquet")
        log = ob.scan_log(
            path, context="x", action="a", reward="r", propensity="p", support=True, part_rows=1000
        )
        return ob.Evaluator(log, estimator="ipw").evaluate(lambda x: np.ones(len(x), int))

    # Some of the forty parts see none of the rare rows.
    assert evaluate(0.006).lower == pytest.approx(0.5, abs=0.02)
    with pytest.raises(ob.InputError, match="stated support contradicts"):
        evaluate(0.0)


def test_a_users_model_is_held_to_the_steepest_part(both):
    _, parts = both(outcome_model=LinearRegression())
    with pytest.raises(ob.InfeasibleError) as caught:
        parts.evaluate(target, 0.01)
    assert parts.evaluate(target, caught.value.smallest_lipschitz * 1.000001).lower > 0.4


def test_stored_policies_samples_and_pickles(both):
    _, parts = both()
    stored = parts.evaluate(parts.log.policy("p_"), 0.4)
    assert_allclose(figures(stored), figures(parts.evaluate(target, 0.4)), atol=0.01)
    assert pickle.loads(pickle.dumps(parts)).evaluate(parts.log.policy("p_"), 0.4) == stored
    for sampled in (parts.diagnose(target, "x0"), parts.scorer(0.4)):
        assert "of the log's 24,000 rows" in sampled.notes[0]


def test_faults_are_found_in_the_files(both, frame):
    bad = frame.with_columns(frame["p_0"].clone().scatter(9000, 0.5))
    _, parts = both(FULL, bad)
    with pytest.raises(ob.InputError, match=r"sums to 1.4.*1\.parquet: row 1000"):
        parts.evaluate(parts.log.policy("p_"))
    with pytest.raises(ob.InputError, match=r"within reward_range.*0\.parquet: row \d"):
        ob.Evaluator(parts.log, reward_range=(0, 0.5))
    with pytest.raises(ob.InputError, match="get shuffled"):
        parts.evaluate(np.zeros(ROWS, int))
    with pytest.raises(ob.InputError, match="fewer than 30 clusters"):
        both(FULL | {"cluster": "segment"})[1].evaluate(target)


def test_files_that_disagree_or_change_are_refused(frame, tmp_path):
    folder = write_folder(frame, tmp_path)
    log = ob.scan_log(folder, part_rows=6000, **SHOP_COLUMNS | FULL)
    frame.head(10).write_parquet(folder / "2.parquet")
    with pytest.raises(ob.InputError, match="have changed"):
        ob.Evaluator(log).evaluate(target)
    frame.write_csv(folder / "3.csv")
    with pytest.raises(ob.InputError, match="not Parquet"):
        ob.scan_log(folder, **SHOP_COLUMNS | FULL)


def test_a_policy_is_not_judged_on_the_rows_that_taught_it(both):
    whole, parts = both()
    with pytest.raises(ob.InputError, match="learned from"):
        parts.evaluate(ob.learn_policy(whole, policy_class="linear"))
    with pytest.raises(ob.InputError, match="needs a log in memory"):
        ob.learn_policy(parts)


def test_the_command_line_takes_parts(both, tmp_path):
    _, parts = both()
    flags = "--context x0,x1 --action action --reward reward --logging-prefix b_ --policy-prefix p_"
    flags += f" --lipschitz 0.4 --part-rows 6000 --json --report {tmp_path}/page.html"
    printed = json.loads(run("compare", tmp_path / "log", *flags.split()).stdout)
    assert printed == parts.compare(parts.log.policy("p_"), lipschitz=0.4).to_dict()
    assert "4 random parts" in (tmp_path / "page.html").read_text()
