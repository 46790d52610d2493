"""Operators that move elements, at many sizes in one session."""

import itertools

import numpy as np
import pytest

import symfuse
from helpers import assert_same, check, check_node, node_model, open_reference, open_session, parse, random, run

LOWEST, HIGHEST = -(2**63), 2**63 - 1


def numbered(*shape):
    return np.arange(1, np.prod(shape) + 1, dtype=np.float32).reshape(shape)


def compilations(session):
    return session.summary()["compilations"]


def slice_by_definition(x, start, end, step):
    size = len(x)
    if step < 0 and end == HIGHEST:  # as in ONNX Runtime
        end = LOWEST
    start, end = (bound + size if bound < 0 else bound for bound in (start, end))
    if step > 0:
        return x[list(range(max(start, 0), min(end, size), step))]
    return x[list(range(min(max(start, 0), size - 1), max(end, -1), step))]


def test_constant_slices_follow_each_size():
    bounds = [(0, HIGHEST, 1), (-1, LOWEST, -1), (HIGHEST, LOWEST, -2), (-2, 1, -3), (1, -1, 2), (-3, 2**31 - 1, 1)]
    bounds += [(LOWEST, 3, 1), (4, 2, 1), (-9, LOWEST, -1), (1, HIGHEST, HIGHEST), (-1, LOWEST, LOWEST), (5, -4, -1)]
    constants = {
        f"{role}{k}": np.int64([n]) for k, row in enumerate(bounds) for role, n in zip("abc", row, strict=True)
    }
    body = "\n".join(f'y{k} = Slice(x, a{k}, b{k}, "", c{k})' for k in range(len(bounds)))
    outputs = ", ".join(f"y{k}" for k in range(len(bounds)))
    session = open_session(parse(f"(float[n] x) => ({outputs}) {{ {body} }}", constants))
    for x in map(numbered, (1, 0, 2, 3, 5, 12, 37)):
        assert_same(run(session, {"x": x}), [slice_by_definition(x, *row) for row in bounds])
    assert compilations(session) <= 1


def test_slice_bounds_may_be_fed():
    session = open_session(
        parse('(float[n] x, int64[1] a, int64[1] b, int64[1] c) => (y) { y = Slice(x, a, b, "", c) }')
    )
    bounds = [0, 2, 9, HIGHEST, -1, -3, LOWEST]
    for start, end, step in itertools.product(bounds, bounds, [1, 3, HIGHEST, -1, -2, LOWEST]):
        for x in map(numbered, (5, 0, 1)):
            feed = {"x": x, "a": np.int64([start]), "b": np.int64([end]), "c": np.int64([step])}
            assert_same(run(session, feed), [slice_by_definition(x, start, end, step)])


def test_a_target_from_the_shape_compiles_once():
    model = parse(
        """(float[b, s, 12] x) => (y) {
            leading = Shape<end=2>(x)
            target = Concat<axis=0>(leading, heads)
            split = Reshape(x, target)
            turned = Transpose<perm=[0, 2, 1, 3]>(split)
            y = Softmax<axis=2>(turned)
        }""",
        {"heads": np.int64([-1, 4])},
    )
    session = check(model, *({"x": random(b, s, 12)} for b, s in [(1, 1), (1, 2), (3, 1), (2, 17), (3, 3)]))
    assert run(session, {"x": random(2, 0, 12)})[0].shape == (2, 3, 0, 4)
    assert compilations(session) <= 1


def test_a_fed_target_is_read_on_each_run():
    session = open_session(parse("(float[m, n] x, int64[2] target) => (y) { z = Reshape(x, target) y = Neg(z) }"))
    x = numbered(4, 6)
    for target, shape in [([3, 8], (3, 8)), ([12, 2], (12, 2)), ([0, 6], (4, 6)), ([-1, 3], (8, 3)), ([-1, 0], (4, 6))]:
        assert_same(run(session, {"x": x, "target": np.int64(target)}), [-x.reshape(shape)])
    for target, words in [
        ([5, 5], "element count"),
        ([-1, -1], "more than one"),
        ([-1, 5], "divide"),
        ([-2, -12], "-1"),
    ]:
        with pytest.raises(symfuse.Error, match=words):
            run(session, {"x": x, "target": np.int64(target)})


