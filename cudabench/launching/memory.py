"""Arrays that stay in a GPU's memory between launches. With no GPU, NumPy holds them."""

import functools
import operator
from functools import partial
from math import prod
from typing import TYPE_CHECKING, Any

import numpy as np

from cudabench.devices.cuda import failures
from cudabench.devices.process import pinned as blocks
from cudabench.display.view import size as in_bytes
from cudabench.errors import ArgumentError, LaunchError
from cudabench.launching import dlpack, ordering, reaper, views
from cudabench.launching.arrays import describe
from cudabench.launching.views import Array, View

if TYPE_CHECKING:
    from numpy.typing import DTypeLike

    from cudabench.devices.cuda.context import Context


class _Allocation:
    def __init__(self, context: "Context", size: int) -> None:
        reaper.collect(only_if_large=True)
        address = context.allocate(size) if 0 < size <= context.device.memory else None
        if size and address is None:
            reaper.collect()
            if size > context.device.memory or (address := context.allocate(size)) is None:
                raise failures.out_of_memory(size, int(context.call("cuMemGetInfo")), context.device)
        self.address = address or 0
        if address:
            reaper.when_dropped(self, partial(context.call, "cuMemFree", address), size=size)


@functools.lru_cache(256)
def _kind(dtype: np.dtype[Any], context: object, alignment: int) -> object:
    """Arrays with the same token suit the same parameters."""
    return object()


class DeviceArray:
    """A contiguous array on a device, from `cudabench.to_device` or `cudabench.empty`."""

    __slots__ = ("__weakref__", "_address", "_context", "_dtype", "_kind", "_memory", "_shape")

    def __init__(
        self,
        context: "Context | None",
        memory: Any,
        address: int,
        shape: tuple[int, ...],
        dtype: np.dtype[Any],
    ) -> None:
        self._context, self._memory, self._address, self._shape, self._dtype = (
            context,
            memory,
            address,
            shape,
            dtype,
        )
        self._kind = _kind(dtype, context, address % 32)

    @property
    def shape(self) -> tuple[int, ...]:
        return self._shape

    @property
    def dtype(self) -> np.dtype[Any]:
        return self._dtype

    @property
    def ndim(self) -> int:
        return len(self._shape)

    @property
    def size(self) -> int:
        return prod(self._shape)

    @property
    def nbytes(self) -> int:
        return self.size * self._dtype.itemsize

    @property
    def device(self) -> int | None:
        """The GPU's index, or None on the CPU."""
        return self._context.device.index if self._context else None

    def __repr__(self) -> str:
        where = self._context.device.name if self._context else "the CPU"
        return f"DeviceArray of {self._dtype} with shape {self._shape} ({in_bytes(self.nbytes)} on {where})"

    def __len__(self) -> int:
        return len(range(*self._shape[:1]))

    def __reduce__(self) -> Any:
        return to_device, (self.numpy(),)

    def __getitem__(self, index: int | slice) -> "DeviceArray":
        """Rows of the same memory."""
        try:
            rows = range(self._shape[0] if self._shape else 0)[index]
        except TypeError:
            rows = range(0, 2, 2)
        if isinstance(rows, range) and rows.step != 1:
            raise ArgumentError(
                f"A DeviceArray takes one index or one slice of rows, not {index!r}. Use .numpy()."
            )
        first, shape = (
            (rows.start, (len(rows), *self._shape[1:]))
            if isinstance(rows, range)
            else (rows, self._shape[1:])
        )
        return self._part(first * prod(self._shape[1:]) * self._dtype.itemsize, shape)

    def reshape(self, *shape: Any) -> "DeviceArray":
        """The same memory in another shape."""
        try:
            return self._part(0, np.empty(self._shape, []).reshape(*shape).shape)
        except (TypeError, ValueError) as error:
            raise ArgumentError(f"That shape does not suit {self._shape}: {error}.") from None

    def _part(self, offset: int, shape: tuple[int, ...]) -> "DeviceArray":
        return DeviceArray(self._context, self._memory, self._address + offset, shape, self._dtype)

    def numpy(self, out: Array | None = None, *, stream: Any = None) -> Array:
        """A copy on the host. Given a stream and a `pinned` out, this only queues the copy."""
        if out is None:
            out = np.empty(self._shape, self._dtype)
        elif not (isinstance(out, np.ndarray) and out.flags.c_contiguous and out.flags.writeable):
            raise ArgumentError(
                f"out is {describe(out)}. Give a NumPy array that is contiguous and writable."
            )
        self._check_like(out, "out")
        copy(out, self._resolve(), stream, not blocks.block_of(out))
        return out

    def set(self, source: Any, *, stream: Any = None) -> None:
        """Copy in an array of the same shape and dtype. From `pinned` memory, a stream only queues it."""
        found = _source(source, self._dtype)
        self._check_like(found, "The source")
        from_host = not isinstance(source, DeviceArray)
        pageable = from_host and isinstance(found, np.ndarray) and not blocks.block_of(found)
        copy(self._resolve(), found, stream, pageable)

    def _check_like(self, other: View | Array, what: str) -> None:
        if (other.shape, other.dtype) != (self._shape, self._dtype):
            raise ArgumentError(
                f"{what} is an array of {other.dtype} with shape {other.shape}, and this is one "
                f"of {self._dtype} with shape {self._shape}. Match them with .astype() or .reshape()."
            )

    def _resolve(self) -> View | Array:
        if not self._context:
            return np.ndarray(self._shape, self._dtype, self._memory, self._address)
        return View(self, self._address, self._shape, self._dtype, self._context.device.index, 0, "cudabench")

    def __array__(self, dtype: "DTypeLike | None" = None, copy: bool | None = None) -> Array:
        if copy is False:
            raise ValueError("A DeviceArray reaches NumPy only as a copy.")
        return self.numpy().astype(dtype or self._dtype, copy=False)

    @property
    def __cuda_array_interface__(self) -> dict[str, Any]:
        if not self._context:
            raise AttributeError("This DeviceArray is on the CPU, so it has no __cuda_array_interface__.")
        data = self._address * bool(self.size), False
        described = {"shape": self._shape, "typestr": self._dtype.str, "descr": self._dtype.descr}
        return {**described, "data": data, "strides": None, "stream": 1, "version": 3}

    def __dlpack_device__(self) -> tuple[int, int]:
        return (dlpack.CUDA, self._context.device.index) if self._context else (dlpack.CPU, 0)

    def __dlpack__(self, *, stream: int | None = None, **options: Any) -> Any:
        if isinstance(found := self._resolve(), np.ndarray):
            return found.__dlpack__(**options)
        if options.get("copy") or options.get("dl_device") not in (None, self.__dlpack_device__()):
            raise BufferError("A DeviceArray shares its memory where it is. For a copy, use .numpy().")
        assert self._context
        if stream not in (None, -1, 1) and not self._context.follows_default(stream or 0):
            self._context.order(0, stream or 0)
        return dlpack.write(self, self._address, self._shape, self._dtype, found.device)


