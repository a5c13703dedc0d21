"""A derivation's steps as plain text."""

from __future__ import annotations

import textwrap
from collections.abc import Iterable, Iterator, Mapping

from lift.display.ideas import runs_of
from lift.rewrites.derivation import Rewrite
from lift.rewrites.rule import Rule, spell

_WIDTH = 92


def heading(step: Rewrite) -> str:
    site = f" at {step.site}" if str(step.site) else ""
    return f"{spell(step.rule, step.parameters)}{site}"


def introduction(number: int, step: Rewrite, rule: Rule) -> Iterator[str]:
    """What a step does, and why."""
    yield f"{number}. {heading(step)}"
    yield from (f"   {line}" for line in textwrap.wrap(step.reason or rule.summary, _WIDTH))


def section(title: str, lines: Iterable[str]) -> list[str]:
    """Nothing, if there are no lines."""
    body = [f"     {line}" for line in lines]
    return [f"   {title}:", *body] if body else []


def contents(steps: Mapping[int, Rewrite], rules: Mapping[str, Rule]) -> Iterator[str]:
    """A line for each step, with its number, under the title of its run."""
    headings = [f"  {number}. {heading(step)}" for number, step in steps.items()]
    for run in runs_of(list(steps.values()), rules):
        yield run.title
        yield from (headings[k] for k in run.positions)
