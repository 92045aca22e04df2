"""What a solver's step costs with next to nothing to do, against the last release that did not replay.

Run as a script, it measures whichever snodes Python finds, once for each line of input.
"""

import contextlib
import json
import sys
import time

import pytest
from releases import RELEASE, ROOT, start, unpacked

STEPS, ROUNDS = 100, 9


def scenes():
    from snodes.physics import MPM, SPH, Box, Elastic

    solid, liquid = MPM(0.1, 2, gravity=(0, -0.1)), SPH(0.05, 2, sound_speed=20, gravity=(0, -0.1))
    solid.add_body(Box((0, 0), (0.1, 0.1)), Elastic())
    liquid.add_fluid(Box((0, 0), (0.1, 0.1)))
    return {"MPM": solid, "SPH": liquid}


def seconds_a_step(solver):
    began = time.perf_counter()
    dt = [solver.step() for _ in range(STEPS)][-1]
    between, steps = time.perf_counter(), solver.steps
    solver.run(STEPS * dt)
    within = (time.perf_counter() - between) / (solver.steps - steps)
    assert solver.count == 4
    assert solver.get("velocity")[:, 1].mean() == pytest.approx(-0.1 * solver.time, rel=1e-3)
    return {"a call of `step`": (between - began) / STEPS, "within `run`": within}


def serve(arch):
    import snodes as sn

    sn.init(arch=arch, enable_fallback=False)
    solvers = scenes()
    for _ in sys.stdin:
        found = {f"{name}, {way}": x for name in solvers for way, x in seconds_a_step(solvers[name]).items()}
        print(json.dumps(found), flush=True)


def test_a_step_of_four_particles(arch, tables, tmp_path):
    rounds = [[], []]
    with contextlib.ExitStack() as stack:
        workers = [stack.enter_context(start(root, __file__, arch)) for root in (ROOT, unpacked(tmp_path))]
        for _ in range(ROUNDS):  # In turns, so that both meet the same load.
            for worker, found in zip(workers, rounds, strict=True):
                print(file=worker.stdin, flush=True)
                found.append(json.loads(worker.stdout.readline()))
    for case in rounds[0][0]:
        now, before = (min(each[case] for each in found) for found in rounds)
        row = {
            "Four particles": case,
            "snodes, µs": f"{now * 1e6:.0f}",
            f"{RELEASE}, µs": f"{before * 1e6:.0f}",
        }
        row |= {"Time": f"{now / before:.2f}x"}
        row |= {"At most": "0.2x" + " (missed)" * (now > before / 5)} if arch == "cpu" else {}
        tables["A solver's smallest step"].append(row)


if __name__ == "__main__":
    serve(sys.argv[1])
