"""How a kernel talks to the host: errors, printing, results, and locals that its tasks share.

    status  | clock of the first error | its message | its values | words in the log | shared cells
    log     | message, values | message, values | ...

Only numbers cross. The text of a message stays on the host, so no user's string enters generated code.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from snodes.errors import KernelTypeError, RunError, Span
from snodes.ir.builder import current
from snodes.ir.nodes import Function, Parameter
from snodes.ir.statements import call, int32, outline, parameter, when
from snodes.ir.types import DType, f64, i32, i64
from snodes.ir.values import Value, bit_cast, cast, constant
from snodes.layout.pool import CLOCK, Buffer

MOST_ERROR_VALUES = 60
ERROR_CLOCK, ERROR_MESSAGE, LOG_LENGTH, ERROR_VALUES = 0, 8, 16, 32
SHARED = ERROR_VALUES + 8 * MOST_ERROR_VALUES
STATUS_BYTES = 1 << 16
LOG_WORDS = 1 << 22

STATUS = Buffer("status")
LOG = Buffer("log", transient=True)
FIRST_MESSAGE = Parameter("first_message", i32)
"""Where the running program's messages begin in the host's table."""


class Hole(NamedTuple):
    """Where a value goes in a message, and its format."""

    dtype: DType
    spec: str = ""


@dataclass(frozen=True)
class Message:
    """Text to print, or with `error` to raise."""

    parts: tuple[str | Hole, ...]
    error: type[RunError] | None = None
    span: Span | None = None

    def __repr__(self) -> str:
        return repr("".join(part if isinstance(part, str) else "{}" for part in self.parts))

    @classmethod
    def at_index(cls, error: type[RunError], before: str, index: Sequence[Value], after: str = "") -> Message:
        holes = [part for x in index for part in (", ", Hole(x.dtype))][1:]
        return cls((before, "[", *holes, "]", after), error)


def encode(x: Value) -> Value:
    """A value as one word."""
    return bit_cast(cast(x, f64), i64) if x.dtype.is_float else cast(x, i64)


def failed_earlier() -> Value:
    """Whether an earlier task has an error that the host has not collected."""
    clock = (STATUS.start + ERROR_CLOCK).load(i64, steady=True)
    return (clock != 0) & (clock != parameter(CLOCK))


def record_error(number: Value, words: Sequence[Value]) -> None:
    """Keeps the error if it is the first."""
    clock = STATUS.start + ERROR_CLOCK
    with when(clock.load(i64, coherent=True) == 0):  # noqa: SIM117
        with when(clock.compare_and_swap(constant(i64, 0), parameter(CLOCK)) == 0):
            (STATUS.start + ERROR_MESSAGE).store(cast(number + parameter(FIRST_MESSAGE), i64))
            for position, word in enumerate(words):
                (STATUS.start + (ERROR_VALUES + 8 * position)).store(encode(word))


def _record_line(number: Value, words: Sequence[Value]) -> None:
    size = 1 + len(words)
    at = (STATUS.start + LOG_LENGTH).atomic("add", constant(i64, size))
    for position, word in enumerate([number + parameter(FIRST_MESSAGE), *words]):
        LOG.start.at(at + position, 8).store(encode(word), at + position < LOG_WORDS)


class Reporter:
    """Numbers the messages of one program, and emits the code that sends them."""

    def __init__(self) -> None:
        self.messages: dict[Message, int] = {}
        self._functions: dict[tuple[bool, int], Function] = {}

    def number(self, message: Message) -> Value:
        located = replace(message, span=current().span)
        return int32(self.messages.setdefault(located, len(self.messages)))

    def report(self, message: Message, values: Sequence[Value]) -> None:
        key = (message.error is None, len(values))
        if message.error and len(values) > MOST_ERROR_VALUES:
            raise KernelTypeError(f"an error message can show at most {MOST_ERROR_VALUES} values")
        if key not in self._functions:
            record = record_error if message.error else _record_line
            self._functions[key] = outline([i32] + [i64] * len(values), lambda n, *words: record(n, words))
        call(self._functions[key], self.number(message), *map(encode, values))
