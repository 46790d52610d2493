"""Compiling and calling hint graphs: answers in every case, the scheduler's rules, and calls that are refused."""

import os
import random
import subprocess
import sys
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest

import symfuse
from helpers import assert_same, open_session, parse
from helpers import random as random_array
from loop_graphs import RandomGraph, emit, interpret, matrix_graph, rebuilt
from symfuse import loop

SMALL_SIZES = [0, 1, 1, 2, 3, 5, 7, 8, 13, 16, 17, 31, 33, 67]
LARGE_SIZES = [131, 509, 1024, 9001]
RANDOM_GRAPHS = int(os.environ.get("SYMFUSE_TEST_LOOP_GRAPHS", 30))


def random_sizes(chance, names):
    """Small ones, of which one is often large enough for tiles and threads."""
    sizes = {name: chance.choice(SMALL_SIZES) for name in names}
    if chance.random() < 0.4:
        sizes = {name: min(size, 7) for name, size in sizes.items()} | {
            chance.choice(names): chance.choice(LARGE_SIZES)
        }
    return sizes


def check_every_case(kernel, arrays, sizes, expected):
    for case in [None, *kernel.cases]:
        kernel.force_case(case)
        for got, want in zip(kernel(*arrays, **sizes), expected, strict=True):
            scale = np.abs(want[np.isfinite(want)]).max(initial=1)
            assert (got.dtype, got.size) == (want.dtype, want.size)
            np.testing.assert_allclose(got.reshape(want.shape), want, 1e-3, 1e-4 * scale, err_msg=f"{case} at {sizes}")


def test_the_manuals_examples():
    text = (Path(__file__).parents[2] / "docs" / "loop-ir.md").read_text()
    examples = [block.partition("```")[0] for block in text.split("```python\n")[1:]]
    assert len(examples) >= 3
    exec("\n".join(examples), {})


def cube_graph():
    graph = loop.HintGraph("cube")
    axes = [graph.create_axis(axis, graph.create_size(size)) for axis, size in zip("abc", "nmk", strict=True)]
    return graph, axes, graph.load(graph.data("x", "float32"), axes)


@pytest.mark.parametrize("over", [(2,), (0,), (1,), (0, 2), (0, 1, 2)], ids=str)
def test_each_case_of_a_sum_and_a_softmax(over):
    graph, axes, x = cube_graph()
    reduced = [axes[k] for k in over]
    emit(graph, graph.reduce("sum", x, reduced), *[axis for axis in axes if axis not in reduced])
    peak, total = graph.reduce("softmax", x, reduced).outputs
    emit(graph, graph.apply("div", graph.apply("exp", graph.apply("sub", x, peak)), total), *axes)
    kernel = loop.compile(graph)
    assert {case.name for case in kernel.cases} >= {"resident", "tiled", "split"}
    chance = random.Random(str(over))
    for _ in range(25):
        sizes = random_sizes(chance, "nmk")
        array = random_array(*sizes.values())
        powers = np.exp(array - array.max(over, keepdims=True, initial=-np.inf))
        check_every_case(kernel, [array], sizes, [array.sum(over), powers / powers.sum(over, keepdims=True)])


@pytest.mark.parametrize("seed", range(RANDOM_GRAPHS))
def test_each_case_of_a_random_graph(seed):
    made, chance = RandomGraph(seed, steps=1 + seed % 6), random.Random(seed)
    kernel = loop.compile(made.graph)
    for _ in range(8):
        sizes = random_sizes(chance, "nmk")
        if len(made.graph.axes) > 3:  # A concat may have two axes of one size.
            sizes = {name: min(size, 131) for name, size in sizes.items()}
        arrays = made.arrays(sizes)
        check_every_case(kernel, arrays, sizes, interpret(made.graph, arrays, sizes))
    for group in (group for case in kernel.cases for group in case.groups):
        for graph in (group.hint, group.impl):
            assert loop.HintGraph.deserialize(graph.serialize()) == rebuilt(graph.to_python()) == graph


def test_the_cost_model_picks_a_case_for_each_call():
    graph, i, j, x = matrix_graph()
    emit(graph, graph.reduce("sum", x, [j]), i)
    kernel = loop.compile(graph, {"intra_op_num_threads": "4"})
    assert kernel.choose_case(n=1, m=1 << 24).name == "split"
    assert kernel.choose_case(n=4096, m=512).name != "split"
    assert kernel.choose_case(n=1 << 20, m=2).name == "across_rows"
    kernel.force_case("tiled")
    assert kernel.choose_case(n=1, m=1 << 24).name == "tiled"
    with pytest.raises(ValueError, match="no case 'fast'.*resident"):
        kernel.force_case("fast")


