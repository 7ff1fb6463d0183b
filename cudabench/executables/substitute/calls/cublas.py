"""cuBLAS's copies and GEMM calls, as cublas.cpp passes them on. Each returns a cublasStatus_t."""

import struct
from dataclasses import dataclass
from typing import Any

import numpy as np

from cudabench.devices.config import LaunchConfig
from cudabench.emulator.memory import Region, view
from cudabench.emulator.observations import Checked, Found
from cudabench.errors import KernelError
from cudabench.executables.substitute import gemm
from cudabench.executables.substitute.calls.copies import copy_rows, leave_unfinished
from cudabench.executables.substitute.codes import CallError
from cudabench.executables.substitute.gemm import Operand
from cudabench.executables.substitute.messages import ObservedLaunch
from cudabench.executables.substitute.registry import Int32, runtime_call
from cudabench.executables.substitute.rows import Rows
from cudabench.executables.substitute.state import State
from cudabench.executables.substitute.streams import NodeType, Position

_SUCCESS = 0
_INVALID_VALUE = 7
_MAPPING_ERROR = 11
_EXECUTION_FAILED = 13
_NOT_SUPPORTED = 15

# The numbers by which cuBLAS's complaints mean lda, ldb, ldc and the batch's count. With 0 it prints none.
_POSITIONS = (8, 10, 13, 14)
# The routines that it calls by another name, or numbers in another way.
_COMPLAINTS = {
    "SgemmEx": ("SGEMM_EX ", _POSITIONS),
    "CgemmEx": ("CGEMM_EX ", _POSITIONS),
    "Cgemm3m": ("CGEMM ", _POSITIONS),
    "GemmEx": ("GEMM_EX ", (9, 12, 16, 0)),
    "GemmBatchedEx": ("GEMM_EX ", (9, 12, 16, 0)),
    "GemmStridedBatchedEx": ("GEMM_EX ", (9, 13, 18, 0)),
}


@dataclass(frozen=True)
class _Product:
    """One GEMM call. `alpha` and `beta` are values, or with CUBLAS_POINTER_MODE_DEVICE their addresses."""

    name: str
    operands: tuple[Operand, Operand, Operand]
    alpha: bytes | int
    beta: bytes | int
    scalar_type: int
    batch: int
    count: int


def _name(state: State, address: int) -> str:
    """Return a call's name as the user spelled it."""
    return state.channel.read_string(address).replace("_v2", "")


def _failed(state: State, name: str, error: CallError, status: int) -> int:
    """Unlike a call of the runtime, one of cuBLAS leaves the last error alone."""
    if error.reason:
        state.report.add_note(f"{name} failed: it {error.reason}.")
    return status


@runtime_call(survives_fault=True)
def cublas_copy(state: State, name: int, copy: int, direction: Int32, is_async: Int32, stream: int) -> int:
    rows, columns, size, source, source_leading, target, target_leading = state.channel.unpack("3qQqQq", copy)
    called = _name(state, name)
    if columns < 0 and "Vector" in called:
        return _MAPPING_ERROR
    if min(rows, columns) < 0 or min(size, source_leading, target_leading) <= 0:
        return _INVALID_VALUE
    written = Rows(target, target_leading * size, rows * size, columns)
    read = Rows(source, source_leading * size, rows * size, columns)
    try:
        if state.sticky_error:
            raise CallError(state.sticky_error)
        copy_rows(state, written, read, direction, stream=stream if is_async else None)
    except CallError as error:
        return _failed(state, called, error, _MAPPING_ERROR)
    return _SUCCESS


@runtime_call(survives_fault=True)
def cublas_gemm(state: State, name: int, arguments: int, stream: int, scalars_on_device: Int32) -> int:
    called = _name(state, name)
    transa, transb, m, n, k, alpha, beta, *matrices, compute, batch, count = state.channel.unpack(
        "5q2Q" + "Q3q" * 3 + "3q", arguments
    )
    a = _operand("A", matrices[0:4], transa, m, k)
    b = _operand("B", matrices[4:8], transb, k, n)
    c = _operand("C", matrices[8:12], gemm.AS_IS, m, n)
    if (complaint := _complaint(called, (m, n, k), (a, b, c), count)) is not None:
        state.channel.print(complaint.encode())
        return _INVALID_VALUE
    scalar_type = gemm.scalar_type(compute, a, b, c)
    if scalar_type is None:
        return _NOT_SUPPORTED
    if not (m and n and count):
        return _SUCCESS
    if not (alpha and beta):
        return _INVALID_VALUE
    if not scalars_on_device:
        alpha, beta = (state.channel.read(each, gemm.STORED[scalar_type].itemsize) for each in (alpha, beta))
    product = _Product(called, (a, b, c), alpha, beta, scalar_type, batch, count)
    try:
        if state.sticky_error:
            raise CallError(state.sticky_error)
        state.submit(stream, lambda position: _multiply(state, product, position), NodeType.KERNEL)
    except CallError as error:
        return _failed(state, called, error, _EXECUTION_FAILED)
    return _SUCCESS


def _operand(name: str, matrix: list[int], operation: int, rows: int, columns: int) -> Operand:
    """`rows` and `columns` are those of op(X)."""
    address, data_type, leading, stride = matrix
    if operation != gemm.AS_IS:
        rows, columns = columns, rows
    return Operand(name, address, data_type, leading, stride, rows, columns, operation)


