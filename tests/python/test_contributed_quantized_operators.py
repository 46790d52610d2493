"""What ONNX Runtime's quantizers write. Weights have 7 bits, since its products of bytes saturate on AVX2."""

import numpy as np
import pytest

from helpers import assert_refused, assert_same, check_node, node_model, open_onnxruntime, random, run

MICROSOFT = "com.microsoft"
BYTES = [np.uint8, np.int8]


def codes(*shape, dtype=np.uint8, bits=8, seed=0):
    low = -(2 ** (bits - 1)) if dtype == np.int8 else 0
    return np.random.default_rng([seed, *shape]).integers(low, low + 2**bits, shape).astype(dtype)


def steps(scale, zero_point, dtype):
    """A scale and a zero point, which is given as for uint8."""
    return np.float32(scale), dtype(zero_point - (128 if dtype == np.int8 else 0))


def scales(*shape):
    return np.abs(random(*shape)) / 300 + np.float32(0.002)


def check_codes(op_type, *inputs, **description):
    """A sum that lies at the middle between two codes may round either way."""
    for constant in [(), [k for k, value in enumerate(inputs) if k > 0 and value is not None]]:
        model, feed = node_model(op_type, *inputs, domain=MICROSOFT, constant=constant, **description)
        [got], [want] = run(model, feed), open_onnxruntime(model).run(None, feed)
        assert (got.dtype, got.shape) == (want.dtype, want.shape)
        assert len(np.unique(want)) > 4
        errors = np.abs(np.int32(got) - want)
        assert errors.max() <= 1
        assert errors.mean() < 0.02


@pytest.mark.parametrize("dtype", BYTES)
@pytest.mark.parametrize("op_type", ["QLinearAdd", "QLinearMul"])
def test_binary_operators(op_type, dtype):
    a, b = codes(3, 5, 37, dtype=dtype), codes(5, 1, dtype=dtype)
    check_codes(op_type, a, *steps(0.0213, 120, dtype), b, *steps(0.0377, 99, dtype), *steps(0.0431, 130, dtype))


@pytest.mark.parametrize("dtype", BYTES)
def test_omitted_zero_points_are_zeros_of_the_input_type(dtype):
    x = codes(4, 37, dtype=dtype)
    model, feed = node_model("QLinearLeakyRelu", x, np.float32(1), None, np.float32(2), alpha=0.5, domain=MICROSOFT)
    assert_same(run(model, feed), [np.rint(np.where(x < 0, x / 4, x / 2)).astype(dtype)])


@pytest.mark.parametrize("dtype", BYTES)
def test_activations(dtype):
    x = (np.arange(256).astype(dtype), *steps(0.05, 117, dtype))
    check_codes("QLinearSigmoid", *x, *steps(1 / 256, 0, dtype))
    check_codes("QLinearLeakyRelu", *x, *steps(0.0317, 40, dtype), alpha=0.2)


@pytest.mark.parametrize(("dtype", "opset", "axis"), [(np.uint8, 13, 1), (np.int8, 13, -1), (np.uint8, 11, 1)])
def test_softmax(dtype, opset, axis):
    inputs = (codes(30, 5, 7, dtype=dtype), *steps(0.03, 117, dtype), *steps(1 / 256, 0, dtype))
    model, feed = node_model("QLinearSoftmax", *inputs, domain=MICROSOFT, constant=[1, 2, 3, 4], dynamic=False)
    for name, value in {"opset": opset, "axis": axis}.items():
        model.graph.node[0].attribute.add(name=name, type="INT", i=value)
    [got], [want] = run(model, feed), open_onnxruntime(model).run(None, feed)
    assert got.dtype == want.dtype
    np.testing.assert_allclose(got, np.int32(want), atol=1)


@pytest.mark.parametrize("dtype", BYTES)
def test_where_and_concat(dtype):
    x = (codes(6, 37, dtype=dtype), *steps(0.0213, 120, dtype))
    y = (codes(1, 37, dtype=dtype), *steps(0.0377, 99, dtype))
    check_codes("QLinearWhere", random(6, 1, dtype=bool), *x, *y, *steps(0.0431, 130, dtype))
    check_codes("QLinearConcat", *steps(0.0377, 99, dtype), *x, *y, *x, axis=-2)


@pytest.mark.parametrize(("dtype", "channels_last"), [(np.uint8, 0), (np.int8, 1)])
def test_pools(dtype, channels_last):
    inputs = (codes(2, 9, 8, 11, dtype=dtype), *steps(0.0213, 120, dtype), *steps(0.00937, 99, dtype))
    check_codes("QLinearGlobalAveragePool", *inputs, channels_last=channels_last)
    window = {"kernel_shape": [3, 2], "strides": [2, 1], "channels_last": channels_last}
    for more in [{"pads": [1, 0, 1, 1]}, {"pads": [1, 0, 1, 1], "count_include_pad": 1}, {"ceil_mode": 1}]:
        check_codes("QLinearAveragePool", *inputs, **window, **more)


def test_channels_last():
    x = codes(2, 9, 8, 6)
    check_codes("NhwcMaxPool", x, kernel_shape=[3, 2], strides=[2, 2], pads=[1, 0, 1, 0])
    weights = (codes(10, 3, 3, 3, dtype=np.int8, bits=7), scales(10), np.zeros(10, np.int8))
    inputs = (x, *steps(0.02, 120, np.uint8), *weights, *steps(0.05, 99, np.uint8), random(10, dtype=np.int32) * 99)
    check_codes("QLinearConv", *inputs, channels_last=1, group=2, pads=[1, 1, 0, 0])


