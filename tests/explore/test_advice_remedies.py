"""The advised rewrites apply, mend what they are for, and keep the program's meaning."""

import numpy as np
import pytest
from backends import AVX2, AVX512, SMALL_EXAMPLES, TINY, TINY_GPU, in_turn
from example_inputs import inputs_of
from given_peaks import GPU, busiest, counts_of, derived, shaped

from explore.advice.remedies import Complaint, inexact_remedies, prescribe
from lift.codegen.build import build_module
from lift.codegen.module import stages_by_kernel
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
    # The last tile is padded.
    assert before.operations <= after.operations < 1.03 * before.operations
    assert after.lanes == machine.vector_bytes // 4
    assert after.tasks >= machine.cores
    assert after.chain * after.tasks <= before.chain / after.lanes / 4
    assert after.accesses < before.accesses / 16


def test_a_stage_is_scheduled_only_if_that_mends_a_fault_that_was_found():
    start = derived("gemm", shaped(256, 256), shaped(256, 256), scheduled=False)
    assert advised(start, {"slots"})[1] == ["index-form", "fuse"]
    assert advised(derived("gemm", shaped(256, 256), shaped(256, 256)))[1] == []


def test_the_advice_is_the_default_schedule_where_the_algorithm_stays():
    inputs = shaped(256, 256), shaped(256, 256)
    improved, _ = advised(derived("gemm", *inputs, scheduled=False))
    assert write_plan(improved.steps) == write_plan(derived("gemm", *inputs).steps)


@pytest.mark.parametrize(
    ("loops", "rule"),
    [(("GeneratePar", "Generate"), "vectorise"), (("Generate", "GenerateVec"), "parallelise")],
)
def test_a_schedule_that_was_begun_by_hand_is_finished(loops, rule):
    source = "def f(A: [N][16]Float32) = {}(N, i => {}(16, j => A[i][j] * 2))".format(*loops)
    assert rule in advised(derived(source, shaped(99_999, 16), scheduled=False))[1]


@pytest.mark.parametrize(
    ("name", "inputs", "machine", "rules"),
    [
        ("dot", [shaped(10**6)] * 2, AVX2, {"fold-fission", "split-accumulator", "parallelise"}),
        ("prefixsum", [shaped(10**6)], AVX2, {"scan-chunks", "parallelise"}),
        ("histogram", [shaped(999, 999, dtype=np.uint8)], AVX2, {"private-bins", "parallelise"}),
        ("softmax", [shaped(500, 500)], AVX2, {"vectorise", "polynomials", "parallelise"}),
        ("dot", [shaped(10**6)] * 2, GPU, {"spread-fold", "map-group"}),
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
    assert remedy.aim == "drop --exact, which rules out fold-fission, split-accumulator"
    scal = derived("scal", np.float32(2), shaped(10**6), scheduled=False, exact=True)
    assert inexact_remedies(scal, complaints(scal, {"cores", "lanes"}), lowered) == []


@pytest.mark.parametrize(
    ("name", "machine"),
    in_turn([path.stem for path in SMALL_EXAMPLES], {"cpu": TINY, "gpu": TINY_GPU}),
)
def test_the_plan_of_each_example_replays_and_means_the_same(name, machine):
    inputs = [np.asarray(each) for each in inputs_of(name, 1)]
    start = derived(name, *inputs, scheduled=False, machine=machine)
    improved, rules = advised(start)
    assert rules or name in ("histogram", "prefixsum", "kmeans")
    replayed = replay(write_plan(improved.steps))(start)
    results = (flatten(interpret(each.function, inputs)) for each in (replayed, start))
    for found, expected in zip(*results, strict=True):
        np.testing.assert_allclose(found, expected, rtol=1e-3, atol=1e-3)
