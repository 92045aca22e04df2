"""How a kernel talks to the host: halting, errors, printing, results, and locals that its tasks share.

    status  | halt | clock base | draw base | attention | wanting | error | warning | their values
    shared  | words in the log | shared cells                      (it follows the status in memory)
    log     | message, values | message, values | ...

A launch that meets an error, or finds no room, *halts* the device: it leaves its clock in `halt`, and every
later launch does nothing until the host has looked. `wanting` says that more room would help, and `attention`
that there is anything at all to look at. Only numbers cross. The text of a message stays on the host, so no
user's string enters generated code.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import ClassVar, NamedTuple

from snodes.errors import KernelTypeError, OutOfRangeError, RunError, Span
from snodes.ir.builder import current
from snodes.ir.nodes import Function, MessageBase, Parameter
from snodes.ir.statements import Pointer, call, int32, outline, parameter, when
from snodes.ir.types import DType, f64, i32, i64, u64
from snodes.ir.values import Scalar, Value, bit_cast, cast, constant
from snodes.layout.buffers import Buffer, round_up

HALT, CLOCK_BASE, DRAW_BASE, ATTENTION, WANTING, ERROR, WARNING, WARNING_VALUES = range(8)
ERROR_VALUES, MOST_ERROR_VALUES = WARNING_VALUES + 16, 63
STATUS_WORDS = round_up(ERROR_VALUES + MOST_ERROR_VALUES, 2)
"""Even, so that the shared cells are aligned for wide accesses."""
FIRST_CELL, SHARED_BYTES = 16, 1 << 16
LOG_WORDS = 1 << 22

STATUS, SHARED, LOG = Buffer("status"), Buffer("shared", lambda: SHARED_BYTES), Buffer("log")
FIRST_MESSAGE = Parameter("first_message", i32)
"""Where the running program's messages begin in the host's table."""
CLOCK, DRAW = Parameter("clock", i64), Parameter("draw", u64)


class Hole(NamedTuple):
    """Where a value goes in a message, and its format."""

    dtype: DType
    spec: str = ""


@dataclass(frozen=True)
class Message(MessageBase):
    """Text to print, or with `error` to raise. One that `warns` has at most 16 values."""

    parts: tuple[str | Hole, ...]
    error: type[RunError] | None = None
    span: Span | None = None
    warns: bool = False

    forgives_strays: ClassVar[bool] = False
    """Whether a write outside a field or an array, which is dropped either way, only warns."""

    def __repr__(self) -> str:
        return repr("".join(part if isinstance(part, str) else "{}" for part in self.parts))

    @property
    def prints(self) -> bool:
        return not (self.error or self.warns)

    @classmethod
    def at_index(cls, error: type[RunError], before: str, index: Sequence[Value], after: str = "") -> Message:
        holes = [part for x in index for part in (", ", Hole(x.dtype))][1:]
        return cls((before, "[", *holes, "]", after), error)

    def of_stray_write(self) -> Message:
        if not self.forgives_strays:
            return self
        return Message((*self.parts, ", so nothing was written there"), warns=True)


def word(which: int) -> Pointer:
    return STATUS.start + 8 * which


def clock() -> Value:
    """This launch's time. A replay's arguments never change, so it counts from a base on the device."""
    return parameter(CLOCK) + word(CLOCK_BASE).load(i64, movable=True)


def draw() -> Value:
    """Set from the seed, and different for each call that draws random numbers."""
    return parameter(DRAW) + word(DRAW_BASE).load(u64, movable=True)


def halted_earlier() -> Value:
    halt = word(HALT).load(i64, movable=True)
    return (halt != 0) & (halt != clock())


def is_wanting() -> Value:
    """Whether an earlier task has found no room. It may be slow to tell that this one has."""
    return word(WANTING).load(i64, movable=True) != 0


def _raise_flag(which: int) -> None:
    word(which).store(constant(i64, 1))


def _halt() -> None:
    """Only one launch can get here before the host looks, so all who do store the same."""
    word(HALT).store(clock())
    _raise_flag(ATTENTION)


def want_room() -> None:
    _halt()
    _raise_flag(WANTING)


def encode(x: Value) -> Value:
    """A value as one word."""
    return bit_cast(cast(x, f64), i64) if x.dtype.is_float else cast(x, i64)


def _is_first(which: int, number: Value) -> Value:
    """Puts one more than the message's number in this word, unless another is there."""
    own = cast(number + parameter(FIRST_MESSAGE), i64) + 1
    is_free = word(which).load_latch(i64) == 0
    return is_free & (word(which).compare_and_swap(constant(i64, 0), own, is_free) == 0)


def record_error(number: Value, words: Sequence[Value]) -> None:
    """Keeps the error if it is the first."""
    with when(_is_first(ERROR, number)):
        _halt()
        for position, x in enumerate(words):
            word(ERROR_VALUES + position).store(encode(x))


def record_warning(number: Value, words: Sequence[Value]) -> None:
    with when(_is_first(WARNING, number)):
        for position, x in enumerate(words[: ERROR_VALUES - WARNING_VALUES]):
            word(WARNING_VALUES + position).store(encode(x))
        _raise_flag(ATTENTION)


def _record_line(number: Value, words: Sequence[Value]) -> None:
    at = SHARED.start.atomic("add", constant(i64, 1 + len(words)))
    for position, x in enumerate([number + parameter(FIRST_MESSAGE), *words]):
        LOG.start.at(at + position, 8).store(encode(x), at + position < LOG_WORDS)
    _raise_flag(ATTENTION)


class Reporter:
    """Numbers the messages of one program, and emits the code that sends them."""

    def __init__(self, is_quiet: bool = False) -> None:
        self._is_quiet = is_quiet
        self.messages: dict[Message, int] = {}
        self._functions: dict[tuple[object, int], Function] = {}

    def number(self, message: Message) -> Value:
        located = replace(message, span=current().span)
        return int32(self.messages.setdefault(located, len(self.messages)))

    def report(self, message: Message, values: Sequence[Value]) -> None:
        if self._is_quiet and (message.warns or message.error is OutOfRangeError):
            return
        if message.error and len(values) > MOST_ERROR_VALUES:
            raise KernelTypeError(f"an error message can show at most {MOST_ERROR_VALUES} values")
        record = record_error if message.error else record_warning if message.warns else _record_line
        if (key := (record, len(values))) not in self._functions:
            self._functions[key] = outline([i32] + [i64] * len(values), lambda n, *words: record(n, words))
        call(self._functions[key], self.number(message), *map(encode, values))


class Workspace(Buffer):
    """A transient buffer that grows when a launch asks, and then loses its contents.

    The launch leaves the size that it wants just past the end, does nothing else, and is run again.
    """

    def __init__(self, name: str) -> None:
        super().__init__(name)
        self.size = Parameter(f"{name}.size", i64)
        self.size.op.low = 0

    def holds(self, size: Scalar) -> Value:
        return cast(size, i64) <= parameter(self.size)

    def ask_for(self, size: Scalar) -> None:
        with when(~self.holds(size)):
            self.start.at(parameter(self.size), 1).store(cast(size, i64))
            want_room()
