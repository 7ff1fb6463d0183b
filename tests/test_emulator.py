"""The emulator on its own, for what no compiled kernel can show: PTX that ptxas rejects, and its internals."""

from types import SimpleNamespace

import pytest

from cudabench.emulator import lowering
from cudabench.emulator.executor import Emulator
from cudabench.emulator.options import Options


@pytest.fixture(scope="module")
def emulator():
    return Emulator(counter=0)


def translate(emulator, statement):
    """A kernel of one statement, which may use the predicate p, the 32-bit r and the 64-bit d."""
    registers = ".reg .pred p; .reg .b32 r; .reg .b64 d;"
    module = emulator.load(f".version 8.0\n.visible .entry k()\n{{\n{registers}\n{statement};\n}}\n")
    return emulator.kernel(module, "k")


@pytest.mark.parametrize("observer", ["check", "taint", "profile"])
def test_an_observer_does_not_pass_over_a_kind_that_it_does_not_know(emulator, observer, monkeypatch):
    kernel = translate(emulator, "add.s32 r, r, 1")
    emit = lowering.Lowering.emit
    monkeypatch.setattr(
        lowering.Lowering, "emit", lambda self, kind, *rest, **traits: emit(self, "new", *rest, **traits)
    )
    geometry = SimpleNamespace(grid=(1, 1, 1), block=(1, 1, 1), shared=0, cooperative=False)
    with pytest.raises(AssertionError, match="unreachable.*'new'"):
        emulator.launch(kernel, geometry, b"", resident_blocks=1, options=Options(observer=observer))
