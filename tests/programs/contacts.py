"""Finds touching balls through lists of structs, and logs a matrix for each contact."""

import numpy as np


def run(ti):
    vec2 = ti.math.vec2

    @ti.dataclass
    class Ball:
        centre: vec2
        radius: ti.f32
        tag: ti.i32

        @ti.func
        def overlap(self, other):
            return self.radius + other.radius - ti.math.distance(self.centre, other.centre)

    balls, members, frames = Ball.field(shape=512), Ball.field(), ti.Matrix.field(2, 2, ti.f32)
    ti.root.pointer(ti.ij, 4).dense(ti.ij, 4).dynamic(ti.k, 128, chunk_size=16).place(members)
    builder = ti.FieldsBuilder()
    builder.dynamic(ti.i, 2**14, chunk_size=64).place(frames)
    tree = builder.finalize()
    rng = np.random.default_rng(4)
    centres, radii = rng.uniform(1, 15, (512, 2)), rng.uniform(0.1, 0.5, 512)
    balls.from_numpy(
        {"centre": np.float32(centres), "radius": np.float32(radii), "tag": np.arange(512, dtype=np.int32)}
    )

    @ti.kernel
    def sort():
        for n in balls:
            i, j = int(balls[n].centre)
            members[i, j].append(Ball(balls[n].centre, balls[n].radius, tag=n))

    @ti.kernel
    def collide(reach: ti.template(), margin: ti.template()) -> ti.f32:
        deepest = 0.0
        for i, j, k in members:
            ball = members[i, j, k]
            for di, dj in ti.static(ti.ndrange((-reach, reach + 1), (-reach, reach + 1))):
                for slot in range(members[i + di, j + dj].length()):
                    other = members[i + di, j + dj, slot]
                    if other.tag <= ball.tag or ball.overlap(other) < margin:
                        continue
                    normal = (other.centre - ball.centre).normalized()
                    ti.append(frames.parent(), [], ball.overlap(other) * normal.outer_product(normal))
                    ti.atomic_max(deepest, ball.overlap(other))
        return deepest

    @ti.kernel
    def fabric() -> ti.math.vec4:
        total = ti.Matrix.zero(ti.f32, 2, 2)
        for n in frames:
            total += frames[n]
        return ti.math.vec4(total[0, 0], total[0, 1], total[1, 1], ti.length(frames.parent(), []))

    sort()
    results = [collide(1, 0.0), *fabric(), collide(0, 0.25), *fabric()]
    tree.destroy()
    return results
