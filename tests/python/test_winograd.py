"""Winograd's form of a convolution may round differently from the direct one, and no more."""

import numpy as np
import pytest

from helpers import assert_same, check, open_onnxruntime, open_session, parse, random, relative_error

TRAINED = random(32, 32, 3, 3) / 17


def convolution(weights, pad=1):
    channels = weights.shape[1]
    return parse(f"(float[n, {channels}, h, w] x) => (y) {{ y = Conv<pads = {[pad] * 4}>(x, w) }}", {"w": weights})


def case_of(session, x):
    return session.profile({"x": x})[-1].schedule.split()[0].rstrip(":")


def run_both_forms(weights, x, pad=1):
    sessions = [open_session(convolution(weights, pad), {"winograd": switch}) for switch in ("true", "false")]
    assert [case_of(session, x) for session in sessions] == ["winograd", "matmul"]
    return [session.run(None, {"x": x})[0] for session in sessions]


@pytest.mark.parametrize(("channels", "size", "pad"), [(32, "h, w", 1), (48, "h, w", 0), (256, "7, 7", 1)])
def test_it_stays_accurate(channels, size, pad):
    model = parse(
        f"(float[n, {channels}, {size}] x) => (y) {{ c = Conv<pads = {[pad] * 4}>(x, w, b) y = Tanh(c) }}",
        {"w": random(channels + 5, channels, 3, 3) / (3 * channels**0.5), "b": random(channels + 5)},
    )
    session, oracle = open_session(model), open_onnxruntime(model)
    cases = set()
    for shape in [(8, 7, 7)] + [(1, 3, 3), (1, 17, 30), (3, 8, 5), (0, 9, 9)] * (size == "h, w"):
        x = random(shape[0], channels, *shape[1:])
        got, want = (engine.run(None, {"x": x})[0] for engine in (session, oracle))
        assert got.shape == want.shape
        assert got.size == 0 or relative_error(got, want) < 3e-6
        cases.add(case_of(session, x))
    assert "winograd" in cases


@pytest.mark.parametrize(("sizes", "channels", "dilation"), [((301,), 96, 1), ((301,), 96, 3), ((37, 41), 32, 2)])
def test_planes_give_what_pixels_give(sizes, channels, dilation):
    rank = len(sizes)
    sides = ", ".join(["u", "v"][:rank])
    layer = f"e = Exp(p) y = Conv<pads = {[dilation] * 2 * rank}, dilations = {[dilation] * rank}>(e, w)"
    weights = {"w": random(channels, channels, *[3] * rank) / 17}
    from_planes = parse(f"(float[n, {channels}, {sides}] x) => (y) {{ p = Identity(x) {layer} }}", weights)
    turn = f"p = Transpose<perm = {[0, rank + 1, *range(1, rank + 1)]}>(x)"
    from_pixels = parse(f"(float[n, {sides}, {channels}] x) => (y) {{ {turn} {layer} }}", weights)
    planes = random(2, channels, *sizes)
    (want,) = open_onnxruntime(from_planes).run(None, {"x": planes})
    for model, x in (from_planes, planes), (from_pixels, np.moveaxis(planes, 1, -1).copy()):
        session = open_session(model)
        assert case_of(session, x) == "winograd"
        assert relative_error(session.run(None, {"x": x})[0], want) < 1e-5


@pytest.mark.parametrize("pad", [0, 1])
@pytest.mark.parametrize("side", [28, 29, 30, 31])
def test_ordinary_data_is_not_declined(side, pad):
    weights = TRAINED.astype(np.float16).astype(np.float32)
    weights[3] = 0
    fast, direct = run_both_forms(weights, np.maximum(random(2, 32, side, side), 0), pad)
    assert 0 < relative_error(fast, direct) < 3e-6


@pytest.mark.parametrize("value", [np.nan, np.inf, -np.inf, 3e38, -1e9])
@pytest.mark.parametrize("place", [(0, 0), (13, 18), (29, 29)])
def test_an_extreme_value_reaches_only_its_windows(value, place):
    x = random(2, 32, 30, 30)
    x[(1, 5, *place)] = value
    fast, direct = run_both_forms(TRAINED, x)
    assert_same(fast, direct)
    assert (~(np.abs(fast) < 100)).any(axis=1).sum() <= 9


@pytest.mark.parametrize("pad", [0, 1, 3])
def test_a_window_of_zeros_gives_zero_wherever_it_lies_in_a_patch(pad):
    session = open_session(convolution(TRAINED, pad))
    for row, column in [*np.ndindex(4, 4), (27, 27), (26, 27)]:
        x = random(1, 32, 30, 30)
        x[:, :, row : row + 3, column : column + 3] = 0
        (y,) = session.run(None, {"x": x})
        assert not y[0, :, row + pad, column + pad].any()
    assert pad < 3 or not y[0, :, 0].any()


