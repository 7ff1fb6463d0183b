"""What several test files share."""

import contextlib
import json
import os
import signal
import subprocess
import sys
import threading
from html.parser import HTMLParser
from pathlib import Path

import numpy as np
import psutil
import pytest

import cudabench

CASES = Path(__file__).parent / "cases"

needs_nvcc = pytest.mark.skipif(
    sys.platform != "linux", reason="whole programs and libraries are built on Linux only"
)

VECTOR_ADD = """\
extern "C" __global__ void vector_add(const float* left, const float* right, float* output, int count) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < count) output[i] = left[i] + right[i];
}
"""

# It ends by itself after a few seconds of a GPU's clock, even if nothing stops it.
SPIN = """\
__global__ void spin(int* data) {
    data[0] = 7;
    __threadfence();
    long long start = clock64();
    while (clock64() - start < 12000000000LL) {}
}
"""

# Adds one after about so many milliseconds.
SLOW_ADD = """\
__global__ void slow_add(float* x, int milliseconds) {
    long long start = clock64();
    while (clock64() - start < 1500000LL * milliseconds) {}
    x[threadIdx.x] += 1;
}
"""


def kernel(source, **options):
    """The only kernel of a source."""
    (only,) = cudabench.compile(source, **options).kernels.values()
    return only


def cases(folder):
    return {case["name"]: case for case in json.loads((CASES / folder / "cases.json").read_text())}


def prepare(folder, case, source=None, **options):
    """The launch of a recorded case, its arguments, and its arrays by key."""
    source = source or CASES / folder / f"{case['name']}.cu"
    program = cudabench.compile(source, **{"arch": case["arch"], **options})
    arrays = dict(np.load(CASES / folder / f"{case['name']}.in.npz"))
    for symbol, key in case.get("symbols", {}).items():
        program.globals[symbol] = arrays[key]
    args = [
        np.dtype(each["dtype"]).type(each["scalar"])
        if "scalar" in each
        else arrays[next(iter(each.values()))]
        for each in case["args"]
    ]
    return program[case["kernel"]][tuple(case["grid"]), tuple(case["block"]), case["shared"]], args, arrays


def python(code, cwd=None, **environment):
    """What a fresh interpreter prints."""
    done = subprocess.run(
        [sys.executable, "-c", code], cwd=cwd, env=os.environ | environment, capture_output=True, timeout=120
    )
    assert done.returncode == 0, done.stderr.decode()
    return done.stdout.decode().strip()


def python_calls(function, *args, **options):
    """The functions, in Python or built in, that this thread enters during a call."""
    entered = []

    def note(frame, event, called):
        if event == "call":
            entered.append(frame.f_code.co_qualname)
        elif event == "c_call" and called is not sys.setprofile:
            entered.append(f"{called.__module__}.{called.__name__}")

    sys.setprofile(note)
    try:
        function(*args, **options)
    finally:
        sys.setprofile(None)
    return entered


def children(service):
    """Our live child processes whose service has this in its name."""
    found = []
    for child in psutil.Process().children():
        with contextlib.suppress(psutil.Error):
            found += [child] if any(service in word for word in child.cmdline()[:8]) else []
    return found


@contextlib.contextmanager
def later(seconds, action=lambda: signal.raise_signal(signal.SIGINT)):
    """Do something, by default press Ctrl-C, while the body runs."""
    timer = threading.Timer(seconds, action)
    timer.start()
    try:
        yield
    finally:
        timer.cancel()


class Page(HTMLParser):
    """The tags of some HTML, and the text that a reader sees."""

    def __init__(self, html):
        super().__init__()
        self.tags, self.text = [], ""
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)

    def handle_data(self, data):
        if self.tags[-1:] != ["style"]:
            self.text += data + " "
