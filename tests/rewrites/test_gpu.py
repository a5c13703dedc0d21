"""What the GPU strategy decides, and that each of its steps keeps a program's meaning.

These run in the interpreter. The generated kernels are run in tests/gpu.
"""

import re
from dataclasses import replace

import numpy as np
import pytest
from backends import AVX2, EXAMPLES, SMALL_EXAMPLES, TINY_GPU, in_turn
from example_inputs import inputs_of
from generator import sample
from rewriting import assert_keeps_the_meaning, assert_same, derivation_of

import lift
from lift.analysis.cost import longest_sum
from lift.driver.programs import GenericProgram
from lift.ir.compare import difference
from lift.ir.errors import LiftError
from lift.ir.interpreter import interpret
from lift.ir.patterns import FOLDS, SCAN
from lift.ir.primitives import is_call
from lift.ir.profiles import PROFILES
from lift.ir.terms import walk
from lift.rewrites.catalogue import Catalogue
from lift.rewrites.derivation import Derivation
from lift.rewrites.runs import steps_of
from lift.rewrites.schedules.gpu import default
from lift.syntax.modules import load_text

DESKTOP, MOBILE = PROFILES["desktop"], PROFILES["mobile"]
TILED = {"map-group", "map-local", "register-tile", "stage-local", "prefetch"}
AFFINE = "((a, b), (c, d)) => (a * c, b * c + d)"
LAST_NONZERO = "(a, b) => if b != 0 then b else a"

PRODUCTS = {
    "prelude": "MatMul(A, B)",
    "columns": "MMMul(A, Transpose(B))",
    "indices": "Generate(Length(A), i => Generate(Length(B[0]), j =>"
    " Sum(Generate(Length(B), k => A[i][k] * B[k][j]))))",
    "stored terms": "let t = A >> Map(r => Transpose(B) >> Map(VVMul(r))) in t >> Map2D(Sum)",
    "sum of rows": "A >> Map(row => Zip(row, B) >>"
    " Reduce((acc, (a, b)) => VVAdd(acc, b >> Map(Mul(a))), B[0] >> Map(_ => 0)))",
    "transposed": "MatMul(A, B) >> Transpose",
    "shortest paths": "A >> Map(a => Transpose(B) >> Map(b => VVAdd(a, b) >> Reduce(Min, 99)))",
    "no laws": "A >> Map(a => Transpose(B) >> Map(b => VVMul(a, b) >> Reduce(Sub, 1)))",
}

# Each has its inputs' types, its body, and rules that it needs on the tiny GPU.
STAGES = {
    "long product": ("A: [3][70]Float32, B: [70][5]Float32", "MatMul(A, B)", "spread-fold"),
    "batch of products": (
        "A: [2][5][9]Int, B: [2][9][7]Int", "Zip(A, B) >> Map(MatMul)", "stage-local"),
    "nested folds": (
        "A: [5][3][4]Int, B: [7][3][4]Int",
        "A >> Map(a => B >> Map(b => Zip(a, b) >> Map(Dot) >> Sum))", "collapse-folds stage-local"),
    "two products": (
        "A: [6][9]Int, B: [9][6]Int", "MMAdd(MatMul(A, B), MMMul(A, A))", "stage-local"),
    "transpose": ("A: [9][11]Int", "Transpose(A)", "stage-local pad-local"),
    "gathered rows": (
        "A: [9][11]Int, xs: [7]Int", "xs >> Map(x => A[x % 9])", "expand-rows map-global"),
    "elements": ("A: [9][11]Int", "A >> Map2D(Abs)", "collapse unroll map-global"),
    "row sums": ("A: [5][43]Int", "A >> Map(Reduce(Add, 5))", "map-group group-reduce"),
    "few long rows": ("A: [2][601]Int", "A >> Map(Reduce(Add, 5))", "spread-fold group-reduce"),
    "column sums": ("A: [203][3]Int", "A >> Transpose >> Map(Reduce(Add, 5))", "spread-fold"),
    "triangle": (
        "xs: [21]Int",
        f"Generate(4, i => Fold(7 * i % 21 + 1, 3, (a, k) => ({LAST_NONZERO})(a, xs[k])))",
        "group-reduce"),
    "centred rows": (
        "A: [2][601]Int",
        "A >> Map(row => let top = row >> Reduce(Max, -9) in row >> Map(Sub(top)))",
        "distribute group-reduce"),
    "marked rows": (
        "A: [5][150]Int", "A >> Map(Map(Abs) >> toLocal >> Sum)", "drop-store group-reduce"),
    "sum": ("xs: [1031]Float32", "xs >> Reduce(Add, 5)", "spread-fold group-reduce"),
    "sum of sums": ("A: [11][43]Int", "A >> Map(Sum) >> Sum", "spread-fold group-reduce"),
    "moments": (
        "xs: [515]Int", "xs >> Reduce(((s, q), x) => (s + x, q + x * x), (3, 5))", "group-reduce"),
    "first maximum": ("xs: [515]Float32", "ArgMax(xs)", "spread-fold group-reduce"),
    "ordered fold": (
        "xs: [115]Int", f"Zip(xs >> Map(x => 2 * x + 1), xs) >> Reduce({AFFINE}, (3, 5))",
        "spread-fold group-reduce"),
    "scan": ("xs: [331]Float32", "xs >> Scan(Add, 5)", "scan-chunks group-scan"),
    "ordered scan": (
        "xs: [75]Int", f"Zip(xs >> Map(x => 2 * x + 1), xs) >> Scan({AFFINE}, (3, 5))",
        "group-scan"),
    "scanned rows": ("A: [5][53]Int", "A >> Map(Scan(Add, 5))", "scan-chunks group-scan"),
    "histogram": (
        "xs: [203]Int", "xs >> Map(x => (x, x + 1)) >> ReduceByIndex(3, Add, 5)",
        "private-bins atomic-bins"),
    "ordered histogram": (
        "xs: [203]Int", f"Zip(xs, Reverse(xs)) >> ReduceByIndex(3, {LAST_NONZERO}, 5)",
        "private-bins map-global"),
    "host loop": (
        "xs: [71]Int", "xs >> Iterate(3, ys => ys >> Map(Sub(Sum(ys))))",
        "group-reduce map-global"),
}  # fmt: skip


