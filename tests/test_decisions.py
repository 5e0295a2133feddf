"""Intervals, verdicts, sensitivity and diagnosis."""

import json
import math
from functools import partial

import coverage_study
import numpy as np
import opebounds as ob
import pytest
import worlds
from conftest import draw_actions, figures, make_shop
from opebounds.estimation import envelopes
from opebounds.geometry.index import Cones
from pytest import approx
from scipy import stats
from sklearn.linear_model import LinearRegression
from sklearn.neighbors import KNeighborsRegressor

SMALL = [world for world in worlds.HARD if world.rows == 500 or world.visits > 1]


def fewest_hits(runs):
    """Fewer than this would happen once in a thousand times at 95%."""
    return stats.binom.ppf(0.001, runs, 0.95)


@pytest.mark.parametrize(
    "world", worlds.both_forms(SMALL), ids=lambda w: f"{w}-{w.dim}-{w.propensity_only}"
)
def test_a_slice_of_the_study_covers_without_being_wide(world):
    covers, width, reference, *_ = coverage_study.average(
        partial(coverage_study.intervals, world), 80
    )
    assert 80 * covers >= fewest_hits(80)
    assert width < reference


@pytest.mark.parametrize("propensity_only", [False, True])
def test_better_is_seldom_said_of_a_policy_that_is_not(propensity_only):
    assert coverage_study.average(partial(coverage_study.tie, 3, propensity_only), 40)[0] <= 0.1
    assert (
        coverage_study.average(partial(coverage_study.hidden_rule, 2, propensity_only), 10)[0] == 0
    )


def test_the_lower_limit_on_l_is_valid_and_useful():
    above, share = coverage_study.average(partial(coverage_study.linear_floor, 2), 20)
    assert above <= 0.1
    assert share > 0.5


def test_cross_fitting_keeps_coverage_under_a_model_that_memorises():
    hits = 0
    for seed in range(80):
        rng = np.random.default_rng(seed)
        log = ob.Log(
            rng.random((300, 2)),
            rng.integers(2, size=300),
            rng.integers(2, size=300),
            np.full((300, 2), 0.5),
        )
        low, high = (
            ob.Evaluator(log, outcome_model=KNeighborsRegressor(1)).evaluate(np.ones(300, int)).ci
        )
        hits += low <= 0.5 <= high
    assert hits >= fewest_hits(80)


def test_the_logged_click_rate_gets_nearly_wilsons_interval():
    reward = np.arange(4000) < 80
    log = ob.Log(np.zeros(4000), np.zeros(4000, int), reward, np.ones((4000, 1)))
    wilson = stats.binomtest(80, 4000).proportion_ci(method="wilson")
    assert ob.Evaluator(log, estimator="ipw").evaluate(np.zeros(4000, int)).ci == approx(
        wilson, abs=3e-4
    )


def test_copies_of_a_row_in_one_cluster_add_no_information(shop):
    copies = np.repeat(np.arange(2000), 4)
    log = ob.Log(
        shop.x[copies],
        shop.action[copies],
        shop.reward[copies],
        shop.logging[copies],
        cluster=copies,
    )
    target = np.tile([0.5, 0.5, 0], (2000, 1))
    once = ob.Evaluator(shop.log, estimator="ipw").evaluate(target)
    assert figures(ob.Evaluator(log, estimator="ipw").evaluate(target[copies])) == approx(
        figures(once), abs=1e-4
    )


def test_sorting_the_log_by_reward_does_not_bias_tied_neighbours():
    rng = np.random.default_rng(0)
    x = rng.integers(30, size=(6000, 1))
    logging = np.where(x < 15, [0.5, 0.5], [1.0, 0.0])
    action, reward = draw_actions(rng, logging), rng.random(6000) < 0.5
    order = np.argsort(~reward)
    log = ob.Log(x[order], action[order], reward[order], logging[order])
    low, high = (
        ob.Evaluator(log, metric=ob.Metric(categorical=0)).evaluate(np.ones(6000, int), 0.01).ci
    )
    assert 0.4 < low < 0.5 < high < 0.6


@pytest.mark.parametrize("form", ["log", "blind"])
def test_comparisons_vanish_and_mirror(shop, form):
    ev = ob.Evaluator(getattr(shop, form))
    for same in (
        ev.compare(shop.target, shop.target, 0.5),
        ev.compare(shop.logging, lipschitz=0.5),
    ):
        assert (figures(same), same.verdict) == ([0, 0, 0, 0], "undecided")
    other = np.random.default_rng(0).dirichlet([4, 4, 2], 2000)
    one, two = ev.compare(shop.target, other, 0.5), ev.compare(other, shop.target, 0.5)
    assert figures(two) == approx([-one.upper, -one.lower, -one.ci[1], -one.ci[0]], abs=1e-12)
    assert (one.verdict, two.verdict) == ("better", "worse")


