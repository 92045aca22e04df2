"""Strings with run-time values in them, for `print` and `assert`."""

from __future__ import annotations

import re
import string
from collections.abc import Iterable, Iterator
from typing import Any

from snodes.errors import KernelTypeError, RunError
from snodes.frontend.compound import Struct
from snodes.frontend.context import report
from snodes.frontend.matrix import Matrix
from snodes.ir.values import Scalar, Value, value
from snodes.layout.status import Hole, Message

_PERCENT = re.compile(r"%([-+ 0#]*\d*(?:\.\d+)?)l{0,2}([a-zA-Z%])")


class Text:
    def __init__(self, parts: Iterable[str | tuple[Value, str]]) -> None:
        self.parts = list(parts)

    def send(self, error: type[RunError] | None = None, where: Scalar = True) -> None:
        parts = tuple(x if isinstance(x, str) else Hole(x[0].dtype, x[1]) for x in self.parts)
        report(Message(parts, error), [x[0] for x in self.parts if not isinstance(x, str)], where)


def _listed(
    opening: str, items: Iterable[Iterable[Any]], closing: str, separator: str = ", "
) -> Iterator[Any]:
    yield opening
    for position, item in enumerate(items):
        yield from [separator] * (position > 0)
        yield from item
    yield closing


def pieces(thing: Any, spec: str = "") -> Iterator[str | tuple[Value, str]]:
    if isinstance(thing, Text):
        yield from thing.parts
    elif isinstance(thing, Value | float):
        scalar = Value(value(thing).op)
        spec = spec[:-1] + "d" if spec.endswith(("i", "u")) else spec
        if scalar.dtype.is_float and not spec:
            spec = "f" if scalar.dtype.bits == 32 else ".12f"
        try:
            format(scalar.dtype.wrap(0), spec)
        except ValueError:
            raise KernelTypeError(f"{spec!r} is not a format for an {scalar.dtype}") from None
        yield (scalar, spec) if isinstance(thing, Value) else format(thing, spec)
    elif isinstance(thing, Matrix | list | tuple):
        yield from _listed("[", (pieces(each, spec) for each in thing), "]")
    elif isinstance(thing, Struct):
        yield from _listed(
            "{", ([f"{name!r}: ", *pieces(x, spec)] for name, x in thing._members.items()), "}"
        )
    else:
        yield format(int(thing) if isinstance(thing, bool) else thing, spec)


def joined(parts: Iterable[Any]) -> Text | str:
    text = Text(parts)
    return "".join(text.parts) if all(isinstance(x, str) for x in text.parts) else text  # type: ignore[arg-type]


def percent(template: str, operands: Any) -> Text | str:
    remaining = list(operands) if isinstance(operands, tuple) else [operands]
    literal, *rest = _PERCENT.split(template)
    parts: list[Any] = [literal]
    for flags, letter, after in zip(rest[::3], rest[1::3], rest[2::3], strict=True):
        if letter != "%" and not remaining:
            raise KernelTypeError("this format string needs more values")
        spec = "" if letter in "sr" else flags.replace("-", "<") + letter
        parts += ["%", after] if letter == "%" else [*pieces(remaining.pop(0), spec), after]
    if remaining:
        raise KernelTypeError("this format string has too few places for its values")
    return joined(parts)


def formatted(template: str, /, *ordered: Any, **named: Any) -> Text | str:
    parts: list[Any] = []
    automatic = iter(range(len(ordered) + 1))
    for literal, name, spec, _ in string.Formatter().parse(template):
        parts.append(literal)
        if name is not None:
            parts += pieces(
                string.Formatter().get_field(name or str(next(automatic)), ordered, named)[0], spec or ""
            )
    return joined(parts)


def print_when_run(*things: Any, sep: str = " ", end: str = "\n", flush: bool = False) -> None:
    Text(_listed("", map(pieces, things), end, sep)).send()


def static_print(*things: Any, **options: Any) -> None:
    """Prints once, while the kernel is compiled."""
    print(*things, **options)


def static_assert(cond: Any, msg: str = "a static assertion failed") -> None:
    """Checks a constant while the kernel is compiled."""
    if not cond:
        raise AssertionError(msg)
