"""Floating-point arithmetic."""

from collections.abc import Callable
from functools import partial
from typing import Any

from cudabench.emulator.instructions import elementary
from cudabench.emulator.instructions.float_formats import (
    HALF,
    canonical,
    flush,
    is_nan,
    is_negative,
    magnitude,
    odd_sum,
    on_halves,
    redirected,
    to_f32,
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


# A GPU approximates these. Here they are computed in f64, which is within the documented error.
_APPROXIMATE: dict[str, Callable[[Value], Value]] = {
    "rsqrt": lambda a: 1 / intrinsic("sqrt", a),
    "ex2": elementary.exp2,
    "lg2": elementary.log2,
    "tanh": elementary.tanh,
}


def _directed(name: str, mode: str, *values: Value) -> Value:
    """An operation on f32s that rounds up, down or towards zero."""
    operation, count = _EXACT[name]
    if name not in ("add", "sub", "fma", "mad"):
        # In f64 a product is exact, and a quotient or a root is an f32 only if the true one is.
        return to_f32(operation(*(each.to("f64") for each in values)), mode)
    if mode == "rm":  # in which a sum that cancels is -0
        first, *middle, last = values
        return -_directed(name, "rp", -first, *middle, -last)
    nearest = operation(*values)
    first = values[0].to("f64") * values[1].to("f64") if count == 3 else values[0]
    last = (-values[-1] if name == "sub" else values[-1]).to(first.kind)
    # Taking the larger term from the sum is exact.
    is_larger = magnitude(first) > magnitude(last)
    rest = nearest.to(first.kind) - where(is_larger, first, last)
    return redirected(nearest, rest - where(is_larger, last, first), mode)


def _with_modifiers(
    function: Callable[..., Value], kind: str, ftz: str, sat: str = ""
) -> Callable[..., Value]:
    """Wrap a function so that it obeys .ftz and .sat, and gives the NaN that a GPU does."""

    def finished(*values: Value) -> Value:
        result = function(*(flush(each, kind) if ftz else each for each in values))
        result = flush(result, kind) if ftz else result
        if sat:
            return unit_interval(result)
        return canonical(result) if kind == "f32" else result

    return finished


@rule(" ".join(_EXACT), r"(?:\.(r[nzmp]))?(\.ftz)?(\.sat)?\.(f32|f64)(x2)?")
def _exact(lower: Lowering, name: str, mode: str, ftz: str, sat: str, kind: str, packed: str) -> None:
    """The correctly rounded operations on f32 and f64."""
    operation, count = _EXACT[name]
    if kind == "f32" and mode not in ("", "rn"):
        operation = partial(_directed, name, mode)

    def flushing(a: Value, *rest: Value) -> Value:
        # A GPU also flushes what reaches the smallest normal only by a subnormal's coarser rounding.
        result = operation(a, *rest)
        doubled = operation(a + a, rest[0], *(c + c for c in rest[1:]))
        return where(magnitude(doubled) < 2.0**-125, intrinsic("copysign", 0, result), result)

    scalar = _with_modifiers(
        flushing if ftz and name in ("mul", "div", "fma", "mad") else operation, kind, ftz, sat
    )

    def pair(*pairs: Value) -> Value:
        return scalar(*(each.view("f32", 2 * each.lanes) for each in pairs)).view("u64", pairs[0].lanes)

    held = "u64" if packed else kind
    lower.apply(
        pair if packed else scalar,
        held,
        [held] * count,
        rounding=mode if kind == "f64" else "",
        ignores_nan_bits=held == "f32",
    )


@rule("add sub fma", r"(\.r[nzmp])?(\.sat)?\.f32\.(b?f16)")
def _mixed(lower: Lowering, name: str, mode: str, sat: str, kind: str) -> None:
    """The forms whose operands, but for the last, are halves. Those are widened first, which is exact."""
    result, *halves, last = lower.operands
    widened = [lower.value(f"cvt.f32.{kind}", each) for each in halves]
    lower.run(f"{name}{mode}{sat}.f32", result, *widened, last)


@rule("add sub mul fma", rf"(?:\.rn)?(\.ftz)?(?:\.(sat|relu))?{HALF}")
def _exact_half(lower: Lowering, name: str, ftz: str, clamp: str, kind: str, packed: str) -> None:
    """The correctly rounded operations on f16 and bf16."""

    def function(*values: Value) -> Value:
        if name == "fma":  # a product of bf16s can leave the range of f32
            a, b, c = (each.to("f64" if kind == "bf16" else "f32") for each in values)
            result = odd_sum(a * b, c)
        else:
            result = _EXACT[name][0](*values)
        if clamp == "relu":
            return where(result <= 0, 0, result)
        return unit_interval(result) if clamp == "sat" else result

    lower.apply(on_halves(function, kind, packed, ftz), kind + packed, [kind + packed] * _EXACT[name][1])


@rule(" ".join(_APPROXIMATE), r"\.approx(\.ftz)?\.f32")
def _approximate(lower: Lowering, name: str, ftz: str) -> None:
    function = _with_modifiers(lambda a: _APPROXIMATE[name](a.to("f64")).to("f32"), "f32", ftz)
    lower.apply(function, "f32", "f32")


@rule("sin cos", r"\.approx(\.2pi)?(\.ftz)?\.f32")
def _sine(lower: Lowering, name: str, in_turns: str, ftz: str) -> None:
    wave = elementary.sin_of_turns if name == "sin" else elementary.cos_of_turns
    function = _with_modifiers(lambda a: wave(a if in_turns else elementary.turns(a)), "f32", ftz)
    lower.apply(function, "f32", "f32")


@rule("rcp sqrt", r"\.approx(\.ftz)?\.f32")
def _rounded_exactly(lower: Lowering, name: str, ftz: str) -> None:
    lower.run(f"{name}.rn{ftz}.f32", *lower.operands)


@rule("rcp rsqrt", r"\.approx(\.ftz)?\.f64")
def _approximate_double(lower: Lowering, name: str, ftz: str) -> None:
    def counted(value: Value) -> Value:  # with .ftz, only the upper half counts
        return (value.view("u64") & -(2**32)).view("f64") if ftz else value

    exact = _EXACT[name][0] if name == "rcp" else _APPROXIMATE[name]
    lower.apply(_with_modifiers(lambda a: counted(exact(counted(a))), "f64", ftz), "f64", "f64")


@rule("ex2 tanh", rf"\.approx(\.ftz)?{HALF}")
def _approximate_half(lower: Lowering, name: str, ftz: str, kind: str, packed: str) -> None:
    function = on_halves(lambda a: _APPROXIMATE[name](a.to("f64")), kind, packed, ftz)
    lower.apply(function, kind + packed, kind + packed)


@rule("div", r"\.(approx|full)(\.ftz)?\.f32")
def _quick_divide(lower: Lowering, name: str, how: str, ftz: str) -> None:
    def function(a: Value, b: Value) -> Value:
        if how == "full":
            return a / b
        # div.approx multiplies by a reciprocal, which is zero for a huge divisor.
        return where(magnitude(b) > 2.0**126, a * intrinsic("copysign", 0, b), a / b)

    lower.apply(_with_modifiers(function, "f32", ftz), "f32", "f32 f32")


def _apply_to_any_type(
    lower: Lowering, function: Callable[..., Value], kind: str, packed: str, ftz: str
) -> None:
    """Emit a function whose result and operands are all of one type, which may be a packed pair of halves."""
    whole = (
        _with_modifiers(function, kind, ftz)
        if kind in ("f32", "f64")
        else on_halves(function, kind, packed, ftz)
    )
    lower.apply(whole, kind + packed, [kind + packed] * (len(lower.operands) - 1))


@rule("abs neg", r"(\.ftz)?\.(f32|f64|b?f16)(x2)?")
def _sign(lower: Lowering, name: str, ftz: str, kind: str, packed: str) -> None:
    def function(a: Value) -> Value:
        result = magnitude(a) if name == "abs" else -a
        # A GPU only quiets an f64 NaN. The test also keeps LLVM from moving the sign into the next operation.
        return where(is_nan(a), (a.view("u64") | 1 << 51).view("f64"), result) if kind == "f64" else result

    _apply_to_any_type(lower, function, kind, packed, ftz)


def min_or_max(name: str, first: Value, second: Value, keeps_nan: bool = False) -> Value:
    """PTX's "min" or "max" of floats: -0 is below +0, and a NaN loses to a number unless it `keeps_nan`."""
    low, high = (first, second) if name == "min" else (second, first)
    keeps: Any = (low < high) | ((low == high) & is_negative(low))
    return where(keeps | is_nan(first if keeps_nan else second), first, second)


@rule("min max", r"(\.ftz)?(\.NaN)?(\.xorsign)?(\.abs)?\.(f32|f64|b?f16)(x2)?")
def _min_or_max(
    lower: Lowering, name: str, ftz: str, nan: str, xorsign: str, absolute: str, kind: str, packed: str
) -> None:
    def function(*given: Value) -> Value:
        best, *rest = map(magnitude, given) if absolute else given
        for other in rest:
            best = min_or_max(name, best, other, keeps_nan=bool(nan))
        return where(is_negative(given[0]) ^ is_negative(given[1]), -best, best) if xorsign else best

    _apply_to_any_type(lower, function, kind, packed, ftz)


@rule("copysign", r"\.(f32|f64)")
def _copysign(lower: Lowering, name: str, kind: str) -> None:
    lower.apply(lambda sign, size: intrinsic("copysign", size, sign), kind, f"{kind} {kind}")
