"""Tensor-core instructions: mma, wmma, ldmatrix, stmatrix and movmatrix.

A fragment is the part of a matrix that one lane holds in its registers. Fragments are unpacked into whole
matrices of f64 in the block's scratch memory, which are multiplied and packed again.
"""

import re
from collections.abc import Callable, Sequence

from cudabench.emulator.instructions.float_formats import FORMATS, decode, encode
from cudabench.emulator.instructions.warp import sync_members
from cudabench.emulator.jit import ir
from cudabench.emulator.jit.ir import Cells, Value, Variable, count, maximum, minimum
from cudabench.emulator.jit.state import MATRIX_CELLS, block_at
from cudabench.emulator.jit.step import Step, end_rounding, handler, start_rounding
from cudabench.emulator.kinds import Matrix, Tile
from cudabench.emulator.lowering import Given, Lowering, flat, rule
from cudabench.emulator.ops import Constant, UnsupportedError
from cudabench.ptx.syntax import Address, Group, Register

# From a lane and the index of an element in its fragment, to a row and a column.
Placement = Callable[[int, int], tuple[int, int]]
# Where the three matrices start in the block's scratch memory.
_A, _B, _C = (index * MATRIX_CELLS for index in range(3))
_TYPE = r"\.(b?f16|tf32|f32|f64|e4m3|e5m2|[su][48]|s32|b1)"
_MMA_SHAPE = r"\.(m8n8k(?:4|16|32|128)|m16n8k(?:4|8|16|32|64|128|256))"
_WMMA_SHAPE = r"\.(m16n16k(?:8|16)|m8n32k16|m32n8k16|m8n8k(?:4|32|128))"


def _sizes(shape: str) -> list[int]:
    """The m, n and k of a shape such as "m16n8k8"."""
    return [int(each) for each in re.findall(r"\d+", shape)]


def _bits(kind: str) -> int:
    """The bits of one element of a type."""
    return 8 if kind[0] == "e" else int(kind.lstrip("bftsu"))


