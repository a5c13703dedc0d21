"""A C compiler that spoils some of the programs that it is given, as a bug in Lift would."""

import sys

FAULTS = {
    "ok": "",
    "crash": "*(volatile int *)0 = 0;",
    "timeout": "for (;;);",
    "memory": "for (;;) ((volatile char *)__builtin_malloc(1000))[0] = 1;",
    "wrong": "return;",
    "slow": "for (volatile int spin = 0; spin < 3000000; spin++);",
}

_SCRIPT = """
import pathlib, subprocess, sys
HEAD = "void lift_run(void **memory) {"
source = "" if "--version" in sys.argv else sys.stdin.read()
if HEAD in source:
    log = pathlib.Path(__file__).with_suffix(".log")
    with log.open("a") as file:
        file.write(".")
    source = source.replace(HEAD, HEAD + (FAULTS[log.stat().st_size - 1 :] or [""])[0])
sys.exit(subprocess.run(["cc", *sys.argv[1:]], input=source, text=True).returncode)
"""


def sabotage(monkeypatch, folder, *faults):
    """The programs that are built from now on get these faults in turn; the default is first."""
    script = folder / "spoiling_cc.py"
    script.write_text(f"FAULTS = {[FAULTS[fault] for fault in faults]!r}{_SCRIPT}")
    monkeypatch.setenv("CC", f"{sys.executable} -S {script}")
