"""Tuning on a cluster of local processes."""

import os
import signal
import socket
import warnings

import layered
import numpy as np
import pytest
from backends import EXAMPLES, whole_numbers
from distributed import Client, LocalCluster

import explore
import lift
from explore.measuring.cluster import ClusterPool

A, B = whole_numbers(130, 70), whole_numbers(50, 70)


@pytest.fixture(scope="module")
def client():
    options = {"host": "127.0.0.1", "dashboard_address": None, "threads_per_worker": 1}
    with LocalCluster(n_workers=2, **options) as cluster, Client(cluster) as client:
        yield client


def tune(client, **options):
    gemm = lift.load(EXAMPLES / "gemm.lift")
    return explore.tune(gemm, A, B, budget=600, cluster=client.scheduler.address, **options)


def test_workers_that_share_a_device_make_one_station_unless_it_is_simulated(client):
    for is_timed, stations in [(True, 1), (False, 2)]:
        pool = ClusterPool(client.scheduler.address, None, None, is_timed)
        assert len(pool.stations()) == stations
        pool.close()


@pytest.mark.slow
def test_a_large_program_is_tuned_part_after_part(client, monkeypatch):
    monkeypatch.setattr("explore.tuning.finals._MOST_SPARE_SECONDS", 0)
    monkeypatch.setattr("explore.tuning.by_parts.next_share", lambda *_: (0, 0.5))
    program, seen = lift.parse(layered.SOURCE).bind(**layered.WEIGHTS), set()
    options = {"target": "c", "search": "beam", "cluster": client.scheduler.address}
    result = explore.tune(
        program, layered.X, budget=600, trials=2, progress=lambda s: seen.add(s.part), **options
    )
    assert seen == {"", "first", "second and 1 like it"}
    np.testing.assert_array_equal(result.best(layered.X), layered.expected(layered.X))


def test_a_lost_worker_loses_no_candidate(client, monkeypatch):
    monkeypatch.setattr("explore.tuning.finals._MOST_SPARE_SECONDS", 0)
    victims = [min(client.run(os.getpid).items())[1]]

    def kill(standing):
        if standing.trials and victims:
            os.kill(victims.pop(), signal.SIGKILL)

    with pytest.warns(lift.LiftWarning, match="is left out"):
        result = tune(client, target="c", trials=4, progress=kill)
    assert [trial.status for trial in result.trials] == ["ok"] * 4
    np.testing.assert_array_equal(result.best(A, B), A @ B.T)


def test_a_worker_that_goes_between_trials_is_reported_once(client, monkeypatch):
    client.wait_for_workers(2)
    pool = ClusterPool(client.scheduler.address, None, None, is_timed=False)
    lost, kept = (station.worker for station in pool.stations())
    monkeypatch.setattr(pool, "workers", lambda: {kept})
    with pytest.warns(lift.LiftWarning, match=f"{lost} is left out"):
        assert [station.worker for station in pool.stations()] == [kept]
    with warnings.catch_warnings(action="error"):
        pool.give_up(lost, "a trial was waiting for it")
    pool.close()


@pytest.mark.slow
def test_simulations_are_spread_and_give_the_cycles_that_they_do_here(client):
    client.wait_for_workers(2)
    result, gemm = tune(client, target="simple", trials=4), lift.load(EXAMPLES / "gemm.lift")
    assert len(result.trials) == 4
    for trial in result.trials:
        here = gemm.compile(A, B, target="simple", strategy=lift.strategies.replay(trial.plan))
        assert trial.cost == here.stats.cycles


def test_an_address_where_nothing_listens(monkeypatch):
    monkeypatch.setattr("explore.measuring.cluster._CONNECT_SECONDS", 0.5)
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        address = "tcp://{}:{}".format(*unused.getsockname())
        with pytest.raises(lift.LiftError, match="no cluster answers"):
            explore.tune(lift.parse("x + 1"), 1.0, target="c", cluster=address)
