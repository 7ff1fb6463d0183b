"""Floating-point formats. The narrow ones are computed in f64, which holds their products exactly."""

import math
from collections.abc import Callable
from typing import Any

from cudabench.emulator.jit.ir import Value, intrinsic, maximum, minimum, where

# Exponent bits, fraction bits, and how many patterns at the top are not numbers.
FORMATS = {
    "f64": (11, 52, 2**52),
    "f32": (8, 23, 2**23),
    "tf32": (8, 10, 2**10),
    "f16": (5, 10, 2**10),
    "bf16": (8, 7, 2**7),
    "e5m2": (5, 2, 4),
    "e4m3": (4, 3, 1),
    "e3m2": (3, 2, 0),
    "e2m3": (2, 3, 0),
    "e2m1": (2, 1, 0),
}
HALF = r"\.(b?f16)(x2)?"


def is_nan(value: Any) -> Any:
    return value != value


def magnitude(value: Value) -> Value:
    return intrinsic("fabs", value)


def is_negative(value: Value) -> Value:
    return value.view(f"s{value.bits}") < 0


def flush(value: Value, name: str = "f32", share: float = 1) -> Value:
    """Subnormals of this format to zero, keeping the sign. Below a `share` of 1, what rounds up is kept."""
    smallest = share * 2.0 ** (2 - 2 ** (FORMATS[name][0] - 1))
    return where(magnitude(value) < smallest, intrinsic("copysign", 0, value), value)


def unit_interval(value: Value) -> Value:
    """What .sat does. NaN becomes zero."""
    return where(value > 0, minimum(value, 1), 0)


def canonical(value: Value) -> Value:
    """Any NaN that a GPU computes in f32 is 0x7fffffff."""
    return where(is_nan(value), 2**31 - 1, value.view("u32")).view("f32")


def decode(pattern: Value, name: str) -> Value:
    """The number in the low bits of an integer, as an f64."""
    exponent, fraction, special = FORMATS[name]
    pattern = pattern.to("u64")
    bits = exponent + fraction
    size = pattern & 2**bits - 1
    first_special = 2**bits - special
    value = (size << 52 - fraction).view("f64") * 2.0 ** (1024 - 2 ** (exponent - 1))
    value = where(size >= first_special, math.nan, value)
    if special > 1:
        value = where(size == first_special, math.inf, value)
    return (value.view("u64") | pattern >> bits << 63).view("f64")


def encode(value: Value, name: str, mode: str = "rn", finite: bool = False) -> Value:
    """An f64 rounded to a narrower format, in the low bits of a u32. `finite` is .satfinite."""
    exponent, fraction, special = FORMATS[name]
    bias = 2 ** (exponent - 1) - 1
    bits = exponent + fraction
    negative = is_negative(value)
    size = where(magnitude(value) < 2.0 ** (bias + 2), magnitude(value), 2.0 ** (bias + 2))
    power = maximum(size.view("s64") >> 52, 1024 - bias)
    units = size * (2046 + fraction - power << 52).view("f64")  # of the last place
    largest: Any = 2**bits - special - 1
    if mode in ("rm", "rp"):
        away = negative if mode == "rm" else ~negative
        units = where(away, intrinsic("ceil", units), intrinsic("floor", units))
        overflows = away | (magnitude(value) == math.inf)
    else:
        units = (
            intrinsic("rint", units) if mode == "rn" else intrinsic("floor", units + 0.5 * (mode == "rna"))
        )
        overflows = magnitude(value) >= (math.inf if mode == "rz" else 0)
    pattern = (power - (1024 - bias) << fraction).to("u32") + units.to("s32").to("u32")
    pattern = minimum(pattern, largest if finite else largest + overflows.to("u32"))
    return where(is_nan(value), 2**bits - 1 if special else largest, pattern | negative.to("u32") << bits)


def odd_sum(a: Value, b: Value) -> Value:
    """a + b rounded to odd, so that rounding it again to a narrower format is as good as rounding once."""
    total = a + b
    part = total - a
    error = a - (total - part) + (b - part)
    pattern = total.view("u64")
    inexact = magnitude(error) > 0
    return where(inexact, pattern - (is_negative(error) ^ is_negative(total)).to("u64") | 1, pattern).view(
        "f64"
    )


def on_halves(function: Callable[..., Value], name: str, packed: str, ftz: str = "") -> Callable[..., Value]:
    """Turns a function of f64s into one of 16-bit patterns, or of pairs of them."""

    def one(*patterns: Value) -> Value:
        values = [decode(each, name) for each in patterns]
        result = function(*(flush(each, name) if ftz else each for each in values))
        return encode(flush(result, name, 1 - 2.0 ** -(FORMATS[name][1] + 2)) if ftz else result, name)

    def two(*patterns: Value) -> Value:
        lanes = patterns[0].lanes
        return one(*(each.view("u16", 2 * lanes or 2) for each in patterns)).to("u16").view("u32", lanes)

    return two if packed else one
