"""Whole tuning runs, on real workers. No test depends on which right candidate is the faster,
unless the other has been slowed a hundredfold or the cycles are simulated."""

import json
import sqlite3
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest
from backends import EXAMPLES, whole_numbers
from sabotage import sabotage

import explore
import lift
from examples.tiling import products
from explore.tuning import finals
from lift.api.calls import signature
from lift.api.program import generic_of
from lift.ir.compare import difference
from lift.runtime.devices import opencl_device
from lift.runtime.pocl_cache import PoclCache
from lift.strategies import Strategy, apply, default, none, replay, strategy

A, B = whole_numbers(40, 56), whole_numbers(48, 56)
DATA = Path(__file__).parents[1] / "data"
SIMULATED = whole_numbers(130, 70), whole_numbers(50, 70)


@pytest.fixture
def gemm():
    return lift.load(EXAMPLES / "gemm.lift")


@pytest.fixture(autouse=True)
def short_finals(monkeypatch):
    monkeypatch.setattr("explore.tuning.finals._MOST_SPARE_SECONDS", 0)


def tune(program, *inputs, **options):
    return explore.tune(program, *inputs, **{"budget": 600, "target": "c", **options})


def sql(store, statement):
    with closing(sqlite3.connect(store)) as connection, connection:
        return connection.execute(statement).fetchall()


def test_a_faster_plan_is_used_by_later_calls_but_only_for_its_task(gemm, monkeypatch, tmp_path):
    sabotage(monkeypatch, tmp_path, "slow")
    usual = gemm.compile(A, B, target="c").plan
    result = tune(gemm, A, B, trials=2)
    np.testing.assert_array_equal(result.best(A, B), A @ B.T)
    assert result.speedup > 1
    assert result.best.plan in [trial.plan for trial in result.trials]
    assert result.best.plan != usual

    respelt = lift.parse((EXAMPLES / "gemm.lift").read_text().replace(" >> ", ">> // same\n"))
    assert respelt.compile(A, B, target="c").plan == result.best.plan
    assert respelt.compile(A, B, target="c", strategy="default").plan == usual
    for program, inputs, options in [
        (gemm, (A[1:], B), {"target": "c"}),
        (gemm, (A, B), {"target": "c", "exact": True}),
        (gemm, (A, B), {"target": "opencl"}),
        (gemm.bind(B=B), (A,), {"target": "c"}),
    ]:
        assert program.emit(*inputs, **options) == program.emit(
            *inputs, strategy="default", **options
        )


@pytest.mark.slow
def test_a_call_that_was_compiled_before_takes_the_tuned_plan_too(gemm, monkeypatch):
    monkeypatch.setattr("explore.tuning.finals.speedup", lambda *_: 2)
    monkeypatch.setattr("explore.tuning.finals.is_faster", lambda *_: True)
    monkeypatch.setattr("explore.tuning.candidates.Trial.speedup", 2)
    gemm(A, B)
    result = tune(gemm, A, B, target=None, trials=1)
    np.testing.assert_array_equal(gemm(A, B), A @ B.T)
    called = gemm._dispatcher.callers.get(signature((A, B)))
    assert called.compilation.summary.plan == result.trials[0].plan


@pytest.mark.slow
def test_no_trial_is_spent_on_code_that_has_been_timed(gemm):
    """Where there is one panel, packing it for its tiles is the same as packing all at once."""
    result = tune(gemm, A, B, trials=3)
    plans = [replay(trial.plan) for trial in result.trials]
    assert len({gemm.emit(A, B, target="c", strategy=each) for each in ("default", *plans)}) == 4


def test_a_slower_plan_is_never_installed(gemm, monkeypatch, tmp_path, store):
    """Even if its trial was lucky."""
    sabotage(monkeypatch, tmp_path, "ok", "slow", "slow")
    tune(gemm, A, B, trials=2)
    sql(store, "UPDATE trials SET ratio = 0.5")
    result = tune(gemm, A, B, trials=0)
    assert [trial.speedup for trial in result.trials] == [2, 2]
    assert (result.speedup, result.choices) == (1, {})
    assert gemm.emit(A, B, target="c") == gemm.emit(A, B, target="c", strategy="default")


