"""The copies to and from CUDA arrays. Offsets and widths are in bytes."""

from cudabench.executables.substitute.calls.copies import copy_rows
from cudabench.executables.substitute.codes import INVALID_PITCH, INVALID_VALUE, CallError
from cudabench.executables.substitute.cuda_arrays import FROM_ARRAY, TO_ARRAY, CudaArray, box, copied_array
from cudabench.executables.substitute.registry import Int32, runtime_call
from cudabench.executables.substitute.rows import Rows, linear
from cudabench.executables.substitute.state import State


def _run(array: CudaArray, x: int, y: int, size: int) -> Rows:
    """Bytes of an array that go on from row to row, as the deprecated copies take them."""
    _, height, width = array.layout.level_shape()
    pitch = width * array.layout.texel_bytes
    room = (height - y) * pitch - x
    if size > max(room, 0):
        raise CallError(
            INVALID_VALUE, f"was asked for {size:,} bytes of an array that has {room:,} from there"
        )
    return linear(array.address + y * pitch + x, size)


@runtime_call()
def cudaMemcpy2DToArray(
    state: State,
    handle: int,
    x: int,
    y: int,
    source: int,
    pitch: int,
    width: int,
    height: int,
    direction: Int32,
) -> None:
    cudaMemcpy2DToArrayAsync(state, handle, x, y, source, pitch, width, height, direction, None)


@runtime_call()
def cudaMemcpy2DToArrayAsync(
    state: State,
    handle: int,
    x: int,
    y: int,
    source: int,
    pitch: int,
    width: int,
    height: int,
    direction: Int32,
    stream: int | None,
) -> None:
    read = _pitched(source, pitch, width, height)
    target = box(copied_array(state, handle, direction, TO_ARRAY), (x, y, 0), (width, height, 1))
    copy_rows(state, target, read, direction, stream=stream)


@runtime_call()
def cudaMemcpy2DFromArray(
    state: State,
    target: int,
    pitch: int,
    handle: int,
    x: int,
    y: int,
    width: int,
    height: int,
    direction: Int32,
) -> None:
    cudaMemcpy2DFromArrayAsync(state, target, pitch, handle, x, y, width, height, direction, None)


@runtime_call()
def cudaMemcpy2DFromArrayAsync(
    state: State,
    target: int,
    pitch: int,
    handle: int,
    x: int,
    y: int,
    width: int,
    height: int,
    direction: Int32,
    stream: int | None,
) -> None:
    written = _pitched(target, pitch, width, height)
    source = box(copied_array(state, handle, direction, FROM_ARRAY), (x, y, 0), (width, height, 1))
    copy_rows(state, written, source, direction, stream=stream)


def _pitched(address: int, pitch: int, width: int, height: int) -> Rows:
    """Rows of ordinary memory. One row needs no pitch, and programs give it 0."""
    if height > 1 and width > pitch:
        raise CallError(INVALID_PITCH, "was given a width that is more than the pitch")
    return Rows(address, pitch if height > 1 else width, width, height)


@runtime_call()
def cudaMemcpy2DArrayToArray(
    state: State,
    target: int,
    target_x: int,
    target_y: int,
    source: int,
    source_x: int,
    source_y: int,
    width: int,
    height: int,
    direction: Int32,
) -> None:
    written = box(
        copied_array(state, target, direction, TO_ARRAY), (target_x, target_y, 0), (width, height, 1)
    )
    read = box(
        copied_array(state, source, direction, FROM_ARRAY), (source_x, source_y, 0), (width, height, 1)
    )
    copy_rows(state, written, read, direction, stream=None)


@runtime_call()
def cudaMemcpyToArray(
    state: State, handle: int, x: int, y: int, source: int, size: int, direction: Int32
) -> None:
    cudaMemcpyToArrayAsync(state, handle, x, y, source, size, direction, None)


@runtime_call()
def cudaMemcpyToArrayAsync(
    state: State, handle: int, x: int, y: int, source: int, size: int, direction: Int32, stream: int | None
) -> None:
    target = _run(copied_array(state, handle, direction, TO_ARRAY), x, y, size)
    copy_rows(state, target, linear(source, size), direction, stream=stream)


@runtime_call()
def cudaMemcpyFromArray(
    state: State, target: int, handle: int, x: int, y: int, size: int, direction: Int32
) -> None:
    cudaMemcpyFromArrayAsync(state, target, handle, x, y, size, direction, None)


@runtime_call()
def cudaMemcpyFromArrayAsync(
    state: State, target: int, handle: int, x: int, y: int, size: int, direction: Int32, stream: int | None
) -> None:
    source = _run(copied_array(state, handle, direction, FROM_ARRAY), x, y, size)
    copy_rows(state, linear(target, size), source, direction, stream=stream)


@runtime_call()
def cudaMemcpyArrayToArray(
    state: State,
    target: int,
    target_x: int,
    target_y: int,
    source: int,
    source_x: int,
    source_y: int,
    size: int,
    direction: Int32,
) -> None:
    written = _run(copied_array(state, target, direction, TO_ARRAY), target_x, target_y, size)
    read = _run(copied_array(state, source, direction, FROM_ARRAY), source_x, source_y, size)
    copy_rows(state, written, read, direction, stream=None)
