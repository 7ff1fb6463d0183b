"""What PTX instructions do, in a line each."""

import re

# Each line has one or more opcodes, and what they do.
_ENTRIES = """
abs: takes the absolute value
activemask: gives a bit for each lane of the warp that is running now
add addc vadd: adds
alloca: takes memory from the thread's stack
and: ands bit by bit, or two predicates
atom: updates memory in one indivisible step, and gives the old value
bar barrier: waits until the other threads of the block, or with .warp the named lanes, have come here
bfe: extracts a field of bits
bfi: inserts a field of bits
bfind: finds the highest bit that differs from the sign
bmsk: makes a mask of neighbouring bits
bra: jumps to a label. If only some lanes jump, the warp diverges
brev: reverses the order of the bits
brx: jumps through a table, as a switch does
call: calls a function
clz: counts the leading zero bits
copysign: gives one number the sign of another
cos: approximates the cosine
cp: copies between global and shared memory without holding the thread up, or waits for such copies
createpolicy prefetch prefetchu applypriority discard: gives the caches a hint
cvt: converts from the second type named to the first
cvta: converts between a generic address and one in a particular kind of memory
div: divides
dp2a dp4a: adds a dot product of packed small integers
elect: chooses one lane of the warp
ex2: approximates two to a power
exit: ends the thread
fence membar: makes this thread's earlier writes visible to others before its later ones
fma: multiplies and adds, with a single rounding
fns: finds the nth set bit
isspacep: tests which kind of memory an address is in
ld ldu: reads memory into a register
ldmatrix: loads 8 × 8 tiles from shared memory for the tensor cores, with the whole warp
lg2: approximates the logarithm to base two
lop3: applies any logical function of three values, given as a truth table
mad madc mad24: multiplies and adds
match: finds the lanes that hold the same value
max vmax: takes the larger
mbarrier: works on a barrier object in shared memory
min vmin: takes the smaller
mma wgmma tcgen05: works with the tensor cores, which multiply and add small matrices
mov: copies a value into a register, or packs or unpacks one
movmatrix: transposes an 8 × 8 tile that a warp holds
mul mul24: multiplies
nanosleep: lets the thread sleep briefly
neg: changes the sign
not cnot: inverts
or: ors bit by bit, or two predicates
popc: counts the set bits
prmt: picks four bytes out of eight
rcp: takes the reciprocal
red: updates memory in one indivisible step, and gives nothing back
redux: combines a value from each lane of the warp
rem: takes the remainder
ret: returns. In a kernel, that ends the thread
rsqrt: approximates one over the square root
sad vabsdiff: adds an absolute difference
selp slct: chooses one of two values, without branching
set: compares, and gives the answer as a number
setp: compares, and puts the answer in a predicate
shf: shifts two registers as one, which can rotate
shfl: takes a register's value from another lane of the warp
shl: shifts left
shr: shifts right
sin: approximates the sine
sqrt: takes the square root
st: writes a register to memory
stmatrix: stores 8 × 8 tiles from the tensor cores' registers to shared memory, with the whole warp
sub subc vsub: subtracts
suld sust sured: reads or writes a surface
szext: extends the low bits, with or without their sign
tanh: approximates the hyperbolic tangent
testp: tests for NaN, infinity and the like
tex tld4 txq: reads a texture, or its properties
trap brkpt: stops the kernel with an error
vote: tests a predicate across the warp
wmma: loads, multiplies or stores a tile for the tensor cores, with the whole warp
xor: takes the exclusive or
"""
_MEANINGS = {
    name: meaning
    for names, _, meaning in (line.partition(": ") for line in _ENTRIES.strip().split("\n"))
    for name in names.split()
}
_MODIFIERS = {
    "global": "global memory",
    "shared": "the block's shared memory",
    "local": "the thread's own memory, which is as slow as global",
    "const": "constant memory",
    "param": "a parameter",
    "nc": "through the read-only cache",
    "volatile": "never skipped or merged",
    "v2": "two at once",
    "v4": "four at once",
    "lo": "the low half of the product",
    "hi": "the high half of the product",
    "wide": "a result of twice the width",
    "rn": "rounded to nearest",
    "rz": "rounded towards zero",
    "rzi": "rounded towards zero",
    "approx": "fast, not exact",
    "ftz": "tiny numbers become zero",
    "sat": "clamped",
    "pred": "a true-or-false predicate",
    "uni": "the same for all lanes",
}
_COMPARISONS = {"eq": "==", "ne": "!=", "lt": "<", "le": "<=", "gt": ">", "ge": ">=", "lo": "<", "hi": ">"}
_TYPES = {"f": "float", "bf": "brain float", "s": "signed integer", "u": "unsigned integer", "b": "value"}


def explain(opcode: str, guarded: bool = False) -> str:
    """Describe an instruction and its modifiers, or return "" if it is not known.

    `guarded` says that it has a predicate, as in `@p bra`.
    """
    name, *modifiers = opcode.split(".")
    if name not in _MEANINGS:
        return ""
    notes = [f".{word}: {meaning}" for word in modifiers if (meaning := _explain_modifier(name, word))]
    if guarded:
        notes.append("@: only lanes whose predicate holds do it")
    summary = f"{name} {_MEANINGS[name]}."
    return f"{summary}  {' · '.join(notes)}" if notes else summary


def _explain_modifier(instruction: str, modifier: str) -> str | None:
    if instruction in ("set", "setp") and (sign := _COMPARISONS.get(modifier[:2])):
        return f"{sign} or NaN" if modifier.endswith("u") else sign
    if typed := re.fullmatch(r"(bf|[fsub])(\d+)(x2)?", modifier):
        kind, bits, pair = typed.groups()
        scalar = f"{bits}-bit {_TYPES[kind]}"
        return f"a pair of {scalar}" if pair else scalar
    return _MODIFIERS.get(modifier.partition("::")[0])
