"""Clean copies of the array arguments that a kernel cannot use where they are, and the way back."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

from snodes.frontend.warn import warn
from snodes.ir.small import from_numpy, widened
from snodes.ir.types import DType, u8
from snodes.runtime.ndarray import Ndarray, clean
from snodes.runtime.session import session
from snodes.runtime.tensors import Tensor

_MOST_WORK = 10_000
"""After this many steps of NumPy's search for a shared byte, two arrays are taken to overlap."""


def _on_device(array: NDArray[Any], dtype: DType) -> Any:
    if session().backend.on_host and not session().tape:  # A tape needs a copy that Python cannot change.
        return array
    moved = Ndarray(dtype, array.shape)
    moved.from_numpy(array)
    return moved


def _on_host(array: Any) -> NDArray[Any]:
    return array._download() if isinstance(array, Ndarray) else array


def _addresses(given: Any) -> NDArray[Any]:
    """An array to compare addresses with, and not to read."""
    return given.view() if isinstance(given, Tensor) else given


def _repeats_entries(given: Any) -> bool:
    """Whether two indices may name the same memory, as in a broadcast array."""
    reach = given.dtype.itemsize
    for step, size in sorted(zip(map(abs, given.strides), given.shape, strict=True)):
        if size > 1 and step < reach:
            return 0 not in given.shape
        reach += step * (size - 1)
    return False


class Staged:
    """One array or tensor of one call, and the memory in which the kernel sees it."""

    __slots__ = ("_before", "_dtype", "_marks", "given", "is_copy", "is_written", "memory", "name")

    def __init__(self, name: str, given: Any, dtype: DType) -> None:
        self.name, self.given, self._dtype, self.is_written = name, given, dtype, False
        self._before: NDArray[Any] | None = None
        self._marks: Any = None
        if isinstance(given, Tensor) and given.is_packed and given.is_plain and given.dtype == dtype.numpy:
            self.memory, self.is_copy = given, False
            return
        self.memory = _on_device(clean(given, dtype), dtype)
        self.is_copy = self.memory is not given and (
            isinstance(self.memory, Ndarray) or not np.may_share_memory(self.memory, given)
        )

    def marks(self) -> Any:
        """A byte for each entry, which the kernel sets where it writes."""
        if self._marks is None:
            self._marks = _on_device(np.zeros(self.given.shape, np.uint8), u8)
        return self._marks

    def _remember(self) -> None:
        """Something else may write the original meanwhile, so only what changes in the copy will go back."""
        if self.is_copy and self.is_written and self._before is None:
            self._before = _on_host(self.memory).copy()

    def will_be_written(self) -> None:
        self.is_written = True
        if self.is_copy and _repeats_entries(self.given):
            warn(f"some entries of `{self.name}` are the same memory, but the kernel writes them one by one")
            self._remember()
        elif session().memory.loans or from_numpy(self.given.dtype) is not self._dtype:
            self._remember()  # It may be a view of a field, or hold more than its copy can.

    def meet(self, other: Staged) -> None:
        if (
            (self.is_copy or other.is_copy)
            and (self.is_written or other.is_written)
            and np.may_share_memory(_addresses(self.given), _addresses(other.given), _MOST_WORK)  # type: ignore[arg-type]
        ):
            warn(
                f"`{other.name}` and `{self.name}` overlap, and the kernel works on a copy of at least one, "
                "so neither sees what is written through the other; pass the whole array once"
            )
            self._remember()
            other._remember()

    def finish(self) -> None:
        given = self.given
        if self.is_copy and self.is_written:
            if isinstance(given, Tensor):
                with given.on_host(writes=True) as array:
                    self._copy_back(array)
            else:
                self._copy_back(given)
        if isinstance(given, Tensor):  # Its owner may use or free it on any stream once the call is over.
            session().queue.settle_if_needed()
            session().backend.wait()

    def _copy_back(self, given: NDArray[Any]) -> None:
        """Entries that the kernel left alone keep whatever they had."""
        is_alike = given.flags.c_contiguous and given.dtype == self._dtype.numpy
        if self._before is None and is_alike and isinstance(self.memory, Ndarray):
            session().download(self.memory._address, given)
            return
        result, bits = _on_host(self.memory), f"u{self._dtype.size}"
        if self._before is None:
            given[...] = result
            return
        if self._marks is None:
            written = result.view(bits) != self._before.view(bits)
        else:
            written = _on_host(self._marks) != 0
        theirs = from_numpy(given.dtype)
        converted = widened(result) if theirs is None else clean(result, theirs)
        np.copyto(given, converted, where=written, casting="unsafe")
        if given.dtype.kind in "biu" and (written & (clean(converted, self._dtype) != result)).any():
            warn(f"`{self.name}` is an array of {given.dtype}, which cannot hold what the kernel wrote")
