"""Each kind of argument: what it specialises on, how the body sees it, and what a launch passes."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from typing import Any

import numpy as np

from snodes.errors import ArgumentError, CompilationError, Withholding
from snodes.frontend.arrays import ArrayView
from snodes.frontend.compound import MatrixType, Type, as_type, assemble, flatten, leaves
from snodes.frontend.matrix import Matrix
from snodes.frontend.scalars import is_real
from snodes.frontend.source import is_template
from snodes.frontend.watch import fingerprint
from snodes.ir.nodes import Parameter
from snodes.ir.small import ARRAY_TYPES, bf16, f16, from_numpy
from snodes.ir.statements import parameter
from snodes.ir.types import DType, Number, f32
from snodes.ir.values import NUMBERS
from snodes.layout.level import MOST_CELLS
from snodes.layout.storage import Array
from snodes.runtime.ndarray import Ndarray
from snodes.runtime.staging import Staged
from snodes.runtime.tensors import Shared, Tensor, borrow, is_tensor


class Packing:
    """What one call is given, and what must follow it."""

    __slots__ = ("afterwards", "arrays", "inputs", "staged", "written")

    def __init__(self, written: frozenset[Parameter]) -> None:
        self.written = written
        self.inputs: list[Number] = []
        self.afterwards: list[Callable[[], None]] = []
        self.arrays: list[tuple[Array, range]] = []
        """Each array argument, and its addresses."""
        self.staged: dict[Hashable, Staged] = {}


Packer = Callable[[Any, Packing], None]
Declared = tuple[Any, list[Parameter], Packer | None]
"""What the body gets, the parameters behind it, and what supplies them at each call."""


class Argument:
    """As it stands, a template."""

    specialises = True

    def __init__(self, name: str) -> None:
        self.name = name

    def key(self, given: Any, objects: list[Any]) -> Any:
        if isinstance(given, Shared):  # The usual case, and what `fingerprint` would come to at last.
            objects.append(given)
            return id(given)
        return fingerprint(given, objects)

    def declare(self, given: Any) -> Declared:
        return given, [], None


class ByValue(Argument):
    specialises = False

    def __init__(self, name: str, kind: Type) -> None:
        self.name, self._kind = name, kind

    def declare(self, given: Any) -> Declared:
        kind = self._kind
        slots = [Parameter(f"{self.name}{n or ''}", x.computed) for n, x in enumerate(leaves(kind))]

        def pack_compound(given: Any, call: Packing) -> None:
            if isinstance(kind, MatrixType) and isinstance(given, Matrix | list | tuple | np.ndarray):
                for x in np.asarray(given, object).flat:
                    self._checked(x, kind.dtype)
            try:
                call.inputs += flatten(kind, given)
            except CompilationError as error:
                raise ArgumentError(f"argument `{self.name}`: {error.message}") from None

        def pack_scalar(given: Any, call: Packing) -> None:
            assert isinstance(kind, DType)
            fits = type(given) is float and kind.is_float and -3e38 < given < 3e38
            fits = fits or (type(given) is int and kind.low <= given <= kind.high)
            call.inputs.append(given if fits and kind.computed is kind else kind(self._checked(given, kind)))

        return (
            assemble(kind, map(parameter, slots)),
            slots,
            pack_scalar if isinstance(kind, DType) else pack_compound,
        )

    def _checked(self, given: Any, dtype: DType) -> Any:
        number = given[()] if isinstance(given, np.ndarray) else given
        if not isinstance(number, NUMBERS) or (is_real(number) and not dtype.is_float):
            raise ArgumentError(f"argument `{self.name}` is an {dtype}, and cannot take {given!r}")
        if not dtype.is_float and not -(1 << dtype.bits - 1) <= int(number) < 1 << dtype.bits:
            raise ArgumentError(f"argument `{self.name}` is an {dtype}, which cannot hold {given}")
        return number


class NdarrayType(Withholding):
    """Annotates an argument that takes an `ndarray`, a NumPy array or a DLPack tensor, of any size.

    With `boundary="clamp"`, an index outside the array means the nearest one inside. With a scalar `dtype` or
    none, `element_dim=1` makes vectors of the last axis, and 2 matrices of the last two.
    """

    _row: int | None = None
    """The library's own arrays may promise their last size, which spares the checks along that axis."""

    def __init__(
        self,
        dtype: Any = None,
        ndim: int | None = None,
        element_dim: int | None = None,
        element_shape: tuple[int, ...] | None = None,
        field_dim: int | None = None,
        needs_grad: bool | None = None,
        boundary: str = "unsafe",
    ) -> None:
        if field_dim is not None:
            raise ArgumentError("`field_dim` is now called `ndim`")
        if boundary not in ("unsafe", "clamp"):
            raise ArgumentError(f'`boundary` must be "unsafe" or "clamp", not {boundary!r}')
        self.dtype, self.ndim, self.needs_grad, self.boundary = dtype, ndim, needs_grad, boundary
        self.element_shape = None if element_shape is None else tuple(element_shape)
        self.element_dim = element_dim if self.element_shape is None else len(self.element_shape)
        if self.element_dim not in (None, 0, 1, 2):
            raise ArgumentError(f"an element has 0, 1 or 2 axes, not {self.element_dim}")


