"""Under `debug`, a kernel tells where it first stores a NaN or an infinity, or makes an index of one."""

import linecache
import math
import warnings

import pytest

import snodes as sn


def divider():
    x, items = sn.Vector.field(2, sn.f32, shape=4), sn.field(sn.f64)
    sn.root.dynamic(sn.i, 8).place(items)

    @sn.kernel
    def divide(a: float, b: float, way: int) -> int:
        for i in x:
            if way == 0:
                x[i].y = a / b
            if way == 1:
                x[i] += a / b
            if way == 2:
                items[()].append(a / b)
            if way == 3:
                cell = int(a / b * (i == 2)) % 4
                x[i].x = x[cell].y * 0
        return int(a / b)

    return divide


@pytest.mark.parametrize(
    ("a", "way", "text", "source"),
    [
        (0, 0, "stores nan", "x[i].y = a / b"),
        (-1, 1, "stores -inf", "x[i] += a / b"),
        (1, 2, "stores inf", "items[()].append(a / b)"),
        (0, 3, "turns nan into an index", "cell = int(a / b * (i == 2)) % 4"),
    ],
)
def test_the_first_gives_one_warning_with_its_line(init, a, way, text, source):
    init(debug=True)
    divide = divider()
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        divide(1, 2, 0)
        assert not caught
        divide(a, 0, way), divide(a, 0, way)
    [warning] = caught
    assert f"in divide: this {text}" in str(warning.message) and warning.filename == __file__
    assert linecache.getline(__file__, warning.lineno).strip() == source


def test_it_can_be_an_error_or_be_ignored(init):
    init(debug=True, non_finite="error")
    with pytest.raises(sn.NonFiniteError, match=r"(?s)in divide: this stores inf.*x\[i\].y"):
        divider()(1, 0, 0)
    sn.field(sn.f32, shape=4).fill(math.inf)
    for options in ({"debug": True, "non_finite": "ignore"}, {}):
        init(**options)
        with warnings.catch_warnings(action="error"):
            assert divider()(1, 0, 0) == 2**31 - 1
    with pytest.raises(sn.ArgumentError, match="non_finite"):
        init(non_finite="raise")


def test_under_debug_every_back_end_raises_from_the_call(init):
    init(debug=True)
    x = sn.field(sn.i32, shape=4)

    @sn.kernel
    def overrun():
        x[4] = 1

    with pytest.raises(IndexError):
        overrun()
