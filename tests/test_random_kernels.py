"""Plain Python, serial code and parallel code must agree. `--kernels` says on how many."""

from collections import defaultdict
from functools import partial

import numpy as np
import pytest
from helpers import import_file, nonzero
from random_kernels import PLAIN, Int, Writer

import snodes as sn

COUNT, SAME = 93, 4


@pytest.mark.usefixtures("arch")
def test_a_random_kernel_gives_what_python_does(kernel_seed, tmp_path):
    path = tmp_path / "generated.py"
    path.write_text(Writer(kernel_seed).function())
    module, numbers = import_file(path), [n * n % 23 - 7 for n in range(64)]
    plain = {name: defaultdict(partial(Int, 0)) for name in ("table", "out", "tally")}
    plain["table"].update(enumerate(numbers))
    vars(module).update(PLAIN | plain)
    expected = [module.body(Int(p), Int(SAME)) for p in range(COUNT)]

    table, out, tally = sn.field(sn.i32), sn.field(sn.i32, shape=(COUNT, 4)), sn.field(sn.i32)
    sn.root.pointer(sn.i, 8).dense(sn.i, 8).place(table)
    sn.root.pointer(sn.i, 8).bitmasked(sn.i, 2).place(tally)
    table.from_numpy(numbers)
    vars(module).update(
        I=sn.i32, Vector=sn.Vector, floor=sn.floor, static=sn.static, table=table, out=out, tally=tally
    )
    body = sn.func(module.body)

    @sn.kernel
    def run(results: sn.types.ndarray(), same: int, serial: sn.template()):
        sn.loop_config(serialize=serial)
        for p in range(COUNT):
            results[p] = body(p, same)

    for serial in (True, False):
        out.fill(0)
        tally.parent(2).deactivate_all()
        run(results := np.zeros(COUNT, np.int32), SAME, serial)
        assert results.tolist() == expected
        assert nonzero(out) == {at: x for at, x in plain["out"].items() if x}
        assert nonzero(tally) == {(at,): x for at, x in plain["tally"].items() if x}
        assert tally.snode.active_count() == len(plain["tally"])
