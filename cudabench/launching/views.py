"""Arrays in a GPU's memory, whichever library they belong to."""

import sys
from dataclasses import dataclass
from math import prod
from typing import Any

import numpy as np

from cudabench.errors import ArgumentError
from cudabench.launching import dlpack

Array = np.ndarray[Any, np.dtype[Any]]


@dataclass(frozen=True, slots=True)
class View:
    """`stream` is where its library queues work on it, with 0 for the default one and None for nowhere.

    `library` is cudabench, cupy or torch, which do not reuse memory before that stream is done with it.
    """

    owner: Any
    address: int
    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    device: int
    stream: int | None
    library: str = ""
    contiguous: bool = True
    writable: bool = True

    @property
    def nbytes(self) -> int:
        return prod(self.shape) * self.dtype.itemsize


def stream_number(handle: int) -> int:
    return 0 if handle == 1 else handle  # both name the legacy default stream


def resolve(value: Any) -> View | Array | None:
    """Another library's array, as a view if it is on a GPU and otherwise as NumPy. None if it is no array."""
    if own := getattr(type(value), "_resolve", None):
        return own(value)  # type: ignore[no-any-return]
    cupy, torch = sys.modules.get("cupy"), sys.modules.get("torch")
    if cupy and isinstance(value, cupy.ndarray):
        device, stream = value.data.device_id, cupy.cuda.get_current_stream(value.data.device_id).ptr
        facts = device, stream_number(stream), "cupy", value.flags.c_contiguous
        return View(value, value.data.ptr, value.shape, value.dtype, *facts)
    try:
        if torch and isinstance(value, torch.Tensor):
            return _tensor(torch, value)
        if (interface := getattr(value, "__cuda_array_interface__", None)) is not None:
            return _described(value, interface)
        return _exchanged(value) if hasattr(value, "__dlpack_device__") else None
    except (BufferError, RuntimeError, TypeError, ValueError, LookupError) as error:
        raise ArgumentError(
            f"This {type(value).__name__} cannot share its memory ({error}). Pass a copy."
        ) from None


def _tensor(torch: Any, tensor: Any) -> View | Array:
    if tensor.is_conj() or tensor.is_neg():
        raise BufferError("it is a lazy view: call .resolve_conj().resolve_neg()")
    name = str(tensor.dtype).removeprefix("torch.")
    bits = {"bfloat16": "uint16"}.get(name, "uint8" if name.startswith("float8") else name)
    if not tensor.is_cuda:
        return tensor.detach().view(getattr(torch, bits)).numpy()  # type: ignore[no-any-return]
    stream = stream_number(torch.cuda.current_stream(tensor.device).cuda_stream)
    facts = tensor.get_device(), stream, "torch", tensor.is_contiguous()
    return View(tensor, tensor.data_ptr(), tuple(tensor.shape), dlpack.named(name, bits), *facts)


def _described(value: object, interface: Any) -> View:
    from cudabench.devices.cuda.context import device_of

    (address, read_only), shape = interface["data"], tuple(interface["shape"])
    fields = interface.get("descr", [("",)])
    dtype = dlpack.structured(fields) if len(fields) > 1 or fields[0][0] else np.dtype(interface["typestr"])
    if interface.get("mask") is not None or (device := device_of(address) if prod(shape) else 0) is None:
        raise BufferError("it is masked, or its address is not in a GPU's memory")
    stream = interface.get("stream", 1)
    contiguous = _contiguous(shape, interface.get("strides"), dtype.itemsize)
    return View(
        value, address, shape, dtype, device, stream and stream_number(stream), "", contiguous, not read_only
    )


def _exchanged(value: Any) -> View | Array:
    kind, device = value.__dlpack_device__()
    if kind not in dlpack.ON_GPU:
        return np.from_dlpack(value)
    capsule = value.__dlpack__(stream=1)  # its library makes the default stream wait
    address, shape, strides, dtype = dlpack.read(capsule)
    return View((value, capsule), address, shape, dtype, device, 0, "", _contiguous(shape, strides, 1))


def _contiguous(shape: tuple[int, ...], strides: Any, unit: int) -> bool:
    wanted = [unit * prod(shape[axis + 1 :]) for axis in range(len(shape))]
    return (
        not strides
        or 0 in shape
        or all(n == 1 or a == b for n, a, b in zip(shape, strides, wanted, strict=True))
    )
