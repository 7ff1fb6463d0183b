"""The stand-in refuses what CUDA refuses. Otherwise the tests that pass on it would prove little."""

import ctypes
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from cuda.bindings import driver as cu
from standin import install
from support import SLOW_ADD, kernel, python

import cudabench

pytestmark = pytest.mark.gpu
MODES = cu.CUstreamCaptureMode


@pytest.fixture(autouse=True)
def _on_the_first_device(request):
    if not request.config.getoption("--stand-in"):
        pytest.skip("is about the stand-in, which --stand-in turns on")
    cu.cuInit(0)
    use(0)
    yield
    use(0)


def use(device):
    cu.cuCtxSetCurrent(cu.cuDevicePrimaryCtxRetain(device)[1])


def status(result):
    return result[0].name.removeprefix("CUDA_").removeprefix("ERROR_")


def load(source):
    found = kernel(source)
    _, module = cu.cuModuleLoadData(found.program.artifact("cubin").data)
    return cu.cuModuleGetFunction(module, found.lowered_name.encode())[1]


def test_a_call_needs_the_right_context():
    function, (_, stream), (_, event) = (
        load("__global__ void k() {}"),
        cu.cuStreamCreate(0),
        cu.cuEventCreate(0),
    )
    with ThreadPoolExecutor(1) as thread:
        assert status(thread.submit(cu.cuMemAlloc, 4).result()) == "INVALID_CONTEXT"
    use(1)
    assert status(cu.cuLaunchKernel(function, 1, 1, 1, 1, 1, 1, 0, stream, 0, 0)) == "INVALID_HANDLE"
    assert status(cu.cuEventRecord(event, 0)) == "INVALID_HANDLE"


def test_shared_memory_and_cooperative_grids_have_limits():
    function = load("__global__ void k() {}")
    large = function, 1, 1, 1, 1, 1, 1, 60_000, 0, 0, 0
    assert status(cu.cuLaunchKernel(*large)) == "INVALID_VALUE"
    cu.cuFuncSetAttribute(
        function, cu.CUfunction_attribute.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES, 60_000
    )
    assert status(cu.cuLaunchKernel(*large)) == "SUCCESS"
    too_many = cu.cuLaunchCooperativeKernel(function, 1000, 1, 1, 1, 1, 1, 0, 0, 0)
    assert status(too_many) == "COOPERATIVE_LAUNCH_TOO_LARGE"


def test_only_blocking_streams_and_pinned_copies_wait_their_turn():
    function, (_, data) = load(SLOW_ADD), cu.cuMemAlloc(4)
    (_, blocking), (_, independent) = cu.cuStreamCreate(0), cu.cuStreamCreate(1)
    pinned, pageable = np.zeros(1, "f4"), np.ones(1, "f4")
    cu.cuMemHostRegister(pinned.ctypes.data, 4, 0)
    cu.cuMemcpyAsync(data, pageable.ctypes.data, 4, 0)
    pageable[0] = 0
    cu.cuLaunchKernel(
        function, 1, 1, 1, 1, 1, 1, 0, 0, ((int(data), 500), (ctypes.c_void_p, ctypes.c_int)), 0
    )
    cu.cuMemcpyAsync(pinned.ctypes.data, data, 4, blocking)
    assert [status(cu.cuStreamQuery(each)) for each in (blocking, independent)] == ["NOT_READY", "SUCCESS"]
    assert pinned[0] == 0
    cu.cuMemcpyAsync(pageable.ctypes.data, data, 4, blocking)
    assert pinned[0] == pageable[0] == 2
    cu.cuMemHostUnregister(pinned.ctypes.data)


@pytest.mark.parametrize(
    ("mode", "call", "error"),
    [
        ("RELAXED", lambda stream: cu.cuMemAlloc(4), None),
        ("GLOBAL", lambda stream: cu.cuMemAlloc(4), "STREAM_CAPTURE_UNSUPPORTED"),
        ("RELAXED", lambda stream: cu.cuCtxSynchronize(), "STREAM_CAPTURE_UNSUPPORTED"),
        ("RELAXED", lambda stream: cu.cuStreamQuery(stream), "STREAM_CAPTURE_UNSUPPORTED"),
        ("RELAXED", lambda stream: cu.cuStreamSynchronize(0), "STREAM_CAPTURE_IMPLICIT"),
    ],
    ids=["relaxed allocation", "strict allocation", "wait", "query", "legacy stream"],
)
def test_an_illegal_call_spoils_a_capture(mode, call, error):
    cudabench.synchronize()  # so that nothing is freed in the background meanwhile
    _, stream = cu.cuStreamCreate(0)
    cu.cuStreamBeginCapture(stream, getattr(MODES, f"CU_STREAM_CAPTURE_MODE_{mode}"))
    found = status(call(stream)), status(cu.cuStreamEndCapture(stream))
    assert found == ((error, "STREAM_CAPTURE_INVALIDATED") if error else ("SUCCESS", "SUCCESS"))


def test_a_forked_child_cannot_use_cuda():
    printed = python("""if True:
        import os
        from cuda.bindings import driver
        driver.cuInit(0)
        if not os.fork():
            print(driver.cuInit(0)[0].name, flush=True)
            os._exit(0)
        os.wait()
    """)
    assert printed == "CUDA_ERROR_NOT_INITIALIZED"


def test_an_unimplemented_call_is_reported_by_name():
    assert status(cu.cuProfilerStart()) == "NOT_SUPPORTED"
    assert "cuProfilerStart is not implemented" in install.take_complaints()
