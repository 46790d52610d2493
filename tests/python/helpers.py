"""Builds small models, and compares symfuse's answers with an oracle's.

    model = parse("(float[n, 4] x) => (float[n, 4] y) { y = Relu(x) }")
    session = check(model, {"x": random(3, 4)}, {"x": random(0, 4)})
    check_node("Softmax", random(2, 5), axis=0)

With SYMFUSE_TEST_EVALUATOR=1 these checks run on the primitives' evaluator instead of kernels, which tells a fault
in an operator from one in the compiler. SYMFUSE_TEST_PROVIDER names another provider to run them on.
"""

import os
import subprocess
import sys

import numpy as np
import onnx
import onnx.parser
import pytest
from onnx import helper, numpy_helper

import symfuse
import symfuse.loop

OPSET = 21


def random(*shape, dtype=np.float32, seed=0):
    """Normal floats, small integers or bools, which depend on the shape and the seed alone."""
    generator = np.random.default_rng([seed, *shape])
    kind = np.dtype(dtype).kind
    if kind in "biu":
        return generator.integers(-9 if kind == "i" else 0, 2 if kind == "b" else 10, shape).astype(dtype)
    return generator.standard_normal(shape).astype(dtype)


def _with_header(graph, opset):
    imports = [helper.make_opsetid("", opset)]
    ir_version = max(7, helper.find_min_ir_version_for(imports, ignore_unknown=True))
    imports += [helper.make_opsetid(domain, 1) for domain in sorted({node.domain for node in graph.node} - {""})]
    return helper.make_model(graph, opset_imports=imports, ir_version=ir_version)


def _initializers(constants):
    return [numpy_helper.from_array(np.asarray(value), name) for name, value in (constants or {}).items()]


def parse(text, constants=None, opset=OPSET):
    """A model from onnx.parser's text of a graph. Nodes without a name get that of their first output."""
    graph = onnx.parser.parse_graph("test " + text if text.lstrip().startswith("(") else text)
    graph.initializer.extend(_initializers(constants))
    for node in graph.node:
        node.name = node.name or node.output[0]
    return _with_header(graph, opset)


def make_model(nodes, feed, outputs, constants=None, opset=OPSET, dynamic=True):
    """A model from nodes. Inputs have the types and ranks in `feed`, and its sizes too unless `dynamic`."""

    def declare(name, value):
        if isinstance(value, list):
            return helper.make_tensor_sequence_value_info(name, helper.np_dtype_to_tensor_dtype(value[0].dtype), None)
        shape = [None] * value.ndim if dynamic else value.shape
        return helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(value.dtype), shape)

    inputs = [declare(name, value) for name, value in feed.items()]
    results = [helper.make_empty_tensor_value_info(name) for name in outputs]
    return _with_header(helper.make_graph(nodes, "test", inputs, results, _initializers(constants)), opset)


def open_session(model, options=None, threads=0, provider=None):
    """An InferenceSession for a ModelProto or a path, with symfuse's options from a dict."""
    session_options = symfuse.SessionOptions()
    session_options.intra_op_num_threads = threads
    for key, value in (options or {}).items():
        session_options.add_session_config_entry(key, value)
    provider = provider or os.environ.get("SYMFUSE_TEST_PROVIDER", "CPUExecutionProvider")
    session = symfuse.InferenceSession(_source(model), session_options, [provider])
    assert session.get_providers()[0] == provider
    return session


def _source(model):
    return model.SerializeToString() if isinstance(model, onnx.ModelProto) else os.fspath(model)


def run(session, feed):
    """All outputs of a session or a model."""
    session = session if isinstance(session, symfuse.InferenceSession) else open_session(session)
    return session._run_reference(feed) if os.environ.get("SYMFUSE_TEST_EVALUATOR") else session.run(None, feed)


def open_onnxruntime(model):
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.log_severity_level = 3
    options.intra_op_num_threads = 1
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    return onnxruntime.InferenceSession(_source(model), options, providers=["CPUExecutionProvider"])


def open_reference(model):
    from onnx.reference import ReferenceEvaluator

    return ReferenceEvaluator(model)


def assert_same(got, want, rtol=1e-4, atol=1e-5):
    """Compares arrays, lists of them or None: types and shapes exactly, and floats within the tolerance."""
    if want is None:
        assert got is None
    elif isinstance(want, list | tuple):
        assert isinstance(got, list)
        assert len(got) == len(want)
        for pair in zip(got, want, strict=True):
            assert_same(*pair, rtol, atol)
    else:
        want = np.asarray(want)
        want = want.astype(object) if want.dtype.kind == "U" else want
        assert (got.dtype, got.shape) == (want.dtype, want.shape), f"{got.dtype}{got.shape} != {want.dtype}{want.shape}"
        if "float" in want.dtype.name:
            np.testing.assert_allclose(got.astype(np.float64), want.astype(np.float64), rtol, atol)
        else:
            np.testing.assert_array_equal(got, want)


