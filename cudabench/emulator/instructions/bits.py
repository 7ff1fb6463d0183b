"""Moves, logic, shifts and bit fields."""

import functools
import operator
from collections.abc import Callable
from typing import Any

from cudabench.emulator.jit.ir import Value, alike, intrinsic, minimum, where
from cudabench.emulator.lowering import Given, Lowering, flat, rule, value_type
from cudabench.emulator.ops import UnsupportedError
from cudabench.ptx.syntax import Group, Number

LOGIC: dict[str, Callable[..., Value]] = {"and": operator.and_, "or": operator.or_, "xor": operator.xor}
# For each value of prmt's two-bit selector, the four bytes that a mode picks.
_PERMUTATIONS = {
    "f4e": 0x6543_5432_4321_3210,
    "b4e": 0x0123_7012_6701_5670,
    "rc8": 0x3333_2222_1111_0000,
    "ecl": 0x3333_3222_3211_3210,
    "ecr": 0x3210_2210_1110_0000,
    "rc16": 0x3232_1010_3232_1010,
}


@rule("mov", r"(?:\.v[24])?\.(pred|[bsu](?:16|32|64)|f32|f64)")
def _move(lower: Lowering, name: str, kind: str) -> None:
    """Copy registers, or pack a vector into one register, or unpack one into a vector."""
    targets, sources = (flat([each]) for each in lower.operands)
    if len(targets) == len(sources):
        for target, source in zip(targets, sources, strict=True):
            lower.copy(target, lower.source(source, kind))
        return
    whole = value_type(kind)
    count = max(len(targets), len(sources))
    bits = int(whole[1:]) // count
    parts = [f"u{bits}"] * count

    def unpack(value: Value) -> list[Value]:
        return [value >> bits * index for index in range(count)]

    def pack(*values: Value) -> Any:
        return sum(each.to(whole) << bits * index for index, each in enumerate(values))

    if len(targets) > 1:
        lower.apply(unpack, parts, whole)
    else:
        lower.apply(pack, whole, parts)


@rule("mov", r"\.b128")
def _move_128(lower: Lowering, name: str) -> None:
    """Move each 64-bit half on its own."""

    def halves(operand: Given) -> tuple[Group, Group]:
        items = operand.items if isinstance(operand, Group) else (operand,)
        parts: Any = items if len(items) > 1 else tuple(lower.halves(items[0]))
        middle = len(parts) // 2
        return Group(parts[:middle]), Group(parts[middle:])

    for target, source in zip(*map(halves, lower.operands), strict=True):
        lower.run("mov.b64", target, source)


@rule("and or xor not cnot", r"\.(pred|b16|b32|b64)")
def _logic(lower: Lowering, name: str, kind: str) -> None:
    if name in LOGIC:
        lower.apply(LOGIC[name], kind, f"{kind} {kind}")
    else:
        lower.apply(lambda a: ~a if name == "not" else a == 0, kind, kind)


def _shift_left(value: Any, amount: Value) -> Value:
    """Shift by any amount. A large one gives zero, where LLVM leaves it undefined."""
    return where(amount < value.bits, value << amount.to(value.kind), 0)


def _shift_right(value: Value, amount: Value) -> Value:
    """Shift by any amount. A large one gives zero, or for a signed value copies of its sign."""
    if value.kind[0] == "s":
        return value >> minimum(amount, value.bits - 1).to(value.kind)
    return where(amount < value.bits, value >> amount.to(value.kind), 0)


def _ones(length: Value, like: Value) -> Value:
    """A mask of the low `length` bits, with the type of `like`."""
    return ~_shift_left(alike(like, -1)[1], length)


@rule("shl shr", r"\.([bsu](?:16|32|64))")
def _shift(lower: Lowering, name: str, kind: str) -> None:
    amount = lower.operands[-1]
    if isinstance(amount, Number) and 0 <= amount.value < int(kind[1:]):  # as most are, and it needs no guard
        shift = operator.lshift if name == "shl" else operator.rshift
        lower.apply(lambda a, b: shift(a, b.to(a.kind)), kind, f"{kind} u32", variant="in range")
    else:
        lower.apply(_shift_left if name == "shl" else _shift_right, kind, f"{kind} u32")


@rule("shf", r"\.([lr])\.(clamp|wrap)\.b32")
def _funnel_shift(lower: Lowering, name: str, side: str, how: str) -> None:
    def function(low: Value, high: Value, amount: Value) -> Value:
        amount = minimum(amount, 32) if how == "clamp" else amount & 31
        amount = 32 - amount if side == "l" else amount
        return _shift_right(low, amount) | _shift_left(high, 32 - amount)

    lower.apply(function, "u32", "u32 u32 u32")


@rule("popc clz brev", r"\.(b32|b64)")
def _count_or_reverse(lower: Lowering, name: str, kind: str) -> None:
    function = functools.partial(intrinsic, {"popc": "ctpop", "clz": "ctlz", "brev": "bitreverse"}[name])
    lower.apply(function, kind if name == "brev" else "u32", kind)


