"""A student's place: a copy of the course as the working directory, and a prompt."""

import runpy
import shlex
import shutil
import sys
from contextlib import redirect_stderr, redirect_stdout
from io import StringIO
from pathlib import Path

import pytest

from lift.cli.main import main

COURSE = Path(__file__).parents[2] / "docs" / "course"


def captured(call, *arguments):
    with redirect_stdout(StringIO()) as output, redirect_stderr(StringIO()) as errors:
        try:
            status = call(*arguments)
        except SystemExit as stop:
            status = stop.code
    return status or 0, output.getvalue(), errors.getvalue()


@pytest.fixture
def prompt(tmp_path, monkeypatch):
    """Runs `lift ...` or `python ...`, in this process for speed. Gives status, output, errors."""
    shutil.copytree(COURSE, tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)
    # The course's modules are imported once, so they must come from a folder that lasts.
    monkeypatch.syspath_prepend(COURSE)
    monkeypatch.setattr("marking.evidence.run_lift", lambda words: captured(main, words))

    def script(words):
        monkeypatch.setattr(sys, "argv", words)
        runpy.run_path(words[0], run_name="__main__")

    def run(line):
        program, *words = shlex.split(line)
        return captured({"lift": main, "python": script}[program], words)

    return run
