"""Reductions, normalizations and matrix products."""

import numpy as np
import pytest

import symfuse
from helpers import assert_same, check, check_node, node_model, open_reference, open_session, parse, random, run


def test_an_empty_axis_reduces_to_the_identity():
    names = {"Sum": 0, "Prod": 1, "Max": -np.inf, "Min": np.inf, "L2": 0, "LogSumExp": -np.inf}
    body = "\n".join(f"{name} = Reduce{name}<keepdims=0>(x, last)" for name in names)
    model = parse(f"(float[m, n] x) => ({', '.join(names)}) {{ {body} }}", {"last": np.int64([1])})
    session = check(model, {"x": random(3, 5)})
    for rows, columns in [(3, 0), (0, 4), (0, 0)]:
        assert_same(run(session, {"x": random(rows, columns)}), [np.full(rows, v, np.float32) for v in names.values()])


def test_a_long_sum_keeps_its_accuracy():
    model = parse(
        "(float[n] x) => (y) { grid = Add(x, column) y = ReduceMean<keepdims=0>(grid) }",
        {"column": np.full((2500, 1), 0.6, np.float32)},
    )
    x = np.full(2500, 0.5, np.float32)
    assert_same(run(model, {"x": x}), [np.float32(1.1)], rtol=1e-3)


def test_layer_norm_survives_a_large_mean():
    model = parse(
        """(float[m, 70] x) => (y, written_out) {
            y = LayerNormalization(x, ones)
            mean = ReduceMean(x, last)
            centred = Sub(x, mean)
            squares = Mul(centred, centred)
            variance = ReduceMean(squares, last)
            deviation = Sqrt(variance)
            written_out = Div(centred, deviation)
        }""",
        {"ones": np.ones(70, np.float32), "last": np.int64([-1])},
    )
    x = random(5, 70) + 4000
    exact = x.astype(np.float64)
    want = np.float32((exact - exact.mean(1, keepdims=True)) / exact.std(1, keepdims=True))
    assert_same(run(model, {"x": x}), [want, want], atol=5e-3)


def test_softmax_after_a_huge_scale_is_one_hot():
    session = open_session(parse("(float[m, n] x, float scale) => (y) { z = Mul(x, scale) y = Softmax(z) }"))
    for columns, scale in [(5, 1.3e30), (37, -1.3e30), (64, 7.7e12)]:
        x = random(3, columns)
        want = np.eye(columns, dtype=np.float32)[np.argmax(x * np.sign(scale), 1)]
        assert_same(run(session, {"x": x, "scale": np.array(scale, np.float32)}), [want])


def test_a_near_certain_class_keeps_its_small_log_probability():
    x = np.float32([[0, -30, -30], [5, 5, -200]])
    want = np.float32([[-2 * np.exp(-30), -30, -30], [-np.log(2), -np.log(2), -205 - np.log(2)]])
    assert_same(run(*node_model("LogSoftmax", x)), [want], atol=0)


def test_the_log_of_a_sum_of_exponentials_is_exact_in_float64():
    model = parse(
        "(double[m, n] x) => (y) { terms = Exp(x) total = ReduceSum(terms, last) y = Log(total) }",
        {"last": np.int64([1])},
    )
    x = np.float64([[0, -40], [-50, -60], [0, 0], [3, 0], [-np.inf, -np.inf]])
    assert_same(open_session(model).run(None, {"x": x}), [np.logaddexp(x[:, :1], x[:, 1:])], rtol=1e-12, atol=0)


def test_rows_and_columns_of_a_transposed_value_keep_their_statistics():
    model = parse(
        """(float[m, n] x) => (centred, y) {
            turned = Transpose(x)
            mean = ReduceMean(turned, rows)
            centred = Sub(turned, mean)
            y = ReduceMax(centred, columns)
        }""",
        {"rows": np.int64([1]), "columns": np.int64([0])},
    )
    check(model, *({"x": random(m, n)} for m, n in [(8, 8), (1, 5), (17, 33), (64, 3), (65, 130)]))


