"""KL-robust values."""

import math
from functools import partial

import kl_robust
import mpmath
import numpy as np
import opebounds as ob
import oracles
import pytest
import robust_study
from conftest import figures, make_shop
from coverage_study import average
from hypothesis import given
from hypothesis import strategies as st
from opebounds.robust.kl import Atoms
from pytest import approx
from scipy.optimize import linprog, minimize_scalar
from sklearn.linear_model import Ridge


def precise(values, masses, radius):
    """The tilted distribution's mean, by bisection on its divergence, to 50 digits."""
    with mpmath.workdps(50):
        values, masses = [mpmath.mpf(v) for v in values], [mpmath.mpf(m) for m in masses]
        least, total = min(values), sum(masses)
        low, high = mpmath.mpf(-60), mpmath.mpf(60)
        for _ in range(110):
            tilt = mpmath.exp((low + high) / 2)
            tilted = [
                m / total * mpmath.exp(-tilt * (v - least))
                for v, m in zip(values, masses, strict=True)
            ]
            mean = sum(t * (v - least) for t, v in zip(tilted, values, strict=True)) / sum(tilted)
            inside = -tilt * mean - mpmath.log(sum(tilted)) < radius
            low, high = ((low + high) / 2, high) if inside else (low, (low + high) / 2)
        return float(least + mean)


@given(
    st.integers(0, 2**32 - 1),
    st.sampled_from([0, 1e-12, 1e-5, 0.1, 0.69, 3, 25, 50]),
    st.sampled_from([0.3, 10]),
)
def test_the_solver_equals_a_high_precision_solution(seed, radius, skew):
    rng = np.random.default_rng(seed)
    count = rng.integers(1, 9)
    values, masses = (
        rng.normal(size=count).round(rng.integers(0, 9)),
        np.exp(skew * rng.normal(size=count)),
    )
    found = Atoms(values, masses).solve(radius).value
    assert found == approx(precise(values, masses, radius), abs=1e-9)
    for shift, factor in ((200, 1), (0, 0.01), (1e6, 1e3)):
        moved = Atoms(shift + factor * values, masses).solve(radius).value
        assert (moved - shift) / factor == approx(found, abs=1e-11)


@pytest.fixture(scope="module")
def slides():
    return kl_robust.draw(20_000, 0)


@pytest.mark.parametrize("estimator", ["one_step", "snipw", "ldr"])
def test_each_estimator_finds_the_value_known_by_quadrature(slides, estimator):
    truth = np.array([0.300357, 0.017298, -0.102442, -0.195020, -0.342697])
    found = slides.evaluate_robust(kl_robust.target, [0, 0.1, 0.2, 0.3, 0.5], estimator=estimator)
    assert ((found.ci[:, 0] < truth) & (truth < found.ci[:, 1])).all()
    variance = 1.170 if estimator == "snipw" else 0.2961
    assert np.ptp(found.ci[1]) == approx(2 * 1.96 * math.sqrt(variance / 20_000), rel=0.15)


def test_radius_zero_is_evaluate_and_a_list_is_its_single_calls(slides):
    assert slides.evaluate_robust(kl_robust.target, 0) == slides.evaluate(kl_robust.target)
    curve = slides.evaluate_robust(kl_robust.target, np.geomspace(1e-9, 20, 15))
    assert (np.diff(curve.lower) < 0)[:-1].all()
    assert [curve.lower[9], *curve.ci[9]] == figures(
        slides.evaluate_robust(kl_robust.target, curve.radius[9])
    )[1:]
    assert curve.plot().axes


@pytest.mark.parametrize("estimator", ["one_step", "snipw", "ldr"])
def test_robust_results_move_with_the_rewards(estimator):
    log = kl_robust.draw(1000, 0).log
    found = []
    for shift, factor in ((0, 1), (200, 0.01)):
        moved = ob.Log(
            log.context,
            log.played,
            shift + factor * log.reward,
            propensity=log.propensity,
            support=True,
        )
        found.append(
            (
                np.array(
                    figures(
                        ob.Evaluator(moved).evaluate_robust(
                            kl_robust.target, 0.1, estimator=estimator
                        )
                    )
                )
                - shift
            )
            / factor
        )
    assert found[1] == approx(found[0], abs=1e-6)


@pytest.mark.parametrize("estimator", ["one_step", "snipw", "ldr"])
@pytest.mark.parametrize("seed", range(4))
def test_huge_rewards_and_a_tiny_propensity_give_finite_falling_values(estimator, seed):
    rng = np.random.default_rng(seed)
    action, logging = rng.integers(2, size=200), np.full((200, 2), 0.5)
    action[0], logging[0] = 0, [1e-12, 1 - 1e-12]
    ev = ob.Evaluator(ob.Log(rng.random(200), action, 1e6 + rng.normal(size=200), logging))
    values = ev.evaluate_robust(np.full((200, 2), 0.5), [0, 1e-12, 50], estimator=estimator).lower
    assert np.isfinite(values).all()
    assert (np.diff(values) <= 0).all()


