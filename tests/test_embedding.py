"""Inside other programs: threads, forks, pickles, crashes and long runs."""

import multiprocessing
import pickle
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import opebounds as ob
import oracles
import pytest
from conftest import make_shop
from joblib import Parallel, delayed
from numpy.testing import assert_array_equal

MANY = np.random.default_rng(1).random((20_000, 2))


@pytest.fixture(scope="module")
def scorer():
    return ob.Evaluator(make_shop(20_000).log).scorer(0.5)


def in_new_process(script, *arguments, check=True):
    command = [sys.executable, "-c", script, *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, check=check, timeout=200)


def test_eight_threads_give_the_serial_answer(scorer, shop):
    def work(ev, fresh, i):
        return (
            fresh.bounds(MANY[i::8]),
            fresh.bounds(MANY[i]),
            ev.compare(shop.target, None, 0.3 + i),
        )

    def each(mapping):
        # Nothing is fitted or built yet, so that the threads race to do it.
        ev, fresh = ob.Evaluator(shop.blind), pickle.loads(pickle.dumps(scorer))
        return list(mapping(lambda i: work(ev, fresh, i), range(8)))

    with ThreadPoolExecutor(8) as pool:
        for ours, serial in zip(each(pool.map), each(map), strict=True):
            assert_array_equal(ours[0], serial[0])
            assert_array_equal(ours[1], serial[1])
            assert ours[2] == serial[2]


@pytest.mark.filterwarnings("ignore:.*fork")
@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_children_of_a_parent_that_used_its_pool_give_the_serial_answer(scorer, shop, method):
    ev = ob.Evaluator(shop.log)
    bounds, value = scorer.bounds(MANY), ev.evaluate(shop.target, 0.5)
    with multiprocessing.get_context(method).Pool(2) as pool:
        for found in pool.map_async(scorer.bounds, [MANY] * 2).get(100):
            assert_array_equal(found, bounds)
        assert pool.apply_async(ev.evaluate, (shop.target, 0.5)).get(100) == value


def test_an_envelope_pickles_by_value():
    points = MANY[:500].copy()
    envelope = ob.Envelope(points, points[:, 0], metric=ob.Metric(scale="std"))
    expected = envelope.bounds(MANY[500:600], 2.0)
    points[:] = 0
    for found in Parallel(2)(delayed(envelope.bounds)(MANY[500:600], 2.0) for _ in range(2)):
        assert_array_equal(found, expected)


def test_an_envelope_of_repeated_points_pickles_with_each_rows_own_value():
    points, values = MANY[:2000].round(1), MANY[2000:4000, 0]
    found = pickle.loads(pickle.dumps(ob.Envelope(points, values))).bounds(MANY[-50:], 2.0)
    np.testing.assert_allclose(
        found, oracles.envelopes(points, values, MANY[-50:], 2.0), atol=1e-12
    )


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_scoring_starts_no_thread_prints_nothing_and_keeps_memory_flat(scorer, tmp_path):
    scorer.save(tmp_path / "scorer")
    script = """
import os, sys, numpy
threads = len(os.listdir("/proc/self/task"))
import opebounds
scorer = opebounds.load(sys.argv[1])
def pages(calls):
    for i in range(calls):
        scorer.bounds([[i / calls, 0.5]])
    return int(open("/proc/self/statm").read().split()[1])
first = pages(2000)
assert pages(100_000) - first < 64
assert len(os.listdir("/proc/self/task")) == threads
"""
    finished = in_new_process(script, tmp_path / "scorer")
    assert finished.stdout == finished.stderr == ""


@pytest.mark.parametrize("moment", ["numpy.lib.format.write_array", "os.fsync"])
def test_a_process_killed_while_saving_leaves_the_old_file_whole(scorer, shop, tmp_path, moment):
    scorer.save(tmp_path / "new")
    ob.Evaluator(shop.log).scorer(2.0).save(tmp_path / "old")
    before = (tmp_path / "old").read_bytes()
    script = f"""
import os, sys, numpy, opebounds
scorer = opebounds.load(sys.argv[1])
def die(frame, event, function):
    name = frame.f_code.co_name if event == "call" else getattr(function, "__name__", "")
    if name == {moment.rpartition(".")[2]!r}:
        os.kill(os.getpid(), 9)
sys.setprofile(die)
scorer.save(sys.argv[2])
"""
    assert in_new_process(script, tmp_path / "new", tmp_path / "old", check=False).returncode == -9
    assert (tmp_path / "old").read_bytes() == before
