"""The GPU back ends, against the CPU's. They run on OpenCL unless SYMFUSE_TEST_PROVIDER names CUDA's provider.

PoCL takes a good part of a second for each kernel, so each model here covers much. Whichever device runs them, NVRTC
compiles them too.
"""

import contextlib
import os

import ml_dtypes
import numpy as np
import pytest
from onnx import helper

import symfuse
from fuzz.driver import check_seed
from fuzz.worker import Worker
from helpers import assert_same, make_model, open_session, parse, random
from symfuse import _native, _providers

PROVIDER = os.environ.get("SYMFUSE_TEST_PROVIDER", "OpenCLExecutionProvider")
DEVICE = _providers.DEVICES[PROVIDER]
CUDA = DEVICE == "cuda"
PRODUCT = "library" if CUDA else "product"
cuda_only = pytest.mark.skipif(not CUDA, reason="needs CUDA")
RELU = parse("(float[n] x) => (float[n] y) { y = Relu(x) }")
RESHAPE = parse("(float[n] x, int64[2] shape) => (float[a, b] y) { r = Reshape(x, shape) y = Relu(r) }")


@pytest.fixture(autouse=True)
def nvrtc_compiles_every_kernel(tmp_path, monkeypatch):
    monkeypatch.setenv("SYMFUSE_DUMP_DIR", os.fspath(tmp_path))
    yield
    _providers.load_nvrtc()
    for script in {path.read_text() for path in tmp_path.glob("*kernel_*.py")}:
        exec(script, dumped := {})
        for architecture in 80, 90:
            assert _native.compile_cuda(dumped["graph"]._native, architecture).startswith(b"\x7fELF")


def on_device(model):
    return open_session(model, provider=PROVIDER)


def check(model, *cases, **tolerance):
    """A case is a feed, and a text that the schedules of its run must contain."""
    session, oracle = on_device(model), open_session(model, provider=_providers.CPU)
    for feed, schedule in cases:
        assert_same(session.run(None, feed), oracle.run(None, feed), **tolerance)
        assert schedule in "; ".join(step.schedule for step in session.profile(feed))
    return session


def test_pointwise_kernels_and_transposes():
    model = parse("(float[a, b] x, float[b, a] z) => (float[b, a] y) { t = Transpose(x) s = Add(t, z) y = Tanh(s) }")
    sizes = {(70, 33): "transpose", (8, 3): "vector", (3, 5): "lane", (0, 5): "0 blocks"}
    check(model, *(({"x": random(a, b), "z": random(b, a)}, form) for (a, b), form in sizes.items()))


def test_a_recurrence_runs_on_the_host_between_kernels():
    model = parse(
        "(float[t, b, 4] x) => (float[t, 1, b, 3] y) { h = LSTM<hidden_size=3>(x, w, r) y = Neg(h) }",
        {"w": random(1, 12, 4), "r": random(1, 12, 3)},
    )
    check(model, ({"x": random(5, 2, 4)}, "on the host"))


def test_vectors_take_only_what_is_aligned_and_whole():
    model = parse(
        """(float[a, 32] x) => (float[a, 16] y) {
        p = Slice(x, i0, i8, one) q = Slice(x, i3, i11, one) r = Slice(x, i0, i3, one) s = Slice(x, i11, i24, one)
        even = Concat<axis=1>(q, p) uneven = Concat<axis=1>(r, s) y = Sub(even, uneven) }""",
        {"one": np.array([1])} | {f"i{k}": np.array([k]) for k in (0, 3, 8, 11, 24)},
    )
    check(model, ({"x": random(77, 32)}, "vector"), rtol=0, atol=0)


def test_strips_share_what_is_common_to_their_rows():
    model = parse("(float[n, a, 1] x, float[b] z) => (float[n, a, b] y) { e = Exp(z) y = Div(x, e) }")
    sizes = {(1003, 1100): "vector_strip", (261, 1101): "strip", (3, 1100): "vector in"}
    check(model, *(({"x": random(2, a, 1), "z": random(b)}, form) for (a, b), form in sizes.items()))


def test_a_group_that_is_reduced_flat_is_held_as_one_row():
    model = parse(
        "(float[2, 6, n] x) => (float[2, 6, n] y) { y = GroupNormalization<num_groups=2>(x, gain, bias) }",
        {"gain": random(6), "bias": random(6, seed=1)},
    )
    check(model, ({"x": random(2, 6, 100)}, "vector_row"), ({"x": random(2, 6, 37)}, "row"))


