"""Runs a script in which `taichi` stands for snodes."""

from __future__ import annotations

import functools
import importlib.abc
import importlib.util
import math
import os
import runpy
import sys
from collections.abc import Sequence
from importlib.machinery import ModuleSpec, PathFinder
from pathlib import Path
from types import ModuleType
from typing import Any

import snodes
from snodes.runtime.logs import notice
from snodes.runtime.session import Usual
from snodes.ui.reels import Reel
from snodes.ui.screens import Viewing


class _Alias(importlib.abc.MetaPathFinder, importlib.abc.Loader):
    """Gives `taichi.a.b` as `snodes.a.b`. Taichi's examples, which import each other, stay its own."""

    def __init__(self) -> None:
        self._installed = PathFinder.find_spec("taichi")

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        first, *rest = name.split(".")
        if first != "taichi":
            return None
        if rest[:1] == ["examples"]:
            folders = self._installed and self._installed.submodule_search_locations
            return PathFinder.find_spec(name, folders) if folders and len(rest) == 1 else None
        try:
            module = functools.reduce(getattr, rest, snodes)
        except snodes.NotOfferedError:
            raise
        except AttributeError:
            return None
        return ModuleSpec(name, self, loader_state=module) if isinstance(module, ModuleType) else None

    def exec_module(self, module: ModuleType) -> None:
        assert module.__spec__ is not None
        ours = sys.modules[module.__name__] = module.__spec__.loader_state
        vars(ours).setdefault("__path__", [])  # So that Python asks for its submodules.


def stand_in() -> None:
    """From now on, `taichi` is snodes, with Taichi's habits."""
    sys.meta_path.insert(0, _Alias())
    Usual.fast_math = Usual.forgives_strays = True
    vars(snodes)["__version__"] = (1, 7, 4)  # Programs compare it with tuples.
    if (folder := str(Path(__file__).with_name("for_children"))) not in sys.path:
        sys.path.insert(1, folder)


def run(
    script: Path, arguments: Sequence[str], arch: str | None, frames: int | None, film: Path | None
) -> None:
    script.open("rb").close()  # Before the film is begun.
    if arch:
        os.environ["SNODES_ARCH"] = arch
    stand_in()
    sys.argv, sys.path[0] = [str(script), *arguments], str(script.resolve().parent)
    Viewing.frames_left = frames or math.inf
    reel = Reel(film) if film else None
    Viewing.record = reel.add if reel else None
    try:
        runpy.run_path(str(script), run_name="__main__")
    except Exception as error:  # As Python would show it, without our frames.
        trace = error.__traceback__
        while trace and trace.tb_frame.f_code.co_filename != str(script):
            trace = trace.tb_next
        sys.excepthook(type(error), error.with_traceback(trace), trace)
        sys.exit(1)
    finally:
        if reel and not reel.close():
            notice(f"the script showed no frames, so there is no {film}")
