"""Tuning a large program by its parts. No test depends on which candidate is really the faster."""

import re
from dataclasses import replace

import layered
import numpy as np
import pytest
from backends import EXAMPLES
from sabotage import sabotage

import explore
import lift
from explore.measuring import bench
from explore.tuning import by_parts, parts
from explore.tuning.by_parts import next_share
from explore.tuning.candidates import Deriver, Follower, first_boundary
from explore.tuning.searches import changed, changes_to
from explore.tuning.session import Session
from lift.api.program import generic_of
from lift.driver.options import Options
from lift.driver.targets import find_target
from lift.rewrites.derivation import Site
from lift.rewrites.rules.copies import digest
from lift.rewrites.schedules.stages import stagewise
from lift.strategies import Strategy, apply, default, none, strategy

X = layered.X
RESPELT = re.sub(r"\b(first|second|third|on\d)\b", r"\1_again", layered.SOURCE)
OTHER = RESPELT.replace("  last\n", "  last >> Map(Sum)\n").replace("def net", "def other")


def network(source=layered.SOURCE):
    return lift.parse(source).bind(**layered.WEIGHTS)


def start_of(program, *inputs):
    specialised = generic_of(program).for_call(*inputs)
    return specialised.start(Options("c"))


def last_boundary(program, *inputs):
    boundary = first_boundary(start_of(program, *inputs), default(), {})
    while boundary.has_another:
        boundary = boundary.following({})
    return boundary


def cut(program):
    return parts.cut(last_boundary(program, X).derivation, with_feeders=False)


def tune(program, **options):
    return explore.tune(program, X, **{"budget": 600, "target": "c", **options})


@pytest.fixture
def all_win(monkeypatch):
    monkeypatch.setattr("explore.tuning.finals._MOST_SPARE_SECONDS", 0)
    monkeypatch.setattr("explore.tuning.by_parts._FINAL_SECONDS", 0)
    monkeypatch.setattr("explore.tuning.candidates.Trial.speedup", 2)
    monkeypatch.setattr("explore.tuning.finals.speedup", lambda *_: 2)
    monkeypatch.setattr("explore.tuning.finals.is_faster", lambda *_: True)


@pytest.fixture
def equal_layers_are_slowest(monkeypatch):
    real = Session.layer_seconds

    def layer_seconds(session, plan=None):
        if plan:
            return real(session, plan)
        assert real(session).keys() == {"first", "second", "third", "last"}
        return {"first": 1, "second": 40, "third": 40, "last": 1}

    monkeypatch.setattr(Session, "layer_seconds", layer_seconds)


def test_equal_stages_are_one_part_and_have_one_text_in_any_program():
    ours, theirs = cut(network()), cut(network(OTHER))
    assert [len(part.copies) for part in ours] == [1, 2, 1]
    assert str(ours[1].function) == str(theirs[1].function)
    assert ours[1].copies[0].names != theirs[1].copies[0].names


def test_an_override_for_a_part_makes_of_each_copy_what_it_makes_of_the_part():
    program = network()
    boundary, part = last_boundary(program, X), cut(program)[1]
    specialised = part.specialised(has_data=False)
    start = replace(
        boundary.derivation, function=specialised.function, constants=part.bound, steps=()
    )
    alone = apply("index-form") >> boundary.onward
    changes = changes_to(Deriver(start, alone, ()).candidate({}))
    shapes = set()
    for change in {change.decision.name: change for change in changes}.values():
        overrides = changed({}, [change])
        own = alone(replace(start, decider=Follower(overrides)))
        renamed = {k: v for copy in part.copies for k, v in copy.overrides(overrides).items()}
        whole = default()(replace(start_of(program, X), decider=Follower(renamed)))
        stages = [whole.stage(copy.stages[-1][0].name) for copy in part.copies]
        assert {digest(stage) for stage in stages} == {digest(own.stage(own.stages()[-1]))}
        shapes.add(digest(stages[0]))
    assert len(shapes) >= 4


def test_the_winners_are_put_together_stored_and_shared(all_win, equal_layers_are_slowest):
    program, seen = network(), []
    usual = program.compile(X, target="c").plan
    result = tune(program, trials=1, progress=lambda standing: seen.append(standing.part))
    assert set(seen) == {"", "second and 1 like it"}
    assert [trial.status for trial in result.trials] == ["ok"]
    compiled = network().compile(X, target="c")
    assert compiled.plan == result.best.plan != usual
    assert "copy-schedule" in compiled.plan
    np.testing.assert_array_equal(compiled(X), layered.expected(X))

    # With no trial of its own, another program gets what was found for the layer that it shares.
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Session, "layer_seconds", lambda *_: {"second_again": 1})
        other = tune(network(OTHER), trials=0)
    assert list(other.choices.values()) == list(result.choices.values()) != []
    np.testing.assert_allclose(other.best(X), layered.expected(X).sum(axis=1))


