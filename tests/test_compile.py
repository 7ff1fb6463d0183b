"""cudabench.compile: kernels, templates, signatures, resources, artifacts and options."""

import hashlib
import json
import os
import shutil
import sysconfig
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from unittest.mock import ANY

import numpy as np
import pytest
from support import VECTOR_ADD, Page, kernel, python

import cudabench
from cudabench import ArgumentError, CompileError, CudabenchError

TEMPLATES = """
namespace ns {
template <typename T, int N> __global__ void __launch_bounds__(N) scan(T* data) {
    __shared__ T tile[N];
    tile[threadIdx.x] = data[threadIdx.x];
    __syncthreads();
    data[threadIdx.x] = tile[N - 1 - threadIdx.x];
}
__global__ void plain(int* data) { *data = 1; }
}
"""


def test_signature():
    found = kernel(VECTOR_ADD)
    assert (found.name, found.lowered_name) == ("vector_add", "vector_add")
    assert [(each.name, each.type, each.dtype) for each in found.parameters] == [
        ("left", "const float*", np.float32),
        ("right", "const float*", np.float32),
        ("output", "float*", np.float32),
        ("count", "int", np.int32),
    ]


def test_signature_of_many_types():
    found = kernel("""
        #include <cuda_fp16.h>
        #include <cuda/std/complex>
        typedef float real;
        enum class Mode : unsigned char { A, B = 200 };
        struct Base { char tag; };
        struct Item : Base { double weight[2]; };
        #define MAKE(name) __global__ void name
        MAKE(k)(const real* __restrict__ a, float4* b, __half2* c, void* d, size_t e, bool f, Mode g, Item h,
                cuda::std::complex<double>* i, float (*j)[16], unsigned char) {}
    """)
    item = np.dtype([("tag", "i1"), ("weight", "f8", 2)], align=True)
    assert [(each.name, each.type, each.dtype) for each in found.parameters] == [
        ("a", "const real*", np.float32),
        ("b", "float4*", np.float32),
        ("c", "__half2*", np.float16),
        ("d", "void*", None),
        ("e", "size_t", np.uint64),
        ("f", "bool", np.bool_),
        ("g", "Mode", np.uint8),
        ("h", "Item", item),
        ("i", ANY, np.complex128),
        ("j", "float(*)[16]", np.float32),
        ("arg10", "unsigned char", np.uint8),
    ]


def test_signature_follows_the_real_build_not_the_debug_one():
    source = (
        "#ifdef __CUDACC_DEBUG__\n#define T int\n#else\n#define T float\n#endif\n__global__ void k(T*) {}"
    )
    assert kernel(source).parameters[0].dtype == np.float32
    assert kernel(source, options=["-G"]).parameters[0].dtype == np.int32


def test_static_and_anonymous_kernels_and_packs():
    program = cudabench.compile("""
        namespace { __global__ void hidden(int* a) { *a = 1; } }
        static __global__ void local(int* b) { *b = 1; }
        template <class... T> __global__ void pack(T... v) {}
    """)
    assert set(program.kernels) == {"hidden", "local"}
    assert [(each.name, each.type) for each in program["pack<int, float>"].parameters] == [
        ("v0", "int"),
        ("v1", "float"),
    ]


def test_template_on_first_use_leaves_the_program_alone():
    program = cudabench.compile(TEMPLATES)
    before = program.ptx, program.artifact("cubin").sha256
    scan = program["ns::scan<float, 128>"]
    assert scan.lowered_name == "_ZN2ns4scanIfLi128EEEvPT_"
    assert scan.lowered_name in scan.ptx and scan.lowered_name not in program.ptx
    assert (program.ptx, program.artifact("cubin").sha256) == before
    assert scan is program["ns::scan< float,128 >"] is program["scan<float,128>"] is scan.of(np.float32, 128)
    assert scan.program is program
    assert scan.of(np.dtype("float16"), np.int64(32)).resources.shared_bytes == 64


def test_templates_asked_for_are_in_the_program():
    program = cudabench.compile(TEMPLATES, templates=["ns::scan<double, 64>"])
    assert set(program.kernels) == {"ns::plain", "ns::scan<double, 64>"}
    assert program["ns::scan<double,64>"].lowered_name in program.ptx
    assert program["plain"] is program["ns::plain"] is program["_ZN2ns5plainEPi"]


@pytest.mark.parametrize("name", ["nope", "nope<int>", "ns::scan"])
def test_unknown_name_lists_the_kernels(name):
    with pytest.raises(CudabenchError, match=r"ns::plain, ns::scan<\.\.\.>") as caught:
        cudabench.compile(TEMPLATES)[name]
    assert isinstance(caught.value, KeyError)


