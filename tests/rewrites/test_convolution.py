"""im2col, Winograd and FFT: what they match, what they refuse, and what the default chooses."""

import itertools
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view

import lift
from lift.api.program import generic_of
from lift.driver.checking import verify
from lift.ir.errors import InputError, LiftError, RewriteError
from lift.ir.machine import Machine
from lift.ir.profiles import PROFILES
from lift.ir.types import FLOAT32
from lift.rewrites.catalogue import Catalogue
from lift.rewrites.convolution.transforms import Transform, winograd_scheme, written_out
from lift.rewrites.decisions import Decider
from lift.rewrites.derivation import Derivation
from lift.rewrites.schedules.arranging import arrange_stages
from lift.rewrites.schedules.convolutions import choose_algorithms
from lift.strategies import Strategy, apply, default
from lift.syntax.entry import open_entry
from lift.syntax.modules import load_text

CONV = Path(__file__).parents[2] / "examples" / "conv.lift"
FORMS = {
    "im2col": ("im2col", {}),
    "winograd 2": ("winograd", {"tile": 2}),
    "winograd 4": ("winograd", {}),
    "winograd in blocks": ("winograd", {"tile": 2, "rows": 3}),
    "fft": ("fft", {}),
}
AVX2 = Machine(2, 32, 16, 32 << 10, 512 << 10)


def normal(*shapes, dtype=np.float32):
    generator = np.random.default_rng(0)
    return [generator.standard_normal(shape).astype(dtype) for shape in shapes]


def correlated(images, filters, pad=1, stride=1, dilation=1, mode="constant"):
    """[N][C][H][W] with [O][C / groups][R][S], in Float64."""
    padded = np.pad(images.astype(np.float64), [(0, 0), (0, 0), (pad, pad), (pad, pad)], mode)
    spans = [dilation * (taps - 1) + 1 for taps in filters.shape[2:]]
    windows = sliding_window_view(padded, spans, (2, 3))
    windows = windows[:, :, ::stride, ::stride, ::dilation, ::dilation]
    groups = images.shape[1] // filters.shape[1]
    pairs = zip(np.split(windows, groups, 1), np.split(filters, groups), strict=True)
    return np.concatenate([np.einsum("ncyxab,ocab->noyx", *pair) for pair in pairs], 1)


def layer(image, filters, bias):
    return np.maximum(correlated(image[None], filters)[0] + bias[:, None, None], 0)


def assert_near(actual, expected, part=1e-5):
    assert np.shape(actual) == expected.shape
    assert np.abs(actual - expected).max() <= part * np.abs(expected).max()


def loops(term, out="[2][4][5][6]", sums=(3, 3, 3), start="0"):
    """A program over x and w with the loops n, o, y and z, and the steps c, a and b."""
    n, o, y, z = out.strip("[]").split("][")
    c, a, b = sums
    return (
        f"Generate({n}, n => Generate({o}, o => Generate({y}, y => Generate({z}, z => "
        f"Fold({c}, {start}, (r, c) => r + Fold({a}, 0, (s, a) => s + Fold({b}, 0, (t, b) => "
        f"{term})))))))"
    )


def program(body, x="[2][3][5][6]Float32", w="[4][3][3][3]Float32"):
    return lift.parse(f"def f(x: {x}, w: {w}) = let p = x >> Map2D(Pad2D(1, 1, 0)) in {body}")


PLAIN = "t + p[n][c][y + a][z + b] * w[o][c][a][b]"
INSIDE = "y + a >= 1 && y + a < 6 && z + b >= 1 && z + b < 7"
GUARDED = "x[n][c][y + a - 1][z + b - 1] * w[o][c][a][b]"
WINDOWS = "Map(Slide2D(3, 1)) >> Transpose >> Map(Transpose)"
DOTS = "w >> Map(f => windows >> Map2D(v => Dot(v >> Join >> Join, f >> Join >> Join)))"

