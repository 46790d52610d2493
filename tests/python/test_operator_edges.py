"""Edges at which ONNX's tests are silent, and attributes of early opsets."""

import math
from fractions import Fraction

import numpy as np
import pytest

from helpers import (
    assert_refused,
    assert_same,
    check,
    check_node,
    check_runs,
    node_model,
    open_session,
    parse,
    random,
    run,
)


def result(op_type, *inputs, **description):
    return run(*node_model(op_type, *inputs, **description))[0]


@pytest.mark.parametrize(("dtype", "opset"), [("f4", 6), ("f2", 6), ("f4", 13), ("f2", 13), ("f8", 13)])
def test_an_omitted_bound_of_clip_is_finite(dtype, opset):
    check_node("Clip", np.array([-np.inf, 1, np.inf, np.nan], dtype), opset=opset)


@pytest.mark.parametrize("constant", [[], [1, 2]])
def test_a_nan_is_no_bound_for_clip(constant):
    for bounds in ([np.nan, 2], [2, np.nan]):
        check_node("Clip", np.float32([-np.inf, 1, 3, np.inf, np.nan]), *np.float32(bounds), constant=constant)


@pytest.mark.parametrize("dtype", ["f4", "i4"])
def test_the_mean_of_nothing_is_zero(dtype):
    check_runs("ReduceMean", [(random(2, count, dtype=dtype), np.array([1])) for count in (3, 0)], constant=[1])


