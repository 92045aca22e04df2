"""An MPM solver in Taichi's usual style, on a 4096^3 grid with a list of particles in each block."""

import numpy as np


def run(ti):
    @ti.data_oriented
    class Solver:
        water, jelly = 0, 1

        def __init__(self, resolution):
            self.dim, self.size, self.leaf = 3, 4096, 4
            self.dx, self.dt, self.time = 1 / resolution, 4e-4, 0.0
            self.gravity = ti.Vector.field(3, ti.f32, shape=())
            self.count = ti.field(ti.i32, shape=())
            self.x, self.v = ti.Vector.field(3, ti.f32), ti.Vector.field(3, ti.f32)
            self.C, self.F = ti.Matrix.field(3, 3, ti.f32), ti.Matrix.field(3, 3, ti.f32)
            self.material = ti.field(ti.i32)
            ti.root.dynamic(ti.i, 2**30, 2**14).place(self.x, self.v, self.C, self.F, self.material)

            self.offset = (-self.size // 2,) * 3
            self.grid_v, self.grid_m, self.pid = (
                ti.Vector.field(3, ti.f32),
                ti.field(ti.f32),
                ti.field(ti.i32),
            )
            self.grid = ti.root.pointer(ti.ijk, self.size // 128)
            block = self.grid.pointer(ti.ijk, 128 // self.leaf)
            for component in [self.grid_m, *(self.grid_v.get_scalar_field(d) for d in range(3))]:
                block.dense(ti.ijk, self.leaf).place(component, offset=self.offset)
            self.block_offset = tuple(each // self.leaf for each in self.offset)
            block.dynamic(ti.axes(3), 2**20, chunk_size=512).place(self.pid, offset=(*self.block_offset, 0))
            self.colliders = []

        @ti.func
        def stencil(self):
            return ti.ndrange(*((3,) * self.dim))

        def add_floor(self, height, bounce):
            @ti.kernel
            def collide(time: ti.f32, grid_v: ti.template()):
                for node in ti.grouped(grid_v):
                    if node[1] * self.dx < height + time and grid_v[node][1] < 0:
                        if ti.static(bounce):
                            grid_v[node][1] = 0
                        else:
                            grid_v[node] = ti.Vector.zero(ti.f32, self.dim)

            self.colliders.append(collide)

        @ti.kernel
        def seed(self, points: ti.types.ndarray(), material: ti.template(), speed: ti.math.vec3):
            for n in range(points.shape[0]):
                p = self.count[None] + n
                self.x[p] = ti.Vector([points[n, d] for d in ti.static(range(self.dim))])
                self.v[p], self.F[p], self.material[p] = speed, ti.Matrix.identity(ti.f32, 3), material
            self.count[None] += points.shape[0]

        @ti.kernel
        def list_particles(self):
            for p in self.x:
                base = int(ti.floor(self.x[p] / self.dx - 0.5)) - ti.Vector(self.offset)
                ti.append(self.pid.parent(), ti.rescale_index(self.grid_m, self.pid.parent(2), base), p)

        @ti.func
        def spline(self, p):
            base = ti.floor(self.x[p] / self.dx - 0.5).cast(int)
            f = self.x[p] / self.dx - base.cast(float)
            return base, f, ti.Matrix.rows([0.5 * (1.5 - f) ** 2, 0.75 - (f - 1) ** 2, 0.5 * (f - 0.5) ** 2])

        @ti.kernel
        def to_grid(self, dt: ti.f32):
            ti.no_activate(self.x.parent())
            ti.loop_config(block_dim=256)
            for slot in ti.grouped(self.pid):
                p = self.pid[slot]
                base, f, w = self.spline(p)
                strain = (ti.Matrix.identity(ti.f32, 3) + dt * self.C[p]) @ self.F[p]
                u, sigma, v = ti.svd(strain)
                volume, shear = 1.0, 40.0
                for d in ti.static(range(self.dim)):
                    volume *= sigma[d, d]
                if self.material[p] == self.water:
                    shear = 0.0
                    strain = ti.Matrix.identity(ti.f32, 3) * ti.pow(volume, 1 / 3)
                self.F[p] = strain
                stress = 2 * shear * (strain - u @ v.transpose()) @ strain.transpose()
                stress += ti.Matrix.identity(ti.f32, 3) * 50 * volume * (volume - 1)
                affine = self.C[p] - dt * 4 / self.dx**2 * stress
                for d in ti.static(ti.grouped(self.stencil())):
                    weight = 1.0
                    for axis in ti.static(range(self.dim)):
                        weight *= w[d[axis], axis]
                    self.grid_v[base + d] += weight * (self.v[p] + affine @ ((d.cast(float) - f) * self.dx))
                    self.grid_m[base + d] += weight

        @ti.kernel
        def normalise(self, dt: ti.f32):
            for node in ti.grouped(self.grid_m):
                if self.grid_m[node] > 0:
                    self.grid_v[node] = self.grid_v[node] / self.grid_m[node] + dt * self.gravity[None]

        @ti.kernel
        def from_grid(self, dt: ti.f32):
            for p in range(self.count[None]):
                base, f, w = self.spline(p)
                velocity, gradient = ti.Vector.zero(ti.f32, 3), ti.Matrix.zero(ti.f32, 3, 3)
                for d in ti.grouped(ti.ndrange(3, 3, 3)):
                    share = w[d[0], 0] * w[d[1], 1] * w[d[2], 2] * self.grid_v[base + d]
                    velocity += share
                    gradient += 4 / self.dx * share.outer_product(d - f)
                self.v[p], self.C[p] = velocity, gradient
                self.x[p] += dt * velocity

        def step(self):
            self.grid.deactivate_all()
            self.list_particles()
            self.to_grid(self.dt)
            self.normalise(self.dt)
            for collide in self.colliders:
                collide(self.time, self.grid_v)
            self.from_grid(self.dt)
            self.time += self.dt

        @ti.kernel
        def export(self, out: ti.types.ndarray(), source: ti.template()):
            for p in source:
                for d in ti.static(range(source.n)):
                    out[p, d] = source[p][d]

    solver, rng = Solver(64), np.random.default_rng(3)
    solver.gravity[None] = [0, -9.8, 0]
    solver.add_floor(-0.1, bounce=True)
    solver.add_floor(-0.15, bounce=False)
    for material, low in ((Solver.water, -0.1), (Solver.jelly, 0.01)):
        solver.seed(
            rng.uniform(low, low + 0.1, (2000, 3)).astype(np.float32),
            material,
            ti.Vector([0.2, -1 - material, 0]),
        )
    for _ in range(60):
        solver.step()
    x, v = np.zeros((2, solver.count[None], 3), np.float32)
    solver.export(x, solver.x)
    solver.export(v, solver.v)
    ti.profiler.print_kernel_profiler_info()
    ti.profiler.print_memory_profiler_info()
    return [len(x), *x.mean(axis=0), *x.std(axis=0), v[:, 1].mean(), (v**2).mean()]
