#!/usr/bin/env python3
"""Installs packages from conda-forge into a folder, unless it has them already. Needs py-rattler, and no conda."""

import argparse
import asyncio
from pathlib import Path


async def install(folder: Path, packages: list[str], alone: bool) -> None:
    import rattler

    records = await rattler.solve(
        ["conda-forge"],
        packages,
        platforms=["linux-64", "noarch"],
        virtual_packages=rattler.VirtualPackage.detect(),
    )
    if alone:
        records = [record for record in records if any(rattler.MatchSpec(each).matches(record) for each in packages)]
    await rattler.install(records, folder, show_progress=False)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--alone", action="store_true", help="without what they depend on")
    parser.add_argument("folder", type=Path)
    parser.add_argument("packages", nargs="+", metavar="PACKAGE", help="such as 'python 3.12.*'")
    arguments = parser.parse_args()
    stamp, wanted = arguments.folder / "installed.txt", "\n".join(arguments.packages)
    if not stamp.exists() or stamp.read_text() != wanted:
        asyncio.run(install(arguments.folder.resolve(), arguments.packages, arguments.alone))
        stamp.write_text(wanted)


if __name__ == "__main__":
    main()
