"""The notebooks and an interrupt, in a real Jupyter kernel."""

from pathlib import Path

import pytest
from support import SPIN, VECTOR_ADD

nbclient = pytest.importorskip("nbclient", reason="needs nbclient, from the test extra")
nbformat = pytest.importorskip("nbformat", reason="needs nbformat, from the test extra")

pytestmark = pytest.mark.slow
TOUR = Path(__file__).parent.parent / "notebooks" / "01_tour.ipynb"


def execute(notebook, **options):
    """The text of each code cell's outputs."""
    nbclient.NotebookClient(notebook, kernel_name="python3", **{"timeout": 120, **options}).execute()
    return [
        "".join(
            each.get("text") or each.get("data", {}).get("text/plain") or each.get("ename", "")
            for each in cell.outputs
        )
        for cell in notebook.cells
        if cell.cell_type == "code"
    ]


def test_the_tour_runs(path):
    shown = "\n".join(execute(nbformat.read(TOUR, 4)))
    assert "_Z4fillIfEvPT_S0_" in shown and "Passed:" in shown and '"undeclared" is undefined' in shown
    assert f"{path} path" in shown


def test_interrupting_a_kernel(path):
    cells = [
        "%load_ext cudabench\nimport numpy as np",
        f"%%cuda_kernel -q\n{SPIN}{VECTOR_ADD}",
        f"x, flag = np.ones(1, 'f4'), np.zeros(1, 'i4')\nvector_add[1, 1](x, x, x, 1, path={path!r});",
        f"spin[1, 1](flag, path={path!r})",
        f"vector_add[1, 1](x, x, x, 1, path={path!r})\nprint(x, flag)",
    ]
    notebook = nbformat.v4.new_notebook(cells=[nbformat.v4.new_code_cell(each) for each in cells])
    shown = execute(
        notebook,
        timeout_func=lambda cell: 1 if cell.source.startswith("spin") else 60,
        interrupt_on_timeout=True,
        allow_errors=True,
    )
    assert shown[3:] == ["KeyboardInterrupt", "[4.] [0]\n"]
