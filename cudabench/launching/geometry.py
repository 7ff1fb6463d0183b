"""Grids and blocks: reading them, and checking them against the hardware's limits."""

import numbers
from math import prod
from typing import Any, NamedTuple

from cudabench.compiler.build import Function
from cudabench.compiler.targets import MAX_THREADS, Target
from cudabench.devices.cuda import failures
from cudabench.errors import LaunchError
from cudabench.ptx.indices import Dim3

_MAX_GRID = (2**31 - 1, 65535, 65535)
_MAX_BLOCK = (1024, 1024, 64)


class Geometry(NamedTuple):
    grid: Dim3
    block: Dim3
    shared: int


def whole(value: Any, what: str) -> int:
    if type(value) is int and value >= 0:
        return value
    number = float(value) if isinstance(value, numbers.Real) and not isinstance(value, bool) else -1.0
    if number.is_integer() and number >= 0:
        return int(number)
    hint = " To round a division up, write (n + block - 1) // block." if isinstance(value, float) else ""
    raise LaunchError(f"The {what} is {value!r}; it must be a whole number, and not negative.{hint}")


def dim3(value: Any, what: str) -> Dim3:
    if not isinstance(value, tuple | list):
        return whole(value, what), 1, 1
    if not 1 <= len(value) <= 3:
        raise LaunchError(f"The {what} is {value!r}. Give a whole number, or (x, y, z) with up to three.")
    x, y, z = [*(whole(each, f"{what}'s {axis}") for each, axis in zip(value, "xyz", strict=False)), 1, 1][:3]
    return x, y, z


def parse(name: str, configuration: Any) -> Geometry:
    """What stood between the brackets of kernel[...], but for the stream."""
    if not isinstance(configuration, tuple) or not 2 <= len(configuration) <= 4:
        raise LaunchError(
            f"{name}[...] got {configuration!r}. Write [grid, block], and optionally shared_bytes, stream."
        )
    grid, block, shared = (*configuration, 0)[:3]
    return Geometry(dim3(grid, "grid"), dim3(block, "block"), whole(shared, "size of dynamic shared memory"))


def check(function: Function, geometry: Geometry) -> None:
    """The limits that every GPU has."""
    grid, block, _ = geometry
    threads = prod(block)
    if not 0 < threads <= (function.entry.max_threads or MAX_THREADS):
        sum_ = f"{' × '.join(map(str, block))} = {threads:,} threads"
        if not threads:
            raise LaunchError(f"A block of {sum_} cannot run. Give it at least one thread.")
        bound = function.entry.max_threads
        limit = (
            f"{function.name}'s __launch_bounds__ allow {bound}" if bound else f"the limit is {MAX_THREADS}"
        )
        raise LaunchError(f"A block of {sum_} is too large: {limit}. Use smaller blocks and more of them.")
    for what, sizes, limits in (("block", block, _MAX_BLOCK), ("grid", grid, _MAX_GRID)):
        for axis, size, most in zip("xyz", sizes, limits, strict=True):
            if size > most:
                raise LaunchError(
                    f"The {what}'s {axis} is {size}, and the limit is {most}. Use another axis too."
                )


def check_target(function: Function, geometry: Geometry, cooperative: bool, target: Target) -> int:
    """The limits that a GPU of this target has. Gives the number of blocks that one holds at once."""
    gpu, threads, resources = f"an {target.named('sm')} GPU", prod(geometry.block), function.resources
    check_shared(function, geometry.shared, target.limits.shared_per_block, gpu)
    fits = target.limits.blocks_that_fit(
        threads, resources.registers, resources.shared_bytes + geometry.shared
    )
    if not (each := min(fits.values())):
        raise failures.too_many_registers(function.name, resources.registers, threads, gpu)
    if cooperative:
        failures.check_resident(prod(geometry.grid), each, target.multiprocessors, f"{gpu} typically")
    return each * target.multiprocessors


def check_shared(function: Function, shared: int, limit: int, device: str) -> None:
    static = function.resources.shared_bytes
    if static + shared > limit:
        raise LaunchError(
            f"{function.name} needs {static} static + {shared} dynamic = {static + shared} bytes of shared "
            f"memory a block, and {device} allows {limit}. Use smaller tiles."
        )
