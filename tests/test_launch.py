"""Launch configurations, paths, and surviving a kernel that fails."""

import json
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from support import SPIN, VECTOR_ADD, Page, cases, children, kernel, later, prepare, python, python_calls

import cudabench
from cudabench import KernelError, LaunchError, UnavailableError

EMPTY = "__global__ void k() {}"


def adds_correctly(**options):
    left, output = np.arange(257, dtype=np.float32), np.zeros(257, np.float32)
    run = kernel(VECTOR_ADD, arch=options.pop("arch", None))[3, 128](left, left, output, 257, **options)
    np.testing.assert_array_equal(output, 2 * left)
    return run


@pytest.mark.parametrize(
    ("configuration", "message"),
    [
        (4, r"Write \[grid, block\]"),
        ((257 / 128, 128), r"\(n \+ block - 1\) // block"),
        ((-1, 1), "not negative"),
        (((1, 1, 1, 1), 1), "up to three"),
        ((1, "32"), "block is '32'"),
        ((1, 0), "at least one thread"),
        ((1, (32, 33)), "32 × 33 × 1 = 1,056 threads is too large: the limit is 1024"),
        ((1, (1, 1, 65)), "block's z is 65, and the limit is 64"),
        (((1, 65536), 1), "grid's y is 65536, and the limit is 65535"),
        ((1, 1, -4), "dynamic shared memory is -4"),
    ],
)
def test_bad_configuration(configuration, message):
    with pytest.raises(LaunchError, match=message):
        kernel(EMPTY)[configuration]()


def test_bad_options(monkeypatch):
    with pytest.raises(LaunchError, match=r"write k\[grid, block\]"):
        kernel(EMPTY)()
    with pytest.raises(LaunchError, match="__launch_bounds__ allow 64"):
        kernel("__global__ void __launch_bounds__(64) k() {}")[1, 65]()
    with pytest.raises(LaunchError, match="no path 'gpu'"):
        kernel(EMPTY)[1, 1](path="gpu")
    with pytest.raises(LaunchError, match="timeout is 0"):
        kernel(EMPTY)[1, 1](timeout=0)
    monkeypatch.setenv("CUDABENCH_PATH", "fast")
    with pytest.raises(LaunchError, match="CUDABENCH_PATH is 'fast'"):
        kernel(EMPTY)[1, 1]()


@pytest.mark.no_gpu
@pytest.mark.parametrize("name", ["runtime", "driver"])
def test_a_gpu_path_without_a_gpu_says_why(name):
    with pytest.raises(UnavailableError, match=f"The {name} path needs a GPU.*driver"):
        adds_correctly(path=name)


def test_run_says_what_happened(path):
    run = adds_correctly(path=path, arch="compute_75")
    assert (run.path, run.stdout) == (path, "") and "PTX for compute_75" in run.image
    assert json.loads(json.dumps(run.to_dict()))["device"] == run.device
    assert run.device in repr(run) and run.device in Page(run._repr_html_()).text


@pytest.mark.gpu
def test_defaults_on_a_gpu(monkeypatch):
    device = cudabench.probe().devices[0]
    run = adds_correctly()
    assert (run.path, run.device) == ("driver", device.name)
    assert run.image == f"CUBIN for sm_{device.capability.replace('.', '')}"
    monkeypatch.setenv("CUDABENCH_PATH", "runtime")
    assert adds_correctly().path == "runtime"
    with pytest.raises(UnavailableError, match="no device 99"):
        adds_correctly(device=99)


@pytest.mark.gpu
def test_only_the_runtime_path_loads_the_runtime_library():
    printed = python("""if True:
        import cudabench, psutil
        for path in ("driver", "runtime"):
            cudabench.compile("__global__ void k() {}")["k"][1, 1](path=path)
            (child,) = [each for each in psutil.Process().children() if ":Server" in str(each.cmdline())]
            print(any("cudart" in each.path for each in child.memory_maps()))
    """)
    assert printed.split() == ["False", "True"]


