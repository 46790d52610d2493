"""What a language model needs of a GPU: attention, a cache that stays there, narrow weights, scans and TopK."""

import numpy as np
import pytest

import symfuse
from helpers import assert_same, node_model, parse, random
from test_cached_attention import HOMES, attend, grouping_feed, grouping_model, scattering_feed
from test_gpu import CUDA, DEVICE, check, nvrtc_compiles_every_kernel, on_device  # noqa: F401
from test_online_softmax import CONSTANTS, FORMS, INPUTS, WHOLE_ROWS, feed_of


def host_steps(session, feed):
    return [step.name for step in session.profile(feed) if "host" in step.schedule or "copying" in step.schedule]


@pytest.mark.parametrize("form", ["without NaN", "with a sink"])
def test_attention_is_one_launch_unless_few_queries_have_many_keys(form):
    model = parse(f"({INPUTS}) {FORMS[form]}", CONSTANTS, opset=23)
    cases = [(feed_of(*sizes), "attention of 16 rows") for sizes in [(5, 0), (1, 1), (0, 600), (21, 130)]]
    cases += [(feed_of(7, 1601), "split: attention of 16 rows in 52 blocks")]
    session = check(model, *cases, (feed_of(70, 67, batch=32), "attention of 64 rows in 128 blocks"))
    assert [step.schedule for step in session.profile(feed_of(21, 130))] == ["attention of 16 rows in 8 blocks"]


def test_attention_over_4096_tokens_stores_no_scores():
    inputs = ", ".join(f"float[1, 2, n, 8] {name}" for name in "qkv")
    session = on_device(parse(f"({inputs}) => (y) {{ y = Attention<is_causal = 1>(q, k, v) }}", opset=23))
    q, k, v = random(3, 1, 2, 4096, 8)
    v[:, :, -1] = np.nan  # A weight of 0 would not stop it, so tiles must skip the keys that they do not see.
    (y,) = session.run(None, {"q": q, "k": k, "v": v})
    rows = np.array([0, 63, 64, 2049, 4031])
    assert_same(y[:, :, rows], attend(q[:, :, rows], k, v, 0, rows[None] + 1))
    assert session.summary()["feature_memory_bytes"] < 4096 * 16


def test_long_rows_of_weights_that_do_not_factor_are_computed_again():
    inputs = INPUTS.replace("[b, 1, n, m] mask", "[m] mask")
    model = parse(f"({inputs}) {WHOLE_ROWS['a function of the weights']}")

    def feed(queries, keys):
        return feed_of(1, keys, batch=1) | {"q": random(1, 2, queries, 8), "mask": random(keys)}

    session = check(model, (feed(2, 40), "row"), (feed(4096, 2050), "attention of 64 rows"), atol=1e-3)
    assert session.summary()["feature_memory_bytes"] == 0


def test_attention_of_any_width_between_other_reductions():
    model = parse(
        """(double[n, d] q, double[m, d] k, double[m, e] v) => (y) {
        length = ReduceL2(q, last) unit = Div(q, length) t = Transpose(k) s = MatMul(unit, t) a = Softmax(s)
        mixed = MatMul(a, v) top = ReduceMax(mixed, last) y = Sub(mixed, top) }""",
        CONSTANTS,
    )
    sizes = [(3, 70, 17, 70), (20, 300, 1, 3), (2, 9, 0, 5)]
    feeds = [{"q": random(n, d), "k": random(m, d), "v": random(m, e, seed=1)} for n, m, d, e in sizes]
    check(model, *(({name: np.float64(x) for name, x in feed.items()}, "attention") for feed in feeds), atol=1e-12)


def test_grouped_attention_keeps_its_cache_in_place_on_the_device():
    window, capacity, starts = 290, 700, np.array([0, 600])
    session = on_device(grouping_model(window))
    binding = session.io_binding()
    caches = {name: symfuse.DeviceArray(grouping_feed(1, starts, capacity)[name], DEVICE) for name in HOMES.values()}
    for output, name in HOMES.items():
        binding.bind_ortvalue_input(name, symfuse.OrtValue(caches[name]))
        binding.bind_ortvalue_output(output, symfuse.OrtValue(caches[name]))
    binding.bind_output("y", DEVICE)
    for count in 20, 1, 1:
        feed = grouping_feed(count, starts, capacity)
        for name in feed.keys() - caches.keys():
            binding.bind_cpu_input(name, feed[name])
        session.run_with_iobinding(binding)
        summary = session.summary()
        assert (summary["compilations"], summary["host_step_bytes"], summary["output_copy_bytes"]) == (1, 0, 0)
        assert summary["host_to_device_bytes"] == sum(feed[name].nbytes for name in ("q", "k", "v", "last"))
        keys, values = (caches[name].numpy() for name in HOMES.values())
        new = scattering_feed(count, starts, capacity, 6, 3)
        assert_same(keys[1, :, starts[1] : starts[1] + count], new["k"][1], 0, 0)
        end = starts[:, None] + np.arange(count) + 1
        y = binding.copy_outputs_to_cpu()[-1].reshape(2, count, 6, 16).swapaxes(1, 2)
        assert_same(y, attend(new["q"], keys, values, end - window, end), atol=2e-5)
        starts = starts + count


