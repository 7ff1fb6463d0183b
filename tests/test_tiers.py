"""The cpu path's two tiers give the same results and faults, and compiled code comes and goes when due."""

import ctypes
import gc
import platform
import weakref

import numpy as np
import pytest
from differential import indexing, running
from differential.forms import FAMILIES
from differential.values import COUNT
from support import kernel

import cudabench
from cudabench.emulator.compiled import code
from cudabench.emulator.executor import Emulator
from cudabench.emulator.jit import engine
from cudabench.emulator.options import Extent, Options, Shape

TIERS = ["interpreter", "compiled"]
IS_X86 = platform.machine() in ("x86_64", "AMD64")

PROGRAM = """
__global__ void tiled(const float* a, float* out, int n) {
    __shared__ float tile[16][17];
    int x = blockIdx.x * 16 + threadIdx.x, y = blockIdx.y * 16 + threadIdx.y;
    float sum = 0;
    for (int k0 = 0; k0 < n; k0 += 16) {
        tile[threadIdx.x][threadIdx.y] = y < n && k0 + threadIdx.x < n ? a[y * n + k0 + threadIdx.x] : 0;
        __syncthreads();
        for (int k = 0; k < 16; ++k) sum += tile[k][threadIdx.y];
        __syncthreads();
    }
    if (x < n && y < n) out[y * n + x] = sum;
}
__global__ void racing(int* log) {
    __shared__ int next;
    if (threadIdx.x == 0) next = 0;
    __syncthreads();
    for (int round = 0; round < 5; ++round) {
        if (threadIdx.x / 32 == round + 2) return;
        if (threadIdx.x % 32 == 0) log[next++] = threadIdx.x / 32;
        __syncthreads();
    }
}
__global__ void nans(const float* in, float* out) {
    float x = in[threadIdx.x] * 2 + 1;
    out[threadIdx.x] = (x - 3) * x;
    out[32 + threadIdx.x] = copysignf(1, x);
}
__global__ void stray(int* data, int shift, int step) {
    __shared__ int tile[64];
    tile[threadIdx.x + shift] = 1;
    __syncthreads();
    *(int*)((char*)&data[blockIdx.x * 64 + threadIdx.x] + step) = tile[threadIdx.x];
}
__global__ void stuck(volatile int* flag) {
    if (threadIdx.x < 32) __syncthreads();
    while (!*flag) {}
}
"""


@pytest.fixture(scope="module")
def program():
    return cudabench.compile(PROGRAM)


@pytest.fixture
def in_each_tier(monkeypatch):
    """Gives what a function does in each tier. With one worker, even a race has one outcome."""
    monkeypatch.setenv("CUDABENCH_CPU_THREADS", "1")

    def run(function, *args):
        results = []
        for tier in TIERS:
            monkeypatch.setenv("CUDABENCH_CPU_TIER", tier)
            results.append(function(*args))
        return results

    return run


def test_a_tiled_kernel_is_right_for_each_width(program, monkeypatch):
    monkeypatch.setenv("CUDABENCH_CPU_TIER", "compiled")
    for n in (32, 21, 32):  # the code for one width must not be used for another
        a, out = np.arange(n * n, dtype=np.float32).reshape(n, n), np.zeros((n, n), np.float32)
        program["tiled"][(2, 2), (16, 16)](a, out, n, path="cpu")
        np.testing.assert_array_equal(out, np.tile(a.sum(axis=1, keepdims=True), n))


@pytest.mark.parametrize("kind", ["int", "long long"])
@pytest.mark.parametrize("text, divisor", [("8", 8), ("warpSize", 32), ("(int)blockDim.y", 1)])
def test_a_negative_index_is_divided_towards_zero(tier, kind, text, divisor):
    divide = kernel(f"""__global__ void divide(int* out, int warps) {{
        {kind} i = ({kind})threadIdx.x - 32 * warps;
        out[threadIdx.x] = i / {text}, out[128 + threadIdx.x] = (i + 1) % {text};
    }}""")
    divide[1, 128](out := np.zeros((2, 128), np.int32), 2, path="cpu")
    index = np.arange(-64, 64)
    np.testing.assert_array_equal(out, [np.trunc(index / divisor), np.fmod(index + 1, divisor)])


