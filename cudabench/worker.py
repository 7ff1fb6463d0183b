"""A child process that serves calls to the methods of one object."""

import atexit
import contextlib
import os
import pickle
import select
import subprocess
import sys
import tempfile
import threading
import time
import weakref
from collections.abc import Callable, Sequence
from importlib import import_module
from typing import Any

from cudabench import settings
from cudabench.errors import CudabenchError

_BOOT = "import sys; sys.path[:] = sys.argv[3:]; from cudabench.worker import serve; serve(*sys.argv[1:3])"
_TICK_SECONDS = 0.05
_IDLE_SECONDS = 5.0
# Waking a sleeping process costs more than a small launch, so an eager child and its parent poll first.
_SPIN_SECONDS = 2e-3 if settings.cores() > 2 else 2e-4 if settings.cores() > 1 else 0.0
# A message of no length: the child's `ring` is called, the same comes back, and it may `linger`.
_RING = bytes(8)


class WorkerDiedError(Exception):
    """The child ended by itself. The message says how."""


def _frame(message: object) -> bytes:
    body = pickle.dumps(message, 5)
    return len(body).to_bytes(8, "little") + body


class _Channel:
    """Pickled messages over a pair of pipes."""

    def __init__(self, reader: int, writer: int, eager: bool) -> None:
        self._reader, self._writer = reader, writer
        self._spin = _SPIN_SECONDS if eager else 0.0
        self._received = bytearray()
        if sys.platform != "win32":
            self._poll = select.poll()
            self._poll.register(reader, select.POLLIN)

    def send(self, message: object) -> None:
        frame = _frame(message)
        sent = os.write(self._writer, frame)
        while sent < len(frame):
            sent += os.write(self._writer, memoryview(frame)[sent:])

    def ring(self) -> None:
        os.write(self._writer, _RING)

    def receive(self, seconds: float) -> Any:
        """The next message, or None if nothing came in time. Raises EOFError once the other side is gone."""
        data = self._received
        while not data or len(data) < (end := 8 + int.from_bytes(data[:8], "little")):
            if not self._readable(seconds):
                return None
            if not (piece := os.read(self._reader, 1 << 16)):
                raise EOFError
            if piece == _RING and not data:
                return _RING
            data += piece
        message = pickle.loads(data[8:end]) if end > 8 else _RING
        del data[:end]
        return message

    def _readable(self, seconds: float) -> bool:
        start = time.perf_counter()
        if sys.platform == "win32":
            while _waiting_bytes(self._reader) == 0:
                if (waited := time.perf_counter() - start) > seconds:
                    return False
                time.sleep(0 if waited < self._spin else min(waited / 8, 0.01))
            return True
        poll, end = self._poll.poll, start + self._spin
        while time.perf_counter() < end:
            if poll(0):
                return True
        return bool(self._poll.poll(seconds * 1000))


if sys.platform == "win32":
    import _winapi
    import msvcrt

    def _waiting_bytes(pipe: int) -> int | None:
        """None once the other end has closed."""
        try:
            return int(_winapi.PeekNamedPipe(msvcrt.get_osfhandle(pipe))[0])
        except OSError:
            return None


