"""Making an unoptimised build test the subscripts of rows, and of the arrays inside structs.

`tile[y][16]` and `node.edges[4]` may still lie inside their variables, so the address alone shows nothing.
Unoptimised code adds one scaled index after another to a variable's address, and the variable's type tells
which array each index belongs to. Casts leave no trace there, so the source must spell the subscript too.
"""

import functools
import re
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from itertools import pairwise
from typing import NamedTuple

from cudabench.analysis.check.debug_info import Declared, Type, Variables
from cudabench.compiler import names, shapes
from cudabench.compiler.cpp.variables import Variable
from cudabench.emulator.options import Subscript

_LOCATION = re.compile(r"\s*\.loc\s+(\d+)\s+(\d+)")
_INSTRUCTION = re.compile(r"\s*([a-z][\w.:]*)\s+([^;]*);")
_MEMORY_OPERAND = re.compile(r"\[([%\w$]+)(?:\+(-?\d+))?\]")
_BRACKETS = re.compile(r"\s*\[((?:[^\[\]]|\[(?:[^\[\]]|\[[^\[\]]*\])*\])*)\]")
_POINTER_CAST = re.compile(r"\*\s*[)>]")
_ATOMIC_CALL = re.compile(r"\batomic\w+\s*\(\s*&")
_MOST_LINES = 10  # of one statement
_VERBS = {"ld": "read", "st": "wrote", "atom": "updated", "red": "updated"}


class _Term(NamedTuple):
    """A register that holds an index times the bytes of an element."""

    register: str
    stride: int


class _Address(NamedTuple):
    """A sum of terms and a constant, from the start of a variable or of what a pointer leads to."""

    root: Declared
    is_pointer: bool = False
    terms: tuple[_Term, ...] = ()
    offset: int = 0


class _Level(NamedTuple):
    """One term of an address, as a subscript."""

    term: _Term
    name: str
    dimension: int
    extent: int


