"""Loops and branches around parallel loops, and states that alternate between two buffers."""

import copy
from dataclasses import replace

import numpy as np
import pytest
from backends import TARGETS, rules_of, run, whole_numbers

import lift
from lift.driver.targets import find_target

SHIFT = "GeneratePar(N, i => a[(i + 1) % N] + 1)"
JACOBI = "Iterate(5, Pad(1, 1, Wrap) >> Slide(3, 1) >> Map(Sum), xs)"


def compiled(body, xs, target):
    source = f"def main(xs: [N]Int, n: Int) = {body}"
    return lift.parse(source).compile(xs, 0, target=target, strategy="none")


def shifted(xs, rounds):
    return np.roll(xs, -rounds) + rounds


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize(
    ("body", "truth"),
    [
        (f"Iterate(n, a => {SHIFT}, xs)", lambda xs, n: shifted(xs, max(n, 0))),
        (f"Iterate(2, a => {SHIFT}, xs)", lambda xs, n: shifted(xs, 2)),
        (f"Iterate(601, a => {SHIFT}, xs)", lambda xs, n: shifted(xs, 601)),
        (f"Iterate(4, a => {SHIFT}, xs)[0]", lambda xs, n: shifted(xs, 4)[0]),
        ("Iterate(n, a => GeneratePar(N, i => a[i] + 1), xs)", lambda xs, n: xs + max(n, 0)),
        (
            f"Iterate(3, b => Iterate(n, a => {SHIFT}, b), xs)",
            lambda xs, n: shifted(xs, 3 * max(n, 0)),
        ),
        (
            "Fold(4, xs, (b, j) => Fold(j, b, (a, k) => GeneratePar(N, i => a[N-1-i] + j * k)))",
            lambda xs, n: xs + 11,
        ),
        (
            f"Field(0, While((a, k) => k < n, (a, k) => ({SHIFT}, k + 1), (xs, 0)))",
            lambda xs, n: shifted(xs, max(n, 0)),
        ),
        (
            f"While(a => Sum(GeneratePar(N, i => a[i] - xs[i])) < n * N, a => {SHIFT}, xs)",
            lambda xs, n: shifted(xs, max(n, 0)),
        ),
        (
            f"let a = xs in if n > 2 then {SHIFT} else Reverse(xs)",
            lambda xs, n: shifted(xs, 1) if n > 2 else xs[::-1],
        ),
        (
            "Iterate(n, a => Generate(N, i => a[(i + 1) % N] + 1), xs)",
            lambda xs, n: shifted(xs, max(n, 0)),
        ),
    ],
)
def test_loops_and_branches_around_kernels(body, truth, target):
    xs = whole_numbers(101, dtype=np.int32)
    program = compiled(body, xs, target)
    for n in (3, 0, 4, -1, 1):
        np.testing.assert_array_equal(program(xs, n), truth(xs, n))


@pytest.mark.parametrize("target", TARGETS)
def test_a_state_of_arrays_and_scalars(target):
    step = "(a, b, s, odd) => (GeneratePar(N, i => b[N - 1 - i] + s), a, s + a[0], !odd)"
    xs = whole_numbers(9, dtype=np.int32)
    a, b, s = xs, xs[::-1], 1
    for _ in range(5):
        a, b, s = b[::-1] + s, a, s + a[0]
    result = compiled(f"Iterate(n, {step}, (xs, Reverse(xs), 1, False))", xs, target)(xs, 5)
    np.testing.assert_equal(tuple(result), (a, b, s, True))


def each(element):
    return f"GeneratePar(N, i => {element})"


LEFT = "[(i + 1) % N]"
IN_TILES = "Take(N, Join(GeneratePar((N + 3) / 4, t => GenerateVec(4, l => {}))))"
AT = "[Min(4 * t + l, N - 1)]"


