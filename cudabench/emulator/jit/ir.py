"""A small language for writing LLVM IR in Python.

Running a function that is written in it emits code: operators on a `Value` become instructions, and `when`,
`forever`, `count` and `lanes_of` become branches. Python's own `if` and `for` act at compile time.
"""

import contextlib
import itertools
import struct
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np


class Builder:
    """The function that is being written. The engine's lock lets only one thread write code at a time."""

    def __init__(self) -> None:
        self.entry: list[str] = []
        self.lines: list[str] = []
        self.declarations: set[str] = set()
        self.calls: list[Native] = []
        self._names = 0

    def name(self) -> str:
        self._names += 1
        return f"v{self._names}"


_stack: list[Builder] = []


@contextlib.contextmanager
def building() -> Iterator[Builder]:
    """Send what is emitted inside to a new function."""
    _stack.append(Builder())
    try:
        yield _stack[-1]
    finally:
        _stack.pop()


def line(text: str) -> None:
    """Append a line of LLVM IR to the function that is being written."""
    _stack[-1].lines.append(text)


def emit(kind: str, lanes: int, text: str) -> "Value":
    """Append an instruction, and give its result."""
    name = "%" + _stack[-1].name()
    line(f"{name} = {text}")
    return Value(name, kind, lanes)


def _llvm(kind: str, lanes: int = 0) -> str:
    """LLVM's name for a type."""
    scalar = {"f32": "float", "f64": "double"}.get(kind) or f"i{kind[1:]}"
    return f"<{lanes} x {scalar}>" if lanes else scalar


def _operator(unsigned: str, signed: str = "", real: str = "", swap: bool = False) -> Callable[..., "Value"]:
    """Make a method of `Value` from LLVM's instructions for unsigned, signed and float operands."""

    def method(self: "Value", other: "Value | float") -> "Value":
        left, right = alike(self, other)
        left, right = (right, left) if swap else (left, right)
        name = {"u": unsigned, "s": signed or unsigned, "f": real}[self.kind[0]]
        return emit("u1" if "cmp" in name else self.kind, left.lanes, f"{name} {left.typed}, {right.text}")

    return method


class Value:
    """A scalar or a vector that the code will compute.

    `kind` is its type, such as "u32", "s64" or "f32", and "u1" for a Boolean. `lanes` is 0 for a scalar.
    """

    __slots__ = ("kind", "lanes", "text")

    def __init__(self, text: str, kind: str, lanes: int = 0) -> None:
        self.text = text
        self.kind = kind
        self.lanes = lanes

    __add__ = __radd__ = _operator("add", real="fadd")
    __sub__ = _operator("sub", real="fsub")
    __rsub__ = _operator("sub", real="fsub", swap=True)
    __mul__ = __rmul__ = _operator("mul", real="fmul")
    __truediv__ = _operator("udiv", "sdiv", "fdiv")
    __rtruediv__ = _operator("udiv", "sdiv", "fdiv", swap=True)
    __mod__ = _operator("urem", "srem")
    __and__ = __rand__ = _operator("and")
    __or__ = __ror__ = _operator("or")
    __xor__ = __rxor__ = _operator("xor")
    __lshift__ = _operator("shl")
    __rlshift__ = _operator("shl", swap=True)
    __rshift__ = _operator("lshr", "ashr")
    __rrshift__ = _operator("lshr", "ashr", swap=True)
    __lt__ = _operator("icmp ult", "icmp slt", "fcmp olt")
    __le__ = _operator("icmp ule", "icmp sle", "fcmp ole")
    __gt__ = _operator("icmp ugt", "icmp sgt", "fcmp ogt")
    __ge__ = _operator("icmp uge", "icmp sge", "fcmp oge")
    __eq__ = _operator("icmp eq", real="fcmp oeq")  # type: ignore[assignment]
    __ne__ = _operator("icmp ne", real="fcmp une")  # type: ignore[assignment]

    def __invert__(self) -> "Value":
        return self ^ -1

    def __neg__(self) -> "Value":
        return emit(self.kind, self.lanes, f"fneg {self.typed}") if self.kind[0] == "f" else 0 - self

    def __bool__(self) -> bool:
        raise TypeError("a Value is not known until the code runs: use when() or where()")

    @property
    def bits(self) -> int:
        return int(self.kind[1:])

    @property
    def known(self) -> int | None:
        """The integer in every lane, if it is known already, as it may be in the compiled tier."""
        return None

    @property
    def typed(self) -> str:
        """The value as an LLVM operand, such as "i32 %v1"."""
        return f"{_llvm(self.kind, self.lanes)} {self.text}"

    def to(self, kind: str) -> "Value":
        """Convert to another type, as a C cast does."""
        old = self.kind[0]
        new = kind[0]
        grows = int(kind[1:]) > self.bits
        if (old == "f") != (new == "f"):
            name = f"fpto{new}i" if old == "f" else f"{old}itofp"
        elif int(kind[1:]) == self.bits:
            return Value(self.text, kind, self.lanes)
        elif old == "f":
            name = "fpext" if grows else "fptrunc"
        else:
            name = "trunc" if not grows else "sext" if old == "s" else "zext"
        return emit(kind, self.lanes, f"{name} {self.typed} to {_llvm(kind, self.lanes)}")

    def view(self, kind: str, lanes: int | None = None) -> "Value":
        """Reinterpret the same bits as another type."""
        lanes = self.lanes if lanes is None else lanes
        if _llvm(kind, lanes) == _llvm(self.kind, self.lanes):
            return Value(self.text, kind, lanes)
        return emit(kind, lanes, f"bitcast {self.typed} to {_llvm(kind, lanes)}")

    def pick(self, lanes: Sequence[int], more: "Value | None" = None) -> "Value":
        """A vector of these lanes of this one. Those of `more`, which is as long, are numbered after them."""
        first = self.typed
        second = first if more is None else more.typed
        return emit(self.kind, len(lanes), f"shufflevector {first}, {second}, {constant(lanes, 'u32').typed}")

    def spread(self, lanes: int) -> "Value":
        """Broadcast a scalar to a vector."""
        if self.lanes == lanes:
            return self
        one = emit(self.kind, 1, f"insertelement {_llvm(self.kind, 1)} undef, {self.typed}, i32 0")
        return emit(
            self.kind, lanes, f"shufflevector {one.typed}, {one.typed}, <{lanes} x i32> zeroinitializer"
        )


