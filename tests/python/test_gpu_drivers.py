"""How symfuse treats the GPUs' drivers, against mocks of those."""

import os
import warnings

import numpy as np
import pytest

import symfuse
from helpers import assert_same, open_session, parse, random
from mock_drivers import MockCuda, MockOpenCl, isolated
from mock_drivers.opencl import DENORMALS, EXACT_DIVISION

CUDA, OPENCL, CPU = symfuse.get_all_providers()
NEGATE = parse("(float[4] x) => (float[4] y) { y = Neg(x) }")
# Four launches, of which the products never change with the length.
CHAIN = parse(
    """(float[n] x, float[8, 8] z) => (float[n] y, float[8, 8] p) {
    total = ReduceSum(x) scaled = Mul(z, total) q = MatMul(scaled, w) p = MatMul(q, w)
    peak = ReduceMax<keepdims=0>(p) y = Add(x, peak) }""",
    {"w": random(8, 8)},
)


def open_on(provider, model=NEGATE, **options):
    return symfuse.InferenceSession(model.SerializeToString(), providers=[(provider, options)])


def assert_negates(session):
    assert_same(session.run(None, {"x": random(4)}), [-random(4)])


def run_chain(session, lengths):
    oracle = open_session(CHAIN, provider=CPU)
    for seed, length in enumerate(lengths):
        feed = {"x": random(length, seed=seed), "z": random(8, 8, seed=seed)}
        assert_same(session.run(None, feed), oracle.run(None, feed), atol=1e-3)


def code_of(call, *arguments, match=None):
    with pytest.raises(symfuse.Error, match=match) as caught:
        call(*arguments)
    return caught.value.code


@pytest.mark.parametrize(
    ("version", "architecture", "major", "target"),
    [(13000, 90, 13, 90), (12040, 90, 12, 90), (13000, 61, 12, 61), (13010, 103, 13, 100)],
)
@isolated
def test_the_libraries_are_chosen_by_driver_and_card(version, architecture, major, target):
    cuda = MockCuda(version=version, architecture=architecture)
    model = parse("(float[8, 8] x) => (float[8, 8] y) { p = MatMul(x, x) y = Neg(p) }")
    assert_same(open_session(model, provider=CUDA).run(None, {"x": random(8, 8)}), [-random(8, 8) @ random(8, 8)])
    assert [each for each in (12, 13) if cuda.cublas[each].products] == [major]
    assert cuda.loaded == {(major, target)}


@pytest.mark.parametrize(
    ("version", "architecture", "reason"),
    [(11080, 80, "NVRTC 12 needs a newer driver"), (12040, 100, "NVRTC 12 cannot compile for sm_100")],
)
@isolated
def test_cuda_is_passed_over_where_no_compiler_suits(version, architecture, reason):
    MockCuda(version=version, architecture=architecture)
    with pytest.warns(UserWarning, match=f"using {CPU}.*{reason}"):
        assert_negates(open_on(CUDA))


@isolated
def test_listing_the_providers_starts_no_driver():
    cuda = MockCuda()
    assert (symfuse.get_available_providers(), symfuse.get_device()) == ([CUDA, CPU], "GPU")
    assert [device.ep_name for device in symfuse.get_ep_devices()] == [CUDA, CPU]
    assert not cuda.calls
    with open("/proc/self/maps") as maps:
        assert "pocl" not in maps.read()
    assert symfuse._native.available_devices() == ["cuda", "cpu", "opencl"]
    if (child := os.fork()) == 0:
        try:
            assert_negates(open_session(NEGATE, provider=CUDA))
            os._exit(0)
        finally:
            os._exit(1)
    assert os.waitpid(child, 0)[1] == 0

    os.environ["CUDA_VISIBLE_DEVICES"] = ""
    assert symfuse.get_available_providers() == [CPU]
    del os.environ["CUDA_VISIBLE_DEVICES"]
    cuda.devices = 0
    assert symfuse.get_available_providers() == [CPU]


@isolated
def test_device_id_chooses_the_card():
    cuda = MockCuda(devices=3)
    session = open_on(CUDA, device_id=2)
    assert_negates(session)
    assert (session.summary()["device"], session.summary()["device_id"]) == ("cuda", 2)
    assert [call for call in cuda.calls if "context" in call] == ["context 2"]

    x = symfuse.OrtValue.ortvalue_from_numpy(random(4), "cuda", 2)
    (y,) = session.run_with_ort_values(None, {"x": x})
    assert y.__dlpack_device__() == (2, 2)
    assert cuda.locate(y.data_ptr())[0] == 2
    (again,) = session.run_with_ort_values(None, {"x": symfuse.OrtValue.from_dlpack(y.to_dlpack())})
    assert_same(again.numpy(), random(4))

    elsewhere = symfuse.OrtValue.ortvalue_from_shape_and_type([4], np.float32, "cuda", 1)
    elsewhere.update_inplace(y)
    assert_same(elsewhere.numpy(), -random(4))
    assert code_of(session.run, None, {"x": elsewhere}, match="on the device 'cuda:1'") == "INVALID_ARGUMENT"
    binding = session.io_binding()
    binding.bind_input("x", "cuda", 2, np.float32, [4], elsewhere.data_ptr())
    binding.bind_output("y")
    assert code_of(session.run_with_iobinding, binding, match="not in the memory of CUDA device 2")
    binding.bind_ortvalue_input("x", x)
    binding.bind_output("y", "cuda", 1)
    assert code_of(session.run_with_iobinding, binding, match="'cuda:1', but the graph runs on 'cuda:2'")

    for call in lambda: open_on(CUDA, device_id=3), lambda: symfuse.DeviceArray(random(4), "cuda:3"):
        assert code_of(call, match="no device_id 3: the driver has 3") == "INVALID_ARGUMENT"


