"""ONNX Runtime's habits that concern a whole process: signals, forks, children, seeds, files and its own tools."""

import inspect
import json

import numpy as np
import onnx
import pytest

from helpers import assert_same, minilm, open_onnxruntime, open_session, parse, random, run_python
from symfuse import _native

HIDE_ONNXRUNTIME = """
import importlib.machinery
find = importlib.machinery.PathFinder.find_spec
def find_all_but_the_package(name, *rest):
    spec = find(name, *rest)
    return None if name == "onnxruntime" and spec and "_for_children" not in spec.origin else spec
importlib.machinery.PathFinder.find_spec = find_all_but_the_package
"""
ENDLESS = """
import os, signal, threading, time, numpy as np, symfuse, helpers
model = helpers.parse('''(float[1] x, int64 trips) => (float[1] y) {
    y = Loop(trips, "", x) <body = body (int64 i, bool go, float[1] a) => (bool more, float[1] b) {
        more = Identity(go) b = Neg(a) }> }''').SerializeToString()
short, endless = ({"x": np.ones(1, np.float32), "trips": np.array(trips)} for trips in (3, 2**62))
"""
with_and_without = pytest.mark.parametrize("before", ["", HIDE_ONNXRUNTIME], ids=["installed", "absent"])


def test_ctrl_c_stops_a_loop():
    script = f"""{ENDLESS}
signal.signal(signal.SIGINT, signal.default_int_handler)
session, graphs = symfuse.InferenceSession(model), symfuse.Session()
graphs.add_graph(1, model)
for run in (lambda feed: session.run(None, feed)), (lambda feed: graphs.run_graph(1, feed)), session.compile:
    run(short)
    try:
        threading.Timer(0.05, os.kill, (os.getpid(), signal.SIGINT)).start()
        run(endless)
    except KeyboardInterrupt:
        print(session.run(None, short)[0][0])
"""
    assert run_python("-c", script, timeout=50).split() == ["-1.0"] * 3


def test_a_fork_passes_a_run_that_goes_on():
    script = f"""{ENDLESS}
graphs = symfuse.Session()
graphs.add_graph(1, model)
graphs.run_graph(1, short)
thread = threading.Thread(target=graphs.run_graph, args=(1, endless), daemon=True)
thread.start()
time.sleep(0.05)
if (child := os.fork()) == 0:
    (y,) = graphs.run_graph(1, short)
    graphs.remove_graph(1)
    os._exit(int(y[0] != -1))
print(os.waitpid(child, 0)[1], thread.is_alive(), flush=True)
os._exit(0)
"""
    assert run_python("-c", script, timeout=50).split() == ["0", "True"]


def test_a_fork_that_waits_leaves_other_threads_running():
    # Without AutoFuse a run keeps the fork waiting, until a third thread ends it.
    script = f"""{ENDLESS}
settings, options = symfuse.SessionOptions(), symfuse.RunOptions()
settings.add_session_config_entry("enable_autofuse", "false")
session = symfuse.InferenceSession(model, settings)
session.run(None, short)
session.run_async(None, endless, lambda *result: None, None, options)
time.sleep(0.05)
threading.Timer(0.2, setattr, (options, "terminate", True)).start()
if (child := os.fork()) == 0:
    os._exit(int(session.run(None, short)[0][0] != -1))
print(os.waitpid(child, 0)[1])
"""
    assert run_python("-c", script, timeout=50) == "0\n"


@pytest.mark.parametrize("engine", ["symfuse", "onnxruntime"])
def test_set_seed(engine):
    script = f"""
import json, numpy as np, helpers, {engine} as ort
model = helpers.parse("(float[n] x) => (a, b, c) {{ a = RandomNormalLike(x) b = RandomNormalLike(x) "
                      "c = RandomNormalLike<seed = 5.0>(x) }}").SerializeToString()
def draw(seed):
    ort.set_seed(seed)
    session = ort.InferenceSession(model)
    return [np.array(session.run(None, dict(x=np.zeros(4, np.float32)))).tolist() for _ in range(2)]
print(json.dumps([draw(1), draw(1), draw(7)]))
"""
    first, again, other = np.array(json.loads(run_python("-c", script)))  # By run, and then by output.
    assert (first == again).all()
    assert (first[:, 2] == other[:, 2]).all()
    assert not (first[:, :2] == other[:, :2]).any()
    assert not (first[0] == first[1]).any()
    assert not (first[:, 0] == first[:, 1]).any()


