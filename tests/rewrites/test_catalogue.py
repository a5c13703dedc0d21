"""What built-in rules give, to the letter, and why they refuse. The verifier checks them all."""

from __future__ import annotations

import re
from typing import Any

import pytest
from rewriting import assert_keeps_the_meaning, assert_same, body_of, derivation_of, inputs_for

import lift
from lift.ir.errors import InputError, RewriteError
from lift.ir.interpreter import interpret
from lift.rewrites.catalogue import Catalogue
from lift.rewrites.derivation import Derivation, Site
from lift.rewrites.rule import LEVELS
from lift.strategies import Strategy, apply

HEAD = "def f(xs: [12]Int, ys: [12]Int, v: [4]Int, A: [3][4]Int, B: [5][4]Int, fs: [12]Float32) ="
PRODUCT = "Generate(3, i => Generate(5, j => Fold(4, 0, (a, k) => a + A[i][k] * B[j][k])))"
SUM = "Fold(12, 5, (a, k) => a + xs[k])"
LOOP = "Generate(12, i => xs[i] + i)"
CONVOLUTION = (
    "let G = B >> Map2D(Float32) in Generate(3, y => Generate(2, x => "
    "Fold(9, 0, (s, k) => s + G[y + k / 3][x + k % 3] * Float32(xs[k]))))"
)

Case = tuple[str, dict[str, Any], str, str]


def in_group(body: str) -> str:
    return f"GenerateGroup(1, g => {body})"


