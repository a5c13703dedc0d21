"""Check your answers to the exercises: say what is right, and why the rest is wrong."""

import argparse
import sys
from pathlib import Path
from textwrap import indent

from marking import CHECKS, COURSE, WrongError

import lift


def mark(name, folder):
    """Print the findings on one answer, up to its first fault. Gives whether it is right."""
    print(name)
    try:
        if not (folder / name).is_file():
            raise WrongError(f"there is no file {folder / name}")
        for finding in CHECKS[name](folder / name):
            print(f"  right: {finding}")
    except (WrongError, lift.LiftError) as fault:
        print(f"  wrong: {indent(str(fault), '    ').strip()}")
        return False
    return True


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("which", nargs="*", help="an exercise (1a) or a lesson (1); default: all")
    parser.add_argument(
        "--answers",
        type=Path,
        default=COURSE / "exercises",
        metavar="FOLDER",
        help="where the answers are (default: exercises)",
    )
    options = parser.parse_args()
    starts = tuple(Path(word).name for word in options.which or [""])
    for start in starts:
        if not any(name.startswith(start) for name in CHECKS):
            keys = ", ".join(name.partition("-")[0] for name in sorted(CHECKS))
            parser.error(f"there is no exercise {start}; choose from {keys}")
    marks = [mark(name, options.answers) for name in sorted(CHECKS) if name.startswith(starts)]
    print(f"\n{sum(marks)} of {len(marks)} right")
    return 0 if all(marks) else 1


if __name__ == "__main__":
    sys.exit(main())
