"""Exploration: the programs that rules reach, and the search for the fastest of them.

The names in `__all__` are the public interface; everything else may change.
"""

from explore.spaces import Space, space
from explore.tuning import Tuning, tune

__all__ = ["Space", "Tuning", "space", "tune"]
