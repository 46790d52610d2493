"""ONNX Runtime's `OrtValue` and I/O binding, over host memory."""

from __future__ import annotations

import ctypes
import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from symfuse import _native
from symfuse._arrays import NAME_BY_ONNX_NUMBER, ONNX_NAME_BY_NAME, ONNX_NUMBER_BY_NAME, Array, numpy_dtype, type_name
from symfuse._errors import InvalidArgumentError, error

if TYPE_CHECKING:
    from symfuse._inference import InferenceSession
    from symfuse._options import RunOptions


def _check_device(device_type: str) -> None:
    if device_type != "cpu":
        raise error("UNSUPPORTED", f"values can be bound on the device 'cpu' only, not on '{device_type}'")


def _element_dtype(element_type: Any) -> np.dtype[Any]:
    """Takes a NumPy type or an ONNX type number."""
    try:
        is_number = isinstance(element_type, int)
        name = NAME_BY_ONNX_NUMBER[element_type] if is_number else type_name(np.dtype(element_type))
        if name in ONNX_NUMBER_BY_NAME and name != "string":
            return numpy_dtype(name)
    except (KeyError, TypeError):
        pass
    raise InvalidArgumentError(f"expected a numeric NumPy type or ONNX type number, but got {element_type!r}")


def _checked_shape(shape: Sequence[int]) -> tuple[int, ...]:
    if not all(hasattr(size, "__index__") and size >= 0 for size in shape):
        raise InvalidArgumentError(f"expected a shape of whole numbers that are not negative, but got {shape!r}")
    return tuple(int(size) for size in shape)


def _array_at(address: int, element_type: Any, shape: Sequence[int]) -> Array:
    dtype, shape = _element_dtype(element_type), _checked_shape(shape)
    size = math.prod(shape) * dtype.itemsize
    if size == 0:
        return np.empty(shape, dtype)
    if address <= 0:
        raise InvalidArgumentError(f"expected the address of {size} bytes, but got {address}")
    return np.frombuffer(memoryview((ctypes.c_char * size).from_address(address)), dtype).reshape(shape)


def _check_fits(value: Any, target: Array, what: str) -> None:
    if not isinstance(value, np.ndarray) or (value.dtype, value.shape) != (target.dtype, target.shape):
        got = f"{value.dtype}{list(value.shape)}" if isinstance(value, np.ndarray) else f"a {type(value).__name__}"
        raise InvalidArgumentError(f"{what} holds {target.dtype}{list(target.shape)}, but the value is {got}")


class OrtValue:
    """A tensor, a sequence or an empty optional. A tensor shares its memory with the array that it was made from."""

    def __init__(self, value: Array | list[Array] | None) -> None:
        self._value = value

    @classmethod
    def ortvalue_from_numpy(
        cls, numpy_obj: Array, device_type: str = "cpu", device_id: int = 0, vendor_id: int = -1
    ) -> OrtValue:
        _check_device(device_type)
        return cls(np.asarray(numpy_obj, order="C"))

    @classmethod
    def ortvalue_from_numpy_with_onnx_type(cls, data: Array, onnx_element_type: int) -> OrtValue:
        """Reads an array's bytes as another type of the same width, such as bfloat16."""
        dtype = _element_dtype(onnx_element_type)
        if dtype.itemsize != data.itemsize:
            raise InvalidArgumentError(f"an array of {data.dtype} cannot be read as {dtype}, which has another width")
        return cls(np.asarray(data, order="C").view(dtype))

    @classmethod
    def ortvalue_from_shape_and_type(
        cls, shape: Sequence[int], element_type: Any, device_type: str = "cpu", device_id: int = 0, vendor_id: int = -1
    ) -> OrtValue:
        _check_device(device_type)
        return cls(np.zeros(_checked_shape(shape), _element_dtype(element_type)))

    @classmethod
    def from_dlpack(cls, data: Any) -> OrtValue:
        return cls(_native.view_dlpack(data))

    @staticmethod
    def _unwrap(value: Any) -> Any:
        return value._value if isinstance(value, OrtValue) else value

    def numpy(self) -> Array:
        if not isinstance(self._value, np.ndarray):
            raise InvalidArgumentError("this OrtValue holds no tensor")
        return self._value

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        return np.array(self.numpy(), dtype) if copy else np.asarray(self.numpy(), dtype)

    def update_inplace(self, data: Array | OrtValue) -> None:
        _check_fits(self._unwrap(data), self.numpy(), "the OrtValue")
        self.numpy()[...] = self._unwrap(data)

    def data_ptr(self) -> int:
        return self.numpy().ctypes.data

    def shape(self) -> list[int]:
        return list(self.numpy().shape)

    def data_type(self) -> str:
        if isinstance(self._value, list):
            return f"seq({OrtValue(self._value[0]).data_type() if self._value else 'tensor(undefined)'})"
        return f"tensor({ONNX_NAME_BY_NAME[type_name(self.numpy().dtype)]})"

    def element_type(self) -> int:
        return ONNX_NUMBER_BY_NAME[type_name(self.numpy().dtype)]

    def tensor_size_in_bytes(self) -> int:
        return self.numpy().nbytes

    def device_name(self) -> str:
        return "cpu"

    def has_value(self) -> bool:
        return self._value is not None

    def is_tensor(self) -> bool:
        return isinstance(self._value, np.ndarray)

    def is_tensor_sequence(self) -> bool:
        return isinstance(self._value, list)

    def is_sparse_tensor(self) -> bool:
        return False


