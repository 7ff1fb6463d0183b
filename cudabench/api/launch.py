"""A kernel with its grid and block, ready to be called."""

import math
import numbers
import sys
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from operator import attrgetter
from typing import TYPE_CHECKING, Any

from cudabench import settings
from cudabench.analysis.locate import locate
from cudabench.devices import selection
from cudabench.devices.process import mailbox
from cudabench.devices.process.client import Outcome, Session
from cudabench.devices.process.mailbox import Replay
from cudabench.display.view import Block, Result, Text, Title
from cudabench.errors import ArgumentError, KernelError, LaunchError
from cudabench.launching import geometry, invocation, ordering, resident
from cudabench.launching.geometry import Geometry
from cudabench.launching.invocation import Invocation
from cudabench.launching.shortcut import Shortcut
from cudabench.launching.streams import Stream
from cudabench.ptx.indices import Dim3

if TYPE_CHECKING:
    from cudabench.analysis.bench.result import Timing
    from cudabench.analysis.check.result import Report
    from cudabench.analysis.compare.result import Comparison
    from cudabench.analysis.profile.result import Profile
    from cudabench.api.kernel import Kernel


@dataclass(frozen=True, repr=False)
class Run(Result):
    """A launch. `image` says what was loaded, and is None if nothing was.

    `status` is "finished", "queued" (on device memory, where nothing waits), "captured" or "empty" (grid).
    """

    path: str
    device: str
    image: str | None
    stdout: str
    status: str
    _kernel: str

    def to_dict(self) -> dict[str, Any]:
        """The run as JSON-ready data."""
        return {name: value for name, value in vars(self).items() if name[0] != "_"}

    def _view(self) -> list[Block]:
        if self.status == "empty":
            return [Title("Nothing ran:", "warn", f"the grid of {self._kernel} has no blocks.")]
        did = {"finished": "ran on", "queued": "is queued on", "captured": "was captured for"}[self.status]
        how = ", ".join(filter(None, [f"{self.path} path", self.image]))
        return [Text(f"{self._kernel} {did} {self.device} ({how}).", "dim")]


