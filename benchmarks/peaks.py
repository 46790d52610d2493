"""What this machine can do at best, and how much of it a workload needs."""

import os
import subprocess
import tempfile
from pathlib import Path

from benchmarks import exports


def machine_peaks(threads: int) -> dict[str, float]:
    """GFLOP/s of independent multiply-adds, and GB/s of a streaming copy, from peaks.cpp."""
    with tempfile.TemporaryDirectory() as folder:
        program = Path(folder) / "peaks"
        compiler = os.environ.get("CXX", "clang++-19")
        source = Path(__file__).with_suffix(".cpp")
        subprocess.run(
            [compiler, "-std=c++20", "-O2", "-march=native", "-ffp-contract=fast", source, "-o", program], check=True
        )
        arithmetic, bandwidth = subprocess.check_output([program, str(threads)], text=True).split()
    return {"gflops": float(arithmetic), "gbytes_per_s": float(bandwidth)}


def demand(name: str) -> dict[str, float]:
    """At the workload's last size: the operations of its products, and the bytes of its inputs and outputs."""
    import torch
    from torch.nn.attention import SDPBackend, sdpa_kernel
    from torch.utils.flop_counter import FlopCounterMode

    run = exports.load_runs(exports.folder_of(name))[-1]
    with sdpa_kernel(SDPBackend.MATH), FlopCounterMode(display=False) as counter, torch.no_grad():
        exports.build(name)(*map(torch.from_numpy, run.inputs))
    return {"flops": counter.get_total_flops(), "bytes": sum(array.nbytes for array in run.inputs + run.outputs)}
