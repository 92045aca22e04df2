"""Array arguments as a tape holds them: its own ndarrays, NumPy's arrays, and other libraries' tensors."""

from __future__ import annotations

import math
import sys
from collections.abc import Collection, Sequence
from typing import Any, NamedTuple

import numpy as np

from snodes.ad.footprints import Box, Span, Touch
from snodes.ad.snapshots import Store
from snodes.errors import GradientError
from snodes.fields.field import Field
from snodes.ir.small import from_numpy
from snodes.ir.types import DType, f32
from snodes.layout.buffers import Buffer
from snodes.layout.storage import Array
from snodes.runtime.arguments import Packing
from snodes.runtime.ndarray import Ndarray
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
        self._needs_grad = False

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
        self.written: set[int] = set()
        """The addresses of the tensors' storages that kernels have written."""
        self.takes_any_tensor = True
        """Otherwise it takes none that requires a gradient."""
        self._copied_back: list[Any] = []
        self._requirements: dict[int, bool] = {}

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
        if given.requires_grad and not self.takes_any_tensor:
            raise GradientError(
                "each tensor that requires a gradient must be an argument of the function itself"
            )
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
        if self._requirements.setdefault(storage.data_ptr(), given.requires_grad) != given.requires_grad:
            raise GradientError("a tape cannot tell a tensor from its `detach()`; `clone` one of them")
        whole = self._lent(given, dtype, storage.nbytes() // dtype.size, storage.data_ptr())
        return self.tensors.setdefault(id(given), Lent(given, dtype, given.shape, given.data_ptr(), whole))

    def held(self, array: Ndarray) -> Held:
        owner = array._whole if isinstance(array, Lent) and array._whole else array
        self.owners[owner] = None
        return Held(array, owner, (array._start() - owner._start()) // array.dtype.size)

    def refuse_constant(self, given: Any) -> None:
        """For something that is about to be copied through the host."""
        if is_torch(given) and given.is_floating_point():
            storage = self._storages.get(given.untyped_storage().data_ptr())
            if (
                given.requires_grad
                or (storage and storage._needs_grad)
                or (storage and storage._at in self.written)
            ):
                raise GradientError("this copy would lose the tensor's gradient; pass the tensor to a kernel")
        elif isinstance(given, Ndarray | Field) and not isinstance(given, Lent):
            raise GradientError("this copy would lose the gradient; use `copy_from`, or a kernel")

    def _check(self, name: str, address: int, given: Any, is_read: bool) -> None:
        memory = self._store.device.memory
        if any(memory.holds(lent, address) for lent in list(memory.loans)):
            raise GradientError(
                f"`{name}` is a view of a field or an ndarray, whose gradient a tape would lose; pass the "
                "ndarray itself, or the field as a `template()`"
            )
        if is_read and any(np.may_share_memory(given, each) for each in self._copied_back):
            raise GradientError(
                f"a kernel has written `{name}`, and a tape cannot follow an array that is copied for each "
                "call; use an `ndarray`"
            )

    def of_call(
        self, given: Sequence[Any], packing: Packing, read: Collection[Array] | None
    ) -> dict[Array, Held]:
        """`read` has the arrays that a user's kernel reads, and is None for the library's own."""
        known = {(x._start(), x._nbytes): self.held(x) for x in given if isinstance(x, Ndarray)}
        starts = {at.start for array, at in packing.arrays if array in (read or ())}
        for staged in packing.staged.values():
            if isinstance(memory := staged.memory, Tensor):
                dtype = from_numpy(memory.dtype) or f32
                whole = self._lent(memory, dtype, memory.nbytes // dtype.size, memory.address)
                held = self.held(Lent(memory, dtype, memory.shape, memory.address, whole))
            else:
                held = Held(memory, memory)
            known[held.array._start(), held.array._nbytes] = held
            if read is not None and held.array.dtype.is_float:
                view = staged.given.view()
                self._check(staged.name, view.ctypes.data, view, held.array._start() in starts)
                self._copied_back += [view] * (staged.is_written and staged.is_copy)
        for array, at in packing.arrays:
            if isinstance(owner := known[at.start, len(at)].owner, Lent):
                self._check(array.data.name, at.start, None, False)
                self.written |= {owner._at} if array.data in packing.written else set()
        if any(isinstance(each, Lent) for each in given):  # Their owners may use them on any stream.
            packing.afterwards += self._store.device.queue.settle_if_needed, self._store.device.backend.wait
        return {array: known[at.start, len(at)] for array, at in packing.arrays}
