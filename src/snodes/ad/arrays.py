"""Array arguments as a tape holds them: its own ndarrays, NumPy's arrays, and other libraries' tensors."""

from __future__ import annotations

import math
import sys
import zlib
from collections.abc import Hashable, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from snodes.ad.footprints import Box, Span, Touch
from snodes.ad.snapshots import Store
from snodes.errors import GradientError
from snodes.ir.small import from_numpy
from snodes.ir.types import DType, f32
from snodes.layout.buffers import Buffer
from snodes.layout.storage import Array
from snodes.runtime.arguments import Packing
from snodes.runtime.ndarray import Ndarray
from snodes.runtime.staging import Staged
from snodes.runtime.tensors import Tensor, borrow


class Lent(Ndarray):
    """Another library's packed tensor, as an ndarray with no copy. `whole` is all of its storage."""

    def __init__(
        self, tensor: Any, dtype: DType, shape: Sequence[int], address: int, whole: Lent | None
    ) -> None:
        vars(self).update(tensor=tensor, dtype=dtype, shape=tuple(shape), element_shape=(), _whole=whole)
        self._element = self._computed = dtype
        self._buffer = whole._buffer if whole else Buffer("tensor")
        self._at, self._nbytes = address, math.prod(shape) * dtype.size
        self._derivatives: dict[str, Ndarray] = {}

    def _start(self) -> int:
        return self._at

    def _derivative(self, kind: str) -> Ndarray:
        """PyTorch owns it, and so can take it as it is."""
        if kind not in self._derivatives:
            if not is_torch(self.tensor):
                return super()._derivative(kind)
            torch, dtype = sys.modules["torch"], self.dtype.computed
            zeros = self.tensor.new_zeros(self.shape, dtype=torch.float32 if dtype is f32 else torch.float64)
            borrow(zeros)  # So that our stream waits for the zeros.
            self._derivatives[kind] = Lent(zeros, dtype, self.shape, zeros.data_ptr(), None)
        return self._derivatives[kind]


def is_torch(given: Any) -> bool:
    return "torch" in sys.modules and isinstance(given, sys.modules["torch"].Tensor)


class Held(NamedTuple):
    """`owner` has the derivatives, and `first` is the number of the array's first scalar among its own."""

    array: Ndarray
    owner: Ndarray
    first: int = 0

    def address(self, kind: str) -> int:
        return self.owner._derivative(kind)._start() + self.first * self.owner.dtype.computed.size

    def touch(self, rows: Box = (), rank: int = 0) -> Touch:
        array, start = self.array, self.first * self.array.dtype.size
        count = (array.shape + array.element_shape)[0] if rank else 1
        low, high = rows[0] if rank else (0, 0)
        start, stop = (
            start + min(max(x, 0), count) * (array._nbytes // max(count, 1)) for x in (low, high + 1)
        )
        return Touch(array._buffer, 1, ((start, stop - 1),), Span(array._buffer, start, stop))


class Arrays:
    """Those that one tape has seen."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self.owners: dict[Ndarray, None] = {}
        self.tensors: dict[int, Lent] = {}
        """PyTorch's, by their ids."""
        self._storages: dict[int, Lent] = {}
        self._written: dict[Hashable, tuple[Ndarray, int, Any]] = {}
        """For each NumPy array that a kernel wrote: the owner of its derivatives, and its checksum then."""

    def _lent(self, tensor: Any, dtype: DType, count: int, address: int) -> Lent:
        if address not in self._storages:
            whole = self._storages[address] = Lent(tensor, dtype, [count], address, None)
            self._store.lent[whole._buffer] = address, whole._nbytes
        if (whole := self._storages[address]).dtype is not dtype or whole.shape[0] < count:
            raise GradientError("a tape cannot follow two tensors of different types or sizes in one memory")
        return whole

    def argument(self, given: Any) -> Any:
        """A PyTorch tensor that can be used where it is becomes an ndarray."""
        if not is_torch(given):
            return given
        found = borrow(given)
        dtype = from_numpy(found.dtype)
        is_here = isinstance(found, Tensor) or (
            self._store.device.backend.on_host and given.device.type == "cpu"
        )
        if dtype is None or not (is_here and given.is_contiguous()) or not given.is_floating_point():
            if given.requires_grad:
                raise GradientError(
                    "a tensor that requires a gradient must be contiguous, and on the device in use"
                )
            return given
        storage = given.untyped_storage()
        whole = self._lent(given, dtype, storage.nbytes() // dtype.size, storage.data_ptr())
        return self.tensors.setdefault(id(given), Lent(given, dtype, given.shape, given.data_ptr(), whole))

    def held(self, array: Ndarray) -> Held:
        owner = array._whole if isinstance(array, Lent) and array._whole else array
        self.owners[owner] = None
        return Held(array, owner, (array._start() - owner._start()) // array.dtype.size)

    def of_call(self, given: Sequence[Any], packing: Packing, is_users: bool) -> dict[Array, Held]:
        known = {(x._start(), x._nbytes): self.held(x) for x in given if isinstance(x, Ndarray)}
        for key, staged in packing.staged.items():
            if isinstance(memory := staged.memory, Tensor):
                dtype = from_numpy(memory.dtype) or f32
                whole = self._lent(memory, dtype, memory.nbytes // dtype.size, memory.address)
                held = self.held(Lent(memory, dtype, memory.shape, memory.address, whole))
            else:
                held = self._copied(key, staged, packing) if is_users else Held(memory, memory)
            known[held.array._start(), held.array._nbytes] = held
        if any(isinstance(each, Lent) for each in given):  # Their owners may use them on any stream.
            packing.afterwards += self._store.device.queue.settle_if_needed, self._store.device.backend.wait
        return {array: known[at.start, len(at)] for array, at in packing.arrays}

    def _copied(self, key: Hashable, staged: Staged, packing: Packing) -> Held:
        """Each call has a copy of its own. They share derivatives while Python leaves the array alone."""
        own: Any = staged.memory
        owner, checksum, _ = self._written.get(key, (own, None, None))
        if owner is not own and checksum != _checksum(staged.given):
            owner = own
        if staged.is_written:
            packing.afterwards.append(partial(self._note_written, key, owner, staged.given))
        return Held(own, owner)

    def _note_written(self, key: Hashable, owner: Ndarray, array: Any) -> None:
        self._written[key] = owner, _checksum(array), array


def _checksum(array: Any) -> int:
    return zlib.crc32(np.ascontiguousarray(array).tobytes()) if isinstance(array, np.ndarray) else 0
