"""Arithmetic, activations and casts, at the values where engines go wrong."""

import ml_dtypes
import numpy as np
import pytest
from onnx import TensorProto, helper

import symfuse
from helpers import assert_same, check, check_node, node_model, open_reference, open_session, parse, random, run


def test_activations_stay_finite_for_large_inputs():
    model = parse(
        """(float[n] x) => (gelu, tanh_gelu, tanh, silu, softplus, mish, elu, celu) {
            gelu = Gelu(x)
            tanh_gelu = Gelu<approximate="tanh">(x)
            tanh = Tanh(x)
            gate = Sigmoid(x)
            silu = Mul(x, gate)
            softplus = Softplus(x)
            mish = Mish(x)
            elu = Elu(x)
            celu = Celu(x)
        }"""
    )
    session = open_session(model)
    for count in (3, 8, 43):  # A tail, a whole vector, and both.
        x = np.resize(np.float32([100, -100, 1e4, -1e4, 1e20, -1e20, 3e38, -3e38]), count)
        ramp, negative = np.maximum(x, 0), np.float32(x < 0)
        assert_same(
            run(session, {"x": x}), [ramp, ramp, np.sign(x), ramp, ramp, ramp, ramp - negative, ramp - negative]
        )


def test_two_symbolic_sizes_broadcast_either_way():
    model = parse("(float[m] a, float[n] b) => (y) { y = Sub(a, b) }")
    session = open_session(model)
    for m, n in [(1, 1), (5, 5), (1, 7), (7, 1), (0, 1), (1, 0), (4, 4)]:
        a, b = random(m), random(n, seed=1)
        assert_same(run(session, {"a": a, "b": b}), [a - b])
        with pytest.raises(symfuse.Error, match="broadcast"):
            run(session, {"a": random(2), "b": random(3)})


def test_a_chain_of_casts_keeps_each_loss():
    model = parse(
        """(float[n] x) => (whole, truth, half, wrapped) {
            i = Cast<to=6>(x)
            whole = Cast<to=1>(i)
            b = Cast<to=9>(x)
            truth = Cast<to=1>(b)
            h = Cast<to=10>(x)
            half = Cast<to=1>(h)
            byte = Cast<to=3>(i)
            wrapped = Cast<to=6>(byte)
        }"""
    )
    x = np.float32([0, -0.5, 2.7, -2.7, 200.1, 2049, 1e-3])
    want = [np.trunc(x), np.float32(x != 0), np.float32(np.float16(x)), np.int32(np.int32(x).astype(np.int8))]
    assert_same(run(model, {"x": x}), want, rtol=0, atol=0)


