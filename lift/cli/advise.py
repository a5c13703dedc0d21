"""`lift advise`, and what it prints."""

from __future__ import annotations

import textwrap
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any

from typer import Option

from explore import plots
from explore.advice.findings import MANY_KERNELS, WORTH_A_WORD, Advice, Finding
from explore.advice.verdicts import AT_ROOF, TITLES
from lift.cli import files, options
from lift.cli.console import interruptible, note, print_json
from lift.display.quantities import aligned, figure, percent, quantity
from lift.rewrites.derivation import Rewrite
from lift.rewrites.plans import write_plan
from lift.rewrites.rule import spell


def advise(
    *,
    plot: Annotated[
        Path | None,
        Option("--plot", "-o", metavar="FILE", help="Draw the roofline: a .png, .svg or .pdf."),
    ] = None,
    save_plan: Annotated[
        Path | None, Option(metavar="FILE", help="Save a plan that has the advised rewrites.")
    ] = None,
    remeasure: options.Remeasure = False,
    program: options.RandomProgramOptions,
    how: options.HostedCompileOptions,
    json: options.Json = False,
) -> None:
    """Find each kernel's bottleneck, and suggest rewrites that help.

    Inputs that have no data are random.
    """
    from explore.advice import advisor, picture

    chosen = how.load()
    if plot is not None:
        files.check_writable(plot, plots.SUFFIXES)
        # If matplotlib is missing, this says so before the work.
        plots.new_figure()
    files.check_writable(save_plan, None)
    specialised = program.to_run(program.seed)
    with interruptible():
        advice = advisor.advise(specialised, chosen, remeasure, note)
    if plot is not None:
        files.save(plot, plots.rendered(picture.roofline(advice), plot))
    files.save(save_plan, write_plan(advice.improved.steps))
    if json:
        print_json(_as_json(advice))
    else:
        print(_as_text(advice))


_WIDTH = 100
_SLOWEST = 20
_HEADINGS = "kernel, launches, time, ops, bytes, op/B, op/s, B/s, of roof, bottleneck"


def _as_text(advice: Advice) -> str:
    blocks = [
        _roofs(advice),
        _table(advice),
        *map(_explanation, _notable(advice)),
        _remedies(advice),
    ]
    return "\n\n".join(filter(None, map("\n".join, blocks)))


def _as_json(advice: Advice) -> dict[str, Any]:
    peaks = {"arithmetic": advice.arithmetic, "bandwidth": advice.bandwidths}
    return {
        "target": advice.target,
        "device": advice.device,
        "peaks": peaks | {"launch": advice.launch},
        "seconds": advice.seconds,
        "kernels": [*map(_kernel, advice.findings)],
        "remedies": [
            {"aim": remedy.aim, "rewrites": [*map(_call, remedy.steps)]}
            for remedy in advice.remedies
        ],
        "improved_seconds": advice.improved_seconds,
    }


def _kernel(each: Finding) -> dict[str, Any]:
    scalar = [loop.as_json() for loop in each.scalar_loops]
    return vars(each) | {"at_roof": _is_at_roof(each), "scalar_loops": scalar}


def _is_at_roof(finding: Finding) -> bool:
    return finding.of_roof >= AT_ROOF


def _roofs(advice: Advice) -> Iterator[str]:
    facts = {
        "target": f"{advice.target} ({advice.device})",
        "arithmetic": ", ".join(f"{quantity(v, 'op/s')} {k}" for k, v in advice.arithmetic.items()),
        "bandwidth": ", ".join(f"{quantity(v, 'B/s')} {k}" for k, v in advice.bandwidths.items()),
        "a launch": quantity(advice.launch, "s") if advice.launch else "",
        "a call": quantity(advice.seconds, "s"),
    }
    return (f"{label:<12}{text}" for label, text in facts.items() if text)


def _table(advice: Advice) -> Iterator[str]:
    if not advice.findings:
        yield "The call launches no kernel."
        return
    shown, rest = list(advice.findings), list[Finding]()
    if len(shown) > MANY_KERNELS:
        ranked = sorted(shown, key=lambda each: -each.seconds)
        shown, rest = ranked[:_SLOWEST], ranked[_SLOWEST:]
    yield from aligned([_HEADINGS.split(", "), *map(_row, shown)], names=1)
    if rest:
        seconds = quantity(sum(each.seconds for each in rest), "s")
        yield f"{len(rest):,} quicker kernels take {seconds} together; --json lists them."


def _row(each: Finding) -> list[str]:
    least = "≥" * each.is_lower_bound
    return [
        each.name,
        f"{each.launches:,}",
        quantity(each.seconds, "s"),
        least + quantity(each.operations),
        least + quantity(each.bytes),
        figure(each.intensity),
        least + quantity(each.rate),
        least + quantity(each.bytes / each.seconds if each.seconds else 0),
        least + percent(each.of_roof),
        TITLES[each.bottleneck],
    ]


def _notable(advice: Advice) -> list[Finding]:
    """The slowest first. Of kernels that are one stage's rounds, the slowest speaks for all."""
    total, first = sum(each.seconds for each in advice.findings), dict[object, Finding]()
    for each in sorted(advice.findings, key=lambda each: -each.seconds):
        if each.seconds >= WORTH_A_WORD * total or not first:
            first.setdefault((each.name.partition(" #")[0], each.bottleneck), each)
    return list(first.values())


def _explanation(each: Finding) -> Iterator[str]:
    title = TITLES[each.bottleneck]
    yield f"{each.name} is {'at the roof, ' * _is_at_roof(each)}limited by {title}"
    for text in each.evidence:
        yield textwrap.fill(text, _WIDTH, initial_indent="  - ", subsequent_indent="    ")
    for first, *excerpt in (loop.lines() for loop in each.scalar_loops):
        yield from [f"  - {first}", *(f"    {line}" for line in excerpt)]


def _remedies(advice: Advice) -> Iterator[str]:
    rewrites = [remedy for remedy in advice.remedies if remedy.steps]
    if rewrites and advice.improved_seconds is not None:
        yield "Rewrites to try, in this order:"
        for number, remedy in enumerate(rewrites, 1):
            yield f"  {number}. {remedy.aim}"
            yield from (f"       {_call(step)}" for step in remedy.steps)
        gain = figure(advice.seconds / advice.improved_seconds)
        took = f"With them a call takes {quantity(advice.improved_seconds, 's')}"
        yield f"{took}: {gain} times as fast. --save-plan FILE keeps them, for --plan."
    others = [remedy.aim for remedy in advice.remedies if not remedy.steps]
    if others:
        yield from ["", "Also:"] if rewrites else ["To try:"]
        yield from (f"  - {aim}" for aim in others)
    if advice.findings and not advice.remedies:
        yield "No rewrite of a loop will gain much: only fewer operations or bytes would."


def _call(step: Rewrite) -> str:
    """As `lift rewrite` takes it."""
    site = {"stage": step.site.stage, "loop": step.site.loop, "at": step.site.at}
    return spell(step.rule, {**step.parameters, **{k: v for k, v in site.items() if v}})