@pytest.mark.parametrize(
    ("step", "truth", "buffers"),
    [
        # Each part is written over itself.
        (
            f"let c = {each(f'a[i] + b{LEFT}')} in (c, {each(f'b[i] - c{LEFT}')})",
            lambda a, b: (c := a + np.roll(b, -1), b - np.roll(c, -1)),
            2,
        ),
        (f"({IN_TILES.format(f'a{AT} + b{AT}')}, b)", lambda a, b: (a + b, b), 2),
        # The second part still needs the old first one: directly, or through a view.
        (f"({each('a[i] + 1')}, {each('b[i] + a[i]')})", lambda a, b: (a + 1, b + a), 3),
        (
            f"let r = Reverse(a) in let c = {each('a[i] + 1')} in (c, {each('b[i] + r[i]')})",
            lambda a, b: (a + 1, b + a[::-1]),
            3,
        ),
        # An element lands where another one is still to be read.
        (f"(Reverse({each('a[i] + b[i]')}), b)", lambda a, b: ((a + b)[::-1], b), 3),
        # The parts trade places, unless the older one is read elsewhere.
        (f"(b, {each(f'b{LEFT} - a[i]')})", lambda a, b: (b, np.roll(b, -1) - a), 2),
        (f"(b, {each(f'b[i] - a{LEFT}')})", lambda a, b: (b, b - np.roll(a, -1)), 4),
        (f"({each(f'a{LEFT} + 1')}, a)", lambda a, b: (np.roll(a, -1) + 1, a), 2),
        ("(b, a)", lambda a, b: (b, a), 2),
    ],
)
def test_the_parts_of_a_state_share_memory_only_where_it_is_safe(step, truth, buffers):
    xs = whole_numbers(40_001, dtype=np.int32)
    program = compiled(f"Iterate(n, (a, b) => {step}, (xs, Reverse(xs)))", xs, "c")
    state = xs, xs[::-1]
    for n in range(6):
        np.testing.assert_equal(tuple(program(xs, n)), state)
        state = truth(*state)
    assert program.stats.temporary_bytes // xs.nbytes == buffers


@pytest.mark.parametrize("target", TARGETS)
def test_an_array_that_every_round_reads_keeps_its_memory(target):
    body = """
      let ys = GeneratePar(N, i => 2 * xs[i]) in
      Iterate(n, a =>
        let b = GeneratePar(N, i => a[i] + ys[i]) in
        let c = GeneratePar(N, i => b[N - 1 - i]) in
        GeneratePar(N, i => c[N - 1 - i]), xs)"""
    xs = whole_numbers(50, dtype=np.int32)
    np.testing.assert_array_equal(compiled(body, xs, target)(xs, 3), 7 * xs)


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("loop", ["Iterate(2000000000", "Iterate(n", "While(a => n > 0"])
def test_an_index_error_stops_the_loop(loop, target):
    xs = np.zeros(7, np.int32)
    program = compiled(f"{loop}, a => GeneratePar(N, i => xs[a[i]] + a[i] + 1), xs)", xs, target)
    with pytest.raises(lift.LiftError, match="index 7 is out of range for length 7"):
        program(xs, 2_000_000_000)


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("length", [300, 400_000])
def test_the_default_strategy_shares_out_only_large_rounds(length, target):
    xs = truth = whole_numbers(length)
    for _ in range(5):
        truth = np.roll(truth, 1) + truth + np.roll(truth, -1)
    machine = find_target(target).machine
    program = lift.parse(JACOBI).compile(xs, target=target)
    np.testing.assert_array_equal(program(xs), truth)
    assert ("parallelise" in rules_of(program)) == (length > 300 and machine.cores > 1)
    assert length > 300 or program.stats.kernels == 1
    assert "next" not in program.source, "no round copies the state"


@pytest.mark.parametrize("target", TARGETS)
def test_a_team_with_more_members_than_there_are_cores(target):
    xs, found = whole_numbers(101, dtype=np.int32), find_target(target)
    crowded = copy.copy(found)
    crowded.machine = replace(found.machine, cores=found.machine.cores + 3)
    program = compiled(f"Iterate(n, a => {SHIFT}, xs)", xs, crowded)
    for n in (500, 0, 3):
        np.testing.assert_array_equal(program(xs, n), shifted(xs, n))


