"""The files of an export."""

from __future__ import annotations

import re
import zlib
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

import jinja2

from lift.codegen.dialects import C
from lift.codegen.printer import print_module
from lift.driver.targets import KernelCode, Kernels, KernelTarget
from lift.driver.targets.opencl import source_for_cpus
from lift.export.backends import BACKENDS, NATIVE, Backend
from lift.export.signature import Part, Signature
from lift.export.spelling import c_comment, c_string, one_line
from lift.export.tables import Tables, tables_of

_HERE = Path(__file__).parent
_TEMPLATES = jinja2.Environment(
    loader=jinja2.FileSystemLoader(_HERE / "templates"),
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    keep_trailing_newline=True,
)
_TEMPLATES.filters.update(c_string=c_string, c_comment=c_comment, one_line=one_line)


class _KernelsAlone(C):
    """The runtime launches them, on as many threads as the machine that runs it has."""

    has_launcher = False


@dataclass(frozen=True)
class _Unit:
    name: str
    tables: Tables
    source: str


def contents(
    signature: Signature,
    code: KernelCode,
    target: KernelTarget,
    origin: str,
    native: bool,
    random: Sequence[str],
) -> dict[str, bytes]:
    """By path within the folder. `origin` names the program's file, and `random` made-up inputs."""
    backend, library = BACKENDS[target.name], signature.library
    tables = tables_of(code.main.module, signature.inputs, signature.results)
    units = [_Unit("main", tables, _source(code.main, target))]
    if code.setup:
        tables = tables_of(code.setup.module, signature.weights)
        units.append(_Unit("setup", tables, _source(code.setup, target)))
    fixed, weights = _fixed_files(backend), _packed(signature.weights)
    facts = {
        "name": library,
        "NAME": library.upper(),
        "origin": origin,
        "random": random,
        "signature": signature,
        "units": units,
        "backend": backend,
        "target": target.name,
        "is_for_gpu": target.machine.gpu is not None,
        "is_native": native,
        "weights_bytes": len(weights),
        "weights_crc": zlib.crc32(weights),
        "runtime": [path for path in fixed if re.fullmatch(r"src/\w+\.c", path)],
        "symbols": _symbols(text for path, text in fixed.items() if path.endswith(".h")),
    }

    def render(template: str, **more: object) -> bytes:
        return _TEMPLATES.get_template(f"{template}.jinja").render(facts, **more).encode()

    files = {f"{library}.h": render("library.h"), **fixed}
    for path in ("Makefile", "README.md", "src/prefix.h", "src/program.c", "example/example.c"):
        files[path] = render(Path(path).name)
    for unit in units:
        text = render("kernels.c", unit=unit) if backend is NATIVE else unit.source.encode()
        files[f"kernels/{unit.name}.{backend.suffix}"] = text
    for kind, parts in (("input", signature.arguments), ("result", signature.results)):
        files |= {f"example/{kind}{k}.bin": _packed([part]) for k, part in enumerate(parts)}
    return (files | {"weights.bin": weights}) if weights else files


def _source(kernels: Kernels, target: KernelTarget) -> str:
    if target.name == "c":
        return print_module(kernels.module, _KernelsAlone(), 1, target.machine.vector_bytes)
    if target.name == "opencl-gpu":
        # The kind of device is known only when the library runs, and opencl.c then says which.
        for_cpus = f"// The same, with work-arounds for PoCL.\n\n{source_for_cpus(kernels)}"
        return f"#ifndef LIFT_ON_CPU\n\n{kernels.source}\n#else\n{for_cpus}\n#endif\n"
    return kernels.source


def _fixed_files(backend: Backend) -> dict[str, bytes]:
    others = {other.name for other in BACKENDS.values()} - {backend.name}
    paths = [path for path in sorted(_HERE.glob("c/*/*.[ch]")) if path.stem not in others]
    return {f"{path.parent.name}/{path.name}": path.read_bytes() for path in paths}


def _symbols(headers: Iterable[bytes]) -> list[str]:
    """The functions that the runtime's files share, without their `lift_`."""
    return sorted(
        {name for text in headers for name in re.findall(r"\blift_(\w+)\(", text.decode())}
    )


def _packed(parts: Iterable[Part]) -> bytes:
    return b"".join(part.value.tobytes() for part in parts)
