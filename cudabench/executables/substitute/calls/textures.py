"""The calls that create, describe and destroy texture and surface objects."""

import struct
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from cudabench.emulator import texture_objects
from cudabench.emulator.memory import Region
from cudabench.emulator.texture_layout import ADDRESS_MODES, MAX_LINEAR_TEXELS, TextureLayout, size_problem
from cudabench.errors import UnavailableError
from cudabench.executables.substitute.codes import (
    INVALID_VALUE,
    CallError,
    check_device,
    check_not_null,
)
from cudabench.executables.substitute.cuda_arrays import find_array, read_channel_format
from cudabench.executables.substitute.registry import Int32, runtime_call
from cudabench.executables.substitute.state import State

_INVALID_FILTER_SETTING = 26
_INVALID_NORM_SETTING = 27
_ARRAY, _MIPMAPPED_ARRAY, _LINEAR, _PITCH_2D = range(4)  # cudaResourceType
_RESOURCE = struct.Struct("<I4xQ24x3Q")  # cudaResourceDesc: the type, an array or a pointer, and the sizes
_FORMAT_OFFSET = 16  # in that struct
_SAMPLING = struct.Struct("<3I3I4I3I3f2I")  # cudaTextureDesc
_ALIGNMENT = 512  # cudaDeviceProp.textureAlignment
_PITCH_ALIGNMENT = 32


class _Object(NamedTuple):
    """A texture or a surface, with the structs that it was made from."""

    region: Region
    resource: bytes
    sampling: bytes | None  # None for a surface


@dataclass
class _Objects:
    by_handle: dict[int, _Object] = field(default_factory=dict)
    created: int = 0


@runtime_call()
def cudaCreateTextureObject(state: State, result: int, resource: int, sampling: int, view: int) -> None:
    check_not_null(result, resource, sampling)
    if view:
        raise _lacks("a cudaResourceViewDesc")
    described = state.channel.read(resource, _RESOURCE.size)
    address, layout = _texels(state, described, resource + _FORMAT_OFFSET)
    options = state.channel.read(sampling, _SAMPLING.size)
    state.channel.pack("Q", result, _create(state, address, _sampled(layout, options), described, options))


@runtime_call()
def cudaCreateSurfaceObject(state: State, result: int, resource: int) -> None:
    check_not_null(result, resource)
    described = state.channel.read(resource, _RESOURCE.size)
    kind, handle, *_ = _RESOURCE.unpack(described)
    if kind != _ARRAY:
        raise CallError(INVALID_VALUE, "needs a resource of type cudaResourceTypeArray")
    array = find_array(state, handle)
    state.channel.pack(
        "Q", result, _create(state, array.address, replace(array.layout, surface=True), described, None)
    )


def _create(
    state: State, address: int, layout: TextureLayout, resource: bytes, sampling: bytes | None
) -> int:
    objects = state.family(_Objects)
    objects.created += 1
    name = f"{'surface' if layout.surface else 'texture'} object {objects.created}"
    region = texture_objects.create(state.emulator.space, address, layout, name)
    objects.by_handle[region.start] = _Object(region, resource, sampling)
    return region.start