def derived(inputs, body, machine=TINY_GPU, exact=False):
    start = derivation_of(f"def f({inputs}) = {body}", exact)
    return default()(replace(start, machine=machine))


def derived_for(source, inputs, machine):
    generic = GenericProgram(load_text(source).entry(), Catalogue())
    arguments = generic.arguments(dict(zip(generic.declared, inputs, strict=True)))
    return default()(Derivation(generic.specialise(arguments).function, Catalogue(), machine))


def rules_of(derivation):
    return {step.rule for step in derivation.steps}


def product_inputs(m, k, n):
    return f"A: [{m}][{k}]Float32, B: [{k}][{n}]Float32"


@pytest.mark.parametrize("name", STAGES)
def test_each_kind_of_stage(name):
    inputs, body, rules = STAGES[name]
    derivation = derived(inputs, body)
    assert rules_of(derivation) >= set(rules.split())
    assert_keeps_the_meaning(derivation)
    assert all(step.reason for step in derivation.steps if step.rule != "index-form")


@pytest.mark.parametrize("spelling", PRODUCTS)
def test_every_spelling_of_a_product_gets_the_same_tiles(spelling):
    large = derived(product_inputs(1024, 1024, 1024), PRODUCTS[spelling], DESKTOP)
    assert rules_of(large) >= TILED
    assert large.notes[-1][1] == "local tiles of 128 × 128 × 8, with 8 × 8 for each work-item"
    small = derived(product_inputs(13, 11, 9), PRODUCTS[spelling])
    assert rules_of(small) >= TILED
    assert_same_results(small)


def assert_same_results(derivation):
    """Only the last step is checked."""
    first, last = derivation.steps[0], derivation.steps[-1]
    assert_keeps_the_meaning(replace(derivation, steps=(replace(last, before=first.before),)))


@pytest.mark.parametrize("machine", [TINY_GPU, DESKTOP, MOBILE], ids=["tiny", "desktop", "mobile"])
def test_each_step_of_a_product_with_tails(machine):
    derivation = derived(product_inputs(37, 21, 35), "MatMul(A, B)", machine)
    assert "register-tile" in rules_of(derivation)
    assert ("stage-local" in rules_of(derivation)) == machine.gpu.has_fast_local
    assert_keeps_the_meaning(derivation)


def test_a_smaller_product_still_has_a_group_for_each_compute_unit():
    program = str(derived(product_inputs(256, 256, 256), "MatMul(A, B)", DESKTOP).function)
    rows, columns = map(int, re.findall(r"GenerateGroup\((\d+)", program))
    assert rows * columns >= DESKTOP.cores


def test_only_an_operand_that_is_turned_is_padded():
    program = str(derived(product_inputs(1024, 1024, 1024), "MatMul(A, B)", DESKTOP).function)
    assert re.findall(r"toLocal\w*", program) == ["toLocalPadded", "toLocal"]


def test_a_warp_reads_a_row_of_a_tile_no_wider_than_the_banks():
    program = str(derived(product_inputs(1024, 1024, 1024), "MatMul(A, B)", DESKTOP).function)
    assert re.findall(r"GenerateLocal\((\d+)", program)[-3:] == ["2", "16", "8"]


