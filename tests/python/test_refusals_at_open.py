"""A model that no feed could run is refused when it opens, and no other is."""

import numpy as np
import pytest

import symfuse
from helpers import assert_same, check, node_model, open_onnxruntime, open_session, parse, random, run

MISFITS = {
    "one type": "(float[n] a, int64[n] b) => (y) { y = Add(a, b) }",
    "got float32 and float64": "(float[] a, double[] b) => (y) { s = Squeeze(a) y = Mul(s, b) }",
    "not defined on": "(int64[n] a) => (y) { y = Sqrt(a) }",
    "bool condition": "(float[n] a) => (y) { y = Where(a, a, a) }",
    "declared as int64": "(float[n] a) => (int64[n] y) { y = Relu(a) }",
    "broadcast": "(float[n, 4] a, float[n, 4] b, float[5] c) => (y) { s = Add(a, b) y = Add(s, c) }",
    "inner sizes": "(float[n, 4] a, float[5, 2] b) => (y) { y = MatMul(a, b) }",
    "axis 1": "(float[n, 4] a, float[m, 5] b) => (y) { y = Concat <axis = 0> (a, b) }",
    "out of range": "(float[n, 4] a) => (y) { y = Softmax <axis = 2> (a) }",
    "rank 2": "(float[n, 4, 4] a, float[4, 4] b) => (y) { y = Gemm(a, b) }",
    "float32 and int64": "(float[6] x, int64[2] s) => (y) { a = Reshape(x, s) y = Add(a, s) }",
    "float32 and int32": "(float[n, 4] x, int32[1] a, int32[1] b) => (y) { s = Slice(x, a, b) y = Add(s, a) }",
    "float64 and int64": "(double[n, 4] x, int64[1] k) => (y) { s, i = TopK(x, k) y = Add(s, i) }",
    "int64 and float32": "(float[2] x) => (y) { a = NonZero(x) y = Add(a, x) }",
    "int32 and float32": """(float[2] x, int32[2] i, bool c) => (y) { y = If(c) <
        then_branch = t () => (float[2] p) { p = Add(i, x) }, else_branch = e () => (float[2] q) { q = Neg(x) }> }""",
    "int32 and int64": """(int32[2] x, int64 n) => (y) { z = Loop(n, "", x) <body = b (int64 i, bool c, int32[2] a)
        => (bool d, int32[2] e) { d = Identity(c) e = Neg(a) }> y = Add(z, n) }""",
    "no output 1": "(float[2] x) => (y, z) { y, z = Relu(x) }",
    "'unread' is unknown": "(float[2] x) => (z) { z = Relu(x) y = Relu <unread = 1> (x) }",
    "at most 1 inputs": "(float[n] a) => (y) { y = Relu(a, a) }",
    "'axes' ended with opset 12": "(float[n] a) => (y) { y = ReduceSum <axes = [0]> (a) }",
    "'alpha' is unknown": "(float[n] a) => (y) { y = Relu <alpha = 0.1> (a) }",
    "'scale' is unknown": "() => (y) { y = Constant <value_float = 1.0, scale = 2.0> () }",
}


@pytest.mark.parametrize("cause", MISFITS)
def test_a_misfit_is_refused_as_in_onnx_runtime(cause):
    model = parse(MISFITS[cause])
    with pytest.raises(symfuse.Error, match=f"'y'.*{cause}") as caught:
        open_session(model)
    assert caught.value.code == ("UNSUPPORTED" if "unknown" in cause else "INVALID_GRAPH")
    if "Constant" not in MISFITS[cause]:
        with pytest.raises(Exception, match="ONNXRuntimeError"):
            open_onnxruntime(model)


@pytest.mark.parametrize(
    ("text", "shapes"),
    [
        ("(float[n] a, float[5] b) => (y) { y = Add(a, b) }", [(5,), (5,)]),
        ("(float[n] a, float[96] b, float[5] c) => (s, y) { s = Add(a, b) y = Add(a, c) }", [(1,), (96,), (5,)]),
        (
            "(float[n, 4] a, float[4, 2] b) => (y) { s = Squeeze(a) u = Unsqueeze(s, first) y = Gemm(u, b) }",
            [(1, 4), (4, 2)],
        ),
    ],
    ids=["one size", "size 1", "rank"],
)
def test_a_model_that_fits_only_some_sizes_opens(text, shapes):
    check(parse(text, {"first": [0]}), {name: random(*shape) for name, shape in zip("abc", shapes, strict=False)})


def test_an_input_that_only_fits_when_empty_opens():
    model = parse('(float[n] x, float[k] scales, int64[1] sizes) => (y) { y = Resize(x, "", scales, sizes) }')
    assert_same(run(model, {"x": random(4), "scales": random(0), "sizes": np.array([8])}), [random(4).repeat(2)])


def test_a_fixed_size_does_not_spread_to_one_that_may_be_broadcast():
    model = parse(
        "(float[n] a, float[m] b) => (s, p, q) { s = Add(a, b) p = MatMul(b, wide) q = MatMul(a, narrow) }",
        {"wide": random(96, 2), "narrow": random(1, 2)},
    )
    check(model, {"a": random(1), "b": random(96)})


@pytest.mark.parametrize(
    ("op_type", "domain", "newest"), [("Relu", "", 29), ("Gelu", "com.microsoft", 1), ("Binarizer", "ai.onnx.ml", 5)]
)
def test_a_newer_opset_is_refused(op_type, domain, newest):
    model, _ = node_model(op_type, np.float32([1]), domain=domain)
    model.opset_import[-1].version = newest
    open_session(model)
    model.opset_import[-1].version += 1
    with pytest.raises(symfuse.Error, match=f"'{op_type}'.*opset {newest + 1}.*newest known is {newest}") as caught:
        open_session(model)
    assert caught.value.code == "UNSUPPORTED"


def test_no_model_is_refused_on_the_word_of_its_value_info():
    model = parse("(seq(float[n]) q, float[n] x) => (y) <int64[n] s> { s = SequenceAt(q, k) y = Add(s, x) }", {"k": 0})
    assert_same(run(model, {"q": [random(3)], "x": random(3)}), [2 * random(3)])


def test_the_rank_of_an_output_that_data_sizes_is_inferred():
    model = parse("(float[n, 3] x, bool[m] c) => (a, b, d) { a = NonZero(x) b = Compress(x, c) d = Unique<axis=0>(x) }")
    assert [output.shape for output in open_session(model).get_outputs()] == [[2, None], [None], [None, None]]
