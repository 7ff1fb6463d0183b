"""Kernels that were written for CuPy, PyCUDA and Thrust, and the less common standard headers."""

import numpy as np
import pytest

import cudabench

# Each is the same expression in C++ and for NumPy.
EXPRESSIONS = {
    "2 * a - b / 3 + 1.5": lambda a, b: 2 * a - b / 3 + 1.5,
    "a * b / (0.5f - b)": lambda a, b: a * b / (0.5 - b),
    "1 / -conj(a)": lambda a, b: 1 / -a.conj(),
    "abs(a) + norm(b) * C(0, 1)": lambda a, b: abs(a) + abs(b) ** 2 * 1j,
    "C(arg(a), real(b) + imag(a))": lambda a, b: np.angle(a) + 1j * (b.real + a.imag),
    "exp(a) + log(b) + sqrt(a) + log10(b)": lambda a, b: np.exp(a) + np.log(b) + np.sqrt(a) + np.log10(b),
    "sin(a) * cos(b) + tanh(a) + atan(b)": lambda a, b: np.sin(a) * np.cos(b) + np.tanh(a) + np.arctan(b),
    "pow(a, 2) + pow(b, a) + pow(2.0, a)": lambda a, b: a**2 + b**a + 2.0**a,
    "NS::polar(a.real(), 0.5)": lambda a, b: a.real * np.exp(0.5j),
    "(((C(a) += b) *= 2) -= 1.0) /= b": lambda a, b: ((a + b) * 2 - 1) / b,
    "C(a == 0, a != b)": lambda a, b: (a == 0) + 1j * (a != b),
}
A = np.array([1 + 2j, -0.5 + 0.25j, -2 - 1j])
B = np.array([2 - 1j, -0.5 + 0.25j, 0.3 + 3j])


@pytest.fixture(scope="module")
def program():
    stores = "".join(f"out[3 * {row} + i] = {text};\n" for row, text in enumerate(EXPRESSIONS))
    body = f"{{ int i = threadIdx.x; C a = x[i], b = y[i];\n{stores}}}"
    return cudabench.compile(f"""
#include <cupy/complex.cuh>
#include <cupy/carray.cuh>
#include <cupy/atomics.cuh>
#include <cupy/math_constants.h>
#include <thrust/complex.h>
extern "C" {{
#include <pycuda-complex.hpp>
}}
namespace single {{
    namespace NS = thrust;
    using C = complex<float>;
    __global__ void evaluate(const C* x, const C* y, C* out) {body}
}}
namespace twice {{
    namespace NS = pycuda;
    using C = pycuda::complex<double>;
    __global__ void evaluate(const C* x, const C* y, C* out) {body}
}}
__constant__ pycuda::complex<float> table[2];
struct Packed {{ float weight; pycuda::complex<float> z; }};
static_assert(sizeof(Packed) == 12 && alignof(thrust::complex<double>) == 16);
__global__ void pycuda_habits(pycuda::complex<float>* out, pycuda::complex<float> factor) {{
    __shared__ pycuda::complex<float> staged[1];
    pycuda::complex<float> sum;
    sum += table[1] * factor;
    sum._M_im += 1;
    staged[0] = sum;
    out[0] = staged[0] + pow(table[0], 2);
}}
__global__ void cupy_habits(complex<double>* z, float16* h, float16 step, long long* count) {{
    CUPY_FOR(i, 3) {{
        z[i] = isnan(z[i]) ? complex<double>(CUDART_PI) : max(rint(z[i]), complex<double>(1, 1));
        h[i] = max(h[i], step) * 2 + exp(h[i]);
        h[i] += step;
        atomicAdd(count, -1LL);
    }}
}}
""")


@pytest.mark.slow
@pytest.mark.parametrize(("name", "dtype", "rtol"), [("single", "c8", 1e-5), ("twice", "c16", 1e-13)])
def test_complex_arithmetic_equals_numpys(program, path, name, dtype, rtol):
    out = np.zeros((len(EXPRESSIONS), 3), dtype)
    program[f"{name}::evaluate"][1, 3](A.astype(dtype), B.astype(dtype), out, path=path)
    np.testing.assert_allclose(out, [each(A, B) for each in EXPRESSIONS.values()], rtol=rtol)


@pytest.mark.slow
def test_pycudas_habits(program, path):
    out = np.zeros(1, "c8")
    program.globals["table"] = [0, 1j]
    program["pycuda_habits"][1, 1](out, 2 + 1j, path=path)
    assert out[0] == -1 + 3j and program.diagnostics == ()


@pytest.mark.slow
def test_cupys_habits(program, path):
    z = np.array([np.nan, 1.2 + 0.4j, 0.9 + 2.2j])
    h = np.array([0, 1, -1], "f2")
    count = np.zeros(1, "i8")
    expected = np.maximum(h, 0.5) * 2 + np.exp(h) + 0.5
    program["cupy_habits"][1, 2](z, h, 0.5, count, path=path)
    assert z.tolist() == [np.pi, 1 + 1j, 1 + 2j] and count[0] == -3
    np.testing.assert_allclose(h, expected, rtol=2e-3)


def test_what_nvcc_has_without_an_include_and_the_types_of_host_libraries(path):
    source = """
    #include <cuda.h>
    #include <cufft.h>
    #include <initializer_list>
    #include <new>
    struct S { char a; double b; };
    static_assert(offsetof(S, b) == 8 && CUDA_VERSION == CUDART_VERSION && sizeof(CUtensorMap) == 128);
    __global__ void k(cufftComplex* z, int n) {
        register float* scratch = (float*)alloca(n * sizeof(float));
        for (int i = 0; i < n; i++) new (scratch + i) float(i);
        z->x = scratch[n - 1];
        z->y = std::max({1, n, 2}) + std::min({3, n});
    }"""
    z = np.zeros(1, "c8")
    cudabench.compile(source)["k"][1, 1](z, 5, path=path)
    assert z[0] == 4 + 8j


def test_a_name_after_a_single_colon_needs_no_include():
    source = "__global__ void k(float* x) { *x = *x>3?*x:NAN; }"
    x = np.zeros(1, "f4")
    cudabench.compile(source)["k"][1, 1](x, path="cpu")
    assert np.isnan(x[0])