def test_code_for_another_gpu(gpu_path):
    if float(cudabench.probe().devices[0].capability) >= 12:
        pytest.skip("needs a GPU older than sm_120")
    with pytest.raises(LaunchError, match="Code for sm_120 cannot run on .*Compile with arch="):
        adds_correctly(path=gpu_path, arch="sm_120")
    assert "75" in adds_correctly(path=gpu_path, arch="sm_75").image


@pytest.mark.parametrize("options", [["-G"], ["-rdc=true"], ["--use_fast_math"]], ids=lambda each: each[0])
def test_build_options_still_launch(options, path):
    data = np.ones(1, np.float32)
    kernel(VECTOR_ADD, options=options)[1, 1](data, data, data, 1, path=path)
    assert data[0] == 2


def test_three_dimensions(path):
    seen = np.zeros(6, np.uint32)
    source = "__global__ void k(dim3* seen) { seen[0] = gridDim; seen[1] = blockDim; }"
    kernel(source)[(2, np.int64(3), 4.0), [5, 6], 0, None](seen, path=path)
    assert seen.tolist() == [2, 3, 4, 5, 6, 1]


def test_empty_grid_runs_nothing(path):
    data = np.ones(1, np.float32)
    run = kernel(VECTOR_ADD)[0, 32](data, data, cudabench.out(data), 1, path=path)
    assert data[0] == 1 and run.image is None and "Nothing ran" in repr(run)


def test_large_dynamic_shared_memory(path):
    launch = kernel("""__global__ void k(int* x, int n) {
        extern __shared__ int tile[];
        __shared__ int offset;
        tile[n - 1 - threadIdx.x] = threadIdx.x;
        if (threadIdx.x == 0) offset = *x;
        __syncthreads();
        *x = tile[n - 32] + offset;
    }""")
    data = np.ones(1, np.int32)
    launch[1, 32, 60_000](data, 15_000, path=path)
    assert data[0] == 32
    with pytest.raises(LaunchError, match=r"\d+ static \+ 1000000 dynamic = \d+ bytes .* allows \d+"):
        launch[1, 32, 1_000_000](data, 32, path=path)


def test_too_many_registers(path):
    source = """__global__ void k(float* x) {
        float kept[100];
        for (int i = 0; i < 100; ++i) kept[i] = x[i];
        __syncthreads();
        for (int i = 0; i < 100; ++i) x[i] = kept[99 - i];
    }"""
    with pytest.raises(LaunchError, match=r"1024 threads × \d+ = .*65,536"):
        kernel(source)[1, 1024](np.zeros(100, np.float32), path=path)


def test_arrays_larger_than_the_device(gpu_path, tmp_path):
    huge = np.memmap(tmp_path / "sparse", np.uint8, "w+", shape=2 * cudabench.probe().devices[0].memory)
    with pytest.raises(LaunchError, match=r"arrays need .* GiB of device memory, and .* free of"):
        kernel("__global__ void k(const char* x) {}")[1, 1](huge, path=gpu_path)
    adds_correctly(path=gpu_path)


@pytest.mark.slow
def test_a_cooperative_grid_must_fit(path):
    launch, args, _ = prepare("kernels", cases("kernels")["grid_sync_diffusion"])
    with pytest.raises(LaunchError, match="needs all 100,000 blocks at once"):
        launch.kernel[100_000, 64](*args, path=path, cooperative=True)


def test_printf_appears_once(path, capsys):
    launch = kernel('__global__ void k(int n) { printf("é %d\\n", n); }')[1, 1]
    assert [launch(n, path=path).stdout for n in (1, 2)] == ["é 1\n", "é 2\n"]
    assert capsys.readouterr().out == "é 1\né 2\n"


FAULTS = """
__global__ void k(int* data, int how) {
    data[threadIdx.x] = 7;
    if (threadIdx.x == 0) printf("before ");
    __syncthreads();
    if (how == 0) data[1LL << 40] = 1;
    if (how == 1) *(int*)((char*)data + how) = 1;
    if (how == 2) __trap();
    assert(threadIdx.x != 3 || blockIdx.y != 1);
}
"""


