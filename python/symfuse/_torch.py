"""The backend of `torch.compile(model, backend="symfuse")`, for inference. Needs torch and onnxscript.

Each graph that Dynamo captures goes through PyTorch's ONNX exporter at its first call. What symfuse cannot run with
the same meaning runs eagerly, after a warning.
"""

import dataclasses
import operator
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import torch

from symfuse import DeviceArray, InferenceSession, SessionOptions
from symfuse._errors import warn
from symfuse._providers import CUDA

_MOST_VARIANTS = 8


def compile_graph(
    module: Any, example_inputs: Sequence[Any], options: Mapping[str, Any] | None = None
) -> Callable[..., Any]:
    """`options` are symfuse's, and "freeze", which compiles the parameters in as constants."""
    reason = _reason_for_eager(module)
    if reason:
        warn(f"this graph runs eagerly, since {reason}")
        forward: Callable[..., Any] = module.forward
        return forward
    return _CompiledGraph(module, example_inputs, dict(options or {}))


def _example(node: Any) -> Any:
    return node.meta.get("example_value")


def _tensors(nodes: Sequence[Any]) -> list[Any]:
    return [value for value in map(_example, nodes) if isinstance(value, torch.Tensor)]


def _gpus(module: Any) -> set[Any]:
    """The devices of the graph's inputs and outputs, but the CPU."""
    nodes = [*module.graph.find_nodes(op="placeholder"), *module.graph.output_node().all_input_nodes]
    return {tensor.device for tensor in _tensors(nodes) if tensor.device.type != "cpu"}


def _reason_for_eager(module: Any) -> str | None:
    inputs = _tensors(module.graph.find_nodes(op="placeholder"))
    outputs = _tensors(module.graph.output_node().all_input_nodes)
    if torch.is_grad_enabled() and any(tensor.requires_grad for tensor in outputs):
        return "it needs gradients; call it under torch.no_grad() or torch.inference_mode()"
    if any(tensor.layout != torch.strided for tensor in inputs + outputs):
        return "not all of its tensors are dense"
    if len(gpus := _gpus(module)) > 1 or any(device.type != "cuda" for device in gpus):
        return "not all of its tensors are on the CPU or on one CUDA device"
    storages = [id(tensor.untyped_storage()) for tensor in outputs]
    if len(set(storages)) < len(storages) or any(id(tensor.untyped_storage()) in storages for tensor in inputs):
        return "an output shares its memory with an input or another output"
    return None


def _to_symfuse(tensor: Any) -> Any:
    tensor = tensor.detach().resolve_conj().resolve_neg()
    return tensor.contiguous() if tensor.is_cuda else tensor


def _to_torch(array: Any) -> Any:
    if isinstance(array, DeviceArray):
        return torch.from_dlpack(array)
    if array.dtype.type.__module__ == "numpy":
        return torch.from_numpy(array)
    return torch.from_numpy(array.view(np.dtype(f"i{array.itemsize}"))).view(getattr(torch, array.dtype.name))


@dataclasses.dataclass
class _Variant:
    constants: list[Any]
    frozen: list[Any]  # Kept alive, so that no other tensor takes their addresses.
    admits: Callable[[Sequence[Any]], bool]
    session: InferenceSession


