"""A cache that `symfuse compile` filled in one place, used in another."""

import os
import platform
import tempfile
from pathlib import Path

import onnx
import pytest

from helpers import open_session, parse, random, run_python
from symfuse import cli

NOBODY, BUILDER = 65534, 12345
needs_root = pytest.mark.skipif(os.geteuid() != 0, reason="only root can become another user")


@pytest.fixture
def image():
    """A folder that every user can reach, as pytest's own are not."""
    with tempfile.TemporaryDirectory() as name:
        os.chmod(name, 0o755)
        model = parse("(float[n, 32] x) => (y) { p = MatMul(x, w) y = Softmax(p) }", {"w": random(32, 48)})
        onnx.save(model, f"{name}/model.onnx")
        yield Path(name)


def fill(image, *more):
    assert cli.main(["compile", str(image / "model.onnx"), "--cache-dir", str(image / "cache"), *more]) == 0


def built_by_another_user(image, **variables):
    script = f"""
import os, warnings, numpy as np, symfuse
model = open("model.onnx", "rb").read()
os.setuid({NOBODY})
with warnings.catch_warnings(record=True) as caught:
    session = symfuse.InferenceSession(model)
    (y,) = session.run(None, dict(x=np.zeros((5, 32), np.float32)))
assert np.allclose(y, 1 / 48)
print(session.summary()["kernels_built"], *(warning.message for warning in caught))
"""
    return run_python("-c", script, cwd=image, env={"SYMFUSE_CACHE_DIR": str(image / "cache"), **variables})


@needs_root
def test_another_user_reads_what_root_compiled(image):
    fill(image)
    assert built_by_another_user(image) == "0\n"


@needs_root
def test_any_other_builder_must_be_named(image):
    fill(image)
    for path in (image / "cache").rglob("*"):
        os.chown(path, BUILDER, -1)
    assert "SYMFUSE_CACHE_OWNER" in built_by_another_user(image)
    assert built_by_another_user(image, SYMFUSE_CACHE_OWNER=str(BUILDER)) == "0\n"
    (image / "cache/kernels").chmod(0o777)
    assert not built_by_another_user(image, SYMFUSE_CACHE_OWNER=str(BUILDER)).startswith("0")


@pytest.mark.skipif(platform.machine() != "x86_64", reason="needs two instruction sets that this machine runs")
def test_it_is_filled_for_several_instruction_sets(image, capsys):
    def built_for_the_baseline():
        options = {"ge.graph_compiler_cache_dir": str(image / "cache"), "instruction_set": "x86-64"}
        session = open_session(str(image / "model.onnx"), options)
        session.run(None, {"x": random(5, 32)})
        return session.summary()["kernels_built"]

    counts = []
    for names in ["x86-64"], ["avx2", "avx512"], ["neon"], ["x86-64", "avx512", "neon"]:
        fill(image, "--instruction-set", *names)
        counts.append(len(list((image / "cache/kernels").glob("*.entry"))))
    assert counts[0] < counts[1] < counts[2] == counts[3]
    assert built_for_the_baseline() == 0
    assert cli.main(["compile", str(image / "model.onnx"), "--instruction-set", "sve"]) == 2
    assert "unknown instruction set 'sve'" in capsys.readouterr().err
