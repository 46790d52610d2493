"""`symfuse cache`"""

import argparse

from symfuse import _native
from symfuse.cli.engines import given_options
from symfuse.cli.terminal import counted, say


def main(arguments: argparse.Namespace) -> int:
    directory = _native.cache_directory(given_options(arguments))
    if not directory:
        say("The disk cache is off.")
        return 0
    clear = arguments.action == "clear"
    entries, size = _native.cache_contents(directory, clear)
    say(f"{directory}: {'removed ' if clear else ''}{counted(entries, 'item')}, {size / 1e6:.2f} MB")
    return 0
