"""`lift advise`. Kernels really run, but the peaks and the times that it sees are given."""

import json
import re
import shlex
import sys
from pathlib import Path
from xml.etree import ElementTree

import pytest
from given_peaks import GPU_PEAKS, give
from gpu.conftest import cuda, nvrtc  # noqa: F401 - fixtures

given = pytest.fixture(give, autouse=True)

GEMM = "gemm.lift --size M=96 --size N=128 --size K=160"
PRODUCT = 2 * 96 * 128 * 160


def test_a_plain_product_is_explained_and_its_rewrites_can_be_used(lift):
    out = lift(f"advise {GEMM} --target c --strategy none --save-plan better.json").out
    assert re.search(r"result +1 +2 ms +3\.93 M +193 k .* a dependency chain", out)
    assert "one core of 2 and no vectors" in out
    assert "20 times as fast" in out
    calls = re.findall(r"^ {7}(\S.*)$", out, re.M)
    assert {"vectorise", "register-tile"} <= {call.partition("(")[0] for call in calls}
    assert len(json.loads(Path("better.json").read_text())["steps"]) == len(calls)
    lift(f"run {GEMM} --random --target c --plan better.json --check")
    assert "GenerateVec" in lift(f"rewrite {GEMM} {shlex.join(calls)}").out


def test_rewrites_that_turn_out_slower_are_not_advised(lift, given):
    given["calls"] = [2e-3, 4e-3]
    outcome = lift(f"advise {GEMM} --target c --strategy none --json")
    assert not any(remedy["rewrites"] for remedy in outcome.json["remedies"])
    assert "tried, with no gain" in outcome.err


def test_a_kernel_at_the_roof_needs_nothing(lift, given):
    given["launch"] = PRODUCT / 170e9
    out = lift(f"advise {GEMM} --target c").out
    assert "result is at the roof, limited by compute" in out
    assert "lift tune" not in out
    assert given["measured"] == 0


def test_peaks_are_measured_again_on_request_or_when_beaten(lift, given):
    lift(f"advise {GEMM} --target c --remeasure")
    given["launch"] = PRODUCT / 400e9
    assert "beats the roof" in lift(f"advise {GEMM} --target c").err
    assert given["measured"] == 2


@pytest.mark.parametrize("target", ["c", "opencl", "opencl-gpu", "cuda"])
def test_the_launches_of_a_host_loop_are_all_counted(lift, given, target, request):
    if target == "cuda":
        request.getfixturevalue("cuda")
        given["peaks"] = GPU_PEAKS
    program = """def f(xs: [N]Float32, n: Int) =
      let größe = xs >> Iterate(n, ys => GeneratePar(N, i => 2 * ys[i])) in größe"""
    line = f"advise p.lift --size N=500 n=6 --strategy none --target {target} --json"
    given["launch"] = 21e-6
    report = lift(line, program=program).json
    working = [kernel for kernel in report["kernels"] if kernel["operations"]]
    assert sum(kernel["launches"] for kernel in working) == 6
    assert sum(kernel["operations"] for kernel in working) == 6 * 500
    assert {(k["name"].split()[0], k["bottleneck"]) for k in working} == {("größe", "launch")}


def test_loops_on_data_and_exactness_are_spoken_of(lift):
    out = lift("advise mandelbrot.lift --size W=40 --size H=9 limit=9 --target c").out
    assert "≥" in out
    assert "lengths depend on data" in out
    assert "drop --exact" in lift("advise dot.lift --size N=2000000 --exact --target c").out


def test_an_empty_program_has_an_empty_table_and_picture(lift):
    pytest.importorskip("matplotlib")
    assert "no kernel" in lift("advise scal.lift --size N=0 --target c -o empty.png").out
    assert Path("empty.png").read_bytes().startswith(b"\x89PNG")


def test_the_picture_names_the_kernels_and_the_roofs(lift):
    matplotlib = pytest.importorskip("matplotlib")
    with matplotlib.rc_context({"svg.fonttype": "none"}):
        lift(f"advise {GEMM} --target c --plot roof.svg")
    texts = {*ElementTree.parse("roof.svg").getroot().itertext()}
    assert {"result", "Float32: 200 Gop/s", "memory: 20 GB/s"} <= texts


