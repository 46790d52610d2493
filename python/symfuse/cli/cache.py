"""`symfuse cache`"""

import argparse
import contextlib
import re
from pathlib import Path

from symfuse import _native
from symfuse.cli.engines import given_options
from symfuse.cli.terminal import say

_ENTRY = re.compile(r"[0-9a-f]{32}\..*")


def entries(directory: str) -> dict[Path, int]:
    """The cache's own files, with their sizes. The folder may hold others, which are left alone."""
    sizes = {}
    for path in Path(directory).glob("*"):
        with contextlib.suppress(FileNotFoundError):  # Another process may have evicted it.
            if _ENTRY.fullmatch(path.name) and path.is_file():
                sizes[path] = path.stat().st_size
    return sizes


def main(arguments: argparse.Namespace) -> int:
    directory = _native.cache_directory(given_options(arguments))
    if not directory:
        say("The disk cache is off.")
        return 0
    sizes = entries(directory)
    contents = f"{len(sizes)} {'entry' if len(sizes) == 1 else 'entries'}, {sum(sizes.values()) / 1e6:.2f} MB"
    if arguments.action == "clear":
        for path in sizes:
            path.unlink(missing_ok=True)
    say(f"{directory}: {'removed ' if arguments.action == 'clear' else ''}{contents}")
    return 0
