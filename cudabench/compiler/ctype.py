"""C++ types, and the NumPy dtypes that have the same bytes."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

_VECTOR = re.compile(
    r"(u?(char|short|int|long|longlong)|float|double)[1-4](_\d+a)?|dim3|__half2|__nv_bfloat162"
)
# Library structs that are numbers to their users.
_NUMBERS = {
    "__half": "float",
    "__nv_bfloat16": "bfloat16",
}
_COMPLEX = re.compile(r"complex<(float|double)>|(cuda::std|thrust)::.*complex")  # NVRTC 12 has the latter
_LETTERS = {
    "int": "i",
    "uint": "u",
    "float": "f",
    "complex": "c",
    "bfloat16": "u",
    "pointer": "u",
    "bool": "b",
}


@dataclass(frozen=True)
class CType:
    """`kind` is void, bool, int, uint, float, bfloat16, complex, pointer, array, struct or opaque."""

    kind: str
    name: str
    true_name: str  # without typedefs and qualifiers
    size: int = 0
    const: bool = False
    enum: bool = False
    target: "CType | None" = None  # of a pointer or an array
    count: int = 0
    fields: tuple[tuple[str, int, "CType"], ...] = ()  # name, offset, type
    bits: int = 0  # of a bit-field, which starts `shift` bits into its storage
    shift: int = 0

    @classmethod
    def from_dict(cls, data: dict[str, Any]) -> "CType":
        parts = {"true_name": data["name"], **data}
        parts["fields"] = tuple((name, at, cls.from_dict(each)) for name, at, each in data.get("fields", ()))
        if "target" in data:
            parts["target"] = cls.from_dict(data["target"])
        if data["kind"] == "struct" and parts["true_name"] in _NUMBERS:
            parts |= {"kind": _NUMBERS[parts["true_name"]], "fields": ()}
        elif _COMPLEX.fullmatch(parts["true_name"]) and parts.get("size") in (8, 16):
            parts |= {"kind": "complex", "fields": ()}
        return cls(**parts)

    @cached_property
    def dtype(self) -> np.dtype[Any]:
        """The dtype of one value."""
        if self.kind in _LETTERS and (self.size <= 8 or self.kind == "complex"):
            return np.dtype(f"{_LETTERS[self.kind]}{self.size}")
        if self.kind == "array" and self.target:
            return np.dtype((self.target.dtype.base, (self.count, *self.target.dtype.shape)))
        if self.kind != "struct":
            return np.dtype(f"V{self.size}")
        # A derived class may reuse a name, and NumPy has no bit-fields: those bytes count as padding.
        fields = {name: (field.dtype, offset) for name, offset, field in self.fields if not field.bits}
        formats, offsets = [dtype for dtype, _ in fields.values()], [at for _, at in fields.values()]
        return np.dtype(
            {"names": list(fields), "formats": formats, "offsets": offsets, "itemsize": self.size}
        )

    @cached_property
    def element(self) -> "CType":
        """What an array of this type is an array of: float for float4 and for float[8]."""
        if self.kind == "array" and self.target:
            return self.target.element
        if self.fields and (_VECTOR.fullmatch(self.true_name) or self.true_name.startswith("__nv_fp8")):
            return self.fields[0][2]
        return self

    @cached_property
    def alignment(self) -> int:
        """What its address must be a multiple of, as far as that is known."""
        if _VECTOR.fullmatch(self.true_name) and self.size & self.size - 1 == 0:
            return min(self.size, 16)
        return self.size if self.kind in ("int", "uint", "float", "bfloat16", "pointer") else 1

    @cached_property
    def holds_address(self) -> bool:
        parts = [self.target] if self.target else [field for _, _, field in self.fields]
        return self.kind == "pointer" or any(part.holds_address for part in parts)

    @cached_property
    def data_bytes(self) -> bytes:
        """For each byte, whether every value has data there. A union has only its shortest member."""
        if self.kind == "array" and self.target:
            return self.target.data_bytes * self.count
        if self.kind != "struct":
            return bytes([self.kind != "opaque" and not self.bits]) * self.size
        found = np.zeros(self.size, bool)
        starts = [offset for _, offset, field in self.fields if not field.bits]
        for _, offset, field in sorted(self.fields, key=lambda each: -each[2].size):
            own = np.frombuffer(field.data_bytes, bool)
            if starts.count(offset) > 1:
                found[offset:][: max(each.size for _, at, each in self.fields if at == offset)] = False
            found[offset : offset + own.size] = own
        return found.tobytes()

    def accepts(self, dtype: np.dtype[Any]) -> bool:
        """Whether an array of this (native) dtype is an array of this type."""
        element = self.element
        if dtype.hasobject:
            return False
        if self.kind == "void" or (self.kind == "opaque" and self.size in (0, dtype.itemsize)):
            return True
        if dtype.names is not None:
            whole = self.target if self.kind == "array" else None
            return whole.accepts(dtype) if whole else self._same_layout(dtype)
        if dtype == element.dtype:
            return True
        if element.true_name == "char" or element.enum:
            return dtype.kind in "iu" and dtype.itemsize == element.size
        if self.true_name in ("float2", "double2"):
            return dtype.kind == "c" and dtype.itemsize == self.size
        if self.true_name.startswith("__nv_fp8"):
            return dtype.name in (f"float8_{self.true_name[-4:]}", f"float8_{self.true_name[-4:]}fn")
        return element.kind == "bfloat16" and dtype.name == "bfloat16"

    def _same_layout(self, dtype: np.dtype[Any]) -> bool:
        if self.kind != "struct" or dtype.itemsize != self.size:
            return False
        offsets = {name: field[1] for name, field in (dtype.fields or {}).items()}
        if any(offsets.get(name, at) != at for name, at, field in self.fields if not field.bits):
            return False  # the same names in another order
        theirs, ours = dict(_leaves(dtype, 0)), list(self._leaves(0))
        # Of a union's members one is enough, and padding may have a field of its own.
        matched = [(at, leaf) for at, leaf in ours if at in theirs and leaf.accepts(theirs[at])]
        return _bytes(matched) == _bytes(ours) or (
            len(_bytes(ours)) < sum(leaf.size for _, leaf in ours)
            and {at for at, _ in matched} == theirs.keys() & _bytes(ours) != set()
        )

    def _leaves(self, offset: int) -> Iterator[tuple[int, "CType"]]:
        if self.kind == "array" and self.target:
            for index in range(self.count):
                yield from self.target._leaves(offset + index * self.target.size)
        elif self.kind == "struct":
            for _, start, field in self.fields:
                yield from field._leaves(offset + start)
        elif self.kind == "complex":
            part = CType("float", "float", "float", self.size // 2)
            yield from [(offset, part), (offset + part.size, part)]
        elif not self.bits:
            yield offset, self


def _leaves(dtype: np.dtype[Any], offset: int) -> Iterator[tuple[int, np.dtype[Any]]]:
    if dtype.fields is not None:
        for field in dtype.fields.values():
            yield from _leaves(field[0], offset + field[1])
    elif dtype.shape or dtype.kind in "cS":
        part = (
            dtype.base if dtype.shape else np.dtype("i1" if dtype.kind == "S" else f"f{dtype.itemsize // 2}")
        )
        for start in range(0, dtype.itemsize, part.itemsize or 1):
            yield from _leaves(part, offset + start)
    else:
        yield offset, dtype


def _bytes(leaves: list[tuple[int, CType]]) -> set[int]:
    return {byte for offset, leaf in leaves for byte in range(offset, offset + leaf.size)}
