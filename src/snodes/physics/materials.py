"""How an MPM particle answers to being deformed. Units are SI.

A law in this file takes its material's parameters as `given`. Kernels read those from a field, so they can
change without a compilation, and have gradients.

A stiff material strains by little more than rounding in a step. So particles keep F - I, and these laws give
what plastic flow adds to F as `yielded`, and not a new F. `dilation` is the volume that it takes up.
"""

import math
from types import SimpleNamespace
from typing import Any

import numpy as np

import snodes as sn
from snodes.physics import checks
from snodes.physics.checks import Array
from snodes.physics.principal import (
    along,
    corotated,
    diagonal,
    logarithms,
    mohr_coulomb,
    product,
    scaled,
    yielded,
)

_TURNS_TO_INVERT = 60


class _Parameter:
    """A number that is checked whenever it is set."""

    def __init__(self, low: float = 0.0, high: float = math.inf, closed: bool = False) -> None:
        self._limits, self._closed = (low, high), closed

    def __set_name__(self, owner: type, name: str) -> None:
        self._name = name

    def __get__(self, material: Any, owner: type) -> Any:
        return self if material is None else getattr(material, f"_{self._name}")

    def __set__(self, material: Any, given: Any) -> None:
        vars(material)[f"_{self._name}"] = checks.number(
            self._name, given, *self._limits, closed=self._closed
        )


class Material:
    """A material of your own. `law` is a `func` that takes a point and returns it with its `stress` set.

    A point has `deformation` (F), `stress` (Kirchhoff's, in Pa), `memory` (a number of the law's own, at
    first 0), `wave_speed`, `velocity_gradient` and `dt`. The law may change the first four. `wave_speed`
    is that of the fastest wave, and sets the time step.

    The numbers that any material was made with are its attributes, and can be set at any time.
    """

    _PARAMETERS: tuple[str, ...] = ("density", "wave_speed")
    density, wave_speed = _Parameter(), _Parameter()

    def __init__(self, law: Any, density: float, wave_speed: float, colour: Any = (190, 120, 200)) -> None:
        if not callable(law):
            raise sn.ArgumentError(f"`law` must be a `func`, not {law!r}")
        self._law, self._colour = law, checks.vector("colour", colour, 3)
        self._density = checks.number("density", density)
        self._wave_speed = checks.number("wave_speed", wave_speed)

    def _values(self) -> dict[str, float]:
        return {name: getattr(self, f"_{name}") for name in self._PARAMETERS}

    @classmethod
    def _derived(cls, given: Any) -> dict[str, Any]:
        """The constants of its law, `wave_speed` among them. It serves kernels and Python alike."""
        return {"wave_speed": given.wave_speed}

    def _constants(self) -> Any:
        return SimpleNamespace(**self._derived(SimpleNamespace(**self._values())), density=self._density)

    @sn.func
    def _respond(self, point: Any, given: Any) -> Any:
        point.wave_speed = given.wave_speed
        return self._law(point)

    def _strained_by(self, stresses: Array, memory: Any) -> tuple[Array, Any]:
        """The stretches and the memory that give these rows of principal stresses."""
        raise sn.ArgumentError("your own law cannot be inverted; `set` a `deformation`, not a stress")

    def _excess(self, stresses: Array) -> Array:
        """How far each row of principal stresses, least first, is past what it can bear."""
        return np.zeros(len(stresses))


class _Builtin(Material):
    def __setattr__(self, name: str, new: Any) -> None:
        if name[0] != "_" and not hasattr(type(self), name) and type(self).__module__ == __name__:
            checks.warn(f"`{name}` changes nothing; {type(self).__name__} has {', '.join(self._PARAMETERS)}")
        super().__setattr__(name, new)

    def _begin(self, colour: Any, **parameters: float) -> None:
        self._colour = checks.vector("colour", colour, 3)
        for name, value in parameters.items():
            setattr(self, name, value)

    @property
    def wave_speed(self) -> float:
        """That of the fastest wave, at rest. It follows from the parameters."""
        return float(self._constants().wave_speed)


class _Solid(_Builtin):
    _PARAMETERS: tuple[str, ...] = ("density", "young", "poisson")
    young, poisson = _Parameter(), _Parameter(-1, 0.5)

    @classmethod
    def _derived(cls, given: Any) -> dict[str, Any]:
        shear = given.young / (2 * (1 + given.poisson))
        lame = 2 * shear * given.poisson / (1 - 2 * given.poisson)
        return {"shear": shear, "lame": lame, "wave_speed": sn.sqrt((lame + 2 * shear) / given.density)}

    def _strained_by(self, stresses: Array, memory: Any) -> tuple[Array, Any]:
        """By Hooke's law on the logarithmic strain."""
        own, mean = self._constants(), stresses.mean(axis=1, keepdims=True)
        swelling = mean / (stresses.shape[1] * own.lame + 2 * own.shear)
        return np.exp((stresses - mean) / (2 * own.shear) + swelling), 0.0


