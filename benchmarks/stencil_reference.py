"""The stencil workload on dense NumPy arrays, for small sizes."""

import numpy as np
from workloads import stencil_offsets


def stencil_answers(
    steps, radius, shape="star", dim=3, leaf=8, percent=None, thickness=16, background=0, **_
):
    middle, reach = 2048 if dim == 3 else 2**17, radius + thickness + leaf
    start = (middle - reach) // leaf * leaf - middle
    at = np.indices([-(-(reach - start) // leaf) * leaf] * dim) + start
    square = (at**2).sum(axis=0)
    chance = (at[0] * 79 + at[1] * 13 + at[-1] * 31 + at[0] % 89 * (at[1] % 97)) % 100
    active = ((radius - thickness // 2) ** 2 <= square) & (square < (radius + thickness // 2) ** 2)
    active &= chance < (percent or 100)
    values = np.where(active, (at[0] * 7 + at[1] * 3 + at[-1] * (dim - 2)) % 11, float(background))
    if percent is None:
        blocks = active.reshape([len(active) // leaf, leaf] * dim).any(axis=tuple(range(1, 2 * dim, 2)))
        active = np.kron(blocks, np.ones([leaf] * dim, bool))
    around = stencil_offsets(shape, dim)
    for _ in range(2 * steps):
        nearby = np.mean([np.roll(values, d, range(dim)) for d in around], axis=0)
        values = np.where(active, 0.4 * values + 0.6 * nearby, background)
    return {"energy": (values[active] ** 2).sum(), "active": active.sum()}
