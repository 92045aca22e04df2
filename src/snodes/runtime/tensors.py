"""Shares memory with other libraries through DLPack.

All our work is on the device's default stream. A library that lends a tensor makes that stream wait for its
own, and the call ends only once the kernel has. While memory is lent to another stream, every call waits
for the whole device, before and after.
"""

from __future__ import annotations

import ctypes
import math
from collections.abc import Iterator
from contextlib import contextmanager
from types import SimpleNamespace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from snodes.errors import ArgumentError
from snodes.ir.small import bf16
from snodes.layout.buffers import Buffer
from snodes.runtime.backend import CUDA, HOST
from snodes.runtime.session import LOCK, session

_ON_HOST = (1, 3, 11)
"""DLPack's numbers for plain and for pinned memory."""
_KINDS = {0: ("i", (8, 16, 32, 64)), 1: ("u", (8, 16, 32, 64)), 2: ("f", (16, 32, 64)), 6: ("b", (8,))}
_BRAIN_FLOAT = 4
_DEFAULT_STREAMS = (None, -1, 0, 1)
_READ_ONLY, _COPIED = 1, 2

_name_of = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(("PyCapsule_GetName", ctypes.pythonapi))
_pointer_in = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


class _Header(ctypes.Structure):
    _fields_ = (
        ("data", ctypes.c_uint64),
        ("device", ctypes.c_int32 * 2),
        ("rank", ctypes.c_int32),
        ("code", ctypes.c_uint8),
        ("bits", ctypes.c_uint8),
        ("lanes", ctypes.c_uint16),
        ("shape", ctypes.POINTER(ctypes.c_int64)),
        ("strides", ctypes.POINTER(ctypes.c_int64)),
        ("offset", ctypes.c_uint64),
    )


def _open(capsule: Any) -> tuple[_Header, ctypes.c_uint64]:
    """A capsule's header and flags, in place. The capsule stays the owner."""
    name = _name_of(capsule)
    start = _pointer_in(capsule, name)
    if name == b"dltensor":
        return _Header.from_address(start), ctypes.c_uint64()
    if (major := ctypes.c_uint32.from_address(start).value) != 1:
        raise ArgumentError(f"this tensor is of DLPack {major}, and snodes knows only DLPack 1")
    return _Header.from_address(start + 32), ctypes.c_uint64.from_address(start + 24)


class Tensor(NamedTuple):
    """An array at an address. Strides are in bytes."""

    address: int
    dtype: np.dtype[Any]
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    is_writable: bool = True
    owner: object = None
    is_plain: bool = True
    """If not, kernels must work on a copy."""

    @property
    def is_packed(self) -> bool:
        packed = packed_strides(self.shape, self.dtype.itemsize)
        steps = zip(self.shape, self.strides, packed, strict=True)
        return self.address % self.dtype.itemsize == 0 and all(n < 2 or a == b for n, a, b in steps)

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize

    def view(self) -> NDArray[Any]:
        """It keeps the owner alive, and may be read only if the address is the host's."""
        if not self.address:
            return np.empty(self.shape, self.dtype)
        interface = {
            "version": 3,
            "data": (self.address, not self.is_writable),
            "typestr": self.dtype.str,
            "shape": self.shape,
            "strides": self.strides,
        }
        return np.asarray(SimpleNamespace(__array_interface__=interface, owner=self.owner)).view(self.dtype)

    @contextmanager
    def on_host(self, writes: bool = False) -> Iterator[NDArray[Any]]:
        """A copy of a device's tensor, with the gaps between its entries."""
        reaches = [(n - 1) * step for n, step in zip(self.shape, self.strides, strict=True)]
        before = -sum(x for x in reaches if x < 0)
        raw = np.empty(sum(map(abs, reaches)) + self.dtype.itemsize if self.nbytes else 0, np.uint8)
        with LOCK:
            session().download(self.address - before, raw)
            yield self._replace(address=raw.ctypes.data + before, owner=raw).view()
            if writes:
                session().upload(self.address - before, raw)


def packed_strides(shape: tuple[int, ...], size: int) -> tuple[int, ...]:
    return tuple(size * math.prod(shape[axis + 1 :]) for axis in range(len(shape)))


def is_tensor(given: Any) -> bool:
    return not isinstance(given, np.ndarray) and hasattr(type(given), "__dlpack__")