def test_rows_by_lane_in_registers_by_block_and_in_two_phases():
    model = parse("(float[a, b] x) => (float[a, b] y) { y = Softmax(x) }")
    sizes = {(300, 5): "lane", (19, 130): "row of 16", (3, 2052): "vector_row of 256", (3, 8000): "vector_row of 256"}
    sizes |= {(3, 4099): "team of 256", (2, 20011): "split", (2, 140004): "split: vector_team"}
    sizes[3, 20012] = "vector_row of 768" if CUDA else "vector_team of 256"
    if CUDA:
        sizes |= {(500, 131072): "vector_row of 4096", (300, 140004): "vector_team of 256"}
    check(model, *(({"x": random(*shape)}, form) for shape, form in sizes.items()), atol=1e-9)


@pytest.mark.parametrize(("length", "form"), [(384, "vector_row of 32"), (9001, "row of 512" if CUDA else "split")])
def test_a_row_of_fixed_length_gives_values_and_statistics(length, form):
    model = parse(
        f"(float[a, {length}] x) => (float[a, b] y, float[a, 1] m) {{ y, m = LayerNormalization(x, gain) }}",
        {"gain": random(length)},
    )
    check(model, ({"x": random(11, length) + 3}, form))


def test_columns_are_reduced_by_teams_across_rows():
    model = parse("(int32[a, b] x) => (int64[b] y) { y = ArgMax<axis=0, keepdims=0>(x) }")
    sizes = {(333, 37): "team", (333, 36): "vector_team", (5, 36): "vector", (9001, 12): "split"}
    check(model, *(({"x": random(*shape, dtype=np.int32)}, form) for shape, form in sizes.items()))


def test_scatters_run_on_the_device_and_in_order():
    model = parse(
        """(float[n, m] x, int64[k, 1] at, float[k, m] u, float[n] line) => (float[n, m] rows, float[n] points) {
        rows = ScatterND<reduction="add">(x, at, u)
        first = Gather<axis=1>(u, zero) points = ScatterND(line, at, first) }""",
        {"zero": np.array(0)},
    )
    at = random(50, 1, dtype=np.int64) % 7 - 3
    feeds = [{"x": random(4, m), "at": at, "u": random(50, m), "line": random(4)} for m in (8, 5)]
    session = check(model, (feeds[0], "vector in"), (feeds[1], "lane in"), rtol=0, atol=0)
    assert session.summary()["host_step_bytes"] == 0
    with pytest.raises(symfuse.Error, match="ScatterND.*index 4 is out of range"):
        session.run(None, feeds[0] | {"at": at + 1})


def test_a_cache_is_written_by_a_thread_for_each_element():
    model = parse(
        """(float16[b, 2, t, 8] cache, float16[b, 2, s, 8] new, int64[b] at) => (float16[b, 2, t, 8] y) {
        y = TensorScatter(cache, new, at) }""",
        opset=24,
    )
    cache, new = (random(3, 2, length, 8, dtype=np.float16) for length in (400, 100))
    check(model, ({"cache": cache, "new": new, "at": np.int64([0, 300, 7])}, "vector in 5 blocks"), rtol=0, atol=0)


def test_updates_work_in_place_and_a_failed_check_changes_nothing(tmp_path):
    model = parse(
        """(float[n, 4] x, int64[k, 1] at, float[k, 4] u) => (float[n, 4] y, float[n, 4] z) {
        once = ScatterND<reduction="add">(x, at, u) y = ScatterND<reduction="add">(once, at, u)
        made = Neg(y) z = ScatterND<reduction="add">(made, at, u) }"""
    )
    feed = {"x": random(3000, 4), "at": np.int64([[1], [5]]), "u": random(2, 4)}
    session, x = check(model, (feed, "")), symfuse.DeviceArray(feed["x"], DEVICE)
    want = session.run(None, feed)
    session.run(None, feed | {"x": x})
    assert_same(x.numpy(), feed["x"], 0, 0)

    binding = session.io_binding()
    for name, value in (feed | {"x": x}).items():
        binding.bind_ortvalue_input(name, symfuse.OrtValue(value))
    binding.bind_ortvalue_output("y", symfuse.OrtValue(x))
    session.run_with_iobinding(binding)
    assert_same(x.numpy(), want[0])
    assert session.summary()["output_copy_bytes"] == 0
    assert session.summary()["feature_memory_bytes"] < feed["x"].nbytes
    binding.bind_cpu_input("at", np.int64([[1], [3000]]))
    with pytest.raises(symfuse.Error, match="'once'.*index 3000 is out of range"):
        session.run_with_iobinding(binding)
    assert_same(x.numpy(), want[0])
    assert any("GLOBAL float* out0" in path.read_text() for path in tmp_path.glob("*kernel_*.c"))  # not RESTRICT


