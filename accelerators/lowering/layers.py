"""The lines that divide a call into the user's layers, so that the report can time each."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from itertools import chain, groupby

from accelerators.analysis.fitting import converted_view
from accelerators.analysis.kernels import Kernel
from accelerators.stream.model import Host, Layer, Statement
from lift.rewrites.derivation import Derivation
from lift.rewrites.layers import chief_by_stage
from lift.rewrites.rule import fresh_name

Stages = Mapping[str, Sequence[Statement]]


def in_layers(
    derivation: Derivation, stages: Stages, kernels: Mapping[str, Kernel]
) -> Iterator[Statement]:
    """The statements of a call's stages. A program with no product, or one layer, has no lines."""
    useful = Counter({stage: kernel.multiply_adds for stage, kernel in kernels.items()})
    names = _names(derivation, stages, kernels) if useful.total() else {}
    if len(set(names.values())) < 2:
        yield from chain.from_iterable(stages.values())
        return
    for name, group in groupby(stages, names.__getitem__):
        own = list(group)
        yield Layer(name, sum(useful[stage] for stage in own) or None)
        yield from chain.from_iterable(stages[stage] for stage in own)


def _names(derivation: Derivation, stages: Stages, kernels: Mapping[str, Kernel]) -> dict[str, str]:
    """Each stage's layer. Conversions alone make no layer, so they go with the next one."""
    written = derivation.function.written
    chiefs = chief_by_stage(derivation, written)
    working = [
        chiefs[stage]
        for stage, statements in stages.items()
        if stage in chiefs and not _converts(statements, kernels.get(stage))
    ]
    unnamed = [chief for chief in dict.fromkeys(working) if chief not in written]
    labels = {chief: chief for chief in working}
    products = {chiefs.get(stage) for stage, kernel in kernels.items() if kernel.products}
    labels |= _numbered(unnamed, products, fresh_name("result", {*written}))
    names, following = dict[str, str](), labels[working[-1]] if working else ""
    for stage in reversed(list(stages)):
        names[stage] = following = labels.get(chiefs.get(stage, ""), following)
    return names


def _numbered(unnamed: Sequence[str], products: Collection[object], stem: str) -> dict[str, str]:
    """What follows the last `let` is one layer for each product, as in a pipeline."""
    numbers, count = dict[str, int](), 0
    for chief in unnamed:
        count += chief in products
        numbers[chief] = max(count, 1)
    return {chief: f"{stem}.{k}" if count > 1 else stem for chief, k in numbers.items()}


def _converts(statements: Sequence[Statement], kernel: Kernel | None) -> bool:
    if kernel:
        return converted_view(kernel.body) is not None
    return all(isinstance(each, Host) and each.kind == "convert" for each in statements)
