"""Where a pipeline of patterns puts the elements of a small array, by the interpreter."""

from __future__ import annotations

import math
import re
from dataclasses import replace
from typing import Any

import numpy as np

from explore.view.questions import Json, Question
from explore.view.session import Session
from lift.ir.errors import InputError, ProgramError
from lift.ir.interpreter import interpret
from lift.ir.terms import Call, Function, Term, Var, with_children
from lift.ir.types import INT, shape_of
from lift.syntax.entry import open_entry

_MOST_INPUTS, _MOST_CELLS, _MOST_STAGES = 64, 600, 12


def layouts(session: Session, question: Question) -> Json:
    """A cell is the number of an element, or the text of a constant that padding put there."""
    shape = _shape(question.get("shape", str))
    head = f"def layout(xs: {''.join(f'[{n}]' for n in shape)}Int) ="
    try:
        module = session.project.module(f"{head}\nxs >> {question.get('pipeline', str)}")
        function = open_entry(module.entry("layout")).function
    except ProgramError as error:
        raise InputError(error.message, hint=error.hint) from None
    stages = [function.body]
    while isinstance(last := stages[-1], Call) and function.params[0] in last.args[-1].free:
        stages.append(last.args[-1])
    if len(stages) > _MOST_STAGES:
        raise InputError(f"at most {_MOST_STAGES - 1} patterns can be drawn")
    numbers = np.arange(math.prod(shape), dtype=INT.dtype).reshape(shape)
    return {"stages": [_stage(replace(function, body=term), numbers) for term in stages[::-1]]}


def _shape(text: str) -> tuple[int, ...]:
    if not re.fullmatch(r"[1-9][0-9]?( *[x×] *[1-9][0-9]?){0,2}", text.strip()):
        raise InputError(f"{text!r} is not a small shape", hint="Write it as 8 or 3x4.")
    shape = tuple(map(int, re.findall("[0-9]+", text)))
    if math.prod(shape) > _MOST_INPUTS:
        raise InputError(f"at most {_MOST_INPUTS} elements can be drawn")
    return shape


def _stage(function: Function, numbers: Any) -> Json:
    term = function.body
    lengths, element = shape_of(term.type)
    label = _label(term)
    if math.prod(max(int(n), 1) for n in lengths) > _MOST_CELLS:
        raise InputError(f"{label} gives {term.type}, which is too large to draw")
    if element == INT:
        # Other numbers in the same places tell a moved element from a constant or a computed one.
        first, second = (
            np.asarray(interpret(function, [x], False)) for x in (numbers, _others(numbers))
        )
        is_moved = second == _others(first)
        if np.all(is_moved | (first == second)):
            cells = np.where(is_moved, first.astype(object), first.astype(str))
            return {"label": label, "type": str(term.type), "cells": cells.tolist()}
    hint = "Try Split, Join, Slide, Transpose, Pad, Reverse or Take, or a Map of them."
    raise InputError(f"{label} does more than move elements", hint=hint)


def _others(numbers: Any) -> Any:
    return numbers * numbers + 1000


def _label(term: Term) -> str:
    if not isinstance(term, Call):
        return str(term)
    alone = with_children(term, [*term.args[:-1], Var("xs", term.args[-1].type)])
    return str(alone).removeprefix("xs >> ")
