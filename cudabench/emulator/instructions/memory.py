"""Loads, stores, atomics, fences, asynchronous copies and mbarriers."""

import functools
import operator
import re
from collections.abc import Callable
from typing import Any

from cudabench.emulator.instructions.bits import LOGIC
from cudabench.emulator.instructions.float_formats import canonical, flush, on_halves
from cudabench.emulator.instructions.floating_point import min_or_max
from cudabench.emulator.jit import control, memory_access
from cudabench.emulator.jit.ir import Value, maximum, minimum, where
from cudabench.emulator.jit.state import Space
from cudabench.emulator.kinds import Access, Simple
from cudabench.emulator.lowering import Given, Lowering, flat, rule, value_type
from cudabench.emulator.ops import Constant, Parameter, UnsupportedError, storage
from cudabench.ptx.syntax import Address, Group, Name, Number, Register

_SPACES = {
    "": Space.GLOBAL | Space.SHARED | Space.LOCAL | Space.CONST | Space.PARAM,
    "global": Space.GLOBAL | Space.CONST,
    "shared": Space.SHARED,
    "local": Space.LOCAL,
    "const": Space.CONST,
    "param": Space.PARAM | Space.LOCAL,  # a device function's parameters are on its stack
}
_WRITABLE = Space.GLOBAL | Space.SHARED | Space.LOCAL

# The qualifiers of the PTX ISA. Those about caches change nothing here.
_SHARED = "shared|shared::cta|shared::cluster"
_SPACE = f"global|local|const|param|param::entry|param::func|{_SHARED}"
_SCOPE = "cta|cluster|gpu|sys"
_L1_EVICTION = "L1::(?:evict_normal|evict_unchanged|evict_first|evict_last|no_allocate)"
_L2_EVICTION = "L2::(?:evict_normal|evict_first|evict_last)"
_CACHE_HINT = "L2::cache_hint"
_PREFETCH_SIZE = "L2::(?:64B|128B|256B)"


def _any_of(*choices: str) -> str:
    """A group that takes any of these qualifiers in any order, as the assembler does."""
    return rf"((?:\.(?:{'|'.join(choices)}))*)"


_LOAD_OR_STORE = f"{_SPACE}|{_SCOPE}|weak|volatile|relaxed|mmio|{_L1_EVICTION}|{_L2_EVICTION}|{_CACHE_HINT}"
_LOAD = _any_of(_LOAD_OR_STORE, "acquire|nc|ca|cg|cs|lu|cv", _PREFETCH_SIZE)
_STORE = _any_of(_LOAD_OR_STORE, "release|wb|cg|cs|wt")
_ATOMIC = _any_of("global", _SHARED, _SCOPE, "relaxed|acquire|release|acq_rel", _CACHE_HINT)
_MBARRIER = _any_of(_SHARED, "cta|cluster", "relaxed|acquire|release")
_PROXY = rf"\.proxy\.(?:alias|async(?:\.(?:global|{_SHARED}))?)"
_FENCE_RESTRICTION = "alias|mbarrier_init|sync_restrict::(?:read|shared::cta|shared::cluster)"
_VALUE = r"(?:\.v[248])?\.([bsu](?:8|16|32|64)|f32|f64|b128)"


def _spaces(qualifiers: str) -> Space:
    """The spaces that an address may lie in, given an instruction's qualifiers."""
    match = re.search(r"\.(global|shared|local|const|param)", qualifiers)
    return _SPACES[match[1] if match else ""]


def _fence_if(lower: Lowering, qualifiers: str, word: str) -> None:
    """Emit a fence if the qualifiers have this word."""
    if word in qualifiers:
        lower.emit(Simple.FENCE, control.fence())


def _elements(lower: Lowering, operand: Given, kind: str) -> tuple[list[Given], str]:
    """The registers that are loaded or stored, and their type. A b128 is handled as two u64s."""
    if kind == "b128":
        return [*lower.halves(operand)], "u64"
    return flat([operand]), kind


