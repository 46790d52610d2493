"""What programs expect of ONNX Runtime. A test that takes `ort` runs on symfuse and on ONNX Runtime itself."""

import copy
import gc
import json
import mmap
import os
import pickle
import queue
import threading

import numpy as np
import onnx
import onnxruntime
import pytest

import symfuse
from helpers import assert_same, open_onnxruntime, parse, random

CPU = "CPUExecutionProvider"
X, W, OTHER = random(300), random(300, seed=1), random(300, seed=2)
ADD = "(float[n] x) => (float[n] y) { y = Add(x, w) }"
RELU = "(float[n, 4] x) => (float[n, 4] y) { y = Relu(x) }"
ENDLESS = """(float[1] x, int64 trips) => (float[1] y) {
    y = Loop(trips, "", x) <body = body (int64 i, bool go, float[1] a) => (bool more, float[1] b) {
        more = Identity(go) b = %s(a) }> }"""
FOLDER = "session.model_external_initializers_file_folder_path"
DATA_FILE = "session.optimized_model_external_initializers_file_name"


@pytest.fixture(params=[symfuse, onnxruntime], ids=["symfuse", "onnxruntime"])
def ort(request):
    return request.param


@pytest.fixture
def errors(ort):
    return ort.capi.onnxruntime_pybind11_state


def options_of(ort, entries=None, **fields):
    options = ort.SessionOptions()
    options.intra_op_num_threads = 1
    for name, value in fields.items():
        setattr(options, name, value)
    for key, value in (entries or {}).items():
        options.add_session_config_entry(key, str(value))
    return options


def open_on(ort, model, options=None, **keywords):
    source = model.SerializeToString() if isinstance(model, onnx.ModelProto) else model
    return ort.InferenceSession(source, options or options_of(ort), **keywords)


def result(session, x=X):
    return session.run(None, {"x": x})[0]


def with_external_weights():
    """The initializer points to "w.bin", which is not written."""
    model = parse(ADD, {"w": W})
    onnx.external_data_helper.set_external_data(model.graph.initializer[0], "w.bin")
    model.graph.initializer[0].ClearField("raw_data")
    return model


# Weights from outside the file


@pytest.mark.parametrize("inputs", ["float[n] x", "float[n] x, float[300] w"])
def test_add_initializer(ort, inputs):
    options, value = options_of(ort), ort.OrtValue.ortvalue_from_numpy(OTHER)
    options.add_initializer("w", value)
    options.add_initializer("of another model", value)
    assert_same(result(open_on(ort, parse(ADD.replace("float[n] x", inputs), {"w": W}), options)), X + OTHER)
    with pytest.raises(RuntimeError, match="already been added"):
        options.add_initializer("w", value)


def test_external_initializers(ort, errors):
    def opened(name, array):
        options, value = options_of(ort), ort.OrtValue.ortvalue_from_numpy(array)
        options.add_external_initializers([name], [value])
        return open_on(ort, with_external_weights(), options)

    weights = OTHER.copy()
    session = opened("w", weights)
    weights[:] = 0
    assert_same(result(session), X + OTHER)
    for name, array in ("v", OTHER), ("w", OTHER[:1]), ("w", OTHER.astype(np.float64)):
        with pytest.raises(errors.Fail):
            opened(name, array)


def test_external_files_in_memory(ort, errors):
    options = options_of(ort)
    with mmap.mmap(-1, W.nbytes) as buffer:
        buffer.write(OTHER.tobytes())
        options.add_external_initializers_from_files_in_memory(["./w.bin"], [buffer], [W.nbytes])
        session = open_on(ort, with_external_weights(), options)
    assert_same(result(session), X + OTHER)
    options = options_of(ort)
    options.add_external_initializers_from_files_in_memory(["w.bin"], [OTHER], [8])
    with pytest.raises(errors.Fail):
        open_on(ort, with_external_weights(), options)


