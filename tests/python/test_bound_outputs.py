"""Runs that write into the caller's buffers, which may be inputs too."""

import itertools

import numpy as np
import onnxruntime
import pytest

import symfuse
from fuzz.driver import generate
from helpers import assert_same, open_onnxruntime, open_session, parse, random

MODES = [{}, {"experimental_enable_jit_executor_v2": "false"}, {"enable_autofuse": "false"}]
TWO = parse("(float[n] x) => (float[n] y, float[n] z) { t = Neg(x) y = Relu(t) z = Exp(x) }")
# `early` is finished before the cut, and what follows the cut reads `x` and `early` again.
CUT = parse("""(float[n] x) => (float[n] early, float[n] late) {
    early = Neg(x) positive = Greater(x, early) places = NonZero(positive) floats = Cast<to=1>(places)
    total = ReduceSum<keepdims=0>(floats) moved = Add(x, total) late = Mul(moved, early) }""")
SQUARES = {
    "transposed": "y = Transpose(a) z = Add(a, b)",
    "products": "y = MatMul(a, b) z = MatMul(y, a)",
    "swapped": "y = Identity(b) z = Identity(a)",
    "unchanged": "y = Identity(a) z = Softmax(a)",
    "library": "axis = Constant<value_int=0>() y = CumSum(a, axis) z = Sub(y, b)",
    "through a sequence": """s = SequenceConstruct(a, b) y = Neg(b) zero = Constant<value_int=0>()
        z = SequenceAt(s, zero)""",
    "updates": """at = Constant<value=int64[1, 1] {2}>() row = ReduceSum(b, first)
        y = ScatterND<reduction="add">(a, at, row) z = Add(a, b)""",
}


def bind(session, inputs, outputs, ort=symfuse):
    """An output of None is left to the run."""
    binding = session.io_binding()
    for name, array in inputs.items():
        binding.bind_cpu_input(name, array)
    for name, array in outputs.items():
        if array is None:
            binding.bind_output(name)
        else:
            binding.bind_ortvalue_output(name, ort.OrtValue.ortvalue_from_numpy(array))
    return binding


def run_into(session, inputs, outputs, options=None):
    """Gives the bytes that were copied."""
    session.run_with_iobinding(bind(session, inputs, outputs), options)
    return session.summary()["output_copy_bytes"]


@pytest.mark.parametrize("options", MODES)
def test_every_point_writes_in_place(options):
    session, oracle = open_session(CUT, options), open_onnxruntime(CUT)
    for size in 37, 0, 5:
        x, late, early = random(size), np.empty(size, np.float32), np.empty(size, np.float32)
        assert run_into(session, {"x": x}, {"late": late, "early": early}) == 0
        assert_same([early, late, x], [*oracle.run(None, {"x": random(size)}), random(size)])


@pytest.mark.parametrize("options", MODES)
@pytest.mark.parametrize("name", ["early", "late"])
def test_an_input_that_a_later_point_reads(options, name):
    x = random(37)
    outputs = {"early": np.empty_like(x), "late": np.empty_like(x), name: x}
    want = open_onnxruntime(CUT).run(None, {"x": x})
    run_into(open_session(CUT, options), {"x": x}, outputs)
    assert_same(list(outputs.values()), want)


@pytest.mark.parametrize("names", [["z"], ["z", "y"], ["t"], ["y", "t"]])
@pytest.mark.parametrize("only_named", [False, True])
def test_values_by_name(names, only_named):
    x, options = random(9), symfuse.RunOptions()
    options.only_execute_path_to_fetches = only_named
    outputs = {name: np.empty_like(x) for name in names}
    assert run_into(open_session(TWO), {"x": x}, outputs, options) == 0
    want = {"t": -x, "y": np.maximum(-x, 0), "z": np.exp(x)}
    assert_same(list(outputs.values()), [want[name] for name in names])


@pytest.mark.parametrize("body", SQUARES.values(), ids=SQUARES)
def test_any_output_may_be_any_input(body):
    model = parse(f"(float[n, n] a, float[n, n] b) => (float[n, n] y, float[n, n] z) {{ {body} }}", {"first": [0]})
    session, feed = open_session(model), {"a": random(19, 19), "b": random(19, 19, seed=1)}
    want = open_onnxruntime(model).run(None, feed)
    for homes in itertools.permutations(["a", "b", "new", "other"], 2):
        memory = {name: feed.get(name, np.zeros_like(feed["a"])).copy() for name in ["a", "b", "new", "other"]}
        outputs = [memory[home] for home in homes]
        run_into(session, {name: memory[name] for name in feed}, dict(zip("yz", outputs, strict=True)))
        assert_same(outputs, want, atol=1e-4)
        for name in feed.keys() - set(homes):
            np.testing.assert_array_equal(memory[name], feed[name])


