"""What `derive` and `explore` do with a program that is too long to print after each step."""

import layered
import pytest

import lift as api


@pytest.fixture(autouse=True)
def _four_layers_are_long(monkeypatch):
    monkeypatch.setattr("lift.display.narrowing._LONG_STAGES", 4)
    monkeypatch.setattr("lift.display.narrowing._LONG_WEIGHT", 0)


def test_derive_has_a_line_for_each_step_and_json_only_the_stages_that_change(lift):
    steps = lift("derive p.lift --target c --json", program=layered.SOURCE).json["steps"]
    text = lift("derive p.lift --target c").out
    assert all(f"  {k}. {step['rule']}" in text for k, step in enumerate(steps, 1))
    assert "Generate" not in text
    last = next(step for step in steps if step["stage"] == "last")
    assert set(api.parse(last["program"]).inputs) == {"on3", "D"}
    assert "on1" in steps[0]["program"]


def test_explore_ends_in_time_and_leaves_the_program_out(lift, monkeypatch):
    monkeypatch.setattr("lift.cli.explore._LONG_SECONDS", 0)
    monkeypatch.setattr("lift.cli.explore._MOST_LINES", 3)
    text = lift("explore p.lift", program=layered.SOURCE).out
    assert "stopped at the end of the budget" in text
    assert "lines. --json has them" in text
