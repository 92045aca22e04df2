"""Arithmetic that may be off in its last places, and what it must still get right."""

import itertools

import numpy as np
import pytest

import snodes as sn
from snodes.ir.optimisations import Optimisations

pytestmark = pytest.mark.usefixtures("arch")
SPECIAL = [0.0, -0.0, 1.0, -3.0, 1e-37, 7e-20, 3e38, -1e38, 5e19, np.inf, -np.inf, np.nan]


def units_off(found, exact):
    """In the last place. What is too small for a normal f32 may be flushed to zero."""
    with np.errstate(all="ignore"):
        rounded = exact.astype(np.float32)
        is_plain = np.isfinite(rounded) & (abs(rounded) > 2e-38)
        np.testing.assert_allclose(found[~is_plain], rounded[~is_plain], atol=2e-38, rtol=0)
        return (abs(found - exact) / np.spacing(abs(rounded)))[is_plain].max()


def floats(count):
    """Of every magnitude, and many of the usual ones."""
    rng = np.random.default_rng(0)
    anything = rng.choice([-1, 1], count) * 10 ** rng.uniform(-37, 38.5, count)
    quarter_turns = np.arange(count) * np.pi / 2
    usual = rng.uniform(-100, 100, count), rng.uniform(0.5, 2, count), rng.uniform(-2e6, 2e6, count)
    return np.concatenate([SPECIAL, anything, quarter_turns, *usual]).astype(np.float32)


@pytest.mark.parametrize("name", ["exp", "log", "sin", "cos"])
def test_elementary_functions_are_within_two_units_in_any_loop(arch, name):
    x, function = floats(100 if arch == "hip" else 40_000), getattr(sn, name)
    found = np.zeros((2, len(x)), np.float32)

    @sn.kernel
    def run(x: sn.types.ndarray(), found: sn.types.ndarray()):
        for n in x:
            found[0, n] = function(x[n])
        sn.loop_config(serialize=True)
        for n in range(x.shape[0]):
            found[1, n] = function(x[n])

    run(x, found)
    with np.errstate(all="ignore"):
        assert units_off(found[0], getattr(np, name)(x.astype(np.float64))) <= 2
    assert np.array_equal(*found, equal_nan=True)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_angles_and_fast_doubles_are_within_three_units(init, arch, dtype):
    init(fast_math=True)
    rng, count = np.random.default_rng(2), 50 if arch == "hip" else 20_000
    usual = floats(count).astype(dtype) * rng.uniform(0.9, 1, len(SPECIAL) + 5 * count).astype(dtype)
    y = np.concatenate([np.repeat(SPECIAL, len(SPECIAL)), usual, np.arange(count) * np.pi / 2]).astype(dtype)
    x = np.concatenate([np.tile(SPECIAL, len(SPECIAL)), rng.uniform(-100, 100, len(usual) + count)])
    x, found = x.astype(dtype), np.zeros((3, len(y)), dtype)

    @sn.kernel
    def run(y: sn.types.ndarray(), x: sn.types.ndarray(), found: sn.types.ndarray()):
        for n in y:
            found[0, n], found[1, n], found[2, n] = sn.atan2(y[n], x[n]), sn.sin(y[n]), sn.cos(y[n])

    run(y, x, found)
    with np.errstate(all="ignore"):
        exact = np.stack(
            [np.arctan2(y.astype(np.longdouble), x), *(f(y.astype(np.longdouble)) for f in (np.sin, np.cos))]
        )
        is_close = abs(found - exact) <= 3 * np.spacing(abs(found)) + 2e-38
    assert (is_close | (np.isnan(found) & np.isnan(exact))).all()
    assert (np.signbit(found[0]) == np.signbit(y))[~np.isnan(found[0])].all()


@pytest.mark.parametrize("is_fast", [False, True])
def test_quotients_and_roots(init, is_fast):
    init(fast_math=is_fast)
    pairs = [
        *itertools.product(SPECIAL, repeat=2),
        *np.random.default_rng(1).permutation(floats(100)).reshape(-1, 2),
    ]
    given, found = np.array(pairs, np.float32), np.zeros((len(pairs), 4), np.float32)

    @sn.kernel
    def run(given: sn.types.ndarray(), found: sn.types.ndarray()):
        for n in range(given.shape[0]):
            a, b = given[n, 0], given[n, 1]
            found[n, 0], found[n, 1], found[n, 2] = a / b, 3 / b, sn.sqrt(a)
            found[n, 3] = a / sn.sqrt(b)

    run(given, found)
    a, b = given.astype(np.float64).T
    with np.errstate(all="ignore"):
        assert units_off(found[:, 3], a / np.sqrt(b)) <= (3 if is_fast else 1.5)
        assert units_off(found[:, :3], np.stack([a / b, 3 / b, np.sqrt(a)], 1)) <= (3 if is_fast else 0.5)
    assert ("fast_math" in Optimisations.current.applied) == is_fast


@pytest.mark.parametrize("power", [2, 3, 5])
def test_quotients_by_a_power_of_a_root(init, power):
    init(fast_math=True)
    y = np.concatenate([[0, np.inf, np.nan, -1], 10 ** np.linspace(-12, 12, 300)]).astype(np.float32)
    found = np.zeros((2, len(y)), np.float32)

    @sn.kernel
    def run(y: sn.types.ndarray(), found: sn.types.ndarray()):
        for n in y:
            found[0, n], found[1, n] = sn.Vector([-3.0, 7.0]) / sn.sqrt(y[n]) ** power

    run(y, found)
    with np.errstate(all="ignore"):
        assert units_off(found, np.c_[[-3, 7]] / np.sqrt(y.astype(float)) ** power) <= 3 * power
    assert "fast_math" in Optimisations.current.applied


def test_a_quotient_that_becomes_an_integer_stays_exact(init):
    init(fast_math=True)

    @sn.kernel
    def mistakes() -> int:
        wrong = 0
        for m, n in sn.ndrange((1, 60), (1, 20)):
            b = float(m)
            wrong += (int(b * n / b) != n) + (b * (n + 1) // b != n + 1) + (b * (n + 2) % b != 0)
            wrong += int(sn.sqrt(b * b)) != m
        return wrong

    assert mistakes() == 0
