"""Occupancy on every target, against NVIDIA's own calculator in cuda_occupancy.h."""

import itertools
import shutil
import subprocess

import pytest

import cudabench
from cudabench.compiler.targets import Target
from cudabench.devices import limits

CALCULATOR = r"""
#include <cstdio>
#include <cuda_occupancy.h>
int main() {
    cudaOccDeviceProp card;
    cudaOccFuncAttributes kernel;
    int capability, threads;
    size_t dynamic;
    while (scanf("%d %d %zu %zu %zu %d %d %d %zu", &capability, &card.maxThreadsPerMultiprocessor,
                 &card.sharedMemPerMultiprocessor, &card.sharedMemPerBlockOptin,
                 &card.reservedSharedMemPerBlock, &kernel.numRegs, &kernel.numBlockBarriers,
                 &threads, &dynamic) == 9) {
        card.computeMajor = capability / 10, card.computeMinor = capability % 10;
        card.maxThreadsPerBlock = kernel.maxThreadsPerBlock = 1024;
        card.regsPerBlock = card.regsPerMultiprocessor = 65536;
        card.warpSize = 32, card.numSms = 1, card.sharedMemPerBlock = 49152;
        kernel.shmemLimitConfig = FUNC_SHMEM_LIMIT_OPTIN, kernel.maxDynamicSharedSizeBytes = dynamic;
        cudaOccDeviceState state;
        cudaOccResult result;
        bool failed =
            cudaOccMaxActiveBlocksPerMultiprocessor(&result, &card, &kernel, &state, threads, dynamic);
        printf("%d\n", failed ? -1 : result.activeBlocksPerMultiprocessor);
    }
}
"""
BARRIERS = (0, 1, 2, 3, 16)
SOURCE = "".join(
    f'__global__ void with_{n}() {{ asm volatile("{f"bar.sync {n - 1}, 32;" if n else ""}"); }}\n'
    for n in BARRIERS
)
HUNGRY = """__global__ void hungry(float* x) {
    float kept[70];
    for (int i = 0; i < 70; ++i) kept[i] = x[i];
    __syncthreads();
    for (int i = 0; i < 70; ++i) x[i] = kept[69 - i];
}"""


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("g++"), reason="the calculator is a C++ header, and there is no g++")
def test_every_target_agrees_with_nvidias_calculator(tmp_path):
    probe = cudabench.probe()
    includes = [f"-I{folder}" for folder in probe.headers.folders]
    command = ["g++", "-x", "c++", "-", *includes, "-o", tmp_path / "calculator"]
    subprocess.run(command, input=CALCULATOR, text=True, check=True)
    ours, questions = {}, []
    for arch in probe.nvrtc.targets:
        capability = int(arch[3:])
        if capability < 75:
            continue  # older cards have rules of their own, such as a partitioned cache
        card = limits.architecture(Target(capability))
        program = cudabench.compile(SOURCE + HUNGRY, arch=arch)
        for name, barriers in [*((f"with_{n}", n) for n in BARRIERS), ("hungry", 1)]:
            for threads, shared in itertools.product((32, 64, 75, 256, 1024), (0, 5000, 40_000, 60_000)):
                found = program[name].occupancy(threads, shared)
                ours[arch, name, threads, shared] = found.blocks
                of_card = (
                    capability,
                    32 * found.max_warps,
                    card.shared,
                    card.shared_per_block,
                    card.shared_reserved,
                )
                questions.append((*of_card, program[name].resources.registers, barriers, threads, shared))
    asked = "\n".join(" ".join(map(str, each)) for each in questions)
    answers = subprocess.run([tmp_path / "calculator"], input=asked, text=True, capture_output=True).stdout
    assert ours == dict(zip(ours, map(int, answers.split()), strict=True))


def test_barriers_can_be_the_limit():
    found = cudabench.compile(SOURCE, arch="sm_90")["with_16"].occupancy(64)
    assert (found.blocks, found.limited_by) == (4, "barriers")
