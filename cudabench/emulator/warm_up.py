"""The instruction forms that most kernels use. Compiling their handlers ahead makes a first launch quick."""

import re

from cudabench.emulator.memory import AddressSpace, LoadedModule
from cudabench.emulator.translate import assemble, lower_kernel
from cudabench.ptx.parser import parse

# Each operand is one character: p for a predicate, r for a 32-bit register, d for a 64-bit one, R or D for an
# address in such a register, and 1 for a literal.
_FORMS = """
mov.b32 rr, mov.b64 dd, add.s32 rrr, sub.s32 rrr, mul.lo.s32 rrr, mad.lo.s32 rrrr, shl.b32 rr1, shr.u32 rr1,
shr.s32 rr1, and.b32 rrr, or.b32 rrr, xor.b32 rrr, not.b32 rr, selp.b32 rrrp, selp.f32 rrrp, add.s64 ddd,
mul.wide.s32 drr, mul.wide.u32 drr, shl.b64 dd1, cvt.s64.s32 dr, cvt.u64.u32 dr, cvt.rn.f32.s32 rr,
setp.ge.s32 prr, setp.lt.s32 prr, setp.gt.s32 prr, setp.eq.s32 prr, setp.ne.s32 prr, setp.lt.u32 prr,
setp.ge.u32 prr, setp.gt.u32 prr, or.pred ppp, and.pred ppp, add.f32 rrr, sub.f32 rrr, mul.f32 rrr,
fma.rn.f32 rrrr, div.rn.f32 rrr, max.f32 rrr, ld.global.b32 rD, st.global.b32 Dr, ld.shared.b32 rR,
st.shared.b32 Rr, bar.sync r, shfl.sync.down.b32 rrrrr, atom.global.add.u32 rDr, atom.global.add.f32 rDr
"""


def compile_common(space: AddressSpace) -> None:
    """Translate a kernel that has each of the forms once."""
    spelled = {"p": "p", "r": "r", "d": "d", "1": "1", "R": "[r]", "D": "[d]"}
    forms = re.findall(r"([\w.]+) (\w+)", _FORMS)
    body = "".join(f"{opcode} {', '.join(map(spelled.__getitem__, letters))};" for opcode, letters in forms)
    registers = ".reg .pred p; .reg .b32 r; .reg .b64 d; mov.u32 r, %ctaid.x; mov.u32 r, %ctaid.y;"
    module = parse(f".version 8.0\n.entry common() {{ {registers} top: {body} @p bra top; }}")
    loaded = LoadedModule(module, space)
    assemble(loaded, lower_kernel(loaded, module.functions["common"]))
