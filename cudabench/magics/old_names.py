"""Stands in sys.modules for nvcc4jupyter and for nvcc_plugin, its earlier name, installed or not.

Loading the real ones would replace our %%cuda with one that needs a GPU.
"""

from typing import Any

from cudabench.magics.defaults import Profiler, set_defaults

__all__ = ["Profiler", "load_ipython_extension", "set_defaults"]
NAMES = ("nvcc4jupyter", "nvcc_plugin")


def load_ipython_extension(shell: Any) -> None:
    """IPython calls this for `%load_ext nvcc4jupyter`. The magics are there already."""
    print("cudabench provides this extension's magics: %%cuda, %%cu and those for groups.")
