"""Structs, and the types of everything that is made of scalars."""

from __future__ import annotations

import copy
import inspect
import math
import typing
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import islice
from typing import Any, TypeAlias

from snodes.errors import ArgumentError, KernelTypeError, NotOfferedError, Withholding
from snodes.frontend import scalars
from snodes.frontend.declaring import Declaring
from snodes.frontend.keywords import synonyms
from snodes.frontend.matrix import KernelAttributeError, Matrix, Shape, build, checked_shape, is_sequence
from snodes.frontend.scalars import as_dtype
from snodes.ir.types import DType

Type: TypeAlias = "DType | Compound"


class Compound(Withholding):
    """A type whose values are several scalars. Calling it makes a value."""

    def field(self, shape: Any = None, *more: Any, **named: Any) -> Any:
        """A field of this type. The other arguments are those of `field`."""
        return Declaring.makers.field(self, shape, *more, **named)

    def ndarray(self, shape: Any) -> Any:
        """An array of this type."""
        return Declaring.makers.ndarray(self, shape)

    @synonyms(struct="whole", mat="whole", value="whole")
    def cast(self, whole: Any) -> Any:
        return convert(self, whole)

    filled_with_scalar = cast

    def to_string(self) -> str:
        return repr(self)

    def parts(self) -> Sequence[Type]:
        raise NotImplementedError

    def join(self, parts: list[Any]) -> Any:
        raise NotImplementedError

    def split(self, whole: Any) -> Sequence[Any]:
        """A value's parts, from anything that a user may write for one."""
        raise NotImplementedError


def as_type(annotation: Any) -> Type:
    if typing.get_origin(annotation) is typing.Annotated:
        annotation = annotation.__metadata__[0]
    if typing.get_origin(annotation) is tuple:
        annotation = typing.get_args(annotation)
    if isinstance(annotation, tuple | list):
        return TupleType(list(map(as_type, annotation)))
    return annotation if isinstance(annotation, Compound) else as_dtype(annotation)


def leaves(kind: Type) -> list[DType]:
    return [kind] if isinstance(kind, DType) else [leaf for part in kind.parts() for leaf in leaves(part)]


def retyped(kind: Type, change: Callable[[DType], DType] = lambda dtype: dtype.computed) -> Type:
    """The same structure with other scalars: by default, those that a kernel computes in."""
    if all(change(leaf) is leaf for leaf in leaves(kind)):
        return kind
    if isinstance(kind, DType):
        return change(kind)
    if isinstance(kind, MatrixType):
        return MatrixType(kind.n, (*kind.shape, None)[1], change(kind.dtype))
    assert isinstance(kind, StructType)
    return StructType({name: retyped(x, change) for name, x in kind.members.items()}, kind._blank._methods)


def assemble(kind: Type, source: Iterator[Any]) -> Any:
    """A value made of the next scalars."""
    if isinstance(kind, DType):
        return next(source)
    if type(kind) is MatrixType:
        return build(kind.shape, [*islice(source, kind.n * kind.m)])
    return kind.join([assemble(part, source) for part in kind.parts()])


def flatten(kind: Type, whole: Any) -> list[Any]:
    """The scalars of a value, converted to the type's."""
    if isinstance(kind, DType):
        return [scalars.cast(whole, kind)]
    return [
        x for part, each in zip(kind.parts(), kind.split(whole), strict=True) for x in flatten(part, each)
    ]


def convert(kind: Type, whole: Any) -> Any:
    return assemble(kind, iter(flatten(kind, whole)))


def _store_entry(kind: MatrixType, store: Callable[[int, Any], None], first: int, at: int, new: Any) -> None:
    store(first + at, scalars.cast(new, kind.dtype))


def write_through(kind: Type, whole: Any, store: Callable[[int, Any], None], first: int = 0) -> None:
    """Makes each later change to `whole` in Python call `store` with a scalar's position and value."""
    if isinstance(kind, DType):
        return
    if type(kind) is MatrixType:
        whole.__dict__["_on_change"] = partial(_store_entry, kind, store, first)
        return
    parts, starts = kind.parts(), [first]
    for part, each in zip(parts, kind.split(whole), strict=True):
        write_through(part, each, store, starts[-1])
        starts.append(starts[-1] + len(leaves(part)))

    def on_change(position: int, new: Any) -> Any:
        entries = flatten(parts[position], new)
        for at, x in enumerate(entries, starts[position]):
            store(at, x)
        stored = assemble(parts[position], iter(entries))
        write_through(parts[position], stored, store, starts[position])
        return stored

    whole.__dict__["_on_change"] = on_change


