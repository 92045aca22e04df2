"""Vectors and matrices: containers of Python numbers, IR values or references."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from snodes.errors import ArgumentError, KernelIndexError, KernelTypeError, NotOfferedError
from snodes.frontend import scalars
from snodes.frontend.choices import chosen
from snodes.frontend.declaring import Declaring
from snodes.frontend.keywords import synonyms
from snodes.frontend.references import as_index, as_reference
from snodes.frontend.scalars import BINARY, Function, add, as_dtype, mul, sub, total
from snodes.frontend.warn import warn
from snodes.ir.builder import building
from snodes.ir.values import Value

Shape = tuple[int, ...]
MOST_ENTRIES = 4096
_SWIZZLES = ("xyzw", "rgba", "stpq")


def is_sequence(thing: Any) -> bool:
    return isinstance(thing, list | tuple | Matrix) or (isinstance(thing, np.ndarray) and thing.ndim > 0)


def is_swizzle(name: str) -> bool:
    """Whether it spells entries of a long enough vector, as `xy` does."""
    return len(name) <= 4 and any(set(name) <= set(letters) for letters in _SWIZZLES)


def checked_shape(*sizes: Any) -> Shape:
    shape = tuple(operator.index(size) for size in sizes if size is not None)
    if min(shape) < 1 or math.prod(shape) > MOST_ENTRIES:
        raise KernelTypeError(
            f"a vector or a matrix has from 1 to {MOST_ENTRIES} entries, so {shape} is no shape"
        )
    return shape


def build(shape: Shape, entries: Sequence[Any]) -> Matrix:
    matrix = object.__new__(Vector if len(shape) == 1 else Matrix)
    matrix.__dict__.update(shape=shape, entries=list(entries))
    return matrix


def elementwise(function: Function) -> Function:
    """Lifts a function of scalars to matrices of one shape, among which scalars are repeated."""

    def lifted(*operands: Any) -> Any:
        if not any(map(is_sequence, operands)):
            return function(*operands)
        operands = tuple(Matrix(x) if is_sequence(x) and not isinstance(x, Matrix) else x for x in operands)
        shapes = list(dict.fromkeys(x.shape for x in operands if isinstance(x, Matrix)))
        if len(shapes) > 1:
            raise KernelTypeError(f"the shapes {shapes[0]} and {shapes[1]} do not match")._also(ValueError)
        columns = [x.entries if isinstance(x, Matrix) else [x] * math.prod(shapes[0]) for x in operands]
        return build(shapes[0], list(map(function, *columns)))

    return lifted


def _operators(name: str) -> tuple[Function, Function]:
    lifted = elementwise(BINARY[name])
    return lifted, lambda a, b: lifted(b, a)


def _filled(dtype: Any, shape: Shape, entry: Callable[[int], Any]) -> Matrix:
    return build(shape, [scalars.cast(entry(n), as_dtype(dtype)) for n in range(math.prod(shape))])


def _for_numpy_too(method: Function) -> Function:
    """`np.sum(v)` and its like call the method of their name, with arguments such as `axis`."""

    @functools.wraps(method)
    def reduce(self: Matrix, **options: Any) -> Any:
        return (
            getattr(self.to_numpy(), method.__name__)(**options)
            if options and not building()
            else method(self, **options)
        )

    return reduce


class KernelAttributeError(KernelTypeError, AttributeError):
    """A name that a value does not have."""


class Matrix:
    """A small matrix, made from its rows. In a kernel it is a value, as a scalar is."""

    __array_priority__ = 100
    shape: Shape
    entries: list[Any]
    _on_change: Callable[[int, Any], None] | None = None
    """Where Python read this from a field, stores an entry back."""

    @synonyms(arr="rows")
    def __init__(self, rows: Any, dt: Any = None) -> None:
        if not is_sequence(rows):
            raise KernelTypeError(f"a vector or a matrix is made from a list, not from {type(rows).__name__}")
        entries, shape = list(rows), (len(rows),)
        if entries and all(map(is_sequence, entries)):
            if len(set(map(len, entries))) > 1:
                raise KernelTypeError("the rows of a matrix must be equally long")._also(ValueError)
            entries, shape = [x for row in entries for x in row], (len(entries), len(entries[0]))  # type: ignore[assignment]
        entries = scalars.uniform(entries) if dt is None else [scalars.cast(x, as_dtype(dt)) for x in entries]
        self.__dict__.update(shape=shape, entries=entries)

    @property
    def n(self) -> int:
        """The number of rows, or of a vector's entries."""
        return self.shape[0]

    @property
    def m(self) -> int:
        """The number of columns; 1 for a vector."""
        return self.shape[1] if self.ndim == 2 else 1

    @property
    def ndim(self) -> int:
        """The number of indices: 1 for a vector, and 2 for a matrix."""
        return len(self.shape)

    def get_shape(self) -> Shape:
        """`(n,)` for a vector, and `(n, m)` for a matrix."""
        return self.shape

    def _contents(self) -> tuple[Any, ...]:
        return Matrix, self.shape, *self.entries

    def _pick(self, entries: list[Any], shape: Shape, key: tuple[Any, ...]) -> tuple[Shape, list[Any]]:
        if not key:
            return shape, entries
        size = math.prod(shape[1:])
        rows = [entries[n * size : (n + 1) * size] for n in range(shape[0])]
        index = key[0]
        if isinstance(index, slice):
            picked = [self._pick(row, shape[1:], key[1:]) for row in rows[index]]
            if not picked:
                raise KernelIndexError("this slice is empty")
            return (len(picked), *picked[0][0]), [x for _, row in picked for x in row]
        if isinstance(index, Value) and (index := as_index(index)).known is None:
            picked = [self._pick(row, shape[1:], key[1:]) for row in rows]
            return picked[0][0], [
                chosen(column, index, len(shape) > 1)
                for column in zip(*(row for _, row in picked), strict=True)
            ]
        if isinstance(index, float):
            raise KernelTypeError("an index must be an integer")
        if not -shape[0] <= (position := operator.index(index)) < shape[0]:
            raise KernelIndexError(
                f"index {position} is outside a {'x'.join(map(str, self.shape))} {self._noun}"
            )
        return self._pick(rows[position], shape[1:], key[1:])

    @property
    def _noun(self) -> str:
        return "vector" if self.ndim == 1 else "matrix"

    def _key(self, key: Any) -> tuple[Any, ...]:
        key = tuple(key) if is_sequence(key) else (key,)
        if len(key) > self.ndim:
            raise KernelIndexError(f"a {self._noun} takes {self.ndim} indices, not {len(key)}")
        return key  # type: ignore[no-any-return]

    def __getitem__(self, key: Any) -> Any:
        shape, entries = self._pick(self.entries, self.shape, key := self._key(key))
        if not shape:
            return entries[0]
        part = build(shape, entries)
        if not building():
            positions = self._pick(list(range(len(self.entries))), self.shape, key)[1]
            part._on_change = lambda n, new: self._store([positions[n]], new)
        return part

    def __setitem__(self, key: Any, new: Any) -> None:
        self._store(self._pick(list(range(len(self.entries))), self.shape, self._key(key))[1], new)

    def _store(self, positions: Sequence[int], new: Any) -> None:
        entries = Matrix(new).entries if is_sequence(new) else [new] * len(positions)
        if len(entries) != len(positions):
            raise KernelTypeError(f"cannot store {len(entries)} values in {len(positions)} entries")
        for position, entry in zip(positions, entries, strict=True):
            if building():
                as_reference(self.entries[position]).set(entry)
                continue
            if self._on_change:
                self._on_change(position, entry)
            self.entries[position] = entry

    def _swizzle(self, name: str) -> list[int]:
        for letters in _SWIZZLES if self.ndim == 1 and len(name) <= 4 else ():
            if set(name) <= set(letters[: self.n]):
                return [letters.index(letter) for letter in name]
        return []

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or not (positions := self._swizzle(name)):
            raise NotOfferedError.for_name(f"this {type(self).__name__.lower()}", name)
        if len(positions) == 1:
            return self.entries[positions[0]]
        part = build((len(positions),), [self.entries[position] for position in positions])
        if self._on_change:
            part._on_change = lambda n, new: self._store([positions[n]], new)
        return part

    def __setattr__(self, name: str, new: Any) -> None:
        if positions := self._swizzle(name):
            self._store(positions, new)
            return
        if not name.startswith("_") and type(self) in (Matrix, Vector):
            problem = f"this {'x'.join(map(str, self.shape))} {self._noun} has no entry {name!r}"
            if is_swizzle(name) or self._on_change:
                raise KernelAttributeError(problem)
            if name not in self.__dict__:
                warn(f"{problem}, so setting it changes no entry")
        self.__dict__[name] = new

    @staticmethod
    def field(n: int, m: int, dtype: Any, shape: Any = None, *more: Any, **named: Any) -> Any:
        """A field of `n` by `m` matrices. The other arguments are those of `field`."""
        if named.pop("ndim", None) == 1 and m == 1:
            return Vector.field(n, dtype, shape, *more, **named)
        return Declaring.makers.field(Declaring.makers.matrix_type(n, m, dtype), shape, *more, **named)

    @staticmethod
    def ndarray(n: int, m: int, dtype: Any, shape: Any) -> Any:
        """An array of `n` by `m` matrices."""
        return Declaring.makers.ndarray(Declaring.makers.matrix_type(n, m, dtype), shape)

    def __getstate__(self) -> dict[str, Any]:
        """A copy has entries of its own, and is no longer tied to a field."""
        return self.__dict__ | {"entries": list(self.entries), "_on_change": None}

    def __len__(self) -> int:
        return self.n

    def __iter__(self) -> Iterator[Any]:
        return iter(self.entries) if self.ndim == 1 else (self[row] for row in range(self.n))

    def __bool__(self) -> bool:
        raise KernelTypeError(f"a {self._noun} is neither true nor false; use `.all()` or `.any()`")

    def to_list(self) -> list[Any]:
        """The entries as a list, or as a list of rows."""
        return list(self.entries) if self.ndim == 1 else [row.to_list() for row in self]

    def to_numpy(self) -> NDArray[Any]:
        """The entries as a NumPy array."""
        return np.array(self.to_list())

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> NDArray[Any]:
        if copy is False:
            raise ArgumentError(f"a {self._noun} cannot become an array without a copy")
        return np.array(self.to_list(), dtype)

    def __repr__(self) -> str:
        return str(self.to_numpy())

    __add__, __radd__ = _operators("add")
    __sub__, __rsub__ = _operators("sub")
    __mul__, __rmul__ = _operators("mul")
    __truediv__, __rtruediv__ = _operators("truediv")
    __floordiv__, __rfloordiv__ = _operators("floordiv")
    __mod__, __rmod__ = _operators("mod")
    __pow__, __rpow__ = _operators("pow")
    __lshift__, __rlshift__ = _operators("lshift")
    __rshift__, __rrshift__ = _operators("rshift")
    __and__, __rand__ = _operators("and")
    __or__, __ror__ = _operators("or")
    __xor__, __rxor__ = _operators("xor")
    __lt__, __gt__ = _operators("lt")
    __le__, __ge__ = _operators("le")
    __eq__, __ne__ = _operators("eq")[0], _operators("ne")[0]
    __neg__, __abs__, __invert__ = map(elementwise, (scalars.negate, scalars.absolute, scalars.invert))

    def __pos__(self) -> Matrix:
        return build(self.shape, self.entries)

    def __matmul__(self, other: Any) -> Any:
        other = other if isinstance(other, Matrix) else Matrix(other)
        inner = self.shape[-1]
        if inner != other.n:
            raise KernelTypeError(f"cannot multiply the shapes {self.shape} and {other.shape}")
        rows = [self.entries[first : first + inner] for first in range(0, len(self.entries), inner)]
        entries = [total(map(mul, row, other.entries[n :: other.m])) for row in rows for n in range(other.m)]
        shape = self.shape[:-1] + other.shape[1:]
        return build(shape, entries) if shape else entries[0]

    def cast(self, dtype: Any) -> Matrix:
        """A copy whose entries have this type."""
        return _filled(dtype, self.shape, self.entries.__getitem__)

    @synonyms(val="entry")
    def fill(self, entry: Any) -> None:
        """Sets every entry."""
        self._store(range(len(self.entries)), entry)

    def transpose(self) -> Matrix:
        """A copy with rows for columns."""
        return build(
            self.shape[::-1], [x for column in range(self.m) for x in self.entries[column :: self.m]]
        )

    @_for_numpy_too
    def sum(self) -> Any:
        """The sum of the entries."""
        return total(self.entries) if len(self.entries) > 1 else add(self.entries[0], 0)

    @_for_numpy_too
    def min(self) -> Any:
        """The least entry."""
        return functools.reduce(scalars.minimum, self.entries)

    @_for_numpy_too
    def max(self) -> Any:
        """The greatest entry."""
        return functools.reduce(scalars.maximum, self.entries)

    @_for_numpy_too
    def any(self) -> Any:
        """Whether some entry is not zero."""
        return functools.reduce(BINARY["or"], map(scalars.truth, self.entries))

    @_for_numpy_too
    def all(self) -> Any:
        """Whether no entry is zero."""
        return functools.reduce(BINARY["and"], map(scalars.truth, self.entries))

    def dot(self, other: Any) -> Any:
        """The sum of the products of matching entries."""
        return (self * other).sum()

    def norm_sqr(self) -> Any:
        """The sum of the squares of the entries."""
        return self.dot(self)

    def norm(self, eps: Any = 0) -> Any:
        """The length: the root of `norm_sqr() + eps`."""
        return scalars.sqrt(add(self.norm_sqr(), eps))

    def norm_inv(self, eps: Any = 0) -> Any:
        """One over `norm(eps)`."""
        return scalars.rsqrt(add(self.norm_sqr(), eps))

    def normalized(self, eps: Any = 0) -> Any:
        """A copy that is divided by `norm() + eps`."""
        return self * BINARY["truediv"](1, add(self.norm(), eps))

    def cross(self, other: Any) -> Any:
        """The cross product: a vector in 3D, and a scalar in 2D."""
        a, b = self.entries, Matrix(other).entries
        if self.shape not in ((2,), (3,)) or len(b) != len(a):
            raise KernelTypeError("a cross product takes two vectors of 2 or of 3 entries")
        pairs = [(0, 1)] if self.n == 2 else [(1, 2), (2, 0), (0, 1)]
        entries = [sub(mul(a[i], b[j]), mul(a[j], b[i])) for i, j in pairs]
        return entries[0] if self.n == 2 else build((3,), entries)

    def outer_product(self, other: Matrix) -> Matrix:
        """The matrix whose entry i, j is `self[i] * other[j]`."""
        if self.ndim != 1 or other.ndim != 1:
            raise KernelTypeError("an outer product takes two vectors")
        return build((self.n, other.n), [mul(a, b) for a in self.entries for b in other.entries])

    def _square(self, doing: str, largest: int = MOST_ENTRIES) -> None:
        if self.shape != (self.n, self.n):
            raise KernelTypeError(f"`{doing}` takes a square matrix, not the shape {self.shape}")
        if self.n > largest:
            raise KernelTypeError(f"`{doing}` takes a matrix of at most {largest} rows")

    def trace(self) -> Any:
        """The sum of the diagonal."""
        self._square("trace")
        return total(self.entries[:: self.n + 1])

    def _cofactor(self, row: int, column: int) -> Any:
        rest = [x for at, x in enumerate(self.entries) if at // self.n != row and at % self.n != column]
        minor = build((self.n - 1, self.n - 1), rest).determinant() if rest else 1
        return scalars.negate(minor) if (row + column) % 2 else minor

    def determinant(self) -> Any:
        """The determinant, for up to 4 rows."""
        self._square("determinant", 4)
        return total(mul(self.entries[n], self._cofactor(0, n)) for n in range(self.n))

    def inverse(self) -> Any:
        """The inverse, for up to 4 rows."""
        self._square("inverse", 4)
        adjugate = build(self.shape, [self._cofactor(j, i) for i in range(self.n) for j in range(self.n)])
        return adjugate * BINARY["truediv"](1, self.determinant())

    @staticmethod
    def zero(dt: Any, n: int, m: int | None = None) -> Matrix:
        """`n` zeros of the type `dt`, or `n` by `m` of them."""
        return _filled(dt, checked_shape(n, m), lambda _: 0)

    @staticmethod
    def one(dt: Any, n: int, m: int | None = None) -> Matrix:
        """`n` ones of the type `dt`, or `n` by `m` of them."""
        return _filled(dt, checked_shape(n, m), lambda _: 1)

    @staticmethod
    def unit(n: int, i: Any, dt: Any = int) -> Matrix:
        """A vector of `n` entries with a one at `i`, and zeros elsewhere."""
        return _filled(dt or int, checked_shape(n), lambda at: BINARY["eq"](i, at))

    @staticmethod
    def identity(dt: Any, n: int) -> Matrix:
        """The `n` by `n` identity, of the type `dt`."""
        shape = checked_shape(n, n)
        return _filled(dt, shape, lambda at: at % (shape[0] + 1) == 0)

    @staticmethod
    def diag(dim: int, val: Any) -> Matrix:
        """A `dim` by `dim` matrix with `val` all along its diagonal."""
        size = checked_shape(dim, dim)[0]
        return Matrix([[val if i == j else 0 for j in range(size)] for i in range(size)])

    @staticmethod
    def rows(rows: Sequence[Any]) -> Matrix:
        """The matrix with these vectors as its rows."""
        return Matrix(rows)

    @staticmethod
    def cols(cols: Sequence[Any]) -> Matrix:
        """The matrix with these vectors as its columns."""
        return Matrix(cols).transpose()

    @staticmethod
    def rotation2d(alpha: Any) -> Matrix:
        """The 2 by 2 matrix that turns anticlockwise by `alpha` radians."""
        cosine, sine = (scalars.real_function(name)(alpha) for name in ("cos", "sin"))
        return Matrix([[cosine, -sine], [sine, cosine]])


class Vector(Matrix):
    """A matrix with one index."""

    @staticmethod
    def field(n: int, dtype: Any, shape: Any = None, *more: Any, **named: Any) -> Any:  # type: ignore[override]
        """A field of vectors with `n` entries. The other arguments are those of `field`."""
        return Declaring.makers.field(Declaring.makers.matrix_type(n, None, dtype), shape, *more, **named)

    @staticmethod
    def ndarray(n: int, dtype: Any, shape: Any) -> Any:  # type: ignore[override]
        """An array of vectors with `n` entries."""
        return Declaring.makers.ndarray(Declaring.makers.matrix_type(n, None, dtype), shape)
