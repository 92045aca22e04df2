"""Dense arrays in device memory, and the conversion of users' arrays to clean ones."""

from __future__ import annotations

import math
import operator
from collections.abc import Sequence
from functools import cached_property, partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from snodes.errors import (
    ArgumentError,
    GradientError,
    KernelIndexError,
    KernelTypeError,
    LayoutError,
    NotOfferedError,
    OutOfMemoryError,
    OutOfRangeError,
)
from snodes.frontend.arrays import flat_key
from snodes.frontend.compound import (
    MatrixType,
    Type,
    as_type,
    assemble,
    convert,
    flatten,
    leaves,
    retyped,
    write_through,
)
from snodes.frontend.context import compilation
from snodes.frontend.matrix import is_sequence
from snodes.frontend.warn import warn
from snodes.ir.builder import building
from snodes.ir.small import ARRAY_TYPES, Half, narrowed, widened
from snodes.ir.types import DType, Number, u16
from snodes.layout.buffers import Buffer
from snodes.layout.level import MOST_CELLS
from snodes.runtime import bulk
from snodes.runtime.device import Device
from snodes.runtime.direct import Scalars, Window, scalars_for, window
from snodes.runtime.session import LOCK, session
from snodes.runtime.tensors import Shared, Tensor, packed_strides, to_host
from snodes.runtime.trees import release_buffers, when_dropped


def clean(array: Any, dtype: DType) -> NDArray[Any]:
    """The same values, aligned and in C order. Conversion follows `cast`."""
    if type(array) is not np.ndarray and np.ma.is_masked(array):  # Importing `np.ma` takes a while.
        raise ArgumentError("this array has masked entries; choose their value with `.filled(...)`")
    if type(array) is not np.ndarray and Device.current and Device.current.tape:
        Device.current.tape.arrays.refuse_constant(array)
    array = to_host(array)
    try:
        source = np.asarray(array)
    except ValueError as error:
        raise ArgumentError(f"this is not an array: {error}") from None
    if source.dtype.kind == "V" and source.dtype == dtype.numpy:
        return np.require(source, requirements=["C", "A"])
    if (source := widened(source)).dtype.kind not in "biuf":
        raise ArgumentError(f"expected an array of real numbers, not of {source.dtype}")
    if isinstance(dtype, Half):
        return _as_halves(source, dtype)
    with np.errstate(all="ignore"):
        result = np.require(source, dtype.numpy, ["C", "A"])
        if source.dtype.kind == "f" and dtype.is_integer:
            wide = source.astype(np.float64)
            result[wide >= dtype.high], result[wide <= dtype.low], result[np.isnan(wide)] = (
                dtype.high,
                dtype.low,
                0,
            )
    return result


def _as_halves(source: NDArray[Any], dtype: Half) -> NDArray[Any]:
    result = narrowed(source, dtype)
    if session().options.debug and (lost := np.isinf(widened(result)) & np.isfinite(source)).any():
        raise OutOfRangeError(f"{source[lost].flat[0]} does not fit in {dtype}")
    return result


def array_type(given: Any) -> Type:
    element = as_type(given)
    if not isinstance(element, DType | MatrixType):
        raise LayoutError("an ndarray holds scalars, vectors or matrices")
    if leaves(element)[0] not in ARRAY_TYPES:
        raise LayoutError(f"only a field can hold {leaves(element)[0]}")
    return element


def sizes(shape: Any, least: int = 1) -> tuple[int, ...]:
    try:
        found = tuple(map(operator.index, shape if is_sequence(shape) else (shape,)))
    except TypeError:
        raise LayoutError(f"sizes must be integers, not {shape!r}")._also(TypeError) from None
    if not all(least <= size <= MOST_CELLS for size in found):
        raise LayoutError(f"each size must be from {least} to 2**31 - 1, so {shape!r} will not do")
    return found


def host_view(shared: Shared) -> NDArray[Any]:
    """For `np.array(x, copy=False)`, which must give the memory itself or raise a `ValueError`."""
    try:
        if not session().backend.on_host:
            raise BufferError("it is on a GPU")
        return np.from_dlpack(shared)
    except BufferError as error:
        raise ArgumentError(f"this cannot become a NumPy array without a copy: {error}") from None


