"""Learned policies, and their files."""

import json
import pickle
import subprocess
import sys
from functools import partial
from pathlib import Path

import kl_robust
import numpy as np
import opebounds as ob
import polars as pl
import pytest
import robust_study
from conftest import figures, make_shop
from coverage_study import average
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal
from opebounds import _core
from opebounds.deploy import archive
from opebounds.deploy.rules import TreeRule
from opebounds.models.basis import Indicators
from pytest import approx
from sklearn.tree import DecisionTreeRegressor
from test_files import run

CLASSES = ["auto", "linear", "tree", DecisionTreeRegressor(max_depth=3)]


def best_total(x, scores, depth):
    totals = [scores.sum(axis=0).max()]
    for column in x.T[: len(x.T) * (depth > 0)]:
        for left in (column <= value for value in np.unique(column)[:-1]):
            totals.append(
                best_total(x[left], scores[left], depth - 1)
                + best_total(x[~left], scores[~left], depth - 1)
            )
    return max(totals)


@given(st.integers(0, 2**32 - 1), st.integers(0, 3))
def test_the_tree_search_equals_brute_force(seed, depth):
    rng = np.random.default_rng(seed)
    rows = rng.integers(1, 11 if depth == 3 else 30)
    x, scores = (
        rng.normal(size=(rows, rng.integers(1, 4))).round(rng.integers(0, 3)),
        rng.normal(size=(rows, rng.integers(1, 8))),
    )
    nodes = _core.best_tree(x, scores, depth, _core.Runner(2))
    assert nodes == _core.best_tree(x, scores, depth, _core.Runner(1))
    features = np.array([-1 if feature is None else feature for feature, _ in nodes])
    rule = TreeRule(
        Indicators.fit(x, []), features, np.array([v for _, v in nodes]), np.zeros(scores.shape[1])
    )
    assert scores[np.arange(rows), rule.preferences(x).argmax(axis=1)].sum() == approx(
        best_total(x, scores, depth)
    )


def planted(rows=6000):
    rng = np.random.default_rng(0)
    context = pl.DataFrame(
        {
            "age": rng.integers(18, 80, rows),
            "noise": rng.random(rows),
            "os": rng.choice(["ios", "web", "tv"], rows),
        }
    )
    best = np.where(context["os"] == "ios", np.where(context["age"] <= 40, "mail", "call"), "none")
    action = rng.choice(["none", "mail", "call"], rows)
    log = ob.Log(
        context,
        action,
        (action == best) + rng.normal(0, 0.1, rows),
        np.full((rows, 3), 1 / 3),
        actions=["none", "mail", "call"],
    )
    return context, best, ob.Evaluator(log)


def test_a_planted_tree_is_found_and_printed_in_the_users_names():
    context, best, ev = planted()
    policy = ob.learn_policy(ev, policy_class="tree")
    assert_array_equal(np.array(policy.actions)[policy(context).argmax(axis=1)], best)
    assert policy.rules.splitlines() == [
        "if os != 'ios':",
        "    play none",
        "else:",
        "    if age <= 40.5:",
        "        play mail",
        "    else:",
        "        play call",
    ]
    assert policy.comparison.verdict == "better"
    assert (
        np.array(policy.actions)[ob.learn_policy(ev)(context).argmax(axis=1)] == best
    ).mean() > 0.97


def test_a_policy_is_judged_only_on_rows_that_it_did_not_learn_from():
    rng = np.random.default_rng(0)
    x, action, reward = (
        rng.random((2000, 2)),
        rng.integers(2, size=2000),
        rng.integers(2, size=2000),
    )
    halves = np.full((2000, 2), 0.5)
    ev = ob.Evaluator(ob.Log(x, action, reward, halves))
    policy = ob.learn_policy(ev, policy_class=DecisionTreeRegressor())
    assert ev.compare(policy(x)).verdict == "better"
    other = ob.Evaluator(ob.Log(x, action, reward, halves), seed=1)
    for result in (
        policy.comparison,
        ev.compare(policy),
        other.compare(policy),
        ev.compare(halves, policy),
    ):
        assert (result.verdict, result.rows) == ("undecided", 500)
    assert figures(ev.evaluate(policy)) == figures(policy.evaluation)
    assert ob.Evaluator(ob.Log(x, action, 1 - reward, halves)).evaluate(policy).rows == 2000
    with pytest.raises(ob.InputError, match="another order"):
        ob.Evaluator(ob.Log(x[::-1], action[::-1], reward[::-1], halves)).evaluate(policy)


