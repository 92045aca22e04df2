"""Sums 1 / n^2, which tends to pi^2 / 6. With `import taichi as ti`, Taichi runs it too."""

import argparse
import time

import snodes as ti


@ti.kernel
def inverse_squares(terms: int) -> float:
    total = 0.0
    for n in range(1, terms + 1):
        total += 1 / float(n) ** 2
    return total


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--arch", default="cpu", choices=["cpu", "gpu", "hip", "cuda"])
    parser.add_argument("--size", type=int, default=100_000_000)
    options = parser.parse_args()
    ti.init(arch=getattr(ti, options.arch), default_fp=ti.f64)
    inverse_squares(1)  # The first call compiles.
    began = time.perf_counter()
    print(f"{inverse_squares(options.size):.8f} is the sum, in {time.perf_counter() - began:.4f} s")
