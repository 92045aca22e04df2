"""Checkpoints against NumPy's own files of as many bytes."""

import os
import statistics
import time

import numpy as np
from report import milliseconds

import snodes as sn

BLOCKS, ROUNDS = 2**19, 5


def test_a_gigabyte_of_live_cells(arch, tables, tmp_path):
    sn.init(arch=arch, enable_fallback=False)
    x = sn.field(sn.f32)
    sn.root.pointer(sn.ijk, 16).pointer(sn.ijk, 16).dense(sn.ijk, 8).place(x)

    @sn.kernel
    def fill():
        for block, at in sn.ndrange(BLOCKS, 512):
            spread = block * 31
            origin = sn.Vector([spread >> 16, spread >> 8 & 255, spread & 255]) * 8
            x[origin + sn.Vector([at >> 6, at >> 3 & 7, at & 7])] = at + 1

    @sn.kernel
    def total() -> sn.f64:
        found = sn.f64(0)
        for at in sn.grouped(x):
            found += x[at]
        return found

    fill()
    array, ours, theirs = np.ones(BLOCKS * 512, np.float32), tmp_path / "x.checkpoint", tmp_path / "x.npy"

    def save_and_flush():
        with theirs.open("wb") as file:
            np.save(file, array)
            os.fsync(file.fileno())

    work = {
        "save": (lambda: sn.save(ours, x=x), lambda: np.save(theirs, array)),
        "save, with NumPy's file flushed too": (lambda: sn.save(ours, x=x), save_and_flush),
        "load": (lambda: (sn.load(ours, x=x), sn.sync()), lambda: np.load(theirs)),
    }
    for name, pair in work.items():
        times = [[], []]
        for _ in range(ROUNDS + 1):
            for each, seconds, path in zip(pair, times, (ours, theirs), strict=True):
                if name != "load":
                    path.unlink(missing_ok=True)
                began = time.perf_counter()
                each()
                seconds.append(time.perf_counter() - began)
        snodes, numpy = (statistics.median(seconds[1:]) for seconds in times)
        row = {"1 GiB": name, "snodes, ms": milliseconds(snodes), "NumPy, ms": milliseconds(numpy)}
        row |= {"Time": f"{snodes / numpy:.2f}x", "At most": "3x" + " (missed)" * (snodes > 3 * numpy)}
        tables["Checkpoints"].append(row)
    assert total() == BLOCKS * 512 * 513 / 2
    sn.reset()
    for path in (ours, theirs):
        path.unlink()
