"""Runs plain Python for a kernel: helpers, properties, NumPy. It runs once, while the kernel is compiled.

What the call may read is guarded. If some of that, or an argument, is hidden, and the call does no more than
work out a constant, it is repeated on the host whenever those numbers change, and its result is hidden too.
"""

from __future__ import annotations

import inspect
from collections.abc import Callable, Hashable, Iterable
from functools import partial
from types import BuiltinMethodType, MethodType, SimpleNamespace
from typing import Any

from snodes.errors import KernelTypeError
from snodes.frontend import advice
from snodes.frontend.assignment import each_scalar
from snodes.frontend.containers import CONTAINERS, complaint, contents, has_changed
from snodes.frontend.context import compilation
from snodes.frontend.guards import MISSING, fingerprint
from snodes.frontend.reach import Reach, is_computed, is_core, is_library
from snodes.frontend.references import Local
from snodes.frontend.repeats import Repeat, changing_tables, is_constant
from snodes.frontend.warn import warn
from snodes.frontend.watch import Hidden, hidden_in
from snodes.frontend.wholes import maker, parts, within
from snodes.ir.types import u1
from snodes.ir.values import NUMBERS, Value

_ARRANGERS = (len, zip, enumerate, reversed, list, tuple, dict, iter, next, map, partial, SimpleNamespace)
"""These move numbers about without looking at them."""
_SPECIAL = {
    **dict.fromkeys(("eq", "ne", "contains", "index", "count"), ("__eq__",)),
    **dict.fromkeys(("str", "repr", "format"), ("__str__", "__repr__")),
}
"""Special methods that read much, and so are followed only for the functions that call them."""


def has_run_time_values(thing: Any) -> bool:
    return any(isinstance(each, Value) and not isinstance(each, Hidden) for each in within(thing))


def is_users(thing: Any) -> bool:
    """Whether it is an instance of a class that a user wrote."""
    return not is_library(type(thing).__module__)


def is_the_compilers(function: Any) -> bool:
    """Whether calling it is part of the kernel language, as with `sn.sqrt` or a `func`."""
    function = function.__func__ if isinstance(function, MethodType) else function
    return is_core(type(function).__module__) or is_core(getattr(function, "__module__", None))


def _replaced(whole: Any, replace: Callable[[Hidden], Any]) -> Any:
    if isinstance(whole, Hidden):
        return replace(whole)
    if not hidden_in(whole):
        return whole
    return maker(whole)([_replaced(each, replace) for each in parts(whole)])  # type: ignore[union-attr]


def pinned(whole: Any) -> Any:
    """With the present values of its hidden numbers, which are compiled in."""
    for each in within(whole):  # In place, because the callee may add to it.
        if type(each) in (list, dict) and hidden_in(each):
            for key, part in list(each.items() if isinstance(each, dict) else enumerate(each)):
                each[key] = part if type(part) in (list, dict) else pinned(part)
    return _replaced(whole, Hidden.pin)


def _numbers(reach: Reach) -> dict[Hashable, Any]:
    found = {key: read() for key, read in reach.variables.items()}
    found |= {(id(owner), name): getattr(owner, name, None) for owner, name in reach.attributes}
    return {key: each for key, each in found.items() if isinstance(each, NUMBERS)}


def _watch(reach: Reach, may_hide: bool, ignored: Iterable[Hashable] = ()) -> list[Hidden]:
    watcher, skipped = compilation().watcher, set(ignored)
    seen = [watcher.read(key, read, may_hide) for key, read in reach.variables.items() if key not in skipped]
    seen += [
        watcher.attribute(x, name, may_hide) for x, name in reach.attributes if (id(x), name) not in skipped
    ]
    return hidden_in(seen) if may_hide else []


def notice(*things: Any, names: Iterable[str] = ()) -> None:
    """Guards what the special methods of a user's objects may read, as when the compiler loops over one."""
    if theirs := [each for each in things if is_users(each)]:
        _watch(Reach(theirs, names), may_hide=False)


def _is_own_method(function: Any) -> bool:
    """Whether it is a method of a list or a dict that the kernel made."""
    owner = getattr(function, "__self__", None)
    return isinstance(owner, list | dict) and compilation().containers.depth(owner) >= 0


def _passes_hidden_numbers(function: Any, reach: Reach, arguments: Any) -> bool:
    """Whether the call is given hidden numbers as they are, because it cannot be repeated on the host."""
    builder = compilation()
    return (
        builder.span in builder.watcher.emitting
        or any(function is each for each in _ARRANGERS)
        or (isinstance(function, type) and not is_library(function.__module__))
        or _is_own_method(function)
        or has_run_time_values(arguments)
    )


def _carry_out(container: Any, depth: int) -> None:
    """Puts what a block has computed, and added to an older container, in locals that outlive the block."""

    def is_deeper(scalar: Any) -> bool:
        return type(scalar) is Value and scalar.op.depth > depth

    def carried(scalar: Any) -> Any:
        if not is_deeper(scalar):
            return scalar
        local = Local.at_depth(depth, scalar.dtype)
        local.set(scalar)
        return local

    if 0 <= depth < compilation().depth:
        for key, each in list(container.items() if isinstance(container, dict) else enumerate(container)):
            if any(map(is_deeper, within(each))):
                container[key] = each_scalar(carried, each)


