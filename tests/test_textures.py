"""`Texture` and `Surface` as arguments, on every path and under the tools."""

import functools
import pickle

import numpy as np
import pytest

import cudabench
from cudabench import ArgumentError, KernelError, Surface, Texture

SOURCE = """
#define AT int x = threadIdx.x, y = threadIdx.y, z = threadIdx.z, i = (z * blockDim.y + y) * blockDim.x + x
__global__ void row(cudaTextureObject_t t, float* o, float step, float start) {
    AT;
    o[i] = tex1D<float>(t, start + step * x);
}
__global__ void flat(cudaTextureObject_t t, int* o) { AT; o[i] = tex1Dfetch<int>(t, x - 1); }
__global__ void flat2(cudaTextureObject_t t, int2* o) { AT; o[i] = tex1Dfetch<int2>(t, x); }
__global__ void image(cudaTextureObject_t t, float* o, float d) { AT; o[i] = tex2D<float>(t, x + d, y + d); }
__global__ void colours(cudaTextureObject_t t, float4* o) { AT; o[i] = tex2D<float4>(t, x, y); }
__global__ void bytes(cudaTextureObject_t t, uchar4* o) { AT; o[i] = tex2D<uchar4>(t, x, y); }
__global__ void pairs(cudaTextureObject_t t, float2* o) { AT; o[i] = tex1D<float2>(t, x); }
__global__ void volume(cudaTextureObject_t t, float* o) { AT; o[i] = tex3D<float>(t, x, y, z); }
__global__ void layers(cudaTextureObject_t t, float* o) { AT; o[i] = tex2DLayered<float>(t, x, y, z); }
__global__ void cube(cudaTextureObject_t t, float* o) {
    AT;
    float sign = x % 2 ? -1 : 1;
    o[i] = texCubemap<float>(t, sign * (x / 2 == 0), sign * (x / 2 == 1), sign * (x / 2 == 2));
}
__global__ void several(const cudaTextureObject_t* all, float* o) { AT; o[i] = tex2D<float>(all[x], 1, 0); }
__global__ void unlike(const cudaTextureObject_t* all, float* o) {
    AT;
    o[i] = tex2D<float>(all[x], 1, 0) + tex3D<float>(all[1], 0, 0, 0);
}
struct Tables { float scale; cudaTextureObject_t near, flat; };
__global__ void tables(Tables t, float* o) {
    AT;
    o[i] = t.scale * tex1D<float>(t.near, x) + tex1Dfetch<float>(t.flat, x);
}
__noinline__ __device__ float apart(cudaTextureObject_t t, int x) { return tex1Dfetch<float>(t, x); }
__global__ void calls(cudaTextureObject_t t, float* o) { AT; o[i] = apart(t, x); }
__global__ void mixed(const cudaTextureObject_t* t, float* o) { *o = tex1D<float>(t[0], 0) + apart(t[1], 0); }
__global__ void twice(cudaSurfaceObject_t s, int stride) {
    AT;
    surf2Dwrite(2 * surf2Dread<float>(s, 4 * x, y), s, stride * x, y);
}
__global__ void paint(cudaSurfaceObject_t s) {
    AT;
    surf2Dwrite(make_uchar4(x, y, 7, 255), s, 4 * x, y, cudaBoundaryModeZero);
}
__global__ void ramp(cudaSurfaceObject_t s) { AT; surf3Dwrite(i, s, 4 * x, y, z); }
__global__ void raw(unsigned long long handle, float* o) { o[0] = tex2D<float>(handle, 0, 0); }
__global__ void store(cudaTextureObject_t t, unsigned long long* kept) { *kept = t; }
"""
IMAGE = np.arange(1, 16, dtype=np.float32).reshape(3, 5)
RGBA = (np.arange(60) * 4).astype(np.uint8).reshape(3, 5, 4)


@functools.cache
def kernels():
    return cudabench.compile(SOURCE)


