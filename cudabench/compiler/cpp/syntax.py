"""tree-sitter's syntax trees, and reading declarators from them."""

import functools
from collections.abc import Iterator
from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    from tree_sitter import Language, Node

_NAMES = {"identifier", "field_identifier", "type_identifier", "namespace_identifier", "primitive_type"}
_NAMES |= {"operator_name", "destructor_name"}
_MAX_LENGTH = 50_000


@functools.cache
def _language() -> "Language":
    # Most compiles read no C++, and so never pay for these imports.
    import tree_sitter
    import tree_sitter_cuda

    return tree_sitter.Language(tree_sitter_cuda.language())


def parse(code: str) -> "Node":
    """Parse ASCII code, in which the tree's byte offsets are the string's too.

    Only the start of a very long text is read, because recovering from errors can take quadratic time.
    """
    import tree_sitter

    return tree_sitter.Parser(_language()).parse(code[:_MAX_LENGTH].encode()).root_node


def spelling(node: "Node | None") -> str:
    """Return a node's text on one line, or "" for no node."""
    return " ".join((node.text or b"").decode().split()) if node else ""


def walk(root: "Node") -> Iterator["Node"]:
    """Yield a node and all below it in the source's order. A loop, since code may nest deeper than Python."""
    pending = [root]
    while pending:
        node = pending.pop()
        yield node
        pending += reversed(node.named_children)


class Declarator(NamedTuple):
    """What a declarator such as `*ns::name[4]` declares."""

    name: str
    start: int  # of the name
    scope: str  # such as "ns::"
    has_arguments: bool  # as the name of a template's specialisation has
    parameters: "Node | None"  # their list, if it declares a function
    extents: list[str]  # of an array, the outermost first, with "" for one that is not given
    is_pointer: bool
    value: "Node | None"


def declarator(outermost: "Node") -> Declarator:
    """Read a declarator, or a type's name, from the outside in."""
    scope = ""
    has_arguments = False
    parameters = None
    extents: list[str] = []
    is_pointer = False
    node = outermost
    while node.type not in _NAMES:
        inner = node.child_by_field_name("declarator") or node.child_by_field_name("name")
        if node.type == "operator_cast":
            parameters = next((each for each in walk(node) if each.type == "parameter_list"), None)
            return Declarator("operator", node.start_byte, scope, False, parameters, [], False, None)
        if node.type == "function_declarator":
            parameters = node.child_by_field_name("parameters")
        elif node.type == "array_declarator":
            extents.append(spelling(node.child_by_field_name("size")))
        elif node.type in ("pointer_declarator", "reference_declarator", "pointer_type_declarator"):
            is_pointer = True
            parameters = None  # those were of the function that it points to
            extents = []
        elif node.type == "qualified_identifier":
            scope += spelling(node.child_by_field_name("scope")) + "::"
        elif node.type.startswith("template_"):
            has_arguments = True
        inner = inner or next(reversed(node.named_children), None)
        if not inner:
            break
        node = inner
    value = outermost.child_by_field_name("value")
    name = spelling(node) if node.type in _NAMES else ""
    return Declarator(
        name, node.start_byte, scope, has_arguments, parameters, extents[::-1], is_pointer, value
    )


def declarators(node: "Node") -> list[Declarator]:
    """Read each declarator of a declaration."""
    return [declarator(each) for each in node.children_by_field_name("declarator")]
