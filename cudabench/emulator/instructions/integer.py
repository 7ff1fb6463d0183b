"""Integer arithmetic, with and without carries."""

from collections.abc import Callable
from typing import Any

from cudabench.emulator.jit.ir import Value, maximum, minimum, where
from cudabench.emulator.lowering import Lowering, rule

INTEGER = r"\.([su](?:16|32|64))"


def wide(value: Value) -> Value:
    """Extend an integer to twice its bits."""
    return value.to(f"{value.kind[0]}{2 * value.bits}")


def saturate(value: Value, kind: str) -> Value:
    """Clamp a value to the range of an integer type, without changing its own type."""
    bits = int(kind[1:]) - (kind[0] == "s")
    own = value.bits - (value.kind[0] == "s")
    if value.kind[0] == "s" and (kind[0] == "u" or bits < own):
        value = maximum(value, 0 if kind[0] == "u" else -(2**bits))
    return minimum(value, 2**bits - 1) if bits < own else value


def field(value: Value, start: int, bits: int, sign: str) -> Value:
    """Extract bits of a 32-bit value as an s32. `sign` is "s" to extend their sign, and otherwise "u"."""
    return ((value << 32 - start - bits).to(f"{sign}32") >> 32 - bits).to("s32")


def _product(part: str, a: Value, b: Value) -> Value:
    """The "lo" or "hi" half of a product, or with "wide" all of it."""
    if part == "lo":
        return a * b
    return wide(a) * wide(b) if part == "wide" else (wide(a) * wide(b) >> a.bits).to(a.kind)


def _accumulate(product: Value, addend: Value, sat: str) -> Value:
    return saturate(wide(product) + wide(addend), product.kind) if sat else product + addend


_SIMPLE: dict[str, Callable[[Value, Value], Value]] = {
    "add": lambda a, b: a + b,
    "sub": lambda a, b: a - b,
    "min": minimum,
    "max": maximum,
}


@rule("add sub min max", rf"(?:\.(sat|relu))?{INTEGER}(x2)?(\.relu)?")
def _simple(lower: Lowering, name: str, clamp: str, kind: str, packed: str, relu: str) -> None:
    def scalar(a: Value, b: Value) -> Value:
        if clamp == "sat":
            return saturate(_SIMPLE[name](wide(a), wide(b)), kind).to(kind)
        return maximum(_SIMPLE[name](a, b), 0) if clamp or relu else _SIMPLE[name](a, b)

    def pair(a: Value, b: Value) -> Value:
        return scalar(a.view(kind, 2 * a.lanes), b.view(kind, 2 * a.lanes)).view("u32", a.lanes)

    held = "u32" if packed else kind
    lower.apply(pair if packed else scalar, held, f"{held} {held}")


@rule("mul mad", rf"\.(lo|hi|wide)(\.sat)?{INTEGER}")
def _multiply(lower: Lowering, name: str, part: str, sat: str, kind: str) -> None:
    def function(a: Value, b: Value, *c: Value) -> Value:
        product = _product(part, a, b)
        return _accumulate(product, c[0], sat) if c else product

    result = f"{kind[0]}{int(kind[1:]) * 2}" if part == "wide" else kind
    lower.apply(function, result, [kind, kind, result] if name == "mad" else [kind, kind])


@rule("mul24 mad24", r"\.(lo|hi)(\.sat)?\.([su]32)")
def _multiply24(lower: Lowering, name: str, part: str, sat: str, kind: str) -> None:
    def function(a: Value, b: Value, *c: Value) -> Value:
        whole = wide(field(a, 0, 24, kind[0])) * wide(field(b, 0, 24, kind[0]))
        product = (whole >> (16 if part == "hi" else 0)).to(kind)
        return _accumulate(product, c[0], sat) if c else product

    lower.apply(function, kind, [kind, kind, kind] if name == "mad24" else [kind, kind])


@rule("div rem", INTEGER)
def _divide(lower: Lowering, name: str, kind: str) -> None:
    def function(a: Value, b: Any) -> Value:
        # A power of two, as warpSize is, needs only shifts, which keep an index affine.
        if (divisor := b.known or 0) > 0 and divisor.bit_count() == 1:
            rounded = a + (a >> a.bits - 1 & divisor - 1) if kind[0] == "s" else a
            return rounded >> divisor.bit_length() - 1 if name == "div" else a - (rounded & -divisor)
        # A CPU traps on zero and on the lowest number over -1. A GPU gives all ones for zero.
        negates = (b == -1) & (kind[0] == "s")
        safe = where((b == 0) | negates, 1, b)
        # Vectors can be divided only as floats, and an f64 is exact enough for 32 bits.
        quotient = (a.to("f64") / safe.to("f64")).to(kind) if a.bits <= 32 and a.lanes else a / safe
        return where(b == 0, -1, where(negates, -a, quotient) if name == "div" else a - quotient * safe)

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
    start = 16 if half == "hi" else 0

    def function(a: Value, b: Value, total: Value) -> Value:
        for index in range(32 // bits):
            total += field(a, bits * index, bits, first) * field(b, start + 8 * index, 8, second)
        return total

    lower.apply(function, "u32", "u32 u32 u32")


@rule("add sub mad", r"(?:\.(lo|hi))?(\.cc)\.([su](?:32|64))")
@rule("addc subc madc", r"(?:\.(lo|hi))?(\.cc)?\.([su](?:32|64))")
def _carry(lower: Lowering, name: str, part: str, writes_carry: str, kind: str) -> None:
    """Arithmetic that reads the carry flag, as addc does, or writes it, with .cc."""
    reads_carry = name.endswith("c")
    unsigned = f"u{kind[1:]}"

    def function(*values: Value) -> list[Value]:
        a, b, *rest = values
        if part:
            a = _product(part, a, b)
            b = rest.pop(0)
        a = a.to(unsigned)
        b = b.to(unsigned)
        # As in the hardware, a subtraction adds the complement, and its flag is set where it did not borrow.
        b, incoming = (~b, 1) if name.startswith("sub") else (b, 0)
        partial = a + b
        total = partial + (rest[0].to(unsigned) if reads_carry else incoming)
        carry = (partial < a) | (total < partial)
        return [total, carry] if writes_carry else [total]

    flag = lower.hidden("carry", 1)
    result, *sources = lower.operands
    targets = [result]
    outs = [kind]
    ins = [kind] * len(sources)
    if writes_carry:
        targets.append(flag)
        outs.append("pred")
    if reads_carry:
        sources.append(flag)
        ins.append("pred")
    lower.apply(function, outs, ins, [*targets, *sources])