CASES: list[Case] = [
    ("sum", {}, "xs >> Reduce(Add, 0)", "xs >> Sum"),
    ("dot", {}, "Zip(xs, ys) >> Map(Mul) >> Reduce(0, Add)", "Dot(xs, ys)"),
    ("vv-add", {}, "Zip(xs, ys) >> Map((a, b) => a + b)", "VVAdd(xs, ys)"),
    ("vv-mul", {}, "Zip(xs, ys) >> Map(ScalarMul)", "VVMul(xs, ys)"),
    ("gemv", {}, "A >> Map(row => VVMul(row, v) >> Reduce(Add, 0))", "MVMul(A, v)"),
    ("gemv", {}, "A >> Map(row => Dot(v, row))", "MVMul(A, v)"),
    ("gemv", {}, "A >> Map(row => Zip(v, row) >> Map((a, b) => b * a) >> Sum)", "MVMul(A, v)"),
    ("gemm", {}, "A >> Map(a => B >> Map(b => Dot(a, b)))", "MMMul(A, B)"),
    ("gemm", {}, "A >> Map(a => MVMul(B, a))", "MMMul(A, B)"),
    ("vv-sub", {}, "Zip(xs, ys) >> Map(Sub)", "VVSub(xs, ys)"),
    ("relu", {}, "Max(xs[0], 0)", "Relu(xs[0])"),
    ("vv-relu", {}, "xs >> Map(Relu)", "xs >> VVRelu"),
    ("vv-tanh", {}, "fs >> Map(x => 0 * x) >> Map(Tanh)", "fs >> Map(x => 0.0 * x) >> VVTanh"),
    ("vv-sigmoid", {}, "fs >> Map(x => 0 * x) >> Map(Sigmoid)",
     "fs >> Map(x => 0.0 * x) >> VVSigmoid"),
    ("mv-add", {}, "A >> Map(row => VVAdd(row, v))", "MVAdd(A, v)"),
    ("mm-add", {}, "Zip(A, Take(3, B)) >> Map(VVAdd)", "MMAdd(A, B >> Take(3))"),
    ("commute", {}, "xs[0] + ys[0]", "ys[0] + xs[0]"),
    ("commute", {}, "Dot(xs, ys)", "Dot(ys, xs)"),
    ("zip-map-fission", {}, "Zip(xs, ys) >> Map((a, b) => b - Abs(a))",
     "Zip(xs >> Map(Abs), ys) >> Map((y, b) => b - y)"),
    ("zip-map-fission", {}, "Zip(xs >> Map(Abs), ys) >> Map((a, b) => a * b - a)",
     "let as = xs >> Map(Abs) in Zip(Zip(as, ys) >> Map(Mul), as) >> Map(Sub)"),
    ("zip-map-fission", {}, "Zip(xs, ys) >> Map((a, b) => let t = Abs(b) in t * t - a)",
     "Zip(xs, ys >> Map(Abs)) >> Map((a, t) => t * t - a)"),
    ("unfold", {}, "Dot(xs, ys)", "Zip(xs, ys) >> Map(Mul) >> Reduce(Add, 0)"),
    ("unfold", {}, "MVMul(A, v >> Map(Abs))",
     "let v2 = v >> Map(Abs) in A >> Map(row => Dot(row, v2))"),
    ("map-fusion", {}, "xs >> Map(Abs) >> Map(x => x + 1)", "xs >> Map(x => Abs(x) + 1)"),
    ("map-fission", {}, "xs >> Map(x => Abs(x) + 1)", "xs >> Map(Abs) >> Map(x => x + 1)"),
    ("map-identity", {}, "xs >> Map(x => x) >> Reverse", "xs >> Reverse"),
    ("split-join", {"n": 4}, "xs >> Map(Abs)", "xs >> Split(4) >> Map(Map(Abs)) >> Join"),
    ("map-interchange", {}, "xs >> Map(x => v >> Map(y => x - y))",
     "v >> Map(y => xs >> Map(x => x - y)) >> Transpose"),
    ("map-reduce-fusion", {}, "xs >> Map(Abs) >> Reduce(Sub, 1)",
     "xs >> Reduce((acc, x) => acc - Abs(x), 1)"),
    ("partial-reduce", {"n": 4}, "xs >> Reduce(Add, 5)",
     "xs >> Split(4) >> Map(chunk => chunk >> Drop(1) >> Reduce(Add, chunk[0])) >> Reduce(Add, 5)"),
    ("partial-reduce", {"n": 3}, "xs >> Reduce((a, b) => b, 5)",
     "xs >> Split(3) >> Map(chunk => chunk >> Drop(1) >> Reduce((a, b) => b, chunk[0])) "
     ">> Reduce((a, b) => b, 5)"),
    ("tree-reduce", {}, "xs >> Reduce((a, b) => a + b + 1, 5)",
     "xs >> Split(2) >> Map(pair => pair[0] + pair[1] + 1) >> Reduce((a, b) => a + b + 1, 5)"),
    ("reduce-reverse", {}, "xs >> Reverse >> Reduce(Max, 0)", "xs >> Reduce(Max, 0)"),
    ("reduce-join", {}, "A >> Join >> Reduce(Sub, 1)",
     "A >> Reduce((acc, row) => row >> Reduce(Sub, acc), 1)"),
    ("extract-initialiser", {}, "xs >> Reduce(Mul, 5)", "5 * (xs >> Reduce(Mul, 1))"),
    ("inline-let", {}, "let t = xs >> Map(Abs) in Zip(t, t)",
     "Zip(xs >> Map(Abs), xs >> Map(Abs))"),
    ("inline-let", {"name": "a"}, "let a = xs[0] in let b = a + a in b * b",
     "let b = xs[0] + xs[0] in b * b"),
    ("zip-map-left", {}, "Zip(xs >> Map(Abs), ys)", "Zip(xs, ys) >> Map((x, y) => (Abs(x), y))"),
    ("zip-map-right", {}, "Zip(xs, ys >> Map(Abs))", "Zip(xs, ys) >> Map((x, y) => (x, Abs(y)))"),
    ("zip-swap", {}, "Zip(xs, ys) >> Map(Sub)", "Zip(ys, xs) >> Map((y, x) => x - y)"),
    ("zip-same", {}, "Zip(xs, xs)", "xs >> Map(x => (x, x))"),
    ("zip-unzip", {}, "Zip(xs, fs) >> Unzip", "(xs, fs)"),
    ("zip-split", {}, "Zip(xs, ys) >> Split(3)", "Zip(xs >> Split(3), ys >> Split(3)) >> Map(Zip)"),
    ("transpose-transpose", {}, "A >> Transpose >> Transpose", "A"),
    ("transpose-map", {}, "A >> Map(Map(Abs)) >> Transpose", "A >> Transpose >> Map(Map(Abs))"),
    ("reverse-reverse", {}, "xs >> Reverse >> Reverse", "xs"),
    ("join-split", {}, "xs >> Split(3) >> Join", "xs"),
    ("split-rows", {}, "A >> Join >> Split(4)", "A"),
    ("map-join", {}, "A >> Join >> Map(Abs)", "A >> Map(Map(Abs)) >> Join"),
    ("split-map", {}, "xs >> Map(Abs) >> Split(3)", "xs >> Split(3) >> Map(Map(Abs))"),
    ("slide-map", {}, "xs >> Map(Abs) >> Slide(3, 2)", "xs >> Slide(3, 2) >> Map(Map(Abs))"),
    ("slide-split", {}, "xs >> Slide(3, 3)", "xs >> Split(3)"),
    ("slide-tiles", {"n": 5}, "xs >> Slide(3, 1)", "xs >> Slide(7, 5) >> Map(Slide(3, 1)) >> Join"),
    ("pad-pad", {}, "xs >> Pad(1, 2, Clamp) >> Pad(3, 0, Clamp)", "xs >> Pad(4, 2, Clamp)"),
    ("pad-nothing", {}, "xs >> Pad(0, 0, Mirror)", "xs"),
    ("pad-nothing", {}, "xs >> Pad(0, 0, 7)", "xs"),
    ("map-pad", {}, "xs >> Pad(1, 2, Wrap) >> Map(Abs)", "xs >> Map(Abs) >> Pad(1, 2, Wrap)"),
    ("index-form", {}, "A >> Transpose >> Map(Sum)",
     "let result = Generate(4, i => Fold(3, 0, (acc, k) => acc + A[k][i])) in result"),
    ("index-form", {}, "xs >> Pad(1, 0, Clamp) >> Reverse",
     "let result = Generate(13, i => xs[Max(11 - i, 0)]) in result"),
    ("fuse", {"arrays": "t"}, "let t = Generate(12, i => Abs(xs[i])) in t >> Map(x => x + 1)",
     "let result = Generate(12, i => Abs(xs[i]) + 1) in result"),
    ("distribute", {}, "Generate(12, i => let x = xs[i] + 1 in x * x)",
     "let x_all = Generate(12, i_x => xs[i_x] + 1) in Generate(12, i => x_all[i] * x_all[i])"),
    ("split", {"by": 4}, LOOP,
     "Generate(3, i_outer => Generate(4, i => xs[4 * i_outer + i] + (4 * i_outer + i))) >> Join"),
    ("split", {"by": 5, "outer": "o"}, "Generate(12, i => xs[i])",
     "Generate(3, o => Generate(5, i => xs[Min(5 * o + i, 11)])) >> Join >> Take(12)"),
    ("split", {"by": 5, "outer": "o"}, "Fold(12, 1, (a, k) => xs[k] - a)",
     "Fold(3, 1, (acc, o) => Fold(Min(12 - 5 * o, 5), acc, (a, k) => xs[5 * o + k] - a))"),
    ("peel", {"first": 2}, LOOP,
     "Concat(Generate(2, i => xs[i] + i), Generate(10, i_rest => xs[i_rest + 2] + (i_rest + 2)))"),
    ("split-ends", {"by": 4, "after": 1}, "Generate(9, i => xs[Min(i + 1, 8)])",
     "Concat(Generate(2, i_tile => Generate(4, i => xs[4 * i_tile + i + 1])) >> Join, "
     "Generate(1, i_last_tile => Generate(4, i_last => "
     "xs[Min(i_last + 6 - 4 * i_last_tile, 8)])) "
     ">> Reverse >> Join >> Reverse >> Take(1) >> Reverse)"),
    ("collapse", {}, "Generate(3, i => Generate(4, j => A[i][j]))",
     "Generate(12, j => A[j / 4][j % 4]) >> Split(4)"),
    ("interchange", {}, "Generate(3, i => Generate(4, j => A[i][j]))",
     "Generate(4, j => Generate(3, i => A[i][j])) >> Transpose"),
    ("interchange", {"order": "k,i,j"},
     "Generate(3, i => Generate(5, j => Generate(4, k => A[i][k] - B[j][k])))",
     "Generate(4, k => Generate(3, i => Generate(5, j => A[i][k] - B[j][k]))) "
     ">> Transpose >> Map(Transpose)"),
    ("partial-fold", {"by": 4, "outer": "o"}, SUM,
     "Fold(3, 5, (acc, o) => acc + Fold(4, 0, (a, k) => a + xs[4 * o + k]))"),
    ("share-accumulator", {}, "Fold(3, 5, (a, i) => a + Fold(4, 0, (b, k) => b + A[i][k]))",
     "Fold(3, 5, (acc, i) => Fold(4, acc, (b, k) => b + A[i][k]))"),
    ("interchange-folds", {}, "Fold(3, 5, (a, i) => Fold(4, a, (b, k) => b + A[i][k]))",
     "Fold(4, 5, (acc, k) => acc + Fold(3, 0, (acc2, i) => acc2 + A[i][k]))"),
    ("pair-products", {"fold": "k"},
     "let a = v >> Map(Int8) in Generate(2, i => Fold(4, i, (s, k) => s + Int(a[k]) * Int(a[k])))",
     "let a = v >> Map(Int8) in let a_pairs = Generate(2, a_i => "
     "BitOr(BitAnd(Int(a[2 * a_i]), 65535), Int(a[2 * a_i + 1]) * 65536)) in "
     "let a_pairs2 = Generate(2, a_i2 => "
     "BitOr(BitAnd(Int(a[2 * a_i2]), 65535), Int(a[2 * a_i2 + 1]) * 65536)) in "
     "Generate(2, i => Fold(2, i, (acc, k) => acc + PairDot(a_pairs[k], a_pairs2[k])))"),
    ("relayout", {"arrays": "t", "dimension": 0},
     "let t = Generate(3, i => Generate(4, j => A[i][j] + i)) in Generate(3, p => t[p][p + 1])",
     "let t = Generate(4, j => Generate(3, i => A[i][j] + i)) in Generate(3, p => t[p + 1][p])"),
    ("precompute", {"arrays": "A"},
     "Generate(3, i => Generate(12, j => xs[j] * A[i][0] * (A[i][1] + 1)))",
     "let known = Generate(3, i_known => A[i_known][1] + 1) in "
     "Generate(3, i => Generate(12, j => xs[j] * A[i][0] * known[i]))"),
    ("fold-constants", {"arrays": "A"}, "Generate(3, i => Generate(12, j => A[i][0] * 7 + xs[j]))",
     "let known = Generate(3, i_known => A[i_known][0] * 7) in "
     "Generate(3, i => Generate(12, j => known[i] + xs[j]))"),
    ("split-accumulator", {"ways": 5}, SUM,
     "let parts = Generate(5, k_way => Fold(2, 0, (acc, k) => acc + xs[5 * k + k_way])) in "
     "Fold(2, Fold(5, 5, (acc, k_part) => acc + parts[k_part]), "
     "(acc, k_rest) => acc + xs[k_rest + 10])"),
    ("fold-fission", {}, SUM,
     "let parts = Generate(12, k => xs[k]) in Fold(12, 5, (acc, k_part) => acc + parts[k_part])"),
    ("fold-chunks", {"by": 5}, "Fold(12, 5, (a, k) => if xs[k] != 0 then xs[k] else a)",
     "let parts = Generate(2, chunk => Fold(4, xs[5 * chunk], "
     "(acc, k2) => if xs[5 * chunk + k2 + 1] != 0 then xs[5 * chunk + k2 + 1] else acc)) in "
     "Fold(2, Fold(2, 5, (acc, k3) => let x = parts[k3] in if x != 0 then x else acc), "
     "(acc, k4) => if xs[k4 + 10] != 0 then xs[k4 + 10] else acc)"),
    ("fold-lanes", {"ways": 4}, "Fold(12, (5, 1), ((a, b), k) => (a + xs[k], b * ys[k]))",
     "let parts = Generate(4, way => Fold(3, (0, 1), "
     "((a, b), k2) => (a + xs[4 * k2 + way], b * ys[4 * k2 + way]))) in Fold(4, (5, 1), "
     "((acc0, acc1), k3) => (acc0 + Field(0, parts[k3]), acc1 * Field(1, parts[k3])))"),
    ("scan-chunks", {"by": 5}, "xs >> Scan(Add, 5)",
     "let totals = Generate(2, chunk => Fold(5, 0, (acc, k) => acc + xs[5 * chunk + k])) in "
     "let ends = totals >> Scan(Add, 5) in "
     "Generate(3, chunk2 => (xs >> Pad(0, 3, Clamp) >> Split(5))[chunk2] "
     ">> Scan(Add, if chunk2 == 0 then 5 else ends[Max(chunk2 - 1, 0)])) >> Join >> Take(12)"),
    ("private-bins", {"by": 6}, "Generate(12, i => (xs[i], ys[i])) >> ReduceByIndex(3, Add, 5)",
     "let parts = Generate(2, chunk => Generate(6, i2 => (xs[6 * chunk + i2], ys[6 * chunk + i2])) "
     ">> ReduceByIndex(3, Add, 0)) in "
     "Generate(3, bin => Fold(2, 5, (acc, k) => acc + parts[k][bin]))"),
    ("register-tile", {}, "Generate(3, i => Abs(Fold(4, 1, (a, k) => A[i][k] - a)))",
     "let tile = Fold(4, Generate(3, i_start => 1), "
     "(acc, k) => Generate(3, i => A[i][k] - acc[i])) in Generate(3, i_end => Abs(tile[i_end]))"),
    ("fold-elements", {}, "Fold(3, v, (a, k) => Generate(4, j => A[k][j] - a[j]))",
     "Generate(4, j => Fold(3, v[j], (acc, k) => A[k][j] - acc))"),
    ("transpose-tile", {"array": "A"}, "Generate(2, i => GenerateVec(2, j => A[j][i] + i))",
     "let block = GenerateUnroll(2, row => GenerateVec(2, lane => A[row][lane])) in "
     "let block2 = GenerateUnroll(2, row2 => GenerateVec(2, lane2 => block[lane2][row2])) in "
     "GenerateUnroll(2, i => GenerateVec(2, j => block2[i][j] + i))"),
    ("compute-at", {"array": "t", "loop": "o"},
     "let t = Generate(12, i => xs[i] * i) in Generate(5, o => t[2 * o] + t[2 * o + 3])",
     "Generate(5, o => let t_part = Generate(4, i2 => xs[2 * o + i2] * (2 * o + i2)) in "
     "t_part[0] + t_part[3])"),
    ("map-chunks", {"array": "t", "loop": "o"},
     "let t = Generate(3, c => Generate(4, j => xs[4 * c + j] * j)) >> Join in "
     "Generate(12, o => t[o] + o)",
     "Generate(3, chunk => let t_part2 = Generate(4, j2 => xs[4 * chunk + j2] * j2) in "
     "Generate(4, j3 => t_part2[j3] + (4 * chunk + j3))) >> Join"),
    ("unclamp", {},
     "Generate(3, o => let t = Generate(5, r => xs[Min(5 * o + r, 11)]) in Generate(5, i => "
     "t[Min(5 * o + i, 11) - 5 * o] * xs[Min(5 * o + i, 11)])) >> Join >> Take(12)",
     "Generate(3, o => let t = Generate(5, r => xs[Min(5 * o + r, 11)]) in Generate(5, i => "
     "t[i] * xs[Min(5 * o + i, 11)])) >> Join >> Take(12)"),
    ("slide-window", {"arrays": "t"},
     "Generate(5, o => let t = Generate(4, r => Abs(xs[2 * o + r])) in t[0] - t[3])",
     "Sweep(5, Generate(2, r2 => Abs(xs[r2])), (kept, o) => "
     "let t = Concat(kept, Generate(2, r => Abs(xs[2 * o + r + 2]))) in "
     "(t >> Drop(2), t[0] - t[3]))"),
    ("merge", {"arrays": "a,b"},
     "let a = Generate(12, i => xs[i] + 1) in let b = Generate(12, j => xs[j] * 2) in (b, a)",
     "let (a, b) = Generate(12, i => (xs[i] + 1, xs[i] * 2)) >> Unzip in (b, a)"),
    ("to-global", {}, "xs >> Map(Abs)", "xs >> Map(Abs) >> toGlobal"),
    ("sink-loop", {}, "Generate(3, i => A[i] >> Scan(Sub, v[i]))",
     "let scan_all = Generate(4, j2 => Generate(3, i_lane3 => A[i_lane3][j2])) >> Scan("
     "(x, y) => Generate(3, i_lane => x[i_lane] - y[i_lane]), Generate(3, i_lane2 => v[i_lane2])) "
     "in Generate(3, i => Generate(4, j => scan_all[j][i]))"),
    ("drop-copy", {"array": "u"},
     "let t = xs >> Scan(Add, 0) in let u = Generate(12, i => t[i]) in (u, ys)",
     "let t = xs >> Scan(Add, 0) in (t, ys)"),
    ("to-local", {}, "xs >> Map(Abs)", "xs >> Map(Abs) >> toLocal"),
    ("to-private", {}, "xs >> Map(Abs)", "xs >> Map(Abs) >> toPrivate"),
    ("to-chip", {}, "xs >> Map(Abs)", "xs >> toChip >> Map(Abs)"),
    ("to-dram", {}, "xs >> Map(Abs)", "xs >> Map(Abs) >> toDram"),
    ("drop-store", {}, 'xs >> toMemory("L0A") >> Map(Abs)', "xs >> Map(Abs)"),
    ("pack", {"array": "A"}, "Generate(4, j => Fold(3, 0, (a, k) => a + A[k][j]))",
     "let A_packed = Generate(4, j_A => Generate(3, k_A => A[k_A][j_A])) >> toPrivate in "
     "Generate(4, j => Fold(3, 0, (a, k) => a + A_packed[j][k]))"),
    ("parallelise", {}, LOOP, "GeneratePar(12, i => xs[i] + i)"),
    ("expand-rows", {}, "Generate(3, i => let s = v[i] in if s > 0 then A[i] else B[2 * i])",
     "Generate(3, i => Generate(4, column => "
     "let s = v[i] in if s > 0 then A[i][column] else B[2 * i][column]))"),
    ("collapse-folds", {}, "Fold(3, 5, (a, i) => Fold(4, a, (b, k) => A[i][k] - b))",
     "Fold(12, 5, (acc, i) => A[i / 4][i % 4] - acc)"),
    ("spread-fold", {"by": 3}, "Generate(3, i => Abs(Fold(4, 5, (a, k) => a + A[i][k])))",
     "let parts = Generate(2, chunk => Generate(3, i2 => "
     "Fold(Min(4 - 3 * chunk, 3), 0, (acc, k2) => acc + A[i2][3 * chunk + k2]))) in "
     "Generate(3, i => Abs(Fold(2, 5, (acc, k3) => acc + parts[k3][i])))"),
    ("one-group", {}, SUM, f"GenerateGroup(1, group => {SUM})[0]"),
    ("group-reduce", {"items": 4}, in_group(SUM), in_group(
     "let parts = GenerateLocal(4, worker => Fold(3, 0, (acc, k2) => acc + xs[4 * k2 + worker])) "
     ">> toLocal in let total = FoldUnroll(3, parts[0], (acc, branch) => "
     "let part = parts[branch + 1] in acc + part) in 5 + total")),
    ("group-scan", {"items": 2}, in_group("Generate(2, i => v[i]) >> Scan(Add, 5)"), in_group(
     "let loaded = GenerateLocal(2, worker => v[worker]) >> toLocal in "
     "let runs = GenerateLocal(2, worker2 => Generate(1, first => loaded[worker2])) >> toLocal in "
     "GenerateLocal(2, worker3 => "
     "let b = if worker3 < 1 then runs[worker3][0] else runs[0][0] + runs[worker3][0] in 5 + b)")),
    ("atomic-bins", {"items": 4},
     in_group("Generate(12, i => (xs[i], 1)) >> ReduceByIndex(3, Add, 5)"), in_group(
     "GenerateLocal(4, worker => GenerateUnroll(3, round => "
     "let pair = (xs[4 * round + worker], 1) in (Field(0, pair), Field(1, pair)))) "
     ">> Join >> ReduceByIndex(3, Add, 5)")),
    ("stage-local", {"array": "A"},
     in_group("Fold(2, v, (a, k) => GenerateLocal(4, i => a[i] + A[k][i]))"), in_group(
     "let A_tile = GenerateLocal(4, worker => GenerateUnroll(2, round => A[round][worker])) "
     ">> Transpose >> Join >> Split(4) >> toLocal in "
     "Fold(2, v, (a, k) => GenerateLocal(4, i => a[i] + A_tile[k][i]))")),
    ("pad-local", {}, in_group("A >> toLocal"), in_group("A >> toLocalPadded(1)")),
    ("prefetch", {},
     in_group("Fold(3, 0, (a, k) => "
              "let t = GenerateLocal(4, i => A[k][i]) >> toLocal in t[1] - a)"),
     in_group(
     "Field(1, Fold(3, (GenerateLocal(4, i2 => A[0][i2]), 0), ((state0, state1), k) => "
     "let t = GenerateLocal(4, i => state0[i]) >> toLocal in "
     "(GenerateLocal(4, i3 => A[Min(k + 1, 2)][i3]), t[1] - state1)))")),
    ("map-global", {}, LOOP, "GenerateGlobal(12, i => xs[i] + i)"),
    ("map-group", {}, LOOP, "GenerateGroup(12, i => xs[i] + i)"),
    ("map-local", {}, "GenerateGroup(3, i => Generate(4, j => A[i][j] + j))",
     "GenerateGroup(3, i => GenerateLocal(4, j => A[i][j] + j))"),
    ("im2col", {}, "Generate(9, x => Fold(4, 0, (s, a) => s + xs[x + a] * v[a]))",
     "let result_columns = Generate(9, position => Generate(4, tap => xs[position + tap])) "
     ">> toDram in "
     "let result = Generate(9, x => Fold(4, 0, (s, a) => s + result_columns[x][a] * v[a])) "
     "in result"),
    ("spread-table", {},
     "Generate(2, i => let s = Dot(v, v) in let t = [s + 1, 2 * s] in t[1 - i])",
     "let s = Dot(v, v) in [2 * s, s + 1]"),
    ("vectorise", {}, "Generate(4, i => v[i] + i)", "GenerateVec(4, i => v[i] + i)"),
    ("unroll", {}, LOOP, "GenerateUnroll(12, i => xs[i] + i)"),
    ("unroll", {}, SUM, "FoldUnroll(12, 5, (a, k) => a + xs[k])"),
]  # fmt: skip

