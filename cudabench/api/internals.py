"""What the features need of a program, a kernel or a launch beyond its public interface.

These are functions and not attributes, because an attribute without an underscore is released for good.
"""

from collections.abc import Sequence

from cudabench.api.kernel import Kernel
from cudabench.api.launch import Launch
from cudabench.api.program import Program
from cudabench.compiler.build import Function, Module
from cudabench.compiler.request import Request
from cudabench.devices.invocation import Invocation
from cudabench.launching.options import Placement


def module_of(subject: Program | Kernel) -> Module:
    return subject._module


def function_of(kernel: Kernel) -> Function:
    return kernel._function


def request_of(program: Program) -> Request:
    """The source and the options from which a program was compiled."""
    return program._request


def template_names(program: Program) -> list[str]:
    """The kernel templates that its source declares."""
    return program._template_names


def check_is_current(program: Program) -> None:
    """Raise or warn, as a launch would, if the program's source has changed or failed since."""
    program._before_launch()


def trial(launch: Launch, args: Sequence[object], cooperative: bool) -> Invocation:
    """The checked launch on host memory, for a tool that runs it on copies."""
    return launch._trial(args, Placement(), cooperative, {})[0]
