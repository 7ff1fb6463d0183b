"""The current streams of CuPy and PyTorch, if the user's program has them. Neither is ever imported here."""

import sys
from collections.abc import Callable

from cudabench.devices import selection
from cudabench.devices.device import CUDA_MEMORY, Device

NAMES = ("cupy", "torch")


def current_stream_reader(library: str) -> Callable[[int], int] | None:
    """A quick function from a GPU's index to the library's current stream, if the library is using CUDA."""
    cuda = getattr(sys.modules.get(library), "cuda", None)
    if library == "cupy" and (current := getattr(cuda, "get_current_stream", None)):
        return lambda index: current(index).ptr
    if library == "torch" and cuda and cuda.is_initialized():
        quick = getattr(sys.modules["torch"]._C, "_cuda_getCurrentRawStream", None)
        return quick or (lambda index: int(cuda.current_stream(index).cuda_stream))
    return None


def capturing_stream(device: Device) -> int | None:
    """The stream on which one of the libraries is capturing a graph in this thread, if one is."""
    kind, index = device.dlpack_device
    readers = filter(None, map(current_stream_reader, NAMES)) if kind == CUDA_MEMORY else ()
    return next((stream for read in readers if device.is_capturing(stream := read(index))), None)


def capturing_gpu() -> int | None:
    """The index of the GPU on which one of the libraries is capturing a graph in this thread, if one is."""
    for read in filter(None, map(current_stream_reader, NAMES)):
        for gpu in selection.inventory().devices:
            # The default stream cannot be captured, and a GPU with no other is left unopened.
            stream = read(gpu.index)
            if stream and selection.in_this_process("driver", gpu.index).is_capturing(stream):
                return gpu.index
    return None