INEXACT: list[Case] = [
    (
        "separate",
        {},
        "let G = A >> Map2D(Float32) in Generate(2, y => Generate(2, x => "
        "Fold(2, 1, (s, a) => s + Fold(3, 0, (t, b) => t + G[y + a][x + b]))))",
        "let rows =",
    ),
    ("polynomials", {}, "GenerateVec(4, i => Exp(fs[i]))", "FromBits("),
    ("cascade-sums", {"by": 3}, "fs >> Scan((s, x) => s - x, 0)", "Sweep("),
    ("winograd", {"tile": 2}, CONVOLUTION, "let result_tiles ="),
    ("fft", {"tile": 4}, CONVOLUTION, "let result_tiles_rows ="),
]
"""Their outcomes are too long to spell out, so each case has a part of its own."""

REFUSALS: list[Case] = [
    ("polynomials", {}, "Generate(4, i => Exp(fs[i]))", "no vector loop has"),
    ("cascade-sums", {"by": 3}, "fs >> Scan((s, x) => Max(s + x, 0), 0)", "no sum of floats"),
    ("sum", {}, "xs >> Reduce(Add, 1)", "nothing matches"),
    ("gemv", {}, "A >> Map(row => VVMul(row, row) >> Reduce(Add, 0))", "nothing matches"),
    ("gemv", {}, "A >> Map(row => VVMul(row, v) >> Reduce(Add, 1))", "nothing matches"),
    ("gemv", {}, "A >> Map(row => VVMul(row, v) >> Reduce((a, b) => a + a, 0))", "nothing matches"),
    ("gemv", {}, "A >> Map(row => Zip(row, v) >> Map((a, b) => a * a) >> Sum)", "nothing matches"),
    ("gemv", {}, "A >> Take(0) >> Map(row => Dot(row, B[xs[0]]))", "it would evaluate B[xs[0]]"),
    ("gemm", {}, "A >> Map(a => MVMul([a, a], a))", "nothing matches"),
    ("commute", {}, "xs[0] - ys[0]", "nothing matches"),
    ("zip-map-fission", {}, "Zip(xs, ys) >> Map((a, b) => if a > 0 then v[a] else b)",
     "nothing matches"),
    ("map-interchange", {}, "A >> Map(row => row >> Map(Abs))", "nothing matches"),
    ("map-pad", {}, "xs >> Pad(1, 1, 0) >> Map(x => x + 1)", "nothing matches"),
    ("pad-pad", {}, "xs >> Pad(1, 1, Mirror) >> Pad(1, 1, Mirror)", "nothing matches"),
    ("split-join", {"n": 5}, "xs >> Map(Abs)", "Length(xs) % n == 0"),
    ("split-join", {"n": 0}, "xs >> Map(Abs)", "positive"),
    ("split-join", {"n": -2}, "xs >> Map(Abs)", "positive"),
    ("split-join", {"n": 2.5}, "xs >> Map(Abs)", "one type"),
    ("split-join", {"n": "4"}, "xs >> Map(Abs)", "n must be a number"),
    ("split-join", {"n": float("nan")}, "xs >> Map(Abs)", "n must be a number"),
    ("split-join", {}, "xs >> Map(Abs)", "needs a value for n"),
    ("split-join", {"n": 4, "m": 1}, "xs >> Map(Abs)", "has no parameter m"),
    ("split-rows", {}, "A >> Join >> Split(3)", "Length(xs[0]) == n"),
    ("slide-split", {}, "xs >> Slide(5, 5)", "Length(xs) % n == 0"),
    ("slide-tiles", {"n": 3}, "xs >> Slide(3, 1)", "% n == 0"),
    ("partial-reduce", {"n": 5}, "xs >> Reduce(Add, 0)", "Length(xs) % n == 0"),
    ("partial-reduce", {"n": 4}, "xs >> Reduce(Sub, 0)", "not proved associative"),
    ("partial-reduce", {"n": 4}, "xs >> Reduce((a, x) => 2 * a + x, 1)", "not proved associative"),
    ("partial-reduce", {"n": 4}, "xs >> Reduce((a, x) => a + x * x, 0)", "not proved associative"),
    ("tree-reduce", {}, "xs >> Reduce((a, x) => a + Float32(x), 0)", "not proved associative"),
    ("tree-reduce", {}, "xs >> Take(3) >> Reduce(Add, 0)", "Length(xs) % 2 == 0"),
    ("reduce-reverse", {}, "xs >> Reverse >> Reduce((a, b) => b, 0)", "not proved commutative"),
    ("extract-initialiser", {}, "xs >> Reduce(Sub, 5)", "not a built-in operator"),
    ("extract-initialiser", {}, "xs >> Reduce(Add, 0)", "neutral already"),
    ("inline-let", {"name": "u"}, "let t = xs[0] in t * t", "no value called u"),
    ("fuse", {"arrays": "u"}, LOOP, "no `let` binds a Generate to u"),
    ("fuse", {"arrays": 3}, LOOP, "a list of names"),
    ("split", {"by": 0}, LOOP, "by must be a positive integer"),
    ("split", {"by": 2**31}, LOOP, "too large for an Int"),
    ("split", {"by": True}, LOOP, "by must be a positive integer"),
    ("split", {"by": 2, "outer": "a b"}, LOOP, "outer must be a name"),
    ("split", {"by": 2, "outer": "let"}, LOOP, "outer must be a name"),
    ("peel", {"first": 13}, LOOP, "first <= n in Generate(n, i => f(i)), but 13 <= 12"),
    ("split-ends", {"by": 4, "before": -1}, LOOP, "before must be an integer that isn't negative"),
    ("collapse", {}, "Generate(3, i => Generate(0, j => i))", "it needs m > 0"),
    ("interchange", {"order": "j,k"}, PRODUCT, "must rearrange the outer loops of i, j"),
    ("partial-fold", {"by": 4}, "Fold(12, 0, (a, k) => 2 * a + xs[k])", "its step is not Add"),
    ("split-accumulator", {"ways": 4}, "Fold(12, 0, (a, k) => a - xs[k])", "its step is not Add"),
    ("fold-chunks", {"by": 4}, "Fold(12, 0, (a, k) => a - xs[k])", "not proved associative"),
    ("fold-chunks", {"by": 13}, SUM, "not known to have 13 steps"),
    ("fold-lanes", {"ways": 4}, "Fold(12, 0, (a, k) => xs[k])", "not proved commutative"),
    ("scan-chunks", {"by": 4}, "xs >> Scan(Sub, 0)", "not proved associative"),
    ("scan-chunks", {"by": 12}, "xs >> Scan(Add, 0)", "fits in one chunk"),
    ("private-bins", {"by": 4}, "Zip(xs, ys) >> ReduceByIndex(3, Sub, 0)",
     "not proved associative"),
    ("fold-fission", {}, "Generate(12, i => Fold(i, 0, (a, k) => a + xs[k]))", "changes within"),
    ("share-accumulator", {}, "Fold(3, 0, (a, i) => a + Fold(4, 1, (b, k) => b + A[i][k]))",
     "nothing matches"),
    ("register-tile", {}, "Generate(12, i => Fold(i, 0, (a, k) => a + xs[k]))", "nothing matches"),
    ("register-tile", {}, f"Generate(12, i => if ys[i] > 0 then {SUM} else 0)", "nothing matches"),
    ("interchange-folds", {}, "Fold(3, 0, (a, i) => a + Fold(i, 0, (b, k) => b + A[i][k]))",
     "depends on another's index"),
    ("interchange-folds", {}, "Fold(3, 0, (a, i) => Fold(4, a, (b, k) => 2 * b + A[i][k]))",
     "can't be reordered"),
    ("relayout", {"arrays": "t", "dimension": 0},
     "let t = Generate(3, i => Generate(4, j => A[i][j] + i)) in t[1]", "read by whole rows"),
    ("fold-constants", {"arrays": "xs"}, "Generate(12, i => xs[i] + ys[i])", "no arithmetic"),
    ("pair-products", {"fold": "k"}, PRODUCT, "two narrow arrays"),
    ("pack", {"array": "ys"}, LOOP, "no read of ys"),
    ("pack", {"array": "xs"}, "Generate(12, i => xs[ys[i] % 12])", "no read of xs"),
    ("pack", {"array": "xs"}, "Generate(13, i => if i < 12 then xs[i] else 0)", "no read of xs"),
    ("pack", {"array": "xs", "memory": "tape"}, LOOP, "private or global"),
    ("fold-elements", {}, "Fold(3, v, (a, k) => Generate(4, j => a[3 - j]))", "nothing matches"),
    ("transpose-tile", {"array": "v"}, "Generate(4, i => GenerateVec(4, j => v[j]))", "no read"),
    ("slide-window", {"arrays": "t"},
     "Generate(5, o => let t = Generate(4, r => xs[2 * o + r] + o) in t[0] - t[3])", "not shown"),
    ("copy-schedule", {"source": "a", "targets": "b"},
     "let a = Generate(12, i => xs[i]) in let b = Generate(12, j => -xs[j]) in (a, b)", "not all"),
    ("unclamp", {},
     "Generate(3, o => Generate(5, i => xs[Min(5 * o + i, 11)])) >> Join >> Take(12)", "no read"),
    ("unclamp", {},
     "Generate(3, o => Generate(5, i => xs[Int(xs[Min(5 * o + i, 11) - 5 * o])])) "
     ">> Join >> Take(12)", "might fail"),
    ("sink-loop", {}, "Generate(3, i => let t = A[i] >> Scan(Add, 0) in Sum(t))", "used whole"),
    ("drop-copy", {"array": "u"},
     "let t = xs >> Scan(Add, 0) in let u = Generate(12, i => t[11 - i]) in (u, t)", "copies"),
    ("map-chunks", {"array": "xs"}, LOOP, "no stage called xs"),
    ("map-chunks", {"array": "t", "loop": "o"},
     "let t = Generate(3, c => Generate(4, j => xs[4 * c + j])) >> Join in "
     "Generate(12, o => t[11 - o])", "at its own index"),
    ("compute-at", {"array": "xs"}, LOOP, "no stage called xs"),
    ("compute-at", {"array": "t", "loop": "o"},
     "let t = Generate(12, i => xs[i] * i) in Generate(5, o => Sum(t))", "can't be bounded"),
    ("merge", {"arrays": "a,b"},
     "let a = Generate(12, i => xs[i]) in let b = Generate(12, j => a[11 - j]) in (a, b)",
     "needed before"),
    ("merge", {"arrays": "a,b"},
     "let a = Generate(12, i => xs[i]) in let b = Generate(4, j => xs[j]) in (a, b)", "differ"),
    ("merge", {"arrays": "a,b", "block": 2},
     "let a = Generate(4, i => Generate(3, j => xs[i + j])) in "
     "let b = Generate(4, i => Generate(3, j => xs[i])) in (a, b)", "doesn't divide"),
    ("vectorise", {}, LOOP, "its length is 12"),
    ("vectorise", {}, "Generate(4, i => Scan(Add, 0, xs)[i])", "it makes an array"),
    ("vectorise", {}, "Generate(2, i => A[i])", "its elements are arrays"),
    ("parallelise", {"loop": "j"}, PRODUCT, "can't be inside"),
    ("map-global", {"loop": "j"}, PRODUCT, "can't be inside"),
    ("map-group", {"loop": "j"}, PRODUCT, "can't be inside"),
    ("map-local", {}, LOOP, "must be inside a GenerateGroup"),
    ("expand-rows", {}, "Generate(3, i => A[i] >> Scan(Add, 0))", "nothing matches"),
    ("collapse-folds", {}, "Fold(3, 0, (a, i) => Fold(i + 1, a, (b, k) => b + k))", "changes"),
    ("spread-fold", {"by": 12}, SUM, "not known to have more than 12 steps"),
    ("spread-fold", {"by": 4}, "Fold(12, 0, (a, k) => a - xs[k])", "not proved associative"),
    ("group-reduce", {"items": 4}, SUM, "must be inside a GenerateGroup"),
    ("group-reduce", {"items": 6}, in_group(SUM), "a power of two"),
    ("group-reduce", {"items": 4}, in_group("Fold(g, 0, (a, k) => a + k)"), "at least one step"),
    ("group-reduce", {"items": 4}, in_group("Fold(12, 0, (a, k) => a - xs[k])"),
     "not proved associative"),
    ("group-scan", {"items": 4}, in_group("A >> Scan(VVAdd, v)"), "its state has an array"),
    ("atomic-bins", {"items": 4}, in_group("Zip(xs, fs) >> ReduceByIndex(3, Max, 0)"),
     "not one that a GPU does atomically"),
    ("stage-local", {"array": "xs"}, in_group(LOOP), "no GenerateLocal"),
    ("stage-local", {"array": "xs"}, in_group("GenerateLocal(4, i => xs[v[i] % 12])"), "no read"),
    ("pad-local", {}, in_group("v >> toLocal"), "nothing matches"),
    ("prefetch", {},
     in_group("Fold(3, 0, (a, k) => let t = GenerateLocal(4, i => a + k) >> toLocal in t[1])"),
     "depends only on its index"),
    ("unroll", {}, "Generate(5000, i => i)", "at most 4096 copies"),
]  # fmt: skip

