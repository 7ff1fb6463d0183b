"""A list of arrays for a pointer to pointers."""

import functools

import numpy as np
import pytest

import cudabench
from cudabench import ArgumentError, KernelError, out

SOURCE = """
struct Row { int size; const float* data; };

__global__ void scale(const float* const* rows, float** results, int width) {
    int row = blockIdx.x, column = threadIdx.x;
    if (column < width && results[row]) results[row][column] = (row + 1) * rows[row][column];
}
__global__ void sums(const Row* rows, float* totals) {
    float total = 0;
    for (int i = 0; i < rows[threadIdx.x].size; i++) total += rows[threadIdx.x].data[i];
    totals[threadIdx.x] = total;
}
__global__ void nested(int*** cube) { cube[blockIdx.x][threadIdx.x][0] = 10 * blockIdx.x + threadIdx.x; }
__global__ void shift(float** rows) { rows[0][threadIdx.x] = rows[0][threadIdx.x + 1]; }
"""


@functools.cache
def program():
    return cudabench.compile(SOURCE)


def rows_of(count, width):
    return [np.arange(width, dtype=np.float32) + row for row in range(count)]


def scaled(rows):
    return [(index + 1) * row for index, row in enumerate(rows)]


@pytest.mark.parametrize(("count", "width"), [(3, 5), (700, 64)])  # a small arena and a large one
def test_each_array_of_a_list_is_written_back(path, count, width):
    launch = program()["scale"][count, width]
    for turn in range(3):  # a repeat must see its own arrays
        rows = [row + turn for row in rows_of(count, width)]
        results = np.zeros((count, width), np.float32)
        launch(rows, out(list(results)), width, path=path)
        np.testing.assert_array_equal(results, scaled(rows))


def test_a_list_may_mix_strided_views_repeats_and_none(path):
    matrix = np.arange(8, dtype=np.float32).reshape(4, 2)
    results = np.zeros((4, 3), np.float32)
    rows = matrix[:, 0], matrix[:, 1], matrix[:, 0]
    program()["scale"][3, 4](rows, [results[:, 0], None, results[:, 2]], 4, path=path)
    np.testing.assert_array_equal(results.T, [matrix[:, 0], np.zeros(4), 3 * matrix[:, 0]])


def test_lists_of_structs_and_of_lists(path):
    totals = np.zeros(2, np.float32)
    rows = [(3, np.ones(3, np.float32)), {"size": 2, "data": np.float32([4, 5])}]
    program()["sums"][1, 2](rows, totals, path=path)
    assert totals.tolist() == [3, 9]
    cube = np.full((2, 3, 1), -1, np.int32)
    program()["nested"][2, 3]([list(plane) for plane in cube], path=path)
    assert cube.ravel().tolist() == [0, 1, 2, 10, 11, 12]


@pytest.mark.parametrize("isolated", [False, True])
def test_a_list_may_hold_device_arrays(default_path, isolated):
    rows = rows_of(2, 4)
    results = [cudabench.empty(4), np.zeros(4, np.float32)]
    program()["scale"][2, 4]([cudabench.to_device(rows[0]), rows[1]], results, 4, isolated=isolated)
    np.testing.assert_array_equal([results[0].numpy(), results[1]], scaled(rows))


def test_a_graph_keeps_its_lists(default_path):
    rows = [cudabench.to_device(row) for row in rows_of(2, 4)]
    results = [cudabench.empty(4), cudabench.empty(4)]
    with cudabench.Graph() as graph:
        program()["scale"][2, 4](rows, results, 4)
    cudabench.synchronize()  # which frees whatever has been dropped
    rows[1].set(np.full(4, 7, np.float32))
    graph.launch()
    assert results[1].numpy().tolist() == [14] * 4


def test_an_overrun_names_its_item_and_nothing_is_written(path):
    results = [np.zeros(4, np.float32), np.zeros(3, np.float32)]
    with pytest.raises(KernelError, match=r"results\[1\]") as caught:
        program()["scale"][2, 4](rows_of(2, 4), results, 4, path=path)
    assert (caught.value.kind, caught.value.line) == ("out-of-bounds", 6)
    assert not results[0].any()


def test_the_tools_see_through_a_list(path):
    rows = rows_of(2, 32)
    arguments = rows, out([np.zeros(32, np.float32) for _ in rows]), 32
    launch = program()["scale"][2, 32]
    expected = {"results[0]": rows[0], "results[1]": 2 * rows[1]}
    assert launch.compare(*arguments, expected=expected, paths=[path]).ok
    assert not launch.compare(*arguments, expected=expected | {"results[1]": rows[1]}, paths=[path]).ok
    assert launch.bench(*arguments, path=path, seconds=0.01).median_us > 0


def test_check_finds_a_short_list_and_a_race_in_an_item():
    (finding,) = program()["scale"][3, 4].check(rows_of(3, 4), rows_of(2, 4), 4).findings
    assert finding.kind == "out-of-bounds"
    assert "results[2]" in finding.message
    (finding,) = program()["shift"][1, 64].check(rows_of(1, 65)).findings
    assert finding.kind == "race"
    assert "rows[0][" in finding.message
    assert not program()["scale"][2, 4].check(rows_of(2, 4), out(rows_of(2, 4)), 4).findings


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        (np.zeros((2, 2), np.float32), r"takes a list of arrays, such as list\(matrix\)"),
        (3, "takes a list of arrays"),
        ([np.zeros(2, np.float32), np.zeros(2)], r"rows\[1\] \(float\*\) got an array of float64"),
        ([[1.0, 2.0]], r"rows\[0\] .* got the list"),
        ([None] * 2**17, "131,072 items.*Join the arrays"),
    ],
)
def test_a_wrong_list_is_refused(rows, message):
    with pytest.raises(ArgumentError, match=message):
        program()["shift"][1, 1](rows)
