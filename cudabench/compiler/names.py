"""C++ names: the scopes inside a mangled name, and the kernels that a source declares."""

import re

from cudabench.compiler import text

_ATTRIBUTES = re.compile(r"__(launch_bounds|cluster_dims|maxnreg|attribute|block_size)__|__declspec|decltype")
_MAX_NAME_LENGTH = 1000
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
    prefixes = [""]  # for each open brace, the namespaces that it lies in, such as "outer::inner::"
    for head, mark in text.statements(code):
        if "__global__" in head and (name := function_name(head.partition("__global__")[2])):
            template = re.search(r"\btemplate\s*<\s*[^\s>]", head) is not None
            found[prefixes[-1] + name] = found.get(prefixes[-1] + name, False) or template
        if mark == "{":
            opened = re.search(r"\bnamespace\s+([\w:]+)\s*$", head)
            is_namespace = opened and len(prefixes[-1]) + len(opened[1]) < _MAX_NAME_LENGTH
            prefixes.append(f"{prefixes[-1]}{opened[1]}::" if opened and is_namespace else prefixes[-1])
        elif mark == "}" and len(prefixes) > 1:
            prefixes.pop()
    return found


def kernel_parameters(source: str) -> dict[str, list[list[str]]]:
    """Return the parameters' declarations for each definition of a kernel, by its unqualified name."""
    found: dict[str, list[list[str]]] = {}
    for head, mark in text.statements(text.without_directives(text.code_only(source))):
        if mark != "{" or not (function := _split_function(head.partition("__global__")[2])):
            continue
        name, rest = function
        declarations = [""]
        depth = 0
        for piece in re.split(r"([,()<>\[\]])", rest):
            depth += (piece in ("(", "<", "[")) - (piece in (")", ">", "]"))
            if depth < 0:
                break
            if piece == "," and not depth:
                declarations.append("")
            else:
                declarations[-1] += piece if len(declarations[-1]) < _MAX_NAME_LENGTH else ""
        found.setdefault(name.rpartition("::")[2], []).append(declarations)
    return found


def function_name(declaration: str) -> str | None:
    """Return the first name before a parenthesis that is not an attribute such as __launch_bounds__."""
    function = _split_function(declaration)
    return function[0] if function else None


def _split_function(declaration: str) -> tuple[str, str] | None:
    """Return a function's name, and the text after the parenthesis that opens its parameters."""
    depth = 0
    previous = ""
    for token in re.finditer(r"[A-Za-z_][\w:]*|\S", declaration):
        if token[0] == "(":
            if depth == 0 and re.match(r"[A-Za-z_]", previous) and not _ATTRIBUTES.fullmatch(previous):
                return previous, declaration[token.end() :]
            depth += 1
        elif token[0] == ")":
            depth -= 1
        previous = token[0]
    return None