def _source(value: Any, dtype: np.dtype[Any] | None = None) -> View | Array:
    found = value if isinstance(value, np.ndarray) else views.resolve(value)
    if isinstance(found, View):
        if not found.contiguous:
            raise ArgumentError(
                "That array is not contiguous. Make it so first, as with .contiguous() or .copy()."
            )
        return found
    try:
        array = np.asarray(value, dtype) if found is None else found
    except (TypeError, ValueError, OverflowError) as error:
        raise ArgumentError(
            f"{describe(value).capitalize()} is no array ({error}). Give a NumPy array."
        ) from None
    return np.asarray(array, array.dtype.newbyteorder("="), order="C")


def copy(target: View | Array, source: View | Array, stream: Any = None, pageable: bool = False) -> None:
    """Between arrays of one size. It waits, unless it has a stream and nothing `pageable`."""
    remote = [each for each in (target, source) if isinstance(each, View)]
    capture, handle = ordering.capturing(), ordering.handle_of(stream)
    if capture and pageable:
        raise LaunchError("A Graph can copy only device arrays and pinned ones. Use cudabench.pinned(...).")
    if not remote:
        assert isinstance(target, np.ndarray)
        step = partial(np.copyto, _opaque(target), _opaque(source))
        return ordering.run_on_host(step)
    context = ordering.open_context(remote[0].device, "driver")
    assert context
    addresses = [each.address if isinstance(each, View) else each.ctypes.data for each in (target, source)]

    def work(queue: int) -> None:
        if target.nbytes:
            context.call("cuMemcpyAsync", *addresses, target.nbytes, queue)

    if pageable and isinstance(target, np.ndarray):  # CUDA would wait by itself, where Ctrl-C cannot end it
        context.wait("cuStreamQuery", ordering.enqueue(context, stream, remote, int)[0])
    queue, how = ordering.enqueue(context, stream, remote, work, (target, source))
    if how != "captured" and (pageable or (handle is None and len(remote) == 1)):
        context.wait("cuStreamQuery", queue)
    return None


