"""Work-groups that are written by hand: their memories and barriers, against NumPy."""

import re
from dataclasses import replace

import numpy as np
import pytest
from backends import whole_numbers
from generator.groups import LENGTH, group_program
from numpy.testing import assert_array_equal
from test_properties import SCALE

import lift
from lift.codegen import groups as work_groups
from lift.driver.targets import OpenCLTarget
from lift.ir.profiles import PROFILES
from lift.runtime.devices import Device, opencl_device

DESKTOP = PROFILES["desktop"]
XS = whole_numbers(3, 5, 8)


def in_groups(body):
    return f"def f(xs) = GenerateGroup(Length(xs), g => {body})"


def tree(xs):
    return xs.sum(axis=(1, 2))


def smoothed(xs, rounds):
    for _ in range(rounds):
        xs = np.roll(xs, 1, -1) + xs
    return xs


def halved(row):
    while row[0] > 1:
        row = np.floor(row[::-1] / 2)
    return row


def counted(keys, values):
    return np.array(
        [np.bincount(k[k >= 0], v[k >= 0], 300) for k, v in zip(keys, values, strict=True)]
    )


CASES = {
    "a tile that the next round overwrites": (
        """Fold(5, GenerateLocal(8, i => 0), (acc, k) =>
             let tile = GenerateLocal(8, i => xs[g][k][i]) >> toLocal in
             GenerateLocal(8, i => acc[i] + tile[7 - i]))""",
        lambda xs: xs.sum(1)[:, ::-1],
    ),
    "loops whose length differs among work-items, around a shared tile": (
        """let sums = GenerateLocal(8, i => Fold(i, 0, (a, k) => a + xs[g][0][k])) >> toLocal in
           GenerateLocal(8, i => Fold(8 - i, 0, (a, k) => a + sums[k]))""",
        lambda xs: (xs[:, 0].cumsum(1) - xs[:, 0]).cumsum(1)[:, ::-1],
    ),
    "a loop whose length differs among groups": (
        """Fold(g + 1, GenerateLocal(8, i => xs[g][0][i]), (row, k) =>
             GenerateLocal(8, i => row[(i + 7) % 8] + row[i]))""",
        lambda xs: np.array([smoothed(xs[g, 0], g + 1) for g in range(3)]),
    ),
    "a tree": (
        """let a = GenerateLocal(8, i => Fold(5, 0, (s, k) => s + xs[g][k][i])) in
           let b = GenerateLocal(4, i => a[i] + a[i + 4]) in
           let c = GenerateLocal(2, i => b[i] + b[i + 2]) in
           c[0] + c[1]""",
        tree,
    ),
    "a transpose through nests of two shapes": (
        """let tile = GenerateLocal(5, i => GenerateLocal(8, j => xs[g][i][j])) >> toLocal in
           GenerateLocal(8, j => GenerateLocal(5, i => tile[i][j]))""",
        lambda xs: xs.swapaxes(1, 2),
    ),
    "a test that reads shared memory": (
        """While(row => row[0] > 1, row => GenerateLocal(8, i => Floor(row[7 - i] / 2)),
                 GenerateLocal(8, i => xs[g][0][i] + 40))""",
        lambda xs: np.array([halved(row + 40) for row in xs[:, 0]]),
    ),
    "barriers in one branch": (
        """let a = GenerateLocal(8, i => xs[g][0][i]) >> toLocal in
           if a[3] > 0 then
             let b = GenerateLocal(8, i => a[7 - i]) in GenerateLocal(8, i => b[(i + 1) % 8])
           else GenerateLocal(8, i => a[i])""",
        lambda xs: np.where(xs[:, 0, 3:4] > 0, np.roll(xs[:, 0, ::-1], -1, 1), xs[:, 0]),
    ),
    "an array that the group computes as one": (
        """let sums = xs[g] >> Join >> Scan(Add, 0) >> toLocal in
           GenerateLocal(8, i => sums[5 * i])""",
        lambda xs: xs.reshape(3, -1).cumsum(1)[:, ::5],
    ),
    "an array in global memory": (
        """let a = GenerateLocal(8, i => xs[g][1][i]) >> toGlobal in
           GenerateLocal(8, i => a[7 - i])""",
        lambda xs: xs[:, 1, ::-1],
    ),
    "a large array for each work-item": (
        """GenerateLocal(8, i =>
             Generate(400, k => xs[g][k % 5][i]) >> Scan(Add, 0) >> Reverse >> Take(1))""",
        lambda xs: 80 * xs.sum(1)[..., None],
    ),
    "the next tile, loaded ahead": (
        """let (_, sums) = Fold(5, (GenerateLocal(8, i => xs[g][0][i]), GenerateLocal(8, i => 0)),
             ((next, acc), k) =>
               let tile = GenerateLocal(8, i => next[i]) >> toLocal in
               (GenerateLocal(8, i => xs[g][Min(k + 1, 4)][i]),
                Fold(8, acc, (acc, j) => GenerateLocal(8, i => acc[i] + tile[i] * tile[j])))) in
           GenerateLocal(8, i => sums[i])""",
        lambda xs: (xs * xs.sum(2, keepdims=True)).sum(1),
    ),
    "atomic updates": (
        """Generate(5, k => GenerateLocal(8, i => (Int(xs[g][k][i]) * 70, Float32(i)))) >> Join
           >> ReduceByIndex(300, Add, 0) >> (bins => Generate(60, r =>
             GenerateLocal(5, i => bins[5 * r + i])) >> Join)""",
        lambda xs: counted(xs.reshape(3, -1).astype(int) * 70, np.tile(np.arange(8), (3, 5))),
    ),
}


