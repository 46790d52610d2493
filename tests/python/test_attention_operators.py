"""Attention, rotary embeddings and weights quantized in blocks, against ONNX Runtime at several sizes."""

import ml_dtypes
import numpy as np
import pytest

import symfuse
from helpers import assert_same, check, node_model, open_onnxruntime, open_reference, open_session, parse, random, run

HEADS, KEY_HEADS, SIZE = 4, 2, 16
WIDTH = HEADS * SIZE
# Batch size, new positions and cached positions.
STEPS = [(1, 1, 0), (2, 5, 0), (3, 1, 6), (1, 4, 19)]


def microsoft(name, *inputs, **description):
    return node_model(name, *inputs, domain="com.microsoft", **description)


def check_steps(make, steps=STEPS, oracle=open_onnxruntime):
    models, feeds = zip(*(make(*step) for step in steps), strict=True)
    assert check(models[0], *feeds, oracle=oracle, atol=1e-4).summary()["compilations"] <= 1


def lengths(batch, total):
    return np.int32(np.maximum(total - np.arange(batch), 1))


def test_a_cache_grows_from_empty_and_is_reset():
    model = parse(
        """(float[1, 8] x, float[n, 8] past) => (y, present) {
            present = Concat<axis=0>(past, x)
            keys = Transpose(present)
            scores = MatMul(x, keys)
            weights = Softmax(scores)
            y = MatMul(weights, present)
        }"""
    )
    feeds = ({"x": random(1, 8, seed=n), "past": random(n, 8)} for n in [0, 1, 2, 7, 8, 33, 0, 1])
    assert check(model, *feeds).summary()["compilations"] <= 1


@pytest.mark.parametrize("attributes", [{}, {"is_causal": 1, "softcap": 2.0}, {"left_window_size": 2, "scale": 0.3}])
def test_standard_attention(attributes):
    def make(batch, new, past):
        keys, values = random(2, batch, KEY_HEADS, new, SIZE)
        mask = random(batch, 1, new, past + new, dtype=bool)  # Some rows have no key at all.
        cache = random(2, batch, KEY_HEADS, past, SIZE)
        queries = random(batch, HEADS, new, SIZE)
        return node_model("Attention", queries, keys, values, mask, *cache, outputs=3, opset=25, **attributes)

    models, feeds = zip(*(make(*step) for step in STEPS[1:] + STEPS[:1]), strict=True)
    check(models[0], *feeds, oracle=open_reference)


