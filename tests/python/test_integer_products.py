"""Quantized networks run exactly on integers, whichever operators spell them; and the option for bfloat16."""

import contextlib

import ml_dtypes
import numpy as np
import pytest

from fuzz import quantized
from fuzz.driver import instruction_sets
from fuzz.worker import Worker
from helpers import assert_same, check, open_session, parse, random, relative_error, run

WINDOW = {"strides": [1, 1], "dilations": [1, 1], "pads": [1, 1, 1, 1]}
SCALES = {"s": np.float32(0.037), "z": np.uint8(121), "t": np.float32(0.21), "p": np.uint8(9)}
on_avx2 = pytest.mark.skipif("avx2" not in instruction_sets(), reason="the row under test is AVX2's")


def codes(*shape, dtype=np.uint8):
    return np.random.default_rng(shape).integers(0, 256, shape).astype(dtype)


def weights(*shape):
    return np.int8(np.clip(random(*shape) * 16, -64, 64))


def cpu_session(model, **options):
    return open_session(model, options, provider="CPUExecutionProvider")


def products(session, feed):
    return [product for step in session.profile(feed) for product in step.products]


@pytest.mark.parametrize("first", range(0, 20, 10))
def test_random_networks_are_exact(first):
    with contextlib.closing(Worker()) as worker:
        failures = [quantized.check_seed(worker, seed) for seed in range(first, first + 10)]
    assert not any(failures), "\n".join(str(failure) for failure in failures if failure)


def test_the_fuzzer_sees_one_wrong_zero_point():
    networks = map(quantized.generate, range(100))
    network = next(each for each in networks if each.nodes[-1].op_type == "QuantizeLinear")
    zero = network.nodes[-1].input[2]
    network.constants[zero] = network.constants[zero] ^ 1
    with contextlib.closing(Worker()) as worker:
        assert "is wrong" in quantized.problem_with(worker, network, {}, 1)


def test_a_residual_block_keeps_its_activations_as_bytes():
    model = parse(
        """(uint8[n, 16, h, w] x) => (y) {
            a = DequantizeLinear(x, s, z)
            m = MaxPool<kernel_shape = [3, 3], pads = [1, 1, 1, 1]>(a)
            mq = QuantizeLinear(m, s, z)
            b = DequantizeLinear(mq, s, z)
            u = DequantizeLinear<axis = 0>(depthwise, r)
            c = Conv<group = 16, pads = [1, 1, 1, 1]>(b, u)
            cq = QuantizeLinear(c, t, p)
            d = DequantizeLinear(cq, t, p)
            v = DequantizeLinear<axis = 0>(pointwise, r)
            e = Conv(d, v)
            f = Add(e, b)
            g = Relu(f)
            y = QuantizeLinear(g, t, p)
        }""",
        SCALES | {"depthwise": weights(16, 1, 3, 3), "pointwise": weights(16, 16, 1, 1), "r": abs(random(16)) / 50},
    )
    feed = {"x": codes(1, 16, 64, 64)}
    session = cpu_session(model)
    (got,), (want,) = session.run(None, feed), session._run_reference(feed)
    assert np.mean(got != want) < 1e-3
    assert session.summary()["feature_memory_bytes"] < 4 * feed["x"].size
    assert [product.endswith("multiplies integers") for product in products(session, feed)] == [True, True]


def test_attention_over_a_symbolic_length_runs_on_integers():
    model = parse(
        """(uint8[2, n, 16] x) => (y) {
            q = DequantizeLinear(x, s, z)
            k = Transpose<perm = [0, 2, 1]>(q)
            scores = MatMul(q, k)
            shares = Softmax(scores)
            rounded = QuantizeLinear(shares, unit)
            kept = DequantizeLinear(rounded, unit)
            y = MatMul(kept, q)
        }""",
        SCALES | {"s": np.float32(0.004), "unit": np.float32(1 / 255)},
    )
    feeds = [{"x": codes(2, length, 16)} for length in (21, 1, 8)]
    session = check(model, *feeds, atol=3e-3)
    assert session.summary()["compilations"] == 1
    found = products(cpu_session(model), feeds[0])
    assert [product.endswith("multiplies integers") for product in found] == [True, True]


