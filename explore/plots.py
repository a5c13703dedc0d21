"""Pictures, through matplotlib, which is an extra."""

from __future__ import annotations

import io
from pathlib import Path
from typing import TYPE_CHECKING

from lift.ir.errors import LiftError

if TYPE_CHECKING:
    from matplotlib.figure import Figure

SUFFIXES = (".png", ".svg", ".pdf")


def new_figure(width: float = 8, height: float = 5) -> Figure:
    """In inches. It belongs to no window, and pyplot doesn't know of it."""
    try:
        from matplotlib.figure import Figure
    except ImportError:
        hint = 'Install Lift with its extra `plot`, as in pip install ".[plot]".'
        raise LiftError("pictures need matplotlib", hint=hint) from None
    return Figure((width, height), layout="constrained")


def rendered(figure: Figure, path: Path) -> bytes:
    """In the format that the path's suffix names."""
    content = io.BytesIO()
    figure.savefig(content, format=path.suffix.lower()[1:], dpi=130)
    return content.getvalue()
