#!/usr/bin/env python3
"""Records the machine code that symfuse generates, so that a refactoring can show that it changed none.

Record into one folder before the change and into another after it; `diff -rq BEFORE AFTER` then names the models whose
kernels differ, and `objdump -d` reads each file.
"""

import argparse
import hashlib
import subprocess
import sys
import tempfile
from pathlib import Path

import symfuse

ROOT = Path(__file__).resolve().parents[1]
KEY_AND_CHECKSUM_BYTES = 64


def keep_objects(cache: Path, folder: Path) -> None:
    """Names each object by its contents, since its key in the cache changes with every build of the compiler."""
    folder.mkdir(parents=True)
    for entry in cache.rglob("*.entry"):
        code = entry.read_bytes().partition(b"\n")[2][KEY_AND_CHECKSUM_BYTES:]
        (folder / f"{hashlib.sha256(code).hexdigest()[:16]}.o").write_bytes(code)
    print(f"{folder.name}: {len(list(folder.iterdir()))} objects")


def record_model(model: Path, folder: Path) -> None:
    with tempfile.TemporaryDirectory() as cache:
        session = symfuse.Session(options={"ge.graph_compiler_cache_dir": cache})
        session.add_graph(0, str(model))
        session.compile_graph(0)
        keep_objects(Path(cache), folder / f"{model.resolve().parent.name}-{model.stem}")


def record_tests(arguments: list[str], folder: Path) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        subprocess.run([sys.executable, "-m", "pytest", "-q", f"--basetemp={scratch}", *arguments], check=True)
        keep_objects(Path(scratch), folder / "tests")


def benchmark_models() -> list[Path]:
    sys.path.insert(0, str(ROOT))
    from benchmarks.exports import folder_of
    from benchmarks.workloads import WORKLOADS

    return [folder_of(name) / "model.onnx" for name in WORKLOADS]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path, help="where to record; it must be new")
    parser.add_argument("models", nargs="*", type=Path, help="ONNX files")
    parser.add_argument("--benchmarks", action="store_true", help="also the benchmark's workloads; needs PyTorch")
    parser.add_argument("--tests", nargs=argparse.REMAINDER, help="also all that pytest compiles with these arguments")
    args = parser.parse_args()
    for model in args.models + (benchmark_models() if args.benchmarks else []):
        record_model(model, args.folder)
    if args.tests is not None:
        record_tests(args.tests, args.folder)


if __name__ == "__main__":
    main()