def test_squeeze_without_axes_follows_the_sizes_of_each_run():
    model = parse(
        "(float[a, b, 3] x) => (y) { z = Squeeze(x) y = ReduceMax<keepdims=0>(z, first) }", {"first": np.int64([0])}
    )
    check(model, *({"x": random(a, b, 3)} for a, b in [(2, 4), (1, 4), (2, 1), (1, 1), (5, 2)]))


def test_composed_views_put_each_element_in_its_place():
    model = parse(
        """(float[m, n] x) => (y) {
            turned = Transpose(x)
            flat = Reshape(turned, all)
            repeated = Tile(flat, three)
            reversed = Slice(repeated, all, lowest, "", all)
            y = Reshape(reversed, triples)
        }""",
        {"all": np.int64([-1]), "three": np.int64([3]), "lowest": np.int64([LOWEST]), "triples": np.int64([-1, 3])},
    )
    session = open_session(model)
    for x in (numbered(m, n) for m, n in [(1, 1), (2, 3), (5, 1), (7, 9), (16, 4)]):
        assert_same(run(session, {"x": x}), [np.tile(x.T.ravel(), 3)[::-1].reshape(-1, 3)])


def test_gather_counts_from_the_end_and_refuses_bad_indices():
    session = open_session(parse("(float[n, 3] table, int64[k] at) => (y) { y = Gather(table, at) }"))
    for rows in (4, 9):
        table, at = numbered(rows, 3), np.int64([0, -1, 3, -4])
        assert_same(run(session, {"table": table, "at": at}), [table[at]])
        for bad in (rows, -rows - 1, HIGHEST):
            with pytest.raises(symfuse.Error, match="out of range"):
                run(session, {"table": table, "at": np.int64([0, bad])})


def test_a_fill_is_changed_only_by_what_follows_the_pad():
    model = parse(
        """(float[1, 1, n] x) => (y, pooled) {
            before = Exp(x)
            padded = Pad(before, pads, fill)
            y = Mul(padded, fill)
            negative = Neg(before)
            zeros = Pad(negative, pads)
            pooled = MaxPool<kernel_shape=[2]>(zeros)
        }""",
        {"pads": np.int64([0, 0, 1, 0, 0, 2]), "fill": np.float32(3)},
    )
    check(model, *({"x": random(1, 1, n)} for n in (1, 6, 21)))


@pytest.mark.parametrize("mode", ["constant", "edge", "reflect", "wrap"])
def test_pads_of_any_width(mode):
    session = open_session(parse(f'(float[m, n] x, int64[4] pads) => (y) {{ y = Pad<mode="{mode}">(x, pads) }}'))
    for shape, pads in itertools.product([(4, 5), (2, 3)], [[1, 2, 0, 1], [0, 0, 0, 0], [3, 7, 9, 11], [-1, 1, 2, -1]]):
        x = numbered(*shape)
        kept = x[tuple(slice(max(-pads[k], 0), shape[k] + min(pads[k + 2], 0)) for k in range(2))]
        want = np.pad(kept, np.maximum(pads, 0).reshape(2, 2).T, mode)
        assert_same(run(session, {"x": x, "pads": np.int64(pads)}), [want])
    for width, pad in itertools.product([31, 32, 130], [1, 30, 140]):  # so that whole vectors lie inside
        x = numbered(2, width)
        assert_same(run(session, {"x": x, "pads": np.int64([0, pad, 0, 3])}), [np.pad(x, [(0, 0), (pad, 3)], mode)])


def test_ranges_follow_sizes():
    model = parse(
        """(float[n] x) => (up, down, halves) {
            size = Size(x)
            up = Range(one, size, two)
            back = Neg(two)
            down = Range(size, one, back)
            real = Cast<to=1>(size)
            halves = Range(half, real, half)
        }""",
        {"one": np.int64(1), "two": np.int64(2), "half": np.float32(0.5)},
    )
    assert compilations(check(model, *({"x": random(n)} for n in (1, 0, 2, 7, 20)))) <= 1


