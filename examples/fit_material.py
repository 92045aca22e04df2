"""A sand's stiffness and friction angle are recovered from a record of a column's collapse.

In the film the record is grey, and the sand that is being fitted is yellow.
"""

import numpy as np
from matplotlib.figure import Figure

import snodes as sn
from snodes.io import CommandLine, Film
from snodes.physics import MPM, Box, Plane, Sand

WIDTH, HEIGHT, SECONDS, SHOTS = 0.08, 0.12, 0.2, 8
GUESS = {"young": 1.5e5, "friction_angle": 22.0}


@sn.kernel
def compare(step: sn.template(), record: sn.template(), shot: int, loss: sn.template()):
    for p in range(step.count):
        gap = (step.position(p) - record[shot, int(step.id(p))]) / HEIGHT
        loss[None] += gap.norm_sqr() / (SHOTS * step.count)


def collapse(solver, after_each_shot):
    for shot in range(SHOTS):
        solver.run(SECONDS / SHOTS)
        after_each_shot(shot)


def fit(solver, sand, record, turns):
    """Yields each turn's loss. A parameter's stride grows while its slope keeps its sign, and else halves."""
    loss, strides, before = sn.field(float, ()), np.array([0.2, 0.1]), np.zeros(2)
    for _ in range(turns):
        solver.reset()
        with sn.ad.Tape(loss):
            collapse(solver, lambda shot: solver.apply(compare, record, shot, loss))
        yield loss[None]
        signs = np.sign([solver.gradient(name, sand) for name in GUESS])
        strides *= np.select([signs * before > 0, signs * before < 0], [1.2, 0.5], 1)
        before = np.where(signs * before < 0, 0, signs)
        for name, change in zip(GUESS, strides * before, strict=True):
            setattr(sand, name, getattr(sand, name) * np.exp(-change))
        sand.friction_angle = min(sand.friction_angle, 70)


def main():
    parser = CommandLine(__doc__, 16, "cells up the column")
    parser.add_positive("--turns", 30, "how many times to improve the guess")
    parser.add_argument("--young", type=float, default=5e4, help="of the record, in Pa; 5e4 by default")
    parser.add_argument("--friction-angle", type=float, default=35.0, help="of the record; 35 by default")
    options = parser.start()
    sand = Sand(options.young, friction_angle=options.friction_angle)
    solver, shots = MPM(HEIGHT / options.resolution, 2), []
    solver.add_body(Box((0, 0), (WIDTH, HEIGHT)), sand)
    solver.add_collider(Plane((0, 0), (1, 0)))
    solver.add_collider(Plane((0, 0), (0, 1)), sticky=True)
    collapse(solver, lambda _: shots.append(solver.get("position")))
    record = sn.Vector.field(2, float, (SHOTS, solver.count))
    record.from_numpy(np.array(shots))

    sand.young, sand.friction_angle = GUESS.values()
    film, losses = Film((0, 0), (2.5 * WIDTH, HEIGHT), solver.spacing / 3, frame_seconds=0.2), []
    colours = np.repeat([(150, 150, 160), (230, 170, 50)], solver.count, axis=0)
    for loss in fit(solver, sand, record, options.turns):
        losses.append(loss)
        film.add(np.concatenate([shots[-1], solver.get("position")]), colours)
    film.save(options.out / "fit_material.gif")
    np.savetxt(options.out / "loss.csv", losses, "%.6g", header="loss", comments="")
    axes = Figure().subplots(subplot_kw={"xlabel": "turn", "ylabel": "loss", "yscale": "log"})
    axes.plot(losses)
    axes.figure.savefig(options.out / "loss.png")
    print(f"Young's modulus is {sand.young:.4g} Pa, and the friction angle {sand.friction_angle:.4g} degrees")


if __name__ == "__main__":
    main()
