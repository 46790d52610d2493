"""Cuts, execution points and control flow, in the sliced and the whole mode."""

import itertools
import os
from random import Random
from string import Template

import numpy as np
import onnx
import pytest

import symfuse
from helpers import assert_same, check, open_reference, open_session, parse, random

WHOLE = {"experimental_enable_jit_executor_v2": "false"}
both_modes = pytest.mark.parametrize("options", [{}, WHOLE], ids=["sliced", "whole"])

SELECT = parse("""(float[n] x) => (float[?] y, float[n] early) <float zero = {0}> {
    t = Tanh(x)  early = Neg(t)  keep = Greater(t, zero)  where = NonZero(keep)  at = Transpose(where)
    picked = GatherND(x, at)  e = Exp(picked)  y = Add(e, picked) }""")


def with_positives(count, length=20):
    return np.where(np.arange(length) < count, 1, -1).astype(np.float32) * (abs(random(length)) + 0.1)


def is_fused(summary, *nodes):
    return any(set(nodes) <= set(group) for group in summary["fused_groups"])


@pytest.mark.parametrize(("options", "mode", "points"), [({}, "sliced", 2), (WHOLE, "whole", 1)])
@pytest.mark.parametrize("first_count", [0, 1, 7])
def test_nonzero_in_the_middle(options, mode, points, first_count):
    found = [first_count] + [count % 21 for count in range(99)]
    summary = check(SELECT, *({"x": with_positives(count)} for count in found), options=options).summary()
    assert (summary["mode"], summary["execution_points"]) == (mode, points)
    assert summary["compilations"] <= 3
    assert is_fused(summary, "t", "keep")
    assert is_fused(summary, "e", "y")


def test_hints_reach_only_the_first_point():
    session = open_session(SELECT, {"ge.inputHintShape": "0:[50]"})
    session.compile()
    assert (session.summary()["compilations"], session.summary()["output_shape_hints"]) == (1, [None, [50]])
    session.run(None, {"x": with_positives(6)})
    assert (session.summary()["compilations"], session.summary()["output_shape_hints"]) == (2, [[6], [50]])


@both_modes
def test_compiling_from_inputs_fills_every_point(options):
    session = open_session(SELECT, options)
    session.compile({"x": with_positives(6)})
    assert session.summary()["compilations"] == 2
    session.run(None, {"x": with_positives(9)})
    assert session.summary()["compilations"] == 2


def test_variants_that_cut_alike_share_the_remainder():
    model = parse("""(float[a, b] x) => (y) {
        s = Squeeze(x)  w = NonZero(s)  f = Cast<to=1>(w)  y = Neg(f) }""")
    summary = check(model, {"x": random(2, 3)}, {"x": random(1, 3)}).summary()
    assert (summary["execution_points"], summary["compilations"]) == (2, 3)


def test_sizes_and_weights_cross_a_cut_cheaply():
    text = """(float[n, 32] x, bool[n] keep) => (float[?, ?] y) <int64[1] rest = {-1}> {
        turned = Transpose(w)  width = Shape<start=1>(x)  rows = Compress<axis=0>(x, keep)
        p = MatMul(rows, turned)  target = Concat<axis=0>(width, rest)  y = Reshape(p, target) }"""
    feeds = [{"x": random(n, 32), "keep": np.arange(n) % 2 == 0} for n in (4, 9)]
    summary = check(parse(text, {"w": random(16 * 4, 32)}), *feeds).summary()
    assert (summary["execution_points"], summary["compilations"], summary["kernels"]) == (2, 2, 2)


@both_modes
def test_a_long_chain_of_cuts(options):
    steps = " ".join(f"u{k} = Unique(x{k})  x{k + 1} = Neg(u{k})" for k in range(30))
    model = parse(f"(int64[n] x0) => (int64[?] x30, int64[?] x3) {{ {steps} }}")
    summary = check(model, {"x0": random(40, dtype=np.int64)}, options=options).summary()
    assert summary["execution_points"] == (1 if options else 31)


