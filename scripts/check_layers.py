#!/usr/bin/env python3
"""Checks that each folder under src/ includes only the folders before it, and that only codegen/cpu sees LLVM."""

import re
import sys
from collections.abc import Iterator
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
# "symfuse" is include/symfuse, whose headers include nothing from src/.
LAYERS = [
    "symfuse",
    "base",
    "symbolic",
    "graph",
    "primitives",
    "operators",
    "loop",
    "fusion",
    "schedule",
    "runtime",
    "codegen",
    "compiler",
    "jit",
    "session",
]
INCLUDE = re.compile(r'\s*#\s*include\s*["<]([^/">]+)/')


def faults(path: Path) -> Iterator[str]:
    """`path` is relative to the root, so its second part is its layer."""
    layer = path.parts[1]
    if layer not in LAYERS:
        yield f"{path}: '{layer}' is not a layer"
        return
    for number, line in enumerate((ROOT / path).read_text().splitlines(), 1):
        folder = match[1] if (match := INCLUDE.match(line)) else None
        if folder == ".." or folder in LAYERS[LAYERS.index(layer) + 1 :]:
            yield f"{path}:{number}: {layer} may not include {folder}/"
        if folder in ("llvm", "llvm-c") and not path.is_relative_to("src/codegen/cpu"):
            yield f"{path}:{number}: only src/codegen/cpu may include LLVM"


def main() -> int:
    paths = [path for folder in ("include", "src") for path in (ROOT / folder).rglob("*")]
    sources = sorted(path.relative_to(ROOT) for path in paths if path.suffix in (".h", ".cpp"))
    found = [fault for path in sources for fault in faults(path)]
    print("\n".join(found) or f"{len(sources)} files keep to their layers")
    return bool(found)


if __name__ == "__main__":
    sys.exit(main())
