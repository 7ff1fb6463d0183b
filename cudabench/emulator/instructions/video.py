"""The video instructions, on whole words and on packed bytes and halves."""

from collections.abc import Callable
from typing import Any

from cudabench.emulator.instructions.compare import COMPARISONS
from cudabench.emulator.instructions.integer import field, saturate
from cudabench.emulator.jit.ir import Value, maximum, minimum, where
from cudabench.emulator.lowering import Given, Lowering, rule
from cudabench.emulator.ops import UnsupportedError
from cudabench.ptx.syntax import Modified

_OPERATIONS: dict[str, Callable[[Any, Any], Value]] = {
    "vadd": lambda a, b: a + b,
    "vsub": lambda a, b: a - b,
    "vabsdiff": lambda a, b: maximum(a, b) - minimum(a, b),
    "vmin": minimum,
    "vmax": maximum,
    "vavrg": lambda a, b: a + b + (a + b >= 0).to(a.kind) >> 1,
    "vshl": lambda a, b: a << b,
    "vshr": lambda a, b: a >> b,
}
_SECOND = {"add": _OPERATIONS["vadd"], "min": minimum, "max": maximum}
_TYPES = r"(?:\.([su])32)?\.([su])32\.([su])32(?:\.(eq|ne|lt|le|gt|ge))?(\.sat)?"


def _operate(name: str, comparison: str, a: Value, b: Value) -> Value:
    return COMPARISONS[comparison](a, b).to(a.kind) if comparison else _OPERATIONS[name](a, b)


def _part(lower: Lowering, operand: Given, sign: str) -> Given:
    """Apply an operand's selector, such as .b2 or .h1, if it has one."""
    if not isinstance(operand, Modified):
        return operand
    if operand.how not in ("b0", "b1", "b2", "b3", "h0", "h1"):
        raise UnsupportedError(f"{lower.opcode} with .{operand.how}")
    bits = 8 if operand.how[0] == "b" else 16
    return lower.value(f"bfe.{sign}32", operand.of, bits * int(operand.how[1]), bits)


@rule("vadd vsub vabsdiff vmin vmax vshl vshr vset", rf"{_TYPES}(?:\.(clamp|wrap))?(?:\.(add|min|max))?")
def _scalar(
    lower: Lowering,
    name: str,
    sign: str,
    a_sign: str,
    b_sign: str,
    comparison: str,
    sat: str,
    limit: str,
    second_op: str,
) -> None:
    """The forms on whole words. A `second_op` combines the result with a third operand."""
    result = lower.operands[0]
    kind = f"{sign or 'u'}32"

    def function(a: Value, b: Value, *c: Value) -> Value:
        b = where(b > 31, 32 if limit == "clamp" else b & 31, b) if limit else b
        value = _operate(name, comparison, a.to("s64"), b.to("s64"))
        value = saturate(value, kind) if sat else value
        return _SECOND[second_op](value, c[0].to("s64")) if second_op else value

    sources = [
        _part(lower, lower.operands[1], a_sign),
        _part(lower, lower.operands[2], b_sign),
        *lower.operands[3:],
    ]
    ins = [f"{a_sign}32", f"{b_sign}32"]
    if second_op:
        ins.append(kind)
    lower.apply(function, kind, ins, [result, *sources])


@rule("vadd2 vsub2 vabsdiff2 vmin2 vmax2 vavrg2 vset2", rf"{_TYPES}(\.add)?")
@rule("vadd4 vsub4 vabsdiff4 vmin4 vmax4 vavrg4 vset4", rf"{_TYPES}(\.add)?")
def _packed(
    lower: Lowering, name: str, sign: str, a_sign: str, b_sign: str, comparison: str, sat: str, add: str
) -> None:
    """The SIMD forms, on two halves or four bytes.

    With .add, the results are summed into the third operand.
    """
    bits = 32 // int(name[-1])

    def function(a: Value, b: Value, c: Value) -> Value:
        total = c if add else c & 0
        for start in range(0, 32, bits):
            value = _operate(
                name[:-1], comparison, field(a, start, bits, a_sign), field(b, start, bits, b_sign)
            )
            value = saturate(value, f"{sign}{bits}") if sat else value
            total += value if add else (value & 2**bits - 1) << start
        return total

    lower.apply(function, "u32", "u32 u32 u32")