def compiled(source, *inputs, device=None, machine=DESKTOP, kind=OpenCLTarget):
    target = kind(opencl_device(device), machine)
    return lift.parse(source).compile(*inputs, target=target, strategy="none")


@pytest.mark.parametrize("device", [None, "oclgrind"])
@pytest.mark.parametrize("name", CASES)
def test_right_and_free_of_races(name, device, capfd):
    body, truth = CASES[name]
    assert_array_equal(compiled(in_groups(body), XS, device=device)(XS), truth(XS))
    assert capfd.readouterr().err == ""


@pytest.mark.parametrize("name", CASES)
def test_the_same_programs_run_on_a_cpu(name):
    body, truth = CASES[name]
    assert_array_equal(lift.parse(in_groups(body)).compile(XS, target="c")(XS), truth(XS))


@pytest.mark.parametrize("name", CASES)
def test_groups_that_take_several_turns(name, capfd):
    body, truth = CASES[name]
    few = replace(DESKTOP, gpu=replace(DESKTOP.gpu, grid_shape=(2, 1, 1)))
    assert_array_equal(compiled(in_groups(body), XS, device="oclgrind", machine=few)(XS), truth(XS))
    assert capfd.readouterr().err == ""


@pytest.mark.parametrize(
    "name", ["a tile that the next round overwrites", "a tree", "the next tile, loaded ahead"]
)
def test_without_any_one_of_its_barriers_a_kernel_races(name, capfd):
    source = in_groups(CASES[name][0])
    count = compiled(source, XS, device="oclgrind").source.count("barrier(")
    assert count >= 2
    for dropped in range(count):

        class Spoilt(OpenCLTarget):
            def load(self, kernels, interface, dropped=dropped):
                found = list(re.finditer(r"barrier\(.*\);", kernels.source))[dropped]
                text = kernels.source[: found.start()] + kernels.source[found.end() :]
                return super().load(replace(kernels, source=text), interface)

        compiled(source, XS, device="oclgrind", kind=Spoilt)(XS)
        assert "data race" in capfd.readouterr().err


@pytest.mark.parametrize(("device", "count"), [(None, 2), ("oclgrind", 30)])
def test_random_groups(device, count, capfd):
    xs = whole_numbers(3, LENGTH, dtype=np.int32)
    for seed in range(round(count * SCALE)):
        source = group_program(seed)
        result = compiled(source, xs, device=device)(xs)
        assert_array_equal(result, lift.parse(source).interpret(xs), source)
        assert capfd.readouterr().err == "", source


