"""The calls that put a function of the host on a stream."""

from cudabench.executables.substitute.channel import Role
from cudabench.executables.substitute.codes import INVALID_VALUE, CallError
from cudabench.executables.substitute.graphs import Work
from cudabench.executables.substitute.registry import Int32, runtime_call
from cudabench.executables.substitute.state import State
from cudabench.executables.substitute.streams import NodeType, Position


@runtime_call()
def cudaLaunchHostFunc(state: State, stream: int, function: int, data: int) -> None:
    if not function:
        raise CallError(INVALID_VALUE, "was given no function")

    def action(position: Position) -> None:
        _call(state, position, function, data, 0, 0)

    state.submit_work(stream, Work(NodeType.HOST, action, details=(function, data)))


@runtime_call()
def cudaStreamAddCallback(state: State, stream: int, function: int, data: int, flags: Int32) -> None:
    if not function or flags:
        raise CallError(INVALID_VALUE, "needs a function, and 0 for its flags")
    state.captures.check_not_captured(state.stream(stream))

    def action(position: Position) -> None:
        _call(state, position, function, stream, state.fault_code, data)

    state.submit_work(stream, Work(NodeType.HOST, action, survives_fault=True))


def _call(state: State, position: Position, function: int, first: int, second: int, third: int) -> None:
    state.count_as_waited(position)
    state.flush_printf()
    process = state.thread.process
    with state.scheduler.running_callback(position), process.callback_lock:
        state.channel.use(process.helpers[Role.CALLBACK_HELPER])
        state.channel.call(function, first, second, third)
