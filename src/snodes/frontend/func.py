"""Functions that kernels call."""

from __future__ import annotations

import functools
import sys
from collections.abc import Callable
from types import MethodType
from typing import Any, TypeVar

from snodes.errors import KernelSyntaxError
from snodes.frontend.assignment import declare, load
from snodes.frontend.compound import Compound, as_type, convert
from snodes.frontend.context import compilation
from snodes.frontend.holding import always
from snodes.frontend.keywords import synonyms
from snodes.frontend.matrix import elementwise
from snodes.frontend.scalars import as_dtype, cast
from snodes.frontend.source import Source, is_template
from snodes.frontend.statements import Interpreter
from snodes.frontend.subroutines import call_or_inline
from snodes.frontend.wholes import is_compound
from snodes.ir.builder import building
from snodes.ir.types import DType

T = TypeVar("T")


def _converted(annotation: Any, given: Any) -> Any:
    """An annotation that is not one of our types is only a note to the reader."""
    if isinstance(annotation, DType) or annotation is int or annotation is float:
        return elementwise(cast)(given, as_dtype(annotation))
    if isinstance(annotation, Compound):
        return convert(annotation, given)
    parts = annotation if isinstance(annotation, tuple) else getattr(annotation, "__args__", ())
    if (
        parts
        and isinstance(given, tuple)
        and all(isinstance(x, DType | Compound) or x in (int, float) for x in parts)
    ):
        return convert(as_type(parts), given)
    return given


class Func:
    takes_references = True

    def __init__(self, source: Source, runs_in_python: bool, is_shared: bool = False) -> None:
        self._source, self._runs_in_python, self._is_shared = source, runs_in_python, is_shared
        functools.update_wrapper(self, source.function)

    def __get__(self, instance: Any, owner: type | None = None) -> Any:
        return self if instance is None else MethodType(self, instance)

    def __call__(self, *ordered: Any, **named: Any) -> Any:
        source = self._source
        if not building():
            if self._runs_in_python:
                return source.function(*ordered, **named)
            raise KernelSyntaxError(
                f"`{source.name}` is a `func`, so only a kernel or another `func` can call it"
            )
        builder = compilation()
        builder.effects += 1
        names, copied = {}, []
        for position, (name, given) in enumerate(source.bind(ordered, named).items()):
            annotation = source.annotation(name)
            if given is source.signature.parameters[name].default and is_compound(given):
                given = builder.watcher.read(id(given), always(given))
            by_reference = is_template(annotation) or (position == 0 and source.owner and name == "self")
            names[name] = given if by_reference else _converted(annotation, load(given))
            copied += [name] * (not by_reference)

        call = (id(self), *(id(given) for name, given in names.items() if name not in copied))
        if call in builder.calls:
            raise KernelSyntaxError(
                f"`{source.name}` calls itself, which needs another `self` or template argument; use a loop"
            )

        def run(names: dict[str, Any]) -> Any:
            names = names | {name: declare(names[name]) for name in copied}
            compilation().calls.append(call)
            result = Interpreter(source, names).run(may_return_early=True)
            compilation().calls.pop()
            return result if result is None else _converted(source.annotation("return"), result)

        return call_or_inline(self, run, names, copied) if self._is_shared else run(names)


@synonyms(fn="function")
def func(function: Callable[..., Any], is_real_function: bool = False) -> Any:
    """Makes a function that kernels can call. Arguments are copied, except those marked `template()`."""
    return Func(Source(function, sys._getframe(2).f_locals), False, is_real_function)


@synonyms(fn="function")
def pyfunc(function: Callable[..., Any]) -> Any:
    """Makes a `func` that Python can call too."""
    return Func(Source(function, sys._getframe(2).f_locals), runs_in_python=True)


@synonyms(fn="function")
def real_func(function: Callable[..., Any]) -> Any:
    """A `func` whose calls share one copy of its code, where it is long and touches no memory."""
    return Func(Source(function, sys._getframe(2).f_locals), runs_in_python=False, is_shared=True)


def data_oriented(cls: T) -> T:
    """Marks a class with kernels among its methods. Any class may have them, so this changes nothing."""
    return cls
