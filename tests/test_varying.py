"""One build for many shapes."""

import itertools
import re

import numpy as np
import pytest
import scipy.ndimage
from backends import AVX2, EXAMPLES, TINY
from example_inputs import inputs_of

import lift
from examples.reference import truth
from lift.driver.targets import CTarget, OpenCLTarget
from lift.driver.varying import MANY_SHAPES
from lift.ir.compare import difference
from lift.ir.varying import value_of
from lift.runtime.devices import opencl_device
from lift.runtime.toolchain import Toolchain, c_toolchain

BOX = "def f(a: [H][W]Int) = a >> Pad2D(1, 2, {}) >> Slide2D(3, 1) >> Map2D(w => Sum(Join(w)))"
NAMES = ["background", "conv", "gemm", "harris", "histogram", "jacobi2d", "kmeans", "lstm"]
NAMES += ["mandelbrot", "prefixsum", "softmax", "spmv"]
DOUBLE = "def f(xs: [N]Int) = xs >> Map(Mul(2))"


def numbers(*shape):
    return np.random.default_rng(sum(shape)).integers(-99, 99, shape, dtype=np.int32)


def box(a, mode):
    windows = np.lib.stride_tricks.sliding_window_view(np.pad(a, (1, 2), mode), (3, 3))
    return windows.sum((2, 3))


@pytest.fixture
def builds(monkeypatch):
    """The sources that the C compiler has been given."""
    sources, build = [], Toolchain.build

    def counted(self, source, **options):
        sources.append(source)
        return build(self, source, **options)

    monkeypatch.setattr(Toolchain, "build", counted)
    return sources


@pytest.mark.parametrize("name", NAMES)
def test_the_examples(name, builds):
    compiled = lift.load(EXAMPLES / f"{name}.lift").compile(
        *inputs_of(name, 1), target="c", vary=True
    )
    for scale in (7, 1, 2):
        inputs = inputs_of(name, scale)
        assert difference(compiled(*inputs), truth(name, *inputs)) < 1e-3
    assert len(builds) == 1


@pytest.mark.parametrize(
    ("mode", "numpy", "target"),
    [
        ("Clamp", "edge", "opencl"),
        ("Wrap", "wrap", "c"),
        ("Mirror", "symmetric", "c"),
        ("0", "constant", "c"),
    ],
)
def test_every_tail_and_border(mode, numpy, target):
    compiled = lift.parse(BOX.format(mode)).compile(numbers(4, 4), target=target, vary=["H", "W"])
    for width in range(1, 70):
        a = numbers(1 + width % 3, width)
        np.testing.assert_array_equal(compiled(a), box(a, numpy))


# Each has its inputs' shapes and what it computes. H and W have the same typical value, which is
# about 1,000, so the scheduler is shown programs that differ from these in more than their lengths.
SCHEDULED = {
    "rows that are alike only at typical sizes": (
        "def f(a: [H][W]Int, b: [W][H]Int) = (a >> Map(Sum), b >> Map(Sum))",
        lambda h, w: [(h, w), (w, h)],
        lambda a, b: (a.sum(1), b.sum(1)),
    ),
    "columns": (
        "def f(a: [H][W]Int) = (a >> Transpose >> Map(Sum), a >> Transpose >> Map2D(Mul(3)))",
        lambda h, w: [(h, w)],
        lambda a: (a.sum(0), 3 * a.T),
    ),
    "a register tile of fixed loops": (
        "def f(a: [H][6][W]Int, b: [W][24]Int) = a >> Map(x => MatMul(x, b))",
        lambda h, w: [(h, 6, w), (w, 24)],
        lambda a, b: a @ b,
    ),
    "a sum of sums": (
        "def f(a: [H][W]Int) = a >> Map(row => Dot(row, Generate(W, j => j))) >> Sum",
        lambda h, w: [(h, w)],
        lambda a: (a * np.arange(a.shape[1])).sum(),
    ),
    "a branch whose place varies": (
        "def f(a: [H]Int, b: [W]Int) = Concat(a, b) >> Map(Mul(2))",
        lambda h, w: [(h,), (w,)],
        lambda a, b: 2 * np.concatenate([a, b]),
    ),
    "a length that is typically 0": (
        "def f(a: [H]Int, b: [W]Int) = Generate(Max(H - W, 0), i => a[i] + Sum(b))",
        lambda h, w: [(h,), (w,)],
        lambda a, b: a[: max(len(a) - len(b), 0)] + b.sum(),
    ),
    "two passes of a stencil": (
        """def blur(a) = a >> Pad2D(1, 2, 0) >> Slide2D(3, 1) >> Map2D(w => Sum(Join(w)))
        def f(a: [H][W]Int) = a >> blur >> blur""",
        lambda h, w: [(h, w)],
        lambda a: box(box(a, "constant"), "constant"),
    ),
    "pixels": (
        "def f(a: [H][W][3]Int) = (a >> Map2D(Sum), a >> Map2D(Reverse))",
        lambda h, w: [(h, w, 3)],
        lambda a: (a.sum(2), a[..., ::-1]),
    ),
}