def test_bad_candidates_are_recorded_with_their_plans_and_skipped(gemm, monkeypatch, tmp_path):
    faults = ["crash", "wrong", "memory", "ok"]
    sabotage(monkeypatch, tmp_path, "slow", *faults)
    with pytest.warns(lift.LiftWarning, match=r"WRONG RESULT.*result\[\d+\]\[\d+\] is .* compiler"):
        result = tune(gemm, A, B, trials=4, memory_limit=2**29)
    assert [trial.status for trial in result.trials] == faults
    assert [trial.cost is None for trial in result.trials] == [True, True, True, False]
    assert result.best.plan in [trial.plan for trial in result.trials if trial.status == "ok"]
    monkeypatch.delenv("CC")
    for trial in result.trials:
        compiled = gemm.compile(A, B, target="c", strategy=replay(trial.plan))
        np.testing.assert_array_equal(compiled(A, B), A @ B.T)


def test_a_candidate_that_hangs_is_ended(gemm, monkeypatch, tmp_path):
    sabotage(monkeypatch, tmp_path, "ok", "timeout")
    (trial,) = tune(gemm, A, B, trials=1, time_limit=1).trials
    assert (trial.status, trial.detail) == ("timeout", "it took more than 1 s")


def test_a_tight_limit_costs_no_stored_plan(gemm, monkeypatch, tmp_path):
    sabotage(monkeypatch, tmp_path, "slow")
    first = tune(gemm, A, B, trials=1)
    assert first.choices
    assert tune(gemm, A, B, trials=0, time_limit=1e-3).plan == first.plan
    with pytest.raises(lift.LiftError, match="memory limit is too low"):
        tune(gemm, A, B, memory_limit=1000)


@pytest.mark.slow
def test_a_plan_that_is_stored_during_the_finals_joins_them(gemm, monkeypatch, tmp_path, store):
    sabotage(monkeypatch, tmp_path, "slow")
    first, decide = tune(gemm, A, B, trials=1), finals.decide
    sql(store, "UPDATE tasks SET plan = NULL")

    def overtaken(*_):
        monkeypatch.setattr(finals, "decide", decide)
        sql(store, "UPDATE tasks SET plan = (SELECT plan FROM trials)")

    monkeypatch.setattr(finals, "decide", overtaken)
    assert first.choices
    assert tune(gemm, A, B, trials=0).plan == first.plan


def test_a_bug_in_the_strategy_costs_one_candidate(gemm):
    def fragile(start):
        return start if start.decide("divisor", 1, lambda: [0]) else 1 / 0

    with pytest.warns(lift.LiftWarning, match="divisor.*ZeroDivisionError"):
        result = tune(gemm, A, B, strategy=Strategy(fragile))
    assert result.stopped == "exhausted"


def test_a_loop_that_only_ends_on_the_given_inputs_gets_them():
    program = lift.parse("xs >> Map(While(x => x != 0, x => x - 1))")
    xs = np.full(40, 3, np.float32)
    np.testing.assert_array_equal(tune(program, xs, trials=0).best(xs), 0)


def test_a_wrong_default_ends_the_run(gemm, monkeypatch, tmp_path):
    sabotage(monkeypatch, tmp_path, "wrong")
    with pytest.raises(lift.LiftError, match="WRONG RESULT from the default"):
        tune(gemm, A, B)


def test_an_interrupted_run_keeps_its_trials_and_resumes(gemm, store):
    def interrupt(standing):
        if len(standing.trials) == 2:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        tune(gemm, A, B, progress=interrupt)
    kept = [plan for (plan,) in sql(store, "SELECT plan FROM trials")]
    plans = [trial.plan for trial in tune(gemm, A, B, trials=2).trials]
    assert len(kept) >= 2
    assert plans[: len(kept)] == kept
    assert len(set(plans)) == len(kept) + 2


@pytest.mark.slow
def test_on_an_accelerator_the_cost_is_cycles_and_a_seed_settles_the_run(gemm, store):
    result = tune(gemm, *SIMULATED, target="simple", trials=4, seed=3)
    usual = gemm.compile(*SIMULATED, target="simple", strategy="default").stats.cycles
    assert result.best.stats.cycles == min(usual, *(trial.cost for trial in result.trials))
    assert result.speedup == pytest.approx(usual / result.best.stats.cycles)
    assert difference(result.best(*SIMULATED), SIMULATED[0] @ SIMULATED[1].T) == 0
    store.unlink()
    again = tune(gemm, *SIMULATED, target="simple", trials=4, seed=3)
    assert [trial.plan for trial in again.trials] == [trial.plan for trial in result.trials]


