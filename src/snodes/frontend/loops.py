"""What a kernel's `for` can run over."""

from __future__ import annotations

import functools
import itertools
import math
import operator
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager
from typing import Any, NamedTuple

from snodes.errors import ArgumentError, KernelSyntaxError, KernelTypeError, Withholding
from snodes.frontend.assignment import each_scalar
from snodes.frontend.context import compilation
from snodes.frontend.matrix import build, is_sequence
from snodes.frontend.references import as_index
from snodes.frontend.watch import Hidden
from snodes.ir.builder import current
from snodes.ir.fold import split_constant
from snodes.ir.statements import serial
from snodes.ir.types import i32, i64
from snodes.ir.values import Value, cast, constant, maximum, narrow, select, unify, value
from snodes.layout.domains import IndexBox


class Iteration(NamedTuple):
    values: Sequence[Any]
    loop: Value | None = None
    """What `break` leaves, or None in a parallel loop."""


class Iterable:
    """Something that a kernel loops over when it runs."""

    def _iterate(self, parallel: bool) -> AbstractContextManager[Iteration]:
        raise NotImplementedError

    def _last(self) -> tuple[Value, Sequence[Any]] | None:
        """Whether there is any turn, and the indices of the last. None if the turns have no order."""
        return None

    def __iter__(self) -> Iterator[Any]:
        raise KernelTypeError("only a kernel's plain `for` can loop over this")

    def __getstate__(self) -> Any:
        """Python's own way to copy would give a second owner of the same device memory."""
        raise ArgumentError(f"a {type(self).__name__} object cannot be pickled; make a new one")


def _bound(x: Any) -> Value:
    return as_index(cast(x, value(0).dtype) if value(x).dtype.is_float else x)


def _span(start: Value, stop: Value) -> Value:
    """How many integers there are from `start` to `stop`, in a type that holds the count."""
    if stop.op.high - start.op.low > start.dtype.high or stop.op.low - start.op.high < start.dtype.low:
        start, stop = cast(start, i64), cast(stop, i64)
    return maximum(stop - start, constant(start.dtype, 0))


def _index(start: Value, stop: Value, step: Value) -> Value:
    return narrow(start + cast(step, start.dtype), start.op.low, stop.op.high)


class ndrange(Iterable, Withholding):
    """Every tuple of indices in a box. Each side is a size or a pair `(start, stop)`."""

    def __init__(self, *sides: Any) -> None:
        self._sides = [tuple(side) if is_sequence(side) else (0, side) for side in sides]
        if any(len(side) != 2 for side in self._sides):
            raise KernelTypeError("each side of an `ndrange` is a size or a pair `(start, stop)`")._also(
                KernelSyntaxError
            )

    def __getstate__(self) -> Any:
        return self.__dict__

    def _ranges(self) -> list[range]:
        return [range(operator.index(start), operator.index(stop)) for start, stop in self._sides]

    def _limits(self) -> list[tuple[Value, Value]]:
        return [unify(_bound(start), _bound(stop)) for start, stop in self._sides]

    def __len__(self) -> int:
        return math.prod(map(len, self._ranges()))

    def __iter__(self) -> Iterator[Any]:
        return itertools.product(*self._ranges())

    @contextmanager
    def _iterate(self, parallel: bool) -> Iterator[Iteration]:
        sides = self._limits()
        if parallel:
            with IndexBox().parallel([_span(*side) for side in sides]) as steps:
                yield Iteration([_index(*side, step) for side, step in zip(sides, steps, strict=True)])
            return
        with ExitStack() as stack:
            indices = [stack.enter_context(serial(*side)) for side in sides or [(value(0), value(1))]]
            yield Iteration(indices[: len(sides)], indices[0])

    def _last(self) -> tuple[Value, Sequence[Any]] | None:
        sides = self._limits()
        has_turns = functools.reduce(operator.and_, [start < stop for start, stop in sides], value(True))
        return has_turns, [stop - 1 for _, stop in sides]


