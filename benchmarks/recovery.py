"""How soon each kind of failure is reported, and how soon the next launch is done. Needs a GPU."""

import signal
import sys
import threading
import time

import numpy as np
from timing import report

import cudabench

SOURCE = """
__global__ void fail(int* data, int how) {
    if (how == 1) data[1LL << 40] = 1;
    assert(how != 2);
    for (long long start = clock64(); how > 2 && clock64() - start < 10000000000LL;) {}
    *data += 1;
}
"""
WAIT = 0.25


def main() -> int:
    launch, data = cudabench.compile(SOURCE)["fail"][1, 1], np.zeros(1, np.int32)
    print(launch(data, 0).device)
    met = []
    for how, name in enumerate(["illegal address", "failed assert", "timeout", "interrupt"], 1):
        if name == "interrupt":
            threading.Timer(WAIT, signal.raise_signal, [signal.SIGINT]).start()
        start = time.perf_counter() + (WAIT if how > 2 else 0)
        try:
            launch(data, how, timeout=WAIT if name == "timeout" else None)
        except (cudabench.KernelError, KeyboardInterrupt):
            reported = time.perf_counter()
        else:
            raise AssertionError(f"the {name} went unnoticed")
        launch(data, 0)
        figures = f"reported in {reported - start:.3f} s, next launch {time.perf_counter() - reported:.2f} s"
        met.append(report(name, figures, reported - start < 2 and data[0] == how + 1, "reported within 2 s"))
    return 0 if all(met) else 1


if __name__ == "__main__":
    sys.exit(main())
