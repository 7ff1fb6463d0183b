"""The child processes neither outlive nor disturb their parent."""

import os
import shutil
from pathlib import Path

import psutil
import pytest
from support import python
from test_diagnostics import BOMB

import cudabench
from cudabench.worker import Worker, WorkerDiedError

needs_fork = pytest.mark.skipif(not hasattr(os, "fork"), reason="this system cannot fork")


def test_a_busy_child_ends_when_its_parent_is_killed():
    printed = python(f"""if True:
        import os, threading, psutil, cudabench
        cudabench.compile("")
        print(*(child.pid for child in psutil.Process().children()), flush=True)
        threading.Timer(0.3, os._exit, [0]).start()
        cudabench.compile({BOMB!r})
    """)
    left = [psutil.Process(pid) for pid in map(int, printed.split()) if psutil.pid_exists(pid)]
    _, alive = psutil.wait_procs(left, timeout=3)
    assert printed and all(child.status() == psutil.STATUS_ZOMBIE for child in alive)


@needs_fork
def test_a_forked_copy_gets_children_of_its_own():
    printed = python("""if True:
        import multiprocessing, cudabench
        def name(n):
            return next(iter(cudabench.compile(f"__global__ void k{n}() {{}}", cache=False).kernels))
        first = name(0)
        with multiprocessing.get_context("fork").Pool(2) as pool:
            print(first, *pool.map(name, [1, 2, 3]), name(4))
    """)
    assert printed == "k0 k1 k2 k3 k4"


@needs_fork
def test_a_forked_copy_cannot_use_or_end_its_parents_worker():
    printed = python("""if True:
        import os, sys
        from cudabench.worker import Worker, WorkerDiedError
        inherited = Worker("builtins:list")
        inherited.call("append", "the parent's")
        if not os.fork():
            own = Worker("builtins:list")  # its pipes take the numbers that the inherited ones had
            inherited.post("append", "stray")
            try:
                inherited.call("append", "stray")
            except WorkerDiedError as error:
                print(error)
            print(inherited.alive, inherited.ring(), inherited.memory(), own.call("copy"))
            inherited.close(wait=True)
            sys.exit()
        print(os.wait()[1], inherited.alive, inherited.call("copy"))
    """)
    refusal, in_the_copy, in_the_parent = printed.splitlines()
    assert "forked" in refusal
    assert in_the_copy == "False False 0 []"
    assert in_the_parent == '0 True ["the parent\'s"]'


def test_a_closed_worker_never_reaches_the_next_one():
    closed = Worker("builtins:list")
    closed.close()
    later = Worker("builtins:list")
    closed.post("append", "stray")
    for use in (lambda: closed.send("append", "stray"), closed.receive):
        with pytest.raises(WorkerDiedError, match="closed"):
            use()
    assert not closed.alive and not closed.ring() and later.call("copy") == []
    later.close()


def test_every_byte_crosses_the_pipes_unchanged():
    data = b"\r\n\x1a" + bytes(range(256)) * 4096  # in text mode, Windows would change the first three
    worker = Worker("builtins:list")
    worker.call("append", data)
    assert worker.call("pop") == data
    worker.close()


def test_what_a_child_prints_is_read_whatever_the_locale(monkeypatch):
    monkeypatch.setenv("PYTHONIOENCODING", "cp1252")
    worker = Worker("code:InteractiveInterpreter")
    worker.call("runsource", "print('µs 線', flush=True)")
    assert worker.take_output() == "µs 線\n"
    worker.close()


def test_a_crash_is_reported_by_its_usual_name():
    worker = Worker("code:InteractiveInterpreter")
    # A new thread that starts at address 8, since on Windows ctypes would catch a fault in its own call.
    start = {
        "nt": "ctypes.windll.kernel32.CreateThread(None, 0, 8, None, 0, None)",
        "posix": "ctypes.CDLL(None).pthread_create(ctypes.byref(ctypes.c_ulong()), None, 8, None)",
    }[os.name]
    with pytest.raises(WorkerDiedError, match="0xC0000005" if os.name == "nt" else "signal 11"):
        worker.call("runsource", f"import ctypes, time; {start}; time.sleep(60)")
    assert not worker.alive
    worker.close()


def test_a_users_module_cannot_shadow_the_childs(tmp_path):
    (tmp_path / "elftools.py").write_text("raise SystemExit")
    assert (
        python("import cudabench; print(*cudabench.compile('__global__ void k() {}').kernels)", tmp_path)
        == "k"
    )


def test_a_child_runs_the_same_copy_of_cudabench_as_its_parent(tmp_path):
    # As in a clone, on a machine where another version is installed.
    shutil.copytree(Path(cudabench.__file__).parent, tmp_path / "cudabench")
    code = """if True:
        from cudabench.worker import Worker
        worker = Worker("code:InteractiveInterpreter")
        worker.call("runsource", "import cudabench; print(cudabench.__file__, flush=True)")
        print(worker.take_output())
    """
    assert Path(python(code, tmp_path)).parent.samefile(tmp_path / "cudabench")


def test_loading_the_extension_imports_nothing_heavy():
    printed = python("""if True:
        import sys
        from IPython.core.interactiveshell import InteractiveShell
        InteractiveShell.instance().run_line_magic("load_ext", "cudabench")
        print(sorted({"numpy", "matplotlib", "ipywidgets", "cuda.bindings"} & set(sys.modules)))
    """)
    assert printed == "[]"
