"""Random kernels for comparing the cpu path's tiers.

They are full of what the compiled tier reasons about: indices that are linear in the thread's, or nearly so,
values that a warp shares until its lanes part, and accesses in every pattern. They race freely, since both
tiers must take the same turns.
"""

import random

import numpy as np

BLOCKS = [64, 96, (16, 8), (8, 4, 2), (32, 3), 40, (10, 7), 1]
_WORDS = 2048
_TYPES = ["unsigned char", "short", "int", "int", "int", "long long", "int2", "int4"]


class _Writer:
    def __init__(self, seed):
        self.rng, self.names = random.Random(seed), 0

    def shared_value(self):
        """One that the lanes of a warp agree on, unless they have parted."""
        choices = ["u", "v", "n", "(int)blockIdx.x", "in[blockIdx.x + 3]", str(self.rng.randrange(-40, 70))]
        return self.rng.choice(choices)

    def index(self, depth=2):
        rng = self.rng
        if not depth:
            return rng.choice(
                ["t", "t", "p", "q", "(int)threadIdx.x", "(int)threadIdx.y", self.shared_value()]
            )
        one, other, power = self.index(depth - 1), self.index(depth - 1), 2 ** rng.randrange(7)
        divisor = rng.choice([power, power, "warpSize", "(int)blockDim.x"])
        return rng.choice(
            [
                f"({one} + {self.shared_value()})",
                f"({one} {rng.choice('+-')} {other})",
                f"({one} * {rng.choice([power, 'n', 3, -1])} + {other})",
                f"({one} {rng.choice('&|^')} {rng.choice([power, power - 1, -power, other])})",
                f"({one} >> {rng.randrange(1, 6)})",
                f"(int)({rng.choice(['', '(unsigned)'])}{one} {rng.choice('/%')} {divisor})",
                f"({one} * {rng.choice([32, 256])} + ({other} & {rng.choice([31, 255])}))",
                f"(int)(((long long){rng.choice(['', '(unsigned)'])}({one} + big) + wide) >> 29)",
                one,
            ]
        )

    def condition(self):
        one = self.rng.choice([self.index(1), self.shared_value(), "a % 7"])
        return f"{one} {self.rng.choice(['<', '<', '>=', '==', '!='])} {self.shared_value()}"

    def access(self, target):
        rng, kind = self.rng, self.rng.choice(_TYPES)
        space, words = rng.choice(
            [("out", _WORDS), ("tile", 256), ("tile", 256), ("own", 8), ("either", 256)]
        )
        place = f"(({kind}*){space})[k]"
        first = place + (".x" if kind[-1] in "24" else "")
        last = {"int2": place + ".y", "int4": place + ".w"}.get(kind, "0")
        value = {"int2": "make_int2(a, p)", "int4": "make_int4(a, p, b, u)"}.get(kind, "a + q")
        actions = [f"{target} += {first} + {last};", f"{place} = {value};"] * 2
        if kind == "int" and space != "own":
            actions.append(
                f"{target} ^= {rng.choice(['atomicAdd', 'atomicMax', 'atomicExch'])}(&{place}, b);"
            )
        inside = f"(unsigned)k < {4 * words} / sizeof({kind})"
        return f"{{ int k = {self.index()}; if ({inside}) {rng.choice(actions)} }}"

    def statements(self, depth, looping, together):
        return " ".join(self.statement(depth, looping, together) for _ in range(self.rng.randint(1, 3)))

    def statement(self, depth, looping, together):
        """`together` says whether all the block's threads come here."""
        rng, target = self.rng, self.rng.choice("ab")
        self.names += 1
        name = f"n{self.names}"
        choices = (
            ["access"] * 4 + ["index", "shared", "mix", "call"] + ["if", "for", "rounds"] * (depth > 0) * 2
        )
        choices += ["barrier", "barrier", "shuffle"] if together else ["leave"]
        rolled = '_Pragma("unroll 1") for'

        def body(looping=looping, together=False):
            return "{ " + self.statements(depth - 1, looping, together) + " }"

        match rng.choice(choices):
            case "access":
                return self.access(target)
            case "index":
                return f"{rng.choice('pq')} {rng.choice(['=', '+='])} {self.index(1)};"
            case "shared":
                return f"{rng.choice('uv')} {rng.choice(['=', '+='])} {self.shared_value()};"
            case "mix":
                return f"{target} = {target} * 31 + {self.index()};"
            case "call":
                return f"{target} += walk(in, {self.index(1)} & 63, {self.shared_value()} & 3);"
            case "if":
                return f"if ({self.condition()}) {body()}" + rng.choice(["", f" else {body()}"])
            case "for":
                return (
                    f"{rolled} (int {name} = t; {name} < n * 3; {name} += 32) {{ p = {name}; {body(True)} }}"
                )
            case "rounds":
                return f"{rolled} (int {name} = 0; {name} < n - 34; ++{name}) {body(not together, together)}"
            case "barrier":
                return "__syncthreads();"
            case "shuffle":
                amount = rng.choice([rng.randrange(32), self.index(1)])
                function = f"__shfl{rng.choice(['', '_up', '_down', '_xor'])}_sync"
                return f"{target} += {function}(~0u, b + p, {amount}, {rng.choice([8, 32])}) * (t < whole);"
        leave = rng.choice(["break", "continue"]) if looping else "{ out[t] += a + u + p; return; }"
        return f"if ({self.condition()}) {leave};"


def source(seeds):
    parts = [
        """__device__ __noinline__ int walk(const int* in, int at, int turns) {
            int sum = 0;
            for (int i = 0; i < turns + at % 2; ++i) sum += in[at + i] * in[i];
            return sum;
        }"""
    ]
    for seed in seeds:
        writer = _Writer(seed)
        code = " ".join(writer.statement(2, False, True) for _ in range(5))
        parts.append(f"""
            extern "C" __global__
            void indexing{seed}(const int* in, int* out, int n, int big, long long wide) {{
                __shared__ __align__(16) int tile[256];
                __align__(16) int own[8] = {{}};
                int t = threadIdx.x + blockDim.x * (threadIdx.y + blockDim.y * threadIdx.z);
                int threads = blockDim.x * blockDim.y * blockDim.z, whole = threads & ~31;
                int* either = blockIdx.x % 2 ? tile : out;
                for (int i = t; i < 256; i += threads) tile[i] = i;
                __syncthreads();
                int a = in[t], b = a * 77, p = t, q = 2 * t + 1, u = n, v = 5;
                {code}
                a += 3 * b + 5 * p + 7 * q + 9 * u + v + tile[t] + own[a & 7];
                out[{_WORDS} + blockIdx.x * threads + t] = a;
            }}""")
    return "\n".join(parts)


def run(program, seed):
    """Launch a kernel twice, the second time with indices that wrap round. Gives all that it wrote."""
    given = np.random.default_rng(seed).integers(0, 60, 256, np.int32)
    out = np.zeros((2, _WORDS + 512), np.int32)
    for row, big in zip(out, (-20, 2**31 - 50), strict=True):
        program[f"indexing{seed}"][3, BLOCKS[seed % len(BLOCKS)]](given, row, 37, big, 2**33 - 9, path="cpu")
    return out
