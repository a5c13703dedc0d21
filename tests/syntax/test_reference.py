"""docs/language.md: its programs are well typed, and it leaves no built-in out."""

import ast
import re
from pathlib import Path

import pytest
from syntax.meaning import V, assert_same

import lift
from lift.syntax.modules import built_in_names

PAGE = (Path(__file__).parents[2] / "docs" / "language.md").read_text(encoding="utf-8")
BLOCKS = re.findall(r"```lift\n(.*?)```", PAGE, re.DOTALL)
(RULES,) = (block for block in BLOCKS if "~>" in block)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("block", [block for block in BLOCKS if block != RULES])
def test_each_program_parses_and_prints_back(block):
    text = str(lift.parse(block))
    assert str(lift.parse(text)) == text


@pytest.mark.parametrize(
    ("rule", "parameters", "body"),
    [
        ("reverse-late", {}, "v >> Reverse >> Map(Abs)"),
        ("in-chunks", {"n": 2}, "v >> Map(Abs)"),
        ("any-direction", {}, "v >> Reverse >> Reduce(Max, 0)"),
        ("one-exp", {}, "Exp(v[0]) * Exp(v[1])"),
    ],
)
def test_each_rule_applies(rule, parameters, body):
    program = lift.parse(f"{RULES} def f(v: [N]Float32) = {body}")
    rewritten = program.rewrite(rule, **parameters)
    assert str(rewritten) != str(program)
    assert_same(rewritten.interpret(V), program.interpret(V))


def test_the_table_of_padding():
    rows = re.findall(r"^\| `(\w+)` \| `(\[.*\])` \|", PAGE, re.MULTILINE)
    assert len(rows) == 5
    for mode, result in rows:
        padded = lift.parse(f"Pad(2, 2, {mode}, [1, 2, 3])").interpret()
        assert_same(padded, ast.literal_eval(result))


def test_every_built_in_is_described():
    assert set(built_in_names()) <= set(re.findall(r"`(\w+)", PAGE))
