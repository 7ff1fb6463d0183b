"""An array for a cuda::std::span or mdspan."""

import functools

import numpy as np
import pytest

import cudabench
from cudabench import ArgumentError, out

SOURCE = """
#include <cuda/std/mdspan>
#include <cuda/std/span>
using namespace cuda::std;
template <class T, class Layout = layout_right> using Matrix = mdspan<T, dextents<int, 2>, Layout>;

template <class From, class To> __device__ void copy_one(From from, To to) {
    int i = threadIdx.y, j = threadIdx.x;
    if (i < from.extent(0) && j < from.extent(1)) to(i, j) = from(i, j) + 100 * i;
}
__global__ void to_left(Matrix<const float> from, Matrix<float, layout_left> to) { copy_one(from, to); }
__global__ void to_stride(Matrix<const float, layout_left> from, Matrix<float, layout_stride> to) {
    copy_one(from, to);
}
__global__ void lengths(span<const float2> points, span<float, 3> sums) {
    for (float2 each : points) sums[threadIdx.x] += each.x * each.y;
}
__global__ void narrow(mdspan<float2, extents<signed char, dynamic_extent, 3>> m) { m(0, threadIdx.x).y = 1; }
"""


@functools.cache
def program():
    return cudabench.compile(SOURCE)


@pytest.mark.parametrize("name", ["to_left", "to_stride"])
@pytest.mark.parametrize("order", "CF")
def test_an_index_means_the_same_element_in_every_layout(path, name, order):
    for shape in (2, 3), (4, 2), (3, 3):  # a repeat must see its own extents
        source = np.arange(np.prod(shape), dtype=np.float32).reshape(shape).copy(order)
        result = np.zeros(shape, np.float32, order)
        program()[name][1, (4, 4)](source, out(result), path=path)
        np.testing.assert_array_equal(result, source + 100 * np.arange(shape[0])[:, None])


def test_a_span_counts_elements_of_its_own_type(default_path):
    sums = np.zeros(3, np.float32)
    program()["lengths"][1, 3](cudabench.to_device(np.float32([[1, 2], [3, 4]])), sums)
    program()["lengths"][1, 1](np.complex64([5 + 10j]), sums)
    program()["lengths"][1, 1](np.float32([]), sums)
    assert sums.tolist() == [64, 14, 14]


def test_check_knows_the_bounds_of_a_span():
    (finding, *_) = program()["lengths"][1, 4].check(np.ones(2, np.float32), np.zeros(3, np.float32)).findings
    assert finding.kind == "out-of-bounds"
    assert "sums[3]" in finding.message


@pytest.mark.parametrize(
    ("name", "arguments", "message"),
    [
        ("lengths", (np.ones(3, "f"), np.ones(3, "f")), "points .* needs a multiple of 2 items"),
        ("lengths", (np.ones(2, "f"), np.ones(4, "f")), "sums .* needs 3 items"),
        ("lengths", (np.ones(2, "d"), np.ones(3, "f")), "needs float32"),
        ("lengths", (3, np.ones(3, "f")), "points .* takes an array"),
        ("to_left", (np.ones(4, "f"), np.ones((2, 2), "f")), r"needs the shape \(any, any\)"),
        ("narrow", (np.ones((2, 3), "f"),), r"needs the shape \(any, 3, 2\)"),
        ("narrow", (np.ones((50, 3, 2), "f"),), "cannot count so many elements"),
    ],
)
def test_an_array_of_the_wrong_shape_is_refused(name, arguments, message):
    with pytest.raises(ArgumentError, match=message):
        program()[name][1, 1](*arguments)
