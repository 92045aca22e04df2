"""What a call means in a kernel, once its function and its arguments are known."""

from __future__ import annotations

import builtins
import math
from collections.abc import Callable
from types import BuiltinFunctionType, FunctionType, MethodType
from typing import Any

from snodes.errors import KernelTypeError
from snodes.frontend import advice, lookups, ops, plain, text
from snodes.frontend.assignment import holds_variables, load
from snodes.frontend.guards import MISSING
from snodes.frontend.loops import Range, static
from snodes.frontend.warn import warn_if_wrapped
from snodes.frontend.watch import Hidden, hidden_in, is_host
from snodes.ir.types import Defaults, DType, f64
from snodes.ir.values import Value

_BUILTINS: dict[Any, Callable[..., Any]] = ops.BUILTINS | {
    builtins.print: text.print_when_run,
    builtins.range: Range,
}
SHOWING = ("__str__", "__repr__")


def for_printing(thing: Any, spec: str = "") -> Any:
    """A hidden float prints the digits that a constant would."""
    if isinstance(thing, Hidden) and isinstance(thing.compute(), float):
        return text.Text(text.pieces(thing.ready_for(f64), spec or (".12f" if Defaults.real is f64 else "f")))
    return thing


def _is_builtin(function: Any) -> bool:
    return isinstance(function, BuiltinFunctionType | type) and function in _BUILTINS


def _is_plain(function: Any) -> bool:
    return not _is_builtin(function) and not plain.is_the_compilers(function)


def is_helper(function: Any) -> bool:
    """Whether it is plain, and written in Python."""
    return isinstance(function, FunctionType | MethodType) and _is_plain(function)


def lent(argument: Any) -> Any:
    """For a helper, which gets a list or a dict itself, so that it can add to it."""
    return argument if type(argument) in (list, dict) or not holds_variables(argument) else load(argument)


def call(function: Any, ordered: list[Any], named: dict[str, Any]) -> Any:
    if isinstance(function, DType):
        warn_if_wrapped(*ordered, function)  # type: ignore[call-arg]
        return ops.cast(*ordered, function)  # type: ignore[call-arg]
    if not callable(function):
        raise KernelTypeError("this is not a function")
    if _is_plain(function):
        return _call_python(function, ordered, named)
    if not isinstance(function, MethodType) and not hasattr(function, "takes_references"):
        plain.notice(*ordered, names=SHOWING if function is print else ())
    if function is print:
        ordered = list(map(for_printing, ordered))
    if function is range and len(ordered) == 3 and isinstance(ordered[2], Hidden) and ordered[2] == 0:
        ordered[2] = 0
    return (_BUILTINS[function] if _is_builtin(function) else function)(*ordered, **named)


def _call_python(function: Any, ordered: list[Any], named: dict[str, Any]) -> Any:
    if function is len and len(ordered) == 1 and type(ordered[0]) in (list, tuple, dict):
        return len(ordered[0])  # It reads no item, so none need be watched.
    if function is getattr:
        return load(found) if holds_variables(found := lookups.attribute_or(*ordered)) else found
    if function is hasattr:
        return lookups.attribute_or(*ordered, MISSING) is not MISSING
    is_maths = getattr(function, "__self__", None) is math
    if is_maths and any(isinstance(x, Value) and not is_host(x) for x in ordered):
        raise advice.for_function(function)
    result = plain.call(function, *ordered, **named)
    was_lent = any(type(x) in (list, dict) and holds_variables(x) for x in (*ordered, *named.values()))
    return load(result) if was_lent and is_helper(function) else result


def aliases(things: list[Any]) -> Any:
    """`name = static(...)` only names a thing, so its hidden numbers can stay hidden."""
    plain.notice(*things)
    found = [x if hidden_in(x) and not plain.has_run_time_values(x) else static(x) for x in things]
    return found[0] if len(found) == 1 else tuple(found)
