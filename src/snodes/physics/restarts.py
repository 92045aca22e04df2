"""A solver's checkpoint: an array for each member of each set of particles, and a few plain values."""

import math
import os
from typing import Any

import numpy as np

import snodes as sn
from snodes.distributed import Partition
from snodes.physics.checks import Vector
from snodes.physics.particles import Particles

_VERSION = 3
"""Version 1 has no origin. Versions 1 and 2 have an MPM particle's F, and not F - I."""
_SHARED_OUT = "particles"
"""Every rank holds the whole of each other set."""
PathLike = str | os.PathLike[str]


def save(
    partition: Partition,
    path: PathLike,
    scene: dict[str, Any],
    state: dict[str, Any],
    sets: dict[str, Particles],
    notes: Any,
) -> None:
    arrays = {
        f"{label}.{name}": particles.own(name)[: None if label == _SHARED_OUT or not partition.rank else 0]
        for label, particles in sets.items()
        for name in particles.names
    }
    counts = {label: [particles.total, particles.arrivals] for label, particles in sets.items()}
    solver = {"version": _VERSION, "scene": scene, "state": state, "counts": counts, "notes": notes}
    partition.save(path, solver=solver, **arrays)


def _agree(theirs: Any, ours: Any) -> bool:
    """A number that is derived, such as a wave speed, may be rounded otherwise by another version."""
    if isinstance(theirs, list) and isinstance(ours, list):
        return len(theirs) == len(ours) and all(map(_agree, theirs, ours))
    are_real = isinstance(theirs, float) and isinstance(ours, float)
    return math.isclose(theirs, ours, rel_tol=1e-12) if are_real else bool(theirs == ours)


def load(
    partition: Partition, path: PathLike, scene: dict[str, Any], gravity: Vector, sets: dict[str, Particles]
) -> tuple[dict[str, Any], Any]:
    """Restores the particles. Gives the state and the notes.

    A scene has the gravity that its run began with. The present `gravity` of either side will do too.
    """
    found = partition.load(path)
    saved = found.get("solver")
    if not isinstance(saved, dict) or not {"version", "scene", "state", "counts", "notes"} <= saved.keys():
        raise sn.CheckpointError(f"cannot load {path}: no solver saved it")
    if saved["version"] not in range(1, _VERSION + 1):
        raise sn.CheckpointError(f"cannot load {path}: a newer solver saved it; upgrade snodes")
    began = saved["scene"].get("gravity", ())
    state = {"first_gravity": began, "gravity": began} | saved["state"]
    if {tuple(scene["gravity"]), gravity} & {tuple(began), tuple(state["gravity"])}:
        scene = scene | {"gravity": began}
    for key, ours in scene.items():
        if not _agree(theirs := saved["scene"].get(key), ours):
            raise sn.CheckpointError(
                f"cannot load {path}: its scene has {key} = {theirs}, and this one has {ours}. "
                "Set up the same scene first"
                + ". Each has its kind, density and wave speed"
                * (key == "materials")
            )
    if (whole := found.get("particles.deformation")) is not None:
        found["particles.displacement_gradient"] = whole - np.eye(scene["dimensions"])
    for label, particles in sets.items():
        members = {name: found.pop(key) for name in particles.names if (key := f"{label}.{name}") in found}
        if label != _SHARED_OUT:
            members = {name: np.concatenate(partition.gather(rows)) for name, rows in members.items()}
        particles.restore(members, *saved["counts"][label])
    return state, saved["notes"]