@rule("bfind", r"(\.shiftamt)?\.([su](?:32|64))")
def _find_top_bit(lower: Lowering, name: str, as_shift: str, kind: str) -> None:
    def function(a: Value) -> Value:
        a = where(a < 0, ~a, a)
        zeros = intrinsic("ctlz", a)
        return where(a == 0, -1, zeros if as_shift else a.bits - 1 - zeros)

    lower.apply(function, "u32", kind)


@rule("fns", r"\.b32")
def _find_nth_bit(lower: Lowering, name: str) -> None:
    def function(mask: Value, base: Value, offset: Value) -> Value:
        down = offset < 0
        base = base & 31
        rest = where(down, intrinsic("bitreverse", mask) >> 31 - base, mask >> base)
        rest = where(offset == 0, rest & 1, rest)
        skipped = where(down, -offset, offset).to("u32")
        for index in range(1, 33):
            rest = where(skipped > index, rest & rest - 1, rest)
        distance = intrinsic("cttz", rest)
        return where(rest == 0, -1, where(down, base - distance, base + distance))

    lower.apply(function, "u32", "u32 u32 s32")


def _is_inside(lower: Lowering, kind: str) -> bool:
    """Whether a bit field is a literal part of its word, as in an index. Then its shifts need no guard."""
    start, length = lower.operands[-2:]
    if not (isinstance(start, Number) and isinstance(length, Number)):
        return False
    bits = int(kind[1:])
    return 0 < length.value < bits and 0 <= start.value <= bits - length.value


@rule("bfe", r"\.([su](?:32|64))")
def _extract(lower: Lowering, name: str, kind: str) -> None:
    def function(a: Value, start: Value, length: Value) -> Value:
        shifted = _shift_right(a, start & 255)
        length = length & 255
        spare = a.bits - minimum(length, a.bits)
        return where(length == 0, 0, _shift_right(_shift_left(shifted, spare), spare))

    def inside(a: Value, start: Value, length: Value) -> Value:
        spare = a.bits - length.to(a.kind)
        return a << spare - start.to(a.kind) >> spare

    chosen = inside if _is_inside(lower, kind) else function
    lower.apply(chosen, kind, f"{kind} u32 u32", variant=chosen is inside)


@rule("bfi", r"\.(b32|b64)")
def _insert(lower: Lowering, name: str, kind: str) -> None:
    def function(new: Value, old: Value, start: Value, length: Value) -> Value:
        place = _shift_left(_ones(length & 255, old), start & 255)
        return old & ~place | _shift_left(new, start & 255) & place

    def inside(new: Value, old: Value, start: Value, length: Value) -> Value:
        place = (1 << length.to(old.kind)) - 1 << start.to(old.kind)
        return old & ~place | new << start.to(old.kind) & place

    chosen = inside if _is_inside(lower, kind) else function
    lower.apply(chosen, kind, f"{kind} {kind} u32 u32", variant=chosen is inside)


@rule("szext", r"\.(clamp|wrap)\.([su]32)")
def _extend(lower: Lowering, name: str, how: str, kind: str) -> None:
    def function(a: Value, length: Value) -> Value:
        spare = 32 - (minimum(length, 32) if how == "clamp" else length & 31)
        return _shift_right(_shift_left(a, spare), spare)

    lower.apply(function, kind, f"{kind} u32")


@rule("bmsk", r"\.(clamp|wrap)\.b32")
def _mask(lower: Lowering, name: str, how: str) -> None:
    kept = 31 if how == "wrap" else -1
    lower.apply(
        lambda start, length: _shift_left(_ones(length & kept, start), start & kept), "u32", "u32 u32"
    )


@rule("prmt", rf"\.b32(?:\.({'|'.join(_PERMUTATIONS)}))?")
def _permute(lower: Lowering, name: str, mode: str) -> None:
    def function(a: Value, b: Value, selector: Value) -> Any:
        if mode:
            selector = (_PERMUTATIONS[mode] >> (selector & 3).to("u64") * 16).to("u32")

        def byte(index: int) -> Value:
            choice = selector >> 4 * index
            if (known := choice.known) is not None and not known & 8:  # then an index stays affine
                return ((b if known & 4 else a) >> (known & 3) * 8 & 255) << 8 * index
            found = where(choice & 4 == 0, a, b) >> (choice & 3) * 8 & 255
            return where(choice & 8 == 0, found, (found >> 7) * 255) << 8 * index

        return sum(map(byte, range(4)))

    lower.apply(function, "u32", "u32 u32 u32")


@rule("lop3", r"(?:\.(and|or))?\.b32")
def _lookup_table(lower: Lowering, name: str, boolean_op: str) -> None:
    """Any Boolean function of three inputs, whose truth table is a literal operand."""
    result, a, b, c, table, *test = lower.operands
    if not isinstance(table, Number):
        raise UnsupportedError

    def function(a: Value, b: Value, c: Value, *test: Value) -> Any:
        total = a & 0
        for row in range(8):
            if table.value >> row & 1:
                total |= (a if row & 4 else ~a) & (b if row & 2 else ~b) & (c if row & 1 else ~c)
        return [total, LOGIC[boolean_op](total != 0, *test)] if boolean_op else total

    flag = ["pred"] if boolean_op else []
    operands = [result, a, b, c, *test]
    lower.apply(function, ["u32", *flag], ["u32", "u32", "u32", *flag], operands, variant=table.value)
