"""The Pygments lexer, against the parser's own."""

import unicodedata
from pathlib import Path

import lark
import numpy as np
import pytest
from pygments.lexers import get_lexer_by_name, get_lexer_for_filename
from pygments.token import Comment, Error, Keyword, Name, Number, Operator, Punctuation, String

import lift
from lift.display.lexer import LiftLexer
from lift.syntax.comments import KEYWORDS
from lift.syntax.modules import built_in_names

ROOT = Path(__file__).parents[2]
GRAMMAR = lark.Lark.open(ROOT / "lift/syntax/grammar.lark", parser="lalr", lexer="basic")
KINDS = {"NUMBER": [Number], "STRING": [String], "NAME": [Name, Keyword.Type]}


def words(text):
    found = list(LiftLexer().get_tokens_unprocessed(text))
    assert "".join(word for _, _, word in found) == text
    assert Error not in {kind for _, kind, _ in found}
    return [each for each in found if not each[2].isspace()]


def kinds(text):
    return {word: kind for _, kind, word in words(text)}


def check_against_grammar(text):
    expected = {token.start_pos: token for token in GRAMMAR.lex(text)}
    for start, kind, word in words(text):
        if kind in Comment:
            assert start not in expected
        elif kind is Name.Function:
            # The grammar reads a rule's name in pieces.
            pieces = [expected.pop(k) for k in range(start, start + len(word)) if k in expected]
            assert "".join(pieces) == word
        else:
            token = expected.pop(start)
            others = [Keyword] if token in KEYWORDS else [Operator, Punctuation]
            assert word == token
            assert any(kind in each for each in KINDS.get(token.type, others)), word
    assert not expected


def test_pygments_finds_it():
    assert isinstance(get_lexer_by_name("lift"), LiftLexer)
    assert isinstance(get_lexer_for_filename("gemm.lift"), LiftLexer)


def test_it_agrees_with_the_grammar_on_every_file():
    folders = ("examples", "lift", "accelerators", "explore")
    files = [file for folder in folders for file in (ROOT / folder).rglob("*.lift")]
    assert len(files) > 30
    for file in files:
        check_against_grammar(file.read_text(encoding="utf-8"))


@pytest.mark.parametrize("target", ["c", "tpu"])
def test_it_agrees_with_the_grammar_on_printed_steps(target):
    inputs = np.ones((33, 17)), np.ones(33), np.ones(17)
    steps = lift.load(ROOT / "examples/dense.lift").compile(*inputs, target=target).derivation
    assert steps
    for step in steps:
        check_against_grammar(str(step.program))


@pytest.mark.parametrize(
    "text",
    [
        "0x1F 1. .5 1e3 2.5E-3 7 2in 1e",
        "a>>b>=c>d=>e==f!=!g<=h&&i||j~>k%l/m",
        'import "a // b.lift" // "c\r\ndefine rules iffy inner',
        "inexact rule if-2-let(n) = x ~> x where n > 0",
        "def // why\n größe(λ, 数, _1) = λ",
    ],
)
def test_it_agrees_with_the_grammar_at_the_edges(text):
    check_against_grammar(text)


def test_an_accent_may_follow_its_letter():
    name = unicodedata.normalize("NFD", "größe")
    assert kinds(f"{name} + 1")[name] is Name


def test_every_built_in_is_known_and_no_other_name():
    found = kinds(" ".join([*built_in_names(), "Mapped"]))
    assert found.pop("Mapped") is Name
    assert set(found.values()) == {Name.Builtin, Keyword.Type}
    assert (found["Slide2D"], found["Float32"]) == (Name.Builtin, Keyword.Type)


def test_what_the_grammar_refuses_is_an_error():
    assert (Error, "#") in LiftLexer().get_tokens("x # y")
