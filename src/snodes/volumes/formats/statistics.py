"""How many voxels are active, and where."""

import numpy as np

from snodes.volumes.outline import Host, Outline, Tiles

Corner = tuple[int, ...]
NO_BOUNDS = (2**31 - 1,) * 3, (-(2**31),) * 3


def active_tiles(outline: Outline, palette_active: Host) -> Tiles:
    tiles = outline.tiles() if palette_active.any() else Tiles()
    return Tiles(*(each[palette_active[tiles.numbers]] for each in tiles))


def active_count(outline: Outline, active: Host, palette_active: Host) -> int:
    return int(np.count_nonzero(active)) + sum(
        x**3 for x in active_tiles(outline, palette_active).spans.tolist()
    )


def boxes(leaves: Host, active: Host) -> tuple[Host, Host, Host]:
    """For each leaf, whether any voxel is active, and if so the lowest and the highest index of those."""
    words = np.ascontiguousarray(active).view(np.uint64).reshape(-1, 8, 8)
    by_x, by_y = np.bitwise_or.reduce(words, axis=2), np.bitwise_or.reduce(words, axis=1)
    planes = np.stack([by_x != 0, by_y != 0, np.bitwise_or.reduce(by_x, axis=1)[:, None].view(bool)], axis=1)
    return (
        np.asarray(planes[:, 0].any(axis=1)),
        leaves + planes.argmax(axis=2),
        leaves + 7 - planes[..., ::-1].argmax(axis=2),
    )


def bounds(outline: Outline, active: Host, palette_active: Host) -> tuple[Corner, Corner] | None:
    (has_any, lows, highs), (origins, spans, _) = (
        boxes(outline.leaves, active),
        active_tiles(outline, palette_active),
    )
    lows, highs = (
        np.vstack([lows[has_any], origins]),
        np.vstack([highs[has_any], origins + spans[:, None] - 1]),
    )
    return (tuple(lows.min(axis=0).tolist()), tuple(highs.max(axis=0).tolist())) if len(lows) else None
