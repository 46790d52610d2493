"""Retired operators, and those that ONNX Runtime's own tools write."""

import numpy as np
import onnxruntime
import pytest

import symfuse
from helpers import assert_refused, assert_same, check, check_node, node_model, open_session, parse, random, run

IMAGE = random(2, 3, 6, 7)
TEXTS = np.array(["Grüße an  alle, a b", "", "x;yy;;zzz"], object)


def check_microsoft(op_type, *inputs, **description):
    return check_node(op_type, *inputs, domain="com.microsoft", **description)


@pytest.mark.parametrize(
    ("op_type", "inputs", "attributes"),
    [
        ("Affine", [IMAGE], {"alpha": 2.0, "beta": -1.0}),
        ("Scale", [IMAGE], {"scale": 3.0}),
        ("ScaledTanh", [IMAGE], {"alpha": 2.0, "beta": 0.5}),
        ("ParametricSoftplus", [IMAGE], {"alpha": 2.0, "beta": 0.5}),
        ("ImageScaler", [IMAGE], {"scale": 0.5, "bias": [1.0, 2.0, 3.0]}),
        ("Crop", [IMAGE], {"border": [1, 2, 3, 0]}),
        ("Crop", [IMAGE], {"border": [1, 2, 0, 0], "scale": [3, 2]}),
        ("DynamicSlice", [IMAGE, np.int64([1, -3]), np.int64([9, -1]), np.int64([1, 3])], {}),
    ],
)
def test_retired_operators(op_type, inputs, attributes):
    check_node(op_type, *inputs, opset=9, **attributes)


@pytest.mark.parametrize(
    ("op_type", "inputs", "attributes"),
    [
        ("CDist", [random(4, 5), random(3, 5)], {"metric": "euclidean"}),
        ("CDist", [random(4, 5, dtype=np.float64), random(3, 5, dtype=np.float64)], {"metric": "sqeuclidean"}),
        ("ConvTransposeWithDynamicPads", [IMAGE, random(3, 2, 3, 3), np.int64([1, 0, 1, 2])], {"strides": [2, 1]}),
        ("ExpandDims", [IMAGE, np.int32(-2)], {}),
        ("GatherND", [IMAGE, np.int32([[1, 2], [0, 1]])], {}),
        ("GridSample", [IMAGE, random(2, 3, 3, 2)], {"mode": "bilinear", "padding_mode": "border"}),
        ("Inverse", [random(3, 4, 4)], {}),
        ("Inverse", [np.float32([[0, 2], [4, 0]])], {}),
        ("Pad", [random(2, 3), np.int64([1, 0, 0, 2]), np.float32([7])], {}),
        ("Range", [np.int32(2), np.int32(7)], {}),
        ("Trilu", [IMAGE, np.int64(1)], {"upper": 0}),
        ("TransposeMatMul", [random(2, 4, 3), random(5, 4)], {"transA": 1, "transB": 1, "alpha": 0.5}),
        ("UnfoldTensor", [IMAGE], {"dim": 2, "size": 3, "step": 2}),
        ("GatedAdd", [random(3, 4), random(3, 4, seed=1), random(3, 1)], {}),
        ("GatedRMSNorm", [random(3, 8), random(4), random(3, 8, seed=1)], {}),
        ("GatedRMSNorm", [random(3, 8), random(8), random(3, 8, seed=1)], {"activation": "sigmoid"}),
        ("BranchwiseRMSNorm", [random(3, 8), random(8)], {"num_branches": 2}),
        ("BranchwiseRMSNorm", [random(3, 2, 4), random(4)], {}),
        ("ScaledSiLU", [random(3, 4)], {"alpha": 0.5}),
        ("ScaledSiLU", [random(3, 4), np.float32(2)], {"alpha": 0.5}),
        (
            "CausalConvWithState",
            [random(2, 3, 5), random(3, 1, 4), random(3), random(2, 3, 3)],
            {"outputs": 2, "activation": "silu"},
        ),
        (
            "LinearAttentionGate",
            [random(2, 3, 4), random(4), random(4, seed=1), random(2, 3, 4, seed=1)],
            {"outputs": 2},
        ),
        ("MatMulInteger16", [np.int16([[30000, -30000]]), np.int16([[30000], [-7]])], {}),
        ("Unique", [np.float32([2, 1, 1, 3, 4, 3])], {"outputs": 3}),
        ("MurmurHash3", [TEXTS], {"seed": 5, "positive": 0}),
        ("MurmurHash3", [random(2, 3, dtype=np.int64)], {"positive": 1}),
    ],
)
def test_operators_of_com_microsoft(op_type, inputs, attributes):
    check_microsoft(op_type, *inputs, **attributes)


