"""Reading, declaring and assigning whole values: scalars, matrices, structs, and lists of them."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from snodes.errors import KernelSyntaxError, KernelTypeError
from snodes.frontend.atomics import combine
from snodes.frontend.compound import Struct
from snodes.frontend.matrix import Matrix, build, elementwise, is_sequence
from snodes.frontend.references import Local, Reference, as_reference, modify_together, set_all
from snodes.frontend.watch import is_host
from snodes.frontend.wholes import has_only_numbers
from snodes.ir.builder import current
from snodes.ir.types import i32
from snodes.ir.values import NUMBERS, Value, cast, select


def each_scalar(function: Callable[[Any], Any], whole: Any) -> Any:
    """The same structure, with `function` applied to its scalars. Other objects stay as they are."""
    if isinstance(whole, (Value, *NUMBERS)):
        return function(whole)
    if isinstance(whole, Matrix):
        return build(whole.shape, list(map(function, whole.entries)))
    if isinstance(whole, Struct):
        return whole._with([each_scalar(function, x) for x in whole._members.values()])
    if type(whole) in (list, tuple):
        return type(whole)(each_scalar(function, x) for x in whole)
    if type(whole) is dict:
        return {key: each_scalar(function, x) for key, x in whole.items()}
    return whole


def scalars_of(whole: Any) -> list[Any]:
    found: list[Any] = []
    each_scalar(found.append, whole)
    return found


def holds_variables(thing: Any) -> bool:
    """Whether it may hold variables. A constant list is left alone, so that it keeps its identity."""
    if type(thing) in (list, tuple, dict):
        items = thing.values() if type(thing) is dict else thing
        return not has_only_numbers(items) and any(map(holds_variables, items))
    return isinstance(thing, Value | Matrix | Struct)


def load(whole: Any) -> Any:
    """The value now, which later assignments leave alone."""
    return each_scalar(lambda x: Value(x.op) if isinstance(x, Reference) else x, whole)


def declare(initial: Any) -> Any:
    """New locals that start as `initial`."""
    if isinstance(initial, Matrix | np.ndarray):
        initial = Matrix(initial) if is_sequence(initial) else initial.item()
    return each_scalar(Local, initial)


def _members(target: Struct, new: Any) -> list[tuple[Any, Any]]:
    given = new._members if isinstance(new, Struct) else new
    if not isinstance(given, dict) or given.keys() != target._members.keys():
        raise KernelTypeError(f"expected a struct with the members {list(target._members)}")
    return [(member, given[name]) for name, member in target._members.items()]


def _fitted(target: Any, new: Any) -> Any:
    if is_sequence(new) and not isinstance(target, Matrix):
        raise KernelTypeError("cannot store a vector or a matrix in a scalar")
    return new


def _stores(target: Any, new: Any) -> list[tuple[Reference, Any]]:
    if isinstance(target, Struct):
        return [store for pair in _members(target, new) for store in _stores(*pair)]
    if isinstance(target, list | tuple):
        return [
            store for pair in zip(target, unpack(new, len(target)), strict=True) for store in _stores(*pair)
        ]
    found: list[tuple[Reference, Any]] = []
    elementwise(lambda scalar, each: found.append((as_reference(scalar), each)))(target, _fitted(target, new))
    return found


def assign(target: Any, new: Any) -> None:
    set_all(_stores(target, new))


def modify(target: Any, operator: str, operand: Any) -> Any:
    """Combines atomically, scalar by scalar, and gives the old value."""
    if isinstance(target, Matrix):
        operands = elementwise(lambda _, each: each)(target, load(operand)).entries
        if olds := modify_together(target.entries, operator, operands):
            return build(target.shape, olds)
    on_each = elementwise(lambda scalar, each: combine(as_reference(scalar), operator, each))
    return on_each(target, _fitted(target, load(operand)))


def unpack(whole: Any, count: int) -> list[Any]:
    if not is_sequence(whole):
        raise KernelTypeError(
            f"cannot unpack {'a scalar' if isinstance(whole, Value) else type(whole).__name__}"
        )._also(KernelSyntaxError)
    if len(whole) != count:
        raise KernelTypeError(f"cannot unpack {len(whole)} values into {count}")._also(KernelSyntaxError)
    return list(whole)


def choose(condition: Any, a: Any, b: Any) -> Any:
    """`a` where the condition holds, and otherwise `b`."""
    if a is b:
        return a
    if isinstance(a, Struct):
        return a._with([choose(condition, x, y) for x, y in _members(a, b)])
    if isinstance(a, list | tuple):
        return type(a)(choose(condition, x, y) for x, y in zip(a, unpack(b, len(a)), strict=True))
    return elementwise(select)(condition, a, b)


class Outcomes:
    """The value of a statement that ends in one of several branches, each with a result of its own.

    Make this before the statement, `offer` in each branch, and take the `result` after it.
    """

    def __init__(self) -> None:
        self._depth, self._which = current().depth, Local(cast(-1, i32))
        self._offered: list[Any] = []

    def _keep(self, scalar: Any) -> Any:
        if not isinstance(scalar, Value) or is_host(scalar):  # A hidden number is there in every branch.
            return scalar
        local = Local.at_depth(self._depth, scalar.dtype)
        local.set(scalar)
        return local

    def offer(self, result: Any) -> None:
        self._which.set(len(self._offered))
        self._offered.append(each_scalar(self._keep, result))

    def result(self) -> Any:
        merged = load(self._offered[-1]) if self._offered else None
        for number, offered in list(enumerate(self._offered))[-2::-1]:
            merged = choose(self._which == number, load(offered), merged)
        return merged
