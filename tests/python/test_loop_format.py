"""The two ways out of a hint graph and back in: protobuf bytes, and a Python script."""

import math
import pickle
import random
import subprocess
from pathlib import Path

import pytest
from google.protobuf import descriptor_pb2, message_factory

import symfuse
from helpers import assert_same
from helpers import random as random_array
from loop_graphs import RandomGraph, emit, matrix_graph, rebuilt
from symfuse import loop

PROTO = Path(__file__).parents[2] / "proto" / "symfuse" / "loop.proto"
GOLDEN = Path(__file__).with_name("loop_format_1.hex")
NAMES = ["", "x", "graph", "a b", 'q"\\', "line\nbreak\r\0", "naïve 模型\u2028", '"); raise SystemExit(); ("', "{}"]


@pytest.fixture(scope="module")
def file_type(tmp_path_factory):
    """The class of a symfuse.loop.File, from the official compiler and library."""
    descriptors = tmp_path_factory.mktemp("proto") / "loop.pb"
    subprocess.run(["protoc", f"-I{PROTO.parent}", f"-o{descriptors}", PROTO], check=True)
    files = descriptor_pb2.FileDescriptorSet.FromString(descriptors.read_bytes()).file
    return message_factory.GetMessages(files)["symfuse.loop.File"]