@pytest.mark.parametrize("seed", [28, 89])
def test_barriers_that_pocl_gets_right_only_with_care(seed):
    source, xs = group_program(seed), whole_numbers(3, LENGTH, dtype=np.int32)
    assert_array_equal(compiled(source, xs)(xs), lift.parse(source).interpret(xs))


def test_what_each_work_item_keeps_to_itself_is_in_registers():
    source = compiled(
        in_groups(CASES["the next tile, loaded ahead"][0]), XS, device="oclgrind"
    ).source
    assert re.findall(r"^ *local .* (\w+)\[8\];", source, re.MULTILINE) == ["tile"]
    assert source.count("barrier(") == 2


@pytest.mark.parametrize("shape", [(7,), (3, 70), (2, 3, 5), (2, 3, 2, 5), (70_000, 1, 2)])
@pytest.mark.parametrize("loop", ["GenerateGlobal", "GenerateGroup"])
def test_grids_of_any_rank(loop, shape):
    names = "abcd"[: len(shape)]
    loops = "".join(f"{loop}({n}, {i} => " for n, i in zip(shape, names, strict=True))
    source = f"{loops}xs[{']['.join(names)}] + 1{')' * len(shape)}"
    xs = whole_numbers(*shape)
    assert_array_equal(compiled(source, xs)(xs), xs + 1)


def test_scratch_memory_is_bounded(monkeypatch, capfd):
    monkeypatch.setattr(work_groups, "_SCRATCH_BYTES", 8000)
    source = "GenerateGlobal(40, i => Generate(400, k => xs[i]) >> Scan(Add, 0) >> Reverse >> Sum)"
    xs = whole_numbers(40)
    kernel = compiled(source, xs, device="oclgrind")
    assert_array_equal(kernel(xs), xs * 200 * 401)
    assert kernel.stats.temporary_bytes <= 8000
    assert capfd.readouterr().err == ""


def test_a_bad_index_in_a_group_is_reported_and_no_barrier_diverges(capfd):
    body = """let a = GenerateLocal(8, i => xs[g][Int(xs[g][0][i])][i]) >> toLocal in
              GenerateLocal(8, i => a[7 - i])"""
    kernel, good = compiled(in_groups(body), XS, device="oclgrind"), np.ones_like(XS)
    bad = good.copy()
    bad[1, 0, 3] = 9
    with pytest.raises(lift.LiftError, match="index 9 is out of range for length 5"):
        kernel(bad)
    assert_array_equal(kernel(good), good[:, 0])
    assert capfd.readouterr().err == ""


@pytest.mark.parametrize("device", [None, "oclgrind"])
@pytest.mark.parametrize("row", ["g", "Int(xs[0][0][0])"], ids=["unchecked", "checked"])
def test_groups_leave_after_an_earlier_kernels_bad_index(row, device, capfd):
    source = f"""def f(k, xs) = let rows = xs[k[0]] in GenerateGroup(5, g =>
      let a = GenerateLocal(8, i => rows[{row}][i]) >> toLocal in
      GenerateLocal(8, i => a[7 - i]))"""
    xs, good = np.ones_like(XS), np.int32([1])
    kernel = compiled(source, good, xs, device=device)
    with pytest.raises(lift.LiftError, match="index 7 is out of range for length 3"):
        kernel(np.int32([7]), xs)
    assert_array_equal(kernel(good, xs), xs[1])
    assert capfd.readouterr().err == ""


def test_a_group_reads_nothing_of_an_empty_array(capfd):
    source = "def f(ks, xs) = GenerateGroup(2, g => GenerateLocal(8, i => xs[ks[g]][i]))"
    inputs = np.int32([0, 0]), np.zeros((0, 8), np.float32)
    with pytest.raises(lift.LiftError, match="index 0 is out of range for length 0"):
        compiled(source, *inputs, device="oclgrind")(*inputs)
    assert capfd.readouterr().err == ""


