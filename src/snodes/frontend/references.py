"""Scalars that can be assigned to. Using one as a value reads it."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from snodes.errors import KernelSyntaxError, KernelTypeError, OutOfRangeError
from snodes.frontend.context import compilation, report
from snodes.frontend.races import Uses, check_store
from snodes.frontend.warn import is_our_own_widening, warn, warn_if_wrapped
from snodes.ir.builder import current
from snodes.ir.nodes import Op
from snodes.ir.small import Small
from snodes.ir.statements import Variable
from snodes.ir.types import DType, i32, i64
from snodes.ir.values import COMBINE, Scalar, Value, cast, like, value
from snodes.layout.actions import UpdateTogether
from snodes.layout.codecs import Sharer
from snodes.layout.packing import Meant, write_all
from snodes.layout.status import Hole, Message
from snodes.layout.storage import Place, Storage


class Reference(Value):
    __slots__ = ()

    def set(self, new: Scalar) -> None:
        raise NotImplementedError

    def modify(self, operator: str, operand: Scalar) -> Value:
        """Converts the operand to this type, combines atomically, and gives the old value."""
        raise NotImplementedError

    @property
    def local(self) -> Local | None:
        """The variable that this is, or one of those that it may be."""
        return None


def as_reference(target: Any) -> Reference:
    if not isinstance(target, Reference):
        raise KernelTypeError(
            "this cannot be assigned to: it is a constant, an argument of the kernel or a loop's index"
        )._also(KernelSyntaxError, RuntimeError)
    return target


def as_index(x: Any) -> Value:
    index = value(x)
    if index.dtype.is_float:
        raise KernelTypeError(f"an index must be an integer, not {index.dtype}")
    return cast(index, i32 if index.dtype.high <= i32.high else i64)


class Local(Variable, Reference):
    __slots__ = ("_shared", "_uses")

    def __init__(self, initial: Scalar) -> None:
        super().__init__(initial)
        self._shared = not current().in_parallel
        self._uses: Uses | None = None

    @classmethod
    def at_depth(cls, depth: int, dtype: DType) -> Local:
        local = cls.__new__(cls)
        local._op, local._shared, local._uses = current().variable_at(depth, dtype), False, None
        return local

    @property
    def local(self) -> Local:
        return self

    @property
    def is_contended(self) -> bool:
        """Whether other threads have this same variable here."""
        return self._shared and current().in_parallel

    def _note(self, use: str, stored: Op | None = None) -> None:
        if self.is_contended:
            loop = current().body[-1]
            if self._uses is None or self._uses.loop is not loop:
                self._uses = Uses(loop)
            self._uses.note(use, stored)

    @property
    def op(self) -> Op:
        self._note("get")
        return super().op

    def check_fit(self, new: Scalar) -> None:
        source = value(new, self.dtype)
        if source.dtype.is_float:
            loses = not self.dtype.is_float or source.dtype.bits > self.dtype.bits
        else:
            loses = not self.dtype.is_float and source.dtype.bits > self.dtype.bits
        if (
            loses
            and not is_our_own_widening()
            and (source.known is None or self.dtype.wrap(source.known) != source.known)
        ):
            warn(f"this local keeps its first type, {self.dtype}, so an {source.dtype} may lose precision")

    def converted(self, new: Scalar) -> Value:
        """To this type, with a warning if that may lose something."""
        if type(new) is int:
            warn_if_wrapped(new, self.dtype)
        else:
            self.check_fit(new)
        return cast(new, self.dtype)

    def set(self, new: Scalar) -> None:
        new = self.converted(new)
        self._note("set", new.op)
        super().set(new)

    def modify(self, operator: str, operand: Scalar) -> Value:
        operand = cast(operand, self.dtype)
        if self.is_contended:
            self._note(operator)
            return Value(current().emit("modify", self.dtype, (self._op, operand.op), operator))
        old = self.get()
        super().set(COMBINE[operator](old, operand))
        return old


def fitted(storage: Storage, new: Scalar) -> Value:
    """The value to store. Under `debug`, it is an error if a small type cannot hold it."""
    kind, x = storage.kind, cast(new, storage.dtype)
    if isinstance(kind, Small) and compilation().debug:
        given, fits = value(new, x.dtype), kind.fits(x)
        if kind.is_integer and given.dtype.is_integer:
            fits &= cast(x, given.dtype) == given
        elif kind.is_integer and given.dtype.is_float:
            fits &= abs(cast(x, given.dtype) - given) < 1
        shown = cast(given, i32) if given.dtype.kind == "bool" else given
        report(Message((Hole(shown.dtype), f" does not fit in {kind}"), OutOfRangeError), [shown], ~fits)
    return x


class Element(Reference):
    """A scalar of a field or of an array."""

    __slots__ = ("_dtype", "_indices", "_span", "_storage")

    def __init__(self, storage: Storage, indices: Sequence[Value], dtype: DType) -> None:
        self._storage, self._indices, self._dtype, self._span = (
            storage,
            indices,
            dtype.computed,
            current().span,
        )

    @property
    def dtype(self) -> DType:
        return self._dtype

    @property
    def op(self) -> Op:
        with compilation().at(self._span):
            if compilation().debug:
                inside = self._storage.contains(self._indices)
                current().once(
                    ("in range", inside.op), lambda: report(*self._storage.outside(self._indices), ~inside)
                )
            return cast(self._storage.read(self._indices), self._dtype).op

    def set(self, new: Scalar) -> None:
        with compilation().at(self._span):
            self._storage.write(self._indices, self._checked(new))

    def _checked(self, new: Scalar) -> Value:
        warn_if_wrapped(new, self._dtype)
        new = fitted(self._storage, new) if isinstance(self._storage.kind, Small) else cast(new, self._dtype)
        if self._span:
            check_store(self._storage, [x.op for x in self._indices], new.op)
        return new

    def modify(self, operator: str, operand: Scalar) -> Value:
        with compilation().at(self._span):
            operand = cast(operand, self._dtype)
            old = cast(self._storage.update(self._indices, operator, operand), self._dtype)
            if isinstance(self._storage.kind, Small) and compilation().debug:
                fitted(self._storage, COMBINE[operator](old, operand))
            return old


def set_all(stores: Sequence[tuple[Reference, Scalar]]) -> None:
    """One assignment. The scalars of an element that share a word go into it together."""
    packed: dict[tuple[Op, ...], list[tuple[Element, Place, Value]]] = {}
    for target, new in stores:
        if isinstance(target, Element) and isinstance(place := target._storage, Place) and place.packed_into:
            cell = tuple(x.op for x in target._indices)
            packed.setdefault(cell, []).append((target, place, target._checked(new)))
        else:
            target.set(new)
    for cell, found in packed.items():
        targets, places, values = zip(*found, strict=True)
        with compilation().at(targets[0]._span):
            write_all(places, list(map(Value, cell)), values)


def modify_together(targets: Sequence[Any], operator: str, operands: Sequence[Scalar]) -> list[Value] | None:
    """Gives the old values, or None unless they are a cell's floats that share one exponent."""
    places = [x._storage for x in targets if isinstance(x, Element) and isinstance(x._storage, Place)]
    sharers = [x.codec for x in places if isinstance(x.codec, Sharer)]
    if not len(targets) == len(set(sharers)) > 1 or operator not in ("add", "sub", "mul", "min", "max"):
        return None
    if (
        len({(x.group, *(i.op for i in target._indices)) for x, target in zip(sharers, targets, strict=True)})
        > 1
    ):
        return None
    given = [cast(x, place.dtype) for x, place in zip(operands, places, strict=True)]
    operator, given = ("add", [-x for x in given]) if operator == "sub" else (operator, given)
    action = UpdateTogether(places[0].level, places[0].shift, tuple(places), operator)
    word = action.request("change", sharers[0].wide, [*targets[0]._indices, *given])
    olds = [x.extract(word) for x in sharers]
    if current().differentiates:
        meant = (
            Meant(place).update(targets[0]._indices, operator, x)
            for place, x in zip(places, given, strict=True)
        )
        olds = list(map(like, olds, meant))
    for place, old, x in zip(places, olds, given, strict=True):
        fitted(place, COMBINE[operator](old, x))
    return olds