@rule("ld", _LOAD + _VALUE)
@rule("ldu", _any_of("global") + _VALUE)
def _load(lower: Lowering, name: str, qualifiers: str, kind: str) -> None:
    """A kernel parameter at a known offset becomes a constant. Any other load is a step."""
    given, kind = _elements(lower, lower.operands[0], kind)
    bits = int(kind[1:])
    signed = kind[0] == "s"
    targets = [lower.target(each, bits) for each in given]
    base, offset = lower.address(lower.operands[1])
    if (start := lower.layout.parameter_offset(base, offset, len(targets) * bits // 8)) is not None:
        for index, target in enumerate(targets):
            lower.copy(
                target, Constant(Parameter(start + index * bits // 8, bits // 8, signed), storage(target))
            )
        return
    extends = signed and any(storage(each) > bits for each in targets)
    element_type = f"s{bits}" if extends else f"u{bits}"
    load = Access(
        "load", element_type, len(targets), offset, _spaces(qualifiers) | memory_access.MAY_OVERREAD
    )
    fast = _wants_fast_cases(lower, qualifiers, bits)
    handler = memory_access.load(element_type, tuple(map(storage, targets)), storage(base), fast)
    polls = re.search(r"volatile|relaxed|acquire|\.c[gv]", qualifiers) is not None
    lower.emit(load, handler, targets, [base], [offset, load.spaces], polls=polls)
    _fence_if(lower, qualifiers, "acquire")


@rule("st", _STORE + _VALUE)
def _store(lower: Lowering, name: str, qualifiers: str, kind: str) -> None:
    given, kind = _elements(lower, lower.operands[1], kind)
    sources = [lower.source(each, kind) for each in given]
    base, offset = lower.address(lower.operands[0])
    _fence_if(lower, qualifiers, "release")
    spaces = _spaces(qualifiers) & _WRITABLE | (memory_access.PASSES_ARGUMENT if "param" in qualifiers else 0)
    store = Access("store", f"u{kind[1:]}", len(sources), offset, spaces)
    fast = _wants_fast_cases(lower, qualifiers, int(kind[1:]))
    handler = memory_access.store(store.element_type, tuple(map(storage, sources)), storage(base), fast)
    lower.emit(store, handler, [], [*sources, base], [offset, spaces])


def _wants_fast_cases(lower: Lowering, qualifiers: str, bits: int) -> bool:
    """They are most of a handler's code, and cannot serve the many accesses of a -G build to its frames."""
    return not lower.observed or bits == 32 or re.search("global|shared|const", qualifiers) is not None


@functools.cache
def _atomic_function(name: str, kind: str, noftz: bool) -> Callable[..., Value]:
    """The function that gives an atomic's new value, in the form that `memory_access.atomic` takes."""

    def change(old: Value, *rest: Any) -> Value:
        *operands, shared = rest
        if "f16" in kind:
            join = operator.add if name == "add" else functools.partial(min_or_max, name)
            function = on_halves(join, kind.removesuffix("x2"), "x2" if kind.endswith("x2") else "")
            return function(old, operands[0]).to(old.kind)
        old, value, *other = (each.view(value_type(kind)) for each in (old, *operands))
        if kind == "f32" and name == "add" and noftz:
            return canonical(old + value)
        if kind == "f32" and name == "add":  # only global memory's adder flushes subnormals
            return canonical(where(shared, old + value, flush(flush(old) + flush(value))))
        if name in LOGIC:
            return LOGIC[name](old, value)
        results: dict[str, Callable[[], Value]] = {
            "add": lambda: old + value,
            "min": lambda: minimum(old, value),
            "max": lambda: maximum(old, value),
            "exch": lambda: value,
            "cas": lambda: where(old == value, other[0], old),
            "inc": lambda: where(old >= value, 0, old + 1),
            "dec": lambda: where((old > value) | (old == 0), value, old - 1),
        }
        return results[name]()

    return change


def _emit_atomic(
    lower: Lowering,
    change: Callable[..., Value],
    kind: str,
    result: Given,
    address: Given,
    operands: list[Given],
    *,
    spaces: Space,
    operation: str,
    polls: bool,
) -> None:
    bits = int(value_type(kind)[1:])
    registers = [lower.target(result, bits), *(lower.source(each, kind) for each in operands)]
    base, offset = lower.address(address)
    atomic = Access("atomic", f"u{bits}", 1, offset, spaces & (Space.GLOBAL | Space.SHARED), operation)
    handler = memory_access.atomic(change, atomic.element_type, tuple(map(storage, registers)), storage(base))
    lower.emit(atomic, handler, registers[:1], [*registers[1:], base], [offset, atomic.spaces], polls=polls)


def _probe_vector(lower: Lowering, address: Address, size: int) -> None:
    """Fault unless a vector atomic lies in global memory and is aligned as a whole. The load is not used."""
    base, offset = lower.address(address)
    sinks = [Name("_")] * (size // 4)
    probe = Access("load", "u32", len(sinks), offset, Space.GLOBAL, operation="probe")
    handler = memory_access.load("u32", (32,) * len(sinks), storage(base))
    lower.emit(probe, handler, sinks, [base], [offset, Space.GLOBAL])


@rule(
    "atom red",
    rf"{_ATOMIC}\.(add|min|max|inc|dec|exch|cas|and|or|xor)(?:\.noftz)?{_ATOMIC}(?:\.noftz)?(?:\.v[248])?"
    r"\.([bsu](?:16|32|64)|f32|f64|b?f16(?:x2)?)",
)
def _atomic(lower: Lowering, name: str, before: str, operation: str, after: str, kind: str) -> None:
    result, address, *rest = lower.operands if name == "atom" else [Name("_"), *lower.operands]
    values = flat(rest[:1])
    results = flat([result])
    assert isinstance(address, Address)
    if len(values) > 1:
        _probe_vector(lower, address, len(values) * int(value_type(kind)[1:]) // 8)
    for index, value in enumerate(values):  # a vector is atomic element by element
        element = Address(address.base, address.offset + index * int(value_type(kind)[1:]) // 8)
        operands = [value, rest[1]] if operation == "cas" else [value]
        target = results[index % len(results)]
        spaces = _spaces(before + after)
        change = _atomic_function(operation, kind, ".noftz" in lower.opcode)
        _emit_atomic(
            lower,
            change,
            kind,
            target,
            element,
            operands,
            spaces=spaces,
            operation=operation,
            polls=name == "atom",
        )


@rule("membar", rf"\.(?:cta|gl|sys)|{_PROXY}")
@rule("fence", rf"(?:{_PROXY}|\.(?:sc|acq_rel|acquire|release|{_SCOPE}|{_FENCE_RESTRICTION}))+")
def _fence(lower: Lowering, name: str) -> None:
    lower.emit(Simple.FENCE, control.fence())


@rule("cvta", rf"(?:\.to)?\.(?:{_SPACE})\.(u32|u64)")
def _convert_address(lower: Lowering, name: str, kind: str) -> None:
    """Every state space lies within the generic one, so an address needs no change."""
    lower.copy(lower.operands[0], lower.source(lower.operands[1], kind))


@rule("isspacep", rf"\.({_SPACE})")
def _in_space(lower: Lowering, name: str, space: str) -> None:
    address = lower.source(lower.operands[1], "u64")
    spaces = Space[space.partition("::")[0].upper()]
    if spaces == Space.GLOBAL:  # a kernel's parameters lie within the global window
        spaces |= Space.PARAM
    handler = memory_access.in_space(storage(address))
    lower.emit(Simple.SPACE_TEST, handler, lower.operands[:1], [address], [spaces])


@rule("prefetch", r"(?:\.global|\.local)?\.(?:L1|L2|L2::evict_last|L2::evict_normal)")
@rule("prefetchu", r"\.L1")
@rule("applypriority", r"(?:\.global)?\.L2::evict_normal")
@rule("discard", r"(?:\.global)?\.L2")
@rule("cp", r"\.async\.(?:commit_group|wait_group|wait_all)")
@rule("mbarrier", r"\.inval(?:\.shared(?:::cta)?)?\.b64")
@rule("pmevent", r"(?:\.mask)?")
@rule("griddepcontrol", r"\.(?:launch_dependents|wait)")
def _no_effect(lower: Lowering, name: str) -> None:
    """These do nothing here: hints about caches and overlap, and waits for copies that are done at once."""


@rule("createpolicy", r"\.cvt\.L2\.b64")
@rule(
    "createpolicy",
    rf"\.(?:fractional|range(?:\.global)?)(?:\.{_L2_EVICTION}|\.L2::evict_unchanged){{1,2}}\.b64",
)
def _policy(lower: Lowering, name: str) -> None:
    """A cache policy changes nothing here, so any value serves."""
    lower.copy(lower.operands[0], Constant(0, 64))


@rule("cp", r"\.async\.c[ag]\.shared(?:::cta)?\.global" + _any_of(_CACHE_HINT, _PREFETCH_SIZE))
def _copy_async(lower: Lowering, name: str, hints: str) -> None:
    """The copy is done at once, as a load and a store."""
    target, source, size, *rest = lower.operands[: -1 if "cache_hint" in hints else None]
    if not isinstance(size, Number) or not isinstance(source, Address):
        raise UnsupportedError
    words = [Register("", 32) for _ in range(size.value // 4)]
    vector = f".v{len(words)}" if len(words) > 1 else ""
    whole = Group(tuple(words))
    if not rest or rest == [size]:
        lower.run(f"ld.global{vector}.b32", whole, source)
    else:  # only so many bytes are read, and zeros fill the rest
        length = rest[0]
        if isinstance(length, Register) and length.bits == 1:
            length = lower.value("selp.u32", 0, size, length)
        for word in words:
            lower.run("mov.b32", word, 0)
        with lower.only_if(lower.value("setp.ge.u32", length, size, bits=1)):
            lower.run(f"ld.global{vector}.b32", whole, source)
        is_partial = lower.value("setp.lt.u32", lower.value("sub.u32", length, 1), size.value - 1, bits=1)
        with lower.only_if(is_partial):
            for index in range(size.value - 1):
                with lower.only_if(lower.value("setp.gt.u32", length, index, bits=1)):
                    byte = lower.value("ld.global.u8", Address(source.base, source.offset + index))
                    lower.run("bfi.b32", words[index // 4], byte, words[index // 4], index % 4 * 8, 8)
    lower.run(f"st.shared{vector}.b32", target, whole)


# An mbarrier is opaque, so this layout is ours: 20 bits each of pending arrivals, expected arrivals and
# pending bytes, and the phase in the top bit.
_COUNT = 2**20 - 1


@functools.cache
def _mbarrier_function(drops: bool) -> Callable[..., Value]:
    """The atomic update of an mbarrier. Once no arrival or byte is pending, it starts the next phase."""

    def change(old: Value, arrivals: Value, bytes_due: Value, shared: Value) -> Value:
        expected = (old >> 20) - (arrivals if drops else 0) & _COUNT
        pending = old - arrivals & _COUNT
        due = (old >> 40) + bytes_due & _COUNT
        phase = old & 2**63 | expected << 20
        return where(pending | due == 0, phase ^ 2**63 | expected, phase | due << 40 | pending)

    return change


def _arrive(
    lower: Lowering, result: Given, address: Given, arrivals: Given, bytes_due: Given, drops: bool = False
) -> None:
    """Count so many arrivals at an mbarrier, and add to the bytes that it expects."""
    counts: list[Given] = [lower.value("cvt.s64.s32", each, bits=64) for each in (arrivals, bytes_due)]
    _emit_atomic(
        lower,
        _mbarrier_function(drops),
        "u64",
        result,
        address,
        counts,
        spaces=Space.SHARED,
        operation="arrive",
        polls=False,
    )


@rule("mbarrier", rf"\.(init|expect_tx|complete_tx){_MBARRIER}\.b64")
def _set_mbarrier(lower: Lowering, name: str, action: str, qualifiers: str) -> None:
    address, amount = (*lower.operands, 0)[:2]
    if action == "init":
        lower.run("st.shared.b64", address, lower.value("mul.wide.u32", amount, 2**20 + 1, bits=64))
    else:
        _arrive(
            lower, Name("_"), address, 0, amount if action == "expect_tx" else lower.value("neg.s32", amount)
        )


@rule("mbarrier", rf"\.arrive(_drop)?(?:\.noComplete)?(\.expect_tx)?{_MBARRIER}\.b64")
def _arrive_at_mbarrier(lower: Lowering, name: str, drops: str, expects: str, qualifiers: str) -> None:
    result, address, amount = (*lower.operands, 1)[:3]
    _arrive(lower, result, address, 1 if expects else amount, amount if expects else 0, bool(drops))


@rule("cp", r"\.async\.mbarrier\.arrive(\.noinc)?(?:\.shared(?:::cta)?)?\.b64")
def _arrive_after_copies(lower: Lowering, name: str, counts: str) -> None:
    if counts:  # otherwise it adds an arrival and makes it
        _arrive(lower, Name("_"), lower.operands[0], 1, 0)


@rule("mbarrier", rf"\.(?:test|try)_wait(\.parity)?{_MBARRIER}\.b64")
def _test_mbarrier(lower: Lowering, name: str, parity: str, qualifiers: str) -> None:
    """Test whether the phase of a token or a parity has ended. It never waits, so the caller's loop polls."""
    result, address, token = lower.operands[:3]
    now = lower.value("ld.volatile.shared.b64", address, bits=64)

    def function(now: Value, token: Value) -> Any:
        return now >> 63 != (token.to("u64") & 1 if parity else token >> 63)

    lower.apply(function, "pred", "u64 u32" if parity else "u64 u64", [result, now, token])


@rule("mbarrier", r"\.pending_count\.b64")
def _pending(lower: Lowering, name: str) -> None:
    lower.apply(lambda state: state & _COUNT, "u32", "u64")