class SubscriptMarker:
    """Adds the tests to one function after another, and lists them in `subscripts`."""

    def __init__(self, sources: Mapping[str, str], lines_of: Callable[[int], list[str]]) -> None:
        self.subscripts: list[Subscript] = []
        self._sources = sources
        self._lines = lines_of  # the code of a file, by its number

    def mark(self, function: str, variables: Variables) -> str:
        """Put a `setp` of %subscriptN before each access whose subscript N could leave its array unseen."""
        tracker = _AddressTracker(function, variables)
        statement = ""
        lines = []
        for line in function.split("\n"):
            if location := _LOCATION.match(line):
                statement = self._statement(int(location[1]), int(location[2]))
                tracker.words = {"this", *re.findall(r"\w+", statement)}
            elif instruction := _INSTRUCTION.match(line):
                opcode, operands = instruction.groups()
                if "[" in statement and not _POINTER_CAST.search(statement):
                    line = "".join(self._tests(tracker, opcode, operands, statement)) + line
                tracker.follow(opcode, operands)
            lines.append(line)
        return "\n".join(lines)

    def _statement(self, file: int, line: int) -> str:
        """The source from a line to the end of its statement."""
        first, *rest = self._lines(file)[line - 1 : line + _MOST_LINES] or [""]
        if not line or first.rstrip().endswith((";", "{", "}")):
            return first if line else ""
        return first + re.split(r"[;{]", " ".join(["", *rest]), maxsplit=1)[0]

    def _tests(self, tracker: "_AddressTracker", opcode: str, operands: str, statement: str) -> Iterator[str]:
        verb = _VERBS.get(opcode.partition(".")[0])
        if opcode.startswith("st.param"):  # an atomic is a call in this build
            verb = "updated" if _ATOMIC_CALL.search(statement) else None
            address = tracker.value(operands.rpartition(" ")[2])
        else:
            address = tracker.accessed(operands)
        if not (verb and address and address.terms):
            return
        if address.root.type.size:
            levels = _descend(address)[0]
        else:
            levels = (
                _by_strides(address, statement)
                or self._in_field(address, statement)
                or self._in_fixed_row(address, statement)
            )
        for term, name, dimension, extent in levels:
            if any(dimension in each for each in _variable_subscripts(statement, name)):
                result = f"%subscript{len(self.subscripts)}"
                self.subscripts.append(Subscript(name, dimension, extent, term.stride, verb))
                test = f"setp.lt.u64 {result}, {term.register}, {extent * term.stride};"
                yield f"{{ .reg .pred {result}; {test} }} "

    def _in_field(self, address: _Address, statement: str) -> list[_Level]:
        """Find the subscript of a field in a struct of unknown type, as in `block.sums[i]`."""
        mention = rf"\b{re.escape(address.root.name)}\b\s*(\.\s*\w+\s*\[|\[)?"
        fields = {re.sub(r"\W", "", each) for each in re.findall(mention, statement) if each}
        # With several in one statement, the access may be to any of them.
        if len(address.terms) != 1 or len(fields) != 1 or not (name := fields.pop()):
            return []
        shape = self._shape(name, is_field=True)
        return [_Level(address.terms[0], name, 0, shape[0])] if len(shape) == 1 and shape[0] > 1 else []

    def _in_fixed_row(self, address: _Address, statement: str) -> list[_Level]:
        """Find the subscript of a row that a number chooses, as in `stages[1][i]`."""
        name = address.root.name
        if (
            len(address.terms) != 1
            or not address.offset
            or set(_variable_subscripts(statement, name)) != {(1,)}
        ):
            return []
        shape = self._shape(name, is_field=False)
        (term,) = address.terms
        return [_Level(term, name, 1, shape[1])] if len(shape) == 2 else []

    def _shape(self, name: str, *, is_field: bool) -> tuple[int, ...]:
        """A field's or a shared array's shape in the source. It is empty unless all declarations agree."""
        found = {
            shape if bool(variable.keywords) != is_field else None
            for variable, shape in self._declarations
            if variable.name == name and bool(variable.function) != is_field
        }
        return (found.pop() or ()) if len(found) == 1 else ()

    @functools.cached_property
    def _declarations(self) -> list[tuple[Variable, tuple[int, ...] | None]]:
        return list(shapes.with_variables(self._sources.values()))


class _AddressTracker:
    """Follows addresses through one function's registers, in the order of its text."""

    def __init__(self, function: str, variables: Variables) -> None:
        self.words: set[str] = set()  # those of the statement that the code belongs to
        self._variables = variables
        self._addresses: dict[str, _Address | None] = {}
        self._strides: dict[str, int] = {}
        # What a register that is set in several places holds depends on the path taken.
        self._settings = Counter(re.findall(r"^\s*(?:@\S+\s+)?[a-z][\w.:]*\s+(%r\w+),", function, re.M))

    def value(self, operand: str) -> _Address | None:
        """The address that a register holds, or that a symbol stands for."""
        # A pointer and its cast share a register, and only the statement tells which one is meant.
        held = self._variables.registers.get(operand, ())
        if named := {each.name: each for each in held if each.name in self.words}:
            return _target(*named.values()) if len(named) == 1 else None
        if operand.startswith("%"):
            return self._addresses.get(operand) if self._settings[operand] <= 1 else None
        if variable := self._variables.at_symbol(operand):
            return _Address(variable)
        # The debugging information leaves out a function's own shared variables.
        return _Address(Declared(names.variable(operand), Type())) if operand.startswith("_ZZ") else None

    def accessed(self, operands: str) -> _Address | None:
        memory = _MEMORY_OPERAND.search(operands)
        return self._moved(memory[1], int(memory[2] or 0)) if memory else None

    def follow(self, opcode: str, operands: str) -> None:
        result, *inputs = re.split(r",\s*", operands)
        found = None
        match opcode.split("."), inputs:
            case ["mov" | "cvta", *_] | ["cvt", "u64", "u32"], [source]:
                found = self.value(source)
            case ["shl", "b64"], [_, count] if count.isdigit():
                self._strides[result] = 1 << int(count)
            case ["mul", "lo" | "wide", _], [_, factor] if factor.isdigit():
                self._strides[result] = int(factor)
            case ["add", "s64" | "u64"], [base, constant] if constant.lstrip("-").isdigit():
                found = self._moved(base, int(constant))
            case ["add", "s64"], [base, index] if (start := self.value(base)) and self._settings[index] == 1:
                found = start._replace(terms=(*start.terms, _Term(index, self._strides.get(index, 1))))
            case ["ld", *_, "u64" | "b64"], [memory] if address := self.accessed(memory):
                loaded = _descend(address)[1]
                found = _target(loaded) if loaded else None
        self._addresses[result] = found

    def _moved(self, base: str, offset: int) -> _Address | None:
        if base in ("%SP", "%SPL"):
            inside = [each for each in self._variables.locals if 0 <= offset - each.offset < each.size]
            if len(inside) != 1:
                return None
            return _Address(Declared(inside[0].name, inside[0].type), offset=offset - inside[0].offset)
        start = self.value(base)
        return start._replace(offset=start.offset + offset) if start else None


