"""What the CPU back end does to be fast must not change an answer."""

import ctypes
import platform
from pathlib import Path

import numpy as np
import pytest

import symfuse
from helpers import assert_same, check, kernel_of, node_model, open_session, parse, random
from loop_graphs import rebuilt
from symfuse import loop

INSTRUCTION_SETS = ["x86-64", "avx2", "avx512", "neon"]
BLOCK = parse(
    """(float[n, 40] x) => (y) {
        p = MatMul(x, w) g = Erf(p) t = Transpose(g) s = MatMul(g, t) a = Softmax(s) m = MatMul(a, g)
        y = LayerNormalization(m, gain) }""",
    {"w": random(40, 70) / 6, "gain": random(70)},
)


@pytest.mark.parametrize("instruction_set", INSTRUCTION_SETS)
def test_every_target_is_generated_and_runs_where_it_can(instruction_set):
    feed = {"x": random(45, 40)}
    options = {"instruction_set": instruction_set}
    for step in open_session(BLOCK).profile(feed):
        script = {}
        exec(step.script(), script)
        assert "ret" in loop.compile(script["graph"], options).code()
    try:
        open_session(BLOCK, options)
    except symfuse.Error:
        assert instruction_set != ("neon" if platform.machine() == "aarch64" else "x86-64")
    else:
        check(BLOCK, feed, {"x": random(1, 40)}, options=options, atol=1e-4)


@pytest.mark.parametrize("instruction_set", INSTRUCTION_SETS)
def test_every_target_multiplies_bytes_as_integers(instruction_set):
    model = parse("(uint8[n, 64] x) => (y) { y = MatMulInteger(x, w) }", {"w": random(64, 70, dtype=np.int8)})
    (step,) = open_session(model).profile({"x": random(9, 64, dtype=np.uint8)})
    exec(step.script(), script := {})
    code = loop.compile(script["graph"], {"instruction_set": instruction_set}).code()
    assert any(instruction in code for instruction in ("vpdpbusd", "pmaddwd", "sadalp"))


@pytest.mark.parametrize("depth", [64, 67])
def test_a_microkernel_is_found_by_the_operands_types(depth):
    graph = loop.HintGraph("halves")
    i, j, k = (graph.create_axis(*axis) for axis in [("i", graph.create_size("n")), ("j", 21), ("k", depth)])
    a, b = graph.load(graph.data("a", "int16"), [i, k]), graph.load(graph.data("b", "int16", constant=True), [k, j])
    product = graph.contract(*(graph.apply("cast", operand, dtype="int32") for operand in (a, b)), [k])
    graph.output("c", graph.store(product, [i, j]))
    kernel = loop.compile(graph, {"instruction_set": "avx2"})
    assert "# microkernel s16s16_avx2" in kernel.code()
    hint = kernel.cases[0].groups[0].hint
    assert rebuilt(hint.to_python()) == hint == loop.HintGraph.deserialize(hint.serialize())
    with pytest.raises(symfuse.Error, match="only the scheduler packs"):
        loop.compile(hint)
    if "avx2" in Path("/proc/cpuinfo").read_text():
        numbers = np.random.default_rng(depth)
        left, right = (numbers.integers(-(2**15), 2**15, shape, np.int16) for shape in [(13, depth), (depth, 21)])
        assert_same(kernel(left, right, n=13)[0], left.astype(np.int32) @ right.astype(np.int32))


@pytest.mark.parametrize("columns", [1024, 1001])
def test_few_rows_and_many_read_one_packed_copy_of_quantized_weights(columns):
    constants = {"q": random(1024, columns, dtype=np.int8), "scale": random(columns)}
    model = parse(
        "(float[n, 1024] x) => (y) { w = DequantizeLinear(q, scale) p = MatMul(x, w) y = Relu(p) }", constants
    )
    session = open_session(model)
    x = random(50, 1024)
    assert session.profile({"x": x[:1]})[0].schedule.startswith("few_rows")
    kernel = kernel_of(session, {"x": x})
    assert [case.name for case in kernel.cases] == ["matmul", "few_rows"]
    for case in kernel.cases:
        kernel.force_case(case)
        (y,) = kernel(x, *constants.values(), s0=len(x))
        assert_same(y, np.maximum(x @ (constants["q"] * constants["scale"]), 0), atol=1e-2)
    assert session.summary()["const_memory_bytes"] < 1.5 * 1024 * columns