@pytest.mark.parametrize("options", [{}, {"autofuse_enable_pgo": "true"}])
def test_an_update_is_applied_once(options):
    text = "(float[n, 8] x, int64[1, 1] at, float[1, 8] row) => (float[n, 8] y)"
    session = open_session(parse(text + '{ y = ScatterND<reduction="add">(x, at, row) }'), options)
    x, want = random(50, 8), random(50, 8)
    feed = {"x": x, "at": np.array([[3]]), "row": np.ones((1, 8), np.float32)}
    session.compile(feed)
    session.run(None, feed)
    np.testing.assert_array_equal(x, want)
    for _ in range(2):
        run_into(session, feed, {"y": x})
        want[3] += 1
        assert_same(x, want)


@pytest.mark.parametrize("seed", range(12))
def test_random_graphs_overwrite_their_inputs(seed):
    """Each output takes the memory of an input that is as large, if one is left."""
    case = generate(seed)
    session = open_session(case.model())
    for feed in case.feeds():
        want, inputs = session.run(None, feed), {name: np.array(array, order="C") for name, array in feed.items()}
        unused, outputs = dict(inputs), {}
        for declared, result in zip(session.get_outputs(), want, strict=True):
            home = next((name for name, array in unused.items() if array.nbytes == result.nbytes > 0), None)
            memory = unused.pop(home).reshape(-1).view(result.dtype) if home else np.empty_like(result)
            outputs[declared.name] = memory.reshape(result.shape)
        run_into(session, inputs, outputs)
        for got, expected in zip([*outputs.values(), *unused.values()], [*want, *map(feed.get, unused)], strict=True):
            np.testing.assert_array_equal(got, expected)


@pytest.mark.parametrize("shift", [-3, 3])
def test_a_buffer_that_overlaps_part_of_an_input(shift):
    memory = random(100)
    x, z = memory[10:60], memory[10 + shift : 60 + shift]
    want = np.exp(x)
    assert run_into(open_session(TWO), {"x": x}, {"z": z}) == z.nbytes
    assert_same(z, want)


def test_an_input_that_has_to_be_copied_is_told_of():
    memory = random(50)
    want = np.exp(memory[::-1])
    with pytest.warns(UserWarning, match="input 'x' shares an output's memory, but is copied"):
        run_into(open_session(TWO), {"x": memory[::-1]}, {"z": memory})
    assert_same(memory, want)


def test_a_misaligned_buffer():
    z = np.zeros(41, np.uint8)[1:].view(np.float32)
    assert run_into(open_session(TWO), {"x": random(10)}, {"z": z}) == z.nbytes
    assert_same(z, np.exp(random(10)))


def test_wrong_buffers_are_refused_before_any_is_written():
    session, memory = open_session(TWO), np.zeros(20, np.float32)
    for z, message in [
        (memory[9:19], "the buffers of outputs 'y' and 'z' overlap"),
        (np.zeros(11, np.float32), r"output 'z' is float32 with shape \[10\], but its buffer .* \[11\]"),
        (np.zeros(10, np.int32), "output 'z' is float32 .* but its buffer is int32"),
    ]:
        with pytest.raises(ValueError, match=message):
            run_into(session, {"x": random(10)}, {"y": memory[:10], "z": z})
        assert not memory.any()


def test_a_sequence_keeps_the_input_that_a_buffer_overwrites():
    model = parse("(float[n] x) => (seq(float[n]) s, float[n] y) { s = SequenceConstruct(x) y = Neg(x) }")
    session, x = open_session(model), random(7)
    binding = bind(session, {"x": x}, {"s": None, "y": x})
    session.run_with_iobinding(binding)
    assert_same(binding.copy_outputs_to_cpu(), [[random(7)], -random(7)])
    with pytest.raises(ValueError, match="output 's' is a sequence"):
        run_into(session, {"x": x}, {"s": np.empty_like(x)})


def test_strings():
    session = open_session(parse("(string[n] x) => (string[n] y) { y = StringConcat(x, x) }"))
    x = np.array(["a", "bc"], object)
    run_into(session, {"x": x}, {"y": x})
    assert x.tolist() == ["aa", "bcbc"]


@pytest.mark.parametrize("ort", [symfuse, onnxruntime], ids=["symfuse", "onnxruntime"])
def test_a_state_that_feeds_itself(ort):
    model = parse("(float[n] x) => (float[n] y) { y = Add(x, x) }")
    session, state = ort.InferenceSession(model.SerializeToString()), random(30)
    binding = bind(session, {"x": state}, {"y": state}, ort)
    for _ in range(3):
        session.run_with_iobinding(binding)
    assert_same(state, 8 * random(30))


def test_a_profiled_session_writes_in_place(tmp_path):
    options = symfuse.SessionOptions()
    options.enable_profiling, options.profile_file_prefix = True, str(tmp_path / "trace")
    session, z = symfuse.InferenceSession(TWO.SerializeToString(), options), np.empty(9, np.float32)
    assert run_into(session, {"x": random(9)}, {"z": z}) == 0
    assert_same(z, np.exp(random(9)))
    assert session.end_profiling()
