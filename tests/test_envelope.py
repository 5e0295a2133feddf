"""The kernel, through its public face."""

import math
import multiprocessing
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import opebounds as ob
import oracles
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from opebounds import _core
from opebounds.geometry.index import Cones, Index
from opebounds.geometry.metric import Distance

LAYOUTS = [np.ascontiguousarray, np.asfortranarray, lambda a: np.repeat(a, 2, axis=-1)[..., ::2]]
GRID = [0.0, 1e-9, 0.3, 1.0, 2.5, 40.0, math.inf]


@st.composite
def problems(draw, most=700):
    rng = np.random.default_rng(draw(st.integers(0, 2**32 - 1)))
    dim = draw(st.sampled_from([1, 2, 3, 5, 8, 17, 64]) | st.integers(1, 64))
    n, m = draw(st.sampled_from([1, 2, 40, most])), draw(st.sampled_from([0, 1, 30, 150]))
    x = rng.normal(size=(n + m, dim)) * 10.0 ** rng.integers(-3, 4, dim * draw(st.booleans()) or 1)
    if draw(st.booleans()):
        x = x[rng.integers(max(1, n // 4), size=n + m)]
    x[:, rng.random(dim) < draw(st.sampled_from([0, 0.4]))] = 3.0
    values = draw(
        st.sampled_from([np.sin(x[:n, 0]), x[:n].sum(axis=1), rng.normal(size=n), np.ones(n)])
    )
    x += draw(st.sampled_from([0, 1e9]))
    metric = {}
    if draw(st.booleans()):
        kinds = rng.integers(draw(st.sampled_from([1, 5])), size=dim)
        x[:, kinds == 3] = rng.integers(4, size=(n + m, (kinds == 3).sum()))
        metric = {
            "norm": draw(st.sampled_from(["euclidean", "manhattan", "chebyshev"])),
            "scale": rng.uniform(0.1, 5, dim),
            "holder": draw(st.sampled_from([1.0, 0.4])),
            **{
                name: np.flatnonzero(kinds == k)
                for k, name in enumerate(["increasing", "decreasing", "categorical"], 1)
            },
        }
    layout = draw(st.sampled_from(LAYOUTS))
    return layout(x[:n]), layout(values), layout(x[n:]), metric


@given(problems())
def test_bounds_equal_brute_force(problem):
    points, values, queries, metric = problem
    envelope = ob.Envelope(points, values, metric=ob.Metric(**metric))
    swept = np.array(envelope.bounds(queries, GRID))
    for i, lipschitz in enumerate(GRID):
        truth = oracles.envelopes(points, values, queries, lipschitz, **metric)
        for found in (swept[:, i], envelope.bounds(queries, lipschitz)):
            assert_allclose(found, truth, rtol=1e-12, atol=1e-12 * np.abs(values).max())


@given(problems())
def test_approximate_bounds_hold_the_exact_ones(problem):
    points, values, queries, metric = problem
    envelope = ob.Envelope(points, values, metric=ob.Metric(**metric))
    exact = np.array(envelope.bounds(queries, 1.0))
    rounding = 1e-12 * (np.abs(values).max() + np.abs(exact))
    for options, most in (({"method": "nearest"}, math.inf), ({"tolerance": 0.05}, 0.05)):
        loss = (exact - envelope.bounds(queries, 1.0, **options)) * [[1], [-1]]
        assert ((loss >= -rounding) & (loss <= most + rounding)).all()


@given(problems(most=300))
def test_the_smallest_lipschitz_is_the_steepest_pair(problem):
    points, values, _, metric = problem
    found = ob.Envelope(points, values, metric=ob.Metric(**metric)).smallest_lipschitz()
    assert found == pytest.approx(oracles.steepest(points, values, **metric), rel=1e-9)


def test_nearest_uses_the_nearest_point():
    rng = np.random.default_rng(0)
    points, values, queries = rng.random((5000, 3)), rng.random(5000), rng.random((300, 3)) + 0.4
    distance = oracles.distances(queries, points)
    lower, upper = ob.Envelope(points, values).bounds(queries, [1.0, 2.0], method="nearest")
    assert_allclose(lower[1], values[distance.argmin(axis=1)] - 2 * distance.min(axis=1))
    assert_allclose(upper[0], values[distance.argmin(axis=1)] + distance.min(axis=1))


@pytest.mark.parametrize("dim", [2, 5, 40])
def test_the_same_bits_on_any_threads_and_without_simd(dim):
    rng = np.random.default_rng(dim)
    points, queries = rng.random((20_000 if dim < 9 else 3000, dim)), rng.random((700, dim)) + 0.2
    distance = Distance("euclidean", (1.0,) * dim, "." * dim, 1.0)
    answers = []
    for runner in (_core.Runner(1), _core.Runner(2), _core.Runner(2, scalar=True)):
        index = Index(points, distance, runner)
        cones = Cones(index, np.sin(3 * points[:, 0]) + points[:, 1])
        calls = [
            ([4.0], False, 0.0),
            ([4.0], False, 0.1),
            ([4.0], True, 0.0),
            ([4.0, 5, 6, 9], False, 0.0),
        ]
        found = [cones.bounds(queries, *call) for call in calls] + [
            next(index.neighbours(queries, 9))[1:]
        ]
        answers.append(np.concatenate([np.ravel(part) for part in found]))
    assert_array_equal(answers[0], answers[1])
    assert_array_equal(answers[0], answers[2])


def test_a_category_with_thousands_of_levels_is_one_column():
    rng = np.random.default_rng(0)
    codes, x, values = rng.integers(3000, size=6200), rng.random(6200), rng.random(6000)
    frame = pd.DataFrame({"shop": [f"s{code}" for code in codes], "x": x})
    envelope = ob.Envelope(frame[:6000], values, metric=ob.Metric(scale={"shop": 0.3}))
    numbers = np.column_stack([codes, x])
    truth = oracles.envelopes(
        numbers[:6000], values, numbers[6000:], 2.0, scale=[0.3, 1], categorical=[0]
    )
    assert_allclose(envelope.bounds(frame[6000:][["x", "shop"]], 2.0), truth, atol=1e-12)


@pytest.mark.parametrize(("scale", "spread"), [("std", np.std), ("range", np.ptp)])
def test_scales_from_the_data_leave_a_constant_column_alone(scale, spread):
    rng = np.random.default_rng(0)
    points, queries = rng.random((50, 3)) * [1, 100, 0] + 0.1, rng.random((9, 3))
    found = ob.Envelope(points, points[:, 0], metric=ob.Metric(scale=scale)).bounds(queries, 1.0)
    units = [*spread(points[:, :2], axis=0), 1]
    assert_allclose(found, oracles.envelopes(points, points[:, 0], queries, 1.0, scale=units))


def test_limits_are_in_each_columns_own_units():
    metric = ob.Metric.from_limits({"age": (0.02, 10), "region": 0.05})
    envelope = ob.Envelope(pd.DataFrame({"age": [30], "region": ["north"]}), [0.5], metric=metric)
    lower, _ = envelope.bounds(
        pd.DataFrame({"age": [50, 30, 40], "region": ["north", "east", "east"]}), 1
    )
    assert_allclose(lower, [0.46, 0.45, 0.43])


def test_ties_everywhere_give_the_line_itself():
    x = np.random.default_rng(0).random(300_000)
    envelope = ob.Envelope(x, 2 * x)
    assert envelope.smallest_lipschitz() == pytest.approx(2)
    assert_allclose(envelope.bounds(x + 1, 2.0)[1], 2 * x + 2, atol=1e-12)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: ob.Envelope([[0, 1], [2, math.nan]], [0, 1]), "points: row 1, column 1 is nan"),
        (lambda: ob.Envelope([[0], [1]], [0, math.inf]), "values: row 1 is inf"),
        (lambda: ob.Envelope([[0], [1e200]], [0, 1]), "row 1, column 0 is 1e\\+200"),
        (lambda: ob.Envelope(np.zeros((0, 2)), []), "no rows"),
        (lambda: ob.Envelope([[0], [1, 2]], [0, 1]), "differ in length"),
        (lambda: ob.Envelope([[0], [1]], [0]), "values has 1 rows; expected 2"),
        (lambda: ob.Envelope([[0]], [0]).bounds([[0, 1]], 1), "2 columns; expected 1"),
        (lambda: ob.Envelope([[0]], [0]).bounds([[0]], -1), "lipschitz is -1"),
        (lambda: ob.Envelope([[0]], [0]).bounds([[0]], [1, math.nan]), "lipschitz is nan"),
        (
            lambda: ob.Envelope([[0]], [0]).bounds([[0]], 1, method="neerest"),
            "did you mean 'nearest'",
        ),
        (lambda: ob.Envelope([[0]], [0], n_jobs=0), "n_jobs is 0"),
        (
            lambda: ob.Envelope([[0]], [0], metric=ob.Metric(scale=[1, 2])),
            "2 entries for 1 columns",
        ),
        (
            lambda: ob.Envelope([[0]], [0], metric=ob.Metric(increasing=0, decreasing=0)),
            "also increasing",
        ),
        (lambda: ob.Envelope([[0, 1]], [0], metric=ob.Metric.from_limits({0: 1})), "1 has none"),
        (lambda: ob.Envelope([[0.5]], [0], metric=ob.Metric(categorical=0)), "whole-number code"),
        (lambda: ob.Metric(holder=2), "holder is 2"),
        (lambda: ob.Metric(scale=[1, 0]), "scale is 0"),
    ],
)
def test_bad_input_names_its_cause(call, message):
    with pytest.raises(ob.InputError, match=message):
        call()