@pytest.mark.parametrize("policy_class", CLASSES)
@pytest.mark.parametrize("radius", [0, 0.1])
def test_an_action_that_is_not_allowed_is_never_picked(shop, policy_class, radius):
    allowed = np.ones((2000, 3), bool)
    allowed[:, 2] = np.random.default_rng(0).random(2000) < 0.5
    policy = ob.learn_policy(
        ob.Evaluator(shop.log),
        lipschitz=0.5,
        radius=radius,
        policy_class=policy_class,
        allowed=allowed,
    )
    chances = policy(shop.x)
    assert not chances[~allowed].any()
    assert chances[allowed[:, 2], 2].mean() > 0.3
    assert_array_equal(policy(shop.x[::-7]), chances[::-7])
    with pytest.raises(ob.InputError, match="allowed="):
        policy(shop.x + 1)
    assert not policy(shop.x + 1, allowed=allowed)[~allowed].any()


def test_allowed_may_be_a_function(shop):
    policy = ob.learn_policy(
        ob.Evaluator(shop.blind), allowed=lambda x: np.c_[x >= 0, x[:, 1] < 0.5]
    )
    assert policy([[0.2, 0.1], [0.2, 0.9]])[:, 2].tolist() == [1, 0]


def test_robust_learning_has_little_regret():
    assert np.mean([kl_robust.regret(5000, seed) for seed in range(5)]) < 0.0036


@pytest.mark.parametrize("propensity_only", [False, True])
def test_a_safe_policy_leaves_the_support_only_where_that_pays(propensity_only):
    greedy, _, safe, *_ = average(partial(robust_study.gains, "trap", propensity_only), 4)
    assert greedy < 0 < safe
    _, confined, safe, *_ = average(partial(robust_study.gains, "gift", propensity_only), 4)
    assert safe > confined + 0.03


@pytest.fixture(scope="module", params=["tree", "linear"])
def saved(request, tmp_path_factory):
    context, _, ev = planted(600)
    policy, path = (
        ob.learn_policy(ev, policy_class=request.param),
        tmp_path_factory.mktemp("saved") / "policy",
    )
    policy.save(path)
    return policy, path, context, ev


def test_a_saved_policy_acts_alike_and_still_knows_its_log(saved):
    policy, path, context, ev = saved
    for copy in (ob.load(path), pickle.loads(pickle.dumps(policy))):
        assert_array_equal(copy(context), policy(context))
        assert (str(copy), ev.compare(copy)) == (str(policy), policy.comparison)


def test_loading_and_acting_import_numpy_alone(saved):
    script = (
        "import sys, opebounds; opebounds.load(sys.argv[1])([[30, 0.5, 'ios']]); "
        "print(*sys.modules)"
    )
    modules = subprocess.check_output([sys.executable, "-c", script, saved[1]], text=True).split()
    assert not {"scipy", "sklearn", "polars", "pandas", "narwhals", "matplotlib"} & set(modules)


def test_a_damaged_or_newer_file_is_refused(saved, tmp_path, monkeypatch):
    policy, path, context, _ = saved
    whole, broken, rng = path.read_bytes(), tmp_path / "broken", np.random.default_rng(0)
    for place in rng.integers(len(whole), size=300):
        broken.write_bytes(whole[:place])
        with pytest.raises(ob.InputError, match="damaged"):
            ob.load(broken)
        broken.write_bytes(
            whole[:place] + bytes([whole[place] ^ 1 << rng.integers(8)]) + whole[place + 1 :]
        )
        try:
            assert_array_equal(ob.load(broken)(context), policy(context))
        except ob.InputError as error:
            assert "damaged" in str(error)
    with monkeypatch.context() as patch:
        patch.setattr(archive, "VERSION", 2)
        policy.save(broken)
    with pytest.raises(ob.InputError, match="version 2"):
        ob.load(broken)