@pytest.mark.slow
def test_trials_of_a_simulator_that_counted_otherwise_are_measured_again(gemm, store):
    tune(gemm, *SIMULATED, target="simple", trials=1)
    sql(store, "UPDATE trials SET cost = 1, ratio = 0.5")
    result = tune(gemm, *SIMULATED, target="simple", trials=1)
    assert [trial.cost > 1 for trial in result.trials] == [True]


def test_the_gpu_mapping_is_tuned_too_and_what_the_worker_built_is_cached(monkeypatch):
    program, xs = lift.parse("xs >> Map(Map(x => x + 1))"), whole_numbers(9, 70)
    result = tune(program, xs, target="opencl-gpu", trials=1)
    assert [trial.status for trial in result.trials] == ["ok"]
    archives, unpack = [], PoclCache._unpack
    monkeypatch.setattr(PoclCache, "_unpack", lambda *args: archives.append(args) or unpack(*args))
    np.testing.assert_array_equal(result.best(xs), xs + 1)
    assert archives or not opencl_device().listing.is_pocl


@pytest.mark.slow
def test_a_near_shape_starts_from_the_best_choices(gemm, monkeypatch, tmp_path):
    sabotage(monkeypatch, tmp_path, "slow")
    first = tune(gemm, A, B, trials=1, seed=1)
    near = tune(gemm, A[:-1], B, trials=1, seed=2)
    assert first.choices
    assert near.trials[0].choices == first.choices


def test_a_program_with_nothing_to_decide_ends_at_once():
    result = tune(lift.parse("x + 1"), 2.5)
    assert (result.stopped, result.trials, result.best(2.5)) == ("exhausted", (), 3.5)


def test_a_users_rule_is_searched_once_it_is_verified():
    source = "rule twice = xs >> Map(f) >> Map(g) ~> xs >> Map({})\ndef h(xs) = {}"
    body, xs = "xs >> Map(x => x * 2) >> Map(x => x + 1)", whole_numbers(1)
    result = tune(lift.parse(source.format("f >> g", body)), xs)
    assert any('"twice"' in trial.plan for trial in result.trials if trial.status == "ok")
    with pytest.raises(lift.LiftError, match="the rule twice is wrong"):
        tune(lift.parse(source.format("g >> f", body)), xs)


def test_a_wrong_result_names_the_users_rule():
    body = "xs >> Map(x => if Abs(x * x * x - 1.88e9) < 1e7 then 0 else x)"
    program = lift.parse(f"rule rare = {body} ~> xs\ndef f(xs: [N]Float32) = {body}")
    with pytest.warns(lift.LiftWarning, match="WRONG RESULT.*uses your rule rare"):
        result = tune(program, np.float32([1, 1234]))
    assert "rare" not in result.best.plan


def test_a_users_strategy_is_the_start_and_its_decisions_are_searched(gemm):
    result = tune(gemm, A, B, strategy=apply("map-reduce-fusion") >> default(), trials=2)
    rules = [json.loads(trial.plan)["steps"][0]["rule"] for trial in result.trials]
    assert rules == ["map-reduce-fusion"] * 2
    assert [bool(trial.choices) for trial in result.trials] == [False, True]


SQUARES = "def f(xs: [N]Float32) = Generate(N, i => xs[i] * xs[i] + 1)"


def in_vectors(options, then="vectorise"):
    @strategy
    def vectors(program):
        lanes = program.decide("lanes", 1, options)
        return apply("split", loop="i", by=lanes) >> apply(then, loop="i") if lanes > 1 else none

    return apply("index-form") >> vectors


def test_the_model_finds_the_best_value_of_a_users_own_decision_before_any_is_measured():
    xs = whole_numbers(512)
    result = tune(lift.parse(SQUARES), xs, strategy=in_vectors([2, 4, 8]), trials=3)
    assert [trial.status for trial in result.trials] == ["ok"] * 3
    assert [trial.choices for trial in result.trials[:2]] == [{}, {"lanes": 8}]
    np.testing.assert_array_equal(result.best(xs), xs * xs + 1)


@pytest.mark.slow
def test_the_example_strategy_and_the_default_keep_their_trials_apart(gemm):
    def plans(result):
        return [trial.plan for trial in result.trials]

    usual, own = tune(gemm, A, B, trials=1), tune(gemm, A, B, strategy=products, trials=3)
    assert [trial.status for trial in own.trials] == ["ok"] * 3
    assert own.trials[0].plan == gemm.compile(A, B, target="c", strategy=products).plan
    names = {name for trial in own.trials for name in trial.choices}
    assert set() < names <= {"vectors in a tile", "rows in a tile"}
    assert plans(tune(gemm, A, B, trials=0)) == plans(usual)
    assert plans(tune(gemm, A, B, strategy=products, trials=0)) == plans(own)


