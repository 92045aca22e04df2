"""The Python values that a step may read. A replay runs none of its Python, so they must stay as they are.

A step may change a value that it never looks at, such as a tally. What it does with a value is read from its
bytecode, by the value's name, and any doubt is settled against replaying.
"""

from __future__ import annotations

import array
import dis
import functools
import random
from collections import defaultdict, deque
from collections.abc import Callable, Iterator, Sequence
from itertools import chain
from operator import is_
from types import BuiltinMethodType, CodeType, FunctionType, MethodType, MethodWrapperType
from typing import Any

import numpy as np

from snodes.frontend.checklists import Checklist
from snodes.frontend.guards import MISSING, Check, Guard, all_hold
from snodes.frontend.holding import always
from snodes.frontend.reach import Reach, is_core, is_library
from snodes.runtime.tensors import is_tensor

_MOST_ITEMS, _DEEPEST = 1000, 3
"""Of a container whose items are watched together. One that lies deeper is watched by itself."""
_CONTAINERS = dict, list, tuple, set, deque, bytearray, array.array
_METHODS = BuiltinMethodType, MethodWrapperType
_NAMED = {"LOAD_GLOBAL", "LOAD_DEREF", "LOAD_ATTR", "LOAD_METHOD"}
_ATTRIBUTES = {"LOAD_ATTR", "LOAD_METHOD"}
_ADDERS = {"append", "extend", "add"}
_MEASURES = {"shape", "size", "ndim", "dtype"}
_BOUND = "args", "keywords"
_STORES = {"STORE_GLOBAL", "STORE_DEREF", "STORE_ATTR"}


def _use(name: str, after: Sequence[dis.Instruction]) -> str:
    """What the instructions after a load do with the value: "updates", "passes" or "consults"."""
    depth = 1
    for position, each in enumerate(after):
        op, before = each.opname, depth
        depth += dis.stack_effect(each.opcode, each.arg, jump=False)
        if op in _ATTRIBUTES and before == 1:
            return (
                "updates" if each.argval in _ADDERS else "passes" if each.argval in _MEASURES else "consults"
            )
        if (op == "COPY" and each.arg == before == 2) or (op == "STORE_SUBSCR" and before == 2):
            return "updates"
        if depth > 1 or op in ("KW_NAMES", "EXTENDED_ARG"):
            continue
        store = next((x for x in after[position + 1 :] if x.opname != "SWAP"), each)
        if op == "BINARY_OP" and store.opname in _STORES and store.argval == name:
            return "updates"
        return "passes" if "CALL" in op else "consults"
    return "consults"


@functools.lru_cache(maxsize=1024)
def _uses(code: CodeType) -> set[tuple[str, str]]:
    instructions = list(dis.get_instructions(code))
    found = {
        (each.argval, _use(each.argval, instructions[position + 1 :]))
        for position, each in enumerate(instructions)
        if each.opname in _NAMED
    }
    found |= {(each.argval, "updates") for each in instructions if each.opname in _STORES}
    return found.union(*(_uses(each) for each in code.co_consts if isinstance(each, CodeType)))


def _is_foreign_array(thing: Any) -> bool:
    return isinstance(thing, np.ndarray) or (not is_core(type(thing).__module__) and is_tensor(thing))


def _contents(thing: Any, deeper: list[Any], depth: int = _DEEPEST) -> Any:
    """Containers change in place, so they are compared by what they hold. It adds to those `deeper`."""
    if isinstance(thing, _METHODS) and isinstance(thing.__self__, (*_CONTAINERS, np.ndarray)):
        deeper += [thing.__self__] * (getattr(thing, "__name__", "") not in _ADDERS)
    if not isinstance(thing, _CONTAINERS):
        return thing.tolist() if isinstance(thing, np.ndarray) and thing.size <= _MOST_ITEMS else thing
    if not depth:
        deeper.append(thing)
        return id(thing)
    if len(thing) > _MOST_ITEMS:
        return id(thing), len(thing)
    items = [*thing, *thing.values()] if isinstance(thing, dict) else thing
    return tuple([_contents(each, deeper, depth - 1) for each in items])


def _moves_unseen(thing: Any) -> bool:
    owner = getattr(thing, "__self__", thing) if callable(thing) else thing
    sources = random.Random | np.random.Generator | np.random.RandomState
    is_iterator = isinstance(owner, Iterator) and not hasattr(owner, "write")
    return thing is random or is_iterator or isinstance(owner, sources)


def _reach(step: Callable[[], object], *links: str) -> Reach:
    """It goes on through these attributes of the library's own objects, which lead to users' functions."""
    roots = {id(step): step}
    while True:
        reach = Reach(roots.values())
        ours = [getattr(x, "__dict__", {}) for x in reach.things.values() if is_core(type(x).__module__)]
        found = {id(held[link]): held[link] for held in ours for link in links if link in held}
        if found.keys() <= roots.keys():
            return reach
        roots |= found


