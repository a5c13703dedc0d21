"""The advised rewrites apply, mend what they are for, and keep the program's meaning."""

import numpy as np
import pytest
from backends import AVX2, AVX512, SMALL_EXAMPLES, TINY, TINY_GPU
from example_inputs import inputs_of
from given_peaks import GPU, busiest, counts_of, derived, shaped

from explore.advice.remedies import Complaint, inexact_remedies, prescribe
from lift.codegen.module import build_module
from lift.codegen.origins import stages_by_kernel
from lift.ir.interpreter import interpret
from lift.ir.types import flatten
from lift.rewrites.plans import replay, write_plan

ALL = frozenset({"cores", "lanes", "chain", "strides", "loads", "slots"})


def lowered(derivation):
    return build_module(derivation.function, derivation.machine)


def complaints(start, faults=ALL):
    return [Complaint(stages, frozenset(faults)) for stages in stages_by_kernel(lowered(start))]


def advised(start, faults=ALL):
    improved, remedies = prescribe(start, complaints(start, faults), lowered)
    return improved, [step.rule for remedy in remedies for step in remedy.steps]


@pytest.mark.parametrize("machine", [AVX2, AVX512])
def test_a_plain_product_gets_cores_vectors_and_a_register_tile(machine):
    start = derived("gemm", shaped(256, 256), shaped(256, 256), scheduled=False, machine=machine)
    improved, rules = advised(start)
    assert {"parallelise", "vectorise", "register-tile", "pack"} <= set(rules)
    before, after = busiest(counts_of(start)), busiest(counts_of(improved))
    assert (after.operations, after.lanes) == (before.operations, machine.vector_bytes // 4)
    assert after.tasks >= machine.cores
    assert after.chain * after.tasks <= before.chain / after.lanes / 4
    assert after.accesses < before.accesses / 16


def test_only_the_faults_that_were_found_are_mended():
    start = derived("gemm", shaped(256, 256), shaped(256, 256), scheduled=False)
    assert advised(start, {"cores"})[1] == ["index-form", "fuse", "parallelise"]
    assert advised(derived("gemm", shaped(256, 256), shaped(256, 256)))[1] == []


@pytest.mark.parametrize(
    ("name", "inputs", "machine", "rules"),
    [
        ("dot", [shaped(10**6)] * 2, AVX2, {"fold-chunks", "split-accumulator", "parallelise"}),
        ("prefixsum", [shaped(10**6)], AVX2, {"scan-chunks", "parallelise"}),
        ("histogram", [shaped(999, 999, dtype=np.uint8)], AVX2, {"private-bins", "parallelise"}),
        ("softmax", [shaped(500, 500)], AVX2, {"vectorise", "polynomials", "parallelise"}),
        ("dot", [shaped(10**6)] * 2, GPU, {"spread-fold", "map-global"}),
    ],
)
def test_each_kind_of_program_gets_its_own_rules(name, inputs, machine, rules):
    improved, found = advised(derived(name, *inputs, scheduled=False, machine=machine))
    assert rules <= set(found)
    assert busiest(counts_of(improved)).tasks >= machine.cores


def test_loops_that_cross_the_rows_are_interchanged():
    source = "def f(A: [N][N]Float32) = Generate(N, i => Generate(N, j => A[j][i] + A[j][0]))"
    assert "interchange" in advised(derived(source, shaped(99, 99), scheduled=False))[1]


def test_exactness_is_blamed_only_where_it_is_in_the_way():
    dot = derived("dot", shaped(10**6), shaped(10**6), exact=True)
    assert "split-accumulator" not in advised(dot)[1]
    (remedy,) = inexact_remedies(dot, complaints(dot), lowered)
    assert remedy.aim == "drop --exact, which rules out fold-chunks, split-accumulator"
    scal = derived("scal", np.float32(2), shaped(10**6), scheduled=False, exact=True)
    assert inexact_remedies(scal, complaints(scal, {"cores", "lanes"}), lowered) == []


@pytest.mark.parametrize("machine", [TINY, TINY_GPU], ids=["cpu", "gpu"])
@pytest.mark.parametrize("name", [path.stem for path in SMALL_EXAMPLES])
def test_the_plan_of_each_example_replays_and_means_the_same(name, machine):
    inputs = [np.asarray(each) for each in inputs_of(name, 1)]
    start = derived(name, *inputs, scheduled=False, machine=machine)
    improved, rules = advised(start)
    assert rules or name in ("histogram", "prefixsum", "kmeans")
    replayed = replay(write_plan(improved.steps))(start)
    results = (flatten(interpret(each.function, inputs)) for each in (replayed, start))
    for found, expected in zip(*results, strict=True):
        np.testing.assert_allclose(found, expected, rtol=1e-3, atol=1e-3)