class TupleType(Compound):
    def __init__(self, members: Sequence[Type]) -> None:
        self._members = members

    def parts(self) -> Sequence[Type]:
        return self._members

    def join(self, parts: list[Any]) -> Any:
        return tuple(parts)

    def split(self, whole: Any) -> Sequence[Any]:
        if not is_sequence(whole) or len(whole) != len(self._members):
            raise KernelTypeError(f"expected a tuple of {len(self._members)} values")
        return list(whole)


class MatrixType(Compound):
    def __init__(self, n: int, m: int | None, dtype: Any) -> None:
        self.shape: Shape = checked_shape(n, m)
        self.n, self.m, self._dtype = self.shape[0], math.prod(self.shape[1:]), dtype
        as_dtype(dtype)

    @property
    def dtype(self) -> DType:
        """Looked up late, because `init` may change what `float` means."""
        return as_dtype(self._dtype)

    @property
    def ndim(self) -> int:
        return len(self.shape)

    def get_shape(self) -> Shape:
        return self.shape

    def __repr__(self) -> str:
        noun = "vector" if len(self.shape) == 1 else "matrix"
        return f"{noun}({', '.join(map(str, self.shape))}, {self.dtype})"

    def _contents(self) -> tuple[Any, ...]:
        return MatrixType, self.shape, self.dtype

    def parts(self) -> Sequence[Type]:
        return [self.dtype] * (self.n * self.m)

    def join(self, parts: list[Any]) -> Any:
        return build(self.shape, parts)

    def split(self, whole: Any) -> Sequence[Any]:
        if not is_sequence(whole):
            return [whole] * (self.n * self.m)
        matrix = whole if isinstance(whole, Matrix) else Matrix(whole, self.dtype)
        if matrix.shape != self.shape and (matrix.n, matrix.m) != (self.n, self.m):
            raise KernelTypeError(f"expected the shape {self.shape}, not {matrix.shape}")._also(
                AssertionError
            )
        return matrix.entries

    def __call__(self, *pieces: Any) -> Any:
        """From one scalar for every entry, or from any scalars, vectors and rows that add up."""
        if len(pieces) == 1 and not is_sequence(pieces[0]):
            return convert(self, pieces[0])
        entries = [
            x
            for piece in pieces
            for x in (Matrix(piece, self.dtype).entries if is_sequence(piece) else [piece])
        ]
        if len(entries) != self.n * self.m:
            raise KernelTypeError(f"a {self} takes {self.n * self.m} scalars, not {len(entries)}")
        return convert(self, build(self.shape, entries))


