"""x86's own instructions, for the operations on vectors that compilers don't find for themselves.

Each function gives bodies in C for the operands `a`, `b` and `c`, by the preprocessor's test for
each. It gives none if no instruction fits the vector. `type` is the C name of the result's type.
"""

from lift.ir.types import Scalar

Cases = dict[str, str]

_IN_GCC = " && !defined(__clang__)"
# The tables go by the width in bits. Each entry has the feature that an instruction needs, and its
# built-in. For 512 bits GCC has only masked ones: -1 asks for all lanes, and 4 for the usual
# rounding.
_MULTIPLY_ADDS = {
    128: ("FMA", "vfmadd{kind}(a, b, c)"),
    256: ("FMA", "vfmadd{kind}256(a, b, c)"),
    512: ("AVX512F", "vfmadd{kind}512_mask(a, b, c, -1, 4)"),
}
_ROOTS = {
    128: ("SSE2", "sqrt{kind}(a)"),
    256: ("AVX", "sqrt{kind}256(a)"),
    512: ("AVX512F", "sqrt{kind}512_mask(a, a, -1, 4)"),
}
_ROUNDINGS = {
    128: ("SSE4_1", "round{kind}(a, {mode})"),
    256: ("AVX", "round{kind}256(a, {mode})"),
    512: ("AVX512F", "rndscale{kind}_mask(a, {mode}, a, -1, 4)"),
}
ROUNDING_MODES = {"Round": 8, "Floor": 9, "Ceil": 10}
_FLOAT_EXTREMES = {
    128: ("SSE2", "{name}{kind}(a, b)"),
    256: ("AVX", "{name}{kind}256(a, b)"),
    512: ("AVX512F", "{name}{kind}512_mask(a, b, a, -1, 4)"),
}
_INTEGER_EXTREMES = {
    128: ("SSE4_1", "128(x, y)"),
    256: ("AVX2", "256(x, y)"),
    512: ("AVX512BW", "512_mask(x, y, x, -1)"),
}
_LOOKUPS = {
    256: ("AVX2", "pshufb256(table, {})"),
    512: ("AVX512BW", "pshufb512_mask(table, {}, table, -1)"),
}
# These two go by the number of lanes. The conversions of Float16 hold at least eight halves, and
# the encoding rounds to even.
_HALVES = {
    4: ("F16C", "vcvtph2ps(x.h)", "vcvtps2ph(a, 0)"),
    8: ("F16C", "vcvtph2ps256(x.h)", "vcvtps2ph256(a, 0)"),
    16: (
        "AVX512F",
        "vcvtph2ps512_mask(x.h, (floats){0}, 0xffff, 4)",
        "vcvtps2ph512_mask(a, 0, x.h, 0xffff)",
    ),
}
_PAIR_DOTS = {
    4: {"defined(__SSE2__)": "128(x.h, y.h)"},
    8: {"defined(__AVX2__)": "256(x.h, y.h)"},
    16: {
        "defined(__AVX512BW__) && defined(__clang__)": "512(x.h, y.h)",
        "defined(__AVX512BW__)": "512_mask(x.h, y.h, x.w, 0xffff)",
    },
}


def multiply_add(scalar: Scalar, lanes: int) -> Cases:
    return _on_floats(_MULTIPLY_ADDS, scalar, lanes)


def root(scalar: Scalar, lanes: int) -> Cases:
    return _on_floats(_ROOTS, scalar, lanes, _IN_GCC)


def rounding(name: str, scalar: Scalar, lanes: int) -> Cases:
    return _on_floats(_ROUNDINGS, scalar, lanes, mode=ROUNDING_MODES[name])


def extreme(name: str, scalar: Scalar, lanes: int, type: str) -> Cases:
    """`min` or `max`, which GCC doesn't find in a choice by a mask. Beside a NaN it gives `b`."""
    if scalar.is_float:
        return _on_floats(_FLOAT_EXTREMES, scalar, lanes, _IN_GCC, name=name)
    if (bits := scalar.bits * lanes) not in _INTEGER_EXTREMES or scalar.bits == 64:
        return {}
    feature, call = _INTEGER_EXTREMES[bits]
    element, letter = {8: ("char", "b"), 16: ("short", "w"), 32: ("int", "d")}[scalar.bits]
    instruction = f"p{name}{'u' if scalar.kind == 'uint' else 's'}{letter}"
    body = (
        f"{_typedef(element, 'plain', bits)}plain x = (plain)a, y = (plain)b;\n"
        f"return ({type})__builtin_ia32_{instruction}{call};"
    )
    return {_has(feature) + _IN_GCC: body}


def pop_count(scalar: Scalar, lanes: int, type: str) -> Cases:
    """Half-bytes are looked up, and each lane's counts added. Clang does so unasked."""
    if (bits := scalar.bits * lanes) not in _LOOKUPS or scalar.bits != 64:
        return {}
    feature, lookup = _LOOKUPS[bits]
    counts = ", ".join(str((k % 16).bit_count()) for k in range(bits // 8))
    low, high = (lookup.format(f"(bytes){part} & 15") for part in ("a", "(a >> 4)"))
    body = (
        f"{_typedef('char', 'bytes', bits)}bytes table = {{{counts}}};\n"
        f"bytes low = __builtin_ia32_{low};\nbytes high = __builtin_ia32_{high};\n"
        f"return ({type})__builtin_ia32_psadbw{bits}(low + high, (bytes){{0}});"
    )
    return {_has(feature) + _IN_GCC: body}


def pair_dot(lanes: int, type: str) -> Cases:
    start = _typedef("short", "halves", 32 * lanes) + _typedef("int", "words", 32 * lanes)
    start += f"union {{ {type} whole; halves h; words w; }} x = {{a}}, y = {{b}};\n"
    return {
        test: f"{start}x.w = __builtin_ia32_pmaddwd{call};\nreturn x.whole;"
        for test, call in _PAIR_DOTS.get(lanes, {}).items()
    }


def recode_halves(name: str, lanes: int, codes: str) -> Cases:
    """`encode` or `decode` Float16, whose bits are held in the type `codes`."""
    if lanes not in _HALVES:
        return {}
    feature, decode, encode = _HALVES[lanes]
    count, floats = max(8, lanes), _typedef("float", "floats", 32 * lanes)
    start = _typedef("short", "halves", 16 * count)
    start += f"union {{ halves h; {codes} codes; }} x = {{{{{', '.join('0' * count)}}}}};\n"
    if name == "encode":
        return {_has(feature): f"{start}x.h = __builtin_ia32_{encode};\nreturn x.codes;"}
    # Clang lacks the narrower built-ins, and finds the instruction from the types.
    by_type = floats + _typedef("__fp16", "halves", 16 * lanes)
    by_type += "return __builtin_convertvector((halves)a, floats);"
    by_name = f"{floats}{start}x.codes = a;\nreturn (floats)__builtin_ia32_{decode};"
    return {f"{_has(feature)} && defined(__clang__)": by_type, _has(feature): by_name}


def _on_floats(
    table: dict[int, tuple[str, str]], scalar: Scalar, lanes: int, also: str = "", **facts: object
) -> Cases:
    if (bits := scalar.bits * lanes) not in table:
        return {}
    feature, call = table[bits]
    call = call.format(kind="pd" if scalar.bits == 64 else "ps", **facts)
    return {_has(feature) + also: f"return __builtin_ia32_{call};"}


def _has(feature: str) -> str:
    return f"defined(__{feature}__)"


def _typedef(element: str, name: str, bits: int) -> str:
    return f"typedef {element} {name} __attribute__((vector_size({bits // 8})));\n"
