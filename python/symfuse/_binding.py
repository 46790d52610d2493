"""ONNX Runtime's I/O binding."""

from __future__ import annotations

import ctypes
import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from symfuse import _native
from symfuse._arrays import Array, type_name
from symfuse._errors import InvalidArgumentError, WrongTypeError, warn
from symfuse._native import DeviceArray
from symfuse._options import RunOptions
from symfuse._providers import provider_settings
from symfuse._values import (
    READ_ONLY,
    OrtValue,
    OrtValueVector,
    checked_shape,
    describe,
    device_named,
    is_writable,
    stored_dtype,
)

if TYPE_CHECKING:
    from symfuse._inference import InferenceSession

# The outputs' names, what they hold, and their buffers as the core takes them. It is kept until an output changes.
_Request = tuple[list[str], list[Any], tuple[Any, ...]]


def _array_at(address: int, element_type: Any, shape: Sequence[int], device: str) -> Array | DeviceArray:
    dtype, shape = stored_dtype(element_type), checked_shape(shape)
    size = math.prod(shape) * dtype.itemsize
    if size > 0 and not 0 < address < 2**64:
        raise InvalidArgumentError(f"expected the address of {size} bytes, but got {address}")
    if device != "cpu":
        return _native.device_array_at(int(address) if size else 0, type_name(dtype), shape, device)
    if size == 0:
        return np.empty(shape, dtype)
    return np.frombuffer(memoryview((ctypes.c_char * size).from_address(address)), dtype).reshape(shape)


def _is_buffer(value: Any) -> bool:
    """Whether the core can write into it."""
    if isinstance(value, np.ndarray):
        return value.flags.c_contiguous and value.flags.writeable and value.dtype.kind not in "OSUT"
    return isinstance(value, DeviceArray)


def _fits(result: Any, target: Any) -> bool:
    are_arrays = isinstance(result, np.ndarray) and isinstance(target, np.ndarray)
    return are_arrays and (result.dtype, result.shape) == (target.dtype, target.shape) and target.flags.writeable


def _copy(value: Any) -> Any:
    if isinstance(value, list):
        return [_copy(item) for item in value]
    if isinstance(value, DeviceArray):
        return value.numpy()
    return value.copy() if isinstance(value, np.ndarray) else value


