"""The graph session: its steps, the three ways to run, memory calls, threads, forks and teardown."""

import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import symfuse
from helpers import assert_same, open_session, parse, random, run_python
from symfuse import RunGraphMode

WEIGHTS = random(16, 16)
TEXT = "(float[{rows}, 16] x) => (float[?, 16] y) {{ p = MatMul(x, w)  t = Tanh(p)  y = MatMul(t, w) }}"
MODEL = parse(TEXT.format(rows="n"), {"w": WEIGHTS}).SerializeToString()
STATIC = parse(TEXT.format(rows=64), {"w": WEIGHTS}).SerializeToString()
CUT = parse("(float[n, 16] x) => (int64[2, ?] y) { w = NonZero(x)  y = Neg(w) }").SerializeToString()
MODES = [RunGraphMode.SYNC, RunGraphMode.ASYNC, RunGraphMode.STREAM]
UNFUSED = {"enable_autofuse": "false"}


def expected(x):
    return [np.tanh(x @ WEIGHTS) @ WEIGHTS]


def session_with(model=MODEL, options=None):
    session = symfuse.Session(options)
    session.add_graph(1, model)
    return session


def run_in(mode, session, x):
    if mode == RunGraphMode.SYNC:
        return session.run_graph(1, [x])
    if mode == RunGraphMode.ASYNC:
        return session.run_graph_async(1, [x]).result()
    return session.run_graph_with_stream_async(1, session.create_stream(), [x]).result()


def code_of(function, *arguments, match=None):
    with pytest.raises(symfuse.Error, match=match) as caught:
        function(*arguments)
    return caught.value.code


def test_each_step_does_the_earlier_ones_once():
    session = session_with()
    assert session.summary(1)["compilations"] == 0
    for step in (session.load_graph, session.load_graph, session.compile_graph):
        step(1)
        assert session.summary(1)["compilations"] == 1
    assert_same(session.run_graph(1, [random(3, 16)]), expected(random(3, 16)))
    assert session.summary(1)["compilations"] == 1


def test_graph_ids():
    session = session_with()
    assert code_of(session.add_graph, 1, STATIC, match="already") == "INVALID_ARGUMENT"
    session.add_graph(2, CUT)
    session.remove_graph(1)
    for call in (session.remove_graph, session.compile_graph, session.load_graph, session.summary):
        assert code_of(call, 1) == "NOT_FOUND"
    session.add_graph(1, MODEL)
    assert session.summary(1)["compilations"] == 0


def test_a_device_that_is_not_available():
    assert code_of(symfuse.Session, {}, "abacus", match="abacus.*cpu") == "UNSUPPORTED"


@pytest.mark.parametrize(
    ("inputs", "complaint"),
    [
        ([], r"input 'x': expected a tensor of float32 with shape \[n, 16\], but got no value"),
        ([random(2, 16)] * 2, "at most 1 inputs, but got 2"),
        ([random(2, 15)], r"shape \[n, 16\], but got .*\[2, 15\]"),
        ([random(16)], r"shape \[n, 16\], but got .*\[16\]"),
        ([random(2, 16, dtype=np.float64)], "float32.*float64"),
    ],
)
def test_bad_inputs(inputs, complaint):
    session = session_with()
    assert code_of(session.run_graph, 1, inputs, match=complaint) == "INVALID_ARGUMENT"
    assert_same(session.run_graph(1, [random(2, 16)]), expected(random(2, 16)))


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("options", [{}, {"experimental_enable_jit_executor_v2": "false"}])
def test_the_first_run_fixes_the_mode(mode, options):
    session, x = session_with(CUT, options), random(2, 16)
    session.compile_graph(1, [x])
    assert session.get_run_graph_mode(1) == RunGraphMode.UNSET
    assert_same(run_in(mode, session, x), [-np.array(x.nonzero())])
    assert session.get_run_graph_mode(1) == mode
    for other in set(MODES) - {mode}:
        session.set_run_graph_mode(1, mode)
        assert code_of(run_in, other, session, x, match=f"{mode.name}.*{other.name}") == "UNSUPPORTED"
        session.set_run_graph_mode(1, other)
        assert_same(run_in(other, session, x), [-np.array(x.nonzero())])


def test_an_inference_session_mixes_modes():
    session, x, results = symfuse.InferenceSession(MODEL), random(2, 16), []
    done = threading.Event()
    session.run(None, {"x": x})
    session.run_async(None, {"x": x}, lambda outputs, *_: (results.extend(outputs), done.set()))
    done.wait()
    assert_same(results, session.run(None, {"x": x}))


def test_a_stream_keeps_its_order_past_an_error():
    session, gate, finished = session_with(), threading.Event(), []
    stream = session.create_stream()
    inputs = [random(rows, 15 if rows == 3 else 16) for rows in (900, 1, 3, 500, 2)]
    futures = [session.run_graph_with_stream_async(1, stream, [x]) for x in inputs]
    futures[-1].add_done_callback(lambda _: (finished.extend(future.done() for future in futures), gate.set()))
    stream.synchronize()
    assert all(future.done() for future in futures)
    assert gate.wait()
    assert all(finished)
    assert futures.pop(2).exception().code == "INVALID_ARGUMENT"
    assert_same([future.result() for future in futures], [expected(x) for x in inputs if len(x) != 3], atol=1e-4)


