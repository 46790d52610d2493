"""Products of float activations with weights that are quantized in blocks."""

import ml_dtypes
import numpy as np
import pytest
from onnx import helper

import symfuse
from helpers import kernel_of, make_model, open_session, parse, random, relative_error
from loop_graphs import rebuilt
from symfuse import loop


class Weights:
    """Random codes, scales and zero points for MatMulNBits, and the matrix that they stand for."""

    def __init__(self, depth, columns, bits=4, block=32, zeros=None, dtype=np.float32, seed=0):
        generator, blocks = np.random.default_rng(seed), -(-depth // block)
        codes = generator.integers(0, 1 << bits, (columns, blocks, block))
        scales = (generator.uniform(-1, 1, (columns, blocks)) / (1 << bits)).astype(dtype)
        points = generator.integers(0, 1 << bits, (columns, blocks)) if zeros else np.full_like(scales, 1 << bits - 1)
        self.arrays = [packed(codes, bits), scales]
        if zeros:
            points = (points + 0.25).astype(dtype) if zeros == "float" else points
            self.arrays.append(points if zeros == "float" else packed(points, bits))
        matrix = (codes - points[..., None].astype(np.float64)) * scales[..., None]
        self.matrix = matrix.reshape(columns, -1)[:, :depth].T
        self.attributes = {"K": depth, "N": columns, "bits": bits, "block_size": block}

    def node(self, x, y, level):
        constants = {f"{y}_{k}": array for k, array in enumerate(self.arrays)}
        attributes = self.attributes | {"accuracy_level": level, "domain": "com.microsoft"}
        return helper.make_node("MatMulNBits", [x, *constants], [y], y, **attributes), constants

    def model(self, x, level):
        node, constants = self.node("x", "y", level)
        return make_model([node], {"x": x}, ["y"], constants)


def packed(codes, bits):
    codes = np.pad(codes, [(0, 0)] * (codes.ndim - 1) + [(0, -codes.shape[-1] % (8 // bits))])
    return (codes.reshape(*codes.shape[:-1], -1, 8 // bits) << np.arange(0, 8, bits)).sum(-1).astype(np.uint8)


def whole_bytes(rows, depth):
    """Activations that int8 holds exactly, with another scale in each 32 steps. Some are as large as can be."""
    generator, parts = np.random.default_rng(rows), -(-depth // 32)
    x = generator.integers(-127, 128, (rows, parts, 32))
    x[:, :, ::16] = 127
    x[0] = 127
    return (x * 2.0 ** generator.integers(-9, -3, (rows, parts, 1))).reshape(rows, -1)[:, :depth].astype(np.float32)


# depth, columns, bits, block, zero points
FORMATS = [
    (256, 150, 4, 32, None),
    (80, 23, 4, 16, "packed"),
    (200, 70, 4, 64, "float"),
    (512, 16, 4, 256, None),
    (32, 5 * 64, 4, 32, None),
    (2304, 33, 4, 128, "packed"),
    (96, 40, 8, 32, None),
    (1024, 1500, 4, 32, None),
    (250, 35, 8, 128, "packed"),
    (144, 50, 2, 16, None),
    (192, 37, 2, 64, "packed"),
]


@pytest.mark.parametrize("level", [0, 4])
@pytest.mark.parametrize("form", FORMATS, ids=str)
def test_every_format_gives_exact_sums(form, level):
    weights = Weights(*form)
    feeds = [{"x": whole_bytes(rows, form[0])} for rows in (1, 2, 3, 4, 5, 6, 7, 8, 150)]
    session = open_session(weights.model(feeds[0]["x"], level))
    for feed in feeds:
        assert relative_error(session.run(None, feed)[0], feed["x"] @ weights.matrix) < 5e-6
    assert ("# microkernel s8q" if level else "# microkernel f32q") in kernel_of(
        session, feed, instruction_set="avx2"
    ).code()


@pytest.mark.parametrize("instruction_set", ["x86-64", "avx2", "avx512", "neon"])
@pytest.mark.parametrize("level", [0, 4])
def test_every_target_reads_records(instruction_set, level):
    weights, x = Weights(128, 70, bits=8, zeros="packed"), whole_bytes(3, 128)
    model, options = weights.model(x, level), {"instruction_set": instruction_set}
    assert "q_" in kernel_of(open_session(model), {"x": x}, **options).code()
    try:
        session = open_session(model, options)
    except symfuse.Error:
        return
    assert relative_error(session.run(None, {"x": x})[0], x @ weights.matrix) < 5e-6


def test_activations_stay_floats_unless_the_model_permits_bytes():
    weights, x = Weights(256, 64), random(5, 256)
    errors = [
        relative_error(open_session(weights.model(x, k)).run(None, {"x": x})[0], x @ weights.matrix) for k in range(5)
    ]
    assert max(errors[:4]) < 1e-6
    assert errors[4] < 0.008


def test_a_row_has_one_result_whatever_its_neighbours():
    weights, x = Weights(128, 48), random(2, 40, 128)
    x[0, 1], x[0, 2, 7], x[0, 3, 70], x[0, 4] = 0, np.nan, np.inf, 1e-42
    session = open_session(weights.model(x, 4))
    (y,) = session.run(None, {"x": x})
    assert not y[0, 1].any()
    assert not np.isfinite(y[0, 2:4]).any()
    assert np.abs(y[0, 4]).max() < 1e-37
    np.testing.assert_array_equal(y[1, 9], session.run(None, {"x": x[1:, 9:10]})[0][0, 0])
    assert session.run(None, {"x": x[:, :0]})[0].shape == (2, 0, 48)


@pytest.mark.parametrize("level", [0, 4])
def test_float16_models_keep_their_scales_narrow(level):
    weights, x = Weights(128, 150, zeros="packed", dtype=np.float16), whole_bytes(6, 128).astype(np.float16)
    session = open_session(weights.model(x, level))
    assert relative_error(session.run(None, {"x": x})[0], x @ weights.matrix) < 1e-3
    hint = kernel_of(session, {"x": x}).cases[-1].groups[-1].hint
    assert "records=(32, 'float16', 'uint8')" in hint.to_python().replace('"', "'")
    assert rebuilt(hint.to_python()) == hint == loop.HintGraph.deserialize(hint.serialize())


@pytest.mark.parametrize("level", [0, 4])
@pytest.mark.parametrize("bits", [4, 8])
def test_gate_and_up_share_a_kernel(bits, level):
    gate, up, x = Weights(64, 100), Weights(64, 100, bits, seed=1), whole_bytes(12, 64).reshape(3, 4, 64)
    (first, constants), (second, more) = gate.node("x", "gate", level), up.node("x", "up", level)
    rest = [helper.make_node("Mul", ["gate", "up"], ["p"]), helper.make_node("Transpose", ["p"], ["y"], perm=[1, 0, 2])]
    session = open_session(make_model([first, second, *rest], {"x": x}, ["y"], constants | more))
    want = ((x @ gate.matrix) * (x @ up.matrix)).transpose(1, 0, 2)
    assert relative_error(session.run(None, {"x": x})[0], want) < 1e-5
    assert len(session.profile({"x": x})) == 1


@pytest.mark.parametrize("block", [0, 32, 48])
@pytest.mark.parametrize("has_zero_points", [False, True])
@pytest.mark.parametrize("dtype", [ml_dtypes.int4, ml_dtypes.uint4, np.int8, np.uint8])
def test_dequantized_weights_take_the_same_path(dtype, has_zero_points, block):
    generator, limits = np.random.default_rng(0), ml_dtypes.iinfo(dtype)
    shape = (192 // block, 40) if block else (40,)
    codes = generator.integers(limits.min, limits.max + 1, (192, 40))
    zeros = generator.integers(limits.min, limits.max + 1, shape) * has_zero_points
    scales = random(*shape) / 16
    attributes, last = f"axis=0, block_size={block}" if block else "axis=1", ", zeros" * has_zero_points
    model = parse(
        f"(float[n, 192] x) => (y) {{ w = DequantizeLinear<{attributes}>(codes, scales{last}) y = MatMul(x, w) }}",
        {"codes": codes.astype(dtype), "scales": scales, "zeros": zeros.astype(dtype)},
    )
    spread = (lambda numbers: numbers.repeat(block, 0)) if block else np.asarray
    session = open_session(model)
    for x in random(1, 192), random(130, 192):
        assert relative_error(session.run(None, {"x": x})[0], x @ ((codes - spread(zeros)) * spread(scales))) < 2e-6
    assert "# microkernel f32q" in kernel_of(session, {"x": x}).code()


@pytest.mark.parametrize("form", ["int4", "int4 and int8", "level 4", "float32", "bfloat16"])
def test_queries_keys_and_values_of_unequal_widths_are_one_product(form):
    parts = [
        Weights(256, columns, 8 if form == "int4 and int8" and seed == 2 else 4, zeros="packed", seed=seed)
        for seed, columns in enumerate([192, 64, 64])
    ]
    nodes, constants, matrices = [], {}, [part.matrix for part in parts]
    for k, name in enumerate("qkv"):
        if "float" in form:
            constants[f"w{name}"] = matrices[k] = matrices[k].astype(form).astype(np.float32)
            nodes.append(helper.make_node("MatMul", ["x", f"w{name}"], [name]))
        else:
            node, more = parts[k].node("x", name, 4 if form == "level 4" else 0)
            nodes.append(node)
            constants |= more
    feeds = [{"x": whole_bytes(2 * rows, 256).reshape(2, rows, 256)} for rows in (1, 3, 90)]
    session = open_session(make_model(nodes, feeds[0], ["q", "k", "v"], constants))
    for feed in feeds:
        for got, matrix in zip(session.run(None, feed), matrices, strict=True):
            assert relative_error(got, feed["x"] @ matrix.astype(np.float64)) < 5e-6
    products = sum(step.script().count(".contract(") for step in session.profile(feed))
    assert products == (3 if form == "int4 and int8" else 1)
    bytes_each = {"float32": 4, "bfloat16": 2}.get(form, 0.8)
    assert session.summary()["const_memory_bytes"] <= 1.01 * bytes_each * 256 * 320
