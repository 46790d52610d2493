"""`symfuse exec` and `replace_onnxruntime()` put this package first on the path of child processes."""

import importlib
import importlib.machinery
import importlib.util
import os
import sys
import warnings

_FOR_CHILDREN = os.path.dirname(os.path.dirname(__file__))


def _borrow_symfuse() -> None:
    """For an environment that has none of its own. Nothing else of the parent's environment is put on the path."""
    spec = importlib.machinery.PathFinder.find_spec("symfuse", [os.path.dirname(os.path.dirname(_FOR_CHILDREN))])
    assert spec
    assert spec.loader
    module = sys.modules["symfuse"] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)


# What is left under this name when the file ends is what the importer gets.
del sys.modules[__name__]
try:
    if importlib.util.find_spec("symfuse") is None:
        _borrow_symfuse()
    from symfuse import replace_onnxruntime
except (ImportError, SyntaxError, TypeError) as cause:  # The last two come from a Python that is too old.
    warnings.warn(f"this process stays on ONNX Runtime, since it cannot import symfuse: {cause}", stacklevel=2)
    sys.modules.pop("symfuse", None)
    sys.path[:] = [folder for folder in sys.path if folder != _FOR_CHILDREN]
    importlib.import_module(__name__)
else:
    replace_onnxruntime(fallback=os.environ.get("SYMFUSE_FALLBACK") == "1")