class IOBinding:
    """Inputs and outputs that stay bound from run to run. A bound output buffer gets a copy of the result."""

    def __init__(self, session: InferenceSession) -> None:
        self._inputs: dict[str, Any] = {}
        self._targets: dict[str, OrtValue | None] = {}
        self._outputs: list[OrtValue] | None = None

    def bind_cpu_input(self, name: str, arr_on_cpu: Any) -> None:
        self._inputs[name] = arr_on_cpu

    def bind_ortvalue_input(self, name: str, ortvalue: OrtValue) -> None:
        self._inputs[name] = OrtValue._unwrap(ortvalue)

    def bind_input(
        self, name: str, device_type: str, device_id: int, element_type: Any, shape: Sequence[int], buffer_ptr: int
    ) -> None:
        """Binds memory by its address. The caller keeps it alive."""
        _check_device(device_type)
        self._inputs[name] = _array_at(buffer_ptr, element_type, shape)

    def bind_ortvalue_output(self, name: str, ortvalue: OrtValue) -> None:
        if not ortvalue.numpy().flags.writeable:
            raise InvalidArgumentError(f"output '{name}' cannot be bound to a read-only array")
        self._targets[name] = ortvalue

    def bind_output(
        self,
        name: str,
        device_type: str = "cpu",
        device_id: int = 0,
        element_type: Any = None,
        shape: Sequence[int] | None = None,
        buffer_ptr: int | None = None,
    ) -> None:
        """Binds memory by its address or, without one, leaves the allocation to each run."""
        _check_device(device_type)
        if buffer_ptr is None:
            self._targets[name] = None
        elif element_type is None or shape is None:
            raise InvalidArgumentError(f"output '{name}': a buffer_ptr needs an element_type and a shape")
        else:
            self._targets[name] = OrtValue(_array_at(buffer_ptr, element_type, shape))

    def get_outputs(self) -> list[OrtValue]:
        """The last run's outputs, in the order that they were bound."""
        if self._outputs is None:
            raise InvalidArgumentError("there are no outputs before run_with_iobinding()")
        return list(self._outputs)

    def copy_outputs_to_cpu(self) -> list[Any]:
        return [np.array(output) if output.is_tensor() else output._value for output in self.get_outputs()]

    def clear_binding_inputs(self) -> None:
        self._inputs.clear()

    def clear_binding_outputs(self) -> None:
        self._targets.clear()
        self._outputs = None

    def synchronize_inputs(self) -> None:
        """Host memory needs no synchronizing."""

    def synchronize_outputs(self) -> None:
        """Host memory needs no synchronizing."""

    def _run(self, session: InferenceSession, run_options: RunOptions | None) -> None:
        if not self._targets:
            raise InvalidArgumentError("no output is bound")
        results = session.run(list(self._targets), self._inputs, run_options)
        bound = list(zip(self._targets.items(), results, strict=True))
        for (name, target), result in bound:
            if target:
                _check_fits(result, target.numpy(), f"the buffer bound to output '{name}'")
        for (_, target), result in bound:
            if target:
                target.numpy()[...] = result
        self._outputs = [target or OrtValue(result) for (_, target), result in bound]
