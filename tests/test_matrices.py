import math

import numpy as np
import pytest
from helpers import raises_by_sync

import snodes as sn
from snodes import math as sm

pytestmark = pytest.mark.usefixtures("arch")

A = np.array([[2, -1, 0.5], [1, 3, -2], [0.25, 4, 1]])
U, V = np.array([1, -2, 2.0]), np.array([0.5, 4, -1])

EXPRESSIONS = {
    "products": (lambda a, u, v: a @ a.transpose() @ u + u @ a, A @ A.T @ U + U @ A),
    "broadcasts": (
        lambda a, u, v: 2 / (u * v - 1) + [1, 2, 3] - u**2 % 3,
        2 / (U * V - 1) + [1, 2, 3] - U**2 % 3,
    ),
    "inverse": (lambda a, u, v: a.inverse() @ u * a.determinant(), np.linalg.solve(A, U) * np.linalg.det(A)),
    "solve": (lambda a, u, v: sn.solve(a, u), np.linalg.solve(A, U)),
    "cross": (lambda a, u, v: u.cross(v) + u.xy.cross(v.xy), np.cross(U, V) + np.cross(U, V)[2]),
    "norms": (lambda a, u, v: u.normalized() * v.norm_sqr() + u.norm_inv(), U / 3 * (V @ V) + 1 / 3),
    "reductions": (lambda a, u, v: [a.trace() + a.sum(), a.max() - u.min(), (u > v).sum()], [14.75, 6, 2]),
    "slices": (lambda a, u, v: a[1, :] + a[:, 2] + u[::-1] + v.zzx, A[1] + A[:, 2] + U[::-1] + V[[2, 2, 0]]),
    "outer": (
        lambda a, u, v: (u.outer_product(v) + sn.Matrix.cols([u, v, u])) @ v,
        (np.outer(U, V) + np.stack([U, V, U], 1)) @ V,
    ),
    "select": (lambda a, u, v: sn.select(u < v, sn.max(u, v, 1), abs(u)), [1, 4, 2]),
    "shaping": (lambda a, u, v: sm.clamp(v, 0, 1) + sm.sign(u) + sm.fract(v) + sm.step(0, u), [3, 0, 2]),
    "mixing": (
        lambda a, u, v: sm.mix(u, v, 0.25) + sm.smoothstep(0, 2, v),
        0.75 * U + 0.25 * V + [0.15625, 1, 0],
    ),
    "reflect": (lambda a, u, v: sm.reflect(v, u / 3), V - 2 * (V @ U) * U / 9),
    "rotation": (lambda a, u, v: (sm.vec4(u, 0) @ sm.rot_by_axis([0, 0, 2], math.pi / 2)).xyz, [2, 1, 2]),
    "complex": (
        lambda a, u, v: sm.vec3(sm.cdiv(sm.cpow(u.xy, 2), sm.csqrt(v.xy)), 0),
        [*np.array([(1 - 2j) ** 2 / (0.5 + 4j) ** 0.5]).view(float), 0],
    ),
    "bits": (lambda a, u, v: sm.popcnt(u.cast(int)) * 100 + sm.clz(u.cast(int)), [131, 3100, 130]),
}


@pytest.mark.parametrize(("expression", "expected"), EXPRESSIONS.values(), ids=EXPRESSIONS)
def test_an_expression_agrees_with_numpy_in_a_kernel_and_in_python(expression, expected):
    @sn.kernel
    def run(a: sm.mat3, u: sm.vec3, v: sm.vec3) -> sm.vec3:
        return expression(a, u, v)

    assert np.allclose(run(A, U, V), expected, atol=1e-5)
    assert np.allclose(expression(sn.Matrix(A), sn.Vector(U), sn.Vector(V)), expected)


