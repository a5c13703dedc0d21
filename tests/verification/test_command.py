"""`lift rules --verify`, and the page that describes it."""

import re
from pathlib import Path

import pytest

PAGE = (Path(__file__).parents[2] / "docs" / "verifying.md").read_text("utf-8")
RIGHT = "rule back = xs >> Reverse >> Reverse ~> xs\n"
WRONG = "rule swapped = xs >> Map(f) >> Map(g) ~> xs >> Map(g >> f)\n"


def test_only_the_users_rules_are_verified(lift):
    for line in ("rules p.lift --verify", "rules --verify --rules p.lift --target simple"):
        out = lift(line, program=RIGHT).out
        assert out.startswith("back  proved for all sizes")
        assert out.endswith("\n1 rule: 1 proved\n")


def test_a_wrong_rule_is_a_failure_for_scripts_too(lift):
    report = lift("rules p.lift --verify --json", status=1, program=RIGHT + WRONG).json
    assert report["counts"] == {"proved": 1, "refuted": 1}
    right, wrong = report["rules"]
    assert (right["name"], right["status"], right["counterexample"]) == ("back", "proved", None)
    example = wrong["counterexample"]
    assert set(example["bindings"]) == {"xs", "f", "g"}
    assert example["left"]["result"] != example["right"]["result"]


def test_a_rule_that_never_applies_is_a_failure(lift):
    never = "rule never = Reverse(xs) ~> xs where Length(xs) < 0"
    assert "untested" in lift("rules p.lift --verify", status=1, program=never).out


def test_a_file_with_no_rules_is_not_a_pass(lift):
    assert "gemm.lift has no rules" in lift("rules gemm.lift --verify", status=1).err


@pytest.mark.slow
def test_an_accelerators_rules(lift):
    verdicts = {
        each["name"]: each for each in lift("rules --verify --target simple --json").json["rules"]
    }
    assert "map-fusion" not in verdicts
    for name in ("subtract-by-adding", "tile", "use-MVMul32", "place", "quantise"):
        assert verdicts[name]["status"] == "tested"
    assert (verdicts["round-blocks"]["status"], verdicts["round-blocks"]["cases"]) == (
        "untested",
        0,
    )


def test_the_pages_example_is_what_the_command_prints(lift):
    blocks = dict(re.findall(r"```(\w+)\n(.*?)```", PAGE, re.DOTALL)[:2])
    out = lift("rules p.lift --verify", status=1, program=blocks["lift"]).out
    assert re.sub(r"\d+ cases", "", out) == re.sub(r"\d+ cases", "", blocks["text"])


@pytest.mark.slow
def test_an_overflow_of_a_machines_float16_refutes_no_rule(lift):
    counts = lift("rules --verify --target brainwave --json").json["counts"]
    assert counts["tested"] > 20
    assert "refuted" not in counts
