"""Operations as C expressions, with the language's meaning where C's differs or is undefined.

Most have their spelling in `lift/ir/scalars.py`; here are choices, casts and the forms for vectors.
Whatever takes more than an operator becomes a small function, defined once for each type. On
vectors, one that has no form of its own, here or in `x86.py`, runs its scalar version on each lane.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Sequence
from functools import partial

from lift.codegen import x86
from lift.codegen.dialects import OPENCL_LANES, C, Dialect, VectorType, conditional, mask_of
from lift.codegen.loops import Block, Op, find, stored_as
from lift.ir.prover import RELATIONS
from lift.ir.scalars import OPERATIONS, REINTERPRETATIONS, Spelling
from lift.ir.types import BOOL, FLOAT16, FLOAT32, INT, INT64, SCALARS, FloatFormat, Scalar

# Rounding to odd, after which a second rounding to a narrower float is as good as one.
_SHORTEN = (
    "union { float value; uint bits; } x = {(float)a};\n"
    "if (a < x.value || a > x.value) x.bits = (x.bits - ((a < x.value) == (a > 0))) | 1;\n"
    "return x.value;"
)
_SATURATE = "return a != a ? 0 : a <= {least}.0f ? {low} : a >= {beyond}.0f ? {high} : ({R})a;"

# A narrow float has F fraction bits; `rebias` moves its exponent's bias to Float32's.
_DECODE = (
    "union {{ uint bits; float value; }} x;\n"
    "uint size = a & {magnitude}u;\n"
    "x.bits = (size << (23 - {F})) + ({rebias}u << 23);\n"
    "float value = size < (1u << {F}) ? size * {tiny}f : size < {special}u ? x.value : {beyond};\n"
    "return a > {magnitude}u ? -value : value;"
)
_ENCODE = (
    "union {{ float value; uint bits; }} x = {{a}};\n"
    "uint sign = x.bits >> 31 << ({bits} - 1), size = x.bits &= 0x7fffffffu;\n"
    "if (size > 0x7f800000u) return sign | {magnitude}u;\n"
    "if (size < ({rebias}u + 1) << 23) return sign | (uint){rint}(x.value / {tiny}f);\n"
    "size -= {rebias}u << 23;\n"
    "size = (size + (1u << (22 - {F})) - 1 + (size >> (23 - {F}) & 1)) >> (23 - {F});\n"
    "return sign | (size < {largest}u ? size : {largest}u);"
)


def _layout(format: FloatFormat) -> dict[str, object]:
    """The numbers that `_DECODE` and `_ENCODE` need. Codes from `special` on aren't finite."""
    magnitude = (1 << (format.bits - 1)) - 1
    infinity = magnitude >> format.fraction_bits << format.fraction_bits
    return {
        "bits": format.bits,
        "F": format.fraction_bits,
        "rebias": FLOAT32.bias - format.bias,
        "tiny": f"0x1p{1 - format.bias - format.fraction_bits}",
        "magnitude": hex(magnitude),
        "special": hex(infinity if format.has_infinity else magnitude),
        "largest": hex(infinity if format.has_infinity else magnitude - 1),
        "beyond": f"size == {infinity:#x}u ? INFINITY : NAN" if format.has_infinity else "NAN",
    }


def _spelling(name: str) -> Spelling:
    """That of an operation of the language. Those of the loop IR alone have none."""
    return OPERATIONS[name].c if name in OPERATIONS else Spelling()


def integer_literal(value: int, scalar: Scalar) -> str:
    suffix = "u" * (scalar.kind == "uint") + "L" * (scalar.bits == 64)
    if scalar.bits < 32:
        return f"({value})" if value < 0 else str(value)
    if value == scalar.limits[0] < 0:
        return f"({value + 1}{suffix} - 1)"
    return f"({value}{suffix})" if value < 0 else f"{value}{suffix}"


