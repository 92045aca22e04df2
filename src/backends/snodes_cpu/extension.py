"""Fields as a Numba type. The type holds a layout's walks as LLVM text, which is linked and inlined."""

from __future__ import annotations

import functools
import hashlib
import math
import operator
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

import llvmlite.binding as llvm
import numba
import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils, errors, imputils
from numba.extending import (
    NativeValue,
    intrinsic,
    models,
    overload,
    overload_attribute,
    register_model,
    unbox,
)
from numba.np.unsafe.ndarray import to_fixed_tuple

from snodes.ir.nodes import Function, Parameter
from snodes.ir.types import DType
from snodes_cpu import gate
from snodes_cpu.printer import print_functions

_POINTER, _WORD, _FLAG, _VOID = ir.IntType(8).as_pointer(), ir.IntType(64), ir.IntType(1), ir.VoidType()
_overload = functools.partial(overload, strict=False)  # A lambda cannot repeat the annotations.
_gates: list[gate.Gate] = []


class Description(NamedTuple):
    prefix: str
    source: str
    dtype: str
    shape: tuple[int, ...] | None
    rank: int
    element_shape: tuple[int, ...]
    is_gated: bool
    """Whether one of its pools may move during a call."""


class FieldType(types.IterableType):  # type: ignore[misc]
    def __init__(self, about: Description) -> None:
        self.about, self.scalar = about, numba.from_dtype(np.dtype(about.dtype))
        self.element = functools.reduce(types.UniTuple, reversed(about.element_shape), self.scalar)
        self.index = types.UniTuple(types.int64, about.rank) if about.rank else types.Tuple(())
        super().__init__(f"field({self.element}, {about.rank}d, {about.prefix})")

    @property
    def iterator_type(self) -> CellsType:
        return CellsType(self)


class CellsType(types.SimpleIteratorType):  # type: ignore[misc]
    def __init__(self, field: FieldType) -> None:
        self.field = field
        super().__init__(f"cells({field})", types.int64 if field.about.rank == 1 else field.index)


def field_type(
    functions: Mapping[str, Function], slots: Sequence[Parameter], dtype: DType, *rest: Any
) -> FieldType:
    source = print_functions({f"@PREFIX.{name}": each for name, each in functions.items()}, slots)
    prefix = "snodes_" + hashlib.sha256(repr((source, dtype, rest)).encode()).hexdigest()[:24]
    return FieldType(Description(prefix, source.replace("@PREFIX", f"@{prefix}"), dtype.numpy.name, *rest))


def _model(kind: type, members: Callable[[Any], list[tuple[str, Any]]]) -> None:
    class Model(models.StructModel):  # type: ignore[misc]
        def __init__(self, manager: Any, given: Any) -> None:
            super().__init__(manager, given, members(given))

    register_model(kind)(Model)


_model(FieldType, lambda _: [("arguments", types.voidptr), ("gate", types.voidptr)])
_model(
    CellsType,
    lambda x: [("field", x.field), ("at", types.EphemeralPointer(types.int64)), ("end", types.int64)],
)


@functools.cache
def _library(codegen: Any, source: str) -> Any:
    library, module = codegen.create_library("snodes"), llvm.parse_assembly(source)
    module.triple, module.data_layout = llvm.get_process_triple(), str(codegen.target_data)
    library.add_llvm_module(module)
    library.finalize()
    return library


