"""The parts of ONNX Runtime's interface that symfuse lacks. Their names can be imported, and using one is an error."""

from typing import Any, NoReturn

from symfuse._errors import error

_COMPILED = "symfuse keeps compiled code in its disk cache; see `symfuse compile`"
_PLUGINS = "symfuse has no plug-in providers"
_WHOLE = "one provider runs the whole model"
ADAPTERS = "make the adapter's weights inputs of the model, and feed them"
SPARSE = "feed a dense tensor"


def refuse(name: str, reason: str) -> NoReturn:
    raise error("UNSUPPORTED", f"{name} is not supported: {reason}")


class _Refused(type):
    """A class, so that it still serves in annotations and `isinstance`."""

    _reason: str

    def __call__(cls, *arguments: Any, **keywords: Any) -> NoReturn:
        refuse(cls.__name__, cls._reason)

    def __getattr__(cls, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return _refused(f"{cls.__name__}.{name}", cls._reason)


def _refused(name: str, reason: str) -> type:
    return _Refused(name, (), {"_reason": reason, "__doc__": f"Not supported: {reason}."})


def _by_name(names_by_reason: dict[str, str]) -> dict[str, type]:
    return {name: _refused(name, reason) for reason, names in names_by_reason.items() for name in names.split()}


_NAMES_BY_REASON = {
    ADAPTERS: "AdapterFormat LoraAdapter",
    SPARSE: "OrtSparseFormat SparseTensor",
    _COMPILED: "ModelCompiler OrtCompileApiFlags OrtEpContextData OrtEpContextDataBuffer OrtExternalInitializerInfo",
    _PLUGINS: "register_execution_provider_library unregister_execution_provider_library",
    _WHOLE: "OrtEpAssignedNode OrtEpAssignedSubgraph",
    "a run waits for the stream of each DLPack input": "OrtSyncStream",
    "open the .onnx file inside the package": "ModelPackage ModelPackageComponentContext ModelPackageContext "
    "ModelPackageOptions ModelPackageWriteMode",
    "warnings go through Python's `warnings`; see `logging.captureWarnings`": "set_default_logger_callback",
}
REFUSED = _by_name(_NAMES_BY_REASON)

# Those that only `capi` has.
_INNER_NAMES_BY_REASON = {
    SPARSE: "SparseBlockSparseView SparseCooView SparseCsrView",
    _COMPILED: "OrtCompiledModelCompatibility get_compatibility_info_from_model "
    "get_compatibility_info_from_model_bytes get_model_compatibility_for_ep_devices",
    _PLUGINS: "OrtDeviceEpIncompatibilityReason get_hardware_device_ep_incompatibility_details",
    "an InferenceSession opens its model when it is made": "SessionObjectInitializer get_session_initializer",
    "the manual lists symfuse's operators, and onnx.defs has their schemas": "get_all_operator_schema "
    "get_all_opkernel_def get_registered_ep_kernel_defs opkernel schemadef",
    "quantize the weights with ONNX Runtime itself": "pack_fp4_weights_for_cuda_moe_gemm quantize_matmul_2bits "
    "quantize_matmul_4bits quantize_matmul_8bits quantize_matmul_bnb4 quantize_qdq_matmul_2bits "
    "quantize_qdq_matmul_4bits",
}
INNER_REFUSED = _by_name(_INNER_NAMES_BY_REASON)
