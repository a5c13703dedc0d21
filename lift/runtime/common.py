"""What the executables of one source have in common, where each is for other sizes."""

from __future__ import annotations

import threading
from collections.abc import Callable
from typing import Any, TypeVar, cast

from numpy.typing import NDArray

T = TypeVar("T")


class Common:
    def __init__(self) -> None:
        self.lock = threading.Lock()
        """Held during a call, since they all use the same temporaries."""
        self._built: Any = None
        self._blocks: dict[int, NDArray[Any]] = {}

    def built(self, build: Callable[[], T]) -> T:
        """The driver's or the C compiler's result, which the first to ask makes."""
        if self._built is None:
            self._built = build()
        return cast(T, self._built)

    def block(self, number: int, count: int, new: Callable[[int], NDArray[Any]]) -> NDArray[Any]:
        """Memory for one of the temporaries. It doubles, so that few outgrown blocks stay alive."""
        block = self._blocks.get(number)
        if block is None or len(block) < count:
            block = self._blocks[number] = new(max(count, 0 if block is None else 2 * len(block)))
        return block[:count]
