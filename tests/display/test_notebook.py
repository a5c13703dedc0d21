"""Rich displays and the `%%lift` cell, in a real IPython shell."""

import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from display.pages import read, text, texts
from IPython.core.interactiveshell import InteractiveShell
from traitlets.config import Config

import lift

ROOT = Path(__file__).parents[2]
CALLS = "span[@class='call']"


@pytest.fixture
def shell(tmp_path, monkeypatch):
    monkeypatch.setenv("IPYTHONDIR", str(tmp_path))
    # A shell puts its own namespace in the place of this module.
    monkeypatch.setitem(sys.modules, "__main__", sys.modules["__main__"])
    shell = InteractiveShell.instance(config=Config(HistoryManager={"enabled": False}))
    shell.display_formatter.active_types = ["text/plain", "text/html"]
    shell.run_cell("%load_ext lift").raise_error()
    yield shell
    InteractiveShell.clear_instance()


@pytest.fixture(scope="module")
def compiled():
    return lift.load(ROOT / "examples/gemm.lift").compile(*[np.ones((40, 40))] * 2, target="c")


def shown(shell, value):
    forms, _ = shell.display_formatter.format(value)
    return forms["text/plain"], read(forms["text/html"])


def test_the_manuals_cells_run(shell):
    manual = (ROOT / "docs/notebooks.md").read_text(encoding="utf-8")
    *_, defined, called = map(shell.run_cell, re.findall(r"```python\n(.*?)```", manual, re.S))
    assert defined.result is shell.user_ns["twice"]
    np.testing.assert_array_equal(called.result, [2, 4, 6])


@pytest.mark.parametrize(
    ("cell", "name", "expected"),
    [
        ("\ndef f(x: Int) = x + 1\ndef g(x: Int) = 2 * f(x)", "g", 8),
        (" h\ndef f(x: Int) = x + 1\ndef g(x: Int) = 2 * f(x)", "h", 8),
        (" f\ndef f(x: Int) = x + 1\ndef g(x: Int) = 2 * f(x)", "f", 4),
        ("\nx\n  >> (y => y * y) // $x {x}", "main", 9),
        ("\ndef \N{MICRO SIGN}(x: Int) = -x", "\N{MICRO SIGN}", -3),
    ],
)
def test_a_cell_defines_its_program(shell, cell, name, expected):
    shell.run_cell(f"%%lift{cell}").raise_error()
    assert shell.ev(f"{name}.interpret(3)") == expected


def test_an_error_has_a_caret_and_no_traceback_and_keeps_the_old_program(shell, capsys):
    old = shell.run_cell("%%lift\ndef f(x: Int) = x").result
    capsys.readouterr()
    assert not shell.run_cell("%%lift\ndef f(xs: [N]Float32) = xs >> Mapp(Abs)").success
    report = capsys.readouterr().out.strip()
    assert report.startswith("<cell>:2:31: unknown name Mapp\n")
    assert f"```\n{report}\n```" in (ROOT / "docs/notebooks.md").read_text(encoding="utf-8")
    assert shell.user_ns["f"] is old


@pytest.mark.parametrize(
    ("cell", "message"),
    [
        (" a b\ndef f(x) = x", "'a b' can't be the name"),
        ("\ndef lambda(x) = x", "'lambda' can't be the name"),
        ("\nrule r = Reverse(Reverse(xs)) ~> xs", "rules, but no def"),
        ("\n// nothing", "has no def"),
        ("\ndef f(a: [2]Int, b: [3]Int) = Zip(a, b)", "<cell>:2:31"),
    ],
)
def test_a_wrong_cell_says_why(shell, capsys, cell, message):
    assert not shell.run_cell(f"%%lift{cell}").success
    report = capsys.readouterr().out
    assert message in report
    assert "Traceback" not in report


def test_a_program_shows_its_text(shell):
    program = lift.load(ROOT / "examples/gemm.lift")
    plain, page = shown(shell, program)
    assert plain == texts(page, "pre")[0] == str(program).rstrip()
    assert "[M][N]Float32" in texts(page, "summary")[0]
    assert shown(shell, program.bind(B=np.ones((2, 2))))[0].startswith("// bound: B\n")


def test_a_program_that_cannot_be_typed_yet_shows_its_source(shell):
    source = "def f(xs) = xs >> Reduce(Add, 0) >> Join"
    program = lift.parse(source)
    with pytest.raises(lift.LiftError):
        str(program)
    plain, page = shown(shell, program)
    assert plain == texts(page, "pre")[0] == source


def test_a_compiled_program_shows_its_types_and_code(shell, compiled):
    plain, page = shown(shell, compiled)
    square = "[40][40]Float32"
    assert plain == f"<Compiled gemm(A: {square}, B: {square}): {square} for c>"
    assert texts(page, "pre")[-1][:500] == compiled.source[:500]


def test_a_derivation_and_its_slices_show_their_steps(shell, compiled):
    steps = compiled.derivation
    plain, page = shown(shell, steps)
    assert [call.partition("(")[0] for call in texts(page, CALLS)] == [s.rule for s in steps]
    assert re.findall(r"^  \d+\. ([\w-]+)", plain, re.M) == [s.rule for s in steps]
    plain, part = shown(shell, steps[2:4])
    assert texts(part, CALLS) == texts(page, CALLS)[2:4]
    assert re.findall(r"^  (\d+)\.", plain, re.M) == ["3", "4"]
    plain, one = shown(shell, steps[1])
    assert plain.startswith("2. fuse")
    assert "let t = " in "".join(texts(one, "del"))


def test_a_derivation_is_a_list(shell, compiled):
    steps = compiled.derivation
    assert isinstance(steps, list)
    assert steps[:1] + steps[1:] == list(steps)
    steps.append(3)
    assert 3 not in compiled.derivation
    for odd in (steps, steps[:0]):
        assert shell.display_formatter.format(odd)[0] == {"text/plain": repr(list(odd))}


def test_styles_reach_nothing_outside(shell, compiled):
    _, page = shown(shell, compiled)
    rules = re.sub(r"/\*.*?\*/", "", text(page.find(".//style")))
    selectors = ",".join(re.findall(r"([^{}]+)\{", rules)).split(",")
    assert len(selectors) > 20
    assert all(selector.strip().startswith(".lift") for selector in selectors)


def test_importing_lift_imports_none_of_this():
    check = "import sys, lift; print({'IPython', 'pygments', 'jinja2'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", check], text=True) == "set()\n"
