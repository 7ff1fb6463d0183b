"""A PTX module as plain data. Names inside a function are already resolved to their declarations."""

from dataclasses import dataclass, field

import numpy as np

from cudabench.errors import CudabenchError

# (file number, line), innermost first: an inlined function's line, then the line that called it, and so on.
Location = tuple[tuple[int, int], ...]


class PtxError(CudabenchError):
    """Text that is not PTX, or that uses PTX wrongly."""


@dataclass(eq=False)
class Register:
    name: str
    bits: int  # 1 for a predicate


@dataclass(eq=False)
class Label:
    name: str
    targets: list["Operand"] = field(default_factory=list)  # of a .branchtargets list


@dataclass(frozen=True)
class Name:
    """A function, a module's variable or a special register."""

    text: str
    offset: int = 0


@dataclass(frozen=True)
class Number:
    """An integer, or with `float_bits` the bit pattern of a 32- or 64-bit float."""

    value: int
    float_bits: int = 0

    def bits_as(self, bits: int) -> int:
        """Return the bit pattern of this number as a float of 32 or 64 bits."""
        if self.float_bits == bits or bits not in (32, 64):
            return self.value
        number = self.value
        if size := self.float_bits // 8:
            number = np.frombuffer(self.value.to_bytes(size, "little"), f"<f{size}")[0]
        with np.errstate(over="ignore"):
            return int(np.array(number, f"f{bits // 8}").view(f"u{bits // 8}"))


@dataclass(frozen=True)
class Byte:
    """One byte of an address, in the initialiser of a packed struct."""

    of: Name
    shift: int


@dataclass(eq=False)
class Variable:
    """A variable or a parameter.

    `size` is None for an array of no stated length. Each initial value takes `width` bytes.
    """

    name: str
    space: str  # global, const, shared, local, param or tex
    width: int
    align: int
    size: int | None
    extern: bool = False
    is_float: bool = False
    initial: list[Number | Name | Byte] = field(default_factory=list)


@dataclass(frozen=True)
class Address:
    """An operand of the form [base + offset], or the same sum without brackets."""

    base: "Operand"
    offset: int


@dataclass(frozen=True)
class Group:
    """Several operands in the place of one: {a, b}, a|b or (a, b)."""

    items: tuple["Operand", ...]


@dataclass(frozen=True)
class Modified:
    """A negated operand such as !p or -r, or part of a register such as r.b0."""

    of: "Operand"
    how: str


Operand = Register | Label | Name | Number | Variable | Address | Group | Modified


@dataclass(eq=False)
class Instruction:
    opcode: str  # with its modifiers, such as ld.global.f32
    operands: list[Operand]
    guard: Operand | None  # the predicate after @
    line: int  # in the PTX
    location: Location  # in the source


@dataclass(eq=False)
class Function:
    """A kernel or a device function. `body` is None for one that is only declared."""

    name: str
    is_kernel: bool
    results: list[Variable]
    parameters: list[Variable]
    directives: list[str]  # the tokens between the parameters and the body, such as .maxntid 256
    body: list[Instruction | Label] | None = None
    variables: list[Variable] = field(default_factory=list)


@dataclass
class Module:
    """A module's functions and variables by name, and its source files by number."""

    functions: dict[str, Function] = field(default_factory=dict)
    variables: dict[str, Variable] = field(default_factory=dict)
    files: dict[int, str] = field(default_factory=dict)
