"""Which memory an update writes: an intermediate's, a loop's state, or a buffer that is bound as input and output."""

import numpy as np
import pytest

import symfuse
from helpers import assert_same, check, node_model, open_onnxruntime, open_session, parse, random

HEADER = "(float[n, 8] x, int64[k, 1] at, float[k, 8] u) => (float[n, 8] y, z)"
ADD = 'ScatterND<reduction="add">'


def feed_of(rows=(3, 900, 3)):
    return {"x": random(1000, 8), "at": np.int64(rows)[:, None], "u": random(len(rows), 8)}


def run_bound(session, feed, homes, ort=symfuse):
    """`homes` has the input whose buffer each of some outputs is to have. Gives all outputs."""
    binding = session.io_binding()
    values = {name: ort.OrtValue.ortvalue_from_numpy(array) for name, array in feed.items()}
    for name, value in values.items():
        binding.bind_ortvalue_input(name, value)
    for name in (output.name for output in session.get_outputs()):
        binding.bind_ortvalue_output(name, values[homes[name]]) if name in homes else binding.bind_output(name)
    session.run_with_iobinding(binding)
    return binding.copy_outputs_to_cpu()


@pytest.mark.parametrize(
    ("body", "is_in_place"),
    [
        (f"y = {ADD}(x, at, u) z = GatherND(y, at)", True),
        (f"y = {ADD}(x, at, u) z = ReduceMax(x)", True),
        (f"z = GatherND(x, at) twice = Add(z, z) y = {ADD}(x, at, twice)", True),
        (f"y = {ADD}(x, at, u) z = ScatterND(x, at, u)", None),
        (
            f"""a = {ADD}(x, at, u) flat = Reshape(a, all) z = Reshape(at, all) ones = Cast<to=1>(z)
            b = ScatterElements(flat, z, ones) shape = Shape(x) c = Reshape(b, shape) y = {ADD}(c, at, u)""",
            True,
        ),
        (f"y = {ADD}(x, at, u) z = Sub(y, x)", False),
        (f"y = {ADD}(x, at, u) z = Identity(x)", False),
    ],
    ids=["read after", "read before", "from itself", "two", "a chain", "old and new", "also an output"],
)
def test_a_bound_input_is_updated_unless_its_old_elements_are_needed_later(body, is_in_place):
    model, feed = parse(f"{HEADER} {{ {body} }}", {"all": np.int64([-1])}), feed_of()
    session, want = check(model, feed), open_onnxruntime(model).run(None, feed)
    assert_same(feed["x"], feed_of()["x"], 0, 0)
    assert_same(run_bound(session, feed, {"y": "x"}), want)
    assert_same(feed["x"], want[0])
    summary = session.summary()
    if is_in_place is not None:
        assert summary["output_copy_bytes"] == (0 if is_in_place else feed["x"].nbytes)
    assert summary["feature_memory_bytes"] < feed["x"].nbytes


def test_a_buffer_that_is_two_inputs_is_not_updated_under_the_other():
    model = parse("(float[n] x, int64[n] at, float[n] u) => (float[n] y) { y = ScatterElements(x, at, u) }")
    x = random(1000)
    run_bound(open_session(model), {"x": x, "at": np.arange(1000)[::-1].copy(), "u": x}, {"y": "x"})
    assert_same(x, random(1000)[::-1], 0, 0)


def test_an_intermediate_is_updated_where_it_lies():
    model = parse(f"{HEADER} {{ e = Exp(x) a = {ADD}(e, at, u) z = {ADD}(a, at, u) y = Neg(x) }}")
    assert check(model, feed_of()).summary()["feature_memory_bytes"] < 4096
    model = parse(f"{HEADER} {{ e = Exp(x) a = {ADD}(e, at, u) b = {ADD}(a, at, u) z = Neg(b) y = Neg(x) }}")
    assert check(model, feed_of()).summary()["feature_memory_bytes"] < 2 * feed_of()["x"].nbytes


@pytest.mark.parametrize("threads", [1, 3])
def test_a_failed_check_changes_nothing(threads):
    session = open_session(parse(f"{HEADER} {{ y = {ADD}(x, at, u) z = Neg(u) }}"), threads=threads)
    feed = feed_of([*range(1000)] * 40 + [1000])
    with pytest.raises(symfuse.Error, match="index 1000 is out of range"):
        run_bound(session, feed, {"y": "x"})
    assert_same(feed["x"], feed_of()["x"], 0, 0)


@pytest.mark.parametrize(
    "step",
    [
        f"s2 = {ADD}(s, at, u) t2 = Add(t, s2) seen = GatherND(s, at)",
        f"s2 = {ADD}(s, at, u) t2 = Identity(s) seen = Identity(t)",
        f"s2 = {ADD}(t, at, u) t2 = Neg(s) seen = Identity(s2)",
        "s2 = Identity(t) t2 = Identity(s) seen = Neg(s)",
        "s2 = Concat<axis=0>(s, u) t2 = Identity(t) seen = ReduceMax(s)",
    ],
)
def test_a_loop_updates_its_own_state_only(step):
    model = parse(
        f"""(float[n, 8] x, int64[k, 1] at, float[k, 8] u) => (y, z, all) {{ y, z, all = Loop(four, yes, x, x) <
        body = step (int64 i, bool c, float[?, 8] s, float[?, 8] t) => (d, s2, t2, seen) {{ d = Identity(c) {step} }}>
        }}""",
        {"four": np.int64(4), "yes": np.bool_(True)},
    )
    feed = feed_of()
    check(model, feed, feed)
    assert_same(feed["x"], feed_of()["x"], 0, 0)


@pytest.mark.parametrize("dtype", [np.float32, np.float16])
def test_grouped_attention_writes_only_the_new_rows_of_a_shared_cache(dtype):
    def step(count, lengths, caches):
        new = [random(2, count, width, dtype=dtype, seed=seed) for seed, width in enumerate([64, 32, 32])]
        inputs = *new, *caches, np.int32(lengths) - 1, np.array(max(lengths), np.int32)
        return node_model(
            "GroupQueryAttention", *inputs, domain="com.microsoft", outputs=3, num_heads=4, kv_num_heads=2
        )

    ours = [np.full((2, 2, 12, 16), np.nan, dtype) for _ in range(2)]
    theirs = [np.zeros_like(cache) for cache in ours]
    model, _ = step(1, [1, 1], ours)
    session, oracle = open_session(model), open_onnxruntime(model)
    for count, lengths in (5, [5, 5]), (1, [6, 6]), (1, [7, 3]):
        got = run_bound(session, step(count, lengths, ours)[1], {"y1": "x3", "y2": "x4"})
        want, *theirs = oracle.run(None, step(count, lengths, theirs)[1])
        assert_same(got[0], want, atol=1e-5 if dtype == np.float32 else 4e-3)
    for cache, expected in zip(ours, theirs, strict=True):
        for item, (length, written) in enumerate([(7, 7), (3, 6)]):
            assert_same(cache[item, :, :length], expected[item, :, :length])
            assert np.isnan(cache[item, :, written:]).all()
    # A present with a buffer of its own is zero past each item's length, whatever the past holds there.
    feed = step(1, [8, 4], ours)[1]
    assert_same(session.run(None, feed)[1:], oracle.run(None, feed)[1:])
    assert session.summary()["compilations"] == 1