def _target(variable: Declared) -> _Address | None:
    """The address in a variable, if it is a pointer or a reference."""
    if variable.type.kind not in ("pointer", "reference"):
        return None
    return _Address(Declared(variable.name, variable.type.inner), is_pointer=variable.type.kind == "pointer")


def _descend(address: _Address) -> tuple[list[_Level], Declared | None]:
    """Find an address's subscripts of rows and fields, and the element at it.

    It gives neither if the address does not fit the type, as after a cast.
    """
    name, kind = address.root
    terms = list(address.terms)
    offset = address.offset
    levels = []
    dimension = 0
    is_field = False
    in_first_row = True  # tile[0][i] is a common way to run over all the rows
    if address.is_pointer and kind.size:
        steps = [each for each in terms if each.stride == kind.size]
        terms = [each for each in terms if each not in steps]
        row, offset = divmod(offset, kind.size)
        dimension = 1
        in_first_row = not (steps or row)
    while kind.size and kind.kind in ("array", "structure", "class"):
        if kind.kind != "array":
            if not (member := kind.field_at(offset)):
                return [], None
            (name, kind), start = member
            offset -= start
            dimension, is_field, in_first_row = 0, True, True
            continue
        extent, kind = kind.shape[0], kind.inner
        constant, offset = divmod(offset, kind.size)
        term = next((each for each in terms if each.stride == kind.size), None)
        if term and constant:
            return [], None
        if term:
            terms.remove(term)
            # A field of one element stands for an array of any length.
            if extent > 1 and (not in_first_row if dimension else is_field):
                levels.append(_Level(term, name, dimension, extent))
        in_first_row &= not (term or constant)
        dimension += 1
    return ([], None) if terms or offset else (levels, Declared(name, kind))


def _by_strides(address: _Address, statement: str) -> list[_Level]:
    """Find the subscripts of rows in an array of unknown type. A row is as long as the stride before it."""
    name = address.root.name
    terms = sorted(address.terms, key=lambda each: -each.stride)
    spelled = {each for each in _variable_subscripts(statement, name) if len(each) == len(terms)}
    if len(spelled) != 1:
        return []
    return [
        _Level(term, name, dimension, outer.stride // term.stride)
        for (before, outer), (dimension, term) in pairwise(zip(spelled.pop(), terms, strict=True))
        if dimension == before + 1 and outer.stride > term.stride
    ]


def _variable_subscripts(statement: str, name: str) -> Iterator[tuple[int, ...]]:
    """For each mention of an array, the dimensions whose subscripts are no mere numbers."""
    for mention in re.finditer(rf"\b{re.escape(name)}\b", statement):
        subscripts = []
        end = mention.end()
        while brackets := _BRACKETS.match(statement, end):
            subscripts.append(brackets[1].strip())
            end = brackets.end()
        yield tuple(dimension for dimension, each in enumerate(subscripts) if not each.isdigit())
