"""Every name, signature, magic and flag of the last release is still there."""

import dataclasses
import json

import pytest
from released import interface

import cudabench

RELEASED = json.loads(interface.FILE.read_text())


def breaks(old, new):
    """Why a call that suited the old parameters could fail, or mean something else, with the new ones."""

    def positional(parameters):
        return [name for name, kind, _ in parameters if "POSITIONAL" in kind]

    old_names = {name for name, _, _ in old}
    found = [f"{each} has gone or changed" for each in old if each not in new]
    found += [
        f"{name} is new and required"
        for name, kind, default in new
        if name not in old_names and default is None and not kind.startswith("VAR_")
    ]
    if positional(new)[: len(positional(old))] != positional(old):
        found.append("the order has changed")
    return found


def test_the_released_interface_is_whole(shell, monkeypatch):
    monkeypatch.setenv("CUDABENCH_PATH", "cpu")
    today, problems = interface.describe(shell), []
    for subject, names in RELEASED.items():
        for name, old in names.items():
            if name not in today.get(subject, {}):
                problems.append(f"{subject}: {name} has gone")
            elif old is not None:
                problems += [f"{subject}: {name}: {each}" for each in breaks(old, today[subject][name] or [])]
    assert problems == [] and set(RELEASED) <= set(today)


@pytest.mark.parametrize(
    ("new", "compatible"),
    [
        (lambda a, b=1, c=2, *, d=3: None, True),
        (lambda a, b=2: None, False),
        (lambda a, *, b=1: None, False),
        (lambda a, c=0, b=1: None, False),
        (lambda a, b=1, *, c: None, False),
    ],
)
def test_a_changed_signature_would_be_seen(new, compatible):
    old = interface.parameters(lambda a, b=1: None)
    assert (breaks(old, interface.parameters(new)) == []) == compatible


def test_every_error_keeps_its_base():
    for name in (name for name in RELEASED["cudabench"] if name.endswith("Error")):
        assert issubclass(getattr(cudabench, name), cudabench.CudabenchError)


@pytest.mark.gpu
def test_a_probed_device_keeps_its_fields():
    released = """index name capability memory pci_id multiprocessors threads_per_block
        threads_per_multiprocessor registers_per_block shared_per_block cooperative l2_bytes"""
    assert set(released.split()) <= set(dataclasses.asdict(cudabench.probe().devices[0]))