@both_modes
def test_outputs_that_are_inputs_constants_or_repeated(options):
    text = """(float[n] x) => (float[n] x, float[3] c, int64[?, ?] w, int64[?, ?] y, int64[?, ?] y, float[n] same) {
        w = NonZero(x)  y = Neg(w)  same = Identity(x) }"""
    x, c = np.array([0, 2, 3], np.float32), random(3)
    session = open_session(parse(text, {"c": c}), options)
    for _ in range(2):
        outputs = session.run(None, {"x": x})
        where = np.array([[1, 2]])
        assert_same(outputs, [x, c, where, -where, -where, x])
        assert not any(np.shares_memory(a, b) for a, b in itertools.combinations([x, *outputs], 2))
        for output in outputs:
            output[...] = 0


def test_unsupported_operators_are_listed_at_once_but_dead_ones_skipped():
    text = """(float[n] x, bool c) => (float[n] y) {
        a = my.First(x)  b = my.First(a)  dead = my.Unused(x)
        y = If(c) <then_branch = t () => (float[n] p) { [inner] p = Bogus(b) },
                   else_branch = e () => (float[n] q) { q = Neg(b) }> }"""
    with pytest.raises(symfuse.Error) as caught:
        open_session(parse(text))
    assert caught.value.code == "UNSUPPORTED"
    assert str(caught.value).endswith("Bogus (in 'inner'); my.First (in 'a', 'b')")


BRANCHES = """r = If(c) <then_branch = t () => (float[?] p) { [exp] p = Exp(h) },
                         else_branch = e () => (float[?] q) { [join] q = Concat<axis=0>(h, x) }>  y = Neg(r)"""


@pytest.mark.parametrize(("options", "points"), [({}, 2), (WHOLE, 1)])
def test_if_on_a_computed_condition(options, points):
    model = parse(f"""(float[4] x) => (float[?] y) <float zero = {{0}}> {{
        h = Abs(x)  total = ReduceSum<keepdims=0>(x)  c = Greater(total, zero)  {BRANCHES} }}""")
    summary = check(model, *({"x": sign * abs(random(4))} for sign in (1, -1, -2, 2)), options=options).summary()
    assert summary["execution_points"] == points
    assert is_fused(summary, "exp", "y") == (not options)


@both_modes
def test_if_on_a_known_condition_is_inlined(options):
    fed = parse(f"(float[n] x, bool c) => (float[?] y) {{ h = Abs(x) {BRANCHES} }}")
    session = check(fed, *({"x": random(5), "c": np.array(c)} for c in (True, False, True)), options=options)
    sized = parse(f"""(float[n] x) => (float[?] y) <int64 four = {{4}}> {{
        h = Abs(x)  size = Size(x)  c = Greater(size, four)  {BRANCHES} }}""")
    other = check(sized, *({"x": random(n)} for n in (9, 2, 3, 5)), options=options)
    for summary in (session.summary(), other.summary()):
        assert (summary["execution_points"], summary["compilations"], summary["kernels"]) == (1, 2, 1)


@both_modes
def test_a_cut_inside_a_branch(options):
    text = """(float[n] x, bool c, float[1] bias) => (float[?] y, float[?] z) {
        r, z = If(c) <then_branch = t () => (float[?] p, float[?] k) { u = Unique(x)  p = Add(u, bias)  k = Neg(x) },
                      else_branch = e () => (float[?] q, float[?] l) { q = Abs(x)  l = Identity(bias) }>
        y = Exp(r) }"""
    x = np.array([3, 1, 3], np.float32)
    feeds = [{"x": x, "c": np.array(c), **more} for c in (True, False) for more in ({}, {"bias": random(1)})]
    check(parse(text, {"bias": np.ones(1, np.float32)}), *feeds, options=options)


LOOP = parse("""(int64 trips, float[n] x, float limit) => (float[?] y, float[?] sums) <bool yes = {1}> {
    grown, sums = Loop(trips, yes, x) <body = b (int64 i, bool c, float[?] v) => (bool more, float[?] w, float total) {
        f = Cast<to=1>(i)  a = Abs(x)  d = Add(a, f)  w = Concat<axis=0>(v, d)
        total = ReduceSum<keepdims=0>(d)  more = Less(total, limit) }>
    e = Tanh(grown)  y = Neg(e) }""")


