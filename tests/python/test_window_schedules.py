"""Windows that are reduced in blocks or multiplied in place, in both layouts and at sizes around a block."""

import numpy as np
import pytest
from onnx import helper

from fuzz.driver import instruction_sets
from helpers import check, make_model, open_session, parse, random

SIZES = [(1, 0, 0), (2, 1, 6), (1, 7, 8), (3, 9, 17), (1, 40, 33)]


def window_model(op_type, x, constants, channels_last, before=None, **attributes):
    """The operator and a Tanh, on an input that lies in memory as planes or as pixels."""
    rank = x.ndim
    nodes = [helper.make_node("Transpose", ["x"], ["planes"], perm=[0, rank - 1, *range(1, rank - 1)])]
    nodes = nodes if channels_last else [helper.make_node("Identity", ["x"], ["planes"])]
    nodes.append(helper.make_node(before or "Identity", ["planes"], ["input"]))
    nodes.append(helper.make_node(op_type, ["input", *constants], ["result"], **attributes))
    nodes.append(helper.make_node("Tanh", ["result"], ["active"]))
    order = [0, *range(2, rank), 1] if channels_last else list(range(rank))
    nodes.append(helper.make_node("Transpose", ["active"], ["y"], perm=order))
    model = make_model(nodes, {"x": x}, ["y"], constants)
    model.graph.input[0].type.tensor_type.shape.dim[rank - 1 if channels_last else 1].dim_value = x.shape[
        -1 if channels_last else 1
    ]
    return model


def check_windows(op_type, channels, constants, kernel, channels_last, instruction_set, sizes=SIZES, **attributes):
    reach = (np.array(kernel) - 1) * attributes.get("dilations", 1) + 1
    shapes = [(batch, *(reach + np.resize(more, len(kernel)))) for batch, *more in sizes]
    inputs = [random(*shape, channels) for shape in shapes]
    inputs = [x if channels_last else np.moveaxis(x, -1, 1).copy() for x in inputs]
    model = window_model(op_type, inputs[-1], constants, channels_last, kernel_shape=kernel, **attributes)
    session = check(model, *({"x": x} for x in inputs), options={"instruction_set": instruction_set}, atol=2e-5)
    return session.profile({"x": inputs[-1]})


