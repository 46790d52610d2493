"""Ordinary operators at ordinary and at awkward shapes and types, by family."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from onnx import TensorProto

from benchmarks.formulas import Array, Formula, fed, op, weights

Trials = Iterator[tuple[str, Formula]]


def typed(shape: str, dtype: str) -> Array:
    return fed(shape, dtype, None if dtype.startswith("float") else 2 if dtype == "bool" else 100)


def image(channels: int, side: int, dtype: str = "float32") -> Array:
    return typed(f"1? {channels} {side}? {side}?", dtype)


def label(*arrays: Array) -> str:
    return " by ".join("x".join(array.shape.replace("?", "").split()) for array in arrays) + f" {arrays[0].dtype}"


def moves() -> Trials:
    for dtype, channels in [("float32", c) for c in (2, 3, 4, 5, 7, 12)] + [
        ("uint8", 3),
        ("uint8", 4),
        ("uint8", 32),
        ("float16", 3),
        ("float16", 32),
        ("float64", 3),
    ]:
        planes, pixels = image(channels, 320, dtype), typed(f"1? 320? 320? {channels}", dtype)
        yield f"Planes to pixels, {label(planes)}", op("Transpose", planes, perm=[0, 2, 3, 1])
        yield f"Pixels to planes, {label(pixels)}", op("Transpose", pixels, perm=[0, 3, 1, 2])
    for dtype in "float32", "float64", "float16", "uint8", "int64":
        yield f"Transpose {dtype} 700x900", op("Transpose", typed("700? 900?", dtype))
    yield "Transpose 3x200000, both dynamic", op("Transpose", fed("3? 200000?"))
    yield "Transpose 200000x3, both dynamic", op("Transpose", fed("200000? 3?"))
    yield "Transpose of 20000 4x4", op("Transpose", fed("20000? 4 4"), perm=[0, 2, 1])
    yield "Transpose of rows of 3", op("Transpose", fed("400? 500? 3"), perm=[1, 0, 2])
    for count, width in (2, 1), (3, 1), (4, 1), (2, 2), (3, 3), (2, 5):
        parts = [fed(f"200000? {width}") for _ in range(count)]
        yield f"Concat of {count} parts of {width} columns", op("Concat", *parts, axis=1)
    yield "Concat of 3 columns of bytes", op("Concat", *[typed("300000? 1", "uint8") for _ in range(3)], axis=1)
    yield "Concat of 4, 1 and 80 columns", op("Concat", *[fed(f"8000? {width}") for width in (4, 1, 80)], axis=1)
    yield "Concat of lists of boxes", op("Concat", *[fed(f"1? {count}? 4") for count in (64000, 16000, 4000)], axis=1)
    yield "Slice of 2 columns in 4", op("Slice", fed("200000? 4"), [0], [2], [1])
    yield "Slice of 4 columns in 85", op("Slice", fed("25000? 85"), [0], [4], [1])
    for dtype in "float32", "uint8":
        yield f"Slice by 2, {dtype}", op("Slice", image(3, 640, dtype), [0, 0], [640, 640], [2, 3], [2, 2])
        yield f"RGB to BGR, {dtype}", op("Slice", typed("480? 640? 3", dtype), [-1], [-4], [2], [-1])
        yield f"Mirror, {dtype}", op("Slice", image(3, 480, dtype), [-1], [-481], [3], [-1])
    for block, mode in (2, "DCR"), (2, "CRD"), (3, "CRD"):
        yield f"DepthToSpace {block}, {mode}", op("DepthToSpace", image(36, 128), blocksize=block, mode=mode)
    yield "SpaceToDepth 2", op("SpaceToDepth", image(12, 256), blocksize=2)
    yield "Expand to 3 columns", op("Expand", fed("300000? 1"), [1, 3])
    yield "Tile of 3 columns", op("Tile", fed("100000? 3"), [1, 2])
    for mode in "constant", "edge", "reflect", "wrap":
        for side in 28, 112:
            yield f"Pad {mode}, {side}", op("Pad", image(64, side), [0, 0, 1, 1] * 2, mode=mode)
    yield "Pad reflect, 1-D", op("Pad", fed("1? 1 480000?"), [0, 0, 200] * 2, mode="reflect")
    yield "Pad of pixels", op("Pad", fed("1? 400? 400? 3"), [0, 8, 8, 0] * 2)
    yield "Pad of bytes", op("Pad", image(3, 600, "uint8"), [0, 0, 20, 20] * 2)
    yield "Pad of a fourth channel", op("Pad", fed("200000? 3"), [0, 0, 0, 1])
    yield "Trilu", op("Trilu", fed("700? 700?"))
    yield "Gather of one column", op("Gather", fed("100000? 6"), 4, axis=1)
    yield "Gather of 3 channels", op("Gather", fed("200000? 3"), [2, 1, 0], axis=1)
    yield "Gather from a table of bytes", op("Gather", weights("256", "uint8", 256), fed("500000?", "int32", 256))
    yield "Gather of elements", op("Gather", fed("50000?"), fed("300000?", "int64", 50000))
    yield "Gather of rows of 16", op("Gather", weights("5000 16"), fed("40000?", "int64", 5000))


def products() -> Trials:
    for left, right in [
        ("1? 2048?", "2048? 2048?"),
        ("3? 1024?", "1024? 1024?"),
        ("1? 1024", "1024 1024"),
        ("2048? 2048?", "2048? 1?"),
        ("2048? 1024?", "1024? 3?"),
        ("2048? 2048?", "2048?"),
        ("2048?", "2048? 1000?"),
        ("3? 100000?", "100000? 3?"),
        ("16? 20000?", "20000? 16?"),
        ("100000? 3?", "3? 3?"),
        ("100000? 3", "3 3"),
        ("4 4", "4 100000?"),
        ("1000? 1?", "1? 1000?"),
        ("1000? 2?", "2? 1000?"),
        ("4096? 1? 64?", "4096? 64? 1?"),
        ("512? 1? 64?", "512? 64? 48?"),
        ("512? 48? 64?", "512? 64? 1?"),
        ("20000? 3 3", "20000? 3 1"),
        ("2000? 8 8", "2000? 8 8"),
    ]:
        a, b = fed(left), fed(right)
        yield f"MatMul {label(a, b)}{'' if '?' in left[-1] + right[-1] else ', fixed'}", op("MatMul", a, b)
    for rows in 1, 4:
        yield f"{rows} queries on 20000 rows", op("Gemm", fed(f"{rows}? 384"), fed("20000? 384"), transB=1)
    yield "20000 rows on 1 query", op("Gemm", fed("20000? 384"), fed("1? 384"), transB=1)
    samples = fed("20000? 32?")
    yield "Covariance of 32 features", op("Gemm", samples, samples, transA=1)
    for columns in 1, 2, 5:
        yield f"Linear 256 to {columns}", op("MatMul", fed("4000? 256"), weights(f"256 {columns}"))
    for depth, columns in (1, 128), (4, 4):
        yield f"Linear {depth} to {columns}", op("MatMul", fed(f"10000? {depth}"), weights(f"{depth} {columns}"))
    for left, right in ("300? 400?", "400? 500?"), ("1? 1000?", "1000? 1000?"), ("1000? 1000?", "1000? 1?"):
        a, b = fed(left, "float64"), fed(right, "float64")
        yield f"MatMul {label(a, b)}", op("MatMul", a, b)
    for rows in 1, 200:
        a, b = fed(f"{rows}? 500", "float64"), weights("500 300", "float64")
        yield f"Linear {label(a, b)}", op("Gemm", a, b, weights("300", "float64"))
    a, b = fed("200? 500?", "float64"), fed("300? 500?", "float64")
    yield "Gemm float64, transposed", op("Gemm", a, b, transB=1)


def functions() -> Trials:
    size = "300000?"
    for dtype, names in [
        ("float32", "Exp Erf Sin Tanh Sigmoid Softplus Mish Elu Gelu Round Sign HardSwish IsNaN Reciprocal"),
        ("float64", "Exp Sin Cos Tanh Floor Neg"),
        ("float16", "Exp Tanh Relu"),
    ]:
        for name in names.split():
            yield f"{name} {dtype}", op(name, fed(size, dtype))
    for dtype in "float32", "float64":
        positive = op("Abs", fed(size, dtype))
        yield f"Log {dtype}", op("Log", positive)
        yield f"Pow {dtype}", op("Pow", positive, fed(size, dtype))
        yield f"Pow by a fed 3, {dtype}", op("Pow", fed(size, dtype), op("Add", fed("", dtype, 1), np.array(3, dtype)))
        yield f"Float remainder {dtype}", op("Mod", fed(size, dtype), np.array(0.3, dtype), fmod=1)
    for dtype in "uint8", "int16", "int32", "int64":
        yield f"Add {dtype}", op("Add", typed(size, dtype), typed(size, dtype))
    for dtype in "int32", "int64":
        yield f"Div {dtype}", op("Div", typed(size, dtype), op("Add", typed(size, dtype), np.array(1, dtype)))
        yield f"Pow {dtype}", op("Pow", typed(size, dtype), np.array(3, dtype))
    yield "And", op("And", typed(size, "bool"), typed(size, "bool"))
    yield "Equal of bytes", op("Equal", typed(size, "uint8"), typed(size, "uint8"))
    yield "Where", op("Where", typed(size, "bool"), fed(size), fed(size))
    for source, target in [
        ("float32", "INT64"),
        ("float32", "INT32"),
        ("float32", "BOOL"),
        ("float32", "FLOAT16"),
        ("float64", "FLOAT16"),
        ("float64", "INT64"),
        ("int64", "FLOAT"),
        ("int64", "INT32"),
        ("uint8", "FLOAT"),
    ]:
        yield f"Cast {source} to {target.lower()}", op("Cast", typed(size, source), to=getattr(TensorProto, target))
    yield "Scale of 3 channels, last", op("Mul", fed("100000? 3"), weights("3"))
    yield "Scale of rows of 3", op("Mul", fed("100000? 3"), fed("100000? 1"))
    yield "Scale of rows of 3, dynamic", op("Mul", fed("100000? 3?"), fed("100000? 1"))
    yield "Scale of 7x7 planes", op("Mul", fed("8? 960 7? 7?"), fed("8? 960 1 1"))
    yield "QuantizeLinear", op("QuantizeLinear", fed(size), 0.02, np.uint8(128))


def reductions() -> Trials:
    shapes = [
        ("100000? 3", 1),
        ("100000? 3", 0),
        ("100000? 3?", 0),
        ("3 100000?", 0),
        ("30000? 10", 1),
        ("500? 700?", 0),
    ]
    for shape, axis in [*shapes, ("500? 700?", 1), ("100? 30? 100?", 1), ("3000? 30? 4?", 1)]:
        x = fed(shape)
        where = f"{label(x)}{', fixed' * ('?' not in shape[-1])} along {axis}"
        yield f"ReduceSum {where}", op("ReduceSum", x, [axis])
        yield f"ArgMax {where}", op("ArgMax", x, axis=axis)
        yield f"Softmax {where}", op("Softmax", x, axis=axis)
    for dtype in "float64", "int32", "int64", "uint8":
        for axis in 0, 1:
            yield f"ReduceMax {dtype} along {axis}", op("ReduceMax", typed("500? 700?", dtype), [axis])
    yield "ReduceMax of all", op("ReduceMax", fed("500? 700?"))
    yield "ReduceL2 of 7x7 planes", op("ReduceL2", fed("8? 960 7? 7?"), [2, 3])
    yield "ReduceLogSumExp", op("ReduceLogSumExp", fed("500? 700?"), [1])
    yield "LayerNormalization of 12", op("LayerNormalization", fed("30000? 12"), weights("12"))
    yield "CumSum along rows of 8", op("CumSum", fed("40000? 8"), 1)
    yield "CumSum down columns", op("CumSum", fed("4? 100? 700?"), 1)
    yield "TopK 5 down columns", op("TopK", fed("1000? 256"), [5], results=2, axis=0)
    yield "TopK 10 of float16", op("TopK", fed("4? 50000", "float16"), [10], results=2)
    yield "TopK 2 of 8", op("TopK", fed("8192? 8"), [2], results=2)
    yield "TopK 8 of 64", op("TopK", fed("2048? 64"), [8], results=2)


def resampling() -> Trials:
    for x, scale in (image(64, 40), 2.0), (image(16, 40), 3.0), (image(16, 20), 8.0), (image(3, 320, "uint8"), 2.0):
        yield f"Resize nearest by {scale:g}, {label(x)}", op("Resize", x, None, [1, 1, scale, scale])
    for mode in "nearest", "linear":
        for side, wanted in (1080, 224), (480, 320), (200, 512):
            sizes = [1, 3, wanted, wanted]
            yield f"Resize {mode}, {side} to {wanted}", op("Resize", image(3, side), None, None, sizes, mode=mode)
        for dtype in "float32", "uint8":
            pixels = fed("1? 480? 640? 3", dtype, 256 if dtype == "uint8" else None)
            yield f"Resize {mode} of pixels, {dtype}", op("Resize", pixels, None, None, [1, 300, 300, 3], mode=mode)
        for channels in 3, 32:
            grid = op("Tanh", fed("1? 128? 128? 2"))
            yield f"GridSample {mode}, {channels} channels", op("GridSample", image(channels, 128), grid, mode=mode)
    yield "Resize linear by a half", op("Resize", image(16, 256), None, [1, 1, 0.5, 0.5], mode="linear")
    yield "Resize nearest by 1.5", op("Resize", image(32, 60), None, [1, 1, 1.5, 1.5])
    yield "Resize linear, 1-D", op("Resize", fed("1? 64 1000?"), None, [1, 1, 4.0], mode="linear")


def feature_map(channels: int, side: int) -> Formula:
    """What a cheap convolution leaves, so that each engine has its own layout."""
    return op("Relu", op("Conv", image(3, side), weights(f"{channels} 3 1 1")))


def between_layers() -> Trials:
    def consumed(x: Formula, channels: int) -> Formula:
        return op("GlobalAveragePool", op("Conv", x, weights(f"16 {channels} 1 1")))

    for channels, side in (24, 80), (128, 40):
        x, where = feature_map(channels, side), f"{channels} channels"
        doubled = op("Resize", x, None, [1, 1, 2.0, 2.0])
        larger = feature_map(channels, 2 * side)
        fitted = op("Resize", x, None, None, op("Shape", larger))
        yield f"Resize nearest, {where}", consumed(doubled, channels)
        yield f"Resize nearest and Concat, {where}", consumed(op("Concat", fitted, larger, axis=1), 2 * channels)
        yield f"Resize nearest and Add, {where}", consumed(op("Add", fitted, larger), channels)
        yield f"Resize linear, {where}", consumed(op("Resize", x, None, [1, 1, 2.0, 2.0], mode="linear"), channels)
        yield f"Concat, {where}", consumed(op("Concat", x, op("Sigmoid", x), op("Neg", x), axis=1), 3 * channels)
        halves = op("Concat", [0, 2, channels // 2], op("Shape", x, start=2), axis=0)
        groups = op("Transpose", op("Reshape", x, halves), perm=[0, 2, 1, 3, 4])
        yield f"Channel shuffle, {where}", consumed(op("Reshape", groups, op("Shape", x)), channels)
        yield f"Pad reflect, {where}", consumed(op("Pad", x, [0, 0, 2, 2] * 2, mode="reflect"), channels)
        norm = op("InstanceNormalization", x, weights(str(channels)), weights(str(channels)))
        yield f"InstanceNormalization, {where}", consumed(norm, channels)
        yield f"Softmax of channels, {where}", op("Softmax", x, axis=1)
        yield f"ArgMax of channels, {where}", op("ArgMax", x, axis=1)


def convolution(x: Array, filters: int, window: list[int], group: int = 1, **attributes: Any) -> tuple[str, Formula]:
    kernel = weights(" ".join(map(str, [filters, int(x.shape.split()[1]) // group, *window])))
    pads = [size // 2 for size in window] * 2
    name = f"Conv {label(x, kernel)}" + "".join(f", {key} {value[0]}" for key, value in attributes.items())
    return name, op("Conv", x, kernel, weights(str(filters)), pads=pads, group=group, **attributes)


def windows() -> Trials:
    for channels, side, window, stride in (32, 112, 3, 1), (144, 56, 5, 2), (672, 14, 5, 1), (384, 14, 7, 1):
        yield convolution(image(channels, side), channels, [window] * 2, channels, strides=[stride] * 2)
    yield convolution(image(3, 224), 16, [3, 3], strides=[2, 2])
    yield convolution(image(32, 128), 2, [3, 3])
    yield convolution(image(16, 112), 8, [1, 1])
    yield convolution(image(96, 28), 96, [3, 3], 12)
    yield convolution(image(256, 5), 256, [3, 3])
    yield convolution(image(64, 40), 64, [3, 3], dilations=[6, 6])
    yield convolution(image(64, 56), 64, [3, 3], dilations=[2, 2])
    yield convolution(fed("1? 128 1500?"), 160, [5])
    yield convolution(fed("1? 4 9001?"), 256, [5])
    yield convolution(fed("1? 192 600?"), 192, [15], 192)
    yield convolution(fed("1? 32 12000?"), 32, [5], dilations=[3])
    yield convolution(fed("1? 8 16? 32? 32?"), 8, [3, 3, 3])
    for x, kernel, stride in [
        (image(64, 40), "64 32 2 2", 2),
        (image(32, 96), "32 3 4 4", 2),
        (fed("1? 128 400?"), "128 64 8", 4),
        (fed("1? 32 10? 10? 10?"), "32 16 2 2 2", 2),
    ]:
        strides = [stride] * (len(kernel.split()) - 2)
        yield f"ConvTranspose {label(x, weights(kernel))}", op("ConvTranspose", x, weights(kernel), strides=strides)
    for name in "MaxPool", "AveragePool":
        for x, window, stride in (
            (image(64, 96), 2, 2),
            (image(64, 96), 3, 2),
            (image(192, 28), 3, 1),
            (image(128, 20), 9, 1),
        ):
            attributes = {"kernel_shape": [window] * 2, "strides": [stride] * 2, "pads": [(window - 1) // 2] * 4}
            yield f"{name} {window}/{stride}, {label(x)}", op(name, x, **attributes)
        yield f"{name} 1-D", op(name, fed("4? 64 2000?"), kernel_shape=[4], strides=[4])
    yield "GlobalAveragePool of 7x7", op("GlobalAveragePool", fed("4? 1280 7? 7?"))


FAMILIES: dict[str, Callable[[], Trials]] = {
    family.__name__: family for family in (moves, products, functions, reductions, resampling, between_layers, windows)
}