def _functions(reach: Reach) -> list[FunctionType]:
    return [
        each
        for each in reach.things.values()
        if type(each) is FunctionType and not is_library(each.__globals__.get("__name__"))
    ]


class _Unmoved:
    """A quick way round a guard on a container: it and those within it hold the very same items."""

    def __init__(self, guard: Guard, read: Callable[[], Any], views: list[Any]) -> None:
        self.key, self.held, self._guard = guard.key, always(True), guard
        self._find, self._seen, self._views = read, read(), views
        self._sizes, self._items = list(map(len, views)), list(chain.from_iterable(views))

    def read(self) -> bool:
        views = self._views
        is_alike = self._find() is self._seen and list(map(len, views)) == self._sizes
        return is_alike and all(map(is_, chain.from_iterable(views), self._items))

    def accepts(self, now: Any) -> bool:
        return all_hold([self._guard])


def _views(thing: Any, depth: int = _DEEPEST) -> Iterator[Any]:
    """Of all that `_contents` looks into and that can change. None stands for what has no view."""
    if isinstance(thing, np.ndarray) or hasattr(type(thing), "_contents"):
        yield None
    elif isinstance(thing, MethodType | BuiltinMethodType):
        owner = thing.__self__
        yield from [None] if isinstance(owner, tuple | list) else _views(owner, 0)
    elif isinstance(thing, _CONTAINERS) and (not depth or len(thing) > _MOST_ITEMS):
        yield from [None] * bool(depth)
    elif isinstance(thing, _CONTAINERS):
        for view in (thing.keys(), thing.values()) if isinstance(thing, dict) else [thing]:
            yield from [view] * (type(view) is not tuple)
            yield from (inner for each in view for inner in _views(each, depth - 1))


class Surroundings:
    """As they are now. `is_shared` says whether kernels reach an array's memory."""

    def __init__(self, step: Callable[[], object], is_shared: Callable[[Any], bool]) -> None:
        self._step, reach = step, _reach(step, "_step")
        self._uses: defaultdict[str, set[str]] = defaultdict(set)
        cells: dict[Any, str] = {}
        for each in _functions(reach):
            cells.update(zip(map(id, each.__closure__ or ()), each.__code__.co_freevars, strict=True))
            for name, use in _uses(each.__code__):
                self._uses[name].add(use)
        partials = [x for x in reach.things.values() if isinstance(x, functools.partial)]
        readers: list[tuple[str, Callable[[], Any]]] = [
            *(
                (str(x[-1]) if isinstance(x, tuple) else cells[x], read)
                for x, read in reach.variables.items()
            ),
            *((name, functools.partial(getattr, x, name, MISSING)) for x, name in reach.attributes),
            *(("partial.args", functools.partial(getattr, x, y)) for x in partials for y in _BOUND),
        ]
        self._guards: list[Check] = []
        uses_numpys = id(np) in reach.things and self._uses["random"]
        self._obstacle = "draws values from `np.random`" if uses_numpys else None
        for source in filter(_moves_unseen, reach.things.values()):  # Such as an argument, or a list's item.
            self._obstacle = f"draws values from a `{type(getattr(source, '__self__', source)).__name__}`"
        watched = set[int]()
        while readers:
            name, read = readers.pop()
            for inner in self._watch(name, read, is_shared):
                readers += [(name, always(inner))] * (id(inner) not in watched)
                watched.add(id(inner))
        self._checklist = Checklist(self._guards)

    def _watch(self, name: str, read: Callable[[], Any], is_shared: Callable[[Any], bool]) -> list[Any]:
        """Gives the containers that lie too deep in it."""

        def read_contents() -> Any:
            return _contents(read(), [])

        deeper: list[Any] = []
        seen, uses = read(), self._uses[name]
        if shared := _is_foreign_array(seen) and is_shared(seen):
            if uses - {"passes"}:
                self._obstacle = (
                    f"reads or writes the array `{name}` from Python, and its kernels use that too"
                )
        elif uses and _moves_unseen(seen):
            self._obstacle = f"draws values from `{name}`"
        reader = read if shared or _contents(seen, deeper) is seen else read_contents
        guard, views = Guard(name, reader, reader()), [None] if reader is read else list(_views(seen))
        self._guards.append(guard if any(x is None for x in views) else _Unmoved(guard, read, views))
        return deeper

    def are_unchanged(self) -> bool:
        return self._checklist.hold()

    def obstacle(self) -> str | None:
        """For after the step has run once more: why its next run might differ from that one."""
        changed = [str(guard.key) for guard in self._guards if not all_hold([guard])]
        with_kernels = _functions(_reach(self._step, "_step", "__wrapped__")) if changed else []
        read = {name for x in with_kernels for name, use in _uses(x.__code__) if use != "updates"}
        for name in changed:
            if name in read or not self._uses[name]:
                return f"changes `{name}`, which it also reads"
        return self._obstacle
