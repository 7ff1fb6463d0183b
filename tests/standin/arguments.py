"""The annotations that turn an argument's 64-bit word into a Python value."""

import ctypes


def u32(word):
    """An int, an unsigned or an enum. The upper half of its word may hold anything."""
    return word % 2**32


def text(word):
    return ctypes.string_at(word).decode()


def _result(kind):
    """The parameter becomes a function that stores a result, unless the caller gave NULL."""

    def convert(word):
        def store(value):
            if word:
                kind.from_address(word).value = value

        return store

    return convert


out32 = _result(ctypes.c_int32)
out64 = _result(ctypes.c_uint64)
out_float = _result(ctypes.c_float)
