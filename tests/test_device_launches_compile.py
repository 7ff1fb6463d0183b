"""Compiling kernels that launch kernels, with no flag, and running them."""

import numpy as np
import pytest

import cudabench
from cudabench import toolkit
from cudabench.compiler import jitlink

SOURCE = """
__global__ void fill(int* x, int value) { x[threadIdx.x] = value + threadIdx.x; }
__global__ void total(const int* x, int n, int* sum) { for (int i = 0; i < n; i++) *sum += x[i]; }
__global__ void parent(int* x, int* sum) {
    fill<<<1, 4>>>(x + 4 * threadIdx.x, 10 * threadIdx.x);
    __syncthreads();
    if (threadIdx.x == 0) total<<<1, 1, 0, cudaStreamTailLaunch>>>(x, 4 * blockDim.x, sum);
}
"""


@pytest.mark.skipif(not jitlink.libraries()[1], reason="CUDA 12.8 has no cudadevrt")
def test_it_is_linked_with_the_device_runtime():
    program = cudabench.compile(SOURCE)
    assert set(program.kernels) == {"fill", "total", "parent"}
    assert b"cuda_device_runtime" in program.artifact("cubin").data
    assert program["parent"].resources.registers > 0 and program.diagnostics == ()
    assert cudabench.compile(SOURCE).cached


@pytest.mark.gpu
@pytest.mark.hardware("the stand-in runs no library code")
@pytest.mark.parametrize("arch", [None, "compute_75"])
def test_children_run_on_a_gpu(gpu_path, arch):
    x = np.zeros(8, "i4")
    total = np.zeros(1, "i4")
    cudabench.compile(SOURCE, arch=arch)["parent"][1, 2](x, total, path=gpu_path)
    assert x.tolist() == [0, 1, 2, 3, 10, 11, 12, 13] and total[0] == 52


def test_another_error_is_not_hidden_behind_the_launch():
    with pytest.raises(cudabench.CompileError) as caught:
        cudabench.compile(SOURCE + "__global__ void broken() { nope; }")
    assert [each.message for each in caught.value.diagnostics] == ['identifier "nope" is undefined']


def test_the_device_runtime_has_nvccs_overloads_beside_host_code():
    source = """
    #include <cuda_runtime.h>
    __global__ void k(int* x) {
        int* copy;
        cudaMalloc(&copy, 4);
        cudaMemcpyAsync(copy, x, 4, cudaMemcpyDeviceToDevice);
    }
    int main() { int* x; cudaMalloc(&x, 4); k<<<1, 1>>>(x); cudaDeviceSynchronize(); }
    """
    assert "__cudaCDP2MemcpyAsync" in cudabench.compile(source).ptx


def test_without_the_device_runtime_only_the_cpu_can_run_it(monkeypatch):
    monkeypatch.setattr(toolkit, "find_device_runtime", lambda linker: None)
    program = cudabench.compile(SOURCE)
    assert "needs the cudadevrt library" in program.diagnostics[0].message
    total = np.zeros(1, "i4")
    program["parent"][1, 2](np.zeros(8, "i4"), total, path="cpu")
    assert total[0] == 52
    with pytest.raises(cudabench.UnavailableError, match="pip install"):
        jitlink.assemble(program.ptx, "sm_75")
