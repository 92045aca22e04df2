"""The benchmark programs, in the dialect that snodes and Taichi share. `sn` is either module.

Each gives a `Workload`. Only `binned`, `background` and `root="hash"` need snodes.
"""

import itertools
from collections.abc import Callable
from typing import NamedTuple

import numpy as np


class Workload(NamedTuple):
    step: Callable[[], None]
    answers: Callable[[], dict]
    accesses: int
    """Reads and updates of grid cells in a step."""
    least_bytes: int
    """What a step must read and write, if it touches each datum once."""


def _field(sn, dtype, background):
    return sn.field(dtype, background=background) if background else sn.field(dtype)


def activate(sn, points=1_000_000, background=0):
    """Clears a 4096^3 domain, then counts points that lie on a sphere into it."""
    count = _field(sn, sn.i32, background)
    top = sn.root.pointer(sn.ijk, 32)
    top.pointer(sn.ijk, 16).dense(sn.ijk, 8).place(count)
    cell = sn.Vector.field(3, sn.i32, shape=points)
    direction = np.random.default_rng(1).normal(size=(points, 3))
    direction /= np.linalg.norm(direction, axis=1, keepdims=True)
    cell.from_numpy((2048 + direction * points**0.5 / 3).astype(np.int32))

    @sn.kernel
    def splat():
        for p in cell:
            count[cell[p]] += 1

    @sn.kernel
    def totals() -> sn.types.vector(2, sn.i32):
        found = sn.Vector([0, 0])
        for node in sn.grouped(count):
            found += sn.Vector([count[node] - background, 1])
        return found

    def step():
        top.deactivate_all()
        splat()

    step()
    active = int(totals()[1])
    return Workload(
        step, lambda: dict(zip(("total", "active"), totals(), strict=True)), points, 12 * points + 4 * active
    )


def stencil_offsets(shape, dim):
    if shape == "box":
        return [d for d in itertools.product((-1, 0, 1), repeat=dim) if any(d)]
    steps = (-1, 1) if shape == "star" else (-2, -1, 1, 2)
    return [tuple(step * (axis == along) for axis in range(dim)) for along in range(dim) for step in steps]


