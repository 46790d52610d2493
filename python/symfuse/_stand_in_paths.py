"""Where the stand-ins for ONNX Runtime's package and library lie, and the environment that makes a process use them."""

import os
from collections.abc import Mapping

from symfuse._errors import error

FOR_CHILDREN = os.path.join(os.path.dirname(os.path.abspath(__file__)), "_for_children")
PACKAGE = os.path.join(FOR_CHILDREN, "onnxruntime")
_LIBRARY_FOLDER = os.path.join(PACKAGE, "capi")
# Clients are linked to either name.
LIBRARIES = [os.path.join(_LIBRARY_FOLDER, name) for name in ("libonnxruntime.so", "libonnxruntime.so.1")]
_REDIRECT = os.path.join(_LIBRARY_FOLDER, "libsymfuse_redirect.so")


def has_c_api() -> bool:
    return os.path.exists(LIBRARIES[0])


def onnxruntime_library() -> str:
    """The path of the shared library that implements ONNX Runtime's C API. Link to it, but do not move or copy it."""
    if not has_c_api():
        raise error("UNSUPPORTED", "this build of symfuse has no C API: it was made without ONNX Runtime's headers")
    return LIBRARIES[0]


def without_ours(paths: list[str]) -> list[str]:
    """The parent process may have had another installation of symfuse."""
    return [path for path in paths if os.path.join("symfuse", "_for_children") not in str(path)]


def child_variables(inherited: Mapping[str, str], fallback: bool) -> dict[str, str]:
    """The variables to set, so that a process and its children find symfuse where they look for ONNX Runtime."""

    def entries(name: str) -> list[str]:
        return without_ours(inherited[name].split(":")) if inherited.get(name) else []

    variables = {"SYMFUSE_FALLBACK": str(int(fallback)), "PYTHONPATH": ":".join([FOR_CHILDREN, *entries("PYTHONPATH")])}
    if not has_c_api():
        return variables
    preloaded = [_REDIRECT, *LIBRARIES]
    if " " in _LIBRARY_FOLDER:  # LD_PRELOAD takes a space for the end of a path.
        preloaded = [os.path.basename(path) for path in preloaded]
    return variables | {
        "LD_LIBRARY_PATH": ":".join([_LIBRARY_FOLDER, *entries("LD_LIBRARY_PATH")]),  # for older releases' names
        "LD_PRELOAD": ":".join(dict.fromkeys([*entries("LD_PRELOAD"), *preloaded])),
        # AddressSanitizer refuses to start behind a library that might replace malloc. These do not.
        "ASAN_OPTIONS": ":".join(dict.fromkeys(["verify_asan_link_order=0", *entries("ASAN_OPTIONS")])),
        "ORT_DYLIB_PATH": LIBRARIES[0],  # for Rust's `ort`
        "ORT_LIB_PATH": LIBRARIES[0],  # for onnxruntime-genai
    }