def test_a_rare_click_rate_has_a_worst_case_of_zero_and_says_so():
    log = ob.Log(np.zeros(2000), np.zeros(2000, int), np.arange(2000) < 100, np.ones((2000, 1)))
    ev = ob.Evaluator(log, estimator="ipw")
    result = ev.evaluate_robust(np.zeros(2000, int), 0.1)
    assert figures(result) == [0, 0, 0, 0]
    assert "9.5%" in str(result)
    assert ev.evaluate_robust(np.zeros(2000, int), 0.01).lower == approx(
        precise([0, 1], [0.95, 0.05], 0.01)
    )


def test_bounds_without_overlap_equal_the_convex_programme():
    shop = make_shop(40, seed=2)
    reward = 0.2 + 0.3 * shop.x[:, 0] + 0.2 * shop.reward
    played, known = shop.action == 2, shop.logging[:, 2] > 0
    values, missing = (
        Ridge(3).fit(shop.x[played], reward[played]).predict(shop.x),
        np.flatnonzero(~known),
    )
    w = shop.target[np.arange(40), shop.action] / shop.propensity
    observed = w / w.sum() * (1 - 0.8 * len(missing) / 40)

    # Each missing cell may have any distribution on a grid, as long as the means are Lipschitz.
    ends = oracles.envelopes(shop.x[known], values[known], shop.x[missing], 0.5)
    grid = np.unique(np.r_[np.linspace(0, 1, 6), np.clip(ends[1], 0, 1)])
    means = np.kron(np.eye(len(missing)), grid)
    i, j = np.nonzero(~np.eye(len(missing), dtype=bool))
    rows = np.vstack([means[i] - means[j], means, -means])
    room = np.r_[0.5 * oracles.distances(shop.x[missing], shop.x[missing])[i, j], ends[1], -ends[0]]
    sums = np.kron(np.eye(len(missing)), np.ones(len(grid)))

    def dual(alpha, sign):
        costs = np.tile(np.exp(-grid / alpha), len(missing)) * 0.8 / 40
        extreme = sign * linprog(sign * costs, rows, room, sums, np.ones(len(missing))).fun
        return alpha * (math.log(observed @ np.exp(-reward / alpha) + extreme) + 0.1)

    expected = [-minimize_scalar(dual, bounds=(0.05, 5), args=(sign,)).fun for sign in (-1, 1)]
    ev = ob.Evaluator(
        ob.Log(shop.x, shop.action, reward, shop.logging),
        reward_range=(0, 1),
        outcome_model=Ridge(3),
    )
    assert figures(ev.evaluate_robust(shop.target, 0.1, 0.5, estimator="snipw"))[:2] == approx(
        expected, abs=1e-6
    )


@pytest.mark.parametrize("case", list(robust_study.CASES)[2:])
def test_a_slice_of_the_study_covers(case):
    work = partial(robust_study.robust_interval, case, False, robust_study.robust_truth(case))
    covers, width = average(work, 50)
    assert covers >= 0.86
    assert width < 0.3


def test_a_steady_policy_overtakes_a_risky_one_as_the_radius_grows():
    rng = np.random.default_rng(0)
    action = rng.integers(2, size=20_000)
    reward = np.where(action, rng.normal(1.2, 1.0, 20_000), rng.normal(1.0, 0.1, 20_000))
    ev = ob.Evaluator(ob.Log(rng.random(20_000), action, reward, np.full((20_000, 2), 0.5)))
    risky, steady = np.ones(20_000, int), np.zeros(20_000, int)
    # A Gaussian's robust value is its mean less sqrt(2 radius) deviations, so they cross at 0.0247.
    near, far = ev.compare(risky, steady, radius=0.005), ev.compare(risky, steady, radius=0.2)
    assert (near.verdict, far.verdict) == ("better", "worse")
    assert 0.015 < near.breakdown_radius < 0.0247
    assert far.ci[0] < 0.2 - 0.9 * math.sqrt(0.4) < far.ci[1]
    assert "own worst case" in str(far)
    assert figures(ev.compare(risky, risky, radius=0.2)) == [0, 0, 0, 0]
    assert ev.compare(steady, radius=0.2).verdict == "better"


def test_the_radius_between_two_periods_finds_a_known_shift():
    rng = np.random.default_rng(0)

    def period(shift):
        return ob.Log(
            rng.normal(shift, 1, 20_000),
            np.zeros(20_000, int),
            rng.normal(shift, 1, 20_000),
            np.ones((20_000, 1)),
        )

    assert ob.radius_between(period(0), period(0.3)) == approx(0.09, abs=0.015)
    assert ob.radius_between(period(0), period(0)) < 0.002