def stencil(
    sn,
    radius=200,
    shape="star",
    dim=3,
    real="f32",
    leaf=8,
    percent=None,
    root="pointer",
    top=32,
    thickness=16,
    background=0,
):
    """Two sweeps of a smoother over a spherical shell.

    `shape` is "star" (7 points in 3D), "box" (27) or "wide" (radius 2). With `percent`, leaves are
    bitmasked and about that share of the shell is active.
    """
    size, stored, real = int(real[1:]) // 8, getattr(sn, real), sn.f64 if real == "f64" else sn.f32
    axes, around = sn.axes(*range(dim)), stencil_offsets(shape, dim)
    middle = 2048 if dim == 3 else 2**17
    a, b = _field(sn, stored, background), _field(sn, stored, background)
    if root == "hash":
        block = sn.root.hash(axes)
    else:
        block = sn.root.pointer(axes, top * (2 if leaf < 8 else 1) * (1 if dim == 3 else 16)).pointer(
            axes, 16 if dim == 3 else 64
        )
    for each in (a, b):
        (block.dense if percent is None else block.bitmasked)(axes, leaf).place(each)
    reach, inner, outer = radius + thickness, (radius - thickness // 2) ** 2, (radius + thickness // 2) ** 2
    weight = 0.6 / len(around)

    @sn.func
    def start(at):
        square = sn.cast(at, sn.i64).norm_sqr()
        if sn.i64(inner) <= square < sn.i64(outer):
            chance = (at[0] * 79 + at[1] * 13 + at[dim - 1] * 31 + at[0] % 89 * (at[1] % 97)) % 100
            if chance < sn.static(percent or 100):
                a[at + middle] = (at[0] * 7 + at[1] * 3 + at[dim - 1] * (dim - 2)) % 11

    @sn.kernel
    def fill():
        for row in sn.grouped(sn.ndrange(*[(-reach, reach)] * (dim - 1))):
            flat = sn.cast(row, sn.f64).norm_sqr()
            near = int(sn.sqrt(sn.max(sn.f64(inner * 1.0) - flat, 0)))
            far = int(sn.sqrt(sn.max(sn.f64(outer * 1.0) - flat, 0))) + 2
            for last in range(near, far):
                start(sn.Vector([row[0], row[dim - 2], last][3 - dim :]))
                start(sn.Vector([row[0], row[dim - 2], -last][3 - dim :]))

    @sn.kernel
    def smooth(source: sn.template(), target: sn.template()):
        for at in sn.grouped(source):
            total = sn.cast(0, real)
            for d in sn.static(around):
                total += source[at + sn.Vector(d)]
            target[at] = 0.4 * source[at] + weight * total

    @sn.kernel
    def totals() -> sn.types.vector(2, sn.f64):
        found = sn.Vector.zero(sn.f64, 2)
        for at in sn.grouped(a):
            found += sn.Vector([sn.cast(a[at], sn.f64) ** 2, 1])
        return found

    def step():
        smooth(a, b)
        smooth(b, a)

    fill()
    cells = 2 * int(totals()[1])
    answers = lambda: dict(zip(("energy", "active"), totals(), strict=True))  # noqa: E731
    return Workload(step, answers, cells * (len(around) + 2), cells * 2 * size)


def _cube(side, per_cell, dx, ordered, corner=16):
    """Random points in a cube `side` cells wide. `ordered` sorts them by 4^3 block."""
    points = np.random.default_rng(2).random((round(side**3 * per_cell), 3)) * side + corner
    if ordered:
        points = points[np.lexsort(((points - 0.5) // 4).T[::-1])]
    return (points * dx).astype(np.float32)


def mpm(sn, side=40, material="fluid", binned=False, motion="spin", per_cell=8, degree=2, top=16):
    """One MLS-MPM step of a falling cube of particles on a sparse grid.

    `motion` is "spin", "drift" (0.2 cells a step as well) or "stir", in which the particles are
    carried round a vortex that shears them past each other. Without bins, they start in order.
    """
    dx, dt, stiffness = 1 / 256, 2e-5, 400.0
    corner = 16.5 if side == 1 else 16 + side // 4 * (motion == "stir")
    start, axis = _cube(side, per_cell, dx, not binned, corner), corner + side / 2
    count, elastic, width = len(start), material == "elastic", degree + 1
    shift = (degree - 1) / 2
    x, v = (sn.Vector.field(3, sn.f32, shape=count) for _ in range(2))
    affine = sn.Matrix.field(3, 3, sn.f32, shape=count)
    strain = sn.Matrix.field(3, 3, sn.f32, shape=count) if elastic else sn.field(sn.f32, shape=count)
    momentum, mass = sn.Vector.field(3, sn.f32), sn.field(sn.f32)
    upper = sn.root.pointer(sn.ijk, top)
    upper.pointer(sn.ijk, 16).dense(sn.ijk, 4).place(momentum, mass)
    arm = start - start.mean(axis=0, dtype=np.float64)
    wind = (motion == "drift") * np.array([0.16, 0, 0.12]) * dx / dt
    x.from_numpy(start)
    v.from_numpy((wind + 4 * np.stack([-arm[:, 2], -arm[:, 1], arm[:, 0]], axis=1)).astype(np.float32))
    strain.from_numpy(
        np.tile(np.eye(3, dtype=np.float32), (count, 1, 1)) if elastic else np.ones(count, np.float32)
    )
    bins = sn.Bins(x, cell_size=dx, shift=shift, grid=mass, carry=(v, affine, strain)) if binned else None
    inertia = (4 if degree == 2 else 3) / dx**2

    @sn.func
    def spline(f):
        if sn.static(degree == 2):
            return [0.5 * (1.5 - f) ** 2, 0.75 - (f - 1) ** 2, 0.5 * (f - 0.5) ** 2]
        else:
            t, u = f - 1, 2 - f
            return [u**3 / 6, 2 / 3 + t * t * (t / 2 - 1), 2 / 3 + u * u * (u / 2 - 1), t**3 / 6]

    @sn.func
    def stress_of(p):
        eye = sn.Matrix.identity(sn.f32, 3)
        if sn.static(elastic):
            f = (eye + dt * affine[p]) @ strain[p]
            strain[p] = f
            u, sigma, w = sn.svd(f)
            j = sigma[0, 0] * sigma[1, 1] * sigma[2, 2]
            return stiffness * ((f - u @ w.transpose()) @ f.transpose() + eye * j * (j - 1))
        else:
            strain[p] *= 1 + dt * affine[p].trace()
            return eye * stiffness * (strain[p] - 1)

    @sn.func
    def scatter(p, corner):
        f = x[p] / dx - corner
        w = spline(f)
        q = affine[p] - inertia * dt * stress_of(p)
        for i, j, k in sn.static(sn.ndrange(width, width, width)):
            d = sn.Vector([i, j, k])
            weight = w[i][0] * w[j][1] * w[k][2]
            momentum[corner + d] += weight * (v[p] + q @ ((d - f) * dx))
            mass[corner + d] += weight

    @sn.func
    def stirred(at):
        """A turn about the cube's upright axis, by an angle that grows outward and upward."""
        arm = at / dx - axis
        angle = (arm.y + side) / side**2 * 9 * (0.2 + (arm.x**2 + arm.z**2) / side**2)
        turn = sn.Vector([-arm.z, 0, arm.x]) * sn.sin(angle) - sn.Vector([arm.x, 0, arm.z]) * (
            1 - sn.cos(angle)
        )
        return turn * dx

    @sn.func
    def gather(p, corner):
        f = x[p] / dx - corner
        w = spline(f)
        velocity, gradient = sn.Vector.zero(sn.f32, 3), sn.Matrix.zero(sn.f32, 3, 3)
        for i, j, k in sn.static(sn.ndrange(width, width, width)):
            d = sn.Vector([i, j, k])
            share = w[i][0] * w[j][1] * w[k][2] * momentum[corner + d]
            velocity += share
            gradient += inertia * dx * share.outer_product(d - f)
        v[p], affine[p] = velocity, gradient
        if sn.static(motion == "stir"):
            x[p] += dt * velocity + stirred(x[p])
        else:
            x[p] += dt * velocity

    @sn.kernel
    def over_particles(action: sn.template()):
        if sn.static(binned):
            for p, corner in bins:
                action(p, corner)
        else:
            for p in x:
                action(p, int(sn.floor(x[p] / dx - shift)))

    @sn.kernel
    def on_grid():
        for node in sn.grouped(mass):
            if mass[node] > 0:
                momentum[node] = momentum[node] / mass[node] + sn.Vector([0, -9.8 * dt, 0])

    def step():
        upper.deactivate_all()
        if binned:
            bins.update()
        over_particles(scatter)
        on_grid()
        over_particles(gather)

    def answers():
        speed, place = v.to_numpy() - wind, x.to_numpy().astype(np.float64)
        spin = np.cross(place - place.mean(axis=0), speed)[:, 1].mean()
        return {"kinetic": (speed**2).sum() / count, "fall": speed[:, 1].mean(), "spin": spin}

    return Workload(step, answers, 2 * width**3 * count, count * (132 + (72 if elastic else 8)))


def neighbours(sn, side=32, binned=False):
    """Groups particles by cell, in lists or in bins, then sums an SPH density over 27 cells."""
    start = _cube(side, 8, 1.0, ordered=not binned)
    count = len(start)
    x, density = sn.Vector.field(3, sn.f32, shape=count), sn.field(sn.f32, shape=count)
    member = sn.field(sn.i32)
    top = sn.root.pointer(sn.ijk, 64)
    cell = top.dense(sn.ijk, 4).dynamic(sn.l, 256, chunk_size=32)
    cell.place(member)
    x.from_numpy(start)
    bins = sn.Bins(x, cell_size=1.0, carry=(density,)) if binned else None

    @sn.kernel
    def list_members():
        for p in x:
            sn.append(cell, int(x[p]), p)

    @sn.kernel
    def sum_over_lists():
        for p in x:
            total = 0.0
            for d in sn.grouped(sn.ndrange((-1, 2), (-1, 2), (-1, 2))):
                c = int(x[p]) + d
                for slot in range(sn.length(cell, c)):
                    square = (x[p] - x[member[c[0], c[1], c[2], slot]]).norm_sqr()
                    if square < 1:
                        total += (1 - square) ** 3
            density[p] = total

    @sn.kernel
    def sum_over_bins():
        for p, home in bins:
            total = 0.0
            for q in bins.near(home):
                square = (x[p] - x[q]).norm_sqr()
                if square < 1:
                    total += (1 - square) ** 3
            density[p] = total

    def step():
        if binned:
            bins.update()
            sum_over_bins()
        else:
            top.deactivate_all()
            list_members()
            sum_over_lists()

    def answers():
        found = density.to_numpy().astype(np.float64)
        far = ((x.to_numpy().astype(np.float64) - 16 - side / 2) ** 2).sum(axis=1)
        return {"density": found.mean(), "moment": (found * far).mean()}

    return Workload(step, answers, 27 * 8 * count, 32 * count)


def launch(sn, calls=1000):
    """Many launches of a loop over a few active blocks: the fixed cost of a call."""
    a = sn.field(sn.f32)
    sn.root.pointer(sn.ij, 16).pointer(sn.ij, 16).dense(sn.ij, 8).place(a)
    for i in range(8):
        a[200 * i, 100 * i] = 1

    @sn.kernel
    def bump(amount: sn.f32):
        for i, j in a:
            a[i, j] += amount

    def step():
        for _ in range(calls):
            bump(1.0)

    return Workload(step, lambda: {"value": a[0, 0]}, 512 * calls, 4096 * calls)


def lone_block(sn, top=2, calls=200):
    """Activates one block under a pointer node of `top`^3 cells, loops over it, and clears it."""
    a = sn.field(sn.f32)
    upper = sn.root.pointer(sn.ijk, top)
    upper.dense(sn.ijk, 8).place(a)

    @sn.kernel
    def touch():
        a[9, 9, 9] = 1
        for at in sn.grouped(a):
            a[at] += 1

    def step():
        for _ in range(calls):
            upper.deactivate_all()
            touch()

    return Workload(step, lambda: {"value": a[9, 9, 9]}, 512 * calls, 4096 * calls)


def items(sn, node="dense", calls=50):
    """Loops over 2^20 items, in a `node` that is "dense" or "dynamic"."""
    a = sn.field(sn.f32)
    getattr(sn.root, node)(sn.i, 2**20).place(a)
    a.from_numpy(np.ones(2**20, np.float32))

    @sn.kernel
    def bump():
        for n in a:
            a[n] += 1

    def step():
        for _ in range(calls):
            bump()

    return Workload(step, lambda: {"value": a[2**20 - 1]}, calls << 20, calls << 23)


def unrolled(sn, copies=500):
    """Each step compiles a kernel with a static loop of this many `copies`."""
    a, made = sn.field(sn.f32, shape=64), itertools.count(2)

    @sn.kernel
    def mix(salt: sn.template()):
        for n in a:
            x = a[n]
            for copy in sn.static(range(copies)):
                x = x * 0.5 + (salt + copy) * a[(n + copy) % 64]
            a[n] = sn.min(x, 0)

    return Workload(lambda: mix(next(made)), lambda: {"value": a[0]}, 64 * copies, 512)


def copy(sn, megabytes=256, wide=False):
    """Copies one dense field to another, to measure the machine. A GPU is fastest with `wide` elements."""
    width = 4 if wide else 1
    a, b = (sn.Vector.field(width, sn.f32, shape=(megabytes << 18) // width) for _ in range(2))
    a.fill(1)

    @sn.kernel
    def move():
        for n in a:
            b[n] = a[n]

    return Workload(move, lambda: {"value": b[5][0]}, megabytes << 17, megabytes << 21)
