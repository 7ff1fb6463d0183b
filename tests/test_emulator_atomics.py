"""Corner cases of atomics and address spaces, as the PTX ISA states them."""

import numpy as np
import pytest
from support import kernel

from cudabench import CompileError, KernelError


def run(body, words):
    source = f"""struct S {{ int a, b; }};
        __global__ void k(unsigned* y, const __grid_constant__ S s) {{ {body} }}"""
    y = np.array(words, "u4")
    kernel(source, arch="sm_90")[1, 1](y, (1, 2), path="cpu")
    return y.tolist()


def test_only_noftz_keeps_subnormals_in_a_global_sum():
    body = """asm volatile("red.global.add.noftz.f32 [%0], %1;" :: "l"(y), "r"(5) : "memory");
        atomicAdd((float*)y + 1, __int_as_float(5));"""
    try:
        assert run(body, [3, 3]) == [8, 0]
    except CompileError:
        pytest.skip("this NVRTC has no .noftz for f32")


@pytest.mark.parametrize(("kind", "one", "nan"), [("f16", 0x3C00, 0x7E00), ("bf16", 0x3F80, 0x7FC0)])
def test_atomic_extremes_skip_nan_and_order_the_zeros(kind, one, nan):
    body = "".join(
        f"""asm volatile("red.global.{name}.noftz.v2.{kind}x2 [%0], {{%1, %2}};"
            :: "l"(y + {start}), "r"({nan}), "r"({0x8000 << 16 | one}u) : "memory");"""
        for name, start in (("max", 0), ("min", 2))
    )
    minus = 0x8000 << 16
    assert run(body, [minus | one, nan] * 2) == [one, one, minus | one, minus | one]


def test_parameters_lie_in_the_global_window():
    assert run("const void* volatile p = &s; y[0] = __isGlobal(p); y[1] = __isShared(p);", [9, 9]) == [1, 0]
    assert run("const void* volatile p = nullptr; y[0] = __isGlobal(p);", [9]) == [1]


@pytest.mark.parametrize(
    ("body", "kind", "words"),
    [
        ("atomicAdd((float4*)(y + 2), float4{});", "misaligned", "updated 16 bytes at byte 8 of y"),
        ("atomicAdd((float2*)(y + 1), float2{});", "misaligned", "not a multiple of 8"),
        (
            """__shared__ float2 v; void* volatile p = &v;
            asm volatile("red.add.v2.f32 [%0], {%1, %1};" :: "l"(p), "f"(1.f) : "memory");""",
            "out-of-bounds",
            "in global memory",
        ),
    ],
)
def test_a_vector_atomic_is_aligned_and_global(body, kind, words):
    with pytest.raises(KernelError, match=words) as caught:
        run(body, [0] * 8)
    assert caught.value.kind == kind
