"""Where symfuse's threads run, and the floating-point mode that they work in."""

import concurrent.futures
import ctypes.util
import json
import os
import platform
from pathlib import Path

import numpy as np
import pytest

import symfuse
from helpers import open_session, parse, run_python

MODEL = parse("(float[n] x, float k) => (float[n] y) { y = Mul(x, k) }")
DENORMALS = {"x": np.full(1 << 21, 1e-30, np.float32), "k": np.array(1e-10, np.float32)}
PROCESSORS = sorted(os.sched_getaffinity(0))
AFFINITIES = "session.intra_op_thread_affinities"
needs_two_processors = pytest.mark.skipif(len(PROCESSORS) < 2, reason="needs two processors")


def share_flushed(outputs):
    return float(np.mean(outputs[0].view(np.uint32) == 0))


def test_denormals_as_zero_lasts_for_the_run_alone():
    flushing = open_session(MODEL, {"session.set_denormal_as_zero": "1"}, threads=3, provider="CPUExecutionProvider")
    plain = open_session(MODEL, threads=3, provider="CPUExecutionProvider")
    assert [share_flushed(session.run(None, DENORMALS)) for session in (flushing, plain, flushing)] == [1, 0, 1]
    assert share_flushed([DENORMALS["x"] * DENORMALS["k"]]) == 0


@pytest.mark.skipif(platform.machine() != "x86_64", reason="knows the layout of this processor's fenv_t")
def test_asynchronous_runs_follow_the_callers_mode():
    session, libm = symfuse.Session({"intra_op_num_threads": 2}), ctypes.CDLL("libm.so.6")
    session.add_graph(1, MODEL.SerializeToString())

    def run(flushes):
        environment = (ctypes.c_uint32 * 8)()
        libm.fegetenv(environment)
        environment[7] = environment[7] | 0x8040 if flushes else environment[7] & ~0x8040
        libm.fesetenv(environment)
        return session.run_graph_async(1, list(DENORMALS.values())).result()

    with concurrent.futures.ThreadPoolExecutor(1) as caller:
        assert list(map(share_flushed, caller.map(run, [True, False, True]))) == [1, 0, 1]


def print_worker_affinities(options):
    session = symfuse.Session({"intra_op_num_threads": 2} | options)
    session.add_graph(1, MODEL.SerializeToString())
    session.run_graph(1, [np.ones(1 << 21, np.float32), DENORMALS["k"]])
    # A worker names itself, perhaps only after the run.
    while not (workers := [t for t in Path("/proc/self/task").iterdir() if "symfuse" in (t / "comm").read_text()]):
        os.sched_yield()
    print([sorted(os.sched_getaffinity(int(worker.name))) for worker in workers])


def worker_affinities(before_import="", after_import="", options=None, **environment):
    script = f"import ctypes, os\n{before_import}\nimport test_threads\n{after_import}\n"
    script += f"test_threads.print_worker_affinities({options or {}})"
    return json.loads(run_python("-c", script, env=environment, timeout=120))


NARROW = f"os.sched_setaffinity(0, {PROCESSORS[-1:]})"


@needs_two_processors
def test_workers_do_not_share_the_callers_one_processor():
    assert worker_affinities(after_import=NARROW) == [PROCESSORS]


@needs_two_processors
@pytest.mark.skipif(not ctypes.util.find_library("gomp"), reason="needs GNU OpenMP")
def test_openmp_binds_only_the_caller_but_the_limits_of_the_process_hold():
    bind = "ctypes.CDLL('libgomp.so.1'); assert len(os.sched_getaffinity(0)) == 1"
    assert worker_affinities(bind, OMP_PROC_BIND="true") == [PROCESSORS]
    assert worker_affinities(f"{NARROW}; {bind}", OMP_PROC_BIND="true") == [PROCESSORS[-1:]]


@needs_two_processors
def test_affinities_count_processors_from_one():
    assert worker_affinities(options={AFFINITIES: str(PROCESSORS[0] + 1)}) == [PROCESSORS[:1]]


@pytest.mark.parametrize(
    ("threads", "text", "message"),
    [
        (0, "1", "intra_op_num_threads must be 2"),
        (2, "1;1-2", "intra_op_num_threads must be 3"),
        (2, "0", "from 1 to"),
        (2, "2-1", "from 2 to"),
        (2, "1023,1024", "none of the processors 1023,1024"),
    ],
)
def test_bad_affinities_are_refused(threads, text, message):
    with pytest.raises(ValueError, match=f"{AFFINITIES}.*{message}"):
        symfuse.Session({"intra_op_num_threads": threads}).add_graph(1, MODEL.SerializeToString(), {AFFINITIES: text})