REGROUPINGS: list[tuple[str, dict[str, Any], str]] = [
    ("partial-reduce", {"n": 4}, "{xs} >> Reduce(Add, 1)"),
    ("tree-reduce", {}, "{xs} >> Reduce((a, b) => a * b + a + b, 1)"),
    ("reduce-reverse", {}, "{xs} >> Reverse >> Reduce(Mul, 1)"),
    ("extract-initialiser", {}, "{xs} >> Reduce(Add, 1)"),
    ("partial-fold", {"by": 4}, "Fold(12, 1, (a, k) => a + {xs}[k])"),
    ("split-accumulator", {"ways": 4}, "Fold(12, 1, (a, k) => a + {xs}[k])"),
    ("fold-chunks", {"by": 5}, "Fold(12, (1, 2), ((a, n), k) => (a + {xs}[k], n + 1))"),
    ("fold-lanes", {"ways": 5}, "Fold(12, 1, (a, k) => 1 + (a + {xs}[k]))"),
    ("scan-chunks", {"by": 5}, "{xs} >> Scan(Add, 1)"),
    ("private-bins", {"by": 5}, "Zip(ys, {xs}) >> ReduceByIndex(3, Add, 1)"),
    ("spread-fold", {"by": 5}, "Fold(12, 1, (a, k) => a + {xs}[k])"),
    ("group-reduce", {"items": 8}, in_group("Fold(12, 1, (a, k) => a + {xs}[k])")),
    ("group-scan", {"items": 4}, in_group("{xs} >> Scan(Add, 1)")),
    ("atomic-bins", {"items": 5}, in_group("Zip(ys, {xs}) >> ReduceByIndex(3, Add, 1)")),
    ("share-accumulator", {}, "Fold(3, 1, (a, i) => a + Fold(4, 0, (b, k) => b + {xs}[i + k]))"),
]


