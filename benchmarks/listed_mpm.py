"""A complete sparse MPM solver as Taichi's users write one, with no `Bins`. It runs on both engines.

    python listed_mpm.py ENGINE ARCH FORM [PARTICLES]

Cubes of water, jelly, snow and sand, each in random order, fall towards one another. Every step lists the
particles of each block of the grid, and the transfers loop over those lists with range hints. FORM is
`plain`, where each transfer is a kernel, or `fused`, where one gathers from a grid and scatters to another.
With `_quantised` after either, a particle is packed into 56 bytes, and not 104.

Prints one JSON line: the seconds to the end of the first step, the median seconds of a later step and of
each kernel, and checksums that must agree between engines.
"""

import importlib
import json
import os
import statistics
import sys
import time

os.environ["TI_SKIP_VERSION_CHECK"] = "ON"
ENGINE, ARCH, NAME = sys.argv[1:4]
FORM, _, IS_QUANTISED = NAME.partition("_")
PARTICLES = int(sys.argv[4]) if sys.argv[4:] else 200_000 if ARCH == "cpu" else 4_000_000
sn = importlib.import_module(ENGINE)
pool = {"device_memory_GB": 16} if ENGINE == "taichi" and ARCH != "cpu" else {}
began = time.perf_counter()
sn.init(arch=getattr(sn, ARCH), offline_cache=False, enable_fallback=False, fast_math=True, **pool)

WATER, JELLY, SNOW, SAND = range(4)
CELLS, LEAF, STEPS = 4096, 4, 5
DX, DT = 1 / 256, 1e-4
SIDE = (PARTICLES / 4 / 8) ** (1 / 3) * DX  # Of a cube, which has eight particles to a cell.
FLOOR = -int(SIDE / 2 / DX)
MU, LAMBDA, FRICTION = 400.0, 300.0, 0.4  # The density is 1, and a particle's mass is the unit.

# On a GPU, Taichi hangs when a long list is written past its end. So it gets a dense node.
particles = sn.root.dense(sn.i, PARTICLES) if ENGINE == "taichi" else sn.root.dynamic(sn.i, 2**30, 2**20)


def pack(bits, fields, beside=None, **options):
    word = sn.BitpackedFields(max_num_bits=bits)
    word.place(*fields, **options)
    if beside is not None:
        word.place(beside)
    particles.place(word)


if IS_QUANTISED:
    quant = sn.types.quant
    x, v = sn.Vector.field(3, quant.fixed(21, max_value=1)), sn.Vector.field(3, quant.float(6, 18))
    affine, strain = (
        sn.Matrix.field(3, 3, quant.float(5, 9)),
        sn.Matrix.field(3, 3, quant.fixed(21, max_value=4)),
    )
    # Taichi's `*=` is wrong on a fixed-point field, so `packing` stays an f32.
    packing, material = sn.field(sn.f32), sn.field(quant.int(3))
    pack(64, [x])
    pack(64, [v], material, shared_exponent=True)
    for row in range(3):
        pack(64, [strain.get_scalar_field(row, column) for column in range(3)])
    for row in range(3):
        pack(32, [affine.get_scalar_field(row, column) for column in range(3)], shared_exponent=True)
    particles.place(packing)
else:
    x, v = sn.Vector.field(3, sn.f32), sn.Vector.field(3, sn.f32)
    affine, strain = sn.Matrix.field(3, 3, sn.f32), sn.Matrix.field(3, 3, sn.f32)
    packing, material = sn.field(sn.f32), sn.field(sn.i32)
    particles.place(x, v, affine, strain, packing, material)


