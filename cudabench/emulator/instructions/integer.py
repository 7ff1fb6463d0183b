"""Integer arithmetic, with and without carries."""

from collections.abc import Callable
from typing import Any

from cudabench.emulator.jit.ir import Value, maximum, minimum, where
from cudabench.emulator.lowering import Lowering, rule

INTEGER = r"\.([su](?:16|32|64))"


def wide(value: Value) -> Value:
    return value.to(f"{value.kind[0]}{2 * value.bits}")


def saturate(value: Value, kind: str) -> Value:
    """Clamp to the range of an integer type, without changing the value's kind."""
    bits = int(kind[1:]) - (kind[0] == "s")
    own = value.bits - (value.kind[0] == "s")
    if value.kind[0] == "s" and (kind[0] == "u" or bits < own):
        value = maximum(value, 0 if kind[0] == "u" else -(2**bits))
    return minimum(value, 2**bits - 1) if bits < own else value


def field(value: Value, start: int, bits: int, sign: str) -> Value:
    """Some bits of a 32-bit value as a number of kind s32."""
    return ((value << 32 - start - bits).to(f"{sign}32") >> 32 - bits).to("s32")


def _product(how: str, a: Value, b: Value) -> Value:
    if how == "lo":
        return a * b
    return wide(a) * wide(b) if how == "wide" else (wide(a) * wide(b) >> a.bits).to(a.kind)


_SIMPLE: dict[str, Callable[[Value, Value], Value]] = {
    "add": lambda a, b: a + b,
    "sub": lambda a, b: a - b,
    "min": minimum,
    "max": maximum,
}


@rule("add sub min max", rf"(?:\.(sat|relu))?{INTEGER}(x2)?(\.relu)?")
def _simple(lower: Lowering, name: str, clamp: str, kind: str, packed: str, relu: str) -> None:
    def one(a: Value, b: Value) -> Value:
        if clamp == "sat":
            return saturate(_SIMPLE[name](wide(a), wide(b)), kind).to(kind)
        return maximum(_SIMPLE[name](a, b), 0) if clamp or relu else _SIMPLE[name](a, b)

    def two(a: Value, b: Value) -> Value:
        return one(a.view(kind, 2 * a.lanes), b.view(kind, 2 * a.lanes)).view("u32", a.lanes)

    held = "u32" if packed else kind
    lower.apply(two if packed else one, held, f"{held} {held}")


@rule("mul mad", rf"\.(lo|hi|wide)(\.sat)?{INTEGER}")
def _multiply(lower: Lowering, name: str, how: str, sat: str, kind: str) -> None:
    def function(a: Value, b: Value, *c: Value) -> Value:
        product = _product(how, a, b)
        return saturate(wide(product) + wide(*c), kind) if sat else product + c[0] if c else product

    result = f"{kind[0]}{int(kind[1:]) * 2}" if how == "wide" else kind
    lower.apply(function, result, f"{kind} {kind} {result * (name == 'mad')}")


@rule("mul24 mad24", r"\.(lo|hi)(\.sat)?\.([su]32)")
def _multiply24(lower: Lowering, name: str, how: str, sat: str, kind: str) -> None:
    def function(a: Value, b: Value, *c: Value) -> Value:
        product = (wide(field(a, 0, 24, kind[0])) * wide(field(b, 0, 24, kind[0])) >> 16 * (how == "hi")).to(
            kind
        )
        return saturate(wide(product) + wide(*c), kind) if sat else product + c[0] if c else product

    lower.apply(function, kind, f"{kind} {kind} {kind * (name == 'mad24')}")


@rule("div rem", INTEGER)
def _divide(lower: Lowering, name: str, kind: str) -> None:
    def function(a: Value, b: Any) -> Value:
        # A CPU traps on zero and on the lowest number over -1. A GPU gives all ones for zero.
        negates = (b == -1) & (kind[0] == "s")
        safe = where((b == 0) | negates, 1, b)
        return where(b == 0, -1, where(negates, -a, a / safe) if name == "div" else a % safe)

    lower.apply(function, kind, f"{kind} {kind}")


@rule("abs neg", r"\.(s(?:16|32|64))")
def _sign(lower: Lowering, name: str, kind: str) -> None:
    lower.apply(lambda a: -a if name == "neg" else where(a < 0, -a, a), kind, kind)


@rule("sad", INTEGER)
def _difference(lower: Lowering, name: str, kind: str) -> None:
    lower.apply(lambda a, b, c: c + where(a < b, b - a, a - b), kind, f"{kind} {kind} {kind}")


@rule("dp4a dp2a", r"(?:\.(lo|hi))?\.([su])32\.([su])32")
def _dot(lower: Lowering, name: str, half: str, first: str, second: str) -> None:
    bits = 8 if name == "dp4a" else 16
    start = 16 * (half == "hi")

    def function(a: Value, b: Value, total: Value) -> Value:
        for index in range(32 // bits):
            total += field(a, bits * index, bits, first) * field(b, start + 8 * index, 8, second)
        return total

    lower.apply(function, "u32", "u32 u32 u32")


@rule("add sub mad", r"(?:\.(lo|hi))?(\.cc)\.([su](?:32|64))")
@rule("addc subc madc", r"(?:\.(lo|hi))?(\.cc)?\.([su](?:32|64))")
def _carry(lower: Lowering, name: str, how: str, writes: str, kind: str) -> None:
    reads = name.endswith("c")
    unsigned = f"u{kind[1:]}"

    def function(*values: Value) -> list[Value]:
        a, b, *rest = values
        if how:
            a = _product(how, a, b)
            b = rest.pop(0)
        a = a.to(unsigned)
        b = b.to(unsigned)
        # As in the hardware, a subtraction adds the complement, and its flag is set where it did not borrow.
        b, incoming = (~b, 1) if name.startswith("sub") else (b, 0)
        partial = a + b
        total = partial + (rest[0].to(unsigned) if reads else incoming)
        return [total, (partial < a) | (total < partial)][: 1 + bool(writes)]

    flag = lower.hidden("carry", 1)
    result, *sources = lower.operands
    operands = [result, *[flag] * bool(writes), *sources, *[flag] * reads]
    lower.apply(
        function, f"{kind} {'pred' * bool(writes)}", f"{kind} " * len(sources) + "pred" * reads, operands
    )