def line_of(name):
    return next(number for number, line in enumerate(SOURCE.splitlines(), 1) if name in line)


def fetch(name, texture, shape, *more, dtype=np.float32, channels=(), **options):
    out = np.zeros((*shape, *channels), dtype)
    kernels()[name][1, shape[::-1]](texture, out, *more, **options)
    return out


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({}, [1, 1, 1, 2, 4, 8, 8, 8]),
        ({"address": "border"}, [0, 0, 1, 2, 4, 8, 0, 0]),
        ({"address": "border", "border": 9}, [9, 9, 1, 2, 4, 8, 9, 9]),
        ({"address": "wrap", "normalized": True}, [4, 8, 1, 2, 4, 8, 1, 2]),
        ({"address": "mirror", "normalized": True}, [2, 1, 1, 2, 4, 8, 8, 4]),
        ({"filter": "linear"}, [1, 1, 1, 1.5, 3, 6, 8, 8]),
        ({"filter": "linear", "address": "border", "border": 10}, [10, 10, 5.5, 1.5, 3, 6, 9, 10]),
    ],
)
def test_filters_and_address_modes(path, options, expected):
    step = 0.25 if options.get("normalized") else 1
    texture = Texture(np.float32([1, 2, 4, 8]), **options)
    assert fetch("row", texture, (8,), step, -2 * step, path=path).tolist() == expected


def test_each_axis_has_its_own_address_mode(path):
    found = fetch("image", Texture(IMAGE, address=("border", "clamp")), (4, 6), 0, path=path)
    assert (found == np.pad(np.pad(IMAGE, [(0, 0), (0, 1)], "edge"), [(0, 1), (0, 0)])).all()


def test_the_kernel_decides_what_the_axes_and_integers_mean(path):
    assert (fetch("bytes", Texture(RGBA), (3, 5), dtype=np.uint8, channels=[4], path=path) == RGBA).all()
    assert (fetch("colours", Texture(RGBA), (3, 5), channels=[4], path=path) == np.float32(RGBA / 255)).all()
    block = RGBA.astype(np.float32)
    assert (fetch("volume", Texture(block), block.shape, path=path) == block).all()
    assert (fetch("layers", Texture(block), block.shape, path=path) == block).all()
    assert (fetch("image", Texture(block[0]), (5, 4), 0, path=path) == block[0]).all()
    faces = np.arange(6, dtype=np.float16).repeat(4).reshape(6, 2, 2)
    assert fetch("cube", Texture(faces), (6,), path=path).tolist() == [0, 1, 2, 3, 4, 5]


def test_tex1Dfetch_reads_any_array_by_its_flat_index(path):
    for array in (np.int16([5, -6, 7, 8]), np.int32([[5, -6], [7, 8]])):
        texture = Texture(array)
        assert fetch("flat", texture, (6,), dtype=np.int32, path=path).tolist() == [0, 5, -6, 7, 8, 0]
    assert (fetch("flat2", texture, (2,), dtype=np.int32, channels=[2], path=path) == array).all()


def test_arrays_in_any_form_are_read_as_they_are_at_the_launch(path):
    numbers = np.complex64([1 + 2j, 3 - 4j])
    assert fetch("pairs", Texture(numbers), (2,), channels=[2], path=path).tolist() == [[1, 2], [3, -4]]
    array = IMAGE.astype(">f4").T
    texture = pickle.loads(pickle.dumps(Texture(array)))
    assert (fetch("image", texture, (5, 3), 0, path=path) == IMAGE.T).all()
    texture = Texture(array)
    for _ in range(4):
        array += 1
        assert (fetch("image", texture, (5, 3), 0, path=path) == array).all()


def test_a_list_of_textures(path):
    assert fetch("several", [Texture(IMAGE), Texture(-IMAGE)], (2,), path=path).tolist() == [2, -2]


