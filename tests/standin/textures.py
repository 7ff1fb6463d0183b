"""The driver's functions for CUDA arrays, and for texture and surface objects."""

import ctypes
import re
from dataclasses import dataclass, replace

import numpy as np
from cuda.bindings import driver as cu

from cudabench.emulator import texture_objects
from cudabench.emulator.texture_layout import ADDRESS_MODES, FACES, TextureLayout
from standin import contexts, memory, streams
from standin.arguments import out64
from standin.errors import require

_objects = {}  # the emulator's region for each handle


@dataclass
class Array:
    address: int
    layout: TextureLayout
    flags: int


def _element(format):
    name = cu.CUarray_format(format).name.removeprefix("CU_AD_FORMAT_")
    return {"HALF": "float16", "FLOAT": "float32"}.get(name) or re.sub(
        "(?:(U)N)?SIGNED_", r"\1", name
    ).lower()


def cuArray3DCreate(array: out64, description):
    given = cu.CUDA_ARRAY3D_DESCRIPTOR(_ptr=description)
    cubemap = bool(given.Flags & cu.CUDA_ARRAY3D_CUBEMAP)
    layers = given.Depth // (FACES if cubemap else 1) if given.Flags & cu.CUDA_ARRAY3D_LAYERED else 0
    extent = tuple(filter(None, (given.Width, given.Height, 0 if layers or cubemap else given.Depth)))
    layout = TextureLayout(extent, _element(given.Format), given.NumChannels, layers, cubemap)
    streams.refuse_unsafe_call()
    array(contexts.register(Array(memory.allocate(contexts.current(), layout.size), layout, given.Flags)))


def cuArrayDestroy(array):
    streams.refuse_unsafe_call()
    memory.free(contexts.release(array, Array).address)


def cuMemcpy3DAsync(description, stream):
    """Only whole arrays are copied, to or from rows with no gaps."""
    copy = cu.CUDA_MEMCPY3D(_ptr=description)
    array = contexts.find(int(copy.dstArray) or int(copy.srcArray), Array)
    slices, height, width = array.layout.level_shape()
    assert (copy.Depth, copy.Height, copy.WidthInBytes) == (slices, height, width * array.layout.texel_bytes)
    assert (copy.srcPitch or copy.dstPitch, copy.srcHeight or copy.dstHeight) == (copy.WidthInBytes, height)
    ends = int(copy.dstDevice) or array.address, int(copy.srcDevice) or array.address
    memory.copy(*ends, array.layout.size, streams.find(stream))


def _create(address, layout):
    region = texture_objects.create(memory.emulator().space, address, layout, "an object")
    _objects[region.start] = region
    return region.start


def cuTexObjectCreate(handle: out64, resource, sampling):
    resource = cu.CUDA_RESOURCE_DESC(_ptr=resource)
    if resource.resType == cu.CUresourcetype.CU_RESOURCE_TYPE_LINEAR:
        linear = resource.res.linear
        address = int(linear.devPtr)
        require(address % 512 == 0)
        layout = TextureLayout((1,), _element(linear.format), linear.numChannels, resource="linear")
        layout = replace(layout, extent=(linear.sizeInBytes // layout.texel_bytes,))
    else:
        array = contexts.find(int(resource.res.array.hArray), Array)
        address, layout = array.address, array.layout
    words = np.frombuffer(ctypes.string_at(sampling, 56), np.uint32).tolist()  # of a CUDA_TEXTURE_DESC
    layout = replace(
        layout,
        address=tuple(ADDRESS_MODES[each] for each in words[:3]),
        filter="linear" if words[3] else "point",
        normalized=bool(words[4] & cu.CU_TRSF_NORMALIZED_COORDINATES),
        as_float=not (layout.gives_floats or words[4] & cu.CU_TRSF_READ_AS_INTEGER),
        border=tuple(words[10:]),
    )
    handle(_create(address, layout))


def cuSurfObjectCreate(handle: out64, resource):
    array = contexts.find(int(cu.CUDA_RESOURCE_DESC(_ptr=resource).res.array.hArray), Array)
    require(array.flags & cu.CUDA_ARRAY3D_SURFACE_LDST)
    handle(_create(array.address, replace(array.layout, surface=True)))


def cuTexObjectDestroy(handle):
    """It does not wait, so a kernel that still needs the object faults."""
    require(handle in _objects)
    memory.emulator().space.remove(_objects.pop(handle))


cuSurfObjectDestroy = cuTexObjectDestroy
