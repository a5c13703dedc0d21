"""Many-stage programs: what is computed strip by strip, merged, peeled and separated."""

from dataclasses import replace
from itertools import pairwise

import numpy as np
import pytest
from backends import AVX2, AVX512, EXAMPLES, rules_of, whole_numbers
from numpy.lib.stride_tricks import sliding_window_view
from numpy.testing import assert_allclose, assert_array_equal

import lift
from lift.driver.targets import CTarget
from lift.ir.errors import RewriteError
from lift.ir.prover import solver_proves
from lift.ir.terms import Call
from lift.runtime.toolchain import c_toolchain
from lift.strategies import apply

SMALL = replace(AVX2, l2_bytes=32 << 10, l3_bytes=128 << 10, grain=8)
MODES = {
    "Clamp": "edge",
    "Mirror": "symmetric",
    "Reflect": "reflect",
    "Wrap": "wrap",
    "0": "constant",
}


def compile_for(machine, program, *inputs, **options):
    program = lift.parse(program) if isinstance(program, str) else program
    return program.compile(*inputs, target=CTarget(c_toolchain(), machine), **options)


def correlate(image, weights, mode="edge"):
    padded = np.pad(image, len(weights) // 2, mode)
    return np.einsum("yxij,ij->yx", sliding_window_view(padded, np.shape(weights)), weights)


def stencil(weights, mode="Clamp"):
    side = len(weights)
    window = f"Pad2D({side // 2}, {side // 2}, {mode}) >> Slide2D({side}, 1)"
    return f"{window} >> Map2D(w => Dot(Join(w), Join({np.asarray(weights).tolist()})))"


@pytest.mark.parametrize("mode", MODES)
def test_a_chain_of_stencils_in_every_padding_mode(mode):
    image, weights = whole_numbers(201, 75), whole_numbers(3, 3, dtype=int)
    compiled = compile_for(SMALL, " >> ".join(["image", *[stencil(weights, mode)] * 3]), image)
    expected = image
    for _ in range(3):
        expected = correlate(expected, weights, MODES[mode])
    assert_array_equal(compiled(image), expected)
    assert "peel" in rules_of(compiled)
    # Wrapped, the first strip needs the last row, and so the whole array.
    assert (compiled.stats.kernels < 3) == (mode != "Wrap")
    for step in compiled.derivation:
        if step.rule == "compute-at":
            assert_array_equal(step.program.interpret(image), expected)


@pytest.mark.parametrize(
    ("reader", "truth"),
    [
        ("Slide(3, 2) >> Map(Transpose >> Map(Sum))", lambda t: t[:-2:2] + t[1:-1:2] + t[2::2]),
        ("Reverse >> Slide(2, 1) >> Map(Transpose >> Map(Sum))", lambda t: (t[1:] + t[:-1])[::-1]),
    ],
    ids=["strided", "reversed"],
)
def test_strips_follow_their_reader(reader, truth):
    image, weights = whole_numbers(201, 75), whole_numbers(3, 3, dtype=int)
    compiled = compile_for(SMALL, f"image >> {stencil(weights)} >> {reader}", image)
    assert_array_equal(compiled(image), truth(correlate(image, weights)))
    assert compiled.stats.kernels == 1


def test_harris_stores_no_whole_image():
    image = np.zeros((1536, 2560), np.float32)
    compiled = compile_for(AVX2, lift.load(EXAMPLES / "harris.lift"), image)
    assert compiled.stats.kernels == 1
    assert compiled.stats.temporary_bytes < image.nbytes / 4


@pytest.mark.parametrize(("width", "block"), [(200, None), (208, 16)])
def test_results_that_share_their_inputs_are_one_pass(width, block):
    b, f = whole_numbers(300, width, 3), whole_numbers(300, width, 3, seed=1)
    compiled = compile_for(AVX2, lift.load(EXAMPLES / "background.lift"), b, f)
    merges = [step.parameters for step in compiled.derivation if step.rule == "merge"]
    assert [each.get("block") for each in merges] == [block]
    updated, distance = compiled(b, f)
    assert_allclose(updated, 0.999 * b + 0.001 * f, atol=1e-6)
    assert_array_equal(distance, abs(b - f).sum(-1))
    assert (compiled.stats.kernels, compiled.stats.temporary_bytes) == (1, 0)


@pytest.mark.parametrize(
    ("weights", "exact", "separates"),
    [
        (np.outer([1, 4, 6, 4, 1], [-1, -2, 0, 2, 1]), False, True),
        (np.ones((7, 7), int), False, True),
        (np.outer([1, 4, 6, 4, 1], [-1, -2, 0, 2, 1]), True, False),
        (np.outer([1, 4, 6, 4, 1], [1, 4, 6, 4, 1]) + np.eye(5, dtype=int), False, False),
        (np.zeros((5, 5), int), False, False),
    ],
    ids=["outer product", "box", "exact", "not an outer product", "zeros"],
)
def test_a_stencil_is_separated_only_where_its_weights_allow(weights, exact, separates):
    image = whole_numbers(23, 37)
    compiled = compile_for(AVX2, f"image >> {stencil(weights)}", image, exact=exact)
    assert_allclose(compiled(image), correlate(image, weights), atol=1e-4)
    assert ("separate" in rules_of(compiled)) == separates


@pytest.mark.parametrize("vary", [[], ["L"]])
@pytest.mark.parametrize(
    ("loops", "read", "axes"),
    [
        ("L, n => Generate(H - 4, y => Generate(W - 6, x", "X[n][y + a][x + b]", (1, 2)),
        ("L - 4, y => Generate(H - 6, x => Generate(W, n", "X[y + a][x + b][n]", (0, 1)),
        ("L - 6, x => Generate(H, n => Generate(W - 4, y", "X[x + b][n][y + a]", (2, 0)),
    ],
    ids=["images", "channels", "transposed"],
)
def test_a_stencil_is_separated_in_a_batch(loops, read, axes, vary):
    u, v, X = [1, 4, 6, 4, 1], [-1, -2, -3, 0, 3, 2, 1], whole_numbers(11, 23, 37)
    source = f"""def f(X: [L][H][W]Float32) = Generate({loops} =>
      Fold(5, 0.0, (s, a) => s + Fold(7, 0.0, (t, b) =>
        t + {read} * {list(map(float, u))}[a] * {list(map(float, v))}[b] * 0.5)))))"""
    compiled = lift.parse(source).compile(X, target="c", vary=vary)
    expected = (sliding_window_view(X, (5, 7), axes) * np.outer(u, v)).sum((-2, -1)) / 2
    assert_allclose(compiled(X), expected, atol=1e-4)
    assert vary or "separate" in rules_of(compiled)


def test_a_separated_mean_overflows_no_sooner_than_the_stencil():
    image, weights = np.full((9, 11), 3e38, np.float32), np.full((5, 5), 0.03125)
    compiled = compile_for(AVX2, f"image >> {stencil(weights)}", image)
    assert "separate" in rules_of(compiled)
    assert_allclose(compiled(image), 3e38 * weights.sum(), rtol=1e-6)


def test_weights_that_are_an_input_are_not_separated():
    image, weights = whole_numbers(23, 37), np.ones((5, 5), np.float32)
    source = "image >> Pad2D(2, 2, Clamp) >> Slide2D(5, 1) >> Map2D(w => Dot(Join(w), Join(k)))"
    compiled, other = compile_for(AVX2, source, image, weights), whole_numbers(5, 5)
    assert_array_equal(compiled(image, other), correlate(image, other))


def test_a_dear_overlap_is_kept_from_strip_to_strip():
    image = whole_numbers(640, 75)
    source = (
        "let t = image >> Map2D(x => (x * x + 1) / 4 + x / 2) in"
        " let u = image >> Map2D(x => x / 4 - x / 2) in"
        " Zip2D(t, u) >> Slide(9, 1) >> Map(Transpose >> Map(Map(Mul) >> Sum))"
    )
    compiled = compile_for(SMALL, source, image)
    products = ((image * image + 1) / 4 + image / 2) * (image / 4 - image / 2)
    expected = sliding_window_view(products, 9, 0).sum(-1)
    assert "slide-window" in rules_of(compiled)
    assert_array_equal(compiled(image), expected)
    assert_array_equal(compiled.derivation[-1].program.interpret(image), expected)


@pytest.mark.parametrize(
    "step", ["(Reverse(s), s[0] + i)", "let p = (s >> Map(Add(1)), s[1]) in if i > 9 then p else p"]
)
def test_a_sweep_hands_its_state_on(step):
    xs, program = whole_numbers(3, dtype=np.int32), lift.parse(f"Sweep(4, xs, (s, i) => {step})")
    turning = [xs[0], xs[2] + 1, xs[0] + 2, xs[2] + 3]
    expected = turning if "Reverse" in step else xs[1] + np.arange(4)
    assert_array_equal(program.interpret(xs), expected)
    assert_array_equal(compile_for(SMALL, program, xs)(xs), expected)


def test_fifty_layers_of_six_shapes_are_scheduled_six_times():
    widths = [20, 20, 24, 24, 28, 28] + [20, 24, 28] * 15
    layers = "".join(f" >> MMMul(W{k}) >> Transpose >> Map2D(x => x % 3)" for k in range(50))
    weights = [
        whole_numbers(n, m, seed=k, dtype=np.int32) for k, (m, n) in enumerate(pairwise(widths))
    ]
    xs = expected = whole_numbers(32, 20, dtype=np.int32)
    for W in weights:
        expected = expected @ W.T % 3
    compiled = compile_for(AVX2, f"xs{layers}", xs, *weights)
    assert_array_equal(compiled(xs, *weights), expected)
    assert rules_of(compiled).count("register-tile") == len(set(pairwise(widths))) == 6


def test_a_pass_between_transposes_runs_along_the_rows():
    image = whole_numbers(201, 75)
    rows = "Map(Pad(1, 1, Clamp) >> Slide(3, 1) >> Map(Sum))"
    compiled = compile_for(SMALL, f"image >> Transpose >> {rows} >> Transpose >> {rows}", image)
    assert_array_equal(compiled(image), correlate(image, np.ones((3, 3))))
    assert compiled.stats.kernels == 1
    assert "transpose-tile" not in rules_of(compiled)


def test_channels_join_the_interior_of_their_row():
    image = whole_numbers(20, 100, 3)
    source = "image >> Pad2D(1, 1, Clamp) >> Slide2D(3, 1) >> Map2D(Join >> Transpose >> Map(Sum))"
    compiled = compile_for(SMALL, source, image)
    expected = np.stack([correlate(image[..., c], np.ones((3, 3))) for c in range(3)], -1)
    assert_array_equal(compiled(image), expected)
    assert {"peel", "collapse"} <= set(rules_of(compiled))


@pytest.mark.slow
def test_the_work_of_compiling_grows_linearly(monkeypatch):
    """Counted as the nodes that are visited and the questions to z3, not timed."""

    def visits(stages):
        chain = "".join(
            f" >> Pad(1, 1, Clamp) >> Slide(3, 1) >> Map(Dot([1, {k}, 2]))" for k in range(stages)
        )
        program, count = lift.parse(f"xs{chain}"), 0
        children = Call.children.fget

        def counted(call):
            nonlocal count
            count += 1
            return children(call)

        solver_proves.cache_clear()
        with monkeypatch.context() as patch:
            patch.setattr(Call, "children", property(counted))
            program.emit(whole_numbers(50), target=CTarget(c_toolchain(), AVX2))
        return count, sum(solver_proves.cache_info()[:2])

    (few, few_proofs), (many, many_proofs) = visits(40), visits(400)
    assert 0 < many <= 12 * few
    assert many_proofs <= 12 * few_proofs


def test_a_loop_may_have_the_name_of_another_variable():
    a = whole_numbers(200_000, 3)
    source = (
        "def f(a: [H][W]Float32) = let t = a >> Map2D(x => (x * x + 1) / 4 + x / 2) in"
        " Generate(H - 2, row => Generate(W, c => t[row][c] + t[row + 1][c] + t[row + 2][c]))"
    )
    t = (a * a + 1) / 4 + a / 2
    assert_array_equal(compile_for(AVX512, source, a)(a), t[:-2] + t[1:-1] + t[2:])


def test_a_batch_of_images_goes_strip_by_strip():
    images, weights = whole_numbers(3, 101, 75), whole_numbers(3, 3, dtype=int)
    compiled = compile_for(SMALL, "images" + f" >> Map({stencil(weights)})" * 2, images)
    expected = [correlate(correlate(image, weights), weights) for image in images]
    assert_array_equal(compiled(images), expected)
    assert compiled.stats.temporary_bytes < images.nbytes / 2


def test_distances_that_outgrow_the_caches_are_never_stored_whole():
    source = "A >> Map(p => B >> Map(q => VVSub(p, q) >> Map(d => d * d) >> Sum)) >> Map(ArgMin)"
    A, B = whole_numbers(1203, 11), whole_numbers(301, 11, seed=1)
    compiled = compile_for(SMALL, source, A, B)
    assert_array_equal(compiled(A, B), ((A[:, None] - B) ** 2).sum(-1).argmin(1))
    assert compiled.stats.temporary_bytes < 4 * 1203 * 301 / 2


@pytest.mark.parametrize(("f", "is_fused"), [("x * x", True), ("x / (1 + x * x) / 3", False)])
def test_a_stencil_recomputes_only_what_costs_less_than_keeping_it(f, is_fused):
    source = f"let t = xs >> Map(x => {f}) in t >> Slide(5, 1) >> Map(Sum)"
    steps = compile_for(AVX2, source, whole_numbers(100)).derivation
    assert (
        any("t" in step.parameters["arrays"] for step in steps if step.rule == "fuse") == is_fused
    )


def test_a_padded_batch_computes_no_image_past_its_end():
    source = """def f(X) = let t = X >> Map(Map2D(x => x * x)) in
      Generate(4, b => Generate(4, i => Generate(7, j =>
        if b < 3 then t[b][i][j] + t[b][i + 1][j] else 0.0)))"""
    X = whole_numbers(3, 5, 7)
    strategy = apply("index-form") >> apply("compute-at", loop="i", array="t", dimension=1)
    compiled = lift.parse(source).compile(X, target="c", strategy=strategy)
    assert "X[Min(b, 2)]" in str(compiled.derivation[-1].program)
    expected = np.pad(X[:, 1:] ** 2 + X[:, :-1] ** 2, [(0, 1), (0, 0), (0, 0)])
    assert_array_equal(compiled(X), expected)


def test_the_rows_of_a_stencil_are_jammed_whatever_their_number():
    image, weights = whole_numbers(1009, 400), whole_numbers(3, 3, dtype=int)
    compiled = compile_for(AVX2, f"image >> {stencil(weights)}", image)
    assert "GenerateUnroll(4" in str(compiled.derivation[-1].program)
    assert_array_equal(compiled(image), correlate(image, weights))


@pytest.mark.parametrize(
    ("reader", "truth"),
    [
        ("Transpose", np.transpose),
        (
            "Slide2D(2, 2) >> Map2D(Join >> Reduce(Max, -Inf))",
            lambda t: t.reshape(100, 2, 36, 2).max((1, 3)),
        ),
    ],
    ids=["transposed", "pooled"],
)
def test_a_stencil_is_stored_for_a_reader_that_would_break_its_vectors(reader, truth):
    image, weights = whole_numbers(200, 72), whole_numbers(3, 3, dtype=int)
    compiled = compile_for(SMALL, f"image >> {stencil(weights)} >> {reader}", image)
    assert compiled.stats.temporary_bytes >= image.nbytes
    assert_array_equal(compiled(image), truth(correlate(image, weights)))


@pytest.mark.parametrize(
    ("fold", "truth", "dtype"),
    [
        ("Reduce(Max, 2)", lambda w: w.max((2, 3), initial=2), np.uint8),
        ("Reduce(Min, Inf)", lambda w: w.min((2, 3)), np.float32),
        ("Map(x => x * x) >> Sum", lambda w: (w * w).sum((2, 3)), np.float32),
        ("Map(x => Int(x) * Int(x)) >> Sum", lambda w: (w.astype(int) ** 2).sum((2, 3)), np.uint8),
    ],
)
def test_a_window_is_separated_whatever_its_operator(fold, truth, dtype):
    image = np.random.default_rng(0).integers(0, 256, (23, 75)).astype(dtype)
    image[9, 9] = np.nan if dtype is np.float32 else 0
    source = f"image >> Pad2D(2, 2, Reflect) >> Slide2D(5, 1) >> Map2D(Join >> {fold})"
    compiled = compile_for(AVX2, source, image)
    assert "separate" in rules_of(compiled)
    assert_array_equal(
        compiled(image), truth(sliding_window_view(np.pad(image, 2, "reflect"), (5, 5)))
    )


def test_a_window_that_a_test_keeps_in_range_is_not_separated():
    source = """def f(xs: [H][W]Float32) = Generate(2000, y => Generate(W - 4, x =>
        Fold(5, 0, (s, a) => Fold(5, s, (t, b) =>
        Max(t, if H > 2003 then xs[y + a][x + b] else 1)))))"""
    image = whole_numbers(9, 12)
    compiled = lift.parse(source).compile(image, target="c", vary=["H"])
    assert_array_equal(compiled(image), np.ones((2000, 8)))
    with pytest.raises(RewriteError, match="nothing matches"):
        lift.parse(source).rewrite("separate")


def test_windows_that_lie_apart_are_not_separated():
    image = whole_numbers(40, 80)
    compiled = compile_for(
        AVX2, "image >> Slide2D(8, 8) >> Map2D(Join >> Reduce(Max, -Inf))", image
    )
    assert "separate" not in rules_of(compiled)
    assert_array_equal(compiled(image), image.reshape(5, 8, 10, 8).max((1, 3)))


def test_strips_of_scans_have_rows_for_all_the_lanes():
    program = "xs >> Map(Scan(Add, 0)) >> Map(Slide(3, 1) >> Map(w => w[2] - w[0]))"
    compiled = compile_for(AVX2, program, xs := whole_numbers(256, 512))
    assert {"compute-at", "sink-loop"} <= set(rules_of(compiled))
    assert_array_equal(compiled(xs), xs[:, 1:-1] + xs[:, 2:])


def test_strips_leave_a_symmetric_product_its_triangle():
    xs = whole_numbers(200, 400)
    compiled = compile_for(SMALL, "MMMul(xs, xs) >> Map(Slide(2, 1) >> Map(Sum))", xs)
    assert "store-triangle" in rules_of(compiled)
    assert_array_equal(compiled(xs), (xs @ xs.T)[:, 1:] + (xs @ xs.T)[:, :-1])
