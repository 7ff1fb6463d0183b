"""Launches in this process on a GPU: other libraries' arrays and streams, faults and leaks."""

import gc
import threading
import time
from types import SimpleNamespace

import numpy as np
import pytest
from support import SLOW_ADD, VECTOR_ADD, kernel, later, python

import cudabench
from cudabench import ArgumentError, to_device

pytestmark = pytest.mark.gpu
X = np.arange(257, dtype=np.float32)


@pytest.fixture(params=["cupy", "torch"])
def library(request):
    """The same few operations in either."""
    module = pytest.importorskip(request.param, reason=f"{request.param} is not installed")
    if request.param == "cupy":
        stream = lambda: module.cuda.Stream(non_blocking=True)  # noqa: E731
        return SimpleNamespace(
            module=module, array=module.asarray, host=module.asnumpy, stream=stream, using=lambda s: s
        )
    array, host = (lambda x: module.as_tensor(x, device="cuda")), (lambda x: x.cpu().numpy())
    return SimpleNamespace(
        module=module, array=array, host=host, stream=module.cuda.Stream, using=module.cuda.stream
    )


def test_arrays_are_used_in_place_and_checked(library, gpu_path):
    add, x, y = kernel(VECTOR_ADD)[3, 128], library.array(X), library.array(0 * X)
    for mistake, message in ((library.array(X.astype("f8")), "needs float32"), (x[::2], "not contiguous")):
        for _ in range(3):
            add(x, y, y, 257, path=gpu_path)
        with pytest.raises(ArgumentError, match=f"left.*{message}"):
            add(mistake, y, y, 257, path=gpu_path)
    assert (library.host(y) == 6 * X).all() and add.check(x, x, y, 257)
    wide = kernel("__global__ void k(float4* x) {}")[1, 1]
    for _ in range(3):
        wide(x[4:], path=gpu_path)
    with pytest.raises(ArgumentError, match="multiple of 16 bytes"):
        wide(x[1:], path=gpu_path)
    assert (
        add(x, x, y, 257, path=gpu_path, timeout=5).status == "finished" and (library.host(y) == 2 * X).all()
    )


def test_device_arrays_are_shared_with_them(library):
    ours = to_device(X)
    views = [library.module.from_dlpack(ours), library.array(ours)]
    kernel(SLOW_ADD)[1, 1](ours, 20)
    del ours
    gc.collect()
    cudabench.synchronize()
    views[0] += 1
    assert (library.host(views[1]) == X + 1 + (X == 0)).all()


@pytest.mark.parametrize("protocol", ["interface", "dlpack"])
def test_any_array_with_either_protocol(library, protocol, gpu_path):
    def foreign(array):
        if protocol == "interface":
            return SimpleNamespace(__cuda_array_interface__=array.__cuda_array_interface__, owner=array)
        return SimpleNamespace(__dlpack__=array.__dlpack__, __dlpack_device__=array.__dlpack_device__)

    add, x, y = kernel(VECTOR_ADD)[3, 128], library.array(X), library.array(X)
    add(foreign(x), foreign(x), foreign(y), 257, path=gpu_path)
    assert (library.host(y) == 2 * X).all()
    with pytest.raises(ArgumentError, match="not contiguous"):
        add(foreign(x[::2]), x, y, 1, path=gpu_path)


@pytest.mark.parametrize("named", ["none", "ours", "theirs"])
def test_the_producers_stream_is_respected(library, named, gpu_path):
    slow, add, producer = kernel(SLOW_ADD), kernel(VECTOR_ADD), library.stream()
    stream = {"none": None, "ours": cudabench.Stream(), "theirs": library.stream()}[named]
    x, y = library.array(0 * X), to_device(0 * X)
    for _ in range(3):
        add[3, 128, 0, stream](x, x, y, 257, path=gpu_path)
    slow[1, 1](x, 0, path=gpu_path)
    cudabench.synchronize()
    with library.using(producer):
        slow[1, 1](x, 100, path=gpu_path)
        x *= 3
        add[3, 128, 0, stream](x, x, y, 257, path=gpu_path)
    assert y.numpy()[0] == 12


