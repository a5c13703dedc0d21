"""ONNX's own node tests, and the lists of operators in docs/onnx.md."""

import re
from collections import defaultdict
from pathlib import Path

import numpy as np
import pytest
from node_cases import SUPPORTED, node_cases, passes

MANUAL = (Path(__file__).parents[2] / "docs/onnx.md").read_text(encoding="utf-8")


def interpreted(program, inputs):
    return program.interpret(*inputs)


def compiled(program, inputs):
    return program.compile(*inputs, target="c")(*inputs)


def listed(heading):
    """The operators in the first column of the tables under a heading."""
    section = MANUAL.split(f"\n### {heading}\n")[1].split("\n#")[0]
    cells = "".join(re.findall(r"^\|([^|]*)\|", section, re.MULTILINE))
    return set(re.findall(r"`(\w+)`", cells))


def by_operator():
    cases = defaultdict(list)
    for name, case in sorted(node_cases().items()):
        if "_expanded" not in name:
            cases[case.model.graph.node[0].op_type].append(case)
    return cases


def test_the_manual_lists_the_operators():
    assert listed("Supported") | listed("Supported in part") == SUPPORTED
    assert not listed("Supported") & listed("Supported in part")


def test_a_sample_of_each_operators_tests():
    """In one test, since it takes seconds to collect them."""
    rng, cases = np.random.default_rng(0), by_operator()
    sample = [each[k] for each in cases.values() for k in rng.permutation(len(each))[:3]]
    outcomes = [passes(case, interpreted) for case in sample]
    assert len(outcomes) > 300
    assert np.mean(outcomes) > 0.8
    for operator in ("LSTM", "MaxPool", "Reshape", "Resize", "TopK"):
        assert passes(cases[operator][0], compiled)


@pytest.mark.slow
@pytest.mark.parametrize("run", [interpreted, compiled])
@pytest.mark.parametrize("operator", sorted(SUPPORTED))
def test_four_in_five_pass_and_the_rest_are_refused(operator, run):
    outcomes = [passes(case, run) for case in by_operator()[operator]]
    if outcomes:
        assert (np.mean(outcomes) > 0.8) == (operator in listed("Supported"))


@pytest.mark.slow
def test_function_bodies_that_are_written_out():
    cases = [case for name, case in node_cases().items() if "_expanded" in name]
    assert np.mean([passes(case, interpreted) for case in cases]) > 0.8
