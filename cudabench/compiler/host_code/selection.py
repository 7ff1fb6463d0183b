"""Choosing the declarations that stay: device code, and whatever it mentions by name."""

import difflib
import enum
import re
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field

from cudabench.compiler.cpp.declarations import Declaration
from cudabench.compiler.cpp.macros import DEVICE_WORDS, TYPE_WORDS
from cudabench.compiler.cpp.outline import Outline
from cudabench.compiler.cpp.preprocessor import WORD

_THREAD_INDEX = re.compile(r"\b(?:threadIdx\s*+\.|__syncthreads\b)")
_OWN_THREAD_INDEX = re.compile(r"\b(?:dim3|u?int3)\s++threadIdx\b|\b__device__\b")
# A library's macro for __device__ or __global__, such as _CCCL_HOST_DEVICE.
_LIBRARY_MARK = re.compile(r"(?=.*_)[A-Z\d_]*(?:DEVICE|KERNEL|GLOBAL)[A-Z\d_]*")
_LAUNCH = re.compile(r"\b(\w++)\s*+(?:<[^<>;]{0,200}+>\s*+)?<<<")
_HOST_TYPE = re.compile(r"\b(?:torch|at|c10|cv|py|thrust)::|stream\b|\b(?:string|vector|FILE)\b")
_DOES_NOTHING = re.compile(r"\s*+(?:=\s*+default\s*+;|\{\s*+\}\s*+;?)")


class Fate(enum.Enum):
    """What becomes of a declaration that is not blanked."""

    KEPT = enum.auto()
    MARKED = enum.auto()  # it gains __device__, which NVRTC wants even on a constexpr function
    DELETED = enum.auto()  # a call is then an error, and cannot quietly reach another overload


@dataclass
class Lessons:
    """What the compiler's errors have shown about the choice."""

    broken: set[Declaration] = field(default_factory=set)  # these must go
    host: set[Declaration] = field(default_factory=set)  # these functions are not device code after all
    names: set[str] = field(default_factory=set)  # these are needed, though only a pasting macro spells them


