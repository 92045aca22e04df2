"""The options that every simulation script has."""

import argparse
import math
import os
import sys
from pathlib import Path
from typing import Any

from snodes.distributed import init as init_ranks
from snodes.runtime.session import Arch, init
from snodes.ui.screens import Viewing


class CommandLine(argparse.ArgumentParser):
    """A parser with `--arch`, `--out`, `--resume`, `--show` and `--resolution`, in `resolution_means`."""

    def __init__(self, description: str, resolution: int, resolution_means: str) -> None:
        super().__init__(description=description.splitlines()[0])
        self.add_argument("--arch", default="cpu", choices=list(map(str, Arch)))
        self.add_argument("--out", type=Path, default=Path("out"), metavar="DIR", help="where the results go")
        self.add_argument("--resume", action="store_true", help="go on from the checkpoint in DIR")
        self.add_argument("--show", action="store_true", help="also show the frames in a window")
        self.add_positive("--resolution", resolution, resolution_means)

    def add_positive(self, flag: str, default: float, meaning: str) -> None:
        """An option above zero. It is a whole number if the default is an `int`."""

        def parse(text: str) -> Any:
            if not 0 < (number := type(default)(text)) < math.inf:
                raise argparse.ArgumentTypeError(f"must be above 0 and finite, not {text}")
            return number

        parse.__name__ = type(default).__name__
        self.add_argument(flag, type=parse, default=default, help=f"{meaning}; {default} by default")

    def start(self, *, distributed: bool = False) -> argparse.Namespace:
        """Parses the command line, makes the folder, and starts the back end.

        If `distributed`, the ranks of an MPI job work together, and only `rank` 0 prints.
        """
        options = self.parse_args()
        options.out.mkdir(parents=True, exist_ok=True)
        options.rank = (init_ranks if distributed else init)(options.arch) or 0
        Viewing.shows_films = options.show
        if options.rank:
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return options
