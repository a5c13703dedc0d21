"""`lift derive`."""

import textwrap
from collections.abc import Iterable
from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Any

from typer import Option

from lift.cli import files, options
from lift.cli.console import counted, note, print_json
from lift.cli.data import instance_to_inspect
from lift.cli.loading import load_strategy, load_template
from lift.cli.request import Request
from lift.display.changes import loop_change, text_change
from lift.ir.outline import outline
from lift.ir.terms import Function
from lift.rewrites.derivation import Derivation
from lift.rewrites.plans import write_plan
from lift.rewrites.rule import spell
from lift.targets import find_target

_WIDTH = 92


def derive(
    file: options.File,
    values: options.Values = None,
    save_plan: Annotated[
        Path | None,
        Option("--save-plan", metavar="FILE", help="Save the rewrites, for --plan to replay."),
    ] = None,
    archives: options.Archives = None,
    sizes: options.Sizes = None,
    shapes: options.Shapes = None,
    random: options.UnusedRandom = False,
    seed: options.UnusedSeed = 0,
    entry: options.Entry = None,
    rules: options.RuleFiles = None,
    strategy: options.Strategy = None,
    plan: options.Plan = None,
    target: options.Target = None,
    device: options.Device = None,
    profile: options.Profile = None,
    exact: options.Exact = False,
    no_host: options.NoHost = False,
    json: options.Json = False,
) -> None:
    """Show each rewrite: its rule, the change and the loops."""
    request = Request.parse(values, archives, sizes, shapes)
    chosen = load_strategy(strategy, plan)
    if save_plan is not None:
        files.check_writable(save_plan, None)
    instance = instance_to_inspect(load_template(file, entry, rules), request, assume=not request)
    found = find_target(target, device, profile)
    derivation = instance.derive(found, chosen, exact)
    if derivation.is_tuned:
        note("these are the steps of the tuned plan; --strategy default shows the default's")
    if not json:
        # The steps come first, since they help to see why a program can't be lowered.
        _print_steps(instance.function, derivation, found.name)
    stream = found.code_for(derivation, not no_host).source if found.is_simulated else None
    if save_plan is not None:
        files.write_text(save_plan, write_plan(derivation.steps))
        note(f"wrote {save_plan}")
    if json:
        print_json(
            {"target": found.name, **_report(instance.function, derivation), "stream": stream}
        )
    elif stream is not None:
        print(f"\nInstructions for {found.name}")
        print(textwrap.indent(stream.rstrip("\n"), "     "))


def _state(function: Function) -> dict[str, Any]:
    lines = [line for stage in outline(function).values() for line in stage]
    return {"program": str(function), "loops": lines}


def _report(start: Function, derivation: Derivation) -> dict[str, Any]:
    steps = [
        {
            "rule": step.rule,
            "parameters": dict(step.parameters),
            **asdict(step.site),
            "reason": step.reason,
            **_state(step.after),
        }
        for step in derivation.steps
    ]
    stages = [{"stage": stage, "choice": choice} for stage, choice in derivation.notes]
    return {"start": _state(start), "steps": steps, "stages": stages}


def _print_steps(start: Function, derivation: Derivation, target: str) -> None:
    _print_whole("Start", start)
    text, loops = str(start), outline(start)
    for number, step in enumerate(derivation.steps, 1):
        site = f" at {step.site}" if str(step.site) else ""
        print(f"\n{number}. {spell(step.rule, step.parameters)}{site}")
        for line in textwrap.wrap(step.reason or derivation.rule(step.rule).summary, _WIDTH):
            print(f"   {line}")
        new_text, new_loops = str(step.after), outline(step.after)
        _print_section("change", text_change(text, new_text))
        _print_section("loops", loop_change(loops, new_loops))
        text, loops = new_text, new_loops
    if derivation.steps:
        count = counted(len(derivation.steps), "rewrite")
        _print_whole(f"\nResult for {target}, after {count}", derivation.function)
        _print_section("stages", (f"{stage}: {choice}" for stage, choice in derivation.notes))
    else:
        print("\nNo rewrites: the program is lowered as it is written.")


def _print_whole(title: str, function: Function) -> None:
    print(title)
    state = _state(function)
    _print_section("program", state["program"].splitlines())
    _print_section("loops", state["loops"])


def _print_section(title: str, lines: Iterable[str]) -> None:
    if body := "".join(f"\n     {line}" for line in lines):
        print(f"   {title}:{body}")