@pytest.mark.parametrize(
    ("activation", "parameters"),
    [("Relu", None), ("Tanh", None), ("LeakyRelu", [0.2]), ("Clip", [-0.5, 1.0]), ("HardSigmoid", [0.3, 0.4])],
)
def test_fused_conv(activation, parameters):
    inputs = IMAGE, random(4, 3, 3, 3), random(4), random(2, 4, 6, 7) if activation == "Relu" else None
    check_microsoft("FusedConv", *inputs, pads=[1] * 4, activation=activation, activation_params=parameters)


@pytest.mark.parametrize(
    ("activation", "parameters"),
    [("Relu", ""), ("Softplus", ""), ("Elu", "alpha"), ("Selu", "alpha gamma"), ("ScaledTanh", "alpha beta")],
)
def test_fused_gemm(activation, parameters):
    attributes = {f"activation_{name}": 0.5 + k for k, name in enumerate(parameters.split())}
    inputs = random(3, 4), random(5, 4), random(5)
    check_microsoft("FusedGemm", *inputs, transB=1, alpha=0.5, beta=2.0, activation=activation, **attributes)


def test_linear_attention():
    inputs = (
        random(2, 3, 8),
        random(2, 3, 4),
        random(2, 3, 6),
        random(2, 1, 4, 6),
        -abs(random(2, 3, 1)),
        random(2, 3, 1),
    )
    check_microsoft("LinearAttention", *inputs, outputs=2, q_num_heads=2, kv_num_heads=1)


@pytest.mark.parametrize(
    ("shape", "attributes"),
    [
        ((2, 3, 24), {"num_heads": 2}),
        ((2, 2, 3, 16), {"mrope_layout": 1, "rotary_embedding_dim": 12, "num_heads": 2, "scale": 0.5}),
    ],
)
def test_multimodal_rotary_embedding(shape, attributes):
    inputs = random(*shape), np.abs(random(3, 2, 3, dtype=np.int64)), random(10, 6), random(10, 6, seed=1)
    check_microsoft("MRotaryEmbedding", *inputs, mrope_section=[3, 2, 1], **attributes)


@pytest.mark.parametrize(("mode", "size"), [("bilinear", [4, 3]), ("nearest", [3, 1])])
def test_crop_and_resize(mode, size):
    boxes = np.float32([[0, 0, 1, 1], [0.1, 0.9, 0.7, 0.2], [-0.3, 0.4, 0.6, 1.3]])
    check_microsoft(
        "CropAndResize", IMAGE, boxes, np.int32([1, 0, 1]), np.int32(size), mode=mode, extrapolation_value=9.0
    )