def test_loop_is_whole_fused_and_compiled_once():
    cases = [(3, 4, 1e9), (0, 2, 1e9), (50, 5, 30), (-1, 3, 0), (2, 1, 1e9)]
    feeds = [{"trips": np.array(t), "x": random(n), "limit": np.array(limit, np.float32)} for t, n, limit in cases]
    summary = check(LOOP, *feeds).summary()
    assert (summary["mode"], summary["execution_points"], summary["compilations"]) == ("whole", 1, 3)
    assert is_fused(summary, "e", "y")
    session = open_session(LOOP)
    session.compile(feeds[0])
    assert session.summary()["compilations"] == 3


def test_a_loop_that_slices_by_its_iteration_and_nests():
    model = parse("""(float[n] x) => (float[?] y) <int64[1] zero = {0}, int64 one = {1}, bool yes = {1}> {
        n = Size(x)
        y = Loop(n, "") <body = b (int64 i, bool c) => (bool more, float total) {
            more = Identity(c)  j = Add(i, one)  end = Unsqueeze(j, zero)  head = Slice(x, zero, end)
            start = ReduceSum<keepdims=0>(head)
            total = Loop(i, yes, start) <body = inner (int64 k, bool d, float v) => (bool again, float w) {
                again = Identity(d)  last = Gather(x, k)  w = Add(v, last) }> }> }""")
    assert check(model, {"x": random(6)}, {"x": random(11)}).summary()["compilations"] <= 4


def test_a_body_keeps_captured_sizes_and_weights_cheap():
    text = """(int64 trips, float[n, 32] x, float[32, 32] w) => (float[?, ?] y) <int64[1] rest = {-1}> {
        turned = Transpose(w)  rows = Shape<end=1>(x)
        y = Loop(trips, "", x) <body = b (int64 i, bool c, float[?, ?] v) => (bool more, float[?, ?] r) {
            more = Identity(c)  p = MatMul(v, turned)  to = Concat<axis=0>(rows, rest)  r = Reshape(p, to) }> }"""
    model, feed = parse(text, {"w": random(32, 32) / 6}), {"trips": np.array(3), "x": random(5, 32)}
    summary = check(model, feed, {**feed, "x": random(9, 32)}).summary()
    assert (summary["compilations"], summary["kernels"]) == (2, 2)
    check(model, feed, {**feed, "w": random(32, 32, seed=1) / 6}, feed)


def test_a_scan_output_that_changes_shape_is_an_error():
    model = parse("""(int64 trips, float[n] x) => (float[?] last, float[?, ?] y) {
        last, y = Loop(trips, "", x) <body = b (int64 i, bool c, float[?] v) => (bool more, float[?] w, float[?] s) {
            more = Identity(c)  w = Concat<axis=0>(v, v)  s = Neg(v) }> }""")
    session = open_session(model)
    with pytest.raises(ValueError, match=r"node 'last' \(Loop\).*float32\[2\] to float32\[4\]"):
        session.run(None, {"trips": np.array(2), "x": random(2)})
    assert session.run(None, {"trips": np.array(1), "x": random(2)})[1].shape == (1, 2)


SCAN_BODY = "body = b (float[2] s, float[2] e) => (float[2] t, float[2] o) { t = Add(s, e)  o = Mul(t, e) }"


@pytest.mark.parametrize(("in_axis", "out_axis", "backward", "prepend"), [(0, 0, 0, 0), (1, -1, 1, 0), (-1, 0, 0, 1)])
def test_scan(in_axis, out_axis, backward, prepend):
    model = parse(f"""(float[2] start, float[a, b] x) => (float[2] end, float[?, ?] y) {{
        end, y = Scan(start, x) <num_scan_inputs = 1, scan_input_axes = [{in_axis}], scan_output_axes = [{out_axis}],
            scan_input_directions = [{backward}], scan_output_directions = [{prepend}], {SCAN_BODY}> }}""")
    check(model, *({"start": random(2), "x": np.moveaxis(random(n, 2), 0, in_axis)} for n in (5, 1)))
    empty = np.moveaxis(random(0, 2), 0, in_axis)
    outputs = open_session(model).run(None, {"start": random(2), "x": empty})
    assert_same(outputs, [random(2), np.moveaxis(random(0, 2), 0, out_axis)])


