"""Which loops lie around a place in the text of a program in index form."""

import math
import re
from dataclasses import dataclass

# Either the head of a loop, up to its index if it is a Generate, or any other bracket.
_BRACKET = re.compile(r"\b((?:Generate|Fold)\w*)\(\s*(\d+)?(?:,\s*(\w+) =>)?|[()]")


@dataclass(frozen=True)
class Loop:
    kind: str
    length: int
    index: str | None


def loops_around(text, position):
    """Outermost first. A length that isn't a number, as in a fold's last chunk, counts as 1."""
    stack = []
    for bracket in _BRACKET.finditer(text, 0, position):
        kind, length, index = bracket.groups()
        if bracket[0] == ")":
            stack.pop()
        else:
            stack.append(kind and Loop(kind, int(length or 1), index))
    return [loop for loop in stack if loop]


def reads(text, array):
    """The two subscripts of each read of a matrix, and the loops around that read."""
    found = re.finditer(rf"\b{array}\[([^]]*)\]\[([^]]*)\]", text)
    return [(read[1], read[2], loops_around(text, read.start())) for read in found]


def iterations(loops):
    return math.prod(loop.length for loop in loops)