@pytest.mark.parametrize(
    ("reason", "x", "w", "scale"),
    [
        ("only one operand is quantized", random(3, 40), weights(40, 8), np.float32(0.5)),
        ("varies along the summed axes", codes(3, 40), weights(40, 8), abs(random(40))),
        ("more than 8 bits", codes(3, 40, dtype=np.uint16), weights(40, 8), np.float32(0.5)),
        ("could overflow", np.full((1, 70000), 255, np.uint8), np.full((70000, 4), 127, np.int8), np.float32(0.5)),
    ],
)
def test_other_products_stay_float_and_say_why(reason, x, w, scale):
    first = "Identity(x)" if x.dtype == np.float32 else "DequantizeLinear(x, s)"
    model = parse(
        f"""({x.dtype.name.replace("float32", "float")}[n, {len(w)}] x) => (y) {{
            a = {first}
            b = DequantizeLinear<axis = 0>(w, r)
            y = MatMul(a, b)
        }}""",
        {"s": np.float32(1), "w": w, "r": scale},
    )
    session = cpu_session(model)
    assert relative_error(run(session, {"x": x})[0], np.float64(x) @ (w * np.float64(scale).reshape(-1, 1))) < 1e-4
    (product,) = products(session, {"x": x})
    assert "multiplies float32" in product
    assert reason in product


@on_avx2
@pytest.mark.parametrize("run_length", [1, 2, 3, 4, 8])
def test_sums_of_16_bits_are_safe_at_their_limit(run_length):
    x = np.vstack([np.full((6, 96), 255, np.uint8), codes(1, 96)])
    for sign, excess in (1, 0), (1, 1), (-1, 0), (-1, 1):
        w = np.full((96, 20), sign * (64 // run_length), np.int8)
        w[::4, 3] += sign * excess
        w[6:8, 17] = 127, -128
        model = parse("(uint8[n, 96] x) => (y) { y = MatMulInteger(x, w) }", {"w": w})
        assert_same(run(cpu_session(model, instruction_set="avx2"), {"x": x}), [np.int32(x) @ w])


@on_avx2
@pytest.mark.parametrize(("channels", "heaviest"), [(96, None), (128, 114), (128, 115), (128, -128)])
def test_winograd_is_exact_on_bytes(channels, heaviest):
    """Past a weight of 114 here, its sums could overflow, and it declines."""
    w = codes(40, channels, 3, 3, dtype=np.int8)
    x = codes(2, channels, 27, 30)
    x[0, :, :9] = 255
    if heaviest:
        w[7] = heaviest
    model = parse(
        f"""(uint8[n, h, w, {channels}] x) => (y) {{
            planes = Transpose<perm = [0, 3, 1, 2]>(x)
            sums = ConvInteger<pads = [1, 1, 1, 1]>(planes, w, z)
            y = Transpose<perm = [0, 2, 3, 1]>(sums)
        }}""",
        SCALES | {"w": w},
    )
    want = np.int32(quantized.convolve(np.int32(x) - 121, w, 1, **WINDOW))
    session, x = cpu_session(model, instruction_set="avx2"), np.moveaxis(x, 1, -1)
    assert_same(run(session, {"x": x}), [np.moveaxis(want, 1, -1)])
    assert session.profile({"x": x})[-1].schedule.startswith("winograd")


@pytest.mark.parametrize("dtype", [np.uint8, np.int8, np.int16])
def test_a_nan_quantizes_to_0(dtype):
    model = parse("(float[n] x) => (y) { y = QuantizeLinear(x, s, z) }", {"s": np.float32(1), "z": dtype(3)})
    assert_same(run(model, {"x": np.float32([np.nan, 2.5] * 21)}), [np.array([0, 5] * 21, dtype)])


@pytest.mark.parametrize("instruction_set", instruction_sets())
def test_bfloat16_rounds_the_operands_and_nothing_else(instruction_set):
    w, v, x = random(24, 6, 3, 3), random(33, 40), random(2, 6, 9, 33)
    text = "(float[n, 6, h, 33] x) => (y, z) { y = Conv<pads = [1, 1, 1, 1]>(x, w) z = MatMul(x, v) }"
    model = parse(text, {"w": w, "v": v})
    exact = cpu_session(model, instruction_set=instruction_set)
    session = cpu_session(model, instruction_set=instruction_set, allow_bfloat16="emulate")
    x16, w16, v16 = (np.float32(each.astype(ml_dtypes.bfloat16)) for each in (x, w, v))
    rounded = parse(text, {"w": w16, "v": v16})
    results = zip(*(each.run(None, {"x": x}) for each in (session, exact)), run(rounded, {"x": x16}), strict=True)
    for got, unrounded, want in results:
        assert relative_error(got, want) < 1e-6
        assert 1e-3 < relative_error(got, unrounded) < 3e-3
    assert all(product.endswith("multiplies bfloat16") for product in products(session, {"x": x}))


def test_a_depth_that_is_a_size_less_a_number_is_not_taken_for_ordered():
    model = parse(
        "(float[m, n] a, float[n, 16] b) => (y) { p = Pad(a, left) q = Pad(b, top) y = MatMul(p, q) }",
        {"left": np.int64([0, -3, 0, 0]), "top": np.int64([-3, 0, 0, 0])},
    )
    check(model, {"a": random(9, 20), "b": random(20, 16)})
