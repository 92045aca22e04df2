"""The solvers, against dense matrices."""

import numpy as np
import pytest
from helpers import every_grid

import snodes as sn
from snodes import linalg

pytestmark = pytest.mark.usefixtures("arch")


@every_grid
@pytest.mark.parametrize(("method", "wind"), [(linalg.MatrixFreeCG, 0), (linalg.MatrixFreeBICGSTAB, 0.6)])
def test_a_krylov_method_solves_on_the_active_cells(grid, method, wind):
    grid().place(b := sn.field(sn.f64))
    grid().place(x := sn.field(sn.f64))
    b.from_coo(np.argwhere(np.ones((3, 4))) + 2, np.arange(12))

    @sn.kernel
    def product(v: sn.template(), out: sn.template()):
        for i, j in v:
            out[i, j] += 5 * v[i, j] - (1 + wind) * v[i - 1, j] - v[i + 1, j] - v[i, j - 1] - v[i, j + 1]

    operator = linalg.LinearOperator(product)
    assert not method(operator, b, x, maxiter=1)
    for _ in range(2):
        assert method(operator, b, x, tol=1e-9)
        cells, wanted = b.to_coo()
        steps = cells[None] - cells[:, None]
        matrix = (
            5 * np.eye(len(cells)) - (abs(steps).sum(axis=2) == 1) - wind * (steps == (-1, 0)).all(axis=2)
        )
        assert x.to_coo()[1] == pytest.approx(np.linalg.solve(matrix, wanted), abs=1e-8)
        b[9, 2] = 3


def test_vectors_are_solved_for_and_a_matrix_of_zeros_fails_cleanly():
    b, x = (sn.Vector.field(2, sn.f32, 5) for _ in range(2))
    b.fill([1, 2])

    @sn.kernel
    def product(v: sn.template(), out: sn.template()):
        for i in v:
            out[i] = sn.Matrix([[2, 1], [1, 3]]) @ v[i]

    for method in (linalg.MatrixFreeCG, linalg.MatrixFreeBICGSTAB):
        x.fill(0)
        assert not method(linalg.LinearOperator(lambda v, out: None), b, x) and not x.to_numpy().any()
        assert method(linalg.LinearOperator(product), b, x) and list(x[4]) == pytest.approx([0.2, 0.6])


@pytest.mark.parametrize("shape", [(40,), (9, 7), pytest.param((7, 8, 6), marks=pytest.mark.large)])
@pytest.mark.parametrize("is_walled", [False, True])
def test_poisson_with_holes_walls_fixed_values_and_a_shift(init, shape, is_walled):
    init(debug=True)
    rng, names = np.random.default_rng(0), ("x", "b", "where", "walls", "shift")
    arrays = dict(zip(names, rng.random((5, *shape)), strict=True))
    arrays["where"], arrays["walls"] = arrays["where"] > 0.15, arrays["walls"] > 0.9
    fields = {name: sn.field(sn.f64, shape, offset=-3, background=2 * (name == "x")) for name in names}
    for name in names:
        fields[name].from_numpy(arrays[name])
    cells = np.argwhere(is_unknown := arrays["where"] & ~arrays["walls"])
    matrix = (abs(cells[None] - cells[:, None]).sum(axis=2) == 1) / 0.25
    diagonal, wanted = matrix.sum(axis=1) + arrays["shift"][is_unknown], arrays["b"][is_unknown]
    is_fixed, values = (
        np.pad(~is_unknown & ~arrays["walls"], 1, constant_values=True),
        np.pad(arrays["x"], 1, constant_values=2),
    )
    for step in (
        []
        if is_walled
        else np.vstack([np.eye(len(shape), dtype=int)] * 2) * np.repeat([[1], [-1]], len(shape), 0)
    ):
        there = tuple((cells + 1 + step).T)
        diagonal, wanted = diagonal + is_fixed[there] / 0.25, wanted - (is_fixed * values)[there] / 0.25
    if is_walled:
        fields |= {"walls": True}
        fields["where"].from_numpy(is_unknown)
    assert linalg.Poisson(**fields, spacing=0.5).solve(1e-11).converged
    arrays["x"][is_unknown] = np.linalg.solve(matrix - np.diag(diagonal), wanted)
    assert fields["x"].to_numpy() == pytest.approx(arrays["x"], abs=1e-7)


@pytest.mark.large
def test_each_droplet_loses_its_own_mean():
    x, b, where = (sn.field(sn.f64, (60, 60)) for _ in range(3))
    cells = np.indices((60, 60))
    where.from_numpy(is_wet := (cells % 20 < 17).all(axis=0))
    b.from_numpy(cells[1] // 20 + (cells[0] % 20 == 0) - 1.0 * (cells[0] % 20 == 16))
    assert linalg.Poisson(x, b, where=where, walls=True).solve().converged
    assert np.diff(x.to_numpy(), axis=0)[is_wet[1:] & is_wet[:-1]] == pytest.approx(1, abs=1e-3)


def shell(cells, inner):
    x, b = sn.field(sn.f64), sn.field(sn.f64)
    sn.root.hash(sn.ijk).bitmasked(sn.ijk, 8).place(x, b)

    @sn.kernel
    def fill():
        for at in sn.grouped(sn.ndrange(*[(-cells // 2, cells // 2)] * 3)):
            if inner <= (at + 0.5).norm() / cells * 2 < 1:
                b[at] = sn.random() + at.x / cells

    fill()
    return x, b


@pytest.mark.large
@pytest.mark.parametrize("walls", [None, True])
@pytest.mark.parametrize("inner", [0, 0.9])
def test_multigrid_takes_few_iterations_and_a_guess_fewer(inner, walls):
    solver = linalg.Poisson(*shell(64, inner), walls=walls)
    first, second = solver.solve(), solver.solve(1e-7)
    assert first.converged and first.residual <= 1e-6 and second.iterations < 5 < first.iterations <= 20


def test_poisson_balances_a_sealed_pocket_and_minds_no_scale():
    x, b, walls = (sn.field(sn.f64, 9) for _ in range(3))
    solver = linalg.Poisson(x, b, walls=walls)
    assert solver.solve() == (True, 0, 0)
    for scale in (1e-60, 1e60):
        b.fill(scale)
        x.fill(0)
        assert solver.solve().converged and x[0] == pytest.approx(-4.5 * scale, rel=1e-4)
    walls[2] = walls[6] = 1
    b.from_numpy([1, 1, 0, 4, 1, 1, 0, 2, 2])
    x.fill(0)
    assert solver.solve(1e-9).converged
    found = x.to_numpy()
    assert [*found[:2], *np.diff(found[3:6]), *found[7:]] == pytest.approx([-2, -3, 2, 1, -6, -4])
    x.fill(0)
    with pytest.warns(UserWarning, match="still 1 after 0 iterations"):
        assert not solver.solve(max_iterations=0).converged
    b[0] = np.nan
    with pytest.raises(sn.ArgumentError, match="finite"):
        solver.solve()
