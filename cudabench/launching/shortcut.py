"""Calling one launch again on device arrays of the same kinds, in a few microseconds.

The first calls go the long way, which checks everything. The function that is written here only sees that
nothing that those checks depend on has changed. Loops and further calls would double its time.
"""

import functools
import struct
import sys
import threading
from collections.abc import Callable, Sequence
from typing import Any

from cudabench import settings
from cudabench.compiler.ctype import CType
from cudabench.devices import loader, selection
from cudabench.devices.process import mailbox
from cudabench.launching import ordering, reaper
from cudabench.launching.arrays import Out
from cudabench.launching.invocation import Invocation
from cudabench.launching.resident import Queued, Variables
from cudabench.launching.views import View

# For each library: the tests of an array {0} against the first one's {1}, its address and its device.
_ARRAYS = {
    "cudabench": ("{0}._kind is {1}", "{0}._address", ""),
    "cupy": ("{0}.dtype is {1} and {0}._c_contiguous", "{0}.data.ptr", "{0}.data.device_id"),
    "torch": (
        "{0}.dtype is {1} and {0}.is_cuda and {0}.is_contiguous()",
        "{0}.data_ptr()",
        "{0}.get_device()",
    ),
}
# It is filled with our own words and numbers only.
_TEXT = """
def call({parameters}*more, **options):
    try:
        if not more and {tests}:
            pack(block, 0, {values})
            if not launch()[0]:
                {then}
                return run
    except errors:
        pass
    return long_way(*[each for each in [{names}] if each is not missing], *more, **options)
"""
_compiled = functools.lru_cache(256)(functools.partial(compile, filename="<cudabench launch>", mode="exec"))


class Shortcut:
    """`options` are those that were not left at their defaults."""

    def __init__(self, call: Invocation, queued: Queued, options: dict[str, Any]) -> None:
        self._call, self._queued = call, queued
        self._many = len(selection.inventory().devices) > 1
        self._scope: dict[str, Any] = {"missing": object(), "Out": Out, "hold": reaper.hold, "given": options}
        self._scope["errors"] = struct.error, OverflowError, RuntimeError
        self._tests = ["(options == given or {k: v for k, v in options.items() if v is not None} == given)"]
        self._values: list[str] = []
        self._held: list[str] = []
        self.require(
            f"thread() == {threading.get_ident()}", thread=threading.get_ident
        )  # the block is shared
        self.require("not captures", captures=ordering.captures)
        if options.get("path", "auto") == "auto":
            setting, key = settings.path_setting()
            self.require("setting(key) is path", setting=setting, key=key, path=setting(key))

    def require(self, test: str, **names: object) -> None:
        self._tests.append(test)
        self._scope |= names

    def write(
        self,
        args: Sequence[Any],
        variables: Variables,
        own_stream: bool,
        run: object,
        long_way: Callable[..., Any],
    ) -> Callable[..., Any] | None:
        """A function that gives `run` or else goes the `long_way`, if the launch is of the simple kind."""
        call, queued, entry = self._call, self._queued, self._call.function.entry
        views = {each.position: each.view for each in call.remote}
        given = zip(call.function.parameters, entry.offsets, args, strict=True)
        codes = [
            self._argument(index, kind, views.pop(at, None), value)
            for index, ((_, kind), at, value) in enumerate(given)
        ]
        if views or None in codes:
            return None
        context = queued.loaded.context
        if call.module.variables:
            self.require("variables._holder is loaded", variables=variables)
        if self._many:
            self.require("is_current()", is_current=context.is_current)
        if queued.stream and not own_stream:
            self.require(f"not is_capturing({queued.stream})", is_capturing=context.is_capturing)
        block, names = bytearray(entry.size or 1), [f"a{index}" for index in range(len(args))]
        pointers = loader.pointers_into(block, entry.offsets)
        launch = queued.loaded.backend.launcher(
            queued.function.handle, *call.geometry, pointers, call.cooperative, queued.stream
        )
        self._scope |= {
            "block": block,
            "pointers": pointers,
            "pack": mailbox.packer(entry.offsets, codes),
            "launch": launch,
        }
        self._scope |= {"loaded": queued.loaded, "run": run, "long_way": long_way}
        text = _TEXT.format(
            parameters="".join(f"{name}=missing, " for name in names) + "/, " * bool(names),
            tests=" and ".join(dict.fromkeys(self._tests)),
            values=", ".join(self._values),
            then=f"hold([{', '.join(self._held)}])" if self._held else "pass",
            names=", ".join(names),
        )
        exec(_compiled(text), self._scope)
        return self._scope.pop("call")  # type: ignore[no-any-return]

    def _argument(self, index: int, kind: CType, view: View | None, value: Any) -> str | None:
        """How `struct` packs it."""
        name = f"a{index}"
        if type(value) is Out:
            self.require(f"type({name}) is Out")
            name, value = f"{name}._array", value._array
        self.require(f"type({name}) is t{index}", **{f"t{index}": type(value)})
        if not kind.target or kind.kind != "pointer" or value is None:
            self._values.append("0" if value is None else name)
            return "Q" if value is None else mailbox.code(kind, value)
        if not (view and view.library) or (
            view.library == "torch" and view.dtype.kind == "c"
        ):  # lazily conjugated?
            return None
        test, address, device = (each.format(name, f"k{index}") for each in _ARRAYS[view.library])
        self.require(test, **{f"k{index}": value._kind if view.library == "cudabench" else value.dtype})
        if view.library != "cudabench":
            if kind.target.alignment > view.dtype.itemsize:
                self.require(f"not {address} % {kind.target.alignment}")
            if self._many:
                self.require(f"{device} == {view.device}")
            self._same_stream(view)
        self._values.append(address)
        self._held += [name] * ordering.needs_holding(view, self._queued.stream)
        return "Q"

    def _same_stream(self, view: View) -> None:
        module = sys.modules[view.library]
        if view.library == "cupy":
            self.require(f"cupy({view.device}).ptr == {view.stream}", cupy=module.cuda.get_current_stream)
        else:
            raw = getattr(module._C, "_cuda_getCurrentRawStream", None)
            current = raw or (lambda index: module.cuda.current_stream(index).cuda_stream)
            self.require(f"torch({view.device}) == {view.stream}", torch=current)