def test_scan_of_opset_8_with_lengths():
    text = f"""(int64[b] lengths, float[b, 2] start, float[b, n, 2] x) => (float[b, 2] end, float[b, n, 2] y) {{
        end, y = Scan(lengths, start, x) <num_scan_inputs = 1, directions = [1], {SCAN_BODY}> }}"""
    check(parse(text, opset=8), {"lengths": np.array([4, 2, 1]), "start": random(3, 2), "x": random(3, 4, 2)})


def test_sequences_pass_through_a_whole_graph():
    model = parse("""(seq(float[n]) items, float[1] bias) => (seq(float[n]) y) {
        y = SequenceMap(items, bias) <body = b (float[n] v, float[1] add) => (float[n] z) { z = Add(v, add) }> }""")
    feeds = [{"items": [random(n) for n in sizes], "bias": random(1)} for sizes in ((2, 5, 1), (3,))]
    session = check(model, *feeds, oracle=open_reference)
    assert session.run(None, {"items": [], "bias": random(1)}) == [[]]
    assert (session.summary()["mode"], session.summary()["compilations"]) == ("whole", 2)


def test_the_tensors_of_a_sequence_belong_to_the_caller():
    text = """(float[n] x) => (seq(float[n]) s, seq(float[n]) t) {
        y = Neg(x)  s = SequenceConstruct(x, c, y)  t = SequenceInsert(s, y) }"""
    x = random(3)
    s, t = check(parse(text, {"c": random(3, seed=1)}), {"x": x}).run(None, {"x": x})
    assert not any(np.shares_memory(a, b) for a, b in itertools.combinations([x, *s, *t], 2))


@pytest.mark.parametrize(
    "step",
    [
        "u = SequenceInsert(s, v)  w = Identity(u)  t = SequenceInsert(w, x)",
        "t = SequenceInsert(s, v, zero)",
        "z = SequenceAt(s, last)  u = Add(z, v)  t = SequenceInsert(s, u)",
        "t = Identity(s)",
    ],
)
def test_a_loop_builds_a_sequence(step):
    text = f"""(int64 n, float[m] x) => (seq(float[m]) y) {{ first = SequenceConstruct(x)
        y = Loop(n, yes, first) <body = b (int64 i, bool c, seq(float[m]) s) => (bool d, seq(float[m]) t) {{
            d = Identity(c)  f = Cast<to = 1>(i)  v = Mul(x, f)  {step} }}> }}"""
    model = parse(text, {"yes": True, "zero": 0, "last": -1})
    check(model, *({"n": np.array(n), "x": random(3)} for n in (0, 1, 5)))


def test_an_optional_input_may_come_and_go():
    model = parse("""(optional(float[n]) maybe, float[n] x) => (float[n] y) { has = OptionalHasElement(maybe)
        y = If(has) <then_branch = t () => (float[n] p) { got = OptionalGetElement(maybe)  p = Add(got, x) },
                     else_branch = e () => (float[n] q) { q = Neg(x) }> }""")
    session, x = open_session(model), random(3)
    for maybe, want in [(x, x + x), (None, -x), (x, x + x)]:
        assert_same(session.run(None, {"maybe": maybe, "x": x}), [want])
    assert (session.summary()["mode"], session.summary()["compilations"]) == ("whole", 2)


@pytest.mark.parametrize(
    ("node", "complaint"),
    [
        ("y = If(c) <then_branch = t () => (float p, float q) { p = Neg(x) q = Neg(x) }>", "then_branch|else_branch"),
        ("y = Loop(n, c, x) <body = b (int64 i, bool d) => (bool e) { e = Identity(d) }>", "body with 3 inputs"),
        ("y = Loop(n, c, x) <body = b (int64 i, bool d, float v) => (bool e) { e = Identity(d) }>", "carried"),
        ("y = Scan(x) <num_scan_inputs = 2, body = b (float v) => (float w) { w = Neg(v) }>", "num_scan_inputs"),
    ],
)
def test_malformed_control_flow(node, complaint):
    model = parse(f"(int64 n, bool c, float[2] x) => (float[2] y) {{ {node} }}")
    with pytest.raises(symfuse.Error, match=f"node 'y'.*({complaint})") as caught:
        open_session(model).run(None, {"n": np.array(1), "c": np.array(True), "x": random(2)})
    assert caught.value.code == "INVALID_GRAPH"


