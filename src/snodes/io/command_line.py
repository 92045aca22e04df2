"""The options that every simulation script has."""

import argparse
import math
from pathlib import Path
from typing import Any

from snodes.runtime.session import Arch, init


class CommandLine(argparse.ArgumentParser):
    """A parser with `--arch`, `--out` and `--resolution`, whose unit is `resolution_means`."""

    def __init__(self, description: str, resolution: int, resolution_means: str) -> None:
        super().__init__(description=description.splitlines()[0])
        self.add_argument("--arch", default="cpu", choices=list(map(str, Arch)))
        self.add_argument("--out", type=Path, default=Path("out"), metavar="DIR", help="where the results go")
        self.add_positive("--resolution", resolution, resolution_means)

    def add_positive(self, flag: str, default: float, meaning: str) -> None:
        """An option above zero. It is a whole number if the default is an `int`."""

        def parse(text: str) -> Any:
            if not 0 < (number := type(default)(text)) < math.inf:
                raise argparse.ArgumentTypeError(f"must be above 0 and finite, not {text}")
            return number

        parse.__name__ = type(default).__name__
        self.add_argument(flag, type=parse, default=default, help=f"{meaning}; {default} by default")

    def start(self) -> argparse.Namespace:
        """Parses the command line, makes the folder, and starts the back end."""
        options = self.parse_args()
        options.out.mkdir(parents=True, exist_ok=True)
        init(arch=options.arch)
        return options
