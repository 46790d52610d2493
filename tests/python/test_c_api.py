"""Programs that were built against ONNX Runtime's headers and linked to its library, run under `symfuse exec`."""

import ctypes
import os
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import TensorProto, helper

import symfuse
from helpers import ml_model, parse, run_python
from mock_drivers import MockCuda, isolated, stubs

ROOT = Path(__file__).parents[2]
HEADERS = ROOT / "build/onnxruntime/include/onnxruntime/core/session"
(OFFICIAL,) = (Path(onnxruntime.__file__).parent / "capi").glob("libonnxruntime.so.*")
FAIL, INVALID_ARGUMENT, NOT_IMPLEMENTED, CANCELED = 1, 2, 9, 12


def models():
    scale = parse(
        """(float[batch, 3] x, float[1] scale) => (float[batch, 3] y, float[batch] total) {
            scaled = Mul(x, scale) y = Add(scaled, bias) total = ReduceSum<keepdims = 0>(y, axes) }""",
        {"scale": np.float32([2]), "bias": np.float32([0, 1, 2]), "axes": np.int64([1])},
    )
    scale.producer_name = "the tests"
    helper.set_model_props(scale, {"sample_rate": "16000"})
    from_map = ml_model("DictVectorizer", np.float32([0]), string_vocabulary=list("abc"))
    floats = helper.make_tensor_type_proto(TensorProto.FLOAT, [])
    from_map.graph.input[0].type.CopyFrom(helper.make_map_type_proto(TensorProto.STRING, floats))
    from_map.graph.output[0].type.CopyFrom(helper.make_tensor_type_proto(TensorProto.FLOAT, [1, 3]))
    zip_map = ml_model("ZipMap", np.zeros((2, 3), np.float32), dynamic=False, classlabels_strings=list("cab"))
    maps = helper.make_sequence_type_proto(helper.make_map_type_proto(TensorProto.STRING, floats))
    zip_map.graph.output[0].type.CopyFrom(maps)
    return {
        "scale": scale,
        "from_map": from_map,
        "zip_map": zip_map,
        "cache": parse(
            """(float[4] past, int64[1] position, float[1] item) => (float[4] present) {
                present = ScatterElements(past, position, item) }"""
        ),
        "four_bits": parse(
            """(int4[5] x) => (float[5] y, int4[5] halved) {
                y = DequantizeLinear(x, one) halved = QuantizeLinear<output_dtype = 22>(y, two) }""",
            {"one": np.float32(1), "two": np.float32(2)},
        ),
        "optional": parse("(optional(float[2]) x) => (optional(float[2]) y) { y = Identity(x) }"),
        "sequence": parse(
            "(seq(float[n]) x) => (seq(float[n]) y, int64 count) { y = SequenceErase(x) count = SequenceLength(x) }"
        ),
        "strings": parse("(string[n] x) => (string[n] y) { y = StringConcat(x, x) }"),
    }


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("c_api")
    for name, model in models().items():
        onnx.save(model, folder / f"{name}.onnx")
    (folder / "libonnxruntime.so.1").symlink_to(OFFICIAL)
    return folder


def build(folder, source):
    program = folder / source.replace(".", "_")
    link = [OFFICIAL, f"-Wl,-rpath,{folder}", "-Wl,--disable-new-dtags", "-pthread"]
    link += ["-Wl,--no-as-needed", "-lstdc++"]  # The dev build uses the shared one, which ASan must see at the start.
    sources = [ROOT / "tests/c_api" / source, "-isystem", HEADERS, "-I", folder]
    subprocess.run(["gcc", "-Wall", "-Werror", "-fsanitize=address", *sources, *link, "-o", program], check=True)
    return program


def on_symfuse(program, **variables):
    return run_python("-m", "symfuse", "exec", "--", program, cwd=program.parent, env=variables)


@pytest.mark.parametrize("source", ["client.c", "client.cpp"])
def test_a_program_prints_the_same(folder, source):
    program = build(folder, source)
    environment = os.environ | {"ASAN_OPTIONS": "detect_leaks=0"}  # Its leaks are not ours to find.
    want = subprocess.run([program], cwd=folder, env=environment, stdout=subprocess.PIPE, text=True, check=True).stdout
    log = folder / f"{source}.log"
    got = on_symfuse(program, LD_DEBUG="files", LD_DEBUG_OUTPUT=str(log))
    assert got.splitlines() == want.splitlines()
    assert len(want.splitlines()) > 20
    loaded = {path for file in folder.glob(f"{log.name}.*") for path in re.findall(r"init: (.*)", file.read_text())}
    assert {os.path.dirname(path) for path in loaded if "libonnxruntime" in path} == {
        os.path.dirname(symfuse.onnxruntime_library())
    }


