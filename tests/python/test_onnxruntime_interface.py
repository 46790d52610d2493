"""The parts of ONNX Runtime's Python interface that libraries use."""

import json
import pickle
import queue

import numpy as np
import onnx
import pytest

import symfuse
import symfuse.backend
from helpers import assert_same, open_onnxruntime, open_session, parse, random, run_python

CPU = "CPUExecutionProvider"
X = random(3, 4)
WANT = [np.maximum(X + 1, 0), X + 1 > 0]


@pytest.fixture(scope="module")
def model():
    model = parse(
        """(float[batch, 4] x, float[4] bias) => (float[batch, 4] y, bool[?, 4] positive)
        { total = Add(x, bias) y = Relu(total) positive = Greater(total, zero) }""",
        {"bias": np.ones(4, np.float32), "zero": np.float32(0)},
    )
    model.producer_name, model.domain, model.model_version, model.doc_string = "maker", "org.example", 7, "About"
    onnx.helper.set_model_props(model, {"character": "a\nb"})
    return model


@pytest.fixture(scope="module")
def session(model):
    return open_session(model)


@pytest.fixture
def path(model, tmp_path):
    onnx.save(model, tmp_path / "model.onnx")
    return tmp_path / "model.onnx"


def test_declarations_match_onnxruntime(model, session):
    def declared(session):
        values = session.get_inputs(), session.get_overridable_initializers(), session.get_outputs()[:1]
        fields = "producer_name", "graph_name", "domain", "description", "version", "custom_metadata_map"
        meta = [getattr(session.get_modelmeta(), field) for field in fields]
        return meta, [[(value.name, value.type, value.shape) for value in group] for group in values]

    assert declared(session) == declared(open_onnxruntime(model))
    assert session.get_outputs()[1].shape == [None, 4]


def test_outputs_intermediates_and_initializers_by_name(session):
    assert_same(session.run([], {"x": X}), WANT)
    assert_same(session.run(output_names=("positive", "y"), input_feed={"x": X}), WANT[::-1])
    assert_same(session.run(["total", "y"], {"x": X}), [X + 1, WANT[0]])
    assert_same(session.run(["total"], {"x": X, "bias": X[0]}), [X + X[0]])


def test_providers(path):
    with pytest.warns(UserWarning, match="not available: TensorrtExecutionProvider") as caught:
        session = symfuse.InferenceSession(path, providers=["TensorrtExecutionProvider", (CPU, {"arena": 1})])
    assert caught[0].filename == __file__
    assert session._model_path == str(path)
    assert (session.get_providers(), session.get_provider_options()) == ([CPU], {CPU: {"arena": "1"}})
    session.set_providers([CPU], [{"other": "2"}])
    assert session.get_provider_options() == {CPU: {"other": "2"}}
    assert_same(session.run(None, {"x": X}), WANT)
    assert symfuse.get_available_providers()[-1] == CPU
    for providers, options in (3, None), ([CPU], [{}, {}]), ([3], None), ([CPU], ["text"]):
        with pytest.raises(ValueError, match="expected"):
            symfuse.InferenceSession(path, providers=providers, provider_options=options)


@pytest.mark.filterwarnings("error")
def test_options(path):
    options = symfuse.SessionOptions()
    options.graph_optimization_level = symfuse.GraphOptimizationLevel.ORT_ENABLE_BASIC
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    assert options.get_session_config_entry("session.intra_op.allow_spinning") == "0"
    assert symfuse.InferenceSession(path, options).get_session_options().graph_optimization_level == 1
    options.add_session_config_entry("enable_autofuze", "false")
    with pytest.warns(UserWarning, match="enable_autofuse"):
        symfuse.InferenceSession(path, options)
    symfuse.set_default_logger_severity(3)
    try:
        symfuse.InferenceSession(path, options, ["TensorrtExecutionProvider"])
    finally:
        symfuse.set_default_logger_severity(2)


def test_terminate(session):
    options = symfuse.RunOptions()
    assert_same(session.run(None, {"x": X}, options), WANT)
    options.terminate = True
    with pytest.raises(symfuse.Error, match="terminate"):
        session.run(None, {"x": X}, options)


def test_errors_have_codes_and_pickle(tmp_path):
    for source, code in (tmp_path / "absent", "NOT_FOUND"), (b"no model", "INVALID_GRAPH"), (3, "INVALID_ARGUMENT"):
        with pytest.raises(symfuse.Error) as caught:
            symfuse.InferenceSession(source)
        copy = pickle.loads(pickle.dumps(caught.value))
        assert (type(copy), copy.code, str(copy)) == (type(caught.value), code, str(caught.value))


def test_run_async(session):
    results = queue.Queue()
    session.run_async(["y"], {"x": X}, lambda *result: results.put(result), "good")
    outputs, *rest = results.get(timeout=60)
    assert_same(outputs, WANT[:1])
    assert rest == ["good", ""]
    session.run_async(None, {"x": X[0]}, lambda *result: results.put(result), "bad")
    outputs, data, message = results.get(timeout=60)
    assert (outputs, data) == ([], "bad")
    assert "'x'" in message


def test_exit_waits_for_callbacks_and_import_is_light(path):
    script = f"""
import sys, symfuse
assert not {{"rich", "ml_dtypes", "onnx", "torch"}} & set(sys.modules)
symfuse.InferenceSession({str(path)!r}).run_async(["y"], {{"x": [[1, 2, 3, 4]]}}, lambda y, *_: print(y[0].sum()))
"""
    assert run_python("-c", script) == "14.0\n"