def test_folder_of_external_data(ort, errors, tmp_path):
    OTHER.tofile(tmp_path / "w.bin")
    assert_same(result(open_on(ort, with_external_weights(), options_of(ort, {FOLDER: tmp_path}))), X + OTHER)
    with pytest.raises(errors.Fail):
        open_on(ort, with_external_weights(), options_of(ort, {FOLDER: tmp_path / "absent"}))


def test_weights_that_find_no_place_are_refused():
    constant = parse("(float[n] x) => (float[n] y) { w = Constant<value = float[1] {2}>() y = Add(x, w) }")
    for model, method, name, message in (
        (parse(ADD, {"w": W}), "add_initializer", "w", r"'w': it is float32\[300\], but .* is float32\[1\]"),
        (constant, "add_initializer", "w", "'w' is a sparse initializer or a Constant node"),
        (constant, "add_external_initializers", ["v"], "no initializer named 'v'"),
    ):
        options, value = symfuse.SessionOptions(), symfuse.OrtValue.ortvalue_from_numpy(W[:1])
        getattr(options, method)(name, value if isinstance(name, str) else [value])
        with pytest.raises(symfuse.Error, match=message):
            open_on(symfuse, model, options)
    with pytest.raises(ValueError, match="has 4 bytes, not 5"):
        options.add_external_initializers_from_files_in_memory(["w.bin"], [b"1234"], [5])


def test_a_pickled_session_keeps_given_weights():
    options = symfuse.SessionOptions()
    options.add_initializer("w", symfuse.OrtValue.ortvalue_from_numpy(OTHER))
    assert_same(result(pickle.loads(pickle.dumps(open_on(symfuse, with_external_weights(), options)))), X + OTHER)


# The saved model


@pytest.mark.parametrize("data_file", ["", "weights.data"])
def test_optimized_model(ort, tmp_path, data_file):
    path = tmp_path / "saved.onnx"
    options = options_of(ort, {DATA_FILE: data_file} if data_file else {}, optimized_model_filepath=str(path))
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_ENABLE_BASIC
    value = ort.OrtValue.ortvalue_from_numpy(OTHER)
    options.add_external_initializers(["w"], [value])
    options.add_free_dimension_override_by_name("n", 300)
    open_on(ort, with_external_weights(), options)
    assert set(os.listdir(tmp_path)) == {"saved.onnx", data_file} - {""}
    onnx.checker.check_model(path, full_check=True)
    session = open_onnxruntime(path)
    assert_same(result(session), X + OTHER)
    assert session.get_inputs()[0].shape == [300]


@pytest.mark.parametrize("data_file", ["", "weights.data"])
def test_the_saved_model_needs_nothing_of_the_original(tmp_path, data_file):
    model = parse(
        """(float[n] x, bool flag, float scale) => (float[n] y, float[5] z, string[2] t) {
            y = If(flag) <then_branch = yes () => (float[n] a) { a = Add(x, inner) },
                          else_branch = no () => (float[n] b) { b = Mul(x, w) }>
            z = DequantizeLinear(narrow, scale) t = Identity(texts) }""",
        {"w": W, "texts": np.array(["a", ""], object)},
    )
    model.graph.node[0].attribute[0].g.initializer.append(onnx.numpy_helper.from_array(OTHER, "inner"))
    model.graph.initializer.append(onnx.helper.make_tensor("narrow", onnx.TensorProto.INT4, [5], b"\x21\xf8\x07", True))
    want = open_onnxruntime(model)
    (tmp_path / "in").mkdir()
    onnx.save(model, tmp_path / "in/model.onnx", save_as_external_data=True, location="w.bin", size_threshold=0)
    options = options_of(symfuse, {DATA_FILE: data_file}, optimized_model_filepath=tmp_path / "saved.onnx")
    open_on(symfuse, tmp_path / "in/model.onnx", options)
    options = options_of(symfuse, {DATA_FILE: "w.bin"}, optimized_model_filepath=tmp_path / "in/other.onnx")
    with pytest.raises(symfuse.Error, match="holds the weights of the original"):
        open_on(symfuse, tmp_path / "in/model.onnx", options)
    assert sorted(os.listdir(tmp_path / "in")) == ["model.onnx", "w.bin"]
    (tmp_path / "in/w.bin").unlink()
    onnx.checker.check_model(tmp_path / "saved.onnx", full_check=True)
    for flag in True, False:
        feed = {"x": X, "flag": np.array(flag), "scale": np.array(2, np.float32)}
        assert_same(open_onnxruntime(tmp_path / "saved.onnx").run(None, feed), want.run(None, feed))


