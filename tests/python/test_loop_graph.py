"""Building, inspecting and verifying hint graphs."""

import numpy as np
import pytest

import symfuse
from loop_graphs import RandomGraph, emit, evaluate, matrix_graph
from symfuse import loop


def test_size_arithmetic_is_pythons():
    graph = loop.HintGraph()
    n, m = graph.create_size("n"), graph.create_size("m", low=1)
    assert n + n == 2 * n != n
    assert (n + 1) * (n - 1) - n * n == -1
    assert (4 * n + 3) // 4 == n
    assert len({n * m, m * n}) == 1
    expr = loop.max(3 - n, -n // m, 0) + loop.min(n % m, 7 // m) * np.int64(2) + 5 % m
    for a, b in [(0, 1), (2, 5), (17, 3)]:
        assert evaluate(expr, n=a, m=b) == max(3 - a, -a // b, 0) + min(a % b, 7 // b) * 2 + 5 % b


def test_every_output_has_a_type_axes_repeats_and_strides():
    graph, i, j, x = matrix_graph()
    n, m = graph.sizes
    transposed = graph.load(graph.data("t", np.float32), [i, j], [1, n])
    total = graph.apply("add", x, transposed)
    best = graph.reduce("argmax", total, over=[j], name="best")
    store = graph.store(total, [j, i], [2 * n, 2])

    def layout(value):
        return value.dtype, value.axes, value.repeats, value.strides

    assert layout(x) == layout(total) == ("float32", [i.id, j.id], [n, m], [m, 1])
    assert layout(transposed) == ("float32", [i.id, j.id], [n, m], [1, n])
    assert [layout(value) for value in best.outputs] == [("float32", [i.id], [n], [1]), ("int64", [i.id], [n], [1])]
    assert layout(store) == ("float32", [j.id, i.id], [m, n], [2 * n, 2])
    graph.sched.axis = [j, i]
    assert layout(total) == ("float32", [j.id, i.id], [m, n], [n, 1])


def test_nodes_show_their_edges_and_attributes():
    graph, i, j, x = matrix_graph()
    best = graph.reduce("argmax", x, over=[j], name="best")
    column = graph.index(best.outputs[1], j.size, name="column")
    picked = graph.load(x.inputs[0], offset=i * j.size + column)
    picked.control_inputs = [x]
    assert [node.id for node in graph.nodes] == list(range(5))
    assert [node.kind for node in graph.nodes] == ["data", "load", "reduce", "index", "load"]
    assert [node.name for node in graph.nodes] == ["x", "", "best", "column", ""]
    assert [(value.node, value.output) for value in column.inputs] == [(best, 1)]
    assert picked.inputs == [graph.nodes[0], column]
    assert picked.control_inputs == [x]
    assert picked.attributes == {"offset": i * j.size + column, "conditions": []}
    assert best.attributes == {"reduction": "argmax", "over": [j.id]}


def test_the_graphs_sched_is_a_type_of_its_own():
    graph, i, j, x = matrix_graph()
    assert (graph.sched.axis, graph.sched.loop_axis) == ([], -1)
    assert (x.sched.axis, x.sched.loop_axis, x.sched.exec_condition) == ([], -1, "always")
    assert "sched" not in graph.to_python()
    graph.sched.axis = [j, i.id]
    graph.sched.loop_axis = i
    assert (graph.sched.axis, graph.sched.loop_axis) == ([j.id, i.id], i.id)
    assert (x.sched.axis, x.sched.loop_axis) == ([], -1)
    assert "graph.sched.axis = [i1, i0]\n" in graph.to_python()
    assert not hasattr(graph.sched, "exec_condition")
    with pytest.raises(AttributeError):
        graph.sched.exec_condition = "hoisted"


def test_random_graphs_pass_verification():
    kinds = set()
    for seed in range(60):
        graph = RandomGraph(seed).graph
        graph.verify()
        kinds |= {node.kind for node in graph.nodes}
    assert len(kinds) == 13


def set_to(target, **values):
    for name, value in values.items():
        setattr(target, name, value)


def spill(g, x, i, j, **fields):
    return g.workspace("bad", g.store(x, [i, j]), size=i.size * j.size, **fields)


def integers(g, axis):
    return g.load(g.data("k", "int64"), [axis])


def cycle_through_workspace(g, x, i, j):
    spill(g, g.load(g.workspace("bad", size=i.size * j.size, dtype="float32", buffer=0), [i, j]), i, j, buffer=0)


# What makes a graph bad, and what the error says after the name of the node.
BAD_NODES = {
    "reduced axis": (lambda g, x, i, j: g.reduce("sum", x, [7], name="bad"), "unknown axis 7"),
    "axis twice": (lambda g, x, i, j: g.reduce("sum", x, [j, j], name="bad"), "listed twice"),
    "sched axis": (lambda g, x, i, j: set_to(g.apply("neg", x, name="bad").sched, axis=[9]), "unknown axis 9"),
    "loop axis": (lambda g, x, i, j: set_to(g.apply("neg", x, name="bad").sched, loop_axis=9), "unknown axis 9"),
    "two types": (lambda g, x, i, j: g.apply("add", x, integers(g, i), name="bad"), "type mismatch"),
    "wrong class": (lambda g, x, i, j: g.apply("exp", integers(g, i), name="bad"), "exp does not take int64"),
    "wrong result": (lambda g, x, i, j: g.apply("neg", x, dtype="int32", name="bad"), "cannot give int32"),
    "wide bitcast": (lambda g, x, i, j: g.apply("bitcast", x, dtype="int64", name="bad"), "cannot give int64"),
    "condition": (lambda g, x, i, j: g.apply("select", x, x, x, name="bad"), "bool is needed"),
    "all of floats": (lambda g, x, i, j: g.reduce("all", x, [j], name="bad"), "all does not take float32"),
    "float index": (lambda g, x, i, j: g.index(x, 3, name="bad"), "int64 is needed"),
    "strings": (lambda g, x, i, j: g.data("bad", "string"), "the type string"),
    "large literal": (lambda g, x, i, j: g.scalar(300, "uint8", name="bad"), "300 does not fit uint8"),
    "arity": (lambda g, x, i, j: g.apply("add", x, name="bad"), "has 1 inputs, and takes 2"),
    "array as value": (lambda g, x, i, j: g.apply("neg", x.inputs[0], name="bad"), "is no value"),
    "value as array": (lambda g, x, i, j: g.load(x, [i], name="bad"), "no data or workspace"),
    "output of a value": (lambda g, x, i, j: g.output("bad", x), "is no store"),
    "loose store": (lambda g, x, i, j: g.store(x, [i, j], name="bad"), "exactly one output"),
    "unlisted axis": (lambda g, x, i, j: g.output("y", g.store(x, [i], name="bad")), "axis 1 'j', which it does not"),
    "data index gap": (lambda g, x, i, j: g.data("bad", "float32", index=5), "its index is 5"),
    "data index twice": (lambda g, x, i, j: g.data("bad", "float32", index=0), "has the index 0"),
    "unchecked index": (lambda g, x, i, j: g.scalar(1, indices=[integers(g, i)], name="bad"), "no index node"),
    "moving bound": (lambda g, x, i, j: g.index(integers(g, i), i + 1, name="bad"), "bound varies"),
    "no writer": (lambda g, x, i, j: g.workspace("bad", size=4, dtype="float32"), "no workspace writes"),
    "two writers": (lambda g, x, i, j: [spill(g, x, i, j, buffer=3) for _ in "ab"], "already written"),
    "writer is read": (lambda g, x, i, j: g.load(spill(g, x, i, j)), "both written and read"),
    "scope": (lambda g, x, i, j: spill(g, x, i, j, scope="lane"), "scope other than global"),
    "reader differs": (
        lambda g, x, i, j: g.workspace("bad", size=1, dtype="float32", buffer=spill(g, x, i, j).attributes["buffer"]),
        "size differs",
    ),
    "concat size": (
        lambda g, x, i, j: g.concat([x, x], g.create_axis("w", j.size + 1), [j, j], name="bad"),
        "not the sum",
    ),
    "concat parts": (lambda g, x, i, j: g.concat([x, x], i, [j], name="bad"), "has 2 inputs, and takes 1"),
    "control cycle": (lambda g, x, i, j: set_to(x, name="bad", control_inputs=[g.apply("neg", x)]), "cycle"),
    "self control": (lambda g, x, i, j: set_to(x, name="bad", control_inputs=[x]), "cycle"),
    "workspace cycle": (cycle_through_workspace, "cycle"),
}


@pytest.mark.parametrize("fault", BAD_NODES)
def test_a_bad_node_is_named(fault):
    spoil, cause = BAD_NODES[fault]
    graph, i, j, x = matrix_graph()
    emit(graph, x, i, j)
    spoil(graph, x, i, j)
    with pytest.raises(symfuse.Error, match=rf"^node \d+ 'bad' .*{cause}") as caught:
        graph.verify()
    assert caught.value.code == "INVALID_GRAPH"


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (lambda g, i: set_to(g.sched, axis=[i, 5]), "the graph's sched: unknown axis 5"),
        (lambda g, i: set_to(g.sched, loop_axis=5), "the graph's sched: unknown axis 5"),
        (lambda g, i: g.create_axis("w", -1), "'w': its size is negative"),
        (lambda g, i: g.create_axis("w", i + 1), "'w' is split, merged or sized by another axis"),
        (lambda g, i: None, "has no output"),
    ],
)
def test_a_bad_graph_is_refused(spoil, cause):
    graph, i, _, _ = matrix_graph()
    spoil(graph, i)
    with pytest.raises(symfuse.Error, match=cause):
        graph.verify()


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda g, x, i: g.apply("plus", x, x), "'plus' is unknown; expected one of .*add"),
        (lambda g, x, i: g.data("x", "float"), "'float' is unknown"),
        (lambda g, x, i: g.data(3, "float32"), "expected a string"),
        (lambda g, x, i: g.apply("cast", x), "give a dtype"),
        (lambda g, x, i: g.apply("add", x, "one"), "expected a number"),
        (lambda g, x, i: g.scalar(0.5, "int32"), "a value of int32"),
        (lambda g, x, i: g.reduce("sum", x, i), "expected a list"),
        (lambda g, x, i: g.load(x, [i], [1, 1]), "1 axes and 2 strides"),
        (lambda g, x, i: g.create_axis("k", 1.5), "expected an integer"),
        (lambda g, x, i: g.create_axis("k", 1, id=i.id), "taken"),
        (lambda g, x, i: i // 0, "divides by zero"),
        (lambda g, x, i: i * 2**63, "does not fit"),
        (lambda g, x, i: i * 2**62 * 4, "overflows"),
        (lambda g, x, i: g.apply("neg", matrix_graph()[3]), "another graph"),
        (lambda g, x, i: g.reduce("sum", x, [matrix_graph()[1]]), "another graph"),
        (lambda g, x, i: i + matrix_graph()[1], "another graph"),
        (lambda g, x, i: set_to(x.sched, exec_condition="never"), "expected one of always"),
    ],
)
def test_a_bad_argument_leaves_the_graph_as_it_was(call, cause):
    graph, i, _, x = matrix_graph()
    before = graph.copy()
    with pytest.raises(symfuse.Error, match=cause) as caught:
        call(graph, x, i)
    assert isinstance(caught.value, ValueError)
    assert graph == before


def test_limits():
    graph, i, j, x = matrix_graph()
    with pytest.raises(symfuse.Error, match="limit of 64"):
        for _ in range(100):
            i = (i * 3 + 1) % j.size + j
    emit(graph, graph.reduce("sum", x, [graph.create_axis("k", 2) for _ in range(65)], name="deep"))
    with pytest.raises(symfuse.Error, match="'deep' .* 67 loops are over the limit of 64") as caught:
        graph.verify()
    assert caught.value.code == "UNSUPPORTED"