def test_bad_template_arguments():
    program = cudabench.compile(TEMPLATES)
    with pytest.raises(CompileError, match=r'(?s)ns::scan<flaot, 4> in kernel.cu.*"flaot" is undefined'):
        program["ns::scan<flaot, 4>"]
    with pytest.raises(ArgumentError, match=r"2\.5 cannot be a template argument"):
        program["ns::scan<int, 4>"].of("int", 2.5)


def test_overloads():
    program = cudabench.compile("__global__ void k(float* a) {}\n__global__ void k(int* a, int n) {}")
    assert program["k(int *, int)"].parameters[1].name == "n"
    with pytest.raises(CudabenchError, match=r"program\['k\(float\*\)'\]"):
        program["k"]


def test_resources():
    source = """
        __global__ void k(float* data, int n) {
            __shared__ float tile[100];
            float kept[64];
            for (int i = 0; i < 64; ++i) kept[i] = data[i];
            tile[threadIdx.x] = n;
            __syncthreads();
            for (int i = 0; i < 64; ++i) data[i] = kept[INDEX] * tile[n];
        }
    """
    roomy = kernel(source, defines={"INDEX": "63 - i"}).resources
    assert roomy.registers > 64
    assert (roomy.shared_bytes, roomy.local_bytes, roomy.spill_bytes) == (400, 0, 0)
    tight = kernel(source, defines={"INDEX": "63 - i"}, options=["--maxrregcount", "32"]).resources
    assert tight.registers == 32 and tight.spill_bytes > 0
    assert kernel(source, defines={"INDEX": "(i + n) % 64"}).resources.local_bytes == 256


@pytest.mark.parametrize(
    ("arch", "block", "shared", "fraction", "limit"),
    [
        ("sm_75", 256, 0, 1.0, "warps"),
        ("sm_75", 32, 0, 0.5, "blocks"),
        ("sm_75", (16, 16), 40_000, 0.25, "shared memory"),
        ("sm_86", 1024, 0, 2 / 3, "warps"),
        ("sm_90", 256, 300_000, 0.0, "shared memory"),
    ],
)
def test_occupancy(arch, block, shared, fraction, limit):
    found = kernel(VECTOR_ADD, arch=arch).occupancy(block, shared)
    assert (found, found.limited_by) == (fraction, limit)


def test_artifacts():
    program = cudabench.compile(VECTOR_ADD, arch="compute_80")
    ptx, cubin, ltoir = map(program.artifact, ("ptx", "cubin", "ltoir"))
    assert (ptx.target, cubin.target, ltoir.target) == ("compute_80", "sm_80", "lto_80")
    assert ptx.data.decode() == program.ptx and ".target sm_80" in program.ptx and ".loc" in program.ptx
    assert cubin.data.startswith(b"\x7fELF") and ltoir.data not in (b"", cubin.data)
    assert cubin.sha256 == hashlib.sha256(cubin.data).hexdigest()
    with pytest.raises(ArgumentError, match="'ptx', 'cubin' or 'ltoir'"):
        program.artifact("fatbin")


def test_sass_has_instructions_and_lines():
    sass = cudabench.compile(VECTOR_ADD).sass
    assert "FADD" in sass and '"kernel.cu", line 3' in sass


@pytest.mark.slow
def test_hashes_are_the_same_in_another_process_folder_and_install(tmp_path):
    nvrtc = Path(cudabench.probe().nvrtc.file)
    if nvrtc.parents[2].name != "nvidia" or not hasattr(os, "link"):
        pytest.skip("moves an installation of the pip wheels, and this NVRTC is not from one")
    for wheel in nvrtc.parents[2].iterdir():
        if wheel.name.startswith(("cuda_", "cu1")):
            shutil.copytree(wheel, tmp_path / "nvidia" / wheel.name, copy_function=os.symlink)
    code = """if True:
        import cudabench, pathlib
        program = cudabench.compile(pathlib.Path("k.cu"), cache=False)
        for kind in ("ptx", "cubin", "ltoir"):
            assert not any(word in program.artifact(kind).data for word in (b"site-packages", b"nvidia/"))
            print(program.artifact(kind).sha256)
    """
    hashes = []
    for folder, library in (("a", nvrtc), ("b", tmp_path / nvrtc.relative_to(nvrtc.parents[3]))):
        (tmp_path / folder).mkdir()
        (tmp_path / folder / "twice.h").write_text(
            "__device__ float twice(float x) { assert(x); return 2 * x; }"
        )
        (tmp_path / folder / "k.cu").write_text("""
            #include <cuda_fp16.h>
            #include <cuda/std/utility>
            #include "twice.h"
            __global__ void k(float* x) {
                *x = __half2float(__float2half(twice(cuda::std::exchange(x[1], 0))));
            }""")
        hashes.append(python(code, tmp_path / folder, CUDABENCH_NVRTC=str(library)))
    assert hashes[0] == hashes[1]


