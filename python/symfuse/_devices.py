"""ONNX Runtime's descriptions of devices and their memory."""

import dataclasses
import enum
from collections.abc import Mapping
from typing import Any, NoReturn

from symfuse._errors import InvalidArgumentError
from symfuse._providers import CPU, get_available_providers
from symfuse._refused import refuse


class OrtAllocatorType(enum.IntEnum):
    INVALID = -1
    ORT_DEVICE_ALLOCATOR = 0
    ORT_ARENA_ALLOCATOR = 1


class OrtMemType(enum.IntEnum):
    CPU_INPUT = -2
    CPU_OUTPUT = -1
    CPU = -1
    DEFAULT = 0


class OrtDeviceMemoryType(enum.IntEnum):
    DEFAULT = 0
    HOST_ACCESSIBLE = 5


class OrtHardwareDeviceType(enum.IntEnum):
    CPU = 0
    GPU = 1
    NPU = 2


class OrtMemoryInfoDeviceType(enum.IntEnum):
    CPU = 0
    GPU = 1
    FPGA = 2
    NPU = 3


class OrtDeviceVendorId(enum.IntEnum):
    NONE = 0
    AMD = 0x1002
    NVIDIA = 0x10DE
    ARM = 0x13B5
    MICROSOFT = 0x1414
    HUAWEI = 0x19E5
    QUALCOMM = 0x5143
    INTEL = 0x8086


class OrtExecutionProviderDevicePolicy(enum.IntEnum):
    DEFAULT = 0
    PREFER_CPU = 1
    PREFER_NPU = 2
    PREFER_GPU = 3
    MAX_PERFORMANCE = 4
    MAX_EFFICIENCY = 5
    MIN_OVERALL_POWER = 6


_DEVICES_BY_NAME = {
    "cann": (OrtMemoryInfoDeviceType.NPU, OrtDeviceVendorId.HUAWEI),
    "cpu": (OrtMemoryInfoDeviceType.CPU, OrtDeviceVendorId.NONE),
    "cuda": (OrtMemoryInfoDeviceType.GPU, OrtDeviceVendorId.NVIDIA),
    "dml": (OrtMemoryInfoDeviceType.GPU, OrtDeviceVendorId.MICROSOFT),
    "gpu": (OrtMemoryInfoDeviceType.GPU, OrtDeviceVendorId.NONE),
    "npu": (OrtMemoryInfoDeviceType.NPU, OrtDeviceVendorId.NONE),
    "webgpu": (OrtMemoryInfoDeviceType.GPU, OrtDeviceVendorId.NONE),
}


@dataclasses.dataclass(frozen=True)
class OrtDevice:
    _type: int
    _vendor_id: int
    _id: int

    @staticmethod
    def make(ort_device_name: str, device_id: int, vendor_id: int = -1) -> "OrtDevice":
        if ort_device_name not in _DEVICES_BY_NAME:
            raise InvalidArgumentError(f"expected a device from {list(_DEVICES_BY_NAME)}, but got {ort_device_name!r}")
        kind, vendor = _DEVICES_BY_NAME[ort_device_name]
        return OrtDevice(int(kind), int(vendor if vendor_id < 0 else vendor_id), device_id)

    def device_id(self) -> int:
        return self._id

    def device_type(self) -> int:
        return self._type

    def device_vendor_id(self) -> int:
        return self._vendor_id

    def device_mem_type(self) -> int:
        return int(OrtDeviceMemoryType.DEFAULT)


def kind_of(device: OrtDevice) -> str:
    """As a `device_type`."""
    is_nvidia = device.device_vendor_id() in (OrtDeviceVendorId.NVIDIA, OrtDeviceVendorId.NONE)
    if device.device_type() == OrtMemoryInfoDeviceType.GPU and is_nvidia:
        return "cuda"
    return OrtMemoryInfoDeviceType(device.device_type()).name.lower()


