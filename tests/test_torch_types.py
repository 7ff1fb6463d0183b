"""Kernels of PyTorch extensions that use its types in device code, with no PyTorch installed."""

import numpy as np
import pytest

import cudabench

pytestmark = pytest.mark.slow

SOURCE = """
#include <torch/extension.h>
#include <ATen/AccumulateType.h>

template <typename scalar_t>
__global__ void row_sums(const torch::PackedTensorAccessor32<scalar_t, 2, torch::RestrictPtrTraits> x,
                         at::PackedTensorAccessor64<scalar_t, 1> sums, scalar_t scale, scalar_t* total) {
    CUDA_KERNEL_LOOP(row, x.size(0)) {
        at::acc_type<scalar_t, true> sum = 0;
        auto values = x[row];
        for (int i = 0; i < values.size(0); i++) sum += values[i] > 0 ? values[i] * scale : -values[i];
        sums[row] = sum;
        sums[row] += 0.5f * scale + exp(scale - scale);
        gpuAtomicAdd(total, sums[row]);
    }
}

__global__ void swap(at::Half* x) { x[threadIdx.x] = WARP_SHFL_XOR(x[threadIdx.x], 1); }

torch::Tensor forward(torch::Tensor x) {
    auto sums = torch::zeros({x.size(0)}, x.options());
    return sums;
}
"""


@pytest.fixture(scope="module")
def program():
    return cudabench.compile(
        SOURCE, templates=["row_sums<float>", "row_sums<at::Half>", "row_sums<c10::BFloat16>"]
    )


@pytest.mark.parametrize(("name", "dtype"), [("float", "f4"), ("at::Half", "f2")])
def test_an_accessor_takes_an_array_with_its_strides(program, path, name, dtype):
    x = np.arange(-4, 8, dtype=dtype).reshape(4, 3).T
    sums = np.zeros(3, dtype)
    total = np.zeros(1, dtype)
    program[f"row_sums<{name}>"][1, 2](x, sums, 2, total, path=path)
    assert sums.tolist() == (np.where(x > 0, 2 * x, -x).sum(1) + 2).tolist() and total[0] == sums.sum()


def test_a_shuffle(program, path):
    x = np.arange(32, dtype="f2")
    program["swap"][1, 32](x, path=path)
    assert x.tolist() == [lane ^ 1 for lane in range(32)]


def test_an_array_of_another_rank_is_refused(program):
    x = np.zeros(3, "f4")
    with pytest.raises(cudabench.ArgumentError, match="x "):
        program["row_sums<float>"][1, 1](x, x, 1, x, path="cpu")