def test_an_index_is_put_together_from_bytes(tier):
    place = kernel("""__global__ void place(unsigned* out, unsigned row) {
        out[threadIdx.x] = row * 256 + threadIdx.x % 256;
        out[512 + threadIdx.x] = __byte_perm(threadIdx.x, row, 0x0417);
    }""")
    place[1, 512](out := np.zeros((2, 512), np.uint32), 0x12345678, path="cpu")
    thread = np.arange(512)
    assert (out[0] == 0x34567800 + thread % 256).all()
    assert (out[1] == thread % 256 << 24 | 0x780000 | thread & 0xFF00 | 0x12).all()


@pytest.mark.parametrize("kind", ["u32", "s32", "u64", "s64"])
def test_a_literal_bit_field_is_as_one_from_registers(tier, kind):
    bits = int(kind[1:])
    word, held = ("unsigned", "r") if bits == 32 else ("unsigned long long", "l")
    fields = [(0, 1), (2, 3), (5, bits - 5), (3, 9), (bits - 1, 1), (0, bits), (7, 0), (bits - 2, 3)]
    lines = [
        f'asm("{opcode}, {field};" : "={held}"(r) : "{held}"({a}), "{held}"({b}), '
        f'"r"({start} + zero), "r"({length} + zero)); out[32 * row++ + threadIdx.x] = r;'
        for opcode in (f"bfe.{kind} %0, %1", f"bfi.b{bits} %0, %1, %2")
        for a, b in [("index", "same"), ("same", "index"), ("mixed", "index")]
        for start, length in fields
        for field in (f"{start}, {length}", "%3, %4")
    ]
    cut = kernel(f"""__global__ void cut({word}* out, int zero) {{
        {word} same = zero - 77777, index = same * 32 + threadIdx.x, mixed = index * index, r, row = 0;
        {" ".join(lines)}
    }}""")
    cut[1, 32](out := np.zeros((len(lines), 32), f"u{bits // 8}"), 0, path="cpu")
    assert out.any() and (out[::2] == out[1::2]).all()


@pytest.mark.parametrize("shift", [1, 9])
def test_some_lanes_store_to_runs_of_odd_lengths(monkeypatch, shift):
    monkeypatch.setenv("CUDABENCH_CPU_TIER", "compiled")
    runs = kernel(f"""__global__ void runs(int* out, int idle) {{
        __shared__ int tile[96];
        unsigned t = threadIdx.x, place = (t + {shift}) / 16 * 32 + (t + {shift}) % 16;
        tile[place] = -1;
        __syncthreads();
        if (t != idle) tile[place] = t;
        __syncthreads();
        out[t] = tile[place];
    }}""")
    runs[1, 32](out := np.zeros(32, np.int32), 1, path="cpu")
    assert out.tolist() == [0, -1, *range(2, 32)]


def test_warps_take_their_turns_in_the_same_order(program, in_each_tier):
    def run():
        program["racing"][1, 256](log := np.full(40, -1, np.int32), path="cpu")
        return log.tolist()

    interpreted, compiled = in_each_tier(run)
    assert interpreted == compiled and interpreted.count(7) == 5 and interpreted.count(3) == 1


def test_every_nan_that_can_be_seen_is_the_gpus(program, monkeypatch):
    monkeypatch.setenv("CUDABENCH_CPU_TIER", "compiled")
    given, out = np.full(32, 0xFFC01234, np.uint32).view(np.float32), np.zeros(64, np.float32)
    program["nans"][1, 32](given, out, path="cpu")
    assert (out[:32].view(np.uint32) == 0x7FFFFFFF).all() and (out[32:] == 1).all()


PASSING_ON = ["-x", "fabs(x)", "-x * y", "y - x * y", "-(x + y) / y", "fabs(x) * fabs(x)", "sqrt(-x)"]
PASSING_ON += ["__dmul_rn(x, -1.0)", "__ddiv_rn(x, -1.0)", "__dsub_rn(-0.0, x)", "__fma_rn(x, -1.0, y)"]