class Launch:
    """What `kernel[grid, block]` gives. Call it with the kernel's arguments, or compare the paths."""

    def __init__(self, kernel: "Kernel", shape: Geometry, stream: Any = None) -> None:
        ordering.handle_of(stream)
        self.kernel, self._stream = kernel, None if type(stream) is int and not stream else stream
        self._geometry = shape
        self._checked = self._called = False
        self._replay: tuple[object, Replay, Run] | None = None
        self._quickest: Callable[..., Run] = self._call

    @property
    def grid(self) -> Dim3:
        return self._geometry.grid

    @property
    def block(self) -> Dim3:
        return self._geometry.block

    @property
    def shared_bytes(self) -> int:
        """Of dynamic shared memory."""
        return self._geometry.shared

    @property
    def stream(self) -> Any:
        """None for the default one."""
        return self._stream

    def __repr__(self) -> str:
        shared = f", {self.shared_bytes}" if self.shared_bytes else ""
        return f"{self.kernel.name}[{self.grid}, {self.block}{shared}]"

    def _call(
        self,
        *args: object,
        path: str | None = None,
        device: int | None = None,
        timeout: float | None = None,
        cooperative: bool = False,
        **unknown: object,
    ) -> Run:
        """Run the kernel. It waits, and writes NumPy arrays back only if it succeeds.

        A launch on device arrays alone is only queued.
        """
        self.kernel.program._before_launch()
        options = (path, device, timeout, cooperative, unknown, settings.default_path())
        try:
            if (last := self._replay) and last[0] == options and last[1].run(args):
                return last[2]
        except KernelError as error:
            locate(error, self._for_child(self._bind(args, timeout, cooperative, unknown)))
            raise
        call = self._bind(args, timeout, cooperative, unknown)
        resides = bool(call.remote) or ordering.handle_of(self.stream) is not None
        given = {"path": path, "device": device, "cooperative": cooperative or None}
        path, session = selection.choose(
            path, resident.device_of(call, self.stream, device) if resides else device
        )
        if (capture := ordering.capturing()) and not all(each.stands_in for each in call.buffers):
            raise LaunchError(
                f"A Graph cannot capture {call.function.name} on NumPy arrays. Use cudabench.to_device."
            )
        again: Replay | None = None
        if 0 in call.geometry.grid:
            run = Run(path, session.device.name, None, "", "empty", call.function.name)
        elif not session.is_cpu and (resides or (capture and capture.context)):
            run = self._in_process(call, args, path, session, timeout, given)
        elif capture:
            ordering.run_on_host(lambda: self._in_child(call, args, path, session, timeout))
            run = Run(path, session.device.name, None, "", "captured", call.function.name)
        else:
            run, again = self._in_child(call, args, path, session, timeout)
        self._called, self._replay = True, (options, again, run) if again else None
        return run

    if TYPE_CHECKING:
        __call__ = _call
    else:  # straight to a shortcut, where there is one: even a method in between would be felt
        __call__ = property(attrgetter("_quickest"))

    def _in_child(
        self, bound: Invocation, args: tuple[object, ...], path: str, session: Session, timeout: float | None
    ) -> tuple[Run, Replay | None]:
        call, copy_back = resident.hosted(bound, self.stream) if bound.remote else (bound, None)
        call, outcome = self._for_child(call), Outcome()
        try:
            session.run(call, path, timeout, outcome)
        except KernelError as error:
            if not session.is_cpu:
                locate(error, call)
            raise
        finally:
            if outcome.stdout:
                sys.stdout.write(outcome.stdout)
        if copy_back:
            copy_back()
        again = mailbox.record(session, path, call, args) if self._called and timeout is None else None
        run = Run(path, session.device.name, outcome.image, outcome.stdout, "finished", call.function.name)
        return run, again

    def _in_process(
        self,
        call: Invocation,
        args: tuple[object, ...],
        path: str,
        session: Session,
        timeout: float | None,
        given: dict[str, Any],
    ) -> Run:
        if timeout is not None:
            raise LaunchError(
                "A launch on device memory or a stream runs in this process, where nothing can stop it. "
                "Leave out timeout=, or pass NumPy arrays and no stream."
            )
        context, variables = ordering.open_context(session.device.index, path), self.kernel.program.globals
        assert context
        queued = resident.launch(context, path, call, self.stream, variables)
        if queued.stdout:
            sys.stdout.write(queued.stdout)
        status = queued.how if queued.how in ("finished", "captured") else "queued"
        image = queued.loaded.module.image.description
        run, program = (
            Run(path, session.device.name, image, queued.stdout, status, call.function.name),
            self.kernel.program,
        )
        if self._called and queued.how == "plain":
            shortcut = Shortcut(
                call, queued, {name: value for name, value in given.items() if value is not None}
            )
            if program._guard or program._request.sources.files_used:
                shortcut.require("not before()", before=program._before_launch)
            quicker = shortcut.write(args, variables, isinstance(self.stream, Stream), run, self._call)
            self._quickest = quicker or self._call
        return run

    def compare(
        self,
        *args: object,
        expected: Mapping[str, Any] | None = None,
        rtol: float | None = None,
        atol: float | None = None,
        paths: Sequence[str] | None = None,
        bench: bool = False,
        device: int | None = None,
        timeout: float | None = None,
        cooperative: bool = False,
        **unknown: object,
    ) -> "Comparison":
        """Run on copies of the arguments through each path, and compare with each other and with `expected`.

        `expected` maps parameter names to arrays. `rtol` and `atol` replace the tolerance for floats. A path
        named in `paths` must run; by default all are tried. `bench` adds a proper timing for each GPU path.
        """
        from cudabench.analysis.compare.result import compare

        call, device = self._trial(args, timeout, cooperative, unknown, device)
        return compare(call, expected, rtol, atol, paths, device, timeout, bench)

    def bench(
        self,
        *args: object,
        bytes: float | None = None,
        flops: float | None = None,
        cold: bool = True,
        seconds: float = 0.5,
        path: str | None = None,
        device: int | None = None,
        timeout: float | None = None,
        cooperative: bool = False,
        **unknown: object,
    ) -> "Timing":
        """Time the kernel alone, on copies of the arguments, for `seconds` or until the median is steady.

        `bytes` and `flops` are what one launch must move and compute. `cold` empties the L2 cache each time.
        """
        from cudabench.analysis.bench.result import bench

        call, device = self._trial(args, timeout, cooperative, unknown, device)
        return bench(call, path, device, timeout, bytes=bytes, flops=flops, cold=cold, seconds=seconds)

    def check(
        self, *args: object, timeout: float | None = None, cooperative: bool = False, **unknown: object
    ) -> "Report":
        """Run on the CPU, on copies of the arguments, and report the bugs that this launch meets.

        The kinds are out-of-bounds, misaligned, uninitialized, race, barrier and assert.
        """
        from cudabench.analysis.check.result import check

        return check(self._bind_for_cpu(args, timeout, cooperative, unknown), timeout)[0]

    def profile(
        self,
        *args: object,
        sample: int | None = None,
        timeout: float | None = None,
        cooperative: bool = False,
        **unknown: object,
    ) -> "Profile":
        """Run on the CPU, on copies of the arguments, and count memory traffic and instructions by line.

        With `sample`, only so many blocks run, and the counts are estimates for the whole grid.
        """
        from cudabench.analysis.profile.result import profile

        return profile(self._bind_for_cpu(args, timeout, cooperative, unknown), sample, timeout)

    def _bind_for_cpu(
        self, args: tuple[object, ...], timeout: object, cooperative: bool, unknown: dict[str, object]
    ) -> Invocation:
        if unknown.pop("path", None) not in (None, "auto", "cpu"):
            raise LaunchError("check and profile watch the cpu path, and no other. Leave out path=.")
        return self._trial(args, timeout, cooperative, unknown)[0]

    def _bind(
        self, args: tuple[object, ...], timeout: object, cooperative: bool, unknown: dict[str, object]
    ) -> Invocation:
        kernel = self.kernel
        module, function = kernel._module, kernel._function
        if unknown:
            raise ArgumentError(
                f"{invocation.signature(function)} got the keyword {next(iter(unknown))!r}. Kernel arguments "
                "are positional; the keywords are options such as path, device, timeout and cooperative."
            )
        if timeout is not None and not (isinstance(timeout, numbers.Real) and 0 < float(timeout) <= math.inf):
            raise LaunchError(f"timeout is {timeout!r}. Give a positive number of seconds, or None.")
        bound = invocation.bind(function, args)
        if not self._checked:
            geometry.check(function, self._geometry)
            self._checked = True
        return Invocation(module, function, self._geometry, bool(cooperative), *bound)

    def _for_child(self, call: Invocation) -> Invocation:
        """With the program's variables, and with host copies of any device arrays."""
        if call.remote:
            call, _ = resident.hosted(call, self.stream)
        if not call.module.variables:
            return call
        return replace(call, buffers=call.buffers + self.kernel.program.globals._buffers(call.module))

    def _trial(
        self,
        args: tuple[object, ...],
        timeout: object,
        cooperative: bool,
        unknown: dict[str, object],
        device: int | None = None,
    ) -> tuple[Invocation, int | None]:
        """A launch that is to change nothing, and the device that it is for."""
        ordering.refuse_in_capture("Comparing, checking or timing")
        self.kernel.program._before_launch()
        call = self._bind(args, timeout, cooperative, unknown)
        return self._for_child(call), call.remote[0].view.device if call.remote and device is None else device
