"""A kernel for each form of texture or surface instruction. Each thread reads WORDS words and writes four."""

from typing import NamedTuple

import numpy as np

from cudabench.emulator.texture_layout import TextureLayout

WORDS = 12  # four coordinates; then a level, two gradients or the values to store; offsets come last
_VECTORS = {"1d": 1, "2d": 2, "3d": 4, "a1d": 2, "a2d": 4, "cube": 4, "acube": 4}
_GRADIENTS = {"1d": [0], "a1d": [0], "2d": [0, 1], "a2d": [0, 1]}


class Case(NamedTuple):
    name: str
    layout: TextureLayout
    texels: np.ndarray  # of bytes
    opcode: str  # "+offset" at its end adds the operand for offsets
    inputs: np.ndarray  # of uint32, with a row of WORDS for each thread


def kernel_name(opcode):
    return opcode.replace(".", "_").replace("+", "_")


def _vector(words):
    return "{" + ", ".join(f"%{5 + each}" for each in words) + "}"


def _assembly(opcode):
    opcode, _, offset = opcode.partition("+")
    parts = opcode.split(".")
    if parts[0] in ("txq", "suq"):
        return f"{opcode} %0, [%4]{', %5' if 'level' in parts else ''};"
    geometry = next(each for each in parts if each in _VECTORS)
    place = f"[%4, {_vector(range(_VECTORS[geometry]))}]"
    count = 4 if "v4" in parts else 2 if "v2" in parts else 1
    if parts[0] == "sured":
        return f"{opcode} {place}, %9;"
    kind = parts[-2]
    bits = {"b8": 16, "b16": 16, "f16": 16, "b64": 64}.get(kind, 32)
    names = [f"v{each}" for each in range(count)]
    values = "{" + ", ".join(names) + "}"
    if parts[0] == "sust":
        moves = {
            16: [f"cvt.u16.u32 {name}, %{9 + at};" for at, name in enumerate(names)],
            32: [f"mov.b32 {name}, %{9 + at};" for at, name in enumerate(names)],
            64: [f"mov.b64 {name}, {_vector([4 + 2 * at, 5 + 2 * at])};" for at, name in enumerate(names)],
        }[bits]
        return f"{{ .reg .b{bits} v<4>; {' '.join(moves)} {opcode} {place}, {values}; }}"
    more = ", %9" if "level" in parts else ""
    axes = _GRADIENTS.get(geometry, [0, 1, 2, 2])
    if "grad" in parts:
        more = f", {_vector(4 + each for each in axes)}, {_vector(7 + each for each in axes)}"
    if offset:
        more += f", {_vector(9 + each for each in axes)}"
    moves = {
        16: [f"cvt.u32.u16 %{at}, {name};" for at, name in enumerate(names)],
        32: [f"mov.b32 %{at}, {name};" for at, name in enumerate(names)],
        64: [f"mov.b64 {{%{2 * at}, %{2 * at + 1}}}, {name};" for at, name in enumerate(names)],
    }[bits]
    return f"{{ .reg .b{bits} v<4>; {opcode} {values}, {place}{more}; {' '.join(moves)} }}"


def source(opcodes):
    inputs = ", ".join(f'"r"(in[{each}])' for each in range(WORDS))
    return "\n".join(
        f"""
        extern "C" __global__
        void {kernel_name(opcode)}(size_t handle, const unsigned* in, unsigned* out, int n) {{
            int i = blockIdx.x * blockDim.x + threadIdx.x;
            if (i >= n) return;
            in += {WORDS} * i;
            unsigned r[4] = {{}};
            asm volatile("{_assembly(opcode)}" : "+r"(r[0]), "+r"(r[1]), "+r"(r[2]), "+r"(r[3])
                         : "l"(handle), {inputs});
            for (int k = 0; k < 4; k++) out[4 * i + k] = r[k];
        }}"""
        for opcode in sorted(set(opcodes))
    )
