"""`lower`, `upper` and `imputed`, against the linear programme and the textbook formulas."""

import math
import pickle

import numpy as np
import opebounds as ob
import oracles
import pandas as pd
import pytest
from conftest import draw_actions, figures, make_shop
from pytest import approx
from sklearn.compose import make_column_transformer
from sklearn.dummy import DummyRegressor
from sklearn.ensemble import RandomForestRegressor
from sklearn.linear_model import LinearRegression, LogisticRegression, Ridge
from sklearn.neighbors import KNeighborsRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

METRICS = [
    {},
    {"norm": "manhattan", "scale": [2.0, 0.5]},
    {"norm": "chebyshev"},
    {"holder": 0.5},
    {"increasing": [0]},
    {"norm": "manhattan", "increasing": [0], "decreasing": [1], "holder": 0.7},
    {"categorical": [1], "scale": [1.0, 0.5]},
]


@pytest.mark.parametrize("metric", METRICS)
@pytest.mark.parametrize("seed", range(3))
def test_bounds_solve_the_linear_programme(metric, seed):
    rng = np.random.default_rng(seed)
    x = np.column_stack([rng.random(45), rng.integers(3, size=45)])
    logging = np.column_stack([np.ones(45), x[:, 0] < 0.7, x[:, 0] > 0.2])
    logging /= logging.sum(axis=1, keepdims=True)
    action, target = draw_actions(rng, logging), rng.dirichlet(np.ones(3), 45)
    reward = 0.4 + 0.2 * x[:, 0] - 0.05 * x[:, 1] + 0.1 * action + 0.002 * rng.normal(size=45)
    weights = rng.uniform(0.5, 2, 45)
    expected = np.full(
        2,
        np.average(
            (target / np.maximum(logging, 1e-9))[np.arange(45), action] * reward, weights=weights
        ),
    )
    for a in range(3):
        z = np.c_[x[:, 0], np.eye(3)[x[:, 1].astype(int)]] if "categorical" in metric else x
        values = LinearRegression().fit(z[action == a], reward[action == a]).predict(z)
        known = logging[:, a] > 0
        mass = target[:, a] * ~known * weights / weights.sum()
        expected += oracles.programme(x, known, values, mass, 1.2, (0.1, 0.9), **metric)
    log = ob.Log(x, action, reward, logging, sample_weight=weights)
    ev = ob.Evaluator(
        log,
        mean_range=(0.1, 0.9),
        metric=ob.Metric(**metric),
        outcome_model=LinearRegression(),
        estimator="ipw",
    )
    assert figures(ev.evaluate(target, 1.2))[:2] == approx(expected, abs=1e-8)


def test_a_difference_solves_the_linear_programme():
    shop = make_shop(60)
    rng = np.random.default_rng(0)
    baseline = rng.dirichlet(np.ones(3), 60) * (shop.logging > 0)
    baseline /= baseline.sum(axis=1, keepdims=True)
    lead, played = shop.target - baseline, shop.action == 2
    values = Ridge(30).fit(shop.x[played], shop.reward[played]).predict(shop.x)
    known = shop.logging[:, 2] > 0
    expected = np.array(
        oracles.programme(shop.x, known, values, lead[:, 2] * ~known / 60, 1.0, (0, 1))
    )
    expected += (lead[np.arange(60), shop.action] / shop.propensity * shop.reward).mean()
    ev = ob.Evaluator(shop.log, outcome_model=Ridge(30), estimator="ipw")
    assert figures(ev.compare(shop.target, baseline, 1.0))[:2] == approx(expected, abs=1e-8)


def test_the_estimators_give_the_textbook_values(shop):
    target = shop.logging * [1, 2, 4]
    target /= target.sum(axis=1, keepdims=True)
    w = target[np.arange(2000), shop.action] / shop.propensity
    constant = DummyRegressor(strategy="constant", constant=0.3)
    expected = {
        "ipw": (w * shop.reward).mean(),
        "snipw": (w * shop.reward).sum() / w.sum(),
        "dr": 0.3 + (w * (shop.reward - 0.3)).mean(),
    }
    stated = ob.Log(
        shop.x, shop.action, shop.reward, propensity=shop.propensity, support=shop.logging > 0
    )
    for log in (shop.log, stated):
        for estimator, value in expected.items():
            result = ob.Evaluator(log, estimator=estimator, outcome_model=constant).evaluate(target)
            assert result.lower == result.upper == approx(value, abs=1e-13)
            assert (result.unsupported_mass, result.imputed) == (0, approx(0.3))


