"""`check` on launches that are very large, or repeated."""

import pytest
from support import kernel, python


@pytest.mark.parametrize("grid", [2**23, (2**31 - 1, 65535, 65535)])
def test_a_grid_that_is_too_large_is_called_so(grid):
    report = kernel("__global__ void k() {}")[grid, 1024].check()
    assert not report.ok and not report.findings
    (note,) = report.notes
    assert "too large to check" in note


@pytest.mark.slow
def test_repeated_checks_free_their_memory():
    growth = python("""if True:
        import numpy, psutil, cudabench
        k = cudabench.compile("__global__ void k(float* x) { x[blockIdx.x * 256 + threadIdx.x] += 1; }")["k"]
        sizes = []
        for _ in range(8):
            assert k[2**13, 256].check(numpy.zeros(2**21, "f4"))
            sizes.append(sum(each.memory_info().rss for each in psutil.Process().children()))
        print(max(sizes) - sizes[1])""")
    assert int(growth) < 2**25  # one check's records take 48 MiB