class Grid:
    """Nodes on both sides of the origin, and for each block of them a list of the particles in it."""

    def __init__(self):
        self.velocity, self.mass, self.members = (
            sn.Vector.field(3, sn.f32),
            sn.field(sn.f32),
            sn.field(sn.i32),
        )
        self.top = sn.root.pointer(sn.ijk, CELLS // 128)
        block = self.top.pointer(sn.ijk, 128 // LEAF)
        for part in [self.mass] + [self.velocity.get_scalar_field(d) for d in range(3)]:
            block.dense(sn.ijk, LEAF).place(part, offset=(-CELLS // 2,) * 3)
        lists = block.dynamic(sn.l, 2**20, chunk_size=8 * LEAF**3)
        lists.place(self.members, offset=(-CELLS // 2 // LEAF,) * 3 + (0,))


@sn.func
def scrambled(n):
    """A number in [0, 1) that looks random, and is the same on every engine."""
    bits = sn.cast(n, sn.u32) * sn.u32(747796405) + sn.u32(12345)
    for _ in sn.static(range(2)):
        bits = (bits ^ (bits >> sn.u32(15))) * sn.u32(1103515245)
    return sn.cast(bits >> sn.u32(8), sn.f32) / 2**24


@sn.kernel
def add_cube(first: int, count: int, kind: int, east: float, north: float):
    for p in range(first, first + count):
        within = sn.Vector([scrambled(3 * p + d) for d in sn.static(range(3))]) - 0.5
        x[p] = (within + 0.52 * sn.Vector([east, 0, north])) * SIDE
        v[p] = sn.Vector([-east - within.z, -1, -north + within.x])
        affine[p] = sn.Matrix.zero(sn.f32, 3, 3)
        strain[p] = sn.Matrix.identity(sn.f32, 3)
        packing[p] = 0 if kind == SAND else 1
        material[p] = kind


@sn.func
def corner_of(point):
    return int(sn.floor(point / DX - 0.5))


@sn.func
def hinted(corner, origin, low: sn.template(), high: sn.template()):
    for d in sn.static(range(3)):
        corner[d] = sn.assume_in_range(corner[d], origin[d], low, high)
    return corner


@sn.func
def splines(f):
    """Row n holds, for each axis, the weight of the node that is n past the corner."""
    return sn.Matrix.rows([0.5 * (1.5 - f) ** 2, 0.75 - (f - 1) ** 2, 0.5 * (f - 0.5) ** 2])


@sn.func
def cache(velocity: sn.template()):
    for d in sn.static(range(3)):
        sn.block_local(velocity.get_scalar_field(d))


@sn.func
def diagonal(values):
    return sn.Matrix([[values[0], 0, 0], [0, values[1], 0], [0, 0, values[2]]])


@sn.func
def yield_sand(p, stretch):
    """The logarithms of the stretches, brought back to the cone that friction can hold."""
    logs = sn.log(sn.max(abs(stretch), 1e-4))
    swelling = logs.sum() + packing[p]
    shear = logs - logs.sum() / 3
    packing[p] = sn.max(swelling, 0)
    if swelling >= 0:
        logs = sn.Vector.zero(sn.f32, 3)
    else:
        excess = shear.norm() + (1.5 * LAMBDA / MU + 1) * swelling * FRICTION
        logs -= sn.max(excess, 0) / shear.norm(1e-20) * shear
    return logs


@sn.func
def deform(p, gradient):
    """Advances the particle's strain, and returns its Kirchhoff stress."""
    kind, unit = material[p], sn.Matrix.identity(sn.f32, 3)
    trial = (unit + DT * gradient) @ strain[p]
    left, middle, right = sn.svd(trial)
    stretch = sn.Vector([middle[d, d] for d in sn.static(range(3))])
    stress = sn.Matrix.zero(sn.f32, 3, 3)
    if kind == SAND:
        logs = yield_sand(p, stretch)
        trial = left @ diagonal(sn.exp(logs)) @ right.transpose()
        stress = left @ diagonal(2 * MU * logs + LAMBDA * logs.sum()) @ left.transpose()
    else:
        hardness = 0.3 if kind == JELLY else 1.0
        if kind == SNOW:
            kept = sn.min(sn.max(stretch, 0.975), 1.0045)
            packing[p] *= stretch.x * stretch.y * stretch.z / (kept.x * kept.y * kept.z)
            hardness, stretch = sn.exp(10 * (1 - packing[p])), kept
            trial = left @ diagonal(kept) @ right.transpose()
        volume = stretch.x * stretch.y * stretch.z
        stress = hardness * LAMBDA * volume * (volume - 1) * unit
        if kind == WATER:
            trial = diagonal(sn.Vector([volume, 1, 1]))
        else:
            stress += 2 * hardness * MU * (trial - left @ right.transpose()) @ trial.transpose()
    strain[p] = trial
    return stress


@sn.func
def spread(p, corner, gradient, velocity: sn.template(), mass: sn.template()):
    push = DX * gradient - 4 * DT / DX * deform(p, gradient)
    f = x[p] / DX - corner
    w, speed = splines(f), v[p]
    for d in sn.static(sn.grouped(sn.ndrange(3, 3, 3))):
        weight = w[d[0], 0] * w[d[1], 1] * w[d[2], 2]
        velocity[corner + d] += weight * (speed + push @ (d - f))
        mass[corner + d] += weight


@sn.func
def collect(p, corner, velocity: sn.template()):
    """Returns the velocity at the particle, and its gradient."""
    f = x[p] / DX - corner
    w, speed, gradient = splines(f), sn.Vector.zero(sn.f32, 3), sn.Matrix.zero(sn.f32, 3, 3)
    for d in sn.static(sn.grouped(sn.ndrange(3, 3, 3))):
        share = w[d[0], 0] * w[d[1], 1] * w[d[2], 2] * velocity[corner + d]
        speed += share
        gradient += 4 / DX * share.outer_product(d - f)
    return speed, gradient


@sn.kernel
def list_members(members: sn.template()):
    sn.loop_config(block_dim=64)
    for p in x:
        sn.append(members.parent(), (corner_of(x[p]) + CELLS // 2) // LEAF, p)


@sn.kernel
def to_grid(members: sn.template(), velocity: sn.template(), mass: sn.template()):
    sn.loop_config(block_dim=256)
    cache(velocity)
    sn.block_local(mass)
    for slot in sn.grouped(members):
        p, origin = members[slot], sn.rescale_index(members, mass, slot)
        spread(p, hinted(corner_of(x[p]), origin, 0, 1), affine[p], velocity, mass)


@sn.kernel
def to_particles(members: sn.template(), velocity: sn.template(), mass: sn.template()):
    sn.loop_config(block_dim=256)
    cache(velocity)
    for slot in sn.grouped(members):
        p, origin = members[slot], sn.rescale_index(members, mass, slot)
        v[p], affine[p] = collect(p, hinted(corner_of(x[p]), origin, 0, 1), velocity)
        x[p] += DT * v[p]


@sn.kernel
def grid_to_grid(members: sn.template(), old: sn.template(), velocity: sn.template(), mass: sn.template()):
    sn.loop_config(block_dim=256)
    cache(old)
    cache(velocity)
    sn.block_local(mass)
    for slot in sn.grouped(members):
        p, origin = members[slot], sn.rescale_index(members, mass, slot)
        speed, gradient = collect(p, hinted(corner_of(x[p]), origin, 0, 1), old)
        v[p] = speed
        x[p] += DT * speed
        spread(p, hinted(corner_of(x[p]), origin, -1, 2), gradient, velocity, mass)


@sn.kernel
def update_grid(velocity: sn.template(), mass: sn.template()):
    for node in sn.grouped(mass):
        if mass[node] > 0:
            speed = velocity[node] / mass[node] - sn.Vector([0, 9.8 * DT, 0])
            if node.y < FLOOR:
                speed.y = sn.max(speed.y, 0)
            velocity[node] = speed


@sn.kernel
def top_speed() -> float:
    fastest = 0.0
    for p in v:
        sn.atomic_max(fastest, abs(v[p]).max())
    return fastest


@sn.kernel
def means() -> sn.types.vector(4, sn.f64):
    found = sn.Vector.zero(sn.f64, 4)
    for p in x:
        found += sn.cast(sn.Vector([1, v[p].norm_sqr(), x[p].norm(), strain[p].determinant()]), sn.f64)
    return found / PARTICLES


def clear(grid):
    grid.top.deactivate_all()


def plain_step(run, grids):
    (grid,) = grids
    run(clear, grid)
    run(list_members, grid.members)
    run(to_grid, grid.members, grid.velocity, grid.mass)
    run(update_grid, grid.velocity, grid.mass)
    run(to_particles, grid.members, grid.velocity, grid.mass)
    return run(top_speed)


def fused_step(run, grids):
    old, new = grids
    run(clear, new)
    run(list_members, old.members)
    run(grid_to_grid, old.members, old.velocity, new.velocity, new.mass)
    run(update_grid, new.velocity, new.mass)
    grids.reverse()
    return run(top_speed)


def start_fused(old, new):
    """The fused step begins by gathering, so the particles' first velocities must be on a grid."""
    list_members(new.members)
    to_grid(new.members, old.velocity, old.mass)
    update_grid(old.velocity, old.mass)


def call(function, *arguments):
    return function(*arguments)


def main():
    step, grids = {"plain": (plain_step, 1), "fused": (fused_step, 2)}[FORM]
    grids, times = [Grid() for _ in range(grids)], {}

    def timed(function, *arguments):
        sn.sync()
        start = time.perf_counter()
        result = function(*arguments)
        sn.sync()
        times.setdefault(function.__name__, []).append(time.perf_counter() - start)
        return result

    for kind, (east, north) in enumerate([(-1, -1), (-1, 1), (1, -1), (1, 1)]):
        add_cube(kind * (PARTICLES // 4), PARTICLES // 4, kind, east, north)
    if FORM == "fused":
        start_fused(*grids)
    step(call, grids)
    first = time.perf_counter() - began
    step(call, grids)  # With the grids exchanged, the fused form compiles again.
    for _ in range(STEPS):
        timed(step, call, grids)
    for _ in range(STEPS):
        speed = step(timed, grids)
    medians = {name: round(statistics.median(seconds), 7) for name, seconds in times.items()}
    check = dict(zip(["present", "kinetic", "distance", "volume"], map(float, means()), strict=True))
    result = {"name": f"listed_mpm {NAME}", "first_s": round(first, 2), "step_s": medians.pop(step.__name__)}
    print(json.dumps(result | {"kernels_s": medians, "check": check | {"top_speed": speed}}))


if __name__ == "__main__":
    main()