def test_no_assumption_bounds_need_no_model(shop):
    class Unusable(LinearRegression):
        def fit(self, *_):
            raise AssertionError

    w = shop.target[np.arange(2000), shop.action] / shop.propensity
    mass = 0.8 * (shop.x[:, 0] >= 0.6).mean()
    for estimator, reached in (
        ("ipw", (w * shop.reward).mean()),
        ("snipw", (1 - mass) * (w @ shop.reward) / w.sum()),
    ):
        result = ob.Evaluator(shop.log, estimator=estimator, outcome_model=Unusable()).evaluate(
            shop.target
        )
        assert [result.lower, result.upper, result.unsupported_mass] == approx(
            [reached, reached + mass, mass]
        )
    blind = ob.Evaluator(shop.blind).evaluate(shop.target)
    assert [blind.lower, blind.upper] == approx(
        [(w * shop.reward).mean(), 1 + (w * (shop.reward - 1)).mean()]
    )
    assert blind.unsupported_mass == approx(1 - w.mean())


def test_a_propensity_only_log_gives_nearly_the_full_logs_bounds():
    shop = make_shop(20_000)
    full, blind = (ob.Evaluator(log).evaluate(shop.target, 0.5) for log in (shop.log, shop.blind))
    assert figures(blind) == approx(figures(full), abs=0.008)
    assert full.lower < shop.truth < full.upper


def test_a_users_steep_model_is_refused_and_the_default_is_flattened(shop):
    played = shop.action == 2
    model = LinearRegression().fit(shop.x[played], shop.reward[played])
    ev = ob.Evaluator(shop.log, outcome_model=LinearRegression())
    with pytest.raises(ob.InfeasibleError, match="for 2") as caught:
        ev.evaluate(shop.target, 0.01)
    slope = pickle.loads(pickle.dumps(caught.value)).smallest_lipschitz
    assert slope == approx(np.linalg.norm(model.coef_), rel=1e-4)
    assert ev.evaluate(shop.target, slope).lower > 0
    flat = ob.Evaluator(shop.log).evaluate(shop.target, 0.0)
    assert flat.lower == approx(flat.upper)
    assert "flattened" in str(flat)


def test_bounds_widen_with_l_and_approximations_hold_them(shop):
    ev = ob.Evaluator(shop.log)
    results = [ev.evaluate(shop.target, lipschitz) for lipschitz in (0.6, 1, 3, 30, math.inf)]
    assert (np.diff([r.lower for r in results]) < 0).all()
    assert (np.diff([r.upper for r in results]) > 0).all()
    for options in ({"method": "nearest"}, {"tolerance": 0.02}):
        wider = ev.evaluate(shop.target, 0.6, **options)
        assert wider.lower < results[0].lower < results[0].upper < wider.upper


@pytest.mark.parametrize("form", ["logging_policy", "propensity"])
@pytest.mark.parametrize(("shift", "factor"), [(100, 1), (0, 0.01), (1e6, 50)])
def test_results_move_with_the_rewards(shop, form, shift, factor):
    stated = {form: shop.logging if form == "logging_policy" else shop.propensity}
    found = []
    for a, b in ((0, 1), (shift, factor)):
        ev = ob.Evaluator(
            ob.Log(shop.x, shop.action, a + b * shop.reward, **stated), reward_range=(a, a + b)
        )
        value, lead = ev.evaluate(shop.target, 0.6 * b), ev.compare(shop.target, lipschitz=0.6 * b)
        found.append(np.r_[np.array([*figures(value), value.imputed]) - a, figures(lead)] / b)
    assert found[1] == approx(found[0], abs=1e-8)


def test_an_unstated_range_is_unbounded_and_the_result_says_what_would_close_it(shop):
    ev = ob.Evaluator(ob.Log(shop.x, shop.action, 2 * shop.reward, shop.logging))
    result = ev.evaluate(shop.target)
    assert figures(result) == [-math.inf, math.inf] * 2
    assert "reward_range" in str(result)
    assert result.to_dict()["ci"] == ["-inf", "inf"]
    assert np.isfinite(figures(ev.evaluate(shop.target, 1.0))).all()


def test_each_action_may_have_its_own_l(shop):
    ev = ob.Evaluator(shop.log)
    assert figures(ev.evaluate(shop.target, {2: 0.7, 0: 5})) == figures(
        ev.evaluate(shop.target, 0.7)
    )
    assert figures(ev.evaluate(shop.target, {0: 0.7})) == figures(ev.evaluate(shop.target))


