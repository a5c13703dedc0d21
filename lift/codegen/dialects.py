"""What differs among C with vector extensions, OpenCL C and CUDA. All use OpenCL's type names."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Collection, Mapping, Sequence, Set

from lift.codegen import x86
from lift.ir.groups import LOCAL_ALIGNMENT
from lift.ir.scalars import OPERATIONS
from lift.ir.types import FLOAT64, SCALARS, FloatFormat, Scalar

_INTEGER_NAMES = {8: "char", 16: "short", 32: "int", 64: "long"}

OPENCL_LANES = 16
"""The most that OpenCL C's own vectors have. Longer ones are Clang's, as every CPU's driver is."""

_WITHOUT_SSE4A = '#ifdef __SSE4A__\n__attribute__((target("no-sse4a"), flatten))\n#endif\n'
"""LLVM would shuffle eight bytes with AMD's `insertq`, which takes hundreds of cycles amid AVX."""

VectorType = tuple[Scalar, int]


def mask_of(scalar: Scalar) -> Scalar:
    """The type of a comparison of vectors: all ones or all zeros, as wide as the operands."""
    return SCALARS["Int32" if scalar.kind == "bool" else f"Int{scalar.bits}"]


def suffix_of(scalar: Scalar) -> str:
    return scalar.c_suffix if isinstance(scalar, FloatFormat) else ""


class Dialect(ABC):
    memory = ""
    """The qualifier of a pointer to a buffer."""
    table = ""
    """The qualifiers of a constant array."""
    inline = "static inline"
    restrict = "restrict"
    has_vector_maths = False
    """Whether the functions of its maths library take vectors."""
    has_launcher = False
    """Whether the host's steps are part of the source, rather than left to the runtime."""
    can_stop = True
    """Whether its kernels may run in the host's memory, where the host can tell them to stop."""
    spills_tiles = False
    """Whether its compilers may spill a register tile to make room for code far from it."""

    def name(self, scalar: Scalar, lanes: int = 1) -> str:
        if isinstance(scalar, FloatFormat):
            base = scalar.computed.c_type
        else:
            base = "u" * (scalar.kind == "uint") + _INTEGER_NAMES[mask_of(scalar).bits]
        return f"{base}{lanes}" if lanes > 1 else base

    @abstractmethod
    def header(self, types: Collection[VectorType]) -> list[str]:
        """What comes first: the types that the code uses, and their forms for unaligned access."""

    def subroutine(self, name: str, params: Sequence[str], body: str, widths: Set[int]) -> str:
        """A function that is never inlined. It has vectors of these `widths`, in bits."""
        head = f"static void {name}({parameter_list(params)})"
        return f"{self._attributes(widths)}\n{head} {{\n{body}\n}}"

    def _attributes(self, widths: Set[int]) -> str:
        return "__attribute__((noinline))"

    def kernel(self, name: str, params: Sequence[str], body: str, widths: Set[int]) -> str:
        """A kernel whose body knows its own number as `worker`."""
        # Inlined into a team's loops, a kernel looks rarely run, and GCC spills its accumulators.
        return self.subroutine(name, ["long worker", *params], body, widths)

    @abstractmethod
    def function(self, name: str, scalar: Scalar) -> str:
        """A function of the maths library, or `popcount`."""

    @abstractmethod
    def vector(self, type: str, items: Sequence[str]) -> str: ...

    @abstractmethod
    def splat(self, scalar: str, type: str, value: str) -> str: ...

    @abstractmethod
    def lane(self, value: str, position: int) -> str: ...

    @abstractmethod
    def select(self, type: str, mask_type: str, mask: str, yes: str, no: str) -> str: ...

    @abstractmethod
    def reinterpret(self, type: str, value: str) -> str:
        """A vector's bits as another vector type."""

    @abstractmethod
    def convert(self, type: str, value: str) -> str:
        """A vector's values as another vector type."""

    @abstractmethod
    def multiply_add(self, scalar: Scalar, lanes: int) -> str:
        """The body of `a * b + c`, which rounds once wherever the hardware can, at every width."""


