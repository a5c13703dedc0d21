"""`lift derive`."""

import re
import textwrap
from collections.abc import Iterable
from dataclasses import asdict, replace
from itertools import groupby
from pathlib import Path
from typing import Annotated, Any

from typer import BadParameter, Option
from typer.core import TyperCommand

from lift.cli import files, options
from lift.cli.console import counted, note, print_json
from lift.display import plain
from lift.display.changes import loop_change, text_change
from lift.display.ideas import runs_of
from lift.display.narrowing import is_long, narrowed
from lift.display.scalar_loops import scalar_loops
from lift.driver.pipeline import Compilation, compile_program
from lift.ir.errors import LiftError, Source
from lift.ir.outline import outline
from lift.ir.terms import Function
from lift.rewrites.derivation import Derivation
from lift.rewrites.plans import write_plan

_PAGE_SUFFIXES = (".html", ".htm")


class DeriveCommand(TyperCommand):
    """Reads `--html=OUT.html` too, though an option either takes a value or doesn't."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        words = [re.sub("^--html=", "--output=", word) for word in args]
        return super().parse_args(ctx, words)


def derive(
    *,
    summary: Annotated[
        bool, Option("--summary", help="Print one line for each idea, such as tiling or packing.")
    ] = False,
    html: Annotated[
        bool,
        Option(
            "--html",
            help="Make an HTML page: --html OUT.html writes it, and --html alone prints it.",
        ),
    ] = False,
    output: Annotated[Path | None, options.output("Write the HTML page here.", "OUT.html")] = None,
    save_plan: Annotated[
        Path | None, Option(metavar="FILE", help="Save the rewrites, for --plan to replay.")
    ] = None,
    program: options.ProgramOptions,
    how: options.CompileOptions,
    json: options.Json = False,
) -> None:
    """Show each rewrite: its rule, the change and the loops."""
    if html and output is None:
        program, output = _without_page(program)
    as_text = not (json or html or output or summary)
    if html and (json or summary) and output is None:
        other = "--json" if json else "--summary"
        raise BadParameter(f"--html and {other} can't both print, so write --html OUT.html")
    chosen = how.load()
    files.check_writable(save_plan, None)
    files.check_writable(output, _PAGE_SUFFIXES)
    compilation = compile_program(program.to_inspect(assume=True), chosen, "derivation")
    found, derivation = compilation.target, compilation.derivation
    start = compilation.start.function
    if derivation.is_tuned:
        note("these are the steps of the tuned plan; --strategy default shows the default's")
    if as_text:
        # The steps come first, since they help to see why a program can't be lowered.
        show = _print_contents if is_long(start) and derivation.steps else _print_steps
        show(start, derivation, found.name)
    elif summary and not json:
        _print_summary(derivation, found.name)
    if html or output:
        _write_page(output, program.generic.definition.tree.span.source, compilation)
    stream = compilation.code.source if found.is_simulated else None
    files.save(save_plan, write_plan(derivation.steps))
    if json and summary:
        print_json({"target": found.name, "ideas": _ideas(derivation)})
    elif json:
        print_json({"target": found.name, **_report(start, derivation), "stream": stream})
    elif as_text and stream is not None:
        print(f"\nInstructions for {found.name}")
        print(textwrap.indent(stream.rstrip("\n"), "     "))


def _without_page(program: options.ProgramOptions) -> tuple[options.ProgramOptions, Path | None]:
    """The program with its inputs, and the page, if one of the arguments names that.

    An option either takes a value or doesn't, so in `--html OUT.html` the name is an argument.
    """
    words = [str(program.file), *(program.values or ())]
    pages = [word for word in words if word.lower().endswith(_PAGE_SUFFIXES)]
    rest = [word for word in words if word not in pages and word != "-"]
    if len(pages) > 1 or not rest or any("=" not in word for word in rest[1:]):
        raise BadParameter("write FILE --html OUT.html, with one program and one .html file")
    return replace(program, file=Path(rest[0]), values=rest[1:]), Path(pages[0]) if pages else None


def _write_page(output: Path | None, source: Source, compilation: Compilation) -> None:
    """If no code can be generated, the page still has the steps, which show why."""
    from lift.display.documents import page

    code: str | LiftError
    try:
        code = compilation.code.source
    except LiftError as error:
        code = error
    start, target = compilation.start.function, compilation.target
    shown = _shown(start, compilation.derivation)
    text = page(source, start, shown, target.name, code, target.is_simulated)
    # A terminal may not be in UTF-8, and a file's name may not be text at all.
    if output is None:
        print(text.encode("ascii", "xmlcharrefreplace").decode())
    else:
        files.save(output, text.encode("utf-8", "xmlcharrefreplace"))
    if isinstance(code, LiftError):
        raise code


def _shown(start: Function, derivation: Derivation) -> Derivation:
    return narrowed(derivation) if is_long(start) else derivation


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
        for step in _shown(start, derivation).steps
    ]
    stages = [{"stage": stage, "choice": choice} for stage, choice in derivation.notes]
    scalar = [loop.as_json() for loop in scalar_loops(derivation)]
    return {"start": _state(start), "steps": steps, "stages": stages, "scalar_loops": scalar}


def _ideas(derivation: Derivation) -> list[dict[str, Any]]:
    return [
        {
            "title": run.title,
            "steps": [k + 1 for k in run.positions],
            "rules": [derivation.steps[k].rule for k in run.positions],
            "stages": run.stages,
        }
        for run in runs_of(derivation.steps, derivation.rules)
    ]


def _print_summary(derivation: Derivation, target: str) -> None:
    count = counted(len(derivation.steps), "rewrite")
    heading = f"{derivation.function.name} for {target}, in {count}"
    print(heading, *plain.summary(derivation.steps, derivation.rules), sep="\n")
    _print_scalar_loops(derivation)


def _print_contents(start: Function, derivation: Derivation, target: str) -> None:
    note(f"{start.name} is long, so each step is one line; --html OUT.html shows their changes")
    print(*plain.contents(dict(enumerate(derivation.steps, 1)), derivation.rules), sep="\n")
    print(f"\nResult for {target}, after {counted(len(derivation.steps), 'rewrite')}")
    _print_stages(derivation)


def _print_steps(start: Function, derivation: Derivation, target: str) -> None:
    _print_whole("Start", start)
    text, loops = str(start), outline(start)
    for number, step in enumerate(derivation.steps, 1):
        print("", *plain.introduction(number, step, derivation.rule(step.rule)), sep="\n")
        new_text, new_loops = str(step.after), outline(step.after)
        _print_section("change", text_change(text, new_text))
        _print_section("loops", loop_change(loops, new_loops))
        text, loops = new_text, new_loops
    if derivation.steps:
        count = counted(len(derivation.steps), "rewrite")
        _print_whole(f"\nResult for {target}, after {count}", derivation.function)
        _print_stages(derivation)
    else:
        print("\nNo rewrites: the program is lowered as it is written.")


def _print_stages(derivation: Derivation) -> None:
    _print_section("stages", (f"{stage}: {choice}" for stage, choice in derivation.notes))
    _print_scalar_loops(derivation)


def _print_scalar_loops(derivation: Derivation) -> None:
    for stage, loops in groupby(scalar_loops(derivation), lambda loop: loop.stage):
        lines = (line for loop in loops for line in loop.lines())
        _print_section(f"no vectors in {stage}", lines)


def _print_whole(title: str, function: Function) -> None:
    print(title)
    state = _state(function)
    _print_section("program", state["program"].splitlines())
    _print_section("loops", state["loops"])


def _print_section(title: str, lines: Iterable[str]) -> None:
    for line in plain.section(title, lines):
        print(line)