def test_a_long_graph_needs_no_deep_stack():
    nodes = [onnx.helper.make_node("Identity", [f"x{k}"], [f"x{k + 1}"]) for k in range(50_000)]
    model = parse("(float[n] x0) => (float[n] x50000) { }")
    model.graph.node.extend(nodes)
    assert_same(open_session(model).run(None, {"x0": random(3)}), [random(3)])


class RandomProgram:
    """Writes a graph over float vectors, in which cuts, branches and loops follow and contain each other."""

    HEAD = """(float[n] x, float[m] z, bool flag, int64[1] k) => ({}) <float[3] w = {{1, -2, 2}}, float zero = {{0}},
        int64 two = {{2}}, int64[1] start = {{0}}, int64[1] one = {{1}}, bool yes = {{1}}> {{ {} }}"""
    STEPS = (
        "$y = Neg($a)",
        "$y = Identity($a)",
        "$y = Concat<axis=0>($a, $b)",
        "$t = ReduceSum($b)  $y = Sub($a, $t)",
        "$t = Concat<axis=0>($a, w)  $y = Unique($t)",
        "$t = Greater($a, zero)  $y = Compress($a, $t)",
        "$t = Shape($b)  $u = Add($t, one)  $y = Slice($a, start, $u)",
        "$t = Add(k, one)  $y = Slice($a, start, $t)",
        "$t = ReduceSum($b)  $u = Cast<to=7>($t)  $y = Slice($a, start, $u)",
        "$y = If(flag) <$branches>",
        "$t = Size($a)  $u = Greater($t, two)  $y = If($u) <$branches>",
        "$t = ReduceSum<keepdims=0>($a)  $u = Greater($t, zero)  $y = If($u) <$branches>",
        "$y = Loop(two, yes, $a) <body = $body>",
    )

    def __init__(self, seed):
        self.generator, self.numbers = Random(seed), itertools.count()
        values = ["x", "z", "w"]
        text = self.steps(values, 7, depth=0)
        self.model = parse(self.HEAD.format(", ".join(f"float[?] {name}" for name in values[-3:]), text))

    def name(self):
        return f"v{next(self.numbers)}"

    def steps(self, values, count, depth):
        return "\n".join(self.step(values, depth) for _ in range(count))

    def step(self, values, depth):
        step = self.generator.choice(self.STEPS if depth < 2 else self.STEPS[:-4])
        words = {key: self.name() for key in "ytu"} | {key: self.generator.choice(values[-5:]) for key in "ab"}
        if "$branches" in step:
            branches = [self.subgraph(values, depth) for _ in range(2)]
            graphs = [f"g () => (float[?] {result}) {{ {text} }}" for text, result in branches]
            words["branches"] = "then_branch = {}, else_branch = {}".format(*graphs)
        if "$body" in step:
            i, c, v, more = (self.name() for _ in range(4))
            text, result = self.subgraph([*values, v], depth)
            words["body"] = f"""g (int64 {i}, bool {c}, float[?] {v}) => (bool {more}, float[?] {result}) {{
                {more} = Identity({c})  {text} }}"""
        values.append(words["y"])
        return Template(step).substitute(words)

    def subgraph(self, values, depth):
        inner = list(values)
        return self.steps(inner, 2, depth + 1), inner[-1]


@pytest.mark.parametrize("seed", range(int(os.environ.get("SYMFUSE_RANDOM_PROGRAMS", "8"))))
def test_random_programs(seed):
    def feed(run):
        x, z = (random(size, dtype=np.int32, seed=seed).astype(np.float32) for size in (1 + run, 5 - run))
        return {"x": x, "z": z, "flag": np.array(run % 2 == 0), "k": np.array([run])}

    check(RandomProgram(seed).model, *map(feed, range(4)), options=WHOLE if seed % 2 else {})