class Range(ndrange):
    """Python's `range`, whose limits and step may be known only when the kernel runs."""

    def __init__(self, *limits: Any) -> None:
        if not 1 <= len(limits) <= 3:
            raise KernelTypeError(f"`range` takes 1 to 3 arguments, not {len(limits)}")._also(
                KernelSyntaxError
            )
        super().__init__(limits[:2] if len(limits) > 1 else (0, limits[0]))
        self._step = limits[2] if len(limits) == 3 else 1
        if _bound(self._step).known == 0:
            raise KernelTypeError("the step of a `range` cannot be zero")

    def _ranges(self) -> list[range]:
        return [range(*map(operator.index, (*self._sides[0], self._step)))]

    def __iter__(self) -> Iterator[Any]:
        return iter(self._ranges()[0])

    def __getitem__(self, key: Any) -> Any:
        return self._ranges()[0][key]

    def _count(self) -> Value:
        (start, stop), step = self._limits()[0], _bound(self._step)
        distance = select(step < 0, _span(stop, start), _span(start, stop))
        return select(step == 0, 0, (distance - 1) // abs(step) + 1)

    def _after(self, turns: Value) -> Value:
        start, _ = self._limits()[0]
        return start + cast(turns, start.dtype) * cast(_bound(self._step), start.dtype)

    @contextmanager
    def _iterate(self, parallel: bool) -> Iterator[Iteration]:
        if _bound(self._step).known == 1:
            with super()._iterate(parallel) as iteration:
                yield iteration
            return
        with ndrange(self._count())._iterate(parallel) as ([turns], loop):
            yield Iteration([self._after(turns)], loop)

    def _last(self) -> tuple[Value, Sequence[Any]] | None:
        count = self._count()
        return count > 0, [self._after(count - 1)]


class grouped(Iterable):
    """The same loop, with its indices as one vector."""

    def __init__(self, x: Any) -> None:
        if not isinstance(x, Iterable):
            raise KernelTypeError(
                f"`grouped` takes a field, a node, an array or an `ndrange`, not {type(x).__name__}"
            )
        self._inner: Any = x

    def __getstate__(self) -> Any:
        return self.__dict__

    def __len__(self) -> int:
        return len(self._inner)

    def __iter__(self) -> Iterator[Any]:
        return (build((len(x),), x) if isinstance(x, tuple) else build((1,), [x]) for x in self._inner)

    @contextmanager
    def _iterate(self, parallel: bool) -> Iterator[Iteration]:
        with self._inner._iterate(parallel) as (indices, loop):
            yield Iteration([build((len(indices),), indices)], loop)

    def _last(self) -> tuple[Value, Sequence[Any]] | None:
        last = self._inner._last()
        return None if last is None else (last[0], [build((len(last[1]),), last[1])])


def _now(scalar: Any) -> Any:
    if isinstance(scalar, Hidden):
        return scalar.pin()
    if not isinstance(scalar, Value):
        return scalar
    if (known := scalar.known) is None:
        raise KernelTypeError("`static` needs a value that is known when the kernel is compiled")
    return known


def static(x: Any, *more: Any) -> Any:
    """Evaluates at compile time: an `if` keeps one branch, a `for` unrolls, and a name becomes an alias."""
    if more:
        return tuple(map(static, (x, *more)))
    return (
        each_scalar(lambda each: each.pin() if isinstance(each, Hidden) else each, x)
        if is_sequence(x)
        else _now(x)
    )


def loop_config(
    *,
    block_dim: int | None = None,
    serialize: bool = False,
    parallelize: int | None = None,
    block_dim_adaptive: bool = True,
    bit_vectorize: bool = False,
) -> None:
    """`serialize=True` or `parallelize=1` runs the next loop in order. The rest never changes a result."""
    if parallelize is not None and operator.index(parallelize) < 1:
        raise KernelSyntaxError("`parallelize` must be at least 1")
    compilation().serialize_next |= bool(serialize) or (
        parallelize is not None and operator.index(parallelize) == 1
    )


def block_local(*fields: Any) -> None:
    """Does nothing: the compiler finds block-relative accesses by itself."""


def assume_in_range(val: Any, base: Any, low: Any, high: Any) -> Any:
    """Gives `val`, and hints that `low <= val - base < high`. A wrong hint costs only time."""
    low, high = (x.known if isinstance(x, Value) else x for x in (low, high))
    is_computed = isinstance(val, Value) and split_constant(val.op)[0].code not in ("const", "index")
    is_range = isinstance(low, int) and isinstance(high, int) and low < high
    if not (is_computed and is_range and val.dtype is i32 and isinstance(base, Value | int)):
        return val
    return Value(current().pure("hint", i32, (val.op, cast(base, i32).op), range(low, high)))


def loop_unique(val: Any, covers: Any = None) -> Any:
    """Gives `val`. The hint is not needed, so it cannot be wrong."""
    return val
