"""Floating-point arithmetic."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

from cudabench.emulator.instructions.float_formats import (
    HALF,
    canonical,
    flush,
    is_nan,
    is_negative,
    magnitude,
    odd_sum,
    on_halves,
    unit_interval,
)
from cudabench.emulator.jit.ir import Value, intrinsic, where
from cudabench.emulator.lowering import Lowering, rule

# Each operation with its number of operands.
_EXACT: dict[str, tuple[Callable[..., Value], int]] = {
    "add": (lambda a, b: a + b, 2),
    "sub": (lambda a, b: a - b, 2),
    "mul": (lambda a, b: a * b, 2),
    "div": (lambda a, b: a / b, 2),
    "fma": (partial(intrinsic, "fma"), 3),
    "mad": (partial(intrinsic, "fma"), 3),
    "rcp": (lambda a: 1 / a, 1),
    "sqrt": (partial(intrinsic, "sqrt"), 1),
}


def _tanh(value: Value) -> Value:
    grown = intrinsic("exp2", value * 2.8853900817779268)
    return where(magnitude(value) < 2**-20, value, 1 - 2 / (grown + 1))


# A GPU approximates these. Here they are computed in f64, which is within the documented error.
_APPROXIMATE: dict[str, Callable[[Value], Value]] = {
    "rcp": lambda a: 1 / a,
    "sqrt": partial(intrinsic, "sqrt"),
    "rsqrt": lambda a: 1 / intrinsic("sqrt", a),
    "sin": partial(intrinsic, "sin"),
    "cos": partial(intrinsic, "cos"),
    "ex2": partial(intrinsic, "exp2"),
    "lg2": partial(intrinsic, "log2"),
    "tanh": _tanh,
}


def _finished(function: Callable[..., Value], kind: str, ftz: str, sat: str = "") -> Callable[..., Value]:
    def finished(*values: Value) -> Value:
        result = function(*(flush(each, kind) if ftz else each for each in values))
        result = flush(result, kind) if ftz else result
        return unit_interval(result) if sat else canonical(result) if kind == "f32" else result

    return finished


@rule(" ".join(_EXACT), r"(?:\.(r[nzmp]))?(\.ftz)?(\.sat)?\.(f32|f64)(x2)?")
def _exact(lower: Lowering, name: str, mode: str, ftz: str, sat: str, kind: str, packed: str) -> None:
    operation, count = _EXACT[name]

    def flushing(a: Value, *rest: Value) -> Value:
        # A GPU also flushes what reaches the smallest normal only by a subnormal's coarser rounding.
        result = operation(a, *rest)
        doubled = operation(a + a, rest[0], *(c + c for c in rest[1:]))
        return where(magnitude(doubled) < 2.0**-125, intrinsic("copysign", 0, result), result)

    one = _finished(flushing if ftz and name in ("mul", "div", "fma", "mad") else operation, kind, ftz, sat)

    def two(*pairs: Value) -> Value:
        return one(*(each.view("f32", 2 * each.lanes) for each in pairs)).view("u64", pairs[0].lanes)

    held = "u64" if packed else kind
    lower.apply(two if packed else one, held, f"{held} " * count, rounding=mode)


@rule("add sub mul fma", rf"(?:\.rn)?(\.ftz)?(?:\.(sat|relu))?{HALF}")
def _exact_half(lower: Lowering, name: str, ftz: str, clamp: str, kind: str, packed: str) -> None:
    def function(*values: Value) -> Value:
        result = odd_sum(values[0] * values[1], values[2]) if name == "fma" else _EXACT[name][0](*values)
        return unit_interval(result) if clamp == "sat" else where(result <= 0, 0, result) if clamp else result

    lower.apply(on_halves(function, kind, packed, ftz), kind + packed, f"{kind}{packed} " * _EXACT[name][1])


@rule(" ".join(_APPROXIMATE), r"\.approx(\.2pi)?(\.ftz)?\.(f32|f64)")
def _approximate(lower: Lowering, name: str, in_turns: str, ftz: str, kind: str) -> None:
    def function(value: Value) -> Value:
        if kind == "f64" and ftz:  # only the upper halves count
            result = _APPROXIMATE[name]((value.view("u64") & -(2**32)).view("f64"))
            return (result.view("u64") & -(2**32)).view("f64")
        value = value.to("f64")
        return _APPROXIMATE[name]((value - intrinsic("floor", value)) * math.tau if in_turns else value).to(
            kind
        )

    lower.apply(_finished(function, kind, ftz), kind, kind)


@rule("ex2 tanh", rf"\.approx(\.ftz)?{HALF}")
def _approximate_half(lower: Lowering, name: str, ftz: str, kind: str, packed: str) -> None:
    lower.apply(on_halves(_APPROXIMATE[name], kind, packed, ftz), kind + packed, kind + packed)


@rule("div", r"\.(approx|full)(\.ftz)?\.f32")
def _quick_divide(lower: Lowering, name: str, how: str, ftz: str) -> None:
    def function(a: Value, b: Value) -> Value:
        # div.approx multiplies by a reciprocal, which is zero for a huge divisor.
        return (
            where(magnitude(b) > 2.0**126, a * intrinsic("copysign", 0, b), a / b)
            if how == "approx"
            else a / b
        )

    lower.apply(_finished(function, "f32", ftz), "f32", "f32 f32")


def _apply(lower: Lowering, function: Callable[..., Value], kind: str, packed: str, ftz: str) -> None:
    whole = (
        _finished(function, kind, ftz) if kind in ("f32", "f64") else on_halves(function, kind, packed, ftz)
    )
    lower.apply(whole, kind + packed, f"{kind}{packed} " * (len(lower.operands) - 1))


@rule("abs neg", r"(\.ftz)?\.(f32|f64|b?f16)(x2)?")
def _sign(lower: Lowering, name: str, ftz: str, kind: str, packed: str) -> None:
    _apply(lower, magnitude if name == "abs" else lambda a: -a, kind, packed, ftz)


@rule("min max", r"(\.ftz)?(\.NaN)?(\.xorsign)?(\.abs)?\.(f32|f64|b?f16)(x2)?")
def _extreme(
    lower: Lowering, name: str, ftz: str, nan: str, xorsign: str, sizes: str, kind: str, packed: str
) -> None:
    def function(*given: Value) -> Value:
        best, *rest = map(magnitude, given) if sizes else given
        for other in rest:
            low, high = (best, other) if name == "min" else (other, best)
            keeps: Any = (low < high) | ((low == high) & is_negative(low))  # -0 is below +0
            best = where(keeps | is_nan(best if nan else other), best, other)
        return where(is_negative(given[0]) ^ is_negative(given[1]), -best, best) if xorsign else best

    _apply(lower, function, kind, packed, ftz)


@rule("copysign", r"\.(f32|f64)")
def _copysign(lower: Lowering, name: str, kind: str) -> None:
    lower.apply(lambda sign, size: intrinsic("copysign", size, sign), kind, f"{kind} {kind}")
