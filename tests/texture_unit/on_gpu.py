"""Running a case on a GPU, with objects that are made by CUDA's runtime API and not by cudabench."""

import numpy as np
from cuda.bindings import runtime as rt

import cudabench
from texture_unit.kernels import kernel_name

_ADDRESS_MODES = ["wrap", "clamp", "mirror", "border"]
_DEVICE_TO_DEVICE = rt.cudaMemcpyKind.cudaMemcpyDeviceToDevice


def _call(function, *arguments):
    status, *results = function(*arguments)
    if status:
        raise RuntimeError(f"{function.__name__}: {status.name}")
    return results[0] if results else None


def _format(layout, made):
    bits = 8 * np.dtype(layout.element).itemsize
    made.x, made.y, made.z, made.w = (bits if each < layout.channels else 0 for each in range(4))
    made.f = rt.cudaChannelFormatKind("iuf".index(layout.element[0]))
    return made


def _copy(layout, level, array, memory, to_array):
    slices, height, width = layout.level_shape(level)
    copy = rt.cudaMemcpy3DParms()
    side = copy.srcPtr if to_array else copy.dstPtr
    side.ptr = memory + layout.level_offset(level)
    side.pitch, side.xsize, side.ysize = width * layout.texel_bytes, width, height
    setattr(copy, "dstArray" if to_array else "srcArray", array)
    copy.extent.width, copy.extent.height, copy.extent.depth = width, height, slices
    copy.kind = _DEVICE_TO_DEVICE
    _call(rt.cudaMemcpy3D, copy)


def _resource(layout, memory):
    resource = rt.cudaResourceDesc()
    if layout.resource == "linear":
        resource.resType = rt.cudaResourceType.cudaResourceTypeLinear
        resource.res.linear.devPtr = memory
        resource.res.linear.sizeInBytes = layout.size
        _format(layout, resource.res.linear.desc)
        return resource
    if layout.resource == "pitched":
        resource.resType = rt.cudaResourceType.cudaResourceTypePitch2D
        pitched = resource.res.pitch2D
        pitched.devPtr, pitched.pitchInBytes = memory, layout.pitch
        pitched.width, pitched.height = layout.extent
        _format(layout, pitched.desc)
        return resource
    extent = rt.cudaExtent()
    extent.width, extent.height, extent.depth = (*layout.extent, 0, 0)[:3]
    if layout.layers or layout.cubemap:
        extent.depth = layout.level_shape()[0]
    flags = bool(layout.layers) | 2 * layout.surface | 4 * layout.cubemap
    channels = _format(layout, rt.cudaChannelFormatDesc())
    if layout.levels == 1:
        resource.resType = rt.cudaResourceType.cudaResourceTypeArray
        resource.res.array.array = array = _call(rt.cudaMalloc3DArray, channels, extent, flags)
        _copy(layout, 0, array, memory, to_array=True)
        return resource
    resource.resType = rt.cudaResourceType.cudaResourceTypeMipmappedArray
    mipmap = _call(rt.cudaMallocMipmappedArray, channels, extent, layout.levels, flags)
    resource.res.mipmap.mipmap = mipmap
    for level in range(layout.levels):
        _copy(layout, level, _call(rt.cudaGetMipmappedArrayLevel, mipmap, level), memory, to_array=True)
    return resource


def _sampling(layout):
    sampling = rt.cudaTextureDesc()
    sampling.addressMode = [rt.cudaTextureAddressMode(_ADDRESS_MODES.index(each)) for each in layout.address]
    sampling.filterMode = rt.cudaTextureFilterMode(layout.filter == "linear")
    sampling.readMode = rt.cudaTextureReadMode(layout.as_float)
    sampling.borderColor = np.array(layout.border, np.uint32).view(np.float32).tolist()
    sampling.normalizedCoords = layout.normalized
    sampling.mipmapFilterMode = rt.cudaTextureFilterMode(layout.level_filter == "linear")
    sampling.mipmapLevelBias = layout.level_bias
    sampling.minMipmapLevelClamp, sampling.maxMipmapLevelClamp = layout.level_range
    return sampling


def run(program, case):
    """Give four words for each thread, or after a store the surface's bytes."""
    layout = case.layout
    texels = cudabench.to_device(case.texels)
    memory = texels.__cuda_array_interface__["data"][0]
    cudabench.synchronize()
    resource = _resource(layout, memory)
    if layout.surface:
        handle = _call(rt.cudaCreateSurfaceObject, resource)
    else:
        handle = _call(rt.cudaCreateTextureObject, resource, _sampling(layout), None)
    count = len(case.inputs)
    out = cudabench.to_device(np.zeros((count, 4), np.uint32))
    launch = program[kernel_name(case.opcode)][-(-count // 128), 128]
    launch(np.uint64(int(handle)), cudabench.to_device(case.inputs), out, count)
    _call(rt.cudaDeviceSynchronize)
    if case.opcode.startswith(("sust", "sured")):
        _copy(layout, 0, resource.res.array.array, memory, to_array=False)
        _call(rt.cudaDeviceSynchronize)
        return texels.numpy()
    return out.numpy()