@pytest.mark.parametrize("size", [8, 2**20], ids=["small", "large"])
@pytest.mark.parametrize(("how", "kind"), list(enumerate(["out-of-bounds", "misaligned", "trap", "assert"])))
def test_a_fault_is_survived(how, kind, size, path):
    data = np.zeros(size, np.int32)
    with pytest.raises(KernelError) as caught:
        kernel(FAULTS)[(1, 2), 8](data, how, path=path)
    assert caught.value.kind == kind and not data.any()
    adds_correctly(path=path)


@pytest.mark.parametrize("blocks", [3, 2**20], ids=["small grid", "too large to rerun whole"])
def test_a_fault_on_a_gpu_is_located_on_the_cpu(blocks, gpu_path):
    source = """__global__ void k(float* x, float* missing) {
        float sum = x[threadIdx.x];
        for (int i = 0; i < 2000; ++i) sum = sum * sum + 1;
        if (blockIdx.x == gridDim.x - 1 && threadIdx.x == 5) *missing = sum;
    }"""
    launch, x = kernel(source)[blocks, 64], np.ones(64, np.float32)
    with pytest.raises(cudabench.KernelError, match="(?s)illegal address.*Rerun on the CPU.*null") as caught:
        launch(x, None, path=gpu_path)
    error = caught.value
    assert (error.line, error.block, error.thread) == (4, (blocks - 1, 0, 0), (5, 0, 0))


def test_a_fault_that_a_short_rerun_cannot_reach_points_to_check(gpu_path):
    source = """__global__ void k(float* x, float* missing) {
        float sum = x[threadIdx.x];
        for (int i = 0; i < 20000; ++i) sum = sum * sum + 1;
        *(blockIdx.x == gridDim.x - 2 ? missing : x) = sum;
    }"""
    with pytest.raises(cudabench.KernelError, match=r"did not find the line\. launch\.check") as caught:
        kernel(source)[2**18, 64](np.ones(64, np.float32), None, path=gpu_path)
    assert caught.value.kind == "out-of-bounds" and caught.value.line is None


def test_a_failed_assert_says_where(path, capsys):
    with pytest.raises(KernelError, match=r"threadIdx.x != 3") as caught:
        kernel(FAULTS, name="mine.cu")[(1, 2), 8](np.zeros(8, np.int32), 3, path=path)
    error = caught.value
    assert (error.file, error.line, error.block, error.thread) == ("mine.cu", 9, (0, 1, 0), (3, 0, 0))
    assert capsys.readouterr().out == "before " * 2


def test_a_timeout_is_survived(path):
    data = np.zeros(1, np.int32)
    with pytest.raises(KernelError, match=r"timeout of 0\.2 s") as caught:
        kernel(SPIN)[1, 1](data, path=path, timeout=0.2)
    assert caught.value.kind == "timeout" and data[0] == 0
    adds_correctly(path=path, timeout=0.5)  # starting a new child does not count against it


def test_an_interrupt_is_survived(path):
    launch, data = kernel(SPIN)[1, 1], np.zeros(1, np.int32)
    adds_correctly(path=path)
    with later(0.4), pytest.raises(KeyboardInterrupt):
        launch(data, path=path)
    assert data[0] == 0
    adds_correctly(path=path)


def test_a_killed_child_is_replaced(path):
    launch = kernel(SPIN)[1, 1]
    adds_correctly(path=path)
    with (
        later(0.4, lambda: [each.kill() for each in children("Server")]),
        pytest.raises(KernelError, match="ended with"),
    ):
        launch(np.zeros(1, np.int32), path=path)
    time.sleep(0.2)  # for the other paths' children to have ended too
    adds_correctly(path=path)