def test_a_model_that_cannot_be_saved(ort, errors, tmp_path):
    with pytest.raises(errors.InvalidArgument):
        open_on(ort, parse(RELU), options_of(ort, optimized_model_filepath=str(tmp_path / "absent/saved.onnx")))


# Options


def test_free_dimension_overrides(ort, errors):
    by_name, by_denotation, model = options_of(ort), options_of(ort), parse(RELU)
    model.graph.input[0].type.tensor_type.shape.dim[0].denotation = "DATA_BATCH"
    by_name.add_free_dimension_override_by_name("n", 3)
    by_denotation.add_free_dimension_override_by_denotation("data_batch", 3)
    for options in by_name, by_denotation:
        session = open_on(ort, model, options)
        assert [session.get_inputs()[0].shape, session.get_outputs()[0].shape] == [[3, 4], [3, 4]]
        assert result(session, random(3, 4)).shape == (3, 4)
        with pytest.raises(errors.InvalidArgument):
            result(session, random(2, 4))
    model.graph.input[0].type.tensor_type.shape.dim[1].denotation = "DATA_BATCH"
    with pytest.raises(errors.InvalidArgument):
        open_on(ort, model, by_denotation)


def test_disable_cpu_fallback(ort, errors):
    options = options_of(ort, {"session.disable_cpu_ep_fallback": 1})
    with pytest.raises(errors.Fail, match="CPU"):
        open_on(ort, parse(RELU), options)
    with pytest.raises(errors.InvalidArgument, match="CPU"):
        open_on(ort, parse(RELU), options, providers=[CPU])
    with pytest.warns(UserWarning, match="Tensorrt"), pytest.raises(errors.Fail, match="CPU"):
        open_on(ort, parse(RELU), options, providers=["TensorrtExecutionProvider"])
    open_on(ort, parse(RELU), options_of(ort, {"session.disable_cpu_ep_fallback": 0}))


def test_negative_thread_count_and_one_provider_as_text(ort, recwarn):
    session = open_on(ort, parse(ADD, {"w": W}), options_of(ort, intra_op_num_threads=-1), providers=CPU)
    assert session.get_providers() == [CPU]
    assert_same(result(session), X + W)


def test_providers_in_the_options(ort):
    options = options_of(ort)
    assert not options.has_providers()
    options.add_provider_for_devices([device for device in ort.get_ep_devices() if device.ep_name == CPU], {})
    assert options.has_providers()
    assert open_on(ort, parse(RELU), options).get_providers() == [CPU]


def test_a_misspelt_attribute_is_told_of():
    with pytest.warns(UserWarning, match="SessionOptions has no attribute 'intra_op_threads'"):
        open_on(symfuse, parse(RELU), options_of(symfuse, intra_op_threads=1))


def test_load_cancellation(ort, errors):
    options = options_of(ort)
    options.set_load_cancellation_flag(True)
    with pytest.raises(errors.ModelLoadCanceled):
        open_on(ort, parse(RELU), options)


