"""NVIDIA's driver. Work is done as it is given, unless its stream is being captured."""

import collections
import dataclasses
import threading

import numpy as np

from mock_drivers.kernels import Kernel
from mock_drivers.libraries import Cublas, Cudnn, Nvrtc
from mock_drivers.stubs import at, put, serve, text_at

ON_DEVICE = 1 << 60  # Set in device addresses, so that the host crashes if it reads one.
INVALID_VALUE, OUT_OF_MEMORY, CAPTURE_INVALIDATED = 1, 2, 901
MEMORY_BYTES = 1 << 30


@dataclasses.dataclass
class Stream:
    device: int
    captured: list | None = None  # the work so far, during a capture
    is_invalidated: bool = False


@dataclasses.dataclass
class Node:
    graph: list
    position: int


class MockCuda:
    """`architectures` lists those that NVRTC 12 and 13 compile for. `calls` counts what has been asked of it."""

    def __init__(self, devices=1, version=13000, architecture=80, architectures=((52, 61, 80, 90), (75, 80, 90, 100))):
        self.devices, self.version, self.architecture = devices, version, architecture
        self.calls = collections.Counter()
        self.allocation_status = 0
        self.breaks_captures = False  # as another thread does that synchronizes the device
        self.foreign_work = []  # on somebody else's stream, and not done before the device is synchronized
        self.allocations = {}  # by address: the device, and the bytes
        self.loaded = set()  # of each module: its compiler's version, and its architecture
        self._objects = [None]
        self._contexts = collections.defaultdict(list)  # by thread
        self._pinned = {}
        self.nvrtc = {major: Nvrtc(self, major, each) for major, each in zip((12, 13), architectures, strict=True)}
        self.cublas = {major: Cublas(self, major) for major in (12, 13)}
        self.cudnn = Cudnn(self)
        serve("libcuda.so.1", self, "cu")
        serve("libnvidia-ml.so.1", self, "nvml")

    def new_handle(self, address, value):
        self._objects.append(value)
        put(address, len(self._objects) - 1)

    def __getitem__(self, handle):
        assert self._objects[handle] is not None
        return self._objects[handle]

    @property
    def device(self):
        """Of the thread's context, which it must have."""
        return self._contexts[threading.get_ident()][-1]

    def locate(self, address):
        """The device of an address, and the bytes from there to the end of its allocation."""
        for start, (device, memory) in list(self.allocations.items()):
            if start <= address < start + memory.size:
                return device, memory[address - start :]
        return None, None

    def memory(self, address, size=0):
        device, memory = self.locate(address)
        assert device == self.device, f"{address:x} is on the device {device}, and the context on {self.device}"
        assert size <= memory.size
        return memory[:size] if size else memory

    def enqueue(self, handle, work):
        stream = self[handle]
        assert stream.device == self.device
        if stream.captured is None:
            return work()
        stream.is_invalidated |= self.breaks_captures
        stream.captured.append(work)
        return CAPTURE_INVALIDATED if stream.is_invalidated else None

    def _launch_of(self, function, blocks, threads, parameters):
        device, kernel = self[function]
        assert device == self.device
        assert blocks > 0
        values = [int(at(int(address))[0]) for address in at(parameters, len(kernel.takes_address))]

        def on_host(address):
            return address if address in self._pinned or address == 0 else self.memory(address).ctypes.data

        return lambda: kernel.run(
            [on_host(x) if is_address else x for x, is_address in zip(values, kernel.takes_address, strict=True)],
            int(blocks),
            int(threads),
        )

    def nvmlInit_v2(self):
        pass

    def nvmlShutdown(self):
        pass

    def nvmlDeviceGetCount_v2(self, count):
        put(count, self.devices, np.int32)

    def cuDriverGetVersion(self, version):
        put(version, self.version, np.int32)

    def cuInit(self):
        self.calls["init"] += 1

    def cuDeviceGetCount(self, count):
        assert self.calls["init"]
        put(count, self.devices, np.int32)

    def cuDeviceGet(self, device, ordinal: int):
        assert ordinal in range(self.devices)
        put(device, ordinal, np.int32)

    def cuDeviceGetAttribute(self, value, which: int):
        put(value, {16: 8, 75: self.architecture // 10, 76: self.architecture % 10, 120: 0}[which], np.int32)

    def cuDeviceTotalMem_v2(self, size):
        put(size, MEMORY_BYTES)

    def cuDevicePrimaryCtxRetain(self, context, device: int):
        self.calls[f"context {device}"] += 1
        self.new_handle(context, device)

    def cuCtxPushCurrent_v2(self, context):
        self._contexts[threading.get_ident()].append(self[context])

    def cuCtxPopCurrent_v2(self):
        self._contexts[threading.get_ident()].pop()

    def cuCtxSynchronize(self):
        self.calls[f"synchronize {self.device}"] += 1
        while self.foreign_work:
            self.foreign_work.pop(0)()

    def cuMemAlloc_v2(self, address, size):
        if self.allocation_status or size > MEMORY_BYTES:
            return self.allocation_status or OUT_OF_MEMORY
        memory = np.full(size + 256, 0xFF, np.uint8)
        memory = memory[-memory.ctypes.data % 256 :][:size]
        self.allocations[memory.ctypes.data | ON_DEVICE] = self.device, memory
        return put(address, memory.ctypes.data | ON_DEVICE)

    def cuMemFree_v2(self, address):
        assert self.allocations.pop(address)[0] == self.device

    def cuMemHostAlloc(self, address, size):
        memory = np.empty(size, np.uint8)
        self._pinned[memory.ctypes.data] = memory
        put(address, memory.ctypes.data)

    def cuPointerGetAttribute(self, value, which: int, address):
        assert which == 9
        device = self.locate(address)[0]
        return INVALID_VALUE if device is None else put(value, device, np.int32)

    def cuMemcpyHtoDAsync_v2(self, to, source, size, stream):
        self.calls["bytes up"] += size
        return self.enqueue(stream, lambda: np.copyto(self.memory(to, size), at(source, size, np.uint8)))

    def cuMemcpyDtoHAsync_v2(self, to, source, size, stream):
        self.calls["bytes down"] += size
        return self.enqueue(stream, lambda: np.copyto(at(to, size, np.uint8), self.memory(source, size)))

    def cuMemcpyDtoDAsync_v2(self, to, source, size, stream):
        self.calls["bytes across"] += size
        assert abs(to - source) >= size
        return self.enqueue(stream, lambda: np.copyto(self.memory(to, size), self.memory(source, size)))

    def cuStreamCreate(self, stream):
        self.new_handle(stream, Stream(self.device))

    def cuStreamSynchronize(self, stream):
        assert self[stream].captured is None

    def cuModuleLoadData(self, module, image):
        heading, source = text_at(image).split("\n", 1)
        major, architecture = map(int, heading.split())
        assert major <= self.version // 1000
        assert self.architecture // 10 * 10 <= architecture <= self.architecture
        self.loaded.add((major, architecture))
        self.new_handle(module, (self.device, source))

    def cuModuleUnload(self, module):
        self._objects[module] = None

    def cuModuleGetFunction(self, function, module, name):
        device, source = self[module]
        self.new_handle(function, (device, Kernel(source, text_at(name))))

    def cuFuncSetAttribute(self):
        raise AssertionError("this card has no clusters")

    def cuLaunchKernelEx(self, config, function, parameters):
        blocks, _, _, threads = at(config, 4, np.uint32)
        stream = int(at(config + 32)[0])
        self.calls["launch"] += 1
        return self.enqueue(stream, self._launch_of(function, blocks, threads, parameters))

    def cuStreamBeginCapture_v2(self, stream):
        assert self[stream].captured is None
        self.calls["capture"] += 1
        self[stream].captured, self[stream].is_invalidated = [], False

    def cuStreamGetCaptureInfo_v2(self, stream, status, identity, graph, nodes, count):
        assert identity == graph == 0
        put(status, 1, np.int32)
        self._last_node = np.zeros(1, np.int64)
        self.new_handle(self._last_node.ctypes.data, Node(self[stream].captured, len(self[stream].captured) - 1))
        put(nodes, self._last_node.ctypes.data)
        put(count, 1)

    def cuStreamEndCapture(self, stream, graph):
        captured, self[stream].captured = self[stream].captured, None
        return CAPTURE_INVALIDATED if self[stream].is_invalidated else self.new_handle(graph, captured)

    def cuGraphInstantiateWithFlags(self, instance, graph):
        self.new_handle(instance, (graph, list(self[graph])))

    def cuGraphExecKernelNodeSetParams_v2(self, instance, node, description):
        graph, steps = self[instance]
        assert self[node].graph is self[graph]
        self.calls["update"] += 1
        blocks, _, _, threads = at(description + 8, 4, np.uint32)
        function, parameters = at(description, 6)[[0, 5]].tolist()
        steps[self[node].position] = self._launch_of(function, blocks, threads, parameters)

    def cuGraphLaunch(self, instance, stream):
        self.calls["replay"] += 1
        for work in self[instance][1]:
            self.enqueue(stream, work)

    cuGraphDestroy = cuGraphExecDestroy = cuModuleUnload
