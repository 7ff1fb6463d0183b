"""Arguments: what is refused before anything runs, and what reaches the kernel."""

import enum
import sys

import ml_dtypes
import numpy as np
import pytest
from support import VECTOR_ADD, kernel

import cudabench
from cudabench import ArgumentError, out

TYPES = """
#include <cuda/std/complex>
#include <cuComplex.h>
enum Colour { RED, GREEN };
struct Point { char tag; float xy[2]; };
struct Body { float3 position; int id; };
struct Flags { unsigned low : 3; int high : 5; short rest; };
union Either { int i; float f; };
struct Matrix { int width; float* elements; };
"""
POINT = np.dtype([("tag", "i1"), ("xy", "f4", 2)], align=True)


class Colour(enum.Enum):
    GREEN = 1


def taking(cpp):
    """A kernel that copies out the bytes of its parameter or, for a pointer, of the first element."""
    source = TYPES if "complex" in cpp else TYPES.replace("#include <cuda/std/complex>", "")
    what = "value" if cpp.endswith("*") else "&value"
    return kernel(
        f"{source}__global__ void k({cpp} value, unsigned char* bytes, int n) {{ memcpy(bytes, {what}, n); }}"
    )


@pytest.mark.parametrize(
    ("cpp", "value", "message"),
    [
        ("float*", np.zeros(2), r"value \(float\*\) got an array of float64.*astype\(np.float32\)"),
        ("float*", [1.0], r"got the list \[1.0\].*np.array\(\[...\], dtype=np.float32\)"),
        ("float*", 0, "got the int 0"),
        ("float*", np.float32(1), "NumPy array or None"),
        ("int*", np.zeros(2, np.uint32), "It needs int32"),
        ("unsigned char*", np.zeros(2, np.int8), "It needs uint8"),
        ("float4*", np.zeros(4, np.complex64), "It needs float32"),
        ("__nv_bfloat16*", np.zeros(2, np.float16), "bfloat16.*or uint16"),
        ("void*", np.array([None]), "Python objects"),
        ("const float*", out(np.zeros(2, np.float32)), "cannot write to it"),
        ("float*", out(np.broadcast_to(np.float32(0), 2)), "read-only"),
        ("Point*", np.zeros(3, np.float32), "structured dtype.*'offsets': \\[0, 4\\]"),
        ("Point*", np.zeros(2, [("tag", "i1"), ("xy", "f4", 2)]), "same layout"),
        ("Point*", np.zeros(2, np.dtype([("tag", "i1"), ("xy", "i4", 2)], align=True)), "same layout"),
        ("float2*", np.zeros(2, [("y", "f4"), ("x", "f4")]), "float32"),
        ("int", 2.5, "whole number"),
        ("int", float("nan"), "whole number"),
        ("int", 2**40, "-2147483648 to 2147483647"),
        ("int", "3", "real number"),
        ("int", None, "real number"),
        ("int", np.zeros(1, np.int32), "order of the arguments"),
        ("unsigned", -1, "0 to 4294967295"),
        ("bool", 2, "0 to 1"),
        ("float", 1e39, "too large"),
        ("float", 10**400, "too large"),
        ("float", 1j, "real number"),
        ("__half", 70000, "too large"),
        ("float2", (1, 2, 3), r"its fields \(x, y\)"),
        ("Point", {"tag": 1}, "fields are tag, xy, and the dict has tag"),
        ("Point", {"tag": 1, "xy": (1, 2), "z": 0}, "the dict has tag, xy, z"),
        ("Point", (1, (2, "x")), r"value.xy\[1\] \(float\)"),
        ("Point", np.zeros(2, POINT), "It needs 12 bytes"),
        ("Flags", (8, 0, 0), "0 to 7"),
        ("Matrix", (1, np.zeros(1)), r"value.elements \(float\*\)"),
    ],
    ids=lambda each: each if isinstance(each, str) and len(each) < 16 else "",
)
def test_refused(cpp, value, message):
    with pytest.raises(ArgumentError, match=message):
        taking(cpp)[1, 1](value, np.zeros(16, np.uint8), 0)


def test_wrong_count_and_keywords():
    launch = kernel(VECTOR_ADD)[1, 1]
    with pytest.raises(ArgumentError, match="takes 4 arguments and got 2. Missing: output, count"):
        launch(None, None)
    with pytest.raises(ArgumentError, match="keyword 'count'.*positional"):
        launch(None, None, None, count=0)


def record(dtype, *fields):
    value = np.zeros(1, dtype)
    value[0] = fields
    return value


def same(cpp, array):
    return cpp, array, array


