"""What the commands print. Names from a model are shown as text, never as markup or control sequences."""

import contextlib
import sys
from collections.abc import Iterable, Iterator, Sequence


def printable(text: str) -> str:
    return "".join(character if character.isprintable() else ascii(character)[1:-1] for character in text)


def say(text: str = "") -> None:
    print(printable(text))


def duration(seconds: float) -> str:
    if seconds < 1e-3:
        return f"{seconds * 1e6:.1f} us"
    return f"{seconds * 1e3:.2f} ms" if seconds < 1 else f"{seconds:.2f} s"


def counted(count: int, noun: str) -> str:
    return f"{count} {noun}{'' if count == 1 else 's'}"


def table(headings: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """A heading that begins with ">" marks a column that is aligned to the right."""
    from rich import box
    from rich.console import Console
    from rich.table import Table
    from rich.text import Text

    grid = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for heading in headings:
        grid.add_column(heading.lstrip(">"), justify="right" if heading.startswith(">") else "left", overflow="fold")
    for row in rows:
        grid.add_row(*(Text(printable(str(cell))) for cell in row))
    # In a pipe nothing is folded, so that each row stays one line.
    Console(width=None if sys.stdout.isatty() else 10_000).print(grid)


@contextlib.contextmanager
def working(task: str) -> Iterator[None]:
    """Shows a spinner in a terminal. It turns slowly, to leave the cores to what is being timed."""
    if not sys.stderr.isatty():
        yield
        return
    from rich.console import Console

    with Console(stderr=True).status(task, refresh_per_second=4):
        yield