def test_gathered_rows_are_summed_as_vectors():
    model = parse(
        "(int64[a, b] ids) => (float[a, 8] y) { rows = Gather(table, ids) y = ReduceSum<keepdims=0>(rows, one) }",
        {"table": random(10, 8), "one": np.array([1])},
    )
    check(model, *(({"ids": random(70, count, dtype=np.int64)}, "vector") for count in (3, 21)))


def test_a_convolution_is_a_tiled_product():
    convolution = parse(
        "(float[2, 3, h, w] x) => (float[2, 9, h, w] y) { c = Conv<pads=[1, 1, 1, 1]>(x, k, b) y = Relu(c) }",
        {"k": random(9, 3, 3, 3), "b": random(9)},
    )
    check(convolution, ({"x": random(2, 3, 9, 11)}, "product"))


@cuda_only
@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
@pytest.mark.parametrize(
    "equation", ["ik,kj->ij", "ki,jk->ij", "ik,jk->ji", "bik,kj->bij", "ik,bkj->bij", "ibk,bkj->bij"]
)
def test_the_library_multiplies_in_every_layout(equation, dtype):
    def feed(**sizes):
        operands = equation.split("->")[0].split(",")
        return {name: random(*map(sizes.get, axes), dtype=dtype) for name, axes in zip("xw", operands, strict=True)}

    usual = feed(b=3, i=33, j=20, k=17)
    model = make_model([helper.make_node("Einsum", ["x", "w"], ["y"], equation=equation)], usual, ["y"])
    cases = (usual, "library"), (feed(b=3, i=1, j=20, k=17), "library"), (feed(b=3, i=33, j=20, k=0), "")
    check(model, *cases, **({"rtol": 2e-3, "atol": 1e-3} if dtype == np.float16 else {}))


@cuda_only
def test_tf32_is_used_only_when_asked_for():
    model = parse("(float[n, 512] x) => (float[n, 512] y) { y = MatMul(x, w) }", {"w": (w := random(512, 512, seed=1))})
    x = random(512, 512)

    def error(**options):
        session = symfuse.InferenceSession(model.SerializeToString(), providers=[(PROVIDER, options)])
        return np.abs(session.run(None, {"x": x})[0] - x.astype(np.float64) @ w).max()

    assert error() == error(use_tf32=0) < 1e-3 < error(use_tf32=1) < 0.2


def test_repeated_runs_see_new_data():
    model = parse(
        "(float[9, 16] x) => (float[9, 16] y) { a = MatMul(x, w) b = Tanh(a) c = MatMul(b, w) y = Softmax(c) }",
        {"w": random(16, 16)},
    )
    check(model, *(({"x": random(9, 16, seed=seed)}, PRODUCT) for seed in range(5)))


@pytest.mark.filterwarnings("ignore:invalid value")
def test_casts_round_as_on_the_cpu():
    names = "bfloat16 float8_e4m3fn float8_e4m3fnuz float8_e5m2 float8_e5m2fnuz float4_e2m1fn int4 uint4"
    types = [*(getattr(ml_dtypes, name) for name in names.split()), np.float16, np.int8, np.uint64, np.int64, bool]
    halves = np.arange(0, 1 << 16, 8, dtype=np.uint16).view(np.float16).astype(np.float64)
    x = np.concatenate([halves, halves * (1 + 2.0**-11), halves * (1 + 2.0**-11 + 2.0**-40), halves * 2.0**50])
    nodes = []
    for k, dtype in enumerate(types):
        saturate = {"saturate": 0} if "float8" in dtype.__name__ else {}
        to = helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
        nodes.append(helper.make_node("Cast", ["x"], [f"narrow{k}"], to=to, **saturate))
        nodes.append(helper.make_node("Cast", [f"narrow{k}"], [f"wide{k}"], to=1))
    model = make_model(nodes, {"x": x}, [node.output[0] for node in nodes], opset=24, dynamic=False)
    check(model, ({"x": x}, ""), rtol=0, atol=0)