class Operations:
    """Prints operations, and gathers the types and functions that they need.

    Every result is an operand: it can stand next to any binary operator without parentheses.
    """

    def __init__(self, dialect: Dialect, vector_bytes: int) -> None:
        self.dialect, self._register_bits = dialect, 8 * vector_bytes
        self._masks: dict[int, Scalar] = {}
        self.types: set[VectorType] = set()
        self.functions: dict[str, str] = {}
        self._shuffles: dict[tuple[int, ...], int] = {}
        self._formats: dict[Scalar, FloatFormat] = {}

    def choose_masks(self, statements: Block) -> None:
        """A vector of Bools is a mask, as wide as most of what a kernel compares and selects.
        It then seldom has to be widened or narrowed on its way from one to the other."""
        uses = (op for op in find(Op, statements) if op.name in (*RELATIONS, "select"))
        votes = Counter((op.lanes, op.args[-1].type) for op in uses if op.args[-1].type != BOOL)
        self._masks = {lanes: mask_of(type) for (lanes, type), _ in votes.most_common()[::-1]}

    def _held_as(self, scalar: Scalar, lanes: int) -> Scalar:
        if scalar != BOOL or lanes == 1:
            return scalar
        fitting = max(8, self._register_bits // lanes)
        return SCALARS[f"Int{min(self._masks.get(lanes, INT).bits, fitting)}"]

    def type(self, scalar: Scalar, lanes: int = 1) -> str:
        scalar = self._held_as(scalar, lanes)
        self.types.add((scalar, lanes))
        return self.dialect.name(scalar, lanes)

    def apply(
        self, name: str, args: Sequence[str], types: Sequence[Scalar], result: Scalar, lanes: int
    ) -> str:
        direct = self._direct(name, args, types, result, lanes)
        if direct is not None:
            return direct
        if name in OPERATIONS and OPERATIONS[name].mixes_types and lanes == 1:
            args, types = [args[0], f"(long){args[1]}"], [types[0], INT64]
        body = partial(self._body, name, types, result, lanes)
        return f"{self._function(name, types, result, lanes, body)}({', '.join(args)})"

    def recode(self, name: str, value: str, format: FloatFormat, lanes: int) -> str:
        """`encode` a `Float32` as the bits of a narrower format, or `decode` them."""
        bits = stored_as(format)
        source, result = (FLOAT32, bits) if name == "encode" else (bits, FLOAT32)

        def body() -> str:
            if lanes == 1:
                template = _ENCODE if name == "encode" else _DECODE
                return template.format(
                    rint=self.dialect.function("rint", FLOAT32), **_layout(format)
                )
            portable = (self._encode if name == "encode" else self._decode)(format, lanes)
            if format == FLOAT16:
                return conditional(x86.recode_halves(name, lanes, self.type(bits, lanes)), portable)
            return portable

        # Two formats of one width have the same types in C, so the later one goes by its name.
        is_first = self._formats.setdefault(bits, format) == format
        own = name if is_first else f"{name}_{format.name}"
        return f"{self._function(own, [source], result, lanes, body)}({value})"

    def _function(
        self,
        name: str,
        types: Sequence[Scalar],
        result: Scalar,
        lanes: int,
        body: Callable[[], str],
    ) -> str:
        """The name of a function for these types, which is defined when it is first needed."""
        spelled = dict.fromkeys(self.type(t, lanes).split()[-1] for t in (*types, result))
        function = "_".join(["lift", name.lower(), *spelled])
        if function not in self.functions:
            text = body().replace("\n", "\n  ")
            params = ", ".join(
                f"{self.type(t, lanes)} {p}" for t, p in zip(types, "abc", strict=False)
            )
            head = f"{self.dialect.inline} {self.type(result, lanes)} {function}({params})"
            self.functions[function] = f"{head} {{\n  {text}\n}}"
        return function

    def any(self, mask: str, lanes: int, scalar: Scalar = BOOL) -> str:
        """Whether a mask has a true lane. Halving it keeps the work in vector registers."""
        scalar = self._held_as(scalar, lanes)
        type = self.type(scalar, lanes)
        function = f"lift_any_{type}"
        if function not in self.functions:
            if lanes == 2:
                body = f"return ({self.dialect.lane('a', 0)} | {self.dialect.lane('a', 1)}) != 0;"
            else:
                halves = f"union {{ {type} whole; {self.type(scalar, lanes // 2)} parts[2]; }}"
                either = self.any("x.parts[0] | x.parts[1]", lanes // 2, scalar)
                body = f"{halves} x = {{a}};\n  return {either};"
            self.functions[function] = f"static inline int {function}({type} a) {{\n  {body}\n}}"
        return f"{function}({mask})"

    def _direct(
        self, name: str, args: Sequence[str], types: Sequence[Scalar], result: Scalar, lanes: int
    ) -> str | None:
        """An operation that names each operand once."""
        dialect, operand, type = self.dialect, types[0], self.type(result, lanes)
        a, b, held = args[0], args[-1], self._held_as(result, lanes)
        if name == "splat":
            return self._splat(f"-{a}" if result == BOOL else a, held, lanes)
        if name == "vector":
            sign = f"({self.type(held)})" * (held.bits < 32) + "-" * (result == BOOL)
            return dialect.vector(type, [sign + item for item in args])
        if name == "lane":
            return dialect.lane(a if a.isidentifier() else f"({a})", int(b))
        if name == "shuffle":
            return self._shuffle(args[0], args[1], tuple(map(int, args[2:])), result)
        if name in (">>", "<<", "/"):
            return f"({a} {name} {b})"
        if name == "and":
            return f"({a} && {b})"
        if name == "select" and lanes == 1:
            return f"({a} ? {args[1]} : {b})"
        if name == "cast":
            return self._cast(a, operand, result, lanes)
        if name in REINTERPRETATIONS and lanes > 1:
            return dialect.reinterpret(type, a)
        if name in RELATIONS:
            if lanes == 1:
                return f"({a} {name} {b})"
            # A true Bool in a vector is -1, so its order is the reverse.
            a, b = (b, a) if operand == BOOL else (a, b)
            return self._mask(self._compare(name, a, b, operand, lanes), operand, BOOL, lanes)
        if name == "!":
            return f"({'~' if lanes > 1 else '!'}{a})"
        if result == BOOL and name in ("Min", "Max"):
            return f"({a} {'&' if name == 'Min' else '|'} {b})"
        if result.is_float:
            return self._on_floats(name, args, result, lanes)
        return self._on_integers(name, args, result, lanes)

    def _compare(self, relation: str, a: str, b: str, scalar: Scalar, lanes: int) -> str:
        """GCC compares vectors that are wider than a register lane by lane, so they are halved."""
        scalar = self._held_as(scalar, lanes)
        fits = scalar.bits * lanes <= self._register_bits or lanes == 2
        if fits or not isinstance(self.dialect, C):
            return f"({a} {relation} {b})"

        def halves(scalar: Scalar) -> str:
            whole, half = self.type(scalar, lanes), self.type(scalar, lanes // 2)
            return f"union {{ {whole} whole; {half} parts[2]; }}"

        def body() -> str:
            half = self._compare(relation, "x.parts[{0}]", "y.parts[{0}]", scalar, lanes // 2)
            return (
                f"{halves(scalar)} x = {{a}}, y = {{b}};\n{halves(mask_of(scalar))} m;\n"
                + "".join(f"m.parts[{k}] = {half.format(k)};\n" for k in range(2))
                + "return m.whole;"
            )

        name = RELATIONS[relation].__name__
        return f"{self._function(name, [scalar] * 2, mask_of(scalar), lanes, body)}({a}, {b})"

    def _shuffle(self, a: str, b: str, places: tuple[int, ...], scalar: Scalar) -> str:
        """Lanes of two vectors, where those of the second are counted on from the first's."""
        lanes, dialect = len(places), self.dialect

        def body() -> str:
            items = [dialect.lane("ab"[k // lanes], k % lanes) for k in places]
            by_lane = f"return {dialect.vector(self.type(scalar, lanes), items)};"
            if not isinstance(dialect, C):
                return by_lane
            mask = dialect.vector(self.type(mask_of(scalar), lanes), list(map(str, places)))
            whole = f"return __builtin_shuffle(a, b, {mask});"
            return conditional({"!defined(__clang__)": whole}, by_lane)

        number = self._shuffles.setdefault(places, len(self._shuffles))
        return f"{self._function(f'shuffle{number}', [scalar] * 2, scalar, lanes, body)}({a}, {b})"

    def _on_floats(self, name: str, args: Sequence[str], type: Scalar, lanes: int) -> str | None:
        spelling = _spelling(name)
        if spelling.operator and not spelling.on_floats:
            return _with_operator(spelling.operator, args)
        has_vectors = self.dialect.has_vector_maths and lanes <= OPENCL_LANES
        if spelling.library and (lanes == 1 or (has_vectors and name not in x86.ROUNDING_MODES)):
            return f"{self.dialect.function(spelling.library, type)}({', '.join(args)})"
        return None

    def _on_integers(self, name: str, args: Sequence[str], type: Scalar, lanes: int) -> str | None:
        spelling = _spelling(name)
        if spelling.keeps_integers or (name == "Abs" and type.kind == "uint"):
            return args[0]
        if spelling.on_integers or not spelling.operator:
            return None
        # Signed overflow is undefined, and C promotes narrow scalars to int: compute unsigned.
        unsigned = SCALARS[f"UInt{max(type.bits, 32) if lanes == 1 else type.bits}"]
        operands = [self._reinterpret(arg, type, unsigned, lanes) for arg in args]
        return self._reinterpret(_with_operator(spelling.operator, operands), unsigned, type, lanes)

    def _splat(self, value: str, scalar: Scalar, lanes: int) -> str:
        if lanes == 1:
            return value
        return self.dialect.splat(self.type(scalar), self.type(scalar, lanes), value)

    def _reinterpret(self, value: str, source: Scalar, target: Scalar, lanes: int) -> str:
        type = self.type(target, lanes)
        if source == target:
            return value
        return f"({type}){value}" if lanes == 1 else self.dialect.reinterpret(type, value)

    def _mask(self, mask: str, source: Scalar, target: Scalar, lanes: int) -> str:
        """A mask for vectors of one type, as a mask for another."""
        own, wanted = (mask_of(self._held_as(each, lanes)) for each in (source, target))
        if own == wanted:
            return mask
        return self._convert(f"({self.type(own, lanes)}){mask}", own, wanted, lanes)

    def _cast(self, value: str, source: Scalar, target: Scalar, lanes: int) -> str | None:
        type = self.type(target, lanes)
        if target == BOOL:
            zero = self._splat("0", self._held_as(source, lanes), lanes)
            return self._direct("!=", [value, zero], [source, source], BOOL, lanes)
        if source.is_float and not target.is_float:
            return None
        if lanes == 1:
            return f"({type}){value}"
        if source == BOOL:
            return self._convert(f"-{value}", self._held_as(BOOL, lanes), target, lanes)
        return self._convert(value, source, target, lanes)

    def _convert(self, value: str, source: Scalar, target: Scalar, lanes: int) -> str:
        if target.is_float and not source.is_float and source.bits < 32:
            return self._convert(self._convert(value, source, INT, lanes), INT, target, lanes)
        is_widening = source.is_integer and target.is_integer and source.bits < target.bits
        fills_register = 128 <= target.bits * lanes <= self._register_bits
        if not (is_widening and fills_register and isinstance(self.dialect, C)):
            return self._in_steps(value, source, target, lanes)

        def body() -> str:
            """GCC widens each half of a vector apart, unless the lanes are listed."""
            items = [self.dialect.lane("a", k) for k in range(lanes)]
            listed = f"return {self.dialect.vector(self.type(target, lanes), items)};"
            in_steps = f"return {self._in_steps('a', source, target, lanes)};"
            return conditional({"defined(__SSE4_1__) && __GNUC__ >= 12": listed}, in_steps)

        return f"{self._function('widen', [source], target, lanes, body)}({value})"

    def _in_steps(self, value: str, source: Scalar, target: Scalar, lanes: int) -> str:
        """Integers change width by halves and doubles: GCC takes a longer leap lane by lane."""
        middle = None
        if source.is_integer and target.is_integer and source.bits < target.bits // 2:
            middle = f"{'U' * (source.kind == 'uint')}Int{source.bits * 2}"
        elif not target.is_float and target.bits < (32 if source.is_float else source.bits // 2):
            middle = f"Int{target.bits * 2}"
        if middle is None:
            return self.dialect.convert(self.type(target, lanes), value)
        value = self._in_steps(value, source, SCALARS[middle], lanes)
        return self._in_steps(value, SCALARS[middle], target, lanes)

    def _body(self, name: str, types: Sequence[Scalar], result: Scalar, lanes: int) -> str:
        dialect, operand, is_c = self.dialect, types[0], isinstance(self.dialect, C)
        result = self._held_as(result, lanes)
        type, mask_type = self.type(result, lanes), self.type(mask_of(result), lanes)

        def choose(test: str, yes: str, no: str) -> str:
            if lanes == 1:
                return f"return {test} ? {yes} : {no};"
            chosen = dialect.select(type, mask_type, "m", yes, no)
            return f"{mask_type} m = {test};\nreturn {chosen};"

        if name == "fma":
            return dialect.multiply_add(result, lanes)
        if name == "select":
            return choose(self._mask("a", BOOL, result, lanes), "b", "c")
        if name in ("Min", "Max", "lesser", "greater"):
            which, test = ("min", "a < b") if name in ("Min", "lesser") else ("max", "a > b")
            if result.is_float and name in OPERATIONS:
                # GCC would branch on the comparison too, and mispredict it, if it were one test.
                plain = "lesser" if name == "Min" else "greater"
                return choose("a != a", "a", self.apply(plain, ["a", "b"], types, result, lanes))
            on_x86 = x86.extreme(which, result, lanes, type) if is_c else {}
            return conditional(on_x86, choose(test, "a", "b"))
        if name == "Abs" and result.is_float and lanes > 1:
            keep = integer_literal(mask_of(result).limits[1], mask_of(result))
            cleared = f"{dialect.reinterpret(mask_type, 'a')} & {keep}"
            return f"return {dialect.reinterpret(type, cleared)};"
        if name == "Abs" and result.is_float:
            return f"return {dialect.function('fabs', result)}(a);"
        if name == "Abs":
            zero = self._splat("0", result, lanes)
            return choose(f"a < {zero}", self.apply("negation", ["a"], types, result, lanes), "a")
        if lanes == 1:
            return self._scalar_body(name, result)
        if name == "cast":
            return self._saturate(operand, result, lanes)
        if name in ("Div_in_floats", "remainder_in_floats"):
            return self._divide(name == "Div_in_floats", lanes)
        if name in x86.ROUNDING_MODES:
            portable = self._to_whole(name, result, lanes)
            return conditional(x86.rounding(name, result, lanes), portable)
        on_x86 = {}
        if name == "Sqrt":
            on_x86 = x86.root(result, lanes)
        elif name == "PopCount" and is_c:
            return conditional(x86.pop_count(result, lanes, type), self._pop_count(result, lanes))
        elif name == "PairDot":
            on_x86 = x86.pair_dot(lanes, type)
        return conditional(on_x86, self._by_lane(name, types, result, lanes))

    def _pop_count(self, scalar: Scalar, lanes: int) -> str:
        """Neighbouring counts are added in ever wider fields, in words that hold several lanes."""
        word = SCALARS[f"UInt{min(64, scalar.bits * lanes)}"]
        words = self.type(word, scalar.bits * lanes // word.bits)
        lines = [f"{words} x = ({words})a;"]
        for width in (1 << k for k in range(scalar.bits.bit_length() - 1)):
            mask = f"{word.limits[1] // ((1 << width) + 1):#x}u"
            lines.append(f"x = (x & {mask}) + (x >> {width} & {mask});")
        return "\n".join([*lines, f"return ({self.type(scalar, lanes)})x;"])

    def _saturate(self, source: Scalar, target: Scalar, lanes: int) -> str:
        """Floats as integers. Only those in range are converted, since C leaves the rest open."""
        splat = partial(self._splat, lanes=lanes)

        def choose(test: str, yes: str, no: str, scalar: Scalar) -> str:
            mask, bits = self._mask(f"({test})", source, scalar, lanes), mask_of(scalar)
            types = self.type(scalar, lanes), self.type(bits, lanes)
            return self.dialect.select(*types, mask, yes, no)

        least, most = target.limits
        if least == 0 and target.bits <= 16:
            # Both limits are floats, so a clamp will do, and it takes NaN to the lower one.
            zero, top = splat("0", source), splat(f"{most}.0f", source)
            above = self.apply("greater", ["a", zero], [source] * 2, source, lanes)
            inside = self.apply("lesser", [above, top], [source] * 2, source, lanes)
            return f"return {self._convert(inside, source, target, lanes)};"
        low, high = (splat(integer_literal(limit, target), target) for limit in (least, most))
        inside = choose("(a > least) & (a < beyond)", "a", splat("0", source), source)
        floats, integers = self.type(source, lanes), self.type(target, lanes)
        return (
            f"{floats} least = {splat(f'{least}.0f', source)};\n"
            f"{floats} beyond = {splat(f'{most + 1}.0f', source)};\n"
            f"{integers} x = {self._convert(inside, source, target, lanes)};\n"
            f"x = {choose('a <= least', low, 'x', target)};\n"
            f"return {choose('a >= beyond', high, 'x', target)};"
        )

    def _divide(self, wants_quotient: bool, lanes: int) -> str:
        """The Float64 quotient of two Ints never rounds across a whole number.

        The divisors 0 and -1, for which C has no answer or overflows, give `a * b` and leave 0.
        The type is the function's own, so that an OpenCL device need not have Float64.
        """
        type = self.type(INT, lanes)
        a, divisor = (f"__builtin_convertvector({each}, wide)" for each in ("a", "divisor"))
        product = self.apply("Mul", ["a", "b"], [INT, INT], INT, lanes)
        quotient = f"(special & {product}) | (~special & (q + above))"
        in_floats = (
            f"typedef double wide __attribute__((vector_size({8 * lanes})));\n"
            f"{type} special = (b == 0) | (b == -1), divisor = (b & ~special) - special;\n"
            f"{type} q = __builtin_convertvector({a} / {divisor}, {type});\n"
            f"{type} r = a - q * divisor, above = (r != 0) & ((r ^ divisor) < 0);\n"
            f"return {quotient if wants_quotient else 'r + (above & divisor)'};"
        )
        by_lane = self._by_lane("Div" if wants_quotient else "remainder", [INT, INT], INT, lanes)
        return conditional({"defined(__x86_64__) || defined(__aarch64__)": in_floats}, by_lane)

    def _to_whole(self, name: str, scalar: Scalar, lanes: int) -> str:
        """Adding the least float that has no fraction bits, and taking it away, rounds to even."""
        mask, dialect = mask_of(scalar), self.dialect
        floats, bits = self.type(scalar, lanes), self.type(mask, lanes)
        assert isinstance(scalar, FloatFormat)

        def signed(value: str) -> str:
            return dialect.reinterpret(floats, f"{dialect.reinterpret(bits, value)} | sign")

        def choose(test: str, yes: str, no: str) -> str:
            return dialect.select(floats, bits, f"({bits})({test})", yes, no)

        sign = integer_literal(mask.limits[0], mask)
        large = f"0x1p{scalar.fraction_bits}{scalar.c_suffix}"
        correction = {
            "Floor": f"x = {choose('x > a', '(x - 1)', 'x')};\n",
            "Ceil": f"x = {choose('x < a', '(x + 1)', 'x')};\n",
        }
        return (
            f"{floats} large = {self._splat(large, scalar, lanes)};\n"
            f"{floats} size = {self.apply('Abs', ['a'], [scalar], scalar, lanes)};\n"
            f"{bits} sign = {dialect.reinterpret(bits, 'a')} & {sign};\n"
            f"{floats} x = {signed('size + large - large')};\n"
            f"{correction.get(name, '')}"
            f"return {choose('size < large', signed('x'), 'a')};"
        )

    def _decode(self, narrow: FloatFormat, lanes: int) -> str:
        """A subnormal is the least normal number with its fraction, less that number."""
        dialect, facts = self.dialect, _layout(narrow)
        floats, bits = self.type(FLOAT32, lanes), self.type(INT, lanes)
        beyond = (
            f"size << {23 - narrow.fraction_bits} | 0x7f800000"
            if narrow.has_infinity
            else "size | 0x7fc00000"
        )

        choose = partial(self._choose_bits, bits)
        least = 2.0 ** (1 - narrow.bias)
        raised = dialect.reinterpret(floats, "normal + (1 << 23)")
        small = dialect.reinterpret(bits, f"{raised} - {least.hex()}f")
        return (
            f"{bits} code = {self._convert('a', stored_as(narrow), INT, lanes)};\n"
            f"{bits} size = code & {{magnitude}};\n"
            f"{bits} normal = (size << (23 - {{F}})) + ({{rebias}} << 23);\n"
            f"{bits} x = {choose('size < (1 << {F})', small, 'normal')};\n"
            f"x = {choose('size < {special}', 'x', beyond)};\n"
            f"return {dialect.reinterpret(floats, 'x | ((code > {magnitude}) & ~0x7fffffff)')};"
        ).format(**facts)

    def _choose_bits(self, bits: str, test: str, yes: str, no: str) -> str:
        return self.dialect.select(bits, bits, f"({test})", f"({yes})", f"({no})")

    def _encode(self, narrow: FloatFormat, lanes: int) -> str:
        """Adding a float whose last place is the least subnormal number rounds to a subnormal."""
        dialect, bits = self.dialect, self.type(INT, lanes)

        choose = partial(self._choose_bits, bits)
        power = 24 - narrow.bias - narrow.fraction_bits
        size = dialect.reinterpret(self.type(FLOAT32, lanes), "size")
        rounded = dialect.reinterpret(bits, f"{size} + 0x1p{power}f")
        small = f"{rounded} - ({power + FLOAT32.bias} << 23)"
        codes = self._convert("(x | (sign & ({magnitude} + 1)))", INT, stored_as(narrow), lanes)
        body = (
            f"{bits} sign = {dialect.reinterpret(bits, 'a')} >> 31;\n"
            f"{bits} size = {dialect.reinterpret(bits, 'a')} & 0x7fffffff;\n"
            f"{bits} x = size - ({{rebias}} << 23);\n"
            "x = (x + ((1 << (22 - {F})) - 1) + (x >> (23 - {F}) & 1)) >> (23 - {F});\n"
            f"x = {choose('x < {largest}', 'x', 'largest')};\n"
            f"x = {choose('size < ({rebias} + 1) << 23', small, 'x')};\n"
            f"x |= (size > 0x7f800000) & {{magnitude}};\n"
            f"return {codes};"
        )
        facts = _layout(narrow)
        largest = self._splat(str(facts["largest"]), INT, lanes)
        return f"{bits} largest = {largest};\n{body.format(**facts)}"

    def _by_lane(self, name: str, types: Sequence[Scalar], result: Scalar, lanes: int) -> str:
        lane: Callable[[str, int], str] = self.dialect.lane
        items = [
            self.apply(name, [lane(param, k) for param in "ab"[: len(types)]], types, result, 1)
            for k in range(lanes)
        ]
        return f"return {self.apply('vector', items, [result], result, lanes)};"

    def _scalar_body(self, name: str, result: Scalar) -> str:
        function = self.dialect.function
        if name == "cast":
            least, most = result.limits
            low, high = integer_literal(least, result), integer_literal(most, result)
            limits = {"least": least, "beyond": most + 1, "low": low, "high": high}
            return _SATURATE.format(R=self.type(result), **limits)
        if name == "shorten":
            return _SHORTEN
        spelling = _spelling(name)
        on_integers = (result.kind == "int" and spelling.on_signed) or spelling.on_integers
        if not (template := spelling.on_floats if result.is_float else on_integers):
            raise NotImplementedError(f"{name} has no spelling in C for {result}")
        if result.is_float:
            library = {each: function(each, result) for each in ("fmod", "copysign")}
            return template.format(T=self.type(result), **library)
        return template.format(
            T=self.type(result),
            U=self.type(SCALARS[f"UInt{max(result.bits, 32)}"]),
            unsigned=self.type(SCALARS[f"UInt{result.bits}"]),
            bits=result.bits,
            popcount=function("popcount", result),
        )


def _with_operator(operator: str, operands: Sequence[str]) -> str:
    prefix = operator if len(operands) == 1 else ""
    return f"({prefix}{f' {operator} '.join(operands)})"
