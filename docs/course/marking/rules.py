"""Lesson 5: the verifier. A rule that does nothing would pass it, so each is also put to use."""

import lift
from marking.evidence import (
    command,
    exercise,
    require,
)


def _verified(answer):
    verdicts = command("rules", answer, "--verify").rpartition("\n\n")[0]
    return " ".join(verdicts.split())


def _rewritten(answer, body, **parameters):
    """A program of a matrix `xs`, after the rule that the answer's file is named for."""
    rules = answer.read_text(encoding="utf-8-sig")
    program = lift.parse(f"{rules}\ndef example(xs: [6][4]Int) = {body}")
    try:
        rewritten = program.rewrite(answer.stem.partition("-")[2], **parameters)
    except lift.LiftError as refusal:
        require(False, f"it should apply to `{body}`:", refusal)
    return " ".join(str(rewritten).partition(" =")[2].split())


def _moves_ahead(answer, body, first, then):
    yield _verified(answer)
    text = _rewritten(answer, body)
    is_ahead = text.find(first) >= 0 and text.find(then) > text.rfind(first)
    require(is_ahead, f"{first} should come before {then}, but it gives", text)
    yield f"it gives {text}"


@exercise("5a-map-less.lift")
def map_less(answer):
    return _moves_ahead(answer, "xs >> Map(Sum) >> Drop(2)", "Drop", "Map")


@exercise("5b-pad-late.lift")
def pad_late(answer):
    return _moves_ahead(answer, "xs[0] >> Pad(1, 2, 0) >> Map(x => x + 1)", "Map", "Pad")


@exercise("5c-join-late.lift")
def join_late(answer):
    return _moves_ahead(answer, "xs >> Join >> Reverse", "Reverse", "Join")


@exercise("5d-by-columns.lift")
def by_columns(answer):
    yield _verified(answer)
    for body, n in [("xs[0] >> Reduce(Add, 5)", 2), ("xs >> Join >> Reduce(Max, 0)", 3)]:
        text = _rewritten(answer, body, n=n)
        require("Transpose" in text, "it should still fold by columns, but it gives", text)
        yield f"it applies to {body}"
