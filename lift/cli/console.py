"""Results go to standard output, and everything else to standard error."""

import json
import sys


def note(text: str) -> None:
    print(text, file=sys.stderr)


def print_json(report: object) -> None:
    print(json.dumps(report, indent=2, allow_nan=False))


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"
