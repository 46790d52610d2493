"""The standard ONNX backend interface, as `onnx.backend.test` and other tools call it. Needs the onnx package."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import onnx
from onnx.backend import base

from symfuse import InferenceSession, SessionOptions
from symfuse._errors import InvalidArgumentError, error
from symfuse._providers import get_available_providers

_PROVIDERS = {"CPU": "CPUExecutionProvider", "CUDA": "CUDAExecutionProvider"}


def _provider(device: str) -> str | None:
    return _PROVIDERS.get(device.partition(":")[0].upper())


def _by_name(names: Sequence[str], inputs: Any) -> dict[str, Any]:
    if isinstance(inputs, Mapping):
        return dict(inputs)
    values = list(inputs) if isinstance(inputs, list | tuple) else [inputs]
    if len(values) > len(names):
        raise InvalidArgumentError(f"expected at most {len(names)} inputs, but got {len(values)}")
    return dict(zip(names, values, strict=False))


class BackendRep(base.BackendRep):  # type: ignore[misc]
    """A prepared model."""

    def __init__(self, session: InferenceSession) -> None:
        self.session = session
        self._inputs = [value.name for value in session.get_inputs() + session.get_overridable_initializers()]
        self._result = base.namedtupledict("Outputs", [value.name for value in session.get_outputs()])

    def run(self, inputs: Any, **kwargs: Any) -> tuple[Any, ...]:
        """Takes a list in order, a dict by name or one array. The outputs can be indexed by position or name."""
        outputs: tuple[Any, ...] = self._result(*self.session.run(None, _by_name(self._inputs, inputs)))
        return outputs


class Backend(base.Backend):  # type: ignore[misc]
    @classmethod
    def supports_device(cls, device: str) -> bool:
        return _provider(device) in get_available_providers()

    @classmethod
    def prepare(
        cls, model: Any, device: str = "CPU", options: Mapping[str, str] | None = None, **kwargs: Any
    ) -> BackendRep:
        """Takes a ModelProto, its bytes or a path. `options` are symfuse's."""
        if not cls.supports_device(device):
            raise error("UNSUPPORTED", f"the device '{device}' is not available")
        session_options = SessionOptions()
        for key, value in (options or {}).items():
            session_options.add_session_config_entry(key, value)
        source = model.SerializeToString() if isinstance(model, onnx.ModelProto) else model
        provider = str(_provider(device)), {"device_id": device.partition(":")[2]}
        return BackendRep(InferenceSession(source, session_options, [provider]))

    @classmethod
    def run_model(cls, model: Any, inputs: Any, device: str = "CPU", **kwargs: Any) -> tuple[Any, ...]:
        return cls.prepare(model, device, **kwargs).run(inputs)

    @classmethod
    def run_node(
        cls, node: Any, inputs: Any, device: str = "CPU", outputs_info: Any = None, **kwargs: Any
    ) -> tuple[Any, ...]:
        """Runs one NodeProto on tensors, at the newest opset unless `opset_version` is given."""
        helper = onnx.helper
        feed = {name: np.asarray(x) for name, x in _by_name([name for name in node.input if name], inputs).items()}
        declared = [
            helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(x.dtype), x.shape)
            for name, x in feed.items()
        ]
        outputs = [helper.make_empty_tensor_value_info(name) for name in node.output if name]
        version = kwargs.pop("opset_version", 1 if node.domain else onnx.defs.onnx_opset_version())
        graph = helper.make_graph([node], "node", declared, outputs)
        model = helper.make_model(graph, opset_imports=[helper.make_opsetid(node.domain, version)])
        return cls.run_model(model, feed, device, **kwargs)


is_compatible = Backend.is_compatible
prepare = Backend.prepare
run_model = Backend.run_model
run_node = Backend.run_node
supports_device = Backend.supports_device
