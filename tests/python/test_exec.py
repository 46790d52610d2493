"""`symfuse exec`, and how it and `replace_onnxruntime()` reach the libraries that a program loads."""

import os
import pty
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import onnx
import onnxruntime
import pytest

import symfuse
from helpers import parse, run_python

PACKAGE = Path(symfuse.__file__).parent
(OFFICIAL,) = (Path(onnxruntime.__file__).parent / "capi").glob("libonnxruntime.so.*")
UNUSED = "without opening a model"
OPEN = "import onnxruntime; print(type(onnxruntime.InferenceSession('model.onnx')).__module__)"
BUILD_INFO = """
import ctypes
def build_info(library):
    library.OrtGetApiBase.restype = ctypes.POINTER(ctypes.CFUNCTYPE(ctypes.POINTER(ctypes.c_void_p), ctypes.c_uint))
    return ctypes.CFUNCTYPE(ctypes.c_char_p)(library.OrtGetApiBase()[0](1)[254])().decode().split()[0]
"""


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    onnx.save(parse("(float[n] x) => (float[n] y) { y = Neg(x) }"), "model.onnx")
    return tmp_path


def start(*command, installed_in=PACKAGE.parent, **keywords):
    streams = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True} | keywords
    environment = os.environ | {"PYTHONPATH": str(installed_in)}
    return subprocess.Popen([sys.executable, "-m", "symfuse", "exec", "--", *command], env=environment, **streams)


def finish(process):
    out, err = process.communicate(timeout=100)
    return process.returncode, out, err


def test_a_grandchild_runs_on_symfuse():
    assert finish(start("sh", "-c", f'"$0" -c "{OPEN}"; exit 7', sys.executable)) == (7, "symfuse._inference\n", "")


def test_a_python_without_symfuse_borrows_it(folder):
    for package in Path(onnx.__file__).parents[1].glob("numpy*"):
        (folder / package.name).symlink_to(package)
    command = f'PYTHONPATH="${{PYTHONPATH%%:*}}" "$0" -S -c "{OPEN}"'
    assert finish(start("sh", "-c", command, sys.executable)) == (0, "symfuse._inference\n", "")


def test_it_says_when_no_model_was_opened():
    status, out, err = finish(start("sh", "-c", 'echo "$@"; cat', "sh", "--help", "--", stdin=subprocess.DEVNULL))
    assert (status, out) == (0, "--help --\n")
    assert f"'sh' ended {UNUSED}" in err


@pytest.mark.parametrize(
    ("command", "status", "message"),
    [(["absent"], 127, "cannot run 'absent'"), (["./model.onnx"], 126, "Permission denied"), ([], 2, "a command")],
)
def test_a_command_that_cannot_run(command, status, message):
    got, _, err = finish(start(*command))
    assert got == status
    assert message in err
    assert UNUSED not in err


@pytest.mark.parametrize("name", ["TERM", "INT", "HUP", "USR1"])
def test_signals_reach_the_program(name):
    script = f"import signal as s; w = {{s.SIG{name}}}; s.pthread_sigmask(s.SIG_BLOCK, w); print(flush=True); "
    process = start(sys.executable, "-c", script + "exit(s.sigwait(w) + 40)")
    process.stdout.readline()
    process.send_signal(getattr(signal, f"SIG{name}"))
    assert finish(process)[0] == getattr(signal, f"SIG{name}") + 40


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGKILL])
def test_it_ends_as_the_program_does(number):
    assert finish(start("sh", "-c", f"kill -{number} $$"))[0] == -number


def test_killing_it_kills_the_program():
    process = start("sh", "-c", "echo; exec sleep 1000")
    process.stdout.readline()
    process.kill()
    assert finish(process)[0] == -signal.SIGKILL  # The pipes close only when the program has gone too.


