"""Every form of log and policy, and errors that name their cause."""

import math

import numpy as np
import opebounds as ob
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from conftest import figures, make_shop
from pytest import approx
from sklearn.linear_model import LogisticRegression

NAMES = np.array(["none", "mail", "coupon"])
FRAMES = [pd.DataFrame, pl.DataFrame, pa.table]
TWO = {"context": [[0.0], [1.0]], "action": [0, 1], "reward": [1, 0]}
HALVES = [[0.5, 0.5], [0.5, 0.5]]


def by_name(make, table, order=(0, 1, 2)):
    return make({str(NAMES[a]): table[:, a] for a in order})


def test_two_rows_by_hand():
    result = ob.Evaluator(ob.Log(**TWO, logging_policy=HALVES), estimator="ipw").evaluate(
        [[0.2, 0.8]] * 2
    )
    assert result.lower == result.upper == approx(0.2)


@pytest.mark.parametrize("make", FRAMES)
def test_frames_are_matched_by_label_and_give_the_arrays_digits(shop, make):
    context = make({"u": shop.x[:, 0], "v": shop.x[:, 1]})
    columns = make({"action": NAMES[shop.action], "reward": shop.reward > 0})
    log = ob.Log(context, columns["action"], columns["reward"], by_name(make, shop.logging))
    found = ob.Evaluator(log, metric=ob.Metric(scale={"v": 2})).evaluate(
        by_name(make, shop.target, (2, 0, 1)), 0.5
    )
    expected = ob.Evaluator(shop.log, metric=ob.Metric(scale=[1, 2])).evaluate(shop.target, 0.5)
    assert figures(found) == approx(figures(expected), abs=1e-14)


def test_categories_and_booleans_agree_across_libraries(shop):
    columns = {
        "x": shop.x[:, 0],
        "kind": NAMES[(3 * shop.x[:, 1]).astype(int)],
        "flag": shop.x[:, 1] > 0.5,
    }
    contexts = [make(columns) for make in FRAMES]
    contexts += [
        contexts[0].astype({"kind": "category"}),
        contexts[1].cast({"kind": pl.Categorical}),
    ]
    contexts += [
        contexts[0].to_numpy(),
        pa.table(columns | {"kind": pa.array(columns["kind"]).dictionary_encode()}),
    ]
    found = [
        ob.Evaluator(ob.Log(c, shop.action, shop.reward, shop.logging)).evaluate(shop.target, 0.5)
        for c in contexts
    ]
    assert len({tuple(figures(result)) for result in found}) == 1


def test_every_form_of_policy_gives_one_answer(shop, monkeypatch):
    ev = ob.Evaluator(shop.log)
    chosen = np.where(shop.x[:, 1] > 0.5, 2, 1)
    forms = [
        np.eye(3)[chosen],
        chosen,
        chosen.astype(float),
        pd.Series(chosen),
        lambda x: np.where(x[:, 1] > 0.5, 2, 1),
    ]
    assert len({tuple(figures(ev.evaluate(form, 0.5))) for form in forms}) == 1
    classifier = LogisticRegression().fit(shop.x, chosen)
    table = np.c_[np.zeros(2000), classifier.predict_proba(shop.x)]
    assert figures(ev.evaluate(classifier, 0.5)) == approx(figures(ev.evaluate(table, 0.5)))


@pytest.mark.parametrize("form", ["log", "blind"])
def test_a_function_is_called_in_blocks_when_its_table_is_too_large(shop, monkeypatch, form):
    expected = ob.Evaluator(getattr(shop, form)).compare(shop.target, lipschitz=0.5)
    monkeypatch.setattr("opebounds.inputs.arrays.BLOCK_CELLS", 900)
    for module in ("inputs.policies", "models.outcomes"):
        monkeypatch.setattr(f"opebounds.{module}.STORED_CELLS", 0)
    sizes = []

    def policy(x):
        sizes.append(len(x))
        return shop.target[: len(x)]

    assert figures(ob.Evaluator(getattr(shop, form)).compare(policy, lipschitz=0.5)) == approx(
        figures(expected)
    )
    assert max(sizes) == 300