def test_a_split_reduction_is_groups_joined_through_workspace():
    graph, i, j, x = matrix_graph()
    emit(graph, graph.reduce("sum", x, [j]), i)
    (split,) = [case for case in loop.compile(graph).cases if case.name == "split"]
    partial, combined = split.groups
    assert (partial.inputs, partial.outputs) == ([("data", 0)], [("workspace", 0)])
    assert (combined.inputs, combined.outputs) == ([("workspace", 0)], [("output", 0)])
    assert {"outer", "inner"} <= {axis.kind for axis in partial.impl.axes}


def test_a_group_keeps_only_the_axes_and_sizes_that_it_uses():
    graph, axes, _ = cube_graph()
    for axis in (axes[2], axes[0]):
        emit(graph, graph.load(graph.data("x", "float32"), [axis]), axis)
    (case,) = loop.compile(graph).cases
    kept = [
        ([size.name for size in group.hint.sizes], [axis.name for axis in group.hint.axes]) for group in case.groups
    ]
    assert kept == [(["k"], ["c"]), (["n"], ["a"])]


@pytest.mark.parametrize("along", [0, 1])
def test_a_concat_becomes_stores_at_offsets(along):
    graph, i, j, x = matrix_graph()
    extra = graph.create_axis("extra", graph.create_size("k"))
    whole = graph.create_axis("whole", (i, j)[along].size + extra.size)
    other = graph.load(graph.data("z", "float32"), [i, extra] if along else [extra, j])
    emit(graph, graph.concat([x, other], whole, [(i, j)[along], extra]), *([i, whole] if along else [whole, j]))
    kernel = loop.compile(graph)
    kinds = [node.kind for group in kernel.cases[0].groups for node in group.impl.nodes]
    assert (kinds.count("store"), kinds.count("concat"), kinds.count("workspace")) == (2, 0, 0)
    for n, m, k in [(3, 17, 5), (0, 2, 3), (2, 0, 1), (7, 1, 0)]:
        arrays = random_array(n, m), random_array(n, k) if along else random_array(k, m)
        assert_same(kernel(*arrays, n=n, m=m, k=k)[0], np.concatenate(arrays, along))


def test_a_concat_is_stored_along_one_of_its_parts_too():
    graph, i, j, x = matrix_graph()
    whole = graph.create_axis("whole", 2 * j.size)
    emit(graph, graph.concat([x, graph.apply("neg", x)], whole, [j, j]), i, j, whole)
    array = random_array(2, 3)
    assert_same(loop.compile(graph)(array, n=2, m=3)[0], np.hstack([array, -array])[:, None].repeat(3, 1))


def test_an_operand_that_is_constant_across_a_loop_is_hoisted():
    graph, i, j, x = matrix_graph()
    scale = graph.apply("exp", graph.load(graph.data("s", "float32"), [i]))
    emit(graph, graph.apply("mul", x, graph.broadcast(scale, [j])), i, j)
    kernel = loop.compile(graph)
    nodes = kernel.cases[0].groups[0].impl.nodes
    conditions = {node.attributes["function"]: node.sched.exec_condition for node in nodes if node.kind == "compute"}
    assert conditions == {"exp": "hoisted", "mul": "always"}
    array, scales = random_array(5, 19), random_array(5, 1)
    assert_same(kernel(array, scales, n=5, m=19)[0], array * np.exp(scales))


def test_optimizing_renumbers_axes_and_pushes_the_graphs_sched_down():
    graph = loop.HintGraph()
    i, j = graph.create_axis("i", 2, id=8), graph.create_axis("j", 3, id=4)
    x = graph.load(graph.data("x", "float32"), [i, j])
    emit(graph, x, i, j)
    graph.sched.axis, graph.sched.loop_axis = [j, i], j
    x.sched.loop_axis, x.sched.exec_condition = i, "hoisted"
    optimized = loop.optimize(graph)
    assert ([axis.id for axis in optimized.axes], optimized.sched.axis, optimized.sched.loop_axis) == (
        [0, 1],
        [1, 0],
        1,
    )
    scheds = [(node.sched.axis, node.sched.loop_axis, node.sched.exec_condition) for node in optimized.nodes]
    assert scheds == [([], -1, "always"), ([1, 0], 0, "hoisted"), ([1, 0], -1, "always"), ([], -1, "always")]
    assert_same(loop.compile(graph)(random_array(2, 3))[0], random_array(2, 3))
    assert graph.sched.axis == [4, 8]
    graph.sched.axis = [0]
    for step in (loop.optimize, loop.compile):
        with pytest.raises(symfuse.Error, match="unknown axis 0"):
            step(graph)