SIZED_NODES = {
    "Split": lambda n: node_model("Split", numbered(2, n + 4), outputs=3, num_outputs=3, axis=-1),
    "Expand": lambda n: node_model("Expand", numbered(1, 3), np.int64([2, n, 1])),
    "Tile": lambda n: node_model("Tile", numbered(n, 2), np.int64([2, n])),
    "DepthToSpace": lambda n: node_model("DepthToSpace", numbered(1, 4 * n, n, 3), blocksize=2, mode="CRD"),
    "SpaceToDepth": lambda n: node_model("SpaceToDepth", numbered(1, n, 2 * n, 6), blocksize=2),
    "Trilu": lambda n: node_model("Trilu", numbered(2, n, 4), np.int64(2 - n), upper=0),
    "EyeLike": lambda n: node_model("EyeLike", numbered(n, 4), k=-1),
    "OneHot": lambda n: node_model(
        "OneHot", random(n, 2, dtype=np.int64) % n - 1, np.int64(n), np.float32([2, 5]), axis=1
    ),
    "CenterCropPad": lambda n: node_model("CenterCropPad", numbered(n, 7 - n), np.int64([4, 3])),
    "GatherElements": lambda n: node_model("GatherElements", numbered(3, n), random(3, 4, dtype=np.int32) % n, axis=1),
    "GatherND": lambda n: node_model(
        "GatherND", numbered(2, n, n, 3), random(2, 5, 2, dtype=np.int64) % n, batch_dims=1
    ),
    "ReverseSequence": lambda n: node_model("ReverseSequence", numbered(n, 3, 2), np.int64([n, 1, (n + 1) // 2])),
    "TensorScatter": lambda n: node_model(
        "TensorScatter", numbered(2, 6, 3), -numbered(2, n, 3), np.int64([0, 6 - n]), opset=24
    ),
}


@pytest.mark.parametrize("name", SIZED_NODES)
def test_one_session_serves_several_sizes(name):
    models, feeds = zip(*map(SIZED_NODES[name], (3, 1, 2, 5)), strict=True)
    check(models[0], *feeds, oracle=open_reference)


def test_old_opsets_take_attributes():
    x = numbered(4, 1, 6)
    check_node("Slice", x, starts=[1, -4], ends=[1000, -1], axes=[0, 2], opset=7)
    check_node("Pad", x, pads=[0, 1, 2, 1, 0, 0], value=1.5, opset=7)
    check_node("Split", x, split=[1, 3], outputs=2, opset=7)
    check_node("Squeeze", x, axes=[1], opset=7)
    check_node("Unsqueeze", x, axes=[4, 0], opset=7)


X = numbered(2, 3)
MALFORMED = {
    "permutation": node_model("Transpose", X, perm=[0, 0]),
    "out of range for rank 2": node_model("Flatten", X, axis=3),
    "repeated": node_model("Unsqueeze", X, np.int64([1, 1])),
    "size 1": node_model("Squeeze", X, np.int64([0])),
    "equally many": node_model("Slice", X, np.int64([0, 0]), np.int64([1])),
    "step cannot be 0": node_model("Slice", X, *np.int64([[0], [1], [0], [0]])),
    "add up": node_model("Split", X, np.int64([1, 2]), outputs=2),
    "expected 4 pads": node_model("Pad", X, np.int64([1, 1])),
    "cannot be negative": node_model("Pad", X, np.int64([-2, 0, -2, 0])),
    "nothing to pad with": node_model("Pad", numbered(0), np.int64([1, 1]), mode="edge"),
    "repeat counts": node_model("Tile", X, np.int64([2])),
    "rank 4": node_model("DepthToSpace", X, blocksize=2),
    "longer than the data": node_model("GatherElements", X, np.zeros((2, 4), np.int64)),
    "3 components": node_model("GatherND", X, np.zeros((1, 3), np.int64)),
    "index": node_model("TensorScatter", numbered(1, 4, 1), numbered(1, 2, 1), np.int64([3]), opset=24),
}


@pytest.mark.parametrize("words", MALFORMED)
def test_malformed_nodes_are_refused(words):
    with pytest.raises(symfuse.Error, match=words):
        run(*MALFORMED[words])
