"""The Python module of a shared library: a typed ctypes wrapper for each host function with C linkage."""

import re
from collections.abc import Iterable
from typing import NamedTuple

from cudabench.compiler import text
from cudabench.compiler.export.module_text import identifier
from cudabench.errors import warn

DOCSTRING = '"""A CUDA library. Written by cudabench: change the sources, and build again."""\n'
_IMPORTS = """
import builtins as _builtins
import ctypes as _ctypes

from cudabench import shipped as _shipped
"""
_WRAPPER = """

def {name}({parameters}) -> {hint}:
    {signature!r}
    return _{name}({arguments})  # type: ignore[no-any-return]


_{name} = _shipped.bind(__file__, {file!r}, {symbol!r}, {result}, [{argument_types}])
"""


class _Type(NamedTuple):
    """A C type as the generated module spells it, for ctypes and for a type checker."""

    ctypes: str
    hint: str


class _Function(NamedTuple):
    """The parts of a function's head, as the source spells them."""

    result: str
    name: str
    parameters: str


# C's integer types, and the ends of their names in ctypes.
_INTEGERS = {
    "char": "byte",
    "signed char": "byte",
    "unsigned char": "ubyte",
    "short": "short",
    "unsigned short": "ushort",
    "int": "int",
    "unsigned": "uint",
    "unsigned int": "uint",
    "long": "long",
    "unsigned long": "ulong",
    "long long": "longlong",
    "unsigned long long": "ulonglong",
    "size_t": "size_t",
    "cudaError_t": "int",
    **{f"{kind}{bits}_t": f"{kind}{bits}" for kind in ("int", "uint") for bits in (8, 16, 32, 64)},
}
_SCALARS = {
    **{name: _Type(f"_ctypes.c_{ending}", "_builtins.int") for name, ending in _INTEGERS.items()},
    "float": _Type("_ctypes.c_float", "_builtins.float"),
    "double": _Type("_ctypes.c_double", "_builtins.float"),
    "bool": _Type("_ctypes.c_bool", "_builtins.bool"),
}


def module(library_file: str, sources: Iterable[str]) -> str:
    """Return the text of the module. A function that ctypes cannot call is left out, with a warning."""
    # A function that is both declared and defined counts once.
    functions = {function.name: function for source in sources for function in _c_functions(source)}
    wrappers = []
    names: list[str] = []
    for function in functions.values():
        name = identifier(function.name, names)
        try:
            wrappers.append(_wrapper(name, function, library_file))
        except KeyError as unknown:
            warn(
                f"{function.name} gets no binding, because ctypes cannot pass {unknown}. "
                "Use numbers and pointers."
            )
        else:
            names.append(name)
    return "".join([DOCSTRING, _IMPORTS, *wrappers, f"\n__all__ = {names!r}\n"])


def _c_functions(source: str) -> list[_Function]:
    """Return the host functions with C linkage that a source declares or defines."""
    marked = re.sub(r'extern\s*"C"', "EXTERN_C", source)  # or the "C" would be blanked with other literals
    code = text.without_directives(text.code_only(marked))
    found = []
    scopes: list[bool] = []  # for each open brace, whether it is that of an extern "C" block
    for head, mark in re.findall(r"([^;{}]*)([;{}])", code):
        function = re.fullmatch(r"\s*(.*?[\s*])(\w+)\s*\(([^()]*)\)\s*", head, re.S)
        has_c_linkage = all(scopes) if scopes else "EXTERN_C" in head
        if function and has_c_linkage and not re.search(r"__global__|__device__|\bstatic\b", head):
            result, name, parameters = function.groups()
            found.append(_Function(result.replace("EXTERN_C", ""), name, parameters))
        if mark == "{":
            scopes.append(head.strip() == "EXTERN_C")
        elif mark == "}" and scopes:
            scopes.pop()
    return found


def _wrapper(name: str, function: _Function, library_file: str) -> str:
    """Return the Python code of one function. Raise KeyError for a type that cannot be passed."""
    parameters: dict[str, _Type] = {}
    if function.parameters.strip() not in ("", "void"):
        for declaration in function.parameters.split(","):
            c_type, c_name = _type_and_name(declaration)
            parameters[identifier(c_name, parameters)] = _python_type(c_type)
    result = _python_type(function.result, is_result=True)
    annotated = [f"{label}: {kind.hint}" for label, kind in parameters.items()]
    return _WRAPPER.format(
        name=name,
        parameters=", ".join([*annotated, "/"]) if annotated else "",
        hint=result.hint,
        signature=" ".join(f"{function.result} {function.name}({function.parameters})".split()),
        arguments=", ".join(parameters),
        file=library_file,
        symbol=function.name,
        result=result.ctypes,
        argument_types=", ".join(kind.ctypes for kind in parameters.values()),
    )


def _type_and_name(parameter: str) -> tuple[str, str]:
    """Split a parameter's declaration. An array becomes a pointer, and an unnamed one is "argument"."""
    match = re.fullmatch(r"(.*?[\s*])(\w+)\s*(\[\w*\])?\s*", parameter.strip(), re.S)
    if not match or match[2] in _SCALARS:
        return parameter, "argument"
    c_type, name, brackets = match.groups()
    return (f"{c_type}*" if brackets else c_type), name


def _python_type(c_type: str, *, is_result: bool = False) -> _Type:
    """Translate a C type, or raise KeyError for one that cannot be passed."""
    unqualified = re.sub(r"\b(const|volatile|inline|__host__|__restrict__)\b|std::|[*]", " ", c_type)
    base = " ".join(unqualified.split())
    pointers = c_type.count("*")
    const = "const" in c_type
    if not pointers and base != "cudaStream_t":
        return _Type("None", "None") if is_result and base == "void" else _SCALARS[base]
    if base == "char" and const and pointers == 1:
        return _Type("_ctypes.c_char_p", "_builtins.bytes | None")
    if is_result:
        return _Type("_ctypes.c_void_p", "_builtins.int | None")
    element = _SCALARS[base].ctypes if base in _SCALARS and pointers == 1 else "None"
    return _Type(f"_shipped.Address({element}, {not const})", "_builtins.object")
