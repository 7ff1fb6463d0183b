"""cudabench probe and cudabench demo."""

import json
import os
import subprocess
import sys

import pytest
from support import Page

import cudabench


def command(*words, **environment):
    done = subprocess.run(
        [sys.executable, "-m", "cudabench", *words],
        env=os.environ | environment,
        capture_output=True,
        text=True,
    )
    assert done.stderr == ""
    return done.returncode, done.stdout


def test_probe_reports_the_compiler():
    status, printed = command("probe", "--json")
    report = json.loads(printed)
    assert status == 0 and report == cudabench.probe().to_dict()
    assert report["nvrtc"]["artifacts"] == ["ptx", "cubin", "ltoir"] and "sm_80" in report["nvrtc"]["targets"]
    assert os.path.isfile(report["nvrtc"]["file"]) and os.path.isfile(report["runtime"]["file"])


def test_probe_without_a_gpu_says_why():
    report = json.loads(command("probe", "--json", CUDA_VISIBLE_DEVICES="")[1])
    assert report["devices"] == [] and not report["driver"]["ok"]
    for name in ("runtime", "driver"):
        path = report["paths"][name]
        assert not any(path[step] for step in ("ok", "loaded", "launched", "read_back"))
        assert "needs a GPU" in path["reason"]


def test_probe_never_raises(monkeypatch, tmp_path):
    monkeypatch.setenv("CUDABENCH_NVRTC", str(tmp_path / "<b>missing.so"))
    report = cudabench.probe()
    assert not report.nvrtc.ok and report.runtime.ok and not any(each.ok for each in report.paths.values())
    assert "<b>missing.so" in Page(report._repr_html_()).text and "Not ready" in repr(report)


@pytest.mark.gpu
def test_probe_on_a_gpu():
    report = cudabench.probe()
    for name in ("runtime", "driver"):
        assert all(vars(report.paths[name])[step] for step in ("ok", "loaded", "launched", "read_back"))
    device = report.devices[0]
    assert device.name in repr(report) and device.pci_id.count(":") == 2 and device.threads_per_block == 1024


@pytest.mark.gpu
def test_demo_passes_on_a_gpu():
    status, printed = command("demo")
    assert status == 0 and "FAILED" not in printed
    for name in ("runtime", "driver"):
        assert f"[passed] Run that PTX through the {name} path" in printed


def test_demo_passes_without_a_gpu():
    status, printed = command("demo", CUDA_VISIBLE_DEVICES="")
    assert status == 0 and "7 passed, 0 failed, 2 not run." in printed
    assert "[passed] Run that PTX through the cpu path" in printed


def test_demo_fails_when_no_kernel_ran(tmp_path):
    (tmp_path / "llvmlite.py").write_text("raise ImportError('broken')")
    folders = os.pathsep.join(filter(None, [str(tmp_path), os.environ.get("PYTHONPATH")]))
    status, printed = command("demo", CUDA_VISIBLE_DEVICES="", PYTHONPATH=folders)
    assert status == 1 and "pip install llvmlite" in printed and "No kernel ran." in printed


def test_demo_fails_when_a_step_does(tmp_path):
    status, printed = command("demo", CUDABENCH_NVRTC=str(tmp_path / "missing.so"))
    assert status == 1 and "[FAILED] Probe" in printed and "[passed]" not in printed
