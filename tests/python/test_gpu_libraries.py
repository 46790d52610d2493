"""What symfuse asks of cuBLAS and cuDNN, against mocks that compute from the descriptions that they get."""

import ml_dtypes
import numpy as np
import pytest
from onnx import helper

import symfuse
from helpers import assert_same, make_model, open_session, parse, random, relative_error
from mock_drivers import MockCuda, isolated

CUDA, _, CPU = symfuse.get_all_providers()
LIBRARIES = {"cuda_tensor_cores": "true", "cudnn": "true"}
TYPES = {"float": np.float32, "float16": np.float16, "bfloat16": ml_dtypes.bfloat16}
NOISE = {"float": 1e-5, "float16": 2e-3, "bfloat16": 2e-2}


def check(model, *feeds, options=LIBRARIES, noise=1e-5):
    session, oracle = open_session(model, options, provider=CUDA), open_session(model, provider=CPU)
    for feed in feeds:
        for got, want in zip(session.run(None, feed), oracle.run(None, feed), strict=True):
            assert (got.shape, got.dtype) == (want.shape, want.dtype)
            assert relative_error(got, want.astype(np.float64)) < noise
    return session


def narrow_products(name):
    dtype = TYPES[name]
    weights = {"up": random(72, 64, dtype=dtype), "down": random(72, 8, dtype=dtype), "bias": random(72, dtype=dtype)}
    model = parse(
        f"""({name}[n, 64] x, {name}[8, 8] fed) => ({name}[n, 8] y) {{
        s = Softmax(x) h = Gemm<transB=1>(s, up, bias) t = Tanh(h) u = MatMul(t, down) y = MatMul(u, fed) }}""",
        weights,
    )
    return model, {"x": random(9, 64, dtype=dtype), "fed": random(8, 8, dtype=dtype)}, weights


@pytest.mark.parametrize("name", ["float16", "bfloat16"])
@isolated
def test_narrow_products_read_their_weights_as_they_are(name):
    cuda, (model, feed, weights) = MockCuda(), narrow_products(name)
    session = check(model, feed, noise=NOISE[name])
    products = cuda.cublas[13].products
    assert [operands for operands, *_ in products] == [name] * 3
    assert session.summary()["feature_memory_bytes"] < weights["up"].nbytes
    assert any(bytes(cuda.locate(each)[1]).startswith(weights["up"].tobytes()) for each in products[0][2:])

    products.clear()
    open_session(model, provider=CUDA).run(None, feed)
    assert [operands for operands, *_ in products] == ["float32"] * 3


@isolated
def test_joined_heads_and_norms_reach_the_tensor_cores():
    cuda, shapes = MockCuda(), {"w": (32, 40), "gain": (40,), "up": (40, 48)}
    model = parse(
        """(float16[b, 4, n, n] x, float16[b, 4, n, 8] v) => (float16[b, n, 48] y) {
        p = MatMul(x, v) t = Transpose<perm=[0, 2, 1, 3]>(p) r = Reshape(t, shape) o = MatMul(r, w)
        l = LayerNormalization(o, gain) y = MatMul(l, up) }""",
        {"shape": [0, 0, 32]} | {name: random(*shape, dtype=np.float16) for name, shape in shapes.items()},
    )
    feed = {"x": random(2, 4, 9, 9, dtype=np.float16), "v": random(2, 4, 9, 8, dtype=np.float16)}
    check(model, feed, noise=NOISE["float16"])
    operands = [product[0] for product in cuda.cublas[13].products]
    assert operands == ["float16"] * 3, operands


@isolated
def test_float32_products_are_not_rounded_for_their_weights():
    cuda = MockCuda()
    model = parse(
        "(float[n, 64] x) => (float[n, 64] y) { wide = Cast<to=1>(w) y = MatMul(x, wide) }",
        {"w": random(64, 64, dtype=np.float16)},
    )
    check(model, {"x": random(9, 64) * 1e6})
    check(model, {"x": random(9, 64)}, options={"allow_tf32": "true"})
    library = cuda.cublas[13]
    assert [product[:2] for product in library.products] == [("float32", library.FLOAT32), ("float32", library.TF32)]


def residual_block(name):
    shapes = {"stem": (8, 3, 7, 7), "first": (16, 8, 3, 3), "second": (16, 4, 3, 3), "skip": (16, 8, 1, 1), "b": (8,)}
    return parse(
        f"""({name}[n, 3, h, w] x) => ({name}[n, 16, 1, 1] y) {{
        c = Conv<pads=[3, 3, 3, 3], strides=[2, 2]>(x, stem, b) a = Relu(c)
        r = MaxPool<kernel_shape=[3, 3], pads=[1, 1, 1, 1]>(a)
        d = Conv<pads=[1, 1, 1, 1], strides=[2, 2]>(r, first) s = Relu(d)
        e = Conv<pads=[2, 2, 2, 2], dilations=[2, 2], group=4>(s, second)
        f = Conv<strides=[2, 2]>(r, skip) sum = Add(e, f) t = Relu(sum) y = GlobalAveragePool(t) }}""",
        {key: (random(*shape) / 8).astype(TYPES[name]) for key, shape in shapes.items()},
    )


