"""Unmodified libraries give the same results after replace_onnxruntime()."""

import json

import numpy as np
import pytest

import clients
from helpers import run_python


@pytest.mark.models
@pytest.mark.parametrize("library", clients.LIBRARIES)
def test_same_results(library):
    engines = ["symfuse", "onnxruntime"]
    got, want = (json.loads(run_python(clients.__file__, library, engine).splitlines()[-1]) for engine in engines)
    assert [got["engine"], want["engine"]] == engines
    assert got["exact"] == want["exact"]
    assert np.ptp(want["close"]) > 0
    np.testing.assert_allclose(got["close"], want["close"], atol=1e-4)