SPELLINGS = {
    "loops": (loops(PLAIN), correlated),
    "weights first": (loops("w[o][c][a][b] * p[n][c][a + y][b + z] + t"), correlated),
    "a guarded product": (loops(f"t + (if {INSIDE} then {GUARDED} else 0)"), correlated),
    "a guarded step": (loops(f"if {INSIDE} then t + {GUARDED} else t"), correlated),
    "flipped": (
        loops("t + p[n][c][y + 2 - a][z + b] * w[o][c][a][b]"),
        lambda x, w: correlated(x, w[:, :, ::-1]),
    ),
    "flat": (
        "let flat = p >> Join >> Join >> Join >> toDram in "
        + loops("t + flat[((n * 3 + c) * 7 + y + a) * 8 + z + b] * w[o][c][a][b]"),
        correlated,
    ),
    "channels last": (
        "let q = p >> Map(Transpose >> Map(Transpose)) >> toDram in "
        "q >> Map(Slide2D(3, 1) >> Map2D(v => w >> Map(f => "
        "Dot(v >> Join >> Join, f >> Transpose >> Map(Transpose) >> Join >> Join))))",
        lambda x, w: correlated(x, w).transpose(0, 2, 3, 1),
    ),
    "a sum of dots, wrapped": (
        f"x >> Map(image => let windows = image >> Map(Pad2D(1, 1, Wrap)) >> {WINDOWS} in "
        "w >> Map(f => windows >> Map2D(v => "
        "Zip(v, f) >> Map((u, g) => Dot(Join(u), Join(g))) >> Sum)))",
        lambda x, w: correlated(x, w, mode="wrap"),
    ),
    "a start, and a residual": (
        loops(PLAIN, start="x[n][0][y][z]") + " >> Map2D(Map2D(v => if v > 0 then v else v / 2))",
        lambda x, w: np.maximum(v := correlated(x, w) + x[:, :1], v / 2),
    ),
    "two in a batch's loop": (
        f"let conv = image => let windows = image >> Map(Pad2D(1, 1, 0)) >> {WINDOWS} in {DOTS} in "
        "x >> Map(conv >> Take(3) >> Map(Map2D(Relu)) >> conv)",
        lambda x, w: correlated(np.maximum(correlated(x, w)[:, :3], 0), w),
    ),
    "groups": (
        loops("t + p[n][o / 2][y + a][z + b] * w[o][c][a][b]", sums=(1, 3, 3)),
        lambda x, w: correlated(x[:, :2], w[:, :1]),
    ),
}


@pytest.mark.parametrize("form", FORMS)
def test_a_rule_applies_to_the_example_with_its_sizes_open(form):
    rule, parameters = FORMS[form]
    rewritten = lift.load(CONV).rewrite(rule, **parameters)
    for channels, height, width, filters in [(1, 1, 1, 1), (3, 7, 10, 2)]:
        inputs = normal((channels, height, width), (filters, channels, 3, 3), (filters,))
        assert_near(rewritten.interpret(*inputs), layer(*inputs))
    inputs = normal((8, 9, 6), (11, 8, 3, 3), (11,))
    assert_near(rewritten.compile(*inputs, target="c")(*inputs), layer(*inputs))


@pytest.mark.parametrize("spelling", SPELLINGS)
@pytest.mark.parametrize("form", ["im2col", "winograd in blocks"])
def test_any_spelling_matches(spelling, form):
    (body, truth), (rule, parameters) = SPELLINGS[spelling], FORMS[form]
    rewritten, inputs = (
        program(body).rewrite(rule, **parameters),
        normal((2, 3, 5, 6), (4, 3, 3, 3)),
    )
    assert_near(rewritten.interpret(*inputs), truth(*inputs))
    stages = str(rewritten).count("toDram in" if rule == "im2col" else "block =>")
    assert stages >= 1 + ("two" in spelling)