def test_argmax_takes_the_first_or_last_of_ties_and_prefers_nan():
    x = np.float32([[1, 7, 7, 2], [3, np.nan, 9, np.nan], [-np.inf] * 4])
    assert_same(run(*node_model("ArgMax", x, axis=1, keepdims=0)), [np.int64([1, 1, 0])])
    assert_same(run(*node_model("ArgMin", x, axis=1, keepdims=0, select_last_index=1)), [np.int64([0, 3, 3])])
    with pytest.raises(symfuse.Error, match="cannot be empty"):
        run(*node_model("ArgMax", random(2, 0), axis=1))


@pytest.mark.parametrize("name", ["Softmax", "LogSoftmax", "Hardmax"])
def test_old_softmax_joins_the_trailing_axes(name):
    check_node(name, random(2, 3, 5), opset=11)


def test_half_precision_statistics_do_not_overflow():
    x = np.float16(random(2, 40) * 400)
    want = np.float32(x) / np.sqrt(np.mean(np.float32(x) ** 2, 1, keepdims=True))
    assert_same(
        run(*node_model("RMSNormalization", x, np.ones(40, np.float16), opset=23)), [np.float16(want)], rtol=2e-3
    )


def test_a_stretched_bias_needs_no_compilation_for_a_single_row():
    model = parse("(float[m, 3] a, float[3, 5] b, float[rows, 5] c) => (y) { y = Gemm(a, b, c) }")
    session = check(model, *({"a": random(m, 3), "b": random(3, 5), "c": random(1, 5)} for m in (4, 1, 9)))
    assert session.summary()["compilations"] <= 1


def test_an_empty_inner_size_gives_the_bias():
    model = parse("(float[m, k] a, float[k, 5] b, float[5] c) => (y) { z = Gemm(a, b, c) y = Relu(z) }")
    session = open_session(model)
    for depth in (9, 0, 3, 0):
        a, b, c = random(4, depth), random(depth, 5), random(5)
        assert_same(run(session, {"a": a, "b": b, "c": c}), [np.maximum(a @ b + c, 0)])


@pytest.mark.parametrize("order", [[0, 1, 2], [1, 0, 2], [0, 2, 1], [2, 0, 1]])
def test_any_transpose_may_feed_a_product(order):
    model = parse(f"(float[a, b, c] x, float[k, n] w) => (y) {{ z = Transpose<perm={order}>(x) y = MatMul(z, w) }}")
    check(model, *({"x": random(*shape), "w": random(shape[order[2]], 4)} for shape in [(4, 4, 4), (2, 3, 19)]))


@pytest.mark.parametrize(
    ("equation", "shapes"),
    [
        ("bhid,bhjd->bhij", [(2, 3, 4, 5), (2, 3, 6, 5)]),
        ("...ij, ...jk", [(2, 1, 3, 4), (5, 4, 2)]),
        ("ab,bc,cd->da", [(2, 3), (3, 4), (4, 5)]),
        ("iij,k->kj", [(3, 3, 2), (4,)]),
        ("abc,cbd->ad", [(2, 3, 4), (4, 3, 5)]),
        ("bA,", [(2, 3), ()]),
        ("i...i", [(3, 2, 3)]),
    ],
)
def test_einsum(equation, shapes):
    operands = [random(*shape) for shape in shapes]
    assert_same(run(*node_model("Einsum", *operands, equation=equation)), [np.einsum(equation, *operands)])


@pytest.mark.parametrize("equation", ["", "ij,jk", "ijk", "i1", "ij->k", "ij->ii", "ii", "..i", "......", "ij->i->j"])
def test_a_bad_equation_is_refused(equation):
    with pytest.raises(symfuse.Error, match="term|labels|diagonal"):
        run(*node_model("Einsum", random(2, 3), equation=equation))


