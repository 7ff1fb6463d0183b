"""Guards: Python expressions that are true while an argument is of a kind that has passed the check.

Each of `arrays.RULES` reads one fact of an array. A guard reads the same facts in the quickest way that the
array's library has, and compares them with those of the argument that passed.
"""

import functools
import struct
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from cudabench.compiler.ctype import CType
from cudabench.devices.invocation import Invocation, View
from cudabench.launching import arrays, foreign_streams, values
from cudabench.launching.arrays import Out


class _Library(NamedTuple):
    """Expressions in `{array}`. A fact is None where it is the same for all of the library's arrays."""

    facts: dict[str, str | None]  # one for each rule
    placement: tuple[str, ...]  # what decided where and how the launch ran
    address: str


_ALIGNED = "{address} % {alignment}"
_LIBRARIES = {
    # Its copy is always aligned, and the mailbox has its place in the arena.
    "numpy": _Library(
        {
            "dtype": "{array}.dtype",
            "contiguous": "{array}.flags.num",
            "aligned": None,
            "writable": "{array}.flags.num",
        },
        placement=("{array}.shape",),
        address="0",
    ),
    # One token stands for the dtype, the alignment, the device, and whether it is a slice.
    "cudabench": _Library(
        {"dtype": "{array}._kind", "contiguous": None, "aligned": "{array}._kind", "writable": None},
        placement=("{array}._kind",),
        address="{array}._address",
    ),
    "cupy": _Library(
        {
            "dtype": "{array}.dtype",
            "contiguous": "{array}._c_contiguous",
            "aligned": _ALIGNED,
            "writable": None,
        },
        placement=("{array}.data.device_id", "cupy_stream({device})"),
        address="{array}.data.ptr",
    ),
    "torch": _Library(
        {
            "dtype": "{array}.dtype",
            "contiguous": "{array}.is_contiguous()",
            "aligned": _ALIGNED,
            "writable": None,
        },
        placement=("{array}.get_device()", "{array}.is_neg()", "torch_stream({device})"),
        address="{array}.data_ptr()",
    ),
}

_compiled = functools.lru_cache(1024)(functools.partial(compile, filename="<cudabench guard>", mode="eval"))


class Guards:
    """The tests for a launch's arguments, which are called a0, a1 and so on, and the names in them."""

    def __init__(self) -> None:
        self.tests: dict[str, None] = {}  # in order, and each once
        self.scope: dict[str, Any] = {}
        self.values: list[str] = []  # an expression for each parameter's value
        self.arrays: dict[int, str] = {}  # an expression for each array, by the position of its pointer
        self._codes: list[str] = []
        self._arguments: dict[str, object] = {}  # those that passed, by name
        self._unchanged: set[str] = set()

    def require(self, test: str, **names: object) -> None:
        self.tests[test] = None
        self.scope |= names

    def require_unchanged(self, expression: str) -> None:
        """Require that an expression has the value that it has for the arguments that passed."""
        if expression not in self._unchanged:
            self._unchanged.add(expression)
            name = f"was{len(self._unchanged)}"
            value = eval(_compiled(expression), self.scope, self._arguments)
            by_identity = value is None or type(value) in (type, object, bool)  # which is quicker
            self.require(f"{expression} {'is' if by_identity else '=='} {name}", **{name: value})

    def add_arguments(self, call: Invocation, args: Sequence[object]) -> bool:
        """False if some argument is of a kind that only the full check can judge."""
        views = {each.position: each.view for each in call.device_buffers}
        for index, ((_, kind), position) in enumerate(
            zip(call.function.parameters, call.function.entry.offsets, strict=True)
        ):
            if not self._add(f"a{index}", kind, position, args[index], views.get(position)):
                return False
        return True

    def _add(self, name: str, kind: CType, position: int, value: Any, view: View | None) -> bool:
        self._arguments[name] = value
        self.require_unchanged(f"type({name})")
        if type(value) is Out:
            name, value = f"{name}._array", value._array
            self.require_unchanged(f"type({name})")
        if kind.kind != "pointer":
            return self._add_value(name, values.struct_code(kind, value))
        if value is None:
            return self._add_value("0", "Q")
        library = view.library if view else "numpy" if type(value) is np.ndarray else ""
        if not library or (
            view and view.dtype.kind == "c" and library == "torch"
        ):  # it may be lazily conjugated
            return False
        assert kind.target
        self.arrays[position] = name
        return self._add_value(self._guard_array(name, library, kind.target, view), "Q")

    def _add_value(self, expression: str, code: str | None) -> bool:
        self.values.append(expression)
        self._codes.append(code or "")
        return code is not None

    def _guard_array(self, name: str, library: str, pointee: CType, view: View | None) -> str:
        """Gives an expression for its address."""
        facts, placement, address = _LIBRARIES[library]
        self.scope[f"{library}_stream"] = foreign_streams.current_stream_reader(library)
        address = address.format(array=name)
        words = {
            "array": name,
            "address": address,
            "alignment": pointee.alignment,
            "device": view and view.device,
        }
        for expression in (*(facts[fact] for fact in arrays.RULES), *placement):
            # Every library aligns an array to its own elements.
            implied = expression == _ALIGNED and view and pointee.alignment <= view.dtype.itemsize
            if expression and not implied:
                self.require_unchanged(expression.format(**words))
        return address

    def packer(self, offsets: Sequence[int]) -> Callable[..., None]:
        """A function of (buffer, offset, *values) that writes the parameter block, or else raises."""
        layout = "<"
        for offset, code in zip(offsets, self._codes, strict=True):
            layout += f"{offset - struct.calcsize(layout)}x{code}"
        return struct.Struct(layout).pack_into