@pytest.mark.parametrize("machine", [AVX2, TINY], ids=["avx2", "tiny"])
@pytest.mark.parametrize("name", SCHEDULED)
def test_a_schedule_for_typical_sizes_is_right_for_all(name, machine):
    source, shapes, expected = SCHEDULED[name]
    first = [numbers(*shape) for shape in shapes(2, 3)]
    compiled = lift.parse(source).compile(
        *first, target=CTarget(c_toolchain(), machine), vary=["H", "W"]
    )
    seeded = np.random.default_rng(len(name)).integers(2, 80, (6, 2))
    for sides in [*itertools.product((0, 1, 7, 8, 17), repeat=2), *seeded.tolist(), (3, 1100)]:
        inputs = [numbers(*shape) for shape in shapes(*sides)]
        np.testing.assert_equal(compiled(*inputs), expected(*inputs))


@pytest.mark.parametrize(
    ("vary", "b", "machine"),
    [("M", "[N][K]", AVX2), ("NK", "[N][K]", AVX2), ("MNK", "[K][N]", TINY)],
)
def test_a_product_has_tiles_and_panels_whichever_sizes_vary(vary, b, machine):
    columns = "B" if b == "[K][N]" else "Transpose(B)"
    program = lift.parse(f"def f(A: [M][K]Float32, B: {b}Float32) = MatMul(A, {columns})")

    def inputs(**sizes):
        m, k, n = ({"M": 50, "K": 70, "N": 90} | {v: sizes[v] for v in vary if sizes}).values()
        A, B = numbers(m, k) % 5, numbers(k, n) % 7
        return [x.astype(np.float32) for x in (A, B if columns == "B" else B.T, A @ B)]

    target = CTarget(c_toolchain(), machine)
    compiled = program.compile(*inputs()[:2], target=target, vary=list(vary))
    rules = {step.rule for step in compiled.derivation}
    assert {"pack", "unroll", "register-tile"} <= rules
    assert ("single-out" in rules) == ("M" in vary)
    sides = [*itertools.product((0, 1, 5, 17), repeat=3), (301, 33, 131), (2, 16_400, 3)]
    for m, k, n in sides:
        A, B, product = inputs(M=m, K=k, N=n)
        np.testing.assert_array_equal(compiled(A, B), product)


@pytest.mark.parametrize("vary", [True, "A"])
def test_lengths_that_must_be_equal_are_one_size(vary):
    program, B = lift.parse("def f(A, B) = MMMul(A, B)"), numbers(40, 64)
    compiled = program.compile(numbers(9, 64), B, target=CTarget(c_toolchain(), AVX2), vary=vary)
    assert "pack" in {step.rule for step in compiled.derivation}
    np.testing.assert_array_equal(compiled(A := numbers(23, 64), B), A @ B.T)
    with pytest.raises(lift.LiftError, match="Zip"):
        compiled(numbers(23, 65), B)


def test_a_fold_over_joined_rows_reads_them_in_whole_vectors():
    compiled = lift.parse("def f(x) = Sum(Join(x))").compile(numbers(3, 4), target="c", vary=True)
    assert "lift_remainder" not in compiled.source
    for shape in (0, 5), (5, 0), (7, 3), (301, 67):
        assert compiled(x := numbers(*shape)) == x.sum()