def random_expr(chance, leaves, depth):
    if depth == 0:
        return chance.choice([*leaves, chance.randint(-9, 9)])
    a, b = (random_expr(chance, leaves, chance.randrange(depth)) for _ in "ab")
    a, b = leaves[0] * 0 + a, b if b != 0 else 2
    exact = chance.choice(["floor_div", "mod", "min", "max"])
    choices = [a + b, a - b, a * b, a // b, a % b, loop.min(a, b), loop.max(a, b), loop.atom(exact, a, b)]
    return chance.choice([*choices, loop.atom("xor", a, b, types=("int64", "int64"))])


def untidy_graph(seed):
    """A random graph, with random names, scheds and expressions."""
    chance, graph = random.Random(seed), RandomGraph(seed).graph
    graph.name = chance.choice(NAMES)
    indices = [graph.index(graph.scalar(k), graph.sizes[k]) for k in range(2)]
    leaves = [*graph.sizes, *graph.axes, graph.create_size(chance.choice(NAMES), low=-5, high=5)]
    graph.predicate([random_expr(chance, leaves + indices, 4) for _ in range(3)], indices=indices[::-1])
    graph.load(graph.nodes[0], offset=random_expr(chance, leaves + indices, 3))
    graph.store(graph.nodes[1], graph.axes, offset=random_expr(chance, leaves, 3))
    offset, condition = (random_expr(chance, leaves + indices, 3) for _ in range(2))
    order = {"combine": chance.choice([None, "add"]), "ordered": chance.sample(graph.axes, chance.randint(0, 2))}
    store = graph.store(graph.nodes[1], graph.axes, offset=offset, conditions=[condition], **order)
    graph.output("updated", store, initial=graph.nodes[0])
    graph.sched.loop_axis = chance.choice([-1, *graph.axes])
    for node in graph.nodes:
        node.name = chance.choice(NAMES)
        if chance.random() < 0.3:
            node.sched.axis = chance.sample(graph.axes, 2)
            node.sched.loop_axis = chance.choice([-1, *graph.axes])
            node.sched.exec_condition = chance.choice(["always", "hoisted", "on_tile_change"])
    return graph


def assert_round_trips(graph):
    data, script = graph.serialize(), graph.to_python()
    for copy in (loop.HintGraph.deserialize(data), rebuilt(script)):
        assert copy == graph, script
        assert copy.serialize() == data
        assert copy.to_python() == script


def test_random_graphs_round_trip(file_type):
    for seed in range(120):
        graph = untidy_graph(seed)
        assert_round_trips(graph)
        # The official library finds no unknown field, and writes the same bytes.
        message = file_type.FromString(graph.serialize())
        message.DiscardUnknownFields()
        assert message.SerializeToString() == graph.serialize()
    assert pickle.loads(pickle.dumps(graph)) == graph != untidy_graph(0)


def test_extreme_literals_round_trip():
    graph, i, _, _ = matrix_graph()
    for dtype in ("float16", "bfloat16", "float32", "float64", "float8_e4m3fn"):
        for value in (0.0, -0.0, 0.1, 1e-45, 5e-324, 3e38, 1e22, 7, math.inf, -math.inf, math.nan):
            graph.scalar(value, dtype)
    for value, dtype in [(-(2**63), "int64"), (2**64 - 1, "uint64"), (-128, "int8"), (True, "bool")]:
        graph.scalar(value, dtype)
    graph.scalar(0x7FF8_0000_0000_0001, "float64", bits=True)
    graph.scalar(i.size, "float32", bits=True)
    graph.scalar(i.size + i * -(2**63) + -(2**63))
    assert_round_trips(graph)


def every_kind():
    graph, i, j, x = matrix_graph("every kind")
    n, m = graph.sizes
    whole = graph.create_axis("whole", 2 * m, id=5)
    graph.sched.axis, graph.sched.loop_axis = [i, j], i
    best = graph.reduce("argmax", x, [j], name="best")
    inside = graph.predicate([n - 2 - i])
    row = graph.index(best.outputs[1], m, where=inside, label=3)
    table = graph.load(graph.data("w", "float32", constant=True), offset=row * m + j // 2, conditions=[j - 1])
    product = graph.contract(x, graph.apply("mul", table, 0.5), [i])
    written = graph.workspace("workspace", graph.store(product, [j]), size=m, buffer=2)
    wide = graph.broadcast(graph.load(graph.reader(written), [j]), [i])
    wide.control_inputs = [best]
    wide.sched.axis, wide.sched.loop_axis, wide.sched.exec_condition = [i, j], j, "hoisted"
    emit(graph, graph.concat([wide, x], whole, [j, j]), i, whole)
    return graph


def test_a_file_of_the_first_format_still_opens():
    """Never write this file again: it stands for those that users have."""
    graph = loop.HintGraph.deserialize(bytes.fromhex(GOLDEN.read_text()))
    assert graph == every_kind()
    arrays = random_array(3, 4), random_array(4, 4)
    assert_same(list(loop.compile(graph)(*arrays, n=3, m=4)), loop.compile(every_kind())(*arrays, n=3, m=4), 0, 0)


def test_the_second_format_writes_a_graph_of_the_first_as_that_did(file_type):
    message = file_type.FromString(bytes.fromhex(GOLDEN.read_text()))
    assert message.format_version == 1
    message.format_version = 2
    assert every_kind().serialize() == message.SerializeToString()


def test_the_official_library_sees_the_graph(file_type):
    message = file_type.FromString(every_kind().serialize())
    graph = message.graph
    assert (message.format_version, graph.name, list(graph.sched.axis)) == (2, "every kind", [0, 1])
    assert [node.WhichOneof("operation") for node in graph.nodes] == [node.kind for node in every_kind().nodes]
    for encoded, node in zip(graph.nodes, every_kind().nodes, strict=True):
        assert [field.name for field in getattr(encoded, node.kind).DESCRIPTOR.fields] == list(node.attributes)
    load, best, index = graph.nodes[1], graph.nodes[2], graph.nodes[4]
    assert [(edge.node, edge.output) for edge in index.inputs] == [(best.id, 1), (3, 0)]
    assert (best.reduce.reduction, [output.dtype for output in best.outputs]) == ("argmax", ["float32", "int64"])
    (layout,) = load.outputs
    assert list(layout.axes) == [0, 1]
    assert [(size.atoms[0].kind, size.atoms[0].id) for size in layout.repeats] == [("size", 0), ("size", 1)]
    assert (layout.strides[0], layout.strides[1].sum.constant) == (layout.repeats[1], 1)


def test_every_truncation_is_refused():
    data = every_kind().serialize()
    for length in range(len(data)):
        with pytest.raises(symfuse.Error, match="truncated") as caught:
            loop.HintGraph.deserialize(data[:length])
        assert caught.value.code == "INVALID_GRAPH"


def test_a_newer_format_is_refused(file_type):
    message = file_type.FromString(every_kind().serialize())
    message.format_version = 3
    with pytest.raises(symfuse.Error, match="newer format version 3") as caught:
        loop.HintGraph.deserialize(message.SerializeToString())
    assert caught.value.code == "UNSUPPORTED"


@pytest.mark.parametrize(
    ("part", "field", "value", "cause"),
    [
        (lambda node: node.inputs[0], "node", 4, "cycle"),
        (lambda node: node.inputs[0], "node", 99, "unknown node 99"),
        (lambda node: node.inputs[0], "output", 1, "no output 1"),
        (lambda node: node, "id", 7, "must be its position"),
        (lambda node: node, "dtype", "int8", "type mismatch"),
        (lambda node: node, "dtype", "real", "'real' is unknown"),
        (lambda node: node.reduce, "reduction", "median", "'median' is unknown"),
        (lambda node: node.sched, "loop_axis", 3, "unknown axis 3"),
        (lambda node: node.load.offset.atoms.add(kind="size"), "id", 9, "unknown size variable 9"),
        (lambda node: node.load.offset.atoms.add(kind="axis"), "id", 9, "unknown axis 9"),
        (lambda node: node.load.offset.atoms.add(kind="indirect"), "id", 1, "indirect symbol 1"),
        (lambda node: node.load.offset.atoms.add(), "kind", "min", "0 operands"),
        (lambda node: node.load.offset.sum.terms.add(factors=[0]), "coefficient", 1, "unknown atom 0"),
    ],
)
def test_a_bad_node_in_a_file_is_named(file_type, part, field, value, cause):
    message = file_type.FromString(every_kind().serialize())
    setattr(part(message.graph.nodes[2]), field, value)
    with pytest.raises(symfuse.Error, match=f"^node 2 'best'.*{cause}") as caught:
        loop.HintGraph.deserialize(message.SerializeToString())
    assert caught.value.code == "INVALID_GRAPH"
