import pytest

import snodes as sn
from passes.stages import dense, loosened, ops


def codes(program, estimates):
    names = ("div", "reciprocal", "sqrt", "quick_sqrt", "exp", "quick_exp")
    return sorted(op.code for op in ops(loosened(program, estimates), *names))


def test_estimates_are_used_only_where_they_are_cheap_and_allowed():
    def program():
        for i in x:
            x[i] = sn.exp(sn.sqrt(x[i])) / x[i + 1]

    x = dense()
    assert codes(program, True) == ["div", "exp", "sqrt"]
    sn.init(fast_math=True)
    x = dense()
    assert codes(program, True) == ["quick_exp", "quick_sqrt", "reciprocal"]
    assert codes(program, False) == ["div", "exp", "sqrt"]


@pytest.mark.parametrize("power", [1, 2, 3, 5])
def test_a_quotient_by_a_power_of_a_root_needs_one_estimate(power):
    sn.init(fast_math=True)
    x = dense()

    def program():
        for i in x:
            x[i] = 3 / sn.sqrt(x[i]) ** power

    assert [op.code for op in ops(loosened(program, True), "rsqrt", "reciprocal", "div")] == ["rsqrt"]


def test_quotients_share_a_reciprocal_unless_one_becomes_an_integer():
    sn.init(fast_math=True)
    x, y = dense(), dense()

    def program():
        for i in x:
            y[i] = 2 / x[i] + x[i + 1] / x[i] + int(5 / x[i])

    assert codes(program, False) == ["div", "reciprocal"]