def test_outputs_take_their_shape_from_their_stores():
    graph, i, j, x = matrix_graph()
    n, m = graph.sizes
    emit(graph, x, j, i)
    graph.output("same", graph.store(x, [i, j], [1, n]))
    graph.output("gaps", graph.store(x, [i, j], [m + 1, 1], offset=1))
    graph.output("two", graph.store(x, [i, j]), graph.store(x, [i, j], offset=n * m))
    graph.output("reversed", graph.store(x, [i, j], [-m, -1], offset=n * m - 1))
    emit(graph, graph.reduce("max", x, [i, j]))
    array = np.float32([[1, 2, 3], [4, 5, 6]])
    gaps, flat = np.float32([0, 1, 2, 3, 0, 4, 5, 6]), array.ravel()
    results = loop.compile(graph)(array, n=2, m=3)
    assert isinstance(results, tuple)
    assert_same(list(results), [array.T, array.T, gaps, np.tile(flat, 2), flat[::-1], np.float32(6)])


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16, np.float64, np.int8, np.uint16, np.int32, np.int64])
def test_other_types(dtype):
    graph = loop.HintGraph()
    i, j = graph.create_axis("i", graph.create_size("n")), graph.create_axis("j", 19)
    x = graph.load(graph.data("x", dtype), [i, j])
    emit(graph, graph.apply("mul", x, 3), i, j)
    emit(graph, graph.reduce("sum", x, [j]), i)
    emit(graph, graph.reduce("argmax", x, [j]).outputs[1], i)
    emit(graph, graph.reduce("any", graph.apply("less", x, 1), [j]), i)
    emit(graph, graph.contract(x, x, [j]), i)
    small = np.random.default_rng(0).integers(0, 3, (11, 19))
    expected = [(small * 3).astype(dtype), small.sum(1).astype(dtype), small.argmax(1), (small < 1).any(1)]
    assert_same(list(loop.compile(graph)(small.astype(dtype), n=11)), [*expected, (small * small).sum(1).astype(dtype)])


def test_a_kernel_follows_a_constant_array_that_is_replaced():
    graph, i, _, x = matrix_graph()
    depth, column = graph.create_axis("depth", 24), graph.create_axis("column", 40)
    weights = graph.load(graph.data("w", "float32", constant=True), [depth, column])
    emit(graph, graph.contract(graph.load(x.inputs[0], [i, depth]), weights, [depth]), i, column)
    kernel, array = loop.compile(graph), random_array(9, 24)
    for seed in (0, 0, 1):
        w = random_array(24, 40, seed=seed)
        assert_same(kernel(array, w, n=9, m=24)[0], array @ w)


@pytest.mark.parametrize("order", [1, -1])
@pytest.mark.parametrize("microkernel", ["transpose", "product"])
def test_a_microkernel_reads_a_load_that_another_stage_keeps_in_scratch(microkernel, order):
    graph, i, j, x = matrix_graph()
    column = graph.create_axis("column", 24)
    weights, other = (graph.load(graph.data("z", "float32"), axes) for axes in ([j, column], [j, i]))
    steps = [
        lambda: emit(graph, x, j, i) if microkernel == "transpose" else None,
        lambda: emit(graph, graph.contract(x, weights, [j]), i, column) if microkernel == "product" else None,
        lambda: emit(graph, graph.apply("add", x, other), j, i),
    ]
    for step in steps[::order]:
        step()
    arrays, sizes = [random_array(19, 21), random_array(21, 24), random_array(21, 19)], {"n": 19, "m": 21}
    check_every_case(loop.compile(graph), arrays, sizes, interpret(graph, arrays, sizes))