def rewritten(rule: str, parameters: dict[str, Any], body: str, exact: bool = False) -> Derivation:
    return apply(rule, **parameters)(derivation_of(f"{HEAD} {body}", exact))


def each(cases: list[Case]) -> pytest.MarkDecorator:
    names = ("rule", "parameters", "body", "outcome")
    return pytest.mark.parametrize(names, cases, ids=[case[0] for case in cases])


def test_a_schedule_is_copied_to_an_equal_stage() -> None:
    stages = "let a = Generate(12, i => xs[i] + i) in let b = Generate(12, j => a[j] + j) in b"
    copy = apply("split", stage="a", by=4) >> apply("copy-schedule", source="a", targets="b")
    derivation = copy(derivation_of(f"{HEAD} {stages}"))
    assert "a[4 * i_outer + i] + (4 * i_outer + i)" in body_of(derivation.function)
    assert_keeps_the_meaning(derivation)


def test_every_rule_describes_itself() -> None:
    for rule in Catalogue().values():
        assert rule.level in LEVELS
        assert rule.summary.endswith(".")
        assert "~>" in rule.equation


@each(CASES)
def test_a_rule_applies(rule: str, parameters: dict[str, Any], body: str, outcome: str) -> None:
    derivation = rewritten(rule, parameters, body)
    assert body_of(derivation.function) == outcome
    assert_keeps_the_meaning(derivation)