def microsoft(name, *inputs, **description):
    return node_model(name, *inputs, domain="com.microsoft", **description)


def positive(*shape):
    return np.abs(random(*shape, seed=1)) + 0.5


def embedding(n):
    ids, tables = random(2, n, dtype=np.int32) % 7, [random(7, 12), random(20, 12), random(2, 12)]
    mask = np.int32(np.arange(n) < [[n], [n // 2]])
    return microsoft(
        "EmbedLayerNormalization",
        ids,
        ids % 2,
        *tables,
        positive(12),
        random(12),
        mask,
        constant=range(2, 7),
        outputs=3,
        epsilon=1e-5,
    )


def only_outputs(model_and_feed, *kept):
    model = model_and_feed[0]
    outputs = model.graph.node[0].output
    for k in reversed(range(len(outputs))):
        if k not in kept:
            outputs[k] = ""
            del model.graph.output[k]
    return model_and_feed


SIZED_NODES = {
    "InstanceNormalization": lambda n: node_model("InstanceNormalization", random(2, 3, n, 5), positive(3), random(3)),
    "GroupNormalization": lambda n: node_model(
        "GroupNormalization", random(2, 6, n, 3), positive(6), random(6), num_groups=2
    ),
    "BatchNormalization": lambda n: node_model(
        "BatchNormalization", random(n, 3, 5), positive(3), random(3), random(3, seed=2), positive(3)
    ),
    "LRN": lambda n: node_model("LRN", random(2, n, 3, 3), size=3, alpha=0.5),
    "LpNormalization": lambda n: node_model("LpNormalization", random(3, n) * np.float32([[1], [0], [2]])),
    "SimplifiedLayerNormalization": lambda n: node_model(
        "SimplifiedLayerNormalization", random(n, 12), positive(12), opset=14
    ),
    "SkipLayerNormalization": lambda n: only_outputs(
        microsoft(
            "SkipLayerNormalization", random(2, n, 12), random(1, n, 12), positive(12), *random(2, 12), outputs=4
        ),
        0,
        3,
    ),
    "SkipSimplifiedLayerNormalization": lambda n: only_outputs(
        microsoft("SkipSimplifiedLayerNormalization", *random(2, 2, n, 12), positive(12), random(12), outputs=4), 0, 3
    ),
    "EmbedLayerNormalization": embedding,
    "FusedMatMul": lambda n: microsoft("FusedMatMul", random(2, 4, n), random(2, 5, 4), alpha=0.5, transA=1, transB=1),
    "FusedMatMul with batches inside": lambda n: microsoft(
        "FusedMatMul", random(n, 2, 3, 4), random(5, 2, 3, 4), transBatchA=1, transBatchB=1, transB=1
    ),
}


@pytest.mark.parametrize("name", SIZED_NODES)
def test_one_compilation_agrees_with_onnxruntime_at_several_sizes(name):
    models, feeds = zip(*map(SIZED_NODES[name], (1, 3, 19)), strict=True)
    assert check(models[0], *feeds, atol=1e-4).summary()["compilations"] <= 1


def test_a_response_window_may_be_far_wider_than_the_channels():
    x = random(1, 5, 2, 2)
    model = node_model("LRN", x, size=2**40, alpha=2.0**40, beta=0.5)
    assert_same(run(*model), [x / np.sqrt(1 + np.sum(x * x, 1, keepdims=True))])


def test_ignored_labels_add_nothing_to_a_loss():
    scores, labels = random(4, 5, 3), random(4, 3, dtype=np.int64) % 6 - 1
    check_node("SoftmaxCrossEntropyLoss", scores, labels, positive(5), ignore_index=-1, oracle=open_reference)
    with pytest.raises(symfuse.Error, match="out of range"):
        run(*node_model("SoftmaxCrossEntropyLoss", scores, labels))
