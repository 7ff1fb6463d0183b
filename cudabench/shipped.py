"""What generated packages import. They outlive releases, so these names and format 1 must keep working."""

import ctypes
import functools
import json
import pathlib
import re
from collections.abc import Callable, Sequence
from typing import Any, Generic, Protocol, TypeAlias, TypeVar

import numpy as np
from numpy.typing import NDArray

from cudabench.analysis.bench.result import Timing
from cudabench.analysis.check.result import Report
from cudabench.analysis.compare.result import Comparison
from cudabench.analysis.profile.result import Profile
from cudabench.api.kernel import Kernel
from cudabench.api.launch import Run as Run
from cudabench.api.program import Program
from cudabench.compiler import build
from cudabench.compiler.ctype import CType
from cudabench.compiler.includes import Sources
from cudabench.compiler.job import Installation
from cudabench.compiler.request import Request
from cudabench.compiler.targets import Target
from cudabench.devices import selection
from cudabench.errors import ArgumentError, UnknownNameError
from cudabench.launching import arrays, interop
from cudabench.launching.arrays import Out
from cudabench.packages import folder

_Element = TypeVar("_Element", bound=np.generic)
_Launch = TypeVar("_Launch")
_KINDS = {"b": "bool", "i": "int", "u": "uint", "f": "float"}  # of C types, by NumPy's letters


class _OnDevice(Protocol):
    @property
    def __cuda_array_interface__(self) -> Any: ...


# Under names of their own, since a kernel may be called int or str.
Pointer: TypeAlias = NDArray[_Element] | _OnDevice | Out | None
Whole: TypeAlias = int | np.integer[Any]
Real: TypeAlias = float | np.integer[Any] | np.floating[Any]
Complex: TypeAlias = complex | np.number[Any]
Flag: TypeAlias = bool
Text: TypeAlias = str
Path: TypeAlias = str | None
Device: TypeAlias = int | None
Timeout: TypeAlias = float | None
_Size: TypeAlias = Whole | tuple[Whole, ...]


class Tools(Protocol):
    def check(self, *args: Any, **options: Any) -> Report: ...

    def compare(self, *args: Any, **options: Any) -> Comparison: ...

    def profile(self, *args: Any, **options: Any) -> Profile: ...

    def bench(self, *args: Any, **options: Any) -> Timing: ...


class _Restored(Program):
    def _instance(self, name: str) -> Kernel:
        raise UnknownNameError(f"{name} is not in this package. Build it again with -t {name!r}.")


def restore(unit: str, read: Callable[[str], bytes], capability: int | None) -> Program:
    """The build that suits a GPU best, or else the one for the oldest."""
    described = json.loads(read(f"{unit}.json"))
    builds = {}
    for name, each in described["targets"]:
        kind, number, suffix = re.split(r"_(\d+)", name)
        builds[Target(int(number), suffix, kind == "compute")] = each
    usable = [each for as_ptx in (True, False) for each in builds if each.runs_on(capability or 0, as_ptx)]
    target, sources = usable[-1] if usable else next(iter(builds)), dict(described["sources"])
    stored, ptx = builds[target], read(f"{unit}.{target}.ptx").decode()
    cubin, lowered = read(f"{unit}.{target}.cubin"), dict(stored["lowered"])
    module = build.module_of(target, ptx, cubin, stored["log"], lowered, stored, sources, cached=False)
    texts = Sources(next(iter(sources)), {}, pathlib.Path(), [], dict(sources), sources)
    installation = Installation("", None, tuple(described["nvrtc"]), [each.capability for each in builds])
    return _Restored(Request(texts, target, (), (), (), "", installation, (), False), tuple(lowered), module)


class Unit:
    """One source of the package whose `__init__.py` is `file`."""

    def __init__(self, file: str, name: str) -> None:
        self._folder, self._name = pathlib.Path(file).parent, name
        folder.manifest(self._folder)
        oldest = json.loads(self._read(f"{name}.json"))["targets"][0][0]
        self.ptx = self._read(f"{name}.{oldest}.ptx").decode()

    def _read(self, name: str) -> bytes:
        return (self._folder / name).read_bytes()

    @functools.cached_property
    def program(self) -> Program:
        return restore(self._name, self._read, selection.default_capability())


class Launcher(Generic[_Launch]):
    """`launcher[grid, block](...)` launches. `kernel` is the Kernel behind it."""

    def __init__(self, unit: Unit, key: str) -> None:
        self._unit, self._key = unit, key

    def __repr__(self) -> str:
        return repr(self.kernel)

    @functools.cached_property
    def kernel(self) -> Kernel:
        return self._unit.program.kernels[self._key]

    def __getitem__(
        self,
        configuration: tuple[_Size, _Size] | tuple[_Size, _Size, Whole] | tuple[_Size, _Size, Whole, Any],
    ) -> _Launch:
        return self.kernel[configuration]  # type: ignore[return-value]


class Address:
    """A C function's pointer parameter. It takes a contiguous array on either side, or a c_void_p."""

    def __init__(self, element: Any, writes: bool) -> None:
        pointee = CType("void", "void", "void", const=not writes)
        if element:
            dtype = np.dtype(element)
            pointee = CType(_KINDS[dtype.kind], dtype.name, dtype.name, dtype.itemsize, const=not writes)
        self._use = arrays.Use(pointee, in_place=True)

    def from_param(self, value: Any) -> Any:
        if (found := interop.resolve(value)) is None:
            ctypes.c_void_p.from_param(value)  # raises unless it is a pointer
            return value
        if problem := arrays.problem(found, self._use):
            raise ArgumentError(f"got {arrays.describe(found)}. {problem}")
        return ctypes.c_void_p(arrays.address_of(found))


def bind(file: str, library: str, symbol: str, result: Any, parameters: Sequence[Any]) -> Callable[..., Any]:
    """A C function of the package whose `__init__.py` is `file`. It is looked up when first called."""

    @functools.cache
    def function() -> Any:
        found = ctypes.CDLL(str(pathlib.Path(file).with_name(library)))[symbol]
        found.restype = result
        found.argtypes = [ctypes.c_void_p if isinstance(each, Address) else each for each in parameters]
        return found

    def call(*args: object) -> Any:
        converted = list(args)
        for index, (kind, value) in enumerate(zip(parameters, args, strict=False)):
            try:  # ctypes would fold the reason into a message of its own
                converted[index] = kind.from_param(value) if isinstance(kind, Address) else value
            except (ArgumentError, TypeError) as error:
                raise ArgumentError(f"{symbol}: argument {index + 1}: {error}") from None
        try:
            return function()(*converted)
        except ctypes.ArgumentError as error:
            raise ArgumentError(f"{symbol}: {error}") from None

    folder.manifest(pathlib.Path(file).parent)
    return call
