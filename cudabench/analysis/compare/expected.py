"""Matching the user's `expected` values with a launch's outputs."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from cudabench.analysis.compare import difference
from cudabench.analysis.compare.difference import Reference
from cudabench.devices.invocation import Array, Buffer, Invocation
from cudabench.errors import ArgumentError
from cudabench.launching import memory


def outputs_of(call: Invocation) -> dict[str, Buffer]:
    return {each.name: each for each in call.arrays if each.copied_out}


def references(expected: Mapping[str, Any] | None, call: Invocation) -> dict[str, Reference]:
    """Check `expected` against the launch's outputs, and give each value its output's shape."""
    outputs = outputs_of(call)
    if expected is not None and not isinstance(expected, Mapping):
        raise ArgumentError(f"expected must be a dict of arrays by parameter name. {_listing(outputs)}")
    return {
        output.name: Reference(difference.shaped_like(output.data, output.name, values), output.type)
        for name, value in (expected or {}).items()
        for output, values in paired(name, value, outputs)
    }


def paired(name: Any, value: Any, outputs: Mapping[str, Buffer]) -> Iterator[tuple[Buffer, Any]]:
    """Pair each output that lies in an argument, such as a list of arrays, with its part of a value."""
    if name in outputs:
        yield outputs[name], value
    elif transposed := outputs.get(f"{name}.T"):  # an mdspan of layout_left
        yield transposed, _transposed(np.asarray(memory.on_host(value)), transposed)
    elif isinstance(value, Mapping) and any(each.startswith(f"{name}.") for each in outputs):
        for field, part in value.items():
            yield from paired(f"{name}.{field}", part, outputs)
    elif indices := _indices(name, outputs):
        value = memory.on_host(value)
        items = (
            list(value) if isinstance(value, list | tuple) or np.ndim(value) else [value] * (max(indices) + 1)
        )
        if len(items) <= max(indices):
            raise ArgumentError(
                f"expected[{name!r}] has nothing for {name}[{max(indices)}]. Give a list with an item for "
                "each array, and None for one that is not to be compared."
            )
        for index, item in enumerate(items):
            if item is not None and (index in indices or item is not value):
                yield from paired(f"{name}[{index}]", item, outputs)
    else:
        raise ArgumentError(f"expected names {name!r}, which is not an output. {_listing(outputs)}")


def _transposed(values: Array, output: Buffer) -> Array:
    """Put values that are in the order of the user's array into that of its transposed buffer."""
    rank = output.data.ndim - (output.type.size > output.data.itemsize)  # a vector's axis stays last
    axes = [*reversed(range(rank)), *range(rank, output.data.ndim)]
    if values.ndim == 1 and values.size == output.data.size:
        values = values.reshape(output.data.transpose(axes).shape)
    return values.transpose(axes) if values.ndim == len(axes) else values


def _indices(name: Any, outputs: Mapping[str, Buffer]) -> set[int]:
    """The positions in a list argument at which there are outputs."""
    inside = (each.removeprefix(f"{name}[") for each in outputs if each.startswith(f"{name}["))
    return {int(each.partition("]")[0]) for each in inside}


def _listing(outputs: Mapping[str, Buffer]) -> str:
    return f"The outputs (arrays for pointers that are not const) are: {', '.join(outputs) or 'none'}."