def test_order_and_names_change_nothing_beyond_the_folds_noise():
    shop = make_shop(10_000)
    order = np.random.default_rng(1).permutation(10_000)
    context = pd.DataFrame({"v": shop.x[order, 1], "u": shop.x[order, 0]})
    log = ob.Log(
        context,
        NAMES[shop.action[order]],
        shop.reward[order],
        by_name(pl.DataFrame, shop.logging[order], (1, 2, 0)),
    )
    found = ob.Evaluator(log).evaluate(by_name(pl.DataFrame, shop.target), 0.5)
    assert figures(found) == approx(
        figures(ob.Evaluator(shop.log).evaluate(shop.target, 0.5)), abs=0.006
    )


def test_a_propensity_only_log_admits_a_policys_new_actions(shop):
    named = ob.Log(shop.x, NAMES[shop.action], shop.reward, propensity=shop.propensity)
    for log, policy in ((shop.blind, np.eye(4)[np.full(2000, 3)]), (named, ["call"] * 2000)):
        assert figures(ob.Evaluator(log).evaluate(policy, 0.5)) == [0, 1, 0, 1]
    with pytest.raises(ob.InputError, match="order of the actions"):
        ob.Evaluator(named).evaluate(shop.target)


def test_rounded_probabilities_are_accepted():
    exact = np.full((3, 3), 1 / 3)
    for table in (exact.astype(np.float32), exact.round(2), exact.round(4)):
        log = ob.Log([0, 1, 2], [0, 1, 2], [1, 0, 0], table)
        assert ob.Evaluator(log, estimator="ipw").evaluate([0, 0, 0]).lower == approx(1)


def test_a_log_does_not_change():
    context, reward, logging = np.zeros((2, 1)), np.array([1.0, 0.0]), np.full((2, 2), 0.5)
    log = ob.Log(context, [0, 1], reward, logging)
    fingerprint = ob.Log(context, [0, 1], reward, logging).fingerprint
    context[0], reward[0], logging[0] = 5, 0, [1, 0]
    assert log.fingerprint == fingerprint
    with pytest.raises(AttributeError):
        log.reward = reward
    with pytest.raises(ValueError, match="read-only"):
        log.context[0] = 1


def test_open_bandit_positions_pick_their_own_slice():
    rng = np.random.default_rng(0)
    action, position, reward = (
        rng.integers(4, size=600),
        rng.integers(2, size=600),
        rng.integers(2, size=600),
    )
    feedback = {
        "context": rng.random((600, 2)),
        "action": action,
        "reward": reward,
        "position": position,
    }
    policy = rng.dirichlet(np.ones(4), (600, 2)).transpose(0, 2, 1)
    expected = (policy[np.arange(600), action, position] * 4 * reward).mean()
    for log in (
        ob.Log.from_obp(feedback | {"pscore": np.full(600, 0.25), "n_actions": 4}, support=True),
        ob.Log.from_obp(feedback | {"pi_b": np.full((600, 4, 2), 0.25)}),
    ):
        assert log.context.shape == (600, 3)
        assert ob.Evaluator(log, estimator="ipw").evaluate(policy).lower == approx(expected)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        *[
            ({"propensity": [0.5, bad]}, f"propensity: row 1.* is {bad}")
            for bad in (-0.69, 50.0, math.nan, 0.0)
        ],
        ({"logging_policy": [[0.5, 0.5], [1, 0]]}, "logging_policy: row 1, column 1 is 0.0"),
        ({"logging_policy": [[0.5, 0.4], [0.5, 0.5]]}, "row 0 sums to 0.9"),
        ({}, "give one of"),
        ({"logging_policy": HALVES, "action": ["a", "b"]}, "order of the actions.*actions="),
        ({"logging_policy": HALVES, "action": [1, 2]}, "action: row 1 is 2"),
        ({"logging_policy": HALVES, "action": ["a", None]}, "action: row 1 is None"),
        ({"logging_policy": HALVES, "actions": [0, 0]}, "twice"),
        ({"logging_policy": HALVES, "reward": [1, "x"]}, "reward: row 1 is 'x'"),
        ({"logging_policy": HALVES, "reward": [1, 2j]}, "expected a number"),
        ({"logging_policy": HALVES, "reward": [1]}, "reward has 1 rows; expected 2"),
        ({"logging_policy": HALVES, "reward": np.ma.masked_equal([1, 0], 0)}, "row 1 is 'masked'"),
        ({"logging_policy": HALVES, "sample_weight": [1, -1]}, "sample_weight: row 1 is -1"),
        (
            {"logging_policy": HALVES, "context": pl.DataFrame({"age": [1, None]})},
            "row 1, column 'age' is missing",
        ),
        (
            {"logging_policy": HALVES, "context": pd.DataFrame({"os": ["a", None]})},
            "row 1, column 'os' is missing",
        ),
        (
            {"logging_policy": HALVES, "context": pd.DataFrame({"t": pd.to_datetime([0, 1])})},
            "column 't'",
        ),
        (
            {"logging_policy": pd.DataFrame(HALVES), "reward": pd.Series([1, 0], [1, 0])},
            "different pandas indexes",
        ),
        ({"propensity": [0.5, 0.5], "support": [[1, 1], [1, 0]]}, "support: row 1, column 1"),
        ({"logging_policy": HALVES, "context": np.c_[[0.5, 1.5], ["a", "b"]]}, "numbers as text"),
        ({"propensity": "estimated"}, "did you mean 'estimate'"),
    ],
)
def test_a_bad_log_names_its_cause(changes, message):
    with pytest.raises(ob.InputError, match=message):
        ob.Log(**(TWO | changes))


