"""The calls that allocate, describe and free CUDA arrays."""

from dataclasses import replace

from cudabench.emulator.texture_layout import FACES, TextureLayout, size_problem
from cudabench.executables.substitute.allocations import MemoryType
from cudabench.executables.substitute.codes import INVALID_VALUE, CallError, check_not_null
from cudabench.executables.substitute.cuda_arrays import (
    CUBEMAP,
    LAYERED,
    SURFACE_LOAD_STORE,
    TEXTURE_GATHER,
    CudaArray,
    CudaArrays,
    channel_format,
    find_array,
    read_channel_format,
)
from cudabench.executables.substitute.registry import Int32, runtime_call
from cudabench.executables.substitute.state import State


@runtime_call()
def cudaMallocArray(state: State, result: int, format: int, width: int, height: int, flags: Int32) -> None:
    if flags & (LAYERED | CUBEMAP):
        raise CallError(INVALID_VALUE, "cannot make layers or cubemaps, as cudaMalloc3DArray does")
    cudaMalloc3DArray(state, result, format, width, height, 0, flags)


@runtime_call()
def cudaMalloc3DArray(
    state: State, result: int, format: int, width: int, height: int, depth: int, flags: Int32
) -> None:
    check_not_null(result)
    array = _allocate(state, _layout(state, format, (width, height, depth), flags), flags)
    state.channel.pack("Q", result, state.family(CudaArrays).add(array))


@runtime_call()
def cudaMallocMipmappedArray(
    state: State, result: int, format: int, width: int, height: int, depth: int, levels: Int32, flags: Int32
) -> None:
    check_not_null(result)
    layout = _layout(state, format, (width, height, depth), flags)
    layout = replace(layout, levels=min(max(levels, 1), max(layout.extent).bit_length()))
    mipmapped = _allocate(state, layout, flags)
    arrays = state.family(CudaArrays)
    for level in range(layout.levels):
        own = replace(layout, extent=tuple(max(size >> level, 1) for size in layout.extent), levels=1)
        address = mipmapped.address + layout.level_offset(level)
        mipmapped.levels.append(arrays.add(CudaArray(address, own, flags, is_level=True)))
    state.channel.pack("Q", result, arrays.add(mipmapped))


def _layout(state: State, format: int, extent: tuple[int, int, int], flags: int) -> TextureLayout:
    """The shape that a cudaExtent means under these flags."""
    element, channels = read_channel_format(state, format)
    width, height, depth = extent
    has_slices = flags & (LAYERED | CUBEMAP)
    if flags & ~(LAYERED | SURFACE_LOAD_STORE | CUBEMAP | TEXTURE_GATHER):
        raise CallError(INVALID_VALUE, "was given a flag that is unknown, or that the cpu path lacks")
    if not width or (not depth if has_slices else depth and not height):
        raise CallError(INVALID_VALUE, f"was given an extent of {width} × {height} × {depth}")
    layers = depth if flags & LAYERED else 0
    if flags & CUBEMAP:
        layers //= FACES
        if width != height or depth != FACES * max(layers, 1):
            raise CallError(
                INVALID_VALUE, "needs square faces for a cubemap, and a depth of 6 for each layer"
            )
    sizes = tuple(filter(None, extent[:2] if has_slices else extent))
    layout = TextureLayout(sizes, element, channels, layers, cubemap=bool(flags & CUBEMAP))
    if flags & TEXTURE_GATHER and layout.geometry != "2d":
        raise CallError(INVALID_VALUE, "can use cudaArrayTextureGather only for a 2-D array")
    if problem := size_problem(replace(layout, surface=bool(flags & SURFACE_LOAD_STORE))):
        raise CallError(INVALID_VALUE, f"was asked for an array that {problem}")
    return layout


def _allocate(state: State, layout: TextureLayout, flags: int) -> CudaArray:
    arrays = state.family(CudaArrays)
    arrays.allocated += 1
    address = state.memory.allocate(layout.size, MemoryType.DEVICE)
    allocation = state.memory.around(address)
    assert allocation
    allocation.region.parts = [(f"CUDA array {arrays.allocated}", 0, layout.size, layout.texel_bytes)]
    return CudaArray(address, layout, flags)


@runtime_call()
def cudaGetMipmappedArrayLevel(state: State, result: int, handle: int, level: Int32) -> None:
    check_not_null(result)
    levels = find_array(state, handle, mipmapped=True).levels
    if level >= len(levels):
        raise CallError(INVALID_VALUE, f"was asked for level {level} of an array that has {len(levels)}")
    state.channel.pack("Q", result, levels[level])


@runtime_call()
def cudaFreeArray(state: State, handle: int) -> None:
    # A level goes with its mipmapped array.
    if handle and not (array := find_array(state, handle)).is_level:
        _free(state, handle, array)


@runtime_call()
def cudaFreeMipmappedArray(state: State, handle: int) -> None:
    if handle:
        _free(state, handle, find_array(state, handle, mipmapped=True))


def _free(state: State, handle: int, array: CudaArray) -> None:
    for each in (handle, *array.levels):
        del state.family(CudaArrays).by_handle[each]
    state.wait_for(None)
    state.memory.free(array.address, (MemoryType.DEVICE,))


@runtime_call()
def cudaGetChannelDesc(state: State, result: int, handle: int) -> None:
    check_not_null(result)
    cudaArrayGetInfo(state, result, 0, 0, handle)


@runtime_call()
def cudaArrayGetInfo(state: State, format: int, extent: int, flags: int, handle: int) -> None:
    array = find_array(state, handle)
    if format:
        state.channel.write(format, channel_format(array.layout))
    if extent:
        state.channel.pack("3Q", extent, *array.layout.array_extent)
    if flags:
        state.channel.pack("I", flags, array.flags)
