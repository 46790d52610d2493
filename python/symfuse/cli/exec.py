"""`symfuse exec`"""

import argparse
import os
import sys
from typing import NoReturn

from symfuse._errors import InvalidArgumentError
from symfuse._stand_in_paths import FOR_CHILDREN, child_variables


def main(arguments: argparse.Namespace) -> NoReturn:
    command = arguments.program[1:] if arguments.program[:1] == ["--"] else arguments.program
    if not command:
        raise InvalidArgumentError("expected a command, as in: symfuse exec -- python serve.py")
    if ":" in FOR_CHILDREN:
        raise InvalidArgumentError(f"a search path cannot hold '{FOR_CHILDREN}'; install symfuse in one without ':'")
    # A bare interpreter does the waiting, since NumPy's threads in this one could take a signal from it.
    supervisor = [sys.executable, "-I", "-S", os.path.join(os.path.dirname(__file__), "supervisor.py")]
    os.execve(sys.executable, [*supervisor, *command], os.environ | child_variables(os.environ, fallback=False))
