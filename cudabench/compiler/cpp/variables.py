"""The variables, parameters and typedefs that a source declares, inside its functions too."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, NamedTuple

from cudabench.compiler.cpp import syntax
from cudabench.compiler.cpp.declarations import MAX_HEAD_LENGTH, Declaration
from cudabench.compiler.cpp.outline import Outline

if TYPE_CHECKING:
    from tree_sitter import Node

_DECLARATIONS = ("declaration", "parameter_declaration", "optional_parameter_declaration", "type_definition")
_MAX_PREFIX_LENGTH = 200


class Variable(NamedTuple):
    name: str
    function: str  # the one that it lies in, or ""
    file: str
    line: int  # of its name
    first_line: int  # of its declaration, or for a parameter of its function
    keywords: frozenset[str]  # such as __shared__, const and typedef, also through macros
    type: str  # without the *, & and [] of its declarator
    is_pointer: bool
    extents: list[str]
    value: str


def declared(outline: Outline) -> Iterator[Variable]:
    """Yield them in the source's order."""
    for each, file in outline.file_of.items():
        if each.kind in ("type", "unpaired") or each.body - each.start > MAX_HEAD_LENGTH:
            continue
        code = outline.files[file].code[each.start : each.end]
        if each.kind == "variable" and each.has_body:  # a table's values can be many
            code = code[: each.body - each.start] + "{};"
        for node in syntax.walk(syntax.parse(outline.macros.undecorated(code))):
            if node.type in _DECLARATIONS:
                yield from _in_declaration(node, code, each, outline)


def _in_declaration(node: "Node", code: str, outer: Declaration, outline: Outline) -> Iterator[Variable]:
    file = outline.file_of[outer]
    specifier = node.child_by_field_name("type")
    parts = node.children_by_field_name("declarator")
    if not specifier or not parts:
        return
    is_parameter = "parameter" in node.type
    # The parser was not shown words such as __shared__, so those at the start lie before the node.
    before = code[max(node.start_byte - _MAX_PREFIX_LENGTH, 0) : node.start_byte]
    leading = before[max(map(before.rfind, ",(" if is_parameter else ";{}")) + 1 :]
    shared = outline.macros.keywords(leading + code[node.start_byte : parts[0].start_byte])
    for part in parts:
        found = syntax.declarator(part)
        if found.name and not found.parameters:
            own = outline.macros.keywords(code[part.start_byte : found.start])
            yield Variable(
                name=found.name,
                function=outer.name if outer.kind in ("function", "macro") else "",
                file=file,
                line=outline.line(file, outer.start + found.start),
                first_line=outline.line(file, outer.start + (0 if is_parameter else node.start_byte)),
                keywords=shared | own,
                type=syntax.spelling(specifier),
                is_pointer=found.is_pointer,
                extents=found.extents,
                value=syntax.spelling(found.value),
            )
