"""Damaged and hostile input: an `InputError` or the right answer, and never a panic or a hang."""

import contextlib
import json
import math
from pathlib import Path

import numpy as np
import opebounds as ob
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays
from opebounds import _core
from opebounds.deploy import archive

FIXTURES = sorted((Path(__file__).parent / "fixtures").iterdir())
SCALARS = st.sampled_from([None, True, 0, 1, 2, -1, 0.5, 1e308, 10**400, "", "a", "\ud800", "\x1b"])
VALUES = st.recursive(
    SCALARS,
    lambda inner: (
        st.lists(inner, max_size=3)
        | st.dictionaries(st.sampled_from(["a", "_tag", "_multi", "", "x"]), inner, max_size=2)
    ),
    max_leaves=4,
)
NUMBERS = st.sampled_from([0.0, -0.0, 1.0, -2.5, 1e-310, 1e100, -1e100, 1e300, math.inf, math.nan])
many = settings(max_examples=400)


@pytest.fixture(scope="module")
def scratch(tmp_path_factory):
    return tmp_path_factory.mktemp("fuzz")


def mutate(data, tree):
    """Replaces or removes one node of a JSON value."""
    while True:
        key = data.draw(st.sampled_from(list(tree) if isinstance(tree, dict) else range(len(tree))))
        if not (isinstance(tree[key], dict | list) and tree[key] and data.draw(st.booleans())):
            break
        tree = tree[key]
    if data.draw(st.integers(0, 4)):
        tree[key] = data.draw(VALUES)
    else:
        del tree[key]


@many
@given(data=st.data())
def test_a_changed_decision_is_refused_or_read_as_it_stands(scratch, data):
    lines = [
        {
            "_label_cost": -i,
            "_labelIndex": i % 2,
            "a": [i % 2 + 1, 2 - i % 2],
            "p": [0.75, 0.25],
            "pdrop": 0,
            "c": {"x": 0.5 * i, "u": [{"k": "b"}], "_multi": [{"_tag": "l"}, {"_tag": "r"}]},
        }
        for i in range(3)
    ]
    mutate(data, lines[data.draw(st.integers(0, 2))])
    (path := scratch / "log.json").write_text("\n".join(map(json.dumps, lines)))
    try:
        log = ob.read_log(path)
    except ob.InputError as error:
        assert str(error).isprintable()
        return
    kept = [line for line in lines if line["a"]]
    assert log.reward.tolist() == [-line["_label_cost"] for line in kept]
    assert log.propensity.tolist() == [line["p"][0] for line in kept]


@given(text=st.binary(max_size=40))
@example(text=b"[" * 100_000)
@example(text=b'{"a":[1],"p":[1],"_label_cost":0,"c":' + b'{"k":' * 990 + b"{}" + b"}" * 991 + b"x")
@example(text=b'{"a":[' + b"9" * 5000 + b'],"p":[1],"_label_cost":0}')
def test_stray_bytes_are_no_decisions(scratch, text):
    (path := scratch / "log.json").write_bytes(text)
    with pytest.raises(ob.InputError):
        ob.read_log(path)


def answers(model):
    row = [[0.3 if own is None else own[0] for own in model.schema.levels]]
    return str(model), np.array(model.bounds(row) if isinstance(model, ob.Scorer) else model(row))


@many
@given(fixture=st.sampled_from(FIXTURES), data=st.data())
def test_a_saved_file_with_changed_bytes_is_refused_or_unharmed(scratch, fixture, data):
    content = fixture.read_bytes()
    start = data.draw(st.integers(0, len(content)))
    stop = data.draw(st.sampled_from([start, start + 1, start + 4, len(content)]))
    (path := scratch / "saved").write_bytes(
        content[:start] + data.draw(st.binary(max_size=4)) + content[stop:]
    )
    try:
        model = ob.load(path)
    except ob.InputError:
        return
    np.testing.assert_equal(answers(model), answers(ob.load(fixture)))