class IOBinding:
    """Inputs and outputs that stay bound from run to run. Runs write into the outputs' memory."""

    def __init__(self, session: InferenceSession) -> None:
        self._input_names = {value.name for value in session.get_inputs() + session.get_overridable_initializers()}
        self._inputs: dict[str, Any] = {}
        self._copied_inputs: set[str] = set()
        self._outputs: dict[str, OrtValue] = {}
        # The outputs whose memory is the caller's. Each of the others has that of its last run, or none yet.
        self._fixed: set[str] = set()
        self._devices: dict[str, str] = {}  # of those others
        provider, settings = next(iter(session._provider_options.items()))
        self._device, _ = provider_settings(provider, {"device_id": settings.get("device_id", "")})
        self._request: _Request | None = None
        self._has_run = False

    def bind_cpu_input(self, name: str, arr_on_cpu: Any) -> None:
        if name not in self._input_names:
            raise InvalidArgumentError(f"the model's inputs are {sorted(self._input_names)}, and {name!r} is not one")
        value = self._inputs[name] = OrtValue._unwrap(arr_on_cpu)
        self._copied_inputs.discard(name)
        if isinstance(value, np.ndarray) and not (
            value.flags.c_contiguous and value.flags.aligned and value.dtype.isnative
        ):
            self._copied_inputs.add(name)

    def bind_ortvalue_input(self, name: str, ortvalue: OrtValue) -> None:
        self.bind_cpu_input(name, ortvalue)

    def bind_input(
        self, name: str, device_type: str, device_id: int, element_type: Any, shape: Sequence[int], buffer_ptr: int
    ) -> None:
        """Binds memory by its address. The caller keeps it alive."""
        self.bind_cpu_input(name, _array_at(buffer_ptr, element_type, shape, device_named(device_type, device_id)))

    def bind_ortvalue_output(self, name: str, ortvalue: OrtValue | DeviceArray) -> None:
        """Takes an OrtValue, or a DeviceArray. It may be bound as an input too, which runs then overwrite."""
        if not isinstance(ortvalue, OrtValue | DeviceArray):
            raise WrongTypeError(f"output '{name}': expected an OrtValue, but got a {type(ortvalue).__name__}")
        value = ortvalue if isinstance(ortvalue, OrtValue) else OrtValue(ortvalue)
        if not is_writable(value._tensor()):
            raise InvalidArgumentError(f"output '{name}' cannot be bound to this OrtValue: {READ_ONLY}")
        self._set_output(name, value)
        self._fixed.add(name)
        self._devices.pop(name, None)

    def bind_output(
        self,
        name: str,
        device_type: str = "cpu",
        device_id: int = 0,
        element_type: Any = None,
        shape: Sequence[int] | None = None,
        buffer_ptr: int | None = None,
    ) -> None:
        """Binds memory by its address. Without one, the next run allocates, and later ones of its shape write there."""
        device = device_named(device_type, device_id)
        if buffer_ptr is None:
            self._set_output(name, OrtValue(None))
            self._fixed.discard(name)
            self._devices[name] = device
        elif element_type is None or shape is None:
            raise InvalidArgumentError(f"output '{name}': a buffer_ptr needs an element_type and a shape")
        else:
            self.bind_ortvalue_output(name, OrtValue(_array_at(buffer_ptr, element_type, shape, device)))

    def get_outputs(self) -> list[OrtValue]:
        """The outputs, in the order that they were bound. One that no run has allocated yet has no value."""
        return list(self._outputs.values())

    def get_outputs_as_ortvaluevector(self) -> OrtValueVector:
        return OrtValueVector(self._outputs.values())

    def copy_outputs_to_cpu(self) -> list[Any]:
        if not self._has_run and not self._fixed.issuperset(self._outputs):
            raise InvalidArgumentError("there are no outputs before run_with_iobinding()")
        return [_copy(output._value) for output in self._outputs.values()]

    def clear_binding_inputs(self) -> None:
        self._inputs.clear()
        self._copied_inputs.clear()

    def clear_binding_outputs(self) -> None:
        self._outputs.clear()
        self._fixed.clear()
        self._devices.clear()
        self._request = None
        self._has_run = False

    def synchronize_inputs(self) -> None:
        """Waits for all streams of a CUDA device. A run itself waits only for the default one."""
        _native.synchronize_device(self._device)

    def synchronize_outputs(self) -> None:
        """Accepted only: a run returns when its outputs are written."""

    def _run(self, session: InferenceSession, run_options: RunOptions | None) -> None:
        names, values, buffers = self._request or self._make_request()
        if self._copied_inputs:
            self._warn_of_copied_inputs()
        for k, result in enumerate(session._run_into(names, self._inputs, run_options, buffers)):
            if result is not values[k]:
                self._keep(names[k], result)
        self._has_run = True

    def _make_request(self) -> _Request:
        if not self._outputs:
            raise InvalidArgumentError("no output is bound")
        values = {name: output._value for name, output in self._outputs.items()}
        buffers = [
            (value, self._devices.get(name)) if _is_buffer(value) else (None, self._devices.get(name, "cpu"))
            for name, value in values.items()
        ]
        self._request = list(values), list(values.values()), tuple(buffers)
        return self._request

    def _set_output(self, name: str, value: OrtValue) -> None:
        self._outputs[name] = value
        self._request = None

    def _keep(self, name: str, result: Any) -> None:
        """Takes a result that the core did not write into the output's memory, as it never does with strings."""
        target: Any = self._outputs[name]._value
        if _fits(result, target) and not _is_buffer(target):
            target[...] = result
        elif name in self._fixed:
            sizes = f"is {describe(result)}, but its buffer is {describe(target)}"
            raise InvalidArgumentError(f"output '{name}' {sizes}")
        else:
            self._set_output(name, OrtValue(result))

    def _warn_of_copied_inputs(self) -> None:
        targets = [self._outputs[name]._value for name in self._fixed]
        for name in sorted(self._copied_inputs):
            if any(isinstance(t, np.ndarray) and np.may_share_memory(self._inputs[name], t) for t in targets):
                warn(f"input '{name}' shares an output's memory, but is copied, since it is not contiguous and aligned")
