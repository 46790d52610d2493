"""The installed OpenCL driver, behind a layer that takes the liberties which the specification allows."""

import ctypes
import os
import re
import subprocess

import numpy as np

from mock_drivers.stubs import MOST_ARGUMENTS, at, put, serve, text_at

DEVICE_VERSION, SINGLE_FP_CONFIG = 0x102F, 0x101B
DENORMALS, EXACT_DIVISION = 1 << 0, 1 << 7


class MockOpenCl:
    def __init__(self, lacks=0):
        self.lacks = lacks  # of the float32 arithmetic
        self.allocation_status = 0
        self.flags = []  # of each build
        self._writes = {}  # by queue, those that have returned and are not done
        self._real = ctypes.CDLL(self._copy_of_loader())
        symbols = subprocess.check_output(["nm", "-D", "--defined-only", self._real._name], text=True)
        serve("libOpenCL.so.1", self, "cl", {name: self._passing(name) for name in re.findall(r" (cl\w+)", symbols)})

    @staticmethod
    def _copy_of_loader():
        """Under another name, or it would be found in place of this layer."""
        listed = subprocess.check_output(["/sbin/ldconfig", "-p"], text=True)
        with open(re.search(r"libOpenCL\.so\.1 .*=> (.*)", listed)[1], "rb") as loader:
            descriptor = os.memfd_create("loader")
            os.write(descriptor, loader.read().replace(b"libOpenCL.so.1\0", b"libOpenCL.so.0\0"))
        return f"/proc/{os.getpid()}/fd/{descriptor}"

    def _call(self, name, *arguments):
        function = getattr(self._real, name)
        function.restype = ctypes.c_long
        return function(*(ctypes.c_long(argument) for argument in arguments[:MOST_ARGUMENTS]))

    def _passing(self, name):
        def function(*arguments):
            if name == "clFinish" or name.startswith("clEnqueue"):
                for buffer, data in self._writes.pop(arguments[0], []):
                    self._call("clEnqueueWriteBuffer", arguments[0], buffer, 1, 0, data.size, data.ctypes.data, 0, 0, 0)
            return self._call(name, *arguments)

        return function

    def clEnqueueWriteBuffer(self, queue, buffer, is_blocking: int, offset, size, data):
        """Copies the data, and leaves the buffer alone until this very queue goes on."""
        assert (is_blocking, offset) == (1, 0)
        self._writes.setdefault(queue, []).append((buffer, at(data, size, np.uint8).copy()))

    def clGetDeviceInfo(self, device, what: int, size, value, length):
        status = self._call("clGetDeviceInfo", device, what, size, value, length)
        if what == SINGLE_FP_CONFIG:
            put(value, (at(value)[0] | DENORMALS | EXACT_DIVISION) & ~self.lacks)
        if what == DEVICE_VERSION and value:  # symfuse keeps no binaries of PoCL's.
            put(value, list(text_at(value).replace("PoCL", "Mock").encode()), np.uint8)
        return status

    def clCreateBuffer(self, context, flags, size, data, status):
        if self.allocation_status:
            return status and put(status, self.allocation_status, np.int32)
        return self._call("clCreateBuffer", context, flags, size, data, status)

    def clBuildProgram(self, program, count: int, devices, flags):
        self.flags.append(text_at(flags))
        return self._call("clBuildProgram", program, count, devices, flags, 0, 0)