class _Corotated(_Solid):
    def _strained_by(self, stresses: Array, memory: Any) -> tuple[Array, Any]:
        own, stretches = self._constants(), np.ones_like(stresses)
        with np.errstate(all="ignore"):
            for _ in range(_TURNS_TO_INVERT):
                left = stresses - corotated(own.shear, own.lame, stretches, stretches.prod(1, keepdims=True))
                stretches = stretches * super()._strained_by(left, 0)[0]
        if not np.abs(left).max() <= 1e-6 * np.abs(stresses).max() + 1e-12 * own.lame:
            raise sn.ArgumentError(f"this `stress` is too great for a `young` of {self.young:g}")
        return stretches, 0.0


class Elastic(_Corotated):
    """Fixed corotated elasticity, from Stomakhin and others (2012). It survives inversion."""

    def __init__(
        self, young: float = 1e5, poisson: float = 0.3, density: float = 1000, colour: Any = (240, 150, 70)
    ) -> None:
        self._begin(colour, young=young, poisson=poisson, density=density)

    @sn.func
    def _respond(self, point: Any, given: Any) -> Any:
        f, own = point.deformation, sn.Struct(self._derived(given))
        u, sigma, _ = sn.svd(f)
        stretches, volume = diagonal(sigma), f.determinant()
        if sn.static(f.n == 2):  # There `svd` reflects, and keeps both values positive.
            stretches[1] *= sn.select(volume < 0, -1, 1)
        point.stress = along(u, corotated(own.shear, own.lame, stretches, volume))
        point.wave_speed = own.wave_speed
        return point


class Snow(_Corotated):
    """Breaks when stretched or squeezed, and hardens as it packs. From Stomakhin and others (2013)."""

    _MOST_HARDENING = 3.0
    """As an exponent. It bounds how far packed snow shortens the time step."""
    _PARAMETERS = (*_Solid._PARAMETERS, "compression", "stretch", "hardening")
    compression, stretch, hardening = _Parameter(0, 1, True), _Parameter(closed=True), _Parameter(closed=True)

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
        plastic = {"compression": compression, "stretch": stretch, "hardening": hardening}
        self._begin(colour, young=young, poisson=poisson, density=density, **plastic)

    @classmethod
    def _derived(cls, given: Any) -> dict[str, Any]:
        limits = {"least": 1 - given.compression, "most": 1 + given.stretch}
        return super()._derived(given) | limits | {"hardening": given.hardening}

    def _strained_by(self, stresses: Array, memory: Any) -> tuple[Array, Any]:
        hardness = np.exp(np.minimum(self.hardening * (1 - np.exp(memory)), self._MOST_HARDENING))
        return super()._strained_by(stresses / np.reshape(hardness, (-1, 1)), 0)[0], memory

    def _excess(self, stresses: Array) -> Array:
        """Packed snow bears more, up to its greatest hardness."""
        strains = super()._strained_by(stresses / math.exp(self._MOST_HARDENING), 0)[0] - 1
        return np.asarray(self.young * np.maximum(strains - self.stretch, -strains - self.compression).max(1))

    @sn.func
    def _respond(self, point: Any, given: Any) -> Any:
        """`memory` is the logarithm of the plastic change in volume."""
        (u, sigma, v), own = sn.svd(point.deformation), sn.Struct(self._derived(given))
        stretches = sn.math.clamp(diagonal(sigma), own.least, own.most)
        volume = product(stretches)
        point.memory += sn.log(sn.max(product(diagonal(sigma)), 0.1) / volume)
        hardness = sn.exp(sn.min(own.hardening * (1 - sn.exp(point.memory)), self._MOST_HARDENING))
        point.yielded = scaled(u, stretches - diagonal(sigma)) @ v.transpose()
        point.stress = along(u, hardness * corotated(own.shear, own.lame, stretches, volume))
        point.wave_speed = own.wave_speed * sn.sqrt(sn.max(hardness, 1))
        return point


