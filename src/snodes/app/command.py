"""The `snodes` command."""

from __future__ import annotations

import argparse
import ast
import importlib
import os
import runpy
import sys
from collections.abc import Sequence
from pathlib import Path

from snodes import __version__
from snodes.app import selftest
from snodes.errors import ArgumentError, BackendError, RunError, SnodesError
from snodes.host import cache_folder
from snodes.runtime.session import Arch, open_backend

_MOST_DEVICES = 64


def examples() -> dict[str, Path]:
    """A wheel has them inside the package, and a checkout beside `src`."""
    package = Path(__file__).parents[1]
    folder = package / "examples" if (package / "examples").is_dir() else package.parents[1] / "examples"
    return {path.stem: path for path in sorted(folder.glob("*.py"))}


def _example(options: argparse.Namespace) -> None:
    found = examples()
    if options.name is None:
        for name, path in found.items():
            summary = ast.get_docstring(ast.parse(path.read_bytes())) or ""
            print(f"{name:<22}{summary.splitlines()[0]}")
        return
    sys.argv = [options.name, *options.options]
    runpy.run_path(str(found[options.name]), run_name="__main__")


def _run(options: argparse.Namespace) -> None:
    from snodes.app import scripts

    if options.frames is not None and options.frames < 1:
        raise ArgumentError("--frames must be at least 1")
    scripts.run(options.script, options.arguments, options.arch, options.frames, options.film)


def _info(_: argparse.Namespace) -> None:
    print(f"snodes {__version__}, with compiled kernels in {cache_folder()}")
    for arch in (Arch.cpu, Arch.hip, Arch.cuda):
        for device in range(1 if arch == Arch.cpu else _MOST_DEVICES):
            try:
                backend = open_backend([arch], None, device, fall_back=False)[1]
            except BackendError as error:
                if not device:
                    print(f"{arch:<5}missing: {str(error).partition(f'{arch}: ')[2]}")
                break
            number = "" if arch == Arch.cpu else f"device {device}: "
            print(f"{arch:<5}{number}{backend.description}, {backend.total_memory / 2**30:.0f} GiB")


def _selftest(options: argparse.Namespace) -> None:
    if not 64 <= options.size <= 4_000_000:
        raise ArgumentError("--size must be from 64 to 4,000,000")
    os.environ.pop("SNODES_ARCH", None)  # It would override the CPU that gives the right answers.
    failures = 0
    for line, is_well in selftest.report(options.size, arch=options.arch, device=options.device):
        print(line, flush=True)
        failures += not is_well
    if failures:
        raise RunError(f"{failures} checks failed; please put this whole report in a bug")
    print("all checks passed")


def main(arguments: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="snodes", description="Sparse spatial data structures.")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    example = commands.add_parser("example", help="run an example, or list them")
    example.add_argument("name", nargs="?", choices=list(examples()))
    example.add_argument(
        "options", nargs=argparse.REMAINDER, help="the example's own; try --help after its name"
    )
    example.set_defaults(run=_example)
    run = commands.add_parser("run", help="run a script, in which `taichi` stands for snodes")
    run.add_argument("--arch", choices=list(map(str, Arch)), help="in place of the script's own")
    run.add_argument("--frames", type=int, metavar="N", help="stop after showing N frames")
    run.add_argument("--film", type=Path, metavar="FILE", help="record the frames in a .gif, or an .mp4")
    run.add_argument("script", type=Path, metavar="SCRIPT")
    run.add_argument("arguments", nargs=argparse.REMAINDER, metavar="ARGS", help="the script's own")
    run.set_defaults(run=_run)
    commands.add_parser("info", help="show the back ends, and what a missing one needs").set_defaults(
        run=_info
    )
    volume = commands.add_parser(
        "volume", help="list, convert or draw .vdb and .nvdb files", add_help=False, prefix_chars="+"
    )
    volume.add_argument("arguments", nargs=argparse.REMAINDER)
    volume.set_defaults(
        run=lambda given: importlib.import_module("snodes.volumes.command").main(given.arguments)
    )
    test = commands.add_parser("selftest", help="check a back end against the CPU")
    test.add_argument("--arch", default="gpu", choices=list(map(str, Arch)))
    test.add_argument("--device", type=int, default=0)
    test.add_argument("--size", type=int, default=200_000, help="how many threads race")
    test.set_defaults(run=_selftest)
    options = parser.parse_args(arguments)
    try:
        options.run(options)
    except (SnodesError, OSError) as error:
        print(f"snodes: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 130
    return 0
