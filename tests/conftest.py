"""Oclgrind's settings, and a fixture that runs command lines."""

import gc
import json
import os
import shlex
import shutil
import signal
import uuid
from dataclasses import dataclass
from pathlib import Path

import pytest

from lift.cli.main import main

EXAMPLES = Path(__file__).parents[1] / "examples"

# Oclgrind takes its settings when it is first opened, by whichever test comes first.
os.environ.update(OCLGRIND_DATA_RACES="1", OCLGRIND_UNIFORM_WRITES="1")
# By default it falls silent after 1,000 reports, and some tests provoke more on purpose.
os.environ["OCLGRIND_MAX_ERRORS"] = str(2**31 - 1)

# In a shell's background job Ctrl-C is ignored, and the processes that tests interrupt would
# inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)


def pytest_collection_finish():
    """Every search for cycles would otherwise go through the thousands of collected tests."""
    gc.collect()
    gc.freeze()


@pytest.fixture(autouse=True)
def store(tmp_path_factory, monkeypatch):
    """No test sees the plans that another, or whoever runs them, has tuned."""
    path = tmp_path_factory.getbasetemp() / f"tuning-{uuid.uuid4().hex}.sqlite"
    monkeypatch.setattr("lift.driver.tuning_store.store_path", lambda: path)
    return path


@pytest.fixture(autouse=True)
def _steady(monkeypatch):
    """What a test sees doesn't depend on how long compiling takes, now or in an earlier run.

    Tests that sabotage the compiler mustn't leave its output in the cache either.
    """
    monkeypatch.setattr("lift.driver.compile_cache.compiler_digest", lambda: None)
    monkeypatch.setattr("lift.ir.activity.QUIET_SECONDS", 3600)


@dataclass
class Outcome:
    status: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)


@pytest.fixture
def lift(tmp_path, monkeypatch, capsys):
    """Runs a command line in a folder that holds the examples, and checks its exit status."""
    for example in EXAMPLES.glob("*.lift"):
        shutil.copy(example, tmp_path)
    monkeypatch.chdir(tmp_path)

    def command(line, status=0, program=None):
        if program is not None:
            Path("p.lift").write_text(program, encoding="utf-8")
        outcome = Outcome(main(shlex.split(line)), *capsys.readouterr())
        assert outcome.status == status, outcome.err
        assert "Traceback" not in outcome.err
        return outcome

    return command