def _complaint(name: str, sizes: tuple[int, ...], operands: tuple[Operand, ...], count: int) -> str | None:
    """Return what cuBLAS prints about the first illegal argument, or None if all are legal."""
    legal = [
        *(each.operation in (gemm.AS_IS, gemm.TRANSPOSED, gemm.CONJUGATED) for each in operands[:2]),
        *(size >= 0 for size in sizes),
        *(each.leading >= max(each.rows, 1) for each in operands),
        count >= 0,
    ]
    if all(legal):
        return None
    routine = name.removeprefix("cublas").removesuffix("_64")
    default = routine if "Batched" in routine else f"{routine.upper()} "
    shown, positions = _COMPLAINTS.get(routine, (default, _POSITIONS))
    position = (1, 2, 3, 4, 5, *positions)[legal.index(False)]
    return f" ** On entry to {shown} parameter number {position} had an illegal value\n" if position else ""


def _multiply(state: State, product: _Product, position: Position) -> None:
    """Do the work of a call, now that its turn on the stream has come."""
    alpha = _scalar(state, product, "alpha", product.alpha)
    beta = _scalar(state, product, "beta", product.beta)
    a, b, c = product.operands
    used = [a, b, c] if alpha and a.rows and a.columns else [c]
    addresses = [_addresses(state, product, operand) for operand in used]
    for pointers in zip(*addresses, strict=True):
        layout = f"{len(pointers)}Q"
        with state.memory.registered.lent_to_kernel(struct.pack(layout, *pointers)) as lent:
            stored = []
            for operand, address in zip(used, struct.unpack(layout, lent), strict=True):
                placed = operand._replace(address=address)
                stored.append(operand.elements(_memory(state, product, operand.name, address, operand.span)))
                if state.request.check:
                    reads = operand is not c or bool(beta)
                    _check_access(state, product.name, placed, position, reads=reads, writes=operand is c)
            factors = [gemm.factor(*each) for each in zip(used[:-1], stored[:-1], strict=True)]
            gemm.update(c, stored[-1], alpha, factors, beta)


def _scalar(state: State, product: _Product, name: str, given: bytes | int) -> Any:
    dtype = gemm.STORED[product.scalar_type]
    data = given if isinstance(given, bytes) else _memory(state, product, name, given, dtype.itemsize)
    return np.frombuffer(data, dtype)[0].item()


def _addresses(state: State, product: _Product, operand: Operand) -> list[int]:
    """Return where an operand is in each product of the batch."""
    if product.batch == gemm.POINTERS:
        name = f"the array of pointers to {operand.name}"
        return list(_memory(state, product, name, operand.address, 8 * product.count).view("u8").tolist())
    step = operand.stride * gemm.STORED[operand.type].itemsize
    return [(operand.address + index * step) % 2**64 for index in range(product.count)]


def _memory(state: State, product: _Product, name: str, address: int, size: int) -> Any:
    """Return these bytes of device memory. Raise KernelError where a GPU would fault or run past the end."""
    region = state.emulator.space.around(address) if address >= 2**32 else None
    room = region.start + region.size - address if region and address >= region.start else 0
    if not region:
        problem = f"a host pointer, {address:#x}," if address else "a null pointer"
        problem = f"was given {problem} as {name}. It needs device memory, as from cudaMalloc."
    elif region.freed:
        problem = f"was given freed memory as {name}."
    elif room < size:
        problem = (
            f"needs {size:,} bytes of {name}, and its allocation has {max(room, 0):,} from there. Check the "
            "sizes and the leading dimensions: cuBLAS's matrices are column-major."
        )
    else:
        return view("u1", region.host + address - region.start, size)
    raise KernelError(f"{product.name} {problem}", "out-of-bounds")


def _check_access(
    state: State, name: str, operand: Operand, position: Position, *, reads: bool, writes: bool
) -> None:
    """Tell --check what a product does to one of its matrices."""
    itemsize = gemm.STORED[operand.type].itemsize
    rows = Rows(operand.address, operand.leading * itemsize, operand.rows * itemsize, operand.columns)
    leave_unfinished(state, name, position, rows, writes=writes)
    region = state.emulator.space.around(operand.address)
    assert region
    if any(region is each for each in state.memory.host_visible()):
        state.memory.infer_written(region)
    if region.written is None:
        return
    offset = operand.address - region.start
    written: Any = np.ndarray((rows.height, rows.width), bool, region.written, offset, (rows.pitch, 1))
    if reads and not written.all():
        column, byte = np.unravel_index(written.argmin(), written.shape)
        _report_uninitialised(state, name, operand, region, int(column * operand.leading + byte // itemsize))
    if writes:
        written[...] = True


def _report_uninitialised(state: State, name: str, operand: Operand, region: Region, index: int) -> None:
    what = f"{operand.name}[{index}] of {name}, in {region.name}, was read, and nothing has written it"
    fix = "Set beta to 0, or fill C first" if operand.name == "C" else f"Fill {operand.name} first"
    finding = Found("uninitialized", ((None, None),), None, None, what, fix, count=1, variable=operand.name)
    no_grid = LaunchConfig((1, 1, 1), (1, 1, 1), 0)
    state.report.add_launch(ObservedLaunch(name, no_grid, Checked([finding], [])))
