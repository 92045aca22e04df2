"""A cloud's density is recovered from pictures of it, on a sparse grid that drops the blocks that are empty.

The film shows the cloud, and beside it the fit, from a side that the fit has not seen.
"""

import numpy as np
from matplotlib.figure import Figure

import snodes as sn
from snodes.io import CommandLine, Film

BLOCK, PIXELS_A_VOXEL = 4, 1.5


@sn.kernel
def render(density: sn.template(), cameras: sn.template(), pictures: sn.template(), size: int):
    """A pixel is the share of the light that gets through. A camera's rows are right, up and forward."""
    for view, i, j in pictures:
        right, up, forward = cameras[view][0, :], cameras[view][1, :], cameras[view][2, :]
        x, y = (sn.Vector([i, j]) + 0.5) / pictures.shape[1] - 0.5
        depth = 0.0
        for cell, enter, leave in sn.ray(
            density, size * (0.5 + x * right + y * up - forward), forward, 2 * size
        ):
            depth += density[cell] * (leave - enter) / size
        pictures[view, i, j] = sn.exp(-depth)


@sn.kernel
def compare(ours: sn.template(), theirs: sn.template(), loss: sn.template()):
    for pixel in sn.grouped(ours):
        loss[None] += (ours[pixel] - theirs[pixel]) ** 2 / (ours.shape[0] * ours.shape[1] ** 2)


@sn.kernel
def descend(density: sn.template(), moments: sn.template(), turn: int):
    """Adam, from Kingma and Ba (2015). No density falls below zero."""
    for cell in sn.grouped(density):
        slope, keep = density.grad[cell], sn.Vector([0.8, 0.99])
        moments[cell] = keep * moments[cell] + (1 - keep) * sn.Vector([slope, slope**2])
        mean, square = moments[cell] / (1 - keep ** (turn + 1))
        density[cell] = sn.max(density[cell] - 0.8 * mean / (sn.sqrt(square) + 1e-12), 0)


def cloud(points):
    """Two linked rings, in a cube from -1 to 1."""
    x, y, z = points.T
    gaps = np.hypot(np.hypot(x + 0.22, y) - 0.44, z), np.hypot(np.hypot(x - 0.22, z) - 0.44, y)
    return 12 * np.maximum(1 - (np.minimum(*gaps) / 0.18) ** 2, 0)


def cameras_at(numbers, count):
    """On a spiral over half a sphere."""
    height, turn = (numbers + 0.5) / count, 2.4 * numbers
    forward = np.stack(
        [np.sqrt(1 - height**2) * np.sin(turn), height, np.sqrt(1 - height**2) * np.cos(turn)], 1
    )
    right = np.cross(forward, (0, 1, 0)) / np.sqrt(1 - height**2)[:, None]
    cameras = sn.Matrix.field(3, 3, float, len(numbers))
    cameras.from_numpy(np.stack([right, np.cross(right, forward), forward], axis=1))
    return cameras


def grid(size):
    density, blocks = sn.field(float), sn.FieldsBuilder().pointer(sn.ijk, size // BLOCK)
    blocks.dense(sn.ijk, BLOCK).place(density)
    return density, blocks


def main():
    parser = CommandLine(__doc__, 48, "voxels along a side")
    parser.add_positive("--turns", 80, "how many times to improve the guess")
    parser.add_positive("--views", 32, "how many pictures")
    options = parser.start()
    size = -(-options.resolution // BLOCK) * BLOCK
    side, cells = round(size * PIXELS_A_VOXEL), np.argwhere(np.ones((size,) * 3))
    true, (subject, _), (density, blocks) = cloud((cells + 0.5) * 2 / size - 1), grid(size), grid(size)
    subject.from_coo(cells[true > 0], true[true > 0])
    cameras, unseen = cameras_at(np.arange(options.views), options.views), cameras_at(np.array([0.2]), 2)
    ours, theirs, still = (sn.field(float, (n, side, side)) for n in (options.views, options.views, 1))
    render(subject, cameras, theirs, size)

    def seen(field):
        render(field, unseen, still, size)
        return still.to_numpy()[0]

    moments, loss = sn.Vector.field(2, float), sn.field(float, ())
    sn.FieldsBuilder().pointer(sn.ijk, size // BLOCK).dense(sn.ijk, BLOCK).place(moments)
    density.from_coo(cells, np.full(len(cells), 0.1))
    blocks.lazy_grad()
    film, losses = Film((0, 0), (2 * side, side), 0.75, frame_seconds=0.08), []
    for turn in range(options.turns):
        with sn.ad.Tape(loss):
            render(density, cameras, ours, size)
            compare(ours, theirs, loss)
        descend(density, moments, turn)
        if turn % 20 == 19:
            blocks.prune(0.05)
        losses.append(loss[None])
        both = np.concatenate([seen(subject), seen(density)])
        film.add(np.argwhere(np.ones_like(both)) + 0.5, 255 * both.reshape(-1, 1) ** [1, 0.7, 0.4])
    film.save(options.out / "fit_volume.gif")
    np.savetxt(options.out / "loss.csv", losses, "%.6g", header="loss", comments="")
    axes = Figure().subplots(subplot_kw={"xlabel": "turn", "ylabel": "loss", "yscale": "log"})
    axes.plot(losses)
    axes.figure.savefig(options.out / "loss.png")
    error = np.linalg.norm(density.to_numpy().ravel() - true) / np.linalg.norm(true)
    print(
        f"{blocks.active_count() / (size // BLOCK) ** 3:.0%} of the blocks are left; the error is {error:.1%}"
    )


if __name__ == "__main__":
    main()
