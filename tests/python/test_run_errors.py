"""Every error in a run names its node, and leaves the session fit for the next run."""

import numpy as np
import pytest

import symfuse
from helpers import assert_same, open_session, parse, random

HUGE = 2**42


def int64(*values):
    return np.array(values, np.int64)


def graph(body):
    return f"(float[n] x, int64[k] a) => (y) {{ {body} }}"


def loop_around(body):
    step = f"step (int64 i, bool c, float[n] s) => (d, t) {{ d = Identity(c) [bad] {body} }}"
    return graph(f'y = Loop(two, "", x) <body = {step}>')


# The node "bad" takes the first list as `a`, and fails for the second.
CASES = {
    "an index": (graph("e = Exp(x) bad = Gather(e, a) y = Neg(bad)"), [1], [9], "index 9 is out of range"),
    "one of two indices": (graph("g = Gather(x, zero) bad = Gather(x, a) y = Add(g, bad)"), [1], [-9], "index -9"),
    "an update's index": (graph("u = Cast<to=1>(a) bad = ScatterElements(x, a, u) y = Neg(bad)"), [1], [9], "index 9"),
    "a negative size": (graph("bad = ConstantOfShape(a) y = Neg(bad)"), [1], [-2], "negative"),
    "sizes that differ": (graph("c = Cast<to=1>(a) bad = Add(x, c) y = Neg(bad)"), [1] * 4, [1] * 3, "broadcast"),
    "an element count": (graph("bad = Reshape(x, a) y = Neg(bad)"), [2, 2], [3, 2], "element count"),
    "a size that overflows": (graph("bad = Expand(one, a) y = Identity(bad)"), [2, 2], [HUGE, HUGE], "overflows"),
    "an output too large": (graph("bad = Tile(x, a) y = Identity(bad)"), [2], [HUGE], "out of memory"),
    "an intermediate too large": (
        graph("bad = Tile(x, a) v, at = TopK(bad, count) y = Neg(v)"),
        [2],
        [HUGE],
        "out of memory",
    ),
    "a library step's operand": (graph("bad, at = TopK(x, a) y = Neg(bad)"), [2], [9], "k must"),
    "a library step's position": (
        graph("s = SequenceConstruct(x) p = Squeeze(a) bad = SequenceAt(s, p) y = Neg(bad)"),
        [0],
        [5],
        "index 5",
    ),
    "a library step's memory": (
        graph("r = Reshape(x, column) p = Squeeze(a) bad = DFT(r, p) y = Identity(bad)"),
        [4],
        [HUGE],
        "memory",
    ),
    "after a cut": (graph("z = NonZero(x) s = Add(z, a) bad = Gather(x, s) y = Neg(bad)"), [0], [9], "out of range"),
    "an index in a loop": (loop_around("bad = Gather(s, a) t = Add(s, bad)"), [1], [9], "index 9"),
    "a size in a loop": (loop_around("bad = Reshape(s, a) t = Neg(bad)"), [4], [3], "element count"),
    "memory in a loop": (loop_around("bad = Tile(s, a) t = Identity(bad)"), [1], [HUGE], "out of memory"),
}
CONSTANTS = {"zero": int64(0), "one": np.float32(1), "count": int64(1), "two": np.int64(2), "column": int64(1, -1, 1)}


@pytest.mark.parametrize(("text", "good", "bad", "cause"), CASES.values(), ids=CASES)
def test_an_error_names_its_node(text, good, bad, cause):
    session = open_session(parse(text, CONSTANTS))
    feed, outer = {"x": random(4), "a": int64(*good)}, r"node 'y' \(Loop\): " if "Loop" in text else ""

    def fails():
        with pytest.raises(symfuse.Error, match=f"^{outer}node 'bad' .*{cause}"):
            session.run(None, feed | {"a": int64(*bad)})

    fails()  # perhaps while it compiles
    want = session.run(None, feed)
    fails()
    assert_same(session.run(None, feed), want, 0, 0)


@pytest.mark.parametrize(
    ("body", "fixed", "cause"),
    [
        ("bad = Gather(w, fixed) y = Add(x, bad)", [300] * 300, "index 300"),
        ("t = Tile(w, fixed) bad = Exp(t) y = Gather(bad, a)", [HUGE], "out of memory"),
        ("bad = Expand(x, fixed) y = Identity(bad)", [HUGE, HUGE, 1], "overflows"),
    ],
)
def test_so_does_one_that_follows_from_constants(body, fixed, cause):
    model = parse(graph(body), {"w": random(300), "fixed": int64(*fixed)})
    with pytest.raises(symfuse.Error, match=f"node 'bad' .*{cause}"):
        open_session(model).run(None, {"x": random(1), "a": int64(0)})