class Selection:
    """`fates` holds the declarations that stay, and `needed` the names that those mention."""

    def __init__(self, outline: Outline, roots: str, lessons: Lessons, default_device: bool) -> None:
        """`roots` is further code to keep valid. `default_device` says that NVRTC has that option."""
        self.fates: dict[Declaration, Fate] = {}
        self.needed: set[str] = set()
        self._outline = outline
        self._lessons = lessons
        self._default_device = default_device
        self._waiting: dict[str, list[Declaration]] = defaultdict(list)
        self._mentions: list[str] = [*lessons.names, *WORD.findall(roots)]
        functions = [each for each in outline.file_of if each.kind == "function"]
        self._kernels = {each.name for each in functions if each.is_kernel}
        self._on_device: dict[str, list[Declaration]] = defaultdict(list)
        for each in functions:
            if each.is_marked:
                self._on_device[each.name].append(each)
        self._prototypes = {
            _overload(each) for each in outline if each.kind == "function" and not each.has_body
        }
        self._declared = {name for each in outline if not each.is_specialisation for name in each.names}
        self.required = self._required()

        for name in outline.fragments:
            self._mentions += WORD.findall(outline.files[name].plain)
        for each in outline:
            self._consider(each)
        self._follow_mentions()
        self._drop_unusable_stubs()

    def _required(self) -> set[Declaration]:
        """Return the device code, and the mistakes that would hide some, whose errors the user must see."""
        outline = self._outline
        launched = {name for file in outline.files.values() for name in _LAUNCH.findall(file.code)}
        launched -= self._kernels
        found = {each for each in outline.file_of if self._is_device_code(each, launched)}
        for declarations in outline.declarations.values():
            since_function: list[Declaration] = []
            for each in declarations:
                if each.kind == "function":
                    since_function.clear()
                since_function.append(each)
                if each.kind == "unpaired":  # after a } too many, a function's last statements lie outside it
                    found.update(since_function)
                    since_function.clear()
        return found

    def _is_device_code(self, each: Declaration, launched: set[str]) -> bool:
        if each.is_marked:
            return True
        if each.members:
            return False
        plain = self._outline.plain(each)
        inside = self._outline.macros.keywords(plain, nested=True)
        if "__global__" in inside and ("__global__" in plain or each.kind == "macro"):
            return True
        if each.kind == "macro" and inside & DEVICE_WORDS and each.keywords & TYPE_WORDS:
            return True
        if each.kind not in ("function", "macro", "unknown") or self._default_device or _is_constexpr(each):
            return False
        # A kernel that has lost its __global__ is a mistake to report, and no host code.
        if (
            _THREAD_INDEX.search(plain)
            and not _OWN_THREAD_INDEX.search(plain)
            and not each.template_parameters
        ):
            return True
        head = plain[each.specifiers - each.start :][:200]
        leading = WORD.findall(re.split(r"[(<]", head)[0])[:-1]
        foreign = (word for word in leading[:-1] if word not in self._outline.macros.words)
        if any(map(_LIBRARY_MARK.fullmatch, foreign)):
            return True
        misspelt = (word.strip("_").lower() for word in leading if "_" in (word[0], word[-1]))
        return each.name in launched or any(
            difflib.get_close_matches(word, ["global", "device"], cutoff=0.75) for word in misspelt
        )

    def _consider(self, each: Declaration) -> None:
        """Keep a declaration that lies in no class, or let it wait until one of its names is mentioned."""
        if each in self._lessons.broken:
            return
        if any(part in self.required for part in each.with_members()):
            self._keep(each)
        elif each.kind == "function":
            self._consider_function(each, is_member=False)
        elif each.kind == "macro":
            may_declare = each.keywords & (TYPE_WORDS | {"const", "constexpr"}) and not each.has_body
            if may_declare or self._outline.macros.leaves_brace_unpaired(self._outline.plain(each)):
                self._keep(each)
        elif "<<<" in self._outline.plain(each) and each.kind == "unknown":
            pass  # a book's listing can end in a launch that lies in no function
        elif not each.names or (each.is_specialisation and each.name not in self._declared):
            self._keep(each)  # a library's template can be used where no name shows it
        else:
            self._wait(each)

    def _consider_function(self, each: Declaration, is_member: bool) -> None:
        name = each.name
        is_special = is_member and (_is_constructor(self._outline, each) or name.startswith("~"))
        is_silent = is_special or name.startswith("operator") or "virtual" in each.keywords
        if is_silent or (is_member and _is_constexpr(each)):  # these are called without being named
            self._keep(each)
        else:
            self._wait(each)

    def _wait(self, each: Declaration) -> None:
        if self.needed.isdisjoint(each.names):
            for name in each.names:
                self._waiting[name].append(each)
        else:
            self._keep(each)

    def _follow_mentions(self) -> None:
        while self._mentions:
            name = self._mentions.pop()
            if name not in self.needed:
                self.needed.add(name)
                self._mentions += self._outline.macros.words.get(name, ())
                for each in self._waiting.pop(name, ()):
                    self._keep(each)

    def _keep(self, each: Declaration) -> None:
        is_unmarked = each.kind == "function" and each not in self.required
        fate = self._fate_of_unmarked(each) if is_unmarked else Fate.KEPT
        if each in self.fates or not fate:
            return
        self.fates[each] = fate
        plain = self._outline.files[self._outline.file_of[each]].plain
        if fate is Fate.DELETED:
            if "virtual" in each.keywords:  # it must stay, or the class would lose its pointer to a vtable
                self._mentions += WORD.findall(plain, each.start, each.signature_end)
            return
        position = each.start
        for member in each.members:
            self._mentions += WORD.findall(plain, position, member.start)
            position = member.end
            if member in self._lessons.broken:
                continue
            if member.kind == "function" and member not in self.required:
                self._consider_function(member, is_member=True)
            elif member.kind == "variable" and not member.holds_data and not _is_constant(member):
                self._wait(member)
            else:
                self._keep(member)
        self._mentions += WORD.findall(plain, position, each.end)

    def _fate_of_unmarked(self, each: Declaration) -> Fate | None:
        """Decide about a function with no __device__ that device code might call."""
        plain = self._outline.plain(each)
        if each not in self._lessons.host:
            rest = plain[each.signature_end - each.start :]
            if self._default_device and "__host__" not in each.keywords:
                return Fate.KEPT
            if _is_constexpr(each):
                return Fate.MARKED
            if _DOES_NOTHING.fullmatch(rest) and "default" in rest:
                return None if each.is_qualified else Fate.KEPT
            is_special = each.name.startswith("~") or _is_constructor(self._outline, each)
            if _DOES_NOTHING.fullmatch(rest) and is_special and not each.parameters and not each.is_qualified:
                return Fate.MARKED
            # It is enough that a function's prototype or its definition has the mark.
            namesakes = self._on_device.get(each.name, [])
            twins = [other for other in namesakes if each.is_specialisation or other.types == each.types]
            if each.has_body and any(each.is_specialisation or not twin.has_body for twin in twins):
                return Fate.KEPT
            if not each.has_body and twins and each.name not in self._kernels and not each.is_specialisation:
                return Fate.MARKED
        is_instance = each.is_specialisation and not each.has_body
        was_declared = each.is_qualified or (each.has_body and _overload(each) in self._prototypes)
        return None if is_instance or was_declared or each.name in self._kernels else Fate.DELETED

    def _drop_unusable_stubs(self) -> None:
        """Drop the deleted functions whose parameters have host types, which device code cannot call."""
        gone = self._declared - {name for each in self.fates for name in each.names}
        gone &= {name for each in self._outline if each.kind in ("type", "alias") for name in each.names}
        for each, fate in list(self.fates.items()):
            if fate is Fate.DELETED and "virtual" not in each.keywords:
                signature = self._outline.plain(each)[: each.signature_end - each.start]
                if _HOST_TYPE.search(signature) or not gone.isdisjoint(WORD.findall(signature)):
                    del self.fates[each]

    def dropped(self) -> Iterable[Declaration]:
        """Yield what does not stay, but not the members of a class that goes whole."""
        for each in self._outline:
            if each not in self.fates:
                yield each
        for each in self.fates:
            yield from (member for member in each.members if member not in self.fates)


def _overload(function: Declaration) -> tuple[str, str, str]:
    return function.scope, function.name, function.types


def _is_constexpr(each: Declaration) -> bool:
    return not each.keywords.isdisjoint(("constexpr", "consteval"))


def _is_constant(each: Declaration) -> bool:
    return not each.keywords.isdisjoint(("const", "constexpr"))


def _is_constructor(outline: Outline, each: Declaration) -> bool:
    around = outline.around(outline.file_of[each], each.start)
    return len(around) > 1 and around[-2].name == each.name
