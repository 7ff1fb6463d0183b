"""How long %load_ext and an unchanged cell take in a real Jupyter kernel. Needs no GPU."""

import statistics
import sys

import nbclient
import nbformat
from timing import report

CELL = """%%cuda_kernel
extern "C" __global__ void vector_add(const float* left, const float* right, float* output, int count) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < count) output[i] = left[i] + right[i];
}
"""
MEASURE = f"""
import time
def milliseconds(cell):
    start = time.perf_counter()
    get_ipython().run_cell(cell).raise_error()
    return (time.perf_counter() - start) * 1000
load = milliseconds("%load_ext cudabench")
milliseconds({CELL!r})
again = sorted(milliseconds({CELL!r}) for _ in range(21))[10]
"""


def in_a_new_kernel() -> list[float]:
    cells = [nbformat.v4.new_code_cell(source) for source in (MEASURE, "print(load, again)")]
    notebook = nbclient.execute(nbformat.v4.new_notebook(cells=cells), kernel_name="python3")
    return [float(word) for word in notebook.cells[1].outputs[0].text.split()]


def main() -> int:
    load, again = map(statistics.median, zip(*(in_a_new_kernel() for _ in range(3)), strict=True))
    met = [
        report("%load_ext cudabench", f"{load:.1f} ms", load < 200, "under 200 ms"),
        report(
            "an unchanged cell, with its card and inspector", f"{again:.1f} ms", again < 20, "under 20 ms"
        ),
    ]
    return 0 if all(met) else 1


if __name__ == "__main__":
    sys.exit(main())