def _opaque(array: Any) -> Array:
    return array.view(f"V{array.itemsize}")  # type: ignore[no-any-return]


def _layout(shape: Any, dtype: "DTypeLike") -> tuple[tuple[int, ...], np.dtype[Any]]:
    try:
        sizes, kind = tuple(map(operator.index, shape if np.iterable(shape) else [shape])), np.dtype(dtype)
    except TypeError as error:
        raise ArgumentError(f"{error}. Give a shape of whole numbers, and a NumPy dtype.") from None
    if min(sizes, default=0) < 0 or kind.hasobject or not kind.isnative or not kind.itemsize:
        raise ArgumentError(
            f"Shape {sizes} of {kind} cannot be on a device. Give sizes from 0, and a numeric dtype."
        )
    return (*sizes, *kind.shape), kind.base


def allocate(context: "Context | None", shape: Any, dtype: "DTypeLike") -> DeviceArray:
    sizes, kind = _layout(shape, dtype)
    size = prod(sizes) * kind.itemsize
    if context:
        memory = _Allocation(context, size)
        return DeviceArray(context, memory, memory.address, sizes, kind)
    try:
        return DeviceArray(None, np.zeros(size, np.uint8), 0, sizes, kind)
    except (MemoryError, ValueError):
        raise LaunchError(f"There is no room for {in_bytes(size)} on the CPU. Use a smaller array.") from None


def empty(
    shape: int | tuple[int, ...], dtype: "DTypeLike" = np.float32, *, device: int | None = None
) -> DeviceArray:
    """A `DeviceArray` whose values are unspecified."""
    return allocate(ordering.open_context(device), shape, dtype)


def to_device(array: Any, *, device: int | None = None, stream: Any = None) -> DeviceArray:
    """A copy of an array as a `DeviceArray`. From `pinned` memory, a stream only queues the copy."""
    found = _source(array)
    result = empty(found.shape, found.dtype, device=device)
    result.set(array if isinstance(found, View) else found, stream=stream)
    return result


def pinned(shape: Any, dtype: "DTypeLike | None" = None) -> Array:
    """A page-locked NumPy array, which a GPU copies at the link's full rate: zeros, or a copy of an array.

    The dtype defaults to float32, or to the array's own.
    """
    given = shape if isinstance(shape, np.ndarray) else None
    if given is not None:
        shape, dtype = given.shape, dtype or given.dtype.newbyteorder("=")
    sizes, kind = _layout(shape, dtype or np.float32)
    size, context = prod(sizes) * kind.itemsize, ordering.open_context(None)
    try:
        if size > _host_room():
            raise MemoryError("more than is free")
        data, block = blocks.allocate(size)
        if context:
            context.call("cuMemHostRegister", block.address, size or 1, 1)  # for every GPU
            block.releases.append(partial(context.call, "cuMemHostUnregister", block.address))
    except (OSError, MemoryError, LaunchError) as error:
        raise LaunchError(
            f"{in_bytes(size)} cannot be pinned ({error}). Use a smaller array, or a plain one."
        ) from None
    reaper.when_dropped(data, block.release, size=size)
    array: Array = np.ndarray(sizes, kind, data)
    if given is not None:
        array[...] = given
    return array


def _host_room() -> int:
    import psutil

    reaper.collect(only_if_large=True)
    return psutil.virtual_memory().available


def on_host(value: Any) -> Any:
    """A NumPy copy of a device's array, and anything else as it is."""
    if isinstance(value, np.ndarray) or not isinstance(found := views.resolve(value), View | np.ndarray):
        return value
    if isinstance(found := _source(found if isinstance(found, np.ndarray) else value), View):
        copy(array := np.empty(found.shape, found.dtype), found, pageable=True)
        return array
    return found