def test_a_pipeline_of_stencils_has_strips_and_jammed_rows():
    source = """def rows(a) = a >> Slide2D(3, 1) >> Map2D(w => Sum(Join(w)))
      def f(a: [H][W]Int) = a >> rows >> Pad2D(1, 2, Clamp) >> rows"""
    compiled = lift.parse(source).compile(
        numbers(5, 5), target=CTarget(c_toolchain(), AVX2), vary=True
    )
    assert {"compute-at", "unclamp"} <= {step.rule for step in compiled.derivation}
    assert "GenerateUnroll(4" in str(compiled.derivation[-1].program)
    for shape in itertools.product((3, 4, 7, 18, 19, 37), (3, 9, 30)):
        a = numbers(*shape)
        np.testing.assert_array_equal(compiled(a), box(box(a, "edge")[1:-2, 1:-2], "edge"))


def test_a_wide_stencil_has_several_vectors_of_accumulators():
    source = """def f(a: [H][W]Int, w: [5][5]Int) =
      a >> Pad2D(2, 2, Clamp) >> Slide2D(5, 1) >> Map2D(x => Dot(Join(x), Join(w)))"""
    w, target = numbers(5, 5), CTarget(c_toolchain(), AVX2)
    compiled = lift.parse(source).compile(numbers(2, 2), w, target=target, vary=True)
    assert "register-tile" in [step.rule for step in compiled.derivation]
    for a in (numbers(1 + width % 4, width) for width in range(1, 160, 3)):
        np.testing.assert_array_equal(compiled(a, w), scipy.ndimage.correlate(a, w, mode="nearest"))


def test_a_window_whose_length_varies_is_planned_as_a_short_one():
    program = lift.parse("def f(xs: [N]Int, w: [K]Int) = xs >> Slide(K, 1) >> Map(Dot(w))")
    compiled = program.compile(
        numbers(3), numbers(2), target=CTarget(c_toolchain(), AVX2), vary=True
    )
    assert {"parallelise", "split-ends"} <= {step.rule for step in compiled.derivation}
    for n, k in (1, 1), (200, 7), (200, 200):
        xs, w = numbers(n), numbers(k)
        np.testing.assert_array_equal(compiled(xs, w), np.correlate(xs, w))


def test_a_tile_takes_its_rows_from_inside_a_batch():
    program = lift.parse("def f(x: [B][T][64]Int, w: [64][64]Int) = x >> Map(t => MatMul(t, w))")
    x, w = numbers(1, 13, 64), numbers(64, 64)
    compiled = program.compile(x, w, target=CTarget(c_toolchain(), AVX2), vary=["B", "T"])
    assert re.search(r"Take\(T\)", text := str(compiled.derivation[-1].program))
    assert "Take(B)" not in text
    np.testing.assert_array_equal(compiled(x, w), x @ w)


@pytest.mark.parametrize("layer", ["MatMul(x, w)", "x >> Map(v => MVMul(w, v))"])
def test_a_batch_of_one_leaves_no_lanes_idle(layer):
    program = lift.parse(f"def f(x: [B][64]Int, w: [64][64]Int) = {layer}")
    w, target = numbers(64, 64), CTarget(c_toolchain(), AVX2)
    compiled = program.bind(w=w).compile(numbers(2, 64), target=target, vary="B")
    rules = [step.rule for step in compiled.derivation]
    assert "vectorise" in rules
    assert "split-ends" not in rules
    for x in (numbers(batch, 64) for batch in (0, 1, 11)):
        np.testing.assert_array_equal(compiled(x), x @ (w if "MatMul" in layer else w.T))


@pytest.mark.parametrize(
    ("body", "numpy"),
    [
        ("x >> Map2D(p => Zip(p, [1, 2, 3]) >> Map(Mul))", lambda x: x * [1, 2, 3]),
        (
            "x >> Map(Pad(1, 1, Clamp) >> Slide(3, 1) >> Map(Transpose >> Map(Sum)))",
            lambda x: scipy.ndimage.correlate1d(x, [1, 1, 1], axis=1, mode="nearest"),
        ),
    ],
)
def test_the_vectors_of_a_colour_image_run_along_its_rows(body, numpy):
    program, x = lift.parse(f"def f(x: [H][W][3]Int) = {body}"), numbers(5, 37, 3)
    compiled = program.compile(x, target=CTarget(c_toolchain(), AVX2), vary=True)
    assert compiled.derivation[-1].program.term.loops[0].length == "H"
    np.testing.assert_array_equal(compiled(x), numpy(x))


