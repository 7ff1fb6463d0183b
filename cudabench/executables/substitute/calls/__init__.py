"""The functions of the CUDA runtime that the substitute answers, one family to a module.

To add a family, put a module here with functions marked by `registry.runtime_call`. It keeps what it must
remember in `State.family`, and puts work on a stream with `State.submit`. A call that needs a struct's
layout starts in a C++ file here, which is compiled after library.cpp and can use its `call`.
"""

import importlib
import pkgutil


def load_all() -> None:
    """Import every family, which fills the registry."""
    for module in pkgutil.iter_modules(__path__):
        importlib.import_module(f"{__name__}.{module.name}")
