"""What a mask, a bound or a weight of zero hides does not reach the result, even if it is NaN or infinite."""

import numpy as np
import pytest

from helpers import assert_same, check_node, node_model, open_onnxruntime, open_session, parse, random, run

MICROSOFT = "com.microsoft"
GARBAGE = [np.nan, np.inf]


def int32(*values):
    return np.array(values, np.int32)


def spoiled(x, hidden, garbage):
    return np.where(hidden, np.float32(garbage), x)


def assert_ignores_garbage(op_type, inputs, hidden, **description):
    """`hidden` has a mask for some of the inputs. Output 0 is what ONNX Runtime gives where those hold numbers."""
    model, feed = node_model(op_type, *inputs, **description)
    session, want = open_session(model), open_onnxruntime(model).run(None, feed)[0]
    for garbage in GARBAGE:
        bad = {f"x{k}": spoiled(inputs[k], mask, garbage) for k, mask in hidden.items()}
        assert_same(run(session, feed | bad)[0], want)


QUERIES, KEYS, VALUES = random(2, 4, 3, 8), random(2, 2, 7, 8), random(2, 2, 7, 8, seed=1)
LENGTHS = np.array([5, 3])
IS_USED = np.arange(7) < LENGTHS.reshape(2, 1, 1, 1)
MASK = np.broadcast_to(IS_USED, (2, 1, 3, 7))
IS_UNUSED = ~IS_USED.swapaxes(2, 3)


@pytest.mark.parametrize(
    ("more", "attributes", "hidden"),
    [
        ([None, None, None, LENGTHS], {}, IS_UNUSED),
        ([MASK], {}, IS_UNUSED),
        ([np.where(MASK, random(2, 1, 3, 7), -np.inf)], {}, IS_UNUSED),
        ([], {"is_causal": 1}, np.arange(7)[:, None] >= 3),
    ],
    ids=["lengths", "mask", "bias", "causal"],
)
def test_attention_ignores_keys_that_no_query_sees(more, attributes, hidden):
    assert_ignores_garbage("Attention", [QUERIES, KEYS, VALUES, *more], {1: hidden, 2: hidden}, opset=24, **attributes)


def test_attention_ignores_keys_before_its_window():
    model, feed = node_model(
        "Attention", QUERIES, KEYS, VALUES, None, None, None, np.array([7, 7]), opset=25, left_window_size=1
    )
    session, early = open_session(model), np.arange(7)[:, None] < 3
    bad = {name: spoiled(feed[name], early, np.nan) for name in ("x1", "x2")}
    assert_same(run(session, feed | bad), run(session, feed))


@pytest.mark.parametrize(
    "more",
    [[LENGTHS.astype(np.int32)], [IS_USED[:, 0, 0].astype(np.int32)], [None, np.where(MASK, np.float32(0), -np.inf)]],
    ids=["lengths", "mask", "bias"],
)
def test_multi_head_attention_ignores_padding(more):
    inputs, hidden = [random(2, 3, 16), random(2, 7, 16), random(2, 7, 16, seed=1), None, *more], IS_UNUSED[:, 0]
    assert_ignores_garbage("MultiHeadAttention", inputs, {1: hidden, 2: hidden}, domain=MICROSOFT, num_heads=2)


def test_a_query_without_keys_gives_zeros():
    bias = np.zeros((1, 1, 2, 3), np.float32)
    bias[..., 0, :] = -np.inf
    inputs = random(1, 2, 8), random(1, 3, 8), random(1, 3, 8), None, None, bias
    (y,) = run(*node_model("MultiHeadAttention", *inputs, domain=MICROSOFT, num_heads=2))
    assert not y[0, 0].any()
    assert np.isfinite(y[0, 1]).all()


GROUPED = {"domain": MICROSOFT, "num_heads": 2, "kv_num_heads": 1, "outputs": 3}


def grouped(batch, count, cached, lengths, *more, new=None):
    keys, values = (random(batch, count if new is None else new, 16, seed=seed) for seed in (1, 2))
    past = [random(batch, 1, cached, 16, seed=seed) for seed in (3, 4)]
    return [random(batch, count, 32), keys, values, *past, int32(*lengths) - 1, np.int32(max(lengths)), *more]


def test_grouped_attention_ignores_unused_slots_padding_and_what_left_the_window():
    unused = np.arange(8)[:, None] >= np.reshape([5, 2], (2, 1, 1, 1))
    assert_ignores_garbage("GroupQueryAttention", grouped(2, 1, 8, [6, 3]), {3: unused, 4: unused}, **GROUPED)
    padding = np.arange(4)[:, None] >= np.reshape([4, 2], (2, 1, 1))
    assert_ignores_garbage("GroupQueryAttention", grouped(2, 4, 0, [4, 2]), {1: padding, 2: padding}, **GROUPED)
    old = np.arange(6)[:, None] < 4
    inputs = grouped(1, 1, 6, [7])
    assert_ignores_garbage("GroupQueryAttention", inputs, {3: old, 4: old}, local_window_size=3, **GROUPED)


def test_grouped_attention_gives_zeros_to_queries_without_keys():
    bias = np.where(np.arange(4) < np.reshape([2, 0], (2, 1, 1, 1)), -np.inf, random(2, 1, 4, 4))
    check_node("GroupQueryAttention", *grouped(2, 4, 0, [4, 4], None, None, None, bias), **GROUPED)
    check_node("GroupQueryAttention", *grouped(1, 1, 4, [5]), local_window_size=0, **GROUPED)


