"""Running a case on the emulator itself, which takes every layout, and not only those of `Texture`."""

import struct

import numpy as np

from cudabench.devices.config import LaunchConfig
from cudabench.emulator import texture_objects
from texture_unit.kernels import kernel_name


def run(emulator, module, case):
    """Give four words for each thread, or after a store the surface's bytes."""
    count = len(case.inputs)
    texels = case.texels.copy()
    out = np.zeros((count, 4), np.uint32)
    space = emulator.space
    regions = [
        space.add(each.nbytes, [("an array", 0, each.nbytes, 0)], each.ctypes.data)
        for each in (texels, case.inputs, out)
    ]
    regions.append(texture_objects.create(space, regions[0].start, case.layout, case.name))
    parameters = struct.pack("<3Qi", regions[3].start, regions[1].start, regions[2].start, count)
    config = LaunchConfig((-(-count // 128), 1, 1), (128, 1, 1))
    emulator.launch(emulator.kernel(module, kernel_name(case.opcode)), config, parameters, resident_blocks=1)
    for region in regions:
        space.remove(region)
    return texels if case.opcode.startswith(("sust", "sured")) else out