def test_a_handle_is_followed_into_structs_and_calls(path):
    table = Texture(IMAGE[0])
    assert fetch("tables", {"scale": 10, "near": table, "flat": table}, (3,), path=path).tolist() == [
        11,
        22,
        33,
    ]
    assert fetch("calls", table, (3,), path=path).tolist() == [1, 2, 3]
    with pytest.raises(ArgumentError, match="both tex1D and tex1Dfetch"):
        fetch("mixed", [table, table], (1,), path=path)


def test_what_a_kernel_writes_to_a_surface_comes_back(path):
    image = IMAGE.copy()
    kernels()["twice"][1, (5, 2)](Surface(image), 4, path=path)
    assert (image == IMAGE * [[2], [2], [1]]).all()
    colours = np.zeros((3, 5, 4), np.uint8)
    kernels()["paint"][1, (8, 8)](Surface(cudabench.out(colours)), path=path)
    assert colours.tolist() == [[[x, y, 7, 255] for x in range(5)] for y in range(3)]
    block = np.zeros((2, 3, 4), np.int32)
    kernels()["ramp"][1, (4, 3, 2)](Surface(block), path=path)
    assert block.ravel().tolist() == list(range(24))


@pytest.mark.parametrize("isolated", [False, True])
def test_device_arrays_as_texels(default_path, isolated):
    image = cudabench.to_device(IMAGE)
    out = cudabench.empty((3, 5), np.float32)
    for _ in range(3):
        kernels()["twice"][1, (5, 3)](Surface(image), 4, isolated=isolated)
        kernels()["image"][1, (5, 3)](Texture(image), out, 0, isolated=isolated)
    assert (out.numpy() == 8 * IMAGE).all()
    numbers = cudabench.to_device(np.arange(8, dtype=np.int32))
    assert fetch("flat", Texture(numbers[3:]), (4,), dtype=np.int32).tolist() == [0, 3, 4, 5]


@pytest.mark.parametrize(
    ("make", "words"),
    [
        (lambda: Texture([1.0]), "takes a NumPy array"),
        (lambda: Texture(np.zeros(4)), r"astype\(np.float32\)"),
        (lambda: Surface(np.zeros(4, np.int64)), r"astype\(np.int32\)"),
        (lambda: Texture(cudabench.out(IMAGE)), "use a Surface"),
        (lambda: Texture(np.complex64([1j]), channels=1), "has 2 channels"),
        (lambda: Texture(IMAGE[:0]), "not empty"),
        (lambda: Texture(np.zeros((3, 3, 3, 3), np.float32)), "1 to 3 axes"),
        (lambda: Texture(IMAGE, channels=4), "one of 4 for the channels"),
        (lambda: Texture(IMAGE, channels=3), "channels got the int 3"),
        (lambda: Texture(IMAGE, "bilinear"), "'point', 'linear'"),
        (lambda: Texture(IMAGE, address="repeat"), "'wrap', 'clamp'"),
        (lambda: Texture(IMAGE, address=["clamp"] * 3), "one for each axis"),
        (lambda: Texture(IMAGE, address="wrap"), "needs normalized=True"),
        (lambda: Texture(IMAGE, border="red"), "one for each channel"),
        (lambda: Texture(IMAGE.astype(np.int32), "linear"), "cannot give int32"),
        (lambda: Texture(IMAGE.astype(np.int32), as_float=True), "8-bit and 16-bit"),
        (lambda: Texture(RGBA, "linear", as_float=False), "Leave out as_float"),
    ],
)
def test_bad_options_are_refused_at_once(make, words):
    with pytest.raises(ArgumentError, match=words):
        make()