class Struct:
    """Named members, each a scalar, a vector, a matrix or a struct."""

    _members: dict[str, Any]
    _methods: dict[str, Any]
    _on_change: Callable[[int, Any], Any] | None = None
    """Where Python read this from a field, stores a member back, and gives the member as stored."""

    def __init__(self, members: dict[str, Any] | None = None, /, **named: Any) -> None:
        def member(x: Any) -> Any:
            return Struct(x) if isinstance(x, dict) else Matrix(x) if is_sequence(x) else x

        self.__dict__.update(
            _members={name: member(x) for name, x in ((members or {}) | named).items()}, _methods={}
        )

    def _with(self, members: Sequence[Any]) -> Struct:
        new = object.__new__(Struct)
        new.__dict__.update(_members=dict(zip(self._members, members, strict=True)), _methods=self._methods)
        return new

    def _contents(self) -> tuple[Any, ...]:
        return Struct, *self._members.items()

    def __getattr__(self, name: str) -> Any:
        if name in self.__dict__.get("_members", ()):
            return self._members[name]
        if name in self.__dict__.get("_methods", ()):
            return self._methods[name].__get__(self, Struct)
        if name in ("keys", "items", "entries", "methods"):  # Members of these names win.
            members = dict(self._members)
            return {"keys": list(members), "items": members.items(), "entries": members}.get(
                name, self._methods
            )
        raise AttributeError(f"this struct has no member {name!r}")

    def __setattr__(self, name: str, new: Any) -> None:
        if name not in self._members:
            raise KernelAttributeError(f"this struct has no member {name!r}")
        if isinstance(old := self._members[name], Matrix):
            old.fill(new)
            return
        self._members[name] = (
            self._on_change(list(self._members).index(name), new) if self._on_change else new
        )

    def __getitem__(self, name: str) -> Any:
        if name not in self._members and name not in self._methods:
            raise KernelAttributeError(f"this struct has no member {name!r}")._also(KeyError)
        return self.__getattr__(name)

    __setitem__ = __setattr__

    @staticmethod
    def field(members: dict[str, Any], shape: Any = None, *, methods: Any = None, **named: Any) -> Any:
        """A field of structs, from the type of each member. The other arguments are those of `field`."""
        return StructType(members, methods).field(shape, **named)

    def __copy__(self) -> Struct:
        """A copy has members of its own, and is no longer tied to a field."""
        return self._with([copy.copy(x) for x in self._members.values()])

    def __deepcopy__(self, memo: dict[int, Any]) -> Struct:
        return self._with([copy.deepcopy(x, memo) for x in self._members.values()])

    def __reduce__(self) -> tuple[Any, ...]:
        if self._methods:
            raise ArgumentError("a struct with methods cannot be pickled; pickle its `to_dict()`")
        return Struct, (self._members,)

    def to_dict(self, include_methods: bool = False, include_ndim: bool = False) -> dict[str, Any]:
        """The members by name, with lists for vectors and matrices."""
        if include_methods or include_ndim:
            raise NotOfferedError("snodes does not offer Taichi's internals, so this gives only the members")
        return {
            name: x.to_dict() if isinstance(x, Struct) else x.to_list() if isinstance(x, Matrix) else x
            for name, x in self._members.items()
        }

    def __repr__(self) -> str:
        return repr(self.to_dict())


class StructType(Compound):
    def __init__(
        self,
        members: dict[str, Any],
        methods: dict[str, Any] | None = None,
        defaults: dict[str, Any] | None = None,
    ) -> None:
        if not members:
            raise KernelTypeError("a struct needs at least one member")
        self.members = {name: as_type(kind) for name, kind in members.items()}
        self._blank = Struct(dict.fromkeys(members))
        self.methods, self.dtype = self._blank._methods, self
        self.methods.update(methods or {})
        self._defaults = dict.fromkeys(members, 0) | (defaults or {})

    def __repr__(self) -> str:
        return f"struct({', '.join(f'{name}={kind}' for name, kind in self.members.items())})"

    def parts(self) -> Sequence[Type]:
        return list(self.members.values())

    def join(self, parts: list[Any]) -> Any:
        return self._blank._with(parts)

    def split(self, whole: Any) -> Sequence[Any]:
        given = whole._members if isinstance(whole, Struct) else whole
        if not isinstance(given, dict):
            return [whole] * len(self.members)
        if given.keys() != self.members.keys():
            raise KernelTypeError(f"expected the members {list(self.members)}, not {list(given)}")
        return [given[name] for name in self.members]

    def __call__(self, *ordered: Any, **named: Any) -> Any:
        """Members that are left out have their defaults, or else are zero."""
        if len(ordered) > len(self.members):
            raise KernelTypeError(f"this struct has {len(self.members)} members, not {len(ordered)}")
        return convert(self, self._defaults | dict(zip(self.members, ordered, strict=False)) | named)


def dataclass(cls: type) -> Any:
    """Makes a struct type from a class's annotations. Its `func`s become the struct's methods.

    A member's default is what a call of the type gives it. A field's cells still start as its `background`.
    """
    members = inspect.get_annotations(cls, eval_str=True)
    defaults = {name: convert(as_type(members[name]), x) for name, x in vars(cls).items() if name in members}
    methods = {
        name: x for name, x in vars(cls).items() if hasattr(x, "__get__") and not name.startswith("__")
    }
    return StructType(members, methods, defaults)
