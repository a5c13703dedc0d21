"""The words that the writer and the reader of streams must agree on."""

from __future__ import annotations

import math
import re
from collections.abc import Collection

from accelerators.stream.model import Number

MAGIC = "lift-stream"
FIRST_VERSION, LAYERS_VERSION = 1, 2

LINE_WORDS = {
    *("target", "useful", "exact", "input", "setup", "return"),
    *("for", "end", "buffer", "host", "convert"),
}
INDEX_WORDS = ("Min", "Max", "True", "False")
NUMBER_WORDS: dict[str, Number] = {"inf": math.inf, "nan": math.nan, "True": True, "False": False}

_PLAIN = re.compile(r"[^\W\d]\w*(\.[0-9]+)*")


def quoted(name: str, reserved: Collection[str] = ()) -> str:
    """A name, in backquotes if it would otherwise read as something else."""
    return name if name not in reserved and _PLAIN.fullmatch(name) else f"`{name}`"


def unquoted(text: str) -> str:
    return str(text).strip("`")
