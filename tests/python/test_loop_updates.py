"""Stores with indices, conditions and an order, and outputs that start as an input."""

import os
import random

import ml_dtypes
import numpy as np
import pytest

import symfuse
from helpers import random as random_array
from loop_graphs import RandomUpdate, interpret, matrix_graph, rebuilt
from symfuse import _native, _providers, loop
from test_loop_kernel import check_every_case, random_sizes


def row_update(dtype="float32", **store):
    """Row i of x goes to the row of the table that ids[i] names."""
    graph = loop.HintGraph("rows")
    n, m, rows = (graph.create_size(name) for name in ("n", "m", "rows"))
    i, j = graph.create_axis("i", n), graph.create_axis("j", m)
    table = graph.data("table", dtype)
    row = graph.index(graph.load(graph.data("ids", "int64"), [i]), rows, name="row")
    x = graph.load(graph.data("x", dtype), [i, j])
    graph.output("y", graph.store(x, [i, j], [0, 1], offset=row * m, ordered=[i], **store), initial=table)
    return graph


@pytest.mark.parametrize("seed", range(int(os.environ.get("SYMFUSE_TEST_LOOP_GRAPHS", 12))))
def test_each_case_of_a_random_update(seed):
    made, chance = RandomUpdate(seed, steps=seed % 4), random.Random(seed)
    assert loop.HintGraph.deserialize(made.graph.serialize()) == made.graph == rebuilt(made.graph.to_python())
    kernel = loop.compile(made.graph, {"intra_op_num_threads": "3"})
    for _ in range(6):
        sizes = random_sizes(chance, "nmk")
        arrays = made.arrays(sizes)
        check_every_case(kernel, arrays, sizes, interpret(made.graph, arrays, sizes))
    if seed % 4 == 3:
        _providers.load_nvrtc()
        assert _native.compile_cuda(made.graph._native, 80).startswith(b"\x7fELF")


def test_threads_share_the_columns_and_keep_the_order_of_the_rows():
    kernel = loop.compile(row_update(combine="add"), {"intra_op_num_threads": "2"})
    table, ids, x = random_array(7, 256), random_array(3000, dtype=np.int64) % 7, random_array(3000, 256)
    assert "on 2 threads" in kernel.describe(n=3000, m=256, rows=7)
    expected = table.copy()
    np.add.at(expected, ids, x)
    np.testing.assert_array_equal(kernel(table, ids, x, n=3000, m=256, rows=7)[0], expected)
    np.testing.assert_array_equal(table, random_array(7, 256))


@pytest.mark.parametrize(
    ("dtype", "combine", "function"),
    [(np.float16, "add", np.add), (ml_dtypes.bfloat16, "max", np.maximum), (np.bool_, "xor", np.logical_xor)],
)
def test_a_combination_is_rounded_to_the_arrays_type(dtype, combine, function):
    table, x = (random_array(rows, 37, dtype=dtype) for rows in (3, 20))
    ids, expected = np.arange(20) % 3, table.copy()
    for id, row in zip(ids, x, strict=True):
        expected[id] = function(expected[id], row)
    (got,) = loop.compile(row_update(dtype, combine=combine))(table, ids, x, n=20, m=37, rows=3)
    assert got.tobytes() == expected.tobytes()


def test_without_an_initial_array_unwritten_elements_are_0():
    graph, i, j, x = matrix_graph()
    graph.output("lower", graph.store(x, [i, j], conditions=[i - j]))
    graph.output("totals", graph.store(x, [i, j], [0, 1], combine="add"))
    array = np.arange(12, dtype=np.float32).reshape(4, 3)
    lower, totals = loop.compile(graph)(array, n=4, m=3)
    assert (lower.tolist(), totals.tolist()) == (np.tril(array).ravel().tolist(), array.sum(0).tolist())


def test_indices_are_checked_and_old_elements_read_before_anything_is_written():
    graph = row_update()
    _, j = graph.axes
    graph.output("first row", graph.store(graph.load(graph.nodes[0], [j]), [j]))
    groups = loop.compile(graph).cases[0].groups
    (writer,) = [k for k, group in enumerate(groups) if ("output", 0) in group.outputs]
    for k, group in enumerate(groups):
        loaded = [node.inputs[0].node.attributes["index"] for node in group.hint.nodes if node.kind == "load"]
        assert k < writer or ("data", 0) not in [group.inputs[index] for index in loaded]
    assert any(node.kind == "index" for group in groups[:writer] for node in group.hint.nodes)


def test_a_bad_index_or_a_short_array_is_refused():
    kernel, table, x = loop.compile(row_update()), random_array(4, 2), random_array(2, 2)
    with pytest.raises(symfuse.Error, match=r"'row'.*index -5 is out of range"):
        kernel(table, [0, -5], x, n=2, m=2, rows=4)
    with pytest.raises(symfuse.Error, match=r"'table'.*too small"):
        kernel(table, [0, 1], x, n=2, m=2, rows=5)


@pytest.mark.parametrize(
    ("build", "cause"),
    [
        (lambda g, i, j, x: g.output("y", g.store(x, [i, j], combine="less")), "less of float32 cannot give"),
        (lambda g, i, j, x: g.output("y", g.store(x, [i, j], combine="exp")), "exp takes 1 operands"),
        (lambda g, i, j, x: g.output("y", g.store(g.scalar(1), [i], ordered=[j])), "none of its axes"),
        (lambda g, i, j, x: g.output("y", g.store(x, [i, j], combine="add"), g.store(x, [i, j])), "the only store"),
        (lambda g, i, j, x: g.workspace("w", g.store(x, [i, j], combine="add"), size=1), "into an output"),
        (lambda g, i, j, x: g.output("y", g.store(x, [i, j]), initial=3), "data 3"),
        (lambda g, i, j, x: g.output("y", g.store(x, [i, j]), initial=g.data("z", "int8")), "type mismatch"),
        (lambda g, i, j, x: g.output("y", g.store(x, [i, j]), initial=x), "a data node"),
    ],
)
def test_a_malformed_update_is_refused(build, cause):
    parts = matrix_graph()
    with pytest.raises(symfuse.Error, match=cause):
        build(*parts)._graph.verify()
