"""A stream's state in a file."""

from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import lift

SAMPLE = Path(__file__).parents[1] / "data" / "state-v1.npz"
PROGRAM = lift.parse(
    "def f(xs: [N]Float32, both: (Int, [2]Float8), x: Float32) ="
    "  (xs >> Map(Add(x)), (First(both) + 1, Reverse(Second(both))), Sum(xs))"
)


def fresh(length=3, target="c"):
    return PROGRAM.stream(xs=np.arange(length), both=(0, [0.5, 2]), target=target)


def test_a_stream_goes_on_from_what_another_saved(target, tmp_path):
    first, second = fresh(target=target), fresh(target=target)
    list(first.run([1, 2, 3]))
    first.save(tmp_path / "s.npz")
    for _ in range(2):
        second.restore(tmp_path / "s.npz")
        assert (second.steps, second.step(0), second.state["both"][0]) == (3, 21, 4)
    second.reset()
    assert second.step(0) == 3


def test_the_sample_of_version_1():
    stream = fresh()
    stream.restore(SAMPLE)
    assert stream.steps == 3
    assert_array_equal(stream.state["xs"], [6, 7, 8])
    assert stream.state["both"][1].astype(float).tolist() == [2, 0.5]


def test_a_file_that_does_not_suit_changes_nothing(tmp_path):
    arrays, stream = dict(np.load(SAMPLE)), fresh()
    for change, message in [
        ({"lift-state-version": 2}, "version 2"),
        ({"lift-state-steps": -1}, "not a stream's state"),
        ({"other": 1}, "but this stream's state is xs, both.0, both.1"),
        ({"both.1": np.zeros(3)}, r"both.1 has the shape \(3,\)"),
        ({"both.0": 0.5}, "both in .*s.npz must hold Int"),
        ({"both.0": np.array(None)}, "can't read"),
    ]:
        np.savez(tmp_path / "s.npz", **arrays | change)
        with pytest.raises(lift.LiftError, match=message):
            stream.restore(tmp_path / "s.npz")
    (tmp_path / "torn.npz").write_bytes(SAMPLE.read_bytes()[:-30])
    for path in (tmp_path / "torn.npz", tmp_path / "absent.npz", tmp_path, 3):
        with pytest.raises(lift.LiftError):
            stream.restore(path)
    assert (stream.steps, stream.state["xs"].tolist()) == (0, [0, 1, 2])


def test_a_save_that_fails_leaves_the_old_file(tmp_path, monkeypatch):
    def full(*_, **__):
        raise OSError(28, "No space left on device")

    (path := tmp_path / "s.npz").write_bytes(b"old")
    monkeypatch.setattr(np.lib.format, "write_array", full)
    with pytest.raises(lift.LiftError, match="No space left"):
        fresh().save(path)
    assert [(each, each.read_bytes()) for each in tmp_path.iterdir()] == [(path, b"old")]