def _run(function: Any, ordered: Any, named: Any, reach: Reach) -> Any:
    """Makes the call, and checks what it does to containers."""
    builder = compilation()
    containers = builder.containers
    owner = function.__self__ if isinstance(function, BuiltinMethodType | MethodType) else None
    given = {id(each): each for each in within([owner, *ordered, *named.values()])}
    if function is next or function is setattr or function is delattr:
        containers.refuse_change(ordered[0] if ordered else None)
        builder.effects += 1
    found = [x for x in reach.things.values() if type(x) is list and id(x) not in given]
    watched = [(x, contents(x)) for x in [*given.values(), *found] if isinstance(x, CONTAINERS)]
    try:
        result = function(*ordered, **named)
    except Exception as error:
        if advice.numeric_library(function) and has_run_time_values([ordered, named]):
            raise advice.for_function(function) from None
        raise advice.for_helper(error) or error from None
    for container in [each for each, before in watched if has_changed(each, before)]:
        if id(container) in given:
            builder.effects += 1
            containers.refuse_change(container)
            if isinstance(container, list | dict):
                _carry_out(container, containers.depth(container))
        elif containers.is_frozen(container):  # It may be no more than the helper's own log or cache.
            warn(complaint(container))
    for each in within(result):
        if id(each) in reach.things:
            containers.note(each, -1)
    return result


def _reach(function: Any, ordered: Any, named: Any) -> Reach:
    """A library's function is not followed, but its name may say that it reads attributes, as `vars` does."""
    if function is getattr:
        return Reach(ordered[:1], ordered[1:2])
    name = getattr(function, "__name__", type(function).__name__)
    module = getattr(function, "__module__", None) or type(function).__module__
    names = [name, *_SPECIAL.get(name, ())] if is_library(module) else []
    return Reach([function, *ordered, *named.values()], names)


def _as_passed(function: Any, reach: Reach, arguments: Any) -> Any:
    """Hidden numbers act as Python's do, unless they are asked what they are or are kept for later."""
    keeps = (reach.stores or reach.adds) and not isinstance(function, type) and not _is_own_method(function)
    has_truths = any(each.dtype is u1 for each in hidden_in(arguments))
    return pinned(arguments) if reach.tells_types or keeps or has_truths else arguments


def _counters(before: dict[Hashable, Any], reach: Reach) -> list[Hashable]:
    """The numbers that the call itself moved on. They would never be the same twice."""
    now = _numbers(reach)
    return [key for key in before if key in now and fingerprint(before[key], []) != fingerprint(now[key], [])]


def _can_be_kept(result: Any, reach: Reach) -> bool:
    """Whether it holds only constants, and objects that were there before the call."""
    return result is not None and all(
        parts(each) is not None or is_constant(each) or id(each) in reach.things for each in within(result)
    )


def _followed(repeat: Repeat, reach: Reach, ignored: list[Hashable], given: list[Hidden], result: Any) -> Any:
    """The result, which is hidden if anything behind it keeps changing."""
    watcher, tables = compilation().watcher, changing_tables(reach)
    hidden = _watch(reach, True, [*ignored, *tables]) + given
    if not hidden and not tables:
        return result
    # Without this, a kernel that needs the result as a constant would not be tried again with constants.
    watcher.followed.update({("table", key): None for key in tables})
    repeat.begin([*(each.compute for each in hidden), *tables.values()], result)
    return watcher.follow(repeat, result)


def call(function: Any, /, *ordered: Any, **named: Any) -> Any:
    builder, arguments = compilation(), (ordered, named)
    reach = _reach(function, ordered, named)
    if passes := _passes_hidden_numbers(function, reach, arguments):
        given = _as_passed(function, reach, arguments)
    else:
        repeat = Repeat(function, ordered, named)
        given = _replaced(arguments, lambda each: each.compute())
    effects, before = builder.effects, _numbers(reach) if reach.stores else {}
    result = _run(function, given[0], given[1], reach)
    reach = _reach(function, ordered, named) if reach.stores else reach
    repeats = not passes and builder.effects == effects and _can_be_kept(result, reach)
    counters = _counters(before, reach) if before else []
    if repeats:
        return _followed(repeat, reach, counters, hidden_in(arguments), result)
    _watch(reach, False, counters)
    if not passes:
        lent = within((*ordered, *named.values()))
        if builder.effects != effects and any(type(x) in (list, dict) and hidden_in(x) for x in lent):
            raise KernelTypeError("this call was given a copy")  # The kernel is then compiled with constants.
        pinned(arguments)
        if builder.effects != effects or has_run_time_values(result):
            builder.watcher.emitting.add(builder.span)
    return result


def attribute(owner: Any, name: str) -> Any:
    """An attribute of a Python object, or `MISSING`.

    A property is read again at each call, unless it builds part of the kernel or a new object.
    """
    builder = compilation()
    found = inspect.getattr_static(owner, name, MISSING)
    if found is not MISSING and not is_computed(found):
        return builder.watcher.attribute(owner, name)
    effects, objects = builder.effects, list[Any]()
    seen = getattr(owner, name, MISSING)
    if builder.effects != effects:
        _watch(Reach([owner], [name]), may_hide=False)
        return seen
    form = fingerprint(seen, objects)
    if not objects or (
        not any(isinstance(each, Value) for each in objects)
        and form == fingerprint(getattr(owner, name, MISSING), [])
    ):
        return builder.watcher.attribute(owner, name)
    return call(getattr, owner, name)
