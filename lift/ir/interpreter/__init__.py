"""The reference meaning of terms, in NumPy. It shares no code with the lowering."""

from lift.ir.interpreter.evaluate import interpret, pick
from lift.ir.interpreter.frames import Picks

__all__ = ["Picks", "interpret", "pick"]
