"""On a GPU, a write just outside a NumPy array is an error, as it is on the CPU."""

import numpy as np
import pytest
from support import kernel

import cudabench
from cudabench import KernelError, out

POKE = """__global__ void poke(const float* x, float* y, float* z, int at) {
    z[0] = x[0];
    y[at] = 1;
}"""
NAMES = {"f2": "__half", "f4": "float", "f8": "double", "i1": "signed char", "u4": "unsigned"}


def arrays(size):
    return np.ones(size, "f4"), np.zeros(size, "f4"), np.zeros(size, "f4")


@pytest.mark.parametrize("size", [256, 257, 2**20], ids=["aligned", "small", "large"])
@pytest.mark.parametrize("marked", [lambda y: y, out], ids=["plain", "out"])
def test_a_write_within_4_kib_of_an_array_is_found(size, marked, gpu_path):
    launch = kernel(POKE)[1, 1]
    for at in (size, size + 1023, -1, -1024):
        x, y, z = arrays(size)
        with pytest.raises(KernelError, match=rf"y\[{at}\]") as caught:
            launch(x, marked(y), z, at, path=gpu_path)
        assert (caught.value.kind, caught.value.line) == ("out-of-bounds", 3) and not (y.any() or z.any())
        if at in (size, -1):
            assert ("past the end of y" if at > 0 else "before the start of y") in caught.value.summary
    launch(x, marked(y), z, size - 1, path=gpu_path)
    assert y[-1] == z[0] == 1


def test_a_launch_that_has_become_fast_is_still_guarded(gpu_path):
    launch, (x, y, z) = kernel(POKE)[1, 1], arrays(257)
    for _ in range(2):
        for _ in range(4):
            launch(x, y, out(z), 0, path=gpu_path)
        z[0] = 5
        with pytest.raises(KernelError, match=r"y\[257\]"):
            launch(x, y, out(z), 257, path=gpu_path)
        assert z[0] == 5


@pytest.mark.gpu
@pytest.mark.parametrize("dtype", NAMES)
@pytest.mark.parametrize("statement", ["y[i] = x[i]", "y[i] += T(1)", "y[i] *= T(3)", "y[i] = T(0)"])
def test_the_pattern_cannot_hide_a_write(statement, dtype):
    source = f"template <class T> __global__ void k(T* x, T* y) {{ int i = threadIdx.x; {statement}; }}"
    launch = cudabench.compile(source)[f"k<{NAMES[dtype]}>"][1, 40]
    with pytest.raises(KernelError, match="past the end of y"):
        launch(np.ones(32, dtype), np.ones(32, dtype), path="driver")


def test_the_tools_and_mixed_launches_are_guarded_too(gpu_path):
    launch, (x, y, z) = kernel(POKE)[1, 1], arrays(257)
    assert launch.compare(x, y, z, 257, paths=[gpu_path]).results[gpu_path].status == "failed"
    with pytest.raises(KernelError, match="past the end of y"):
        launch.bench(x, y, z, 257, path=gpu_path, seconds=0.001)
    with pytest.raises(KernelError, match="past the end of y") as caught:
        launch(cudabench.to_device(x), y, z, 257, path=gpu_path)
    assert caught.value.line == 3 and not z.any()


def test_a_refused_launch_in_between_is_not_taken_for_an_overrun(gpu_path):
    poke, (x, y, z) = kernel(POKE), arrays(257)
    for _ in range(4):
        poke[1, 1](x, y, z, 0, path=gpu_path)
        with pytest.raises(cudabench.LaunchError, match="shared memory"):
            poke[1, 1, 2**20](*arrays(5000), 0, path=gpu_path)
    assert y[0] == 1


@pytest.mark.parametrize("size", [1000, 1023, 2**20 - 1], ids=["small", "one element", "large"])
@pytest.mark.parametrize("dtype", ["f4", "u4"])
def test_adding_what_lies_past_an_input_is_found(size, dtype, gpu_path):
    source = f"""__global__ void k(const {NAMES[dtype]}* x, {NAMES[dtype]}* y, int first) {{
        y[first + threadIdx.x] += x[first + threadIdx.x]; }}"""
    launch, zeros = kernel(source)[1, 1024], np.zeros(size, dtype)
    launch(np.zeros(2 * size, dtype), np.zeros(2 * size, dtype), 0, path=gpu_path)  # leaves zeros behind
    for y in (zeros.copy(), zeros.copy()):
        with pytest.raises(KernelError, match="past the end of y"):
            launch(zeros, y, size - size % 1024, path=gpu_path)


@pytest.mark.parametrize("cast", ["const_cast<float*>(x)", "((float *) x)"])
def test_an_array_whose_const_is_cast_away_is_guarded(cast, gpu_path):
    launch = kernel(f"__global__ void k(const float* x, const float* y, int at) {{\n {cast}[at] = *y; }}")
    x, y = np.zeros(257, "f4"), np.ones(257, "f4")
    for _ in range(3):
        launch[1, 1](x, y, 0, path=gpu_path)
    with pytest.raises(KernelError, match="past the end of x") as caught:
        launch[1, 1](x, y, 400, path=gpu_path)
    assert caught.value.line == 2 and not x.any()


def test_no_array_is_blamed_that_cannot_be_the_one(gpu_path):
    launch, (x, y, z) = kernel(POKE)[1, 1], arrays(256)
    with pytest.raises(KernelError, match="past the end of y, or before the start of z"):
        launch(x, y, z, 1256, path=gpu_path)
    with pytest.raises(KernelError, match="wrote past the end of y"):
        launch(y, y, z, 256, path=gpu_path)
