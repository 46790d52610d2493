"""PYTHONPATH=python:tests/python python -m fuzz --graphs 20000"""

import argparse
import contextlib
import pathlib
import sys

from fuzz import driver, quantized
from fuzz.worker import Worker

parser = argparse.ArgumentParser(prog="fuzz", description="Compares symfuse with NumPy on random graphs.")
parser.add_argument("--seed", type=int, default=0, help="that of the first graph")
parser.add_argument("--graphs", type=int, default=1000)
parser.add_argument("--most-failures", type=int, default=10, help="stop after so many")
parser.add_argument("--save", type=pathlib.Path, metavar="FOLDER", help="write each shrunk graph as SEED.onnx")
parser.add_argument("--quantized", action="store_true", help="draw quantized networks, whose results must be exact")
arguments = parser.parse_args()
check_seed = quantized.check_seed if arguments.quantized else driver.check_seed

failures = done = 0
with contextlib.closing(Worker()) as worker, contextlib.suppress(KeyboardInterrupt):
    while done < arguments.graphs and failures < arguments.most_failures:
        if failure := check_seed(worker, arguments.seed + done):
            failures += 1
            print(failure, flush=True)
            if arguments.save:
                arguments.save.mkdir(parents=True, exist_ok=True)
                model = failure.model if arguments.quantized else failure.case.model()
                (arguments.save / f"{failure.seed}.onnx").write_bytes(model.SerializeToString())
        done += 1
        if done % 500 == 0:
            print(f"{done} graphs so far", file=sys.stderr)
print(f"{done} graphs from seed {arguments.seed}, {failures} failed")
sys.exit(1 if failures else 0)
