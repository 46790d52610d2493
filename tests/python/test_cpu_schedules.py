"""What the CPU back end does to be fast must not change an answer."""

import platform

import numpy as np
import pytest

import symfuse
from helpers import assert_same, check, open_onnxruntime, open_session, parse, random, relative_error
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


def test_the_same_inputs_give_the_same_bits():
    total = parse("(float[n, 40] x) => (y) { y = ReduceSum(x) }")
    for model, count in (BLOCK, 300), (total, 50_000):
        feed = {"x": random(count, 40)}
        sessions = [open_session(model, threads=2) for _ in range(2)]
        assert len({session.run(None, feed)[0].tobytes() for session in sessions for _ in range(10)}) == 1


@pytest.mark.parametrize(("channels", "size", "pad"), [(32, "h, w", 1), (48, "h, w", 0), (128, "7, 7", 1)])
def test_winograd_convolution_stays_accurate(channels, size, pad):
    model = parse(
        f"(float[n, {channels}, {size}] x) => (y) {{ c = Conv<pads = {[pad] * 4}>(x, w, b) y = Tanh(c) }}",
        {"w": random(channels + 5, channels, 3, 3) / (3 * channels**0.5), "b": random(channels + 5)},
    )
    session, oracle = open_session(model), open_onnxruntime(model)
    for shape in [(2, 7, 7)] + [(1, 3, 3), (1, 17, 30), (3, 8, 5)] * (size == "h, w"):
        feed = {"x": random(shape[0], channels, *shape[1:])}
        assert relative_error(session.run(None, feed)[0], oracle.run(None, feed)[0]) < 3e-6
        assert sum(step.schedule.count(" tasks") for step in session.profile(feed)) == 4


def test_winograd_leaves_grouped_convolutions_alone():
    constants = {"w": random(64, 32, 1, 3), "shape": np.array([64, 32, 3, 3])}
    model = parse("(float[1, 64, 14, 14] x) => (y) { e = Expand(w, shape) y = Conv<group = 2>(x, e) }", constants)
    check(model, {"x": random(1, 64, 14, 14)}, atol=1e-3)


def test_winograd_computes_no_input_past_the_edge_of_the_image():
    constants = {"w": random(32, 32, 3, 3), "mean": np.float32(1e6)}
    model = parse("(float[1, 32, 15, 15] x) => (y) { centred = Sub(x, mean) y = Conv(centred, w) }", constants)
    check(model, {"x": random(1, 32, 15, 15) + 1e6}, atol=1e-3)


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
