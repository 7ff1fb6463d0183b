"""How a call fails."""

import os
import sys
from pathlib import Path

from cuda.bindings.driver import CUresult

_MEANINGS = {
    1: "invalid argument",
    700: "an illegal memory access was encountered",
    710: "device-side assert triggered",
    719: "unspecified launch failure",
}


class CudaError(Exception):
    """Ends a call with CUDA_ERROR_`name`. The runtime has the same numbers under other names."""

    def __init__(self, name):
        self.status = int(getattr(CUresult, f"CUDA_ERROR_{name}"))


def require(condition, name="INVALID_VALUE"):
    if not condition:
        raise CudaError(name)


def meaning(status):
    return (
        _MEANINGS.get(status) or CUresult(status).name.removeprefix("CUDA_ERROR_").replace("_", " ").lower()
    )


def complain(text):
    """Fail the running test, even if the caller ignores the status or is another process."""
    with Path(os.environ["STANDIN_FOLDER"], "complaints").open("a") as file:
        for output in (file, sys.stderr):
            print(f"CUDA stand-in: {text}", file=output)
