"""Just enough of ONNX's encoding to write a small model, so that the commands work without the onnx package."""

import struct
from collections.abc import Sequence

from symfuse._arrays import ONNX_NUMBER_BY_NAME, Array

Attribute = int | float | Sequence[int]
_OPSET, _IR_VERSION = 17, 8


def _varint(value: int) -> bytes:
    value &= 2**64 - 1
    return bytes([value]) if value < 128 else bytes([value & 127 | 128]) + _varint(value >> 7)


def _field(number: int, *values: int | float | str | bytes) -> bytes:
    encoded = []
    for value in values:
        if isinstance(value, int):
            encoded.append(_varint(number << 3) + _varint(value))
        elif isinstance(value, float):
            encoded.append(_varint(number << 3 | 5) + struct.pack("<f", value))
        else:
            data = value.encode(errors="surrogateescape") if isinstance(value, str) else value
            encoded.append(_varint(number << 3 | 2) + _varint(len(data)) + data)
    return b"".join(encoded)


def _attribute(name: str, value: Attribute) -> bytes:
    if isinstance(value, float):
        return _field(1, name) + _field(2, value) + _field(20, 1)
    if isinstance(value, int):
        return _field(1, name) + _field(3, value) + _field(20, 2)
    return _field(1, name) + _field(8, *value) + _field(20, 7)


def node(op_type: str, inputs: Sequence[str], name: str, attributes: dict[str, Attribute]) -> bytes:
    """A node whose one output has its name."""
    encoded = [_attribute(key, value) for key, value in attributes.items()]
    return _field(1, *inputs) + _field(2, name) + _field(3, name) + _field(4, op_type) + _field(5, *encoded)


def tensor(name: str, array: Array) -> bytes:
    element_type = _field(2, ONNX_NUMBER_BY_NAME[array.dtype.name])
    return _field(1, *array.shape) + element_type + _field(8, name) + _field(9, array.tobytes())


def value_info(name: str, dtype: str, shape: Sequence[int | str]) -> bytes:
    dimensions = [_field(1 if isinstance(size, int) else 2, size) for size in shape]
    tensor_type = _field(1, ONNX_NUMBER_BY_NAME[dtype]) + _field(2, _field(1, *dimensions))
    return _field(1, name) + _field(2, _field(1, tensor_type))


def model(nodes: list[bytes], initializers: list[bytes], inputs: list[bytes], outputs: list[bytes]) -> bytes:
    graph = (
        _field(1, *nodes) + _field(2, "demo") + _field(5, *initializers) + _field(11, *inputs) + _field(12, *outputs)
    )
    return _field(1, _IR_VERSION) + _field(7, graph) + _field(8, _field(2, _OPSET))


def with_outputs(encoded_model: bytes, names: Sequence[str]) -> bytes:
    """The model with further outputs. Protobuf merges a message that appears twice."""
    return encoded_model + _field(7, _field(12, *(_field(1, name) for name in names)))
