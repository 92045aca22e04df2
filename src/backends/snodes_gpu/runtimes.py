"""Keeps a process to one HIP runtime. PyTorch's wheels bring their own, and two share no memory."""

import contextlib
import ctypes
import importlib
import importlib.util
import os
from pathlib import Path
from typing import Any

from snodes.host import mapped_files

_RUNTIME = "libamdhip64.so"


def loaded() -> set[Path]:
    return mapped_files(_RUNTIME)


def _pytorchs() -> list[Path]:
    """Without importing it, since the program may do that later."""
    with contextlib.suppress(ValueError):
        if (torch := importlib.util.find_spec("torch")) and torch.origin:
            return sorted(Path(torch.origin).parent.glob(f"lib/{_RUNTIME}*"))
    return []


def choose() -> None:
    """Has hip-python use the runtime that is loaded, or else PyTorch's. It comes before the import."""
    if not (found := sorted(loaded()) or _pytorchs()):
        return
    try:
        paths: Any = importlib.import_module("rocm.bindings.util.paths")
    except ImportError:  # Before 10.0 it asks by name, and so gets what is loaded under that name.
        with contextlib.suppress(OSError):
            ctypes.CDLL(str(found[0]))
        return
    usual = paths.get_library_path

    def beside_the_runtime(name: str, *more: Any) -> Any:
        there = found if name == "amdhip64" else sorted(found[0].parent.glob(f"lib{name}.so*"))
        return os.fsencode(there[0]) if there else usual(name, *more)

    paths.get_library_path = beside_the_runtime
