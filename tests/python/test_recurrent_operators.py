"""RNN, GRU and LSTM against ONNX Runtime."""

import platform

import numpy as np
import pytest

import symfuse
from helpers import (
    assert_refused,
    assert_same,
    check,
    check_runs,
    node_model,
    open_onnxruntime,
    open_reference,
    open_session,
    random,
    run,
)

GATES = {"RNN": 1, "GRU": 3, "LSTM": 4}


def operands(op_type, directions, hidden, times, batch, dtype=np.float32):
    """Every input that the operator takes, with sequences of several lengths."""
    width, state = GATES[op_type] * hidden, (directions, batch, hidden)
    weights = [
        random(directions, width, 6),
        random(directions, width, hidden) / hidden**0.5,
        random(directions, 2 * width),
    ]
    inputs = [random(times, batch, 6), *(w / 2 for w in weights), None, random(*state)]
    if op_type == "LSTM":
        inputs += [random(*state, seed=1), random(directions, 3 * hidden)]
    inputs = [x if x is None else x.astype(dtype) for x in inputs]
    inputs[4] = np.int32((times - np.arange(batch)) % (times + 1))
    return inputs


def description(op_type, hidden):
    return {"outputs": 3 if op_type == "LSTM" else 2, "constant": [1, 2, 3], "hidden_size": hidden}


@pytest.mark.parametrize(("direction", "hidden"), [("forward", 5), ("reverse", 32), ("bidirectional", 70)])
@pytest.mark.parametrize(
    ("op_type", "attributes"),
    [
        ("RNN", {}),
        ("GRU", {}),
        ("GRU", {"linear_before_reset": 1}),
        ("LSTM", {}),
        ("LSTM", {"input_forget": 1, "clip": 0.5}),
    ],
)
def test_every_input(op_type, attributes, direction, hidden):
    directions = 2 if direction == "bidirectional" else 1
    runs = [operands(op_type, directions, hidden, *sizes) for sizes in [(4, 7), (1, 1), (9, 2)]]
    check_runs(op_type, runs, direction=direction, **description(op_type, hidden), **attributes)


@pytest.mark.parametrize("op_type", GATES)
def test_weights_and_their_sizes_may_be_inputs(op_type):
    model, _ = node_model(op_type, *operands(op_type, 2, 5, 3, 2), direction="bidirectional")
    session = open_session(model)
    for hidden, times, batch in (5, 3, 2), (19, 2, 7), (1, 4, 1):
        inputs = operands(op_type, 2, hidden, times, batch)
        sized, feed = node_model(op_type, *inputs, direction="bidirectional", hidden_size=hidden)
        assert_same(run(session, feed), open_onnxruntime(sized).run(None, feed))
    assert session.summary()["compilations"] == 1


@pytest.mark.parametrize("times", [1, 2, 3])
def test_the_last_states_alone(times):
    model, feed = node_model("LSTM", *operands("LSTM", 1, 4, times, 3), dynamic=False, **description("LSTM", 4))
    model.graph.node[0].output[0] = ""
    del model.graph.output[0]
    check(model, feed)


def test_the_evaluator_runs_a_cell_too():
    inputs = operands("LSTM", 2, 3, 3, 4)
    model, feed = node_model("LSTM", *inputs, direction="bidirectional", **description("LSTM", 3))
    assert_same(open_session(model)._run_reference(feed), open_onnxruntime(model).run(None, feed))


def test_float16_weights_are_widened_and_packed_once():
    inputs = operands("LSTM", 1, 64, 3, 2, np.float16)
    session = check(*node_model("LSTM", *inputs, **description("LSTM", 64)), rtol=2e-3, atol=2e-3)
    assert 2 <= session.summary()["const_memory_bytes"] / inputs[2].nbytes < 2.5


@pytest.mark.parametrize("op_type", ["GRU", "LSTM"])
def test_a_cell_reads_its_weights_from_the_callers_memory(op_type):
    inputs = operands(op_type, 2, 16, 3, 2)
    model, feed = node_model(op_type, *inputs, dynamic=False, direction="bidirectional", **description(op_type, 16))
    session = symfuse.Session({"enable_autofuse": "false"})
    session.add_graph(1, model.SerializeToString())
    session.compile_graph(1)
    size = session.summary(1)["const_memory_bytes"]
    memory = np.zeros(size + 64, np.uint8)
    memory = memory[-memory.ctypes.data % 64 :][:size]
    session.set_graph_const_memory_base(1, memory)
    assert_same(session.run_graph(1, list(feed.values())), open_onnxruntime(model).run(None, feed))
    numbers = memory.view(np.float32)
    numbers[np.isin(numbers, inputs[2])] = inputs[2][:] = 0
    model, _ = node_model(op_type, *inputs, direction="bidirectional", **description(op_type, 16))
    assert_same(session.run_graph(1, list(feed.values())), open_onnxruntime(model).run(None, feed))


