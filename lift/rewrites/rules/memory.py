"""Rules that choose where data lies."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

from lift.analysis.accesses import is_loop, plain_reads
from lift.ir import patterns as p
from lift.ir.errors import RewriteError
from lift.ir.nests import Loop, Nest, loop_of, wrap
from lift.ir.primitives import INDEX, element, index_variable, is_call
from lift.ir.prover import compare, in_range, prove
from lift.ir.sizes import Size, minimum, recombine, size
from lift.ir.terms import (
    Call,
    Idx,
    Term,
    Var,
    binders,
    fingerprint,
    let,
    size_of,
    substitute,
    transform,
    unlet,
    walk,
)
from lift.ir.types import leaves
from lift.ir.varying import LARGEST, depends_on_indices
from lift.rewrites.candidates import Parameters, SearchSite, arrays_read
from lift.rewrites.rule import Context, examples, rule

_SHUFFLED_BYTES = 16
"""On x86, interleaving is one instruction only within the parts of a vector that are this wide."""


@rule(
    "drop-store",
    "memory",
    lambda term: is_call(term, *p.STORES),
    prove=["xs >> toPrivate", "xs >> toChip", 'xs >> toMemory("L0A")', "A >> toLocalPadded(1)"],
)
def drop_store(term: Call, context: Context) -> Term:
    """Removes a toGlobal, toLocal or the like, so that the compiler chooses where the value is
    kept.

    x >> toPrivate ~> x
    """
    return term.args[-1]


def _arrays_to_pack(site: SearchSite) -> Iterator[Parameters]:
    """A copy ahead of a whole stage is shared by all its tasks."""
    loop, stages = loop_of(site.term)[0], unlet(site.program)[0]
    is_stage = any(Nest.of(value).loops[:1] == (loop,) for _, value in stages)
    return (array | ({"memory": "global"} if is_stage else {}) for array in arrays_read(site))


@rule(
    "pack",
    "memory",
    is_loop,
    purpose="pack what the tiles read",
    candidates=_arrays_to_pack,
    prove=examples(
        "Generate(N, o => Generate(5, j => Fold(3, z, (a, k) => Step(a, W[o][k][2 * j], k))))",
        "Generate(N, o => Generate(3, j => GenerateVec(4, l => G(W[o][l][j], W[o][j][l + 1]))))",
        array=["W"],
        memory=["private", "global"],
        loop="j",
    ),
    test=[
        *examples(
            """Fold((N + 3) / 4, z, (a, o) =>
               Fold(Min(N - 4 * o, 4), a, (b, k) => G(xs[4 * o + k], b)))""",
            "Fold(N, z, (a, k) => G(xs[k], a))",
            array=["xs"],
            loop="k",
        ),
        *examples(
            "Generate(M, i => Generate(M, j => Fold(K, z, (a, k) => a + A[i][k] * A[j][k])))",
            array=["A"],
            along=["i", "j"],
        ),
    ],
)
def pack(
    term: Call, context: Context, array: Any, memory: str = "private", along: Any = None
) -> Term:
    """Copies the elements that a loop reads from an array into a new array, in the order in which
    the loop reads them. The lanes of a vector then read neighbouring elements. With `along`, it
    copies only the reads that move with the loop of that name. The equation shows one loop with one
    read.

    Generate(n, i => g(i, xs[f(i)]))
    ~> let packed = Generate(n, i => xs[f(i)]) >> toPrivate in Generate(n, i => g(i, packed[i]))
    """
    stores = {"private": p.TO_PRIVATE, "global": p.TO_GLOBAL}
    if not isinstance(memory, str) or memory not in stores:
        raise RewriteError(f"memory must be private or global, not {memory!r}")
    local = set(binders(term))
    lanes = {loop_of(node)[0].index for node in walk(term) if is_call(node, p.GENERATE_VEC)}
    copies: dict[object, tuple[Var, Term]] = {}
    replacements: dict[Term, Term] = {}
    for read, around in plain_reads(term, array):
        used = [index for index in around if index in read.free]
        indices = sorted(used, key=lanes.__contains__)
        needed = read.free.union(*(_extent(index).symbols for index in indices))
        is_wanted = any(along in (None, index.name) for index in indices)
        if not (is_wanted and needed & local == set(indices) and _can_copy(read, around)):
            continue
        key = (fingerprint(read), *indices)
        if key not in copies:
            copy = stores[memory](_copy(read, used, indices, f"_{array}", context))
            copies[key] = Var(context.fresh(f"{array}_packed"), copy.type), copy
        replacements[read] = element(copies[key][0], *map(size, indices))
    if not copies:
        raise RewriteError(f"the loop has no read of {array} that its own indices settle")
    return let(copies.values(), transform(term, replacements.get))


def _extent(index: Var) -> Size:
    assert index.extent is not None
    return index.extent


def _can_copy(read: Term, around: tuple[Var, ...]) -> bool:
    """The copy is made even where a loop around the read is empty, so it must be in range then."""
    if all(_extent(index).within(1, 2**62) for index in around):
        return True
    links = [link for link in walk(read) if is_call(link, INDEX)]
    goals = [in_range(size_of(link.args[1]), p.length_of(link.args[0])) for link in links]
    ragged = filter(depends_on_indices, (_extent(index) for index in around if index in read.free))
    return all(map(prove, [*goals, *(compare(extent, ">", 0) for extent in ragged)]))


def _longest(index: Var) -> Size:
    """The most that a loop's length is, in terms of the sizes of a call."""
    extent = _extent(index)
    first = extent.substitute({s: size(0) for s in extent.symbols if s.extent is not None})
    if not depends_on_indices(extent) or (first.symbols and prove(compare(extent, "<=", first))):
        return first
    if extent.interval[1] > LARGEST:
        raise RewriteError(f"the length of the loop {index.name} has no bound")
    return size(int(extent.interval[1]))


