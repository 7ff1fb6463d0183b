"""Cutting a file into its declarations, and those of its classes, and saying what each one is."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Literal

from cudabench.compiler.cpp import syntax
from cudabench.compiler.cpp.macros import DEVICE_WORDS, Macros
from cudabench.compiler.cpp.preprocessor import WORD, bracket_ends

if TYPE_CHECKING:
    from tree_sitter import Node

# "alias" covers typedef and using. "macro" is the use of one as a declaration. "unpaired" starts at a brace
# that closes nothing, or runs from one that is never closed to the end.
Kind = Literal["function", "variable", "type", "alias", "assertion", "macro", "unknown", "unpaired"]

_NEXT = re.compile(r"[\s;]*+(?:(?:public|private|protected)\s*+:(?!:)[\s;]*+)*+")
_SCOPE = re.compile(r'(?:(?:inline\s++)?namespace\b\s*+([\w:]*+)|extern\s*+"")\s*+\{')
_CALL = re.compile(r"(\w++)(\s*+\()?")
_BOUNDARY = re.compile(r"[;{}(\[]")
_FOLLOWER = re.compile(r"\s*+(catch\b|.?)")
_BLANK_LINE = re.compile(r"[ \t]*+\n[ \t]*+\n")
_BEFORE_A_BODY = re.compile(r"(?:\)|\b(?:const|noexcept|override|try))\s*+$")
_CLASSES = ("struct_specifier", "class_specifier", "union_specifier")
MAX_HEAD_LENGTH = 20_000
_MAX_SCOPE_LENGTH = 1000
_MAX_NESTING = 16


@dataclass(eq=False)
class Declaration:
    """A declaration outside any function. Its offsets are those of its file."""

    kind: Kind
    start: int
    end: int
    body: int  # where its braces open, or else its end
    scope: str  # the namespaces around it, and any that qualify its name, such as "outer::inner::"
    keywords: frozenset[str] = frozenset()  # such as __device__ and constexpr, also through macros
    names: list[str] = field(default_factory=list)
    specifiers: int = 0  # where it starts after any template<...>
    signature_end: int = 0  # of a function: before any initialisers of members, `= 0` or body
    template_parameters: tuple[int, int] | None = None  # how many a template needs, and how many it takes
    is_specialisation: bool = False  # or an explicit instance
    is_qualified: bool = False  # as a member is that is defined outside its class
    holds_data: bool = False  # whether it may take up room in the class that it is a member of
    parameters: list[str] = field(default_factory=list)
    types: str = ""  # of the parameters, spelled so that a prototype's and its definition's agree
    members: list["Declaration"] = field(default_factory=list)

    @property
    def name(self) -> str:
        return self.names[0] if self.names else ""

    @property
    def has_body(self) -> bool:
        return self.body < self.end

    @property
    def is_marked(self) -> bool:
        """Whether it has __global__, __device__ or another of the words that put it on the device."""
        return not self.keywords.isdisjoint(DEVICE_WORDS)

    @property
    def is_kernel(self) -> bool:
        return self.kind in ("function", "unpaired") and "__global__" in self.keywords and bool(self.names)

    def with_members(self) -> Iterator["Declaration"]:
        yield self
        for member in self.members:
            yield from member.with_members()


def read(code: str, macros: Macros) -> list[Declaration]:
    """List the declarations in a `File.code`, with namespaces opened up."""
    return list(_Reader(code, macros).between(0, len(code), None, 0))


class _Reader:
    def __init__(self, code: str, macros: Macros) -> None:
        self._code = code
        self._macros = macros
        self._ends = bracket_ends(code)

    def between(self, position: int, limit: int, owner: str | None, depth: int) -> Iterator[Declaration]:
        """Yield the declarations in a range. `owner` is the name of the class whose body that is."""
        scopes = [""]
        while (position := self._skip(position, limit)) < limit:
            if opening := _SCOPE.match(self._code, position, limit):
                is_named = opening[1] and len(scopes[-1]) + len(opening[1]) < _MAX_SCOPE_LENGTH
                scopes.append(f"{scopes[-1]}{opening[1]}::" if is_named else scopes[-1])
                position = opening.end()
            elif self._code[position] == "}" and len(scopes) > 1:
                scopes.pop()
                position += 1
            else:
                found = self._cut(position, limit, scopes[-1])
                self._describe(found, owner, depth)
                yield found
                position = found.end

    def _skip(self, position: int, limit: int) -> int:
        match = _NEXT.match(self._code, position, limit)
        return match.end() if match else position

    def _follower(self, position: int, limit: int) -> str:
        match = _FOLLOWER.match(self._code, position, limit)
        return match[1] if match else ""

    def _cut(self, start: int, limit: int, scope: str) -> Declaration:
        """Find where a declaration ends, and where its body starts."""
        if self._code[start] == "}":
            return Declaration("unpaired", start, start + 1, start + 1, scope)
        if end := self._end_of_macro(start, limit):
            return Declaration("macro", start, end, end, scope)
        position = start
        body = None
        may_be_function = True
        while (boundary := _BOUNDARY.search(self._code, position, limit)) and boundary[0] not in ";}":
            opening = boundary.start()
            position = self._ends.get(opening, opening + 1)
            if boundary[0] != "{":
                continue
            if opening not in self._ends:
                return Declaration("unpaired", start, limit, opening, scope)
            follower = self._follower(position, limit)
            if may_be_function and follower in (",", "{", ">"):  # as in a constructor's `: a{1}, b{2} {`
                continue
            body = body or opening
            if may_be_function and follower not in (";", "(", "catch"):
                if self._opens_function(start, body):
                    return Declaration("unknown", start, position, body, scope)
                may_be_function = False
        end = limit if not boundary else boundary.end() if boundary[0] == ";" else boundary.start()
        return Declaration("unknown", start, end, body or end, scope)

    def _end_of_macro(self, start: int, limit: int) -> int | None:
        """Return where a macro ends that is a declaration by itself, which may lack a semicolon."""
        call = _CALL.match(self._code, start, limit)
        if not call:
            return None
        end = self._ends.get(call.end() - 1, call.end()) if call[2] else call.end()
        follower = self._follower(end, limit)
        is_foreign = call[1].isupper() and call[1] not in self._macros.definitions
        stands_alone = is_foreign and call[2] and _BLANK_LINE.match(self._code, end)
        if follower in ("{", ":") or not (stands_alone or self._macros.is_statement(call[1])):
            return None
        return self._code.index(";", end) + 1 if follower == ";" else end

    def _opens_function(self, start: int, brace: int) -> bool:
        head = self._macros.undecorated(self._code[start:brace])
        if _BEFORE_A_BODY.search(head.rstrip()[-20:]):
            return True
        tree = syntax.parse(head[-MAX_HEAD_LENGTH:] + "{}")
        definitions = (node for node in syntax.walk(tree) if node.type == "function_definition")
        return any(each.parameters for node in definitions for each in syntax.declarators(node))

    def _describe(self, found: Declaration, owner: str | None, depth: int) -> None:
        """Parse a declaration, with its body emptied, and fill in what that tells."""
        code = self._code
        head = code[found.start : found.body]
        outline = head
        if found.has_body:
            outline += "{}" + code[self._ends.get(found.body, found.end) : found.end]
        found.keywords = self._macros.keywords(outline)
        found.specifiers = found.start
        found.holds_data = owner is not None
        if found.kind == "macro" or len(outline) > MAX_HEAD_LENGTH:
            return
        # The grammar takes constructors and bit fields only inside a class.
        prefix = "" if owner is None else "struct S {"
        tree = syntax.parse(prefix + self._macros.undecorated(outline) + ("" if owner is None else "};"))
        offset = found.start - len(prefix)
        node = _innermost(tree, found, len(prefix), offset)
        if not node:
            return
        is_unpaired = found.kind == "unpaired"
        declared = syntax.declarators(node)
        if node.type in ("static_assert_declaration", "using_declaration", "alias_declaration", *_NAMED):
            _describe_named(found, node)
        elif declared and declared[0].parameters and node.type != "type_definition":
            self._describe_function(found, node, declared[0], owner, offset)
        else:
            self._describe_data(found, node, declared, depth)
        if tree.has_error and not found.has_body and found.kind == "function" and not found.is_marked:
            found.kind = "unknown"
            found.holds_data = owner is not None
        if is_unpaired:
            found.kind = "unpaired"

    def _describe_function(
        self, found: Declaration, node: "Node", declared: syntax.Declarator, owner: str | None, offset: int
    ) -> None:
        assert declared.parameters
        name = declared.name
        is_special = name == owner or name.startswith(("~", "operator")) or declared.scope
        has_type = node.child_by_field_name("type") is not None
        if name in self._macros.definitions and self._macros.definitions[name][0].takes_arguments:
            found.kind = "macro"
            return
        found.names = [name]
        if not has_type and not is_special and name != "main":
            found.kind = "macro"
            return
        found.keywords = self._macros.keywords(self._code[found.start : offset + declared.start])
        found.scope += declared.scope
        found.is_qualified = bool(declared.scope)
        found.is_specialisation |= declared.has_arguments
        found.holds_data = False
        whole = node.child_by_field_name("declarator")
        found.signature_end = offset + (whole or node).end_byte
        parameters = declared.parameters.named_children
        found.parameters = [syntax.spelling(each) for each in parameters]
        found.types = ",".join(map(_type_of, parameters))
        # `const dim3 block(X, Y);` reads as a function of two unnamed types.
        are_values = parameters and all(WORD.fullmatch(each) for each in found.parameters)
        is_constant = not found.keywords.isdisjoint(("const", "constexpr")) and not declared.is_pointer
        is_variable = are_values and is_constant and not found.has_body and owner is None
        found.kind = "variable" if is_variable else "function"

    def _describe_data(
        self, found: Declaration, node: "Node", declared: list[syntax.Declarator], depth: int
    ) -> None:
        """Describe a variable, a typedef or a type, or a type with variables of it."""
        specifier = node.child_by_field_name("type") or node
        defines = specifier.type in (*_CLASSES, "enum_specifier")
        defines = defines and (not declared or specifier.child_by_field_name("body") is not None)
        is_typedef = node.type == "type_definition"
        if not defines and not declared:
            call = _CALL.match(self._code, found.start)
            if call and (call[1] in self._macros.definitions or (call[2] and call[1].isupper())):
                found.kind = "macro"
                found.names = [call[1]]
            return
        found.kind = "type" if defines else "alias" if is_typedef else "variable"
        tag = specifier.child_by_field_name("name") if defines else None
        named = [syntax.declarator(tag), *declared] if tag else declared
        found.names = [each.name for each in named if each.name]
        found.is_specialisation |= any(each.has_arguments for each in named)
        is_anonymous_class = specifier.type in _CLASSES and not tag
        takes_room = (declared or is_anonymous_class) and not is_typedef and "static" not in found.keywords
        found.holds_data = found.holds_data and bool(takes_room)
        if found.kind == "variable":  # the value may be a __device__ lambda
            found.keywords = self._macros.keywords(self._code[found.start : found.body].partition("=")[0])
        if not defines or found.body not in self._ends:
            return
        inside = found.body + 1, self._ends[found.body] - 1
        if specifier.type == "enum_specifier":
            tree = syntax.parse("enum {" + self._code[slice(*inside)] + "};")
            enumerators = (each for each in syntax.walk(tree) if each.type == "enumerator")
            found.names += [syntax.spelling(each.child_by_field_name("name")) for each in enumerators]
        elif depth < _MAX_NESTING:
            found.members = list(self.between(*inside, found.name, depth + 1))


_NAMED = ("namespace_alias_definition", "concept_definition")
_WRAPPERS = ("translation_unit", "field_declaration_list", "ERROR")


def _innermost(tree: "Node", found: Declaration, start: int, offset: int) -> "Node | None":
    """Return the declaration itself, from inside any template<...>, and note that template's parameters."""
    node: Node | None = tree
    if start:
        node = next((each for each in syntax.walk(tree) if each.type == "field_declaration_list"), None)
    while node and node.type in (*_WRAPPERS, "template_declaration"):
        parameters = node.child_by_field_name("parameters")
        if node.type == "template_declaration" and parameters:
            kinds = [each.type for each in parameters.named_children]
            needed = sum(not kind.startswith(("optional", "variadic")) for kind in kinds)
            found.template_parameters = (needed, len(kinds)) if kinds else None
            found.is_specialisation = not kinds
            clauses = [each for each in node.named_children if each.type == "requires_clause"]
            found.specifiers = offset + (clauses or [parameters])[-1].end_byte
        # A macro that the grammar cannot place ends up as a node of its own, before the declaration.
        node = next(reversed([each for each in node.named_children if each.type != "ERROR"]), None) or next(
            iter(node.named_children), None
        )
    if node and node.type == "template_instantiation":
        found.is_specialisation = True
    return node


def _type_of(parameter: "Node") -> str:
    """Return a parameter's type with its stars, and with no name, const or default value."""
    declared = syntax.spelling(parameter.child_by_field_name("declarator"))
    specifier = syntax.spelling(parameter.child_by_field_name("type"))
    return specifier + "".join(re.findall(r"[*&]", declared.replace("[", "*")))


def _describe_named(found: Declaration, node: "Node") -> None:
    """Describe a static_assert, a concept, or a declaration with `using` or `namespace`."""
    found.kind = "assertion" if node.type == "static_assert_declaration" else "alias"
    found.holds_data = False
    if name := node.child_by_field_name("name"):
        found.names = [syntax.spelling(name)]
    elif found.kind == "alias" and "namespace" not in found.keywords and node.named_children:
        found.names = [syntax.declarator(node.named_children[-1]).name]
