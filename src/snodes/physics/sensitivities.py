"""The gradients of an MPM run, by what the solver held when a tape first used it."""

import copy
import weakref
from collections.abc import Callable
from typing import Any

import numpy as np

import snodes as sn
from snodes.physics.checks import Array
from snodes.physics.gravity import Gravity
from snodes.physics.materials import Material
from snodes.physics.particles import Particles
from snodes.physics.substances import Substances

QUANTITIES = {name: name for name in ("position", "velocity", "mass", "velocity_gradient", "memory")}
QUANTITIES["deformation"] = "displacement_gradient"
_MEMBERS = (*QUANTITIES.values(), "stress")
_NUDGE = 1e-6


def _at_this_point(on_the_way_back: Callable[[], None]) -> None:
    nothing = sn.ad.grad_replaced(lambda: None)
    sn.ad.grad_for(nothing)(on_the_way_back)
    nothing()


class Sensitivities:
    """Particles are reordered and parameters are stored under the tape, so it notes the gradients on the way.

    If it `is_fresh`, and has taken no step, a new parameter changes strains and not stresses.
    """

    def __init__(
        self, particles: Particles, substances: Substances, gravity: Gravity, is_fresh: bool
    ) -> None:
        self.tape, self._substances, self._is_fresh = weakref.ref(sn.ad.current()), substances, is_fresh
        self._materials = [copy.copy(each) for each in substances.all]
        self.has_emitted, self._found = False, dict[Any, Any]()
        field, ends = particles.field, {"lo": (0,), "hi": (particles.count,)}
        names = "serial", "material", "mass", "stress", *["memory"] * is_fresh
        self._own = {name: getattr(field, name).to_numpy(**ends) for name in names}
        members, others = field.grad, {"gravity": gravity.field.grad}
        others |= {number: each.grad for number, each in enumerate(substances.fields)}  # type: ignore[misc]

        def note(found: dict[Any, Any] = self._found) -> None:
            found |= {name: getattr(members, name).to_numpy(**ends) for name in _MEMBERS}
            found |= {key: each.to_numpy() for key, each in others.items()}

        _at_this_point(note)

    def by(self, name: str, material: Material | None) -> Any:
        if not self._found:
            raise sn.GradientError("the gradient is known only once a `Tape` has ended with no error")
        if material is not None:
            return self._by_parameter(name, material)
        if name == "gravity":
            return self._found[name]
        if name not in QUANTITIES:
            raise sn.ArgumentError(
                f"there are gradients by {', '.join(QUANTITIES)}, gravity and a material's parameters, "
                f"not by {name!r} alone"
            )
        return self._found[QUANTITIES[name]][np.argsort(self._own["serial"])]

    def _by_parameter(self, name: str, material: Material) -> float:
        if (number := self._substances.number(material)) >= len(self._materials):
            raise sn.ArgumentError("the solver had no such material under the tape")
        material, rows = self._materials[number], self._own["material"] == number
        if name not in material._PARAMETERS:
            raise sn.ArgumentError(f"this material has {', '.join(material._PARAMETERS)}, and no {name!r}")
        total = float(self._found[number][name])
        if name == "density":
            if self.has_emitted:
                raise sn.GradientError("there is no gradient by a density once an emitter has poured")
            mass, stress = (self._along(x, rows, self._own[x][rows]) for x in ("mass", "stress"))
            total += (mass - stress) / material._density
        rows &= self._own["stress"].any(axis=1)
        return total + (self._through_strain(name, material, rows) if self._is_fresh and rows.any() else 0)

    def _along(self, member: str, rows: Array, direction: Array) -> float:
        return float((self._found[member][rows].astype(float) * direction).sum())

    def _through_strain(self, name: str, material: Material, rows: Array) -> float:
        """NumPy finds the strain that bears a stress, so its slope is a difference."""
        stress = self._substances.unpacked(self._own["stress"][rows]).astype(float) * material._density
        step, ends = _NUDGE * (abs(value := material._values()[name]) or 1), []
        for sign in (1, -1):
            vars(near := copy.copy(material))[f"_{name}"] = value + sign * step
            ends.append(self._substances.stressed(near, stress, self._own["memory"][rows]))
        members = "displacement_gradient", "memory"
        return sum(self._along(x, rows, (ends[0][x] - ends[1][x]) / (2 * step)) for x in members)