class Worker:
    """Starts `service` ("module:Class") in a child. Replies come in the order of the calls."""

    def __init__(self, service: str, inherit: Sequence[int] = (), eager: bool = False) -> None:
        # Without the working folder, where a user's own random.py would shadow the standard one.
        folders = [os.path.abspath(entry) for entry in sys.path if entry and entry != os.getcwd()]
        folders.append(os.path.dirname(os.path.dirname(os.path.abspath(__file__))))
        # Outside the process group that Jupyter and Ctrl-C interrupt.
        detached: dict[str, Any] = {"start_new_session": True, "pass_fds": inherit}
        if sys.platform == "win32":
            detached = {"creationflags": subprocess.CREATE_NEW_PROCESS_GROUP | subprocess.CREATE_NO_WINDOW}
        self._output = tempfile.TemporaryFile(buffering=0)  # noqa: SIM115 (lives as long as the child)
        self._process = subprocess.Popen(
            [sys.executable, "-P", "-W", "ignore", "-c", _BOOT, service, "eager" * eager, *folders],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self._output,
            bufsize=0,
            **detached,
        )
        assert self._process.stdin and self._process.stdout
        self._pipes = (self._process.stdout, self._process.stdin)
        self.pipe = self._pipes[1].fileno()
        self._channel = _Channel(self._pipes[0].fileno(), self.pipe, eager)
        self._unanswered = 0
        _workers.add(self)

    @property
    def alive(self) -> bool:
        return not self._output.closed and self._process.poll() is None

    def call(self, method: str, *args: object) -> Any:
        self.send(method, *args)
        return self.receive()

    def send(self, method: str, *args: object) -> None:
        try:
            self._channel.send((method, args, True))
            self._unanswered += 1
        except OSError:
            raise self._death() from None

    def post(self, method: str, *args: object) -> None:
        """A short call with no reply. If it fails, the next reply is its error."""
        with contextlib.suppress(OSError):  # the next call reports that too
            os.write(self.pipe, self.note(method, *args))

    @staticmethod
    def note(method: str, *args: object) -> bytes:
        """What `post` writes to the `pipe`, which takes it whole. So any thread may write it."""
        return _frame((method, args, False))

    def ring(self) -> bool:
        """Call the child's `ring` with no pickling. False if the child was already gone."""
        try:
            self._channel.ring()
        except OSError:
            return False
        self.receive()
        return True

    def receive(self, tick: Callable[[], None] | None = None) -> Any:
        """The reply to the oldest call. `tick` runs while waiting, and gives up by raising."""
        try:
            while (reply := self._channel.receive(_TICK_SECONDS)) is None:
                if tick:
                    tick()
        except EOFError:
            raise self._death() from None
        if reply is _RING:
            return None
        self._unanswered -= 1
        if reply[1]:
            raise reply[1]
        return reply[0]

    def settle(self) -> None:
        """Wait for the replies that are still due, and drop them."""
        while self._unanswered:
            with contextlib.suppress(CudabenchError):
                self.receive()

    def take_output(self) -> str:
        """What the child printed since this was last asked. Only for a child that is not working."""
        self._output.seek(0)
        text = self._output.read().decode(errors="replace").replace(os.linesep, "\n")
        self._output.seek(0)
        self._output.truncate()
        return text

    def memory(self) -> int:
        """The child's resident bytes."""
        import psutil

        try:
            child = psutil.Process(self._process.pid)
            # On Windows a venv's python.exe is a launcher, and the real interpreter its child.
            family = [child, *child.children()] if sys.platform == "win32" else [child]
            return sum(member.memory_info().rss for member in family)
        except psutil.Error:
            return 0

    def close(self, wait: bool = False) -> None:
        """End the child, whatever it is doing."""
        self._process.kill()
        self._close_files()
        if wait:
            with contextlib.suppress(subprocess.TimeoutExpired):
                self._process.wait(2)
        else:  # a driver can take its time over a running kernel
            threading.Thread(target=self._process.wait, daemon=True).start()

    def _close_files(self) -> None:
        _workers.discard(self)
        for file in (*self._pipes, self._output):
            file.close()

    def _death(self) -> WorkerDiedError:
        self._process.kill()
        status = self._process.wait()
        how = f"signal {-status}" if status < 0 else f"exit status {status}"
        return WorkerDiedError(f"{how}\n{self.take_output()[-2000:]}".strip())


_workers: weakref.WeakSet[Worker] = weakref.WeakSet()


@atexit.register
def _close_all() -> None:
    for worker in list(_workers):
        worker.close(wait=True)


def after_fork(action: Callable[[], None]) -> None:
    """Run `action` in any forked copy of this process, which must not share our children or locks."""
    if sys.platform != "win32":
        os.register_at_fork(after_in_child=action)


def _disown_all() -> None:
    for worker in list(_workers):
        worker._close_files()


after_fork(_disown_all)


def serve(service: str, eager: str) -> None:
    """The child's main loop."""
    reader, writer = os.dup(0), os.dup(1)
    os.dup2(2, 1)  # what native code prints must stay out of the pipe
    if sys.platform == "win32":
        msvcrt.setmode(reader, os.O_BINARY)
        msvcrt.setmode(writer, os.O_BINARY)
    else:
        import resource

        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    threading.Thread(target=_exit_with_parent, args=(reader,), daemon=True).start()
    channel = _Channel(reader, writer, bool(eager))
    module, _, name = service.partition(":")
    served = getattr(import_module(module), name)()
    failure: tuple[object, Exception | None] | None = None
    with contextlib.suppress(EOFError, BrokenPipeError):
        while True:
            request = channel.receive(_IDLE_SECONDS)
            if request is _RING:
                if (answer := _answer(served, "ring", ()))[1]:
                    channel.send(answer)
                else:
                    channel.ring()
                    served.linger()
            elif request:
                method, args, replies = request
                answer = failure or _answer(served, method, args)
                failure = answer if answer[1] and not replies else None
                if replies:
                    channel.send(answer)
            elif hasattr(served, "idle"):
                served.idle()
    os._exit(0)


def _answer(served: object, method: str, args: tuple[object, ...]) -> tuple[object, Exception | None]:
    try:
        return getattr(served, method)(*args), None
    except CudabenchError as error:
        return None, error
    except Exception:
        import traceback

        return None, CudabenchError(f"A cudabench child process failed:\n{traceback.format_exc()}")


def _exit_with_parent(pipe: int) -> None:
    # The main thread may be in a compile or a kernel that never ends.
    if sys.platform == "win32":
        while _waiting_bytes(pipe) is not None:
            time.sleep(0.2)
    else:
        hangup = select.poll()
        hangup.register(pipe, 0)
        hangup.poll()
    os._exit(0)
