"""Convolutions and pools of random geometry, each at several sizes in one session."""

import numpy as np
import pytest

from helpers import assert_refused, assert_same, check_node, check_runs, node_model, open_reference, random, run


class Geometry:
    """Seeded attributes of a window, and inputs that are large enough for it."""

    def __init__(self, seed, automatic=True):
        self.generator = np.random.default_rng(seed)
        self.rank = [2, 1, 2, 3][seed % 4]
        self.kernel = self.some(1, 3)
        self.attributes = {"strides": self.some(1, 3)}
        if automatic and seed % 3 == 2:
            self.attributes["auto_pad"] = self.pick("SAME_UPPER", "SAME_LOWER", "VALID")
            self.attributes["strides"] = np.minimum(self.attributes["strides"], self.kernel).tolist()
        else:
            self.attributes["pads"] = [self.pick(*range(size)) for size in self.kernel * 2]
            self.attributes["dilations"] = self.some(1, 2)

    def pick(self, *choices):
        return choices[self.generator.integers(len(choices))]

    def some(self, low, high):
        return self.generator.integers(low, high + 1, self.rank).tolist()

    def inputs(self, channels, dtype=np.float32):
        extent = (np.array(self.kernel) - 1) * self.attributes.get("dilations", 1) + 1
        sizes = [(1, extent), (2, extent + self.some(1, 4)), (3, extent + self.some(0, 24 // self.rank))]
        return [random(batch, channels, *spatial, dtype=dtype) for batch, spatial in sizes]

    def grouping(self):
        """Groups, and the channels and filters in each."""
        return self.pick((1, 3, 5), (1, 1, 2), (1, 9, 18), (2, 3, 2), (10, 1, 1), (3, 1, 2), (2, 2, 1))


@pytest.mark.parametrize("seed", range(16))
def test_conv(seed):
    geometry = Geometry(seed)
    groups, channels, filters = geometry.grouping()
    weights = random(groups * filters, channels, *geometry.kernel), random(groups * filters)
    runs = [(x, *weights) for x in geometry.inputs(groups * channels)]
    check_runs("Conv", runs, constant=[1, 2], group=groups, atol=1e-4, **geometry.attributes)


@pytest.mark.parametrize("seed", range(16))
def test_conv_transpose(seed):
    geometry = Geometry(seed)
    groups, channels, filters = geometry.grouping()
    weights = random(groups * channels, filters, *geometry.kernel), random(groups * filters)
    if "pads" in geometry.attributes:
        geometry.attributes["output_padding"] = [geometry.pick(*range(n)) for n in geometry.attributes["strides"]]
    runs = [(x, *weights) for x in geometry.inputs(groups * channels)]
    check_runs("ConvTranspose", runs, constant=[1, 2], group=groups, atol=1e-4, **geometry.attributes)


@pytest.mark.parametrize(("kernel", "dilation"), [(1, 1), (3, 1), (3, 2), (2, 3)])
def test_an_infinity_reaches_only_the_outputs_that_a_transposed_kernel_covers(kernel, dilation):
    x, weights = random(1, 3, 5, 6), np.abs(random(3, 5, kernel, kernel))
    x[0, 1, 2, 3] = np.inf
    check_runs("ConvTranspose", [(x, weights)], constant=[1], strides=[2, 4], dilations=[dilation] * 2)


def test_convolutions_take_fed_weights_of_any_size():
    runs = [(random(2, 3, 9), random(4, 3, 2)), (random(1, 1, 5), random(1, 1, 5)), (random(2, 6, 7), random(9, 6, 1))]
    check_runs("Conv", runs, strides=[2])
    # Which phases of the stride have one more tap, or none, is decided when compiling.
    transposed = [(x, weights.swapaxes(0, 1)) for x, weights in [*runs, (random(1, 2, 4), random(3, 2, 7))]]
    check_runs("ConvTranspose", transposed, compilations=3, strides=[2])


def test_conv_of_nothing():
    model, feed = node_model("Conv", random(0, 2, 5), random(3, 2, 3), np.float32([1, 2, 3]), pads=[1, 1])
    assert_same(run(model, feed), [random(0, 3, 5)])
    assert_same(run(model, feed | {"x0": random(2, 2, 0)}), [random(2, 3, 0)])
    assert_same(run(model, feed | {"x0": random(1, 0, 1), "x1": random(3, 0, 3)}), [np.float32([[[1], [2], [3]]])])


@pytest.mark.parametrize("seed", range(4))
def test_integer_convolutions(seed):
    geometry = Geometry(seed)
    groups, channels, filters = geometry.grouping()
    inputs = [x * 25 for x in geometry.inputs(groups * channels, np.uint8)]
    weights = random(groups * filters, channels, *geometry.kernel, dtype=np.uint8) * 25
    attributes = {"group": groups, **geometry.attributes}
    check_runs("ConvInteger", [(x, weights, np.uint8(90), np.uint8(7)) for x in inputs], constant=[1, 3], **attributes)
    scales = np.float32(2.0 ** -(np.arange(groups * filters) % 3))
    rest = (np.float32(0.5), np.uint8(90), weights, scales, np.uint8(120), np.float32(256), np.uint8(127))
    runs = [(x, *rest, random(groups * filters, dtype=np.int32) * 99) for x in inputs]
    check_runs("QLinearConv", runs, constant=range(1, 9), **attributes)


@pytest.mark.parametrize("seed", range(8))
def test_pools(seed):
    geometry = Geometry(seed)
    runs = [(x,) for x in geometry.inputs(3)]
    attributes = {"kernel_shape": geometry.kernel, **geometry.attributes}
    attributes["ceil_mode"] = geometry.pick(0, 1) if "pads" in attributes else 0
    check_runs("MaxPool", runs, outputs=2, storage_order=geometry.pick(0, 1), **attributes)
    check_runs("LpPool", runs, p=geometry.pick(1, 2, 3), **attributes)
    check_runs("AveragePool", runs, **attributes)
    # With dilations, ONNX Runtime and the conformance suite count what ceil_mode adds differently.
    check_runs("AveragePool", runs, count_include_pad=1, **attributes | {"dilations": None})


@pytest.mark.parametrize(
    "attributes",
    [
        {"kernel_shape": [13, 5], "pads": [6, 2, 6, 1]},
        {"kernel_shape": [7, 8], "strides": [2, 2], "pads": [3, 0, 1, 4], "ceil_mode": 1},
        {"kernel_shape": [5, 5], "dilations": [2, 1]},
    ],
)
def test_large_windows_that_overlap(attributes):
    runs = [(random(1, 3, 20, 19),), (random(2, 1, 9, 5),)]
    check_runs("MaxPool", runs, outputs=2, **attributes)
    check_runs("AveragePool", runs, **attributes)


def test_max_pool_ignores_padding_and_names_the_first_maximum():
    check_node("MaxPool", -random(2, 2, 7, dtype=np.uint8).astype(np.int8), outputs=2, kernel_shape=[3], pads=[2, 2])
    x = np.float32([[[-np.inf, -np.inf, 1, np.nan]]])
    want = [np.float32([[[-np.inf, -np.inf, 1, np.nan]]]), np.int64([[[0, 0, 2, 3]]])]
    assert_same(run(*node_model("MaxPool", x, outputs=2, kernel_shape=[2], pads=[1, 0])), want)


@pytest.mark.parametrize("op_type", ["GlobalAveragePool", "GlobalMaxPool", "GlobalLpPool"])
def test_global_pools(op_type):
    check_runs(op_type, [(random(2, 3, 4, 5),), (random(1, 20, 1, 1),), (random(1, 9, 17, 13),)])


def test_max_unpool():
    runs = [(random(1, 2, n), np.arange(2 * n).reshape(1, 2, n) * 2 + 1) for n in (3, 1, 8)]
    check_runs("MaxUnpool", runs, kernel_shape=[2], strides=[2])


@pytest.mark.parametrize("seed", range(4))
def test_col2im(seed):
    geometry = Geometry(seed, automatic=False)
    attributes, block = geometry.attributes, np.int64(geometry.kernel)
    runs = []
    for x in geometry.inputs(2):
        slack = x.shape[2:] + np.reshape(attributes["pads"], (2, -1)).sum(0) - (block - 1) * attributes["dilations"] - 1
        blocks = np.prod(slack // attributes["strides"] + 1)
        runs.append((random(len(x), 2 * block.prod(), blocks), np.int64(x.shape[2:]), block))
    check_runs("Col2Im", runs, constant=[2], oracle=open_reference, **attributes)


def test_deform_conv():
    runs = [
        (random(n, 4, h, w), random(6, 2, 3, 2), 2 * random(n, 48, h, w // 2), random(6), random(n, 24, h, w // 2))
        for n, h, w in [(1, 3, 4), (2, 5, 9)]
    ]
    attributes = {"group": 2, "offset_group": 4, "pads": [1, 0, 1, 0], "strides": [1, 2]}
    check_runs("DeformConv", runs, constant=[1, 3], **attributes)


def test_causal_conv_carries_its_state():
    runs = [
        (random(n, 5, length), random(5, 1, 3), random(5), random(n, 5, 4)) for n, length in [(2, 9), (1, 1), (1, 0)]
    ]
    attributes = {"dilation": 2, "activation": "silu", "opset": 29, "oracle": open_reference}
    check_runs("CausalConvWithState", runs, outputs=2, constant=[1, 2], **attributes)


def boxes(count):
    corners = np.abs(random(count, 2)) * 4 - 2
    return np.hstack([corners, corners + np.abs(random(count, 2, seed=1)) * 9])


@pytest.mark.parametrize(("mode", "samples", "transform"), [("avg", 0, "half_pixel"), ("max", 2, "output_half_pixel")])
def test_roi_align(mode, samples, transform):
    runs = [
        (random(n, 3, h, 7), boxes(count), np.arange(count) % n) for n, h, count in [(2, 9, 6), (1, 1, 3), (1, 4, 0)]
    ]
    attributes = {"mode": mode, "sampling_ratio": samples, "coordinate_transformation_mode": transform}
    check_runs("RoiAlign", runs, output_height=2, output_width=3, spatial_scale=0.75, **attributes)


def test_max_roi_pool():
    runs = [
        (random(2, 3, h, 7), np.hstack([np.float32(np.arange(n) % 2)[:, None], boxes(n)])) for h, n in [(9, 6), (2, 1)]
    ]
    check_runs("MaxRoiPool", runs, pooled_shape=[2, 3], spatial_scale=0.75)


IMAGE, KERNEL = random(1, 4, 5, 5), random(2, 4, 3, 3)


@pytest.mark.parametrize(
    ("message", "op_type", "inputs", "attributes"),
    [
        ("spatial axes", "Conv", (IMAGE, random(2, 4, 3)), {}),
        ("rank 2", "Conv", (random(2, 2), random(2, 2)), {}),
        ("as many channels", "Conv", (IMAGE, KERNEL), {"group": 2}),
        ("'group' to be positive", "Conv", (IMAGE, KERNEL), {"group": 0}),
        ("'strides' to lie between", "Conv", (IMAGE, KERNEL), {"strides": [0, 1]}),
        ("4 entries in the attribute 'pads'", "Conv", (IMAGE, KERNEL), {"pads": [1, 1]}),
        ("'kernel_shape' must fit", "Conv", (IMAGE, KERNEL), {"kernel_shape": [2, 2]}),
        ("smaller than the kernel", "Conv", (IMAGE, KERNEL), {"dilations": [9, 1]}),
        ("the bias", "Conv", (IMAGE, KERNEL, random(3)), {}),
        ("as many channels", "ConvTranspose", (IMAGE, KERNEL), {}),
        ("exceed the output", "ConvTranspose", (IMAGE, random(4, 1, 1, 1)), {"pads": [9, 0, 0, 0]}),
        ("'kernel_shape' is missing", "MaxPool", (IMAGE,), {}),
        ("out of range", "MaxUnpool", (random(1, 1, 2), np.int64([[[0, -1]]])), {"kernel_shape": [1]}),
        ("count the blocks", "Col2Im", (random(1, 4, 5), np.int64([3, 3]), np.int64([2, 2])), {}),
        ("batch index 1", "RoiAlign", (IMAGE, boxes(1), np.int64([1])), {}),
        ("far outside", "RoiAlign", (IMAGE, boxes(1) * np.nan, np.int64([0])), {}),
    ],
)
def test_malformed_windows_are_refused(message, op_type, inputs, attributes):
    assert_refused(message, op_type, *inputs, **attributes)