def test_a_sum_whose_length_varies_is_no_convolution():
    growing = loops(PLAIN, sums=("k", 3, 3))
    varying = program(f"Fold(3, 0, (u, k) => u + ({growing} >> Join >> Join >> Join >> Sum))")
    inputs = normal((2, 3, 5, 6), (4, 3, 3, 3))
    assert_near(varying.compile(*inputs, target="c")(*inputs), varying.interpret(*inputs), 1e-4)
    with pytest.raises(RewriteError, match="no convolution"):
        varying.rewrite("im2col")


def test_im2col_keeps_every_bit_and_takes_integers_strides_and_dilations():
    body = loops(
        "t + p[n][c][2 * y + 3 * a][2 * z + 3 * b] * w[o][c][a][b]", "[2][4][2][3]", (3, 2, 2)
    )
    x, w = normal((2, 3, 5, 6), (4, 3, 2, 2))
    floats = program(body, w="[4][3][2][2]Float32")
    exactly = floats.compile(x, w, target="c", strategy=apply("im2col") >> default(), exact=True)
    assert np.array_equal(exactly(x, w), floats.interpret(x, w, exact=True))
    x, w = (np.int32(9 * each) for each in (x, w))
    integers = program(body, "[2][3][5][6]Int", "[4][3][2][2]Int").rewrite("im2col")
    assert np.array_equal(integers.interpret(x, w), correlated(x, w, stride=2, dilation=3))


@pytest.mark.parametrize(("kernel", "tile"), [((5, 5), 8), ((1, 7), None), ((4, 2), 4)])
def test_fft_takes_any_kernel(kernel, tile):
    a, b = kernel
    body = loops(PLAIN, f"[2][4][{8 - a}][{9 - b}]", (3, a, b))
    before = program(body, "[2][3][5][6]Float64", f"[4][3][{a}][{b}]Float64")
    inputs = normal((2, 3, 5, 6), (4, 3, a, b), dtype=np.float64)
    after = before.rewrite("fft", **({"tile": tile} if tile else {}))
    assert_near(after.interpret(*inputs), correlated(*inputs), 1e-13)


def test_fft_convolves_a_signal():
    smooth = lift.parse("def f(xs: [N]Float32, w: [6]Float32) = xs >> Slide(6, 1) >> Map(Dot(w))")
    xs, w = normal(40, 6)
    assert_near(smooth.rewrite("fft").interpret(xs, w), np.correlate(xs, w))


def test_the_fft_in_the_language_is_numpys():
    source = Path(lift.__file__).parent / "rewrites" / "convolution" / "fft.lift"
    entry = "def f(re: [N]Float64, im: [N]Float64) = Zip(re, im) >> FFT >> Unzip"
    re, im = normal(32, 32, dtype=np.float64)
    ours = lift.parse(f"{source.read_text()}\n{entry}").interpret(re, im)
    assert_near(ours[0] + 1j * ours[1], np.fft.fft(re + 1j * im), 1e-14)


def test_a_transform_has_no_idle_arithmetic():
    (image,), fft = winograd_scheme(2).image, Transform("fft.lift", "Row", (4,), (4,))
    texts = [str(written_out(each, FLOAT32)[1]) for each in (image.transform, fft)]
    assert "*" not in "".join(texts)
    assert texts[0].count(" + ") + texts[0].count(" - ") == 32  # Lavin and Gray's count


def test_an_open_kernel_size_becomes_a_requirement():
    general = lift.parse(
        "def f(x: [C][H][W]Float32, w: [O][C][K][K]Float32) = "
        f"let windows = x >> {WINDOWS.replace('3', 'K')} in {DOTS}"
    )
    rewritten, (x, w, wider) = (
        general.rewrite("winograd"),
        normal((2, 6, 7), (3, 2, 3, 3), (3, 2, 5, 5)),
    )
    assert_near(rewritten.interpret(x, w), correlated(x[None], w, pad=0)[0])
    with pytest.raises(InputError, match="K == 3"):
        rewritten.interpret(x, wider)
    with pytest.raises(RewriteError, match="known size, and this one is K×K"):
        general.rewrite("fft")


