"""An array argument, as a kernel sees it."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import AbstractContextManager
from typing import Any

from snodes.errors import KernelIndexError
from snodes.frontend.compound import Type, assemble, leaves
from snodes.frontend.loops import Iterable, Iteration, ndrange
from snodes.frontend.matrix import is_sequence
from snodes.frontend.references import Element, as_index
from snodes.ir.statements import int32
from snodes.ir.types import DType, in_memory, u8
from snodes.ir.values import Scalar, Value, maximum, minimum
from snodes.layout.storage import Array, Column


def flat_key(key: Any) -> list[Any]:
    """The indices in `x[key]`, with vectors spread out."""
    if key is None:
        return []
    if type(key) is tuple and {*map(type, key)} == {int}:
        return list(key)
    return [x for part in key for x in flat_key(part)] if is_sequence(key) else [key]


class _Marked(Element):
    """An element that also notes, in another array, that it was written."""

    __slots__ = ("_marks",)

    def __init__(self, column: Column, marks: Column, indices: Sequence[Value], dtype: DType) -> None:
        super().__init__(column, indices, dtype)
        self._marks = marks

    def set(self, new: Scalar) -> None:
        super().set(new)
        self._marks.write(self._indices, 1)

    def modify(self, operator: str, operand: Scalar) -> Value:
        old = super().modify(operator, operand)
        self._marks.write(self._indices, 1)
        return old


class _Shape(tuple[int, ...]):
    """In Taichi's kernels an element's shape is a method, which gives a list."""

    def __call__(self) -> list[int]:
        return list(self)


class ArrayView(Iterable):
    def __init__(
        self, name: str, element: Type, rank: int, marks_writes: bool = False, clamps: bool = False
    ) -> None:
        self._element, self.dtype, self._clamps = element, leaves(element)[0], clamps
        self.array = Array(name, in_memory(self.dtype), rank, len(leaves(element)))
        self.shape, self.ndim = tuple(self.array.shape), rank
        self.element_shape = _Shape(getattr(element, "shape", ()))
        self.marks = Array(f"{name} written", u8, rank, len(leaves(element))) if marks_writes else None
        if self.marks:
            self.marks.extents = self.array.extents

    def __getitem__(self, key: Any) -> Any:
        indices = list(map(as_index, flat_key(key)))
        if len(indices) != self.ndim:
            raise KernelIndexError(f"this array takes {self.ndim} indices, not {len(indices)}")
        if self._clamps:
            indices = [
                maximum(minimum(x, size - 1), int32(0)) for x, size in zip(indices, self.shape, strict=True)
            ]
        if self.marks:
            pairs = zip(self.array.columns, self.marks.columns, strict=True)
            return assemble(self._element, (_Marked(*pair, indices, self.dtype) for pair in pairs))
        return assemble(
            self._element, (Element(column, indices, self.dtype) for column in self.array.columns)
        )

    def _iterate(self, parallel: bool) -> AbstractContextManager[Iteration]:
        return ndrange(*self.shape)._iterate(parallel)

    def _last(self) -> tuple[Value, Sequence[Any]] | None:
        return ndrange(*self.shape)._last()