def test_many_work_items_report_a_bad_index_with_no_race(capfd):
    source = """def f(ks, xs) = let ys = GenerateGlobal(8, i => xs[i] + 1) in
      GenerateGlobal(300, i => ys[ks[i]])"""
    ks = np.full(300, 77, np.int32)
    with pytest.raises(lift.LiftError, match="index 77 is out of range for length 8"):
        compiled(source, ks, XS[0, 0], device="oclgrind")(ks, XS[0, 0])
    assert capfd.readouterr().err == ""


def test_tables_beyond_constant_memory_are_refused():
    source = f"def f(ks) = let t = {[7] * 16385} in GenerateGlobal(4, i => t[ks[i]])"
    with pytest.raises(lift.LiftError, match=r"65,540 bytes of constant memory.*has 65,536"):
        compiled(source, np.int32([1, 2, 3, 4]), device="oclgrind")


def test_local_memory_beyond_the_device_is_refused_before_a_build(monkeypatch):
    body = """let a = GenerateLocal(8, i => Generate(1200, k => k + i)) >> toLocal in
              GenerateLocal(8, i => a[7 - i][g])"""
    opencl_device("oclgrind")
    monkeypatch.setattr(Device, "build", lambda *_: pytest.fail("a GPU's compiler would refuse"))
    with pytest.raises(lift.LiftError, match=r"38,400 bytes of local memory.*32,768"):
        compiled(in_groups(body), XS, device="oclgrind")


def test_pocls_work_arounds_stay_out_of_a_gpus_source():
    source = in_groups(CASES["a tile that the next round overwrites"][0])
    assert compiled(source, XS).source == compiled(source, XS, device="oclgrind").source


def test_offsets_have_32_bits_only_where_they_fit():
    def source(rows):
        xs = np.broadcast_to(np.uint8(0), (rows, 2**15))
        program = lift.parse("GenerateGlobal(Length(xs), i => xs[i][1])")
        return program.emit(xs, target="cuda", strategy="none")

    assert "const int i " in source(2**15)
    assert "const long i " in source(2**16 + 1)


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("GenerateLocal(3, i => xs[i][0][0])", "must be inside a GenerateGroup"),
        (
            in_groups("GenerateLocal(2, i => Generate(2, k => GenerateLocal(2, j => 1)))"),
            "no other local",
        ),
        (in_groups("GenerateGlobal(2, i => 1)"), "GenerateGlobal can't be inside"),
        (in_groups("GenerateLocal(2000, i => i)"), "2,000 work-items.*allows 1,024"),
        (
            in_groups(
                "let a = GenerateLocal(8, i => Generate(2000, k => k)) >> toLocal in a[1][g]"
            ),
            "a toLocal needs 64,000 bytes of local memory, and a group has 49,152",
        ),
        (
            in_groups(
                "let a = GenerateLocal(8, i => i) >> toPrivate in GenerateLocal(8, i => a[7 - i])"
            ),
            "a can't be private",
        ),
        (
            in_groups("GenerateLocal(8, i => (i, 2)) >> ReduceByIndex(4, Mul, 1)"),
            "atomic updates can't do Mul",
        ),
    ],
)
def test_refusals(source, message):
    with pytest.raises(lift.LiftError, match=message):
        compiled(source, XS)


@pytest.mark.parametrize("target", ["opencl", "opencl-gpu", "cuda"])
def test_tables_may_be_named_like_built_in_functions(target, cuda):
    program = lift.parse(
        "def f(ks) = let step = [1, 5] in let min = [4, 2] in ks >> Map(k => step[k] * min[k])"
    )
    ks = np.int32([1, 0, 1])
    assert_array_equal(program.compile(ks, target=target)(ks), [10, 4, 10])


@pytest.mark.parametrize("target", ["c", "opencl-gpu"])
def test_names_that_kernels_use_for_their_own_number(target):
    program = lift.parse("""def f(item, worker) = GenerateGroup(3, g =>
      let a = GenerateLocal(8, i => item[i] + worker[g]) in GenerateLocal(4, i => a[2 * i]))""")
    inputs = XS[0, 0], XS[1, 0]
    kernel = program.compile(*inputs, target=target, strategy="none")
    assert_array_equal(kernel(*inputs), XS[0, 0, ::2] + XS[1, 0, :3, None])
    assert ("worker_1" in kernel.source) == (target == "c")