def stepping(y, z):
    return program(loops(f"t + p[n][c][{y}][{z}] * w[o][c][a][b]", "[2][4][2][2]"))


@pytest.mark.parametrize(
    ("rule", "parameters", "make", "reason"),
    [
        ("winograd", {}, lambda: stepping("2 * y + a", "z + b"), "stride of 1, .* has 2"),
        ("fft", {}, lambda: stepping("y + a", "z + 2 * b"), "dilation of 1, .* has 2"),
        ("winograd", {}, lambda: program(loops(PLAIN, sums=(3, 3, 2))), "3×3 kernel, .* is 3×2"),
        ("winograd", {}, lambda: stepping("y * a", "z + b"), "3×3 kernel, .* is 1×3"),
        ("im2col", {}, lambda: stepping("y * a", "z * b"), "no convolution"),
        ("im2col", {}, lambda: program(loops(PLAIN.replace("[o]", "[(y + z) % 4]"))), "no conv"),
        ("im2col", {}, lambda: program(loops("Max" + f"(t, {PLAIN[4:]})")), "no convolution"),
        (
            "winograd",
            {},
            lambda: program(loops(PLAIN), "[2][3][5][6]Int", "[4][3][3][3]Int"),
            "Int",
        ),
        ("winograd", {"tile": 3}, lambda: program(loops(PLAIN)), "2 or 4, not 3"),
        ("fft", {"tile": 6}, lambda: program(loops(PLAIN)), "power of two"),
        ("fft", {"tile": 2}, lambda: program(loops(PLAIN)), "3×3 doesn't fit a tile of 2"),
        ("fft", {"rows": 0}, lambda: program(loops(PLAIN)), "rows must be a positive"),
        ("fft", {"arrays": "q"}, lambda: program(loops(PLAIN)), "no stage called q"),
        ("fft", {"arrays": "p"}, lambda: program(loops(PLAIN)), "p has no convolution"),
    ],
)
def test_a_refusal_names_the_condition(rule, parameters, make, reason):
    with pytest.raises(RewriteError, match=reason):
        make().rewrite(rule, **parameters)


def chosen(channels, side, filters, kernel=3, batch=1, bound=True, type="Float32", **options):
    body = loops(PLAIN, f"[{batch}][{filters}][{side}][{side}]", (channels, kernel, kernel))
    wide = side + kernel - 1
    inputs = f"p: [{batch}][{channels}][{wide}][{wide}]{type}, "
    inputs += f"w: [{filters}][{channels}][{kernel}][{kernel}]{type}"
    function = open_entry(load_text(f"def f({inputs}) = {body}").entry()).function
    start = Derivation(function, Catalogue(), AVX2, constants=frozenset("w" * bound))
    steps = (apply("index-form") >> arrange_stages >> choose_algorithms)(replace(start, **options))
    return [(s.rule, s.parameters.get("tile")) for s in steps.steps if "arrays" in s.parameters]


def test_the_default_chooses_by_cost():
    assert chosen(128, 56, 128) == [("winograd", 4)]
    assert chosen(96, 27, 256, kernel=5, batch=5)[0][0] == "fft"
    assert chosen(3, 224, 64) == [], "too few channels to repay the transforms"
    assert chosen(512, 4, 512) == [], "the transformed weights take too long to fetch"
    assert chosen(256, 10, 256)
    assert not chosen(256, 10, 256, bound=False), "they would be transformed in each call"
    assert chosen(8, 8, 8) == chosen(128, 56, 128, kernel=1) == []
    assert chosen(128, 56, 128, exact=True) == chosen(128, 56, 128, type="Int") == []
    assert chosen(128, 56, 128, machine=PROFILES["desktop"]) == []