@pytest.mark.slow
def test_an_interrupted_run_goes_on_and_a_wrong_whole_is_not_kept(
    all_win, equal_layers_are_slowest, monkeypatch, tmp_path
):
    def interrupt(standing):
        if standing.phase == "joining":
            raise KeyboardInterrupt

    sabotage(monkeypatch, tmp_path)
    monkeypatch.setattr(
        "explore.tuning.candidates.Trial.speedup", property(lambda t: 2 * bool(t.cost))
    )
    with pytest.raises(KeyboardInterrupt):
        tune(network(), trials=1, progress=interrupt)
    built = len((tmp_path / "spoiling_cc.log").read_text())
    sabotage(monkeypatch, tmp_path, *["ok"] * built, "wrong")
    with pytest.warns(lift.LiftWarning, match="WRONG RESULT"):
        result = tune(network(), trials=0)
    assert [trial.status for trial in result.trials] == ["wrong"]
    assert (result.speedup, result.choices) == (1, {})
    assert network().emit(X, target="c") == network().emit(X, target="c", strategy="default")


@pytest.mark.parametrize(
    ("name", "shapes"), [("gemm", [(64, 64), (64, 64)]), ("harris", [(200, 200)])]
)
def test_a_program_with_few_heavy_stages_is_tuned_whole(name, shapes):
    inputs = [np.zeros(shape, np.float32) for shape in shapes]
    assert not parts.is_large(
        last_boundary(lift.load(EXAMPLES / f"{name}.lift"), *inputs).derivation
    )
    assert parts.is_large(last_boundary(network(), X).derivation)


def test_a_stage_whose_indices_are_data_is_not_cut_out():
    program = lift.parse(
        """def f(xs: [64]Float32, at: [9][50]Int) =
             let sums = at >> Map(row => row >> Map(k => xs[k]) >> Sum) in (sums, xs >> Map(Exp))"""
    )
    boundary = last_boundary(program, np.zeros(64, np.float32), np.zeros((9, 50), np.int32))
    found = parts.cut(boundary.derivation, with_feeders=False)
    assert [len(part.function.params) for part in found] == [1]


def test_algorithms_are_tried_before_tiles(monkeypatch):
    monkeypatch.setattr("explore.tuning.finals._MOST_SPARE_SECONDS", 0)

    def choose(derivation):
        """Ways that differ in their plans, if in nothing else."""
        estimates = {"two": 1.5, "one": 1.2, "hopeless": 9}
        way = derivation.decide("result: algorithm", "none", estimates.copy)
        for _ in range(["none", "one", "two"].index(way)):
            derivation = derivation.apply("index-form", Site(), {})
        return derivation

    both = stagewise(Strategy(choose)) >> stagewise(default())
    gemm = lift.load(EXAMPLES / "gemm.lift")
    result = explore.tune(gemm, X, X, budget=600, trials=2, target="c", strategy=both)
    assert [trial.choices for trial in result.trials] == [
        {"result: algorithm": "one"},
        {"result: algorithm": "two"},
    ]


@pytest.mark.parametrize(("options", "way"), [([], "by parts"), ([True], "whole")])
def test_a_large_program_is_tuned_whole_if_the_user_names_a_decision(options, way, monkeypatch):
    @strategy
    def last(program):
        if options:
            program.decide("mine", False, options)
        return none

    def ends(way):
        def end(*_):
            raise InterruptedError(way)

        return end

    monkeypatch.setattr("explore.tuning.tune_by_parts", ends("by parts"))
    monkeypatch.setattr("explore.tuning.pool_for", ends("whole"))
    with pytest.raises(InterruptedError, match=way):
        tune(network(), strategy=default() >> last)


def test_a_winner_that_is_slower_in_the_whole_is_left_out_if_that_matters():
    winners = [by_parts.Winner(layers, {}) for layers in (["a"], ["b", "c"], ["d"])]
    usual = {"a": 40, "b": 25, "c": 25, "d": 10}
    # Equal layers stand or fall together.
    tuned = usual | {"a": 50, "b": 28, "c": 15}
    assert by_parts.survivors(winners, usual, tuned) == winners[1:]
    assert by_parts.survivors(winners, usual, usual | {"d": 11}) == winners


@pytest.mark.slow
def test_the_whole_is_tried_again_without_the_losers(all_win, monkeypatch):
    monkeypatch.setattr(Session, "layer_seconds", lambda *_: {"first": 1, "last": 1})
    monkeypatch.setattr(by_parts, "survivors", lambda winners, *_: winners[:1])
    everything, fewer = tune(network(), trials=4).trials
    stages = [{name.partition(".")[0] for name in t.choices} for t in (everything, fewer)]
    assert stages[1] < stages[0]


def test_turns_go_by_time_and_then_to_what_earlier_runs_left_out():
    assert next_share([(1, 0), (6, 0), (3, 0)], 10) == (1, 0.6)
    assert next_share([(1, 0), (6, 0), (3, 0)], 1) == (1, 1)
    had = [0, 0, 0]
    for _ in range(10):
        had[next_share(list(zip([1, 6, 3], had, strict=True)), 1)[0]] += 1
    assert had == [1, 6, 3]


def test_other_data_passes_between_calls_and_then_the_fresh_inputs(monkeypatch):
    read, machine = [], find_target("c").machine
    monkeypatch.setattr(bench, "_read", lambda array: read.append(array.nbytes))
    bench.Cooler(1000 * machine.cores, machine, [X])()
    assert read == [1000] * machine.cores + [X.nbytes]