def test_a_failed_save_leaves_the_old_file_whole(saved, monkeypatch):
    policy, path, *_ = saved
    whole = path.read_bytes()

    def fail(file, **_):
        file.write(b"half")
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(np, "savez", fail)
    with pytest.raises(ob.InputError, match="No space"):
        policy.save(path)
    assert (path.read_bytes(), list(path.parent.iterdir())) == (whole, [path])


@pytest.mark.parametrize("kind", ["tree", "linear"])
def test_files_of_version_1_open(kind):
    policy = ob.load(Path(__file__).parent / "fixtures" / f"{kind}-v1.policy")
    context = pl.DataFrame({"age": [20, 75, 50], "noise": [0.5] * 3, "os": ["ios", "ios", "tv"]})
    assert [policy.actions[a] for a in policy(context).argmax(axis=1)] == ["mail", "call", "none"]


def test_the_command_line_learns_and_takes_a_radius(tmp_path):
    run("demo", "--save-log", tmp_path / "shop.csv")
    flags = [
        tmp_path / "shop.csv",
        "--context",
        "tenure,basket",
        "--action",
        "offer",
        "--reward",
        "sale",
    ]
    flags += [
        "--logging-prefix",
        "old_",
        "--scale",
        "basket=150",
        "--lipschitz",
        "0.04",
        "--radius",
        "0.001",
        "--json",
    ]
    learned = json.loads(run("learn", *flags, "--out", tmp_path / "policy").stdout)
    assert (learned["comparison"]["verdict"], learned["rules"]) == (
        "better",
        ob.load(tmp_path / "policy").rules,
    )
    compared = json.loads(
        run("compare", *flags, "--policy-prefix", "new_", "--report", tmp_path / "r.html").stdout
    )
    assert compared["breakdown_radius"] > compared["radius"] == 0.001
    assert "If the world shifts" in (tmp_path / "r.html").read_text()


def test_a_log_that_has_grown_shrunk_or_been_mixed_is_still_known(tmp_path):
    shop = make_shop(6000)

    def evaluator(rows):
        return ob.Evaluator(
            ob.Log(shop.x[rows], shop.action[rows], shop.reward[rows], shop.logging[rows])
        )

    ob.learn_policy(evaluator(slice(4000)), policy_class="linear").save(tmp_path / "policy")
    policy = ob.load(tmp_path / "policy")
    assert evaluator(slice(None)).evaluate(policy).rows == 1000 + 2000
    assert evaluator(slice(4000, None)).evaluate(policy).rows == 2000
    for rows in (slice(3000, None), shop.x[:, 1] > 0.5, slice(None, None, -1)):
        with pytest.raises(ob.InputError, match="learned from"):
            evaluator(rows).evaluate(policy)
    # The same customers, visiting again, are a new log.
    again = ob.Log(shop.x, shop.action, np.random.default_rng(1).random(6000) < 0.5, shop.logging)
    assert ob.Evaluator(again).evaluate(policy).rows == 6000
    segments = evaluator(slice(4000)).diagnose(policy, by=shop.x[:4000, 0] > 0.6).by_segment
    assert segments[False] == 0


def test_among_many_columns_the_automatic_tree_finds_the_two_that_matter():
    rng = np.random.default_rng(0)
    x, action = rng.random((8000, 60)), rng.integers(0, 2, 8000)
    best = (x[:, 41] > 0.4) & (x[:, 17] > 0.3)
    log = ob.Log(x, action, rng.normal(action == best, 0.5), np.full((8000, 2), 0.5))
    policy = ob.learn_policy(ob.Evaluator(log), policy_class=["linear", "tree"])
    assert (policy(x).argmax(axis=1) == best).mean() > 0.96
