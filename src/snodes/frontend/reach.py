"""Finds the globals, closure variables and attributes that a call of plain Python may read.

It reads bytecode and runs nothing, so it needs no source and sees both sides of a branch. From a function it
goes to the globals and cells that the code names. From an object it goes to each attribute whose name is in
any code that it has met. That may be more than the call reads, which costs a check but never an answer.
"""

from __future__ import annotations

import dis
import functools
import sys
import sysconfig
from collections import deque
from collections.abc import Callable, Hashable, Iterable
from types import BuiltinMethodType, CodeType, FunctionType, MemberDescriptorType, MethodType, ModuleType
from typing import Any, NamedTuple

import numpy as np

from snodes.frontend.holding import hold
from snodes.frontend.wholes import is_compound, is_table
from snodes.ir.types import DType
from snodes.ir.values import Value

MOST_INSTALLED = 200
"""How many functions of installed packages one call is followed through."""

_STANDARD = sysconfig.get_path("stdlib")
_LIBRARIES = {"builtins", "numpy", "scipy", "numba", "torch", "jax", "cupy", "sympy"}
_ATOMS = {int, float, bool, complex, bytes, type(None)}
_BY_NAME = {"getattr", "hasattr", "globals", "eval", "__getattribute__"}
_ALL_AT_ONCE = {"vars", "__dict__", "dir", "asdict", "astuple", "replace", "copy", "deepcopy", "attrgetter"}
_TELL_TYPES = {"isinstance", "type", "__class__", "isscalar", "getattr", "hasattr", "id", "dtype"}
_ADDERS = {"append", "appendleft", "extend", "insert", "add", "update", "setdefault", "put", "setattr"}
_UNASKED = {"__repr__", "__str__", "__eq__", "__hash__", "__del__", "__setattr__", "__getstate__"}
_MAKERS = {"__new__", "__init__", "__post_init__"}


def is_core(module: str | None) -> bool:
    """Whether a module is the compiler's or its runtime's. Solvers and meshes are users like any other."""
    first, second, *_ = f"{module}.".split(".")
    return first == "snodes" and second not in ("physics", "io")


@functools.cache
def is_library(module: str | None) -> bool:
    """Whether a module is one whose own names nobody rebinds."""
    package = str(module).partition(".")[0]
    if is_core(module) or package in _LIBRARIES:
        return True
    file = getattr(sys.modules.get(package), "__file__", None)
    return package in sys.stdlib_module_names and (file is None or file.startswith(_STANDARD))


def settable(owner: Any) -> dict[str, Any]:
    """The attributes of one of our objects, such as a field or a `func`, that a user may have set."""
    if isinstance(owner, type | DType | Value) or hasattr(type(owner), "_contents"):
        return {}
    held = vars(owner) if type(owner).__dictoffset__ else {}
    return {name: each for name, each in held.items() if not name.startswith("_")}


class _Code(NamedTuple):
    globals: set[str]
    attributes: set[str]
    imports: set[str]
    words: set[str]
    operations: set[str]


@functools.lru_cache(maxsize=1024)
def _scan(code: CodeType) -> _Code:
    found = _Code(set(), set(), set(), set(), {"EXCEPT"} if code.co_exceptiontable else set())
    for each in dis.get_instructions(code):
        found.operations.add(each.opname)
        if each.opname in ("LOAD_GLOBAL", "LOAD_NAME"):
            if each.argval.isidentifier():  # pytest rewrites an `assert` to use others, which lead far.
                found.globals.add(each.argval)
        elif each.opname in ("LOAD_ATTR", "LOAD_METHOD", "LOAD_SUPER_ATTR", "IMPORT_FROM"):
            found.attributes.add(each.argval)
        elif each.opname == "IMPORT_NAME":
            found.imports.update((each.argval, each.argval.partition(".")[0]))
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            for ours, theirs in zip(found, _scan(constant), strict=True):
                ours.update(theirs)
        pieces = constant if isinstance(constant, tuple | frozenset) else [constant]
        found.words.update(each for each in pieces if isinstance(each, str))
    return found