ACCEPTED = [
    ("float", 2, np.float32(2)),
    ("float", np.float64("-inf"), np.float32("-inf")),
    ("double", np.array(0.1), np.float64(0.1)),
    ("int", 3.0, np.int32(3)),
    ("int", np.uint64(7), np.int32(7)),
    ("unsigned long long", 2**64 - 1, np.uint64(2**64 - 1)),
    ("__int128", -2, np.array([-2, -1])),
    ("bool", np.True_, np.True_),
    ("Colour", Colour.GREEN, np.int32(1)),
    ("__half", 1.5, np.float16(1.5)),
    ("__nv_bfloat16", 3.14159, ml_dtypes.bfloat16(3.14159)),
    ("cuda::std::complex<float>", 1 + 2j, np.complex64(1 + 2j)),
    ("cuDoubleComplex", 1 + 2j, np.complex128(1 + 2j)),
    ("int3", (1, 2, 3), np.int32([1, 2, 3])),
    ("float4", np.arange(4), np.float32([0, 1, 2, 3])),
    ("Point", (1, (2, 3)), record(POINT, 1, (2, 3))),
    ("Point", {"xy": [2, 3], "tag": 1}, record(POINT, 1, (2, 3))),
    ("Point", record(POINT, 1, (2, 3))[0], record(POINT, 1, (2, 3))),
    # Windows's layout gives the bit-fields a whole int.
    ("Flags", (5, -1, 9), np.int16([0b11111_101, 0, 9] if sys.platform == "win32" else [0b11111_101, 9])),
    ("Either", {"f": 1.0}, np.float32(1)),
    ("Either", (3,), np.int32(3)),
    same("Point", record(POINT, 1, (2, 3))),
    same("const Point*", record(POINT, 1, (2, 3))),
    same("Body*", record([("p", "f4", 3), ("n", "i4")], (1, 2, 3), 4)),
    same("Either*", record([("f", "f4")], 1)),
    same("float4*", np.float32([1, 2, 3, 4])),
    same("float2*", np.complex64([1j])),
    same("cuda::std::complex<double>*", np.complex128([1j])),
    same("__half2*", np.float16([1, 2])),
    same("__nv_bfloat16*", np.array([1.5], ml_dtypes.bfloat16)),
    same("__nv_bfloat16*", np.uint16([0x3F80])),
    same("char*", np.uint8([200])),
    same("char*", np.int8([-3])),
    same("bool*", np.array([True])),
    same("void*", np.array(["text"])),
    same("long long*", np.array(5)),
    ("int*", np.array([1], ">i4"), np.int32(1)),
]


@pytest.mark.parametrize(("cpp", "value", "wanted"), ACCEPTED, ids=[each[0] for each in ACCEPTED])
def test_the_kernel_sees_the_right_bytes(cpp, value, wanted, path):
    seen = np.zeros(wanted.nbytes, np.uint8)
    taking(cpp)[1, 1](value, seen, seen.size, path=path)
    assert seen.tobytes() == wanted.tobytes()


def test_array_inside_a_struct(path):
    double = kernel(f"{TYPES}__global__ void k(Matrix m) {{ m.elements[threadIdx.x] *= m.width; }}")
    data = np.float32([1, 2])
    double[1, 2]({"width": 3, "elements": data}, path=path)
    assert data.tolist() == [3, 6]


def test_none_is_a_null_pointer(path):
    seen = np.zeros(2, bool)
    kernel("__global__ void k(int* a, int* b, bool* o) { o[0] = !a; o[1] = !b; }")[1, 1](
        None, np.zeros(1, np.int32), seen, path=path
    )
    assert seen.tolist() == [True, False]


ADD_INDEX = """__global__ void k(int* data, int n) {
    for (int i = blockIdx.x * blockDim.x + threadIdx.x; i < n; i += gridDim.x * blockDim.x) data[i] += i;
}"""
VIEWS = {
    "whole": lambda a: a,
    "transposed": lambda a: a.T,
    "strided": lambda a: a[::-2, 1::3],
    "swapped": lambda a: a.view(">i4"),
    "empty": lambda a: a[:0],
}


@pytest.mark.parametrize("rows", [6, 1500], ids=["small", "large"])
@pytest.mark.parametrize("view", VIEWS)
def test_any_layout_is_seen_in_c_order_and_written_in_place(view, rows, path):
    base = np.arange(rows * 1201, dtype=np.int32).reshape(rows, -1) % 100
    wanted = base.copy()
    part = VIEWS[view](wanted)
    part += np.arange(part.size, dtype=np.int32).reshape(part.shape)
    kernel(ADD_INDEX)[64, 128](VIEWS[view](base), part.size, path=path)
    np.testing.assert_array_equal(base, wanted)


