"""From texels and their weights to a fetch's result, with the roundings of a GPU's texture unit.

Floats are filtered in fixed point. Each quad is aligned to its largest exponent, and keeps four bits beyond
the format's own. The sum is rounded to the texture's format, so a half texture gives halves.
"""

from typing import Any

from cudabench.emulator.jit import ir
from cudabench.emulator.jit.ir import Native, Record, Value, Variable, give, maximum, minimum, when, where
from cudabench.emulator.jit.texture_footprint import ONE, quad_at, signed
from cudabench.emulator.jit.texture_handles import DESCRIPTOR, Reading

_SIGN = 2**31
_INFINITY = 0x7F800000
_NAN = 0x7FFFFFFF
_HALF_NAN = 0x7FFFE000  # as a float
_GUARD_BITS = 4
_SUM_BITS = 3  # that the sum of several quads keeps beyond one's own
_HALF_REBIAS = 127 - 15


def _bits(number: Value) -> Any:
    return number.to("f32").view("u32").to("u64")


def _channel(descriptor: Any, texel: Value, channel: Value) -> Any:
    """Load one channel, extended by its sign if it has one."""
    size = descriptor.channel_bytes
    address = texel + channel * size
    word = ir.load("u32", address & ~3).to("u64") >> (address & 3) * 8  # which cannot pass a page's end
    unused = 64 - 8 * size
    return where(descriptor.signed != 0, signed(word << unused) >> signed(unused), word << unused >> unused)


def _widen(half: Any) -> Any:
    """The bits of the float that equals a half. A NaN keeps its payload."""
    size = half & 0x7FFF
    normal = (size << 13) + where(size >= 0x7C00, 2 * _HALF_REBIAS << 23, _HALF_REBIAS << 23)
    subnormal = signed(_bits(size.to("f64") * 2.0**-24))
    return where(size < 0x400, subnormal, normal) | (half & 0x8000) << 16


def _normalized(descriptor: Any, number: Any, bits: Any) -> Any:
    largest = (1 << bits - descriptor.signed) - 1
    return _bits(maximum(number.to("f64") / largest.to("f64"), -1))


@Native
def unfiltered(descriptor_address: Value, texel: Value, channel: Value) -> Any:
    """One channel of one texel, as a fetch gives it."""
    descriptor = Record(DESCRIPTOR, descriptor_address)
    value = _channel(descriptor, texel, channel)
    with when(descriptor.reading == Reading.HALF):
        give(_widen(value))
    with when(descriptor.reading == Reading.NORMALIZED):
        give(_normalized(descriptor, value, 8 * descriptor.channel_bytes))
    return value


def _filter_integers(descriptor: Any, quads: Value, count: Value, channel: Value) -> Any:
    """Normalised integers are filtered to 16 bits, whatever their own width."""
    total = Variable(ir.constant(0, "s64"))
    for index in ir.count(count):
        quad = quad_at(quads, index)
        for corner in range(4):
            total.value += _channel(descriptor, quad.texels[corner], channel) * signed(quad.weights[corner])
    return _sixteen_bits(descriptor, total.value)


def _sixteen_bits(descriptor: Any, whole: Any) -> Any:
    """The float for a weighted sum of integers."""
    from_unsigned = whole * 257 + ONE // 2 >> 8
    from_signed = whole + ((whole >> 4) + (whole >> 12) + 4 >> 3)  # nearly times 32767 / (127 * 256)
    from_bytes = where(descriptor.signed != 0, from_signed, from_unsigned)
    return _normalized(
        descriptor, where(descriptor.channel_bytes == 1, from_bytes, whole + ONE // 2 >> 8), 16
    )


def _filter_floats(descriptor: Any, quads: Value, count: Value, channel: Value, half: bool) -> Any:
    precision = 11 if half else 24
    lowest = _HALF_REBIAS + 1 if half else 1  # the biased exponent of the format's smallest normal number
    zero = ir.constant(0, "s64")
    total = Variable(zero)
    exponent = Variable(zero + lowest)
    signs = Variable(zero + _SIGN)  # stays set if every texel is minus zero
    non_finite = Variable(ir.constant(0, "f32"))
    for index in ir.count(count):
        quad = quad_at(quads, index)
        values = [_channel(descriptor, quad.texels[corner], channel) for corner in range(4)]
        values = [_widen(each) if half else each for each in values]
        weights = [signed(quad.weights[corner]) for corner in range(4)]
        exponents = [each >> 23 & 255 for each in values]
        largest = zero + lowest
        for own, weight in zip(exponents, weights, strict=True):
            largest = maximum(largest, where(weight != 0, own, 0))
        part = zero
        for value, own, weight in zip(values, exponents, weights, strict=True):
            shift = minimum((largest - own + 24 - precision).view("u64"), 63).view("s64")
            size = where(own != 0, (value & 2**23 - 1 | 2**23) << _GUARD_BITS >> shift, 0)
            part += where(value & _SIGN != 0, -size, size) * weight
            signs.value &= where(own == 0, value, 0)
            non_finite.value += where(own == 255, value.to("u32").view("f32"), 0)
        # The running sum moves in steps of four bits.
        common = maximum(exponent.value, largest) | 3
        total.value >>= minimum(common - exponent.value, 63)
        total.value += part << _SUM_BITS >> minimum(common - largest, 63)
        exponent.value = common

    with when(non_finite.value != 0):
        is_nan = non_finite.value != non_finite.value
        give(where(is_nan, _HALF_NAN if half else _NAN, _bits(non_finite.value)))
    extra = 8 + _GUARD_BITS + _SUM_BITS
    size = where(total.value < 0, -total.value, total.value)
    length = 64 - ir.intrinsic("ctlz", size)
    dropped = maximum(maximum(length - precision, extra + lowest - exponent.value), 0)
    rounded = size + (1 << dropped >> 1) >> dropped << dropped  # ties go away from zero
    unit = (exponent.value - 127 - (precision - 1) - extra + 1023 << 52).view("f64")
    result = signed(_bits(rounded.to("f64") * unit))
    return where(result < 2**23, 0, result) | where(total.value < 0, _SIGN, signs.value)


def filtered_alone(bits: Any) -> Any:
    """What the filter makes of floats that have all the weight: it flushes subnormals, and has one NaN."""
    size = bits & _SIGN - 1
    return where(size > _INFINITY, _NAN, where(size < 2**23, bits & _SIGN, bits))


@Native
def filtered(descriptor_address: Value, quads: Value, count: Value, channel: Value) -> Any:
    """One channel of the weighted sum of `count` QUAD records."""
    descriptor = Record(DESCRIPTOR, descriptor_address)
    with when(descriptor.reading == Reading.FLOAT):
        give(_filter_floats(descriptor, quads, count, channel, half=False))
    with when(descriptor.reading == Reading.HALF):
        give(_filter_floats(descriptor, quads, count, channel, half=True))
    return _filter_integers(descriptor, quads, count, channel)


@Native
def gathered(descriptor_address: Value, texel: Value, channel: Value) -> Any:
    """One channel of one texel, as tld4 gives it. Normalised integers pass through the filter."""
    descriptor = Record(DESCRIPTOR, descriptor_address)
    with when(descriptor.reading == Reading.NORMALIZED):
        give(_sixteen_bits(descriptor, _channel(descriptor, texel, channel) * ONE))
    return unfiltered(descriptor_address, texel, channel)