def test_ctrl_c_arrives_once():
    script = """
import os, signal
signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGINT, signal.SIGUSR1})
print(flush=True)
sender = signal.sigwaitinfo({signal.SIGINT}).si_pid
os.kill(os.getppid(), signal.SIGUSR1)  # It comes back after any second SIGINT.
signal.sigwait({signal.SIGUSR1})
print(sender, signal.sigpending())
"""
    keyboard, terminal = pty.openpty()
    name = os.ttyname(terminal)
    process = start(sys.executable, "-c", script, start_new_session=True, preexec_fn=lambda: os.open(name, os.O_RDWR))
    process.stdout.readline()
    os.write(keyboard, b"\x03")
    assert finish(process)[:2] == (0, "0 set()\n")


def test_a_library_opened_by_its_path_is_replaced_and_others_are_still_found(folder):
    (folder / "plugins").mkdir()
    (folder / "opener.c").write_text('#include <dlfcn.h>\nint opens() { return dlopen("libplugin.so", 2) != 0; }')
    for output in "plugins/libplugin.so", "libopener.so":
        subprocess.run(["gcc", "-shared", "-fPIC", "opener.c", "-Wl,-rpath,$ORIGIN/plugins", "-o", output], check=True)
    script = f"{BUILD_INFO}print(build_info(ctypes.CDLL('{OFFICIAL}')), ctypes.CDLL('./libopener.so').opens())"
    assert run_python("-c", script) == "ORT 1\n"
    assert finish(start(sys.executable, "-c", script))[1] == "symfuse 1\n"


def test_a_client_of_an_old_release_needs_no_file_of_it(folder):
    """As Java's binding, whose native half counts on a library that was opened by its path before."""
    (folder / "old.c").write_text("void OrtGetApiBase() {}")
    (folder / "old.map").write_text("VERS_1.17.0 { OrtGetApiBase; };")
    (folder / "client.c").write_text("long OrtGetApiBase(); int main() { return OrtGetApiBase() ? 5 : 6; }")
    names = "-Wl,-soname,libonnxruntime.so.1.17.0,--version-script,old.map"
    subprocess.run(["gcc", "-shared", "old.c", names, "-o", "old.so"], check=True)
    subprocess.run(["gcc", "client.c", "old.so", "-o", "client"], check=True)
    assert finish(start("./client"))[0] == 5


def test_an_installation_in_a_folder_with_a_space(folder):
    shutil.copytree(PACKAGE, folder / "my packages/symfuse", ignore=shutil.ignore_patterns("__pycache__"))
    script = f"{BUILD_INFO}print(build_info(ctypes.CDLL('{OFFICIAL}')))"
    _, out, err = finish(start(sys.executable, "-c", script, installed_in=folder / "my packages"))
    assert out == "symfuse\n"
    assert "preload" not in err


def test_replace_onnxruntime_reaches_clients_of_the_c_api():
    script = f"""{BUILD_INFO}
import glob, importlib.util, subprocess, sys, symfuse
symfuse.replace_onnxruntime()
package = importlib.util.find_spec("onnxruntime").submodule_search_locations[0]  # as onnxruntime-genai finds it
names = [*glob.glob(package + "/capi/libonnxruntime.so*"), "libonnxruntime.so", "libonnxruntime.so.1"]
print(*{{build_info(ctypes.CDLL(name)) for name in names}}, len(names) > 2, flush=True)
subprocess.run([sys.executable, "-c", {BUILD_INFO!r} + "print(build_info(ctypes.CDLL('{OFFICIAL}')))"])
"""
    assert run_python("-W", "error", "-c", script).split() == ["symfuse", "True", "symfuse"]


def test_replace_onnxruntime_warns_when_it_comes_too_late():
    script = f"""
import ctypes, pytest, symfuse
ctypes.CDLL('{OFFICIAL}')
with pytest.warns(UserWarning, match="loaded already") as caught:
    symfuse.replace_onnxruntime()
print(caught[0].message)
"""
    assert OFFICIAL.name in run_python("-c", script)