def test_the_core_refuses_fortran_order():
    with pytest.raises(ob.InputError, match="C order"):
        _core.label_duplicates(np.asfortranarray(np.eye(3)[:2]), _core.Runner(1))


def _answer(_=None):
    points = np.random.default_rng(0).random((30_000, 3))
    return ob.Envelope(points, points[:, 0]).bounds(points[:3000] + 0.5, 2.0)[0].sum()


@pytest.mark.filterwarnings("ignore:.*fork.*")
@pytest.mark.skipif(sys.platform != "linux", reason="needs fork")
def test_threads_and_forked_children_give_the_serial_answer():
    expected = _answer()
    with ThreadPoolExecutor(8) as pool:
        assert set(pool.map(_answer, range(16))) == {expected}
    with multiprocessing.get_context("fork").Pool(2) as pool:
        assert set(pool.map_async(_answer, range(4)).get(60)) == {expected}


@pytest.mark.skipif(sys.platform == "win32", reason="needs SIGINT")
def test_ctrl_c_stops_a_long_search():
    # Left alone, this search runs for minutes.
    script = """
import numpy as np, opebounds as ob, signal
signal.signal(signal.SIGINT, signal.default_int_handler)
x = np.random.default_rng(0).random((600_000, 40))
envelope = ob.Envelope(x, x[:, 0], n_jobs=1)
print(flush=True)
try:
    envelope.bounds(x + 0.2, 2.0)
except KeyboardInterrupt:
    print("stopped", envelope.bounds(x[:1], 2.0)[0][0] == x[0, 0])
"""
    with subprocess.Popen(
        [sys.executable, "-c", script], stdout=subprocess.PIPE, text=True
    ) as child:
        child.stdout.readline()
        time.sleep(2)
        child.send_signal(signal.SIGINT)
        try:
            assert child.communicate(timeout=30)[0] == "stopped True\n"
        finally:
            child.kill()