@isolated
def test_repeated_launches_are_replayed_unless_that_is_switched_off():
    cuda = MockCuda()
    run_chain(open_session(CHAIN, {"cuda_graphs": "false"}, provider=CUDA), [9] * 5)
    run_chain(open_on(CUDA, CHAIN, enable_cuda_graph=0), [9] * 5)
    session = open_session(CHAIN, provider=CUDA)
    run_chain(session, [9, 11, 13, 15])
    assert not cuda.calls["capture"]
    run_chain(session, [17] * 12)
    assert cuda.calls["replay"] >= 6
    assert not cuda.calls["update"]


@isolated
def test_a_graph_is_adjusted_to_each_new_length():
    cuda = MockCuda()
    session = open_session(CHAIN, {"cuda_graphs": "any_size"}, provider=CUDA)
    run_chain(session, range(9, 29, 2))
    cuda.calls.clear()
    run_chain(session, range(29, 63, 2))
    assert (cuda.calls["replay"], cuda.calls["capture"], cuda.calls["launch"]) == (17, 0, 0)
    # These take other buffers, grids and forms.
    run_chain(session, [1001, 3001, 4, 2048, 5, 3003, 0, 2052, 1001])


@pytest.mark.parametrize("mode", ["true", "any_size"])
@isolated
def test_a_broken_capture_gives_way_to_plain_launches(mode):
    cuda = MockCuda()
    cuda.breaks_captures = True
    with pytest.warns(UserWarning, match="no longer replayed.*cuda_graphs=false") as caught:
        run_chain(open_session(CHAIN, {"cuda_graphs": mode}, provider=CUDA), [9] * 12)
    assert (len(caught), cuda.calls["capture"], cuda.calls["replay"]) == (1, 1, 0)


@pytest.mark.parametrize(("stream", "waits"), [(None, 0), (1, 0), (2, 1), (0x7000, 1), (-1, 1)])
@isolated
def test_an_output_is_not_overwritten_while_its_consumer_reads_it(stream, waits):
    cuda = MockCuda()
    session = open_session(NEGATE, provider=CUDA)
    first, second = (symfuse.DeviceArray(random(4, seed=seed), "cuda") for seed in range(2))
    (y,) = session.run(None, {"x": first})
    capsule, memory, seen = y.__dlpack__(stream=stream), cuda.locate(y.data_ptr())[1], []
    cuda.foreign_work.append(lambda: seen.append(memory[:16].view(np.float32).copy()))
    address = y.data_ptr()
    del y, capsule
    assert session.run(None, {"x": second})[0].data_ptr() == address
    assert_same(seen, [-random(4)] * waits)


@isolated
def test_a_binding_waits_for_other_streams_when_asked_to():
    cuda = MockCuda(devices=2)
    binding = open_on(CUDA, device_id=1).io_binding()
    binding.synchronize_inputs()
    assert cuda.calls["synchronize 1"] == 1


@isolated
def test_only_a_lack_of_memory_is_reported_as_one():
    for provider, mock, full, dead in (CUDA, MockCuda(), 2, 700), (OPENCL, MockOpenCl(), -4, -5):
        session = open_session(parse("(float[n] x) => (float[n] y) { y = Neg(x) }"), provider=provider)
        assert_negates(session)
        for mock.allocation_status, code in (full, "OUT_OF_MEMORY"), (dead, "DEVICE_ERROR"):
            assert code_of(session.run, None, {"x": random(4000)}) == code


@isolated
def test_an_upload_is_complete_before_another_queue_reads_it():
    MockOpenCl()
    model = parse("(float[64] x) => (float[64] y) { y = Add(x, w) }", {"w": random(64, seed=1)})
    # The weights go up on a queue of their own.
    assert_same(open_session(model, provider=OPENCL).run(None, {"x": random(64)}), [random(64) + random(64, seed=1)])


@isolated
def open_with_arithmetic(lacks, cache, warning, from_cache):
    driver = MockOpenCl(lacks)
    with warnings.catch_warnings(record=True) as caught:
        session = open_session(NEGATE, {"ge.graph_compiler_cache_dir": cache}, provider=OPENCL)
    assert [warning in str(each.message) for each in caught] == [True] * bool(warning)
    assert_negates(session)
    assert ("correctly-rounded" in driver.flags[0]) != bool(lacks & EXACT_DIVISION)
    assert session.summary()["kernels_from_cache"] == from_cache


def test_inexact_arithmetic_gets_a_warning_and_other_flags_another_binary(tmp_path):
    open_with_arithmetic(lacks=0, cache=tmp_path, warning="", from_cache=0)
    open_with_arithmetic(lacks=DENORMALS, cache=tmp_path, warning="takes denormals as zero", from_cache=1)
    open_with_arithmetic(lacks=EXACT_DIVISION, cache=tmp_path, warning="does not round quotients", from_cache=0)
