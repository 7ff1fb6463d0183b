"""A forked copy of the process has devices of its own, and leaves the original's alone."""

import os

import pytest
from support import VECTOR_ADD, python

pytestmark = pytest.mark.skipif(not hasattr(os, "fork"), reason="this system cannot fork")


def test_a_launch_that_has_become_fast_is_not_shared_with_a_forked_copy(path):
    printed = python(
        f"""
import multiprocessing, numpy as np, cudabench
add = cudabench.compile({VECTOR_ADD!r})["vector_add"][1, 32]
def right_sums(n):
    x, total = np.full(32, n, "f4"), np.zeros(32, "f4")
    for _ in range(50):
        add(x, total, total2 := np.zeros(32, "f4"), 32)
        total = total2
    return bool((total == 50 * n).all())
first = right_sums(1)
with multiprocessing.get_context("fork").Pool(2) as pool:
    others = pool.map_async(right_sums, [2, 3])
    print(first, right_sums(4), *others.get(100), right_sums(5))
""",
        CUDABENCH_PATH=path,
    )
    assert printed == "True True True True True"


def test_device_arrays_on_the_cpu_are_copied_by_a_fork():
    printed = python(
        f"""
import os, numpy as np, cudabench
add = cudabench.compile({VECTOR_ADD!r})["vector_add"][1, 1]
for size in (1, 2**16):
    x = cudabench.to_device(np.ones(size, "f4"))
    with cudabench.Graph():
        if not (child := os.fork()):
            add(x, x, x, 1)
            os._exit(int(x.numpy()[0]))
    print(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]), x.numpy()[0])
""",
        CUDABENCH_PATH="cpu",
    )
    assert printed.splitlines() == ["2 1.0"] * 2