def is_computed(found: Any) -> bool:
    """Whether reading this attribute of a class, through an instance, runs code."""
    return hasattr(type(found), "__get__") and not (
        callable(found) or isinstance(found, classmethod | MemberDescriptorType)
    )


def _cell(function: Callable[[], Any], position: int) -> Any:
    return function().__closure__[position].cell_contents


def _has_no_more(held: Callable[[], Any], count: int) -> bool:
    return (owner := held()) is None or len(vars(owner)) == count


class Reach:
    """What a call that is given `roots` may read. `names` are attributes that it is known to use."""

    def __init__(self, roots: Iterable[Any], names: Iterable[str] = ()) -> None:
        self.variables: dict[Hashable, Callable[[], Any]] = {}
        """How to read each global and closure variable."""
        self.attributes: list[tuple[Any, str]] = []
        self.things: dict[int, Any] = {}
        """Every object on the way, by its id."""
        self._names, self._used = set(names), set(names)
        self._words: set[str] = set()
        self._operations: set[str] = set()
        self._owners: list[tuple[Any, list[Any], set[str]]] = []
        self._waiting, self._installed = list(roots), 0
        while self._waiting:
            while self._waiting:
                self._open(self._waiting.pop())
            for owner, tables, done in self._owners:
                for name in sorted(self._wanted(owner, tables) - done):
                    done.add(name)
                    self._look_up(owner, tables, name)

    @property
    def stores(self) -> bool:
        """Whether it may set a name that outlives the call."""
        return bool(self._operations & {"STORE_ATTR", "STORE_GLOBAL", "STORE_DEREF", "IMPORT_NAME"})

    @property
    def adds(self) -> bool:
        """Whether it may put what it is given into a container, such as a cache."""
        has_cache = any(hasattr(type(each), "cache_info") for each in self.things.values())
        return has_cache or "STORE_SUBSCR" in self._operations or bool(self._used & _ADDERS)

    @property
    def tells_types(self) -> bool:
        """Whether it might tell a hidden number from a plain one, and carry on."""
        return bool(self._used & _TELL_TYPES or self._operations & {"EXCEPT", "MATCH_CLASS"})

    def _open(self, thing: Any) -> None:
        kind = type(thing)
        if kind in _ATOMS or isinstance(thing, Value | np.generic) or id(thing) in self.things:
            return
        self.things[id(thing)] = thing
        if isinstance(thing, str):
            self._words.add(thing)
        elif isinstance(thing, dict | list | tuple | set | frozenset | deque):
            views: list[Any] = [dict.keys(thing), dict.values(thing)] if isinstance(thing, dict) else [thing]
            for inside in views:
                self._waiting += () if is_table(inside) else inside
        if kind is FunctionType:
            self._open_function(thing)
        elif kind is MethodType:
            self._waiting += thing.__func__, thing.__self__
        elif kind is BuiltinMethodType:
            self._waiting.append(thing.__self__)
        elif isinstance(thing, functools.partial | functools.partialmethod):
            self._waiting += thing.func, thing.args, thing.keywords
        elif isinstance(thing, property):
            self._waiting.append(thing.fget)
        elif isinstance(thing, staticmethod | classmethod):
            self._waiting.append(thing.__func__)
        elif isinstance(thing, functools.cached_property):
            self._waiting.append(thing.func)
            self._operations.add("STORE_ATTR")
        elif isinstance(thing, np.vectorize):
            self._waiting.append(thing.pyfunc)
        elif is_compound(thing):
            self._waiting += vars(thing).get("_methods", {}).values()
        elif not is_core(kind.__module__):
            self._open_owner(thing)
        elif table := settable(thing):
            self._owners.append((thing, [table], set()))

    def _open_function(self, function: FunctionType) -> None:
        self._installed += (is_installed := "-packages" in function.__code__.co_filename)
        if is_library(function.__globals__.get("__name__")) or (
            is_installed and self._installed > MOST_INSTALLED
        ):
            self._waiting.append(vars(function).get("__wrapped__"))
            return
        code, namespace = _scan(function.__code__), function.__globals__
        self._names |= code.attributes
        self._used |= code.attributes | code.globals
        self._words |= code.words
        self._operations |= code.operations
        named = code.globals | code.words if code.globals & {"globals", "eval"} else code.globals
        for name in sorted(named & namespace.keys()):
            self._variable((id(namespace), name), functools.partial(namespace.__getitem__, name))
        for name in sorted(code.globals - namespace.keys()):  # Such as a builtin, until a global shadows it.
            self.variables[id(namespace), "shadows", name] = functools.partial(namespace.__contains__, name)
        for position, cell in enumerate(function.__closure__ or ()):
            if function.__code__.co_freevars[position] != "__class__":
                self._variable(id(cell), functools.partial(_cell, hold(function), position))
        self._waiting += map(sys.modules.get, sorted(code.imports))
        for name in ("__defaults__", "__kwdefaults__"):
            if getattr(function, name):
                self._attribute(function, name)
        self._owners.append((function, [vars(function)], set()))

    def _variable(self, key: Hashable, read: Callable[[], Any]) -> None:
        try:
            self._waiting.append(read())
        except ValueError:  # A cell that has no value yet.
            return
        self.variables[key] = read

    def _attribute(self, owner: Any, name: str) -> None:
        self.attributes.append((owner, name))
        self._waiting.append(getattr(owner, name, None))

    def _open_owner(self, owner: Any) -> None:
        """Its tables are the dicts that Python searches for an attribute."""
        if isinstance(owner, ModuleType) and is_library(owner.__name__):
            return
        classes = owner.__mro__ if isinstance(owner, type) else type(owner).__mro__
        tables: list[Any] = [vars(each) for each in classes if not is_library(each.__module__)]
        if not isinstance(owner, type) and type(owner).__dictoffset__:
            tables.insert(0, vars(owner))
        if tables:
            self._owners.append((owner, tables, set()))
        skipped = _UNASKED if isinstance(owner, type) else _UNASKED | _MAKERS
        self._waiting += [  # An operator, a loop or a call runs these without naming them.
            found
            for table in tables
            for name, found in table.items()
            if isinstance(found, FunctionType) and str(name).startswith("__") and name not in skipped
        ]

    def _wanted(self, owner: Any, tables: list[Any]) -> set[str]:
        if not self._used & (_BY_NAME | _ALL_AT_ONCE):
            return {name for name in self._names if any(name in table for table in tables)}
        present = {name for table in tables for name in table if isinstance(name, str)}
        if not isinstance(owner, type | FunctionType) and type(owner).__dictoffset__:
            self.variables[id(owner), "__dict__"] = functools.partial(
                _has_no_more, hold(owner), len(vars(owner))
            )
        wanted, plain = present & self._names, {name for name in present if not name.startswith("__")}
        if self._used & _ALL_AT_ONCE and not isinstance(owner, ModuleType):
            wanted |= {name for name in plain if not any(callable(table.get(name)) for table in tables)}
        if self._used & _BY_NAME:  # A name may be put together from pieces, and may be asked for in vain.
            pieces = {word.strip("{}%sd_").lower() or word for word in self._words if word}
            wanted |= {name for name in plain if any(piece in name.lower() for piece in pieces)}
            if not isinstance(owner, FunctionType) and not any("__getattr__" in table for table in tables):
                wanted |= {word for word in self._words if word.isidentifier()}
        return wanted

    def _look_up(self, owner: Any, tables: list[Any], name: str) -> None:
        found = [table for table in tables if name in table]
        runs_code = bool(found) and is_computed(found[0][name])
        if not runs_code and (found or not hasattr(type(owner), name)):
            self._attribute(owner, name)
        for table in found[not runs_code :]:  # A property, or a method that `super()` may reach.
            if hasattr(type(table[name]), "__get__"):
                self._variable((id(table[name]), name), functools.partial(table.get, name))
        if len(found) > 1 and self._used & {"type", "__class__", "super"}:
            self._waiting.append(type(owner))
