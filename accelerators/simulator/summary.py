"""From what the engines did to the figures of a report."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Mapping
from functools import lru_cache

from accelerators.description.meanings import meaning_at
from accelerators.description.model import Accelerator, Format, Operation
from accelerators.simulator.activity import Activity
from accelerators.simulator.declarations import bytes_of
from accelerators.simulator.instructions import form_of
from accelerators.simulator.nests import multiply_adds
from accelerators.simulator.report import Report, Roofline, Traffic
from accelerators.simulator.steps import Apply, Form, Plan
from accelerators.simulator.windows import Place

_PORT_ALLOWANCE = 0.9
"""An engine that moves bytes is always a little busier than the memory that it waits for."""


def summarise(
    accelerator: Accelerator, plan: Plan, setup: Activity, call: Activity, peaks: Mapping[str, int]
) -> Report:
    def work(kind: str) -> tuple[tuple[str, str], ...]:
        return tuple((host.name, host.reason) for host in plan.host if host.kind == kind)

    roofline = _roofline(accelerator, call, plan.stream.useful)
    room = roofline.peak_multiply_adds * call.cycles
    return Report(
        target=accelerator.name,
        megahertz=accelerator.megahertz,
        cycles=call.cycles,
        setup_cycles=setup.cycles,
        instructions=call.runs.total(),
        # Only engines of two kinds that multiply side by side can pass the peak of the better.
        utilisation=min(1.0, roofline.multiply_adds / room) if room else 0.0,
        engines=dict(accelerator.engines),
        busy={name: engine.busy for name, engine in call.engines.items()},
        traffic=_traffic(accelerator, call),
        peak_bytes={name: peaks.get(name, 0) for name in accelerator.memories},
        bottleneck=_bottleneck(accelerator, call),
        host=work("host"),
        conversions=work("convert"),
        roofline=roofline,
        events=None if call.events is None else tuple(call.events),
    )


def _traffic(accelerator: Accelerator, call: Activity) -> dict[str, Traffic]:
    def add(totals: Counter[str], place: Place, runs: int) -> None:
        totals[place.buffer.memory.name] += runs * bytes_of(place.size, place.buffer.format)

    read, written = call.read.copy(), call.written.copy()
    for step, runs in call.runs.items():
        if isinstance(step, Apply):
            add(written, step.result, runs)
            resident = step.form.operation.resident
            for operand, place in step.operands:
                stays = resident and resident.operand == operand.name
                if isinstance(place, Place) and operand.memories and not stays:
                    add(read, place, runs)
    return {name: Traffic(read[name], written[name]) for name in accelerator.memories}


def _bottleneck(accelerator: Accelerator, call: Activity) -> str:
    counts = accelerator.engines
    engines = [(each.busy / counts[name], f"{name} engine") for name, each in call.engines.items()]
    ports = [(float(port.busy), f"{name} bandwidth") for name, port in call.ports.items()]
    engine, port = (
        max(each, key=lambda pair: pair[0], default=(0, "")) for each in (engines, ports)
    )
    if not call.cycles:
        return "none"
    if 2 * max(engine[0], port[0]) < call.cycles:
        return "latency"
    return port[1] if port[0] >= _PORT_ALLOWANCE * engine[0] else engine[1]


def _roofline(accelerator: Accelerator, call: Activity, useful: int | None) -> Roofline:
    runs: Counter[Form] = Counter()
    engines = {name: "moves" for name, engine in call.engines.items() if engine.busy}
    for step, count in call.runs.items():
        if isinstance(step, Apply):
            engines[step.form.operation.engine] = "other"
            if _multiply_adds(step.form):
                runs[step.form] += count
    issued = sum(count * _multiply_adds(form) for form, count in runs.items())
    rates = {name: m.bandwidth for name, m in accelerator.memories.items() if m.bandwidth}
    return Roofline(
        accelerator.megahertz,
        issued if useful is None else min(useful, issued),
        _peak(accelerator, runs) if runs else 0,
        {name: call.read[name] + call.written[name] for name in rates},
        rates,
        engines | {form.operation.engine: "products" for form in runs},
    )


def _peak(accelerator: Accelerator, used: Collection[Form]) -> float:
    """Multiply-adds in a cycle, at the sizes that were used and at each operation's largest."""
    formats = {_factor_format(form.operation) for form in used}
    largest = [
        form_of(operation, tuple(values[-1] for values in operation.sizes.values()))
        for operation in accelerator.operations
        if _factor_format(operation) in formats
    ]
    return max(
        _multiply_adds(form) * accelerator.engines[form.operation.engine] / max(1, form.occupancy)
        for form in (*used, *largest)
    )


def _factor_format(operation: Operation) -> Format | None:
    """That of its narrowest array operand: sums are at least as wide as their factors."""
    formats = (operand.format for operand in operation.operands if operand.memories)
    return min(formats, key=lambda format: format.bits, default=None)


@lru_cache(maxsize=4096)
def _multiply_adds(form: Form) -> int:
    return multiply_adds(meaning_at(form.operation, form.sizes))
