"""ONNX Runtime's `OrtValue`."""

from __future__ import annotations

import math
import re
from collections.abc import Callable, Sequence
from typing import Any, NoReturn

import numpy as np

from symfuse import _native
from symfuse._arrays import NAME_BY_ONNX_NUMBER, ONNX_NAME_BY_NAME, ONNX_NUMBER_BY_NAME, Array, numpy_dtype, type_name
from symfuse._devices import OrtDevice, OrtMemoryInfo, kind_of
from symfuse._errors import InvalidArgumentError, WrongTypeError, error
from symfuse._refused import SPARSE, refuse

READ_ONLY = "it was made from read-only memory, or from a DLPack object that is not contiguous"


def device_named(device_type: str, device_id: int) -> str:
    """symfuse's name for one of ONNX Runtime's devices."""
    kind = str(device_type).lower()
    if kind in ("cpu", "cudapinned"):
        return "cpu"
    if kind not in ("cuda", "opencl"):
        raise error("UNSUPPORTED", f"values can be on the devices 'cpu', 'cuda' and 'opencl', not on '{device_type}'")
    return f"{kind}:{device_id}"


def is_writable(tensor: Array | _native.DeviceArray) -> bool:
    return tensor.flags.writeable if isinstance(tensor, np.ndarray) else tensor.writeable


def element_dtype(element_type: Any) -> np.dtype[Any]:
    """Takes a NumPy type or an ONNX type number."""
    try:
        is_number = isinstance(element_type, int)
        name = NAME_BY_ONNX_NUMBER[element_type] if is_number else type_name(np.dtype(element_type))
        if name in ONNX_NUMBER_BY_NAME and name != "string":
            return numpy_dtype(name)
    except (KeyError, TypeError):
        pass
    raise InvalidArgumentError(f"expected a numeric NumPy type or ONNX type number, but got {element_type!r}")


def stored_dtype(element_type: Any) -> np.dtype[Any]:
    """The same, for memory that the caller has laid out as ONNX Runtime would."""
    dtype = element_dtype(element_type)
    if isinstance(element_type, int) and re.match(r"(u?int|float)[246](_|$)", dtype.name):
        refuse(f"packed memory of {dtype.name}", "give an array of that ml_dtypes type, with a byte for each element")
    return dtype


def checked_shape(shape: Sequence[int]) -> tuple[int, ...]:
    if not all(hasattr(size, "__index__") and size >= 0 for size in shape):
        raise InvalidArgumentError(f"expected a shape of whole numbers that are not negative, but got {shape!r}")
    return tuple(int(size) for size in shape)


def describe(value: Any) -> str:
    is_tensor = isinstance(value, np.ndarray | _native.DeviceArray)
    return f"{value.dtype}{list(value.shape)}" if is_tensor else f"a {type(value).__name__}"