def _capsule(given: Any, **options: Any) -> Any:
    try:
        return given.__dlpack__(max_version=(1, 0), **options)
    except TypeError:  # This is how the protocol says that a library has only the first version.
        return given.__dlpack__(**options)


def _dtype_in(header: _Header) -> np.dtype[Any] | None:
    if (header.code, header.bits, header.lanes) == (_BRAIN_FLOAT, 16, 1):
        return bf16.numpy
    letter, widths = _KINDS.get(header.code, ("", ()))
    return np.dtype(f"{letter}{header.bits // 8}") if header.bits in widths and header.lanes == 1 else None


def _exported(array: NDArray[Any], **version: Any) -> Any:
    if array.dtype != bf16.numpy:
        return array.__dlpack__(**version)
    _open(capsule := array.view(np.uint16).__dlpack__(**version))[0].code = _BRAIN_FLOAT
    return capsule


def borrow(given: Any) -> Tensor | NDArray[Any]:
    """A `Tensor` if it is on the GPU in use. Otherwise a NumPy view, or from another GPU a read-only copy."""
    given = given.detach() if getattr(given, "requires_grad", False) else given
    try:
        device = tuple(map(int, given.__dlpack_device__()))
        is_ours = device[0] not in _ON_HOST and device == session().backend.device
        if is_ours:
            capsule = _capsule(given, stream=int(device[0] == CUDA))
        else:
            capsule = _capsule(given) if device[0] in _ON_HOST else _capsule(given, dl_device=HOST, copy=True)
    except (BufferError, RuntimeError, TypeError, ValueError) as error:
        raise ArgumentError(f"this {type(given).__name__} cannot be shared: {error}") from None
    header, flags = _open(capsule)
    if (dtype := _dtype_in(header)) is None:
        raise ArgumentError(f"snodes has no type for {getattr(given, 'dtype', 'this tensor')}; convert it")
    shape = tuple(header.shape[: header.rank])
    strides = packed_strides(shape, 1) if not header.strides else header.strides[: header.rank]
    is_frozen = type(given).__module__.startswith("jax")  # Its arrays are immutable, but it does not say so.
    is_writable = (is_ours or device[0] in _ON_HOST) and not (
        is_frozen or flags.value & (_READ_ONLY | _COPIED)
    )
    in_bytes = tuple(step * dtype.itemsize for step in strides)
    tensor = Tensor(header.data + header.offset, dtype, shape, in_bytes, is_writable, capsule)
    if is_ours and tensor.nbytes:
        tensor = tensor._replace(is_plain=session().backend.is_plain(tensor.address))
    return tensor if is_ours else tensor.view()


def to_host(given: Any) -> Any:
    """A tensor's values as a NumPy array. Anything else stays as it is."""
    found = borrow(given) if is_tensor(given) else given
    if isinstance(found, Tensor):
        with found.on_host() as array:
            return array
    return found


class Shared:
    """What other libraries can view through DLPack, with no copy."""

    def _as_tensor(self) -> tuple[Buffer, Tensor]:
        raise NotImplementedError

    def __dlpack_device__(self) -> tuple[int, int]:
        return session().backend.device

    def __dlpack__(
        self, *, stream: Any = None, dl_device: Any = None, copy: bool | None = None, **version: Any
    ) -> Any:
        version = {name: x for name, x in version.items() if x is not None}
        with LOCK:
            here, (buffer, tensor) = session(), self._as_tensor()
            device = here.backend.device if dl_device is None else tuple(map(int, dl_device))
            if device not in (here.backend.device, HOST) or (device != here.backend.device and copy is False):
                raise BufferError(f"this is on the device {here.backend.device}, not on {device}")
            here.sync()
            if copy or device != here.backend.device:
                with tensor.on_host() as array:
                    array = array.copy()
                if device == HOST:
                    _open(capsule := _exported(array, **version))[1].value |= _COPIED
                    return capsule
                buffer = Buffer("copy")
                here.allocate(buffer, array.nbytes)
                here.upload(here.memory.address(buffer), array)
                tensor, copy = (
                    tensor._replace(address=here.memory.address(buffer), strides=array.strides),
                    True,
                )
            loan = here.memory.lend(buffer, to_other_stream=stream not in _DEFAULT_STREAMS)
            if copy:
                here.memory.release(buffer)
            here.memory.wait_for_borrowers()
        capsule = _exported(tensor._replace(owner=loan).view(), **version)
        header, flags = _open(capsule)
        header.device[:] = device
        flags.value |= _COPIED * bool(copy)
        return capsule