def test_exit_with_runs_on_daemon_threads(path):
    script = f"""
import threading, symfuse
session, started = symfuse.InferenceSession({str(path)!r}), threading.Semaphore(0)
def serve():
    while session.run(None, {{"x": [[1, 2, 3, 4]]}}):
        started.release()
for _ in range(3):
    threading.Thread(target=serve, daemon=True).start()
print(all(started.acquire() for _ in range(50)))
"""
    assert run_python("-c", script) == "True\n"


class Tagged(symfuse.InferenceSession):
    def __init__(self, model, tag):
        super().__init__(model)
        self.tag = tag

    def run(self, *arguments):
        return self.tag, super().run(*arguments)


def test_subclasses_pickle(model, path, monkeypatch):
    monkeypatch.chdir(path.parent)
    pickles = [pickle.dumps(Tagged(source, "tag")) for source in (path.name, model.SerializeToString())]
    monkeypatch.chdir("/")
    for data in pickles:
        tag, outputs = pickle.loads(data).run(None, {"x": X})
        assert tag == "tag"
        assert_same(outputs, WANT)


def test_io_binding(session):
    x, y = X.copy(), np.zeros_like(X)
    binding = session.io_binding()
    binding.bind_input("x", "cpu", 0, np.float32, x.shape, x.ctypes.data)
    binding.bind_output("y", "cpu", 0, onnx.TensorProto.FLOAT, y.shape, y.ctypes.data)
    binding.bind_output("positive")
    session.run_with_iobinding(binding)
    assert_same(binding.copy_outputs_to_cpu(), WANT)
    assert binding.get_outputs()[0].data_ptr() == y.ctypes.data
    x += 1
    session.run_with_iobinding(binding)
    assert_same(y, np.maximum(x + 1, 0))
    binding.bind_cpu_input("x", random(4, 4))
    with pytest.raises(ValueError, match=r"shape \[4, 4\], but its buffer is float32 with shape \[3, 4\]"):
        session.run_with_iobinding(binding)


def test_ort_values(session):
    x = symfuse.OrtValue.ortvalue_from_shape_and_type([3, 4], np.float32)
    x.update_inplace(X)
    assert (x.shape(), x.data_type(), x.element_type(), x.device_name()) == ([3, 4], "tensor(float)", 1, "cpu")
    assert_same([value.numpy() for value in session.run_with_ort_values(None, {"x": x})], WANT)
    assert_same(session.run(None, {"x": x}), WANT)
    assert symfuse.OrtValue.from_dlpack(X).data_ptr() == X.ctypes.data
    assert symfuse.OrtValue.ortvalue_from_numpy(X).data_ptr() == X.ctypes.data


def test_chrome_trace(path, tmp_path):
    options = symfuse.SessionOptions()
    options.enable_profiling, options.profile_file_prefix = True, str(tmp_path / "trace")
    session = symfuse.InferenceSession(path, options)
    assert_same(session.run(None, {"x": X}), WANT)
    with open(session.end_profiling()) as file:
        run, *steps = json.load(file)
    assert [step["args"]["nodes"] for step in steps] == session.summary()["fused_groups"]
    assert all(run["ts"] <= step["ts"] <= step["ts"] + step["dur"] <= run["ts"] + run["dur"] for step in steps)
    assert session.end_profiling() == ""


HIDE_ONNXRUNTIME = """
import importlib.machinery
find = importlib.machinery.PathFinder.find_spec
importlib.machinery.PathFinder.find_spec = lambda name, *rest: None if name == "onnxruntime" else find(name, *rest)
"""


@pytest.mark.parametrize("before", ["", "import onnxruntime", HIDE_ONNXRUNTIME], ids=["installed", "loaded", "absent"])
def test_replace_onnxruntime(path, before):
    script = f"""{before}
import importlib.metadata, importlib.util, symfuse
symfuse.replace_onnxruntime()
symfuse.replace_onnxruntime()
import onnxruntime
from onnxruntime.capi.onnxruntime_pybind11_state import InvalidArgument
assert importlib.util.find_spec("onnxruntime") and importlib.metadata.version("onnxruntime") and onnxruntime.__version__
onnxruntime.disable_telemetry_events()
providers = onnxruntime.get_available_providers()
session = onnxruntime.InferenceSession({str(path)!r}, onnxruntime.SessionOptions(), providers)
try:
    session.run(None, {{}})
except InvalidArgument:
    print(type(session) is symfuse.InferenceSession, session.run(["y"], {{"x": [[1, 2, 3, 4]]}})[0].sum())
"""
    assert run_python("-c", script) == "True 14.0\n"


def test_onnx_backend(model):
    prepared = symfuse.backend.prepare(model)
    for inputs in [X], X, {"x": X}:
        assert_same(list(prepared.run(inputs)), WANT)
    assert_same(symfuse.backend.run_model(model, [X])["positive"], WANT[1])
    assert_same(list(symfuse.backend.run_node(onnx.helper.make_node("Abs", ["x"], ["y"]), [X])), [abs(X)])
    assert symfuse.backend.supports_device("CPU")
    assert not symfuse.backend.supports_device("TPU")
