"""The emulator's texture and surface instructions give the bits that a GPU gave."""

import ctypes
from pathlib import Path

import numpy as np
import pytest
from texture_unit import on_cpu
from texture_unit.cases import FAMILIES
from texture_unit.kernels import source

import cudabench
from cudabench.emulator.executor import Emulator
from cudabench.emulator.texture_layout import ADDRESS_MODES

RECORDING = Path(__file__).parent / "texture_unit" / "recording.npz"
SLOW = "addressing", "mipmaps", "surfaces"  # they compile many forms of instruction
# The level of detail that gradients give is the only result that may differ. On a cubemap it differs by more
# where a gradient reaches beyond the face.
LEVEL_TOLERANCE = 1 / 256
ACROSS_FACES = 0.5


@pytest.mark.parametrize(
    "family", [pytest.param(each, marks=[pytest.mark.slow] if each in SLOW else []) for each in FAMILIES]
)
def test_the_results_are_those_of_a_gpu(family):
    cases = list(FAMILIES[family]())
    progress = ctypes.c_uint64()
    emulator = Emulator(ctypes.addressof(progress))
    module = emulator.load(cudabench.compile(source(case.opcode for case in cases)).ptx)
    recorded = np.load(RECORDING)[family].tobytes()
    wrong = []
    for case in cases:
        found = on_cpu.run(emulator, module, case).tobytes()
        expected, recorded = recorded[: len(found)], recorded[len(found) :]
        if ".grad." in case.opcode:
            errors = abs(np.frombuffer(found, np.float32) - np.frombuffer(expected, np.float32))[::4]
            share_within = 0.75 if case.layout.cubemap else 1
            is_right = (errors <= LEVEL_TOLERANCE).mean() >= share_within and errors.max() <= ACROSS_FACES
        else:
            is_right = found == expected
        if not is_right:
            wrong.append(case.name)
    assert not wrong
    assert not recorded


@pytest.mark.parametrize("filter", ["point", "linear"])
@pytest.mark.parametrize("address", ADDRESS_MODES)
def test_a_whole_warp_gives_what_its_lanes_give_one_by_one(filter, address):
    """A whole warp that falls on single texels takes a shorter route, which the recording seldom does."""
    kernel = cudabench.compile(
        """__global__ void fetch(cudaTextureObject_t t, float2* out, int shift) {
            int x = blockIdx.x * blockDim.x + threadIdx.x, y = blockIdx.y;
            out[y * 64 + x] = tex2D<float2>(t, (x + shift + 0.5f) / 64, (y + shift + 0.5f) / 4);
        }"""
    )["fetch"]
    bits = np.random.default_rng(0).integers(0, 2**32, (4, 64, 2), np.uint32)
    bits[:, ::3] &= 0x807FFFFF  # subnormals
    bits[:, ::5] |= 0x7F800000  # NaNs
    texture = cudabench.Texture(bits.view(np.float32), filter, address, normalized=True)
    for shift in (0, -1, 2):
        found = np.zeros((2, 4, 64, 2), np.float32)
        for out, threads in zip(found, (32, 16), strict=True):
            kernel[(64 // threads, 4), threads](texture, out, shift, path="cpu")
        assert found[0].view(np.uint32).any()
        assert found[0].tobytes() == found[1].tobytes()