@pytest.fixture(scope="module")
def misuse(folder):
    table = re.search(r"\nstruct OrtApi \{.*?\n\};", (HEADERS / "onnxruntime_c_api.h").read_text(), re.S)[0]
    with_status = re.findall(r"^  ORT_API2_STATUS\((\w+)", table, re.M)
    without = [f"Release{name}" for name in re.findall(r"^  ORT_CLASS_RELEASE\((\w+)", table, re.M)]
    without += re.findall(r"^  (?:ORT_API_T\([^,]*, *|(?!OrtStatus\*)\w[\w *]*\(ORT_API_CALL\* )(\w+)", table, re.M)
    for file, names in ("with", with_status), ("without", without):
        (folder / f"functions_{file}_a_status.inc").write_text("".join(f"CALL({name})\n" for name in names))
    rows = (line.split("\t") for line in on_symfuse(build(folder, "misuse.c")).splitlines())
    return with_status, {label: (int(code), message) for label, code, message in rows}


def test_every_function_refuses_nulls_or_is_not_in_the_manual(misuse):
    names, statuses = misuse
    listed = set(re.findall(r"`(\w+)`", (ROOT / "docs/c-api.md").read_text().partition("<!-- functions -->")[2]))
    assert len(names) > 300
    for name in set(names) - {"ReleaseAvailableProviders"}:
        code, message = statuses[name]
        if name in listed:
            assert code == INVALID_ARGUMENT
            assert re.fullmatch(rf"symfuse: {name}: argument \d is null", message)
        else:
            assert (code, message) == (NOT_IMPLEMENTED, f"symfuse does not implement {name}")


def test_misuse_gives_a_status_that_names_the_cause(misuse):
    causes = {
        "short data": "24 bytes of elements, but room for only 23",
        "null data": "elements is null",
        "null shape": "sizes is null",
        "negative size": "negative size",
        "unknown type": "31 is no element type",
        "null result": "argument 5 is null",
        "short sizes": "2 sizes, but room for only 1",
        "short text": "5 bytes, but room for only 2",
        "short offsets": "2 offsets, but room for only 1",
        "short element": "3 bytes, but room for only 2",
        "short entry": "6 bytes, but room for only 2",
        "string index": "no string 2 in 2",
        "null string": "item 0 of the strings is null",
        "not strings": "one of float32",
        "element index": "[1, 3] is no index into [2, 3]",
        "not a sequence": "expected a sequence or a map",
        "mixed sequence": "all of one type",
        "float keys": "int64 or string keys",
        "input index": "the index is 1, but there are 1",
        "null input": "item 0 of the inputs is null",
        "null name": "item 0 of the input names is null",
        "input twice": "'x' is given twice",
        "no input": "input 'x'",
        "no output": "no output",
        "short output": "[1, 3]",
        "output of strings": "output 'y': it is float32[2, 3], but its buffer is",
        "null callback": "callback is null",
        "nothing bound": "no output",
        "unknown binding": "no input named 'z'",
    }
    expected = {label: (INVALID_ARGUMENT, cause) for label, cause in causes.items()} | {
        "vast shape": (FAIL, "overflows"),
        "device data": (NOT_IMPLEMENTED, "'Hip'"),
        "a provider": (NOT_IMPLEMENTED, "'QNN'"),
        "a refused entry": (NOT_IMPLEMENTED, "session.load_model_format"),
        "a later slot": (NOT_IMPLEMENTED, "function 914 of OrtApi"),
        "another table": (NOT_IMPLEMENTED, "OrtCompileApi"),
        "canceled": (CANCELED, "cancellation flag"),
        "the log": (2, "state id: the option 'enable_autofus' is unknown"),
    }
    statuses = misuse[1]
    wrong = {
        label: statuses[label]
        for label, (code, cause) in expected.items()
        if statuses[label][0] != code or cause not in statuses[label][1]
    }
    assert not wrong


@isolated
def keep_a_cache(model):
    cuda, loader = MockCuda(devices=2), symfuse.onnxruntime_library()
    ctypes.CDLL(loader, ctypes.RTLD_GLOBAL)
    source = (ROOT / "tests/c_api/device.c").read_text()
    client = stubs.build(source, "gcc", "-Wall", "-Werror", "-isystem", HEADERS, "-I", ROOT / "tests/c_api", "-xc")
    client.keep_a_cache(model.encode(), b"OpenCL", b"OpenCL", 0, 0)
    for way in range(4):
        client.keep_a_cache(model.encode(), b"CUDA", b"Cuda", 1, way)
    assert (cuda.calls["context 0"], cuda.calls["context 1"], cuda.calls["synchronize 1"]) == (0, 1, 8)


def test_a_program_keeps_its_cache_on_the_device_that_it_names(folder):
    keep_a_cache(model=folder / "cache.onnx")


def test_the_manual_lists_what_the_code_defines():
    subprocess.run([sys.executable, ROOT / "scripts/c_api_table.py", "--check"], check=True)


def test_the_libraries_export_nothing_of_llvm():
    def exported(path):
        lines = subprocess.check_output(["nm", "--dynamic", "--defined-only", "--demangle", path], text=True)
        return {line.split(maxsplit=2)[2] for line in lines.splitlines() if "VERS_" not in line}

    appending = {f"OrtSessionOptionsAppendExecutionProvider_{name}" for name in ("CPU", "CUDA")}
    assert exported(symfuse.onnxruntime_library()) == {"OrtGetApiBase", *appending}
    assert not [name for name in exported(symfuse._native.__file__) if re.match(r"llvm::|LLVM", name)]
    assert ctypes.CDLL(symfuse.onnxruntime_library()).OrtGetApiBase() != 0
