"""Visits the pixels that each shape may cover.

A thread takes a small shape whole. It lists a large one for a second launch, where many threads share its
columns. Pixels are indexed [y, x], with y up, and pixel 0 has its centre at 0.5.
"""

from typing import Any

import snodes as sn
from snodes.ui.tables import Tables, Template

_MOST_PIXELS, _PARTS = 1024, 128
_FAR = 1e9


@sn.func
def nearest_on(a: Any, b: Any, pixel: Any) -> Any:
    """How far along a segment its nearest point is, from 0 to 1, and the distance to that."""
    along = sn.math.clamp((pixel - a).dot(b - a) / max((b - a).norm_sqr(), 1e-20), 0.0, 1.0)
    return along, (pixel - a - along * (b - a)).norm()


@sn.func
def _heights(a: Any, b: Any, left: Any, right: Any) -> Any:
    """The least and the negated greatest y of a segment between two upright lines."""
    found = sn.Vector([_FAR, _FAR])
    if max(a.x, b.x) >= left and min(a.x, b.x) <= right:
        ends = sn.Vector([0.0, 1.0])
        if abs(b.x - a.x) > 1e-3:
            ends = sn.math.clamp((sn.Vector([left, right]) - a.x) / (b.x - a.x), 0.0, 1.0)
        heights = a.y + ends * (b.y - a.y)
        found = sn.Vector([heights.min(), -heights.max()])
    return found


@sn.func
def _first_centre(at: Any, size: Any) -> Any:
    return int(sn.ceil(sn.math.clamp(at - 0.5, 0.0, size)))


@sn.func
def scan(job: Template, count: Any, size: Any, is_second: Any, outline: Template, visit: Template) -> None:
    """`outline(job, n)` gives three corners, how far beyond them shape n reaches, and what `visit` needs."""
    if not is_second:
        job.large[0] = 0
    parts = _PARTS if is_second else 1
    for turn, share in sn.ndrange(job.large[0] if is_second else count, parts):
        n = job.large[1 + turn] if is_second else turn
        a, b, c, reach, shape = outline(job, n)
        low, high = _first_centre(min(a, b, c) - reach, size), _first_centre(max(a, b, c) + reach, size)
        extent = high - low
        if extent.min() > 0 and (abs(a) + abs(b) + abs(c)).sum() + reach < 1e30:
            if not is_second and extent.x * extent.y > _MOST_PIXELS:
                job.large[1 + sn.atomic_add(job.large[0], 1)] = n
            else:
                for x in range(low.x + share, high.x, parts):
                    bottom, top = low.y, high.y
                    if is_second:
                        left, right = x - reach, x + 1 + reach
                        span = min(
                            _heights(a, b, left, right),
                            _heights(b, c, left, right),
                            _heights(c, a, left, right),
                        )
                        bottom = _first_centre(span[0] - reach, size.y)
                        top = _first_centre(reach - span[1], size.y)
                    for y in range(bottom, top):
                        visit(job, shape, n, x, y)


def list_for(tables: Tables, count: int) -> Any:
    """Room for `job.large`: a count, and then the large shapes."""
    return tables.array(("large", count.bit_length()), int, (2 ** count.bit_length(),))