def test_shared_unsupported_mass_cancels(shop):
    result = ob.Evaluator(shop.log).compare(shop.target, np.tile([0.2, 0, 0.8], (2000, 1)))
    assert result.lower == result.upper == approx(0.01, abs=0.006)


def test_compare_all_holds_the_level_over_all(shop):
    ev = ob.Evaluator(shop.log)
    found = ev.compare_all({"bold": shop.target, "idle": np.zeros(2000, int)}, lipschitz=0.5)
    assert {name: c.verdict for name, c in found.items()} == {"bold": "better", "idle": "worse"}
    assert found["bold"].ci == ev.compare(shop.target, lipschitz=0.5, level=0.975).ci


def test_an_undecided_case_says_what_would_settle_it(shop):
    timid = np.tile([0.3, 0.0, 0.7], (2000, 1))
    assert "exploring 2" in str(ob.Evaluator(shop.log).compare(timid))
    small = make_shop(300, seed=1)
    nudge = 0.9 * small.logging + [0, 0.1, 0]
    assert "more rows" in str(ob.Evaluator(small.log).compare(nudge)).lower()


def test_an_l_that_the_log_contradicts_gets_no_verdict():
    shop = make_shop(30_000)
    ev, timid = ob.Evaluator(shop.log), np.tile([0.3, 0.0, 0.7], (30_000, 1))
    assert ev.compare(timid, lipschitz=0.3).verdict == "better"
    refused = ev.compare(timid, lipschitz=0.02)
    assert refused.ci[0] > 0
    assert refused.verdict == "undecided"
    assert "contradicts this L" in str(refused)


def test_a_missing_column_withholds_the_verdict_unless_support_was_random():
    rng = np.random.default_rng(0)
    x, member = rng.random((4000, 2)), rng.random((4000, 1)) < 0.5
    logging = np.where(member, [0.5, 0.5], [1.0, 0.0])
    action = draw_actions(rng, logging)
    reward, coupon = rng.random(4000) < 0.4 + 0.3 * action, np.ones(4000, int)
    ev = ob.Evaluator(ob.Log(x, action, reward, logging))
    assert (ev.compare(coupon, lipschitz=0.1).verdict, ev.diagnose(coupon).missing_column) == (
        "undecided",
        (1,),
    )
    for log in (
        ob.Log(x, action, reward, logging, random_support=True),
        ob.Log(np.c_[x, member], action, reward, logging),
    ):
        assert ob.Evaluator(log).compare(coupon, lipschitz=0.1).verdict == "better"


def _tiny(reward_scale=1.0, **options):
    rng = np.random.default_rng(0)
    x = rng.random((2000, 1))
    logging = np.where(x < 0.7, [0.5, 0.5], [1 - 1e-6, 1e-6])
    action = draw_actions(rng, logging)
    log = ob.Log(x, action, reward_scale * (rng.random(2000) < 0.5), logging)
    return ob.Evaluator(log, **options).evaluate(np.ones(2000, int))


def test_tiny_propensities_widen_the_interval_and_are_reported():
    result = _tiny()
    assert result.lower == result.upper
    assert result.ci[1] - result.ci[0] > 0.29
    assert (result.max_weight, result.capped_mass) == approx((math.sqrt(2000), 0.3), abs=0.02)
    assert "capped" in str(result)
    stated = _tiny(max_weight=20)
    assert stated.upper - stated.lower == approx(stated.capped_mass)
    assert _tiny(reward_scale=3).ci == (-math.inf, math.inf)


def test_a_false_support_is_refused(shop):
    log = ob.Log(shop.x, shop.action, shop.reward, propensity=shop.propensity, support=True)
    with pytest.raises(ob.InputError, match="stated support contradicts"):
        ob.Evaluator(log).evaluate(shop.target)


def test_estimated_propensities_bound_the_truth_and_say_so():
    shop = make_shop(6000)
    result = ob.Evaluator(ob.Log(shop.x, shop.action, shop.reward, propensity="estimate")).evaluate(
        shop.target, 0.5
    )
    assert result.ci[0] < shop.truth < result.ci[1] < result.ci[0] + 0.25
    assert "estimated" in str(result)


@pytest.mark.parametrize("form", ["log", "blind"])
def test_sensitivity_agrees_with_single_calls_and_finds_the_breakdown(shop, form):
    ev, timid = ob.Evaluator(getattr(shop, form)), np.tile([0.3, 0.0, 0.7], (2000, 1))
    curve = ev.sensitivity(timid)
    for i in (0, 7, -1):
        value, lead = (
            ev.evaluate(timid, curve.lipschitz[i]),
            ev.compare(timid, None, curve.lipschitz[i]),
        )
        assert [curve.lower[i], curve.upper[i], *curve.ci[i]] == approx(figures(value))
        assert [*curve.difference.ci[i]] == approx(lead.ci)
        assert curve.verdicts[i] == lead.verdict
    verdicts = [ev.compare(timid, None, curve.breakdown * x).verdict for x in (1, 1.05)]
    assert verdicts == ["better", "undecided"]
    assert ev.sensitivity(timid, lipschitz=[50.0]).breakdown == approx(curve.breakdown, rel=0.03)
    assert len(curve.plot().axes) == 2
    json.dumps(curve.to_dict(), allow_nan=False)


