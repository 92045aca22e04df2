"""A description of each part of a scene, which a checkpoint keeps so that a load can say what has changed."""

import dataclasses
import inspect
import numbers
import zlib
from collections import defaultdict
from typing import Any

import numpy as np

from snodes.io import Mesh
from snodes.physics.materials import Material
from snodes.physics.origins import extent
from snodes.physics.regions import Shape
from snodes.volumes import Volume

Part = dict[str, str]
_MOST_OF_A_KIND = 1000
"""A program may add a body in every step."""
_IN_THE_CHECKPOINT = ("body", "fluid", "wall")


def _checksum(content: bytes) -> str:
    return f"checksum {zlib.crc32(content):08x}"


def _numbers(given: Any) -> str:
    array = np.asarray(given, float)
    if array.size > 3:
        rows = array.reshape(len(array), -1)
        low, high = extent(rows)
        checksum = _checksum((rows - low).astype(np.float32).tobytes())
        return f"{len(rows)} rows from {_numbers(low)} to {_numbers(high)} ({checksum})"
    text = ", ".join(f"{x + 0.0:.13g}" for x in array.flat)
    return f"({text})" if array.ndim else text


def _constants(names: Any) -> Part:
    """Those of a namespace's values that are a number or a few."""

    def is_plain(x: Any) -> bool:
        entries = x if isinstance(x, tuple) and len(x) <= 3 else (x,)
        return all(isinstance(each, numbers.Real) for each in entries)

    return {name.lstrip("_"): _numbers(x) for name, x in names.items() if is_plain(x)}


def _function(given: Any) -> str:
    """By its source, and the numbers that it reads from outside."""
    try:
        function = inspect.unwrap(given)
        source, outside = inspect.getsource(function), inspect.getclosurevars(function)
    except (OSError, TypeError, ValueError):
        return "a function"
    constants = sorted(_constants({**outside.globals, **outside.nonlocals}).items())
    facts = [_checksum("".join(source.split()).encode()), *(f"{name} = {x}" for name, x in constants)]
    return f"`{function.__name__}` ({', '.join(facts)})"


def _text(given: Any) -> str:
    if given is None or isinstance(given, bool | str):
        return str(given)
    if isinstance(given, Mesh):
        return f"a Mesh with {_numbers(given.triangles.reshape(-1, 3))}"
    if isinstance(given, Volume):
        return f"a Volume of {given.active_count()} voxels within {given.bounds()}"
    if dataclasses.is_dataclass(given) and not callable(given):
        facts = (getattr(given, each.name) for each in dataclasses.fields(given) if each.repr)
        return f"{type(given).__name__}({', '.join(map(_text, facts))})"
    if isinstance(given, tuple) and given and isinstance(given[0], Shape):
        return ", ".join(map(_text, given))
    return _function(given) if callable(given) else _numbers(given)


class Inventory:
    def __init__(self) -> None:
        self.parts: dict[str, list[Part]] = defaultdict(list)

    def add(self, kind: str, **facts: Any) -> None:
        if len(self.parts[kind]) < _MOST_OF_A_KIND:
            self.parts[kind].append({name: _text(x) for name, x in facts.items()})

    def describe_materials(self, materials: tuple[Material, ...]) -> None:
        """The source of a law of the library's own may differ between versions."""
        self.parts["material"] = []
        for material in materials:
            facts = _constants(vars(material) | vars(material._constants()))
            facts |= {"law": _function(material._law)} if hasattr(material, "_law") else {}
            self.parts["material"].append({name: x for name, x in facts.items() if name != "colour"})

    def changes(self, saved: dict[str, list[Part]]) -> list[str]:
        """A run may have added particles as it went, so a scene that has fewer bodies is no news."""
        found = []
        for kind in sorted({*saved, *self.parts}):
            theirs, ours = saved.get(kind, []), self.parts.get(kind, [])
            outcome = " (the checkpoint's particles are used)" * (kind in _IN_THE_CHECKPOINT)
            if len(ours) > len(theirs) or (len(ours) < len(theirs) and kind not in ("body", "fluid")):
                found.append(f"the {kind} count was {len(theirs)} and is now {len(ours)}{outcome}")
            for number, (old, new) in enumerate(zip(theirs, ours, strict=False), 1):
                label = "the solver" if kind == "solver" else f"{kind} {number}"
                found += [
                    f"{label}'s {name} was {old[name]} and is now {new[name]}{outcome}"
                    for name in new
                    if old.get(name, new[name]) != new[name]
                ]
        return found
