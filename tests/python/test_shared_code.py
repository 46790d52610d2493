"""Kernels that differ only in sizes, strides or offsets are compiled once, and common routines not at all."""

import platform

import numpy as np
import pytest
from onnx.helper import make_node

from helpers import assert_same, make_model, open_onnxruntime, open_session, random, run

WIDTHS = (64, 65, 80, 111, 128, 200)


def scaled_rows(width):
    nodes = [make_node("Mul", [f"x{width}", f"w{width}"], [f"y{width}"])]
    return nodes, (5, width), {f"w{width}": random(width)}


def column_sums(width):
    return [make_node("ReduceSum", [f"x{width}", "axis"], [f"y{width}"])], (2, 37, width), {"axis": [1]}


def layer(width):
    nodes = [
        make_node("MatMul", [f"x{width}", f"w{width}"], [f"p{width}"]),
        make_node("Tanh", [f"p{width}"], [f"y{width}"]),
    ]
    return nodes, (7, width), {f"w{width}": random(width, width + 100) / 16}


def side_by_side(branch, widths):
    nodes, shapes, constants = zip(*map(branch, widths), strict=True)
    feed = {f"x{width}": random(*shape, seed=width) for width, shape in zip(widths, shapes, strict=True)}
    constants = {name: value for each in constants for name, value in each.items()}
    model = make_model([node for each in nodes for node in each], feed, [f"y{width}" for width in widths], constants)
    for port, width in zip(model.graph.input, widths, strict=True):
        port.type.tensor_type.shape.dim[-1].dim_value = width
    return model, feed


@pytest.mark.skipif(platform.machine() != "x86_64", reason="code is shared on x86-64 only")
@pytest.mark.parametrize("branch", [scaled_rows, column_sums, layer])
def test_branches_of_many_widths_share_code_and_keep_their_results(branch, tmp_path):
    def run_widths(widths, cache=""):
        model, feed = side_by_side(branch, widths)
        session = open_session(model, {"ge.graph_compiler_cache_dir": cache}, provider="CPUExecutionProvider")
        results = run(session, feed)
        assert_same(results, open_onnxruntime(model).run(None, feed), atol=1e-4)
        return results, session.summary()["kernels_built"]

    together, built = run_widths(WIDTHS, str(tmp_path))
    for k in 0, 3:
        (alone,), built_alone = run_widths(WIDTHS[k : k + 1])
        assert built <= built_alone + 3
        np.testing.assert_array_equal(alone, together[k])
        # The entry of one kernel serves without the others that it was compiled with.
        (cached,), built_again = run_widths(WIDTHS[k : k + 1], str(tmp_path))
        assert built_again == 0
        np.testing.assert_array_equal(cached, together[k])


@pytest.mark.skipif(platform.machine() != "x86_64", reason="a cross build has no prebuilt routines")
@pytest.mark.parametrize(
    ("operator", "shape", "weights"), [("MatMul", (5, 96), (96, 200)), ("Conv", (1, 16, 9, 9), (64, 16, 3, 3))]
)
def test_the_routines_of_float_products_come_with_the_library(operator, shape, weights, tmp_path):
    feed = {"x": random(*shape)}
    model = make_model([make_node(operator, ["x", "w"], ["y"])], feed, ["y"], {"w": random(*weights)})
    session = open_session(model, {"ge.graph_compiler_cache_dir": str(tmp_path)}, provider="CPUExecutionProvider")
    assert_same(run(session, feed), open_onnxruntime(model).run(None, feed), atol=1e-4)
    entries = [path.read_bytes() for path in tmp_path.rglob("*.entry")]
    assert entries
    assert not any(b"block_" in entry or b"transpose" in entry for entry in entries)
