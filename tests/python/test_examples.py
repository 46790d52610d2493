"""The programs under examples/, and the Python and `symfuse` examples of the manual."""

import os
import re
import runpy
import shlex
import subprocess
from pathlib import Path

import numpy as np
import onnx
import pytest

from helpers import minilm, parse, random, run_python

ROOT = Path(__file__).parents[2]
BUILD = ROOT / "build/dev"
# An example after this comment needs a large package, and runs only with --models.
BLOCK = re.compile(r"(<!-- models -->\n)?```(python|sh)\n(.*?)```", re.DOTALL)


def save_model(folder):
    """The manual's `model.onnx`."""
    model = parse("(float[batch, 4] x) => (float[batch, 4] y) { twice = Add(x, x) y = Softmax(twice) }")
    onnx.save(model, folder / "model.onnx")
    np.save(folder / "x.npy", random(3, 4))


def examples(page, large):
    """A page's Python blocks and `symfuse` commands, as the parts of one script."""
    for mark, language, text in BLOCK.findall(page.read_text()):
        if bool(mark) == large and language == "python":
            yield text
        elif bool(mark) == large:
            commands = [shlex.split(line, comments=True) for line in text.splitlines() if line.startswith("symfuse ")]
            yield from (f"import symfuse.cli; assert symfuse.cli.main({words[1:]}) == 0" for words in commands)


SCRIPTS = [
    pytest.param("\n".join(parts), id=page.name + "-large" * large, marks=[pytest.mark.models] * large)
    for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
    for large in (False, True)
    if (parts := list(examples(page, large)))
]


@pytest.mark.parametrize("script", SCRIPTS)
def test_manual(script, tmp_path):
    save_model(tmp_path)
    (tmp_path / "page.py").write_text(script)
    run_python("page.py", cwd=tmp_path)


@pytest.mark.skipif(not (BUILD / "libsymfuse.so").exists(), reason="needs the target symfuse; scripts/test builds it")
def test_cpp_example_outside_the_tree(tmp_path):
    def run(*words):
        return subprocess.run(words, cwd=tmp_path, check=True, stdout=subprocess.PIPE, text=True).stdout

    save_model(tmp_path)
    run("cmake", "--install", BUILD, "--prefix", tmp_path / "prefix")
    run("cmake", "-G", "Ninja", "-S", ROOT / "examples/cpp", "-B", "build", f"-DCMAKE_PREFIX_PATH={tmp_path}/prefix")
    run("cmake", "--build", "build")
    lines = [f"size {size}: y sums to {size}" for size in (2, 5, 64)]
    assert run("build/run_model", "model.onnx").splitlines() == [*lines, "compilations: 1"]


@pytest.mark.models
def test_ray_example(tmp_path):
    example = ROOT / "examples/ray_embeddings.py"
    minilm()
    folder = Path(minilm("tokenizer.json")).parent
    texts = [f"Sentence {number} is {'very ' * (number % 23)}short." for number in range(80)]
    (tmp_path / "texts.txt").write_text("\n".join(texts))
    # Keeps Ray on loopback. Without this file it asks cloud metadata servers where it runs.
    (tmp_path / "ray_bootstrap_config.yaml").write_text("provider: {type: local}")
    local = {"RAY_ADDRESS": "local", "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0", "RAY_USAGE_STATS_ENABLED": "0"}
    environment = local | {"HOME": os.fspath(tmp_path)}
    printed = run_python(example, "texts.txt", "out.npy", "--model", folder, cwd=tmp_path, env=environment, timeout=600)
    assert re.search(r"to warm the cache: [1-9]", printed)
    assert "Kernels built by workers: 0" in printed
    alone = runpy.run_path(example)["Embedder"](folder, os.environ["SYMFUSE_CACHE_DIR"]).embed(texts)
    np.testing.assert_allclose(np.load(tmp_path / "out.npy"), alone, atol=1e-5)
