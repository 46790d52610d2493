"""A pointwise convolution, or the mean over the image, in the kernel of the windows before it."""

import numpy as np
import pytest

from fuzz.driver import instruction_sets
from helpers import check, open_session, parse, random

WINDOWS = [
    "Conv<group = 20, pads = [1, 1, 1, 1]>(planes, k3, bias)",
    "Conv<group = 20, pads = [2, 2, 2, 2], strides = [2, 2]>(planes, k5)",
    "Conv<group = 20, pads = [3, 3, 3, 3]>(planes, k7)",
    "Conv<group = 20, pads = [2, 0, 2, 4], dilations = [2, 2]>(planes, k3)",
    "MaxPool<kernel_shape = [3, 3], pads = [1, 1, 1, 1], strides = [2, 2]>(planes)",
]
SMALL = [(1, 1, 1), (2, 3, 8), (3, 10, 17), (1, 33, 41)]
CONSTANTS = {f"k{side}": random(20, 1, side, side) / side for side in (3, 5, 7)}
CONSTANTS |= {"bias": random(20), "axes": np.int64([2, 3])}


def block(windows, rest, outputs="y", shape="n, h, w", **constants):
    text = f"""(float[{shape}, 20] x) => ({outputs}) {{
        planes = Transpose<perm = [0, 3, 1, 2]>(x)
        sums = {windows}
        image = HardSwish(sums)
        {rest}
    }}"""
    return parse(text, {name: value for name, value in (CONSTANTS | constants).items() if name in text})


def feeds(sizes):
    return [{"x": random(*size, 20)} for size in sizes]


def options_for(turn):
    sets = instruction_sets()
    return {"instruction_set": sets[turn % len(sets)]}


POINTWISE = "mixed = Conv(image, filters) active = Relu(mixed) y = Transpose<perm = [0, 2, 3, 1]>(active)"
SQUEEZE = "y = Transpose<perm = [0, 2, 3, 1]>(image) mean = ReduceMean(image, axes)"


@pytest.mark.parametrize(("turn", "windows"), list(enumerate(WINDOWS)))
def test_a_pointwise_layer_follows_in_bands(turn, windows):
    model = block(windows, POINTWISE, filters=random([24, 100, 3][turn % 3], 20, 1, 1) / 4)
    *small, large = feeds([*SMALL, (2, 421, 390)])
    check(model, *small, large, options=options_for(turn), atol=2e-5)
    session = open_session(model, threads=1)
    (step,) = session.profile(large)
    assert " bands " in step.schedule
    assert " bands " not in session.profile(small[-1])[0].schedule


def test_a_layer_with_many_weights_stays_apart():
    model = block(WINDOWS[0], POINTWISE, filters=random(1000, 20, 1, 1))
    assert len(open_session(model).profile(feeds(SMALL)[1])) == 2


def test_the_image_may_be_an_output_too():
    model = block(WINDOWS[0], POINTWISE, "y, image", filters=random(24, 20, 1, 1) / 4)
    check(model, *feeds(SMALL), atol=2e-5)


@pytest.mark.parametrize(("turn", "windows"), list(enumerate(WINDOWS)))
def test_a_squeeze_needs_no_pass_of_its_own(turn, windows):
    model = block(windows, SQUEEZE, "y, mean")
    session = check(model, *feeds(SMALL), options=options_for(turn), atol=2e-5)
    assert len(session.profile(feeds(SMALL)[-1])) == 1


def test_a_squeeze_along_one_side():
    check(block(WINDOWS[0], SQUEEZE, "y, mean", axes=np.int64([3])), *feeds(SMALL), atol=2e-5)
    check(block(WINDOWS[0], SQUEEZE, "y, mean", "1, 1, w"), *feeds([(1, 1, 5), (1, 1, 70_001)]), atol=2e-5)


@pytest.mark.parametrize("width", [7, 9, 14, 28])
def test_a_squeeze_at_a_fixed_size(width):
    model = block(WINDOWS[0], SQUEEZE, "y, mean", f"2, 5, {width}")
    (feed,) = feeds([(2, 5, width)])
    assert len(check(model, feed, atol=2e-5).profile(feed)) == 1


@pytest.mark.parametrize("size", [(1, 1, 1 << 19), (1, 1 << 19, 1), (1, 700, 750)])
def test_a_squeeze_of_many_pixels_stays_accurate(size):
    session = open_session(block(WINDOWS[4].replace("[2, 2]", "[1, 1]"), SQUEEZE, "y, mean"))
    y, mean = session.run(None, {"x": np.full((*size, 20), 3.3, np.float32)})
    np.testing.assert_allclose(mean.ravel(), y[0, 0, 0], rtol=1e-4)
