"""The shared algorithms against plain Python."""

import numpy as np
import pytest

import snodes as sn
from snodes.fields import coo
from snodes.parallel.bits import morton_share, ones


@pytest.mark.parametrize(("dimensions", "bits"), [(1, 24), (2, 31), (3, 8), (3, 20), (5, 5), (8, 7)])
def test_a_morton_code_interleaves_the_bits(dimensions, bits):
    points = np.random.default_rng(0).integers(0, 1 << bits, (20, dimensions))
    codes = sum(morton_share(x, axis, dimensions, bits) for axis, x in enumerate(points.T))
    for point, code in zip(points.tolist(), codes, strict=True):
        assert code == int("".join(str(x >> bit & 1) for bit in reversed(range(bits)) for x in point), 2)


def test_ones_counts_the_bits_of_each_word():
    words = [0, 1, 0x80000000, 0xFFFFFFFF, 0x12345678]
    assert ones(np.array(words, np.uint32)).tolist() == [word.bit_count() for word in words]


@pytest.mark.parametrize("count", [1, 2, 37])
def test_the_network_sorts_any_number_of_rows(arch, count):
    given, rows = np.random.default_rng(count).integers(-3, 3, (count, 3)), sn.ndarray(sn.i32, (count, 3))
    rows.from_numpy(given.astype(np.int32))
    coo._sort_on_device(sn.field(sn.i32, 1), rows)
    assert rows.to_numpy().tolist() == sorted(given.tolist())
