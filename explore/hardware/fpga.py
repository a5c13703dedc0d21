"""A tile as the description of an accelerator."""

from __future__ import annotations

from pathlib import Path
from string import Template

from explore.hardware.tiles import Tile, TileSpace
from lift.ir.types import FLOAT32, INT, Scalar

_TEMPLATE = Path(__file__).with_name("fpga.toml")


def described(space: TileSpace, tile: Tile, word: Scalar) -> str:
    """Sums of narrow words have 32 bits, or the results would be wrong."""
    sum = word if word.bits >= 32 else FLOAT32 if word.is_float else INT
    return Template(_TEMPLATE.read_text(encoding="utf-8")).substitute(
        tile._asdict(),
        kernel=space.layer.kernel,
        bandwidth=space.fpga.bandwidth,
        word=word,
        word_bytes=word.bits // 8,
        sum=sum,
        sum_bytes=sum.bits // 8,
    )
