"""Operators that run as library steps: selection, running totals, signals and random numbers."""

import ml_dtypes
import numpy as np
import pytest

from helpers import (
    assert_refused,
    assert_same,
    check_node,
    check_runs,
    node_model,
    open_reference,
    open_session,
    parse,
    random,
    run,
)

SHAPES = [(3, 4, 5), (1, 1, 1), (2, 0, 3), (2, 70, 66)]


def few_values(*shape, dtype=np.float32):
    return (random(*shape, dtype=np.uint8) % 3).astype(dtype)


@pytest.mark.parametrize("dtype", [np.float32, np.int64, bool])
def test_non_zero(dtype):
    check_runs("NonZero", [(few_values(*shape, dtype=dtype),) for shape in SHAPES])


def test_nan_is_not_zero_but_minus_zero_is():
    assert_same(run(*node_model("NonZero", np.float32([-0.0, np.nan, 0.5]))), [np.int64([[1, 2]])])


@pytest.mark.parametrize("axis", [None, 0, -2])
def test_compress(axis):
    runs = [(random(*shape), random(np.prod(shape) if axis is None else shape[axis], dtype=bool)) for shape in SHAPES]
    check_runs("Compress", runs, axis=axis, oracle=open_reference)


@pytest.mark.parametrize(("axis", "ordered"), [(None, 1), (None, 0), (1, 1), (-1, 0)])
def test_unique(axis, ordered):
    runs = [(few_values(*shape) - 1,) for shape in [(1, 9, 2), (1, 1, 1), (2, 1, 40)]]
    check_runs("Unique", runs, outputs=4, axis=axis, sorted=ordered)


@pytest.mark.parametrize(("dtype", "largest"), [(np.float32, 1), (np.float32, 0), (np.int64, 1), (np.float16, 0)])
def test_top_k_keeps_equal_elements_in_order(dtype, largest):
    sizes = [((3, 9, 2), 4), ((1, 1, 1), 1), ((2, 5, 1), 0), ((9, 900, 3), 7), ((1, 300, 1), 300)]
    runs = [((random(*shape) * 9).round().astype(dtype), np.int64([k])) for shape, k in sizes]
    check_runs("TopK", runs, outputs=2, axis=1, largest=largest)


@pytest.mark.parametrize("largest", [0, 1])
@pytest.mark.parametrize("k", [1, 3, 40])
def test_top_k_of_long_rows_counts_nan_as_largest(k, largest):
    x = np.round(random(4, 1000) * 3)
    x[1, [500, 900]], x[2, :100], x[3, 700] = np.nan, np.nan, -np.inf
    keys = np.nan_to_num(x, nan=99, neginf=-99)
    order = np.argsort(-keys if largest else keys, kind="stable")[:, :k]
    got = run(*node_model("TopK", x, np.int64([k]), outputs=2, largest=largest))
    assert_same(got, [np.take_along_axis(x, order, 1), order])


def test_top_k_orders_extreme_values():
    x = np.float32([1, np.nan, -np.inf, np.inf, -0.0, 0])
    assert run(*node_model("TopK", x, np.int64([6]), outputs=2))[1].tolist() == [1, 3, 0, 4, 5, 2]
    assert run(*node_model("TopK", np.uint64([1, 2**63, 2**64 - 1]), np.int64([2]), outputs=2))[1].tolist() == [2, 1]


@pytest.mark.parametrize("centred", [0, 1])
def test_non_max_suppression(centred):
    limits = np.int64([20]), np.float32([0.2]), np.float32([-0.5])
    runs = [
        (np.abs(random(n, boxes, 4)), random(n, 3, boxes).round(1), *limits) for n, boxes in [(2, 200), (1, 1), (1, 0)]
    ]
    check_runs("NonMaxSuppression", runs, center_point_box=centred)


@pytest.mark.parametrize(("axis", "exclusive", "reverse"), [(0, 0, 0), (1, 1, 0), (-1, 0, 1), (1, 1, 1)])
def test_running_totals(axis, exclusive, reverse):
    description = {"exclusive": exclusive, "reverse": reverse, "constant": [1]}
    check_runs("CumSum", [(random(*shape, dtype=np.int32), np.int64(axis)) for shape in SHAPES], **description)
    runs = [(1 + random(*shape) / 9, np.int64(axis)) for shape in SHAPES[:2]]
    check_runs("CumProd", runs, opset=26, oracle=open_reference, **description)


def test_running_sums_of_many_columns():
    check_runs("CumSum", [(random(3, 2500), np.int64(0))], constant=[1])


def test_long_running_sums_stay_accurate():
    (y,) = run(*node_model("CumSum", np.full(10**6, 0.1, np.float32), np.int64(0)))
    assert y[-1] == pytest.approx(1e5, rel=1e-6)
    ones = np.ones(600, ml_dtypes.bfloat16)
    assert run(*node_model("CumSum", ones, np.int64(0)))[0][-1] == 600