class InnerOrtDevice(OrtDevice):
    """`capi`'s class of that name, which is made from numbers: a type, a memory type, perhaps a vendor, and an id."""

    _DML = 4  # Stands for a type and a vendor.
    _memory_type: int

    def __init__(self, device_type: int, memory_type: int, *ids: int) -> None:
        if len(ids) not in (1, 2) or device_type not in range(self._DML + 1):
            raise InvalidArgumentError("expected a device type, a memory type, perhaps a vendor's id, and a device's")
        kind, vendor = _DEVICES_BY_NAME["dml"] if device_type == self._DML else (device_type, 0)
        super().__init__(int(kind), int(ids[0] if len(ids) == 2 else vendor), ids[-1])
        self._memory_type = int(memory_type)

    def mem_type(self) -> int:
        return self._memory_type

    device_mem_type = mem_type
    vendor_id = OrtDevice.device_vendor_id
    default_memory = staticmethod(lambda: int(OrtDeviceMemoryType.DEFAULT))
    cpu = staticmethod(lambda: int(OrtMemoryInfoDeviceType.CPU))
    gpu = cuda = webgpu = staticmethod(lambda: int(OrtMemoryInfoDeviceType.GPU))
    fpga = staticmethod(lambda: int(OrtMemoryInfoDeviceType.FPGA))
    npu = cann = staticmethod(lambda: int(OrtMemoryInfoDeviceType.NPU))
    dml = staticmethod(lambda: InnerOrtDevice._DML)


@dataclasses.dataclass(frozen=True)
class OrtMemoryInfo:
    """A place in memory; the host's is named "Cpu"."""

    name: str
    allocator_type: OrtAllocatorType
    device_id: int
    mem_type: OrtMemType
    device_vendor_id: int = 0
    device_mem_type: OrtDeviceMemoryType = OrtDeviceMemoryType.DEFAULT

    @staticmethod
    def create_v2(
        name: str,
        device_type: OrtMemoryInfoDeviceType,
        vendor_id: int,
        device_id: int,
        device_mem_type: OrtDeviceMemoryType,
        alignment: int,
        allocator_type: OrtAllocatorType,
    ) -> "OrtMemoryInfo":
        return OrtMemoryInfo(name, allocator_type, device_id, OrtMemType.DEFAULT, vendor_id, device_mem_type)


HOST_MEMORY = OrtMemoryInfo("Cpu", OrtAllocatorType.ORT_ARENA_ALLOCATOR, 0, OrtMemType.DEFAULT)


class ArenaExtendStrategy(enum.IntEnum):
    kNextPowerOfTwo = 0
    kSameAsRequested = 1


class OrtArenaCfg:
    """Accepted only: symfuse plans its memory, and has no arena."""

    max_mem = 0
    arena_extend_strategy = initial_chunk_size_bytes = max_dead_bytes_per_chunk = -1
    initial_growth_chunk_size_bytes = max_power_of_two_extend_bytes = -1

    def __init__(self, *settings: Any) -> None:
        """Takes a dict by name, or the first four in order."""
        names = "max_mem", "arena_extend_strategy", "initial_chunk_size_bytes", "max_dead_bytes_per_chunk"
        by_name = settings and isinstance(settings[0], Mapping)
        vars(self).update(settings[0] if by_name else zip(names, settings, strict=False))


@dataclasses.dataclass
class OrtHardwareDevice:
    type: OrtHardwareDeviceType
    vendor: str = ""
    vendor_id: int = 0
    device_id: int = 0
    metadata: dict[str, str] = dataclasses.field(default_factory=dict)


@dataclasses.dataclass
class OrtEpDevice:
    """A provider, and the device that it runs on."""

    ep_name: str
    device: OrtHardwareDevice
    ep_vendor: str = "symfuse"
    ep_metadata: dict[str, str] = dataclasses.field(default_factory=dict)
    ep_options: dict[str, str] = dataclasses.field(default_factory=dict)

    def memory_info(self, memory_type: OrtDeviceMemoryType) -> None:
        """No provider has an allocator to share."""

    def create_sync_stream(self) -> NoReturn:
        refuse("create_sync_stream", "a run waits for the stream of each DLPack input")


def ep_device(provider: str) -> OrtEpDevice:
    kind = OrtHardwareDeviceType.CPU if provider == CPU else OrtHardwareDeviceType.GPU
    return OrtEpDevice(provider, OrtHardwareDevice(kind))


def get_ep_devices() -> list[OrtEpDevice]:
    """One for each available provider."""
    return [ep_device(provider) for provider in get_available_providers()]