def test_tiles_shrink_to_fit_local_memory():
    cramped = replace(DESKTOP, gpu=replace(DESKTOP.gpu, local_bytes=5000))
    derivation = derived(product_inputs(1024, 1024, 1024), "MatMul(A, B)", cramped)
    assert [step.rule for step in derivation.steps].count("stage-local") == 2


@pytest.mark.parametrize(
    ("name", "machine"),
    in_turn(
        [path.stem for path in SMALL_EXAMPLES],
        {"desktop": DESKTOP, "mobile": MOBILE, "tiny": TINY_GPU},
    ),
)
def test_the_examples(name, machine):
    path = EXAMPLES / f"{name}.lift"
    program, inputs = lift.load(path), inputs_of(name, 1 if machine is TINY_GPU else 3)
    lowered = lift.parse(str(derived_for(path.read_text(), inputs, machine).function))
    assert difference(lowered.interpret(*inputs), program.interpret(*inputs)) < 1e-3


@pytest.mark.parametrize("seed", range(30))
def test_random_programs(seed):
    made = sample(seed, 1 + seed % 3)
    narrow = replace(TINY_GPU, gpu=replace(TINY_GPU.gpu, warp=2, has_fast_local=seed % 4 > 0))
    inputs = list(made.inputs.values())
    derivation = derived_for(made.source, inputs, narrow if seed % 2 else TINY_GPU)
    lowered = lift.parse(str(derivation.function))
    assert_same(lowered.interpret(*inputs), lift.parse(made.source).interpret(*inputs))


@pytest.mark.parametrize("name", ["long product", "sum", "scan"])
def test_exact_regroups_no_floats(name):
    inputs, body, _ = STAGES[name]
    derivation = derived(inputs, body, exact=True)
    first = derivation.steps[0].before
    numbers = np.random.default_rng(0)
    values = [numbers.normal(size=shape).astype(np.float32) for shape in shapes_of(inputs)]
    assert_same(interpret(derivation.function, values, True), interpret(first, values, True))
    assert rules_of(derivation).isdisjoint({"spread-fold", "group-reduce", "group-scan"})


def shapes_of(inputs):
    return [tuple(map(int, re.findall(r"\[(\d+)\]", each))) for each in inputs.split(",")]


@pytest.mark.parametrize("machine", [DESKTOP, MOBILE], ids=["desktop", "mobile"])
@pytest.mark.parametrize(
    ("inputs", "body"),
    [
        ("xs: [20000000]Float32", "Sum(xs)"),
        ("xs: [20000000]Float32", "xs >> Scan(Add, 0)"),
        ("A: [20000000][70]Float32", "A >> Transpose >> Map(Sum)"),
        ("A: [40000][200000]Float32", "A >> Transpose >> Map(Sum)"),
        (product_inputs(1024, 100_000, 1024), "MatMul(A, B)"),
    ],
)
def test_no_accumulator_adds_up_too_many_floats(inputs, body, machine):
    lengths = list(float_sums(derived(inputs, body, machine).function.body))
    assert lengths
    assert max(lengths) < 2 * longest_sum(machine)


def float_sums(term):
    loops = (node for node in walk(term) if is_call(node, *FOLDS, SCAN))
    return (steps_of(loop).interval[1] for loop in loops)


def test_a_cheap_stencil_is_recomputed_and_not_stored():
    source, image = (EXAMPLES / "harris.lift").read_text(), np.zeros((300, 400), np.float32)
    assert len(derived_for(source, [image], DESKTOP).stages()) == 1


def test_equal_stages_share_a_schedule():
    def steps(count):
        layers = "".join(f"let x{k + 1} = MatMul(x{k}, W) in " for k in range(count))
        derivation = derived("x0: [64][64]Int, W: [64][64]Int", f"{layers}x{count}", DESKTOP)
        assert str(derivation.function).count("toLocalPadded") == count
        return len(derivation.steps)

    assert steps(12) == steps(2)


def test_each_stage_has_a_note():
    inputs, body, _ = STAGES["histogram"]
    derivation = derived(inputs, body)
    assert {stage for stage, _ in derivation.notes} >= set(derivation.stages())


@pytest.mark.parametrize("kind", ["Global", "Par", "Unroll"])
def test_a_program_with_kinds_of_loop_stays_as_it_is(kind):
    assert not derived("A: [9][43]Int", f"Generate{kind}(9, i => Sum(A[i]))").steps


def test_it_needs_a_gpu():
    with pytest.raises(LiftError, match="for GPUs"):
        derived("xs: [9]Int", "Sum(xs)", AVX2)


def test_a_fold_whose_length_is_an_index_is_not_spread():
    program = lift.parse(
        "def f(xs: [9]Int) = Generate(9, i => Fold(i + 1, 0, (s, k) => s + xs[k]))"
    )
    with pytest.raises(lift.LiftError, match="changes within a loop"):
        program.rewrite("index-form").rewrite("spread-fold", by=2)
