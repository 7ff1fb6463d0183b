"""The typed module of a package of kernels. Names from the source enter it as identifiers or by repr."""

import keyword
import re
from collections.abc import Iterable, Mapping

from cudabench.api.program import Program
from cudabench.compiler import names
from cudabench.compiler.ctype import CType

_HEAD = '''"""CUDA kernels. Written by cudabench: change the sources, and build again."""

import typing as _typing

import numpy as _np
from cudabench import shipped as _shipped
'''
_KERNEL = """

class _Launch_{name}(_shipped.Tools, _typing.Protocol):
    def __call__(
        self,{parameters}
        /,
        *,
        path: _shipped.Path = None,
        device: _shipped.Device = None,
        timeout: _shipped.Timeout = None,
        cooperative: _shipped.Flag = False,
    ) -> _shipped.Run:
        {signature!r}


{name}: _shipped.Launcher[_Launch_{name}] = _shipped.Launcher(_{unit}, {key!r})
"""
_SCALARS = {
    "bool": "Flag",
    "int": "Whole",
    "uint": "Whole",
    "float": "Real",
    "bfloat16": "Real",
    "complex": "Complex",
}


def identifier(text: str, taken: Iterable[str] = ()) -> str:
    name = re.sub(r"\W+", "_", text, flags=re.A).strip("_") or "unnamed"
    name, used = "n" * name[0].isdigit() + name, set(taken)
    while keyword.iskeyword(name) or name in used:
        name += "_"
    return name


def _annotation(kind: CType) -> str:
    if kind.kind != "pointer" or not kind.target:
        return f"_shipped.{_SCALARS[kind.kind]}" if kind.kind in _SCALARS and not kind.enum else "_typing.Any"
    target = kind.target
    exact = target.kind in ("int", "uint", "float", "bool") and target.true_name != "char" and not target.enum
    dtype = target.dtype.name.replace("bool", "bool_") if exact and target.size <= 8 else ""
    return f"_shipped.Pointer[{f'_np.{dtype}' if dtype else '_typing.Any'}]"


def text(units: Mapping[str, Program]) -> str:
    parts, public = [_HEAD], list[str]()
    for unit, program in units.items():
        constant = identifier("PTX" if len(units) == 1 else f"{unit.upper()}_PTX", public)
        public.append(constant)
        parts.append(
            f"\n_unit_{unit} = _shipped.Unit(__file__, {unit!r})\n"
            f"{constant}: _shipped.Text = _unit_{unit}.ptx\n"
        )
        for key, kernel in program.kernels.items():
            base = kernel.name[len(names.base(kernel.name)) - len(names.last(kernel.name)) :]
            name = identifier(base if identifier(base) not in public else f"{unit}_{key}", public)
            labels, lines = ["self"], ""
            for label, kind in kernel._function.parameters:
                labels.append(identifier(label, [*labels, "path", "device", "timeout", "cooperative"]))
                lines += f"\n        {labels[-1]}: {_annotation(kind)},"
            public.append(name)
            signature = str(kernel.__doc__).partition("\n")[0]
            parts.append(
                _KERNEL.format(name=name, parameters=lines, signature=signature, unit=f"unit_{unit}", key=key)
            )
    return "".join(parts) + f"\n__all__ = {public!r}\n"
