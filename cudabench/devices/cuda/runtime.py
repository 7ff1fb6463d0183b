"""The runtime path: cudaLibraryLoadData, cudaLibraryGetKernel, cudaLaunchKernel.

It calls libcudart through ctypes, because cuda.bindings has no cudaLaunchKernel.
"""

import ctypes
import functools
from collections.abc import Callable
from ctypes import byref, c_char_p, c_float, c_int, c_size_t, c_uint, c_void_p
from typing import Any

from cudabench import toolkit
from cudabench.devices.protocol import Attributes, CallError, Image
from cudabench.errors import UnavailableError
from cudabench.ptx.indices import Dim3

_MEMCPY_DEFAULT = 4
_MAX_DYNAMIC_SHARED = 8


class _Dim3(ctypes.Structure):
    _fields_ = (("x", c_uint), ("y", c_uint), ("z", c_uint))


class _FuncAttributes(ctypes.Structure):
    # Only the start of cudaFuncAttributes is the same in every version.
    _fields_ = (
        ("shared", c_size_t),
        ("constant", c_size_t),
        ("local", c_size_t),
        ("max_threads", c_int),
        ("registers", c_int),
        ("rest", c_int * 256),
    )


class Library:
    """libcudart itself, which loads without a GPU."""

    def __init__(self) -> None:
        self.file = toolkit.find_library("cudart")
        try:
            self._library = ctypes.CDLL(self.file)
        except OSError as error:
            raise UnavailableError(f"{self.file} cannot be loaded ({error}). Reinstall it.") from None
        self._library.cudaGetErrorName.restype = self._library.cudaGetErrorString.restype = c_char_p
        self.version: int = self.get(c_int, "cudaRuntimeGetVersion")

    def call(self, name: str, *args: object) -> None:
        self.check(name, getattr(self._library, name)(*args))

    def prepared(self, name: str, *args: object) -> Callable[[], tuple[Any]]:
        function = self._library[name]
        function.restype = lambda status: (status,)
        return functools.partial(function, *args)

    def check(self, name: str, status: int) -> None:
        if status:
            self._library.cudaGetLastError()
            raise CallError(name, status, *self.describe(status))

    def describe(self, status: int) -> tuple[str, str]:
        """An error's name and meaning."""
        return self._library.cudaGetErrorName(status).decode(), self._library.cudaGetErrorString(
            status
        ).decode()

    def get(self, kind: Any, name: str, *args: object) -> Any:
        """Call a function whose first parameter receives the result."""
        result = kind()
        self.call(name, byref(result), *args)
        return result.value


def _launch(
    function: Any, grid: Dim3, block: Dim3, shared: int, pointers: Any, cooperative: bool, stream: int
) -> tuple[Any, ...]:
    name = "cudaLaunchCooperativeKernel" if cooperative else "cudaLaunchKernel"
    return name, function, _Dim3(*grid), _Dim3(*block), pointers, c_size_t(shared), c_void_p(stream)


class Runtime:
    def __init__(self, index: int) -> None:
        library = Library()
        if library.version < 12080:
            raise UnavailableError(
                f"{library.file} is older than CUDA 12.8 and cannot load kernels. "
                'Use path="driver", or: pip install "cuda-toolkit[cudart]>=12.8"'
            )
        self._library, self._call, self._get = library, library.call, library.get
        self._call("cudaSetDevice", index)

    def pin(self, address: int, size: int) -> None:
        self._call("cudaHostRegister", c_void_p(address), c_size_t(size), 0)

    def unpin(self, address: int) -> None:
        self._call("cudaHostUnregister", c_void_p(address))

    def allocate(self, size: int) -> int:
        return int(self._get(c_void_p, "cudaMalloc", c_size_t(size)))

    def free(self, address: int) -> None:
        self._call("cudaFree", c_void_p(address))

    def free_memory(self) -> int:
        return int(self._get(c_size_t, "cudaMemGetInfo", byref(c_size_t())))

    def copy(self, destination: int, source: int, size: int) -> None:
        self._call(
            "cudaMemcpyAsync", c_void_p(destination), c_void_p(source), c_size_t(size), _MEMCPY_DEFAULT, None
        )

    def load(self, image: Image) -> Any:
        return c_void_p(self._get(c_void_p, "cudaLibraryLoadData", image.data, None, None, 0, None, None, 0))

    def unload(self, module: Any) -> None:
        self._call("cudaLibraryUnload", module)

    def function(self, module: Any, symbol: str) -> tuple[Any, Attributes]:
        kernel = c_void_p(self._get(c_void_p, "cudaLibraryGetKernel", module, symbol.encode()))
        found = _FuncAttributes()
        self._call("cudaFuncGetAttributes", byref(found), kernel)  # also ends lazy loading
        return kernel, Attributes(found.max_threads, found.registers, found.shared)

    def variable(self, module: Any, symbol: str) -> int:
        try:
            return int(self._get(c_void_p, "cudaLibraryGetGlobal", None, module, symbol.encode()))
        except CallError:
            return int(self._get(c_void_p, "cudaLibraryGetManaged", None, module, symbol.encode()))

    def allow_shared(self, function: Any, size: int) -> None:
        self._call("cudaFuncSetAttribute", function, _MAX_DYNAMIC_SHARED, size)

    def resident_blocks(self, function: Any, threads: int, shared: int) -> int:
        name = "cudaOccupancyMaxActiveBlocksPerMultiprocessor"
        return int(self._get(c_int, name, function, threads, c_size_t(shared)))

    def launch(
        self, function: Any, grid: Dim3, block: Dim3, shared: int, arguments: int, cooperative: bool
    ) -> None:
        self._call(*_launch(function, grid, block, shared, c_void_p(arguments), cooperative, 0))

    def launcher(
        self,
        function: Any,
        grid: Dim3,
        block: Dim3,
        shared: int,
        pointers: Any,
        cooperative: bool,
        stream: int,
    ) -> Callable[[], tuple[Any]]:
        return self._library.prepared(*_launch(function, grid, block, shared, pointers, cooperative, stream))

    def check(self, status: int) -> None:
        self._library.check("cudaLaunchKernel", status)

    def record(self) -> Any:
        event = c_void_p(self._get(c_void_p, "cudaEventCreate"))
        self._call("cudaEventRecord", event, None)
        return event

    def elapsed_us(self, start: Any, end: Any) -> float:
        milliseconds = float(self._get(c_float, "cudaEventElapsedTime", start, end))
        self._call("cudaEventDestroy", start)
        self._call("cudaEventDestroy", end)
        return milliseconds * 1000

    def synchronize(self) -> None:
        self._call("cudaStreamSynchronize", None)
