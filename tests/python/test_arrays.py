"""What feeds may be, and what outputs are."""

import gc
import sys
import tracemalloc

import ml_dtypes
import numpy as np
import pytest
from onnx import helper

import symfuse
from helpers import assert_same, node_model, open_session, parse, random


class Dlpack:
    """Offers an array through DLPack alone."""

    def __init__(self, array):
        self.array = array

    def __dlpack__(self, **keywords):
        return self.array.__dlpack__(**keywords)

    def __dlpack_device__(self):
        return self.array.__dlpack_device__()


@pytest.fixture(scope="module")
def negate():
    return open_session(parse("(float[n, m] x) => (float[n, m] y) { y = Neg(x) }"))


def misaligned(x):
    return np.frombuffer(b"." + x.tobytes(), x.dtype, offset=1).reshape(x.shape)


LAYOUTS = {
    "dense": lambda x: x,
    "transposed": lambda x: x.T,
    "strided": lambda x: x[::2, 1::3],
    "reversed": lambda x: x[::-1, ::-1],
    "broadcast": lambda x: np.broadcast_to(x[0], x.shape),
    "empty": lambda x: x[:0],
}


@pytest.mark.parametrize("layout", [*LAYOUTS.values(), misaligned, lambda x: x.astype(">f4"), np.ma.array])
def test_arrays_of_any_layout(negate, layout):
    x = layout(random(6, 10))
    assert_same(negate.run(None, {"x": x}), [-np.array(x, np.float32)])


@pytest.mark.parametrize("layout", LAYOUTS)
def test_dlpack_of_any_layout(negate, layout):
    x = LAYOUTS[layout](random(6, 10))
    assert_same(negate.run(None, {"x": Dlpack(x)}), [-x])


def test_lists_take_the_declared_type(negate):
    assert_same(negate.run(None, {"x": [[1, 2.5]]}), [np.array([[-1, -2.5]], np.float32)])
    session = open_session(parse("(uint8[n] x, int32 k) => (uint8[n] y, int32 z) { y = Identity(x) z = Neg(k) }"))
    assert_same(session.run(None, {"x": [0, 255], "k": 3}), [np.array([0, 255], np.uint8), np.int32(-3)])
    assert_same(session.run(None, {"x": [], "k": np.int32(1)}), [np.zeros(0, np.uint8), np.int32(-1)])
    for bad in [256], [-1], [1.5], [float("nan")], [[1], [2, 3]], ["1"], [None], object():
        with pytest.raises(ValueError, match="input 'x': expected a tensor of uint8"):
            session.run(None, {"x": bad, "k": 0})


NARROW = ["bfloat16", "float8_e4m3fn", "float8_e5m2fnuz", "float4_e2m1fn", "float8_e8m0fnu", "int4", "uint2"]


@pytest.mark.parametrize("dtype", [*"?bBhHiIlLqQefdFD", *(getattr(ml_dtypes, name) for name in NARROW)])
def test_every_element_type_comes_back(dtype):
    x = np.array([[1, 2], [2, 1], [1, 1]]).astype(dtype).T
    model, feed = node_model("Identity", x, opset=25)
    assert_same(open_session(model).run(None, feed), [x])


def test_strings():
    session = open_session(parse("(string[n] x) => (string[n] y) { y = Identity(x) }"))
    texts = ["a", "", "n\0l", "日本", "x" * 100]
    for x in texts, np.array(texts), np.array(texts, object), np.array([text.encode() for text in texts]):
        assert_same(session.run(None, {"x": x}), [np.array(texts, object)])


def test_sequences_and_optionals():
    model = parse("(seq(float[n]) s, optional(float[n]) o) => (seq(float[n]) t, optional(float[n]) p) {}")
    model.graph.node.extend([helper.make_node("Identity", ["s"], ["t"]), helper.make_node("Identity", ["o"], ["p"])])
    session, a, b = open_session(model), random(2), random(5)
    assert [value.type for value in session.get_inputs()] == ["seq(tensor(float))", "optional(tensor(float))"]
    assert_same(session.run(None, {"s": [a, b], "o": a}), [[a, b], a])
    assert_same(session.run(None, {"s": (a,), "o": None}), [[a], None])
    assert_same(session.run(None, {"s": []}), [[], None])
    with pytest.raises(ValueError, match="'s' is a sequence"):
        session.run(None, {"s": a})


def test_outputs_belong_to_the_caller():
    model = parse(
        "(float[n] x) => (float[n] same, float[2] fixed, float[n] y, float[n] z)"
        "{ same = Identity(x) fixed = Identity(c) y = Neg(x) z = Identity(y) }",
        {"c": np.float32([1, 2])},
    )
    session, x = open_session(model), random(3)
    first = session.run(None, {"x": x})
    for index, output in enumerate(first):
        output[...] = index
    assert_same(session.run(None, {"x": x}), [random(3), np.float32([1, 2]), -x, -x])
    del session
    gc.collect()
    assert [set(output.tolist()) for output in first] == [{0}, {1}, {2}, {3}]


def test_dense_inputs_are_not_copied(negate):
    x = random(512, 512)
    negate.run(None, {"x": x})
    peaks = []
    for value in x, Dlpack(x), x.T:
        tracemalloc.start()
        negate.run(None, {"x": value})
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert [peak >= x.nbytes for peak in peaks] == [False, False, True]


def test_no_reference_is_leaked(negate):
    x = random(2, 2)
    before = sys.getrefcount(x)
    negate.run(None, {"x": x})
    with pytest.raises(symfuse.Error):
        negate.run(None, {"x": x, "other": x})
    assert sys.getrefcount(x) == before


@pytest.mark.parametrize(
    ("names", "feed", "message"),
    [
        (None, {}, r"inputs are \['x'\], but in the feed 'x' is missing"),
        (None, {"X": random(1, 1)}, "'x' is missing and 'X' is not one of them"),
        (None, {"x": random(1, 1), 3: 4}, "3 is not one of them"),
        (None, {"x": np.zeros((1, 1))}, "float32.*float64"),
        (None, {"x": np.zeros((1, 1), "datetime64[s]")}, "ONNX lacks"),
        (None, {"x": random(3)}, r"\[3\]"),
        (None, {"x": None}, "'x'"),
        (None, None, "as a dict"),
        ("y", {"x": random(1, 1)}, "list of str"),
        ([0], {"x": random(1, 1)}, "list of str"),
        (["absent"], {"x": random(1, 1)}, "absent"),
    ],
)
def test_bad_calls_are_refused_and_the_next_works(negate, names, feed, message):
    with pytest.raises(symfuse.Error, match=message) as caught:
        negate.run(names, feed)
    assert isinstance(caught.value, ValueError)
    assert caught.value.code == "INVALID_ARGUMENT"
    assert negate.run(None, {"x": [[1]]})[0] == -1