def is_for_cpus(case: Case) -> bool:
    is_lowering = Catalogue()[case[0]].level in ("loops", "memory", "hardware")
    return is_lowering and not re.search("Generate(Global|Group|Local)", case[3])


@each([case for case in CASES if is_for_cpus(case)])
def test_a_lowered_program_runs(
    rule: str, parameters: dict[str, Any], body: str, outcome: str
) -> None:
    function = derivation_of(source := f"{HEAD} {body}").function
    inputs, strategy = inputs_for(function), apply(rule, **parameters)
    compiled = lift.parse(source).compile(*inputs, target="c", strategy=strategy)
    assert_same(compiled(*inputs), interpret(function, inputs))


@each(INEXACT)
def test_an_inexact_rule_applies_unless_exact(
    rule: str, parameters: dict[str, Any], body: str, outcome: str
) -> None:
    (step,) = rewritten(rule, parameters, body).steps
    inputs = inputs_for(step.before)
    assert outcome in body_of(step.after)
    actual = lift.parse(str(step.after)).interpret(*inputs)
    assert actual == pytest.approx(interpret(step.before, inputs), rel=1e-6)
    with pytest.raises(RewriteError, match="changes rounding"):
        rewritten(rule, parameters, body, exact=True)


@each(REFUSALS)
def test_a_rule_refuses(rule: str, parameters: dict[str, Any], body: str, outcome: str) -> None:
    given = dict(parameters)
    site = Site(loop=given.pop("loop", None))
    with pytest.raises(RewriteError, match=f"{rule} .*{re.escape(outcome)}"):
        derivation_of(f"{HEAD} {body}").apply(rule, site, given)


