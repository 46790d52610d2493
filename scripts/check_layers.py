#!/usr/bin/env python3
"""Checks that each folder under src/ includes only the folders that it may, and that only codegen/cpu sees LLVM."""

import re
import sys
from collections.abc import Iterator
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
# What a folder may include besides itself, base and "symfuse", which is include/symfuse. The compiler's folders see the
# runtime to fill in its data; the runtime sees none of them.
MAY_INCLUDE: dict[str, set[str]] = {
    "base": set(),
    "runtime": set(),
    "symbolic": set(),
    "graph": set(),
    "primitives": {"symbolic"},
    "operators": {"symbolic", "graph", "primitives"},
    "loop": {"symbolic"},
    "fusion": {"symbolic", "primitives", "loop"},
    "schedule": {"symbolic", "loop", "runtime"},
    "codegen": {"symbolic", "loop", "schedule", "runtime"},
    "compiler": {"symbolic", "primitives", "loop", "fusion", "schedule", "codegen", "runtime"},
    "jit": {"symbolic", "graph", "primitives", "operators", "compiler", "runtime"},
    "session": {"graph", "jit", "runtime"},
    "c_api": set(),
}
INCLUDE = re.compile(r'\s*#\s*include\s*["<]([^/">]+)/')


def faults(path: Path) -> Iterator[str]:
    """`path` is relative to the root, so its second part is its folder."""
    own = path.parts[1]
    if own != "symfuse" and own not in MAY_INCLUDE:
        yield f"{path}: '{own}' is not a listed folder"
        return
    allowed = {"base", own, *MAY_INCLUDE[own]} if own != "symfuse" else set()
    for number, line in enumerate((ROOT / path).read_text().splitlines(), 1):
        folder = match[1] if (match := INCLUDE.match(line)) else None
        if folder == ".." or folder in MAY_INCLUDE.keys() - allowed:
            yield f"{path}:{number}: {own} may not include {folder}/"
        if folder in ("llvm", "llvm-c") and not path.is_relative_to("src/codegen/cpu"):
            yield f"{path}:{number}: only src/codegen/cpu may include LLVM"


def main() -> int:
    paths = [path for folder in ("include", "src") for path in (ROOT / folder).glob("*/**/*")]
    sources = sorted(path.relative_to(ROOT) for path in paths if path.suffix in (".h", ".cpp"))
    found = [fault for path in sources for fault in faults(path)]
    print("\n".join(found) or f"{len(sources)} files include only what they may")
    return bool(found)


if __name__ == "__main__":
    sys.exit(main())
