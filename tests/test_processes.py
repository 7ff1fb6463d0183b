"""The child processes neither outlive nor disturb their parent."""

import os

import psutil
import pytest
from support import python
from test_diagnostics import BOMB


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


@pytest.mark.skipif(not hasattr(os, "fork"), reason="this system cannot fork")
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


def test_a_users_module_cannot_shadow_the_childs(tmp_path):
    (tmp_path / "elftools.py").write_text("raise SystemExit")
    assert (
        python("import cudabench; print(*cudabench.compile('__global__ void k() {}').kernels)", tmp_path)
        == "k"
    )


def test_loading_the_extension_imports_nothing_heavy():
    printed = python("""if True:
        import sys
        from IPython.core.interactiveshell import InteractiveShell
        InteractiveShell.instance().run_line_magic("load_ext", "cudabench")
        print(sorted({"numpy", "matplotlib", "ipywidgets", "cuda.bindings"} & set(sys.modules)))
    """)
    assert printed == "[]"
