"""OrtValues and I/O binding on a GPU: OpenCL's, unless SYMFUSE_TEST_PROVIDER names CUDA's provider."""

import os
import queue

import ml_dtypes
import numpy as np
import pytest

import symfuse
from helpers import assert_same, open_session, parse, random
from symfuse import OrtValue, _providers

PROVIDER = os.environ.get("SYMFUSE_TEST_PROVIDER", "OpenCLExecutionProvider")
DEVICE = _providers.DEVICES[PROVIDER]
RELU = parse("(float[n] x) => (float[n] y) { y = Relu(x) }")


def on_device(array):
    return OrtValue.ortvalue_from_numpy(array, DEVICE, 0)


@pytest.mark.parametrize("dtype", [np.float32, ml_dtypes.bfloat16, np.int64, bool])
def test_a_value_is_made_updated_and_read(dtype):
    first, second = (random(3, 4, dtype=dtype, seed=seed) for seed in range(2))
    value, zeros = on_device(first.T), OrtValue.ortvalue_from_shape_and_type([4, 3], dtype, DEVICE)
    assert (value.device_name(), value.shape(), value.tensor_size_in_bytes()) == (DEVICE, [4, 3], first.nbytes)
    assert_same([value.numpy(), zeros.numpy()], [first.T, np.zeros((4, 3), dtype)], 0, 0)
    address, host = value.data_ptr(), OrtValue.ortvalue_from_numpy(np.zeros((4, 3), dtype))
    value.update_inplace(second.T)
    symfuse.copy_tensors([value, zeros], [zeros, host])
    assert_same(host.numpy(), second.T, 0, 0)
    assert value.data_ptr() == address


def test_a_value_shares_the_memory_that_dlpack_lends():
    original = on_device(random(5))
    shared = OrtValue.from_dlpack(original.to_dlpack())
    assert (shared.data_ptr(), shared.device_name()) == (original.data_ptr(), DEVICE)
    del original
    others = [on_device(random(5, seed=1)) for _ in range(4)]
    assert shared.data_ptr() not in [other.data_ptr() for other in others]
    assert_same(OrtValue.from_dlpack(shared.to_dlpack()).numpy(), random(5))


def test_a_run_on_values_gives_arrays_as_onnx_runtime_does():
    session, feed, want = open_session(RELU, provider=PROVIDER), {"x": on_device(random(6))}, [random(6).clip(0)]
    results = queue.Queue()
    session.run_async(["y"], feed, lambda outputs, *_: results.put(outputs))
    for outputs in session.run(None, feed), session.run(["y"], feed), results.get(timeout=60):
        assert isinstance(outputs[0], np.ndarray)
        assert_same(outputs, want)
    assert session.summary()["host_to_device_bytes"] == 0
    assert session.run_with_ort_values(None, feed)[0].device_name() == DEVICE


@pytest.mark.parametrize("source", ["cpu", DEVICE])
@pytest.mark.parametrize("target", ["cpu", DEVICE])
def test_an_output_lies_where_it_was_bound(source, target):
    session = open_session(RELU, provider=PROVIDER)
    binding, addresses = session.io_binding(), []
    binding.bind_output("y", target)
    for seed, length in enumerate([8, 8, 5, 0]):
        x = OrtValue.ortvalue_from_numpy(random(length, seed=seed), source)
        binding.bind_input("x", source, 0, np.float32, [length], x.data_ptr())
        binding.synchronize_inputs()
        session.run_with_iobinding(binding)
        assert binding.get_outputs()[0].device_name() == target
        assert_same(binding.copy_outputs_to_cpu(), [x.numpy().clip(0)])
        addresses.append(binding.get_outputs()[0].data_ptr())
    assert addresses[0] == addresses[1]

    y = OrtValue.ortvalue_from_shape_and_type([8], np.float32, target)
    binding.bind_ortvalue_input("x", OrtValue.ortvalue_from_numpy(random(8), source))
    binding.bind_output("y", target, 0, np.float32, [8], y.data_ptr())
    session.run_with_iobinding(binding)
    assert_same(y.numpy(), random(8).clip(0))


def test_a_cache_that_is_bound_both_ways_stays_in_place():
    model = parse(
        """(float[1, s, 32] q, float[1, s, 16] k, float[1, s, 16] v, float[1, 2, t, 8] past_k, float[1, 2, t, 8] past_v,
            int32[1] last, int32 total) => (float[1, s, 32] y, float[1, 2, t, 8] next_k, float[1, 2, t, 8] next_v) {
        y, next_k, next_v = com.microsoft.GroupQueryAttention<num_heads=4, kv_num_heads=2>(
            q, k, v, past_k, past_v, last, total) }"""
    )

    def decode(provider):
        session, device = open_session(model, provider=provider), _providers.DEVICES[provider]
        binding, results, length = session.io_binding(), [], 0
        caches = {name: OrtValue.ortvalue_from_shape_and_type([1, 2, 64, 8], np.float32, device) for name in "kv"}
        binding.bind_output("y")
        for name, cache in caches.items():
            binding.bind_ortvalue_input(f"past_{name}", cache)
            binding.bind_ortvalue_output(f"next_{name}", cache)
        for step, new in enumerate([3, 1, 1]):
            length += new
            widths = {"q": 32, "k": 16, "v": 16}
            feed = {name: random(1, new, width, seed=step + ord(name)) for name, width in widths.items()}
            feed |= {"last": np.int32([length - 1]), "total": np.array(length, np.int32)}
            for name, value in feed.items():
                binding.bind_cpu_input(name, value)
            session.run_with_iobinding(binding)
            results.append(binding.copy_outputs_to_cpu()[0])
            summary = session.summary()
            assert summary["host_to_device_bytes"] <= sum(value.nbytes for value in feed.values())
            assert max(summary["output_copy_bytes"], summary["host_step_bytes"]) <= results[-1].nbytes
        return [*results, *(cache.numpy() for cache in caches.values())]

    assert_same(decode(PROVIDER), decode(_providers.CPU))


def test_misuse_names_its_cause():
    session, x = open_session(RELU, provider=_providers.CPU), on_device(random(4))
    binding = session.io_binding()
    binding.bind_cpu_input("x", random(4))
    binding.bind_output("y", DEVICE)
    missing = [(PROVIDER, {"device_id": 99})]
    calls = {
        "wanted on the device.*runs on 'cpu'": lambda: session.run_with_iobinding(binding),
        r"holds float32\[4\], but the value is float32\[5\]": lambda: x.update_inplace(on_device(random(5))),
        "cannot hold string": lambda: on_device(np.array(["a"])),
        "not on 'dml'": lambda: OrtValue.ortvalue_from_numpy(random(4), "dml"),
        "address of 16 bytes, but got 0": lambda: binding.bind_input("x", DEVICE, 0, np.float32, [4], 0),
        "from 0 on, but got '-1'": lambda: OrtValue.ortvalue_from_numpy(random(4), DEVICE, -1),
        "no device_id 98": lambda: OrtValue.ortvalue_from_numpy(random(4), DEVICE, 98),
        "no device_id 99": lambda: symfuse.InferenceSession(RELU.SerializeToString(), providers=missing),
    }
    for cause, call in calls.items():
        with pytest.raises(symfuse.Error, match=cause):
            call()
