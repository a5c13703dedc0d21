"""`lift explore`."""

import json
import shlex
from pathlib import Path

import networkx as nx
import pytest

from explore.spaces import search

CHAIN = "def f(xs: [N]Int) = xs >> Map(x => x + 1) >> Map(x => x * 2) >> Map(x => x - 3)"
SIZES = "--size M=6 --size N=8 --size K=4"


def test_it_reports_counts_the_reason_and_the_cheapest(lift):
    outcome = lift("explore p.lift --only map-fusion", program=CHAIN)
    assert "each is 64" in outcome.err
    assert outcome.out.startswith("4 programs, 4 rewrites\nstopped when saturated")
    assert outcome.out.endswith("xs >> Map(x => (x + 1) * 2 - 3)\n")
    report = lift("explore p.lift --only map-fusion --depth 1 --top 2 --json").json
    assert (report["counts"], report["stopped"], report["goal"]) == ([1, 2], "depth", None)
    assert [each["bytes"] for each in [report["start"], *report["cheapest"]]] == [1536, 1024, 1024]


def test_the_steps_repeat_in_rewrite_and_the_plan_in_run(lift):
    line = f"explore gemm.lift {SIZES} --only loops,algorithmic --limit 80"
    cheapest = lift(f"{line} --save-plan best.json --json").json["cheapest"]
    assert cheapest[0]["steps"]
    for each in (each for each in cheapest if each["steps"]):
        assert lift(f"rewrite gemm.lift {SIZES} {shlex.join(each['steps'])}").out == each["program"]
    ran = lift(f"run gemm.lift {SIZES} --random --plan best.json --check --target c --json").json
    assert ran["rewrites"] > 0


def test_a_goal_may_be_a_file_that_rewrite_wrote(lift):
    lift("rewrite gemm.lift split-join:16,at=1 map-reduce-fusion -o goal.lift")
    line = "explore gemm.lift --goal goal.lift --only split-join --only map-reduce-fusion"
    outcome = lift(f"{line} --save-plan way.json")
    assert "The goal is 2 rewrites away: 'split-join(n=16, at=1)' map-reduce-fusion" in outcome.out
    assert len(json.loads(Path("way.json").read_text())["steps"]) == 2


@pytest.mark.parametrize(("more", "hint"), [("", "other rules"), ("--depth 1", "Raise --depth")])
def test_a_goal_that_is_not_reached_is_a_fault_and_saves_no_plan(lift, more, hint):
    line = f"explore p.lift --only map-fusion --goal 'Contains(Join)' --save-plan way.json {more}"
    outcome = lift(f"{line} -o g.json", 1, CHAIN)
    assert "the goal was not reached" in outcome.err
    assert hint in outcome.err
    assert not Path("way.json").exists()
    assert Path("g.json").exists()


def test_the_suffix_chooses_the_format(lift):
    lift("explore p.lift --only map-fusion -o g.graphml -o g.DOT -o g.json", program=CHAIN)
    for graph in (
        nx.read_graphml("g.graphml"),
        nx.nx_pydot.read_dot("g.DOT"),
        nx.node_link_graph(json.loads(Path("g.json").read_text()), edges="edges"),
    ):
        assert (graph.number_of_nodes(), graph.number_of_edges()) == (4, 4)


def test_a_users_rules_and_strategy_are_used(lift):
    Path("mine.lift").write_text("rule flip = xs >> Map(f) ~> xs >> Reverse >> Map(f) >> Reverse")
    Path("mine.py").write_text("from lift.strategies import *\nfused = normalise('map-fusion')")
    line = "explore p.lift --rules mine.lift --only user --depth 1 --json"
    assert lift(line, program=CHAIN).json["counts"] == [1, 3]
    assert lift(f"{line} --strategy mine.py:fused").json["counts"] == [1, 1]
    Path("mine.lift").write_text("rule flip = xs >> Map(f) ~> xs >> Map(f) >> Reverse")
    assert "flip is wrong" in lift(line, 1).err


def test_a_target_adds_its_rules(lift):
    line = "explore p.lift --only subtract-by-adding --json"
    assert lift(f"{line} --target simple", program=CHAIN).json["counts"] == [1, 1]
    assert "no rule or level called subtract-by-adding" in lift(line, 1).err


def test_after_ctrl_c_it_still_reports_and_writes(lift, monkeypatch):
    moves = search.moves

    def interrupted(*args, **named):
        yield from moves(*args, **named)
        raise KeyboardInterrupt

    monkeypatch.setattr(search, "moves", interrupted)
    outcome = lift("explore p.lift --only map-fusion -o g.graphml", 130, CHAIN)
    assert outcome.out.startswith("3 programs, 2 rewrites\nstopped by Ctrl-C")
    assert len(nx.read_graphml("g.graphml")) == 3


@pytest.mark.parametrize(
    ("words", "status", "message"),
    [
        ("--depth -1", 2, "--depth"),
        ("--budget nan", 2, "--budget"),
        ("-o g.png", 1, ".graphml, .dot or .json"),
        ("--save-plan nowhere/plan.json", 1, "nowhere"),
        ("--goal missing.lift", 1, "can't read missing.lift"),
        ("--goal 'Map(_) >>'", 1, "<goal>:1:"),
    ],
)
def test_bad_usage_fails_before_the_search(lift, words, status, message):
    outcome = lift(f"explore gemm.lift {words}", status)
    assert message in outcome.err
    assert not outcome.out


@pytest.mark.parametrize(
    "line",
    [
        "dense.lift --only index-form,unfold,fold-constants",
        "dot.lift --size N=64 --depth 1 --strategy default",
        "scal.lift --depth 1 --strategy default",
    ],
)
def test_a_search_goes_on_from_loops_that_read_known_arrays(lift, line):
    assert lift(f"explore {line} --json").json["programs"] > 1