@pytest.mark.parametrize("constant", [(), (1,), (0, 1)])
def test_integer_division_and_remainders_are_exact(constant):
    a = [7, -7, 7, -7, 0, 2**62 + 1, -(2**62) - 1]
    b = [2, 2, -2, -2, 5, 3, 3]
    quotient = [abs(x) // abs(y) * (1 if (x < 0) == (y < 0) else -1) for x, y in zip(a, b, strict=True)]
    a, b, quotient = np.int64([a, b, quotient])
    assert_same(run(*node_model("Div", a, b, constant=constant)), [quotient])
    assert_same(run(*node_model("Mod", a, b, constant=constant)), [a % b])
    assert_same(run(*node_model("Mod", a, b, constant=constant, fmod=1)), [a - quotient * b])


def test_division_of_sizes_rounds_like_that_of_data():
    model = parse(
        """(float[n] x) => (quotient, remainder, by_negative) {
            size = Shape(x)
            difference = Sub(size, five)
            quotient = Div(difference, three)
            remainder = Mod(difference, three)
            negative = Neg(three)
            by_negative = Mod(difference, negative)
        }""",
        {"five": np.int64(5), "three": np.int64(3)},
    )
    check(model, *({"x": random(n)} for n in (9, 0, 1, 3, 5, 6)))


def test_integer_division_by_zero_is_survived():
    a, b = np.int32([1, -(2**31)]), np.int32([0, -1])
    assert_same(run(*node_model("Div", a, b)), [np.int32([0, -(2**31)])])
    assert_same(run(*node_model("Mod", a, b)), [np.int32([0, 0])])


def test_where_discards_nan_and_infinity():
    model = parse(
        """(float[n] x) => (y, found, same) {
            logarithm = Log(x)
            positive = Greater(x, zero)
            y = Where(positive, logarithm, x)
            found = IsNaN(logarithm)
            same = Equal(logarithm, logarithm)
        }""",
        {"zero": np.float32(0)},
    )
    x = np.resize(np.float32([1, 0, -1]), 19)
    assert_same(run(model, {"x": x}), [np.minimum(x, 0), x < 0, x >= 0])


@pytest.mark.parametrize(
    ("base", "exponent"),
    [(np.int32, np.float32), (np.float32, np.int64), (np.int64, np.int32), (np.float64, np.float32)],
)
def test_power_takes_mixed_types(base, exponent):
    check_node("Pow", base([2, -3, 5, 0]), exponent([10, 3, 0, 2]))


@pytest.mark.parametrize("saturate", [0, 1])
@pytest.mark.parametrize("dtype", [ml_dtypes.float8_e4m3fn, ml_dtypes.float8_e5m2, ml_dtypes.float8_e5m2fnuz])
def test_casts_to_float8_saturate_on_request(dtype, saturate):
    x = np.float32([0.3, -0.0, 447, 1e6, -1e6, np.inf, -np.inf, np.nan])
    to = helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
    check_node("Cast", x, to=to, saturate=saturate, opset=24, oracle=open_reference, rtol=0, atol=0)


@pytest.mark.parametrize(
    ("mode", "want"), [("up", [1, 2, 2, 0.5]), ("down", [1, 1, 1, 0.25]), ("nearest", [1, 1, 2, 0.25])]
)
def test_casts_to_powers_of_two_round_as_told(mode, want):
    model = node_model("Cast", np.float32([1, 1.25, 1.5, 0.3]), to=TensorProto.FLOAT8E8M0, round_mode=mode, opset=24)
    assert_same(run(*model), [np.float32(want).astype(ml_dtypes.float8_e8m0fnu)])


def test_floats_that_do_not_fit_four_bits_give_zero():
    model = node_model("Cast", np.float32([-9, -8.5, 7.5, 8, np.nan]), to=TensorProto.INT4)
    assert_same(run(*model), [np.int8([0, -8, 7, 0, 0]).astype(ml_dtypes.int4)])


def test_the_bits_of_a_bool_are_a_byte():
    truths = random(19, dtype=bool)
    assert_same(run(*node_model("BitCast", truths, to=TensorProto.INT8, opset=26)), [np.int8(truths)])
    assert_same(run(*node_model("BitCast", np.int8(truths), to=TensorProto.BOOL, opset=26)), [truths])


def test_old_opsets_take_attributes():
    check_node("Clip", random(9), min=-0.5, max=0.25, opset=7)
    check_node("Dropout", random(9), ratio=0.3, opset=7)


@pytest.mark.parametrize(
    ("name", "count", "attributes"),
    [("Gelu", 1, {}), ("BiasGelu", 2, {}), ("FastGelu", 1, {}), ("FastGelu", 2, {}), ("QuickGelu", 1, {"alpha": 1.3})],
)
def test_onnxruntime_activations(name, count, attributes):
    check_node(name, *[random(2, 3, 11) * 3, random(11)][:count], domain="com.microsoft", **attributes)


@pytest.mark.parametrize("power", [0.5, -0.5, -1, 3])
def test_a_fixed_power_of_zeros_and_infinities(power):
    base = np.array([-np.inf, -2, -0.0, 0, 2, np.inf, np.nan], np.float32)
    check_node("Pow", base, np.float32(power), constant=[1])
