"""What the DWARF in an unoptimised build's PTX says of the user's variables."""

import io
import re
from collections.abc import Container, Iterator
from dataclasses import dataclass, field
from math import prod
from typing import Any, NamedTuple

from elftools.dwarf.dwarf_expr import DWARFExprParser
from elftools.dwarf.dwarfinfo import DebugSectionDescriptor, DwarfConfig, DWARFInfo

from cudabench.ptx import outline

SECTION = re.compile(r"\.section\s+\.(\w+)\s*\{([^{}]*)\}")
_DATA = re.compile(r"^\s*\.b(8|16|32|64)\s+([^/\n]+)", re.M)
_SECTIONS = "info aranges abbrev frame str loc ranges line pubtypes pubnames addr str_offsets line_str"
_MORE_SECTIONS = "debug_loclists debug_rnglists debug_sup gnu_debugaltlink debug_types eh_frame"
_QUALIFIERS = {"DW_TAG_typedef", "DW_TAG_const_type", "DW_TAG_volatile_type", "DW_TAG_restrict_type"}


class Local(NamedTuple):
    """A variable in a function's stack frame."""

    name: str
    offset: int
    size: int
    shape: tuple[int, ...]


class Pointer(NamedTuple):
    """The declaration of a pointer or a reference."""

    name: str
    file: str
    line: int
    parameter: int | None  # its index, if it is a parameter of the function itself


@dataclass
class Variables:
    """Those of one function, and of the functions that were inlined into it."""

    locals: list[Local] = field(default_factory=list)
    registers: dict[str, str] = field(default_factory=dict)  # the name of the variable in each
    pointers: list[Pointer] = field(default_factory=list)


def read(ptx: str, own_files: Container[str]) -> dict[str, Variables]:
    """Give the variables of each function in the user's files, by the label at which its code begins."""
    symbols = [""]  # in place of an address, the DWARF gets the symbol's index here
    sections = {name: _assemble(text, symbols) for name, text in SECTION.findall(ptx)}
    if not sections.get("debug_info"):
        return {}
    files = {number: name for number, name in outline.files(ptx).items() if name in own_files}
    found = {}
    for unit in _dwarf(sections).iter_CUs():
        for die in unit.get_top_DIE().iter_children():
            has_code = die.tag == "DW_TAG_subprogram" and "DW_AT_low_pc" in die.attributes
            if has_code and _value(die, "decl_file") in files:
                found[symbols[_value(die, "low_pc")]] = _variables(die, files, symbols)
    return found


def _assemble(text: str, symbols: list[str]) -> bytes:
    """The bytes of a section, from its data directives."""
    data = bytearray()
    for bits, items in _DATA.findall(text):
        for item in items.split(","):
            item = item.strip()
            if item[0].isdigit() or item[0] == "-":
                number = int(item, 0)
            elif item.startswith(".debug_"):  # an offset in another section
                number = int(item.partition("+")[2] or 0)
            else:
                number = len(symbols)
                symbols.append(item)
            data += (number % 2 ** int(bits)).to_bytes(int(bits) // 8, "little")
    return bytes(data)


def _dwarf(sections: dict[str, bytes]) -> Any:
    names = [*(f"debug_{each}" for each in _SECTIONS.split()), *_MORE_SECTIONS.split()]
    descriptors: dict[str, Any] = {f"{name}_sec": None for name in names}
    for name in sections.keys() & names:
        data = sections[name]
        descriptors[f"{name}_sec"] = DebugSectionDescriptor(io.BytesIO(data), name, 0, len(data), 0)
    return DWARFInfo(
        DwarfConfig(little_endian=True, machine_arch="x64", default_address_size=8), **descriptors
    )


def _declaration(die: Any, attribute: str) -> Any:
    """The entry that has an attribute: this one, or that which it is an instance of. None if neither has."""
    if f"DW_AT_{attribute}" in die.attributes:
        return die
    for link in ("DW_AT_abstract_origin", "DW_AT_specification"):
        if link in die.attributes:
            return _declaration(die.get_DIE_from_attribute(link), attribute)
    return None


def _value(die: Any, attribute: str) -> Any:
    owner = _declaration(die, attribute)
    return owner.attributes[f"DW_AT_{attribute}"].value if owner else None


def _type(die: Any) -> Any:
    """An entry's type, without typedefs and qualifiers. It is None for void."""
    owner = _declaration(die, "type")
    found = owner.get_DIE_from_attribute("DW_AT_type") if owner else None
    return _type(found) if found and found.tag in _QUALIFIERS else found


def _descendants(die: Any) -> Iterator[Any]:
    for child in die.iter_children():
        yield child
        yield from _descendants(child)


def _variables(function: Any, files: dict[int, str], symbols: list[str]) -> Variables:
    parameters = [each.offset for each in function.iter_children() if each.tag == "DW_TAG_formal_parameter"]
    found = Variables()
    for die in _descendants(function):
        is_variable = die.tag in ("DW_TAG_variable", "DW_TAG_formal_parameter")
        if not (is_variable and _value(die, "name") and _value(die, "decl_file") in files):
            continue
        name = _value(die, "name").decode(errors="replace")
        if (kind := _type(die)) and kind.tag in ("DW_TAG_pointer_type", "DW_TAG_reference_type"):
            index = parameters.index(die.offset) if die.offset in parameters else None
            found.pointers.append(
                Pointer(name, files[_value(die, "decl_file")], _value(die, "decl_line"), index)
            )
        for operations in _locations(die):
            match [(each.op_name, *each.args) for each in operations]:
                case [("DW_OP_regx", number), *_]:  # whose bytes spell the register's name
                    register = number.to_bytes(16, "big").lstrip(b"\0").decode(errors="replace")
                    found.registers.setdefault(register, name)
                case [("DW_OP_addr", symbol), *rest] if symbols[symbol].startswith("__local_depot"):
                    offset = sum(each[1] for each in rest if each[0] == "DW_OP_plus_uconst")
                    shape, itemsize = _shape(_type(die))
                    found.locals.append(Local(name, offset, prod(shape) * itemsize, shape))
    return found


def _locations(die: Any) -> list[Any]:
    """The operations of each expression that says where a variable lies."""
    location = _value(die, "location")
    if isinstance(location, int):
        entries = die.dwarfinfo.location_lists().get_location_list_at_offset(location, die)
        expressions = [each.loc_expr for each in entries]
    else:
        expressions = [location] if location else []
    return [DWARFExprParser(die.cu.structs).parse_expr(each) for each in expressions]


def _shape(kind: Any) -> tuple[tuple[int, ...], int]:
    """The extents of a type, which are none unless it is an array, and the bytes of an element or zero."""
    if kind is None or kind.tag != "DW_TAG_array_type":
        return (), (_value(kind, "byte_size") or 0) if kind else 0
    extents = [
        _value(each, "count") or (_value(each, "upper_bound") or 0) + 1 for each in kind.iter_children()
    ]
    inner, itemsize = _shape(_type(kind))
    return (*extents, *inner), itemsize