@pytest.mark.parametrize("model", [None, LogisticRegression(), KNeighborsRegressor(5)])
def test_rare_and_unplayed_actions_survive_the_folds(model):
    rng = np.random.default_rng(0)
    x, action = rng.random((200, 2)), np.r_[1, np.zeros(199, int)]
    action[1:4], action[100:] = 4, 3
    reward = (rng.random(200) < 0.5) & (action != 3)
    logging = np.tile([0.48, 0.01, 0, 0.49, 0.02], (200, 1))
    ev = ob.Evaluator(ob.Log(x, action, reward, logging), outcome_model=model)
    assert np.isfinite(figures(ev.evaluate(np.full((200, 5), 0.2), 50.0))).all()
    never = ev.evaluate(np.full(200, 2), 0.1)
    assert figures(never) == [0, 1, 0, 1]
    assert "Never played" in str(never)


def test_a_new_item_is_bounded_through_similar_ones():
    rng = np.random.default_rng(0)
    price = {"small": 1.0, "large": 3.0, "new": 2.0}
    action = rng.choice(["small", "large"], 3000)
    x, reward = rng.random((3000, 1)), np.where(action == "small", 0.6, 0.4)
    log = ob.Log(x, action, reward, np.tile([0.5, 0.5, 0], (3000, 1)), actions=list(price))
    for features in (price, [[1], [3], [2]], pd.DataFrame({"price": price}).iloc[::-1]):
        ev = ob.Evaluator(log, reward_range=(0, 1), action_features=features)
        result = ev.evaluate(["new"] * 3000, 0.15)
        assert [result.lower, result.upper] == approx([0.45, 0.55], abs=1e-4)
        assert 0.3 < result.ci[0] <= 0.45


def test_monotone_columns_bound_one_side_with_no_l(shop):
    plain = ob.Evaluator(shop.log).evaluate(shop.target)
    rising = ob.Evaluator(
        ob.Log(shop.x[:, 0], shop.action, shop.reward, shop.logging), metric=ob.Metric(increasing=0)
    )
    result = rising.evaluate(shop.target)
    assert plain.lower + 0.1 < result.ci[0] < shop.truth
    assert result.upper == approx(plain.upper, abs=0.005)


def test_the_band_is_wider_than_the_exact_bounds(shop):
    x = np.floor(shop.x * 5) / 5
    ev = ob.Evaluator(ob.Log(x, shop.action, shop.reward, shop.logging))
    exact, band, blind = (
        ev.evaluate(shop.target, 0.6),
        ev.evaluate(shop.target, 0.6, method="band"),
        ev.evaluate(shop.target),
    )
    assert blind.lower < band.lower < exact.lower < exact.upper < band.upper <= blind.upper


def test_a_second_policy_refits_nothing(shop):
    fits = []

    class Counted(LinearRegression):
        def fit(self, x, y):
            fits.append(len(y))
            return super().fit(x, y)

    ev = ob.Evaluator(shop.log, outcome_model=Counted())
    assert not fits
    ev.evaluate(shop.target, 1.0)
    assert len(fits) == 3 * (5 + 1)
    ev.compare(np.full((2000, 3), 1 / 3), lipschitz=2.0)
    assert len(fits) == 3 * (5 + 1)


def test_the_same_digits_on_any_number_of_threads():
    shop = make_shop(70_000)
    one, two = (ob.Evaluator(shop.blind, n_jobs=n).evaluate(shop.target, 0.5) for n in (1, 2))
    assert one.to_dict() == two.to_dict()


def test_an_unseeded_model_and_a_pickled_evaluator_repeat_their_digits(shop):
    ev = ob.Evaluator(shop.log, outcome_model=RandomForestRegressor(3, max_depth=2))
    result = ev.evaluate(shop.logging)
    assert pickle.loads(pickle.dumps(ev)).evaluate(shop.logging) == pickle.loads(
        pickle.dumps(result)
    )


def test_any_model_takes_categories(shop):
    context = pd.DataFrame({"x": shop.x[:, 0], "kind": np.where(shop.x[:, 1] < 0.5, "a", "b")})
    log = ob.Log(context, shop.action, shop.reward, shop.logging)
    encoder = make_column_transformer((OneHotEncoder(), ["kind"]), remainder="passthrough")
    models = [
        LinearRegression(),
        *(make_pipeline(step, LinearRegression()) for step in (encoder, StandardScaler())),
    ]
    found = [
        ob.Evaluator(log, outcome_model=model).evaluate(shop.target, 1.0).lower for model in models
    ]
    assert found == approx([found[0]] * 3)