def geometry(seed, longest):
    generator = np.random.default_rng(seed)
    rank = [2, 2, 1, 2, 3][seed % 5]
    kernel = generator.integers(2, longest + 1 if rank < 3 else 4, rank).tolist()
    attributes = {
        "strides": generator.choice([1, 1, 2, 3], rank).tolist(),
        "dilations": generator.choice([1, 1, 1, 2], rank).tolist(),
        "pads": [int(generator.integers(size)) * (seed % 7 > 0) for size in kernel * 2],
    }
    sets = instruction_sets()
    return kernel, attributes, seed % 2 == 0, sets[seed // 2 % len(sets)], SIZES[: 5 if rank < 3 else 3]


@pytest.mark.parametrize("seed", range(14))
def test_depthwise_convolutions_and_few_filters(seed):
    kernel, attributes, *rest = geometry(seed, 7 if seed < 12 else 19)
    groups, channels, filters = [(24, 1, 1), (1, 20, 3), (32, 1, 1), (5, 1, 2), (1, 7, 1), (17, 4, 4)][seed % 6]
    constants = {"w": random(groups * filters, channels, *kernel) / 8, "b": random(groups * filters)}
    check_windows("Conv", groups * channels, constants, kernel, *rest, group=groups, **attributes)


@pytest.mark.parametrize("seed", range(10))
def test_pools(seed):
    kernel, attributes, *rest = geometry(seed, 4)
    check_windows("MaxPool" if seed % 3 else "AveragePool", 19, {}, kernel, *rest, **attributes)


@pytest.mark.parametrize("seed", range(10))
def test_products_read_windows_in_place(seed):
    kernel, attributes, *rest = geometry(seed, 5)
    groups, channels, filters = [(1, 3, 16), (1, 17, 70), (3, 4, 8)][seed % 3]
    constants = {"w": random(groups * filters, channels, *kernel) / 16}
    # The padding is 0, and not what a Sigmoid makes of it.
    before = "Sigmoid" if seed % 4 == 1 else None
    check_windows("Conv", groups * channels, constants, kernel, *rest, before=before, group=groups, **attributes)


@pytest.mark.parametrize("channels_last", [False, True])
@pytest.mark.parametrize(("filters", "kernel"), [(1, 2), (3, 4), (3, 3), (24, 2)])
def test_transposed_convolutions_with_few_filters(filters, kernel, channels_last):
    constants = {"w": random(20, filters, kernel, kernel) / 8, "b": random(filters)}
    instruction_set = instruction_sets()[0]
    check_windows("ConvTranspose", 20, constants, [kernel] * 2, channels_last, instruction_set, strides=[2, 2])


@pytest.mark.parametrize("sizes", [(1, 300, 200), (7, 50, 60), (70, 9, 9)])
def test_a_padded_image_is_copied_in_bands(sizes):
    constants = {"w": random(20, 16, 3, 3) / 16}
    (step,) = check_windows("Conv", 16, constants, [3, 3], True, instruction_sets()[0], [sizes], pads=[1] * 4)
    assert " bands " in step.schedule


def test_padding_meets_weights_that_are_not_finite():
    x, weights = random(1, 9, 9, 16), random(16, 1, 5, 5)
    weights[3, 0, 0, 0] = np.inf
    model = window_model("Conv", x, {"w": weights}, True, group=16, pads=[2] * 4)
    (y,) = open_session(model).run(None, {"x": x})
    reaches_padding = np.minimum(*np.indices((9, 9))) < 2
    np.testing.assert_array_equal(np.isnan(y[0]), reaches_padding[..., None] & (np.arange(16) == 3))


def test_two_transposed_outputs_follow_one_window():
    model = parse(
        """(float[n, h, w, 20] x) => (y, z) {
            planes = Transpose<perm = [0, 3, 1, 2]>(x)
            pooled = MaxPool<kernel_shape = [3, 2], pads = [2, 1, 0, 0]>(planes)
            y = Relu(pooled)
            z = Neg(y)
        }"""
    )
    check(model, {"x": random(2, 11, 13, 20)})


@pytest.mark.parametrize(
    "attributes", ["strides = [1, 1]", "strides = [2, 2], pads = [1, 1, 1, 1]", "dilations = [2, 3]"]
)
@pytest.mark.parametrize(
    "step",
    [f'Pad<mode = "{mode}">(x, pads)' for mode in ("reflect", "edge", "wrap")] + ['Resize(x, "", scales)'],
)
def test_the_image_of_a_convolution_may_be_a_view(step, attributes):
    constants = {"w": random(16, 5, 3, 4) / 8, "pads": np.int64([0, 0, 2, 2] * 2), "scales": np.float32([1, 1, 2, 2])}
    model = parse(f"(float[n, 5, h, w] x) => (y) {{ v = {step} y = Conv<{attributes}>(v, w) }}", constants)
    check(model, {"x": random(2, 5, 13, 20)}, {"x": random(1, 5, 6, 7)})


def test_a_product_with_few_weights_is_repeated_by_its_epilogue():
    constants = {"w": random(24, 8, 1, 4) / 8, "scales": np.float32([1, 1, 2, 2])}
    model = parse(
        """(float[n, h, w, 8] x) => (y) {
            planes = Transpose<perm = [0, 3, 1, 2]>(x)
            large = Resize(planes, "", scales)
            sums = Conv<pads = [0, 1, 0, 1]>(large, w)
            y = Transpose<perm = [0, 2, 3, 1]>(sums)
        }""",
        constants,
    )
    check(model, {"x": random(2, 30, 40, 8)})