@pytest.mark.parametrize(("dtype", "largest"), [(np.float32, 1), (np.float16, 0), (np.int64, 0)])
def test_top_k_is_stable_and_counts_nan_as_largest(dtype, largest):
    def case(shape, k, form):
        x = (random(*shape) * 9).round() * (2.0**40 if dtype == np.int64 else 1)
        if dtype != np.int64:
            x.flat[::37], x.flat[5::91], x.flat[7::89] = np.nan, np.inf, -np.inf
        return {"x0": x.astype(dtype), "x1": np.int64([k])}, form

    cases = [case((3, 9, 2), 4, "lane"), case((2, 900, 3), 7, "select in 6"), case((1, 700, 1), 700, "select in 3")]
    cases += [case((1, 70000, 1), 300, "select"), case((2, 200, 1), 0, "0 blocks")]
    model, _ = node_model("TopK", *cases[0][0].values(), outputs=2, axis=1, largest=largest)
    assert check(model, *cases, rtol=0, atol=0).summary()["host_step_bytes"] == 0


@pytest.mark.parametrize(
    ("operator", "dtype", "exclusive", "reverse"), [("CumSum", np.int8, 1, 1), ("CumProd", np.float32, 0, 0)]
)
def test_running_totals_are_shared_by_teams(operator, dtype, exclusive, reverse):
    sizes = {(3, 5, 7): "scan in", (2, 100, 3): "scan of 16", (1, 9001, 1): "scan of 256", (2, 0, 1): "0 blocks"}
    feeds = [random(*shape, dtype=dtype) if dtype == np.int8 else 1 + random(*shape) / 99 for shape in sizes]
    flags = {"exclusive": exclusive, "reverse": reverse}
    model, _ = node_model(operator, feeds[0], np.int64(1), constant=[1], opset=26, **flags)
    session = check(model, *(({"x0": x}, form) for x, form in zip(feeds, sizes.values(), strict=True)))
    assert session.summary()["host_step_bytes"] == 0


@pytest.mark.parametrize("reduction", ["add", "mul"])
def test_idle_teams_leave_a_scattered_array_alone(reduction):
    model = parse(
        f"""(float[1, 32, 8, n] x) => (y) {{
            p = GlobalAveragePool(x) y = ScatterElements<axis = 0, reduction = "{reduction}">(data, rows, p) }}""",
        {"data": random(31, 32, 1, 1), "rows": np.arange(32).reshape(1, 32, 1, 1) % 31},
    )
    check(model, *(({"x": 2 + random(1, 32, 8, n)}, "team") for n in (3, 5, 40)))


def test_a_step_of_a_decoder_widens_no_weights_and_samples_on_the_device():
    constants = {"k": [20], "last": -1, "rows": [1], "half": np.float16(0.5)}
    constants |= {"table": random(300, 64, dtype=np.float16), "scales": random(64 * 2, dtype=np.float16) / 30}
    constants["codes"] = np.random.default_rng(0).integers(0, 256, (64, 2, 16), np.uint8)
    model = parse(
        """(int64[n] ids) => (float16[n, 20] total, int64[n, 1] next) {
        x = Gather(table, ids)
        h = com.microsoft.MatMulNBits<K = 64, N = 64, bits = 4, block_size = 32>(x, codes, scales)
        g = Tanh(h) head = Transpose(table) logits = MatMul(g, head)
        top, tokens = TopK(logits, k) p = Softmax(top) total = CumSum(p, last)
        enough = Greater(total, half) count = Cast<to = 6>(enough) first = ArgMax<axis = 1>(count)
        next = GatherElements<axis = 1>(tokens, first) }""",
        constants,
    )
    feeds = [{"ids": np.arange(count) * 7 + 3} for count in (11, 1)]
    session = check(model, (feeds[0], "product"), (feeds[1], "vector_team of 4"), atol=5e-3)
    assert not host_steps(session, feeds[1])
    summary = session.summary()
    assert summary["const_memory_bytes"] < 1.1 * sum(np.asarray(x).nbytes for x in constants.values())
    assert CUDA or summary["feature_memory_bytes"] < 64 * 64 * 2  # cuBLAS gets a widened head by default.