@pytest.mark.parametrize("count", [2**18 + 3, 2**25 + 2**23 + 1], ids=["one batch", "many batches"])
def test_large_arrays(count, path):
    left = np.arange(count, dtype=np.uint32).astype(np.float32)
    right, output = left[::-1] / 2, np.empty_like(left)
    kernel(VECTOR_ADD)[-(-count // 256), 256](left, right, out(output), count, path=path)
    assert np.array_equal(output, left + right)


ALIASES = "__global__ void k(int* a, const int* b, int* seen) { a[1] = 50; *seen = b[0] + b[1]; }"


@pytest.mark.parametrize("size", [8, 2**20], ids=["small", "large"])
def test_aliases(size, path):
    launch, seen = kernel(ALIASES)[1, 1], np.zeros(1, np.int32)
    for first, second, total in [
        (np.s_[:], np.s_[:], 50),
        (np.s_[:], np.s_[1:], 52),
        (np.s_[2:], np.s_[3:5], 54),
        (np.s_[::2], np.s_[::2], 50),
        (np.s_[::2], np.s_[1::2], 4),
    ]:
        data, wanted = np.arange(size, dtype=np.int32), np.arange(size)
        wanted[first][1] = 50
        launch(data[first], data[second], seen, path=path)
        assert seen[0] == total and np.array_equal(data, wanted)


def test_overlapping_views_of_two_types_stay_aligned(path):
    data = np.zeros(8)
    kernel("__global__ void k(char* a, double* b) { *b = 2; a[0] = 1; }")[1, 1](
        data.view(np.int8)[3:], data[1:], path=path
    )
    assert (data[1], data.view(np.int8)[3]) == (2, 1)


def test_two_writable_views_that_cannot_alias_are_refused(path):
    data = np.zeros((3, 3), np.int32)
    with pytest.raises(ArgumentError, match="a and b are different views of the same memory"):
        kernel("__global__ void k(int* a, int* b) {}")[1, 1](data, data.T, path=path)


def test_const_is_never_copied_back(path):
    data = np.zeros(1, np.int32)
    kernel("__global__ void k(const int* a) { *(int*)a = 1; }")[1, 1](data, path=path)
    assert data[0] == 0


@pytest.mark.parametrize("size", [4, 2**20], ids=["small", "large"])
def test_read_only_is_an_error_only_if_changed(size, path):
    launch = kernel("__global__ void k(int* b, int* a, int v) { b[0] += 1; a[2] = v; }")[1, 1]
    frozen, other = np.frombuffer(bytes(4 * size), np.int32), np.zeros(1, np.int32)
    launch(other, frozen, 0, path=path)
    with pytest.raises(ArgumentError, match="a is a read-only array, and the kernel changed its element 2"):
        launch(other, frozen, 9, path=path)
    assert other[0] == 1 and not frozen.any()


GLOBALS = """
struct Pair { short a; double b; };
__constant__ float taps[2][2] = {{1, 2}, {3}};
__device__ int calls = -5;
__device__ double ratio = 0.25;
namespace ns { static __device__ Pair pair = {1, 2.5}; }
__device__ const int fixed = 3;
__device__ int* cursor = &calls;
template <int N> __global__ void step(float* result) {
    calls += N;
    ns::pair.a += 1;
    *result = taps[1][0] + fixed;
}
__global__ void crash(int* nowhere) { calls = 99; __threadfence(); *nowhere = 1; }
"""


def test_globals_can_be_read_and_set_without_a_gpu():
    variables = cudabench.compile(GLOBALS, templates=["step<1>"]).globals
    assert variables["taps"].tolist() == [[1, 2], [3, 0]] and variables["taps"].dtype == np.float32
    assert (variables["calls"], variables["ratio"], variables["pair"]["b"]) == (-5, 0.25, 2.5)
    variables["taps"], variables["ns::pair"] = np.arange(4), {"a": 7, "b": 8}
    assert variables["taps"].tolist() == [[0, 1], [2, 3]] and variables["pair"].tolist() == (7, 8)
    with pytest.raises(ValueError, match="read-only"):
        variables["taps"][0] = 1  # it would change only a copy
    for name, value, message in [
        ("taps", np.zeros(3, np.float32), "It takes 2 values"),
        ("calls", 0.5, "whole number"),
        ("cursor", 0, "holds a device address"),
    ]:
        with pytest.raises(ArgumentError, match=message):
            variables[name] = value
    with pytest.raises(KeyError, match="The variables are: .*calls"):
        variables["nope"]


def test_globals_keep_one_value_across_instances_and_faults(path):
    program, result = cudabench.compile(GLOBALS), np.zeros(1, np.float32)
    program["step<1>"][1, 1](result, path=path)
    assert result[0] == 6
    program.globals["taps"] = [[0, 0], [10, 0]]
    program["step<1>"][1, 1].compare(result)
    with pytest.raises(cudabench.KernelError):
        program["crash"][1, 1](None, path=path)
    program["step<20>"][1, 1](result, path=path)
    assert (result[0], program.globals["calls"], program.globals["pair"]["a"]) == (13, 16, 3)
    assert cudabench.compile(GLOBALS).globals["calls"] == -5


@pytest.mark.gpu
def test_globals_keep_one_value_across_paths():
    program = cudabench.compile(
        "__managed__ int m; __device__ int d; __global__ void k() { m += 2; d += 1; }"
    )
    for path in ("runtime", "cpu", "driver"):
        program["k"][1, 1](path=path)
    assert (program.globals["m"], program.globals["d"]) == (6, 3)
