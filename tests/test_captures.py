"""Living beside graph captures: other libraries', and other threads'."""

import contextlib
import gc
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import numpy as np
import pytest
from support import SLOW_ADD, kernel

import cudabench
from cudabench import LaunchError, to_device

pytestmark = pytest.mark.gpu
ADD_ONE = "__global__ void k(float* x) { *x += 1; }"
VARIABLES = (
    "__constant__ float step; __device__ float total; __global__ void k(float* x) { *x = total += step; }"
)


@contextlib.contextmanager
def capture_with_torch(torch):
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        yield lambda: (graph.replay(), torch.cuda.synchronize())


@contextlib.contextmanager
def capture_with_cupy(cupy):
    with cupy.cuda.Stream() as stream:
        stream.begin_capture(cupy.cuda.runtime.streamCaptureModeGlobal)
        try:
            yield lambda: (graph.launch(stream), stream.synchronize())
        finally:
            graph = stream.end_capture()


@contextlib.contextmanager
def capture_with_the_driver(current):
    """In the strictest mode, on what our imitation of CuPy calls its current stream."""
    from cuda.bindings import driver

    cudabench.synchronize()  # which gives this process a context
    _, stream = driver.cuStreamCreate(0)
    current.ptr = int(stream)
    driver.cuStreamBeginCapture(stream, driver.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_GLOBAL)
    try:
        yield lambda: (driver.cuGraphLaunch(executable, stream), driver.cuStreamSynchronize(stream))
    finally:
        current.ptr = 0
        status, graph = driver.cuStreamEndCapture(stream)
    assert not status, "the capture was spoiled"
    _, executable = driver.cuGraphInstantiate(graph, 0)


@pytest.fixture(params=["driver", "cupy", "torch"])
def capture(request, monkeypatch):
    """Another library's capture, as a context manager that gives a function to launch the graph and wait."""
    if request.param == "driver":
        current = SimpleNamespace(ptr=0)
        cuda = SimpleNamespace(get_current_stream=lambda index: current)
        monkeypatch.setitem(sys.modules, "cupy", SimpleNamespace(cuda=cuda, ndarray=type("ndarray", (), {})))
        return lambda: capture_with_the_driver(current)
    module = pytest.importorskip(request.param, reason=f"{request.param} is not installed")
    return lambda: (capture_with_torch if request.param == "torch" else capture_with_cupy)(module)


def zero():
    return to_device(np.zeros(1, "f4"))


@pytest.mark.parametrize("launches_before", [0, 4], ids=["first launch", "fast launcher"])
def test_a_launch_and_a_copy_on_our_arrays_join_their_capture(capture, launches_before, gpu_path):
    launch, x, y = kernel(ADD_ONE)[1, 1], zero(), zero()
    for _ in range(launches_before):
        launch(x, path=gpu_path)
    cudabench.synchronize()
    with capture() as run_graph:
        assert launch(x, path=gpu_path).status == "captured"
        y.set(x)
    assert x.numpy()[0] == launches_before
    for _ in range(3):
        run_graph()
    assert y.numpy()[0] == launches_before + 3


def test_what_their_capture_cannot_take_is_refused_and_spoils_nothing(capture):
    launch, x = kernel("__global__ void k(float* x, float* y) { *x += 1; }")[1, 1], zero()
    with capture() as run_graph:
        for mistake in (x.numpy, cudabench.synchronize, lambda: launch(x, np.zeros(1, "f4"))):
            with pytest.raises(LaunchError, match="(?i)graph"):
                mistake()
        launch(x, x)
    run_graph()
    assert x.numpy()[0] == 1


def test_dropping_things_does_not_spoil_their_capture(capture):
    launch, x, old = kernel(ADD_ONE)[1, 1], zero(), kernel(SLOW_ADD)[1, 1]
    old(x, 0)
    spare = [old, cudabench.empty(16), cudabench.pinned(16), cudabench.Stream(), cudabench.Event()]
    del old
    cudabench.synchronize()
    with capture() as run_graph:
        launch(x)
        spare.clear()
        gc.collect()
        time.sleep(0.3)  # for the thread that frees them
        launch(x)
    run_graph()
    assert x.numpy()[0] == 3


def test_their_graph_sees_the_variables_as_they_are_now(capture):
    launch, x, on_host = kernel(VARIABLES)[1, 1], zero(), np.zeros(1, "f4")
    variables = launch.kernel.program.globals
    variables["step"] = 1
    with capture() as first:
        launch(x)
    first()
    variables["step"] = 10
    first()
    launch(on_host)
    launch.check(on_host)
    first()
    variables["step"] = 100
    with capture() as second:
        launch(x)
    second()
    assert (on_host[0], x.numpy()[0], variables["total"]) == (21, 131, 131)


def test_another_thread_may_use_the_device_during_our_capture():
    launch, x, y = kernel(ADD_ONE)[1, 1], zero(), zero()

    def other_work():
        launch(y)
        return y.numpy()[0] + zero().numpy()[0]

    with ThreadPoolExecutor(1) as other, cudabench.Graph() as graph:
        launch(x)
        assert other.submit(other_work).result(60) == 1
    graph.launch()
    graph.launch(graph.stream)
    assert x.numpy()[0] == 2


def test_another_thread_may_wait_or_capture_during_our_capture():
    launch, x, y = kernel(ADD_ONE)[1, 1], zero(), zero()
    counter = kernel(VARIABLES)[1, 1]
    counter.kernel.program.globals["step"] = 5

    def other_work():
        counter(y)
        cudabench.synchronize()
        with cudabench.Graph() as its_graph:
            launch(y)
        its_graph.launch()
        return y.numpy()[0], counter.kernel.program.globals["total"]

    with ThreadPoolExecutor(1) as other, cudabench.Graph() as graph:
        launch(x)
        assert other.submit(other_work).result(20) == (6, 5)
    graph.launch()
    assert x.numpy()[0] == 1


def test_a_launch_without_arrays_joins_their_capture(capture):
    launch = kernel("__device__ int turns; __global__ void k(int by) { turns += by; }")[1, 1]
    launch(1)
    with capture() as run_graph:
        assert launch(10).status == "captured"
    run_graph()
    run_graph()
    assert launch.kernel.program.globals["turns"] == 21


def test_events_streams_and_new_arrays_do_not_spoil_their_capture(capture):
    launch, x, side = kernel(ADD_ONE)[1, 1], zero(), cudabench.Stream()
    cudabench.synchronize()
    with capture() as run_graph:
        event = cudabench.Event().record()
        launch(x)
        side.wait(event)
        side.wait(None)
        launch.kernel[1, 1, 0, side](x)
        x.numpy(on_host := cudabench.pinned(1), stream=side)
    run_graph()
    assert on_host[0] == 2
    with pytest.raises(LaunchError, match="outside any Graph"):
        event.synchronize()