def constant(number: float | Sequence[int], kind: str = "u64", lanes: int = 0) -> Value:
    """A literal. A sequence gives a vector, and so does a number with `lanes`."""

    def text(each: Any) -> str:
        if kind[0] == "f":
            return "0x" + struct.pack(">d", np.float32(each) if kind == "f32" else each).hex()
        half = 1 << int(kind[1:]) - 1
        return str((int(each) + half) % (2 * half) - half)

    if not isinstance(number, Sequence) and not lanes:
        return Value(text(number), kind)
    numbers = number if isinstance(number, Sequence) else [number] * lanes
    elements = ", ".join(f"{_llvm(kind)} {text(each)}" for each in numbers)
    return Value(f"<{elements}>", kind, len(numbers))


def alike(*values: Any) -> list[Value]:
    """Bring numbers and scalars to the type and the lanes of the other values."""
    given = [each for each in values if isinstance(each, Value)]
    kind = given[0].kind if given else "u64"
    lanes = max((each.lanes for each in given), default=0)
    return [each.spread(lanes) if isinstance(each, Value) else constant(each, kind, lanes) for each in values]


def vector(scalars: Sequence[Value]) -> Value:
    """A vector of these scalars."""
    result = Value("undef", scalars[0].kind, len(scalars))
    for lane, each in enumerate(scalars):
        result = emit(result.kind, result.lanes, f"insertelement {result.typed}, {each.typed}, i32 {lane}")
    return result


def scalars(value: Value) -> list[Value]:
    """The lanes of a vector."""
    return [emit(value.kind, 0, f"extractelement {value.typed}, i32 {lane}") for lane in range(value.lanes)]


