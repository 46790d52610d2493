"""A short run of the differential fuzzer. docs/differential-fuzzing.md tells how to make a long one."""

import contextlib
import dataclasses
import subprocess
import sys

import numpy as np
import pytest

from fuzz import driver
from fuzz.worker import Worker


@pytest.fixture(scope="module")
def worker():
    with contextlib.closing(Worker()) as worker:
        yield worker


@pytest.mark.parametrize("first", range(0, 120, 20))
def test_random_graphs_agree_with_numpy(worker, first):
    failures = [driver.check_seed(worker, seed) for seed in range(first, first + 20)]
    assert not any(failures), "\n".join(str(failure) for failure in failures if failure)


def test_the_reference_is_tight_on_most_elements():
    runs = [run for seed in range(100) for value in driver.generate(seed).outputs for run in value.runs]
    tight = [np.mean(run.error < 1e-3 * (1 + np.abs(run.wide() * 1.0))) for run in runs if run.value.size]
    assert np.mean(tight) > 0.8


def test_a_wrong_operator_is_found_and_shrunk_to_itself(worker):
    def wrong_nodes(case):
        return [value for value in case.computed() if value.node.op_type == "Tanh"]

    case = next(case for case in map(driver.generate, range(1000)) if wrong_nodes(case) and len(case.computed()) > 4)
    wrong = wrong_nodes(case)[0]
    wrong.node.op_type = "Cosh"
    case = dataclasses.replace(case, outputs=tuple(dict.fromkeys([*case.outputs, wrong])))
    problem = driver.problem_with(worker, case, {}, 1)
    assert "is wrong" in problem
    shrunk = driver.shrink(worker, driver.Failure(0, {}, 1, case, problem)).case
    assert (shrunk.computed(), len(shrunk.runs)) == ([wrong], 1)


def test_reading_past_a_guarded_input_crashes():
    code = """if True:
        import numpy as np
        from fuzz.worker import guarded
        arrays = [guarded(np.ones(5, np.float32)) for _ in range(2)]
        print(arrays[1].sum(), flush=True)
        print(np.lib.stride_tricks.as_strided(arrays[1], (6,)).sum())
    """
    command = [sys.executable, "-c", f"import sys; sys.path = {sys.path}\n{code}"]
    result = subprocess.run(command, capture_output=True, text=True)
    assert (result.stdout, result.returncode) == ("5.0\n", -11)