def _copy(read: Term, used: list[Var], layout: list[Var], suffix: str, context: Context) -> Term:
    """Where a fold's length varies, the copy has the greatest, and repeats the last element.

    That length depends on the loops around the fold, so `used` has the indices outermost first.
    """
    own = {v: index_variable(context.fresh(v.name + suffix), _longest(v)) for v in layout}
    values: dict[Var, Term] = {}
    for index in used:
        last = size_of(substitute(Idx(_extent(index)), values)) - 1
        values[index] = (
            Idx(minimum(size(own[index]), last))
            if depends_on_indices(_extent(index))
            else own[index].use
        )
    return wrap(map(Loop, own.values()), substitute(read, values))


def _is_square_tile(term: Term) -> bool:
    if not is_call(term, p.GENERATE, p.GENERATE_UNROLL):
        return False
    lanes = loop_of(term)[1]
    return is_call(lanes, p.GENERATE_VEC) and p.length_of(lanes) == p.length_of(term)


@rule(
    "transpose-tile",
    "memory",
    _is_square_tile,
    purpose="transpose in registers",
    suits=["cpu"],
    candidates=arrays_read,
    prove=examples(
        "Generate(N, o => Generate(2, i => GenerateVec(2, j => F(W[o][j][i], i))))",
        "Generate(N, o => Generate(4, i => GenerateVec(4, j => F(W[o][j][i], i))))",
        "Generate(N, o => Generate(8, i => GenerateVec(8, j => F(W[o][j][i], i))))",
        "Generate(N, o => Generate(16, i => GenerateVec(16, j => F(W[o][j][i], i))))",
        array=["W"],
    ),
)
def transpose_tile(term: Call, context: Context, array: Any) -> Term:
    """Reads a square tile of an array along its other dimension, as whole vectors, and transposes
    the tile in registers. The transpose interleaves the halves of the tile once for each bit of its
    side. The equation writes those shuffles as one Transpose, for a side of 4.

    Generate(4, i => GenerateVec(4, j => f(xs[j][i])))
    ~> let block = GenerateUnroll(4, j => GenerateVec(4, i => xs[j][i])) >> Transpose in
       GenerateUnroll(4, i => GenerateVec(4, j => f(block[i][j])))
    """
    nest = Nest.of(term)
    rows, lanes = nest.loops
    own, local = {rows.index, lanes.index}, set(binders(term))
    found = [read for read, _ in plain_reads(term, array) if read.free & local == own]
    if not found:
        raise RewriteError(f"the tile has no read of {array} that its two indices settle")
    side, key = rows.extent, fingerprint(found[0])

    def square(body: Callable[[Size, Size], Term]) -> tuple[Var, Term]:
        row, lane = (index_variable(context.fresh(name), side) for name in ("row", "lane"))
        kinds = Loop(row, p.GENERATE_UNROLL), Loop(lane, p.GENERATE_VEC)
        block = wrap(kinds, body(size(row), size(lane)))
        return Var(context.fresh("block"), block.type), block

    def interleaved(unit: int, span: int, i: Size, j: Size) -> Term:
        """A step of transposing the squares of side `span`, whose items are `unit` lanes wide."""

        def rotated(own: Size, other: Size) -> Size:
            low = own % span // (2 * unit) * unit + own % unit
            return recombine(own // span * span + other // unit % 2 * (span // 2) + low)

        return element(blocks[-1][0], rotated(i, j), rotated(j, i))

    blocks = [square(lambda j, i: substitute(found[0], {rows.index: Idx(i), lanes.index: Idx(j)}))]
    group = min(
        side, _SHUFFLED_BYTES // max(s.computed.bits // 8 for _, s in leaves(found[0].type))
    )
    for unit, span in ((1, group), (group, side)):
        for _ in range((span // unit).bit_length() - 1):
            blocks.append(square(partial(interleaved, unit, span)))
    read = element(blocks[-1][0], size(rows.index), size(lanes.index))
    body = transform(nest.body, lambda t: read if t in found and fingerprint(t) == key else None)
    return let(blocks, wrap([Loop(rows.index, p.GENERATE_UNROLL), lanes], body))
