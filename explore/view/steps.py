"""The steps of a derivation: taking them, and the program, loops and code after each."""

from __future__ import annotations

import shlex
from collections.abc import Iterator
from dataclasses import asdict
from functools import lru_cache
from itertools import chain

from explore.cost import estimate
from explore.view.lines import lines_of
from explore.view.questions import Json, Question, as_fault, as_step
from explore.view.session import Session
from lift.display.changes import differences
from lift.display.ideas import runs_of
from lift.display.markup import change_html, generated_html, loops_html, program_html
from lift.instance import strategy_for
from lift.ir.errors import RewriteError
from lift.ir.machine import Machine
from lift.ir.outline import outline
from lift.ir.places import Place, places
from lift.ir.terms import Function, Lam, Term, Word
from lift.rewrites.derivation import Derivation
from lift.rewrites.plans import write_plan
from lift.rewrites.rule import spell
from lift.runtime.host import host_machine

_MOST_CODE_LINES = 4000


def follow(session: Session, question: Question) -> Json:
    """As many of the steps as apply, and why the next one doesn't."""
    reached, refusal = session.open(question.setting).start, None
    try:
        for following in reached.walk(question.moves):
            reached = following
    except RewriteError as error:
        refusal = as_fault(error)
    return _described(reached.derivation, 0) | {"refusal": refusal}


def derive(session: Session, question: Question) -> Json:
    """The steps that the strategy takes from here, and their runs."""
    opened, reached = session.reach(question)
    strategy, here = session.project.loader.strategy(), reached.derivation
    if here.steps:
        finished = strategy_for(strategy, opened.target)(here)
    else:
        finished = opened.instance.derive(opened.target, strategy, here.exact)
    reached.keep(finished)
    return _described(finished, len(here.steps)) | {"tuned": finished.is_tuned}


def _described(derivation: Derivation, first: int) -> Json:
    runs = [
        {"title": run.title, "stages": run.stages, "count": len(run.positions)}
        for run in runs_of(derivation.steps[first:], derivation.rules)
    ]
    steps = [
        {
            "step": as_step(step),
            "label": spell(step.rule, step.parameters),
            "reason": step.reason or derivation.rule(step.rule).summary,
            "equation": derivation.rule(step.rule).equation,
        }
        for step in derivation.steps[first:]
    ]
    return {"steps": steps, "runs": runs}


def show(session: Session, question: Question) -> Json:
    """The program after the steps, marked where it differs from that after the first `since`."""
    opened, reached = session.reach(question)
    derivation = reached.derivation
    functions = [opened.instance.function, *(step.after for step in derivation.steps)]
    before, after = functions[question.number("since", 0, len(derivation.steps))], functions[-1]
    old, new, loops = str(before), str(after), outline(after)
    old_loops, new_loops = (list(chain(*each.values())) for each in (outline(before), loops))
    return {
        "program": lines_of(program_html(new, old)),
        "change": lines_of(change_html(old, new)),
        "places": list(_places(after)),
        "loops": lines_of(loops_html(loops)),
        "new_loops": [k for _, come in differences(old_loops, new_loops) for k in come],
        "estimate": _estimate(after, derivation.machine),
        "first_estimate": _estimate(functions[0], derivation.machine),
    }


@lru_cache(maxsize=64)
def _estimate(function: Function, machine: Machine | None) -> Json:
    """The model knows processors. An accelerator's cycles come from its simulator."""
    figures = asdict(estimate(function, machine or host_machine()))
    return figures if machine else figures | {"cycles": None}


def _places(function: Function) -> Iterator[Json]:
    """Outermost first, each with the position of the nearest one around it."""
    around: list[tuple[int, Place]] = []
    count = 0
    for place in places(function):
        while around and around[-1][1].path != place.path[: len(around[-1][1].path)]:
            around.pop()
        parent, outer = around[-1] if around else (None, None)
        if isinstance(place.term, Word) or (
            outer and (outer.start, outer.end) == (place.start, place.end)
        ):
            continue
        where = {"path": place.path, "start": place.start, "end": place.end}
        yield {**where, "parent": parent, "type": _type(place.term)}
        around.append((count, place))
        count += 1


def _type(term: Term) -> str:
    if not isinstance(term, Lam):
        return str(term.type)
    types = ", ".join(str(param.type) for param in term.params)
    return f"{types if len(term.params) == 1 else f'({types})'} => {term.type}"


def code(session: Session, question: Question) -> Json:
    opened, reached = session.reach(question)
    lines = opened.target.code_for(reached.derivation).source.splitlines()
    html = generated_html("\n".join(lines[:_MOST_CODE_LINES]), opened.target.is_simulated)
    return {"lines": lines_of(html), "left_out": max(len(lines) - _MOST_CODE_LINES, 0)}


def plan(session: Session, question: Question) -> Json:
    """The browser saves it, so the server writes no file."""
    opened, reached = session.reach(question)
    project, setting = session.project, question.setting
    is_edited = setting.source != project.source
    program = project.path.with_suffix(".edited.lift") if is_edited else project.path
    name = f"{project.path.stem}.plan.json"
    flags = zip(("--target", "--device", "--profile"), project.where(setting.target), strict=True)
    words = [
        *("lift", "run", str(program), "--plan", name),
        *project.loader.words(opened.template, dict(setting.sizes)),
        *(word for flag in flags if flag[1] for word in flag),
        *["--exact"] * project.exact,
    ]
    return {
        "plan": write_plan(reached.derivation.steps),
        "name": name,
        "edited": program.name if is_edited else None,
        "command": shlex.join(map(str, words)),
    }
