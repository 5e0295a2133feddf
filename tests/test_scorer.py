"""Limits at new contexts."""

import pickle
import subprocess
import sys
from pathlib import Path

import numpy as np
import opebounds as ob
import oracles
import polars as pl
import pytest
import worlds
from conftest import make_shop, shop_frame
from numpy.testing import assert_allclose, assert_array_equal
from opebounds.parts import scoring
from sklearn.linear_model import LinearRegression
from test_files import run

QUERIES = np.random.default_rng(5).random((50, 2))


@pytest.mark.parametrize(
    "world", [w for w in worlds.HARD if w.dim < 20], ids=lambda w: f"{w}-{w.dim}"
)
def test_limits_hold_everywhere_in_worst_case_worlds(world):
    queries = np.random.default_rng(0).random((200, world.dim))
    truth, misses = world.mean(queries), 0
    for seed in range(25):
        lower, upper = (x[:, 1] for x in world.draw(seed).scorer(world.lipschitz).bounds(queries))
        misses += ((truth < lower) | (truth > upper)).any()
    assert misses <= 3


def test_limits_are_narrow_enough_to_choose_by():
    scorer = ob.Evaluator(make_shop(30_000).blind).scorer(0.3)
    lower, upper = scorer.bounds(QUERIES)
    assert (upper - lower).mean() < 0.3
    assert (scorer.best(QUERIES) == 2).all()


def test_without_a_level_it_gives_the_models_envelopes(shop):
    ev, played, known = (
        ob.Evaluator(shop.log, outcome_model=LinearRegression()),
        shop.action == 2,
        shop.logging[:, 2] > 0,
    )
    values = LinearRegression().fit(shop.x[played], shop.reward[played]).predict(shop.x[known])
    expected = np.clip(oracles.envelopes(shop.x[known], values, QUERIES, 1.0), 0, 1)
    assert_allclose(
        np.array(ev.scorer(1.0, level=None).bounds(QUERIES))[..., 2], expected, atol=1e-12
    )
    with pytest.raises(ob.InfeasibleError):
        ev.scorer(0.1, level=None)


def test_an_action_that_the_log_cannot_vouch_for_gets_the_range():
    scorer = ob.Evaluator(make_shop(30_000).log).scorer({0: 0.3, 2: 0.01})
    assert (np.ptp(scorer.bounds(QUERIES), axis=0) == 1).all(axis=0).tolist() == [False, True, True]
    assert "for 2" in scorer.notes[0]


@pytest.mark.parametrize("features", [None, [[0.0], [1.0], [3.0]]])
def test_a_saved_scorer_gives_the_same_bits_on_numpy_alone(shop, tmp_path, features):
    scorer = ob.Evaluator(shop.log, action_features=features).scorer(0.5)
    scorer.save(tmp_path / "scorer")
    script = """
import sys, opebounds
print(*(x.tobytes().hex() for x in opebounds.load(sys.argv[1]).bounds([[0.3, 0.9]])), *sys.modules)
"""
    lower, upper, *modules = subprocess.check_output(
        [sys.executable, "-c", script, tmp_path / "scorer"], text=True
    ).split()
    assert [lower, upper] == [x.tobytes().hex() for x in scorer.bounds([[0.3, 0.9]])]
    assert not {"scipy", "sklearn", "polars", "narwhals", "threadpoolctl"} & set(modules)
    assert_array_equal(pickle.loads(pickle.dumps(scorer)).bounds(QUERIES), scorer.bounds(QUERIES))


def test_a_file_of_version_1_opens():
    found = ob.load(Path(__file__).parent / "fixtures/shop-v1.scorer").bounds([[0.3, 0.9]])
    assert_allclose(
        np.ravel(found),
        [0.0, 0.1165834598, 0.2878655597, 0.5030656307, 0.7180778554, 0.8450207579],
        atol=1e-9,
    )


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    """A scorer with a category, and an action that a spreadsheet would run."""
    shop, path = make_shop(4000), tmp_path_factory.mktemp("scorer") / "shop.scorer"
    context = shop_frame(shop).select("x0", "x1", "segment")
    labels = ["a", "b", "=1+1"]
    log = ob.Log(context, np.array(labels)[shop.action], shop.reward, shop.logging, actions=labels)
    ob.Evaluator(log, metric=ob.Metric(scale={"segment": 0.01})).scorer(0.4).save(path)
    return path, context.with_columns(visit=pl.format(' "a"\n{}', pl.int_range(4000)))


@pytest.mark.parametrize("suffix", ["csv", "jsonl", "parquet"])
def test_files_stream_through_in_order(saved, tmp_path, monkeypatch, suffix):
    (path, context), source = saved, tmp_path / f"contexts.{suffix}"
    getattr(context, f"write_{suffix}".replace("jsonl", "ndjson"))(source)
    monkeypatch.setattr(scoring, "PIECE_CELLS", 42 * 301)
    run("score", path, source, "--keep", "visit", "--out", tmp_path / "out.parquet")
    found, scorer = pl.read_parquet(tmp_path / "out.parquet"), ob.load(path)
    assert found["visit"].equals(context["visit"])
    assert found["best"].to_list() == scorer.best(context).tolist()
    assert_array_equal(
        [found.select("^lower_.*$"), found.select("^upper_.*$")], scorer.bounds(context)
    )


def test_a_spreadsheet_gets_text_and_a_fault_leaves_the_old_output(saved, tmp_path):
    (path, context), source, out = saved, tmp_path / "contexts.csv", tmp_path / "out.csv"
    context.drop("visit").write_csv(source)
    run("score", path, source, "--out", out)
    before = out.read_text()
    assert "\n'=1+1," in before and "\n=" not in before
    source.write_text("x0,x1,segment\n0.1,0.2,north\n,,\n0.3,0.4,south\n\n")
    with pytest.raises(ob.InputError, match="line 3, column 'x0' is empty"):
        ob.score(ob.load(path), source, out=out)
    with pytest.raises(ob.InputError, match="one of the inputs"):
        ob.score(ob.load(path), source, out=source)
    assert out.read_text() == before
    source.write_text("x0,x1,segment\n")
    assert ob.score(ob.load(path), source).shape == (0, 7)


def test_a_learned_policy_streams_too(shop, tmp_path):
    policy = ob.learn_policy(ob.Evaluator(shop.log), policy_class="tree")
    shop_frame(shop).write_parquet(path := tmp_path / "contexts.parquet")
    with pytest.raises(ob.InputError, match="2 context columns"):
        ob.score(policy, path)
    assert_array_equal(
        ob.score(policy, path, context=["x0", "x1"])["best"], policy(shop.x).argmax(1)
    )
