"""Answering a call from shim.c with the Python function of the same name."""

import ctypes
import functools
import inspect
import os
import traceback

from standin import contexts, driver, runtime, textures
from standin.errors import CudaError, complain, require

_BEFORE_INIT = {"cuInit", "cuDriverGetVersion", "cuGetErrorName", "cuGetErrorString", "cuGetExportTable"}


@ctypes.CFUNCTYPE(ctypes.c_uint64, ctypes.c_char_p, ctypes.POINTER(ctypes.c_uint64), ctypes.c_uint64)
def _answer(name, words, thread):
    contexts.caller.id = thread
    try:
        return _call(name.decode(), words) or 0
    except CudaError as error:
        return error.status
    except Exception:
        complain(traceback.format_exc())
        return CudaError("UNKNOWN").status


def _call(name, words):
    in_runtime = name.startswith("cuda")
    function = getattr(runtime if in_runtime else driver, name, None) or getattr(textures, name, None)
    if not function:
        complain(f"{name} is not implemented.")
        raise CudaError("NOT_SUPPORTED")
    if name == "cuGraphLaunch":
        with open(os.path.join(os.environ["STANDIN_FOLDER"], "graph launches"), "a") as tally:
            tally.write(".")
    arguments = [convert(words[n]) for n, convert in enumerate(_converters(function))]
    if "GetError" in name:  # also in a forked child, where the lock may be held for ever
        return function(*arguments)
    require(contexts.initialized_in in (None, os.getpid()), "NOT_INITIALIZED")
    require(contexts.initialized_in or in_runtime or name in _BEFORE_INIT, "NOT_INITIALIZED")
    with contexts.lock:
        return function(*arguments)


@functools.cache
def _converters(function):
    """A parameter's annotation converts its word. One with none is an address, a handle or a size_t."""
    return [function.__annotations__.get(name, int) for name in inspect.signature(function).parameters]


def connect():
    pointer = ctypes.c_void_p.in_dll(ctypes.CDLL("libcuda.so.1"), "standin_answer")
    pointer.value = ctypes.cast(_answer, ctypes.c_void_p).value