def joined(vectors: Sequence[Value]) -> Value:
    """One vector of the lanes of these. They are of one length, and their number is a power of two."""
    if len(vectors) == 1:
        return vectors[0]
    low = joined(vectors[: len(vectors) // 2])
    high = joined(vectors[len(vectors) // 2 :])
    return low.pick(range(2 * low.lanes), high)


def where(test: Any, yes: Any, no: Any) -> Value:
    """Select between two values, lane by lane if they are vectors. Both are computed."""
    yes, no = alike(yes, no)
    lanes = max(test.lanes, yes.lanes)
    return emit(yes.kind, lanes, f"select {test.typed}, {yes.spread(lanes).typed}, {no.spread(lanes).typed}")


def call(name: str, kind: str, lanes: int, *arguments: Value) -> Value:
    """Call a function of the C library or of LLVM."""
    types = ", ".join(_llvm(each.kind, each.lanes) for each in arguments)
    _stack[-1].declarations.add(f"declare {_llvm(kind, lanes)} @{name}({types})")
    return emit(
        kind, lanes, f"call {_llvm(kind, lanes)} @{name}({', '.join(each.typed for each in arguments)})"
    )


def _suffix(value: Value) -> str:
    """What LLVM appends to the name of an intrinsic for this type."""
    scalar = f"{'f' if value.kind[0] == 'f' else 'i'}{value.bits}"
    return f"v{value.lanes}{scalar}" if value.lanes else scalar


def intrinsic(name: str, *values: Any) -> Value:
    """Call an LLVM intrinsic whose operands and result all have one type."""
    first, *rest = alike(*values)
    if name in ("ctlz", "cttz"):
        rest.append(constant(0, "u1"))
    return call(f"llvm.{name}.{_suffix(first)}", first.kind, first.lanes, first, *rest)


def reduce(name: str, vector: Value) -> Value:
    """Combine a vector's lanes, as with "or", "add" or "umax"."""
    return call(f"llvm.vector.reduce.{name}.{_suffix(vector)}", vector.kind, 0, vector)


def minimum(value: Value, other: Any) -> Value:
    return where(value > other, other, value)


def maximum(value: Value, other: Any) -> Value:
    return where(value < other, other, value)


def _pointer(address: Value, kind: str, lanes: int = 0) -> str:
    # Addresses are plain integers everywhere else. Typed pointers suit old and new LLVM alike.
    target = _llvm(kind, lanes)
    return f"{target}* " + emit("u64", 0, f"inttoptr {address.typed} to {target}*").text


def load(kind: str, address: Value, lanes: int = 0, whole: bool = False) -> Value:
    """LLVM keeps `whole` accesses in order, and does not split what one move can do.

    Other threads could tell. It would load a 64-bit word's halves apart, say, if one is used as a float.
    """
    place = _pointer(address, kind, lanes)
    return emit(kind, lanes, f"load{' volatile' * whole} {_llvm(kind, lanes)}, {place}, align 1")


def store(address: Value, value: Value, whole: bool = False) -> None:
    """`whole` is as for `load`."""
    line(f"store{' volatile' * whole} {value.typed}, {_pointer(address, value.kind, value.lanes)}, align 1")


def peek(address: Value) -> Value:
    """Load a word that another thread may be changing."""
    return emit("u64", 0, f"load atomic i64, {_pointer(address, 'u64')} acquire, align 8")


def stream(address: Value, value: Value) -> None:
    """Store a whole cache line without fetching it."""
    place = _pointer(address, value.kind, value.lanes)
    line(f"store {value.typed}, {place}, align 64, !nontemporal !{{i32 1}}")


def prefetch(address: Value, size: int) -> None:
    _stack[-1].declarations.add("declare void @llvm.prefetch.p0i8(i8*, i32, i32, i32)")
    for offset in range(0, size, 64):
        line(f"call void @llvm.prefetch.p0i8({_pointer(address + offset, 'u8')}, i32 0, i32 3, i32 1)")


def compare_and_swap(address: Value, old: Value, new: Value) -> Value:
    """Atomically store `new` if the address holds `old`. Gives what it held."""
    pair = emit("u64", 0, f"cmpxchg {_pointer(address, old.kind)}, {old.typed}, {new.typed} seq_cst seq_cst")
    return emit(old.kind, 0, f"extractvalue {{{_llvm(old.kind)}, i1}} {pair.text}, 0")


def fetch_add(address: Value, amount: Value) -> Value:
    return emit("u64", 0, f"atomicrmw add {_pointer(address, 'u64')}, {amount.typed} seq_cst")


def call_address(address: Value, *arguments: Value, tail: bool = False) -> Value:
    """Call a function of 64-bit integers through a pointer.

    A `tail` call is a jump, and `give` must follow it.
    """
    signature = f"i64 ({', '.join(['i64'] * len(arguments))})*"
    function = emit("u64", 0, f"inttoptr {address.typed} to {signature}")
    how = "musttail call" if tail else "call"
    return emit("u64", 0, f"{how} i64 {function.text}({', '.join(each.typed for each in arguments)})")


class Variable:
    """A local variable, read and set through `value`. Only these carry values out of loops and branches."""

    def __init__(self, initial: Value | int) -> None:
        (self._like,) = alike(initial)
        name = _stack[-1].name()
        self._type = _llvm(self._like.kind, self._like.lanes)
        self._place = f"{self._type}* %{name}"
        _stack[-1].entry.append(f"%{name} = alloca {self._type}")
        self.value = self._like

    @property
    def value(self) -> Any:
        return emit(self._like.kind, self._like.lanes, f"load {self._type}, {self._place}")

    @value.setter
    def value(self, new: Any) -> None:
        line(f"store {alike(self._like, new)[1].typed}, {self._place}")


def buffer(size: int) -> Value:
    """The address of so many bytes on the function's stack."""
    name = "%" + _stack[-1].name()
    _stack[-1].entry.append(f"{name}.bytes = alloca [{size} x i8], align 64")
    _stack[-1].entry.append(f"{name} = ptrtoint [{size} x i8]* {name}.bytes to i64")
    return Value(name, "u64")


def _go(label: str, then: str | None = None) -> None:
    """Jump to a label, and start the basic block `then`, or else that label's."""
    line(f"br label %{label}\n{then or label}:")


def label(name: str) -> None:
    """Name this place in the function, for `jump` and `switch`. The code before it falls through."""
    _go(name)


def jump(name: str) -> None:
    _go(name, _stack[-1].name())


def switch(number: Value, labels: dict[int, str]) -> None:
    """Jump to the label that a number picks, which must be one of these."""
    never = _stack[-1].name()
    cases = " ".join(f"i64 {each}, label %{name}" for each, name in labels.items())
    line(f"switch {number.typed}, label %{never} [{cases}]\n{never}:\nunreachable\n{_stack[-1].name()}:")


@contextlib.contextmanager
def when(test: Any, rarely: bool = False) -> Iterator[None]:
    """Run the body only if the test is true at run time."""
    inside = _stack[-1].name()
    after = _stack[-1].name()
    weights = ', !prof !{!"branch_weights", i32 1, i32 500}' if rarely else ""
    line(f"br {test.typed}, label %{inside}, label %{after}{weights}\n{inside}:")
    yield
    _go(after)


@contextlib.contextmanager
def forever() -> Iterator[Callable[[Any], None]]:
    """A loop. It gives a function that leaves the loop if its argument is true."""
    top = _stack[-1].name()
    after = _stack[-1].name()

    def leave_if(test: Any) -> None:
        rest = _stack[-1].name()
        line(f"br {test.typed}, label %{after}, label %{rest}\n{rest}:")

    _go(top)
    yield leave_if
    _go(top, after)


def count(end: Value | int) -> Iterator[Value]:
    """`for index in count(end)` emits its body once, as a loop."""
    index = Variable(0)
    with forever() as leave_if:
        leave_if((now := index.value) >= end)
        yield now
        index.value = now + 1


def lanes_of(mask: Value) -> Iterator[Value]:
    """Loop like `count`, over the positions of a mask's set bits."""
    rest = Variable(mask)
    with forever() as leave_if:
        leave_if((now := rest.value) == 0)
        yield intrinsic("cttz", now)
        rest.value = now & now - 1


def give(result: Value | int = 0) -> None:
    """Return from the function."""
    line(f"ret {alike(result)[0].typed}\n{_stack[-1].name()}:")


class Native:
    """A machine function of 64-bit integers. Calling it emits a call; it is compiled when first needed."""

    _numbers = itertools.count(1)

    def __init__(self, body: Callable[..., Any], arity: int | None = None) -> None:
        self.name = f"cb{next(Native._numbers)}_{body.__name__}"  # the second half is only for debuggers
        self._body = body
        self.arity = body.__code__.co_argcount if arity is None else arity

    def __call__(self, *arguments: Value | int) -> Value:
        _stack[-1].calls.append(self)
        return emit(
            "u64", 0, f"call i64 @{self.name}({', '.join(alike(each)[0].typed for each in arguments)})"
        )

    def write(self) -> tuple[str, Builder]:
        """Run the body to get the function's IR. The builder lists what that calls and declares."""
        parameters = [Value(f"%p{index}", "u64") for index in range(self.arity)]
        with building() as builder:
            result = self._body(*parameters)
            line(f"ret {alike(0 if result is None else result)[0].typed}")
        head = f"define i64 @{self.name}({', '.join(each.typed for each in parameters)}) nounwind {{"
        return "\n".join([head, *builder.entry, *builder.lines, "}"]), builder


class Cells:
    """An array in memory. Indexing it emits a load or a store."""

    def __init__(self, address: Value, kind: str) -> None:
        self.address = address
        self.kind = kind

    def __getitem__(self, index: Value | int) -> Any:
        return load(self.kind, self.address + index * (int(self.kind[1:]) // 8))

    def __setitem__(self, index: Value | int, value: Value | int) -> None:
        value = value.to(self.kind) if isinstance(value, Value) else constant(value, self.kind)
        store(self.address + index * (int(self.kind[1:]) // 8), value)

    def all(self) -> Value:
        """Load the first 32 elements, one for each lane, as a vector."""
        return load(self.kind, self.address, 32)


class Record:
    """A structured dtype at an address.

    Reading or setting an attribute emits a load or a store of that field.
    """

    def __init__(self, dtype: np.dtype[Any], address: Value) -> None:
        self.__dict__.update(dtype=dtype, address=address)

    def _field(self, name: str) -> tuple[Cells, bool]:
        dtype, offset = self.dtype.fields[name]
        return Cells(self.address + offset, f"u{8 * dtype.base.itemsize}"), bool(dtype.shape)

    def at(self, name: str) -> Value:
        """The address of a field."""
        return self._field(name)[0].address

    def __getattr__(self, name: str) -> Any:
        cells, is_array = self._field(name)
        return cells if is_array else load(cells.kind, cells.address)

    def __setattr__(self, name: str, value: Value | int) -> None:
        self._field(name)[0][0] = value
