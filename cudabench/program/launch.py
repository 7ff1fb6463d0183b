"""A kernel with its grid and block, ready to be called."""

import math
import numbers
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from cudabench import settings
from cudabench.backends.protocol import Dim3
from cudabench.display.view import Block, Result, Text, Title
from cudabench.errors import ArgumentError, KernelError, LaunchError
from cudabench.launching import geometry, invocation, paths, replay
from cudabench.launching.geometry import Geometry
from cudabench.launching.invocation import Invocation
from cudabench.launching.replay import Replay
from cudabench.launching.session import Outcome
from cudabench.tools.locate import locate

if TYPE_CHECKING:
    from cudabench.program.kernel import Kernel
    from cudabench.tools.check import Report
    from cudabench.tools.compare import Comparison
    from cudabench.tools.profile import Profile


@dataclass(frozen=True, repr=False)
class Run(Result):
    """A finished launch. `image` says what was loaded, and is None if an empty grid launched nothing."""

    path: str
    device: str
    image: str | None
    stdout: str
    _kernel: str

    def to_dict(self) -> dict[str, Any]:
        """The run as JSON-ready data."""
        return {"path": self.path, "device": self.device, "image": self.image, "stdout": self.stdout}

    def _view(self) -> list[Block]:
        if self.image is None:
            return [Title("Nothing ran:", "warn", f"the grid of {self._kernel} has no blocks.")]
        return [Text(f"{self._kernel} ran on {self.device} ({self.path} path, {self.image}).", "dim")]


class Launch:
    """What `kernel[grid, block]` gives. Call it with the kernel's arguments, or compare the paths."""

    def __init__(self, kernel: "Kernel", shape: Geometry) -> None:
        self.kernel = kernel
        self._geometry = shape
        self._checked = self._called = False
        self._replay: tuple[object, Replay, Run] | None = None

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

    def __repr__(self) -> str:
        shared = f", {self.shared_bytes}" if self.shared_bytes else ""
        return f"{self.kernel.name}[{self.grid}, {self.block}{shared}]"

    def __call__(
        self,
        *args: object,
        path: str | None = None,
        device: int | None = None,
        timeout: float | None = None,
        cooperative: bool = False,
        **unknown: object,
    ) -> Run:
        """Run the kernel and wait for it. NumPy arrays are written back only if it succeeds."""
        self.kernel.program._before_launch()
        options = (path, device, timeout, cooperative, unknown, settings.default_path())
        try:
            if (last := self._replay) and last[0] == options and last[1].run(args):
                return last[2]
        except KernelError as error:
            locate(error, self._bind(args, timeout, cooperative, unknown))
            raise
        call = self._bind(args, timeout, cooperative, unknown)
        path, session = paths.choose(path, device)
        outcome = Outcome()
        try:
            if 0 not in call.geometry.grid:
                session.run(call, path, timeout, outcome)
        except KernelError as error:
            if not session.is_cpu:
                locate(error, call)
            raise
        finally:
            if outcome.stdout:
                sys.stdout.write(outcome.stdout)
        run = Run(path, session.device.name, outcome.image, outcome.stdout, call.function.name)
        if self._called and outcome.read_back and timeout is None:
            again = replay.record(session, path, call, args)
            self._replay = (options, again, run) if again else None
        self._called = True
        return run

    def compare(
        self,
        *args: object,
        expected: Mapping[str, Any] | None = None,
        rtol: float | None = None,
        atol: float | None = None,
        paths: Sequence[str] | None = None,
        device: int | None = None,
        timeout: float | None = None,
        cooperative: bool = False,
        **unknown: object,
    ) -> "Comparison":
        """Run on copies of the arguments through each path, and compare with each other and with `expected`.

        `expected` maps parameter names to arrays. `rtol` and `atol` replace the tolerance for floats. A path
        named in `paths` must run; by default all are tried.
        """
        from cudabench.tools.compare import compare

        self.kernel.program._before_launch()
        call = self._bind(args, timeout, cooperative, unknown)
        return compare(call, expected, rtol, atol, paths, device, timeout)

    def check(
        self, *args: object, timeout: float | None = None, cooperative: bool = False, **unknown: object
    ) -> "Report":
        """Run on the CPU, on copies of the arguments, and report the bugs that this launch meets.

        The kinds are out-of-bounds, misaligned, uninitialized, race, barrier and assert.
        """
        from cudabench.tools.check import check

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
        from cudabench.tools.profile import profile

        return profile(self._bind_for_cpu(args, timeout, cooperative, unknown), sample, timeout)

    def _bind_for_cpu(
        self, args: tuple[object, ...], timeout: object, cooperative: bool, unknown: dict[str, object]
    ) -> Invocation:
        if unknown.pop("path", None) not in (None, "auto", "cpu"):
            raise LaunchError("check and profile watch the cpu path, and no other. Leave out path=.")
        self.kernel.program._before_launch()
        return self._bind(args, timeout, cooperative, unknown)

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
        parameters, buffers = invocation.bind(function, args)
        if not self._checked:
            geometry.check(function, self._geometry)
            self._checked = True
        if module.variables:
            buffers += kernel.program.globals._buffers(module)
        return Invocation(module, function, self._geometry, bool(cooperative), parameters, buffers)
