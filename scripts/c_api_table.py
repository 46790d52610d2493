#!/usr/bin/env python3
"""Rewrites the list of functions at the end of docs/c-api.md from src/c_api. With --check, fails if it is stale."""

import re
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
PAGE = ROOT / "docs/c-api.md"
MARK = "<!-- functions -->\n"
FAMILIES = {
    "table": "Statuses",
    "environments": "Environments",
    "options": "Options",
    "providers": "Providers",
    "sessions": "Sessions",
    "runs": "Runs and bindings",
    "value_functions": "Values",
    "types": "Types and shapes",
    "memory": "Memory",
}


def table() -> str:
    rows = ["| Family | Work | Accepted, with no effect |", "|---|---|---|"]
    for file, family in FAMILIES.items():
        source = (ROOT / f"src/c_api/{file}.cpp").read_text()
        found = (re.findall(rf"api\.{call}\s*&OrtApi::(\w+)", source) for call in (r"(?:define|release)\(", "accept<"))
        cells = [", ".join(f"`{name}`" for name in sorted(names)) for names in found]
        rows.append(f"| {family} | {cells[0]} | {cells[1]} |")
    return "\n".join(rows) + "\n"


def main() -> int:
    page = PAGE.read_text()
    current = page.partition(MARK)[0] + MARK + table()
    if "--check" not in sys.argv:
        PAGE.write_text(current)
    elif page != current:
        sys.exit("docs/c-api.md is stale; run scripts/c_api_table.py")
    return 0


if __name__ == "__main__":
    sys.exit(main())