def changed_nans(path):
    """The expressions that do not give an f64 NaN back as it was."""
    stores = "".join(f"out[{4 * row} + t] = {each};" for row, each in enumerate(PASSING_ON))
    passing = kernel(f"""__global__ void passing(const double* in, double y, double* out) {{
        int t = threadIdx.x;
        double x = in[t];
        {stores}
    }}""")
    given = np.array([0x7FF8 << 48, 0xFFF8 << 48, 0x7FF8 << 48 | 1954, 0xFFF8 << 48 | 7], np.uint64)
    passing[1, 4](given.view(np.float64), 3.0, out := np.zeros((len(PASSING_ON), 4)), path=path)
    return [each for each, row in zip(PASSING_ON, out.view(np.uint64), strict=True) if (row != given).any()]


def test_an_f64_nan_keeps_its_sign_and_payload(tier):
    assert not changed_nans("cpu")


@pytest.mark.gpu
def test_a_gpu_keeps_an_f64_nans_sign_and_payload():
    assert not changed_nans("driver")


@pytest.mark.parametrize(
    "name, numbers, kind",
    [
        ("stray", (1, 0), "out-of-bounds"),
        ("stray", (0, 4), "out-of-bounds"),
        ("stray", (0, 2), "misaligned"),
        ("stuck", (), "deadlock"),
    ],
)
def test_a_fault_is_told_in_the_same_words(program, in_each_tier, name, numbers, kind):
    def run():
        with pytest.raises(cudabench.KernelError) as caught:
            program[name][3, 64](np.zeros(192, np.int32), *numbers, path="cpu")
        return caught.value.kind, str(caught.value)

    interpreted, compiled = in_each_tier(run)
    assert interpreted == compiled and interpreted[0] == kind


def test_lanes_that_meet_in_a_function_at_two_depths_keep_their_values(monkeypatch):
    monkeypatch.setenv("CUDABENCH_CPU_TIER", "compiled")
    source = """
        __device__ int total(int x) {
            for (int d = 16; d; d /= 2) x += __shfl_xor_sync(~0u, x, d);
            return x;
        }
        __device__ int doubled(int x) { return total(2 * x); }
        __device__ int quadrupled(int x) { return doubled(2 * x); }
        __global__ void depths(int* out) {
            int t = threadIdx.x;
            out[t] = t < 16 ? total(t) : quadrupled(t);
        }"""
    cudabench.compile(source, options=["-G"])["depths"][1, 32](out := np.zeros(32, np.int32), path="cpu")
    assert (out == sum(range(16)) + 4 * sum(range(16, 32))).all()


def test_a_gather_tests_only_the_active_lanes_and_names_a_stray_one(in_each_tier):
    gather = kernel("""__global__ void gather(const int* at, const int* in, int* out) {
        int own[40000], t = threadIdx.x;
        own[at[t] & 7] = t;
        if (at[t] >= 0) out[at[t]] = in[at[t]] + own[at[t] % 8];
    }""")
    given = np.arange(100, 140, dtype=np.int32)

    def run():
        at, out = (
            np.where(np.arange(41) % 3, 40 - np.arange(41), -(2**30)).astype(np.int32),
            np.zeros_like(given),
        )
        gather[1, 41](at, given, out, path="cpu")
        at[20] = 40
        with pytest.raises(cudabench.KernelError, match=r"thread \(20, 0, 0\).* in\[40\]") as caught:
            gather[1, 41](at, given, out.copy(), path="cpu")
        return out.tolist(), str(caught.value)

    interpreted, compiled = in_each_tier(run)
    assert interpreted == compiled and compiled[0] == [140 if (40 - i) % 3 else 0 for i in range(40)]


