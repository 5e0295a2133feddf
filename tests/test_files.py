"""Files as people save them, through Python and the command line."""

import bz2
import gzip
import json
import lzma
import re

import numpy as np
import opebounds as ob
import polars as pl
import pytest
import zstandard
from click.testing import CliRunner
from conftest import figures, make_shop
from hypothesis import given
from hypothesis import strategies as st
from opebounds.cli import main
from pytest import approx

NAMES = np.array(["none", "mail", "big coupon"])
COLUMNS = {"context": ["age", "kind"], "action": "offer", "reward": "sale", "logging_prefix": "b_"}
FLAGS = ["--context", "age,kind", "--action", "offer", "--reward", "sale", "--lipschitz", "0.5"]


@pytest.fixture(scope="module")
def table():
    shop = make_shop(400)
    columns = {
        "id": np.arange(400),
        "age": shop.x[:, 0].round(4),
        "kind": np.where(shop.x[:, 1] > 0.5, "é", "b"),
    }
    columns |= {
        "offer": NAMES[shop.action],
        "sale": shop.reward.astype(int),
        "chance": shop.propensity,
    }
    for prefix, policy in (("b_", shop.logging), ("p_", shop.target)):
        columns |= {prefix + name: policy[:, a] for a, name in enumerate(NAMES)}
    return pl.DataFrame(columns | {"choice": np.full(400, "big coupon")})


def policy(table, prefix):
    return table.select(pl.col(prefix + name).alias(name) for name in NAMES.tolist())


@pytest.fixture(scope="module")
def log(table):
    return ob.Log(table["age", "kind"], table["offer"], table["sale"], policy(table, "b_"))


def run(*arguments, status=0):
    result = CliRunner().invoke(
        main, [str(argument) for argument in arguments], catch_exceptions=False
    )
    assert result.exit_code == status, result.output
    return result


def _header(change):
    return lambda text: change(text.partition("\n")[0]) + "\n" + text.partition("\n")[2]


SAVED = {
    "bom and crlf": lambda text: "\ufeff" + text.replace("\n", "\r\n"),
    "cr": lambda text: text.replace("\n", "\r"),
    "decimal commas": lambda text: text.replace(",", ";").replace(".", ","),
    "tabs": lambda text: text.replace(",", "\t"),
    "blank rows": lambda text: text.replace("\n1", "\n\n,,,\n1") + "\n\n",
    "title": lambda text: "Offers, week 3\n\n" + text,
    "decomposed accents": lambda text: text.replace("é", "e\u0301", 5),
    "padding": lambda text: text.replace(",", " , "),
    "upper case": _header(str.upper),
    "index column": lambda text: re.sub(r"(?m)^(?=\d)", "7,", "," + text),
    "quoted": lambda text: re.sub(r"[^,\n]+", r'"\g<0>"', text),
}


@pytest.mark.parametrize("change", SAVED)
def test_a_csv_as_people_save_it_gives_the_clean_log(table, log, tmp_path, change):
    (tmp_path / "log.csv").write_bytes(SAVED[change](table.write_csv()).encode())
    assert ob.read_log(tmp_path / "log.csv", **COLUMNS).fingerprint == log.fingerprint


def test_every_format_gives_the_same_log(table, log, tmp_path):
    table.write_parquet(tmp_path / "a.parquet")
    table.write_ndjson(tmp_path / "a.jsonl")
    table.write_json(tmp_path / "a.json")
    table.cast({"sale": pl.Boolean}).write_csv(tmp_path / "a.tsv", separator="\t")
    for suffix, module in (("gz", gzip), ("bz2", bz2), ("xz", lzma), ("zst", zstandard)):
        (tmp_path / f"a.csv.{suffix}").write_bytes(module.compress(table.write_csv().encode()))
    files = list(tmp_path.iterdir())
    (tmp_path / "parts").mkdir()
    (tmp_path / "parts/_SUCCESS").touch()
    table[:150].write_parquet(tmp_path / "parts/0.parquet")
    table[150:].select(reversed(table.columns)).write_csv(tmp_path / "parts/1.csv")
    for path in (*files, tmp_path / "parts", tmp_path / "parts/[01].*"):
        assert ob.read_log(path, **COLUMNS).fingerprint == log.fingerprint, path


def test_a_partitioned_folder_gives_back_its_partition_column(table, tmp_path):
    table.to_pandas().to_parquet(tmp_path / "log", partition_cols=["offer"])
    found = ob.read_log(tmp_path / "log", **COLUMNS)
    assert sorted(found.action) == sorted(table["offer"])


