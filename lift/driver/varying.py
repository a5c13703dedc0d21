"""Compiling once for many shapes: on request, or because a program is called with many."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

from lift.analysis.accesses import nested_steps
from lift.driver.dimensions import named_types, names_in, open_function, solved
from lift.driver.options import Options
from lift.driver.programs import Specialisation
from lift.driver.targets import KernelTarget
from lift.ir.errors import InputError
from lift.ir.patterns import FOLD, REDUCE_BY_INDEX, SCAN
from lift.ir.primitives import is_call
from lift.ir.probes import with_probes
from lift.ir.terms import Function, Var, walk
from lift.ir.types import Type
from lift.rewrites.derivation import Derivation, Site
from lift.syntax.entry import specialise
from lift.syntax.modules import suggest
from lift.syntax.probing import marked

MANY_SHAPES = 6
"""A program that is called with this many gets one build for the rest, if that loses little."""
_STENCIL_POINTS = 27


def chosen_sizes(specialised: Specialisation, vary: object) -> frozenset[str]:
    """The names that the option `vary` stands for."""
    if vary is False or vary is None:
        return frozenset()
    arguments, bound = specialised.arguments, specialised.generic.bound
    named = named_types(specialised.generic.declared, arguments.types)
    held = set(bound).union(*(names_in(named[name]) for name in bound))
    names = set(arguments.fixed).union(*map(names_in, named.values()))
    if vary is True:
        return frozenset(names - held)
    wanted = [*vary] if isinstance(vary, Iterable) and not isinstance(vary, str) else [vary]
    chosen: set[str] = set()
    for name in wanted:
        if not isinstance(name, str):
            raise InputError(f"vary must be True or a list of names, but it has {name!r}")
        meant = {name} if name in names else names_in(named[name]) if name in named else set()
        if not meant:
            hint = suggest(name, names) or f"These can: {', '.join(sorted(names - held))}."
            message = f"{name} is no size of this program, so it can't vary"
            raise InputError(message, hint=hint if names - held else "")
        if not held.isdisjoint(meant):
            raise InputError(f"{name} can't vary: a bound input fixes it")
        chosen |= meant
    return frozenset(chosen)


def with_open_sizes(specialised: Specialisation, options: Options) -> Specialisation | None:
    """The program with the sizes of `vary` left open; None if it has to keep its shapes.

    A GPU's grids, an accelerator's streams and some imported models are made for one shape.
    """
    generic, arguments, target = specialised.generic, specialised.arguments, options.find_target()
    varying = chosen_sizes(specialised, options.vary)
    is_cpu = isinstance(target, KernelTarget) and target.machine.gpu is None
    if not (varying and is_cpu) or specialised.definition is not generic.definition:
        return None
    named = named_types(generic.declared, arguments.types)
    if (values := solved(named, arguments.types, arguments.fixed)) is None:
        hint = "Compile for inputs that aren't empty."
        raise InputError("these inputs don't settle the values of the size names", hint=hint)
    untyped = [name for name, type in generic.declared.items() if type is None]
    probes = specialised.probes

    def elaborate(types: dict[str, Type], fixed: dict[str, Any], own: dict[str, Var]) -> Function:
        nonlocal probes
        if probes is None:
            return specialise(generic.definition, types, fixed, varying=own)
        function, probes = with_probes(marked(generic.definition, types, fixed, own))
        return function

    function = open_function(elaborate, named, values, varying, untyped)
    fixed = {name: x for name, x in arguments.fixed.items() if name not in varying}
    types = {param.name: param.type for param in function.params}
    arguments = replace(arguments, types=types, fixed=fixed)
    return replace(specialised, function=function, arguments=arguments, probes=probes)


class ShapesSeen:
    """The sizes that a program has been specialised to."""

    def __init__(self) -> None:
        self._calls: list[Mapping[str, Any]] = []
        self._tried: set[frozenset[str]] = set()
        """The sizes that it is no use to leave open."""

    def worth_varying(self, specialised: Specialisation, options: Options) -> frozenset[str]:
        """Note a new shape. These are the sizes to leave open from now on, if any."""
        arguments = specialised.arguments
        named = named_types(specialised.generic.declared, arguments.types)
        latest = solved(named, arguments.types, arguments.fixed) or {}
        self._calls = [*self._calls[1 - MANY_SHAPES :], latest]
        calls = [call for call in self._calls if call.keys() == latest.keys()]
        names = frozenset(name for name in latest if any(c[name] != latest[name] for c in calls))
        if len(calls) < MANY_SHAPES or names in self._tried:
            return frozenset()
        self._calls.clear()
        self._tried.add(names)
        found = with_open_sizes(specialised, replace(options, vary=names))
        if not (found and _loses_little(found.start(options))):
            return frozenset()
        self._tried.remove(names)
        return names


def _loses_little(start: Derivation) -> bool:
    """Whether a program is only elementwise nests and small stencils, which need no tiles."""
    nodes = list(walk(start.apply("index-form", Site(), {}).function.body))
    is_short = all(nested_steps(node) <= _STENCIL_POINTS for node in nodes if is_call(node, FOLD))
    return is_short and not any(is_call(node, SCAN, REDUCE_BY_INDEX) for node in nodes)