@pytest.mark.parametrize(("dtype", "transposed"), [(np.uint8, 0), (np.int8, 1)])
def test_gemm(dtype, transposed):
    a, b = codes(7, 50, dtype=dtype), codes(50, 19, dtype=np.int8, bits=7)
    a, b = (a.T.copy(), b.T.copy()) if transposed else (a, b)
    bias = random(19, dtype=np.int32) * 999
    inputs = (a, *steps(0.02, 120, dtype), b, scales(19), random(19, dtype=np.int8), bias)
    attributes = {"transA": transposed, "transB": transposed, "alpha": 0.75}
    check_codes("QGemm", *inputs, *steps(0.05, 99, dtype), **attributes)
    check_node("QGemm", *inputs, domain=MICROSOFT, constant=range(1, 7), **attributes)


@pytest.mark.parametrize("dtype", BYTES)
@pytest.mark.parametrize("columns", [(), (19,)])
def test_products_to_float(dtype, columns):
    b, b_scale = codes(50, 19, dtype=dtype, bits=7), scales(*columns)
    b_zero, bias = codes(*columns, dtype=dtype, bits=6), random(19)
    check_node(
        "DynamicQuantizeMatMul", random(2, 7, 50), b, b_scale, b_zero, bias, domain=MICROSOFT, constant=[1, 2, 3]
    )
    inputs = (codes(2, 7, 50), b, np.float32([0.02]), b_scale, np.uint8(120), b_zero, bias)
    check_node("MatMulIntegerToFloat", *inputs, domain=MICROSOFT, constant=[1, 3, 5, 6])


def test_products_to_float_of_batches_and_vectors():
    b = codes(2, 50, 19, dtype=np.int8, bits=7)
    check_node("MatMulIntegerToFloat", codes(2, 7, 50), b, np.float32(0.02), scales(2, 1, 19), domain=MICROSOFT)
    check_node("DynamicQuantizeMatMul", random(50), b[0], scales(19), domain=MICROSOFT)


@pytest.mark.parametrize("is_decoder", [False, True])
def test_attention(is_decoder):
    weights = (codes(24, 72, dtype=np.int8, bits=7), random(72))
    mask = np.int32([[1] * 8, [1] * 6 + [0] * 2]) if is_decoder else np.int32([5, 3])
    zero_points = (np.uint8(120), np.zeros(72, np.int8))
    past = [random(2, 2, 3, 3, 8)] if is_decoder else []
    inputs = (codes(2, 5, 24), *weights, np.float32(0.02), scales(72), mask, *zero_points, *past)
    attributes = {"num_heads": 3, "unidirectional": int(is_decoder), "outputs": 1 + is_decoder}
    check_node("QAttention", *inputs, domain=MICROSOFT, constant=[1, 2, 4, 7], **attributes)


@pytest.mark.parametrize("has_segments", [False, True])
def test_embedding(has_segments):
    def optional(values):
        return [None if k == 2 and not has_segments else value for k, value in enumerate(values)]

    ids, mask = np.int32([[3, 1, 4, 1], [5, 9, 2, 6]]), np.int32([[1, 1, 1, 0], [1, 1, 0, 0]])
    tables = optional([codes(10, 16), codes(6, 16), codes(2, 16), codes(16), codes(16, seed=1)])
    parameters = [*optional(scales(5)), *optional(codes(5))]
    inputs = (ids, ids % 2 if has_segments else None, *tables, mask, *parameters)
    constant = [k for k in range(2, 18) if k != 7 and inputs[k] is not None]
    check_node("QEmbedLayerNormalization", *inputs, domain=MICROSOFT, outputs=2, constant=constant, epsilon=1e-5)


@pytest.mark.parametrize("columns", [(), (20,)])
def test_lstm_is_that_of_the_real_weights(columns):
    x, bias = random(6, 3, 7), random(2, 40)
    w, r = (codes(2, rows, 20, dtype=np.int8, bits=7) for rows in (7, 5))
    scale, zero_point = scales(2, *columns), np.zeros((2, *columns), np.int8)
    attributes = {"outputs": 3, "direction": "bidirectional", "hidden_size": 5}
    inputs = (x, w, r, bias, np.int32([6, 2, 4]), None, None, None, scale, zero_point, scale * 2, zero_point)
    description = {"domain": MICROSOFT, "constant": [1, 2, 3, 8, 9, 10, 11], **attributes}
    session = check_node("DynamicQuantizeLSTM", *inputs, atol=0.02, **description)
    real = [(part * scale.reshape(2, 1, -1) * k).swapaxes(1, 2).copy() for k, part in [(1, w), (2, r)]]
    model, feed = node_model("LSTM", x, *real, bias, inputs[4], constant=[1, 2, 3], **attributes)
    assert_same(run(session, feed), open_onnxruntime(model).run(None, feed))


def test_bad_nodes_are_refused():
    x = (codes(2, 3), *steps(0.1, 3, np.uint8))
    assert_refused("a scale and a zero point for each", "QLinearConcat", *x[1:], *x[:2], axis=0, domain=MICROSOFT)
    assert_refused("a scale or zero point", "QLinearSigmoid", x[0], scales(3), x[2], *x[1:], domain=MICROSOFT)
    assert_refused("quantized integer input", "QLinearSigmoid", random(3), *x[1:], *x[1:], domain=MICROSOFT)