class _Field:
    """Emits the operations on one field."""

    def __init__(self, context: Any, builder: Any, kind: FieldType, value: Any) -> None:
        self._context, self._builder, self._kind, self._about = context, builder, kind, kind.about
        self._parts = cgutils.create_struct_proxy(kind)(context, builder, value)
        self._stored = context.get_data_type(kind.scalar)
        for source in (kind.about.source, *[gate.SOURCE] * kind.about.is_gated):
            context.active_code_library.add_linking_library(_library(context.codegen(), source))

    def _call(self, symbol: str, result: Any, *given: Any) -> Any:
        kind = ir.FunctionType(result, [x.type for x in given])
        return self._builder.call(cgutils.get_or_insert_function(self._builder.module, kind, symbol), given)

    def call(self, name: str, result: Any, *given: Any) -> Any:
        return self._call(f"{self._about.prefix}.{name}", result, self._parts.arguments, *given)

    @contextmanager
    def inside(self) -> Iterator[None]:
        count = self._about.is_gated and self._call("snodes_enter", _POINTER, self._parts.gate)
        yield
        if count:
            self._call("snodes_leave", _VOID, count)

    def _activate(self, number: int, index: Sequence[Any]) -> None:
        builder = self._builder
        again, done = builder.append_basic_block(), builder.append_basic_block()
        builder.branch(again)
        builder.position_at_end(again)
        with self.inside():
            is_active = self.call(f"is_active{number}", _FLAG, *index)
        with builder.if_then(builder.not_(is_active), likely=False):
            with self.inside():
                is_starved = self.call(f"activate{number}", _FLAG, *index)
                is_active = self.call(f"is_active{number}", _FLAG, *index)
            if self._about.is_gated:
                with (
                    builder.if_then(is_starved),
                    builder.if_then(self._call("snodes_grow", _FLAG, self._parts.gate)),
                ):
                    builder.branch(again)
            with builder.if_then(builder.not_(is_active)):
                self.call(f"report{number}", _VOID, *index)
        builder.branch(done)
        builder.position_at_end(done)

    def _joined(self, kind: Any, scalars: Iterator[Any]) -> Any:
        if kind == self._kind.scalar:
            return self._context.data_model_manager[kind].from_data(self._builder, next(scalars))
        return self._context.make_tuple(self._builder, kind, [self._joined(each, scalars) for each in kind])

    def _split(self, kind: Any, whole: Any) -> list[Any]:
        if not isinstance(kind, types.BaseTuple):
            scalar = self._context.cast(self._builder, whole, kind, self._kind.scalar)
            return [self._context.data_model_manager[self._kind.scalar].as_data(self._builder, scalar)]
        parts = zip(kind, cgutils.unpack_tuple(self._builder, whole), strict=True)
        return [x for part in parts for x in self._split(*part)]

    def get(self, index: Sequence[Any]) -> Any:
        with self.inside():
            found = [
                self.call(f"get{n}", self._stored, *index)
                for n in range(math.prod(self._about.element_shape))
            ]
        return self._joined(self._kind.element, iter(found))

    def write(self, name: str, index: Sequence[Any], kind: Any, new: Any) -> Any:
        """`add` gives the old element. One number stands for every entry."""
        scalars, old = self._split(kind, new), []
        for number, x in enumerate(scalars * (math.prod(self._about.element_shape) // len(scalars))):
            self._activate(number, index)
            with self.inside():
                old.append(self.call(f"{name}{number}", self._stored if name == "add" else _VOID, x, *index))
        return (
            self._joined(self._kind.element, iter(old)) if name == "add" else self._context.get_dummy_value()
        )


def _shape_of(kind: Any) -> tuple[int, ...] | None:
    if isinstance(kind, types.BaseTuple):
        inner = {_shape_of(each) for each in kind}
        return (len(kind), *shape) if len(inner) == 1 and (shape := inner.pop()) is not None else None
    return () if isinstance(kind, types.Integer | types.Float | types.Boolean) else None


def _operation(name: str) -> Any:
    """An intrinsic that takes a field, a tuple of indices, and a value or None."""

    def define(_: Any, field: FieldType, index: Any, new: Any) -> Any:
        rank, shape = field.about.rank, field.about.element_shape
        if len(index) != rank or not all(isinstance(x, types.Integer) for x in index):
            raise errors.TypingError(f"this field takes {rank} integer indices, not {index}")
        if name in ("store", "add") and _shape_of(new) not in ((), shape):
            raise errors.TypingError(f"an element of this field is {field.element}, not {new}")

        def generate(context: Any, builder: Any, signature: Any, given: Any) -> Any:
            pairs = zip(cgutils.unpack_tuple(builder, given[1]), index, strict=True)
            at, access = (
                [context.cast(builder, *pair, types.int64) for pair in pairs],
                _Field(context, builder, field, given[0]),
            )
            if name == "is_active":
                with access.inside():
                    return access.call("node_is_active", _FLAG, *at)
            return access.get(at) if name == "get" else access.write(name, at, new, given[2])

        return {"store": types.none, "is_active": types.boolean}.get(name, field.element)(
            field, index, new
        ), generate

    return intrinsic(define)


_get, _store, _add, _is_active = map(_operation, ("get", "store", "add", "is_active"))


def _as_tuple(given: Any, length: Any) -> Any:
    """A tuple for an array or a list, which must have this length. Anything else stays as it is."""


@_overload(_as_tuple, prefer_literal=True)  # type: ignore[untyped-decorator]
def _(given: Any, length: Any) -> Any:
    if not isinstance(given, types.List) and not (isinstance(given, types.Array) and given.ndim == 1):
        return lambda given, length: given
    count = length.literal_value

    def convert(given: Any, length: Any) -> Any:
        if len(given) != count:
            raise ValueError("this array or list has the wrong length for the field")
        return to_fixed_tuple(np.asarray(given), count)

    return convert


def _key(given: Any, rank: Any) -> Any:
    """The indices, as a tuple."""


@_overload(_key, prefer_literal=True)  # type: ignore[untyped-decorator]
def _(given: Any, rank: Any) -> Any:
    if isinstance(given, types.NoneType):
        return lambda given, rank: ()
    if isinstance(given, types.Number):
        return lambda given, rank: (given,)
    return lambda given, rank: _as_tuple(given, rank)


def _reader(operation: Any) -> Any:
    def choose(x: Any, index: Any) -> Any:
        if isinstance(x, FieldType):
            rank = x.about.rank
            return lambda x, index: operation(x, _key(index, rank), None)

    return choose


def _writer(operation: Any) -> Any:
    def choose(x: Any, index: Any, new: Any) -> Any:
        if isinstance(x, FieldType):
            rank, width = x.about.rank, math.prod(x.about.element_shape)
            return lambda x, index, new: operation(x, _key(index, rank), _as_tuple(new, width))

    return choose


_overload(operator.getitem)(_reader(_get))
_overload(operator.setitem)(_writer(_store))
overload_attribute(FieldType, "shape")(lambda x: (lambda shape: lambda x: shape)(x.about.shape))


@imputils.lower_builtin("getiter", FieldType)  # type: ignore[untyped-decorator]
def _(context: Any, builder: Any, signature: Any, given: Any) -> Any:
    """Blocks that are born during the loop are left out, so it ends."""
    access, cells = (
        _Field(context, builder, signature.args[0], given[0]),
        context.make_helper(builder, signature.return_type),
    )
    cells.field, cells.at = given[0], cgutils.alloca_once(builder, _WORD)
    builder.store(_WORD(0), cells.at)
    with access.inside():
        cells.end = access.call("end", _WORD)
    return cells._getvalue()


@imputils.lower_builtin("iternext", CellsType)  # type: ignore[untyped-decorator]
@imputils.iternext_impl(imputils.RefType.UNTRACKED)  # type: ignore[untyped-decorator]
def _(context: Any, builder: Any, signature: Any, given: Any, result: Any) -> None:
    kind, cells = signature.args[0].field, context.make_helper(builder, signature.args[0], given[0])
    access = _Field(context, builder, kind, cells.field)
    with access.inside():
        at = access.call("seek", _WORD, builder.load(cells.at), cells.end)
        is_found = builder.icmp_signed("<", at, cells.end)
        result.set_valid(is_found)
        with builder.if_then(is_found):
            builder.store(builder.add(at, _WORD(1)), cells.at)
            index = [access.call(f"index{axis}", _WORD, at) for axis in range(kind.about.rank)]
            result.yield_(index[0] if len(index) == 1 else context.make_tuple(builder, kind.index, index))


@imputils.lower_constant(FieldType)  # type: ignore[untyped-decorator]
def _(*_: Any) -> None:
    raise errors.TypingError("a Numba function reaches a field only through an argument, not as a global")


@unbox(FieldType)  # type: ignore[untyped-decorator]
def _(kind: FieldType, field: Any, boxing: Any) -> NativeValue:
    python, builder = boxing.pyapi, boxing.builder
    parts = boxing.context.make_helper(builder, kind)
    lent = python.call_method(field, "_lend")
    failed = cgutils.is_null(builder, lent)
    with builder.if_then(builder.not_(failed), likely=True):
        parts.arguments, parts.gate = (python.long_as_voidptr(python.tuple_getitem(lent, n)) for n in (0, 1))

    def give_back() -> None:
        """An error that the function's accesses recorded is raised in place of its result."""
        with builder.if_then(builder.not_(failed), likely=True):
            with python.err_push(keep_new=True):
                done = python.call_function_objargs(python.tuple_getitem(lent, 2), ())
                python.decref(lent)
                python.decref(done)
            with builder.if_then(cgutils.is_null(builder, done), likely=False):
                builder.ret(python.get_null_object())

    return NativeValue(parts._getvalue(), is_error=failed, cleanup=give_back)


def register(grow: Callable[[], bool], is_active: Any, atomic_add: Any) -> int:
    """Learns of what lies above the back end, and gives the gate's address."""
    if not _gates:
        _gates.append(gate.Gate(grow))
        _overload(is_active)(_reader(_is_active))
        _overload(atomic_add)(_writer(_add))
    return _gates[0].address
