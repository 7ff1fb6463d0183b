"""The `cudabench` command."""

import argparse
import io
import json
import os
import sys
import textwrap
from collections.abc import Sequence
from pathlib import Path

import cudabench


def main(arguments: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="cudabench", description="A CUDA kernel workbench for Jupyter.")
    parser.add_argument("--version", action="version", version=f"cudabench {cudabench.__version__}")
    commands = parser.add_subparsers(dest="command", required=True)
    probe = commands.add_parser("probe", help="report on the compiler, the driver, each GPU and each path")
    probe.add_argument("--json", action="store_true", help="print JSON instead of text")
    commands.add_parser("demo", help="compile, launch and check a kernel, reporting each step")
    lab = commands.add_parser(
        "lab", help="copy the course to a folder, overwriting nothing, and open JupyterLab"
    )
    lab.add_argument("folder", nargs="?", type=Path, default=Path("cudabench-course"))
    lab.add_argument("--copy-only", action="store_true", help="do not start JupyterLab")
    lab.epilog = "Options after -- go to JupyterLab."
    build = commands.add_parser("build", help="write kernels or a library as a Python package")
    build.add_argument("sources", nargs="+", metavar="SOURCES", help=".cu files, folders or notebooks")
    build.add_argument("-o", dest="output", metavar="PACKAGE", required=True, help="the package's folder")
    for flag, name, shown, what in (
        ("-a", "archs", "ARCH", "a target (default: one for each family of GPUs)"),
        ("-D", "defines", "K=V", "define a macro"),
        ("-I", "include_dirs", "DIR", "look for headers in this folder"),
        ("-t", "templates", "'k<float>'", "build a template's instance"),
    ):
        build.add_argument(
            flag, dest=name, metavar=shown, action="append", default=[], help=f"{what} (repeatable)"
        )
    build.add_argument("--lib", choices=("static", "shared"), help="build host code too, with nvcc")
    build.add_argument("--check", action="store_true", help="build nothing, and fail if the package is stale")
    build.epilog = "Options after -- go to the compiler."
    words = list(sys.argv[1:] if arguments is None else arguments)
    end = words.index("--") if "--" in words and words[0] in ("lab", "build") else len(words)
    given = parser.parse_args(words[:end])
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")  # a Windows pipe cannot spell every character
    try:
        if given.command == "build":
            return _build(given, words[end + 1 :])
        if given.command == "lab":
            return _lab(given.folder, given.copy_only, words[end + 1 :])
        return _demo() if given.command == "demo" else _probe(given.json)
    except KeyboardInterrupt:
        return 130
    except cudabench.CudabenchError as error:
        print(error, file=sys.stderr)
        return 1


def _build(given: argparse.Namespace, options: list[str]) -> int:
    defines = {
        name: value if equals else None
        for name, equals, value in (each.partition("=") for each in given.defines)
    }
    chosen = {name: getattr(given, name) for name in ("archs", "include_dirs", "templates", "lib", "check")}
    print(package := cudabench.build(given.sources, given.output, defines=defines, options=options, **chosen))
    return int(given.check and bool(package.stale))


def _lab(folder: Path, copy_only: bool, options: list[str]) -> int:
    from cudabench.teaching import course

    copied, kept = course.copy_to(folder)
    print(f"Notebooks in {folder}: {copied} copied, {kept} there already and left alone.", flush=True)
    if copy_only:
        return 0
    try:
        from jupyterlab.labapp import LabApp
    except ImportError:
        raise cudabench.UnavailableError("JupyterLab is not installed. Run: pip install jupyterlab") from None
    os.chdir(folder)
    sys.argv[1:] = [course.TOUR, *options]
    LabApp.launch_instance()
    return 0


def _probe(as_json: bool) -> int:
    report = cudabench.probe()
    print(json.dumps(report.to_dict(), indent=2) if as_json else report)
    return 0


def _demo() -> int:
    from cudabench.teaching.demo import steps

    done = []
    for step in steps():
        word = {True: "passed", False: "FAILED", None: "not run"}[step.passed]
        print(f"[{word}] {step.title}\n{textwrap.indent(step.detail, '    ')}\n", flush=True)
        done.append(step)
    passed, failed, not_run = ([step.passed for step in done].count(each) for each in (True, False, None))
    ran = any(step.launches and step.passed for step in done)
    print(f"Steps: {passed} passed, {failed} failed, {not_run} not run.{'' if ran else ' No kernel ran.'}")
    return 0 if ran and not failed else 1
