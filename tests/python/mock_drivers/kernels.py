"""Runs CUDA source on the host."""

import ctypes
import functools
import re
import threading
from pathlib import Path

from mock_drivers.stubs import build

# What the dialect writes in PTX for every architecture.
INSTRUCTIONS = {
    "rcp.approx.f32": "x = 1 / x;",
    "cvt.f32.f16": "x = __builtin_bit_cast(_Float16, bits);",
    "cvt.rn.f16.f32": "bits = __builtin_bit_cast(ushort, (_Float16)x);",
}
_one_at_a_time = threading.Lock()


class Kernel:
    def __init__(self, source, name):
        self.source, self.name = source, name
        self.parameters, self.body = re.search(rf"\b{name}\((.*?)\) \{{\n(.*)", source, re.S).groups()
        self.takes_address = ["*" in parameter for parameter in self.parameters.split(",")]

    @functools.cached_property
    def library(self):
        source = self.source
        for instruction, plain in INSTRUCTIONS.items():
            source = re.sub(rf'asm\("{instruction} .*?\)\);', plain, source)
        arguments = ", ".join(f"given[{k}]" for k in range(len(self.takes_address)))
        threads_meet = int(bool(re.search("BARRIER|SHUFFLE", self.body)))
        entry = f"""extern "C" void launch(const mock::Argument* arguments, unsigned blocks, unsigned threads) {{
            static const mock::Argument* given;
            given = arguments;
            mock::run_grid([] {{ {self.name}({arguments}); }}, blocks, threads, {threads_meet});
        }}"""
        prelude = Path(__file__).with_name("threads.h").read_text()
        return build(prelude + source + entry, "g++", "-w", "-ffp-contract=off", "-xc++")

    def run(self, arguments, blocks, threads):
        with _one_at_a_time:
            self.library.launch((ctypes.c_long * len(arguments))(*arguments), blocks, threads)
