"""The work that the tools for volumes are timed on."""

import runpy
import time
from pathlib import Path

import numpy as np

import snodes as sn
from snodes import volumes
from snodes.volumes import Volume


def best(work, turns=3):
    """Its result and its best time, after a turn that compiles."""
    times = []
    for _ in range(turns + 1):
        result, began = None, time.perf_counter()
        result = work()
        sn.sync()
        times.append(time.perf_counter() - began)
    return result, min(times[1:])


def enclosed(volume):
    vertices, triangles = volume.to_mesh()
    a, b, c = vertices[triangles].swapaxes(0, 1)
    return np.einsum("ij,ij", a, np.cross(b, c)) / 6


def particles(count, side=0.5):
    """The R3 sequence, which fills a cube evenly."""
    return (
        np.arange(1, count + 1)[:, None]
        * [0.8191725133961645, 0.6710436067037893, 0.5497004779019703]
        % 1
        * side
    )


def ray_origins(width, height):
    y, z = np.indices((height, width)) + 0.5
    return np.stack([np.full_like(y, -2), 2 * y / height - 1, 2 * z / width - 0.8], axis=-1)


def near(corners, voxel, count):
    rng = np.random.default_rng(0)
    return (
        corners.mean(axis=1)[rng.integers(len(corners), size=count)] + rng.normal(0, voxel, (count, 3))
    ).astype("f4")


def tools(corners, cells, folder, scale=1):
    """Functions by name. There are `scale` times the usual particles and rays."""
    voxel = np.ptp(corners, axis=(0, 1)).max() / cells
    volume, ball = Volume.from_mesh(corners, voxel), Volume.from_particles([(0.3, 0.2, 0.1)], 0.4, voxel)
    points, side = particles(round(10**6 * scale), 0.5 * scale ** (1 / 3)), round(1024 * scale**0.5)
    origins, samples = ray_origins(side, side), near(corners, voxel, round(10**6 * scale))
    volumes.write(path := folder / "ours.vdb", volume)
    return voxel, {
        "from_mesh": lambda: Volume.from_mesh(corners, voxel),
        "from_particles": lambda: Volume.from_particles(points, 2 / 256, 1 / 256),
        "smooth": volume.smooth,
        "offset": lambda: volume.offset(2 * voxel),
        "resample": lambda: volume.resample(2 * voxel),
        "cast": lambda: volume.cast(origins, (1, 0, 0)),
        "to_mesh": volume.to_mesh,
        "union": lambda: volume | ball,
        "intersection": lambda: volume & ball,
        "difference": lambda: volume - ball,
        "write": lambda: volumes.write(path, volume),
        "read": lambda: volumes.read(path)[0],
        "sample": lambda: volume.sample(samples),
    }


def answer(result):
    """As `openvdb_peer.cc` gives it."""
    if isinstance(result, Volume):
        return enclosed(result)
    return 0 if result is None else len(result[1]) if isinstance(result, tuple) else np.isfinite(result).sum()


def on_the_device(corners):
    """What is timed on a GPU. Rays and depths are there already, and stay there."""
    voxel = np.ptp(corners, axis=(0, 1)).max() / 1024
    volume, depths = Volume.from_mesh(corners, voxel), sn.field(sn.f32, (1920, 1080))
    fusion = runpy.run_path(str(Path(__file__).parents[1] / "examples" / "fusion.py"))
    scan, (axes, eye), image = fusion["Scan"](0.01), fusion["pose_of"](3, 10), sn.ndarray(sn.f32, (640, 480))
    image.from_numpy(fusion["photograph"](volume, axes, eye))
    pose = fusion["Pose"](axes, eye)

    @sn.kernel
    def look():
        for x, y in depths:
            depths[x, y] = volume.cast([-2.6, 0.1, 0.2], [1300, y - 539.5, x - 959.5])

    return {
        "mesh to level set": lambda: Volume.from_mesh(corners, voxel),
        "meshing": lambda: volume.to_mesh(device=True),
        "meshing, with the copy to the host": volume.to_mesh,
        "1920 x 1080 rays": look,
        "fusing a depth frame": lambda: scan.fuse(image, pose),
    }


def shell(cells, inner):
    """The Poisson solver on the cells between two radii, of which the outer is 1."""
    x, b = sn.field(sn.f64), sn.field(sn.f64)
    sn.root.hash(sn.ijk).bitmasked(sn.ijk, 8).place(x, b)

    @sn.kernel
    def fill(cells: int, inner: float):
        for at in sn.grouped(sn.ndrange(*[(-cells // 2, cells // 2)] * 3)):
            if inner <= (at + 0.5).norm() / cells * 2 < 1:
                b[at] = sn.random() + at.x / cells

    fill(cells, inner)
    solver = sn.linalg.Poisson(x, b)
    return lambda: x.fill(0) or solver.solve(1e-6)
