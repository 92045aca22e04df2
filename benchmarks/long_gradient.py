"""The gradient of many solver steps of an elastic cube, beside the run alone.

python long_gradient.py ARCH CELLS_A_SIDE STEPS...
"""

import json
import sys
import time

import numpy as np

import snodes as sn
from snodes.physics import MPM, Box, Elastic, Plane
from snodes.runtime.session import session


@sn.kernel
def kinetic(step: sn.template(), loss: sn.template()):
    for p in range(step.count):
        loss[None] += step.mass(p) * step.velocity[p].norm_sqr() / 2


@sn.ad.grad_replaced
def note_memory(held):
    """The tape has given none back by the time that it comes to this."""


@sn.ad.grad_for(note_memory)
def _(held):
    held.append(session().memory.bytes)


def main():
    sn.init(arch=sys.argv[1], enable_fallback=False)
    solver, loss, held = MPM(1 / int(sys.argv[2])), sn.field(float, ()), []
    solver.add_body(Box((0, 0, 0), (1, 1, 1)), Elastic(1e6), (0.3, -0.5, 0))
    solver.add_collider(Plane((0, 0, 0), (0, 1, 0)), friction=0.3)
    dt = solver.step()

    def timed(steps, taped):
        solver.reset()
        solver.run(0)
        solver.apply(kinetic, loss)
        sn.sync()
        began = time.perf_counter()
        if taped:
            with sn.ad.Tape(loss):
                note_memory(held)
                solver.run(steps * dt)
                solver.apply(kinetic, loss)
        else:
            solver.run(steps * dt)
        sn.sync()
        return time.perf_counter() - began

    timed(20, True), timed(20, False)
    rows = []
    for steps in map(int, sys.argv[3:]):
        rows.append({"run_s": timed(steps, False), "taped_s": timed(steps, True), "bytes": held[-1]})
        rows[-1] |= {"steps": solver.steps, "particles": solver.count}
        assert np.isfinite(solver.gradient("velocity")).all()
    print(json.dumps(rows))


if __name__ == "__main__":
    main()