@pytest.mark.parametrize("constant", [True, False])
@pytest.mark.parametrize(("op_type", "left", "right"), [("MatMul", "f", "f"), ("MatMulInteger", "u1", "i1")])
def test_a_row_has_the_same_product_alone_and_among_many(op_type, left, right, constant):
    x, w = random(7, 1100, dtype=left), random(1100, 200, dtype=right)
    model, feed = node_model(op_type, x, w, constant=[1] * constant)
    session = check(model, feed, atol=1e-3)
    (many,) = session.run(None, feed)
    # Few rows of two fed floats have a case of their own, which sums in another order.
    tolerance = 0 if constant else 1e-4
    for rows in 1, 2:
        assert_same(session.run(None, feed | {"x0": x[:rows]}), [many[:rows]], 0, tolerance)


def test_the_same_inputs_give_the_same_bits():
    total = parse("(float[n, 40] x) => (y) { y = ReduceSum(x) }")
    for model, count in (BLOCK, 300), (total, 50_000):
        feed = {"x": random(count, 40)}
        sessions = [open_session(model, threads=2) for _ in range(2)]
        assert len({session.run(None, feed)[0].tobytes() for session in sessions for _ in range(10)}) == 1


@pytest.mark.parametrize("step", [1, -1])
def test_products_of_one_operand_over_different_axes(step):
    products = ['y = Einsum<equation = "mab,abn->mn">(r, u)', 'z = Einsum<equation = "mab,bn->man">(r, v)'][::step]
    inputs = "float[m, 5, 7] x, float[5, 7, 24] u, float[7, 24] v"
    model = parse(f"({inputs}) => (y, z) {{ r = Neg(x) {' '.join(products)} }}")
    check(model, {"x": random(9, 5, 7), "u": random(5, 7, 24), "v": random(7, 24)}, atol=1e-4)


def test_a_kernel_with_nothing_to_write_walks_no_rows():
    session = open_session(parse("(float[n, m] x) => (y) { y = Softmax(x) }"))
    assert session.run(None, {"x": np.empty((2**40, 0), np.float32)})[0].shape == (2**40, 0)


@pytest.mark.parametrize("width", [1000, 1024])
def test_streamed_outputs_are_whole(width):
    session = open_session(parse("(float[n, m] x, float[m] b) => (y, z) { y = Add(x, b) z = Softmax(y) }"))
    b = random(width)
    for count in 3000, 12_000, 48_000:
        x = np.resize(random(101, width), (count, width))
        if "streaming" in session.profile({"x": x, "b": b})[0].schedule:
            break
    y, z = session.run(None, {"x": x, "b": b})
    assert np.array_equal(y, x + b)
    assert np.allclose(z.sum(1), 1)
    assert_same(z[-101:], np.exp(y[-101:]) / np.exp(y[-101:]).sum(1, keepdims=True))


@pytest.mark.parametrize("depth", [258, 259, 1000])
def test_products_of_bytes_are_exact_at_their_largest(depth):
    weights = np.full((depth, 20), 127, np.int8)
    model = parse(
        f"(uint8[n, {depth}] x) => (y) {{ y = MatMulInteger(x, w, zero, lowest) }}",
        {"w": weights, "zero": np.uint8(0), "lowest": np.int8(-128)},
    )
    (y,) = open_session(model).run(None, {"x": np.full((7, depth), 255, np.uint8)})
    assert_same(y, np.full((7, 20), 255 * 255 * depth, np.int32))


