"""Executing the course. To store it again, on a GPU: PYTHONPATH=tests python -m course [NAME...]"""

import re
import sys
from pathlib import Path

import nbclient
import nbformat

import cudabench

FOLDER = Path(__file__).parent.parent / "notebooks"
NOTEBOOKS = sorted(FOLDER.glob("*.ipynb"))
WIDGET = "application/vnd.jupyter.widget-view+json"
FOLDERS = re.compile(r"(?<![\w<./+=])(?:/[\w.+-]+){2,}(?=/[\w.+-]+)")


def execute(notebook, **options):
    """The text of each code cell's outputs."""
    given = {"timeout": 120, "store_widget_state": False, "record_timing": False, **options}
    nbclient.NotebookClient(notebook, kernel_name="python3", **given).execute()
    return [
        "".join(
            each.get("text") or each.get("data", {}).get("text/plain") or each.get("ename", "")
            for each in cell.outputs
        )
        for cell in notebook.cells
        if cell.cell_type == "code"
    ]


def store(file):
    """Without what needs a kernel, progress lines, and this machine's folders."""
    notebook = nbformat.read(file, 4)
    execute(notebook)
    for cell in (each for each in notebook.cells if each.cell_type == "code"):
        cell.outputs = [
            each
            for each in cell.outputs
            if WIDGET not in each.get("data", ()) and each.get("text", "")[:1] != "\r"
        ]
        for data in (each.data for each in cell.outputs if "%cuda_probe" in cell.source):
            data |= {kind: FOLDERS.sub("…", text) for kind, text in data.items()}
    notebook.metadata.language_info = {"name": "python"}
    nbformat.write(notebook, file)


if __name__ == "__main__":
    if not cudabench.probe().paths["driver"].ok:
        sys.exit("The stored outputs are a GPU's, and this machine has none.")
    for each in NOTEBOOKS:
        if not sys.argv[1:] or each.stem in sys.argv[1:]:
            store(each)