def _tiled(rows: int, columns: int, run: int) -> Placement:
    """The usual placement, in tiles of 8 rows that go down first.

    In a tile, four lanes share a row, and each holds `run` neighbouring elements.
    """

    def place(lane: int, index: int) -> tuple[int, int]:
        tile, within = divmod(index % (rows * columns // 32), run)  # a long fragment repeats itself
        across, down = divmod(tile, rows // 8)
        return 8 * down + lane // 4, (4 * across + lane % 4) * run + within

    return place


def _placement(which: str, kind: str, m: int, n: int, k: int) -> Placement:
    """The placement of the fragments of matrix "a", "b", "c" or "d"."""
    run = max(32 // _bits(kind), 1)
    if which == "b":
        return lambda lane, index: _tiled(n, k, run)(lane, index)[::-1]
    return _tiled(m, k, run) if which == "a" else _tiled(m, n, 2)


def _matrices(step: Step) -> Cells:
    return Cells(block_at(step.warp.block).matrices, "f64")


@handler
def _unpack(step: Step, kind: str) -> None:
    """Copy one element from each lane's register into the scratch matrices.

    The operands are the register, each lane's cell in the matrices, and the element's shift in the register.
    """
    bits = _bits(kind)
    values = Cells(step.warp.scratch.address, "f64")
    for part in count(4):
        held = ir.load(f"u{max(bits, 32)}", step.slot(0) + part * max(bits, 32), 8)
        held >>= step.word(2).to(held.kind)
        if kind in ("f32", "tf32", "f64"):
            value = (held & -(2**13) if kind == "tf32" else held).view(f"f{bits}").to("f64")
        elif kind in FORMATS:
            value = decode(held & 2**bits - 1, kind)
        else:
            top = (held << 32 - bits).to("s32" if kind[0] == "s" else "u32")
            value = (top >> 32 - bits).to("s32").to("f64")
        ir.store(values.address + part * 64, value)
    matrices = _matrices(step)
    cells = step.cells(1)
    for lane in count(32):
        matrices[cells[lane].to("u64")] = values[lane]


@handler
def _pack(step: Step, kind: str, saturates: bool) -> None:
    """Fill a register from the scratch matrices.

    The operands are the register and then, for each element that it holds, each lane's cell.
    """
    bits = _bits(kind)
    matrices = _matrices(step)
    for lane in ir.lanes_of(step.mask):
        total = ir.constant(0, f"u{max(bits, 32)}")
        for index in range(max(32 // bits, 1)):
            value = matrices[step.cells(1 + index)[lane].to("u64")]
            if kind == "f16":
                value = encode(value, kind)
            elif kind[0] != "f":
                value = (minimum(maximum(value, -(2**31)), 2**31 - 1) if saturates else value).to("s64")
            else:
                value = value.to(kind).view(total.kind)
            total |= value.to(total.kind) << bits * index
        step.cells(0, total.bits)[lane] = total


@handler
def _multiply(step: Step, bit_op: str, rounding: str) -> None:
    """Add the product of the scratch matrices A and B to C. The operands are m, n and k."""
    start = _matrices(step).address
    m, n, k = map(step.word, range(3))

    def at(matrix: int, cell: Value) -> Value:
        return start + 8 * (matrix + cell)

    start_rounding(rounding)
    for row in count(m):
        for part in count(n >> 3):
            total = Variable(ir.load("f64", at(_C, row * n + part * 8), 8))
            for inner in count(k):
                a = ir.load("f64", at(_A, row * k + inner))
                b = ir.load("f64", at(_B, inner * n + part * 8), 8)
                if bit_op == "xor":  # of two bits, that is the square of their difference
                    total.value = total.value + (b - a) * (b - a)
                else:
                    total.value = ir.intrinsic("fma", b, a, total.value)
            ir.store(at(_C, row * n + part * 8), total.value)
    end_rounding(rounding)


@handler
def _clear(step: Step) -> None:
    """Set the first cells of the scratch matrices to zero. Operand 0 is how many."""
    for cell in count(step.word(0)):
        _matrices(step)[cell] = 0


def _cells(place: Placement, index: int, start: int, columns: int) -> Constant:
    """For each lane, the scratch cell of one element of its fragment. The matrix begins at `start`."""
    places = (place(lane, index) for lane in range(32))
    return Constant(tuple(start + row * columns + column for row, column in places), 32)


def _unpack_fragment(
    lower: Lowering, registers: Sequence[Given], kind: str, place: Placement, start: int, columns: int
) -> None:
    """Emit the steps that copy a fragment into the scratch matrix that begins at `start`."""
    bits = _bits(kind)
    run = max(32 // bits, 1)
    for index in range(len(registers) * run):
        source = lower.source(registers[index // run], kind if kind in ("f32", "f64") else "u32")
        cells = _cells(place, index, start, columns)
        lower.emit(Matrix("unpack"), _unpack(kind), [], [source, cells], [index % run * bits])


def _pack_fragment(
    lower: Lowering,
    registers: Sequence[Given],
    kind: str,
    place: Placement,
    columns: int,
    saturates: bool = False,
) -> None:
    """Emit the steps that copy a fragment out of the scratch matrix C."""
    run = max(32 // _bits(kind), 1)
    for index, register in enumerate(registers):
        cells = [_cells(place, index * run + each, _C, columns) for each in range(run)]
        lower.emit(Matrix("pack"), _pack(kind, saturates), [register], cells)


def _quad_pairs(first: str, second: str, result: str, total: str) -> list[Placement]:
    """The placements of D, A, B and C for mma.m8n8k4 on f16.

    That instruction does four products at once. They are placed here along the diagonal of one larger
    product.
    """

    def operand(along: bool) -> Placement:  # to the index that is not k, and k
        def place(lane: int, index: int) -> tuple[int, int]:
            outer, inner = (lane % 4, index) if along else (index, lane % 4)
            return outer + lane // 16 * 4, inner + lane // 4 % 4 * 4

        return place

    def sums(kind: str) -> Placement:
        def place(lane: int, index: int) -> tuple[int, int]:
            row, column = (lane % 4, index) if kind == "f16" else (lane & 1 | index & 2, index & 5 | lane & 2)
            return lane // 4 % 4 * 8 + lane // 16 * 4 + row, column

        return place

    def a(lane: int, index: int) -> tuple[int, int]:
        row, inner = operand(first == "row")(lane, index)
        return lane // 4 % 4 * 8 + row, inner

    return [sums(result), a, lambda lane, index: operand(second == "col")(lane, index)[::-1], sums(total)]


def _product(
    lower: Lowering,
    kinds: Sequence[str],
    places: Sequence[Placement],
    shape: Sequence[int],
    bit_op: str,
    saturates: str,
) -> None:
    """Emit D = A × B + C. `kinds` and `places` are those of D, A, B and C, in that order."""
    _, n, k = shape
    rounding = re.search(r"\.(r[zmp])\b", lower.opcode)
    if rounding and kinds[0] != "f64":
        raise UnsupportedError
    fragments = [flat([each]) for each in lower.operands]
    for index, start, columns in ((1, _A, k), (2, _B, n), (3, _C, n)):
        _unpack_fragment(lower, fragments[index], kinds[index], places[index], start, columns)
    lower.emit(Matrix("multiply"), _multiply(bit_op, rounding[1] if rounding else ""), data=shape)
    _pack_fragment(lower, fragments[0], kinds[0], places[0], n, bool(saturates))


_ROUNDING = r"(?:\.r[nzmp])?"
_TYPES = rf"{_ROUNDING}(\.satfinite)?{_TYPE}{_TYPE}(?:{_TYPE}{_TYPE})?{_ROUNDING}"


@rule("mma", rf"\.sync\.aligned{_MMA_SHAPE}\.(row|col)\.(row|col){_TYPES}(?:\.(and|xor)\.popc)?")
def _mma(lower: Lowering, name: str, shape_name: str, first: str, second: str, *rest: str) -> None:
    saturates, *kinds, bit_op = rest
    shape = _sizes(shape_name)
    sync_members(lower, -1, has_result=False)
    if shape == [8, 8, 4] and kinds[1] == "f16":
        shape = [32, 8, 16]
        places = _quad_pairs(first, second, kinds[0], kinds[3])
        lower.emit(Matrix("clear"), _clear(), data=[32 * 16])
    else:
        places = [_placement(which, kind, *shape) for which, kind in zip("dabc", kinds, strict=True)]
    _product(lower, kinds, places, shape, bit_op, saturates)


@rule(
    "wmma",
    rf"\.mma(?:\.(and|xor)\.popc)?\.sync(?:\.aligned)?(?:\.row|\.col){{2}}{_WMMA_SHAPE}{_TYPES}(\.satfinite)?",
)
def _wmma(lower: Lowering, name: str, bit_op: str, shape_name: str, *rest: str) -> None:
    saturates, *kinds, saturates_too = rest
    shape = _sizes(shape_name)
    if not kinds[2]:  # with f16 operands, only the types of D and C are named
        kinds = [kinds[0], "f16", "f16", kinds[1]]
    sync_members(lower, -1, has_result=False)
    places = [_placement(which, kind, *shape) for which, kind in zip("dabc", kinds, strict=True)]
    _product(lower, kinds, places, shape, bit_op, saturates + saturates_too)


@rule(
    "wmma",
    rf"\.(load|store)\.([abcd])\.sync(?:\.aligned)?(?:\.(row|col))?{_WMMA_SHAPE}(?:\.(row|col))?"
    rf"(\.global|\.shared(?:::cta)?)?{_TYPE}",
)
def _load_or_store_fragment(
    lower: Lowering, name: str, action: str, which: str, order: str, *rest: str
) -> None:
    """wmma.load and wmma.store become plain loads and stores, at addresses that each lane works out."""
    shape_name, order_after, space, kind = rest
    m, n, k = _sizes(shape_name)
    by_rows = (order or order_after) == "row"
    bits = _bits(kind)
    place = _placement(which, kind, m, n, k)
    rows, columns = {"a": (m, k), "b": (k, n)}.get(which, (m, n))
    default_stride = columns if by_rows else rows
    destination, source, stride = (*lower.operands, default_stride)[:3]
    registers = flat([destination if action == "load" else source])
    base, offset = lower.address(source if action == "load" else destination)
    # Neighbours in a register are neighbours in memory only in one of the two orders.
    run = max(32 // bits, 1)
    size = max(bits, 32) if by_rows != (which == "b") else bits
    if size < 8 or (order and order_after):
        raise UnsupportedError
    sync_members(lower, -1, has_result=False)
    if lower.observed:
        tile = Tile(offset, bits, fragment_bytes=len(registers) * max(bits, 32) // 8)
        lower.emit(tile, None, ins=[base, lower.source(stride, "u32")])
    for index in range(0, len(registers) * run, size // bits):
        major, minor = zip(*(place(lane, index)[:: 1 if by_rows else -1] for lane in range(32)), strict=True)
        element = lower.value("mad.lo.u32", Constant(major, 32), stride, Constant(minor, 32))
        distance = lower.value("shr.u64", lower.value("mul.wide.u32", element, bits, bits=64), 3, bits=64)
        address = Address(lower.value("add.u64", distance, base, bits=64), offset)
        register = registers[index // run]
        shift = index % run * bits
        if action == "store":
            lower.run(
                f"st{space}.b{size}", address, lower.value("shr.u32", register, shift) if shift else register
            )
        elif shift:
            lower.run("bfi.b32", register, lower.value(f"ld{space}.b{size}", address), register, shift, bits)
        else:
            lower.run(f"ld{space}.b{size}", register, address)


def _rows(lane: int, index: int) -> tuple[int, int]:
    """The placement in which each lane holds one row."""
    return lane, index


def _squares(transposed: bool) -> Placement:
    """The placement of 8 × 8 matrices that lie under each other, each held in one register."""

    def place(lane: int, index: int) -> tuple[int, int]:
        row, column = _tiled(8, 8, 2)(lane, index)[:: -1 if transposed else 1]
        return index // 2 * 8 + row, column

    return place


@rule("ldmatrix stmatrix", r"\.sync\.aligned((?:\.m8n8|\.x[124]|\.trans|\.shared(?:::cta)?)+)\.b16")
def _load_or_store_matrices(lower: Lowering, name: str, qualifiers: str) -> None:
    """Eight lanes for each matrix move one row each. The rows pass through the scratch matrix."""
    fragment, address = lower.operands if name == "ldmatrix" else lower.operands[::-1]
    registers = flat([fragment])
    row = [Register("", 32) for _ in range(4)]
    place = _squares(transposed="trans" in qualifiers)
    row_lanes = Constant(2 ** (8 * len(registers)) - 1, 1)
    sync_members(lower, -1, has_result=False)
    if name == "ldmatrix":
        with lower.only_if(row_lanes):
            lower.run("ld.shared.v4.b32", Group(tuple(row)), address)
        _unpack_fragment(lower, row, "u16", _rows, _C, 8)
        _pack_fragment(lower, registers, "u16", place, 8)
    else:
        _unpack_fragment(lower, registers, "u16", place, _C, 8)
        _pack_fragment(lower, row, "u16", _rows, 8)
        with lower.only_if(row_lanes):
            lower.run("st.shared.v4.b32", address, Group(tuple(row)))


@rule("movmatrix", r"\.sync\.aligned\.m8n8\.trans\.b16")
def _transpose(lower: Lowering, name: str) -> None:
    sync_members(lower, -1, has_result=False)
    _unpack_fragment(lower, lower.operands[1:], "u16", _squares(transposed=False), _C, 8)
    _pack_fragment(lower, lower.operands[:1], "u16", _squares(transposed=True), 8)