def test_a_stream_of_another_session_is_refused():
    stream = symfuse.Session().create_stream()
    assert code_of(session_with().run_graph_with_stream_async, 1, stream, [random(1, 16)]) == "INVALID_ARGUMENT"


def test_removing_a_graph_waits_for_its_runs():
    session, x = session_with(), random(300, 16)
    futures = [session.run_graph_async(1, [x]) for _ in range(20)]
    session.remove_graph(1)
    assert all(future.done() for future in futures)
    assert_same(futures[-1].result(), expected(x), atol=1e-4)


def test_eight_threads_share_a_cold_session():
    session, barrier = symfuse.InferenceSession(MODEL), threading.Barrier(8)

    def work(number):
        barrier.wait()
        for rows in range(number, 200, 8):
            assert_same(session.run(None, {"x": random(rows, 16)}), expected(random(rows, 16)), atol=1e-4)

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(work, range(8)))
    assert session.summary()["compilations"] == 1


def test_fork_while_other_threads_compile_and_run():
    script = """
import os, threading, test_session as t
session, x, stop = t.session_with(options={"ge.graph_compiler_cache_dir": ""}), t.random(700, 16), threading.Event()
stream = session.create_stream()
def run():
    return session.run_graph_with_stream_async(1, stream, [x]).result()
def keep_busy():
    while not stop.is_set():
        run()
thread = threading.Thread(target=keep_busy)
thread.start()
for _ in range(10):
    if (child := os.fork()) == 0:
        try:
            first = run()
            session.remove_graph(1)
            os._exit(0 if first[0].shape == (700, 16) else 1)
        finally:
            os._exit(2)
    print(os.waitpid(child, 0)[1])
stop.set()
thread.join()
"""
    assert run_python("-c", script, timeout=120).split() == ["0"] * 10


def aligned(size, offset=0):
    memory = np.zeros(size + 128, np.uint8)
    start = -memory.ctypes.data % 64 + offset
    return memory[start : start + size]


MEMORY_CALLS = pytest.mark.parametrize(
    ("call", "key"),
    [
        (symfuse.Session.set_graph_const_memory_base, "const_memory_bytes"),
        (symfuse.Session.update_graph_feature_memory_base, "feature_memory_bytes"),
    ],
)


@MEMORY_CALLS
def test_memory_calls_need_a_static_graph_without_autofuse(call, key):
    buffer = aligned(1 << 20)
    assert code_of(call, session_with(STATIC), 1, buffer, match="JIT executor") == "UNSUPPORTED"
    assert code_of(call, session_with(MODEL, UNFUSED), 1, buffer, match="not static") == "UNSUPPORTED"


@MEMORY_CALLS
def test_the_callers_memory_is_really_used(call, key):
    session, x = session_with(STATIC, UNFUSED), random(64, 16)
    session.compile_graph(1)
    size = session.summary(1)[key]
    assert code_of(call, session, 1, aligned(size - 1), match=f"needs {size} bytes") == "INVALID_ARGUMENT"
    assert code_of(call, session, 1, aligned(size, offset=4), match="aligned") == "INVALID_ARGUMENT"
    for _ in range(2):
        buffer = aligned(size)
        call(session, 1, buffer)
        assert_same(session.run_graph(1, [x]), expected(x), atol=1e-4)
        assert buffer.any()
    buffer[:] = 0
    assert session.run_graph(1, [x])[0].any() == (key == "feature_memory_bytes")


def test_feature_memory_follows_the_sizes_last_seen():
    session = session_with(MODEL, UNFUSED)
    sizes = []
    for rows in (1000, 4000):
        session.run_graph(1, [random(rows, 16)])
        sizes.append(session.summary(1)["feature_memory_bytes"])
    assert 1000 * 16 * 4 <= sizes[0] < sizes[1]


def test_fetching_values_by_name():
    model = parse("(float[n] x) => (float[n] y, float[n] z) { a = Abs(x)  y = Neg(a)  z = Exp(x)  unused = Relu(x) }")
    session, x = open_session(model), random(4)
    assert_same(session.run(["z"], {"x": x}), [np.exp(x)])
    assert_same(session.run(["z", "y"], {"x": x}), [np.exp(x), -abs(x)])
    assert session.summary()["compilations"] == 1
    for _ in range(2):
        assert_same(session.run(["unused", "a", "x", "a"], {"x": x}), [x.clip(0), abs(x), x, abs(x)])
    assert session.summary()["compilations"] == 2
    assert code_of(session.run, ["missing"], {"x": x}, match="'missing'.*'y', 'z'") == "INVALID_ARGUMENT"


def test_a_profile_covers_every_point():
    session = symfuse.InferenceSession(CUT)
    steps = session.profile({"x": random(2, 16)})
    assert [step.nodes for step in steps] == session.summary()["fused_groups"]
    assert steps[-1].nodes == ["y"]
