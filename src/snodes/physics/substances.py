"""The materials of one MPM solver, and their parameters on the device."""

import itertools
from typing import Any

import numpy as np

import snodes as sn
from snodes.physics import checks
from snodes.physics.checks import Array
from snodes.physics.materials import Material


class Substances:
    """A particle's `material` is a place in `all`. `pairs` are the entries of the stress that it keeps."""

    def __init__(self, dimensions: int) -> None:
        self.all: tuple[Material, ...] = ()
        self.fields: tuple[Any, ...] = ()
        self.felt: list[dict[str, float]] = []
        """The parameters that the particles' masses and stresses are for."""
        self._sent: list[dict[str, float]] = []
        self.pairs = tuple(itertools.combinations_with_replacement(range(dimensions), 2))
        matrix = sn.types.matrix(dimensions, dimensions, float)
        self._point = sn.types.struct(
            deformation=matrix,
            yielded=matrix,
            stress=matrix,
            dilation=float,
            memory=float,
            wave_speed=float,
            velocity_gradient=matrix,
            dt=float,
        )

    def number(self, material: Material) -> int:
        """Or the one that it would get."""
        return (*self.all, material).index(material)

    def add(self, material: Material) -> None:
        self.all += (material,)
        self.fields += (sn.types.struct(**dict.fromkeys(material._PARAMETERS, float)).field(shape=()),)
        self.felt.append(material._values())
        self._sent.append({})

    def wanted(self) -> list[dict[str, float]]:
        return [each._values() for each in self.all]

    def send(self) -> None:
        for field, values, sent in zip(self.fields, self.felt, self._sent, strict=True):
            if values != sent:
                field[None] = values
        self._sent = list(self.felt)

    def densities(self) -> Array:
        return np.array([values["density"] for values in self.felt])

    def packed(self, stress: Array) -> Array:
        rows, columns = np.transpose(self.pairs)
        return np.asarray(stress[..., rows, columns])

    def unpacked(self, kept: Array) -> Array:
        rows, columns = np.transpose(self.pairs)
        whole = np.empty((len(kept), *[rows.max() + 1] * 2), kept.dtype)
        whole[:, rows, columns] = whole[:, columns, rows] = kept
        return whole

    def warn_if_too_great(self, material: Material, stress: Array) -> None:
        values = np.linalg.eigvalsh(stress)
        if (share := (material._excess(values) > 0.01 * np.abs(values).max()).mean()) > 0:
            checks.warn(
                f"this {type(material).__name__} cannot bear the stress of {share:.0%} of these particles, "
                "and will yield at once. Compression is negative"
            )

    def stressed(self, material: Material, stress: Array, memory: Any = 0.0) -> dict[str, Array]:
        """The members that particles need, to bear one matrix of stress each."""
        if np.abs(stress - stress.swapaxes(1, 2)).max() > 1e-5 * np.abs(stress).max():
            raise sn.ArgumentError("a `stress` must be symmetric")
        values, axes = np.linalg.eigh(stress)
        stretches, memory = material._strained_by(values, memory)
        return {
            "displacement_gradient": axes * (stretches - 1)[:, None] @ axes.swapaxes(1, 2),
            "memory": np.broadcast_to(memory, len(stress)),
            "stress": self.packed(stress) / material._density,
        }

    @sn.func
    def wave_speed(self, which: Any) -> Any:
        speed = 0.0
        for number, material in sn.static(enumerate(self.all)):
            speed = sn.select(
                which == number, material._derived(self.fields[number][None])["wave_speed"], speed
            )
        return speed

    @sn.func
    def respond(self, which: Any, displacement: Any, memory: Any, gradient: Any, dt: Any) -> Any:
        """Applies a particle's law. Gives the point, and F - I and the stress as a particle keeps them."""
        eye = sn.Matrix.identity(float, gradient.n)
        displacement += dt * gradient @ (eye + displacement)
        point = self._point(deformation=eye + displacement, memory=memory, velocity_gradient=gradient, dt=dt)
        trial = point.deformation
        for number, material in sn.static(enumerate(self.all)):
            if which == number:
                given = self.fields[number][None]
                point = material._respond(point, given)
                point.stress *= 0.5 / given.density
        stress = sn.Vector([point.stress[i, j] + point.stress[j, i] for i, j in self.pairs])
        return point, displacement + (point.deformation - trial) + point.yielded, stress