class ByReference(Argument):
    def __init__(self, name: str, annotation: NdarrayType) -> None:
        self.name, self._rank, self._annotation = name, annotation.ndim, annotation
        self._element = None if annotation.dtype is None else as_type(annotation.dtype)

    def _opened(self, given: Any) -> Any:
        if isinstance(given, np.ndarray) and given.dtype.kind == "V" and from_numpy(given.dtype) is bf16:
            return given.view(bf16.numpy)
        try:
            return given if isinstance(given, Ndarray) or not is_tensor(given) else borrow(given)
        except ArgumentError as error:
            raise ArgumentError(f"argument `{self.name}`: {error}") from None

    def _describe(self, given: Any) -> tuple[DType, tuple[int, ...], tuple[int, ...]]:
        """The scalars' type, the array's shape and its elements'."""
        given = self._opened(given)
        if isinstance(given, Ndarray):
            dtype, shape, inner = given.dtype, given.shape + given.element_shape, given.element_shape
        elif isinstance(given, np.ndarray | Tensor) and (
            given.dtype.kind in "biuf" or given.dtype == bf16.numpy
        ):
            dtype, shape, inner = from_numpy(given.dtype) or f32, given.shape, ()
            dtype = (
                f32 if dtype is f16 else dtype
            )  # Unless the annotation says f16, sums are rounded only once.
        else:
            what = f"an array of {given.dtype}" if isinstance(given, np.ndarray) else type(given).__name__
            raise ArgumentError(
                f"argument `{self.name}` takes an ndarray, a tensor or a NumPy array of numbers, not {what}"
            )
        if self._element is not None:
            wanted, inner = leaves(self._element)[0], getattr(self._element, "shape", ())
            if isinstance(given, Ndarray) and wanted is not dtype:
                raise ArgumentError(f"argument `{self.name}` takes an ndarray of {wanted}, not of {dtype}")
            if wanted not in ARRAY_TYPES:
                raise ArgumentError(f"argument `{self.name}` is an array, and only a field can hold {wanted}")
            dtype = wanted
        if (axes := self._annotation.element_dim) and not isinstance(self._element, MatrixType):
            inner = self._annotation.element_shape or (1,) * (axes - len(shape)) + shape[-axes:]
        rank = len(shape) - len(inner)
        if rank < 0 or shape[rank:] != inner or self._rank not in (None, rank):
            needed = ", ".join(["..."] if self._rank is None else ["n"] * self._rank) + "".join(
                f", {n}" for n in inner
            )
            raise ArgumentError(f"argument `{self.name}` needs the shape ({needed}), not {shape}")
        assert self._annotation._row is None or self._annotation._row == shape[rank - 1]
        if max(shape, default=0) > MOST_CELLS:
            raise ArgumentError(f"argument `{self.name}` is longer than 2**31 - 1 along an axis")
        return dtype, shape[:rank], inner

    def key(self, given: Any, objects: list[Any]) -> Hashable:
        given = self._opened(given)
        dtype, shape, inner = self._describe(given)
        return dtype, len(shape), inner, _is_lossy(given, dtype)

    def declare(self, given: Any) -> Declared:
        given = self._opened(given)
        dtype, shape, inner = self._describe(given)
        element = MatrixType(inner[0], (*inner, None)[1], dtype) if inner else dtype
        view = ArrayView(
            self.name, element, len(shape), _is_lossy(given, dtype), self._annotation.boundary == "clamp"
        )
        if row := self._annotation._row:
            view.array.extents[-1].op.low = view.array.extents[-1].op.high = row
        data, marks, rank = view.array.data, view.marks, len(shape)

        def pack(given: Any, call: Packing) -> None:
            staged = None
            if isinstance(given, Ndarray):
                extents = (given.shape + given.element_shape)[:rank]
            else:
                given = self._opened(given)
                staged = self._stage(given, dtype, data in call.written, call)
                extents, given = given.shape[:rank], staged.memory
            call.arrays.append((view.array, addresses := _addresses(given)))
            call.inputs += (addresses.start, *extents)
            if marks:
                assert staged, "only an array that is converted has marks"
                call.inputs.append(_addresses(staged.marks()).start if marks.data in call.written else 0)

        return view, [data, *view.array.extents, *([marks.data] if marks else [])], pack

    def _stage(self, given: Any, dtype: DType, is_written: bool, call: Packing) -> Staged:
        """An array that is passed twice is staged once."""
        if is_written and not (given.is_writable if isinstance(given, Tensor) else given.flags.writeable):
            raise ArgumentError(f"the kernel writes to `{self.name}`, which is read-only or on another GPU")
        key = (_address_of(given), given.shape, given.strides, given.dtype, dtype)
        if (staged := call.staged.get(key)) is None:
            staged = call.staged[key] = Staged(self.name, given, dtype)
            call.afterwards.append(staged.finish)
        if is_written and not staged.is_written:
            staged.will_be_written()
        for other in call.staged.values():
            if other is not staged:
                staged.meet(other)
        return staged


def _is_lossy(given: Any, dtype: DType) -> bool:
    """If converting may change an entry, then a write can leave the copy as it was, and must still count."""
    if isinstance(given, Ndarray) or given.dtype == dtype.numpy:
        return False
    is_too_long = given.dtype.kind in "iu" and given.dtype.itemsize == 8 and dtype.is_float
    return (
        is_too_long
        or "V" in (given.dtype.kind, dtype.numpy.kind)
        or not np.can_cast(given.dtype, dtype.numpy)
    )


def _address_of(array: Any) -> int:
    return int(array.address if isinstance(array, Tensor) else array.ctypes.data)


def _addresses(array: Any) -> range:
    if isinstance(array, Ndarray):
        return range(start := array._address, start + array._nbytes)
    return range(start := _address_of(array), start + array.nbytes)


def argument(name: str, annotation: Any) -> Argument:
    if is_template(annotation):
        return Argument(name)
    annotation = NdarrayType() if annotation is NdarrayType else annotation
    return (
        ByReference(name, annotation)
        if isinstance(annotation, NdarrayType)
        else ByValue(name, as_type(annotation))
    )
