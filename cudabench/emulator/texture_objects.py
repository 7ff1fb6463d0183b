"""Making the emulator's texture and surface handles, and explaining the faults in their use."""

from typing import Any, NamedTuple

import numpy as np

from cudabench.display.view import count
from cudabench.emulator.jit.texture_footprint import POSITION_BITS
from cudabench.emulator.jit.texture_handles import DESCRIPTOR, LEVEL_STEPS, SEAL, Problem, Reading
from cudabench.emulator.memory import AddressSpace, Region, view, zeros
from cudabench.emulator.texture_layout import ADDRESS_MODES, TextureLayout
from cudabench.emulator.texture_uses import USES, describe, mismatch, use_of


class _Object(NamedTuple):
    """The `owner` of a handle's region."""

    layout: TextureLayout
    memory: Any  # of its descriptor


def create(space: AddressSpace, texels: int, layout: TextureLayout, name: str) -> Region:
    """Make an object for the texels at this address of the space.

    The handle is the region's `start`, and `space.remove` destroys it.
    """
    host, memory = zeros(DESCRIPTOR.itemsize)
    region = space.add(0, [(name, 0, 0, 0)], host)
    region.owner = _Object(layout, memory)
    descriptor = view(DESCRIPTOR, host)[0]
    descriptor["seal"] = region.start ^ SEAL
    descriptor["uses"] = sum(
        1 << index for index, use in enumerate(USES) if not mismatch(layout, use, allow_punning=True)
    )
    descriptor["start"] = texels
    descriptor["host"] = space.host(texels, 0, 0)[0]
    _set_shape(descriptor, layout)
    _set_sampling(descriptor, layout)
    return region


def _set_shape(descriptor: Any, layout: TextureLayout) -> None:
    dtype = np.dtype(layout.element)
    descriptor["channels"] = layout.channels
    descriptor["channel_bytes"] = dtype.itemsize
    descriptor["texel_bytes"] = layout.texel_bytes
    descriptor["signed"] = dtype.kind == "i"
    descriptor["pitch"] = layout.pitch
    descriptor["extent"] = (*layout.extent, 1, 1)[:3]
    descriptor["layers"] = (
        layout.level_shape()[0] if layout.surface and layout.cubemap else max(layout.layers, 1)
    )
    descriptor["levels"] = layout.levels
    descriptor["level_offsets"][: layout.levels] = [
        layout.level_offset(each) for each in range(layout.levels)
    ]
    width, height, depth = layout.array_extent
    if layout.geometry == "a1d":
        descriptor["queried"] = width, layout.layers, 0
    elif layout.surface or layout.resource == "linear":
        descriptor["queried"] = width, height, depth
    else:
        descriptor["queried"] = width, max(height, 1), layout.layers if layout.cubemap else depth


def _set_sampling(descriptor: Any, layout: TextureLayout) -> None:
    floats = {"float32": Reading.FLOAT, "float16": Reading.HALF}
    descriptor["reading"] = floats.get(
        layout.element, Reading.NORMALIZED if layout.as_float else Reading.BITS
    )
    descriptor["linear"] = layout.filter == "linear"
    normalized = layout.normalized or layout.cubemap or layout.levels > 1
    descriptor["normalized"] = normalized
    # Only normalised coordinates can wrap or mirror.
    modes = [each if normalized or each == "border" else "clamp" for each in layout.address]
    descriptor["address_modes"] = [ADDRESS_MODES.index(each) for each in modes]
    descriptor["coordinate_bits"] = _coordinate_bits(layout) if normalized else POSITION_BITS
    descriptor["level_linear"] = layout.level_filter == "linear" and layout.levels > 1
    descriptor["level_bias"] = _in_steps(layout.level_bias, -16, 16) % 2**64
    descriptor["first_level"], descriptor["last_level"] = (
        _in_steps(each, 0, layout.levels - 1) for each in layout.level_range
    )
    border = _border_texel(layout)
    descriptor["border"].view(np.uint8)[: len(border)] = list(border)


def _coordinate_bits(layout: TextureLayout) -> tuple[int, int, int]:
    """The fractional bits that a GPU keeps of each normalised coordinate. A large texture gets more."""
    width, height, depth = (*layout.extent, 1, 1)[:3]
    is_deep = depth > 2**11
    longest = max(width, height)
    in_plane = 23 if longest > 2**16 else 22 if longest > 2**13 or is_deep else 21
    return in_plane, in_plane, 22 if is_deep else 21


def _in_steps(level: float, lowest: int, highest: int) -> int:
    return int(np.clip(np.nan_to_num(level), lowest, highest) * LEVEL_STEPS)


def _border_texel(layout: TextureLayout) -> bytes:
    """The border colour in the texture's own type, to which a GPU converts it."""
    bits = np.array(layout.border[: layout.channels], np.uint32)
    colour = np.nan_to_num(bits.view(np.float32).astype(np.float64))
    if layout.element == "float16":  # towards zero
        nearest = colour.clip(-65504, 65504).astype(np.float16)
        return bytes(np.where(abs(nearest) > abs(colour), np.nextafter(nearest, np.float16(0)), nearest))
    if layout.element == "float32" or not layout.as_float:
        return bytes(bits.astype(f"u{np.dtype(layout.element).itemsize}"))
    limits = np.iinfo(layout.element)
    steps = 16 * (limits.max + 1)
    scaled = np.trunc(colour.clip(-1 if limits.min else 0, 1) * steps) / steps * limits.max
    return bytes((np.sign(scaled) * np.ceil(abs(scaled) - 0.5)).astype(layout.element))  # ties towards zero


def explain(space: AddressSpace, opcode: str, handle: int, warp: Any) -> tuple[str, str]:
    """The kind of a Fault.TEXTURE, and what the thread did."""
    problem, x, y, z, size = warp["scratch"][:5].view(np.int64).tolist()
    use = use_of(opcode)
    assert use
    kind = "surface" if use.surface else "texture"
    region = space.around(handle)
    if problem == Problem.HANDLE:
        if region and region.freed and region.start == handle and not region.size:
            return (
                "out-of-bounds",
                f"used {region.name}, which has been destroyed or belongs to an earlier launch",
            )
        source = f"cudabench.{kind.title()}(array), or an object from cudaCreate{kind.title()}Object"
        return (
            "out-of-bounds",
            f"used {handle:#x} with {use.function}, and it is no {kind} object. Pass {source}",
        )
    assert region
    layout: TextureLayout = region.owner.layout
    if problem == Problem.MISMATCH:
        return "other", f"used {region.name} {mismatch(layout, use)}"
    if problem == Problem.FREED:
        return (
            "out-of-bounds",
            f"used {region.name}, whose texels have been freed. Free them after its last use",
        )
    verb = {"suld": "read", "sust": "wrote"}.get(opcode[:4], "updated")
    place = f"x = {x}" + (f", y = {y}" if len(layout.extent) > 1 else "")
    if len(layout.extent) > 2 or layout.layers or layout.cubemap:
        place += f", {'z' if len(layout.extent) > 2 else 'layer'} = {z}"
    what = f"{verb} {count(size, 'byte')} at {place} of {region.name}"
    if problem == Problem.MISALIGNED:
        return "misaligned", f"{what}. A surface's x counts bytes: multiply it by {size}"
    what += f", which is {describe(layout)} of {count(layout.texel_bytes, 'byte')}"
    return (
        "out-of-bounds",
        f"{what}. Guard the access, or pass cudaBoundaryModeZero. A surface's x counts bytes",
    )
