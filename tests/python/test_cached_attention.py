"""Attention over a KV cache: keys that tasks share or skip, and a cache that stays in the caller's buffer."""

import platform
import textwrap

import numpy as np
import pytest

import symfuse
from helpers import assert_same, check, node_model, open_session, parse, random, run_python
from test_updates_in_place import run_bound


def attend(q, k, v, first, end):
    """In float64, for [batch, head, position, feature]. A query sees the keys from `first` up to `end`."""
    y = np.zeros(q.shape[:3] + v.shape[3:], np.float32)
    first, end = np.broadcast_arrays(np.maximum(first, 0), np.maximum(end, 0))
    for item, query in np.ndindex(q.shape[0], q.shape[2]):
        seen = slice(first[item, query], end[item, query])
        if seen.start < seen.stop:
            keys, values = (np.repeat(x[item, :, seen], q.shape[1] // k.shape[1], 0) for x in (k, v))
            scores = np.einsum("hd,hkd->hk", q[item, :, query].astype(np.float64), keys) / np.sqrt(q.shape[3])
            weights = np.exp(scores - scores.max(1, keepdims=True))
            y[item, :, query] = np.einsum("hk,hkd->hd", weights / weights.sum(1, keepdims=True), values)
    return y


def scattering_model(heads=4, key_heads=2, size=16, queries="s", attributes="is_causal = 1"):
    new, cache = f"float[b, {key_heads}, {queries}, {size}]", f"float[b, {key_heads}, p, {size}]"
    return parse(
        f"""(float[b, {heads}, {queries}, {size}] q, {new} k, {new} v, {cache} past_k, {cache} past_v, int64[b] at,
            int64[b] lengths) => (y, keys, values) {{
            keys = TensorScatter(past_k, k, at) values = TensorScatter(past_v, v, at)
            y = Attention<{attributes}>(q, keys, values, "", "", "", lengths) }}""",
        opset=25,
    )


def scattering_feed(count, starts, capacity, heads=4, key_heads=2, size=16):
    batch, at = len(starts), np.int64(starts)
    is_unused = np.arange(capacity)[:, None] >= at.reshape(-1, 1, 1, 1)
    k, v = random(2, batch, key_heads, count, size)
    past_k, past_v = (np.where(is_unused, np.nan, x) for x in random(2, batch, key_heads, capacity, size, seed=1))
    q = random(batch, heads, count, size, seed=2) * 3
    return {"q": q, "k": k, "v": v, "past_k": past_k, "past_v": past_v, "at": at, "lengths": at + count}


def grouping_model(window=-1):
    return parse(
        f"""(float[b, s, 96] q, float[b, s, 48] k, float[b, s, 48] v, float[b, 3, p, 16] past_k,
            float[b, 3, p, 16] past_v, int32[b] last, int32 total) => (y, keys, values) {{
            y, keys, values = com.microsoft.GroupQueryAttention<num_heads = 6, kv_num_heads = 3,
                local_window_size = {window}>(q, k, v, past_k, past_v, last, total) }}"""
    )


def grouping_feed(count, starts, capacity):
    feed = scattering_feed(count, starts, capacity, 6, 3)
    packed = {name: feed[name].swapaxes(1, 2).reshape(len(starts), count, -1).copy() for name in "qkv"}
    lengths = feed["lengths"].astype(np.int32)
    caches = {name: feed[name] for name in ("past_k", "past_v")}
    return packed | caches | {"last": lengths - 1, "total": np.array(lengths.max())}


HOMES = {"keys": "past_k", "values": "past_v"}


def steps(seed, counts):
    """New positions, each item's cached ones, and the capacity. They straddle blocks, shares and chunks."""
    generator = np.random.default_rng(seed)
    for count in counts:
        for most in 1, 40, 300, 1200:
            starts = generator.integers(0, most, generator.integers(1, 3))
            yield count, starts, starts.max() + count + generator.choice([0, 1, 77, 5000])


@pytest.mark.parametrize(
    ("heads", "queries", "window", "threads", "instruction_set"),
    [
        ((9, 3, 64), "s", -1, 2, None),
        ((2, 2, 32), 1, 100, 3, None),
        ((7, 1, 20), "s", 70, 4, None),
        ((8, 2, 144), 1, -1, 1, None),
        ((6, 2, 10), 1, -1, 2, "x86-64"),
    ],
    ids=str,
)
def test_attention_over_a_scattered_cache(heads, queries, window, threads, instruction_set):
    if instruction_set and platform.machine() != "x86_64":
        pytest.skip("needs an x86 processor")
    model = scattering_model(*heads, queries, f"is_causal = 1, left_window_size = {window}")
    session = open_session(model, instruction_set and {"instruction_set": instruction_set}, threads)
    for count, starts, capacity in steps(threads, [1, 1] if queries == 1 else [1, 2, 5, 131]):
        feed = scattering_feed(count, starts, capacity, *heads)
        y = run_bound(session, feed, HOMES)[0]
        position = starts[:, None] + np.arange(count)
        first = position - window if window >= 0 else 0
        assert_same(y, attend(feed["q"], feed["past_k"], feed["past_v"], first, position + 1), atol=2e-5)
    assert session.summary()["compilations"] == 1
    assert session.summary()["output_copy_bytes"] == 0
    assert session.profile(scattering_feed(1, [2000], 2048, *heads))[-1].schedule.startswith("few_queries")


@pytest.mark.parametrize("window", [-1, 90])
def test_grouped_attention_over_a_shared_cache(window):
    session = open_session(grouping_model(window), threads=2)
    for count, starts, capacity in steps(0, [1, 3, 150]):
        feed = grouping_feed(count, starts, capacity)
        y = run_bound(session, feed, HOMES)[0]
        q, y = (x.reshape(len(starts), count, 6, 16).swapaxes(1, 2) for x in (feed["q"], y))
        end = starts[:, None] + np.arange(count) + 1
        assert_same(y, attend(q, feed["past_k"], feed["past_v"], end - window if window >= 0 else 0, end), atol=2e-5)
    assert session.summary()["compilations"] == 1
    assert "few_queries: 6 tasks on 2 threads" in session.profile(grouping_feed(1, [2000], 4096))[-1].schedule


@pytest.mark.parametrize(
    ("dtype", "has_bias", "attributes"),
    [(np.float32, True, {"softcap": 2.0}), (np.float32, False, {"local_window_size": 200}), (np.float16, False, {})],
)
def test_long_grouped_attention_with_sinks_and_rotation(dtype, has_bias, attributes):
    def step(count, cached):
        total, angles = count + cached, random(1500, 8)
        floats = [random(1, count, 160), None, None, *random(2, 1, 2, cached, 16)]
        more = [np.cos(angles), np.sin(angles), None, random(1, 6, count, total) if has_bias else None, random(6)]
        floats, more = ([x if x is None else x.astype(dtype) for x in part] for part in (floats, more))
        inputs = *floats, np.int32([total - 1]), np.int32(total), *more
        heads = {"num_heads": 6, "kv_num_heads": 2, "do_rotary": 1}
        return node_model("GroupQueryAttention", *inputs, domain="com.microsoft", outputs=3, **heads, **attributes)

    models, feeds = zip(step(600, 0), step(1, 1400), step(4, 777), step(70, 1000), strict=True)
    check(models[0], *feeds, atol=1e-4 if dtype == np.float32 else 1e-2)


def test_tiles_of_a_prompt_do_not_read_what_lies_far_ahead():
    """A weight of 0 would not stop a NaN."""
    feed = scattering_feed(700, [0], 700)
    feed["v"][:, :, 300:] = np.nan
    y = open_session(scattering_model()).run(None, feed)[0]
    assert np.isfinite(y[:, :, :200]).all()
    assert np.isnan(y[:, :, 300:]).all()


def test_queries_that_lengths_leave_no_key_get_zeros():
    feed = scattering_feed(3, [0, 0, 600], 900) | {"lengths": np.int64([0, 1, 603])}
    y, keys, values = open_session(scattering_model()).run(None, feed)
    assert_same(y, attend(feed["q"], keys, values, 0, feed["lengths"][:, None] - 2 + np.arange(3)))
    assert not y[:2, :, :2].any()


def test_a_mask_leaves_the_heads_to_the_threads():
    model = parse(
        """(float[1, 8, 1, 32] q, float[1, 4, m, 32] k, float[1, 4, m, 32] v, bool[1, 1, 1, m] mask) => (y) {
            y = Attention(q, k, v, mask) }""",
        opset=23,
    )
    k, v = random(2, 1, 4, 250, 32)
    feed = {"q": random(1, 8, 1, 32), "k": k, "v": v, "mask": random(1, 1, 1, 250, dtype=bool)}
    check(model, feed, feed | {"mask": np.zeros_like(feed["mask"])})
    assert "few_queries: 4 tasks" in open_session(model, threads=2).profile(feed)[-1].schedule


def test_a_cache_that_grows_by_concat_is_copied_once():
    model = parse(
        """(float[b, 6, s, 16] q, float[b, 2, s, 16] k, float[b, 2, s, 16] v, float[b, 2, p, 16] past_k,
            float[b, 2, p, 16] past_v) => (y, keys, values) {
            keys = Concat<axis = 2>(past_k, k) values = Concat<axis = 2>(past_v, v)
            k5 = Unsqueeze(keys, two) k3 = Expand(k5, thrice) all_k = Reshape(k3, merged)
            v5 = Unsqueeze(values, two) v3 = Expand(v5, thrice) all_v = Reshape(v3, merged)
            t = Transpose<perm = [0, 1, 3, 2]>(all_k) scores = MatMul(q, t) w = Softmax(scores)
            y = MatMul(w, all_v) }""",
        {"two": [2], "thrice": [1, 1, 3, 1, 1], "merged": [0, 6, -1, 16]},
    )

    def feed(count, cached):
        (k, v), (past_k, past_v) = random(2, 1, 2, count, 16), random(2, 1, 2, cached, 16, seed=1)
        return {"q": random(1, 6, count, 16), "k": k, "v": v, "past_k": past_k, "past_v": past_v}

    session = check(model, feed(9, 0), feed(1, 9), feed(1, 3000))
    assert session.summary()["feature_memory_bytes"] < feed(1, 3000)["past_k"].nbytes // 2
    assert session.profile(feed(1, 3000))[-1].schedule.startswith("few_queries")


def assert_refused_untouched(model, feed, message, buffers=None):
    before = {name: array.copy() for name, array in feed.items()}
    session = open_session(model)
    binding = session.io_binding()
    for name, array in feed.items():
        binding.bind_ortvalue_input(name, symfuse.OrtValue.ortvalue_from_numpy(array))
    binding.bind_output("y")
    for name, array in ({name: feed[home] for name, home in HOMES.items()} | (buffers or {})).items():
        binding.bind_ortvalue_output(name, symfuse.OrtValue.ortvalue_from_numpy(array))
    with pytest.raises(symfuse.Error, match=message) as caught:
        session.run_with_iobinding(binding)
    assert caught.value.code == "INVALID_ARGUMENT"
    assert_same(list(feed.values()), list(before.values()), 0, 0)


@pytest.mark.parametrize(("last", "total"), [(40, 40), (40, 41), (10, 41), (-2, 11)])
def test_grouped_attention_refuses_a_length_beyond_the_capacity(last, total):
    feed = grouping_feed(1, [10], 40) | {"last": np.int32([last]), "total": np.array(total, np.int32)}
    assert_refused_untouched(grouping_model(), feed, "node 'y' .GroupQueryAttention")


@pytest.mark.parametrize(("name", "node"), [("at", "TensorScatter"), ("lengths", "node 'y' .Attention")])
def test_scattered_attention_refuses_a_length_beyond_the_capacity(name, node):
    feed = scattering_feed(1, [10, 20], 40) | {name: np.int64([10, 41])}
    assert_refused_untouched(scattering_model(), feed, f"{node}.*out of range")


@pytest.mark.parametrize("is_grouped", [True, False])
def test_a_present_that_overlaps_its_past_in_part_is_refused(is_grouped):
    feed = (grouping_feed if is_grouped else scattering_feed)(1, [10], 40)
    memory = random(feed["past_v"].size + 16)
    feed["past_v"], present = (part.reshape(feed["past_v"].shape) for part in (memory[:-16], memory[16:]))
    model, node = (grouping_model(), "GroupQueryAttention") if is_grouped else (scattering_model(), "TensorScatter")
    assert_refused_untouched(model, feed, f"{node}.*'values' overlaps an input in part", {"values": present})


def test_shares_of_transposed_keys_read_nothing_past_their_end():
    script = """
        from helpers import *
        for keys in 128, 1024:
            model = parse(
                f'(float[2, 1, 16] q, float[2, 16, {keys}] x, float[2, {keys}, 16] v) => (y)'
                '{ k = CumSum(x, axis) s = MatMul(q, k) p = Softmax(s) y = MatMul(p, v) }', {'axis': np.int64(1)})
            feed = {'q': random(2, 1, 16), 'x': random(2, 16, keys), 'v': random(2, keys, 16)}
            assert_same(open_session(model, threads=3).run(None, feed), open_onnxruntime(model).run(None, feed))
    """
    run_python("-c", textwrap.dedent(script), env={"SYMFUSE_GUARD_PAGES": "1"})