class Sand(_Solid):
    """Drucker-Prager plasticity on the logarithmic strain, from Klár and others (2016).

    The cone agrees with Mohr-Coulomb's `friction_angle`, in degrees, in plane strain. Sand that has been
    pulled apart carries no load until it is back at its own volume.
    """

    _PARAMETERS = (*_Solid._PARAMETERS, "friction_angle")
    friction_angle = _Parameter(0, 90, True)

    def __init__(
        self,
        young: float = 3.5e5,
        poisson: float = 0.3,
        density: float = 1600,
        colour: Any = (222, 184, 120),
        *,
        friction_angle: float = 30,
    ) -> None:
        self._begin(colour, young=young, poisson=poisson, density=density, friction_angle=friction_angle)

    @classmethod
    def _derived(cls, given: Any) -> dict[str, Any]:
        return super()._derived(given) | {"slope": math.sqrt(2) * _sine(given.friction_angle)}

    def _excess(self, stresses: Array) -> Array:
        mean = stresses.mean(axis=1)
        return np.asarray(np.linalg.norm(stresses - mean[:, None], axis=1) + self._constants().slope * mean)

    @sn.func
    def _respond(self, point: Any, given: Any) -> Any:
        """`memory` is the logarithm of the volume that the grains have gained by parting."""
        (u, sigma, v), own = sn.svd(point.deformation), sn.Struct(self._derived(given))
        strain = logarithms(sigma)
        swelling, shear = strain.sum() + point.memory, strain - strain.sum() / strain.n
        point.memory, squeeze = sn.max(swelling, 0), sn.min(swelling, 0)
        pressure = -(own.lame + 2 * own.shear / strain.n) * squeeze
        shear *= sn.min(own.slope * pressure / (2 * own.shear * shear.norm(1e-30)), 1)
        point.yielded = yielded(u, sigma, v, shear + squeeze / strain.n - strain)
        point.stress, point.wave_speed = along(u, 2 * own.shear * shear - pressure), own.wave_speed
        return point


class Soil(_Solid):
    """Mohr-Coulomb plasticity with a `cohesion` in Pa, and angles in degrees. In 2D it is plane strain.

    As it shears it swells, by its `dilation_angle`. One that is above the `friction_angle` counts as that.
    """

    _PARAMETERS = (*_Solid._PARAMETERS, "cohesion", "friction_angle", "dilation_angle")
    cohesion = _Parameter(closed=True)
    friction_angle, dilation_angle = _Parameter(0, 90, True), _Parameter(0, 90, True)

    def __init__(
        self,
        young: float = 1e6,
        poisson: float = 0.3,
        density: float = 1800,
        colour: Any = (160, 115, 75),
        *,
        cohesion: float = 0,
        friction_angle: float = 30,
        dilation_angle: float = 0,
    ) -> None:
        plastic = {"cohesion": cohesion, "friction_angle": friction_angle, "dilation_angle": dilation_angle}
        self._begin(colour, young=young, poisson=poisson, density=density, **plastic)

    @classmethod
    def _derived(cls, given: Any) -> dict[str, Any]:
        friction, dilation = _sine(given.friction_angle), _sine(given.dilation_angle)
        plastic = {"friction": friction, "dilation": sn.min(dilation, friction)}
        return super()._derived(given) | plastic | {"strength": given.cohesion * sn.sqrt(1 - friction**2)}

    def _excess(self, stresses: Array) -> Array:
        own, least, most = self._constants(), stresses[:, 0], stresses[:, -1]
        return np.asarray((most - least + (most + least) * own.friction) / 2 - own.strength)

    @sn.func
    def _respond(self, point: Any, given: Any) -> Any:
        """`memory` is the logarithm of the volume that it has gained by being pulled apart."""
        (u, sigma, v), own = sn.svd(point.deformation), sn.Struct(self._derived(given))
        trial = logarithms(sigma)
        strain, spare = mohr_coulomb(trial + point.memory / trial.n, own)
        point.dilation, point.memory = (trial - strain).sum(), spare
        point.yielded = yielded(u, sigma, v, strain - trial)
        point.stress = along(u, 2 * own.shear * strain + own.lame * strain.sum())
        point.wave_speed = own.wave_speed
        return point


class Water(_Builtin):
    """An inviscid liquid that bears no tension. Keep `sound_speed` several times the fastest flow."""

    _PARAMETERS = ("density", "sound_speed")
    sound_speed = _Parameter()

    def __init__(self, sound_speed: float = 15, density: float = 1000, colour: Any = (70, 140, 230)) -> None:
        self._begin(colour, sound_speed=sound_speed, density=density)

    @classmethod
    def _derived(cls, given: Any) -> dict[str, Any]:
        return {"wave_speed": given.sound_speed}

    @sn.func
    def _respond(self, point: Any, given: Any) -> Any:
        """`memory` is the logarithm of the change in volume, which is all that a liquid keeps."""
        eye = sn.Matrix.identity(float, point.stress.n)
        point.memory += point.dt * point.velocity_gradient.trace()
        point.deformation, point.wave_speed = eye, given.sound_speed
        point.stress = eye * given.density * given.sound_speed**2 * sn.min(point.memory, 0)
        return point

    def _strained_by(self, stresses: Array, memory: Any) -> tuple[Array, Any]:
        return np.ones_like(stresses), stresses.mean(axis=1) / (self._density * self.wave_speed**2)

    def _excess(self, stresses: Array) -> Array:
        return np.asarray(np.maximum(np.ptp(stresses, axis=1), stresses[:, -1]))


def _sine(degrees: Any) -> Any:
    return sn.sin(degrees * (math.pi / 180))
