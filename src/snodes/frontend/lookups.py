"""What `owner.name` and `owner[key]` mean in a kernel."""

from __future__ import annotations

import operator
from collections.abc import Callable
from functools import partial
from types import ModuleType
from typing import Any

import numpy as np

from snodes.errors import KernelSyntaxError, KernelTypeError
from snodes.frontend import advice, plain
from snodes.frontend.compound import Struct
from snodes.frontend.context import compilation
from snodes.frontend.guards import MISSING
from snodes.frontend.matrix import Matrix, elementwise, is_sequence, is_swizzle
from snodes.frontend.reach import is_core, settable
from snodes.frontend.scalars import BINARY
from snodes.frontend.watch import Hidden, hidden_in, is_host
from snodes.ir.values import Value

_UNCHANGING = (str, bytes, int, float, bool, complex, tuple, list, dict, set, frozenset, range, np.ndarray)
"""An instance of one of these has no attribute that can be set."""


_OPERATOR_METHODS: dict[str, Callable[..., Any]] = {
    **{f"__{name}__": elementwise(each) for name, each in BINARY.items()},
    **{f"__r{name}__": elementwise(lambda a, b, each=each: each(b, a)) for name, each in BINARY.items()},
    **{f"__{name}__": getattr(operator, name) for name in ("neg", "pos", "abs", "invert")},
}


def is_hidden_array(thing: Any) -> bool:
    return isinstance(thing, np.ndarray) and bool(hidden_in(thing))


def _has_fixed_attributes(owner: Any, name: str) -> bool:
    if isinstance(owner, ModuleType):
        return is_core(owner.__name__)
    if type(owner) in _UNCHANGING or isinstance(owner, np.generic):
        return True
    if isinstance(owner, tuple) and name in getattr(owner, "_fields", ()):
        return True
    kind = owner if isinstance(owner, type) else type(owner)
    return is_core(kind.__module__) and name not in settable(owner)


def attribute(owner: Any, name: str) -> Any:
    if isinstance(owner, Hidden) or is_hidden_array(owner):
        return plain.call(getattr, owner, name)
    if isinstance(owner, Value) and not hasattr(owner, "_members"):
        if name in _OPERATOR_METHODS:
            return partial(_OPERATOR_METHODS[name], owner)
        raise KernelTypeError(f"a scalar has no attribute {name!r}")
    if isinstance(owner, Struct) and isinstance(method := owner._methods.get(name), property):
        return plain.call(method.fget, owner)
    if isinstance(owner, Matrix) and is_swizzle(name) and not hasattr(owner, name):
        raise KernelTypeError(f"this {owner._noun} has no attribute {name!r}")._also(KernelSyntaxError)
    if _has_fixed_attributes(owner, name):
        return getattr(owner, name)
    found = plain.attribute(owner, name)
    return compilation().containers.note(getattr(owner, name) if found is MISSING else found, -1)


def attribute_or(owner: Any, name: str, *default: Any) -> Any:
    """Python's `getattr`."""
    is_value = isinstance(owner, Value) or (isinstance(owner, Matrix) and is_swizzle(name))
    if default and is_value and not isinstance(owner, Hidden):
        return getattr(owner, name, *default)
    try:
        return attribute(owner, name)
    except AttributeError:
        if not default:
            raise
        return default[0]


def call_method(owner: Any, name: str, /, *ordered: Any, **named: Any) -> Any:
    return getattr(owner, name)(*ordered, **named)


def _known(key: Any) -> Any:
    """The key, with Python numbers for the values in it that are known now."""
    if isinstance(key, Matrix) or type(key) in (tuple, list):
        return tuple(map(_known, key))
    if not isinstance(key, Value) or isinstance(key, Hidden):
        return key
    return key if key.known is None else key.known


def _entry(matrix: Matrix, key: Any) -> Any:
    """A constant index may be negative, must be in range, and leaves an entry its own type."""
    if not plain.has_run_time_values([matrix, key]):
        return plain.call(operator.getitem, matrix, key)
    indices = zip(key if is_sequence(key) else [key], matrix.shape, strict=False)
    is_alike = not any(map(is_host, matrix.entries)) and len({x.dtype for x in matrix.entries}) == 1
    if is_alike and all(0 <= index < size for index, size in indices if isinstance(index, Hidden)):
        return matrix[key]
    return matrix[plain.pinned(key)]


def item(owner: Any, key: Any) -> Any:
    if isinstance(owner, Value):
        raise KernelTypeError("a scalar takes no index")
    if isinstance(owner, Matrix):
        return _entry(owner, key) if hidden_in(key) else owner[key]
    if not isinstance(owner, np.ndarray | dict | list | tuple | str | range):
        return plain.call(operator.getitem, owner, key) if plain.is_users(owner) else owner[key]
    key = _known(tuple(key) if isinstance(key, np.ndarray) and key.ndim else key)
    if plain.is_users(owner):
        return plain.call(operator.getitem, owner, key)
    if plain.has_run_time_values(key):
        raise advice.for_index(owner)
    if not hidden_in(key) and not is_hidden_array(owner):
        return owner[key]
    if plain.has_run_time_values(owner):
        return owner[plain.pinned(key)]
    return plain.call(operator.getitem, owner, key)