@many
@given(fixture=st.sampled_from(FIXTURES), data=st.data())
def test_a_saved_file_with_a_true_checksum_over_nonsense_is_refused_or_works(
    scratch, fixture, data
):
    with archive.opened(fixture) as saved:
        facts, tables = saved.facts, {k: v for k, v in saved.tables.items() if k != "facts"}
    if data.draw(st.booleans()):
        mutate(data, facts)
    elif (table := tables[name := data.draw(st.sampled_from(sorted(tables)))]).size and data.draw(
        st.booleans()
    ):
        values = NUMBERS if table.dtype.kind == "f" else st.integers(-2, 5)
        table.flat[data.draw(st.integers(0, table.size - 1))] = data.draw(values)
    else:
        tables[name] = data.draw(
            arrays(
                st.sampled_from(["f8", "i8", "U1"]),
                array_shapes(min_dims=0, min_side=0, max_side=3),
            )
        )
    archive.write(path := scratch / "saved", facts.get("kind"), facts, tables)
    try:
        model = ob.load(path)
    except ob.InputError:
        return
    with contextlib.suppress(ob.InputError):
        found = answers(model)[1]
        assert found.shape[-1] == len(model.actions) and not np.isnan(found).any()


@many
@given(data=st.data())
def test_the_cores_entry_points_refuse_or_answer_in_full(data):
    def table(*shape):
        wrong = data.draw(st.integers(0, 19)) == 0
        shape = [data.draw(st.integers(0, 3)) for _ in shape] if wrong else shape
        elements = (
            NUMBERS
            if data.draw(st.integers(0, 3)) == 0
            else st.sampled_from([0.0, 1.0, 3.0, 1e-200, 1e100])
        )
        found = data.draw(arrays("f8", shape, elements=elements))
        return np.asfortranarray(found) if data.draw(st.integers(0, 19)) == 0 else found

    rows, dim = data.draw(st.sampled_from([1, 2, 33, 140, 600])), data.draw(st.integers(1, 3))
    runner = _core.Runner(
        1,
        scalar=data.draw(st.booleans()),
        route=data.draw(st.sampled_from(["auto", "tree", "scan"])),
    )
    points, queries = table(rows, dim), table(data.draw(st.sampled_from([0, 1, 130])), dim)
    with contextlib.suppress(ob.InputError):
        labels = _core.label_duplicates(points, runner)
        assert len(set(labels)) == len(set(map(tuple, points.tolist())))
    with contextlib.suppress(ob.InputError):
        nodes = _core.best_tree(points, table(rows, 2), data.draw(st.integers(0, 3)), runner)
        assert 2 * sum(feature is None for feature, _ in nodes) == len(nodes) + 1
    spec = (
        data.draw(st.sampled_from(["euclidean", "manhattan", "chebyshev"])),
        data.draw(
            st.lists(
                st.sampled_from([1.0, 1.0, 1e-30, 1e30]) | NUMBERS
                if rows == 2
                else st.sampled_from([1.0, 1e-30, 1e30]),
                min_size=dim,
                max_size=dim,
            )
        ),
        data.draw(st.text(".+-#", min_size=dim, max_size=dim)),
        data.draw(st.sampled_from([1.0, 1.0, 0.5, 0.001, 0.0])),
    )
    with contextlib.suppress(ob.InputError):
        index = _core.Index(points, spec, runner)
        with contextlib.suppress(ob.InputError):
            k, flags = (
                data.draw(st.sampled_from([0, 1, 5, 2**40])),
                data.draw(st.tuples(st.booleans(), st.booleans())),
            )
            near = index.neighbours(queries, k, *flags, runner)
            assert np.isin(near[..., 0], np.arange(len(points))).all() and (near[..., 1] >= 0).all()
        envelope = _core.Envelope(index, values := table(rows), runner)
        assert envelope.smallest_lipschitz(0.0, runner) >= 0
        grid = data.draw(st.lists(NUMBERS.map(abs), max_size=5))
        found = envelope.bounds(queries, grid, data.draw(st.booleans()), 0.0, runner)
        assert (found[..., 0] <= values.max()).all() and (found[..., 1] >= values.min()).all()
