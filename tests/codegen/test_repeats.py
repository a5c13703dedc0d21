"""Kernels that repeat are built once, and dead temporaries give their memory to later ones."""

import re

import numpy as np
import pytest
from backends import TARGETS, whole_numbers

import lift

LENGTH = 6000
"""Of an array that is too large for the stack."""


def chain(stages, xs, target, loop="GeneratePar"):
    """Each stage gives element `i` of an array from the one before, `a`."""
    lets = "".join(f"let a = {loop}(N, i => {stage}) in " for stage in stages)
    source = f"def main(a: [N]{xs.dtype.name.capitalize()}) = {lets} a"
    return lift.parse(source).compile(xs, target=target, strategy="none")


def built(compiled):
    return len(re.findall(r"static void stage\d+", compiled.source))


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("loop", ["GeneratePar", "Generate"])
def test_a_long_chain_builds_each_kind_of_stage_once(loop, target):
    xs = truth = whole_numbers(LENGTH, dtype=np.int32)
    shifts = [1 + k % 3 for k in range(20)]
    for shift in shifts:
        truth = truth + np.roll(truth, -shift)
    compiled = chain([f"a[i] + a[(i + {shift}) % N]" for shift in shifts], xs, target, loop)
    np.testing.assert_array_equal(compiled(xs), truth)
    assert (compiled.stats.kernels, built(compiled)) == (20, 3)
    assert compiled.stats.temporary_bytes == 2 * xs.nbytes


@pytest.mark.parametrize("target", TARGETS)
def test_kernels_that_differ_in_a_constant_or_a_table_stay_apart(target):
    xs = whole_numbers(LENGTH)
    stages = ["a[i] * [1, 2][i % 2]", "a[i] * [1, 3][i % 2]", "a[i] * [1, 2][i % 2]"]
    compiled = chain([*stages, "a[i] + Atan2(0.0, -1)", "a[i] + Atan2(-0.0, -1)"], xs, target)
    np.testing.assert_allclose(compiled(xs), xs * np.tile([1, 12], LENGTH // 2), atol=1e-5)
    assert built(compiled) == 4


@pytest.mark.parametrize("target", TARGETS)
def test_an_error_names_the_place_of_the_stage_that_failed(target):
    source = """def main(a: [N]Int) =
      let b = GeneratePar(N, i => a[a[i]] + 4) in
      GeneratePar(N, i => b[b[i]] + 4)"""
    with pytest.raises(lift.LiftError, match=r":3:\d+: index 4 is out of range for length 4"):
        lift.parse(source).compile(xs := np.zeros(4, np.int32), target=target)(xs)
