"""Unmodified libraries give the same results after replace_onnxruntime(), or under `symfuse exec`."""

import json
import os
import sys
from importlib import metadata

import numpy as np
import pytest

import c_api_clients
import clients
import symfuse
from helpers import build_smollm2, run_python


@pytest.mark.models
@pytest.mark.parametrize("library", clients.LIBRARIES)
def test_same_results(library):
    engines = ["symfuse", "onnxruntime"]
    got, want = (json.loads(run_python(clients.__file__, library, engine).splitlines()[-1]) for engine in engines)
    assert [got["engine"], want["engine"]] == engines
    assert got["exact"] == want["exact"]
    assert np.ptp(want["close"]) > 0
    np.testing.assert_allclose(got["close"], want["close"], atol=1e-4)


def check_c_api_client(client, model):
    command = [c_api_clients.__file__, client, model]
    got, want = (
        json.loads(run_python(*before, *command).splitlines()[-1])
        for before in (["-m", "symfuse", "exec", "--", sys.executable], [])
    )
    assert {os.path.dirname(path) for path in got["libraries"]} == {os.path.dirname(symfuse.onnxruntime_library())}
    assert not set(got["libraries"]) & set(want["libraries"])
    assert got["result"] == want["result"]
    assert len(set(want["result"])) > 1


@pytest.mark.models
def test_sherpa_onnx_finds_the_same_speech():
    check_c_api_client("sherpa", metadata.distribution("silero-vad").locate_file("silero_vad/data/silero_vad.onnx"))


@pytest.mark.models
def test_onnxruntime_genai_gives_the_same_greedy_tokens(tmp_path):
    check_c_api_client("genai", build_smollm2(tmp_path))
