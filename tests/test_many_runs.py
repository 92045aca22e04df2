import numpy as np
import pytest

import snodes as sn
from snodes.physics import MPM, SPH, Box, Elastic, Free, Sphere, Water

pytestmark = pytest.mark.usefixtures("arch")


def test_set_changes_the_rows_that_get_gives():
    solver = MPM(0.1, 2, gravity=(0, 0))
    solver.add_body(Box((0, 0), (0.2, 0.2)), Elastic())
    ids = solver.add_body(Box((1, 0), (1.2, 0.2)), Elastic())[::-1]
    before = solver.get("position")
    solver.set("position", lambda x: np.add(x, (0, 5)), ids)
    solver.set("velocity", (2, 0), ids)
    solver.run(0.01)
    before[16:] += (0.02, 5)
    assert solver.get("position") == pytest.approx(before, abs=1e-5)
    for name, values, message in (("id", 0, "takes"), ("mass", 0, "above 0"), ("velocity", [1], "shape")):
        with pytest.raises(sn.ArgumentError, match=message):
            solver.set(name, values)


@pytest.mark.large
@pytest.mark.parametrize("method", [MPM, SPH])
def test_a_run_after_reset_repeats_the_first(method):
    tank, ball = Box((900, 0), (900.4, 0.4)), Sphere((900.2, 0.12), 0.06)
    if method is MPM:
        (solver := MPM(0.04, 2)).add_tank(tank)
        body = solver.add_collider(ball, motion=Free(500, velocity=(0, -1)))
        solver.add_body(Box((900, 0), (900.4, 0.06)), water := Water())
        solver.add_emitter((900.05, 0.3), 0.02, water, (0, -2))
    else:
        (solver := SPH(0.02, 2, sound_speed=20)).add_tank(tank)
        solver.add_fluid(Box((900, 0), (900.4, 0.1)))
        solver.set("pressure", 900, [3, 1])
        assert solver.get("pressure", [1, 3]) == pytest.approx(900)
        body = solver.add_wall(ball, motion=Free(500, velocity=(0, -1)))

    def run():
        solver.run(0.03)
        return np.concatenate([solver.get("position").ravel(), body.position, body.velocity, [solver.steps]])

    first = run()
    solver.set("velocity", (0.5, 0))
    solver.run(0.01)
    for _ in range(2):
        solver.reset()
        assert solver.time == 0 and body.velocity.tolist() == [0, -1]
        assert run() == pytest.approx(first, abs=1e-4)
    solver.add_tank(tank)
    with pytest.raises(sn.ArgumentError, match="after the first step"):
        solver.reset()