def test_a_picture_that_cannot_be_made_is_refused_before_the_work(lift, monkeypatch):
    assert ".png, .svg or .pdf" in lift("advise gemm.lift --plot roof.gif", 1).err
    lift("advise gemm.lift --plot nowhere/roof.png", 1)
    monkeypatch.setitem(sys.modules, "matplotlib.figure", None)
    assert "[plot]" in lift("advise gemm.lift --plot roof.png", 1).err


def test_an_accelerator_is_judged_from_its_simulator(lift):
    line = "gemm.lift --size M=256 --size N=256 --size K=256 --target tpu --json"
    simulated, report = lift(f"run {line} --random").json["report"], lift(f"advise {line}").json
    # The published peak: 256 × 256 multiply-adds in each cycle, at 700 MHz.
    assert report["peaks"]["arithmetic"] == {"products": 2 * 256 * 256 * 700e6}
    (call,) = report["kernels"]
    assert (call["operations"], call["seconds"]) == (2 * 256**3, simulated["seconds"])
    assert call["bottleneck"] == "host"
    assert "spare the host its conversions" in report["remedies"][-1]["aim"]
    assert "off the host" in lift(f"advise {GEMM} --target simple --strategy none").out
    (call,) = lift(
        "advise dense.lift --shape W=256x256 --shape B=256 --shape X=256 --target simple --json"
    ).json["kernels"]
    assert (call["bottleneck"], call["bytes"]) == ("memory", 4 * 256 * (256 + 2))


def test_an_accelerator_s_plan_gets_back_the_double_buffers_that_it_lacks(lift):
    line = f"{GEMM} --target gemmini"
    lift(f"derive {line} --save-plan plan.json")
    plan = json.loads(Path("plan.json").read_text())
    plan["steps"] = [step for step in plan["steps"] if step["rule"] != "double-buffer"]
    Path("plan.json").write_text(json.dumps(plan))
    report = lift(f"advise {line} --plan plan.json --save-plan better.json --json").json
    assert report["remedies"][0]["rewrites"][0].startswith("double-buffer(")
    better = lift(f"run {line} --random --plan better.json --json").json["report"]
    assert better["seconds"] == report["improved_seconds"] < report["seconds"]


@pytest.mark.parametrize(
    ("body", "options", "reason", "culprit"),
    [
        ("Reduce((a, x) => a * a + x, 0)", "", "its step is not Add", "a * a + x"),
        ("Reduce((a, x) => a + x * x, 0)", "--exact", "would change its rounding", "a + x * x"),
        ("Scan((a, x) => Sqrt(a + x), 0)", "", "needs the result of the one before", "Scan("),
        ("Map(x => ([x, 2, x] >> Scan(Sub, 1))[2] * x)", "", "an array, with Scan", "Scan("),
        ("Map(x => x * x + 1)", "", None, None),
    ],
)
def test_what_keeps_a_hot_loop_scalar_is_shown_at_its_place(lift, body, options, reason, culprit):
    line = f"  xs >> {body}"
    Path("f.lift").write_text(f"def f(xs: [N]Float32) =\n{line}\n")
    arguments = f"f.lift --size N=100000 --target c {options}"
    loops = lift(f"derive {arguments} --json").json["scalar_loops"]
    assert [reason in loop["reason"] for loop in loops] == [True] * bool(reason)
    if reason:
        column = line.index(culprit) + 1
        assert [loops[0][key] for key in ("file", "line", "column")] == ["f.lift", 2, column]
        shown = f"f.lift:2:{column}: {loops[0]['reason']}"
        commands = ["derive", "derive --summary", *["advise"] * bool(options)]
        assert all(shown in lift(f"{command} {arguments}").out for command in commands)


def test_the_remainder_beside_a_vector_is_not_called_a_scalar_loop(lift):
    row = "Concat(GenerateVec(4, j => A[i][j]), Generate(3, j => A[i][j + 4]))"
    Path("f.lift").write_text(
        f"def f(A: [N][7]Float32) = let t = Generate(N, i => {row}) in (t, 1)"
    )
    report = lift("derive f.lift --size N=100000 --target c --strategy none --json").json
    assert report["scalar_loops"] == []