def test_an_edited_strategy_keeps_only_the_trials_that_it_still_leads_to():
    program, xs = lift.parse(SQUARES), whole_numbers(512)
    before = tune(program, xs, strategy=in_vectors([4]))
    after = tune(program, xs, strategy=in_vectors([4], "unroll"))
    assert [trial.choices for trial in after.trials] == [{}, {"lanes": 4}]
    assert after.trials[0].cost == before.trials[0].cost
    assert '"unroll"' in after.trials[1].plan


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"budget": -1}, "budget must be a number of seconds"),
        ({"budget": float("nan")}, "budget must be"),
        ({"time_limit": 0}, "time_limit must be more than 0"),
        ({"trials": 1.5}, "trials must be a whole number"),
        ({"search": "best"}, "no search called best"),
        ({"target": "tup"}, "no target called tup"),
        ({"strategy": 3}, "not a strategy"),
        ({"budgt": 3}, "budgt"),
    ],
)
def test_bad_options(gemm, options, words):
    with pytest.raises(lift.LiftError, match=words):
        tune(gemm, A, B, **options)


class TestTheStore:
    @pytest.fixture(autouse=True)
    def sample(self, store):
        """Version 1, with gemm on the target `simple` for the shapes of `SIMULATED`."""
        with closing(sqlite3.connect(store)) as connection:
            connection.executescript((DATA / "tuning-v1.sql").read_text("utf-8"))

    def test_version_1_opens_whole(self, gemm, store):
        ((plan, speedup),) = sql(store, "SELECT plan, speedup FROM tasks")
        assert gemm.compile(*SIMULATED, target="simple").plan == plan
        result = tune(gemm, *SIMULATED, target="simple", trials=0)
        assert [(t.plan, t.cost) for t in result.trials] == sql(
            store, "SELECT plan, cost FROM trials"
        )
        assert (result.best.plan, result.speedup) == (plan, speedup)

    def test_a_program_keeps_its_key_however_its_rules_are_laid_out(self):
        """The key is the one that release 0.1 gives."""
        rule = "rule late = // A comment.\n  xs >> Map(f)\n     >> Reverse\n    ~> "
        rule += "xs >> Reverse >> Map(f)\n"
        program = lift.parse(rule + "def f(xs: [8]Int) = xs >> Map(x => x + 1) >> Reverse")
        specialised = generic_of(program).for_call(np.arange(8))
        assert specialised.task("", exact=False).program == "8e3dbd2770c3f2a07bb04d8814e2a640"

    def test_a_stored_plan_outlives_a_change_of_the_default(self, gemm, store):
        sql(store, "UPDATE trials SET baseline = 'earlier'")
        before = sql(store, "SELECT plan, speedup FROM tasks")
        assert tune(gemm, *SIMULATED, target="simple", trials=0).trials == ()
        assert sql(store, "SELECT plan, speedup FROM tasks") == before

    @pytest.mark.parametrize(
        ("damage", "words"),
        [
            ("UPDATE tasks SET plan = replace(plan, 'gemm', 'gone')", "no rule called gone"),
            ("UPDATE tasks SET plan = substr(plan, 1, 99)", "no longer applies.*not JSON"),
            ("PRAGMA user_version = 2", "has version 2"),
            ("DROP TABLE tasks", "can't be read"),
        ],
    )
    def test_what_cannot_be_used_gives_way_to_the_default(self, gemm, store, damage, words):
        sql(store, damage)
        with pytest.warns(lift.LiftWarning, match=words):
            compiled = gemm.compile(*SIMULATED, target="simple")
        assert compiled.source == gemm.emit(*SIMULATED, target="simple", strategy="default")

    def test_a_torn_file_is_left_alone_and_tuning_goes_on(self, gemm, store):
        store.write_bytes(torn := b"x" * 20 + store.read_bytes()[20:5000])
        with pytest.warns(lift.LiftWarning, match="won't be kept"):
            result = tune(gemm, *SIMULATED, target="simple", trials=1)
        assert len(result.trials) == 1
        assert store.read_bytes() == torn