class _CompiledGraph:
    """Sorts Dynamo's arguments into tensors to feed, sizes of those, and constants that an export is made for."""

    def __init__(self, module: Any, example_inputs: Sequence[Any], options: dict[str, Any]) -> None:
        freeze = options.pop("freeze", False)
        self._module = module
        self._options = SessionOptions(intra_op_num_threads=torch.get_num_threads())
        for key, value in options.items():
            self._options.add_session_config_entry(key, value)
        self._placeholders = module.graph.find_nodes(op="placeholder")
        self._results = [_example(node) for node in module.graph.output_node().args[0]]
        self._gpu = next(iter(_gpus(module)), None)
        self._places = tuple(
            (None, str(result.device) if isinstance(result, torch.Tensor) else "cpu") for result in self._results
        )
        self._fed: list[int] = []
        self._frozen: list[int] = []
        self._numbers: list[int] = []
        self._sizes: dict[str, tuple[int, int]] = {}  # For a symbol, a fed tensor and an axis of that size.
        for index, node in enumerate(self._placeholders):
            if not isinstance(_example(node), torch.Tensor):
                continue
            if freeze and isinstance(example_inputs[index], torch.nn.Parameter):
                self._frozen.append(index)
            elif node.users and all(user.target == "item" for user in node.users):  # How Dynamo passes a float.
                self._numbers.append(index)
            else:
                for axis, size in enumerate(_example(node).shape):
                    self._sizes.setdefault(str(size), (len(self._fed), axis))
                self._fed.append(index)
        self._numbers += [
            index
            for index, node in enumerate(self._placeholders)
            if node.users and not isinstance(_example(node), torch.Tensor) and str(_example(node)) not in self._sizes
        ]
        self._names = [f"input_{position}" for position in range(len(self._fed))]
        self._variants: list[_Variant] = []
        self._gave_up = False

    def __call__(self, *arguments: Any) -> Any:
        if self._gpu is None:
            return self._run(arguments)
        with torch.cuda.device(self._gpu):  # PyTorch lends only the tensors of its current device.
            return self._run(arguments)

    def _run(self, arguments: Sequence[Any]) -> Any:
        tensors = [_to_symfuse(arguments[index]) for index in self._fed]
        variant = self._variant(arguments, tensors)
        if variant is None:
            return self._module(*arguments)
        feed = dict(zip(self._names, tensors, strict=True))
        outputs = variant.session._run_into(None, feed, None, self._places if self._gpu else ())
        return tuple(
            _to_torch(output) if isinstance(example, torch.Tensor) else output.item()
            for output, example in zip(outputs, self._results, strict=True)
        )

    def _variant(self, arguments: Sequence[Any], tensors: list[Any]) -> _Variant | None:
        frozen = [arguments[index] for index in self._frozen]
        constants = [_number(arguments[index]) for index in self._numbers]
        constants += [(x.data_ptr(), 0 if x.is_inference() else x._version) for x in frozen]
        for variant in self._variants:
            if variant.constants == constants and variant.admits(tensors):
                return variant
        if self._gave_up:
            return None
        try:
            if len(self._variants) == _MOST_VARIANTS:
                raise RuntimeError(f"it has been exported {_MOST_VARIANTS} times, for other numbers or parameters")
            admits, session = self._export(arguments, tensors)
            session.compile(dict(zip(self._names, tensors, strict=True)))
        except Exception as cause:  # The exporter's failures have no base of their own.
            self._gave_up = True
            warn(f"this graph runs eagerly, since symfuse cannot take it: {cause}")
            return None
        self._variants.append(_Variant(constants, [x.detach() for x in frozen], admits, session))
        return self._variants[-1]

    def _of_tensors_alone(self, arguments: Sequence[Any]) -> Any:
        """The graph as a module that takes only the fed tensors."""
        graph, holder = torch.fx.Graph(), torch.nn.Module()
        fed = [graph.placeholder(name) for name in self._names]
        values = {self._placeholders[index]: node for index, node in zip(self._fed, fed, strict=True)}
        for index, node in enumerate(self._placeholders):
            if index in self._frozen:
                holder.register_buffer(f"frozen_{index}", arguments[index].detach())
                values[node] = graph.get_attr(f"frozen_{index}")
            elif index in self._numbers:
                is_tensor = isinstance(arguments[index], torch.Tensor)
                values.update(dict.fromkeys([node, *node.users] if is_tensor else [node], _number(arguments[index])))
            elif node not in values:
                position, axis = self._sizes.get(str(_example(node)), (None, None))
                values[node] = None if position is None else graph.call_method("size", (fed[position], axis))
        graph.output(graph.graph_copy(self._module.graph, values))
        for node in self._module.graph.nodes:
            if node.op in ("get_attr", "call_module"):
                setattr(holder, node.target, operator.attrgetter(node.target)(self._module))
        return torch.fx.GraphModule(holder, graph)

    def _export(
        self, arguments: Sequence[Any], tensors: list[Any]
    ) -> tuple[Callable[[Sequence[Any]], bool], InferenceSession]:
        dynamic = [
            {axis: torch.export.Dim.AUTO for axis, size in enumerate(shape) if not str(size).isdigit()}
            for shape in (_example(self._placeholders[index]).shape for index in self._fed)
        ]
        # Fresh tensors, so that tracing sees no strides, offsets or aliases that later calls need not share.
        with torch.inference_mode(False), torch.no_grad():
            examples = tuple(torch.empty(tensor.shape, dtype=tensor.dtype, device=tensor.device) for tensor in tensors)
            program = torch.export.export(self._of_tensors_alone(arguments), examples, dynamic_shapes=dynamic)
            exported = torch.onnx.export(program, input_names=self._names, dynamo=True, verbose=False)
        program = exported.exported_program
        if any(spec.kind.name != "USER_OUTPUT" for spec in program.graph_signature.output_specs):
            raise RuntimeError("it changes its inputs in place")
        providers = [(CUDA, {"device_id": self._gpu.index})] if self._gpu else []
        session = InferenceSession(exported.model_proto.SerializeToString(), self._options, providers)
        if providers and session.get_providers()[0] != CUDA:
            raise RuntimeError("it cannot use CUDA here")
        return _size_guard(program), session


def _number(value: Any) -> Any:
    return value.item() if isinstance(value, torch.Tensor) else value


def _size_guard(program: Any) -> Callable[[Sequence[Any]], bool]:
    """The exporter may assume more of the sizes than Dynamo did, and ONNX has no way to say so."""
    by_name = {node.name: node.meta["val"] for node in program.graph.find_nodes(op="placeholder")}
    sizes = [size for name in program.graph_signature.user_inputs for size in by_name[name].shape]
    fixed = [None if isinstance(size, torch.SymInt) else size for size in sizes]
    symbolic = [size for size in sizes if isinstance(size, torch.SymInt)]
    environment: Any = symbolic[0].node.shape_env if symbolic else None
    guard = environment and environment.produce_guards_expression(symbolic, ignore_static=False)

    def admits(tensors: Sequence[Any]) -> bool:
        pairs = list(zip(fixed, (size for tensor in tensors for size in tensor.shape), strict=True))
        if any(want not in (None, got) for want, got in pairs):
            return False
        return not guard or environment.evaluate_guards_expression(guard, [got for want, got in pairs if want is None])

    return admits