def test_det():
    inputs = [random(3, 5, 5), random(1, 1, 1), random(2, 0, 0), np.float32([[[0, 1], [1, 0]], [[0, 1], [0, 2]]])]
    check_runs("Det", [(x,) for x in inputs], oracle=open_reference)


@pytest.mark.parametrize(("parts", "inverse", "one_sided"), [(1, 0, 0), (1, 0, 1), (2, 0, 0), (2, 1, 0), (2, 1, 1)])
def test_dft(parts, inverse, one_sided):
    transform = [[np.fft.fft, np.fft.rfft], [np.fft.ifft, np.fft.irfft]][inverse][one_sided]
    description = {"constant": [2], "inverse": inverse, "onesided": one_sided}
    session = open_session(node_model("DFT", np.zeros((1, 1, 1, parts)), np.int64(1), np.int64(1), **description)[0])
    for samples, length in [(16, 16), (1, 1), (2, 2), (7, 7), (5, 12), (30, 9), (400, 400)]:
        x = random(2, samples, 3, parts, dtype=np.float64)
        want = transform(x[..., 0] + 1j * x[..., 1] if parts == 2 else x[..., 0], length, 1)
        want = np.stack([want.real, want.imag] if np.iscomplexobj(want) else [want], -1)
        assert_same(run(session, {"x0": x, "x1": np.asarray(length)}), [want], 1e-10, 1e-10)
    assert session.summary()["compilations"] <= 1


def test_stft():
    runs = [(random(n, samples, 1), np.int64(step), random(12)) for n, samples, step in [(2, 50, 5), (1, 12, 3)]]
    check_runs("STFT", runs, atol=1e-4)


@pytest.mark.parametrize("op_type", ["HannWindow", "HammingWindow", "BlackmanWindow"])
def test_windows(op_type):
    check_runs(op_type, [(np.int64(size),) for size in (2, 9, 400)], periodic=0)


def test_mel_weight_matrix():
    check_node("MelWeightMatrix", np.int64(40), np.int64(400), np.int64(16000), np.float32(20), np.float32(7600))


def draws(op_type, *inputs, **attributes):
    """Two runs of one session, having checked that the seed repeats them in another."""
    model, feed = node_model(op_type, *inputs, seed=7.0, **attributes)
    session = open_session(model)
    first, second = run(session, feed)[0], run(session, feed)[0]
    assert not np.array_equal(first, second)
    assert_same(run(model, feed), [first], 0, 0)
    return np.stack([first, second])


def test_random_numbers_follow_their_distributions():
    normal = draws("RandomNormal", shape=[20001], mean=3.0, scale=2.0)
    assert [normal.mean(), normal.std(), np.mean(normal < 1)] == pytest.approx([3, 2, 0.1587], rel=0.05)
    uniform = draws("RandomUniformLike", np.zeros(20000), low=-1.0, high=3.0)
    assert np.quantile(uniform, [0, 0.25, 1]) == pytest.approx([-1, 0, 3], abs=0.05)
    coins = draws("Bernoulli", np.tile(np.float32([0, 0.2, 1]), (9000, 1)))
    assert coins.mean((0, 1)) == pytest.approx([0, 0.2, 1], rel=0.05)
    classes = draws("Multinomial", np.float32([[-np.inf, 900, 900 + np.log(3), -np.inf]]), sample_size=9000)
    assert np.bincount(classes.ravel(), minlength=4) / classes.size == pytest.approx([0, 0.25, 0.75, 0], rel=0.05)


def test_equal_random_nodes_draw_apart():
    a, b = run(parse("(float[n] x) => (a, b) { a = RandomNormalLike(x)  b = RandomNormalLike(x) }"), {"x": random(9)})
    assert not np.array_equal(a, b)


@pytest.mark.parametrize(
    ("message", "op_type", "inputs"),
    [
        ("k must not exceed", "TopK", (random(3), np.int64([4]))),
        ("k cannot be negative", "TopK", (random(3), np.int64([-1]))),
        ("index 7 is out of range", "Gather", (random(3, 0), np.int64([7]))),
        *[("must be finite", "Range", np.float32([0, limit, 1])) for limit in (np.nan, np.inf, -np.inf)],
        ("the boxes", "NonMaxSuppression", (random(1, 3, 4), random(1, 1, 4))),
        ("IoU threshold", "NonMaxSuppression", (random(1, 3, 4), random(1, 1, 3), np.int64([1]), np.float32([2]))),
        ("axis 2 is out of range", "CumSum", (random(3), np.int64(2))),
        ("square", "Det", (random(2, 3),)),
        ("last axis of size 1", "DFT", (random(1, 4, 3),)),
        ("shorter than a frame", "STFT", (random(1, 4, 1), np.int64(1), random(5))),
        ("step must be positive", "STFT", (random(1, 9, 1), np.int64(0), random(5))),
    ],
)
def test_bad_operands_are_refused(message, op_type, inputs):
    assert_refused(message, op_type, *inputs)