@pytest.mark.parametrize("target", ["c", "opencl"])
@pytest.mark.parametrize("rank", [3, 4])
def test_a_sum_over_many_sizes_that_vary(rank, target):
    program = lift.parse(f"def f(x) = x >> Map({'Join >> ' * (rank - 1)}Sum) >> Map(Abs)")
    whole = lift.parse(f"def f(x) = x >> {'Join >> ' * rank}Sum")
    x = numbers(5, *range(2, 2 + rank)).astype(np.float32)
    for each, expected in (program, abs(x.reshape(5, -1).sum(1))), (whole, x.sum()):
        compiled = each.compile(x, target=target, vary=True)
        assert max(map(int, re.findall(r"\b\d+\b", compiled.source))) < 2**63
        np.testing.assert_array_equal(compiled(x), expected)


def test_long_rows_are_summed_in_chunks():
    program = lift.parse("def f(a: [H][W]Float32) = (a >> Map(Sum), Transpose(a) >> Map(Sum))")
    compiled = program.compile(np.ones((2, 2), np.float32), target="c", vary=True)
    assert "cascade-sums" not in [step.rule for step in compiled.derivation]
    row = np.full((1, 3_000_000), 0.1, np.float32)
    for total in (compiled(row)[0], compiled(row.reshape(-1, 1))[1]):
        np.testing.assert_allclose(total, row.sum(dtype=np.float64), rtol=1e-3)


def test_no_access_is_out_of_range(capfd):
    source = """def f(a: [H][W]Int) = a >> Map(row =>
      let padded = row >> Pad(2, 1, 0) >> Map(Mul(3)) >> toChip in
      padded >> Slide(3, 1) >> Map(w => w[0] - w[2] + Sum(row)))"""
    program, target = lift.parse(source), OpenCLTarget(opencl_device("oclgrind"), TINY)
    compiled = program.compile(numbers(2, 2), target=target, vary=True)
    for shape in [(0, 3), (3, 0), (1, 1), (5, 4), (2, 37)]:
        a = numbers(*shape)
        np.testing.assert_array_equal(compiled(a), program.interpret(a))
    assert capfd.readouterr().err == ""


def test_each_step_parses_back_and_is_right_for_all_shapes():
    compiled = lift.parse(BOX.format("Clamp")).compile(numbers(4, 4), target="c", vary=True)
    assert "split-ends" in [step.rule for step in compiled.derivation]
    for step in compiled.derivation:
        for a in (numbers(1, 1), numbers(2, 43)):
            np.testing.assert_array_equal(
                lift.parse(str(step.program)).interpret(a), box(a, "edge")
            )


def test_requirements_and_indices_are_checked_in_each_call():
    source = "def f(xs: [N]Int, ys: [N]Int) = Split(2, ys) >> Map(pair => xs[pair[0]])"
    zeros = np.zeros(4, np.int32)
    compiled = lift.parse(source).compile(zeros, zeros, target="c", vary="N")
    assert list(compiled(np.arange(6), [5, 0, 4, 0, 3, 0])) == [5, 4, 3]
    with pytest.raises(lift.LiftError, match="index 6 is out of range for length 6"):
        compiled(np.arange(6), [5, 0, 6, 0, 3, 0])
    with pytest.raises(lift.LiftError, match="Split"):
        compiled(zeros[:3], zeros[:3])
    with pytest.raises(lift.LiftError, match="ys"):
        compiled(zeros, zeros[:2])


def test_scalars_and_the_sizes_that_they_give_may_vary(builds):
    source = """def f(xs: [N]Int, scale: Float32, n: Int) =
      (Generate(Int(Float32(N) * scale), i => xs[i % N]), Take(n, xs))"""
    compiled = lift.parse(source).compile(numbers(4), 1.0, 2, target="c", vary=True)
    for length, scale, n in [(5, 2.5, 5), (40, 0.5, 0), (3, 0.0, 1)]:
        xs = numbers(length)
        repeated, taken = compiled(xs, scale, n)
        np.testing.assert_array_equal(repeated, np.resize(xs, int(length * scale)))
        np.testing.assert_array_equal(taken, xs[:n])
    assert len(builds) == 1
    with pytest.raises(lift.LiftError, match="Take"):
        compiled(numbers(4), 1.0, -1)


