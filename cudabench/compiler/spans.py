"""Recognising `cuda::std::span` and `mdspan` among the structs in DWARF, and what their bytes mean.

Their members differ with each version of libcu++. But they always hold the pointer, then the dynamic extents,
then any strides; and the rest is in their names, which NVRTC 12 gives mangled and NVRTC 13 as written.
"""

import re
from collections.abc import Iterable, Iterator
from typing import Any

_DYNAMIC = 2**64 - 1  # cuda::std::dynamic_extent
_MANGLED_PREFIX = r"_ZNK?4cuda3std\d+__\d"
MDSPAN_MEMBER = re.compile(rf"{_MANGLED_PREFIX}6mdspanI")
_SPAN = re.compile(rf"span<.*,\s*(\d+)\w*\s*>|{_MANGLED_PREFIX}4spanI.*L[my](\d+)EEE")
_MANGLED_MDSPAN = re.compile(
    rf"{_MANGLED_PREFIX}6mdspanI.*?7extentsI\wJ((?:L[my]\d+E)*)EEENS\w*?_1\dlayout_(right|left|stride)E"
)
_LAYOUT = re.compile(r"mdspan<.*,\s*layout_(right|left|stride),\s*\w+<.*")
_EXTENTS = re.compile(r"\bextents<[\w :]+((?:,\s*\d+\w*)*)\s*>")


def describe(struct: dict[str, Any], spelled: str, other_names: Iterable[str]) -> dict[str, Any] | None:
    """Return the data for a `ctype.Span`, or None if this struct is neither a span nor an mdspan.

    `spelled` is its name in the DWARF. That may hide the template's arguments behind aliases, so
    `other_names` has the mangled names of its member functions and then the names of its parts.
    """
    fields = struct["fields"]
    if span := _SPAN.fullmatch(spelled):
        shape: tuple[list[int], str] | None = ([int(span[1] or span[2])], "right")
    elif spelled.startswith("mdspan<") or MDSPAN_MEMBER.match(spelled):
        shape = _extents_and_layout([spelled, *other_names])
    elif fields and fields[0][0] == "__tensor_data":  # our stand-in for PyTorch's packed accessor
        shape = [_DYNAMIC] * fields[1][2]["count"], "stride"
    else:
        return None
    if not (shape and fields and fields[0][0].startswith("__")):  # users have spans of their own
        return None
    extents, layout = shape
    scalars = list(_scalars(struct, 0))
    dynamic = extents.count(_DYNAMIC)
    strides = len(extents) if layout == "stride" else 0
    kinds = [kind["kind"].removeprefix("u") for _, kind in scalars]
    if kinds != ["pointer", *["int"] * (dynamic + strides)]:  # as with an accessor that has a state
        return None
    (pointer_offset, pointer), *indices = scalars
    offsets = [offset for offset, _ in indices]
    return {
        "element": pointer["target"],
        "pointer_offset": pointer_offset,
        "extents": [None if each == _DYNAMIC else each for each in extents],
        "layout": layout,
        "index": indices[0][1] if indices else None,
        "extent_offsets": offsets[:dynamic],
        "stride_offsets": offsets[dynamic:],
        "flat": bool(span),
    }


def name_of(span: dict[str, Any]) -> str:
    """Spell the type in short, such as `mdspan<float, [3, *], layout_left>`."""
    extents = ", ".join("*" if each is None else str(each) for each in span["extents"])
    arguments = [span["element"]["name"]]
    if not span["flat"]:
        arguments.append(f"[{extents}]")
    elif extents != "*":
        arguments.append(extents)
    if span["layout"] != "right":
        arguments.append(f"layout_{span['layout']}")
    return f"{'span' if span['flat'] else 'mdspan'}<{', '.join(arguments)}>"


def _extents_and_layout(names: list[str]) -> tuple[list[int], str] | None:
    for name in names:
        if mangled := _MANGLED_MDSPAN.match(name):
            return _numbers(mangled[1]), mangled[2]
    layout = _LAYOUT.fullmatch(names[0])
    # The part that is named extents<...> has the values of arguments that the whole may abbreviate.
    parts = (_EXTENTS.fullmatch(name) for name in names)
    extents = next(filter(None, parts), None) or _EXTENTS.search(names[0])
    return (_numbers(extents[1]), layout[1]) if layout and extents else None


def _numbers(text: str) -> list[int]:
    return [int(each) for each in re.findall(r"\d+", text)]


def _scalars(kind: dict[str, Any], offset: int) -> Iterator[tuple[int, dict[str, Any]]]:
    """Yield the offset and type of each number and pointer in a value."""
    if kind["kind"] == "struct":
        for _, start, field in kind["fields"]:
            yield from _scalars(field, offset + start)
    elif kind["kind"] == "array":
        for index in range(kind["count"]):
            yield from _scalars(kind["target"], offset + index * kind["target"]["size"])
    elif kind["kind"] != "opaque":
        yield offset, kind