def test_profile_without_end_profiling(ort, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    session = open_on(ort, parse(RELU), options_of(ort, enable_profiling=True, profile_file_prefix="trace"))
    result(session, random(3, 4))
    monkeypatch.chdir("/")
    del session
    gc.collect()
    (path,) = tmp_path.glob("trace_*.json")
    assert "model_run" in [event["name"] for event in json.loads(path.read_text())]


@pytest.mark.parametrize(
    "key, value",
    [
        ("ep.context_enable", "1"),
        ("session.collect_node_memory_stats_to_file", "stats.csv"),
        ("session.gqa_value_layout", "BNHS"),
        ("session.optimized_model_filepath", "model.ort"),
        ("session.save_model_format", "ORT"),
        ("session.strict_shape_type_inference", "1"),
    ],
)
def test_entries_that_would_matter_are_refused_by_name(key, value):
    with pytest.raises(symfuse.Error, match=key) as caught:
        open_on(symfuse, parse(RELU), options_of(symfuse, {key: value}))
    assert caught.value.code == "UNSUPPORTED"


@pytest.mark.filterwarnings("error")
def test_only_known_entries_are_passed_over_in_silence():
    harmless = {"ep.context_enable": 0, "session.load_model_format": "ONNX", "session.use_env_allocators": 1}
    open_on(symfuse, parse(RELU), options_of(symfuse, harmless))
    with pytest.warns(UserWarning, match="'session.of_a_later_release' is unknown"):
        open_on(symfuse, parse(RELU), options_of(symfuse, {"session.of_a_later_release": 1}))
    open_on(symfuse, parse(RELU), options_of(symfuse, {"session.of_a_later_release": 1}, log_severity_level=3))


def test_provider_options_that_would_matter_are_refused_by_name():
    settings = symfuse._providers.provider_settings
    cuda = "CUDAExecutionProvider"
    given = {"device_id": "2", "use_tf32": "1", "enable_cuda_graph": "0", "arena_extend_strategy": "x"}
    assert settings(cuda, given) == ("cuda:2", {"allow_tf32": "1", "cuda_graphs": "0"})
    for key, value in ("device_id", "-1"), ("device_id", "first"), ("user_compute_stream", "1"):
        with pytest.raises(symfuse.Error, match=f"{cuda}'s option {key}: "):
            settings(cuda, {key: value})


def test_config_from_the_model_is_refused():
    model = parse(RELU)
    onnx.helper.set_model_props(model, {"ort_config": "{}"})
    open_on(symfuse, model)
    with pytest.raises(symfuse.Error, match="read_config_from_model"):
        open_on(symfuse, model, read_config_from_model=1)


def test_denormals_and_affinities_reach_the_core():
    model, tiny = parse("(float[n] x) => (float[n] y) { y = Add(x, x) }"), np.full(300, 1e-40, np.float32)
    assert result(open_on(symfuse, model), tiny).all()
    assert not result(open_on(symfuse, model, options_of(symfuse, {"session.set_denormal_as_zero": 1})), tiny).any()
    with pytest.raises(ValueError, match="intra_op_thread_affinities"):
        open_on(symfuse, model, options_of(symfuse, {"session.intra_op_thread_affinities": "1;1;1"}))


# Runs


@pytest.mark.parametrize("body", ["Neg", "Identity"])
def test_terminate_stops_a_loop(ort, errors, body):
    session, options, x = open_on(ort, parse(ENDLESS % body)), ort.RunOptions(), X[:1]
    assert_same(session.run(None, {"x": x, "trips": np.array(2)}, options), [x])
    threading.Timer(0.05, setattr, (options, "terminate", True)).start()
    with pytest.raises(errors.Fail, match="terminate"):
        session.run(None, {"x": x, "trips": np.array(2**62)}, options)
    options.terminate = False
    assert_same(session.run(None, {"x": x, "trips": np.array(2)}, options), [x])


def test_terminate_reaches_the_callback(ort):
    session = open_on(ort, parse(ENDLESS % "Neg"), options_of(ort, intra_op_num_threads=2))
    options, messages, feed = ort.RunOptions(), queue.Queue(), {"x": X[:1], "trips": np.array(2**62)}
    for _ in "during the run", "before it":
        session.run_async(["y"], feed, lambda outputs, data, message: messages.put(message), None, options)
        options.terminate = True
        assert "terminate" in messages.get(timeout=60)


def test_copies_of_run_options_are_their_own():
    options = symfuse.RunOptions(terminate=True, logid="a")
    for other in copy.copy(options), pickle.loads(pickle.dumps(options)):
        assert (other.terminate, other.logid) == (True, "a")
        other.terminate = False
    assert options.terminate


def test_only_the_path_to_the_fetches():
    session = open_on(symfuse, parse("(float[n] x, int64[1] i) => (y, z) { y = Neg(x) z = Gather(x, i) }"))
    feed = {"x": X, "i": np.array([999])}
    assert_same(session.run(["y"], feed, symfuse.RunOptions(only_execute_path_to_fetches=True)), [-X])


def test_feeds_of_none_and_of_ort_values(ort, errors):
    session = open_on(ort, parse(ADD, {"w": W}))
    assert_same(session.run(None, {"x": ort.OrtValue.ortvalue_from_numpy(X), "token_type_ids": None}), [X + W])
    with pytest.raises(errors.InvalidArgument, match="token_type_ids"):
        session.run(None, {"x": X, "token_type_ids": X})


def test_objects_are_fed_as_their_text(ort):
    session = open_on(ort, parse("(string[n] x) => (y) { y = Identity(x) }"))
    assert result(session, np.array(["a", 1, np.nan], object)).tolist() == ["a", "1", "nan"]


def test_a_sequence_goes_round_as_an_ort_value(ort):
    split = open_on(ort, parse("(float[n] x) => (s) { s = SequenceConstruct(x, x) }"))
    join = open_on(ort, parse("(seq(float[n]) s) => (y) { y = ConcatFromSequence<axis = 0>(s) }"))
    (sequence,) = split.run_with_ort_values(None, {"x": ort.OrtValue.ortvalue_from_numpy(X)})
    assert_same(join.run(None, {"s": sequence}), [np.tile(X, 2)])


# Exceptions

KINDS = ["Fail", "InvalidArgument", "InvalidGraph", "InvalidProtobuf", "NoSuchFile", "NotImplemented"]
RESHAPE = parse("(float[n] x) => (y) { y = Reshape(x, w) }", {"w": [7]})
# A model, a feed, the class that ONNX Runtime raises, and the others that symfuse's may be.
FAILURES = {
    "missing file": ("/absent/model.onnx", X, "NoSuchFile", []),
    "no model": (b"no model", X, "InvalidProtobuf", []),
    "truncated": (RESHAPE.SerializeToString()[:30], X, "InvalidProtobuf", []),
    "unknown operator": (parse(RELU.replace("Relu", "Unheard")), X, "InvalidGraph", ["Fail", "NotImplemented"]),
    "custom operator": (parse(RELU.replace("Relu", "my.Own")), X, "Fail", ["InvalidGraph", "NotImplemented"]),
    "wrong type": (RESHAPE, X.astype(np.float64), "InvalidArgument", []),
    "wrong rank": (RESHAPE, X[None], "InvalidArgument", []),
    "wrong count": (RESHAPE, X, "Fail", ["InvalidArgument"]),
    "bad index": (parse("(float[n] x) => (y) { y = Gather(x, w) }", {"w": [999]}), X, "InvalidArgument", ["Fail"]),
}


@pytest.mark.parametrize("failure", FAILURES)
def test_exception_classes(ort, errors, failure):
    model, x, kind, also_allowed = FAILURES[failure]
    with pytest.raises(getattr(errors, kind)) as caught:
        result(open_on(ort, model), x)
    assert {name for name in KINDS if isinstance(caught.value, getattr(errors, name))} <= {kind, *also_allowed}


def test_a_model_of_the_wrong_python_type(ort):
    with pytest.raises(TypeError):
        ort.InferenceSession(3)


# Declarations and values


def test_node_args(ort):
    session = open_on(ort, parse(RELU))
    (argument,) = session.get_inputs()
    shape = argument.shape
    shape[0] = 1
    assert argument.shape == session.get_inputs()[0].shape == ["n", 4]
    assert {argument: 1}[session.get_inputs()[0]] == 1


def outputs_of(ort, text):
    return [(output.type, output.shape) for output in open_on(ort, parse(text)).get_outputs()]


def test_outputs_that_the_file_leaves_open(ort):
    text = """(float[n, 4] x, float[n, 4] k) => (y, float[] z, s, b, list) {
        y = Add(x, k) z = Transpose(y) s = Shape(x) b = Less(x, k) list = SequenceConstruct(x) }"""
    types = ["tensor(float)", "tensor(float)", "tensor(int64)", "tensor(bool)", "seq(tensor(float))"]
    assert outputs_of(ort, text) == list(zip(types, [["n", 4], [4, "n"], [2], ["n", 4], []], strict=True))


def test_open_types_after_what_only_a_run_can_tell(ort):
    text = """(float[n, 4] x, bool flag, int64[2] shape) => (places, halves, branch, reshaped) {
        places = NonZero(x) halves = Cast<to = 10>(places)
        chosen = If(flag) <then_branch = yes () => (float[n, 4] a) { a = Neg(x) },
                           else_branch = no () => (float[n, 4] b) { b = Abs(x) }>
        branch = IsNaN(chosen) viewed = Reshape(x, shape) reshaped = Cast<to = 6>(viewed) }"""
    assert [kind for kind, _ in outputs_of(ort, text)] == [
        f"tensor({t})" for t in ("int64", "float16", "bool", "int32")
    ]


def test_nothing_is_made_up_for_an_open_output():
    assert outputs_of(symfuse, "(float[n] x, float[m] k) => (y) { y = Add(x, k) }") == [("tensor(float)", [None])]
    assert outputs_of(symfuse, "(float[n, 4] x) => (y) { y = Squeeze(x) }") == [("tensor(float)", [])]
    mapped = "(seq(float[n]) s) => (y) { y = SequenceMap(s) <body = f (float[n] a) => (float[n] b) { b = Neg(a) }> }"
    assert outputs_of(symfuse, mapped) == [("tensor(undefined)", [])]


def test_dlpack(ort):
    x = X.copy()
    value = ort.OrtValue.ortvalue_from_numpy(x)
    assert value.__dlpack_device__() == (1, 0)
    assert np.from_dlpack(value).ctypes.data == x.ctypes.data
    assert ort.OrtValue.from_dlpack(value.__dlpack__()).data_ptr() == x.ctypes.data
    ort.OrtValue.from_dlpack(x).update_inplace(W.reshape(3, 100))
    assert_same(x, W)


@pytest.mark.parametrize("make", ["ortvalue_from_numpy", "from_dlpack"])
def test_read_only_memory_is_never_written(make):
    memory = X.tobytes()
    value = getattr(symfuse.OrtValue, make)(np.frombuffer(memory, np.float32))
    session = open_on(symfuse, parse(ADD, {"w": W}))
    for write in (
        lambda: value.update_inplace(W),
        lambda: symfuse.copy_tensors([symfuse.OrtValue.ortvalue_from_numpy(W)], [value]),
        lambda: session.io_binding().bind_ortvalue_output("y", value),
        lambda: value.numpy().fill(0),
    ):
        with pytest.raises(ValueError, match="read-only"):
            write()
    assert memory == X.tobytes()
    assert_same(result(session, value), X + W)


def test_no_write_is_lost_in_a_copy(ort):
    with pytest.raises(RuntimeError, match="contiguous"):
        ort.OrtValue.from_dlpack(random(4, 3).T).update_inplace(random(3, 4))


def test_update_inplace(ort):
    memory = np.zeros((3, 4), np.float32)
    value = ort.OrtValue.ortvalue_from_numpy(memory)
    value.update_inplace(random(4, 3).T)
    assert_same(memory, random(4, 3).T)
    value.update_inplace(ort.OrtValue.ortvalue_from_numpy(random(3, 4)))
    assert_same(memory, random(3, 4))
    with pytest.raises(TypeError):
        value.update_inplace(memory.tolist())
    with pytest.raises(RuntimeError):
        value.update_inplace(memory[:1])


def test_packed_memory_is_refused():
    """ONNX Runtime has two int4 elements in a byte, so its callers' buffers are half as long as symfuse's."""
    binding, packed, int4 = open_on(symfuse, parse(RELU)).io_binding(), np.zeros(2, np.uint8), onnx.TensorProto.INT4
    for call in (
        lambda: binding.bind_input("x", "cpu", 0, int4, [4], packed.ctypes.data),
        lambda: binding.bind_output("y", "cpu", 0, int4, [4], packed.ctypes.data),
        lambda: symfuse.OrtValue.ortvalue_from_numpy_with_onnx_type(packed, int4),
    ):
        with pytest.raises(symfuse.Error, match="packed memory of int4 is not supported"):
            call()


def test_a_kept_output_gets_later_runs(ort):
    session, x = open_on(ort, parse(RELU)), random(3, 4)
    binding = session.io_binding()
    binding.bind_cpu_input("x", x)
    binding.bind_output("y")
    assert not binding.get_outputs()[0].has_value()
    session.run_with_iobinding(binding)
    kept, copied, first = binding.get_outputs()[0], binding.copy_outputs_to_cpu()[0], np.maximum(x, 0)
    x += 1
    session.run_with_iobinding(binding)
    assert_same([kept.numpy(), copied], [np.maximum(x, 0), first])
    assert binding.get_outputs()[0].data_ptr() == kept.data_ptr()
    binding.bind_output("y")  # This lets go of the memory.
    binding.bind_cpu_input("x", -x)
    session.run_with_iobinding(binding)
    assert_same([kept.numpy(), binding.get_outputs()[0].numpy()], [np.maximum(x, 0), np.maximum(-x, 0)])
    with pytest.raises(RuntimeError, match="absent"):
        binding.bind_cpu_input("absent", x)


def test_an_output_of_a_new_shape_leaves_the_kept_one():
    session, kept = open_on(symfuse, parse(RELU)), []
    binding = session.io_binding()
    binding.bind_output("y")
    for rows in 3, 5:
        binding.bind_cpu_input("x", random(rows, 4))
        session.run_with_iobinding(binding)
        kept += binding.get_outputs()
    assert_same([value.numpy() for value in kept], [np.maximum(random(rows, 4), 0) for rows in (3, 5)])


def test_vectors_of_values():
    session, vector = open_on(symfuse, parse(ADD, {"w": W})), symfuse.capi.onnxruntime_pybind11_state.OrtValueVector
    feeds, fetches = vector(), vector()
    feeds.push_back(X)
    session.run_with_ortvaluevector(None, ["x"], feeds, ["y"], fetches, [symfuse.OrtDevice.make("cpu", 0)])
    assert_same(fetches[0].numpy(), X + W)


def test_devices_and_memory(ort):
    device, (memory,) = ort.OrtDevice.make("cuda", 1), open_on(ort, parse(RELU)).get_input_memory_infos()
    assert (device.device_type(), device.device_id(), device.device_vendor_id()) == (1, 1, ort.OrtDeviceVendorId.NVIDIA)
    assert (memory.device_id, memory.mem_type) == (0, ort.OrtMemType.DEFAULT)
    memory = ort.OrtMemoryInfo("Cpu", ort.OrtAllocatorType.ORT_ARENA_ALLOCATOR, 0, ort.OrtMemType.DEFAULT)
    assert memory.allocator_type == ort.OrtAllocatorType.ORT_ARENA_ALLOCATOR
    assert [ort.OrtDevice.make(name, 0).device_type() for name in ("cpu", "dml", "webgpu", "cann")] == [0, 1, 1, 3]
    assert (ort.OrtArenaCfg({"max_mem": 5}).max_mem, ort.OrtArenaCfg(1, 0, 3, 4).initial_chunk_size_bytes) == (5, 3)


def test_what_symfuse_lacks_is_refused_by_name():
    for name, call in {
        "LoraAdapter": lambda: symfuse.LoraAdapter(),
        "SparseTensor.sparse_coo_from_numpy": lambda: symfuse.SparseTensor.sparse_coo_from_numpy([2], X, X, None),
        "ModelCompiler": lambda: symfuse.ModelCompiler(symfuse.SessionOptions(), "model.onnx"),
        "register_execution_provider_library": lambda: symfuse.register_execution_provider_library("a", "a.so"),
        "add_active_adapter": lambda: symfuse.RunOptions().add_active_adapter(None),
    }.items():
        with pytest.raises(symfuse.Error, match=f"{name} is not supported"):
            call()
    assert not isinstance(X, symfuse.SparseTensor)
