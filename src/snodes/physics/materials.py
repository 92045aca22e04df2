"""How an MPM particle answers to being deformed. Units are SI."""

import math
from typing import Any

import snodes as sn
from snodes.physics import checks


class Material:
    """A material of your own. `law` is a `func` that takes a point and returns it with its `stress` set.

    A point has `deformation` (F), `stress` (Kirchhoff's, in Pa), `memory` (a number of the law's own, at
    first 0), `wave_speed`, `velocity_gradient` and `dt`. The law may change the first four. `wave_speed`
    is that of the fastest wave, and sets the time step.
    """

    def __init__(self, law: Any, density: float, wave_speed: float, colour: Any = (190, 120, 200)) -> None:
        if not callable(law):
            raise sn.ArgumentError(f"`law` must be a `func`, not {law!r}")
        self._law, self._colour = law, checks.vector("colour", colour, 3)
        self._density = checks.number("density", density)
        self._wave_speed = checks.number("wave_speed", wave_speed)


class _Solid(Material):
    def __init__(self, young: float, poisson: float, density: float, colour: Any) -> None:
        young, poisson = checks.number("young", young), checks.number("poisson", poisson, -1, 0.5)
        self._shear = young / (2 * (1 + poisson))
        self._lame = young * poisson / ((1 + poisson) * (1 - 2 * poisson))
        speed = math.sqrt((self._lame + 2 * self._shear) / checks.number("density", density))
        super().__init__(self._respond, density, speed, colour)

    _respond: Any


class Elastic(_Solid):
    """Fixed corotated elasticity, from Stomakhin and others (2012). It survives inversion."""

    def __init__(
        self, young: float = 1e5, poisson: float = 0.3, density: float = 1000, colour: Any = (240, 150, 70)
    ) -> None:
        super().__init__(young, poisson, density, colour)

    @sn.func
    def _respond(self, point: Any) -> Any:
        f = point.deformation
        u, sigma, _ = sn.svd(f)
        stretches, volume = _diagonal(sigma), f.determinant()
        if sn.static(f.n == 2):  # There `svd` reflects, and keeps both values positive.
            stretches[1] *= sn.select(volume < 0, -1, 1)
        point.stress = _along(u, _corotated(self._shear, self._lame, stretches, volume))
        return point


class Snow(_Solid):
    """Breaks when stretched or squeezed, and hardens as it packs. From Stomakhin and others (2013)."""

    _MOST_HARDENING = 3.0
    """As an exponent. It bounds how far packed snow shortens the time step."""

    def __init__(
        self,
        young: float = 1.4e5,
        poisson: float = 0.2,
        density: float = 400,
        colour: Any = (235, 240, 250),
        *,
        compression: float = 0.025,
        stretch: float = 0.0075,
        hardening: float = 10,
    ) -> None:
        super().__init__(young, poisson, density, colour)
        self._least = 1 - checks.number("compression", compression, 0, 1, closed=True)
        self._most = 1 + checks.number("stretch", stretch, closed=True)
        self._hardening = checks.number("hardening", hardening, closed=True)

    @sn.func
    def _respond(self, point: Any) -> Any:
        """`memory` is the logarithm of the plastic change in volume."""
        u, sigma, v = sn.svd(point.deformation)
        stretches = sn.math.clamp(_diagonal(sigma), self._least, self._most)
        volume = _product(stretches)
        point.memory += sn.log(sn.max(_product(_diagonal(sigma)), 0.1) / volume)
        hardness = sn.exp(sn.min(self._hardening * (1 - sn.exp(point.memory)), self._MOST_HARDENING))
        point.deformation = _scaled(u, stretches) @ v.transpose()
        point.stress = _along(u, hardness * _corotated(self._shear, self._lame, stretches, volume))
        point.wave_speed *= sn.sqrt(sn.max(hardness, 1))
        return point


class Sand(_Solid):
    """Drucker-Prager plasticity on the logarithmic strain, from Klár and others (2016).

    The cone agrees with Mohr-Coulomb's `friction_angle`, in degrees, in plane strain. Sand that has been
    pulled apart carries no load until it is back at its own volume.
    """

    def __init__(
        self,
        young: float = 3.5e5,
        poisson: float = 0.3,
        density: float = 1600,
        colour: Any = (222, 184, 120),
        *,
        friction_angle: float = 30,
    ) -> None:
        super().__init__(young, poisson, density, colour)
        angle = checks.number("friction_angle", friction_angle, 0, 90, closed=True)
        self._slope = math.sqrt(2) * math.sin(math.radians(angle))

    @sn.func
    def _respond(self, point: Any) -> Any:
        """`memory` is the logarithm of the volume that the grains have gained by parting."""
        u, sigma, v = sn.svd(point.deformation)
        strain = sn.log(sn.max(sn.abs(_diagonal(sigma)), 1e-6))
        swelling, shear = strain.sum() + point.memory, strain - strain.sum() / strain.n
        point.memory, squeeze = sn.max(swelling, 0), sn.min(swelling, 0)
        pressure = -(self._lame + 2 * self._shear / strain.n) * squeeze
        shear *= sn.min(self._slope * pressure / (2 * self._shear * shear.norm(1e-30)), 1)
        point.deformation = _scaled(u, sn.exp(shear + squeeze / strain.n)) @ v.transpose()
        point.stress = _along(u, 2 * self._shear * shear - pressure)
        return point


class Water(Material):
    """An inviscid liquid that bears no tension. Keep `sound_speed` several times the fastest flow."""

    def __init__(self, sound_speed: float = 15, density: float = 1000, colour: Any = (70, 140, 230)) -> None:
        super().__init__(self._respond, density, checks.number("sound_speed", sound_speed), colour)

    @sn.func
    def _respond(self, point: Any) -> Any:
        """`memory` is the logarithm of the change in volume, which is all that a liquid keeps."""
        eye = sn.Matrix.identity(float, point.stress.n)
        point.memory += point.dt * point.velocity_gradient.trace()
        point.deformation = eye
        point.stress = eye * self._density * self._wave_speed**2 * sn.min(point.memory, 0)
        return point


@sn.func
def _diagonal(matrix: Any) -> Any:
    return sn.Vector([matrix[n, n] for n in range(matrix.n)])


@sn.func
def _product(entries: Any) -> Any:
    product = entries[0]
    for n in sn.static(range(1, entries.n)):
        product *= entries[n]
    return product


@sn.func
def _scaled(axes: Any, factors: Any) -> Any:
    return sn.Matrix([[axes[i, j] * factors[j] for j in range(axes.n)] for i in range(axes.n)])


@sn.func
def _along(axes: Any, principal: Any) -> Any:
    """The symmetric matrix with these principal values, along the columns of `axes`."""
    return _scaled(axes, principal) @ axes.transpose()


@sn.func
def _corotated(shear: Any, lame: Any, stretches: Any, volume: Any) -> Any:
    return 2 * shear * (stretches - 1) * stretches + lame * volume * (volume - 1)
