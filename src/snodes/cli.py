"""The `snodes` command."""

from __future__ import annotations

import argparse
import ast
import runpy
import sys
from collections.abc import Sequence
from pathlib import Path

from snodes.errors import SnodesError


def examples() -> dict[str, Path]:
    """A wheel has them inside the package, and a checkout beside `src`."""
    package = Path(__file__).parent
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


def main(arguments: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="snodes", description="Sparse spatial data structures.")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    example = commands.add_parser("example", help="run an example, or list them")
    example.add_argument("name", nargs="?", choices=list(examples()))
    example.add_argument(
        "options", nargs=argparse.REMAINDER, help="the example's own; try --help after its name"
    )
    example.set_defaults(run=_example)
    options = parser.parse_args(arguments)
    try:
        options.run(options)
    except (SnodesError, OSError) as error:
        print(f"snodes: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 130
    return 0
