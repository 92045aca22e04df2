"""Counts the primes below a million by trial division. With `import taichi as ti`, Taichi runs it too."""

import argparse
import time

import snodes as ti


@ti.func
def is_prime(n: int):
    result = True
    for divisor in range(2, int(n**0.5) + 1):
        if n % divisor == 0:
            result = False
            break
    return result


@ti.kernel
def count_primes(limit: int) -> int:
    count = 0
    for n in range(2, limit):
        if is_prime(n):
            count += 1
    return count


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--arch", default="cpu", choices=["cpu", "gpu", "hip", "cuda"])
    parser.add_argument("--size", type=int, default=1_000_000)
    options = parser.parse_args()
    ti.init(arch=getattr(ti, options.arch))
    count_primes(3)  # The first call compiles.
    began = time.perf_counter()
    print(f"{count_primes(options.size)} primes, in {time.perf_counter() - began:.4f} s")
