"""What the tests of generated code share: the targets, and a way to run source on one."""

from pathlib import Path

import numpy as np
import pytest

import lift
from lift.ir.machine import Gpu, Machine

EXAMPLES = Path(__file__).parent.parent / "examples"
SMALL_EXAMPLES = sorted(path for path in EXAMPLES.glob("*.lift") if path.stem != "nin")
"""A whole network is too much for the tests that try every example in many ways."""
TARGETS = ("opencl", "c")
STRATEGIES = (None, "none")

TINY = Machine(cores=3, vector_bytes=16, registers=8, l1_bytes=64, l2_bytes=512, grain=8)
"""Small enough to force tiles, tails, blocks and parallel loops at small sizes."""
AVX2 = Machine(cores=2, vector_bytes=32, registers=16, l1_bytes=32 << 10, l2_bytes=512 << 10)
AVX512 = Machine(cores=2, vector_bytes=64, registers=32, l1_bytes=48 << 10, l2_bytes=1 << 20)
TINY_GPU = Machine(
    cores=2,
    vector_bytes=4,
    registers=24,
    l1_bytes=64,
    l2_bytes=512,
    grain=8,
    gpu=Gpu(8, 512, has_fast_local=True, warp=4, banks=4, registers=24, group_shape=(8, 8, 4)),
)
"""Small enough to force tiles, tails, trees and several groups at small sizes."""


def run(source, *inputs, **options):
    return lift.parse(source).compile(*inputs, **options)(*inputs)


def rules_of(compiled):
    return [step.rule for step in compiled.derivation]


def whole_numbers(*shape, seed=0, dtype=np.float32):
    """Small enough that float sums of their products are exact, in any order."""
    return np.random.default_rng([seed, *shape]).integers(-4, 5, shape).astype(dtype)


def in_turn(names, settings):
    """Each name with each labelled setting. One is quick, in turn, and the rest are slow."""
    return [
        pytest.param(
            name,
            setting,
            id=f"{name}-{label}",
            marks=[pytest.mark.slow] * (k != n % len(settings)),
        )
        for n, name in enumerate(names)
        for k, (label, setting) in enumerate(settings.items())
    ]