@pytest.mark.parametrize(
    ("settings", "arguments", "message"),
    [
        ({}, {"policy": [[0.5, 0.5], [1.5, -0.5]]}, "policy: row 1, column 0 is 1.5"),
        ({}, {"policy": [[1.0, 0, 0]] * 2}, "3 columns"),
        ({}, {"policy": [0.2, 0.8]}, "vector of fractions"),
        ({}, {"policy": [0, 7]}, "names 7"),
        ({}, {"policy": None}, "expected a table"),
        ({}, {"policy": LogisticRegression()}, "fit it first"),
        ({}, {"lipschitz": -1}, "lipschitz is -1"),
        ({}, {"lipschitz": {5: 1}}, "lipschitz names 5"),
        ({}, {"level": 95}, "level is 95"),
        ({"reward_range": (0, 0.5)}, {}, "reward: row 0 is 1.0"),
        ({"reward_range": (1, 0)}, {}, "low end below"),
        ({"mean_range": (2, 3)}, {}, "outside"),
        ({"estimator": "ips"}, {}, "did you mean 'ipw'"),
        ({"folds": 1}, {}, "folds is 1"),
        ({"outcome_model": LogisticRegression}, {}, "outcome_model is"),
        ({"metric": ob.Metric(increasing="age")}, {}, "no column 'age'"),
        ({"action_features": [[1.0]]}, {}, "action_features has 1"),
    ],
)
def test_a_bad_question_names_its_cause(settings, arguments, message):
    with pytest.raises(ob.InputError, match=message):
        ob.Evaluator(ob.Log(**TWO, logging_policy=HALVES), **settings).evaluate(
            **({"policy": [0, 1]} | arguments)
        )


def test_a_log_past_the_limit_is_refused_at_once():
    with pytest.raises(ob.InputError, match="the limit in memory is"):
        ob.Log(np.zeros(60_000), np.arange(60_000), np.zeros(60_000), propensity=np.ones(60_000))


@pytest.mark.parametrize("rows", [1, 2, 5, 12])
@pytest.mark.parametrize("form", ["log", "blind"])
def test_the_smallest_logs_give_results(rows, form):
    shop = make_shop(rows, seed=3)
    ev = ob.Evaluator(getattr(shop, form))
    result = ev.compare(shop.target, lipschitz=1.0)
    assert result.ci[0] <= result.lower <= result.upper <= result.ci[1]
    assert result.ci[1] - result.ci[0] > 0.3
    assert str(ev.sensitivity(shop.target)) and str(ev.diagnose(shop.target))