def test_the_breakdown_may_be_infinite_or_absent(shop):
    ev = ob.Evaluator(shop.log, outcome_model=LinearRegression())
    assert ev.sensitivity(np.zeros(2000, int)).breakdown == math.inf
    assert ev.sensitivity(shop.logging).breakdown is None
    assert np.isnan(ev.sensitivity(shop.target, lipschitz=[0.01, 1]).lower).tolist() == [
        True,
        False,
    ]


@pytest.mark.parametrize("form", ["log", "blind"])
def test_diagnosis_finds_the_gap(form):
    shop = make_shop(20_000)
    found = ob.Evaluator(getattr(shop, form)).diagnose(
        shop.target, by=np.where(shop.x[:, 0] < 0.6, "in", "out")
    )
    assert found.by_action == approx({0: 0, 1: 0, 2: 0.32}, abs=0.015)
    assert found.by_segment == approx({"in": 0, "out": 0.8}, abs=0.025)
    gap = found.explore[0]
    assert (gap.action, gap.region[:10], float(gap.region[10:])) == (
        2,
        "where x0 >",
        approx(0.6, abs=0.01),
    )
    assert not found.warnings
    assert len(found.plot().axes) == 2
    json.dumps(found.to_dict(), allow_nan=False)


def test_diagnosis_notices_propensities_that_disagree_with_the_actions():
    rng = np.random.default_rng(0)
    x = rng.random((4000, 1))
    logging = np.hstack([0.1 + 0.8 * x, 0.9 - 0.8 * x])
    action = draw_actions(rng, logging)
    wrong = [
        {"logging_policy": logging[::-1]},
        {"propensity": logging[np.arange(4000), action] / 2},
    ]
    for stated in wrong:
        assert ob.Evaluator(ob.Log(x, action, action, **stated)).diagnose(
            logging, by=0
        ).propensity_mismatch == (0, 1)


def test_among_many_actions_heavy_weights_raise_no_alarm_but_a_hidden_rule_does():
    rng = np.random.default_rng(0)
    x, member = rng.random((20_000, 2)), rng.random(20_000) < 0.3
    reward, target = rng.random(20_000) < 0.3, rng.integers(0, 10, 20_000)
    log = ob.Log(x, rng.integers(0, 400, 20_000), reward, propensity=np.full(20_000, 1 / 400))
    assert ob.Evaluator(log).compare(target, lipschitz=1).objection is None
    action = np.where(member, rng.integers(0, 50, 20_000), 0)
    log = ob.Log(x, action, reward, propensity=np.where(member, 1 / 50, 1))
    assert "probably missing" in ob.Evaluator(log).compare(target, lipschitz=1).objection


def test_searches_that_add_up_to_hours_are_refused_and_the_approximate_ones_are_not(monkeypatch):
    rng = np.random.default_rng(0)
    x = rng.random((3000, 24))
    log = ob.Log(x, x[:, 0] > 0.5, rng.random(3000) < 0.5, propensity=np.ones(3000))
    # As if the log were a hundred thousand times as long.
    ask = Cones.refuse_if_slow
    monkeypatch.setattr(envelopes, "SLOW_STEPS", 0)
    assert ob.Evaluator(log).evaluate(np.ones(3000, bool), 1.0).lower > 0
    monkeypatch.setattr(Cones, "refuse_if_slow", lambda *a: ask(*a[:3], a[3] * 1e10, a[4]))
    with pytest.raises(ob.InputError, match=r'about \d+ hours.*method="nearest"'):
        ob.Evaluator(log).evaluate(np.ones(3000, bool), 1.0)
    assert ob.Evaluator(log).evaluate(np.ones(3000, bool), 1.0, method="nearest").lower > 0


@pytest.mark.parametrize("dim", [1, 5])
def test_estimated_propensities_do_not_reach_past_a_cliff(dim):
    rng = np.random.default_rng(0)
    x = rng.random((20_000, dim))
    action = (x[:, 0] < 0.7) & (rng.random(20_000) < 0.5)
    # Action 1 earns 0.9 where it could be played, and nothing beyond.
    log = ob.Log(x, action.astype(int), rng.random(20_000) < 0.9, propensity="estimate")
    found = ob.Evaluator(log).evaluate(np.ones(20_000, int))
    assert 0.58 < found.ci[0] < 0.9 * 0.7
