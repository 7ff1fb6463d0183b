"""C++ names: the scopes inside a mangled name, and the kernels that a source declares."""

import re

from cudabench.compiler import text

_ATTRIBUTES = re.compile(r"__(launch_bounds|cluster_dims|maxnreg|attribute|block_size)__|__declspec|decltype")
_LENGTH = re.compile(r"L?(\d+)")


def _identifiers(symbol: str) -> list[tuple[str, int, int]]:
    """Return the identifiers at the start of a mangled name, each with its start and end in the name.

    In the Itanium ABI an identifier follows its length, so ns::scan begins with _ZN2ns4scan.
    """
    prefix = re.match(r"_ZN?", symbol)
    if not prefix:
        return []
    found = []
    position = prefix.end()
    while length := _LENGTH.match(symbol, position):
        end = length.end() + int(length[1])
        found.append((symbol[length.end() : end], position, end))
        position = end
        if prefix[0] != "_ZN":  # only a nested name has several
            break
    return found


def _invented(part: str) -> bool:
    """Say whether the compiler made this scope up, as it does for an anonymous namespace."""
    return part.startswith(("_GLOBAL__N_", "_INTERNAL_"))


def scopes(symbol: str) -> list[str]:
    """Return ["ns", "scan"] for the mangled name of ns::scan, leaving out anonymous namespaces."""
    return [part for part, _, _ in _identifiers(symbol) if not _invented(part)] or [symbol]


def variable(symbol: str) -> str:
    """Return a variable's name in the source, also for one that is declared inside a function."""
    if symbol.startswith("_ZZ"):
        for match in reversed(list(re.finditer(r"E(\d+)", symbol))):
            length = int(match[1])
            name = symbol[match.end() : match.end() + length]
            rest = symbol[match.end() + length :]
            if len(name) == length and re.fullmatch(r"(_+\d+_?)*", rest):
                return name
    return scopes(symbol)[-1]


def stable(symbol: str) -> str:
    """Return a mangled name without the parts that the compiler invents, which differ between compiles."""
    for part, start, end in reversed(_identifiers(symbol)):
        if _invented(part):
            symbol = symbol[:start] + symbol[end:]
    return symbol


def squeeze(name: str) -> str:
    """Drop the white space that has no meaning, so that two spellings of a name compare equal."""
    return re.sub(r" ?([^\w ]) ?", r"\1", " ".join(name.split())).removeprefix("::")


def base(name: str) -> str:
    """Return ns::scan for ns::scan<float> or ns::scan(int)."""
    return re.split(r"[<(]", squeeze(name))[0]


def last(name: str) -> str:
    """Return scan for ns::scan<float>."""
    return base(name).rpartition("::")[2]


def declared_kernels(source: str) -> dict[str, bool]:
    """Return the qualified name of each kernel in the text, and whether it is a template."""
    code = text.without_directives(text.code_only(source))
    found: dict[str, bool] = {}
    namespaces: list[str] = []
    for match in re.finditer(r"([^;{}]*)([;{}]|\Z)", code):
        head, mark = match.groups()
        if "__global__" in head and (name := _function_name(head.partition("__global__")[2])):
            qualified = "::".join([*filter(None, namespaces), name])
            template = re.search(r"\btemplate\s*<\s*[^\s>]", head) is not None
            found[qualified] = found.get(qualified, False) or template
        if mark == "{":
            opened = re.search(r"\bnamespace\s+([\w:]+)\s*$", head)
            namespaces.append(opened[1] if opened else "")
        elif mark == "}" and namespaces:
            namespaces.pop()
    return found


def _function_name(declaration: str) -> str | None:
    """Return the first name before a parenthesis that is not an attribute such as __launch_bounds__."""
    depth = 0
    for match in re.finditer(r"([A-Za-z_][\w:]*)?\s*\(|\)", declaration):
        if depth == 0 and match[1] and not _ATTRIBUTES.fullmatch(match[1]):
            return match[1]
        depth += -1 if match[0] == ")" else 1
    return None
