"""Inputs whose contents decide shapes, hints, and the guard cache."""

import numpy as np
import pytest

import symfuse
from helpers import assert_same, check, open_session, parse, random

HINTS = {"ge.inputHintShape": "0:[4, 500]", "ge.inputHintValue": "1:[5, 400]"}
RESHAPE = parse("(float[a, b] x, int64[2] target) => (float[?, ?] y) { n = Neg(x) y = Reshape(n, target) }")


def ints(*values, dtype=np.int64):
    return np.array(values, dtype)


def counts(session):
    summary = session.summary()
    return summary["compilations"], summary["execution_points"]


def assert_reshapes(session, x, *target):
    assert_same(session.run(None, {"x": x, "target": ints(*target)}), [-x.reshape(target)])


def test_compiling_from_hints_serves_every_positive_target():
    session = open_session(RESHAPE, HINTS)
    assert session.summary()["host_inputs"] == [1]
    assert counts(session) == (0, 0)
    session.compile()
    assert session.summary()["output_shape_hints"] == [[5, 400]]
    for target in [(5, 400), (100, 20), (1, 2000)]:
        assert_reshapes(session, random(4, 500), *target)
    assert_reshapes(session, random(3, 7), 7, 3)
    assert counts(session) == (1, 1)
    assert session.summary()["recompile_reasons"] == []


def test_data_wins_over_the_hint():
    session = open_session(RESHAPE, HINTS)
    session.compile({"x": random(4, 500), "target": ints(100, 20)})
    assert session.summary()["output_shape_hints"] == [[100, 20]]
    assert "target_0" in session.summary()["output_shapes"][0][0]
    assert_reshapes(session, random(4, 500), 40, 50)
    assert counts(session) == (1, 1)


def test_a_target_that_does_not_fit_is_an_error_and_no_compilation():
    session = open_session(RESHAPE)
    for _ in range(2):  # while lowering, and then at a guard
        with pytest.raises(ValueError, match=r"node 'y' \(Reshape\).*(12 and 25|25 and 12)"):
            session.run(None, {"x": random(3, 4), "target": ints(5, 5)})
        assert_reshapes(session, random(3, 4), 2, 6)
    assert counts(session) == (1, 1)


def test_default_hints_give_a_general_variant():
    session = open_session(RESHAPE)
    session.compile()
    assert_reshapes(session, random(1, 6), 3, 2)
    assert counts(session) == (1, 1)

    session = open_session(parse("(float[n, m] x, float[n, k] z) => (float[?, ?] y) { y = Add(x, z) }"))
    session.compile()
    assert min(session.summary()["output_shape_hints"][0]) > 1
    for x in (random(1, 1), random(0, 5), random(7, 3)):
        assert_same(session.run(None, {"x": x, "z": x}), [x + x])
    assert counts(session) == (1, 1)


def test_a_hint_for_one_input_reaches_dimensions_of_the_same_name():
    model = parse("(float[n] x, float[n] z) => (float[n] y) { y = Add(z, x) }")
    session = open_session(model, {"ge.inputHintShape": "0:[13]"})
    session.compile()
    assert session.summary()["output_shape_hints"] == [[13]]


def test_default_hints_that_break_an_assertion_say_so():
    model = parse("(float[a] x, float[b] z, float[c] w) => (float[?] y) { j = Concat<axis=0>(x, z) y = Add(j, w) }")
    session = symfuse.Session()
    session.add_graph(1, model.SerializeToString())
    with pytest.raises(ValueError, match=r"default hints for 'x', 'z', 'w'.*ge.inputHintShape.*node 'y'"):
        session.compile_graph(1)
    session.load_graph(1)  # left to the first run
    assert session.run_graph(1, [random(1), random(2), random(3)])[0].shape == (3,)


@pytest.mark.parametrize("dtype", ["int32", "int64", "uint32", "uint64"])
def test_symbols_reach_through_shape_arithmetic(dtype):
    model = parse(f"""(float[n] x, {dtype}[1] rows) => (float[?, ?] y) <int64[1] two = {{2}}, int64[1] rest = {{-1}}> {{
        r = Cast<to=7>(rows)  d = Mul(r, two)  target = Concat<axis=0>(d, rest)  y = Reshape(x, target) }}""")
    session = check(model, *({"x": random(48), "rows": ints(rows, dtype=dtype)} for rows in (2, 3, 12)))
    assert counts(session) == (1, 1)
    assert session.summary()["host_inputs"] == [1]


@pytest.mark.parametrize(("length", "points"), [(200, 1), (201, 2)])
def test_picking_from_a_long_input(length, points):
    model = parse(f"""(float[n] x, int64[{length}] table) => (float[?, ?] y) <int64[2] at = {{3, -1}}> {{
        target = Gather(table, at)  y = Reshape(x, target) }}""")
    feeds = [{"x": random(4 * last), "table": ints(*range(1, length), last)} for last in (2, 5, 9)]
    assert counts(check(model, *feeds)) == (points, points)


@pytest.mark.parametrize(("length", "compilations"), [(200, 1), (201, 2)])
def test_reading_all_of_a_long_input(length, compilations):
    names = ", ".join(f"y{k}" for k in range(length))
    text = f"(float[n] x, int64[{length}] sizes) => (float[?] y1, float[?] y199) {{ {names} = Split(x, sizes) }}"
    first, second = np.arange(length) % 3 + 1, np.arange(length) % 4 + 1
    session = check(parse(text), *({"x": random(sizes.sum()), "sizes": sizes} for sizes in (first, second, first)))
    assert counts(session) == (compilations, 1)


