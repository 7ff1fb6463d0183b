"""Programs, kernels and launches can be sent to other processes."""

import pickle

import numpy as np
import pytest
from support import python

import cudabench

SOURCE = """
__device__ int base;
__global__ void fill(int* x) { *x = base; }
template <int N> __global__ void add(int* x) { *x += base * N; }
"""


def test_a_kernel_an_instance_and_a_launch_run_in_another_process(tmp_path):
    program = cudabench.compile(SOURCE)
    program.globals["base"] = 5
    launch = program["fill"][1, 1]
    for _ in range(3):
        launch(np.zeros(1, "i4"), path="cpu")
    (tmp_path / "sent").write_bytes(pickle.dumps([launch, program["add<2>"]]))
    use = """import pickle, numpy as np
launch, add = pickle.load(open("sent", "rb"))
launch(x := np.zeros(1, "i4"), path="cpu")
add[1, 1](x, path="cpu")
print(x[0], add.program is launch.kernel.program)"""
    assert python(use, tmp_path, CUDABENCH_NVRTC="missing") == "15 True"


def test_a_copy_of_old_code_is_old_code(shell):
    shell.run_cell("%%cuda_kernel -q\n__global__ void k() {}")
    old = shell.user_ns["k"]
    shell.run_cell("%%cuda_kernel -q\n__global__ void k() { __syncthreads(); }")
    assert pickle.loads(pickle.dumps(old))[1, 1](path="cpu").notices


def test_a_launch_on_a_stream_says_why_it_cannot():
    with pytest.raises(cudabench.ArgumentError, match="its stream exists only in this process"):
        pickle.dumps(cudabench.compile(SOURCE)["fill"][1, 1, 0, cudabench.Stream()])