@pytest.mark.parametrize("dtype", [np.int8, np.int64])
def test_integers_wrap_and_never_trap(dtype):
    edges = np.array([np.iinfo(dtype).min, -7, -1, 0, 1, 2, 7, np.iinfo(dtype).max], dtype)
    feed = {"a": np.repeat(edges, 8), "b": np.tile(edges, 8)}
    nodes = [helper.make_node(op, ["a", "b"], [op]) for op in ("Add", "Mul", "Div", "Mod", "Max", "Less")]
    nodes += [helper.make_node("Mod", ["a", "b"], ["Rem"], fmod=1), helper.make_node("Abs", ["a"], ["Abs"])]
    check(make_model(nodes, feed, [node.output[0] for node in nodes], dynamic=False), (feed, ""))


def test_an_index_out_of_range_is_an_error_that_the_session_survives():
    session = on_device(parse("(float[n] x, int64[3] i) => (float[3] y) { y = Gather(x, i) }"))
    for size, index in (5, 1 << 40), (5, -6):
        with pytest.raises(symfuse.Error, match=f"'y'.*index {index} is out of range for a size of {size}"):
            session.run(None, {"x": random(size), "i": np.array([0, index, 0])})
    assert_same(session.run(None, {"x": random(5), "i": np.array([4, -5, 2])}), [random(5)[[4, 0, 2]]])


@pytest.mark.parametrize("axis", [0, 1])
def test_teams_without_a_position_fail_no_check(axis):
    model = parse(
        "(int64[a, b] x, float[10] w) => (float[n] y) { i = ReduceMax<keepdims=0>(x, axes) y = Gather(w, i) }",
        {"axes": np.array([axis])},
    )
    check(model, ({"x": random(21, 19, dtype=np.int64), "w": random(10)}, "team"))


def test_exhausted_memory_is_an_error_that_the_session_survives():
    session = on_device(parse("(float[1] x, int64[1] shape) => (float[n] y) { y = Expand(x, shape) }"))
    with pytest.raises(symfuse.Error, match=r"node 'y' \(Expand\)") as caught:
        session.run(None, {"x": random(1), "shape": np.array([1 << 38])})
    assert caught.value.code == "OUT_OF_MEMORY"
    assert_same(session.run(None, {"x": random(1), "shape": np.array([8])}), [random(1).repeat(8)])


def test_a_fed_target_stays_on_the_host():
    x, shape = random(12), np.array([3, 4])
    session = check(RESHAPE, ({"x": x, "shape": shape}, ""))
    assert (session.summary()["device"], session.summary()["host_to_device_bytes"]) == (DEVICE, x.nbytes)
    (y,) = session.run(None, {"x": symfuse.DeviceArray(x, DEVICE), "shape": symfuse.DeviceArray(shape, DEVICE)})
    assert_same(y.numpy(), np.maximum(x, 0).reshape(3, 4))
    assert (session.summary()["host_to_device_bytes"], session.summary()["host_step_bytes"]) == (0, shape.nbytes)


def test_library_steps_run_on_the_host_and_their_copies_are_counted(tmp_path):
    model = parse(
        """(float[n, 3, 3] x) => (float[n] y, float[n, 3, 3] z) {
        r = Relu(x) volume = Det(r) y = Relu(volume) z = Identity(r) }"""
    )
    summary = check(model, ({"x": random(5, 3, 3)}, "on the host")).summary()
    assert (summary["host_to_device_bytes"], summary["host_step_bytes"]) == (45 * 4, 45 * 4 + 5 * 4)
    assert any("determinant: on the host" in path.read_text() for path in tmp_path.glob("*placement.txt"))


def test_a_kernel_with_more_parameters_than_the_device_takes_runs_on_the_host(tmp_path):
    feed = {f"x{k}": random(1, 2, seed=k) for k in range(520 if CUDA else 130)}
    model = make_model([helper.make_node("Sum", list(feed), ["y"])], feed, ["y"], dynamic=False)
    check(model, (feed, "on the host"))
    placement = "".join(path.read_text() for path in tmp_path.glob("*placement.txt"))
    assert "more parameters than the device takes" in placement