def test_the_instruction_set_applies_to_a_cell():
    """Without FMA the product is rounded, so this difference is zero."""
    if platform.machine() != "x86_64":
        pytest.skip("needs a target without FMA")
    near_one = np.float32(1 + 2**-12)
    weights = np.zeros((1, 16, 16), np.float32)
    weights[..., :2] = near_one, -near_one
    inputs = [np.zeros((1, 2, 16), np.float32), weights, weights, None, None, np.full((1, 2, 16), near_one)]
    model, feed = node_model("RNN", *inputs, constant=[1, 2], hidden_size=16)
    assert not run(open_session(model, {"instruction_set": "x86-64"}, provider="CPUExecutionProvider"), feed)[0].any()


@pytest.mark.parametrize(("times", "batch"), [(1, 1), (5, 1), (5, 7)])
def test_threads_do_not_change_a_result(times, batch):
    model, feed = node_model("LSTM", *operands("LSTM", 1, 160, times, batch), **description("LSTM", 160))
    assert_same(run(open_session(model, threads=3), feed), run(open_session(model, threads=1), feed), 1e-6, 1e-6)


@pytest.mark.parametrize(
    "activations",
    [
        ["HardSigmoid", "LeakyRelu", "Softsign"],
        ["Softplus", "ScaledTanh", "Elu"],
        ["Affine", "Relu", "ThresholdedRelu"],
    ],
)
def test_other_activations(activations):
    attributes = {"activations": activations, "activation_alpha": [0.3, 0.1], "activation_beta": [0.4]}
    check_runs("LSTM", [operands("LSTM", 1, 4, 2, 2)], **description("LSTM", 4), **attributes)


@pytest.mark.parametrize("op_type", GATES)
def test_float64_with_the_batch_first(op_type):
    runs = [operands(op_type, 1, 3, *sizes, np.float64)[:4] for sizes in [(2, 4), (3, 1)]]
    check_runs(op_type, runs, layout=1, oracle=open_reference, rtol=1e-12, atol=1e-12, **description(op_type, 3))


@pytest.mark.parametrize(("name", "function"), [("Tanh", np.tanh), ("Sigmoid", lambda x: np.exp(-np.logaddexp(0, -x)))])
def test_gates_are_accurate_everywhere(name, function):
    sizes = np.geomspace(1e-20, 1e6, 4000)
    x = np.float32([*sizes, *-sizes, 0, np.inf, -np.inf, np.nan]).reshape(1, -1, 1)
    one = np.ones((1, 1, 1), np.float32)
    _, state = run(*node_model("RNN", x, one, one, outputs=2, hidden_size=1, activations=[name]))
    with np.errstate(invalid="ignore"):
        assert_same(state, np.float32(function(np.float64(x))), 1e-6, 1e-37)


def test_an_empty_sequence_keeps_the_state():
    inputs = operands("GRU", 1, 3, 0, 2)
    inputs[4] = None
    assert_same(run(*node_model("GRU", *inputs, **description("GRU", 3))), [random(0, 1, 2, 3), inputs[5]])


@pytest.mark.parametrize(
    ("message", "changes", "attributes"),
    [
        ("sequence lengths between 0 and 3", {4: np.int32([4, 1])}, {}),
        ("an initial state", {5: random(1, 3, 4)}, {}),
        ("the peepholes", {7: random(1, 4)}, {}),
        ("the input weights", {}, {"direction": "bidirectional"}),
        ("3 activations", {}, {"activations": ["Tanh"]}),
        ("no activation 'sine'", {}, {"activations": ["Sine"] * 3}),
    ],
)
def test_malformed_layers_are_refused(message, changes, attributes):
    inputs = [changes.get(k, x) for k, x in enumerate(operands("LSTM", 1, 4, 3, 2))]
    assert_refused(message, "LSTM", *inputs, hidden_size=4, **attributes)
