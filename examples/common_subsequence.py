"""Finds the longest common subsequence of two arrays. With `import taichi as ti`, Taichi runs it too."""

import argparse
import time

import numpy as np

import snodes as ti


@ti.kernel
def longest(a: ti.types.ndarray(), b: ti.types.ndarray(), table: ti.template()) -> ti.i32:
    rows, columns = a.shape[0], b.shape[0]
    ti.loop_config(serialize=True)  # Each entry needs the ones before it.
    for i in range(1, rows + 1):
        for j in range(1, columns + 1):
            matched = table[i - 1, j - 1] + (a[i - 1] == b[j - 1])
            table[i, j] = ti.max(matched, ti.max(table[i - 1, j], table[i, j - 1]))
    return table[rows, columns]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--arch", default="cpu", choices=["cpu", "gpu", "hip", "cuda"])
    parser.add_argument("--size", type=int, default=15_000)
    options = parser.parse_args()
    ti.init(arch=getattr(ti, options.arch))
    table = ti.field(ti.i32, shape=(options.size + 1, options.size + 1))
    a, b = np.random.default_rng(0).integers(0, 100, (2, options.size), dtype=np.int32)
    longest(a[:1], b[:1], table)  # The first call compiles.
    table.fill(0)
    began = time.perf_counter()
    print(f"{longest(a, b, table)} items in common, in {time.perf_counter() - began:.4f} s")
