"""Random kernels full of divergent control flow."""

import random

COUNT = 40
_ROLLED = '_Pragma("unroll 1")'


class _Writer:
    def __init__(self, seed):
        self.rng, self.names = random.Random(seed), 0

    def value(self):
        one, other = self.rng.choices("abc", k=2)
        mixed = f"({one} {self.rng.choice('+-^*')} {other} + {self.rng.randrange(999)}u)"
        return self.rng.choice([mixed, mixed, f"({mixed} >> {self.rng.randrange(1, 9)})", f"kept[{one} % 5]"])

    def condition(self):
        return f"{self.value()} % {self.rng.randrange(2, 6)} == 0"

    def statements(self, depth, looping, together):
        return " ".join(self.statement(depth, looping, together) for _ in range(self.rng.randint(1, 3)))

    def statement(self, depth, looping, together):
        """`together` is the mask of the lanes that are sure to come here, if that is known."""
        rng, target = self.rng, self.rng.choice("abc")
        self.names += 1
        name = f"n{self.names}"
        choices = ["assign", "assign", "store", "call"] + ["if", "if", "for", "while", "switch"] * (depth > 0)
        choices += ["shuffle", "split", "split"] if together else ["leave"] * (looping is not None)
        choice = rng.choice(choices)

        def body(looping=looping):
            return "{ " + self.statements(depth - 1, looping, None) + " }"

        match choice:
            case "assign":
                return f"{target} += {self.value()};"
            case "store":
                return f"kept[{target} % 5] ^= {self.value()};"
            case "call":
                return f"{target} ^= table[{self.value()} % 2]({self.value()}, a % 4);"
            case "if":
                return f"if ({self.condition()}) {body()}" + rng.choice(["", f" else {body()}"])
            case "for":
                return (
                    f"{_ROLLED} for (unsigned {name} = {self.value()} % 4; {name} < 4; ++{name}) "
                    f"{body(looping or name)}" + ("" if looping else f" {name}_end:;")
                )
            case "while":
                loop = f"{_ROLLED} do {body(looping or name)} while (++{name} < 5 && !({self.condition()}));"
                return f"{{ unsigned {name} = 0; {loop} }}" + ("" if looping else f" {name}_end:;")
            case "switch":
                arms = "".join(
                    f"case {n}: {body()} {rng.choice(['', 'break;'])} " for n in range(rng.randint(2, 6))
                )
                return f"switch ({self.value()} % 7) {{ {arms}default: ++{target}; }}"
            case "leave":
                return f"if ({self.condition()}) {rng.choice(['break', 'continue', f'goto {looping}_end'])};"
            case "shuffle":
                lane = f"31 - __clz({together})"
                shuffled = f"__shfl_sync({together}, {self.value()}, {lane})"
                return f"{target} += {shuffled} + __ballot_sync({together}, a & 1);"
        inner = (
            [self.statements(depth - 1, None, mask) for mask in (name, f"({together} & ~{name})")]
            if depth > 0
            else ["", ""]
        )
        return (
            f"{{ unsigned {name} = __ballot_sync({together}, {self.condition()}); "
            f"if ({name} >> threadIdx.x % 32 & 1) {{ {inner[0]} }} else {{ {inner[1]} }} }}"
        )


def source():
    parts = [
        "__device__ __noinline__ unsigned fold(unsigned x, unsigned n) {",
        "    return n ? fold(x * 5 + 1, n - 1) * 3 ^ (x & 1 ? fold(x >> 1, n - 1) : n) : x;",
        "}",
        "__device__ __noinline__ unsigned spin(unsigned x, unsigned n) {",
        "    while (n--) x = x * x + 7; return x; }",
        "__device__ unsigned (*table[2])(unsigned, unsigned) = {fold, spin};",
    ]
    for seed in range(COUNT):
        writer = _Writer(seed)
        first, second = (writer.statements(3, None, "0xffffffffu") for _ in range(2))
        parts.append(f"""
            extern "C" __global__ void branchy{seed}(unsigned* out) {{
                __shared__ unsigned passed[96];
                unsigned t = blockIdx.x * 96 + threadIdx.x, a = t * 2654435761u, b = a >> 9, c = t;
                unsigned kept[5] = {{}};
                {first}
                passed[threadIdx.x] = a ^ b;
                __syncthreads();
                c += passed[95 - threadIdx.x];
                {second}
                out[t] = a + 3 * b + 5 * c + kept[c % 5];
            }}""")
    return "\n".join(parts)
