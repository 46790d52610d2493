"""`replace_onnxruntime()` puts this folder first on the path of child processes, so that they import this file."""

import importlib
import os
import sys
import warnings

# What is left under this name when the file ends is what the importer gets.
del sys.modules[__name__]
try:
    from symfuse import replace_onnxruntime
except ImportError as cause:
    warnings.warn(f"this process stays on ONNX Runtime, since it cannot import symfuse: {cause}", stacklevel=2)
    sys.path[:] = [folder for folder in sys.path if folder != os.path.dirname(__file__)]
    importlib.import_module(__name__)
else:
    replace_onnxruntime(fallback=os.environ.get("SYMFUSE_FALLBACK") == "1")
