"""What a session keeps between runs and in copies, and ONNX Runtime's inner names. `ort` is each engine in turn."""

import copy
import json
import pickle

import numpy as np
import onnx
import onnxruntime
import pytest

import symfuse
from helpers import open_session, parse, random, run_python

CPU = "CPUExecutionProvider"
ONE = {"x": np.ones(1, np.float32)}


@pytest.fixture(params=[symfuse, onnxruntime], ids=["symfuse", "onnxruntime"])
def ort(request):
    return request.param


def save_product(path, weight):
    onnx.save(parse("(float[n] x) => (y) { y = Mul(x, w) }", {"w": np.float32(weight)}), path)
    return str(path)


def test_a_copy_keeps_the_model_and_set_providers_opens_it_again(ort, tmp_path):
    session = ort.InferenceSession(save_product(tmp_path / "model.onnx", 2))
    save_product(tmp_path / "model.onnx", 3)
    copies = [copy.copy(session)] + ([copy.deepcopy(session)] if ort is symfuse else [])
    session.set_providers([CPU])
    assert session.run(None, ONE)[0] == 3
    assert all(each.run(None, ONE)[0] == 2 for each in copies)
    if ort is symfuse:
        assert pickle.loads(pickle.dumps(copies[0])).run(None, ONE)[0] == 3


def test_seeded_numbers_go_on_after_a_recompilation():
    model = parse("(float[n] x) => (r, q) { r = RandomUniformLike<seed = 3.0>(x) q = Squeeze(x) }")
    session = open_session(model, {"guard_cache_size": "1"})
    drawn = [session.run(None, {"x": random(size)})[0] for size in (2, 1, 2)]
    assert session.summary()["compilations"] == 3
    assert (np.concatenate(drawn) == open_session(model).run(None, {"x": random(5)})[0]).all()


@pytest.mark.parametrize("engine", ["symfuse", "onnxruntime"])
def test_set_seed_reaches_the_dropout_of_an_open_session(engine):
    script = f"""
import json, numpy as np, helpers, {engine} as ort
model = helpers.parse("(float[n] x) => (y) {{ y = Dropout(x, r, t) }}", dict(r=np.float32(0.5), t=np.True_))
session = ort.InferenceSession(model.SerializeToString())
def draw(seed):
    ort.set_seed(seed)
    return [session.run(None, dict(x=np.ones(99, np.float32)))[0].tolist() for _ in range(2)]
print(json.dumps([draw(1), draw(1), draw(7)]))
"""
    first, again, other = json.loads(run_python("-c", script))
    assert first == again != other
    assert first[0] != first[1]


def test_the_transformer_profiler_reads_a_profile(ort, tmp_path):
    from onnxruntime.transformers import profile_result_processor as profiler

    options = ort.SessionOptions()
    options.enable_profiling, options.profile_file_prefix = True, str(tmp_path / "trace")
    session = ort.InferenceSession(save_product(tmp_path / "model.onnx", 2), options)
    session.run(None, ONE)
    events = profiler.load_profile_json(session.end_profiling())
    assert "CPU" in profiler.parse_node_results(events)[-1]
    assert profiler.group_node_results(events)[-1].split()[-2:] == ["CPU", "Mul"]


def test_bfloat16_through_dlpack(ort):
    bits = np.uint16([0x3F80, 0xC000])
    value = ort.OrtValue.ortvalue_from_numpy_with_onnx_type(bits, onnx.TensorProto.BFLOAT16)
    back = symfuse.OrtValue.from_dlpack(value.__dlpack__())
    assert (back.numpy().tolist(), back.data_ptr()) == ([1, -2], bits.ctypes.data)


def test_provider_options_of_none(ort, tmp_path):
    path = save_product(tmp_path / "model.onnx", 2)
    assert ort.InferenceSession(path, providers=[CPU], provider_options=[None]).get_providers() == [CPU]


def test_inner_devices(ort):
    inner = ort.capi._pybind_state
    kind = inner.OrtDevice
    device = kind(kind.cuda(), kind.default_memory(), 0x10DE, 2)
    assert (device.device_type(), device.mem_type(), device.vendor_id(), device.device_id()) == (1, 0, 0x10DE, 2)
    host = kind(kind.cpu(), kind.default_memory(), 0)
    value = inner.OrtValue.ortvalue_from_shape_and_onnx_type([2, 3], onnx.TensorProto.INT32, host)
    assert (value.shape(), value.data_type()) == ([2, 3], "tensor(int32)")


def test_every_inner_name_is_there():
    real, own = (engine.capi.onnxruntime_pybind11_state for engine in (onnxruntime, symfuse))
    for name in None, "InferenceSession", "OrtDevice", "OrtValue":
        theirs, ours = (getattr(module, name) if name else module for module in (real, own))
        assert [member for member in dir(theirs) if member[0] != "_" and not hasattr(ours, member)] == []
    assert open_session(parse("(float[n] x) => (y) { y = Relu(x) }")).inputs_meta[0].name == "x"
    with pytest.raises(symfuse.Error, match="quantize_matmul_4bits is not supported"):
        own.quantize_matmul_4bits()
