"""Runs one test for `isolated`."""

import gc
import importlib
import json
import os
import sys
import traceback

from mock_drivers import stubs

# A mock is Python code, so it must not be called while one is collecting garbage, or after the interpreter has ended.
gc.disable()
module, name, arguments = sys.argv[1:]
try:
    getattr(importlib.import_module(module), name).__wrapped__(**json.loads(arguments))
except BaseException:
    stubs.faults.append(traceback.format_exc())
print(*stubs.faults, sep="\n", flush=True)
os._exit(bool(stubs.faults))
