"""Choosing between two GPUs, and keeping their arrays, streams and faults apart."""

import numpy as np
import pytest
from support import SLOW_ADD, VECTOR_ADD, kernel, python

import cudabench
from cudabench import ArgumentError, KernelError, LaunchError, to_device

pytestmark = pytest.mark.gpu
X = np.arange(257, dtype=np.float32)


@pytest.fixture(scope="module", autouse=True)
def devices():
    found = cudabench.probe().devices
    if len(found) < 2 or found[0].capability != found[1].capability:
        pytest.skip("needs two GPUs of one generation")
    return found


def test_numpy_arrays_go_to_the_device_that_is_named(devices, gpu_path):
    add, x = kernel(VECTOR_ADD)[3, 128], X.copy()
    for index in (1, 1, 1, 0, 0, 0, 1):
        assert add(X, x, x, 257, path=gpu_path, device=index).device == devices[index].name
    np.testing.assert_array_equal(x, 8 * X)


def test_a_repeated_launch_follows_its_arrays(devices, gpu_path):
    add = kernel(VECTOR_ADD)[3, 128]
    arrays = [to_device(X, device=index) for index in (0, 1)]
    for x in 2 * arrays:
        for _ in range(3):
            assert add(x, x, x, 257, path=gpu_path).device == devices[x.device].name
    assert [x.device for x in arrays] == [0, 1]
    np.testing.assert_array_equal([x.numpy() for x in arrays], [64 * X] * 2)


def test_a_launch_on_two_devices_at_once_is_refused(gpu_path):
    add, first, second = kernel(VECTOR_ADD)[3, 128], to_device(X), to_device(X, device=1)
    for _ in range(3):
        add(first, first, first, 0, path=gpu_path)
    with pytest.raises(ArgumentError, match="left is on device 0, and right is on device 1"):
        add(first, second, first, 257, path=gpu_path)
    with pytest.raises(ArgumentError, match="device= asks for device 1"):
        add(first, first, first, 257, path=gpu_path, device=1)
    with pytest.raises(ArgumentError, match="the stream is on device 1"):
        add.kernel[3, 128, 0, cudabench.Stream(1)](first, first, first, 257, path=gpu_path)
    with pytest.raises(LaunchError, match="Graph is for another device"), cudabench.Graph():
        add(second, second, second, 257, path=gpu_path)
    with pytest.raises(LaunchError, match="same device"):
        cudabench.Event().record().elapsed_us(cudabench.Event(1).record())
    np.testing.assert_array_equal([first.numpy(), second.numpy()], [X, X])


def test_copies_streams_and_graphs_on_the_second_device(gpu_path):
    add, stream, result = kernel(VECTOR_ADD)[3, 128], cudabench.Stream(1), cudabench.pinned(257)
    x = to_device(to_device(X), device=1)
    cudabench.synchronize()
    with cudabench.Graph(1) as graph:
        add(x, x, x, 257, path=gpu_path)
        x.numpy(out=result)
    graph.launch(stream)
    graph.launch(stream)
    stream.record().synchronize()
    np.testing.assert_array_equal(result, 4 * X)


def test_a_variable_keeps_one_value_across_devices(gpu_path):
    launch = kernel("__device__ int total; __global__ void k(int* x) { *x = ++total; }")[1, 1]
    arrays = [to_device(np.zeros(1, "i4"), device=index) for index in (0, 1)]
    for x in 3 * arrays:
        launch(x, path=gpu_path)
    assert [x.numpy()[0] for x in arrays] == [5, 6] and launch.kernel.program.globals["total"] == 6


def test_another_librarys_current_device_is_left_alone(gpu_path):
    from cuda.bindings import driver

    add, x = kernel(VECTOR_ADD)[3, 128], to_device(X, device=1)
    _, theirs = driver.cuDevicePrimaryCtxRetain(0)
    driver.cuCtxSetCurrent(theirs)
    for _ in range(4):
        add(x, x, x, 257, path=gpu_path)
    np.testing.assert_array_equal(x.numpy(), 16 * X)
    assert int(driver.cuCtxGetCurrent()[1]) == int(theirs)


def test_a_fault_on_the_second_device_is_survived():
    add, x = kernel(VECTOR_ADD)[3, 128], X.copy()
    with pytest.raises(KernelError, match="illegal address"):
        add(X, None, x, 257, device=1)
    for index in (0, 1):
        add(X, x, x, 257, device=index)
    np.testing.assert_array_equal(x, 3 * X)


