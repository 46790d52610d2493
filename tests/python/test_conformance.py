"""The ONNX project's operator tests, from the installed onnx package. Each passes, or is refused as unsupported."""

import functools
import re
import warnings
import zlib

import numpy as np
import onnx
import pytest
from onnx import numpy_helper
from onnx.backend.test.loader import load_model_tests

import symfuse
from helpers import assert_same, open_session, run

REFUSED = re.compile(r"image_decoder")
# These expect the very numbers that NumPy's generator drew.
DRAWN = re.compile(r"bernoulli|training_dropout(?!_zero_ratio)")
# The tests' own tolerances fail sound implementations near zero and in 16-bit types.
ROUNDING = {"float32": 1e-5, "float16": 2**-8, "bfloat16": 2**-6}
# Making the cases takes seconds, so they come in shards that need none of it for collection.
SHARDS = 16


@functools.cache
def cases():
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return [case for case in load_model_tests(kind="node") if not DRAWN.search(case.name)]


def plain(value):
    if isinstance(value, onnx.TensorProto):
        return numpy_helper.to_array(value)
    return np.asarray(value) if isinstance(value, np.generic) else value


def assert_conforms(got, want, case):
    if not isinstance(want, np.ndarray) or want.dtype.name not in ROUNDING:
        return assert_same(got, want, case.rtol, case.atol)
    sizes = np.abs(want.astype(np.float64))
    sizes = sizes[np.isfinite(sizes) & (sizes > 0)]
    noise = ROUNDING[want.dtype.name]
    return assert_same(got, want, max(case.rtol, noise), max(case.atol, noise * np.median(sizes) if sizes.size else 0))


def run_case(case):
    session = open_session(case.model, threads=1)
    for inputs, outputs in case.data_sets:
        feed = {declared.name: plain(value) for declared, value in zip(case.model.graph.input, inputs, strict=False)}
        for got, want in zip(run(session, feed), outputs, strict=True):
            assert_conforms(got, plain(want), case)


def fault_of(case):
    try:
        run_case(case)
    except AssertionError as error:
        return f"wrong: {error}"
    except symfuse.Error as error:
        return None if REFUSED.search(case.name) and error.code == "UNSUPPORTED" else f"refused: {error}"
    return "passed, but is listed as refused" if REFUSED.search(case.name) else None


@pytest.mark.parametrize("shard", range(SHARDS))
def test_operator_tests_pass(shard):
    # Cases of one operator share kernels, and so a shard.
    mine = [case for case in cases() if zlib.crc32(case.name.split("_")[1].encode()) % SHARDS == shard]
    faults = [f"{case.name}: {fault}" for case in mine if (fault := fault_of(case))]
    assert mine
    assert not faults, "\n".join(faults)
