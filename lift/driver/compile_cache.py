"""The cache of compilations: what deriving and code generation gave, for a later process.

A key holds all that they read: the compiler's own files, the program's with their imports, the
user's rules, the shapes and the options. Terms aren't stored. The plan is, and replays.
"""

from __future__ import annotations

import json
import zlib
from collections.abc import Sequence
from dataclasses import dataclass, replace

from lift.codegen.manifest import read_manifest, write_manifest
from lift.codegen.module import without_code
from lift.driver.compiler_digest import compiler_digest
from lift.driver.options import Options
from lift.driver.programs import Specialisation
from lift.driver.targets import CTarget, CudaTarget, KernelCode, Kernels, KernelTarget, OpenCLTarget
from lift.ir.activity import compiling
from lift.ir.errors import Source
from lift.ir.machine import Gpu
from lift.rewrites.derivation import Derivation
from lift.rewrites.plans import replay, write_plan
from lift.rewrites.strategy import Strategy
from lift.runtime.cache import Key, disk_cache
from lift.syntax.modules import Module, with_imports

_CACHED_TARGETS = (CTarget, CudaTarget, OpenCLTarget)


@dataclass(frozen=True)
class Summary:
    """A derivation without its terms."""

    plan: str
    reasons: Sequence[str]
    """One for each step."""
    notes: Sequence[Sequence[str]]
    is_tuned: bool
    gpu: Gpu | None
    """Its limits may be lower than the target's, if a kernel didn't fit."""

    @staticmethod
    def of(derivation: Derivation) -> Summary:
        reasons, machine = [step.reason for step in derivation.steps], derivation.machine
        gpu = machine.gpu if machine else None
        plan = write_plan(derivation.steps)
        return Summary(plan, reasons, derivation.notes, derivation.is_tuned, gpu)

    def replayed(self, start: Derivation) -> Derivation:
        machine = start.machine and replace(start.machine, gpu=self.gpu)
        with compiling("replaying the plan"):
            derivation = replay(self.plan)(replace(start, machine=machine))
        steps = zip(derivation.steps, self.reasons, strict=True)
        return replace(
            derivation,
            steps=tuple(replace(step, reason=reason) for step, reason in steps),
            notes=tuple((stage, note) for stage, note in self.notes),
            is_tuned=self.is_tuned,
        )


@dataclass(frozen=True)
class CacheEntry:
    """The place of one compilation in the cache."""

    key: Key
    sources: Sequence[Source]
    is_tuned: bool
    """Whether it is for a compilation by a tuned plan."""

    @staticmethod
    def of(specialised: Specialisation, options: Options, plan: str | None) -> CacheEntry | None:
        """None if no key covers all that it depends on, as with a user's own strategy or target."""
        definition, rules, target = specialised.definition, specialised.rules, options.find_target()
        is_built_in = type(target) in _CACHED_TARGETS and not isinstance(options.strategy, Strategy)
        texts = {name: rule.text for name, rule in rules.own.items() if rule.text}
        if not (options.cache and is_built_in and len(texts) == len(rules.own)):
            return None
        if (compiler := compiler_digest()) is None:
            return None
        scopes = [definition.scope, *(text.scope for text in texts.values())]
        modules = with_imports([scope.module for scope in scopes])
        program = {
            "entry": definition.name,
            "rules": [(n, modules[t.scope.module], t.scope.position) for n, t in texts.items()],
            "files": [_described(module, modules) for module in modules],
        }
        arguments, bound = specialised.arguments, sorted(specialised.bound)
        how = options.strategy or "default", bool(options.exact), bound, specialised.probes
        request = repr((list(map(str, arguments.types.values())), arguments.fixed, how))
        key = "compilation", compiler, json.dumps(program), plan or "", target.identity, request
        return CacheEntry(key, [module.source for module in modules], bool(plan))

    def read(self) -> bytes | None:
        return disk_cache().get(self.key)

    def write(self, entry: bytes) -> None:
        # A file of the compiler's may have been edited, and then imported, in the meantime.
        if compiler_digest() is not None:
            disk_cache().put(self.key, entry)

    def encoded(self, summary: Summary, code: KernelCode, target: KernelTarget) -> bytes:
        def stored(kernels: Kernels) -> Kernels:
            variant = target.variant(kernels)
            return replace(kernels, module=without_code(kernels.module), variant=variant)

        code = replace(code, main=stored(code.main), setup=code.setup and stored(code.setup))
        return zlib.compress(write_manifest((summary, code), self.sources).encode(), 1)

    def decoded(self, entry: bytes) -> tuple[Summary, KernelCode]:
        records = Summary, Gpu, KernelCode, Kernels
        summary, code = read_manifest(zlib.decompress(entry), self.sources, records)
        return summary, code


def _described(module: Module, numbers: dict[Module, int]) -> object:
    """Not by its path, so a program that has moved is still found."""
    imports = {
        name: [numbers[each.scope.module] for each in definitions]
        for name, definitions in module.imported.items()
    }
    return module.source.text, module.is_library, module.is_shipped, imports
