"""Sources with host functions as a static or a shared library."""

import os
import re
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path

from cudabench.compiler import macros, nvcc, text
from cudabench.errors import ArgumentError, warn
from cudabench.executables import build
from cudabench.packages import package
from cudabench.packages.module_text import identifier
from cudabench.packages.package import Package, Part

_WHOLE = {
    **{name: name for name in ("char", "short", "int", "long", "long long")},
    **{f"unsigned {name}": f"u{name}" for name in ("short", "int", "long", "long long")},
    **{f"{sign}int{bits}_t": f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)},
    "char": "byte",
    "signed char": "byte",
    "unsigned char": "ubyte",
    "unsigned": "uint",
    "size_t": "size_t",
    "cudaError_t": "int",
}
_TYPES = {name: (f"_ctypes.c_{each.replace(' ', '')}", "int") for name, each in _WHOLE.items()}
_TYPES |= {
    "float": ("_ctypes.c_float", "float"),
    "double": ("_ctypes.c_double", "float"),
    "bool": ("_ctypes.c_bool", "bool"),
}
_DEFINES_HEADER = "cudabench_defines.h"
_HEAD = '''"""A CUDA library. Written by cudabench: change the sources, and build again."""

import builtins as _builtins
import ctypes as _ctypes

from cudabench import shipped as _shipped
'''
_FUNCTION = """

def {name}({parameters}) -> {hint}:
    {signature!r}
    return _{name}({labels})  # type: ignore[no-any-return]


_{name} = _shipped.bind(__file__, {file!r}, {symbol!r}, {result}, [{kinds}])
"""


def write(
    place: str | os.PathLike[str],
    kind: str,
    files: Mapping[str, str],
    defines: Sequence[str],
    options: Sequence[str],
    archs: Sequence[str],
    check: bool,
) -> Package:
    if kind not in ("static", "shared"):
        raise ArgumentError(f"lib is {kind!r}. Give 'static' or 'shared'.")
    name = f"lib{Path(place).resolve().name}.{'a' if kind == 'static' else 'so'}"
    numbers = [each.partition("_")[2] for each in archs]
    targets = [f"-gencode=arch=compute_{each},code=[sm_{each},compute_{each}]" for each in numbers]
    switches, definitions = macros.for_compiler(defines)
    if definitions:
        switches.append(f"--pre-include={_DEFINES_HEADER}")
    flags = [*switches, *options, *(targets or ["-arch=all-major"])]
    flags += ["-lib"] if kind == "static" else ["-shared", "-Xlinker=-s"]
    own, tools = build.reached(files, options), nvcc.find()
    if definitions:
        files = {**files, _DEFINES_HEADER: definitions}
        own[_DEFINES_HEADER] = definitions

    def make() -> dict[str, bytes]:
        with tempfile.TemporaryDirectory() as folder:
            build.write({each: files[each] for each in own if each in files}, Path(folder))
            units = sorted(each for each in files if each.endswith(".cu"))
            # Kept files have fixed names, where temporary ones would put a process's number into the result.
            command = [
                tools.nvcc,
                *units,
                "--keep",
                "-nodlink",
                "-Xcompiler=-fPIC",
                "-I.",
                *tools.folders,
                *flags,
            ]
            nvcc.run([*command, "-o", name], Path(folder), name, own)
            return {name: Path(folder, name).read_bytes()}

    inputs = own, [each for each in flags if each[:2] != "-I"]
    bindings = _bindings(name, own) * (kind == "shared")
    return package.write(
        place, {name: Part(inputs, make)}, lambda _: bindings or _HEAD.partition("\n")[0] + "\n", check
    )


def _definitions(source: str) -> list[tuple[str, str, str]]:
    """The result, name and parameters of each host function with C linkage."""
    code = re.sub(
        r"^[ \t]*#(?:.*\\\n)*.*", "", text.code_only(re.sub(r'extern\s*"C"', "EXTERN_C", source)), flags=re.M
    )
    found, scopes = [], list[bool]()
    for head, mark in re.findall(r"([^;{}]*)([;{}])", code):
        function = re.fullmatch(r"\s*(.*?[\s*])(\w+)\s*\(([^()]*)\)\s*", head, re.S)
        if (
            function
            and all(scopes)
            and (scopes or "EXTERN_C" in head)
            and not re.search(r"__global__|__device__|\bstatic\b", head)
        ):
            found.append((function[1].replace("EXTERN_C", ""), function[2], function[3]))
        if mark == "{":
            scopes.append(head.strip() == "EXTERN_C")
        elif mark == "}" and scopes:
            scopes.pop()
    return found


def _type(declared: str, is_result: bool = False) -> tuple[str, str]:
    """For ctypes, and for a type checker. Raises KeyError for a type that cannot be passed."""
    words = " ".join(
        re.sub(r"\b(const|volatile|inline|__host__|__restrict__)\b|std::|[*]", " ", declared).split()
    )
    if "*" not in declared and words != "cudaStream_t":
        return (
            ("None", "None")
            if is_result and words == "void"
            else (_TYPES[words][0], f"_builtins.{_TYPES[words][1]}")
        )
    if words == "char" and "const" in declared and declared.count("*") == 1:
        return "_ctypes.c_char_p", "_builtins.bytes | None"
    if is_result:
        return "_ctypes.c_void_p", "_builtins.int | None"
    element = _TYPES[words][0] if words in _TYPES and declared.count("*") == 1 else "None"
    return f"_shipped.Address({element}, {'const' not in declared})", "_builtins.object"


def _bindings(file: str, own: Mapping[str, str]) -> str:
    parts, public = [_HEAD], list[str]()
    for symbol, (result, listed) in {
        name: (a, b) for each in own.values() for a, name, b in _definitions(each)
    }.items():
        labels, kinds = list[str](), []
        try:
            for each in listed.split(",") if listed.strip() not in ("", "void") else ():
                match = re.fullmatch(r"(.*?[\s*])(\w+)\s*(\[\w*\])?\s*", each.strip(), re.S)
                declared, label = (
                    (match[1] + "*" * bool(match[3]), match[2])
                    if match and match[2] not in _TYPES
                    else (each, "argument")
                )
                kinds.append(_type(declared))
                labels.append(identifier(label, labels))
            gives, hint = _type(result, is_result=True)
        except KeyError as unknown:
            warn(f"{symbol} gets no binding, because ctypes cannot pass {unknown}. Use numbers and pointers.")
            continue
        public.append(identifier(symbol, public))
        parameters = "".join(
            f"{label}: {each[1]}, " for label, each in zip(labels, kinds, strict=True)
        ) + "/" * bool(labels)
        signature = " ".join(f"{result} {symbol}({listed})".split())
        values = {"labels": ", ".join(labels), "kinds": ", ".join(each[0] for each in kinds), "result": gives}
        parts.append(
            _FUNCTION.format(
                name=public[-1],
                parameters=parameters,
                hint=hint,
                signature=signature,
                file=file,
                symbol=symbol,
                **values,
            )
        )
    return "".join(parts) + f"\n__all__ = {public!r}\n"
