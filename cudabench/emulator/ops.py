"""What a PTX instruction is lowered to: operations, each of which becomes one step."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

from cudabench.emulator.jit.ir import Native
from cudabench.ptx.syntax import Instruction, Label, Register


class UnsupportedError(Exception):
    """Valid PTX that the executor lacks. The message, if any, says what."""


@dataclass(frozen=True)
class Constant:
    """A register that is filled before the launch.

    `value` is a number, a tuple with one for each lane, the name of a special register, or a `Parameter`.
    """

    value: Hashable
    bits: int


@dataclass(frozen=True)
class Parameter:
    offset: int
    size: int
    signed: bool


Source = Register | Constant


def storage(operand: Source) -> int:
    """The bits that each lane has for it. Above a narrower register's own bits they hold anything."""
    return operand.bits if operand.bits in (1, 64) else 32


@dataclass(eq=False)
class Op:
    """`flow` says where lanes go: "on" to the next, "fork" also to a label in `data`, "jump" only there.

    Other lanes of the warp may run during an operation that `pauses`.
    """

    handler: Native | None  # None for a jump, which needs no step
    outs: list[Register] = field(default_factory=list)
    ins: list[Source] = field(default_factory=list)
    data: Sequence[int | Label] = ()
    flow: Literal["on", "fork", "jump"] = "on"
    pauses: bool = False
    polls: bool = False  # it may read what another thread writes
    copies: bool = False  # its output is its input
    guarded: bool = False
    callee: str | None = None  # "" for a call through a pointer
    source: Instruction | None = None
    opcode: str = ""  # the source's, or that of a simpler instruction that its rule made up

    @property
    def form(self) -> tuple[Any, ...]:
        return self.handler.form if self.handler else ("jump",)


class Piece(NamedTuple):
    """What one instruction was lowered to."""

    instruction: Instruction | None
    items: list[Op | Label]
