"""Variables, control flow and memory, for code that is written directly in IR."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager

from snodes.ir.builder import Builder, current
from snodes.ir.nodes import Access, Function, Op, Parameter
from snodes.ir.optimisations import applies
from snodes.ir.types import DType, i32, pointer, u1, void
from snodes.ir.values import Scalar, Value, cast, constant, unify, value


class Variable(Value):
    """A scalar that can be set. Using it as a value reads it."""

    __slots__ = ()

    def __init__(self, initial: Scalar) -> None:
        first = value(initial).op
        super().__init__(current().emit("var", first.type, (first,)))

    @property
    def op(self) -> Op:
        return current().emit("get", self._op.type, (self._op,))

    def get(self) -> Value:
        """The value now, which later sets leave alone."""
        return Value(self.op)

    def set(self, new: Scalar) -> None:
        current().emit("set", void, (self._op, cast(new, self.dtype).op))


def when(condition: Scalar) -> AbstractContextManager[None]:
    builder = current()
    return builder.inside(builder.emit("if", void, (cast(condition, u1).op,)))


def otherwise() -> AbstractContextManager[None]:
    """The other branch of the `when` that has just ended."""
    builder = current()
    return builder.inside(builder.block[-1], 1)


@contextmanager
def _counted(code: str, *limits: Value) -> Iterator[Value]:
    builder = current()
    op = builder.emit(code, limits[0].dtype, tuple(limit.op for limit in limits))
    with builder.inside(op):
        yield Value(op)


def serial(start: Scalar, stop: Scalar) -> AbstractContextManager[Value]:
    return _counted("for", *unify(start, stop))


def groups(count: Scalar) -> AbstractContextManager[Value]:
    return _counted("groups", value(count))


def lanes(count: Scalar) -> AbstractContextManager[Value]:
    return _counted("lanes", cast(count, i32))


@contextmanager
def block(code: str) -> Iterator[Value]:
    """A `scope`, which runs once, or a `loop`, which runs until something leaves it."""
    builder = current()
    op = builder.emit(code)
    with builder.inside(op):
        yield Value(op)


def leave(target: Value) -> None:
    """Jumps to the end of an enclosing `block` or `serial`."""
    current().emit("exit", attr=target.op)


def barrier() -> None:
    current().emit("barrier")


def fence() -> None:
    current().emit("fence")


def on_any_thread(condition: Value) -> Value:
    return Value(current().emit("any", u1, (condition.op,)))


def parameter(source: Parameter) -> Value:
    return Value(source.op)


def scratch(size: int) -> Pointer:
    return Pointer(current().emit("scratch", pointer, attr=size))


def outline(types: Sequence[DType], build: Callable[..., Value | None]) -> Function:
    """A function whose body `build` emits, given one value for each type."""
    arguments = tuple(Op("argument", dtype) for dtype in types)
    with Builder() as builder:
        result = build(*map(Value, arguments))
        return Function(arguments, builder.body, None if result is None else result.op)


def call(function: Function, *arguments: Scalar) -> Value:
    args = tuple(cast(x, formal.type).op for x, formal in zip(arguments, function.arguments, strict=True))
    return Value(current().emit("call", function.result.type if function.result else void, args, function))


class Pointer:
    """An address. Its operations take a condition, and do nothing where that fails."""

    __slots__ = ("op",)

    def __init__(self, op: Op) -> None:
        self.op = op

    def __add__(self, size: int) -> Pointer:
        return Pointer(current().pure("advance", pointer, (self.op,), size))

    def at(self, index: Scalar, size: int) -> Pointer:
        """The address `index * size` bytes on."""
        return Pointer(current().pure("offset", pointer, (self.op, value(index).op), size))

    def _operands(self, where: Scalar, access: Access, *values: Value) -> tuple[tuple[Op, ...], Access]:
        base = self.op
        if base.code == "advance":
            base, access = base.args[0], access._replace(offset=base.attr)
        return (base, cast(where, u1).op, *(x.op for x in values)), access

    def load(
        self,
        dtype: DType,
        where: Scalar = True,
        *,
        region: object = None,
        movable: bool = False,
        coherent: bool = False,
    ) -> Value:
        """A `movable` load may be shared, and lifted out of its loops and past their guards.

        That takes two promises: the value is unchanging, and the address is valid wherever `where` holds.
        """
        args, access = self._operands(where, Access(region, coherent=coherent))
        if args[1].high == 0:
            return constant(dtype, 0)
        builder = current()
        return Value((builder.pure if movable else builder.emit)("load", dtype, args, access))

    def load_latch(self, dtype: DType) -> Value:
        """Of a word that changes only once in a launch, from zero.

        Coherent loads of one address wait for each other. So a thread that sees the change stores it again,
        which puts it in the cache of its own processor, where the next thread looks first.
        """
        if not applies("crowds"):
            return self.load(dtype, coherent=True)
        seen = Variable(self.load(dtype))
        with when(seen == 0):
            seen.set(self.load(dtype, coherent=True))
            self.store(seen.get(), seen != 0)
        return seen.get()

    def store(self, new: Value, where: Scalar = True, *, region: object = None) -> None:
        current().emit("store", void, *self._operands(where, Access(region), new))

    def atomic(
        self,
        operator: str,
        operand: Value,
        where: Scalar = True,
        *,
        region: object = None,
        unordered: bool = False,
        run: int = 0,
        crowded: bool = False,
    ) -> Value:
        crowded = applies("crowds", crowded)
        access = Access(region, operator=operator, unordered=unordered, run=run, crowded=crowded)
        return Value(current().emit("atomic", operand.dtype, *self._operands(where, access, operand)))

    def prefetch(self) -> None:
        current().emit("prefetch", void, (self.op,))

    def compare_and_swap(
        self,
        expected: Value,
        new: Value,
        where: Scalar = True,
        *,
        region: object = None,
        crowded: bool = False,
    ) -> Value:
        access = Access(region, crowded=applies("crowds", crowded))
        return Value(current().emit("cas", new.dtype, *self._operands(where, access, expected, new)))


def int32(number: Scalar) -> Value:
    return cast(number, i32)