@pytest.mark.parametrize(("name", "math"), [("float", "fma"), ("float16", "tensor")])
@isolated
def test_convolutions_go_to_cudnn_channels_last(name, math):
    cuda = MockCuda()
    feeds = [{"x": random(n, 3, h, w, dtype=TYPES[name])} for n, h, w in [(2, 16, 20), (1, 13, 9), *[(3, 11, 16)] * 3]]
    check(residual_block(name), *feeds, noise=NOISE[name])
    calls = cuda.cudnn.convolutions
    assert cuda.calls["replay"]
    assert len(calls) >= 4 * 4
    layouts = [[call[tensor]["layout"] for tensor in "xwy"] for call in calls[:4]]
    assert layouts == [["NCHW", "NCHW", "NHWC"], *[["NHWC"] * 3] * 3]
    assert {(call["x"]["dtype"], call["math"]) for call in calls} == {(TYPES[name], math)}


@isolated
def test_symfuse_convolves_by_itself_where_cudnn_does_not():
    cuda = MockCuda()
    model = parse(
        "(float[2, 3, h, w] x) => (float[2, 8, a, b] y) { c = Conv<pads=[1, 1, 1, 1]>(x, k) y = Relu(c) }",
        {"k": random(8, 3, 3, 3)},
    )
    feed = {"x": random(2, 3, 5, 6)}
    assert check(model, feed, options={}).profile(feed)[0].schedule.startswith("product")
    cuda.cudnn.algorithms = []
    assert check(model, feed).profile(feed)[0].schedule.startswith("product")
    assert not cuda.cudnn.convolutions
    cuda.cudnn.algorithms = [0]
    feed = {"x": random(2, 3, 6, 6)}
    assert check(model, feed).profile(feed)[0].schedule.startswith("library convolution")


@isolated
def test_a_cudnn_for_a_newer_driver_is_passed_over():
    cuda = MockCuda(version=12040)
    cuda.cudnn.cuda_version = 13000
    feed = {"x": random(1, 3, 4, 4), "k": random(8, 3, 3, 3)}
    with pytest.warns(UserWarning, match="slower kernels: cuDNN is built for CUDA 13"):
        check(make_model([helper.make_node("Conv", ["x", "k"], ["y"])], feed, ["y"], dynamic=False), feed)
    assert not cuda.cudnn.convolutions


@isolated
def test_random_convolutions_are_described_as_they_are():
    cuda, generator, count = MockCuda(), np.random.default_rng(0), 30
    for _ in range(count):
        rank, groups = generator.choice([1, 2, 2, 2]), int(generator.choice([1, 1, 2]))
        taps, strides, dilations = (generator.integers(1, high, rank).tolist() for high in (4, 4, 3))
        pads = generator.integers(0, 3, rank).tolist()
        ends = [pad + int(generator.random() < 0.1) for pad in pads]  # cuDNN pads both ends alike.
        channels, is_last = int(generator.choice([1, 3] if groups == 1 else [2, 3])), generator.integers(2)
        reaches = [(tap - 1) * gap + 1 - 2 * pad for tap, gap, pad in zip(taps, dilations, pads, strict=True)]

        def feed(is_last=is_last, width=groups * channels, reaches=reaches):
            sizes = [max(reach, 1) + int(generator.integers(0, 6)) for reach in reaches]
            return {"x": random(int(generator.integers(1, 4)), *([*sizes, width] if is_last else [width, *sizes]))}

        order = [0, rank + 1, *range(1, rank + 1)] if is_last else range(rank + 2)
        attributes = {"group": groups, "strides": strides, "dilations": dilations, "pads": pads + ends}
        nodes = [
            helper.make_node("Transpose", ["x"], ["t"], perm=[int(axis) for axis in order]),
            helper.make_node("Conv", ["t", "k"], ["y"], **attributes),
        ]
        filters = {"k": random(groups * 4, channels, *taps)}
        fed, constants = (filters, {}) if generator.random() < 0.3 else ({}, filters)
        feeds = [feed() | fed for _ in range(4)]
        model = make_model(nodes, feeds[0], ["y"], constants)
        for axis, size in zip(model.graph.input[-1].type.tensor_type.shape.dim, filters["k"].shape, strict=True):
            if fed:
                axis.dim_value = size
        session, oracle = open_session(model, LIBRARIES, provider=CUDA), open_session(model, provider=CPU)
        for each in feeds:
            assert_same(session.run(None, each), oracle.run(None, each))
    assert len(cuda.cudnn.convolutions) > 2.5 * count