def test_calling_a_launch_again_and_again(gpu_path):
    """Repeated small launches on a GPU take a fast path, which must notice every change."""
    source = """__global__ void k(const int* a, int* b, int* c, short add, float scale) {
        assert(add != 13);
        b[1] = a[0] + add;
        *c = a[1] * scale;
    }"""
    launch = kernel(source)[1, 1]

    def warm():
        for n in range(4):
            a, b, c = np.int32([n, 5]), np.int32([-n, 0]), np.zeros(1, np.int32)
            launch(a, b, cudabench.out(c), n, n + 0.5, path=gpu_path)
            assert (b.tolist(), c[0]) == ([-n, 2 * n], 5 * n + 2)
        assert "_pickle.dumps" not in python_calls(launch, a, b, cudabench.out(c), 3, 3.5, path=gpu_path)
        return a, b, c

    a, b, c = warm()
    launch(a, a, cudabench.out(c), 4, 1.0, path=gpu_path)
    assert c[0] == 7
    a, b, c = warm()
    launch(a[::-1], b, cudabench.out(c), 0, 1.0, path=gpu_path)
    assert (b[1], c[0]) == (5, 3)
    frozen = np.zeros(2, np.int32)
    frozen.flags.writeable = False
    for error, args in [
        (cudabench.ArgumentError, (a.astype(np.float32), b, cudabench.out(c), 0, 1.0)),
        (cudabench.ArgumentError, (a, b, cudabench.out(c), 2**15, 1.0)),
        (cudabench.ArgumentError, (a, b, cudabench.out(c), 0, 1e99)),
        (cudabench.ArgumentError, (a, frozen, cudabench.out(c), 0, 1.0)),
        (KernelError, (a, b, cudabench.out(c), 13, 1.0)),
    ]:
        warm()
        with pytest.raises(error):
            launch(*args, path=gpu_path)
        assert (b[1], c[0]) == (5, 3)
    warm()


def test_a_large_launch_straight_after_repeated_small_ones_keeps_its_bytes(gpu_path):
    launch = kernel("__global__ void k(char* data) {}")[1, 1]
    small, large = np.zeros(8, np.uint8), np.full(3 * 2**20, 0xAB, np.uint8)
    for _ in range(200):
        for _ in range(4):
            launch(small, path=gpu_path)
        launch.kernel[2, 1](large, path=gpu_path)
    assert (large == 0xAB).all() and not small.any()


def test_threads_share_a_device(path):
    launch = kernel(VECTOR_ADD)[1, 32]

    def doubled(n):
        data = np.full(32, n, np.float32)
        launch(data, data, data, 32, path=path)
        return data.mean()

    with ThreadPoolExecutor(4) as threads:
        assert list(threads.map(doubled, range(50))) == list(range(0, 100, 2))


@pytest.mark.gpu
@pytest.mark.slow
def test_device_memory_is_given_back_when_idle():
    from cuda.bindings import driver

    driver.cuInit(0)
    driver.cuCtxSetCurrent(driver.cuDevicePrimaryCtxRetain(0)[1])
    kernel("__global__ void k(const char* x) {}")[1, 1](np.zeros(2**30, np.uint8))
    busy, end = driver.cuMemGetInfo()[1], time.monotonic() + 20
    while driver.cuMemGetInfo()[1] < busy + 2**29 and time.monotonic() < end:
        time.sleep(0.2)
    assert driver.cuMemGetInfo()[1] >= busy + 2**29


@pytest.mark.gpu
def test_occupancy_agrees_with_the_driver():
    from cuda.bindings import driver

    driver.cuInit(0)
    driver.cuCtxSetCurrent(driver.cuDevicePrimaryCtxRetain(0)[1])
    for name in ("saxpy", "libm_double", "attention_online", "transpose_padded"):
        case = cases("kernels")[name]
        found = prepare("kernels", case, arch=None, templates=[case["kernel"]])[0].kernel
        _, module = driver.cuModuleLoadData(found.program.artifact("cubin").data)
        _, function = driver.cuModuleGetFunction(module, found.lowered_name.encode())
        for block in (1, 32, 75, 96, 256, 640, 1024):
            for shared in (0, 5000, 40_000):
                _, blocks = driver.cuOccupancyMaxActiveBlocksPerMultiprocessor(function, block, shared)
                assert found.occupancy(block, shared).blocks == blocks, (name, block, shared)