@pytest.mark.parametrize(("rule", "parameters", "body"), REGROUPINGS)
def test_exact_keeps_only_floats_from_regrouping(
    rule: str, parameters: dict[str, Any], body: str
) -> None:
    assert_keeps_the_meaning(rewritten(rule, parameters, body.format(xs="fs")))
    assert_keeps_the_meaning(rewritten(rule, parameters, body.format(xs="xs"), exact=True))
    with pytest.raises(RewriteError, match="rounding"):
        rewritten(rule, parameters, body.format(xs="fs"), exact=True)


@pytest.mark.parametrize(
    ("rule", "parameters", "body", "good", "bad"),
    [
        ("split-join", {"n": 4}, "xs >> Map(Abs)", 8, 6),
        ("partial-reduce", {"n": 3}, "xs >> Reduce(Add, 5)", 9, 8),
        ("tree-reduce", {}, "xs >> Reduce(Add, 5)", 6, 7),
        ("slide-split", {}, "xs >> Slide(3, 3)", 6, 7),
        ("slide-tiles", {"n": 2}, "xs >> Slide(3, 1)", 6, 7),
        ("split-rows", {}, "Generate(2, i => xs) >> Join >> Split(4)", 4, 2),
    ],
)
def test_a_condition_on_open_sizes_is_checked_against_the_inputs(
    rule: str, parameters: dict[str, Any], body: str, good: int, bad: int
) -> None:
    program = lift.parse(f"def f(xs: [N]Int) = {body}")
    result = program.rewrite(rule, **parameters)
    assert_same(result.interpret(list(range(good))), program.interpret(list(range(good))))
    program.interpret(list(range(bad)))
    with pytest.raises(InputError, match=r"required|divide the length"):
        result.interpret(list(range(bad)))


def test_a_condition_that_the_program_implies_adds_no_requirement() -> None:
    program = lift.parse("def f(xs: [4 * N]Int) = xs >> Map(Abs)")
    assert "Require(" not in str(program.rewrite("split-join", n=2))


def test_rules_in_sequence_tile_a_product() -> None:
    tile: Strategy = (
        apply("split", loop="j", by=4)
        >> apply("interchange", loop="i", order="j_outer,i,j")
        >> apply("vectorise", loop="j")
        >> apply("unroll", loop="i")
        >> apply("parallelise", loop="j_outer")
        >> apply("register-tile", loop="i")
        >> apply("pack", loop="k", array="B")
    )
    derivation = tile(derivation_of(f"{HEAD} {PRODUCT}"))
    assert "GenerateVec(4, j => acc[i][j] + A[i][k] * B_packed[k][j])" in body_of(
        derivation.function
    )
    assert_keeps_the_meaning(derivation)
