"""Runs the command in its arguments for `symfuse exec`, and waits for it. It imports nothing of symfuse."""

import ctypes
import os
import resource
import signal
import subprocess
import sys
import tempfile

# A shell's statuses.
_CANNOT_RUN, _NOT_FOUND = 126, 127
_PR_SET_PDEATHSIG = 1
_SI_KERNEL = 0x80
# A terminal stops both processes, as it should.
_AWAITED = signal.valid_signals() - {signal.SIGKILL, signal.SIGSTOP, signal.SIGTSTP, signal.SIGTTIN, signal.SIGTTOU}


def _wait_for(child: subprocess.Popen[bytes]) -> int:
    while child.poll() is None:
        received = signal.sigwaitinfo(_AWAITED)
        # A terminal's signals have reached the child already, but for the hangup that only a session's leader gets.
        from_terminal = received.si_code == _SI_KERNEL and (
            received.si_signo != signal.SIGHUP or os.getsid(0) != os.getpid()
        )
        if received.si_signo != signal.SIGCHLD and not from_terminal:
            child.send_signal(received.si_signo)
    return child.returncode


def _run(command: list[str], environment: dict[str, str]) -> int:
    """Gives the exit status, or minus the signal that ended the program."""
    prctl = ctypes.CDLL(None).prctl
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)  # Where it is ignored, no status is kept.
    blocked_before = signal.pthread_sigmask(signal.SIG_BLOCK, _AWAITED)

    def prepare_child() -> None:
        prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)  # the one signal that cannot be passed on
        signal.pthread_sigmask(signal.SIG_SETMASK, blocked_before)

    return _wait_for(subprocess.Popen(command, env=environment, close_fds=False, preexec_fn=prepare_child))


def _end_by_signal(number: int) -> None:
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))  # The core that matters is the program's.
    if number != signal.SIGKILL:
        signal.signal(number, signal.SIG_DFL)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, [number])
    signal.raise_signal(number)


def main(command: list[str]) -> int:
    name = repr(command[0])
    with tempfile.TemporaryDirectory(prefix="symfuse-exec-") as folder:
        os.chmod(folder, 0o733)  # A server may change its user before it opens a model.
        # Under another `symfuse exec`, both look for the one mark.
        mark = os.environ.get("SYMFUSE_EXEC_MARK", "")
        if not os.path.isdir(os.path.dirname(mark)):
            mark = os.path.join(folder, "opened")
        try:
            status = _run(command, os.environ | {"SYMFUSE_EXEC_MARK": mark})
        except OSError as failure:
            print(f"symfuse: cannot run {name}: {failure.strerror}", file=sys.stderr)
            return _NOT_FOUND if isinstance(failure, FileNotFoundError) else _CANNOT_RUN
        if not os.path.exists(mark):
            print(
                f"symfuse: {name} ended without opening a model on symfuse. A program that has ONNX Runtime linked "
                "in statically, or that clears its environment, stays on ONNX Runtime.",
                file=sys.stderr,
            )
    if status < 0:
        _end_by_signal(-status)
    return status if status >= 0 else 128 - status  # A container's first process outlives its own signal.


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