def _texels(state: State, resource: bytes, format: int) -> tuple[int, TextureLayout]:
    """The address and the shape of the texels that a cudaResourceDesc names."""
    kind, address, width, height, pitch = _RESOURCE.unpack(resource)
    if kind in (_ARRAY, _MIPMAPPED_ARRAY):
        array = find_array(state, address, mipmapped=kind == _MIPMAPPED_ARRAY)
        return array.address, array.layout
    if kind not in (_LINEAR, _PITCH_2D):
        raise CallError(INVALID_VALUE, "was given a resType that is no cudaResourceType")
    element, channels = read_channel_format(state, format)
    layout = TextureLayout((width, height), element, channels, resource="pitched", pitch=pitch)
    allocation = state.memory.around(address)
    if not allocation:
        raise CallError(INVALID_VALUE, "needs a device pointer that has not been freed")
    if address % _ALIGNMENT:
        raise CallError(INVALID_VALUE, f"needs a pointer that is a multiple of {_ALIGNMENT}")
    room = allocation.region.start + allocation.region.size - address
    if kind == _LINEAR:
        # A GPU takes a size that is too large. Here what lies beyond the allocation reads as zero.
        layout = TextureLayout(
            (min(width, room) // layout.texel_bytes,), element, channels, resource="linear"
        )
    elif pitch % _PITCH_ALIGNMENT or not pitch:
        raise CallError(INVALID_VALUE, f"needs a pitch that is a multiple of {_PITCH_ALIGNMENT}")
    elif not (width and height) or layout.size > room:
        raise CallError(INVALID_VALUE, f"was given a size of zero, or more than the {room:,} bytes allocated")
    if problem := size_problem(layout):
        raise CallError(INVALID_VALUE, f"was asked for a texture that {problem}")
    return address, layout


def _sampled(layout: TextureLayout, sampling: bytes) -> TextureLayout:
    """A layout with the options of a cudaTextureDesc."""
    words = _SAMPLING.unpack(sampling)
    filter, read_mode, srgb = words[3:6]
    normalized, _anisotropy, level_filter, bias, first_level, last_level, _, seamless = words[10:]
    is_float = layout.element.startswith("float")
    if max(words[:3]) >= len(ADDRESS_MODES) or max(filter, read_mode, level_filter) > 1:
        raise CallError(INVALID_VALUE, "was given an unknown mode. Set the cudaTextureDesc to zeros first")
    if read_mode and (is_float or "32" in layout.element):
        raise CallError(
            _INVALID_NORM_SETTING, "can use cudaReadModeNormalizedFloat only for 8-bit and 16-bit integers"
        )
    if filter and not (is_float or read_mode):
        raise CallError(_INVALID_FILTER_SETTING, "cannot filter integers without cudaReadModeNormalizedFloat")
    if srgb and read_mode and layout.element == "uint8":
        raise _lacks("sRGB")
    if seamless and layout.cubemap and filter:
        raise _lacks("seamless cubemaps")
    along_x, along_y, along_z = (ADDRESS_MODES[each] for each in words[:3])
    return replace(
        layout,
        filter="linear" if filter else "point",
        address=(along_x, along_y, along_z),
        normalized=bool(normalized),
        as_float=bool(read_mode),
        border=words[6:10],
        level_filter="linear" if level_filter else "point",
        level_bias=bias,
        level_range=(first_level, last_level),
    )


def _lacks(feature: str) -> UnavailableError:
    return UnavailableError(
        f"The cpu path's textures lack {feature}, so the program was ended. It needs a GPU."
    )


def _find(state: State, handle: int) -> _Object:
    if handle not in (objects := state.family(_Objects).by_handle):
        raise CallError(INVALID_VALUE, "was given an object that was never created, or that is destroyed")
    return objects[handle]


@runtime_call("cudaDestroySurfaceObject")
def cudaDestroyTextureObject(state: State, handle: int) -> None:
    if handle:
        region = _find(state, handle).region
        del state.family(_Objects).by_handle[handle]
        state.wait_for(None)
        state.emulator.space.remove(region)


@runtime_call("cudaGetSurfaceObjectResourceDesc")
def cudaGetTextureObjectResourceDesc(state: State, result: int, handle: int) -> None:
    check_not_null(result)
    state.channel.write(result, _find(state, handle).resource)


@runtime_call()
def cudaGetTextureObjectTextureDesc(state: State, result: int, handle: int) -> None:
    check_not_null(result)
    sampling = _find(state, handle).sampling
    if not sampling:
        raise CallError(INVALID_VALUE, "was given a surface")
    state.channel.write(result, sampling)


@runtime_call()
def cudaDeviceGetTexture1DLinearMaxWidth(state: State, result: int, format: int, device: Int32) -> None:
    check_not_null(result)
    check_device(device)
    read_channel_format(state, format)
    state.channel.pack("Q", result, MAX_LINEAR_TEXELS)
