"""Stand-ins for the GPU vendors' libraries, so that the code which calls those runs without a GPU.

    @isolated
    def test_something():
        cuda = MockCuda(devices=2)   # before symfuse first looks for a driver
        ...

They compute from the arguments that they get, and refuse what the documents forbid. They show that symfuse keeps to
our reading of those documents, and nothing about a real driver.
"""

import functools
import json
import os

from helpers import run_python
from mock_drivers.cuda import MockCuda
from mock_drivers.opencl import MockOpenCl

__all__ = ["MockCuda", "MockOpenCl", "isolated"]


def isolated(test):
    """Runs the test in a process of its own, since a library stays loaded. Its arguments travel as JSON."""

    @functools.wraps(test)
    def run(**arguments):
        run_python("-m", "mock_drivers", test.__module__, test.__name__, json.dumps(arguments, default=os.fspath))

    return run
