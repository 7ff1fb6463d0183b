"""DLPack capsules, and the dtypes of the two array protocols."""

import ctypes
from types import SimpleNamespace
from typing import Any

import numpy as np

from cudabench.devices.device import CUDA_MEMORY

ON_GPU = (CUDA_MEMORY, 13)  # the latter is managed memory
_KINDS = {0: "int", 1: "uint", 2: "float", 4: "bfloat", 5: "complex", 6: "bool"}
_open = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


class _Tensor(ctypes.Structure):
    _fields_ = (
        ("data", ctypes.c_uint64),
        ("device_type", ctypes.c_int32),
        ("device", ctypes.c_int32),
        ("ndim", ctypes.c_int32),
        ("code", ctypes.c_uint8),
        ("bits", ctypes.c_uint8),
        ("lanes", ctypes.c_uint16),
        ("shape", ctypes.POINTER(ctypes.c_int64)),
        ("strides", ctypes.POINTER(ctypes.c_int64)),
        ("offset", ctypes.c_uint64),
    )


def named(name: str, bits: str) -> np.dtype[Any]:
    """A dtype, or if NumPy does not know it, the one that holds its bits."""
    try:
        return np.dtype(name)
    except TypeError:
        return np.dtype(bits)


def structured(fields: Any) -> np.dtype[Any]:
    return np.lib.format.descr_to_dtype(fields)  # which, unlike np.dtype, takes unnamed fields as padding


def read(capsule: object) -> tuple[int, tuple[int, ...], list[int] | None, np.dtype[Any]]:
    """Address, shape, strides in elements, and dtype. They hold for as long as the capsule lives."""
    tensor = _Tensor.from_address(_open(capsule, b"dltensor"))
    kind = _KINDS[tensor.code]
    if tensor.lanes != 1:
        raise BufferError("its elements are vectors")
    dtype = named(kind if kind == "bool" else f"{kind}{tensor.bits}", f"uint{tensor.bits}")
    strides = tensor.strides[: tensor.ndim] if tensor.strides else None
    return tensor.data + tensor.offset, tuple(tensor.shape[: tensor.ndim]), strides, dtype


def write(owner: object, address: int, shape: tuple[int, ...], dtype: np.dtype[Any], device: int) -> Any:
    """NumPy makes the capsule and keeps `owner` alive, for an array at that address that it never reads."""
    is_bfloat16 = dtype.name == "bfloat16"
    interface = {
        "data": (address or 256, False),
        "shape": shape,
        "typestr": "<u2" if is_bfloat16 else dtype.str,
        "version": 3,
    }
    capsule = np.asarray(SimpleNamespace(__array_interface__=interface, owner=owner)).__dlpack__()
    tensor = _Tensor.from_address(_open(capsule, b"dltensor"))
    tensor.data, tensor.device_type, tensor.device = address, CUDA_MEMORY, device
    tensor.code = 4 if is_bfloat16 else tensor.code
    return capsule