@pytest.mark.parametrize(("count", "lengths"), [(5, [5]), (2, [4]), (1, [5, 3]), (5, [5, 2])])
def test_grouped_attention_without_new_keys_reads_the_cache(count, lengths):
    check_node("GroupQueryAttention", *grouped(len(lengths), count, 5, lengths, new=0), **GROUPED)


@pytest.mark.parametrize(("batch", "cached"), [(1, 0), (2, 0), (1, 3)])
def test_a_first_prompt_counts_from_its_first_position(batch, cached):
    positions = np.array([[2, 3, 9, 15], [7, 1, 0, 4]])[:batch]
    inputs = grouped(batch, 4, cached, [cached + 4] * batch, random(24, 8), random(24, 8, seed=1), positions)
    check_node("GroupQueryAttention", *inputs, do_rotary=1, **GROUPED)


def test_flex_attention_ignores_what_its_modifier_hides():
    model = parse(
        """(float[1, 1, 2, 4] q, float[1, 1, 3, 4] k, float[1, 1, 3, 4] v) => (y) {
            y = ai.onnx.preview.FlexAttention <
                score_mod = modifier (float[1, 1, 2, 3] s) => (float[1, 1, 2, 3] t) { t = Where(seen, s, hidden) }
            > (q, k, v)
        }""",
        {"seen": np.array([[0, 0, 0], [1, 0, 0]], bool), "hidden": np.float32(-np.inf)},
    )
    keys = spoiled(random(1, 1, 3, 4), np.arange(3)[:, None] > 0, np.nan)
    (y,) = run(model, {"q": random(1, 1, 2, 4), "k": keys, "v": keys})
    assert_same(y[0, 0], np.stack([np.zeros(4, np.float32), keys[0, 0, 0]]))


@pytest.mark.parametrize("mode", ["linear", "cubic", "nearest"])
def test_coordinates_that_are_not_finite(mode):
    image = np.float32([1, 2, 3, 4]).reshape(1, 1, 1, 4)
    grid = np.float32([[np.inf, 0], [-np.inf, 0], [np.nan, 0], [3e38, 0]]).reshape(1, 1, 4, 2)

    def sampled(padding):
        return run(*node_model("GridSample", image, grid, mode=mode, padding_mode=padding))[0].ravel()

    assert_same(sampled("zeros"), np.zeros(4, np.float32))
    assert_same(sampled("border"), np.float32([4, 1, 1, 4]))
    assert np.isfinite(sampled("reflection")).all()


def test_deformable_offsets_that_are_not_finite_read_zero():
    offsets = np.float32([np.inf, np.nan, 0, 0, 0, -np.inf]).reshape(1, 2, 1, 3)
    check_node("DeformConv", random(1, 1, 1, 3), random(1, 1, 1, 1), offsets)


DEPTHS = np.float32([[1, np.nan, 3, np.inf, 5], [-0.0, 7, -np.inf, 9, 10]]).reshape(1, 1, 2, 5)


@pytest.mark.parametrize("mode", ["linear", "cubic"])
def test_sampling_at_a_pixel_reads_no_neighbour(mode):
    grid = np.float32([[x, -1] for x in (-1, -0.5, 0, 0.5, 1)]).reshape(1, 1, 5, 2)
    assert_same(run(*node_model("GridSample", DEPTHS, grid, mode=mode, align_corners=1)), [DEPTHS[:, :, :1]], 0, 0)


@pytest.mark.parametrize(
    "attributes",
    [
        {"mode": "linear"},
        {"mode": "cubic", "cubic_coeff_a": -0.6, "exclude_outside": 1},
        {"mode": "linear", "coordinate_transformation_mode": "align_corners"},
        {"mode": "cubic", "antialias": 1},
    ],
    ids=str,
)
def test_a_resize_copies_along_an_axis_that_keeps_its_size(attributes):
    model, feed = node_model("Resize", DEPTHS, None, None, np.array(DEPTHS.shape), **attributes)
    session = open_session(model)
    assert_same(run(session, feed), [DEPTHS], 0, 0)
    (taller,) = run(session, feed | {"x3": np.array([1, 1, 4, 5])})
    assert np.isfinite(taller[..., [0, 4]]).all()


def test_a_resize_reads_no_neighbour_where_it_meets_a_pixel():
    inputs = DEPTHS, None, None, np.array([1, 1, 2, 9])
    (y,) = run(*node_model("Resize", *inputs, mode="linear", coordinate_transformation_mode="align_corners"))
    assert_same(y[..., ::2], DEPTHS, 0, 0)


@pytest.mark.parametrize(("kernel", "attributes"), [(3, {"strides": [2]}), (2, {"strides": [2], "dilations": [3]})])
def test_a_transposed_convolution_spreads_an_infinity_no_further_than_its_taps(kernel, attributes):
    image = np.float32([1, np.inf, 1, 1]).reshape(1, 1, 4)
    check_node("ConvTranspose", image, np.ones((1, 1, kernel), np.float32), **attributes)


@pytest.mark.parametrize("direction", ["forward", "reverse"])
def test_a_recurrence_ignores_the_steps_past_a_length(direction):
    inputs = [random(3, 2, 2), random(1, 8, 2), random(1, 8, 2, seed=1), None, int32(2, 3)]
    hidden = np.arange(3).reshape(3, 1, 1) >= int32(2, 3)[:, None]
    assert_ignores_garbage("LSTM", inputs, {0: hidden}, hidden_size=2, direction=direction)