def test_one_symbol_for_the_total_of_an_input():
    model = parse("(int64[n] repeats) => (float[?] y) { total = ReduceSum(repeats) y = ConstantOfShape(total) }")
    session = check(model, *({"repeats": np.arange(length) % 5} for length in (300, 1000, 7)))
    assert counts(session) == (1, 1)
    assert session.summary()["output_shapes"] == [["sum_repeats"]]
    assert session.summary()["host_inputs"] == [0]


def test_an_input_with_element_symbols_gets_no_symbol_for_its_total():
    model = parse("""(int64[2] sizes) => (float[?] y, float[?, ?] z) {
        total = ReduceSum(sizes)  y = ConstantOfShape(total)  z = ConstantOfShape(sizes) }""")
    session = check(model, {"sizes": ints(2, 3)}, {"sizes": ints(4, 1)})
    assert session.summary()["output_shapes"] == [["sizes_0 + sizes_1"], ["sizes_0", "sizes_1"]]


@pytest.mark.parametrize("shape", ["batch, length", "2, 16"])
def test_a_mask_that_feeds_a_shape_gets_no_symbols(shape):
    model = parse(f"""(int64[{shape}] mask) => (float[?] y) <int64[1] one = {{1}}> {{
        lengths = ReduceSum<keepdims=0>(mask, one)  longest = ReduceMax(lengths)  y = ConstantOfShape(longest) }}""")
    session = check(model, *({"mask": (random(2, 16, seed=seed) > 0).astype(np.int64)} for seed in range(5)))
    assert session.summary()["host_inputs"] == []
    assert counts(session) == (2, 2)


def test_float_inputs_that_decide_shapes():
    model = parse("(float first, float last, float step) => (float[?] y) { y = Range(first, last, step) }")
    triples = np.array([(0, 3, 0.5), (1, 2, 0.125), (5, -1, -1.5)], np.float32)
    check(model, *(dict(zip(("first", "last", "step"), map(np.asarray, triple), strict=True)) for triple in triples))
    model = parse("""(float[1, 1, h, w] x, float[4] scales) => (float[?, ?, ?, ?] y) { y = Resize(x, "", scales) }""")
    check(model, *({"x": random(1, 1, 4, 6), "scales": np.array([1, 1, s, 2], np.float32)} for s in (2, 0.5, 3)))


def test_a_large_computed_constant_that_decides_shapes():
    names = ", ".join(f"y{k}" for k in range(300))
    text = f"(float[300] x) => (float[?] y7) {{ sizes = Abs(negated)  {names} = Split(x, sizes) }}"
    check(parse(text, {"negated": np.full(300, -1)}), {"x": random(300)})


RANK_VARIES = parse("(float[a, b] x) => (y) { s = Squeeze(x) y = Neg(s) }")


def test_a_failed_expectation_compiles_and_records_why():
    session = check(RANK_VARIES, {"x": random(2, 3)}, {"x": random(4, 5)}, {"x": random(1, 3)}, {"x": random(6, 2)})
    summary = session.summary()
    assert summary["compilations"] == 2
    assert summary["recompile_reasons"] == ["node 's' (Squeeze): expected a != 1, but got 1 and 1"]
    assert "expect a != 1, for node 's' (Squeeze)" in summary["guards"]


def test_the_least_recently_used_variant_is_evicted():
    session = open_session(RANK_VARIES, {"guard_cache_size": "2"})
    history = []
    for shape in [(2, 2), (1, 2), (2, 2), (2, 1), (2, 2), (1, 2)]:
        assert_same(session.run(None, {"x": random(*shape)}), [-random(*shape).squeeze()])
        history.append(session.summary()["compilations"])
    assert history == [1, 2, 2, 3, 3, 4]


def test_an_input_of_undeclared_rank():
    model = parse("(float[n] x) => (y) { y = Neg(x) }")
    model.graph.input[0].type.tensor_type.ClearField("shape")
    session = check(model, {"x": random(3)}, {"x": random(3, 2)}, {"x": random(5)})
    assert session.summary()["compilations"] == 2
    assert "expected a tensor of float32 with rank 1" in session.summary()["recompile_reasons"][0]


def test_equal_dimension_names_are_only_hints():
    model = parse("(float[n] x, float[n] z) => (float[n] y) { y = Concat<axis=0>(x, z) }")
    assert counts(check(model, {"x": random(2), "z": random(2)}, {"x": random(2), "z": random(5)})) == (1, 1)


def test_an_overridden_initializer_lasts_one_run():
    model = parse(
        "(int64[2] target, float[n] x) => (float[?, ?] y) { y = Reshape(x, target) }", {"target": ints(-1, 3)}
    )
    x = random(12)
    session = check(model, {"x": x}, {"x": x, "target": ints(2, 6)}, {"x": x})
    assert counts(session) == (2, 1)


def test_a_stale_declared_output_shape_does_not_bind():
    session = open_session(parse("(float[n, 3] x) => (float[1, 3] y) { y = Neg(x) }"))
    for count in 1, 4:
        assert_same(session.run(None, {"x": random(count, 3)}), [-random(count, 3)])
