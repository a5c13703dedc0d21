"""check.py passes each solution, and says why a starter or a likely mistake is wrong."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

COURSE = Path(__file__).parents[2] / "docs" / "course"
NAMES = {path.name[:2]: path.name for path in sorted(COURSE.glob("exercises/[1-6]*"))}

# An exercise, a change to its solution, and what the student must then be told.
MISTAKES = [
    ("1a", "d * d", "Abs(d)", "differs from NumPy"),
    ("1a", "Zip(point, centre)", "Zip(points, centre)", "Zip needs arrays of one length"),
    ("1b", "-Inf", "0", "differs from NumPy"),
    ("1b", "Clamp", "0", "differs from NumPy"),
    ("1c", " >> Reverse", "", "differs from NumPy"),
    ("1d", "Transpose >> Split(2) >> Map(Join >> Sum)", "Join >> Split(4) >> Map(Sum)", "differs"),
    ("2a", '"zip-map-right", ', "", "a Map is left"),
    ("2a", "strategy =", "mine =", "must set `strategy`"),
    ("2a", "= normalise(", "= normalize(", "NameError"),
    ("2b", 'n=8) | apply("partial-reduce", n=3', 'n=3) | apply("partial-reduce", n=8', "of 24"),
    ("2b", "= attempt(", "= (", "refuses a length of 7"),
    ("2c", ' >> apply("map-fusion")', "", "one Map should take each tile"),
    ("3a", '>> apply("vv-add")', "", "is left"),
    ("3b", "Max(y, 0.1 * y)", "Max(y, 0.1)", "differs from NumPy"),
    ("3c", "MVMul(V, x))", "MVMul(V, x) >> VVRelu)", "differs from NumPy"),
    ("4a", '>> apply("vectorise", loop="i")', "", "outside any vector loop"),
    ("4b", '>> apply("unroll", loop="i")', "", "so unroll i"),
    ("4b", '>> apply("register-tile", loop="i")', "", "8 to 12 vectors, not 1"),
    ("4b", "by=4", "by=8", "8 to 12 vectors, not 16"),
    ("4c", '"pack", loop="i"', '"pack", loop="j"', "copied 24 times"),
    ("4c", '>> apply("parallelise", loop="j_tile")', "", "runs on one core"),
    ("5a", "~> xs >> Drop(n) >> Map(f)", "~> xs >> Take(n) >> Map(f)", "counterexample"),
    ("5b", "Pad(l, r, f(0))", "Pad(l, r, Clamp)", "counterexample"),
    ("5c", "Reverse >> Map(Reverse)", "Map(Reverse)", "counterexample"),
    ("5d", " && Commutative(op)", "", "counterexample"),
    ("5d", "Length(xs) % n == 0", "n == 1", "it should apply to"),
    ("6a", "(n + 3) / 4", "n / 4", "3 cycles, not 2"),
    ("6a", "latency = 6", "latency = 9", "6 cycles later, not 9"),
    ("6b", "Transpose(M)", "M", "differs from NumPy"),
    ("6c", "side = 16\nbandwidth = 8", "side = 24\nbandwidth = 4", "dram bandwidth"),
    ("6c", 'occupancy = "side"', "occupancy = 1", "only [parameters] may change"),
]


@pytest.mark.parametrize("key", NAMES)
def test_the_solution_passes_and_the_starter_fails(key, prompt):
    status, output, _ = prompt(f"python check.py {key} --answers solutions")
    assert (status, output.splitlines()[-1]) == (0, "1 of 1 right"), output
    status, output, _ = prompt(f"python check.py {key}")
    assert (status, output.splitlines()[-1]) == (1, "0 of 1 right"), output


@pytest.mark.parametrize(("key", "old", "new", "reason"), MISTAKES)
def test_a_mistake_is_explained(key, old, new, reason, prompt):
    answer = Path("solutions", NAMES[key])
    before, found, after = answer.read_text(encoding="utf-8").rpartition(old)
    assert found
    answer.write_text(before + new + after, encoding="utf-8")
    status, output, _ = prompt(f"python check.py {key} --answers solutions")
    assert status == 1
    assert reason in output.partition("wrong:")[2]


def test_each_exercise_is_set_in_its_lesson_and_has_a_mistake_here():
    lessons = "".join(page.read_text("utf-8") for page in sorted(COURSE.glob("[1-6]-*.md")))
    assert re.findall(r"^\| `(\d\w-.*?)`", lessons, re.MULTILINE) == list(NAMES.values())
    assert {key for key, *_ in MISTAKES} == set(NAMES)


def test_a_missing_answer_is_wrong_and_an_unknown_exercise_is_wrong_usage(prompt):
    status, output, _ = prompt("python check.py --answers nowhere")
    assert (status, output.count("there is no file")) == (1, len(NAMES))
    status, _, errors = prompt("python check.py 9z")
    assert status == 2
    assert "there is no exercise 9z" in errors


def test_the_checker_runs_in_a_process_of_its_own_from_any_folder(tmp_path):
    line = [sys.executable, COURSE / "check.py", "5b"]
    done = subprocess.run(line, cwd=tmp_path, capture_output=True, text=True, check=False)
    assert (done.returncode, done.stderr) == (1, "")
    assert "counterexample" in done.stdout
