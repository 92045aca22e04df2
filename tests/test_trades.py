"""Scattered additions to neighbouring addresses, which a GPU's threads exchange."""

import numpy as np
import pytest

import snodes as sn

pytestmark = pytest.mark.usefixtures("arch")
SIDE = 128


def trades(kernel, *arguments):
    """How many terms each has."""
    lines = kernel.source("hip", *arguments).partition("struct Arguments")[2].splitlines()
    return [line.count("[") for line in lines if "add_traded(" in line]


def corners(order):
    if order == "along rows":
        return np.column_stack(np.divmod(np.arange(1003), 100)).astype(np.int32)
    return np.random.default_rng(0).integers(0, 1 if order == "together" else 120, (1003, 2), np.int32)


@pytest.mark.core
@pytest.mark.parametrize(
    ("dtype", "width", "terms"),
    [
        *((sn.f32, 1, [3, 3]), (sn.f32, 2, [3, 3]), (sn.f32, 3, [9, 9]), (sn.f32, 4, [3, 3])),
        *((sn.f32, 7, [14, 14, 7, 7]), (sn.f64, 2, [6, 6]), (sn.i32, 3, [9, 9]), (sn.i64, 1, [3, 3])),
    ],
)
def test_a_scatter_adds_each_term_once_whichever_iterations_take_part(dtype, width, terms):
    grid = sn.Vector.field(width, dtype)
    sn.root.pointer(sn.ij, SIDE // 4).dense(sn.ij, 4).place(grid)

    @sn.kernel
    def scatter(at: sn.types.ndarray(), every: int):
        for p in range(at.shape[0]):
            if p * p % 11 < every:
                for i, j in sn.static(sn.ndrange(2, 3)):
                    grid[at[p, 0] + i, at[p, 1] + j] += sn.Vector(list(range(width))) + p % 7 + 3 * i - j

    expected, p = np.zeros((SIDE, SIDE, width)), np.arange(1003)
    for order, every in [
        ("random", 11),
        ("random", 4),
        ("along rows", 11),
        ("together", 5),
        ("together", 11),
    ]:
        scatter(at := corners(order), every)
        kept = p[p * p % 11 < every]
        for i, j in np.ndindex(2, 3):
            amounts = np.arange(width) + kept[:, None] % 7 + 3 * i - j
            np.add.at(expected, (at[kept, 0] + i, at[kept, 1] + j), amounts)
        assert np.array_equal(grid.to_numpy(), expected)
    assert sum(trades(scatter, at, 0)) == sum(terms)


def test_terms_before_a_jump_are_added_and_those_after_it_are_not():
    @sn.kernel
    def scatter(sums: sn.types.ndarray(), at: sn.types.ndarray()):
        for p in range(at.shape[0]):
            for step in sn.static(range(4)):
                sums[at[p, 0], at[p, 1] + step] += 1
                if sn.static(step == 1):  # noqa: SIM102
                    if p % 3 == 0:
                        sums[at[p, 0], at[p, 1]] += 10
            if p % 2:
                continue
            sums[at[p, 0], at[p, 1] + 4] += 100

    sums, expected, at = np.zeros((SIDE, SIDE), np.float32), np.zeros((SIDE, SIDE)), corners("random")
    scatter(sums, at)
    for every, step, amount in [*((1, step, 1) for step in range(4)), (3, 0, 10), (2, 4, 100)]:
        np.add.at(expected, (at[::every, 0], at[::every, 1] + step), amount)
    assert np.array_equal(sums, expected) and trades(scatter, sums, at) == [4]


def test_an_iteration_reads_back_what_it_added():
    x, seen = sn.Vector.field(3, sn.i32, shape=20_000), sn.field(sn.i32, shape=1000)

    @sn.kernel
    def add_and_look(stride: int):
        for p in seen:
            x[p * stride] += p
            seen[p] = x[p * stride].sum()

    add_and_look(17)
    assert np.array_equal(seen.to_numpy(), 3 * np.arange(1000)) and not trades(add_and_look, 17)


def test_cells_that_are_far_apart_in_memory_are_not_traded():
    by_rows, by_columns = (sn.field(sn.f32, shape=(SIDE, SIDE), order=order) for order in ("ij", "ji"))

    @sn.kernel
    def scatter(x: sn.template(), down: sn.template(), across: sn.template()):
        for p in range(1000):
            for step in sn.static(range(3)):
                x[p % 50 + step * down, p % 31 + step * across] += 1

    assert trades(scatter, by_rows, 0, 1) == trades(scatter, by_columns, 1, 0) == [3]
    assert (
        not trades(scatter, by_rows, 1, 0)
        + trades(scatter, by_columns, 0, 1)
        + trades(scatter, by_rows, 0, 30)
    )
