"""Each row of the table of intrinsics, and each conversion, against its reference."""

import itertools
import math

import numpy as np
import pytest

import snodes as sn
from snodes.ir import values
from snodes.ir.intrinsics import INTRINSICS, spelling
from snodes.ir.types import SCALARS

pytestmark = pytest.mark.usefixtures("arch")
NUMERIC = SCALARS[1:]


def samples(dtype):
    if dtype.is_float:
        return [
            dtype.wrap(x)
            for x in (0.0, 0.5, -0.5, 1.0, 2.5, -3.75, 0.49999997, 300.7, -4e4, 3e9, 1e19, math.inf, math.nan)
        ]
    return sorted({dtype.wrap(x) for x in (0, 1, -1, 2, 5, 7, -100, dtype.low, dtype.high, dtype.high // 3)})


def is_defined(name, dtype, operands):
    if name == "div" and dtype.is_integer:
        return operands[1] != 0 and operands != (dtype.low, -1)
    return name not in ("shl", "shr") or 0 <= operands[1] < dtype.bits


def applied(name, *operands):
    return values.apply(name, *operands)


@pytest.mark.parametrize("dtype", NUMERIC)
def test_every_intrinsic_agrees_with_its_reference(dtype):
    names = [name for name, row in INTRINSICS.items() if spelling(row.hip, dtype) and name != "select"]
    pairs = list(itertools.product(samples(dtype), repeat=2))
    given = np.array(
        [[pair if is_defined(name, dtype, pair) else (1, 1) for pair in pairs] for name in names], dtype.numpy
    )
    results = np.zeros(given.shape[:2], dtype.numpy)

    @sn.kernel
    def run(given: sn.types.ndarray(), results: sn.types.ndarray()):
        for n in range(len(pairs)):
            for row, name in sn.static(enumerate(names)):
                results[row, n] = applied(name, *[given[row, n, at] for at in range(INTRINSICS[name].arity)])

    run(given, results)
    for name, operands, found in zip(names, given.tolist(), results, strict=True):
        row = INTRINSICS[name]
        expected = np.array([row.evaluate(dtype, *each[: row.arity]) for each in operands], dtype.numpy)
        if dtype.is_float:
            np.testing.assert_allclose(
                found, expected, rtol=8 * np.finfo(dtype.numpy).eps, atol=1e-37, err_msg=name
            )
        else:
            np.testing.assert_array_equal(found, expected, err_msg=name)


@pytest.mark.parametrize("source", NUMERIC)
def test_every_conversion_agrees_with_the_constant_folder(source):
    given = np.array(samples(source), source.numpy)
    results = [sn.field(dtype, shape=len(given)) for dtype in NUMERIC]

    @sn.kernel
    def run(given: sn.types.ndarray()):
        for n in given:
            for result in sn.static(results):
                result[n] = given[n]

    run(given)
    for result in results:
        expected = np.array([result.dtype.wrap(x) for x in given.tolist()], result.dtype.numpy)
        np.testing.assert_array_equal(result.to_numpy(), expected, err_msg=result.dtype.name)
