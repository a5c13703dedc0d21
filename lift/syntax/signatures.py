"""A typed def's size names, solved at each use, one unknown at a time."""

from __future__ import annotations

from collections.abc import Callable, Mapping, MutableMapping, Sequence
from dataclasses import dataclass

from lift.ir.errors import ProgramError
from lift.ir.prover import compare
from lift.ir.sizes import Size, Symbol, exact_quotient, size
from lift.ir.terms import Idx, Term, Var
from lift.ir.types import SCALARS, Array, Tuple, Type
from lift.syntax import tree
from lift.syntax.builder import Builder
from lift.syntax.inference import Unknown, resolve
from lift.syntax.modules import Definition
from lift.syntax.values import Value


@dataclass(frozen=True)
class _Equation:
    """A length as it is declared, and as an argument has it."""

    declared: tree.Node
    actual: Size
    need: str
    term: Term


class Signature:
    def __init__(
        self,
        builder: Builder,
        definition: Definition,
        values: MutableMapping[str, Value],
        evaluate_size: Callable[[tree.Node], Size],
    ) -> None:
        self._builder = builder
        self._definition = definition
        self._values = values
        self._evaluate_size = evaluate_size
        self._unknowns = {name: Symbol(name) for name in definition.size_names()}
        self._solved: dict[str, tuple[Size, _Equation]] = {}
        values.update({name: Idx(size(symbol)) for name, symbol in self._unknowns.items()})

    def assume(self, sizes: Mapping[str, Value]) -> None:
        """Take some size names as given."""
        self._values.update(sizes)
        self._unknowns = {name: s for name, s in self._unknowns.items() if name not in sizes}

    def declared(self, node: tree.Node) -> Type:
        if isinstance(node, tree.Name):
            return SCALARS[node.text]
        if isinstance(node, tree.ArrayType):
            length = self._evaluate_size(node.parts[0])
            if length.interval[1] < 0:
                raise ProgramError("a length can't be negative", node.parts[0].span)
            return Array(length, self.declared(node.parts[1]))
        return Tuple(tuple(map(self.declared, node.parts)))

    def match_arguments(self, args: Sequence[Value]) -> None:
        equations: list[_Equation] = []
        for parameter, arg in zip(self._definition.tree.parameters or (), args, strict=True):
            if parameter.type:
                written = f"{parameter.pattern.span.text}: {parameter.type.span.text}"
                need, term = f"{self._definition.name} needs {written}", self._builder.data(arg)
                self._match(parameter.type, term.type, need, term, equations)
        self._solve(equations)
        for name in tree.free_names(self._definition.tree.body) if self._unknowns else ():
            if name.text in self._unknowns and name.text not in self._definition.parameter_names():
                raise self._unsolved(name)

    def match_result(self, result: Value) -> Value:
        declared = self._definition.tree.result
        if declared is None:
            return result
        self._builder.site = declared.span
        equations: list[_Equation] = []
        need = f"{self._definition.name} must give {declared.span.text}"
        term = self._builder.data(result)
        self._match(declared, term.type, need, term, equations)
        self._solve(equations)
        return term

    def _match(
        self, node: tree.Node, type: Type, need: str, term: Term, equations: list[_Equation]
    ) -> None:
        builder, type = self._builder, resolve(type)
        if isinstance(type, Unknown) and type.kinds is None and not isinstance(node, tree.Name):
            part = Var("", type)
            is_array = isinstance(node, tree.ArrayType)
            builder.array(part) if is_array else builder.items(part, 0, len(node.parts))
            type = resolve(type)
        if isinstance(node, tree.ArrayType) and isinstance(type, Array):
            equations.append(_Equation(node.parts[0], type.length, need, term))
            self._match(node.parts[1], type.element, need, term, equations)
        elif (
            isinstance(node, tree.Group)
            and isinstance(type, Tuple)
            and len(node.parts) == len(type.items)
        ):
            for declared, item in zip(node.parts, type.items, strict=True):
                self._match(declared, item, need, term, equations)
        elif not (isinstance(node, tree.Name) and builder.unify(type, SCALARS[node.text])):
            raise builder.error(need, f"{builder.describe(term)}.")

    def _solve(self, equations: list[_Equation]) -> None:
        """Plain names go first, so that `[G * C]` is checked rather than solved where it can be."""
        site = self._builder.site
        pending = sorted(equations, key=lambda equation: equation.declared.depth)
        while pending:
            waiting = []
            for equation in pending:
                solved = self._solve_one(equation)
                declared = self._evaluate_size(equation.declared) if solved else None
                self._builder.site = site
                if declared is None:
                    waiting.append(equation)
                elif not self._builder.unify_sizes(declared, equation.actual, equation.need):
                    raise self._mismatch(equation)
            if len(waiting) == len(pending):
                raise self._unsolved(self._open_names(waiting[0])[0])
            pending = waiting

    def _open_names(self, equation: _Equation) -> list[tree.Name]:
        return [name for name in tree.free_names(equation.declared) if name.text in self._unknowns]

    def _solve_one(self, equation: _Equation) -> bool:
        """Give a value to an equation's one unknown; False if that has to wait."""
        names = {name.text for name in self._open_names(equation)}
        if len(names) != 1:
            return not names
        name, site = names.pop(), self._builder.site
        unknown, declared = self._unknowns[name], self._evaluate_size(equation.declared)
        factor = declared.stride(unknown)
        if factor is None:
            return False
        self._builder.site = site
        solution = exact_quotient(equation.actual - declared.substitute({unknown: size(0)}), factor)
        if solution.interval[1] < 0:
            raise self._mismatch(equation)
        self._builder.require(equation.need, compare(solution, ">=", 0))
        self._values[name] = Idx(solution)
        del self._unknowns[name]
        self._solved[name] = solution, equation
        return True

    def _mismatch(self, equation: _Equation) -> ProgramError:
        hint = self._builder.describe(equation.term)
        for name in dict.fromkeys(name.text for name in tree.free_names(equation.declared)):
            value, origin = self._solved.get(name, (None, equation))
            if origin is not equation:
                hint += f", but {name} is {value} in {self._builder.spelling(origin.term)}"
        return self._builder.error(equation.need, f"{hint}.")

    def _unsolved(self, name: tree.Name) -> ProgramError:
        hint = "Sizes are solved one at a time: use it alone in some parameter's type, as in [N]."
        return ProgramError(f"nothing settles the size {name.text}", name.span, hint)
