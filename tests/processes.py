"""Runs Python in a new process, for tests of what lasts for a whole process or outlives one."""

import os
import subprocess
import sys
import textwrap
import time
from contextlib import suppress

import psutil

_HANG_SECONDS = 300


def run_python(*scripts, **environment):
    """Run the scripts as one, which must succeed, with these variables added to the environment."""
    variables = {"PYTHONPATH": os.pathsep.join(sys.path), **environment}
    done = subprocess.run(
        [sys.executable, "-c", "\n".join(map(textwrap.dedent, scripts))],
        env=os.environ | {name: str(value) for name, value in variables.items()},
        capture_output=True,
        text=True,
        timeout=_HANG_SECONDS,
        check=False,
    )
    assert done.returncode == 0, done.stderr
    return done


def run_code(names, code):
    """For a worker that hosts a dict."""
    exec(code, names)


def has_ended(process):
    """Waits for a psutil process that isn't our child, and which nothing may ever reap."""
    deadline = time.monotonic() + _HANG_SECONDS / 10
    with suppress(psutil.NoSuchProcess):
        while process.status() != psutil.STATUS_ZOMBIE:
            if time.monotonic() > deadline:
                return False
            time.sleep(0.05)
    return True
