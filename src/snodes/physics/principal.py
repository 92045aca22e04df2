"""Stresses and strains along their principal axes, the largest first. Tension is positive."""

from typing import Any

import snodes as sn


@sn.func
def diagonal(matrix: Any) -> Any:
    return sn.Vector([matrix[n, n] for n in range(matrix.n)])


@sn.func
def product(entries: Any) -> Any:
    found = entries[0]
    for n in sn.static(range(1, entries.n)):
        found *= entries[n]
    return found


@sn.func
def scaled(axes: Any, factors: Any) -> Any:
    return sn.Matrix([[axes[i, j] * factors[j] for j in range(axes.n)] for i in range(axes.n)])


@sn.func
def along(axes: Any, principal: Any) -> Any:
    """The symmetric matrix with these principal values, along the columns of `axes`."""
    return scaled(axes, principal) @ axes.transpose()


@sn.func
def logarithms(sigma: Any) -> Any:
    return sn.log(sn.max(sn.abs(diagonal(sigma)), 1e-6))


@sn.func
def yielded(u: Any, sigma: Any, v: Any, change: Any) -> Any:
    """What is added to `u @ sigma @ v.transpose()` when its `logarithms` change by so much."""
    before = sn.max(sn.abs(diagonal(sigma)), 1e-6)
    growth = sn.select(abs(change) < 0.01, change * (1 + change / 2 * (1 + change / 3)), sn.exp(change) - 1)
    return scaled(u, before * growth + (before - diagonal(sigma))) @ v.transpose()


def corotated(shear: Any, lame: Any, stretches: Any, volume: Any) -> Any:
    return 2 * shear * (stretches - 1) * stretches + lame * volume * (volume - 1)


@sn.func
def _returned(strain: Any, greatest: Any, least: Any, soil: Any) -> Any:
    """To a face of the yield surface. The two vectors pick the greatest and the least principal stress."""
    normal = (1 + soil.friction) * greatest - (1 - soil.friction) * least
    flow = (1 + soil.dilation) * greatest - (1 - soil.dilation) * least
    stiffness = 2 * soil.shear * normal + soil.lame * normal.sum()
    return strain - sn.max(stiffness.dot(strain) - 2 * soil.strength, 0) / stiffness.dot(flow) * flow


@sn.func
def mohr_coulomb(strain: Any, soil: Any) -> Any:
    """The elastic part of a trial strain, and the volume that it has beyond the yield surface's tip.

    A return to the face that would change the stresses' order ends on an edge, where two of them are equal.
    """
    n = sn.static(strain.n)
    first, last = sn.Vector.unit(n, 0, float), sn.Vector.unit(n, n - 1, float)
    found, spare = _returned(strain, first, last, soil), 0.0
    if sn.static(n == 3):  # noqa: SIM102
        if found[0] < found[1] or found[1] < found[2]:
            gaps = (
                (strain[0] - strain[1]) * (1 - soil.dilation),
                (strain[1] - strain[2]) * (1 + soil.dilation),
            )
            is_upper = gaps[0] < gaps[1]
            pair = sn.select(is_upper, 1 - last, 1 - first) / 2
            even = strain + 2 * pair * (pair.dot(strain) - strain)
            found = _returned(even, sn.select(is_upper, pair, first), sn.select(is_upper, last, pair), soil)
    tip = soil.strength / (sn.max(soil.friction, 1e-9) * (n * soil.lame + 2 * soil.shear))
    if found.sum() > n * tip:
        found, spare = 0 * strain + tip, sn.max(strain.sum() - n * tip, 0)
    return found, spare
