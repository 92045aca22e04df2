"""Digests of everything that the passes and the printers can see, so that what they made may be used again.

Nothing here lists what matters. A digest takes in every object that can be reached from the IR, with all its
attributes, and the text of snodes itself. Where it meets something that it cannot vouch for, there is none.
"""

from __future__ import annotations

import functools
import hashlib
import io
import operator
import os
import pickle
import sys
import time
from types import FunctionType, MethodType
from typing import Any, NamedTuple

import numpy as np

from snodes.errors import SnodesError
from snodes.ir.nodes import Op
from snodes.ir.types import DType
from snodes.layout.lifetime import Lifetime

_IMPORTED = time.time() - 1
"""About when Python began to read the library."""
_slots_of = operator.attrgetter(*Op.__slots__)


class Digest(NamedTuple):
    text: str
    objects: list[Any]
    """What it took in. With the same text, the objects at the same position play the same part."""


def is_ours(thing: Any) -> bool:
    """Whether the library defines this class or function."""
    return str(thing.__module__).startswith("snodes.")


@functools.cache
def of_package(name: str) -> str | None:
    """None if its files are not to be found, or may no longer be what is running."""
    start, digest = os.path.dirname(sys.modules[name].__file__ or ""), hashlib.sha256()
    paths = sorted(
        os.path.join(folder, file)
        for folder, _, files in os.walk(start)
        for file in files
        if file.endswith((".py", ".hip"))
    )
    try:
        for path in paths:
            with open(path, "rb", buffering=0) as file:
                text = file.read()
                if os.fstat(file.fileno()).st_mtime > _IMPORTED:
                    return None
            digest.update(f"{path[len(start) :]}\0{len(text)}\0".encode() + text)
    except OSError:
        return None
    return digest.hexdigest() if os.path.join(start, "__init__.py") in paths else None


class _Describer(pickle.Pickler):
    """Its output is only ever hashed."""

    def __init__(self, file: io.BytesIO) -> None:
        super().__init__(file, protocol=5)
        self.objects: list[Any] = []

    def reducer_override(self, thing: Any) -> Any:
        kind = type(thing)
        if kind is Op:
            return Op, (), _slots_of(thing)
        if isinstance(thing, type):
            if is_ours(thing) or thing.__module__ == "builtins":
                return NotImplemented
        elif kind is DType:
            return NotImplemented
        elif is_ours(kind):
            self.objects.append(thing)
            if isinstance(thing, Lifetime):  # Its owner holds the data, which no pass sees.
                return kind, (), {name: x for name, x in vars(thing).items() if name != "_owner"}
            return NotImplemented
        elif kind is FunctionType and is_ours(thing):
            code, cells = thing.__code__, [cell.cell_contents for cell in thing.__closure__ or ()]
            where = thing.__module__, code.co_qualname, list(code.co_positions()), code.co_names
            return object, (), (where, thing.__defaults__, thing.__kwdefaults__, cells)
        elif kind is MethodType:
            return object, (), ("method", thing.__func__, thing.__self__)
        elif kind is functools.partial:
            return object, (), ("partial", thing.func, thing.args, thing.keywords)
        elif kind is range:
            return NotImplemented
        elif isinstance(thing, np.number | np.bool_):
            return object, (), (thing.dtype.str, thing.tobytes())
        raise pickle.PicklingError(f"the library does not define {kind}")


def of_objects(*things: Any) -> Digest | None:
    describer = _Describer(file := io.BytesIO())
    try:
        describer.dump(things)
    except (pickle.PicklingError, RecursionError, SnodesError):  # A field refuses, with one of ours.
        return None
    return Digest(hashlib.sha256(file.getbuffer()).hexdigest(), describer.objects)
