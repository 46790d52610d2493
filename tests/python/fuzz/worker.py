"""Runs models in a process of its own, so that a crash or a hang can be laid to one of them."""

import ctypes
import itertools
import mmap
import multiprocessing.connection
import os
import signal
import subprocess
import sys

import numpy as np

import symfuse
from helpers import open_session, run

PATIENCE_SECONDS = 180
_turns = itertools.count()
_mprotect = ctypes.CDLL(None).mprotect
_mprotect.argtypes = [ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int]


def guarded(array):
    """A copy that touches an inaccessible page, by turns at its end and at its start."""
    usable = -(-array.nbytes // mmap.PAGESIZE) * mmap.PAGESIZE
    pages = np.frombuffer(mmap.mmap(-1, usable + 2 * mmap.PAGESIZE, mmap.MAP_PRIVATE), np.uint8)
    for offset in (0, mmap.PAGESIZE + usable):
        assert _mprotect(pages.ctypes.data + offset, mmap.PAGESIZE, 0) == 0
    start = mmap.PAGESIZE + (0 if next(_turns) % 3 == 0 else usable - array.nbytes)
    copy = pages[start : start + array.nbytes].view(array.dtype).reshape(array.shape)
    copy[...] = array
    return copy


def serve(connection):
    while True:
        try:
            model, feeds, options, threads = connection.recv()
        except EOFError:
            return
        try:
            session = open_session(model, options, threads)
            connection.send([run(session, {name: guarded(x) for name, x in feed.items()}) for feed in feeds])
        except symfuse.Error as error:
            connection.send(f"{error.code}: {error}")


class Worker:
    def __init__(self):
        self._process = self._connection = None

    def run(self, model, feeds, options, threads):
        """The outputs for each feed from one session, or what went wrong as text."""
        if self._process is None:
            self._connection, theirs = multiprocessing.Pipe()
            environment = {**os.environ, "SYMFUSE_GUARD_PAGES": "1", "PYTHONPATH": os.pathsep.join(sys.path)}
            command = [sys.executable, "-m", __name__, str(theirs.fileno())]
            self._process = subprocess.Popen(command, env=environment, pass_fds=[theirs.fileno()])
            theirs.close()
        try:
            self._connection.send((model, feeds, options, threads))
            if self._connection.poll(PATIENCE_SECONDS):
                return self._connection.recv()
            problem = "it hangs"
        except (EOFError, ConnectionError):
            status = self._process.wait()
            problem = f"it crashes with {signal.Signals(-status).name if status < 0 else status}"
        self.close()
        return problem

    def close(self):
        if self._process is not None:
            self._process.kill()
            self._process.wait()
            self._connection.close()
            self._process = None


if __name__ == "__main__":
    serve(multiprocessing.connection.Connection(int(sys.argv[1])))