# Each gives a value, from a graph, the load of an n by m array and its axes.
ODD_VALUES = {
    "no load": lambda g, x, i, j: g.scalar(2.5, "float32"),
    "no axis": lambda g, x, i, j: g.load(g.data("z", "float32"), offset=3),
    "sum over nothing": lambda g, x, i, j: g.reduce("sum", x, []),
    "argmax over nothing": lambda g, x, i, j: g.reduce("argmax", x, []).outputs[1],
    "sum of a constant": lambda g, x, i, j: g.reduce("sum", g.scalar(2.0, "float32"), [j]),
    "sum over an empty axis": lambda g, x, i, j: g.reduce("sum", x, [g.create_axis("e", 0), j]),
    "product": lambda g, x, i, j: g.reduce("product", x, [i]),
    "outer product": lambda g, x, i, j: g.contract(x, g.reduce("max", x, [j]), []),
    "contraction with itself": lambda g, x, i, j: g.contract(x, x, [i, j]),
    "contraction over a foreign axis": lambda g, x, i, j: g.contract(x, x, [g.create_axis("e", 3)]),
    "sum twice over one axis": lambda g, x, i, j: g.reduce("sum", g.apply("mul", g.reduce("sum", x, [j]), x), [j]),
    "load never inside": lambda g, x, i, j: g.load(x.inputs[0], [i], offset=999, conditions=[-1]),
    "no conditions": lambda g, x, i, j: g.predicate([]),
    "loop indices": lambda g, x, i, j: g.scalar(i * i - (j - 3) // 2 + (i - 4) % 3),
    "index alone": lambda g, x, i, j: g.index(g.scalar(-1 - j), j.size),
    "concat of one": lambda g, x, i, j: g.concat([x], g.create_axis("w", j.size), [j]),
    "concat of concats": lambda g, x, i, j: g.concat(
        [g.concat([x, x], (w := g.create_axis("w", 2 * j.size)), [j, j]), x], g.create_axis("u", 3 * j.size), [w, j]
    ),
    "concat with an empty part": lambda g, x, i, j: g.concat(
        [g.scalar(1, "float32"), x], g.create_axis("w", j.size), [g.create_axis("e", 0), j]
    ),
}


@pytest.mark.parametrize("name", ODD_VALUES)
def test_what_passes_verification_runs(name):
    graph, i, j, x = matrix_graph()
    value = ODD_VALUES[name](graph, x, i, j)
    emit(graph, value, *value.axes)
    kernel = loop.compile(graph)
    for sizes in ({"n": 5, "m": 11}, {"n": 0, "m": 3}, {"n": 2, "m": 0}):
        arrays = [random_array(60) for node in graph.nodes if node.kind == "data"]
        check_every_case(kernel, arrays, sizes, interpret(graph, arrays, sizes))


def test_a_long_chain():
    graph, i, j, x = matrix_graph()
    for _ in range(3001):
        x = graph.apply("neg", x)
    emit(graph, x, i, j)
    assert_same(loop.compile(graph)(random_array(2, 9), n=2, m=9)[0], -random_array(2, 9))


CODE_SCRIPT = """
from loop_graphs import RandomGraph
from symfuse import loop
for seed in (3, 4):
    graph = RandomGraph(seed, steps=4).graph
    for node in graph.nodes:
        node.name = {name}
    print(loop.compile(graph, {{"ge.graph_compiler_cache_dir": ""}}).code())
"""


def test_code_is_the_same_in_every_process_and_under_any_names():
    def code(name):
        environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
        return subprocess.check_output([sys.executable, "-c", CODE_SCRIPT.format(name=name)], env=environment)

    first = code("f'node{node.id}'")
    assert len(first) > 1000
    assert code("f'node{node.id}'") == code("'alike'") == first


def test_a_dumped_kernel_is_a_script_that_computes_the_same(tmp_path):
    model = parse("(float[n, 24] x) => (y) { e = Mul(x, x)  y = Softmax(e) }")
    array = random_array(5, 24)
    (expected,) = open_session(model, {"dump_dir": str(tmp_path)}).run(None, {"x": array})
    (script,) = tmp_path.glob("*.py")
    graph = rebuilt(script.read_text())
    (size,) = graph.sizes
    assert_same(loop.compile(graph)(array, **{size.name: 5})[0].reshape(5, 24), expected)


@pytest.fixture(scope="module")
def copying():
    """Copies x[start + i * step] for i below n."""
    graph = loop.HintGraph()
    n, start, step = (graph.create_size(name, low=low) for name, low in [("n", 0), ("start", -9), ("step", -9)])
    i = graph.create_axis("i", n)
    emit(graph, graph.load(graph.data("x", "float32"), [i], [step], offset=start, name="read"), i)
    return loop.compile(graph)


@pytest.mark.parametrize(
    ("arrays", "sizes", "cause"),
    [
        ([random_array(9)], {"n": 4, "step": 3}, r"'x' \(data\) is too small: it has 9 .* 'read' \(load\) needs 10"),
        ([random_array(9)], {"n": 3, "start": 1, "step": -1}, "'read' .* negative offset -1"),
        ([random_array(9)], {"n": 2**40, "step": 2**40}, "'read' .* overflows"),
        ([random_array(9)], {"n": -1}, "the size 'n' is -1"),
        ([random_array(9)], {"n": 1.5}, "expected an integer for the size 'n'"),
        ([random_array(9)], {}, "needs the size 'n'"),
        ([random_array(9)], {"n": 1, "k": 1}, "no size 'k'"),
        ([np.zeros(9)], {"n": 1}, "'x' .* is float32, and was given an array of float64"),
        ([], {"n": 1}, "takes 1 arrays, not 0"),
    ],
)
def test_a_bad_call_is_refused_and_the_next_one_works(copying, arrays, sizes, cause):
    with pytest.raises(symfuse.Error, match=cause) as caught:
        copying(*arrays, **{"start": 0, "step": 1} | sizes)
    assert isinstance(caught.value, ValueError)
    assert_same(copying(random_array(9), n=3, start=8, step=-4)[0], random_array(9)[::-4])


def test_an_output_beyond_memory_is_refused(copying):
    with pytest.raises(symfuse.Error) as caught:
        copying(random_array(1), n=2**50, start=0, step=0)
    assert caught.value.code == "OUT_OF_MEMORY"


def test_the_bounds_check_is_exact():
    """With conditions, divisions and clamps too, the shortest array that the loads stay in is taken, and no shorter."""
    graph, i, j, _ = matrix_graph()
    n, m = graph.sizes
    offsets = [(i - 1) * m + j - 2, (i * m + j) % 7 + j // 3, loop.min(2 * i, j) * 3 - j % 2]
    conditions = [[i - 1, j - 2, n - i - j], [], [i + j - 2, 5 - i]]
    for offset, inside in zip(offsets, conditions, strict=True):
        emit(graph, graph.load(graph.data("z", "float32"), offset=offset, conditions=inside), i, j)
    kernel, chance, verdicts = loop.compile(graph), random.Random(0), []
    for _ in range(300):
        sizes = {"n": chance.randrange(9), "m": chance.randrange(9)}
        arrays = [random_array(64), *(random_array(chance.randrange(40)) for _ in offsets)]
        a, b = np.indices(sizes.values())
        reached = [
            ((a - 1) * sizes["m"] + b - 2)[(a >= 1) & (b >= 2) & (a + b <= sizes["n"])],
            (a * sizes["m"] + b) % 7 + b // 3,
            (np.minimum(2 * a, b) * 3 - b % 2)[(a + b >= 2) & (a <= 5)],
        ]
        verdicts.append(all(((at >= 0) & (at < z.size)).all() for at, z in zip(reached, arrays[1:], strict=True)))
        if verdicts[-1]:
            check_every_case(kernel, arrays, sizes, interpret(graph, arrays, sizes))
        else:
            with pytest.raises(ValueError, match="too small|negative offset"):
                kernel(*arrays, **sizes)
    assert 50 < sum(verdicts) < 250


def test_workspaces_and_indices_are_checked():
    graph = loop.HintGraph()
    n, room, rows = (graph.create_size(name) for name in ("n", "room", "rows"))
    i = graph.create_axis("i", n)
    row = graph.index(graph.load(graph.data("k", "int64"), [i]), rows, name="row")
    written = graph.workspace("spill", graph.store(graph.load(graph.data("x", "float32"), offset=row), [i]), size=room)
    emit(graph, graph.load(graph.reader(written), [i]), i)
    kernel, table = loop.compile(graph), random_array(4)
    for positions, sizes, cause in [
        ([0, 1], {"room": 1, "rows": 4}, "'spill' .* too small"),
        ([0, 1], {"room": 2, "rows": 5}, "'x' .* too small"),
        ([0, 4], {"room": 2, "rows": 4}, "'row' .* out of range"),
    ]:
        with pytest.raises(ValueError, match=cause):
            kernel(positions, table, n=2, **sizes)
    assert_same(kernel([-1, 2], table, n=2, room=2, rows=4)[0], table[[-1, 2]])
