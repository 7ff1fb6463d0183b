"""The notebooks."""

import json
import os
import re
import secrets
import socket
import subprocess
import sys
import time
import urllib.request
from pathlib import Path

import nbformat
import psutil
import pytest
from course import FOLDER, FOLDERS, NOTEBOOKS, WIDGET, execute
from support import Page

each_notebook = pytest.mark.parametrize("file", NOTEBOOKS, ids=lambda file: file.stem)


@pytest.mark.lab
@each_notebook
def test_it_runs_and_only_the_solution_passes(file):
    notebook = nbformat.read(file, 4)
    if not file.stem.startswith("demo"):
        (attempt,) = (cell for cell in notebook.cells if "attempt" in cell.metadata.get("tags", ()))
        solution = re.search(r"<details>.*```cpp\n(.*)```", notebook.cells[-1].source, re.S)[1]
        notebook.cells += map(
            nbformat.v4.new_code_cell, [solution, attempt.source.replace("attempt", "grade")]
        )
    shown = execute(notebook)
    if file.stem.startswith("demo"):
        assert "Run this cell for its controls" in shown[-1]
    else:
        assert shown[-3].startswith("Not passed yet") and shown[-1].startswith("Passed")
    assert "data:image/png" in (text := json.dumps(notebook)) or '"image/png"' in text
    assert ("speed-up " in "".join(shown)) <= ("kernels run on the CPU" not in "".join(shown))


@each_notebook
def test_it_is_stored_with_a_gpus_outputs(file):
    notebook = nbformat.read(file, 4)
    cells = [cell for cell in notebook.cells if cell.cell_type == "code"]
    assert [cell.execution_count for cell in cells] == list(
        range(1, len(cells) + 1)
    ) and "widgets" not in notebook.metadata
    for cell in cells:
        assert len(json.dumps(cell)) < 200_000
        for output in cell.outputs:
            data = output.get("data", {})
            text = output.get("text", "") + data.get("text/plain", "") + Page(data.get("text/html", "")).text
            assert output.output_type != "error" and output.get("name") != "stderr" and WIDGET not in data
            assert not FOLDERS.search(text) and "needs a GPU" not in text and "not GPU times" not in text


def test_lab_copies_the_course_and_overwrites_nothing(tmp_path):
    def lab(folder):
        command = [sys.executable, "-m", "cudabench", "lab", folder, "--copy-only"]
        return subprocess.run(command, capture_output=True, text=True)

    (tmp_path / NOTEBOOKS[0].name).write_text("my notes")
    assert f"{len(NOTEBOOKS) - 1} copied, 1 there already" in lab(tmp_path).stdout
    assert (tmp_path / NOTEBOOKS[0].name).read_text() == "my notes"
    assert (tmp_path / NOTEBOOKS[1].name).read_bytes() == NOTEBOOKS[1].read_bytes()
    failed = lab(tmp_path / NOTEBOOKS[0].name)
    assert failed.returncode == 1 and "Name another folder" in failed.stderr


@pytest.mark.lab
@pytest.mark.parametrize("starter", ["make", "cudabench"])
def test_lab_serves_the_course_to_root(tmp_path, starter):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    token = secrets.token_hex()
    options = ["--no-browser", "--ip=127.0.0.1", f"--port={port}", f"--IdentityProvider.token={token}"]
    if starter == "make":
        this_environment = [f"BIN={Path(sys.executable).parent}", "--assume-old=.venv/lab.installed"]
        command = [
            "make",
            "-C",
            FOLDER.parent,
            "lab",
            *this_environment,
            "EXTRAS=",
            f"ARGS={' '.join(options)}",
        ]
    else:
        command = [sys.executable, "-m", "cudabench", "lab", tmp_path / "course", "--", *options]
    # Whoever runs the tests, Jupyter takes them for root.
    (tmp_path / "sitecustomize.py").write_text("import os; os.geteuid = lambda: 0")
    environment = {f"JUPYTER_{name}_DIR": str(tmp_path / name) for name in ("CONFIG", "DATA", "RUNTIME")}
    environment["PYTHONPATH"] = os.pathsep.join(filter(None, [str(tmp_path), os.environ.get("PYTHONPATH")]))
    with open(tmp_path / "log", "w") as log:
        server = psutil.Popen(command, env=os.environ | environment, stdout=log, stderr=log)
    try:
        deadline = time.monotonic() + 120
        while not (listing := fetch(f"http://127.0.0.1:{port}/api/contents?token={token}")):
            assert server.poll() is None and time.monotonic() < deadline, (tmp_path / "log").read_text()
            time.sleep(0.2)
        assert {file.name for file in NOTEBOOKS} <= {entry["name"] for entry in listing["content"]}
    finally:
        if server.poll() is None:
            for process in (*server.children(recursive=True), server):
                process.kill()
            server.wait()


def fetch(address):
    """The JSON at an address, or None while nothing answers there."""
    try:
        with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(address, timeout=30) as reply:
            return json.load(reply)
    except OSError:
        return None