@pytest.mark.parametrize("dtype", ["i4", "u4", "i8", "u8"])
def test_the_mean_of_integers_is_exact_where_their_sum_overflows(dtype):
    low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
    rows = [[high, high, high - 2], [low, low, low + 1], [high, low, 4], [low, 2, 2], [high, low // 5, low // 7]]
    want = np.array([math.trunc(Fraction(sum(row), 3)) for row in rows], dtype)
    assert_same(result("ReduceMean", np.array(rows, dtype), np.array([1]), keepdims=0, constant=[1]), want)


@pytest.mark.parametrize("op_type", ["MaxPool", "AveragePool", "LpPool"])
@pytest.mark.parametrize(
    ("sizes", "attributes"),
    [
        ((7, 2, 1), {"kernel_shape": [3], "strides": [3]}),
        ((1, 3), {"kernel_shape": [4], "strides": [2]}),
        ((5, 4), {"kernel_shape": [2], "strides": [2], "auto_pad": "VALID", "ceil_mode": 1}),
    ],
    ids=["short", "shorter", "valid-ceil"],
)
def test_windows_that_exceed_the_input(op_type, sizes, attributes):
    runs = [(random(1, 2, size),) for size in sizes]
    check_runs(op_type, runs, compilations=2, outputs=1 + (op_type == "MaxPool"), **attributes)


def test_a_window_of_padding_alone():
    attributes = {"kernel_shape": [2], "dilations": [2], "pads": [1, 1]}
    for op_type in ("MaxPool", "AveragePool", "LpPool"):
        check_runs(op_type, [(random(1, 2, 1),), (random(1, 2, 3),)], **attributes)
    _, places = run(*node_model("MaxPool", random(1, 2, 1), outputs=2, **attributes))
    assert places.ravel().tolist() == [-1, -1]


@pytest.mark.parametrize("opset", [13, 19])
def test_counting_pads_in_a_window_that_exceeds_the_input(opset):
    check_node("AveragePool", random(1, 1, 2, 2), kernel_shape=[3, 3], strides=[3, 3], count_include_pad=1, opset=opset)


@pytest.mark.parametrize("constant", [[1, 2, 3, 4], [3, 4]])
def test_a_backward_slice_to_the_largest_integer_reaches_the_front(constant):
    for end in (2**63 - 1, 2**31 - 1, 2**63 - 2):
        check_node("Slice", random(2, 5), *np.array([[-2], [end], [1], [-1]]), constant=constant)


def test_concat_leaves_out_a_part_that_adds_nothing():
    shapes = [((3, 2), (3, 4)), ((1, 0), (3, 4)), ((3, 4), (7, 0)), ((1, 0), (2, 0)), ((3, 0), (3, 1))]
    check_runs("Concat", [tuple(random(*shape) for shape in pair) for pair in shapes], compilations=4, axis=1)
    check_node("ConcatFromSequence", [random(1, 0), random(3, 4)], axis=1)
    assert_same(result("Concat", random(0), random(3, 4), axis=1, constant=[0]), random(3, 4))
    check_node("Concat", random(1, 0, 2), random(2, 0, 3), axis=2)
    assert result("Concat", random(1, 0), random(0, 4), axis=1).shape == (0, 4)
    assert_refused("axis 1", "Concat", random(1, 0), random(2, 2), axis=0)


def test_one_table_of_gather_nd_serves_several_items():
    tuples = np.array([0, 1, -1, 0]).reshape(4, 1)
    check_runs("GatherND", [(random(1, 3), tuples[:count]) for count in (1, 4, 0)], constant=[0], batch_dims=1)
    check_node("GatherND", random(2, 3), tuples, batch_dims=1)
    assert_refused("batch axes", "GatherND", random(3, 3), tuples, batch_dims=1)


@pytest.mark.parametrize(
    ("transform", "coordinate"),
    [
        ("half_pixel", lambda at, old, new: Fraction((2 * at + 1) * old - new, 2 * new)),
        ("asymmetric", lambda at, old, new: Fraction(at * old, new)),
        ("align_corners", lambda at, old, new: Fraction(at * (old - 1), max(new - 1, 1))),
    ],
)
@pytest.mark.parametrize(
    ("mode", "rounded"),
    [
        ("round_prefer_ceil", lambda at: math.floor(at + Fraction(1, 2))),
        ("round_prefer_floor", lambda at: math.ceil(at - Fraction(1, 2))),
        ("floor", math.floor),
        ("ceil", math.ceil),
    ],
)
def test_the_nearest_pixel_follows_from_the_exact_coordinate(transform, coordinate, mode, rounded):
    attributes = {"coordinate_transformation_mode": transform, "nearest_mode": mode}
    session = open_session(node_model("Resize", random(4), None, None, np.array([3]), **attributes)[0])
    for old, new in [(20, 6), (10, 3), (14, 4), (6, 20), (26, 22), (5, 1), (9001, 7001)]:
        want = np.float32([min(max(rounded(coordinate(at, old, new)), 0), old - 1) for at in range(new)])
        assert_same(run(session, {"x0": np.arange(old, dtype=np.float32), "x3": np.array([new])}), [want], 0, 0)


@pytest.mark.parametrize("attributes", [{"across_channels": 1}, {"normalize_variance": 0}, {}], ids=str)
def test_mean_variance_normalization_before_opset_9(attributes):
    check_node("MeanVarianceNormalization", random(2, 3, 2, 4), opset=8, **attributes)


@pytest.mark.parametrize("opset", [8, 13])
def test_mean_variance_normalization_has_default_axes_for_rank_3(opset):
    check_node("MeanVarianceNormalization", random(2, 3, 4), opset=opset)


@pytest.mark.parametrize("length", [-1, 3])
def test_a_length_outside_the_cache_is_refused(length):
    heads = random(1, 1, 2, 4)
    assert_refused("out of range", "Attention", heads, heads, heads, None, None, None, np.array([length]), opset=24)


def test_attributes_before_opset_7():
    x, ones, zeros = random(4, 2), np.ones(2, np.float32), np.zeros(2, np.float32)
    assert_same(result("Reshape", x, shape=[2, -1], consumed_inputs=[0], opset=4), x.reshape(2, 4))
    assert_same(result("Dropout", x, is_test=1, opset=6), x)
    for is_test, want in ((1, x), (0, (x - x.mean(0)) / x.std(0))):
        y = result("BatchNormalization", x, ones, zeros, zeros, ones, epsilon=0.0, is_test=is_test, opset=6)
        assert_same(y, want)


def test_dropout_in_training_mode():
    x = random(20_000)
    y, mask = run(*node_model("Dropout", x, np.float32(0.25), np.True_, outputs=2, seed=3))
    assert_same(y, np.where(mask, x / np.float32(0.75), np.float32(0)))
    assert abs(mask.mean() - 0.75) < 0.02
    assert_refused("ratio", "Dropout", x, np.float32(1), np.True_)


def test_a_stash_type_of_zero_is_the_default():
    check_node("LayerNormalization", random(2, 5), random(5), stash_type=0)


def test_empty_packed_weights_leave_the_bias():
    inputs = random(2, 32), np.zeros((0, 2, 8), np.uint8), random(0, 2), None, None, random(5)
    check_node("MatMulNBits", *inputs, constant=[1, 2, 5], domain="com.microsoft", K=32, N=5, block_size=16)


def test_a_scalar_may_be_fed_as_one_element():
    model = parse("(float[n] x, float t) => (y) { y = Mul(x, t) }")
    check(model, *({"x": random(3), "t": np.full(shape, 2, np.float32)} for shape in [(), (1,), (1, 1)]))


@pytest.mark.parametrize("pick", ["Slice(offsets, last, end)", "Gather(offsets, last)", "Gather(offsets, second)"])
def test_one_element_of_a_list_costs_no_compilation_for_its_length(pick):
    model = parse(
        f"(float[n] x, int64[k] offsets) => (y) {{ stop = {pick} y = Slice(x, start, stop) }}",
        {"last": [-1], "second": [1], "end": [2**63 - 1], "start": [0]},
    )
    session = check(model, *({"x": random(700), "offsets": np.arange(count) * 2} for count in (2, 3, 9, 300)))
    assert session.summary()["compilations"] == 1


def test_compress_passes_over_a_condition_beyond_the_axis():
    check(*node_model("Compress", random(2), np.array([True, False, True])))
    check(*node_model("Compress", random(3, 2), np.array([False, True, True, True]), axis=1))


def test_a_gather_of_empty_slices_checks_its_indices_whatever_ran_before():
    model, feed = node_model("Gather", random(3, 2), np.int64([2, -3]))
    session = check(model, feed, feed | {"x0": random(3, 0)})
    with pytest.raises(Exception, match="index 3 is out of range"):
        run(session, {"x0": random(3, 0), "x1": np.int64([0, 3])})


def test_a_crop_without_a_region_takes_everything():
    attributes = {"mode": "linear", "coordinate_transformation_mode": "tf_crop_and_resize"}
    check(*node_model("Resize", random(1, 1, 2, 3), None, np.float32([1, 1, 2, 2]), **attributes))


@pytest.mark.parametrize(("mode", "constant"), [("linear", ()), ("cubic", (2,)), ("nearest", (2,))])
def test_scales_that_change_no_size_make_a_copy(mode, constant):
    image = np.float32([[[[1, 2, np.inf, 4, 5]]]])
    model, feed = node_model("Resize", image, None, np.float32([1, 1, 1.1, 1.19]), mode=mode, constant=constant)
    session = check(model, feed, feed | {"x0": random(1, 1, 10, 5)})
    assert_same(run(session, feed), [image], 0, 0)
    assert session.summary()["compilations"] == 1