MASKS = {
    "none": lambda batch, new, total: None,
    "ends": lambda batch, new, total: lengths(batch, total),
    "ends and starts": lambda batch, new, total: np.int32([total] * batch + [total // 3] * batch),
    "keys": lambda batch, new, total: np.int32(np.arange(total) < lengths(batch, total)[:, None]),
    "pairs": lambda batch, new, total: np.int32(random(batch, new, total, dtype=bool) | (np.arange(total) == 0)),
}


@pytest.mark.parametrize(
    ("mask", "causal"), [("none", 1), ("ends", 0), ("ends and starts", 0), ("keys", 1), ("pairs", 0)]
)
def test_attention_with_its_projection(mask, causal):
    def make(batch, new, past):
        inputs = [
            random(batch, new, 24),
            random(24, 3 * WIDTH) / 5,
            random(3 * WIDTH),
            MASKS[mask](batch, new, past + new),
        ]
        cache = random(2, batch, HEADS, past, SIZE)
        return microsoft(
            "Attention", *inputs, cache, constant=(1, 2), outputs=2, num_heads=HEADS, unidirectional=causal
        )

    check_steps(make)


def test_attention_with_narrow_values_and_a_bias():
    def make(batch, new, _):
        inputs = [random(batch, new, 24), random(24, 40) / 5, random(40), None, None, random(batch, 2, new, new)]
        return microsoft("Attention", *inputs, constant=(1, 2), num_heads=2, qkv_hidden_sizes=[16, 16, 8], scale=0.5)

    check_steps(make)


@pytest.mark.parametrize(("mask", "causal"), [("none", 1), ("ends", 0), ("keys", 1)])
def test_multi_head_attention(mask, causal):
    def make(batch, new, past):
        inputs = [*random(3, batch, new, WIDTH), random(3 * WIDTH), MASKS[mask](batch, new, past + new)]
        inputs += [random(batch, HEADS, new, past + new), *random(2, batch, HEADS, past, SIZE)]
        return microsoft("MultiHeadAttention", *inputs, outputs=3, num_heads=HEADS, unidirectional=causal)

    check_steps(make)


def test_multi_head_attention_over_cached_keys():
    def make(batch, new, past):
        inputs = [random(batch, new, WIDTH), *random(2, batch, HEADS, past + 1, SIZE), random(3 * WIDTH)]
        return microsoft("MultiHeadAttention", *inputs, num_heads=HEADS)

    check_steps(make)


def angles(pairs):
    table = random(32, pairs)
    return [np.cos(table), np.sin(table)]


def grouped_attention(batch, new, past, packed=False, sink=False, spare=0, ragged=False, **attributes):
    parts = [random(batch, new, WIDTH), *random(2, batch, new, KEY_HEADS * SIZE)]
    inputs = [np.concatenate(parts, 2), None, None] if packed else parts
    ends = lengths(batch, past + new) if ragged and new == 1 else np.int32([past + new] * batch)
    cache = (
        random(2, batch, KEY_HEADS, past + spare, SIZE)
        * (np.arange(past + spare) < ends[:, None] - new)[:, None, :, None]
    )
    inputs += [*cache, ends - 1, np.int32(past + new)]
    inputs += angles(SIZE // 2) if attributes.get("do_rotary") else [None, None]
    inputs += [None, None, random(HEADS)] if sink else []
    return microsoft("GroupQueryAttention", *inputs, outputs=3, num_heads=HEADS, kv_num_heads=KEY_HEADS, **attributes)


@pytest.mark.parametrize(
    "description",
    [
        {},
        {"packed": True, "do_rotary": 1, "ragged": True},
        {"do_rotary": 1, "rotary_interleaved": 1, "spare": 9},
        {"local_window_size": 3, "softcap": 1.5, "scale": 0.4},
        {"sink": True},
        {"smooth_softmax": 1},
    ],
    ids=lambda description: ",".join(description),
)
def test_group_query_attention(description):
    check_steps(lambda *step: grouped_attention(*step, **description))


def test_sixteen_layers_with_caches_of_their_own():
    caches = [f"{kind}{layer}" for layer in range(16) for kind in "kv"]
    layers = [
        f"""x{layer + 1}, keys{layer}, values{layer} = com.microsoft.GroupQueryAttention <num_heads=2, kv_num_heads=2> (
            x{layer}, x{layer}, x{layer}, k{layer}, v{layer}, last, total)"""
        for layer in range(16)
    ]
    model = parse(
        f"""(float[b, s, 16] x0, int32[b, t] mask, int32 total, {", ".join(f"float[b, 2, p, 8] {x}" for x in caches)})
        => (x16, keys15) {{ count = ReduceSum <keepdims=0> (mask, axes) last = Sub(count, one) {" ".join(layers)} }}""",
        {"axes": [1], "one": np.int32(1)},
    )

    def feed(new, past):
        common = {"x0": random(1, new, 16), "mask": np.ones((1, new + past), np.int32)}
        pasts = {name: random(1, 2, past, 8, seed=seed) for seed, name in enumerate(caches)}
        return common | pasts | {"total": np.array(new + past, np.int32)}

    assert check(model, feed(32, 0), feed(1, 32), atol=1e-3).summary()["compilations"] == 1


def test_lengths_beyond_the_cache_are_refused():
    model, feed = grouped_attention(1, 1, 3)
    with pytest.raises(symfuse.Error, match="out of range"):
        run(model, feed | {"x5": np.int32([9])})


@pytest.mark.parametrize("interleaved", [0, 1])
def test_rotary_embeddings(interleaved):
    def from_offset(batch, new, past):
        inputs = [random(batch, new, WIDTH), np.int64([past]), *angles(SIZE // 2)]
        return microsoft("RotaryEmbedding", *inputs, constant=(2, 3), interleaved=interleaved)

    def partial(batch, new, _):
        inputs = [random(batch, HEADS, new, SIZE), np.abs(random(batch, new, dtype=np.int64)), *angles(3)]
        return microsoft("RotaryEmbedding", *inputs, interleaved=interleaved, rotary_embedding_dim=6, num_heads=HEADS)

    check_steps(from_offset)
    check_steps(partial)


def random_bytes(*shape):
    return np.random.default_rng(shape).integers(0, 256, shape, np.uint8)


@pytest.mark.parametrize(
    ("bits", "depth", "zeros"), [(4, 96, None), (4, 70, "packed"), (4, 96, "float"), (8, 96, "packed"), (2, 96, None)]
)
def test_products_with_packed_weights(bits, depth, zeros):
    columns, blocks = 21, 3
    points = {None: None, "packed": random_bytes(columns, -(-blocks * bits // 8)), "float": random(columns, blocks) + 8}
    weights = [
        random_bytes(columns, blocks, 4 * bits),
        random(columns, blocks) / 2**bits,
        points[zeros],
        None,
        random(columns),
    ]
    constant = [k + 1 for k, value in enumerate(weights) if value is not None]
    sizes = {"K": depth, "N": columns, "bits": bits, "block_size": 32}
    check_steps(
        lambda batch, new, _: microsoft("MatMulNBits", random(batch, new, depth), *weights, constant=constant, **sizes)
    )


@pytest.mark.parametrize(("bits", "with_zeros"), [(4, False), (4, True), (8, True)])
def test_lookups_in_packed_tables(bits, with_zeros):
    table, scales = random_bytes(10, 48 * bits // 8), random(10, 3)
    zeros = [random_bytes(10, -(-3 * bits // 8))] if with_zeros else []

    def make(batch, new, _):
        inputs = [table, random(batch, new, dtype=np.int64), scales, *zeros]
        return microsoft(
            "GatherBlockQuantized", *inputs, constant=(0, *range(2, len(inputs))), bits=bits, block_size=16
        )

    check_steps(make)


@pytest.mark.parametrize(("gather_axis", "quantize_axis"), [(0, 1), (1, 1), (1, 0)])
def test_lookups_in_four_bit_tables(gather_axis, quantize_axis):
    codes = np.clip(random(20, 40, dtype=np.int8), -8, 7)
    scales = random(*[-(-size // 16) if axis == quantize_axis else size for axis, size in enumerate(codes.shape)])
    table = codes * np.repeat(scales, 16, quantize_axis)[:20, :40]
    at = np.int32([[0, 17, -1], [3, 3, 99]])
    axes = {"gather_axis": gather_axis, "quantize_axis": quantize_axis}
    model, feed = microsoft(
        "GatherBlockQuantized", codes.astype(ml_dtypes.int4), at, scales, constant=(0, 2), block_size=16, **axes
    )
    zero_row = np.pad(table, [(0, 100 * (axis == gather_axis)) for axis in range(2)])
    want = np.take(zero_row, np.where(at < 0, at + table.shape[gather_axis], at), gather_axis)
    assert_same(run(open_session(model), feed), [want])


@pytest.mark.parametrize(
    ("rule", "query_heads", "size"),
    [("gated_delta", 4, 8), ("gated", 2, 8), ("delta", 2, 5), ("linear", 4, 130)],
)
def test_linear_attention(rule, query_heads, size):
    def make(batch, length, _):
        queries, keys = (random(batch, length, heads * size, seed=k) / size for k, heads in enumerate([query_heads, 2]))
        decay = -abs(random(batch, length, 2 * size)) if "gated" in rule else None
        rates = abs(random(batch, length, 2)) if "delta" in rule else None
        inputs = [queries, keys, random(batch, length, 2 * 131), random(batch, 2, size, 131), decay, rates]
        attributes = {"q_num_heads": query_heads, "kv_num_heads": 2, "update_rule": rule}
        return node_model("LinearAttention", *inputs, outputs=2, opset=27, **attributes)

    check_steps(make, oracle=open_reference)
