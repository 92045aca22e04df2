"""Depth images of a mesh are fused into a hashed distance field, which is then ray-cast and meshed.

The method is from Curless and Levoy, "A volumetric method for building complex models from range
images" (1996).
"""

from pathlib import Path

import numpy as np

import snodes as sn
from snodes import volumes
from snodes.io import CommandLine, Film, resumable
from snodes.io.meshes import read_triangles

WIDTH, HEIGHT, FOCUS, BAND, BLOCK = 640, 480, 525.0, 4, 8
Pose = sn.types.struct(axes=sn.math.mat3, eye=sn.math.vec3)
"""The columns of `axes` are right, up and forward."""


class Scan:
    """Each voxel has the mean of the distances that cameras saw, along their rays, from it to the surface."""

    def __init__(self, voxel):
        self.voxel, self.band = voxel, BAND * voxel
        self.distance, self.weight = sn.field(sn.f32, background=self.band), sn.field(sn.f32)
        self.blocks = sn.root.hash(sn.ijk)
        self.blocks.dense(sn.ijk, BLOCK).place(self.weight)
        self.blocks.bitmasked(sn.ijk, BLOCK).place(self.distance)  # Active only where a camera has seen.

    @sn.kernel
    def fuse(self, depths: sn.types.ndarray(sn.f32, 2), pose: Pose):
        for x, y in sn.ndrange(WIDTH // 2, HEIGHT // 2):
            depth, way = (
                depths[2 * x, 2 * y],
                pose.axes @ sn.Vector([2 * x - WIDTH / 2, 2 * y - HEIGHT / 2, FOCUS]),
            )
            if 0 < depth < sn.math.inf:
                for n in range(-1, 2):
                    point = pose.eye + (depth + n * self.band) / FOCUS * way
                    sn.activate(self.blocks, sn.round(point / self.voxel, int) // BLOCK)
        for at in sn.grouped(self.weight):
            self.update(at, depths, pose)

    @sn.func
    def update(self, at, depths: sn.template(), pose):
        seen = pose.axes.transpose() @ (at * self.voxel - pose.eye)
        x, y = sn.floor(seen.xy / seen.z * FOCUS + [WIDTH / 2, HEIGHT / 2], int)
        if seen.z > 0 and 0 <= x < WIDTH and 0 <= y < HEIGHT and 0 < depths[x, y] < sn.math.inf:
            gap = depths[x, y] - seen.z
            if gap > -self.band:
                weight = self.weight[at] + 1
                self.distance[at] += (min(gap, self.band) - self.distance[at]) / weight
                self.weight[at] = weight


def knot():
    """A tube round a trefoil."""
    t = np.linspace(0, 2 * np.pi, 2000)
    curve = np.stack([np.sin(t) + 2 * np.sin(2 * t), np.cos(t) - 2 * np.cos(2 * t), -np.sin(3 * t)], axis=1)
    vertices, triangles = volumes.Volume.from_particles(curve, 0.5, 0.08).to_mesh()
    return vertices[triangles]


def pose_of(frame, frames):
    """On a spiral over a sphere, facing its middle."""
    height, turn = 1.8 * (frame + 0.5) / frames - 0.9, 2.4 * frame
    forward = -np.array(
        [np.sqrt(1 - height**2) * np.sin(turn), height, np.sqrt(1 - height**2) * np.cos(turn)]
    )
    right = np.cross(forward, (0, 1, 0)) / np.sqrt(1 - height**2)
    return np.stack([right, np.cross(right, forward), forward], axis=1), -2.6 * forward


def rays(axes):
    x, y = np.indices((WIDTH, HEIGHT)) + 0.5
    return np.stack([x - WIDTH / 2, y - HEIGHT / 2, np.full_like(x, FOCUS)], axis=-1) @ axes.T / FOCUS


def photograph(subject, axes, eye):
    """Each pixel's depth along the camera's axis."""
    return (subject.cast(eye, rays(axes)) / np.linalg.norm(rays(axes), axis=-1)).astype(np.float32)


def main():
    parser = CommandLine(__doc__, 100, "voxels a metre")
    parser.add_positive("--frames", 30, "how many depth images")
    parser.add_argument("--mesh", type=Path, metavar="FILE", help="in place of the knot")
    options = parser.start()
    corners = np.array(read_triangles(options.mesh)) if options.mesh else knot()
    corners -= (corners.min(axis=(0, 1)) + corners.max(axis=(0, 1))) / 2
    subject = volumes.Volume.from_mesh(corners * 0.9 / abs(corners).max(), 0.6 / options.resolution)
    scan, film = (
        Scan(1 / options.resolution),
        Film((-1, -1, -1), (1, 1, 1), 1 / options.resolution, frame_seconds=0.15),
    )
    state = {"distance": scan.distance, "weight": scan.weight}
    for frame in resumable(options.out / "fusion", options.frames, options.resume, film=film, fields=state):
        axes, eye = pose_of(frame, options.frames)
        scan.fuse(photograph(subject, axes, eye), Pose(axes, eye))
        cells, distances = scan.distance.to_coo()
        film.add(cells[abs(distances) < scan.voxel] * scan.voxel, (110, 170, 220))

    fused = volumes.Volume.from_field(scan.distance, scan.voxel, name="scan")
    volumes.write(options.out / "fusion.vdb", fused)
    axes, eye = pose_of(0.37, 1)
    is_hit = np.isfinite(depths := photograph(fused, axes, eye))
    normals = fused.sample_gradient(eye + depths[is_hit, None] * rays(axes)[is_hit])
    image = np.zeros((WIDTH, HEIGHT))
    image[is_hit] = abs(normals @ axes[:, 2]) / np.maximum(np.linalg.norm(normals, axis=1), 1e-9)
    sn.tools.imwrite(image, options.out / "fusion.png")

    vertices, triangles = fused.to_mesh(active_only=True)
    writer = sn.tools.PLYWriter(len(vertices), len(triangles))
    writer.add_vertex_pos(*vertices.T)
    writer.add_faces(triangles)
    writer.export(options.out / "fusion.ply")
    error = np.median(abs(subject.sample(vertices))) / scan.voxel
    print(f"{len(triangles):,} triangles, half of whose corners are within {error:.2f} voxels of the mesh")


if __name__ == "__main__":
    main()
