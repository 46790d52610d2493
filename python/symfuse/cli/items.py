"""Reads the items of `--input`, `--value` and `--shape`, as people type them."""

import ast
import json
import re
from collections.abc import Iterable
from typing import Any

from symfuse._errors import InvalidArgumentError

# No leading zeros, since "1,024" may mean one size or two.
_SIZE = re.compile(r"0|[1-9][0-9]{0,17}")
_SEPARATOR = re.compile(r"\s*[,xX*\N{MULTIPLICATION SIGN}]\s*")
_WORDS = dict.fromkeys(("true", "on", "yes"), "true") | dict.fromkeys(("false", "off", "no"), "false")
_WORDS |= {"nan": "NaN", "inf": "Infinity"}


def split_items(texts: Iterable[str], names: Iterable[str]) -> list[str]:
    """Cuts "a=2,8,b=3" before each of the names, since the items hold commas themselves."""
    known = "|".join(map(re.escape, names))
    items = []
    for text in texts:
        first = re.match(rf"\s*(?:{known})\s*[=:]", text)  # One name may end in another.
        start = first.end() if first else 0
        head, *rest = re.split(rf"[,;\s]+(?=(?:{known})\s*[=:])", text[start:].rstrip("; \r\n"))
        items += [text[:start] + head, *rest]
    return items


def split_name(text: str, names: Iterable[str]) -> tuple[str, str]:
    """Splits "NAME=REST" or "NAME:REST" at one of the names. Without one, the name is empty."""
    for name in sorted(names, key=len, reverse=True):
        if found := re.match(rf"\s*{re.escape(name)}\s*(?:=|:(?!\d+\s*=))\s*", text):
            return name, text[found.end() :]
    return "", text


def parse_shape(text: str) -> tuple[str, list[int]]:
    """Splits "input_ids=4x128" or "input_ids:[4, 128]" into a name, which may be empty, and sizes."""
    cut = max(text.rfind("="), text.rfind(":"))  # Names hold colons too.
    name, sizes = text[: max(cut, 0)].strip(), text[cut + 1 :].strip()
    if sizes[:1] + sizes[-1:] in ("[]", "()"):
        sizes = sizes[1:-1].strip().removesuffix(",").strip()
        if not sizes:
            return name, []
    items = _SEPARATOR.split(sizes)
    if not all(_SIZE.fullmatch(item) for item in items):
        raise InvalidArgumentError(f"--shape '{text}': expected whole numbers, as in NAME=4x128")
    return name, [int(item) for item in items]


def parse_value(text: str, is_string: bool) -> Any:
    """JSON or a Python literal. A list needs no brackets, and a string no quotes. Raises ValueError."""
    text = text.strip()
    if is_string and not text.startswith(("[", "(", '"', "'")):
        return text
    is_bare_list = "," in text and not text.startswith(("[", "(", '"', "'"))
    as_json = text if is_string else re.sub(r"[A-Za-z]+", lambda word: _WORDS.get(word[0].lower(), word[0]), text)
    try:
        return json.loads(f"[{as_json}]" if is_bare_list else as_json)
    except (ValueError, RecursionError):
        if is_bare_list:  # Python would read "16,000" as 16 and 0.
            raise ValueError(text) from None
    try:
        return ast.literal_eval(text)
    except (SyntaxError, TypeError, MemoryError, RecursionError):
        raise ValueError(text) from None