CLEAN = "x,a,r,p\n1.5,u,1,0.5\n2.5,v,0,0.5\n3.5,u,0,0.5\n"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (CLEAN.replace("2.5", "NA"), "line 3, column 'x' is 'NA'"),
        (CLEAN.replace("2.5", ""), "line 3, column 'x' is empty"),
        (CLEAN.replace(".5,u", "%,u").replace("2.5", "2%"), "line 2, column 'x' is '1%'"),
        (re.sub(r"(\d)\.5,([uv])", r"2024-01-0\1,\2", CLEAN), "line 2, column 'x' is '2024-01-01'"),
        (CLEAN.replace("2.5", '"2,500"'), "thousands"),
        (CLEAN.replace("2.5", "2,5"), "line 3 has more fields"),
        (CLEAN.replace("v,0,0.5", "v,0,50"), r"row 1, column 'v' is 50.*line 3\)"),
        (CLEAN.replace("x,", "xx,"), "no column 'x'; did you mean 'xx'"),
        (CLEAN.replace("x,a,r,p", "x,a,r,p,r"), "2 columns named 'r'"),
        (CLEAN.replace("3.5,u", "3.5,U"), "line 4, column 'a' is 'U', but earlier rows have 'u'"),
        (CLEAN + "1.5,u,0,1\n" * 9 + "".join(f"{x},u,0,1\n" for x in "abcd"), "'x' is 'a'"),
        ("x,a,r,p\n", "no rows"),
        ("", "empty"),
        (CLEAN.replace("v", "é"), "encoding"),
    ],
)
def test_a_doubtful_file_names_its_cause(tmp_path, text, message):
    (tmp_path / "log.csv").write_bytes(text.encode("cp1252"))
    with pytest.raises(ob.InputError, match=message):
        ob.read_log(tmp_path / "log.csv", context="x", action="a", reward="r", propensity="p")


def test_bands_and_named_codes_are_categories(tmp_path):
    (tmp_path / "log.csv").write_text("age,os,a,r,p\n18-24,1.2,u,1,0.5\n65+,1.10,v,0,0.5\n")
    columns = {"action": "a", "reward": "r", "propensity": "p", "categorical": "os"}
    log = ob.read_log(tmp_path / "log.csv", context=["age", "os"], **columns)
    assert log.reader.contexts.schema.levels == (("18-24", "65+"), ("1.10", "1.2"))


def dsjson(folder, *lines):
    (folder / "log.json").write_text("\n".join(map(json.dumps, lines)))
    return ob.read_log(folder / "log.json")


DECISION = {
    "_label_cost": -2,
    "_labelIndex": 2,
    "a": [3, 1, 2],
    "p": [0.6, 0.3, 0.1],
    "c": {"u": {"age": 3}},
}


def test_dsjson_aligns_probabilities_with_actions(tmp_path):
    log = dsjson(tmp_path, DECISION, DECISION | {"_skipLearn": True}, DECISION | {"a": []})
    assert log.logging_policy.block(slice(0, 1))[0] == approx([0.3, 0.1, 0.6])
    assert (log.played[0], log.reward[0], len(log), log.context[0, 0]) == (2, 2, 1, 3)
    assert "Skipped 2" in log.notes[0]


def test_dsjson_weights_dropped_lines(tmp_path):
    log = dsjson(
        tmp_path, DECISION | {"_label_cost": -1, "pdrop": 0.75}, DECISION | {"_label_cost": 0}
    )
    assert ob.Evaluator(log, estimator="ipw").evaluate([[0.3, 0.1, 0.6]] * 2).lower == approx(0.8)


def test_dsjson_follows_tags_when_the_list_changes(tmp_path):
    def line(*tags):
        return {
            "_label_cost": 0,
            "a": [2, 1],
            "p": [0.75, 0.25],
            "c": {"_multi": [{"_tag": t} for t in tags]},
        }

    log = dsjson(tmp_path, line("tea", "soda"), line("milk", "tea"))
    assert log.actions == ("tea", "soda", "milk")
    assert log.logging_policy.block(slice(0, 2)).tolist() == [[0.25, 0.75, 0], [0.75, 0, 0.25]]


JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=3),
    lambda inner: (
        st.lists(inner, max_size=3)
        | st.dictionaries(st.sampled_from(["_multi", "_tag", "x", ""]), inner)
    ),
    max_leaves=6,
)


