"""How long many unrolled accesses take to compile, against a release in which each had code of its own.

Run as a script, it prints the seconds of the first call on whichever snodes Python finds.
"""

import sys
import time

from releases import RELEASE, ROOT, start, unpacked
from report import at_most

READS, ROUNDS = 400, 3


def seconds_to_compile(arch):
    import snodes as sn

    sn.init(arch=arch, enable_fallback=False, offline_cache=False)
    x, out = sn.field(sn.f32), sn.field(sn.f32, shape=64)
    sn.root.hash(sn.ijk).dense(sn.ijk, 4).place(x)
    x[37 * 7, 11 * 7, -5 * 7] = 2

    @sn.kernel
    def gather():
        for i in out:
            total = 0.0
            for n in sn.static(range(READS)):
                total += x[i + 37 * n, 11 * n, i - 5 * n]
            out[i] = total

    began = time.perf_counter()
    gather()
    assert out[0] == 2 and out[1] == 0
    return time.perf_counter() - began


def test_compiling_unrolled_reads_of_a_hash_field(arch, tables, tmp_path):
    roots = ROOT, unpacked(tmp_path)
    rounds = [[float(start(root, __file__, arch).communicate()[0]) for root in roots] for _ in range(ROUNDS)]
    now, before = map(min, *rounds)
    row = {"Case": f"{READS} unrolled reads of a hash field", "snodes, s": f"{now:.2f}"}
    row |= {f"{RELEASE}, s": f"{before:.2f}", "Time": f"{now / before:.2f}x"}
    tables["Compiling a long kernel"].append(row | {"At most": at_most(now / before, 0.2, "x")})


if __name__ == "__main__":
    print(seconds_to_compile(sys.argv[1]))
