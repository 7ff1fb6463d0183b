"""C++ names: the scopes inside a lowered name, and the kernels that a source declares."""

import re

from cudabench.compiler import text

_ATTRIBUTES = re.compile(r"__(launch_bounds|cluster_dims|maxnreg|attribute|block_size)__|__declspec|decltype")


def _parts(symbol: str) -> list[tuple[str, int, int]]:
    """The identifiers at the start of an Itanium name, and where each stands with its length."""
    start = re.match(r"_ZN?", symbol)
    parts, position = [], start.end() if start else len(symbol)
    while match := re.compile(r"L?(\d+)").match(symbol, position):
        end = match.end() + int(match[1])
        parts.append((symbol[match.end() : end], position, end))
        position = end
        if not symbol.startswith("_ZN"):
            break
    return parts


def _invented(part: str) -> bool:
    return part.startswith(("_GLOBAL__N_", "_INTERNAL_"))


def scopes(symbol: str) -> list[str]:
    """["ns", "scan"] for the lowered name of ns::scan, without anonymous namespaces."""
    return [part for part, _, _ in _parts(symbol) if not _invented(part)] or [symbol]


def variable(symbol: str) -> str:
    """The name in the source of a variable, also of one that is declared inside a function."""
    if symbol.startswith("_ZZ"):
        for match in reversed(list(re.finditer(r"E(\d+)", symbol))):
            name, rest = symbol[match.end() :][: int(match[1])], symbol[match.end() + int(match[1]) :]
            if len(name) == int(match[1]) and re.fullmatch(r"(_+\d+_?)*", rest):
                return name
    return scopes(symbol)[-1]


def stable(symbol: str) -> str:
    """The lowered name without the parts that the compiler invents, which can differ between compiles."""
    for part, start, end in reversed(_parts(symbol)):
        if _invented(part):
            symbol = symbol[:start] + symbol[end:]
    return symbol


def squeeze(name: str) -> str:
    """One spelling for names that differ only in white space."""
    return re.sub(r" ?([^\w ]) ?", r"\1", " ".join(name.split())).removeprefix("::")


def base(name: str) -> str:
    """ns::scan for ns::scan<float> or ns::scan(int)."""
    return re.split(r"[<(]", squeeze(name))[0]


def last(name: str) -> str:
    """scan for ns::scan<float>."""
    return base(name).rpartition("::")[2]


def declared_kernels(source: str) -> dict[str, bool]:
    """The qualified name of each kernel in the text, and whether it is a template."""
    code = re.sub(r"^[ \t]*#(?:.*\\\n)*.*", "", text.code_only(source), flags=re.M)
    found: dict[str, bool] = {}
    namespaces: list[str] = []
    for match in re.finditer(r"([^;{}]*)([;{}]|\Z)", code):
        head, mark = match[1], match[2]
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
    depth = 0
    for match in re.finditer(r"([A-Za-z_][\w:]*)?\s*\(|\)", declaration):
        if depth == 0 and match[1] and not _ATTRIBUTES.fullmatch(match[1]):
            return match[1]
        depth += -1 if match[0] == ")" else 1
    return None
