"""The derivatives of the decompositions, which do not follow their sweeps.

Where two values are equal, their vectors have no derivative, although a stress that is made from them has.
That is the quotient of two differences which both vanish. So slopes are found with such values nudged apart.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from snodes.frontend.matrix import Matrix
from snodes.ir.builder import building, current
from snodes.ir.values import Value, like, maximum, select, steady, value

_GAPS = {32: 1e-4, 64: 1e-8}
"""Over the greatest value. The slopes are off by about this, and by the rounding over it."""


def are_wanted() -> bool:
    return building() and current().differentiates


def _each(function: Callable[..., Any], *matrices: Any) -> Any:
    size = matrices[0].n
    return Matrix([[function(*(value(x[i, j]) for x in matrices)) for j in range(size)] for i in range(size)])


def _spread(values: list[Value]) -> tuple[list[Value], Value]:
    """The same falling values, with the same sum, but a gap apart at least. Also gives that gap."""
    size = maximum(abs(values[0]), abs(values[-1]))
    gap, found = select(size > 0, size, 1) * _GAPS[size.dtype.bits], values[-1:]
    for x in values[-2::-1]:
        found.insert(0, maximum(x, found[0] + gap))
    excess = sum(a - b for a, b in zip(found, values, strict=True)) / len(values)
    return [steady(x - excess) for x in found], steady(gap)


def _nudged(values: list[Value], apart: list[Value], seen: Any) -> list[Value]:
    marked = (current().pure("nudged", a.dtype, (a.op, b.op)) for a, b in zip(values, apart, strict=True))
    return [like(Value(op), seen[n, n]) for n, op in enumerate(marked)]


def _skew(size: int, entry: Callable[[int, int], Any]) -> Any:
    upper = {(i, j): entry(i, j) for j in range(size) for i in range(j)}
    return Matrix(
        [[upper[i, j] if i < j else -upper[j, i] if j < i else 0 for j in range(size)] for i in range(size)]
    )


def _together(seen: Any, values: list[Value], gap: Value) -> Any:
    """How `U @ V.transpose()` turns."""

    def entry(i: int, j: int) -> Any:
        total = values[i] + values[j]
        return (seen[i, j] - seen[j, i]) / select(abs(total) > gap, total, gap)

    return _skew(len(values), entry)


def _apart(seen: Any, values: list[Value]) -> Any:
    return _skew(len(values), lambda i, j: (seen[i, j] + seen[j, i]) / (2 * (values[j] - values[i])))


def of_svd(a: Any, u: Any, values: list[Value], v: Any) -> tuple[Any, list[Value], Any]:
    u, v, (apart, gap) = _each(steady, u), _each(steady, v), _spread(values)
    seen = u.transpose() @ a @ v
    both, half = _apart(seen, apart), _together(seen, apart, gap) / 2
    return _each(like, u, u @ (both + half)), _nudged(values, apart, seen), _each(like, v, v @ (both - half))


def of_polar(a: Any, u: Any, sigma: Any, v: Any) -> tuple[Any, Any]:
    u, sigma, v = (_each(steady, x) for x in (u, sigma, v))
    values = [sigma[n, n] for n in range(a.n)]
    turning = u @ _together(u.transpose() @ a @ v, values, _spread(values)[1]) @ v.transpose()
    rotation = _each(like, u @ v.transpose(), turning)
    return rotation, _each(like, v @ sigma @ v.transpose(), rotation.transpose() @ a)


def of_sym_eig(a: Any, values: list[Value], vectors: Any) -> tuple[list[Value], list[Any]]:
    """Gives the vectors as a list."""
    vectors, apart = _each(steady, vectors), _spread(values)[0]
    seen = vectors.transpose() @ a @ vectors
    return _nudged(values, apart, seen), list(_each(like, vectors, vectors @ _apart(seen, apart)).transpose())
