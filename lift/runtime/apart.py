"""Building OpenCL C in a process of its own, for this one to find in the cache.

At its first build PoCL reads its library of built-in functions, about 300 MB, and never lets go of
it. A program that it finds in its cache needs none of that.
"""

from __future__ import annotations

import json
import sys
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import asdict

from lift.ir.activity import doing
from lift.ir.errors import DeviceError
from lift.runtime.devices import Device, open_device
from lift.runtime.platforms import Listing
from lift.runtime.pocl_cache import pocl_cache
from lift.runtime.probe import Verdict, ask_new_process


def build_apart(device: Device, sources: Sequence[str]) -> None:
    """Whatever fails there is left to this process, which builds it again and reports it."""
    if not device.listing.is_pocl or pocl_cache().has_compiled:
        return
    if missing := [source for source in sources if not device.is_cached(source)]:
        doing("building the kernels")
        with suppress(DeviceError):
            ask_new_process(__name__, [asdict(device.listing), missing])


def answer() -> None:
    """The new process's side. Its builds enter the cache as it exits."""
    listing, sources = json.load(sys.stdin)
    device = open_device(Listing(**listing), Verdict())
    print(json.dumps([device.build(source).num_kernels for source in sources]))