def test_their_memory_is_not_reused_under_a_launch(library):
    slow, stream, result = kernel(SLOW_ADD), library.stream(), library.array(0 * X)
    add, source = kernel(VECTOR_ADD)[3, 128, 0, stream], library.array(X)
    add(source, source, result, 0)
    slow[1, 1, 0, stream](result, 200)
    add(source, source, result, 257)
    del source
    junk = [library.array(X) * 0 for _ in range(8)]
    cudabench.synchronize()
    assert (library.host(result) == 2 * X).all() and len(junk) == 8


def test_pytorchs_own_graphs_and_types():
    torch = pytest.importorskip("torch", reason="torch is not installed")
    double = kernel("__global__ void k(__nv_bfloat16* x) { x[threadIdx.x] *= 2; }")[1, 4]
    x, graph = torch.ones(4, dtype=torch.bfloat16, device="cuda"), torch.cuda.CUDAGraph()
    double(x)
    cudabench.synchronize()
    with torch.cuda.graph(graph):
        assert double(x).status == "captured"
    graph.replay()
    double(on_host := x.cpu())
    assert x.tolist() == [4] * 4 and on_host.tolist() == [8] * 4


def test_dropping_an_array_does_not_wait_and_frees_it():
    from cuda.bindings import driver

    slow, x, stream = kernel(SLOW_ADD), to_device(X), cudabench.Stream()
    large = cudabench.empty(2**28)
    slow[1, 1, 0, stream](large, 300)
    address = large.__cuda_array_interface__["data"][0]
    del large
    assert not stream.done
    end = time.monotonic() + 10
    while not driver.cuMemGetAddressRange(address)[0] and time.monotonic() < end:
        time.sleep(0.01)
    assert driver.cuMemGetAddressRange(address)[0] and stream.done and x.numpy()[1] == 1


def test_threads_launch_together(gpu_path):
    add, totals = kernel(VECTOR_ADD)[3, 128], [to_device(0 * X) for _ in range(4)]
    x = to_device(X)

    def work(total):
        for _ in range(500):
            add(x, total, total, 257, path=gpu_path)

    threads = [threading.Thread(target=work, args=[each]) for each in totals]
    for action in ("start", "join"):
        for each in threads:
            getattr(each, action)()
    assert all((each.numpy() == 500 * X).all() for each in totals)


def test_waiting_can_be_interrupted():
    x, stream = to_device(X), cudabench.Stream()
    kernel(SLOW_ADD)[1, 1, 0, stream](x, 1500)
    with pytest.raises(KeyboardInterrupt), later(0.1):
        x.numpy()
    assert not stream.done and x.numpy()[0] == 1


def test_a_fault_says_to_restart(gpu_path):
    printed = python(
        f"""
import numpy as np, cudabench
add, x = cudabench.compile({VECTOR_ADD!r})["vector_add"][1, 1], cudabench.to_device(np.ones(1, "f4"))
add(x, None, x, 1)
for action in (x.numpy, lambda: cudabench.empty(1), lambda: add(x, x, x, 1)):
    try:
        action()
    except cudabench.KernelError as error:
        print(error.kind, *(each in str(error) for each in ("restart", "launch.check", "isolated=True")))
add(y := np.ones(1, "f4"), y, y, 1)
print(y[0], add.check(y, None, y, 1).findings[0].line)
""",
        CUDABENCH_PATH=gpu_path,
    )
    assert printed.splitlines() == ["out-of-bounds True True True"] * 3 + ["2.0 3"]


@pytest.mark.parametrize("launches_before", [0, 4], ids=["checked", "fast launcher"])
def test_their_memory_is_not_reused_under_a_launch_on_their_side_stream(library, launches_before):
    slow, add, side = kernel(SLOW_ADD)[1, 1], kernel(VECTOR_ADD)[3, 128], library.stream()
    source, result = library.array(X), library.array(0 * X)
    junk = [library.array(X) * 0 for _ in range(8)]
    slow(result, 0)
    cudabench.synchronize()
    with library.using(side):
        for _ in range(launches_before):
            add(result, result, result, 0)
        slow(result, 200)
        add(source, source, result, 257)
    del source
    junk += [each * 0 for each in junk]
    cudabench.synchronize()
    assert (library.host(result) == 2 * X).all()