def kernel_of(session, feed, **options):
    """The session's one kernel with a product, compiled again with these options."""
    (step,) = [step for step in session.profile(feed) if ".contract(" in step.script()]
    exec(step.script(), script := {})
    return symfuse.loop.compile(script["graph"], options)


def relative_error(got, want):
    return float(np.linalg.norm(got.astype(np.float64) - want) / np.linalg.norm(want.astype(np.float64)))


def check(model, *feeds, oracle=open_onnxruntime, options=None, rtol=1e-4, atol=1e-5):
    """Asserts that one session agrees with the oracle (or `open_reference`) on each feed, and returns it."""
    session, expected = open_session(model, options), oracle(model)
    assert feeds
    for feed in feeds:
        assert_same(run(session, feed), expected.run(None, feed), rtol, atol)
    return session


def node_model(op_type, *inputs, outputs=1, constant=(), opset=OPSET, domain="", dynamic=True, **attributes):
    """A model of one node, and its feed. None omits an input, and `constant` lists those that are initializers."""
    names = ["" if value is None else f"x{index}" for index, value in enumerate(inputs)]
    feed = {name: value for name, value in zip(names, inputs, strict=True) if name}
    feed = {name: value if isinstance(value, list) else np.asarray(value) for name, value in feed.items()}
    constants = {names[index]: feed.pop(names[index]) for index in constant}
    results = [f"y{index}" for index in range(outputs)]
    node = helper.make_node(op_type, names, results, name=op_type, domain=domain, **attributes)
    return make_model([node], feed, results, constants, opset, dynamic), feed


def ml_model(op_type, x, outputs=1, version=None, dynamic=True, **attributes):
    """A model of one node of ai.onnx.ml, whose input "x" is like this one."""
    results = [f"y{index}" for index in range(outputs)]
    node = helper.make_node(op_type, ["x"], results, name=op_type, domain="ai.onnx.ml", **attributes)
    model = make_model([node], {"x": x}, results, dynamic=dynamic)
    model.opset_import[1].version = version or (5 if op_type == "TreeEnsemble" else 3)
    return model


def check_node(op_type, *inputs, oracle=open_onnxruntime, options=None, rtol=1e-4, atol=1e-5, **description):
    """`check` on a `node_model`."""
    return check(*node_model(op_type, *inputs, **description), oracle=oracle, options=options, rtol=rtol, atol=atol)


def run_python(*arguments, **keywords):
    """Runs Python in a process of its own that imports this symfuse. Asserts success, and gives what it printed."""
    paths = [os.path.dirname(os.path.dirname(symfuse.__file__)), os.path.dirname(__file__)]
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(paths)} | keywords.pop("env", {})
    done = subprocess.run([sys.executable, *arguments], env=environment, capture_output=True, text=True, **keywords)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def minilm(file="onnx/model.onnx"):
    """The path of one of MiniLM's files, which is downloaded once."""
    from huggingface_hub import hf_hub_download

    return hf_hub_download("Xenova/all-MiniLM-L6-v2", file)


def build_smollm2(folder, precision="fp32", *options):
    """Writes SmolLM2-135M with onnxruntime-genai's builder, whose transformers scripts/setup keeps apart."""
    from huggingface_hub import snapshot_download

    files = ["*.json", "*.txt", "model.safetensors"]
    weights = snapshot_download("HuggingFaceTB/SmolLM2-135M-Instruct", allow_patterns=files)
    builder = ["-m", "onnxruntime_genai.models.builder", "-e", "cpu", "-p", precision, *options]
    packages = {"PYTHONPATH": os.path.join(sys.prefix, "for-genai-builder")}
    run_python(*builder, "-i", weights, "-o", folder, "-c", folder / "cache", env=packages)
    return folder


def check_runs(op_type, runs, compilations=1, oracle=open_onnxruntime, rtol=1e-4, atol=1e-5, **description):
    """`check_node` on several tuples of inputs in one session, which may compile only so often."""
    models, feeds = zip(*(node_model(op_type, *inputs, **description) for inputs in runs), strict=True)
    session = check(models[0], *feeds, oracle=oracle, rtol=rtol, atol=atol)
    assert session.summary()["compilations"] <= compilations, session.summary()["recompile_reasons"]
    return session


def assert_refused(message, op_type, *inputs, **description):
    """Asserts that loading or running a `node_model` gives an error that names the node and matches the pattern."""
    model, feed = node_model(op_type, *inputs, **description)
    with pytest.raises(symfuse.Error, match=f"'{op_type}'.*{message}") as caught:
        run(model, feed)
    assert caught.value.code != "INTERNAL"
