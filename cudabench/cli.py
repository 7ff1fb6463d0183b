"""The `cudabench` command."""

import argparse
import io
import json
import sys
import textwrap
from collections.abc import Sequence

import cudabench


def main(arguments: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="cudabench", description="A CUDA kernel workbench for Jupyter.")
    parser.add_argument("--version", action="version", version=f"cudabench {cudabench.__version__}")
    commands = parser.add_subparsers(dest="command", required=True)
    probe = commands.add_parser("probe", help="report on the compiler, the driver, each GPU and each path")
    probe.add_argument("--json", action="store_true", help="print JSON instead of text")
    commands.add_parser("demo", help="compile, launch and check a kernel, reporting each step")
    given = parser.parse_args(arguments)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")  # a Windows pipe cannot spell every character
    try:
        return _demo() if given.command == "demo" else _probe(given.json)
    except KeyboardInterrupt:
        return 130


def _probe(as_json: bool) -> int:
    report = cudabench.probe()
    print(json.dumps(report.to_dict(), indent=2) if as_json else report)
    return 0


def _demo() -> int:
    from cudabench.workflows.demo import steps

    done = []
    for step in steps():
        word = {True: "passed", False: "FAILED", None: "not run"}[step.passed]
        print(f"[{word}] {step.title}\n{textwrap.indent(step.detail, '    ')}\n", flush=True)
        done.append(step)
    passed, failed, not_run = ([step.passed for step in done].count(each) for each in (True, False, None))
    ran = any(step.launches and step.passed for step in done)
    print(f"Steps: {passed} passed, {failed} failed, {not_run} not run.{'' if ran else ' No kernel ran.'}")
    return 0 if ran and not failed else 1
