"""Arrows, as lines."""

from typing import Any

import numpy as np

from snodes.errors import ArgumentError
from snodes.ui.tables import Host, on_host


def arrow_lines(
    starts: Host, directions: Host, tip_scale: float = 0.2, angle: float = 45
) -> tuple[Host, Host]:
    """Where the shafts begin and end, and then the barbs on each side."""
    tips, back = starts + directions, -tip_scale * (directions[:, 0] + 1j * directions[:, 1])
    barbs = [back * np.exp(1j * np.radians(side)) for side in (angle, -angle)]
    ends = [tips + np.stack([barb.real, barb.imag], axis=1) for barb in barbs]
    return np.concatenate([tips] * 3), np.concatenate([starts, *ends])


def sampled(field: Any, spacing: int) -> tuple[Host, Host]:
    """Places from 0 to 1, and the vectors there, scaled so that the longest is 1."""
    vectors = on_host(field).astype(float)
    if vectors.ndim != 3 or vectors.shape[2] < 2 or spacing < 1:
        raise ArgumentError(
            f"arrows need vectors along two axes and a spacing from 1, not {vectors.shape} and {spacing}"
        )
    places = (np.moveaxis(np.indices(vectors.shape[:2]), 0, -1) + 0.5) / vectors.shape[:2]
    places, vectors = (x[::spacing, ::spacing, :2].reshape(-1, 2) for x in (places, vectors))
    lengths = np.linalg.norm(vectors, axis=1)
    return places, vectors / (lengths[np.isfinite(lengths)].max(initial=0) or 1)
