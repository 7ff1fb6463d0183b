"""What the signature of a kernel says of spans, arrays of pointers, textures and surfaces."""

import pytest

import cudabench
from cudabench.api import internals

SOURCE = """
#include <cuda/std/mdspan>
#include <cuda/std/span>
namespace s = cuda::std;
using Fixed = s::extents<int, 2, 3>;
using Left = s::layout_left;
using Image = cudaTextureObject_t;
struct Point { float x, y; };
namespace mine { template <class T, int N> struct span { T* data; }; }

extern "C" __global__ void k(
    s::span<const float> dynamic, s::span<Point, 4> fixed,
    s::mdspan<float, s::extents<short, 3, s::dynamic_extent, s::dynamic_extent>> mixed,
    s::mdspan<double, s::dextents<size_t, 2>, s::layout_stride> strided,
    s::mdspan<int, Fixed, Left> aliased, s::mdspan<char, s::extents<int, 5>> unused, mine::span<int, 2> own,
    const Point* const* rows, const Image image, cudaSurfaceObject_t* surfaces, unsigned long long number) {
    aliased(1, 1) = rows[0]->x + fixed[0].y;
}
"""


@pytest.fixture(scope="module")
def types():
    return dict(internals.function_of(cudabench.compile(SOURCE)["k"]).parameters)


@pytest.mark.parametrize(
    ("parameter", "name", "extents", "layout", "extent_offsets", "stride_offsets"),
    [
        ("dynamic", "span<const float>", (None,), "right", (8,), ()),
        ("fixed", "span<Point, 4>", (4,), "right", (), ()),
        ("mixed", "mdspan<float, [3, *, *]>", (3, None, None), "right", (8, 10), ()),
        ("strided", "mdspan<double, [*, *], layout_stride>", (None, None), "stride", (8, 16), (24, 32)),
        ("aliased", "mdspan<int, [2, 3], layout_left>", (2, 3), "left", (), ()),
        ("unused", "mdspan<char, [5]>", (5,), "right", (), ()),
    ],
)
def test_spans(types, parameter, name, extents, layout, extent_offsets, stride_offsets):
    span = types[parameter].span
    assert (types[parameter].name, span.extents, span.layout) == (name, extents, layout)
    assert (span.pointer_offset, span.extent_offsets, span.stride_offsets) == (
        0,
        extent_offsets,
        stride_offsets,
    )


def test_the_element_and_index_types(types):
    assert types["dynamic"].span.element.const
    assert types["fixed"].span.element.dtype.names == ("x", "y")
    assert types["mixed"].span.index.dtype == "i2"


def test_a_users_own_span_is_a_plain_struct(types):
    assert types["own"].span is None


def test_a_struct_is_known_through_two_pointers(types):
    assert types["rows"].target.target.dtype.names == ("x", "y")


def test_handles_differ_from_integers(types):
    handles = [types["image"].handle, types["surfaces"].target.handle, types["number"].handle]
    assert handles == ["texture", "surface", ""]
