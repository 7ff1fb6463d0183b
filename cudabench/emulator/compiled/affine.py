"""Integers that are one number plus a known offset for each lane, as most indices and addresses are.

An `Affine` is a `Value`, so an instruction's own function works on it. The operators that keep the form cost
one scalar instruction or none. Any other asks for the value's `text`, and so gets an ordinary vector.
"""

import functools
import operator
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

from cudabench.emulator.jit import ir
from cudabench.emulator.jit.ir import Value

Offsets = tuple[int, ...]
NO_OFFSETS = (0,) * 32
# Offsets that lie further apart are no index, and would often wrap round.
_WIDEST = 2**28


def wrapped(numbers: Iterable[int], bits: int) -> Offsets:
    """Numbers as signed ones of so many bits."""
    half = 1 << bits - 1
    return tuple((each + half) % (2 * half) - half for each in numbers)


def trailing_zeros(number: int, bits: int) -> int:
    return min((number & -number).bit_length() - 1, bits) if number else bits


class Shape(NamedTuple):
    """What is known of a value before it is computed: its offsets, and how many low bits its number lacks.

    If it lacks them all, the number is zero and the offsets are the whole value.
    """

    offsets: Offsets
    zeros: int

    @property
    def is_uniform(self) -> bool:
        return self.offsets.count(self.offsets[0]) == 32


UNIFORM = Shape(NO_OFFSETS, 0)


def _or_vector(method: Callable[["Affine", "Affine"], "Affine | None"], name: str) -> Any:
    """An operator that uses `method` where that keeps the form, and otherwise does as any `Value`."""

    def apply(self: "Affine", other: Any) -> Any:
        second = self.like(other)
        result = None if second is None else method(self, second)
        return getattr(Value, name)(self, other) if result is None else result

    return apply