@pytest.mark.parametrize("kind, dtype", [("char", "i1"), ("int", "i4"), ("double", "f8")])
def test_indices_from_memory_may_be_neighbours_or_nearly_so(tier, kind, dtype):
    move = kernel(f"""__global__ void move(const int* at, const {kind}* in, {kind}* out, int idle) {{
        int t = threadIdx.x;
        if (t != idle) out[at[t]] = in[at[t]] + t;
    }}""")
    lanes, given = np.arange(32), np.arange(64, dtype=dtype)
    for at in (lanes + 32, lanes % 16 + lanes // 16 * 8, lanes + (lanes == 31), lanes % 16 * 2):
        for idle in (-1, 20):
            move[1, 32](at.astype(np.int32), given, out := np.zeros_like(given), idle, path="cpu")
            wanted = np.zeros_like(given)
            wanted[at[lanes != idle]] = (at + lanes)[lanes != idle]  # the last lane's store stays
            np.testing.assert_array_equal(out, wanted)


@pytest.mark.parametrize("tier", TIERS)
@pytest.mark.parametrize(
    "kind, value, differ",
    [
        ("int2", "make_int2(i, i)", "seen.x != seen.y"),
        ("longlong2", "make_longlong2(i, i)", "seen.x != seen.y"),
        ("long long", "(long long)__float_as_int(i) << 32 | i", "__int_as_float(seen >> 32) != (int)seen"),
    ],
    ids=["int2", "longlong2", "packed"],
)
def test_another_worker_never_sees_half_of_a_store(monkeypatch, tier, kind, value, differ):
    """A scan that looks back, as CUB's does, publishes a sum and its flag with one store."""
    if kind == "longlong2" and not IS_X86:
        pytest.skip("Arm promises whole moves only of up to 8 bytes")
    monkeypatch.setenv("CUDABENCH_CPU_TIER", tier)
    monkeypatch.setenv("CUDABENCH_CPU_THREADS", "2")
    publish = kernel(f"""__global__ void publish(long long* memory, int* torn) {{
        {kind}* pairs = ({kind}*)memory;
        for (int i = 0; i < 1000000; ++i) {{
            __stcg(&pairs[blockIdx.x], {value});
            {kind} seen = __ldcv(&pairs[1 - blockIdx.x]);
            if ({differ}) *torn = 1;
        }}
    }}""")
    publish[2, 1](np.zeros(4, np.int64), torn := np.zeros(1, np.int32), path="cpu")
    assert not torn


@pytest.mark.skipif(not IS_X86, reason="other processors reorder loads")
def test_compiled_code_reads_a_flag_before_the_data_that_it_guards(monkeypatch):
    monkeypatch.setenv("CUDABENCH_CPU_TIER", "compiled")
    monkeypatch.setenv("CUDABENCH_CPU_THREADS", "2")
    publish = kernel("""__global__ void publish(int* memory, int* stale) {
        int *own = memory + 64 * blockIdx.x, *other = memory + 64 - 64 * blockIdx.x;
        for (int i = 0; i < 1000000; ++i) {
            __stcg(own, i);
            __stcg(own + 32, i);
            int flag = __ldcv(other + 32), data = __ldcv(other);
            if (data < flag) *stale = 1;
        }
    }""")
    publish[2, 1](np.zeros(128, np.int32), stale := np.zeros(1, np.int32), path="cpu")
    assert not stale


def test_a_misspelt_tier_is_refused(program, monkeypatch):
    monkeypatch.setenv("CUDABENCH_CPU_TIER", "fast")
    with pytest.raises(cudabench.CudabenchError, match="interpreter or compiled"):
        program["racing"][1, 32](np.zeros(40, np.int32), path="cpu")


@pytest.mark.slow
def test_a_timeout_stops_compiled_code(monkeypatch):
    monkeypatch.setenv("CUDABENCH_CPU_TIER", "compiled")
    endless = kernel("__global__ void endless(volatile int* x) { for (;;) ++*x; }")
    with pytest.raises(cudabench.KernelError) as caught:
        endless[1, 32](np.zeros(1, np.int32), path="cpu", timeout=1)
    assert caught.value.kind == "timeout"


@pytest.mark.slow
@pytest.mark.parametrize("first", range(0, 24, 8))
def test_random_kernels_give_the_same_in_both_tiers(in_each_tier, first):
    seeds = range(first, first + 8)
    program = cudabench.compile(indexing.source(seeds))
    assert not [seed for seed in seeds if not np.array_equal(*in_each_tier(indexing.run, program, seed))]


ARITHMETIC = ["comparisons", "floats", "halves", "approximations", "conversions", "float_conversions"]
INTEGER = ["integers", "carries", "bits", "video"]
SHARED_VALUE = f"in[{{row}} + t / 32 * 37 % {COUNT}]"


@pytest.mark.slow
@pytest.mark.parametrize(
    "families, operand",
    [(INTEGER + ARITHMETIC, SHARED_VALUE), (INTEGER, SHARED_VALUE + " + ({n} == 0) * (t % 32)")],
    ids=["uniform", "affine"],
)
def test_instructions_mean_the_same_on_what_compiled_code_keeps_as_one_number(
    in_each_tier, families, operand
):
    forms = [form for family in families for form in FAMILIES[family]][::5]
    interpreted, compiled = in_each_tier(running.run_forms, forms, "cpu", operand)
    assert not [
        form.text
        for form in forms
        if not np.array_equal(running.defined(form, interpreted[form]), running.defined(form, compiled[form]))
    ]


class Marked:
    """A kernel whose threads count the turns of a loop that compiled code ran, and the interpreter.

    The tiers cannot otherwise be told apart. So the function of its one `min` is swapped after its handler
    has been made.
    """

    SOURCE = """extern "C" __global__ void marked(int* counts, int turns) {
        int compiled = 0, interpreted = 0;
        if (threadIdx.x % 2) {
            #pragma unroll 1
            for (int i = 0; i < turns; ++i) {
                int mark;
                asm volatile("min.s32 %0, %1, 0;" : "=r"(mark) : "r"(threadIdx.x));
                compiled += mark;
                interpreted += 1 - mark;
            }
        }
        if (threadIdx.x == 1) counts[2 * blockIdx.x] = interpreted, counts[2 * blockIdx.x + 1] = compiled;
    }"""

    def __init__(self):
        self.counter = ctypes.c_uint64()
        self.emulator = Emulator(ctypes.addressof(self.counter))
        self.module = self.emulator.load(cudabench.compile(self.SOURCE).ptx)
        self.kernel = self.emulator.kernel(self.module, "marked")
        with self.kernel.translation(Options()) as (plan, _):
            (op,) = (each for each in plan.ops.values() if each.opcode == "min.s32")
            op.function = lambda a, b: a & 1

    def run(self, blocks, turns, block=32, **options):
        """For each block, the turns in the interpreter and in compiled code."""
        counts = np.zeros((blocks, 2), np.int32)
        self.emulator.launch(
            self.kernel,
            Shape((blocks, 1, 1), (block, 1, 1)),
            counts.ctypes.data.to_bytes(8, "little") + turns.to_bytes(4, "little"),
            resident_blocks=8,
            extents=[Extent("counts", 0, counts.nbytes, 4)],
            options=Options(**options),
        )
        assert (counts.sum(axis=1) == turns).all()
        return counts


def test_each_tier_can_be_forced_and_a_short_launch_is_not_compiled():
    marked = Marked()
    assert marked.run(1, 10).tolist() == [[10, 0]]
    assert marked.run(1, 10, tier="compiled").tolist() == [[0, 10]]
    assert marked.run(1, 10, tier="interpreter").tolist() == [[10, 0]]
    assert marked.run(1, 10).tolist() == [[0, 10]]  # since the code is there


def test_a_long_loop_is_taken_over_while_its_lanes_are_apart():
    ((interpreted, compiled),) = Marked().run(1, 40_000_000)
    assert interpreted > 0 and compiled > 0


def test_a_long_grid_is_taken_over_by_every_worker():
    counts = Marked().run(50_000, 2_000, threads=2)
    assert counts[:, 0].any() and not counts[-100:, 0].any()


def test_machine_code_is_freed_with_its_kernel_and_when_there_are_too_many_versions(monkeypatch):
    alive = weakref.WeakSet()

    class Watched(engine.Disposable):
        def __init__(self, native):
            super().__init__(native)
            alive.add(self)

    monkeypatch.setattr(code.engine, "Disposable", Watched)
    marked = Marked()
    for block in range(2, 12):
        marked.run(1, 1, block, tier="compiled")
    assert len(alive) == 8
    del marked
    gc.collect()
    assert not alive
