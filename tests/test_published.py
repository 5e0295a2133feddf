"""Published figures on public data."""

import json

import numpy as np
import opebounds as ob
import polars as pl
import pytest
import yeast
from conftest import figures
from pytest import approx
from test_files import run
from yahoo import Yahoo


@pytest.fixture(scope="module")
def yahoo(data):
    return Yahoo(data / "yahoo")


def test_yahoo_bounds(yahoo):
    for rows, ours in yahoo.curves().values():
        published = ~np.isnan(rows["lower"])
        assert published.sum() >= 57
        assert ours.lower[published] == approx(rows["lower"][published], abs=1e-5)
        assert ours.upper[published] == approx(rows["upper"][published], abs=1e-5)
        assert ours.no_assumption == approx(
            (rows["manski_lower"][-1], rows["manski_upper"][-1]), abs=1e-8
        )
        assert ours.imputed == approx(rows["imputation"][-1], abs=5e-5)
        assert ours.objection is None


def test_yahoo_is_infeasible_below_the_steepest_model_in_use(yahoo):
    with pytest.raises(ob.InfeasibleError) as caught:
        yahoo.evaluator().evaluate(yahoo.policy(0.25), 0.079)
    assert caught.value.smallest_lipschitz == approx(0.0798, abs=1e-4)
    assert yahoo.evaluator().evaluate(yahoo.policy(0.25), 0.08).lower > 0


def test_yahoo_reweighted_to_the_full_log(yahoo):
    ev = yahoo.evaluator(sample_weight=np.where(yahoo.context[:, 3] <= 0.5, 2, 1))
    for threshold, bounds in {0.25: [0.039317, 0.066190], 0.4: [0.044055, 0.047307]}.items():
        assert figures(ev.evaluate(yahoo.policy(threshold), 1.0))[:2] == approx(bounds, abs=1e-5)


def test_yahoo_gives_the_same_digits_in_every_form(yahoo, tmp_path):
    names, labels = [f"x{j}" for j in range(5)], [str(article) for article in yahoo.articles]
    context, logging = pl.DataFrame(yahoo.context, names), pl.DataFrame(yahoo.policy(0.5), labels)
    table = context.with_columns(
        *logging.rename(lambda a: f"b_{a}"), article=yahoo.action, click=yahoo.reward
    )
    table.write_csv(tmp_path / "log.csv")
    table.write_parquet(tmp_path / "log.parquet")
    logs = [
        ob.read_log(path, context=names, action="article", reward="click", logging_prefix="b_")
        for path in tmp_path.iterdir()
    ]
    logs += [ob.Log(context, table["article"], table["click"], logging)]
    logs += [ob.Log(context.to_pandas(), yahoo.action, yahoo.reward, logging.to_pandas())]
    expected = ob.Evaluator(yahoo.evaluator().log).evaluate(yahoo.policy(0.25), 1.0)
    for log in logs:
        assert figures(
            ob.Evaluator(log).evaluate(pl.DataFrame(yahoo.policy(0.25), labels), 1.0)
        ) == figures(expected)


def test_yeast_coverage_and_checks(data):
    rows = yeast.load(data / "yeast")
    ours = np.mean([yeast.replicate(rows, 2000, seed) for seed in range(25)], axis=0)
    published = np.array([np.array(table)[:, 1] for table in yeast.PUBLISHED.values()]) / 100
    assert ours == approx(published, abs=0.3)
    for seed in range(10):
        ev, target, _ = yeast.draw(rows, 1000, seed)
        assert not ev.diagnose(target).warnings
    exact, band = np.nanmean([yeast.widths(rows, 1000, seed) for seed in range(10)], axis=0)
    assert 0 < exact < band


@pytest.mark.parametrize(("estimator", "value"), [("ipw", 0.00300863), ("snipw", 0.00318942)])
def test_open_bandit(data, estimator, value):
    path, context = (
        data / "open-bandit/bts-men.csv",
        ["user_feature_0", "user_feature_1", "position"],
    )
    log = ob.read_log(
        path,
        context=context,
        action="item_id",
        reward="click",
        propensity="propensity_score",
        support=True,
        categorical="position",
    )
    ev, uniform = ob.Evaluator(log, estimator=estimator), np.full((10_000, 34), 1 / 34)
    result = ev.evaluate(uniform)
    assert result.lower == result.upper == approx(value, abs=5e-9)
    assert result.ci[0] < 0.0046 < result.ci[1]
    assert ev.diagnose(uniform).weights.mean == approx(0.9433, abs=5e-5)
    flags = [
        "--action",
        "item_id",
        "--reward",
        "click",
        "--propensity",
        "propensity_score",
        "--full-support",
    ]
    output = run(
        "evaluate",
        path,
        "--context",
        ",".join(context),
        *flags,
        "--policy-uniform",
        "--estimator",
        estimator,
        "--json",
    )
    assert json.loads(output.stdout)["lower"] == approx(value, abs=5e-9)


def test_dsjson(data):
    path = data / "dsjson/coffee.json"
    log = ob.read_log(path)
    assert (len(log), len(log.actions), log.reward.mean()) == (23, 4, approx(0.521739, abs=1e-6))
    assert ob.Evaluator(log, estimator="ipw").evaluate(np.full((23, 4), 0.25)).lower == approx(
        0.153453, abs=1e-6
    )
    output = run("evaluate", path, "--policy-uniform", "--estimator", "ipw", "--json")
    assert json.loads(output.stdout)["upper"] == approx(0.153453, abs=1e-6)