def test_untyped_and_bound_inputs_and_out():
    program = lift.parse("MVMul(A, v >> Map(Mul(3))) >> VVAdd(b)").bind(v=(v := numbers(5)))
    compiled = program.compile(numbers(2, 5), numbers(2), target="c", vary=True)
    A, b, out = numbers(9001, 5), numbers(9001), np.empty(9001, np.int32)
    assert compiled(A, b=b, out=out) is out
    np.testing.assert_array_equal(out, A @ (3 * v) + b)
    np.testing.assert_array_equal(compiled.derivation[-1].program.interpret(A, b), out)


def test_only_a_call_with_enough_work_starts_the_other_cores():
    program = lift.parse("def f(A: [M][K]Int, B: [K][N]Int) = MatMul(A, B)")
    compiled = program.compile(
        numbers(2, 2), numbers(2, 2), target=CTarget(c_toolchain(), AVX2), vary=True
    )
    assert re.search(r"omp parallel .* if\(", compiled.source)
    *_, flag = compiled._compilation.code.main.module.sizes
    assert [value_of(flag, dict.fromkeys("MKN", n)) for n in (0, 30, 300, 2**28)] == [0, 0, 1, 1]


def test_a_long_sum_stays_accurate():
    total = lift.parse("def f(xs: [N]Float32) = Sum(xs)").compile([1.0], target="c", vary=True)
    assert [total(np.ones(n, np.float32)) for n in (0, 20_000_000)] == [0, 20_000_000]


def test_a_new_process_finds_it_in_the_cache_whatever_its_first_shape(monkeypatch, tmp_path):
    monkeypatch.setattr("lift.driver.compile_cache.compiler_digest", lambda: str(tmp_path))
    source = "def f(a: [H][W]Int, i: Int) = a >> Map(row => let t = toChip(Reverse(row)) in t[i])"
    lift.parse(source).compile(numbers(2, 2), 0, target="c", vary=True)
    compiled = lift.parse(source).compile(a := numbers(50, 9), 0, target="c", vary=True)
    assert compiled._compilation.is_cached
    np.testing.assert_array_equal(compiled(a, 1), a[:, -2])
    with pytest.raises(lift.LiftError, match="index 9 is out of range for length 9"):
        compiled(a, 9)


def test_a_gpu_compiles_each_shape():
    compiled = lift.parse(DOUBLE).compile(numbers(3), target="opencl-gpu", vary=True)
    for xs in (numbers(3), numbers(70)):
        np.testing.assert_array_equal(compiled(xs), 2 * xs)


def test_what_may_not_vary():
    program = lift.parse("def f(A: [M][K]Int, v: [K]Int) = MVMul(A, v)")
    inputs = numbers(2, 3), numbers(3)
    with pytest.raises(
        lift.LiftError, match=r"A was \[M\]\[3\]Int when compiled, but is \[2\]\[4\]"
    ):
        program.compile(*inputs, target="c", vary=["M"])(numbers(2, 4), numbers(4))
    for vary, message in [(["N"], "N is no size"), (3, "list of names"), ([None], "list of names")]:
        with pytest.raises(lift.LiftError, match=message):
            program.compile(*inputs, vary=vary)
    with pytest.raises(lift.LiftError, match="a bound input fixes it"):
        program.bind(v=inputs[1]).compile(inputs[0], vary=["K"])


@pytest.mark.parametrize(
    ("source", "expected", "count"),
    [(DOUBLE, lambda xs: 2 * xs, MANY_SHAPES), ("def f(xs: [N]Int) = Sum(xs)", np.sum, 9)],
)
def test_many_shapes_come_to_share_a_build_unless_that_loses(
    source, expected, count, builds, monkeypatch
):
    target = lift.driver.targets.find_target("c")
    monkeypatch.setattr("lift.driver.options.find_target", lambda *_, **__: target)
    program = lift.parse(source)
    for xs in map(numbers, range(1, 10)):
        np.testing.assert_array_equal(program(xs), expected(xs))
    assert len(builds) == count