@pytest.mark.parametrize(
    ("texture", "words"),
    [
        (Texture(np.zeros((3, 5, 7), np.float32)), "with tex2D, but it is a 3-D texture of 7 × 5 × 3 texels"),
        (Texture(RGBA[..., :3]), "add a fourth with np.pad"),
        (Texture(IMAGE.astype(np.int32)), "to fetch floats, but it holds int32"),
        (Texture(RGBA, as_float=False), "to fetch floats, but it holds uint8"),
        (Texture(np.zeros((2**16 + 1, 3), np.uint8)), "height of 65,537 texels"),
        (Surface(IMAGE), "[Tt]exture"),
        (IMAGE, r"cudabench.Texture"),
    ],
)
def test_a_texture_that_does_not_fit_the_kernel_is_refused(texture, words):
    with pytest.raises(ArgumentError, match=words):
        fetch("image", texture, (1, 1), 0, path="cpu")


def test_a_mismatch_that_only_running_shows_names_the_line():
    textures = [Texture(IMAGE), Texture(np.zeros((3, 5, 7), np.float32))]
    with pytest.raises(KernelError, match=r"used all\[1\] with tex2D, but it is a 3-D texture") as raised:
        fetch("unlike", textures, (2,), path="cpu")
    assert (raised.value.line, raised.value.thread) == (line_of("tex3D<float>(all[1]"), (1, 0, 0))


def test_a_handle_that_is_no_texture_is_a_fault():
    out = np.zeros(1, np.float32)
    with pytest.raises(KernelError, match="used 0x0 with tex2D, and it is no texture object"):
        kernels()["raw"][1, 1](0, out, path="cpu")
    kept = np.zeros(1, np.uint64)
    kernels()["store"][1, 1](Texture(IMAGE), kept, path="cpu")
    (finding,) = kernels()["raw"][1, 1].check(kept[0], out).findings
    assert (finding.kind, finding.line) == ("out-of-bounds", line_of("raw"))


@pytest.mark.parametrize(
    ("stride", "kind", "words"),
    [(8, "out-of-bounds", "wrote 4 bytes at x = 24, y = 0 of s"), (1, "misaligned", "x counts bytes")],
)
def test_a_bad_surface_access_is_located(path, stride, kind, words):
    image = IMAGE.copy()
    with pytest.raises(KernelError, match=words) as raised:
        kernels()["twice"][1, (5, 3)](Surface(image), stride, path=path)
    assert (raised.value.kind, raised.value.line) == (kind, line_of("stride * x"))
    assert (image == IMAGE).all()


def test_check_follows_surfaces():
    twice = kernels()["twice"][1, (5, 3)]
    assert twice.check(Surface(IMAGE.copy()), 4).ok
    assert {each.kind for each in twice.check(Surface(IMAGE.copy()), 0).findings} == {"race"}
    unwritten = twice.check(Surface(cudabench.out(IMAGE.copy())), 4)
    assert {each.kind for each in unwritten.findings} == {"uninitialized"}


def test_checking_sees_a_fetch_of_a_texel_that_nothing_wrote(monkeypatch):
    monkeypatch.setenv("CUDABENCH_PATH", "cpu")
    with cudabench.checking() as report:
        image = cudabench.empty((3, 5, 4), np.uint8)
        kernels()["paint"][1, (5, 2)](Surface(image))
        fetch("colours", Texture(image), (2, 5), channels=[4])
        fetch("bytes", Texture(image), (3, 5), dtype=np.uint8, channels=[4])
    assert [(each.kernel, each.kind) for each in report.findings] == [("bytes", "uninitialized")]


def test_profile_counts_fetches_apart_from_global_loads():
    out = np.zeros((8, 8), np.float32)
    totals = kernels()["image"][1, (8, 8)].profile(Texture(IMAGE, "linear"), out, 0.25).totals
    assert (totals["texture_requests"], totals["texture_fetches"], totals["global_load_requests"]) == (
        2,
        64,
        0,
    )


@pytest.mark.gpu
def test_compare_finds_the_paths_to_agree():
    out = np.zeros((3, 5), np.float32)
    assert kernels()["image"][1, (5, 3)].compare(Texture(IMAGE / 7, "linear"), out, 0.3).ok
    assert kernels()["twice"][1, (5, 3)].compare(Surface(IMAGE.copy()), 4).ok
