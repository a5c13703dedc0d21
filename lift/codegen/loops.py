"""The loop IR: first-order statements over buffers, shared by every dialect.

Offsets are `Size`s over loop indices. A value has one lane, or several if it is a vector.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Any, Literal, TypeGuard, TypeVar

from lift.ir.errors import Span
from lift.ir.memo import cached_property
from lift.ir.sizes import Size, Symbol, size
from lift.ir.types import INT64, SCALARS, FloatFormat, Scalar
from lift.ir.varying import Length, plain

ALIGNMENT = 128
_NOMINAL_COUNT = 1 << 16
"""What planning takes a varying array to hold: too much for registers or the stack."""

Space = Literal["private", "local", "global"]
GridKind = Literal["global", "group", "local", "spread"]


@dataclass(frozen=True, eq=False)
class Buffer:
    name: str
    scalar: Scalar
    count: int
    table: tuple[Any, ...] | None = None
    """The contents, if they are known when the program is compiled."""
    space: Space | None = None
    """For one that a work-group allocates outside its local loops: where it lies."""
    varying: Size | None = None
    """The true count, if each call decides it."""

    @staticmethod
    def of(name: str, scalar: Scalar, length: Length, space: Space | None = None) -> Buffer:
        if isinstance(length, int):
            return Buffer(name, scalar, length, None, space)
        return Buffer(name, scalar, _NOMINAL_COUNT, None, space, length)

    @property
    def length(self) -> Length:
        return self.count if self.varying is None else self.varying

    @property
    def stride(self) -> Length:
        """The elements from one worker's copy to the next."""
        unit = ALIGNMENT * 8 // self.scalar.bits
        return plain((self.length + (unit - 1)) // unit * unit)

    @property
    def bytes(self) -> int:
        return self.count * self.scalar.bits // 8


def stored_as(scalar: Scalar) -> Scalar:
    """Bools and narrow floats lie in memory as unsigned integers."""
    is_bits = scalar.kind == "bool" or scalar != scalar.computed
    return SCALARS[f"UInt{scalar.bits}"] if is_bits else scalar


class Node:
    """An expression or a statement."""


class Expr(Node):
    type: Scalar
    lanes: int = 1
    depth: int = 0


@dataclass(frozen=True, eq=False)
class Variable(Expr):
    name: str
    type: Scalar
    lanes: int = 1


@dataclass(frozen=True, eq=False)
class Constant(Expr):
    value: Any
    type: Scalar


@dataclass(frozen=True, eq=False)
class Index(Expr):
    size: Size
    type: Scalar = INT64


@dataclass(frozen=True, eq=False)
class Load(Expr):
    """`lanes` neighbouring elements."""

    buffer: Buffer
    offset: Size
    type: Scalar
    lanes: int = 1


@dataclass(frozen=True, eq=False)
class Op(Expr):
    """A scalar primitive by name, or `cast`, `select`, `splat`, `vector`, `lane`, `shuffle`,
    `and`, `any`; C's own `>>`, `<<` and `/`; and `shorten`, `encode` and `decode` for the bits of a
    narrow float. `lesser` and `greater` give their second operand if either is NaN."""

    name: str
    args: tuple[Expr, ...]
    type: Scalar
    lanes: int = 1
    format: FloatFormat | None = None
    """What `encode` writes and `decode` reads."""

    @cached_property
    def depth(self) -> int:  # type: ignore[override]
        return 1 + max(arg.depth for arg in self.args)


class Statement(Node):
    @cached_property
    def inside(self) -> list[Node | Buffer | Symbol]:
        """The `contents` of its parts. Every pass asks for them, and most ask several times."""
        found: list[Node | Buffer | Symbol] = []
        _gather([part for _, part in parts(self)], found)
        return found


Block = tuple[Statement, ...]


@dataclass(frozen=True, eq=False)
class Declare(Statement):
    variable: Variable
    value: Expr | None = None


@dataclass(frozen=True, eq=False)
class Assign(Statement):
    variable: Variable
    value: Expr


@dataclass(frozen=True, eq=False)
class DefineIndex(Statement):
    symbol: Symbol
    value: Expr


@dataclass(frozen=True, eq=False)
class Allocate(Statement):
    buffer: Buffer


@dataclass(frozen=True, eq=False)
class Store(Statement):
    buffer: Buffer
    offset: Size
    value: Expr
    combine: str | None = None
    """For an atomic update, the operation on the old element and the value."""


@dataclass(frozen=True, eq=False)
class For(Statement):
    symbol: Symbol
    stop: Expr
    body: Block
    parallel: bool = False


@dataclass(frozen=True, eq=False)
class Grid(Statement):
    """Loops whose iterations are all work-items, or groups, or the work-items of one group.

    A `spread` loop may have any length: the work-items of a group take its iterations in turn.
    """

    kind: GridKind
    axes: tuple[Symbol, ...]
    """Dimension 0 first."""
    body: Block

    @property
    def extents(self) -> tuple[int, ...]:
        return tuple(int(axis.extent or 0) for axis in self.axes)

    @property
    def position(self) -> Size:
        """The number of an iteration."""
        moving = [(k, axis) for k, axis in enumerate(self.axes) if self.extents[k] > 1]
        return sum((size(axis) * math.prod(self.extents[:k]) for k, axis in moving), size(0))


@dataclass(frozen=True, eq=False)
class Barrier(Statement):
    is_global: bool
    """Whether the group shares global memory too."""


@dataclass(frozen=True, eq=False)
class While(Statement):
    """Run `prepare`; then, as long as `test` holds, run `body` and `prepare` again."""

    prepare: Block
    test: Expr
    body: Block


@dataclass(frozen=True, eq=False)
class If(Statement):
    test: Expr
    then: Block
    otherwise: Block = ()
    has_fallback: bool = False
    """Whether `otherwise` serves only rare data, so that a count of the work leaves it out."""


@dataclass(frozen=True, eq=False)
class Subroutine(Statement):
    """Code that is compiled as a function of its own. It has copies of the outer variables."""

    body: Block

    @property
    def parameters(self) -> list[Buffer | Symbol | Variable]:
        """What it uses and doesn't make, in the order of the code."""
        made: set[object] = {each.variable for each in find(Declare, self.body)}
        made |= {each.symbol for each in self.inside if isinstance(each, For | DefineIndex)}
        made |= {*buffers(Allocate, self.body), *(b for b in find(Buffer, self.body) if b.table)}
        used = dict.fromkeys(self.inside)
        return [x for x in used if isinstance(x, Buffer | Symbol | Variable) and x not in made]


Site = tuple[Length, Span | None]
"""What an error says besides the index: the length, and the place in the source."""


@dataclass(frozen=True, eq=False)
class Check(Statement):
    """Stop the program with an error unless `0 <= index < length`."""

    index: Expr
    length: Length
    span: Span | None
    limit: Expr
    """The length, as the code has it."""

    @property
    def site(self) -> Site:
        return self.length, self.span


N = TypeVar("N", bound=Node)
T = TypeVar("T")
_BLOCKS = ("prepare", "body", "then", "otherwise")


def parts(node: Any) -> list[tuple[str, Any]]:
    return [(name, getattr(node, name)) for name in node.__match_args__]


def contents(nodes: Iterable[Node]) -> Iterator[Node | Buffer | Symbol]:
    """Every node, buffer and index in some statements or expressions, in the order of the code."""
    found: list[Node | Buffer | Symbol] = []
    _gather(nodes, found)
    return iter(found)


def _gather(items: Iterable[Any], found: list[Node | Buffer | Symbol]) -> None:
    for item in items:
        if isinstance(item, Node):
            found.append(item)
            if isinstance(item, Statement):
                found += item.inside
            else:
                _gather([part for _, part in parts(item)], found)
        elif isinstance(item, tuple):
            _gather(item, found)
        elif isinstance(item, Size):
            found += sorted(item.symbols, key=lambda symbol: symbol.order)
        elif isinstance(item, Buffer | Symbol):
            found.append(item)


def find(kind: type[T], nodes: Iterable[Node]) -> list[T]:
    """The `contents` of one kind."""
    return [item for item in contents(nodes) if isinstance(item, kind)]


def accesses(nodes: Iterable[Node]) -> list[Load | Store]:
    return [item for item in contents(nodes) if isinstance(item, Load | Store)]


def buffers(kind: type[Allocate | Load | Store], nodes: Iterable[Node]) -> set[Buffer]:
    """Those that some code allocates, loads or stores."""
    return {item.buffer for item in contents(nodes) if isinstance(item, kind)}


def blocks(statement: Node) -> dict[str, Block]:
    """Those of a loop or a branch, by their fields' names."""
    return {name: getattr(statement, name) for name in _BLOCKS if hasattr(statement, name)}


def with_blocks(statement: N, change: Callable[[Block], Block]) -> N:
    new = {name: change(block) for name, block in blocks(statement).items()}
    return replace(statement, **new) if new else statement  # type: ignore[type-var]


def is_launch(node: object) -> TypeGuard[For | Grid]:
    """Whether a node is a loop that becomes a kernel."""
    if isinstance(node, Grid):
        return node.kind in ("global", "group")
    return isinstance(node, For) and node.parallel


def parallel_loops(nodes: Iterable[Node]) -> Iterator[For | Grid]:
    return filter(is_launch, contents(nodes))


def rewrite(nodes: Iterable[N], change: Callable[[Node], Iterable[Any]]) -> tuple[N, ...]:
    """Replace each node, inner ones first, by those that `change` gives for it."""
    result: list[N] = []
    for node in nodes:
        new: dict[str, Any] = {}
        for name, part in parts(node):
            if isinstance(part, tuple) and part and isinstance(part[0], Node):
                changed: Any = rewrite(part, change)
            elif isinstance(part, Node):
                (changed,) = rewrite([part], change)
            else:
                continue
            # Nodes compare by identity. One that stays as it is keeps what it has found out.
            if changed != part:
                new[name] = changed
        result += change(replace(node, **new) if new else node)  # type: ignore[type-var]
    return tuple(result)
