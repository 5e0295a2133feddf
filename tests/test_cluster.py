"""A real Dask scheduler with two worker processes, on loopback."""

import json
import os
import signal

import dask.dataframe as dd
import numpy as np
import opebounds as ob
import polars as pl
import pytest
from conftest import SHOP_COLUMNS, make_shop, shop_frame, write_folder
from distributed import Client, LocalCluster
from numpy.testing import assert_array_equal
from test_files import run

COLUMNS = SHOP_COLUMNS | {"logging_prefix": "b_", "part_rows": 2000}


@pytest.fixture(scope="module")
def client():
    where = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    with (
        LocalCluster(n_workers=2, threads_per_worker=1, **where) as cluster,
        Client(cluster, set_as_default=False) as client,
    ):
        yield client


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    frame = shop_frame(make_shop(12_000)).with_columns(pl.col("x0", "x1").round(2))
    return write_folder(frame, tmp_path_factory.mktemp("cluster"))


def answers(log):
    ev, policy = ob.Evaluator(log), log.policy("p_")
    found = (
        ev.evaluate(policy, 0.4),
        ev.compare(policy, lipschitz=0.4),
        ev.evaluate_robust(policy, [0.01, 0.1], 0.4),
        ev.sensitivity(policy, lipschitz=[0.4, 2]),
    )
    return [result.to_dict() for result in found]


def test_every_source_and_executor_gives_the_same_digits(client, folder):
    local, frame = answers(ob.scan_log(folder, **COLUMNS)), dd.read_parquet(folder)
    assert answers(ob.scan_log(folder, scheduler=client, **COLUMNS)) == local
    assert (
        answers(ob.scan_log(frame.repartition(npartitions=5), scheduler=client, **COLUMNS)) == local
    )
    assert answers(ob.scan_log(frame, **COLUMNS)) == local


def test_a_worker_killed_midway_changes_nothing(client, folder, tmp_path):
    here, calls = os.getpid(), tmp_path / "calls"

    def policy(contexts):
        if os.getpid() != here:
            with calls.open("a") as file:
                print(os.getpid(), file=file)
            if len(calls.read_text().split()) >= 3 and not (tmp_path / "killed").exists():
                (tmp_path / "killed").touch()
                os.kill(os.getpid(), signal.SIGKILL)
        return np.full(len(contexts), 2)

    local, remote = (
        ob.Evaluator(ob.scan_log(folder, scheduler=scheduler, **COLUMNS)).evaluate(policy, 0.4)
        for scheduler in (None, client)
    )
    assert (tmp_path / "killed").exists()
    assert remote.to_dict() == local.to_dict()


def test_bad_input_on_a_worker_reaches_the_caller(client, folder):
    frame = dd.read_parquet(folder)
    log = ob.scan_log(frame.assign(x1=frame.x1.where(frame.x1 < 1)), scheduler=client, **COLUMNS)
    with pytest.raises(ob.InputError, match=r"partition \d: row \d+, column 'x1' is empty"):
        ob.Evaluator(log).evaluate(log.policy("p_"))


def test_scoring_and_the_command_line(client, folder, tmp_path):
    address, rows = client.scheduler.address, pl.read_parquet(folder)
    flags = "--context x0,x1 --action action --reward reward --logging-prefix b_ --policy-prefix p_"
    command = ["evaluate", folder, *flags.split(), "--part-rows=2000", "--json"]
    assert json.loads(run(*command, "--scheduler", address).stdout) == json.loads(
        run(*command).stdout
    )

    log = ob.read_log(folder, logging_prefix="b_", **SHOP_COLUMNS)
    scorer, out = ob.Evaluator(log).scorer(0.4), tmp_path / "scores.parquet"
    scorer.save(tmp_path / "scorer")
    run("score", tmp_path / "scorer", folder, "--out", out, "--scheduler", address)
    assert_array_equal(pl.read_parquet(out)["lower_2"], scorer.bounds(rows)[0][:, 2])
    assert ob.score(scorer, dd.read_parquet(folder), scheduler=client).equals(pl.read_parquet(out))
    with client.as_current():
        assert_array_equal(scorer.bounds(dd.read_parquet(folder)), scorer.bounds(rows))