@with_and_without
def test_children_keep_the_replacement(tmp_path, before):
    (tmp_path / "main.py").write_text(f"""{before}
import multiprocessing, subprocess, sys

def report():
    from onnxruntime.capi.onnxruntime_pybind11_state import Fail
    import onnxruntime
    print(onnxruntime.InferenceSession.__module__, Fail.__module__, flush=True)

if __name__ == "__main__":
    import symfuse
    symfuse.replace_onnxruntime()
    for method in "spawn", "forkserver":
        child = multiprocessing.get_context(method).Process(target=report)
        child.start()
        child.join()
    subprocess.run([sys.executable, "-c", "import main; main.report()"])
""")
    assert [name.partition(".")[0] for name in run_python("main.py", cwd=tmp_path).split()] == ["symfuse"] * 6


@with_and_without
def test_every_name_of_the_package_is_there(before):
    import onnxruntime

    names = [name for name, value in vars(onnxruntime).items() if name[0] != "_" and not inspect.ismodule(value)]
    names = sorted({*names, "capi"} - {"import_capi_exception"})
    classes = ["InferenceSession", "IOBinding", "OrtArenaCfg", "OrtDevice", "OrtValue", "RunOptions", "SessionOptions"]
    names += [f"{owner}.{name}" for owner in classes for name in dir(getattr(onnxruntime, owner)) if name[0] != "_"]
    state = vars(onnxruntime.capi.onnxruntime_pybind11_state)
    exceptions = [name for name, value in state.items() if isinstance(value, type) and issubclass(value, Exception)]
    script = f"""{before}
import operator, symfuse
symfuse.replace_onnxruntime()
import onnxruntime, onnxruntime.backend
operator.attrgetter(*{names})(onnxruntime)
state = onnxruntime.capi.onnxruntime_pybind11_state
assert all(issubclass(getattr(state, name), symfuse.Error) for name in {exceptions})
assert onnxruntime.capi._pybind_state.set_seed is onnxruntime.set_seed is symfuse.set_seed
assert (type(state.quantize_matmul_4bits).__name__ == "_Refused") == {bool(before)}  # The real one stays.
print(onnxruntime.backend.supports_device("CPU"))
"""
    assert run_python("-c", script) == "True\n"


def test_the_real_classes_go_on_working():
    script = """
import numpy as np, helpers, symfuse
from onnxruntime import InferenceSession, OrtValue
symfuse.replace_onnxruntime()
session = InferenceSession(helpers.parse("(float[1] x) => (y) { y = Neg(x) }").SerializeToString())
binding = session.io_binding()
binding.bind_ortvalue_input("x", OrtValue.ortvalue_from_numpy(np.ones(1, np.float32)))
binding.bind_output("y")
session.run_with_iobinding(binding)
print(binding.get_outputs()[0].numpy())
"""
    assert run_python("-c", script) == "[-1.]\n"


def product(seed):
    return parse("(float[n, 600] x) => (float[n, 600] y) { y = MatMul(x, w) }", {"w": random(600, 600, seed=seed) / 25})


def test_quantization_tools_run_on_symfuse(tmp_path):
    onnx.save(product(0), tmp_path / "model.onnx")
    script = """
import logging, onnx, symfuse
symfuse.replace_onnxruntime()
from onnxruntime.quantization import quant_pre_process, quantize_dynamic
logging.getLogger("onnxruntime.quantization.shape_inference").error = print
for name, source in ("path", "model.onnx"), ("proto", onnx.load("model.onnx")):
    quant_pre_process(source, f"{name}.onnx", skip_symbolic_shape=True)
quantize_dynamic("proto.onnx", "quantized.onnx")
"""
    assert run_python("-c", script, cwd=tmp_path) == ""
    feed = {"x": random(2, 600)}
    want = open_onnxruntime(product(0)).run(None, feed)
    for name, tolerance in ("path", 1e-5), ("proto", 1e-5), ("quantized", 0.2):
        assert_same(open_session(tmp_path / f"{name}.onnx").run(None, feed), want, atol=tolerance)


