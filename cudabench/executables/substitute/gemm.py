"""cuBLAS's matrix product, C = alpha op(A) op(B) + beta C, computed by NumPy. Matrices are column-major."""

from typing import Any, NamedTuple

import numpy as np

# The values of cudaDataType.
F32, F64, F16, I8, C32, C64, I32, BF16 = 0, 1, 2, 3, 4, 5, 10, 14
# The values of cublasOperation_t.
AS_IS, TRANSPOSED, CONJUGATED = range(3)
# How a call gives its matrices: one of each, an array of pointers, or evenly spaced. As in cublas.cpp.
SINGLE, POINTERS, STRIDED = range(3)

# NumPy has no bfloat16, so its bits are stored as an integer.
STORED: dict[int, np.dtype[Any]] = {
    data_type: np.dtype(code)
    for data_type, code in zip(
        (F32, F64, F16, I8, C32, C64, I32, BF16),
        ("f4", "f8", "f2", "i1", "c8", "c16", "i4", "u2"),
        strict=True,
    )
}

# For each cublasComputeType_t and the types of the inputs and of C, the type of alpha and beta.
_IN_FLOATS = {
    **dict.fromkeys([(F16, F16), (F16, F32), (BF16, BF16), (BF16, F32), (F32, F32), (I8, F32)], F32),
    (C32, C32): C32,
}
_SCALARS = {
    **{compute: {(F16, F16): F16} for compute in (64, 65)},
    **dict.fromkeys((68, 69, 74, 75, 77, 78), _IN_FLOATS),
    **{compute: {(F64, F64): F64, (C64, C64): C64} for compute in (70, 71, 79)},
    **{compute: {(I8, I32): I32} for compute in (72, 73)},
}


class Operand(NamedTuple):
    """One matrix argument, with its shape as it is stored. `leading` and `stride` count elements."""

    name: str
    address: int
    type: int
    leading: int
    stride: int
    rows: int
    columns: int
    operation: int = AS_IS

    @property
    def span(self) -> int:
        """The bytes from the first element to the end of the last."""
        return ((self.columns - 1) * self.leading + self.rows) * STORED[self.type].itemsize

    def elements(self, memory: Any) -> Any:
        """Return the matrix in a buffer of `span` bytes, without the gaps between its columns."""
        itemsize = STORED[self.type].itemsize
        shape = (self.rows, self.columns)
        strides = (itemsize, itemsize * self.leading)
        return np.ndarray(shape, STORED[self.type], memory, strides=strides)


def scalar_type(compute: int, a: Operand, b: Operand, c: Operand) -> int | None:
    """Return the type of alpha and beta, or None if cuBLAS has no product of these types."""
    return _SCALARS.get(compute, {}).get((a.type, c.type)) if a.type == b.type else None


def factor(operand: Operand, stored: Any) -> Any:
    """Return op(X), in a type that NumPy multiplies quickly."""
    values = _widened(stored, operand.type)
    if operand.operation == CONJUGATED:
        values = values.conj()
    return values if operand.operation == AS_IS else values.T


def update(c: Operand, stored: Any, alpha: Any, factors: list[Any], beta: Any) -> None:
    """Set C in place. With no `factors` it is only scaled, and with a `beta` of 0 it is not read."""
    with np.errstate(all="ignore"):
        # Transposed twice, the product has C's layout.
        result = alpha * (factors[1].T @ factors[0].T).T if factors else np.zeros(stored.shape, np.float32)
        if beta:
            result = result + beta * _widened(stored, c.type)
        stored[...] = _narrowed(result, c.type)


def _widened(stored: Any, data_type: int) -> Any:
    if data_type == BF16:
        return (stored.astype(np.uint32) << 16).view(np.float32)
    if data_type in (I8, I32):  # their sums are exact in doubles
        return stored.astype(np.float64)
    return stored.astype(np.float32) if data_type == F16 else stored


def _narrowed(values: Any, data_type: int) -> Any:
    if data_type == BF16:
        bits = values.astype(np.float32).view(np.uint32)
        rounded = (bits + 0x7FFF + (bits >> 16 & 1)) >> 16  # to the nearest, and to even
        return np.where(np.isnan(values), 0x7FFF, rounded)
    return values.astype(np.int64) if data_type == I32 else values