@pytest.mark.no_gpu
def test_the_wheels_alone_are_used():
    report = cudabench.probe()
    if "CUDABENCH_NVRTC" in os.environ:
        pytest.skip("CUDABENCH_NVRTC names another installation")
    assert report.headers.ok
    for file in (report.nvrtc.file, report.runtime.file, *report.headers.folders):
        assert Path(file).is_relative_to(sysconfig.get_path("platlib"))


@pytest.mark.no_gpu
def test_default_target_without_a_gpu():
    assert cudabench.compile(VECTOR_ADD).artifact("cubin").target == "sm_75"


def test_defines_and_options():
    source = "static_assert(A == 3 && B && !C && D == 1 && sizeof(T) == 2 && __cplusplus > 201703L);"
    defines = {"A": np.int64(3), "B": True, "C": False, "T": "unsigned short"}
    program = cudabench.compile(
        source, defines=defines, options=["-D", "D", "-std=c++20", "-O3", "-arch=sm_86"]
    )
    assert program.arch == "sm_86"
    assert "assert" not in cudabench.compile("__global__ void k() { assert(0); }", defines={"NDEBUG": 1}).ptx
    source = "__global__ void k(float* x) { *x = 1 / *x; }"
    assert "approx" in cudabench.compile(source, options="--use_fast_math").ptx
    assert "approx" not in cudabench.compile(source).ptx


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"arch": "sm_12"}, "sm_XX or compute_XX.*80, 86"),
        ({"arch": 80}, "sm_XX or compute_XX"),
        ({"arch": "sm_80", "options": ["-arch=sm_86"]}, "Two targets"),
        ({"options": ["--no-such"]}, "unrecognized option --no-such"),
        ({"options": ["-dlto"]}, r"artifact\('ltoir'\)"),
        ({"options": [3]}, "options holds 3"),
        ({"defines": {"A B": 1}}, "name of a macro"),
        ({"defines": ["A=1"]}, "Give a dict"),
        ({"headers": {"a.h": 3}}, "header a.h is of type int"),
        ({"include_dirs": ["no/such/folder"]}, "does not exist"),
        ({"name": ""}, "one line of text"),
        ({"source": None}, "text or a Path"),
        ({"source": "kernel.cu"}, r"Pass Path\('kernel.cu'\)"),
        ({"source": Path("missing.cu")}, "Cannot read .*missing.cu"),
    ],
)
def test_bad_arguments(arguments, message):
    with pytest.raises(CompileError, match=message):
        cudabench.compile(**{"source": VECTOR_ADD, **arguments})


def test_another_nvrtc_that_cannot_load(monkeypatch, tmp_path):
    (tmp_path / "libnvrtc.so").write_text("not a library")
    monkeypatch.setenv("CUDABENCH_NVRTC", str(tmp_path / "libnvrtc.so"))
    with pytest.raises(cudabench.UnavailableError, match="CUDABENCH_NVRTC"):
        cudabench.compile(VECTOR_ADD)


def test_threads_get_their_own_programs():
    with ThreadPoolExecutor(4) as threads:
        names = threads.map(lambda n: kernel(f"__global__ void k{n}() {{}}").name, range(8))
    assert list(names) == [f"k{n}" for n in range(8)]


def test_displays_keep_text_as_text():
    source = "#warning <img src=x>\ntemplate <class T> __global__ void k(T* x) { int unused; } // <script>"
    program = cudabench.compile(source, name="<script>é.cu", templates=["k<int>"])
    page = Page(program._repr_html_())
    assert not {"script", "img", "int"} & set(page.tags)
    for text in ("<script>é.cu", "<img src=x>", "k<int>(int* x)"):
        assert text in page.text and text in repr(program)
    for result in (program, program["k<int>"], program.artifact("ptx"), program["k<int>"].occupancy(32)):
        assert json.loads(json.dumps(result.to_dict())) == result.to_dict()


@pytest.mark.parametrize("name", ["é.cu", "向量.cu", "sub\\k.cu"])
def test_a_file_name_with_escapes_still_marks_the_users_code(name):
    program = cudabench.compile("__device__ int v = 7;\n__global__ void k(int* x) { x[1] = v; }", name=name)
    assert program.globals["v"] == 7
    shown = name.replace("\\", "/")
    assert f'"{shown}", line 2' in program.sass
    (finding,) = program["k"][1, 1].check(np.zeros(1, np.int32)).findings
    assert (finding.file, finding.line) == (shown, 2)
