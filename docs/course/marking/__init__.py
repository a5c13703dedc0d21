"""What check.py asks of each exercise. It uses only the public interface of Lift."""

from marking import machines, programs, rules, schedules  # noqa: F401 - they register their checks
from marking.evidence import CHECKS, COURSE, WrongError

__all__ = ["CHECKS", "COURSE", "WrongError"]