@pytest.mark.parametrize(("steps", "has_team"), [("5", True), ("500000000", False), ("n", False)])
def test_no_team_spins_through_a_long_sequential_kernel(steps, has_team):
    step = (
        f"let s = Iterate({steps}, x => 3 * x + 1, a[0]) in GeneratePar(N, i => a[N - 1 - i] + s)"
    )
    program = lift.parse(f"def main(xs: [N]Int, n: Int) = Iterate(n, a => {step}, xs)")
    found = find_target("c")
    target = type(found)(found.toolchain, replace(found.machine, cores=4))
    source = program.emit(np.zeros(99, np.int32), 0, target=target, strategy="none")
    assert ("lift_deal" in source) == has_team


@pytest.mark.parametrize("target", TARGETS)
def test_a_scan_of_large_states(target):
    rows = whole_numbers(5, 80)
    source = "Scan((a, row) => VVAdd(Reverse(a), row), rows[0], rows)"
    truth = [rows[0]]
    for row in rows:
        truth.append(truth[-1][::-1] + row)
    np.testing.assert_array_equal(run(source, rows, target=target), truth[1:])


def test_the_steps_of_a_scan_of_arrays_are_shared_out():
    xs = whole_numbers(100_001, dtype=np.int32)
    source = "Generate(3, k => k) >> Scan((a, k) => Generate(N, i => a[(i + 1) % N] + k), xs)"
    program = lift.parse(f"def main(xs: [N]Int) = {source}").compile(xs, target="c")
    truth = [np.roll(xs, -1 - k) + k * (k + 1) // 2 for k in range(3)]
    np.testing.assert_array_equal(program(xs), truth)
    assert ("parallelise" in rules_of(program)) == (find_target("c").machine.cores > 1)


@pytest.mark.parametrize("vectors", [1, 3, 9])
def test_rows_with_borders_are_peeled_however_short(vectors):
    width = vectors * find_target("c").machine.vector_bytes // 4 + 3
    xs = truth = whole_numbers(200_000 // width, width, dtype=np.int32)
    source = """def main(xs: [H][W]Int) = xs >> Iterate(2, a => Generate(H, i => Generate(W, j =>
      if i > 0 && j > 0 && j < W - 1 then a[i - 1][j] + a[i][j - 1] - a[i][j + 1] else a[i][j])))"""
    for _ in range(2):
        old, truth = truth, truth.copy()
        truth[1:, 1:-1] = old[:-1, 1:-1] + old[1:, :-2] - old[1:, 2:]
    program = lift.parse(source).compile(xs, target="c")
    np.testing.assert_array_equal(program(xs), truth)
    assert "peel" in rules_of(program)


def test_a_large_result_reuses_only_memory_that_nobody_holds():
    xs = whole_numbers(1 << 20, dtype=np.int32)
    program = compiled("GeneratePar(N, i => xs[i] + n)", xs, "c")
    part, raw = program(xs, 1)[5:], memoryview(program(xs, 5))
    tensor, dropped = np.from_dlpack(program(xs, 6)), program(xs, 2)
    address = dropped.ctypes.data
    del dropped
    last = program(xs, 3)
    assert last.ctypes.data == address
    np.testing.assert_equal((part, program(xs, 4), last), (xs[5:] + 1, xs + 4, xs + 3))
    np.testing.assert_equal((np.asarray(raw), tensor), (xs + 5, xs + 6))


@pytest.mark.parametrize("has_team", [False, True])
def test_a_team_shares_out_the_small_parts_of_a_parallel_step(has_team):
    step = "(a, b) => (Map(Sum, Slide(3, 1, Pad(1, 1, Wrap, a))), Map(Mul(a[0]), b))"
    program = lift.parse(f"def main(xs: [N]Float32) = Iterate(2, {step}, (xs, Take(20000, xs)))")
    found, xs = find_target("c"), whole_numbers(400_000)
    machine = replace(found.machine, cores=4, vector_bytes=32, has_team=has_team)
    compiled = program.compile(xs, target=type(found)(found.toolchain, machine))
    assert rules_of(compiled).count("parallelise") == 1 + has_team