def test_the_default_transforms_a_batch_of_any_size():
    (filters,) = normal((32, 32, 3, 3))
    source = """import "nn.lift"
      def f(x: [B][32][12][12]Float32, w: [32][32][3][3]Float32) =
        Conv(w, Generate(32, _ => 0), 1, 1, x)"""
    on_avx2 = Strategy(lambda derivation: replace(derivation, machine=AVX2)) >> default()
    batches = normal(*((n, 32, 12, 12) for n in (1, 2, 19)))
    bound = lift.parse(source).bind(w=filters)
    compiled = bound.compile(batches[0], target="c", strategy=on_avx2, vary="B")
    assert "winograd" in [step.rule for step in compiled.derivation]
    assert compiled(batches[0][:0]).shape == (0, 32, 12, 12)
    for images in batches:
        assert_near(compiled(images), correlated(images, filters), 1e-4)


def test_a_search_may_overrule_the_choice():
    decider = Decider({"result: algorithm": "im2col"})
    assert chosen(128, 28, 128, decider=decider) == [("im2col", None)]
    options = decider.decisions["result: algorithm"].options
    assert {"stencil", "winograd 2", "winograd 4"} < options.keys()
    assert chosen(128, 28, 128, decider=Decider({"result: algorithm": "stencil"})) == []
    exactly = Decider({"result: algorithm": "winograd 4"})
    assert chosen(128, 28, 128, decider=exactly, exact=True) == []


def test_the_default_transforms_bound_weights_once_and_in_vectors():
    image, filters, bias = normal((48, 30, 30), (64, 48, 3, 3), (64,))
    bound = lift.load(CONV).bind(filters=filters, bias=bias)
    on_avx2 = Strategy(lambda derivation: replace(derivation, machine=AVX2)) >> default()
    compiled = bound.compile(image, target="c", strategy=on_avx2)
    assert_near(compiled(image), layer(image, filters, bias))
    assert "winograd" in [step.rule for step in compiled.derivation]
    once, each_call = compiled.source.split("// Run in each call.")
    assert "1.1377778" in once  # 1 / (a * b)², of Filter4
    assert "1.1377778" not in each_call
    tables = itertools.pairwise(step.rule for step in compiled.derivation if step.rule != "split")
    assert list(tables).count(("spread-table", "vectorise")) == 3


@pytest.mark.parametrize("form", ["winograd 4", "fft"])
@pytest.mark.slow
def test_a_form_runs_on_the_gpu_mapping(form):
    rule, parameters = FORMS[form]
    inputs = normal((8, 12, 10), (16, 8, 3, 3), (16,))
    strategy = apply(rule, **parameters) >> default()
    compiled = lift.load(CONV).compile(*inputs, target="opencl-gpu", strategy=strategy)
    assert_near(compiled(*inputs), layer(*inputs))


def test_the_check_allows_for_transforms_and_no_more():
    image, filters, bias = normal((4, 12, 12), (4, 4, 3, 3), (4,))
    image, filters[1], bias[:] = 1e4 * image, 0, 0
    written = lift.load(CONV)
    generic = generic_of(written)
    values = {"image": image, "filters": filters, "bias": bias}
    specialised = generic.specialise(generic.arguments(values))
    result = written.rewrite("winograd").interpret(image, filters, bias)
    result[1, 5, 5] = 1e-5 * result.max()
    verify(specialised, result, exact=False)
    with pytest.raises(LiftError, match="mismatch"):
        verify(specialised, result, exact=True)
    result[0, 5, 5] = 1e-3 * result.max()
    with pytest.raises(LiftError, match=r"result\[0\]\[5\]\[5\]"):
        verify(specialised, result, exact=False)


def test_the_command_lists_and_applies_the_rules(lift):
    listed = lift(f"rewrite {CONV}").out.split()
    assert {"im2col", "winograd", "fft"} <= set(listed)
    assert "winograd" not in lift(f"rewrite {CONV} --exact").out
    assert "Generate(16, part =>" in lift(f"rewrite {CONV} winograd:tile=2").out