@pytest.mark.models
def test_the_transformer_optimizer_runs_on_symfuse(tmp_path):
    script = f"""
import symfuse
symfuse.replace_onnxruntime()
from onnxruntime.transformers.optimizer import optimize_model
model = optimize_model({minilm()!r}, "bert", num_heads=12, hidden_size=384, opt_level=1)
model.save_model_to_file("fused.onnx")
print(model.get_fused_operator_statistics()["Attention"])
"""
    assert run_python("-c", script, cwd=tmp_path) == "6\n"
    ids = np.arange(100, 124).reshape(2, 12)
    feed = {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": np.zeros_like(ids)}
    assert_same(open_session(tmp_path / "fused.onnx").run(None, feed), open_onnxruntime(minilm()).run(None, feed))


def test_the_native_module_stands_alone():
    script = f"""
import importlib.util, sys
spec = importlib.util.spec_from_file_location("_native", {_native.__file__!r})
spec.loader.exec_module(native := importlib.util.module_from_spec(spec))
print(len(native.operators()) > 0, [name for name in sys.modules if name.startswith("symfuse")])
"""
    assert run_python("-c", script) == "True []\n"


@pytest.mark.parametrize("engine, folder", [("onnxruntime", "."), ("symfuse", "."), ("symfuse", "absent")])
def test_a_session_does_not_depend_on_its_file(tmp_path, engine, folder):
    for name, seed in ("model", 0), ("next", 1):
        onnx.save(product(seed), tmp_path / f"{name}.onnx")
    script = f"""
import os, shutil, helpers, {engine} as ort
x, w = helpers.random(2, 600), helpers.random(600, 600) / 25
early, late = ort.InferenceSession("model.onnx"), ort.InferenceSession("model.onnx")
early.run(None, dict(x=x))
shutil.copyfile("next.onnx", "model.onnx")
helpers.assert_same(early.run(None, dict(x=x)), [x @ w], atol=1e-4)
os.truncate("model.onnx", 0)
helpers.assert_same(late.run(None, dict(x=x)), [x @ w], atol=1e-4)
print(*sorted(os.listdir()))
"""
    assert run_python("-c", script, cwd=tmp_path, env={"TMPDIR": folder}) == "model.onnx next.onnx\n"


@pytest.mark.parametrize(
    "before, after",
    [
        ("file = open('model.onnx', 'r+b', 0)", "file.write(bytes(1 << 20))"),
        ("", "subprocess.run(['cp', 'next.onnx', 'model.onnx'], check=True)"),
        ("", "os.fork() and os._exit(os.wait()[1] != 0); shutil.copyfile('next.onnx', 'model.onnx')"),
        ("signal.signal(signal.SIGURG, lambda *_: os._exit(1))", "shutil.copyfile('next.onnx', 'model.onnx')"),
        ("symfuse.InferenceSession('model.onnx')", "os.truncate('model.onnx', 0)"),
    ],
    ids=["open beforehand", "another process", "in a child", "with a handler", "after another session"],
)
def test_however_its_file_is_overwritten(tmp_path, before, after):
    for name, seed in ("model", 0), ("next", 1):
        onnx.save(product(seed), tmp_path / f"{name}.onnx")
    np.save(tmp_path / "w.npy", random(600, 600) / 25)
    script = f"""
import os, shutil, signal, subprocess, numpy as np, symfuse
{before}
session = symfuse.InferenceSession("model.onnx")
{after}
print(np.array_equal(session.run(None, dict(x=np.eye(2, 600, dtype=np.float32)))[0], np.load("w.npy")[:2]))
"""
    assert run_python("-c", script, cwd=tmp_path, timeout=30) == "True\n"
