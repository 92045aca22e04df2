"""Fields: scalars, vectors, matrices or structs, indexed as if they were dense arrays."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from copy import deepcopy
from functools import cached_property, partial
from typing import Any

import numpy as np

from snodes.errors import (
    ArgumentError,
    GradientError,
    KernelIndexError,
    KernelTypeError,
    LayoutError,
    NotOfferedError,
)
from snodes.extras import optional
from snodes.fields import coo, copying, reductions, transfer
from snodes.fields.access import Access, store
from snodes.fields.activity import is_active
from snodes.fields.derivatives import derivative
from snodes.fields.elements import Elements
from snodes.fields.lists import List
from snodes.fields.scopes import in_either_scope, python_indices
from snodes.frontend.arrays import flat_key
from snodes.frontend.assignment import assign, scalars_of
from snodes.frontend.compound import MatrixType, StructType, assemble, write_through
from snodes.frontend.context import compilation
from snodes.frontend.keywords import synonyms
from snodes.frontend.matrix import KernelAttributeError
from snodes.frontend.warn import warn
from snodes.interop import views
from snodes.interop.accessors import Accessor
from snodes.ir.builder import building
from snodes.layout.buffers import Buffer
from snodes.layout.kinds.dynamic import Dynamic
from snodes.runtime.ndarray import host_view
from snodes.runtime.session import LOCK, session, sync
from snodes.runtime.tensors import Shared, Tensor


def _frozen(key: Any) -> Any:
    """The same indices, which stay so if the caller changes its vector."""
    return key if type(key) is int else tuple(python_indices(flat_key(key)))


def _to_torch(field: Field, device: Any = None, keep_dims: bool = False) -> Any:
    torch = optional("torch", "torch", "")
    return transfer.by_member(field, lambda x: torch.from_numpy(x.to_numpy(keep_dims=keep_dims)).to(device))


def _from_torch(field: Field, arr: Any = None, *, array_dict: Any = None) -> None:
    def detached(x: Any) -> Any:
        return {name: detached(each) for name, each in x.items()} if isinstance(x, dict) else x.detach()

    field.from_numpy(detached(array_dict or arr))


# A struct's member wins over any of these.
_LIST_METHODS = ("append", "pop", "length", "deactivate")
_METHODS: dict[str, Callable[..., Any]] = {
    "to_torch": _to_torch,
    "from_torch": _from_torch,
    "bounds": reductions.bounds,
    **{name: partial(reductions.reduce, name) for name in ("sum", "min", "max")},
}
_OF_STRUCTS: dict[str, Callable[[Field, StructType], Any]] = {
    "keys": lambda _, kind: list(kind.members),
    "field_dict": lambda x, kind: {name: x._part(n) for n, name in enumerate(kind.members)},
    "get_member_field": lambda x, kind: lambda key: _OF_STRUCTS["field_dict"](x, kind)[key],
    "struct_methods": lambda _, kind: kind.methods,
    "name": lambda x, _: x._components[0].name,
}


class Field(Elements, Shared):
    """An array whose layout is a tree of nodes. Inactive cells read its `background`; writing activates.

    `sum()`, `min()` and `max()` cover the active cells, entry by entry, and `bounds()` gives their lowest and
    highest index. With no such cell, the last three give None.

    `grad` and `dual` are fields of its derivatives, or None if it has no floats.

    `to_torch(device)` and `from_torch(tensor)` copy to and from PyTorch. A struct field has its members as
    attributes, and their names as `keys`. A field that is one list has that list's methods.
    """

    def __repr__(self) -> str:
        placed = all(each.node for each in self._components)
        return f"<field of {self._declared}, {f'shape {self.shape}' if placed else 'unplaced'}>"

    def __str__(self) -> str:
        small = (
            self._components[0].node and self.shape is not None and np.prod(self.shape, dtype=float) <= 1e6
        )
        return str(self.to_numpy()) if small and not building() else repr(self)

    def parent(self, n: int = 1) -> Any:
        """The node that the field was placed in, or with a greater `n` one further up."""
        return self.snode.parent(n)

    def get_scalar_field(self, i: int = 0, j: int = 0) -> Field:
        """One entry of a vector or matrix field, as a field that can be placed apart."""
        if not isinstance(self._type, MatrixType) or not (0 <= i < self._type.n and 0 <= j < self._type.m):
            raise KernelIndexError(f"a field of {self._type} has no entry {i, j}")
        return self._part(i * self._type.m + j)

    def __getattr__(self, name: str) -> Any:
        kind = self.__dict__.get("_type")
        if isinstance(kind, StructType) and name in kind.members:
            return self._part(list(kind.members).index(name))
        if isinstance(kind, MatrixType) and name in ("n", "m", "ndim"):
            return len(kind.shape) if name == "ndim" else getattr(kind, name)
        if name == "background" and kind is not None:
            return assemble(kind, iter(self._backgrounds()))
        if name in _LIST_METHODS and kind is not None and self._is_one_list():
            return getattr(self[()], name)
        if name in ("grad", "dual") and kind is not None:
            return derivative(self, name)
        if name in _METHODS:
            return partial(_METHODS[name], self)
        if isinstance(kind, StructType) and name in _OF_STRUCTS:
            return _OF_STRUCTS[name](self, kind)
        raise NotOfferedError.for_name(f"a field of {kind}", name)

    def _is_one_list(self) -> bool:
        node = self._components[0].node
        return node is not None and isinstance(head := node._level.head, Dynamic) and not head.axes

    def __setattr__(self, name: str, new: Any) -> None:
        if not name.startswith("_") and name not in self.__dict__:
            is_member = isinstance(self._type, StructType) and name in self._type.members
            if is_member and not isinstance(new, Field):
                raise KernelAttributeError(
                    f"`{name}` is a field; change it with `.{name}.fill` or `.{name}.from_numpy`"
                )
            if not isinstance(getattr(type(self), name, None), property):
                warn(f"setting `{name}` on a field changes none of its cells")
        super().__setattr__(name, new)

    def __copy__(self) -> Field:
        """A field with the same layout and data, in a tree of its own."""
        return deepcopy(self, copying.only([each.place for each in self._components if each.node]))

    def __deepcopy__(self, memo: copying.Memo) -> Field:
        """The whole tree is copied, so that fields and nodes that are copied together still share one."""
        new = memo[id(self)] = Field(
            self._declared, [deepcopy(x, memo) for x in self._components], self._name
        )
        new.__dict__.update(deepcopy({name: x for name, x in vars(self).items() if name[0] != "_"}, memo))
        return new

    def __getstate__(self) -> Any:
        raise ArgumentError(
            "a field cannot be pickled; pickle its `to_numpy()` or `to_coo()`, or save a checkpoint"
        )

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Any:
        """As `to_numpy`, but a struct field gives a structured array, and `copy=False` a view."""
        if building():
            raise KernelTypeError("NumPy cannot take a field inside a kernel")
        return host_view(self) if copy is False else views.as_one_array(self.to_numpy(), len(self.shape))

    @cached_property
    def _accessor(self) -> Accessor:
        with LOCK:
            return Accessor(self._places(), self._type, self.shape, is_active)

    @property
    def _numba_type_(self) -> Any:
        return self._accessor.numba_type

    def _lend(self) -> Any:
        """Numba calls this as it passes the field to a function."""
        with LOCK:
            self._places()
            if session().tape:
                raise GradientError("a tape cannot follow what a Numba function does to a field")
            return self._accessor.enter()

    def _as_tensor(self) -> tuple[Buffer, Tensor]:
        if isinstance(self._type, StructType):
            raise BufferError("a struct field is not one array; share its members")
        buffer, tensor = views.as_tensor(self._places(), self.shape, transfer.element_shape(self))
        return buffer, tensor._replace(dtype=self.dtype.numpy)

    def _key(self, key: Any) -> list[Any]:
        indices, rank = flat_key(key), len(self._places()[0].shift)
        if len(indices) != rank:
            raise KernelIndexError(f"{self._name} takes {rank} indices, not {len(indices)}")._also(
                AssertionError
            )
        return indices

    @cached_property
    def _access(self) -> Access:
        return Access(self)

    def __getitem__(self, key: Any) -> Any:
        if building():
            return self._find(key)
        with LOCK:
            if (element := self._access.read(self, key)) is None:
                element = self._find(key)
        if type(element) not in (float, int, bool, List):
            write_through(self._type, element, partial(self._set_scalar, _frozen(key)))
        return element

    def _find(self, key: Any) -> Any:
        """An element or a list, in either scope."""
        indices, places = flat_key(key), self._places()
        head = places[0].level.head
        if isinstance(head, Dynamic) and len(indices) == len(head.axes):
            if any(place.level.head is not head for place in places):
                raise LayoutError(f"the components of {self._name} are in different lists")
            return List(head, indices, places[0].shift, self._routines, self._type, places)
        return in_either_scope(self._routines, "get", self._at, self._key(key), returns=self._type)

    def _set_scalar(self, indices: tuple[int, ...], position: int, new: Any) -> None:
        self._leaf(position)[indices] = new

    def __setitem__(self, key: Any, new: Any) -> None:
        if not building():
            with LOCK:
                if self._access.write(self, key, new):
                    return
        in_either_scope(self._routines, "set", partial(store, self), self._key(key), (self._type, new))
        if not (building() or session().recorder):
            sync()  # The index is out of range, and the error should come from this line.

    def __iter__(self) -> Iterator[Any]:
        raise KernelTypeError(
            "only a kernel's plain `for` can loop over a field; from Python, use `to_coo()`"
        )._also(NotImplementedError)

    def fill(self, val: Any) -> None:
        """Sets every active cell."""

        def body(_: Any, element: Any) -> None:
            scalars = scalars_of(element)
            for together in self._active_together():
                with self._leaf(together[0])._iterate(parallel=compilation().depth == 0) as (indices, _loop):
                    assign([self._leaf(n)._at(indices) for n in together], [scalars[n] for n in together])

        for each in () if building() else self._components:
            each.before_filling()
        in_either_scope(self._routines, "fill", body, [], (self._type, val))

    def copy_from(self, other: Field) -> None:
        """Takes the values of a field of the same shape."""
        transfer.copy(self, other)

    def to_numpy(self, dtype: Any = None, *, lo: Any = None, hi: Any = None, keep_dims: bool = False) -> Any:
        """The dense box, or its part from `lo` up to `hi`. A struct field gives a dict of arrays.

        With `keep_dims`, a vector is a matrix of one column.
        """
        if isinstance(dtype, bool):  # Taichi's vector fields take it first.
            dtype, keep_dims = None, dtype

        def box(field: Elements) -> Any:
            array = transfer.to_numpy(field, dtype, lo, hi)
            return array[..., None] if keep_dims and len(transfer.element_shape(field)) == 1 else array

        return transfer.by_member(self, box)

    @synonyms(array_dict="arr")
    def from_numpy(self, arr: Any, *, lo: Any = None) -> None:
        """Stores every value, and activates where it is not the background. With `lo`, a box from there."""
        transfer.from_numpy(self, arr, lo)

    def to_coo(self, *, device: bool = False) -> tuple[Any, Any]:
        """The active cells' indices in order, one row each, and their values. `device` gives `Ndarray`s."""
        return coo.to_coo(self, device)

    def from_coo(self, coords: Any, values: Any) -> None:
        """Activates these cells and stores their values."""
        coo.from_coo(self, coords, values)