def designed_filters():
    masked = TRAINED.copy()
    masked[7, 3] = 0
    yield from (np.ones_like(TRAINED), np.full_like(TRAINED, 1 / 288), masked)
    yield random(32, 32, 3, 3, dtype=np.int32).astype(np.float32) * 2221 + 1
    yield np.broadcast_to(np.outer([1, 2, 1], [1, 2, 1]) / 16, TRAINED.shape).astype(np.float32)
    for extreme in np.inf, 1e30:
        yield np.where(np.arange(TRAINED.size).reshape(TRAINED.shape) == 4, np.float32(extreme), TRAINED)


@pytest.mark.parametrize("weights", list(designed_filters()))
def test_designed_filters_keep_their_exact_sums(weights):
    np.testing.assert_array_equal(*run_both_forms(weights, random(1, 32, 30, 30, dtype=np.uint8) + np.float32(1)))


def test_a_large_image_is_walked_in_bands():
    session = open_session(convolution(TRAINED))
    x = random(1, 32, 501, 403)
    (y,) = session.run(None, {"x": x})
    assert relative_error(y, open_onnxruntime(convolution(TRAINED)).run(None, {"x": x})[0]) < 3e-6
    assert session.profile({"x": x})[-1].schedule.startswith("winograd in ")
    assert session.summary()["feature_memory_bytes"] < 2 * x.nbytes
    x[0, 0, -1, -1] = np.nan
    assert np.isnan(session.run(None, {"x": x})[0]).sum() == 4 * 32


def test_it_leaves_grouped_convolutions_alone():
    constants = {"w": random(64, 32, 1, 3), "shape": np.array([64, 32, 3, 3])}
    model = parse("(float[1, 64, 14, 14] x) => (y) { e = Expand(w, shape) y = Conv<group = 2>(x, e) }", constants)
    check(model, {"x": random(1, 64, 14, 14)}, atol=1e-3)


def test_it_computes_no_input_past_the_edge_of_the_image():
    constants = {"w": random(32, 32, 3, 3), "mean": np.float32(1e6)}
    model = parse("(float[1, 32, 31, 31] x) => (y) { centred = Sub(x, mean) y = Conv(centred, w) }", constants)
    x = random(1, 32, 31, 31) + 1e6
    assert case_of(check(model, {"x": x}, atol=1e-3), x) == "winograd"


def channels_last(weights, **attributes):
    written = ", ".join(f"{name} = {value}" for name, value in attributes.items())
    sides = list(range(1, weights.ndim - 1))
    return parse(
        f"""(float[n, {", ".join(f"side{k}" for k in sides)}, {weights.shape[1]}] x) => (y) {{
            planes = Transpose<perm = {[0, weights.ndim - 1, *sides]}>(x)
            sums = Conv<{written}>(planes, w)
            y = Transpose<perm = {[0, *(k + 1 for k in sides), 1]}>(sums)
        }}""",
        {"w": weights},
    )


@pytest.mark.parametrize(("taps", "dilation", "before"), [(3, 1, 1), (4, 1, 3), (5, 2, 4), (6, 1, 2), (7, 3, 9)])
def test_one_dimension(taps, dilation, before):
    weights = random(100, 96, taps) / (96 * taps) ** 0.5
    model = channels_last(weights, dilations=[dilation], pads=[before, (taps - 1) * dilation - before])
    session, direct = open_session(model), open_session(model, {"winograd": "false"})
    for batch, length in (1, 1), (3, 50), (2, 331), (1, 5003):
        x = random(batch, length, 96)
        got, want = (engine.run(None, {"x": x})[0] for engine in (session, direct))
        assert relative_error(got, want) < 3e-6
    assert case_of(session, x) == "winograd"
    assert relative_error(got, want) > 0
    x[0, 4000 : 4000 + taps * dilation : dilation] = 0
    assert not session.run(None, {"x": x})[0][0, 4000 + before].any()


def test_a_dilated_square():
    feeds = [{"x": random(*shape, 32)} for shape in [(1, 1, 2), (2, 17, 25), (1, 70, 95)]]
    session = check(channels_last(TRAINED, dilations=[2, 3], pads=[2, 3, 2, 3]), *feeds, atol=1e-4)
    assert case_of(session, feeds[-1]["x"]) == "winograd"


def test_a_gate_and_its_value_share_one_transform():
    model = parse(
        """(float[n, t, 96] x) => (y) {
            planes = Transpose<perm = [0, 2, 1]>(x)
            both = Conv<pads = [2, 2]>(planes, w)
            value, gate = Split<axis = 1, num_outputs = 2>(both)
            open = Sigmoid(gate)
            gated = Mul(value, open)
            y = Transpose<perm = [0, 2, 1]>(gated)
        }""",
        {"w": random(192, 96, 5) / 22},
    )
    x = random(2, 500, 96)
    assert case_of(check(model, {"x": x}, atol=1e-4), x) == "winograd"
    x[1, 300, 7] = np.nan
    assert np.isnan(open_session(model).run(None, {"x": x})[0]).sum() == 5 * 96