def test_cuda_visible_devices_hides_one(devices):
    code = "import cudabench; print(*[(each.index, each.pci_id) for each in cudabench.probe().devices])"
    assert python(code, CUDA_VISIBLE_DEVICES="1") == str((0, devices[1].pci_id))


def test_a_copy_between_devices_waits_for_its_source():
    source, target = to_device(X), to_device(0 * X, device=1)
    kernel(SLOW_ADD)[1, 1](source, 200)
    target.set(source)
    source.set(0 * X)
    np.testing.assert_array_equal(target.numpy(), X + (X == 0))


@pytest.mark.parametrize("waits_for", ["stream", "handle", "event"])
def test_a_stream_waits_for_one_of_another_device(waits_for):
    first, second, x = cudabench.Stream(0), cudabench.Stream(1), to_device(X, device=1)
    kernel(SLOW_ADD)[1, 1, 0, second.handle](x, 300)
    first.wait(
        {"stream": second, "handle": second.handle, "event": cudabench.Event().record(second)}[waits_for]
    )
    first.synchronize()
    assert second.done
    with pytest.raises(LaunchError, match="stream is of device 1"):
        cudabench.Event(0).record(second.handle)


def test_the_second_device_does_not_become_current_where_none_was(gpu_path):
    printed = python(
        f"""
import numpy as np, cudabench
from cuda.bindings import driver
add = cudabench.compile({VECTOR_ADD!r})["vector_add"][1, 1]
x = cudabench.to_device(np.ones(1, "f4"), device=1)
for _ in range(4):
    add(x, x, x, 1)
print(x.numpy()[0], int(driver.cuCtxGetCurrent()[1]))
""",
        CUDABENCH_PATH=gpu_path,
    )
    assert printed == "16.0 0"


VISIBLE = """
import os, sys, numpy as np, cudabench
sys.stderr = sys.stdout
launch = cudabench.compile("__global__ void k(int* x) { *x += 1; }")["k"][1, 1]
def cards():
    return cudabench.probe().devices[0].pci_id, launch(np.zeros(1, "i4")).device
"""


def test_a_change_of_visible_devices_is_followed_until_cuda_has_started(devices):
    first, second = ((each.pci_id, each.name) for each in devices[:2])
    printed = python(f"""{VISIBLE}
print(*cards())
os.environ["CUDA_VISIBLE_DEVICES"] = "1"
print(launch(np.zeros(1, "i4")).device, launch(cudabench.to_device(np.zeros(1, "i4"))).device)
os.environ["CUDA_VISIBLE_DEVICES"] = "0"
print(*cards())
""").splitlines()
    assert printed[:2] == [" ".join(first), f"{second[1]} {second[1]}"]
    assert "keeps its GPUs" in printed[2] and printed[3:] == [" ".join(second)]


def test_a_launch_that_has_become_fast_follows_the_visible_devices():
    printed = python(f"""{VISIBLE}
for _ in range(3):
    launch(np.zeros(1, "i4"))
os.environ["CUDA_VISIBLE_DEVICES"] = ""
print(launch(np.zeros(1, "i4")).path)
""")
    assert printed.splitlines()[-1] == "cpu"


def test_a_change_after_another_library_has_started_cuda_is_explained():
    printed = python(f"""
import os
from cuda.bindings import driver
driver.cuInit(0)
os.environ["CUDA_VISIBLE_DEVICES"] = "1"
{VISIBLE}
try:
    cudabench.empty(1)
except cudabench.UnavailableError as error:
    print(error)
""")
    assert "started CUDA before CUDA_VISIBLE_DEVICES" in printed


def test_exclusive_process_mode_is_explained(request):
    if not request.config.getoption("--stand-in"):
        pytest.skip("only an administrator can put a real GPU in that mode")
    printed = python(
        f"""{VISIBLE}
launch(x := np.zeros(1, "i4"))
launch(y := cudabench.to_device(x))
try:
    launch(x)
except cudabench.UnavailableError as error:
    print(y.numpy()[0], error)
""",
        STANDIN_EXCLUSIVE_PROCESS="1",
    )
    assert (
        printed.startswith("2 ") and "exclusive-process mode" in printed and "device arrays only" in printed
    )
