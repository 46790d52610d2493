"""Resize and GridSample in every mode, each at several sizes in one session."""

import itertools

import numpy as np
import pytest

from helpers import (
    assert_refused,
    assert_same,
    check,
    check_node,
    check_runs,
    node_model,
    open_reference,
    parse,
    random,
    run,
)

IMAGES = [random(2, 3, 7, 10), random(1, 3, 2, 3), random(1, 2, 19, 5)]
TRANSFORMS = ["half_pixel", "pytorch_half_pixel", "align_corners", "asymmetric", "half_pixel_symmetric"]
ROUNDINGS = ["round_prefer_floor", "round_prefer_ceil", "floor", "ceil"]


def scaled(*scales):
    return [(x, None, np.float32([1, 1, *scales])) for x in IMAGES]


def sized():
    sizes = [(14, 4), (1, 9), (19, 13)]
    return [(x, None, None, np.int64([*x.shape[:2], *size])) for x, size in zip(IMAGES, sizes, strict=True)]


# The symmetric transform has a tie in the middle, which the oracles break by their rounding errors.
@pytest.mark.parametrize(("transform", "rounding"), list(itertools.product(TRANSFORMS[:-1], ROUNDINGS)))
def test_nearest(transform, rounding):
    attributes = {"coordinate_transformation_mode": transform, "nearest_mode": rounding}
    check_runs("Resize", scaled(3, 0.7), constant=[2], **attributes)


@pytest.mark.parametrize(
    ("mode", "transform"), list(zip(itertools.cycle(["linear", "cubic"]), TRANSFORMS * 2, strict=False))
)
def test_interpolation(mode, transform):
    check_runs("Resize", scaled(1.7, 0.7), constant=[2], mode=mode, coordinate_transformation_mode=transform)


@pytest.mark.parametrize(
    "attributes",
    [
        {"mode": "nearest"},
        {"mode": "linear"},
        {"mode": "cubic", "exclude_outside": 1, "cubic_coeff_a": -0.5},
        {"mode": "linear", "antialias": 1},
        {"mode": "cubic", "antialias": 1, "exclude_outside": 1},
    ],
)
def test_fed_sizes_compile_once(attributes):
    check_runs("Resize", sized(), oracle=open_reference, **attributes)


def test_fed_scales():
    runs = [(x, None, np.float32([1, 1, scale, 2])) for x, scale in zip(IMAGES, [1, 2.5, 0.3], strict=True)]
    check_runs("Resize", runs, compilations=3, mode="linear")


def test_sizes_from_a_shape():
    model = parse(
        '(float[n, c, h, w] x) => (y) { shape = Shape(x)  sizes = Mul(shape, factors)  y = Resize(x, "", "", sizes) }',
        {"factors": np.int64([1, 1, 2, 3])},
    )
    assert check(model, *({"x": x} for x in IMAGES)).summary()["compilations"] <= 1


@pytest.mark.parametrize("policy", ["not_larger", "not_smaller"])
def test_aspect_ratio(policy):
    runs = [(x, None, None, np.int64([8, 6])) for x in IMAGES]
    check_runs(
        "Resize",
        runs,
        constant=[3],
        axes=[-1, 2],
        mode="linear",
        keep_aspect_ratio_policy=policy,
        oracle=open_reference,
    )


def test_crop():
    runs = [
        (x, np.float32([0.25, -0.25, 0.5, 1.125]), None, np.int64(size))
        for x, size in zip(IMAGES, [(4, 5), (1, 3), (3, 1)], strict=True)
    ]
    attributes = {"coordinate_transformation_mode": "tf_crop_and_resize", "extrapolation_value": 7.0, "axes": [2, 3]}
    check_runs("Resize", runs, mode="linear", oracle=open_reference, **attributes)


def test_integers_round_and_saturate():
    x = np.uint8([[0, 255, 255, 0, 3]])
    check_node("Resize", x, None, np.float32([1, 2]), constant=[2], mode="cubic", oracle=open_reference)


@pytest.mark.parametrize("mode", ["nearest", "linear"])
def test_older_opsets(mode):
    check_runs("Upsample", [(x,) for x in IMAGES], opset=7, mode=mode, scales=[1.0, 1.0, 2.0, 1.5])
    check_runs("Resize", [(x, scales) for x, _, scales in scaled(0.6, 2)], opset=10, constant=[1], mode=mode)


def test_empty_images_stay_empty():
    model, feed = node_model(
        "Resize", random(1, 2, 0, 3), None, np.float32([1, 1, 1.5, 2]), constant=[2], mode="linear"
    )
    assert_same(run(model, feed), [random(1, 2, 0, 6)])


@pytest.mark.parametrize("mode", ["nearest", "linear", "cubic"])
@pytest.mark.parametrize(("padding", "aligned"), [("zeros", 0), ("border", 1), ("reflection", 0), ("reflection", 1)])
def test_grid_sample(mode, padding, aligned):
    runs = [(x, random(len(x), 3, x.shape[2], 2) * 1.5) for x in IMAGES]
    check_runs("GridSample", runs, mode=mode, padding_mode=padding, align_corners=aligned, atol=1e-4)


def test_grid_sample_survives_any_coordinate():
    grid = np.float32([np.inf, -np.inf, np.nan, 1e30, 0]).reshape(1, 5, 1)
    for padding in ("zeros", "border", "reflection"):
        (y,) = run(*node_model("GridSample", np.float32([[[1, 2, 3]]]), grid, padding_mode=padding))
        assert y[0, 0, 4] == 2


@pytest.mark.parametrize("aligned", [0, 1])
def test_affine_grid(aligned):
    runs = [(random(n, 2, 3), np.int64([n, 3, h, w])) for n, h, w in [(2, 4, 5), (1, 2, 19)]]
    check_runs("AffineGrid", runs, align_corners=aligned)


@pytest.mark.parametrize(
    ("message", "op_type", "inputs"),
    [
        ("4 scales", "Resize", (IMAGES[0], None, np.float32([2, 2]))),
        ("must be positive", "Resize", (IMAGES[0], None, np.float32([1, 1, -1, 2]))),
        ("must be positive", "Resize", (IMAGES[0], None, np.float32([1, 1, np.nan, 2]))),
        ("got both", "Resize", (random(2), None, np.float32([2]), np.int64([4]))),
        ("negative", "Resize", (random(2), None, None, np.int64([-4]))),
        ("out of range", "Resize", (random(0), None, None, np.int64([4]))),
        ("the grid", "GridSample", (IMAGES[0], random(2, 3, 3, 3))),
        ("theta", "AffineGrid", (random(1, 2, 2), np.int64([1, 1, 2, 2]))),
    ],
)
def test_malformed_resampling_is_refused(message, op_type, inputs):
    assert_refused(message, op_type, *inputs)