class OrtValue:
    """A tensor, a sequence or an empty optional. On the host, a tensor shares its array's memory."""

    def __init__(self, value: Array | _native.DeviceArray | list[Array] | None) -> None:
        self._value = value

    @classmethod
    def ortvalue_from_numpy(
        cls, numpy_obj: Array, device_type: str = "cpu", device_id: int = 0, vendor_id: int = -1
    ) -> OrtValue:
        device, array = device_named(device_type, device_id), np.asarray(numpy_obj, order="C")
        if device != "cpu":
            return cls(_native.DeviceArray(array, device))
        return cls(array if array.dtype.isnative else array.astype(array.dtype.newbyteorder()))

    @classmethod
    def ortvalue_from_numpy_with_onnx_type(cls, data: Array, onnx_element_type: int) -> OrtValue:
        """Reads an array's bytes as another type of the same width, such as bfloat16."""
        dtype = element_dtype(onnx_element_type)
        if data.dtype != dtype:
            stored_dtype(onnx_element_type)
        if dtype.itemsize != data.itemsize:
            raise InvalidArgumentError(f"an array of {data.dtype} cannot be read as {dtype}, which has another width")
        return cls(np.asarray(data, order="C").view(dtype))

    @classmethod
    def ortvalue_from_shape_and_type(
        cls,
        shape: Sequence[int],
        element_type: Any,
        device_type: str = "cpu",
        device_id: int = 0,
        vendor_id: int = -1,
        memory_info: OrtMemoryInfo | None = None,
    ) -> OrtValue:
        if memory_info:
            device_type, device_id = memory_info.name, memory_info.device_id
        zeros = np.zeros(checked_shape(shape), element_dtype(element_type))
        return cls.ortvalue_from_numpy(zeros, device_type, device_id)

    @classmethod
    def ortvalue_from_shape_and_onnx_type(cls, shape: Sequence[int], element_type: int, device: OrtDevice) -> OrtValue:
        return cls.ortvalue_from_shape_and_type(shape, element_type, kind_of(device), device.device_id())

    @classmethod
    def ortvalue_from_shape_and_type_for_memory_info(
        cls, shape: Sequence[int], element_type: Any, memory_info: OrtMemoryInfo
    ) -> OrtValue:
        return cls.ortvalue_from_shape_and_type(shape, element_type, memory_info=memory_info)

    ortvalue_from_shape_and_onnx_type_for_memory_info = ortvalue_from_shape_and_type_for_memory_info

    @classmethod
    def from_dlpack(cls, data: Any) -> OrtValue:
        if isinstance(data, OrtValue):
            return cls(data._tensor())
        return cls(data if isinstance(data, _native.DeviceArray) else _native.view_dlpack(data))

    @classmethod
    def ort_value_from_sparse_tensor(cls, sparse_tensor: Any) -> NoReturn:
        refuse("ort_value_from_sparse_tensor", SPARSE)

    def as_sparse_tensor(self) -> NoReturn:
        raise InvalidArgumentError("this OrtValue holds no sparse tensor")

    @staticmethod
    def _unwrap(value: Any) -> Any:
        return value._value if isinstance(value, OrtValue) else value

    def _tensor(self) -> Array | _native.DeviceArray:
        if not isinstance(self._value, np.ndarray | _native.DeviceArray):
            raise InvalidArgumentError("this OrtValue holds no tensor")
        return self._value

    def numpy(self) -> Array:
        """The tensor's own memory, or a copy if that is on a device."""
        tensor = self._tensor()
        return tensor if isinstance(tensor, np.ndarray) else np.asarray(tensor.numpy())

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        return np.array(self.numpy(), dtype) if copy else np.asarray(self.numpy(), dtype)

    def __dlpack__(self, **arguments: Any) -> Any:
        tensor = self._tensor()
        if isinstance(tensor, np.ndarray) and tensor.dtype.type.__module__ != "numpy":  # Such as bfloat16.
            return _native.lend_dlpack(np.require(tensor, requirements=("C", "W"))).__dlpack__(**arguments)
        return tensor.__dlpack__(**arguments)

    def to_dlpack(self) -> Any:
        """A capsule's consumer does not say which stream it will use."""
        return self.__dlpack__(stream=-1) if self.device_name() == "cuda" else self.__dlpack__()

    def __dlpack_device__(self) -> tuple[int, int]:
        return self._tensor().__dlpack_device__()

    def update_inplace(self, data: Array | OrtValue) -> None:
        """Overwrites the elements with as many of the same type."""
        target, source = self._tensor(), self._unwrap(data)
        if not isinstance(source, np.ndarray | _native.DeviceArray):
            raise WrongTypeError(f"expected a NumPy array or an OrtValue with a tensor, but got {describe(source)}")
        if (source.dtype.name, math.prod(source.shape)) != (target.dtype.name, math.prod(target.shape)):
            raise InvalidArgumentError(f"the OrtValue holds {describe(target)}, but the value is {describe(source)}")
        if not is_writable(target):
            raise InvalidArgumentError(f"the OrtValue cannot be updated: {READ_ONLY}")
        if isinstance(target, np.ndarray):
            target[...] = OrtValue(source).numpy().reshape(target.shape)
        else:
            _native.copy_tensor(source, target)

    def data_ptr(self) -> int:
        tensor = self._tensor()
        return tensor.ctypes.data if isinstance(tensor, np.ndarray) else tensor.data_ptr()

    def shape(self) -> list[int]:
        return list(self._tensor().shape)

    def data_type(self) -> str:
        if isinstance(self._value, list):
            return f"seq({OrtValue(self._value[0]).data_type() if self._value else 'tensor(undefined)'})"
        return f"tensor({ONNX_NAME_BY_NAME[type_name(self._tensor().dtype)]})"

    def element_type(self) -> int:
        return ONNX_NUMBER_BY_NAME[type_name(self._tensor().dtype)]

    def tensor_size_in_bytes(self) -> int:
        return math.prod(self.shape()) * self._tensor().dtype.itemsize

    def device_name(self) -> str:
        return self._value.device if isinstance(self._value, _native.DeviceArray) else "cpu"

    def has_value(self) -> bool:
        return self._value is not None

    def is_tensor(self) -> bool:
        return isinstance(self._value, np.ndarray | _native.DeviceArray)

    def is_tensor_sequence(self) -> bool:
        return isinstance(self._value, list)

    def is_sparse_tensor(self) -> bool:
        return False


class OrtValueVector(list[OrtValue]):
    """A list of values, under the names that ONNX Runtime's has."""

    def push_back(self, value: Any) -> None:
        """Takes an OrtValue or a DLPack object."""
        self.append(value if isinstance(value, OrtValue) else OrtValue.from_dlpack(value))

    def reserve(self, count: int) -> None:
        """Accepted only."""

    def shrink_to_fit(self) -> None:
        """Accepted only."""

    def element_type_at(self, index: int) -> int:
        return self[index].element_type()

    def dlpack_at(self, index: int) -> Any:
        return self[index].to_dlpack()

    def to_dlpacks(self, to_tensor: Callable[[Any], Any] | None) -> list[Any]:
        return [to_tensor(value.to_dlpack()) if to_tensor else value.to_dlpack() for value in self]

    def push_back_batch(self, *arguments: Any) -> NoReturn:
        refuse("push_back_batch", "call push_back for each tensor")


def copy_tensors(src: Sequence[OrtValue], dst: Sequence[OrtValue], stream: Any = None) -> None:
    if len(src) != len(dst):
        raise InvalidArgumentError(f"expected as many destinations as sources, but got {len(dst)} and {len(src)}")
    for source, destination in zip(src, dst, strict=True):
        destination.update_inplace(source)