def test_a_feed_is_copied_once_across_cuts_and_branches():
    model = parse("""(float[n] x, bool c) => (float[n] y, int64[1, m] where) {
        r = Relu(x) where = NonZero(r)
        y = If<then_branch=t() => (float[n] a) { a = Relu(x) },
               else_branch=e() => (float[n] b) { b = Identity(x) }>(c) }""")
    session = check(model, ({"x": random(40), "c": np.array(True)}, ""))
    assert session.summary()["host_to_device_bytes"] == 40 * 4


def test_device_tensors_pass_through_dlpack_without_a_copy():
    class Foreign:
        def __dlpack__(self, **arguments):
            return first.__dlpack__(**arguments)

        def __dlpack_device__(self):
            return first.__dlpack_device__()

    session, x = on_device(RELU), random(40)
    (first,) = session.run(None, {"x": symfuse.DeviceArray(x, DEVICE)})
    (second,) = session.run(None, {"x": Foreign()})
    assert (second.device, second.shape, second.dtype) == (DEVICE, (40,), np.float32)
    assert session.summary()["host_to_device_bytes"] == 0
    assert_same(second.numpy(), np.maximum(x, 0))
    with pytest.raises(symfuse.Error, match=f"input 'x'.*on the device '{DEVICE}'"):
        open_session(RELU, provider=_providers.CPU).run(None, {"x": first})


@cuda_only
def test_torch_tensors_may_be_unaligned_or_come_from_another_stream():
    torch = pytest.importorskip("torch")
    session, x = on_device(RELU), torch.randn(4097, device="cuda")
    assert torch.equal(torch.from_dlpack(session.run(None, {"x": x[1:]})[0]), x[1:].relu())
    with torch.cuda.stream(torch.cuda.Stream()):
        late = torch.zeros_like(x)
        torch.cuda._sleep(100_000_000)
        late += x
        (y,) = session.run(None, {"x": late})
    assert torch.equal(torch.from_dlpack(y), x.relu())


def test_a_fault_on_a_stream_belongs_to_its_own_run():
    session, x = symfuse.Session(device=DEVICE), random(5)
    session.add_graph(1, parse("(float[n] x, int64[3] i) => (float[3] y) { y = Gather(x, i) }").SerializeToString())
    stream = session.create_stream()
    futures = [session.run_graph_with_stream_async(1, stream, [x, np.full(3, k % 7)]) for k in range(14)]
    stream.synchronize()
    for k, future in enumerate(futures):
        if k % 7 < 5:
            assert_same(future.result(0), [x[[k % 7] * 3]])
        else:
            assert f"index {k % 7} is out of range" in str(future.exception(0))


def test_streams_keep_their_order_and_do_not_disturb_each_other():
    session = symfuse.Session(device=DEVICE)
    session.add_graph(1, RELU.SerializeToString())
    streams = [session.create_stream(), session.create_stream()]
    feeds = [random(4 << (12 - k // 2), seed=k) for k in range(24)]
    futures = [session.run_graph_with_stream_async(1, streams[k % 2], [x]) for k, x in enumerate(feeds)]
    for k in reversed(range(len(feeds))):
        assert_same(futures[k].result(), [np.maximum(feeds[k], 0)])
        assert all(earlier.done() for earlier in futures[k % 2 : k : 2])


def test_a_forked_child_is_told_that_it_cannot_use_the_device():
    session = on_device(RELU)
    session.run(None, {"x": random(4)})
    if (child := os.fork()) == 0:
        try:
            session.run(None, {"x": random(4)})
        except symfuse.Error as error:
            os._exit(0 if "forked" in str(error) else 1)
        finally:
            os._exit(2)
    assert os.waitpid(child, 0)[1] == 0


@pytest.mark.skipif(symfuse.get_device() == "GPU", reason="CUDA is available")
def test_a_missing_driver_is_passed_over_with_its_reason():
    with pytest.warns(UserWarning, match="using OpenCLExecutionProvider.*CUDAExecutionProvider.*NVIDIA's driver"):
        session = symfuse.InferenceSession(RELU.SerializeToString(), providers=["CUDAExecutionProvider", PROVIDER])
    assert session.get_providers() == [PROVIDER, _providers.CPU]
    with pytest.raises(symfuse.Error, match="'cuda' is not available"):
        symfuse.Session(device="cuda")


def test_random_graphs(monkeypatch):
    monkeypatch.setenv("SYMFUSE_TEST_PROVIDER", PROVIDER)
    with contextlib.closing(Worker()) as worker:
        for seed in range(2):
            assert not (failure := check_seed(worker, seed)), str(failure)