@pytest.mark.parametrize(("bits", "block", "has_zeros"), [(4, 0, False), (8, 16, False), (4, 16, True), (2, 16, False)])
def test_quantized_mixture_of_experts(bits, block, has_zeros):
    def codes(*shape):
        return np.random.default_rng(shape).integers(0, 256, shape, np.uint8)

    def layer(rows):
        scales = random(3, rows, 64 // block) if block else random(3, rows)
        return codes(3, rows, 8 * bits), scales / 2 ** (bits + 1), random(3, rows, seed=1)

    zeros = [None, None, None, codes(3, 128, 2), codes(3, 64, 2)] if has_zeros else []
    inputs = [random(5, 64), random(5, 3), *layer(128), *layer(64), *zeros]
    attributes = {"activation_type": "swiglu", "swiglu_fusion": 1, "normalize_routing_weights": 1, "k": 2}
    attributes |= {"expert_weight_bits": bits, "block_size": block or None}
    constant = [k for k in range(2, len(inputs)) if inputs[k] is not None]
    tolerance = 0.1 if bits == 8 else 1e-4  # With those weights, ONNX Runtime rounds the activations to bytes.
    check_microsoft("QMoE", *inputs, constant=constant, dynamic=False, atol=tolerance, **attributes)


def test_an_unknown_activation_is_refused():
    inputs = random(3, 4), random(4, 4)
    assert_refused("the activation 'Loop'", "FusedGemm", *inputs, domain="com.microsoft", activation="Loop")


@pytest.mark.parametrize(("kind", "depth"), [(0, 32), (1, 21)])
def test_matmul_bnb4(kind, depth):
    weights = np.random.default_rng(0).integers(0, 256, (5 * depth + 1) // 2, np.uint8), random(-(-5 * depth // 16))
    description = {"K": depth, "N": 5, "block_size": 16, "quant_type": kind, "constant": (1, 2)}
    session = check_microsoft("MatMulBnb4", random(2, 3, depth), *weights, **description)
    (decoded,) = run(session, {"x0": np.eye(depth, dtype=np.float32)[None]})
    backward = node_model("MatMulBnb4", random(3, 5), *weights, transB=0, domain="com.microsoft", **description)
    assert_same(run(*backward), [random(3, 5) @ decoded[0].T])


@pytest.mark.parametrize(
    "attributes",
    [
        {"activation_type": "swiglu", "swiglu_fusion": 1, "swiglu_limit": 2.0, "activation_beta": 1.0},
        {"activation_type": "swiglu", "swiglu_fusion": 1, "activation_alpha": 1.7, "normalize_routing_weights": 1},
        {"activation_type": "relu"},
        {"activation_type": "gelu"},
        {"activation_type": "silu"},
        {"activation_type": "identity"},
    ],
)
def test_mixture_of_experts(attributes):
    rows = 12 if "swiglu_fusion" in attributes else 6
    weights = random(4, rows, 8), random(4, rows), random(4, 8, 6), random(4, 8)
    check_microsoft("MoE", random(2, 3, 8), random(6, 4), *weights, constant=(2, 3, 4, 5), k=2, **attributes)


@pytest.mark.parametrize(
    "attributes",
    [
        {"tokenexp": r"[a-zA-Zü]+", "mincharnum": 2},
        {"tokenexp": r"a|al|z*"},
        {"tokenexp": "."},
        {"separators": [""]},
        {"separators": [" ", "[;,]"], "mincharnum": 2},
    ],
)
def test_tokenizer(attributes):
    for mark, texts in (0, TEXTS), (1, TEXTS[None]), (1, TEXTS[1:2]), (0, TEXTS[:0]):
        check_microsoft("Tokenizer", texts, mark=mark, pad_value="#", **{"mincharnum": 1} | attributes)


def optimized(folder, level, name):
    weights = {"w": random(16, 16, 3, 3), "g": random(16, 5), "b": random(5)}
    model = parse(
        """(float[n, 16, 3, 3] x) => (float[n, 5] y) {
            c = Conv(x, w)  r = Relu(c)  f = Flatten(r)  m = Gemm(f, g, b)  y = LeakyRelu<alpha = 0.3>(m) }""",
        weights,
    )
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 3
    options.graph_optimization_level = getattr(onnxruntime.GraphOptimizationLevel, level)
    options.optimized_model_filepath = str(folder / name)
    onnxruntime.InferenceSession(model.SerializeToString(), options)
    return folder / name


def test_what_the_optimizer_saves_for_any_processor_runs(tmp_path):
    path = optimized(tmp_path, "ORT_ENABLE_EXTENDED", "model.onnx")
    assert all(name in path.read_bytes() for name in (b"FusedConv", b"FusedGemm"))
    check(path, {"x": random(2, 16, 3, 3)})


def test_other_files_get_a_message_that_tells_the_way_out(tmp_path):
    with pytest.raises(symfuse.Error, match=r"\.ort format.*Use the \.onnx file"):
        open_session(optimized(tmp_path, "ORT_ENABLE_BASIC", "model.ort"))
    model = parse("(float[n] x) => (float[n] y) { t = com.microsoft.nchwc.ReorderInput(x)  y = a.b.Other(t) }")
    with pytest.raises(symfuse.Error, match=r"a\.b\.Other.*nchwc\.ReorderInput.*at most ORT_ENABLE_EXTENDED"):
        open_session(model)
