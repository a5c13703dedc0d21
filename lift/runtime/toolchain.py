"""The system's C compiler, which turns generated C into a loaded library."""

import ctypes
import functools
import os
import shlex
import subprocess
from collections.abc import Sequence
from dataclasses import dataclass, replace

from lift.ir.errors import DeviceError
from lift.ir.machine import Machine
from lift.process.settings import environment
from lift.runtime.cache import disk_cache, scratch
from lift.runtime.host import host_machine, processor_identity

_FIX = "Install a C compiler (gcc or clang), or set CC to one."
_REQUIRED_FLAGS = (
    "-O2",
    # The source says which products are fused with a sum.
    "-ffp-contract=off",
    "-fno-math-errno",
    "-fno-strict-aliasing",
    "-shared",
    "-fPIC",
)
_OPENMP = "-fopenmp"
_OPTIONAL_FLAGS = (
    "-march=native",
    # Tuned for most AVX-512 processors, compilers would prefer registers of half the width.
    "-mprefer-vector-width=512",
    # Where GCC 12 vectorises a loop with x86's gathers, it can give one the wrong mask.
    "-mtune-ctrl=^use_gather,^use_gather_2parts,^use_gather_4parts",
    # It also makes the lanes of a gather of integers into vectors of one, and joins those slowly.
    "-fno-tree-slp-vectorize",
    _OPENMP,
)
# The parallel region makes a compiler that accepts -fopenmp show that it has the library too.
_TRIAL = """
void trial(int *x) {
#pragma omp parallel for
  for (int i = 0; i < 2; i++) x[i] = i;
}
"""
_OMP_PAUSE_HARD = 2
# By default a waiting thread spins for milliseconds, and starves one that shares its core.
_WAITING = {"GOMP_SPINCOUNT": "2000"}


@dataclass(frozen=True)
class Toolchain:
    """A C compiler, with the flags that it accepts and the machine that its code runs on."""

    command: tuple[str, ...]
    version: str
    flags: tuple[str, ...]
    machine: Machine

    @property
    def name(self) -> str:
        return self.version.partition("\n")[0]

    def build(self, source: str) -> ctypes.CDLL:
        """Compile and load `source`."""
        library = _load(self._machine_code(source, self.flags))
        if pause := getattr(library, "omp_pause_resource_all", None):
            _pause_before_forks(ctypes.cast(pause, ctypes.c_void_p).value)
        return library

    def accepts(self, *flags: str) -> bool:
        """Whether a small library builds with these flags added, and without a warning."""
        try:
            self._machine_code(_TRIAL, [*self.flags, *flags, "-Werror"])
        except DeviceError:
            return False
        return True

    def _machine_code(self, source: str, flags: Sequence[str]) -> bytes:
        command = [*self.command, *flags]
        key = ("c", self.version, processor_identity(), *command, source)
        return disk_cache().get_or_make(key, lambda: _compile(command, source))


def c_toolchain() -> Toolchain:
    """The compiler that `CC` names, or else `cc`."""
    return _toolchain(os.environ.get("CC", "").strip() or "cc")


@functools.cache
def _toolchain(command_line: str) -> Toolchain:
    try:
        command = tuple(shlex.split(command_line))
    except ValueError as error:
        raise DeviceError(f"CC is not a command: {error}", hint=_FIX) from error
    version = _run([*command, "--version"])
    plain = Toolchain(command, version, _REQUIRED_FLAGS, host_machine())
    if plain.accepts(*_OPTIONAL_FLAGS):
        accepted = list(_OPTIONAL_FLAGS)
    else:
        accepted = [flag for flag in _OPTIONAL_FLAGS if plain.accepts(flag)]
    machine = plain.machine if _OPENMP in accepted else replace(plain.machine, cores=1)
    return replace(plain, flags=(*plain.flags, *accepted), machine=machine)


def _compile(command: Sequence[str], source: str) -> bytes:
    try:
        with scratch() as folder:
            output = folder / "kernels.so"
            _run([*command, "-x", "c", "-", "-o", str(output), "-lm"], source)
            return output.read_bytes()
    except OSError as error:
        raise DeviceError(f"{command[0]} made no library: {error}", hint=_FIX) from error


def _run(command: Sequence[str], source: str = "") -> str:
    try:
        done = subprocess.run(
            command,
            input=source,
            capture_output=True,
            encoding="utf-8",
            errors="replace",
            check=False,
        )
    except OSError as error:
        message = f"the C compiler {command[0]} can't be run: {error.strerror}"
        raise DeviceError(message, hint=_FIX) from error
    if done.returncode != 0:
        message = f"the C compiler {command[0]} failed:\n{done.stderr}".rstrip()
        raise DeviceError(message, hint="" if source else _FIX)
    return done.stdout


def _load(code: bytes) -> ctypes.CDLL:
    # A private copy, so that nothing done to the cache can change code that is running.
    waiting = {} if os.environ.keys() & {*_WAITING, "OMP_WAIT_POLICY"} else _WAITING
    try:
        with scratch() as folder, environment(waiting):
            (path := folder / "kernels.so").write_bytes(code)
            return ctypes.CDLL(str(path))
    except OSError as error:
        raise DeviceError(f"the compiled program can't be loaded: {error}") from error


@functools.cache
def _pause_before_forks(address: int) -> None:
    """A forked child would wait for ever on OpenMP's threads. Once stopped, they start anew."""
    pause = ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_int)(address)
    os.register_at_fork(before=lambda: pause(_OMP_PAUSE_HARD))