class Affine(Value):
    """A 32-bit or 64-bit integer: the scalar `base`, or None for zero, plus the offsets of its `shape`.

    `lanes` is 0 while all of a function's operands are uniform, so that it computes on scalars. An operator
    that assumes something, as widening does that no lane has wrapped round, appends its test to `doubts`.
    """

    __slots__ = ("base", "doubts", "shape")

    def __init__(self, base: Value | None, shape: Shape, kind: str, lanes: int, doubts: list[Value]) -> None:
        self.kind = kind
        self.lanes = lanes
        self.base = None if shape.zeros >= self.bits else base
        self.shape = shape
        self.doubts = doubts

    @property
    def text(self) -> str:  # type: ignore[override]
        offsets = self.shape.offsets
        if self.shape.is_uniform:
            return self.number(offsets[0]).spread(self.lanes).text
        known = ir.constant(offsets, self.kind)
        return known.text if self.base is None else str((known + self.number(0)).text)

    @property
    def known(self) -> int | None:
        return next(iter(self._as_numbers())) if self.base is None and self.shape.is_uniform else None

    def number(self, offset: int) -> Value:
        """The base plus an offset, as a scalar."""
        if self.base is None:
            return ir.constant(offset, self.kind)
        base = self.base.to(self.kind)
        return base + offset if offset else base

    def like(self, other: Any) -> "Affine | None":
        """The other operand of an operator in this form, if it has it."""
        if isinstance(other, Affine):
            return other
        if isinstance(other, int):
            return self._new(None, (other,) * 32, self.bits)
        return self._new(other, NO_OFFSETS, 0) if isinstance(other, Value) and not other.lanes else None

    def _new(self, base: Value | None, offsets: Iterable[int], zeros: int, kind: str = "") -> "Affine":
        kind = kind or self.kind
        bits = int(kind[1:])
        shape = Shape(wrapped(offsets, bits), bits if base is None else min(zeros, bits))
        return Affine(base, shape, kind, self.lanes, self.doubts)

    def _rebased(self, offset: int) -> "Affine":
        """The same value, with so much of each offset moved into the base."""
        if not offset:
            return self
        zeros = min(self.shape.zeros, trailing_zeros(offset, self.bits))
        return self._new(self.number(offset), (each - offset for each in self.shape.offsets), zeros)

    def _split(self, bits: int) -> "Affine | None":
        """The same value with only its low `bits` in the offsets, if lanes agree on the others."""
        high = {each >> bits for each in self.shape.offsets}
        return self._rebased(high.pop() << bits) if len(high) == 1 else None

    def _sum(self, other: "Affine") -> "Affine":
        base = other.base if self.base is None else self.base
        if self.base is not None and other.base is not None:
            base = self.number(0) + other.number(0)
        offsets = map(operator.add, self.shape.offsets, other.shape.offsets)
        return self._new(base, offsets, min(self.shape.zeros, other.shape.zeros))

    def _difference(self, other: "Affine") -> "Affine":
        base = self.base if other.base is None else self.number(0) - other.number(0)
        offsets = map(operator.sub, self.shape.offsets, other.shape.offsets)
        return self._new(base, offsets, min(self.shape.zeros, other.shape.zeros))

    def _scaled(self, factor: int) -> "Affine":
        base = None if self.base is None else self.number(0) * factor
        zeros = self.shape.zeros + trailing_zeros(factor, self.bits)
        return self._new(base, (each * factor for each in self.shape.offsets), zeros)

    def _product(self, other: "Affine") -> "Affine | None":
        for value, factor in ((self, other), (other, self)):
            if factor.known is not None:
                return value._scaled(factor.shape.offsets[0])
        if self.base is None and other.base is None:
            return self._new(None, map(operator.mul, self.shape.offsets, other.shape.offsets), self.bits)
        if not (self.shape.is_uniform and other.shape.is_uniform):
            return None
        first, second = (each._rebased(each.shape.offsets[0]) for each in (self, other))
        zeros = first.shape.zeros + second.shape.zeros
        return self._new(first.number(0) * second.number(0), NO_OFFSETS, zeros)

    def _amount(self, bits: int) -> int | None:
        """This value as a known amount by which to shift so many bits."""
        amount = self.known
        return amount if amount is not None and 0 <= amount < bits else None

    def _shifted_left(self, other: "Affine") -> "Affine | None":
        amount = other._amount(self.bits)
        return None if amount is None else self._scaled(1 << amount)

    def _shifted_right(self, other: "Affine") -> "Affine | None":
        if (amount := other._amount(self.bits)) is None:
            return None
        if self.base is None:
            return self._new(None, (each >> amount for each in self._as_numbers()), self.bits)
        if (value := self._split(self.shape.zeros)) is None:
            return None
        if amount == self.bits - 1 and not self.shape.is_uniform:
            # A signed division adds the sign, which would hide the low bits. An index is seldom negative.
            self.doubts.append(value.number(0) >> amount != 0)
            return self._new(None, NO_OFFSETS, self.bits)
        offsets = (each >> amount for each in value.shape.offsets)
        return self._new(value.number(0) >> amount, offsets, max(value.shape.zeros - amount, 0))

    def _bitwise(self, other: "Affine", function: Callable[[Any, Any], Any]) -> "Affine | None":
        """Bases and offsets that have no bit in common are combined each on their own."""
        low = min(self.shape.zeros, other.shape.zeros)
        in_low_bits = (
            each.base is None and all(0 <= n < 2**low for n in each.shape.offsets) for each in (self, other)
        )
        if low == self.bits or (function is operator.and_ and any(in_low_bits)):
            return self._new(None, map(function, self.shape.offsets, other.shape.offsets), self.bits)
        first = self._split(low)
        second = other._split(low)
        if first is None or second is None:
            return None
        zeros = (max if function is operator.and_ else min)(first.shape.zeros, second.shape.zeros)
        offsets = map(function, first.shape.offsets, second.shape.offsets)
        return self._new(function(first.number(0), second.number(0)), offsets, zeros)

    def _as_numbers(self) -> Iterable[int]:
        """The offsets, read with the sign of the value's type."""
        offsets = self.shape.offsets
        return offsets if self.kind[0] == "s" else (each % 2**self.bits for each in offsets)

    def _widened(self, kind: str) -> "Affine | None":
        if self.base is None:
            return self._new(None, self._as_numbers(), 64, kind)
        # Nothing carries out of the low bits that the base lacks, unless those include the sign.
        value = self._split(min(self.shape.zeros, 31))
        if value is None:
            value = self._rebased(min(self.shape.offsets))
            span = max(self.shape.offsets) - min(self.shape.offsets)
            if span >= _WIDEST:
                return None
            self.doubts.append(value.number(0) > 2 ** (31 if self.kind[0] == "s" else 32) - 1 - span)
        return self._new(value.number(0).to(kind), value.shape.offsets, value.shape.zeros, kind)

    def to(self, kind: str) -> Value:
        if kind[0] == "f" or kind[1:] not in ("32", "64"):
            return super().to(kind)
        if int(kind[1:]) == self.bits:
            return Affine(self.base, self.shape, kind, self.lanes, self.doubts)
        if self.bits == 64:
            base = None if self.base is None else self.base.to(kind)
            return self._new(base, self.shape.offsets, self.shape.zeros, kind)
        widened = self._widened(kind)
        return super().to(kind) if widened is None else widened

    def view(self, kind: str, lanes: int | None = None) -> Value:
        keeps_form = kind[0] != "f" and int(kind[1:]) == self.bits and lanes in (None, self.lanes)
        return self.to(kind) if keeps_form else super().view(kind, lanes)

    def spread(self, lanes: int) -> Value:
        return Affine(self.base, self.shape, self.kind, lanes, self.doubts)

    __add__ = __radd__ = _or_vector(_sum, "__add__")
    __sub__ = _or_vector(_difference, "__sub__")
    __rsub__ = _or_vector(lambda self, other: other._difference(self), "__rsub__")
    __mul__ = __rmul__ = _or_vector(_product, "__mul__")
    __lshift__ = _or_vector(_shifted_left, "__lshift__")
    __rlshift__ = _or_vector(lambda self, other: other._shifted_left(self), "__rlshift__")
    __rshift__ = _or_vector(_shifted_right, "__rshift__")
    __and__ = __rand__ = _or_vector(functools.partial(_bitwise, function=operator.and_), "__and__")
    __or__ = __ror__ = _or_vector(functools.partial(_bitwise, function=operator.or_), "__or__")
    __xor__ = __rxor__ = _or_vector(functools.partial(_bitwise, function=operator.xor), "__xor__")

    def __invert__(self) -> Any:
        return -1 - self