class Ndarray(Shared):
    """A C-ordered array on the device. Kernels index it by name, or take it as a `types.ndarray()`."""

    _needs_grad = _was_passed_over = _is_derivative = False

    def __init__(self, dtype: Any, shape: Any) -> None:
        self._derivatives: dict[str, Ndarray] = {}
        self._element = array_type(dtype)
        self._computed = retyped(self._element)
        self.shape, self.dtype = sizes(shape, least=0), leaves(self._element)[0]
        self.element_shape: tuple[int, ...] = getattr(self._element, "shape", ())
        self._buffer, size = Buffer("ndarray"), math.prod(self.shape + self.element_shape) * self.dtype.size
        self._nbytes, self._buffer.is_short_lived = size, True
        with LOCK:
            if size > session().backend.total_memory:
                raise OutOfMemoryError(
                    f"an array of shape {self.shape} needs {size:,} bytes, more than the device has"
                )
            session().allocate(self._buffer, size)
        self.destroy = when_dropped(self, release_buffers, self._buffer)

    def __repr__(self) -> str:
        return f"<ndarray of {self._element}, shape {self.shape}>"

    def __getattr__(self, name: str) -> Any:
        if name in ("n", "m") and isinstance(self._element, MatrixType):
            return getattr(self._element, name)
        raise NotOfferedError.for_name("this ndarray", name)

    def _derivative(self, kind: str) -> Ndarray:
        if kind not in self._derivatives:
            self._derivatives[kind] = Ndarray(self._computed, self.shape)
            self._derivatives[kind]._is_derivative = True
        return self._derivatives[kind]

    @property
    def grad(self) -> Any:
        """Its gradient, as an ndarray. It is None for integers."""
        self._needs_grad = True
        if self._was_passed_over:
            raise GradientError(
                "the last tape took this ndarray for a constant. Declare it with `needs_grad=True`"
            )
        return self._derivative("grad") if self.dtype.is_float else None

    @property
    def dual(self) -> Any:
        """Its derivative in forward mode, likewise."""
        return self._derivative("dual") if self.dtype.is_float else None

    def _tape(self) -> Any:
        """The one that must see a change to it, if any."""
        return tape if (tape := session().tape) and tape.follows(self) else None

    @property
    def element_type(self) -> Type:
        """The type of its scalars, vectors or matrices."""
        return self._element

    def __setattr__(self, name: str, new: Any) -> None:
        if name in ("shape", "element_shape") and name in self.__dict__:
            if math.prod(new := sizes(new, least=0)) != math.prod(self.__dict__[name]):
                raise ArgumentError(f"an ndarray cannot change its size, so its `{name}` cannot be {new}")
            self.__dict__.pop("_window", None)
        elif not name.startswith("_") and "destroy" in self.__dict__ and name not in self.__dict__:
            warn(f"setting `{name}` on an ndarray changes none of its elements")
        self.__dict__[name] = new

    def __reduce__(self) -> tuple[Any, ...]:
        """Copies and pickles hold the values."""
        inner = self.element_shape
        element = MatrixType(inner[0], (*inner, None)[1], self.dtype) if inner else self.dtype
        return Ndarray, (element, self.shape), {"values": self.to_numpy()}

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.from_numpy(state["values"])

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> NDArray[Any]:
        return host_view(self) if copy is False else self.to_numpy()

    @property
    def _address(self) -> int:
        if building():
            raise KernelTypeError("a kernel reaches an ndarray only through an argument of `types.ndarray()`")
        return self._start()

    @property
    def _is_alive(self) -> bool:
        return self._buffer in session().memory.sizes

    def _start(self) -> int:
        if self._buffer not in (memory := session().memory).sizes:
            raise LayoutError("this ndarray was destroyed, by `destroy`, `reset` or `init`")
        return memory.address(self._buffer)

    def _as_tensor(self) -> tuple[Buffer, Tensor]:
        shape = self.shape + self.element_shape
        return self._buffer, Tensor(
            self._start(), self.dtype.numpy, shape, packed_strides(shape, self.dtype.size)
        )

    def to_numpy(self) -> NDArray[Any]:
        """A copy on the host. NumPy has no bf16, so that becomes f32."""
        return widened(self._download())

    def _download(self) -> NDArray[Any]:
        array = np.empty(self.shape + self.element_shape, self.dtype.numpy)
        with LOCK:
            session().download(self._address, array)
        return array

    def from_numpy(self, arr: Any) -> None:
        """Takes the values of an array or a tensor of the same shape."""
        array = clean(arr, self.dtype)
        if array.shape != self.shape + self.element_shape:
            raise ArgumentError(
                f"the array's shape is {array.shape}, but {self.shape + self.element_shape} is needed"
            )._also(AssertionError)
        with LOCK:
            if tape := self._tape():
                (source := Ndarray(self._element, self.shape)).from_numpy(array)
                return tape.assign(self, source)  # type: ignore[no-any-return]
            session().upload(self._address, array)

    def _scalars(self, element: Any) -> NDArray[Any]:
        scalars = np.array(flatten(self._computed, element), self.dtype.computed.numpy)
        return clean(scalars.reshape(self.element_shape), self.dtype)

    @cached_property
    def _raw(self) -> DType:
        """The type that single scalars move in."""
        return u16 if isinstance(self.dtype, Half) else self.dtype

    def _to_raw(self, scalars: Sequence[Number]) -> Sequence[Number]:
        return scalars if self._raw is self.dtype else clean(scalars, self.dtype).view(np.uint16).tolist()

    def fill(self, val: Any) -> None:
        """Sets every element."""
        if (element := self._scalars(val)).size > bulk.MOST_SCALARS:
            return self.from_numpy(np.broadcast_to(element, self.shape + self.element_shape))
        with LOCK:
            if tape := self._tape():
                return tape.assign(self, convert(self._computed, val))  # type: ignore[no-any-return]
            bulk.fill(session(), self, math.prod(self.shape), element)

    def copy_from(self, other: Ndarray) -> None:
        """Takes the values of an ndarray of the same shape."""
        if (tape := session().tape) and isinstance(other, Ndarray) and not self._is_derivative:
            if self._layout() != other._layout():
                raise GradientError("under a tape, an ndarray can copy only one of its own type and shape")
            return tape.assign(self, other)  # type: ignore[no-any-return]
        if not isinstance(other, Ndarray) or self._layout() != other._layout():
            return self.from_numpy(other.to_numpy())
        with LOCK:
            bulk.copy(session(), self, other)

    def _layout(self) -> tuple[DType, tuple[int, ...]]:
        return self.dtype, self.shape + self.element_shape

    @cached_property
    def _mover(self) -> Scalars:
        return Scalars(session(), self._buffer, [self._raw] * math.prod(self.element_shape))

    @cached_property
    def _window(self) -> Window | None:
        is_scalar = type(self._element) is DType and not self.element_shape
        return window(session(), *self._as_tensor()) if is_scalar else None

    def _locate(self, key: Any) -> range:
        """The addresses of an element's scalars."""
        start, shape, flat, size = self._address, self.shape, 0, self.dtype.size
        try:
            index = [*map(operator.index, key)] if type(key) is tuple else [operator.index(key)]
        except TypeError:
            index = [*map(operator.index, flat_key(key))]
        is_inside = len(index) == len(shape)
        for x, extent in zip(index, shape, strict=False):
            flat, is_inside = flat * extent + x, is_inside and 0 <= x < extent
        if not is_inside:
            error = OutOfRangeError(f"index {index} is outside an array of shape {shape}")
            raise error if len(index) == len(shape) else error._also(KernelIndexError)
        width = math.prod(self.element_shape) * size
        return range(start + flat * width, start + (flat + 1) * width, size)

    def __getitem__(self, key: Any) -> Any:
        if building() and (view_of := compilation().view_of):
            return view_of(self)[key]
        with LOCK:
            if not building() and self._window and (found := self._window.read(key)) is not None:
                return found
            addresses = self._locate(key)
            scalars = self._mover.read(addresses)
        if self._raw is not self.dtype:
            scalars = widened(np.array(scalars, np.uint16).view(self.dtype.numpy)).tolist()
        if isinstance(self._element, DType):
            return scalars[0]
        element = assemble(self._element, iter(scalars))
        write_through(self._computed, element, partial(self._set_scalar, key, addresses))
        return element

    def _set_scalar(self, key: Any, addresses: range, position: int, new: Any) -> None:
        with LOCK:
            self._start()
            if tape := self._tape():
                return tape.assign(self, new, flat_key(key), position)  # type: ignore[no-any-return]
            Scalars(session(), self._buffer, [self._raw]).write(
                [addresses[position]], self._to_raw([new]), bulk.Arrays(self)
            )

    def __setitem__(self, key: Any, new: Any) -> None:
        with LOCK:
            if not building() and self._window and self._window.write(key, new):
                return
            addresses = self._locate(key)
            if tape := self._tape():
                return tape.assign(self, convert(self._computed, new), flat_key(key))  # type: ignore[no-any-return]
            self._mover.write(addresses, self._to_raw(scalars_for(self._computed, new)), bulk.Arrays(self))


def ndarray(dtype: Any, shape: Any, needs_grad: bool = False) -> Ndarray:
    """A zeroed array on the device, of scalars, vectors or matrices."""
    (array := Ndarray(dtype, shape))._needs_grad = bool(needs_grad)
    return array
