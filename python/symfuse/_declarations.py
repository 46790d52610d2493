"""What a model says of itself."""

import dataclasses
from typing import Any

from symfuse._arrays import ONNX_NAME_BY_NAME

Shape = list[int | str | None]


class _HandedOutAsCopy:
    """Callers fill in the open dimensions of the list that they get."""

    def __get__(self, instance: "NodeArg | None", owner: type) -> Shape:
        if instance is None:
            raise AttributeError  # The field has no default.
        return list(vars(instance)["shape"])

    def __set__(self, instance: "NodeArg", shape: Shape) -> None:
        vars(instance)["shape"] = shape


@dataclasses.dataclass
class NodeArg:
    """An input or output as the model declares it. A dimension is a size, a name, or None."""

    name: str
    type: str
    shape: _HandedOutAsCopy = _HandedOutAsCopy()

    def __hash__(self) -> int:
        return hash((self.name, self.type))


@dataclasses.dataclass
class ModelMetadata:
    producer_name: str
    graph_name: str
    domain: str
    description: str
    graph_description: str
    version: int
    custom_metadata_map: dict[str, str]


def node_arg(value: dict[str, Any]) -> NodeArg:
    text = f"tensor({ONNX_NAME_BY_NAME.get(value['dtype'], 'undefined')})"
    if value["map_key"]:
        text = f"map({ONNX_NAME_BY_NAME[value['map_key']]},{text})"
    if value["sequence"]:
        text = f"seq({text})"
    if value["optional"]:
        text = f"optional({text})"
    return NodeArg(value["name"], text, [] if value["sequence"] else value["shape"] or [])
