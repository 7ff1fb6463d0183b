"""Conversions."""

from typing import Any

from cudabench.emulator.instructions.float_formats import (
    FORMATS,
    canonical,
    decode,
    encode,
    flush,
    is_nan,
    odd_sum,
    unit_interval,
)
from cudabench.emulator.instructions.integer import saturate
from cudabench.emulator.jit.ir import Value, intrinsic, maximum, minimum, where
from cudabench.emulator.lowering import Lowering, rule

_WHOLE = r"\.([su](?:8|16|32|64))"
_REAL = r"\.(f64|f32|b?f16)"
_TO_INTEGER = {"rni": "rint", "rzi": "trunc", "rmi": "floor", "rpi": "ceil"}


def _number(value: Value, kind: str, ftz: str) -> Value:
    """An operand as an f32 or an f64."""
    if kind.endswith("16"):
        return decode(value, kind)
    return flush(value) if ftz and kind == "f32" else value


def _rounded(value: Value, kind: str, mode: str, ftz: str, sat: str) -> Value:
    """The hardware rounds to f32, under the handler's rounding mode; narrower formats are rounded here."""
    value = unit_interval(value) if sat else value
    if kind.endswith("16"):
        return encode(value.to("f64"), kind, mode or "rn")
    return flush(value.to(kind)) if ftz and kind == "f32" else value.to(kind)


@rule("cvt", rf"(\.sat)?{_WHOLE}{_WHOLE}")
def _between_integers(lower: Lowering, name: str, sat: str, result: str, kind: str) -> None:
    lower.apply(lambda a: (saturate(a, result) if sat else a).to(result), result, kind)


@rule("cvt", rf"\.(r[nzmp]i)(\.ftz)?(?:\.sat)?{_WHOLE}{_REAL}")
def _to_integer(lower: Lowering, name: str, mode: str, ftz: str, result: str, kind: str) -> None:
    bits = int(result[1:])
    low, high = (-(2 ** (bits - 1)), 2 ** (bits - 1)) if result[0] == "s" else (0, 2**bits)

    def function(a: Value) -> Value:
        value = intrinsic(_TO_INTEGER[mode], _number(a, kind, ftz))
        inside = (
            where((value >= low) & (value < high), value, 0).to(result if bits > 16 else "s32").to(result)
        )
        nan = 2 ** (bits - 1) if kind == "f64" or bits == 64 else 0
        return where(is_nan(value), nan, where(value >= high, high - 1, where(value < low, low, inside)))

    lower.apply(function, result, kind)


@rule("cvt", rf"\.(r[nzmp])(\.ftz)?(\.sat)?{_REAL}{_WHOLE}")
def _from_integer(lower: Lowering, name: str, mode: str, ftz: str, sat: str, result: str, kind: str) -> None:
    def exact(word: Value) -> Value:
        # Signed only: LLVM's unsigned conversion assumes rounding to nearest.
        if word.kind == "u32":
            return (word >> 16).to("s32").to("f64") * 65536 + (word & 65535).to("s32").to("f64")
        return word.to("s32").to("f64")

    def function(a: Value) -> Value:
        if a.bits < 64:
            return _rounded(exact(a), result, mode, ftz, sat)
        high = exact((a >> 32).to(f"{kind[0]}32")) * 2.0**32
        low = exact(a.to("u32"))
        if result == "f64":
            return _rounded(high + low, result, mode, ftz, sat)
        value = unit_interval(high + low) if sat else odd_sum(high, low)
        return encode(value, result, mode)

    by_hardware = result == "f64" or (result == "f32" and kind[1:] != "64")
    lower.apply(function, result, kind, rounding=mode if by_hardware else "")


@rule("cvt", rf"(?:\.(r[nzmp]i?))?(\.ftz)?(\.sat)?{_REAL}{_REAL}")
def _between_floats(
    lower: Lowering, name: str, mode: str, ftz: str, sat: str, result: str, kind: str
) -> None:
    whole, mode = (mode, "") if mode in _TO_INTEGER else ("", mode)

    def function(a: Value) -> Value:
        if (result, kind) == ("f32", "bf16") and not ftz:
            return a.to("u32") << 16
        value = _number(a, kind, "" if result == "f16" else ftz)  # as the hardware has it
        value = _rounded(intrinsic(_TO_INTEGER[whole], value) if whole else value, result, mode, ftz, sat)
        return canonical(value) if result == "f32" and kind != "f64" else value

    lower.apply(function, result, kind, rounding=mode if result == "f32" else "")


def _stride(name: str) -> int:
    """The bits that one element of a packed type takes."""
    return 1 << (FORMATS[name][0] + FORMATS[name][1]).bit_length()


@rule(
    "cvt", rf"\.(rn|rz|rna)((?:\.relu|\.satfinite)*)\.({'|'.join(FORMATS)})(x2)?\.({'|'.join(FORMATS)})(x2)?"
)
def _narrow(
    lower: Lowering, name: str, mode: str, limits: str, result: str, pair: str, kind: str, packed: str
) -> None:
    def function(*given: Value) -> Any:
        # The first of two operands goes to the upper half.
        values = (
            [decode(given[0] >> at, kind) for at in (0, _stride(kind))]
            if packed
            else [each.to("f64") for each in given[::-1]]
        )
        values = [where(each <= 0, 0, each) if "relu" in limits else each for each in values]
        patterns = [encode(each, result, mode, "satfinite" in limits) for each in values]
        if result == "tf32":
            return patterns[0] << 13
        return sum(each << _stride(result) * index for index, each in enumerate(patterns))

    sources = f"u{2 * _stride(kind)}" if packed else f"{kind} " * (2 if pair else 1)
    lower.apply(function, f"u{_stride(result) * (2 if pair else 1)}", sources)


@rule("cvt", r"\.pack\.sat\.([su])(16|8|4|2)\.s32(\.b32)?")
def _pack(lower: Lowering, name: str, sign: str, width: str, rest: str) -> None:
    bits = int(width)
    low = -(2 ** (bits - 1)) if sign == "s" else 0

    def function(a: Value, b: Value, *c: Value) -> Any:
        a, b = (minimum(maximum(each, low), low + 2**bits - 1) & 2**bits - 1 for each in (a, b))
        return b | a << bits | (c[0] << 2 * bits if c else 0)

    lower.apply(function, "u32", f"s32 s32 {'u32' * bool(rest)}")