def test_tuning_keeps_its_winners_in_the_cache(tmp_path):
    model = parse("(float[n, m] x) => (y) { y = Softmax(x) }")
    feeds = [{"x": random(*shape)} for shape in [(3, 20_000), (5000, 6), (0, 4)]]

    def entries_after(tune, *feeds):
        session = check(
            model, *feeds, options={"autofuse_enable_pgo": tune, "ge.graph_compiler_cache_dir": str(tmp_path)}
        )
        schedules = [session.profile(feed)[0].schedule for feed in feeds]
        return len([path for path in tmp_path.rglob("*") if path.is_file()]), schedules

    untuned, _ = entries_after("false", *feeds)
    tuned, winners = entries_after("true", *feeds)
    assert tuned == untuned + len(feeds)
    assert entries_after("true", *feeds) == (tuned, winners)
    assert entries_after("true", {"x": random(3, 20_001)})[0] == tuned


@pytest.mark.models
def test_a_tensor_of_over_two_billion_elements():
    model = parse(
        "(uint8[n, m] x) => (y, top) { y = Add(x, one) top = ReduceMax<keepdims = 0>(y, last) }",
        {"one": np.uint8(1), "last": np.array([1])},
    )
    x = np.zeros((3, 2**30 - 5), np.uint8)
    x[2, -1] = 8
    y, top = open_session(model).run(None, {"x": x})
    assert (y[2, -1], y[2, -2], y[1, 0], top.tolist()) == (9, 1, 1, [1, 1, 9])


def test_chunks_of_an_axis_that_is_read_back_and_forth():
    model = parse(
        """(float[b, 1984, 1, 20] x, float[b, 1, 8] z) => (y) {
            q = Pad<mode = "reflect">(x, pads) r = ReduceMax<keepdims = 0>(q, last) t = Mul(r, z)
            y = ReduceSum(t, inner) }""",
        {"pads": [0, 32, 0, 0, 0, 32, 0, 0], "last": [3], "inner": [1, 2]},
    )
    check(model, {"x": random(1, 1984, 1, 20), "z": random(1, 1, 8)}, rtol=1e-3)


PRODUCTS_OF_COPIES = {
    "rows": ("(float[20, 24] a, float[24, n] b) => (y) { y = MatMul(a, b) }", lambda n: [(20, 24), (24, n)]),
    "doubles": ("(double[20, 24] a, double[24, n] b) => (y) { y = MatMul(a, b) }", lambda n: [(20, 24), (24, n)]),
    "columns": ("(float[20, 24] a, float[n, 24] b) => (y) { y = Gemm<transB=1>(a, b) }", lambda n: [(20, 24), (n, 24)]),
    "attention": (
        "(float[2, 20, 24] a, float[2, n, 24] b) => (y) {"
        "t = Transpose<perm=[0, 2, 1]>(b) s = MatMul(a, t) p = Softmax(s) y = MatMul(p, b) }",
        lambda n: [(2, 20, 24), (2, n, 24)],
    ),
}


@pytest.mark.parametrize("name", PRODUCTS_OF_COPIES)
def test_a_product_does_not_multiply_what_an_earlier_run_left_in_its_padding(name):
    text, shapes = PRODUCTS_OF_COPIES[name]
    dtype = np.float64 if name == "doubles" else np.float32
    session = open_session(parse(text), threads=1, provider="CPUExecutionProvider")
    floats, underflow = ctypes.CDLL("libm.so.6"), 8 if platform.machine() == "aarch64" else 16

    def underflows(n, scale):
        a, b = (random(*shape, dtype=dtype) / 4 for shape in shapes(n))
        feed = {"a": a, "b": b * scale}
        floats.feclearexcept(underflow)
        session.run(None, feed)
        return bool(floats.fetestexcept(underflow))

    assert underflows(32, np.finfo(dtype).tiny / 8)
    assert not underflows(29, 1)