class OpenCL(Dialect):
    memory = "global "
    table = "constant"
    has_vector_maths = spills_tiles = True

    def header(self, types: Collection[VectorType]) -> list[str]:
        lines = ["#pragma OPENCL FP_CONTRACT OFF"]
        if any(scalar == FLOAT64 for scalar, _ in types):
            lines.append("#pragma OPENCL EXTENSION cl_khr_fp64 : enable")
        vectors = {self.name(s, lanes): mask_of(s).bits // 8 for s, lanes in types if lanes > 1}
        longer = {self.name(s, n): (self.name(s), n) for s, n in types if n > OPENCL_LANES}
        for name, (scalar, lanes) in sorted(longer.items()):
            lines += [
                f"typedef {scalar} {name} __attribute__((ext_vector_type({lanes})));",
                f"#define as_{name}(x) __builtin_astype(x, {name})",
                f"#define convert_{name}(x) __builtin_convertvector(x, {name})",
            ]
        # Some drivers don't inline vload and vstore, and a call spills every register.
        for name, alignment in sorted(vectors.items()):
            lines.append(f"typedef {name} __attribute__((aligned({alignment}))) {name}u;")
        return lines

    def _attributes(self, widths: Set[int]) -> str:
        # Without min_vector_width, LLVM splits the widest vectors in two on some processors.
        wide = f", min_vector_width({most})" if (most := max(widths, default=0)) > 256 else ""
        return _WITHOUT_SSE4A * (64 in widths) + f"__attribute__((noinline{wide}))"

    def kernel(self, name: str, params: Sequence[str], body: str, widths: Set[int]) -> str:
        # In a kernel's own loops PoCL 7 puts barriers, and then loses branches that are inside
        # them. It leaves other functions alone.
        args = ", ".join(["get_global_id(0)", *parameter_names(params)])
        return (
            f"{super().kernel(f'{name}_worker', params, body, widths)}\n\n"
            f"kernel void {name}({parameter_list(params)}) {{\n  {name}_worker({args});\n}}"
        )

    def function(self, name: str, scalar: Scalar) -> str:
        return name

    def vector(self, type: str, items: Sequence[str]) -> str:
        return f"({type})({', '.join(items)})"

    def splat(self, scalar: str, type: str, value: str) -> str:
        return f"({type})({value})"

    def lane(self, value: str, position: int) -> str:
        return f"{value}.s{position:x}" if position < OPENCL_LANES else f"{value}[{position}]"

    def select(self, type: str, mask_type: str, mask: str, yes: str, no: str) -> str:
        return f"({mask} ? {yes} : {no})"

    def reinterpret(self, type: str, value: str) -> str:
        return f"as_{type}({value})"

    def convert(self, type: str, value: str) -> str:
        return f"convert_{type}({value})"

    def multiply_add(self, scalar: Scalar, lanes: int) -> str:
        # `fma` is a call on some drivers, and slow software on devices that lack the instruction.
        return "#pragma OPENCL FP_CONTRACT ON\nreturn a * b + c;"


class C(Dialect):
    table = "static const"
    has_launcher = True

    def name(self, scalar: Scalar, lanes: int = 1) -> str:
        name = super().name(scalar, lanes)
        return "signed char" if name == "char" else name

    def header(self, types: Collection[VectorType]) -> list[str]:
        lines = ["#define INFINITY __builtin_inff()", '#define NAN __builtin_nanf("")']
        lines += [f"typedef unsigned {name} u{name};" for name in _INTEGER_NAMES.values()]
        vectors = {
            self.name(s, n): (self.name(s), mask_of(s).bits // 8, n) for s, n in types if n > 1
        }
        for name, (scalar, size, lanes) in sorted(vectors.items()):
            lines.append(f"typedef {scalar} {name} __attribute__((vector_size({size * lanes})));")
            lines.append(f"typedef {name} __attribute__((aligned({size}))) {name}u;")
        return lines

    def function(self, name: str, scalar: Scalar) -> str:
        suffix = "l" if name == "popcount" else suffix_of(scalar)
        return f"__builtin_{name}{suffix}"

    def vector(self, type: str, items: Sequence[str]) -> str:
        return f"({type}){{{', '.join(items)}}}"

    def splat(self, scalar: str, type: str, value: str) -> str:
        return f"(({scalar})({value}) - ({type}){{0}})"

    def lane(self, value: str, position: int) -> str:
        return f"{value}[{position}]"

    def select(self, type: str, mask_type: str, mask: str, yes: str, no: str) -> str:
        bits = f"({mask} & ({mask_type}){yes}) | (~{mask} & ({mask_type}){no})"
        return f"({type})({bits})"

    def reinterpret(self, type: str, value: str) -> str:
        return f"({type})({value})"

    def convert(self, type: str, value: str) -> str:
        return f"__builtin_convertvector({value}, {type})"

    def multiply_add(self, scalar: Scalar, lanes: int) -> str:
        """GCC has no pragma for it, and no built-in for vectors of any width."""
        fma = self.function("fma", scalar)
        cases = {"defined(__clang__)": "#pragma STDC FP_CONTRACT ON\nreturn a * b + c;"}
        cases |= x86.multiply_add(scalar, lanes)
        by_lane = f"for (int k = 0; k < {lanes}; k++) c[k] = {fma}(a[k], b[k], c[k]);\nreturn c;"
        cases["defined(__FP_FAST_FMAF)"] = by_lane if lanes > 1 else f"return {fma}(a, b, c);"
        return conditional(cases, "return a * b + c;")


def conditional(cases: Mapping[str, str], otherwise: str) -> str:
    """The code of the first case whose test the preprocessor finds true."""
    tests = [f"#{'el' * bool(k)}if {test}\n{cases[test]}" for k, test in enumerate(cases)]
    return "\n".join([*tests, "#else", otherwise, "#endif"]) if cases else otherwise


def parameter_list(params: Sequence[str]) -> str:
    line = ", ".join(params)
    return line if len(line) <= 72 else "\n    " + ",\n    ".join(params)


def parameter_names(params: Sequence[str]) -> list[str]:
    return [param.split()[-1].lstrip("*") for param in params]


# On a GPU, where there are no vector types


class GpuDialect(Dialect):
    shared = ""
    """The qualifiers of an array in local memory."""
    on_cpu = False
    """Whether PoCL will run it, which takes some care."""

    @abstractmethod
    def launchable(
        self, name: str, params: Sequence[str], body: str, group_size: Sequence[int], is_group: bool
    ) -> str:
        """A kernel for groups of this shape; `is_group` if their work-items work together."""

    @abstractmethod
    def group_id(self, dimension: int) -> str: ...

    @abstractmethod
    def local_id(self, dimension: int) -> str: ...

    @abstractmethod
    def barrier(self, is_global: bool) -> str: ...

    @abstractmethod
    def claim(self, cell: str, number: int) -> str:
        """Whether this work-item is the first to set the low half of a 64-bit cell, from 0."""

    @abstractmethod
    def atomic(self, name: str, scalar: Scalar, memory: str) -> tuple[str, str]:
        """The function that updates an element in place, and its definition if it needs one."""


class OpenCLGpu(GpuDialect, OpenCL):
    shared = f"local __attribute__((aligned({LOCAL_ALIGNMENT})))"

    def __init__(self, on_cpu: bool = False) -> None:
        self.on_cpu = on_cpu

    def launchable(
        self, name: str, params: Sequence[str], body: str, group_size: Sequence[int], is_group: bool
    ) -> str:
        shape = ", ".join(map(str, (*group_size, 1, 1)[:3]))
        head = f"__attribute__((reqd_work_group_size({shape})))\nkernel void {name}"
        if not self.on_cpu or is_group:
            return f"{head}({parameter_list(params)}) {{\n{body}\n}}"
        # As for a CPU's own kernels, this keeps PoCL 7's implicit barriers out of the loops.
        args = ", ".join(parameter_names(params))
        worker = f"static void {name}_worker({parameter_list(params)}) {{\n{body}\n}}"
        call = f"{head}({parameter_list(params)}) {{\n  {name}_worker({args});\n}}"
        return f"__attribute__((noinline))\n{worker}\n\n{call}"

    def group_id(self, dimension: int) -> str:
        return f"get_group_id({dimension})"

    def local_id(self, dimension: int) -> str:
        return f"get_local_id({dimension})"

    def barrier(self, is_global: bool) -> str:
        return f"barrier(CLK_LOCAL_MEM_FENCE{' | CLK_GLOBAL_MEM_FENCE' * is_global});"

    def claim(self, cell: str, number: int) -> str:
        return f"atomic_cmpxchg((volatile global int *){cell}, 0, {number}) == 0"

    def atomic(self, name: str, scalar: Scalar, memory: str) -> tuple[str, str]:
        if not scalar.is_float:
            return f"atomic_{OPERATIONS[name].atomic.lower()}", ""
        function = f"lift_atomic_add_{memory}"
        return function, (
            f"static inline void {function}({memory} float *cell, float x) {{\n"
            f"  volatile {memory} int *bits = (volatile {memory} int *)cell;\n"
            "  int old, seen = 0;\n"
            "  do seen = atomic_cmpxchg(bits, old = seen, as_int(as_float(seen) + x));\n"
            "  while (seen != old);\n"
            "}"
        )


class Cuda(GpuDialect, C):
    table = "static __device__ const"
    inline = "static __device__ inline"
    restrict = "__restrict__"
    shared = f"__shared__ __align__({LOCAL_ALIGNMENT})"
    has_launcher = can_stop = False

    def header(self, types: Collection[VectorType]) -> list[str]:
        lines = ["// Compile with --fmad=false: each multiply-add is written out."]
        # NVRTC has neither GCC's built-ins for these nor a math.h, and tables need constants.
        lines += ["#ifndef INFINITY", "#define INFINITY (1.0f / 0.0f)"]
        lines += ["#define NAN (0.0f / 0.0f)", "#endif"]
        lines.append('static_assert(sizeof(long) == 8, "needs 64-bit longs, which Windows lacks");')
        return lines + [f"typedef unsigned {n} u{n};" for n in ("char", "short", "int", "long")]

    def launchable(
        self, name: str, params: Sequence[str], body: str, group_size: Sequence[int], is_group: bool
    ) -> str:
        head = f'extern "C" __global__ void __launch_bounds__({math.prod(group_size)})'
        return f"{head}\n{name}({parameter_list(params)}) {{\n{body}\n}}"

    def function(self, name: str, scalar: Scalar) -> str:
        return "__popcll" if name == "popcount" else name + suffix_of(scalar)

    def multiply_add(self, scalar: Scalar, lanes: int) -> str:
        return f"return {self.function('fma', scalar)}(a, b, c);"

    def group_id(self, dimension: int) -> str:
        return f"blockIdx.{'xyz'[dimension]}"

    def local_id(self, dimension: int) -> str:
        return f"threadIdx.{'xyz'[dimension]}"

    def barrier(self, is_global: bool) -> str:
        return "__syncthreads();"

    def claim(self, cell: str, number: int) -> str:
        return f"atomicCAS((int *){cell}, 0, {number}) == 0"

    def atomic(self, name: str, scalar: Scalar, memory: str) -> tuple[str, str]:
        return f"atomic{OPERATIONS[name].atomic}", ""