def test_indices_can_be_known_only_at_run_time():
    x = sn.Matrix.field(2, 3, sn.i32, shape=6)

    @sn.kernel
    def run():
        for n in x:
            m = sn.Matrix([[10 * i + j for j in range(3)] for i in range(2)])
            m[n // 3, n % 3] += 100
            x[n] = m
            x[n][1 - n // 3, n % 3] = m[n // 3, 2 - n % 3]

    run()
    assert x[4].to_list() == [[0, 111, 2], [10, 111, 12]]
    assert x[0].to_list() == [[100, 1, 2], [2, 11, 12]]


def test_a_run_time_index_outside_a_vector_reads_zero_and_cannot_be_written():
    @sn.kernel
    def run(read: int, write: int) -> int:
        v = sn.Vector([1, 2])
        v[write] = 5
        return v[read]

    assert run(2, 0) == 0
    with raises_by_sync(IndexError, r"\[-1\]"):
        run(0, -1)


def awkward(size, rng):
    ordinary = rng.normal(size=(200, size, size))
    thin = ordinary[:20, :, :1] * ordinary[20:40, :1, :]
    near = np.eye(size) + ordinary[:40] * np.logspace(-8, -1, 40)[:, None, None]
    fixed = [np.zeros((size, size)), np.eye(size), -np.eye(size), np.eye(size)[::-1], np.ones((size, size))]
    return np.concatenate([ordinary, thin, near, fixed, ordinary[:9] * 1e25, ordinary[:9] * 1e-25])


@pytest.mark.parametrize("size", [2, 3])
@pytest.mark.parametrize(("dtype", "tolerance"), [(sn.f32, 3e-6), (sn.f64, 1e-14)])
def test_decompositions_hold_for_singular_repeated_huge_and_tiny_matrices(size, dtype, tolerance):
    given = awkward(size, np.random.default_rng(0)).astype(dtype.numpy)
    a, u, s, v, r, p, values, vectors = (
        sn.Matrix.field(size, size, dtype, shape=len(given)) for _ in range(8)
    )
    a.from_numpy(given)

    @sn.kernel
    def run():
        for n in a:
            u[n], s[n], v[n] = sn.svd(a[n])
            r[n], p[n] = sn.polar_decompose(a[n])
            values[n][0, :], vectors[n] = sn.sym_eig(a[n] + a[n].transpose())

    run()
    a, u, s, v, r, p, values, vectors = (
        x.to_numpy().astype(float) for x in (a, u, s, v, r, p, values, vectors)
    )
    scale = np.abs(a).max(axis=(1, 2), keepdims=True) + 1e-300

    def close(x, y, unit=scale):
        return np.abs((x - y) / unit).max() < tolerance * size

    def turned(x):
        return x.transpose(0, 2, 1)

    assert all(close(x @ turned(x), np.eye(size), 1) for x in (u, v, r, vectors))
    assert close(u @ s @ turned(v), a) and close(r @ p, a) and close(p, turned(p))
    assert close(np.abs(s), np.linalg.svd(a)[1][:, None] * np.eye(size))
    assert (np.linalg.det(u) > 0).all() if size == 3 else (s >= 0).all()
    assert close(vectors * values[:, :1] @ turned(vectors), a + turned(a), 2 * scale)
    assert close(
        values[:, :1], np.linalg.eigvalsh(a + turned(a))[:, None, :: 1 if size == 3 else -1], 2 * scale
    )


@pytest.mark.parametrize("given", [[[1, 2], [-3, 1]], [[1, 2], [3, 1]], [[2, 0], [0, 5]]])
def test_eig(given):
    @sn.kernel
    def run(a: sm.mat2) -> tuple[sm.mat2, sn.types.matrix(4, 2, float)]:
        return sn.eig(a)

    values, vectors = map(np.array, run(given))
    values, vectors = values[:, 0] + 1j * values[:, 1], vectors[::2] + 1j * vectors[1::2]
    assert np.allclose(given @ vectors, vectors * values, atol=1e-5)
    assert abs(np.linalg.det(vectors)) > 0.1


def test_a_diagonal_matrix_and_its_shape():
    @sn.kernel
    def run(x: float) -> sm.mat2:
        made = sn.Matrix.diag(2, x)
        return made * made.get_shape()[1]

    assert np.array(run(3)).tolist() == [[6, 0], [0, 6]]