@given(st.dictionaries(st.sampled_from([*DECISION, "pdrop", "_skipLearn"]), JSON, max_size=2))
def test_damaged_dsjson_is_read_or_refused(tmp_path_factory, changes):
    try:
        log = dsjson(tmp_path_factory.mktemp("fuzz"), DECISION, DECISION | changes)
    except ob.InputError as error:
        assert "line 2" in str(error)
    else:
        assert log.reward[0] == 2


@pytest.fixture
def path(table, tmp_path):
    table.write_csv(tmp_path / "log.csv")
    return tmp_path / "log.csv"


def test_the_command_prints_what_python_gives(table, log, path):
    flags = [path, *FLAGS, "--logging-prefix", "b_", "--policy-prefix", "p_", "--json"]
    more = [
        "--scale",
        "age=2",
        "--metric",
        "manhattan",
        "--estimator",
        "snipw",
        "--level",
        "0.9",
        "--seed",
        "3",
    ]
    ev = ob.Evaluator(
        log, metric=ob.Metric("manhattan", scale={"age": 2}), estimator="snipw", seed=3
    )
    assert (
        json.loads(run("evaluate", *flags, *more).stdout)
        == ev.evaluate(policy(table, "p_"), 0.5, level=0.9).to_dict()
    )
    expected = ev.compare(policy(table, "p_"), table["choice"], 0.5, level=0.9)
    assert (
        json.loads(run("compare", *flags, *more, "--baseline-column", "choice").stdout)
        == expected.to_dict()
    )


def test_a_policy_file_is_joined_on_its_key(table, path, tmp_path):
    flags = ["evaluate", path, *FLAGS, "--propensity", "chance", "--json"]
    other = table.select("id", pick=pl.col("offer")).reverse()
    other.write_parquet(tmp_path / "policy.parquet")
    joined = [
        *flags,
        "--policy-file",
        tmp_path / "policy.parquet",
        "--key",
        "id",
        "--policy-column",
        "pick",
    ]
    assert run(*joined).stdout == run(*flags, "--policy-column", "offer").stdout
    for broken, message in (
        (other[1:], "line 401 has the key '399'"),
        (pl.concat([other, other]), "repeats the key"),
    ):
        broken.write_parquet(tmp_path / "policy.parquet")
        assert message in run(*joined, status=2).stderr


def test_action_features_come_from_a_file(table, log, path, tmp_path):
    (tmp_path / "items.csv").write_text("offer,cost\nbig coupon,5\nmail,1\nnone,0\n")
    flags = [path, *FLAGS, "--logging-prefix", "b_", "--policy-column", "choice", "--json"]
    found = json.loads(run("evaluate", *flags, "--action-features", tmp_path / "items.csv").stdout)
    expected = ob.Evaluator(
        log, action_features=dict(zip(NAMES.tolist(), [0, 1, 5], strict=True))
    ).evaluate(table["choice"], 0.5)
    assert [found["lower"], found["upper"], *found["ci"]] == figures(expected)


def test_exit_statuses(path):
    flags = ["compare", path, *FLAGS, "--logging-prefix", "b_", "--policy-prefix", "p_"]
    assert run(*flags, "--require", "better").stdout.startswith("Better")
    run(*flags, "--require", "worse", status=1)
    for bad, message in (
        (["--reward", "sales"], "did you mean 'sale'"),
        (["--lipschitz", "steep"], "--lipschitz is 'steep'"),
        (["--policy-prefix", "q_"], "no column that starts with 'q_'"),
        (["--propensity", "chance"], "give one of"),
        (["--report", path], "would be overwritten"),
        (["--report", path.parent], "not a regular file"),
    ):
        result = run(*flags, *bad, status=2)
        assert message in result.stderr
        assert not result.stdout
    assert run("--version").stdout == f"opebounds, version {ob.__version__}\n"


def test_the_demo_tells_its_story():
    story = run("demo").stdout
    assert story.count("misses by") == 2
    assert all(part in story for part in ("too wide: undecided", "holds the truth", "Better:"))


def test_one_propensity_serves_a_log_that_was_uniform(table, path):
    flags = ["evaluate", path, *FLAGS, "--policy-column", "offer", "--estimator", "ipw", "--json"]
    found = json.loads(run(*flags, "--propensity", "0.5", "--full-support").stdout)
    assert found["lower"] == approx(2 * table["sale"].mean())
